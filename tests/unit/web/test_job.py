"""The page of a job or a cluster: its verdict, its time line, and the jobs that only the snapshots know."""

import html
import json
import re
import time

import pytest

from archiver.records.document import snapshot_document
from archiver.records.kinds import KINDS
from archiver.web import job as job_page
from tests.ads import END, QDATE, record

NOW = int(time.time())
ANN = {"ScheddName": "ap1", "UserName": "ann", "UserId": "ann", "Task": "scan"}
HOLD = {"HoldReasonCode": 34, "HoldReasonSubCode": 102, "ReasonClass": "memory", "HoldReason": "over <b>1000</b> MB"}


def row(kind, key, at=NOW, **values):
    return snapshot_document(kind, key, at, KINDS[kind].model(**values))


def started(cluster, level, **more):
    job_id, times = f"ap1#{cluster}.0#{NOW - 900}", {"QDate": NOW - 900, "JobStartDate": NOW - 600, "RecordTime": NOW}
    return row("unfinished", job_id, Level=level, Queue="ap1", GlobalJobId=job_id, Host="wn7", **ANN, **times, **more)


def ran(seconds, *, waited):
    start = {"JobStartDate": END - seconds, "JobCurrentStartDate": END - seconds, "submitted": END - seconds - waited}
    return start | {"RemoteWallClockTime": seconds, "NumShadowStarts": 1, "LastRemoteHost": '"slot1@wn3"'}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Start each test at `NOW`, so that the snapshots are fresh however long ago this file was imported."""
    began = time.monotonic()
    monkeypatch.setattr(time, "time", lambda: NOW + time.monotonic() - began)


@pytest.fixture(scope="module")
def archive(make_module_archive):
    archive = make_module_archive()
    staging = {"JobCurrentStartTransferInputDate": END - 600, "JobCurrentFinishTransferInputDate": END - 597}
    removed = {"JobStatus": 3, "ExitCode": None, "CompletionDate": None, "RemoveReason": '"via condor_rm"'}
    archive.store(
        record(1, Cmd='"fit"', **ran(600, waited=300), **staging),
        record(2, Cmd='"fit"', ExitCode=124, **ran(60, waited=5)),
        record(2, Cmd='"other"', schedd="ap2"),
        record(3, LastJobStatus=1, **removed),
        record(4, LastJobStatus=5, LastHoldReasonCode=15, LastHoldReason='"on hold"', **removed),
        *(record(5, ProcId=n, ExitCode=n // 2, GlobalJobId=f'"ap1@localhost#5.{n}#{QDATE}"') for n in range(3)),
        documents=[
            row("queue", "pass", Level="pass", Interval=150, Passes=1, SourcesAnswered=1),
            row("queue", "earlier", NOW - 150, Level="request", JobId="11.0", Idle=1, **ANN),
            row("queue", "idle", Level="request", JobId="12.0", Idle=9, Site=["A"], RequestMemory=4000, **ANN),
            row("queue", "held", Level="hold", JobIds=["13.0"], MoreJobIds=["13.1"], HoldLimit=1000, **HOLD, **ANN),
            row("queue", "late", Level="unmaterialized", JobId="16.5", Unmaterialized=9, Clusters=1, **ANN),
            started(14, "running", LastJobStatus=2, Digest="x"),
            started(15, "ended"),
        ],
    )
    return archive


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def verdict(archive, address, user="olga"):
    status, page = archive.visit(address, user)
    assert status == 200
    tone, text = re.search(r'<p class="verdict (\w+)">(.*?)</p>', page, re.DOTALL).groups()
    return f"{tone}: {words(text)}"


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("1.0", r"good: This job succeeded after running for 10 min on wn3\b"),
        ("ap1@localhost%232.0", "bad: This job failed with exit 124: by convention, the timeout command stopped it"),
        ("3.0", "bad: This job was removed before it ever ran"),
        ("4.0", "bad: This job was removed while it was held, and never ran. It was held because it was submitted on"),
        ("5", "bad: This cluster has 3 finished jobs: 2 succeeded, 1 failed"),
        ("11.0", "waiting: At .* this job was waiting to start"),
        ("ap1%2312.0?site=B&task=other", "waiting: At .* this job was waiting to start"),
        ("13.1", "bad: At .* this job was held, because it used more memory than it requested"),
        ("13", "bad: This cluster has 2 known jobs: 2 held"),
        ("14.0", "good: At .* this job was running on wn7"),
        ("15.0", "waiting: This job has just ended, and its record is on its way"),
    ],
)
def test_a_page_opens_with_what_happened(archive, job, expected):
    assert re.match(expected, verdict(archive, f"/job/{job}"))


def test_the_time_line_has_the_wait_the_run_and_its_transfer(archive):
    spans = re.findall(r'<rect x="([\d.]+)%" width="([\d.]+)%"[^>]*><title>([^<]*)', archive.visit("/job/1.0")[1])
    assert spans == [
        ("0.0", "33.33", "Waited for 5 min"),
        ("33.33", "66.67", "Ran for 10 min on wn3: succeeded"),
        ("33.33", "0.6", "All input: 3 s"),
    ]


def test_a_held_job_has_its_fix_and_only_its_own_reason(archive):
    first, second = (archive.visit(f"/job/13.{proc}")[1] for proc in (0, 1))
    assert "condor_qedit -name ap1 13.1 RequestMemory 2000" in words(second)
    assert ("over <b>1000</b> MB" in words(first), "over <b>" in words(second)) == (True, False)
    assert "condor_release -name ap1 13.0\n" in archive.run("job", "13.0").stdout


@pytest.mark.parametrize("job", ["16.5", "16", "12.0", "13.0", "13", "14.0", "15.0"])
def test_a_job_in_a_snapshot_is_absent_for_another_user(archive, job):
    assert [archive.visit(f"/job/{job}", user)[0] for user in ("ann", "bea")] == [200, 404]


@pytest.mark.parametrize("job", ["12.1", "ap2%2312.0", "4.1", "14.1", "ap1%2314.0%231", "99"])
def test_a_job_that_never_existed_is_not_found(archive, job):
    assert archive.visit(f"/job/{job}")[0] == 404


def test_a_filter_only_chooses_among_the_jobs_with_one_id(archive):
    def schedds(query):
        answer = json.loads(archive.visit(f"/job/2.0?format=json&{query}")[1])
        return [job["schedd"] for job in answer["choices"] or [answer["job"]]]

    assert (schedds("task=other"), schedds("")) == (["ap2"], ["ap1@localhost", "ap2"])
    assert [archive.visit(f"/job/1.0?{query}")[0] for query in ("task=x", "task=x&format=json", "schedd=ap2")] == [
        200,
        404,
        404,
    ]


def test_an_archived_job_hides_no_queued_one_and_an_old_hold_has_no_commands(make_archive):
    archive, held = make_archive(), {"Level": "hold", **HOLD, **ANN}
    rows = [
        row("queue", "pass", Level="pass", Interval=150, Passes=1, SourcesAnswered=1),
        row("queue", "now", JobIds=["13.0", "13.1", "14.0"], **held),
        row("queue", "earlier", NOW - 150, JobIds=["15.0"], **held),
    ]
    archive.store(record(13, schedd="ap1"), record(14, schedd="ap2"), documents=rows)
    assert verdict(archive, "/job/13") == "bad: This cluster has 2 known jobs: 1 succeeded, 1 held."
    assert "was held" in verdict(archive, "/job/14.0?schedd=ap1")
    assert ["condor_release" in archive.visit(f"/job/{job}")[1] for job in ("13.1", "15.0")] == [True, False]


def test_a_job_without_an_outcome_has_not_succeeded(make_archive):
    archive = make_archive()
    archive.store(*(record(5, ProcId=n, ExitCode=None, GlobalJobId=f'"ap1@localhost#5.{n}#{QDATE}"') for n in range(3)))
    assert verdict(archive, "/job/5") == "waiting: This cluster has 3 finished jobs: 3 ended otherwise."


def test_a_long_cache_does_not_hide_a_job_that_has_arrived(make_archive, monkeypatch):
    archive = make_archive(web={"user_header": "X-Remote-User", "operators": ["olga"], "cache": "1h"})
    archive.store(record(1))
    assert archive.visit("/job/2.0")[0] == 404
    archive.store(record(2))
    monkeypatch.setattr(job_page, "_FRESH_SECONDS", 1e-6)
    assert archive.visit("/job/2.0")[0] == 200
