"""Dates and ids that a user has set choose no index and replace no job."""

import itertools
import time

import pytest

from archiver.classad.formats.long_format import parse_long
from archiver.classad.model import AdKind
from archiver.config import Config
from archiver.core.times import DAY
from archiver.ingest.conversion import Converter
from archiver.ingest.sources.adstash import adstash_batches
from archiver.records.document import distrusted_times, locate
from archiver.records.kinds import JOB_KINDS
from tests.ads import END, QDATE, ad, convert, job_id, record

LATER, EARLIER, FUTURE = END + 500 * DAY, QDATE - 500 * DAY, int(time.time()) + 500 * DAY
RAN = {"JobCurrentStartDate": QDATE + 60, "JobFinishedHookDone": END}


def document(role=AdKind.HISTORY, **attributes):
    (found,) = convert(ad(**RAN | attributes), role).documents
    return found


@pytest.mark.parametrize(
    ("attributes", "end", "distrusted"),
    [
        ({"CompletionDate": LATER}, END, ["CompletionDate"]),
        ({"CompletionDate": EARLIER}, END, ["CompletionDate"]),
        ({"CompletionDate": f"{LATER} + 0"}, END, ["CompletionDate"]),
        ({"CompletionDate": LATER, "JobFinishedHookDone": LATER}, END, ["CompletionDate"]),
        ({"CompletionDate": LATER, "JobStatus": 3}, END, ["CompletionDate"]),
        ({"CompletionDate": EARLIER, "submitted": EARLIER}, END, ["CompletionDate"]),
        ({"EnteredCurrentStatus": FUTURE, "JobStatus": 3}, END, ["EnteredCurrentStatus"]),
        ({"EnteredCurrentStatus": EARLIER, "JobStatus": 3}, END, ["EnteredCurrentStatus"]),
        ({"QDate": QDATE - 2000 * DAY}, END, ["QDate"]),
        ({"QDate": LATER}, END, ["QDate"]),
        # Real jobs: cleared long after it completed; held for years; heard of late; materialised late; a fast clock.
        ({"JobStatus": 3, "LastJobStatus": 4, "EnteredCurrentStatus": LATER}, LATER, []),
        ({"submitted": QDATE - 2000 * DAY}, END, []),
        ({"EnteredCurrentStatus": END + 40 * DAY}, END, []),
        ({"QDate": QDATE - 90 * DAY}, END, []),
        ({"CompletionDate": END + 300}, END + 300, []),
    ],
)
def test_a_jobs_end(attributes, end, distrusted):
    found = document(**attributes)
    assert (found.key.time, list(found.body.get("invalid", ()))) == (end, distrusted)
    assert ("distrusted_date" in found.body.get("flags", ())) == bool(distrusted)
    assert found.body.keys().isdisjoint(distrusted)


@pytest.mark.parametrize(
    ("attributes", "distrusted"),
    [
        ({"EpochWriteDate": END, "CompletionDate": LATER}, "CompletionDate"),
        ({"EpochWriteDate": FUTURE}, "EpochWriteDate"),  # in a startd's record
        ({"EpochWriteDate": EARLIER, "submitted": EARLIER}, "EpochWriteDate"),
    ],
)
def test_an_attempts_end(attributes, distrusted):
    found = document(AdKind.ATTEMPT, EnteredCurrentStatus=QDATE + 60, **attributes)
    assert (found.key.time, distrusted_times(found)) == (END, {attributes[distrusted]})


MONTHS = range(700_000_000, 4_000_000_000, 200 * DAY)


@pytest.mark.parametrize(
    "names",
    [
        ["CompletionDate", "JobFinishedHookDone", "submitted"],
        ["CompletionDate", "JobFinishedHookDone", "QDate", "JobCurrentStartDate", "EnteredCurrentStatus"],
    ],
)
def test_forged_dates_reach_only_the_months_around_the_job(names):
    ends = {document(**dict.fromkeys(names, date)).key.time for date in MONTHS}
    assert min(ends) >= QDATE - 732 * DAY
    assert max(ends) <= time.time() + DAY


def test_a_job_that_is_all_in_the_far_future_is_undated():
    names = ["CompletionDate", "JobFinishedHookDone", "JobCurrentStartDate", "EnteredCurrentStatus", "submitted"]
    assert document(**dict.fromkeys(names, FUTURE)).key.index_name("c") == "c-jobs-undated"


@pytest.mark.parametrize(("kind", "role"), [("jobs", AdKind.HISTORY), ("attempts", AdKind.ATTEMPT)])
def test_a_listing_and_the_whole_ad_give_the_same_key(kind, role):
    listed = {name.lower() for name in JOB_KINDS[kind].locating}
    names = ("submitted", "QDate", "JobCurrentStartDate", "EnteredCurrentStatus", "CompletionDate")
    for dates in itertools.product((QDATE - 2000 * DAY, EARLIER, END, FUTURE), repeat=len(names)):
        text = ad(**dict(zip(names, dates, strict=True)), JobStatus=3 + sum(dates) // DAY % 2)
        listing = {name: value for name, value in parse_long(text.strip()).values.items() if name in listed}
        assert convert(text, role).documents[0].key == locate(kind, listing), dates


@pytest.mark.parametrize("claimed", [f'"{job_id(1)}"', f'strcat("{job_id(1)}")', '"mine"', f'"{"é" * 240}"'])
def test_a_job_under_a_false_id_is_kept_beside_the_others(claimed):
    victim, *forgers = convert(record(1) + record(2, GlobalJobId=claimed) + record(3, GlobalJobId=claimed)).documents
    assert (victim.key.id, victim.body.get("flags")) == (job_id(1), None)
    assert len({victim.key.id, *(forger.key.id for forger in forgers)}) == 3
    for forger in forgers:
        assert (forger.body["GlobalJobId"], forger.body["flags"]) == (forger.key.id, ["invalid", "distrusted_id"])
        assert len(forger.key.id.encode()) < 480


def test_an_import_from_adstash_gives_a_forged_job_the_same_key():
    forged = {"GlobalJobId": job_id(1), "ClusterId": 2, "ProcId": 0, "QDate": QDATE, "JobStatus": 4}
    (batch,) = adstash_batches([{"_source": forged | {"CompletionDate": LATER, "EnteredCurrentStatus": END}}])
    (imported,) = Converter(Config()).convert(batch.ads, "").documents
    (direct,) = convert(record(2, GlobalJobId=f'"{job_id(1)}"', CompletionDate=LATER)).documents
    assert imported.key == direct.key == ("jobs", f"{job_id(1)}#job-2.0", END)


def test_the_id_of_a_flagged_job_cannot_be_taken_either():
    (flagged,) = convert(record(2, GlobalJobId=f'"{job_id(1)}"')).documents
    again, other = convert("".join(record(n, GlobalJobId=f'"{flagged.key.id}"') for n in (2, 3))).documents
    assert again.key.id == flagged.key.id != other.key.id


@pytest.mark.parametrize("sound", [f"ap#7.0#{QDATE}", "ap#7.0", f"ap#{QDATE}#7.0"])
def test_each_form_of_a_sound_id_is_kept(sound):
    assert convert(record(7, GlobalJobId=f'"{sound}"')).documents[0].key.id == sound
