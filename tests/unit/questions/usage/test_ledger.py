"""The ledger follows every change to the jobs, and `usage` is right whether or not the ledger has caught up."""

import contextlib
import time
from collections import Counter
from dataclasses import replace
from itertools import count, product

import pytest

from archiver.core.times import DAY, TimeRange
from archiver.questions.filters import Filter
from archiver.questions.ownership import only_jobs_with
from archiver.questions.report import accounts
from archiver.questions.usage import amounts, sums
from archiver.questions.usage.keys import OTHERS
from archiver.questions.usage.ledger_parts import has_deleted_jobs
from archiver.records.document import Document, DocumentKey
from archiver.store.archive import Archive, SearchCache
from archiver.store.client import Client
from archiver.store.shared_documents import change_recorded, read_recorded
from archiver.upkeep import ledger
from archiver.upkeep.retention import apply_retention
from tests.ads import record
from tests.lab.memory.archive import InProcessArchive
from tests.runs import HOUR, at, dagman, evicted, ran

# Two cores for 6 + 24 + 3 hours around the end of October, and 5 hours of Bob's within one of those days.
JOBS = ran(1, at("2025-10-30T18:00"), 33, cores=2), ran(2, at("2025-10-31T01:00"), 5, user="bob")
BY_DAY = {"2025-10-30": 12, "2025-10-31": 48 + 5, "2025-11-01": 6}
IN_CHICAGO = {"2025-10-30": 22 + 4, "2025-10-31": 44 + 1}


@pytest.fixture
def archive(make_archive):
    archive = make_archive()
    archive.store(*JOBS, dagman(3, at("2025-10-31T01:00"), 9))
    archive.update_ledger()
    return archive


def with_settings(archive, **settings):
    return InProcessArchive(archive.server, archive.config.state_dir, **settings)


def stored(archive, key="@timestamp", length=10):
    """Add the rows up as Kibana does."""
    hours = Counter()
    for hit in archive.hits("usage"):
        hours[hit["_source"].get(key, "")[:length]] += hit["_source"].get("CoreHr", 0)
    return {name: round(total, 6) for name, total in hours.items() if total}


def add_up(archive, key="day", since=None, until=None, zone="UTC"):
    times = TimeRange(since and at(since), until and at(until))
    return sums.add_up(Archive.open(archive.config), Filter(times=times, zone=zone), [key])


def hours_in(answer):
    return {key: round(row["CoreHr"], 6) for (key,), row in answer.rows.items()}


def test_whole_days_are_answered_without_reading_a_job(archive, monkeypatch):
    monkeypatch.delattr(amounts, "parts_of")
    monkeypatch.delattr(amounts, "amounts_in")
    assert hours_in(add_up(archive)) == stored(archive) == BY_DAY
    assert hours_in(add_up(archive, "user", "2025-10-31", "2025-11-01")) == {"alice": 48, "bob": 5}
    assert hours_in(add_up(archive, "week")) == {"2025-10-27": 71}


def crowd(archive):
    """Add jobs of 1, 2, 4 ... 32 hours, of three users at two sites, so that a subtotal stands for several rows."""
    places = product(("ann", "ben", "cy"), ("East", "West"))
    end = at("2025-09-10T23:00")
    archive.store(
        *(ran(10 + n, end - 2**n * HOUR, 2**n, user=user, site=site) for n, (user, site) in enumerate(places))
    )
    archive.update_ledger()
    return {"since": "2025-09-01", "until": "2025-10-01"}


def test_the_usual_keys_are_answered_from_the_subtotals_alone(archive):
    september = crowd(archive)
    for hit in archive.hits("usage"):  # the rows' own hours are now false
        row = Document(DocumentKey("usage", hit["_id"], at("2025-09-10")), hit["_source"] | {"CoreHr": 1000})
        archive.pipeline.write([row._replace(revision=hit["_version"] + 1)])
    archive.client.refresh("condor-usage-*")
    assert hours_in(add_up(archive, "user", **september)) == {"ann": 3, "ben": 12, "cy": 48}
    assert hours_in(add_up(archive, "site", **september)) == {"East": 21, "West": 42}
    assert hours_in(add_up(archive, "day", **september)) == {"2025-09-09": 9, "2025-09-10": 54}


@pytest.mark.parametrize(("erased", "left"), [("ann", {"East": 20, "West": 40}), ("cy", {"East": 5, "West": 10})])
def test_no_subtotal_counts_an_erased_user_whose_jobs_had_expired(archive, erased, left):
    september = crowd(archive)
    archive.client.delete_index("condor-jobs-2025.09")
    archive.run("erase", "--user", erased, "--yes")
    assert hours_in(add_up(archive, "site", **september)) == left
    rows = [hit["_source"] for hit in archive.hits("usage") if hit["_source"]["Ended"] == "2025-09-10"]
    for subtotal in ("SumsBySite", "SumsBySchedd"):
        assert sum(row[subtotal]["CoreHr"] for row in rows if subtotal in row) == pytest.approx(sum(left.values()))


@pytest.mark.parametrize(("since", "is_mixed"), [("2025-09-11", True), ("2025-09-15", False)])
def test_a_change_of_settings_earlier_in_the_month_taints_no_later_days(archive, since, is_mixed):
    archive.store(ran(50, at("2025-09-20T01:00"), 2))
    archive.update_ledger()
    mixed = TimeRange(None, at("2025-09-12"))
    change_recorded(archive.client, read_recorded(archive.client), lambda recorded: recorded.with_mixed(mixed))
    archive.client.refresh("condor-*")
    opened = Archive.open(archive.config)
    assert sums.add_up(opened, Filter(times=TimeRange(at(since), at("2025-09-25"))), []).from_ledger
    assert opened.omissions.mixes_settings == is_mixed


def test_a_project_that_appears_while_a_chart_is_read_counts_among_the_others(make_archive, monkeypatch):
    (archive := make_archive()).store(*JOBS)  # without a ledger, each adding up reads the jobs

    def add_up_late(*arguments, kept):
        if kept:
            archive.store(ran(5, at("2025-10-31T01:00"), 3, ProjectName="late"))
        return sums.add_up(*arguments, kept=kept)

    monkeypatch.setattr(accounts, "add_up", add_up_late)
    [dashboard] = archive.json("report", "usage", "--since", "2025-10-30", "--until", "2025-11-02")["dashboards"]
    columns = {name for panel in dashboard["panels"] for name in panel["columns"]}
    assert (accounts.REST in columns, OTHERS in columns) == (True, False)


def test_no_subtotal_counts_jobs_that_the_asker_may_not_see(archive):
    crowd(archive)
    own = replace(Archive.open(archive.config), visible=only_jobs_with("UserName", ["ann"]))
    assert hours_in(sums.add_up(own, Filter(), ["site"])) == {"East": 1, "West": 2}


@pytest.mark.parametrize("since", ["2025-09-01", "2025-09-09T12:00"], ids=["from the ledger", "partly from the jobs"])
def test_the_values_that_are_not_kept_share_a_row(archive, since):
    crowd(archive)
    job_filter = Filter(times=TimeRange(at(since), at("2025-10-01")))
    answer = sums.add_up(
        Archive.open(archive.config), job_filter, ["day", "user", "site"], kept={"user": ["ben"], "site": ["East"]}
    )
    assert {key: round(row["CoreHr"], 6) for key, row in answer.rows.items()} == {
        ("2025-09-09", OTHERS, OTHERS): 9,
        ("2025-09-10", "ben", "East"): 4,
        ("2025-09-10", "ben", OTHERS): 8,
        ("2025-09-10", OTHERS, "East"): 1 + 16,
        ("2025-09-10", OTHERS, OTHERS): 2 + 23,
    }


def test_a_survey_from_the_sites_cache_hides_no_job(archive):
    cache = SearchCache(60)

    def hours():
        return hours_in(sums.add_up(replace(Archive.open(archive.config), cache=cache), Filter(), ["day"]))

    assert hours() == BY_DAY
    archive.store(ran(4, at("2025-10-31T09:00"), 1))
    assert hours() == BY_DAY | {"2025-10-31": 54}


def test_the_hours_before_and_after_whole_days_come_from_the_jobs(archive):
    answer = add_up(archive, "month", "2025-10-30T20:00", "2025-11-01T01:00")
    assert (hours_in(answer), answer.from_ledger) == ({"2025-10": 8 + 53, "2025-11": 2}, True)


def test_an_update_rewrites_only_the_parts_whose_jobs_have_changed(archive):
    def versions():
        return {hit["_source"]["Ended"]: hit["_version"] for hit in archive.hits("usage")}

    before = versions()
    archive.store(*JOBS)
    archive.update_ledger()
    assert versions() == before
    archive.store(ran(4, at("2025-10-31T09:00"), 1))
    archive.update_ledger()
    assert [part for part, version in versions().items() if version != before[part]] == ["2025-10-31"]


@pytest.mark.parametrize(
    ("late", "change"),
    [
        (ran(4, at("2025-10-29T23:00"), 2), {"2025-10-29": 1, "2025-10-30": 13}),
        (ran(2, at("2025-11-03T01:00"), 7, user="bob"), {"2025-10-31": 48, "2025-11-03": 7}),
        (ran(2, at("2025-10-31T01:00"), 5, user="bob", cores=3, Extra=1), {"2025-10-31": 48 + 15}),
    ],
    ids=["a late job", "a later record in another month", "a better record"],
)
def test_a_change_shows_at_once_and_reaches_the_ledger(archive, late, change):
    archive.store(late)
    assert (hours_in(add_up(archive)), stored(archive)) == (BY_DAY | change, BY_DAY)
    archive.update_ledger()
    assert hours_in(add_up(archive)) == stored(archive) == BY_DAY | change


def test_a_late_attempt_moves_its_hours_and_they_stay_when_it_expires(archive):
    first = at("2025-09-30T08:00")
    archive.store(
        ran(
            4,
            at("2025-10-01T08:00"),
            1,
            JobStartDate=first,
            NumShadowStarts=2,
            RemoteWallClockTime=4 * HOUR,
            QDate=first,
            GlobalJobId=f"ap1#4.0#{first}",
        )
    )
    archive.update_ledger()
    assert (stored(archive)["2025-09-30"], add_up(archive).assumed_jobs, add_up(archive, "user").assumed_jobs) == (
        2,
        1,
        0,
    )
    archive.store(evicted(4, first, 3, site="South", QDate=first, GlobalJobId=f"ap1#4.0#{first}"))
    for _ in range(2):
        archive.update_ledger()
        assert (stored(archive)["2025-09-30"], stored(archive, "Site")["South"], add_up(archive).assumed_jobs) == (
            3,
            3,
            0,
        )
        archive.client.delete_index("condor-attempts-2025.09")


def test_a_new_time_zone_cuts_the_days_anew(archive):
    assert hours_in(add_up(archive, zone="America/Chicago")) == IN_CHICAGO
    with_settings(archive, time_zone="America/Chicago").update_ledger()
    assert stored(archive, length=None) == {f"{day}T05:00:00Z": hours for day, hours in IN_CHICAGO.items()}
    assert hours_in(add_up(archive)) == BY_DAY


def test_a_kill_at_any_write_leaves_usage_right_and_the_next_update_mends_the_ledger(archive, monkeypatch):
    chicago, bulk = with_settings(archive, time_zone="America/Chicago"), Client.bulk
    for documents in count():
        left = [documents]

        def dying(client, lines, *args, left=left, **options):
            step = 1 if lines.startswith(b'{"delete"') else 2
            sent = lines.splitlines(keepends=True)[: left[0] * step]
            left[0] -= len(sent) // step
            answer = sent and bulk(client, b"".join(sent), *args, **options)
            if len(sent) < lines.count(b"\n"):
                raise KeyboardInterrupt
            return answer

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(Client, "bulk", dying)
            chicago.update_ledger()
        assert (hours_in(add_up(archive)), hours_in(add_up(archive, zone="America/Chicago"))) == (BY_DAY, IN_CHICAGO)
        archive.update_ledger()
        assert stored(archive) == BY_DAY
        if left[0]:
            break
    assert documents > 4


def test_a_busy_pool_is_answered_from_a_recent_ledger_as_it_is(archive, monkeypatch):
    monkeypatch.setattr(sums, "MAX_CHANGED_JOBS", 1)
    archive.store(ran(4, at("2025-10-31T09:00"), 1))
    answer = add_up(archive)
    assert (hours_in(answer), bool(answer.as_of)) == (BY_DAY, True)
    archive.store(ran(5, at("2025-10-20T09:00"), 1))  # a day that the ledger has never had
    answer = add_up(archive)
    assert (hours_in(answer), answer.as_of) == (BY_DAY | {"2025-10-31": 54, "2025-10-20": 1}, None)


def test_an_update_between_two_searches_of_a_question_is_noticed(archive, monkeypatch):
    add_ledger = sums._Summation._add_ledger

    def after_an_update(summation, sources):
        monkeypatch.undo()
        with_settings(archive, time_zone="America/Chicago").update_ledger()
        add_ledger(summation, sources)

    monkeypatch.setattr(sums._Summation, "_add_ledger", after_an_update)
    assert hours_in(add_up(archive)) == BY_DAY


def test_by_default_the_ledger_expires_with_each_month_of_jobs(archive):
    days = (time.time() - at("2025-11-15")) // DAY
    apply_retention(with_settings(archive, retention={"jobs": f"{days}d"}).pipeline)
    archive.update_ledger()
    assert (len(archive.hits("jobs")), stored(archive, "UserName")) == (1, {"alice": 66})


def test_the_ledger_can_outlive_the_jobs_and_still_follows_erasure_and_privacy(archive):
    archive.store(ran(4, at("2025-10-31T09:00"), 1, user="carol", ProjectName="carol_lab"))
    archive = with_settings(archive, retention={"jobs": "30d", "usage": 0}, time_zone="UTC")
    apply_retention(archive.pipeline)
    archive.update_ledger()
    assert (archive.hits("jobs"), hours_in(add_up(archive, "user"))) == ([], {"alice": 66, "bob": 5, "carol": 1})
    assert add_up(archive, since="2025-10-31T12:00").outlived.lacks_hours
    [by_host] = archive.json("report", "usage", "--host", "node1", "--since", "2025-10-01")["dashboards"]
    assert ["which have been deleted" in note for note in by_host["notes"]] == [True]

    archive.run("erase", "--user", "bob", "--yes")
    hiding = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "@people", "CONDOR_ARCHIVER_PRIVACY_KEY": "k" * 32}
    archive.run("reprocess", env=hiding)
    assert [name for name in ("alice", "bob", "carol") if name in str(archive.hits("usage"))] == []
    assert archive.json("usage", "--user", "carol", env=hiding)["total"]["core_hours"] == 1

    with_settings(archive, time_zone="America/Chicago").update_ledger()
    answer = add_up(archive, zone="America/Chicago")
    assert (hours_in(answer), answer.outlived.other_zone) == (BY_DAY | {"2025-10-31": 49}, "UTC")
    assert stored(archive, length=None) == {f"{day}T05:00:00Z": hours for day, hours in hours_in(answer).items()}


@pytest.mark.parametrize("is_noticed_first", [True, False])
def test_one_job_that_comes_back_does_not_wipe_out_a_deleted_month(archive, is_noticed_first):
    third = ran(4, at("2025-10-31T09:00"), 1)
    archive.store(third, ran(5, at("2025-10-20T09:00"), 1))
    archive.update_ledger()
    archive.client.delete_index("condor-jobs-2025.10")
    if is_noticed_first:
        archive.update_ledger()
    archive.store(third)
    archive.update_ledger()
    expected, answer = BY_DAY | {"2025-10-31": 54, "2025-10-20": 1}, add_up(archive)
    assert (hours_in(answer), stored(archive), answer.outlived.uncounted_jobs) == (expected, expected, 1)
    archive.store(JOBS[1], ran(6, at("2025-10-31T09:00"), 2))
    archive.update_ledger()
    assert stored(archive) == expected | {"2025-10-31": 56}


def test_an_update_deletes_no_rows_whose_jobs_retention_has_deleted_meanwhile(archive, monkeypatch):
    archive.store(ran(4, at("2025-10-31T09:00"), 1))
    archive, work_out = with_settings(archive, retention={"jobs": "30d", "usage": 0}), ledger._Writer.work_out

    def after_retention(writer, parts):
        monkeypatch.undo()
        apply_retention(archive.pipeline)
        work_out(writer, parts)

    monkeypatch.setattr(ledger._Writer, "work_out", after_retention)
    assert "deleted or closed while it was read" in ledger.update_ledger(archive.pipeline)[0]
    assert (archive.hits("jobs"), stored(archive)) == ([], BY_DAY | {"2025-10-31": 54})


def test_retention_keeps_the_jobs_that_a_closed_ledger_lacks(archive, monkeypatch):
    archive.store(ran(4, at("2025-10-31T09:00"), 1))
    states = Archive.index_states
    monkeypatch.setattr(Archive, "index_states", lambda view, kind: dict.fromkeys(states(view, kind), kind == "usage"))
    deleted, rolled_up = apply_retention(with_settings(archive, retention={"jobs": "30d", "usage": 0}).pipeline)
    assert (deleted, "closed index condor-usage-2025.12.31" in rolled_up.problems[0]) == ({}, True)


@pytest.mark.parametrize("has_expired", [False, True], ids=["no attempts in September", "September's have expired"])
def test_a_late_attempt_counts_although_an_erasure_has_taken_others(make_archive, monkeypatch, has_expired):
    archive, first, clock = make_archive(), at("2025-10-10T08:00"), time.time
    archive.store(ran(9, at("2025-09-30T23:00"), 250, site="Far"))
    if has_expired:
        archive.store(evicted(6, at("2025-09-30T08:00"), 1, user="dan"))
    restarted = {"JobStartDate": first, "NumShadowStarts": 2, "RemoteWallClockTime": 4 * HOUR}
    archive.store(ran(4, first + DAY, 1, **restarted), *(evicted(number, first, 1, user="bob") for number in (7, 8)))
    archive.update_ledger()
    if has_expired:
        archive.client.delete_index("condor-attempts-2025.09")
    archive.run("erase", "--user", "bob", "--yes")
    monkeypatch.setattr(time, "time", lambda: clock() + 2)  # `archived.at` is in whole seconds
    archive.store(evicted(4, first, 3, site="South"))
    archive.update_ledger()
    assert stored(archive, "Site") == {"North": 1, "South": 3, "Far": 250}


@pytest.mark.slow
def test_no_ad_stops_the_ledger_or_fills_it_with_decades(archive):
    archive = with_settings(archive, time_zone="America/Chicago")
    forged = {"JobStartDate": at("1990-01-01"), "NumShadowStarts": 2, "RemoteWallClockTime": 2 * HOUR}
    archive.store(ran(4, at("2025-10-31T09:00"), 1, user="eve", NumHolds=2**63 - 1, **forged))
    archive.store(record(5, submitted=at("1990-01-01"), end=at("1990-01-01T01:00"), RemoteWallClockTime=0))
    archive.update_ledger()
    assert stored(archive, "UserName") == {"alice": 66, "bob": 5, "eve": 2}
    assert len(archive.hits("usage")) < 100


def test_an_id_without_a_true_time_neither_moves_hours_nor_lifts_the_bound(make_archive):
    archive = make_archive()
    archive.store(ran(4, at("2025-10-30"), 96, GlobalJobId="ap1#4.0#2000000000"))
    assert hours_in(add_up(archive, "month")) == {"2025-10": 48, "2025-11": 48}
    forged = {"JobStartDate": at("1990-01-01"), "NumShadowStarts": 2, "RemoteWallClockTime": 2 * HOUR}
    archive.store(ran(5, at("2025-10-31T09:00"), 1, GlobalJobId="ap1#5.0", **forged))
    assert min(hours_in(add_up(archive, "month"))) == "2023-11"


def test_an_erasure_leaves_the_runs_of_others_whose_attempts_have_expired(make_archive):
    archive, first = make_archive(), at("2025-09-30T08:00")
    ids = {"QDate": first, "GlobalJobId": f"ap1#4.0#{first}"}
    restarted = {"JobStartDate": first, "NumShadowStarts": 2, "RemoteWallClockTime": 4 * HOUR}
    archive.store(ran(4, first + DAY, 1, **restarted, **ids), evicted(4, first, 3, site="South", **ids))
    archive.store(evicted(7, first + DAY, 1, user="bob"), evicted(8, first + DAY, 1, user="carol"))
    archive.update_ledger()
    archive.client.delete_index("condor-attempts-2025.09")
    archive.run("erase", "--user", "bob", "--yes")
    assert stored(archive, "Site") == {"North": 1, "South": 3}


def test_a_closed_index_of_attempts_does_not_hide_that_jobs_were_deleted(archive, monkeypatch):
    archive.client.delete_index("condor-jobs-2025.10")
    list_indices = Client.list_indices
    closed = {"condor-attempts-2025.12": True}
    monkeypatch.setattr(Client, "list_indices", lambda client, pattern: list_indices(client, pattern) | closed)
    assert has_deleted_jobs(Archive.open(archive.config), "UTC", TimeRange.of_month("2025-10"))
