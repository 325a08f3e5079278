"""A task's progress, steps and page, from jobs and snapshots that can be added up on paper."""

import html
import itertools
import json
import re
import time

import pytest

from archiver.core.times import DAY, HOUR, iso_time
from archiver.questions.advise import question as advise
from archiver.questions.filters import Filter
from archiver.questions.task.steps import task_steps
from archiver.questions.task.wording import rounded
from archiver.questions.trace.question import trace_run
from archiver.records.document import snapshot_document
from archiver.records.snapshots.model import Queue
from archiver.store.archive import Archive
from tests.ads import record
from tests.runs import SUBMITTED, evicted, ran

SCHEDD = "ap1@localhost"
_numbers = itertools.count(100)


@pytest.fixture
def archive(make_archive):
    return make_archive()


@pytest.fixture
def now():
    return int(time.time())


def job(end, hours=1, waited=60, node=None, **attributes):
    """A job of the task `sweep`. A `node` is a name and the number of tries before."""
    start = end - hours * HOUR
    usual = {"JobBatchName": '"sweep"', "JobStartDate": start, "JobCurrentStartDate": start, "NumShadowStarts": 1}
    usual |= dict.fromkeys(["RemoteWallClockTime", "LastRemoteWallClockTime"], hours * HOUR)
    usual |= {"DAGManJobId": 1, "DAGNodeName": f'"{node[0]}"', "DAGManNodeRetry": node[1]} if node else {}
    return record(next(_numbers), submitted=start - waited, end=end, **usual | attributes)


def dagman(end, **attributes):
    return job(end, 9, Cmd='"condor_dagman"', JobUniverse=7, **attributes)


def snapshot(at, *rows, schedd=SCHEDD):
    """One pass. Each row is of alice's `sweep`, and by default a group of jobs."""
    task = {"Level": "group", "ScheddName": SCHEDD, "UserName": "alice", "UserId": "alice", "Task": "sweep"}
    shared = [{"Level": "pass", "Passes": 1, "SourcesAnswered": 1}, {"Level": "schedd", "ScheddName": schedd}]
    return [
        snapshot_document("queue", f"{at}-{key}", at, Queue(Interval=180, **row))
        for key, row in enumerate([*shared, *(task | row for row in rows)])
    ]


def progress(archive, query="", user="olga"):
    status, text = archive.visit(f"/task/sweep?format=json&{query}", user)
    assert status == 200, text
    return json.loads(text)["progress"]


def counts(archive, query="", user="olga"):
    return {state: number for state, number in progress(archive, query, user)["jobs"].items() if number}


def words(archive, query=""):
    status, page = archive.visit(f"/task/sweep?{query}")
    assert status == 200, page
    assert "A part of this page is missing" not in page
    return html.unescape(re.sub(r"<[^>]+>", "", page))


def test_a_job_that_ended_after_the_snapshot_counts_once(archive, now):
    at = now - 100
    removed_while_held = job(at + 9, JobStatus=3, LastJobStatus=5)
    started_since = job(at + 20, 0, waited=500)
    jobs = job(at - 2), job(at - 1, ExitCode=1), job(at), removed_while_held, started_since
    archive.store(*jobs, documents=snapshot(at, {"Running": 4, "Idle": 5, "Held": 2, "Unmaterialized": 7}))
    assert counts(archive) == {"done": 3, "failed": 2, "running": 3, "idle": 4, "held": 1, "to_come": 7}
    assert "3 of 20 jobs are done, 2 failed or were removed and 1 is held." in words(archive)


def test_the_end_follows_from_the_run_times_and_the_running_jobs(archive, now):
    archive.store(*(job(now - 600, 2) for _ in range(5)), documents=snapshot(now - 60, {"Running": 4, "Idle": 8}))
    # Two more rounds of four jobs start, and each job takes two hours.
    assert "It should end in about 6 hours." in words(archive)


def test_the_end_is_a_range_if_more_jobs_ran_of_late(archive, now):
    archive.store(*(job(now - 600) for _ in range(40)), documents=snapshot(now - 60, {"Running": 1, "Idle": 8}))
    # Forty hours of work in the last ten are four jobs at once.
    assert "It should end in about 3 hours to 9 hours." in words(archive)


@pytest.mark.parametrize(
    ("successes", "age", "rows", "snapshot_age", "reason"),
    [
        (5, 600, [{"Idle": 3}], 60, "nothing_runs"),
        (4, 600, [{"Running": 3}], 60, "too_few"),
        (5, 600, [{"Running": 3, "SubTask": "another"}], 60, "too_few"),
        (5, 4 * HOUR, [{"Running": 3}], 60, "overdue"),
        (5, 600, [{"Running": 3}, {"Level": "unmaterialized", "ClustersOfUnknownSize": 1}], 60, "size_unknown"),
        (5, 600, [{"Running": 3}, {"Level": "dagman", "Queued": 1, "DAG_NodesUnready": 1}], 60, "later_nodes"),
        (5, 2 * HOUR, [{"Running": 3}], HOUR, "queue_unknown"),
    ],
)
def test_no_end_is_guessed_without_grounds(archive, now, successes, age, rows, snapshot_age, reason):
    archive.store(*(job(now - age) for _ in range(successes)), documents=snapshot(now - snapshot_age, *rows))
    assert progress(archive)["estimate"] == {"least_seconds": None, "most_seconds": None, "declined": reason}


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(10, "a few minutes"), (1300, "about 20 minutes"), (3400, "about 1 hour"), (2.4 * DAY, "about 2 days")],
)
def test_an_estimate_is_rounded(seconds, text):
    assert rounded(seconds) == text


def test_a_node_that_is_tried_again_has_not_failed(archive, now):
    tries = [("a", 0, 1), ("a", 1, 0), ("b", 0, 1), ("b", 1, 1), ("c", 0, 1)]  # c's second try is running
    nodes = {"Level": "dagman", "Queued": 1, "DAG_NodesFailed": 1, "DAG_NodesReady": 2, "DAG_NodesUnready": 3}
    jobs = (job(now - HOUR, node=(name, retry), ExitCode=code) for name, retry, code in tries)
    archive.store(*jobs, documents=snapshot(now - 60, {"Running": 1, "SubTask": "c"}, nodes))
    assert counts(archive) == {"done": 1, "failed": 1, "running": 1, "to_come": 5}
    assert progress(archive)["retried"] == 3
    assert counts(archive, "subtask=a") == {"done": 1}
    assert "5 nodes still to come, of this step or others" in words(archive, "subtask=a")


@pytest.mark.parametrize("most_nodes", [100, 2])
def test_retries_are_found_without_their_numbers(archive, now, monkeypatch, most_nodes):
    monkeypatch.setattr("archiver.questions.task.progress._MAX_NODES", most_nodes)
    tries = [("a", 1), ("b", 1), ("a", 0), ("b", 1), ("b", 1), ("c", 0)]
    archive.store(*(job(now - HOUR, node=(name, None), ExitCode=code) for name, code in tries))
    assert (counts(archive), progress(archive)["retried"]) == ({"done": 2, "failed": 1}, 3)


def test_a_failed_node_of_many_jobs_is_not_taken_for_retries(archive, now):
    jobs = (job(now - HOUR, node=("a", 0), ExitCode=1, ProcId=proc) for proc in range(20))
    nodes = {"Level": "dagman", "Queued": 1, "DAG_NodesFailed": 1}
    archive.store(*jobs, documents=snapshot(now - 60, {"Running": 1, "SubTask": "b"}, nodes))
    assert counts(archive) == {"failed": 20, "running": 1}


def test_a_node_that_its_script_failed_counts_once_and_hides_no_other_failure(archive, now):
    tries = [("a", 0, 0), ("a", 1, 0), ("b", 0, 1)]
    archive.store(*(job(now - HOUR, node=(name, retry), ExitCode=code) for name, retry, code in tries))
    assert counts(archive) == {"done": 1, "failed": 1}


def test_the_last_jobs_end_within_one_run(archive, now):
    archive.store(*(job(now - 600, 20) for _ in range(9)), documents=snapshot(now - 60, {"Running": 4}))
    assert "It should end within about 20 hours." in words(archive)


def test_a_task_of_too_many_jobs_keeps_its_whole_progress_and_its_json(make_archive, now):
    archive = make_archive(web={"user_header": "X-Remote-User", "operators": ["olga"], "max_jobs": 5})
    archive.store(*(job(now - 600 - n * DAY // 2) for n in range(12)), documents=snapshot(now - 60))
    assert counts(archive) == {"done": 12}
    link = re.search(r'href="([^"]*)">12<', archive.visit("/task/sweep")[1])[1]
    assert ("covers only the last 2 d" in words(archive), "since=2d" in link) == (True, False)


def test_a_dag_that_failed_after_the_snapshot_has_nothing_to_come(archive, now):
    ending = dagman(now - 30, ExitCode=1, DAG_NodesTotal=4, DAG_NodesDone=0, DAG_NodesFailed=1)
    rows = {"Running": 1, "SubTask": "a"}, {"Level": "dagman", "Queued": 1, "DAG_NodesUnready": 3}
    archive.store(job(now - 50, node=("a", 0), ExitCode=1), ending, documents=snapshot(now - 100, *rows))
    assert counts(archive) == {"failed": 1}
    assert re.search("The DAG failed. It ended at .*3 nodes did not run to the end", words(archive), re.DOTALL)


@pytest.mark.parametrize(
    ("documents", "warning"),
    [
        (lambda now: [], "no snapshot of the queues"),
        (lambda now: snapshot(now - HOUR), "The queue was last read at"),
        (lambda now: snapshot(now - 60, schedd="other"), f"The snapshot lacks {SCHEDD}"),
        (lambda now: snapshot(now - 60, {"Task": "(other)", "Idle": 1}), "without their names"),
        (lambda now: snapshot(now - 200), "submitted after the queue was last read"),
    ],
)
def test_a_task_is_not_said_to_have_ended_if_the_queue_is_not_known(archive, now, documents, warning):
    archive.store(job(now - 100, 0), documents=documents(now))
    text = words(archive)
    assert warning in text
    assert "1 job is done. The last one ended at" in text


def test_a_task_that_ended_last_week_is_shown_whole_without_an_earlier_use_of_its_name(archive, now):
    end = now - 8 * DAY
    archive.store(job(end - 30 * DAY), job(end - 2 * DAY, waited=0), job(end), documents=snapshot(now - 60))
    text = words(archive)
    assert f"All 2 jobs are done. It ended at {iso_time(end)[:-1].replace('T', ' ')} UTC, after 2 d." in text
    assert "leaves out 1 earlier job" in text
    assert "waiting for" not in text
    assert len(archive.visit("/task/sweep?format=csv&table=jobs")[1].splitlines()) == 1 + 2
    assert counts(archive, "since=60d") == {"done": 3}
    assert "covers only a part of the task" in words(archive, "since=9d")


def test_users_who_share_a_name_are_told_apart(archive, now):
    archive.store(job(now - HOUR), job(now - HOUR, Owner='"bob"'), documents=snapshot(now - 60, {"Idle": 3}))
    assert "the jobs of 2 users" in words(archive)
    assert counts(archive, "user=alice") == {"done": 1, "idle": 3}
    assert counts(archive, user="bob") == {"done": 1}
    assert "alice" not in archive.visit("/task/sweep", "bob")[1] + archive.visit("/task/sweep?format=json", "bob")[1]


def test_advice_names_the_figures_of_the_newest_jobs(archive, now, monkeypatch):
    monkeypatch.setattr(advise, "NEWEST_JOBS", 20)
    jobs = (job(now - HOUR - n, RequestMemory=16000, MemoryUsage=1870 if n < 20 else 15000) for n in range(21))
    archive.store(*jobs, *(job(now - 9, JobStatus=3, ExitCode=None) for _ in range(30)))
    text = words(archive)
    assert "Memory: the jobs ask for 16,000 MB and use up to 1,870 MB. Request less memory." in text
    assert "request_memory = 2400MB\n" in text  # a quarter more, rounded up to a hundred
    assert "rests on the newest" in text


def test_the_totals_of_steps_are_those_of_trace(archive):
    def node(name):
        return {"JobBatchName": "sweep", "DAGManJobId": 1, "DAGNodeName": name}

    second_run = {"JobStartDate": SUBMITTED + HOUR, "NumShadowStarts": 2, "RemoteWallClockTime": 3 * HOUR}
    archive.store(
        evicted(2, SUBMITTED + HOUR, 1, **node("fit_1")),
        ran(2, SUBMITTED + 5 * HOUR, 2, **node("fit_1"), **second_run),
        ran(3, SUBMITTED + 2 * HOUR, 1, **node("fit_2")),
        ran(4, SUBMITTED + 8 * HOUR, 1, **node("merge")),
    )
    reader = Archive.open(archive.config)
    fit, _ = task_steps(reader, Filter({"task": ["sweep"]}))
    times = *fit.waits[0], fit.first_started, fit.last_ran
    assert times == tuple(iso_time(SUBMITTED + hours * HOUR) for hours in (0, 2, 1, 7))
    steps = [
        (step.step, step.wait_seconds, step.run_seconds) for step in task_steps(reader, Filter({"task": ["sweep"]}))
    ]
    assert steps == [("fit", (1 + 3 + 2) * HOUR, (1 + 2 + 1) * HOUR), ("merge", 8 * HOUR, HOUR)]
    traced = trace_run(reader, "sweep", Filter(), lambda _, spans: str(list(spans))).summary.steps
    assert steps == [(step.step, step.wait_seconds.total, step.run_seconds.total) for step in traced]


def test_a_step_waits_only_while_a_job_of_it_waits(archive, now):
    idle = {"Level": "request", "SubTask": "a", "Idle": 1, "OldestQDate": now - 300}
    tries = job(now - 5 * HOUR, node=("a", 0), ExitCode=1), job(now - HOUR, node=("a", 1))
    archive.store(*tries, documents=snapshot(now - 60, idle, {"SubTask": "a", "Idle": 1}))
    [step] = task_steps(Archive.open(archive.config), Filter({"task": ["sweep"]}))
    ages = [(6 * HOUR + 60, 6 * HOUR), (2 * HOUR + 60, 2 * HOUR), (300, 60)]
    assert step.waits == [(iso_time(now - start), iso_time(now - end)) for start, end in ages]
