"""The hours of jobs that are still in a queue, and how their records take over."""

import time
from dataclasses import replace
from itertools import count

import pytest
from structlog.testing import capture_logs

from archiver.core.times import DAY, TimeRange
from archiver.questions.filters import Filter
from archiver.questions.ownership import visible_to
from archiver.questions.usage.figures import AmountSums
from archiver.questions.usage.sums import add_up
from archiver.questions.usage.unfinished import queues_read, unfinished_jobs
from archiver.records.ledger import KEY_FIELDS
from archiver.records.unfinished import JOB_FIELDS, UNFINISHED
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, FILTER_FIELDS
from archiver.upkeep.unfinished import drop_unseen, store_queues
from tests.ads import job_id
from tests.queues import SCHEDD, queue_at, read_queue, running, stopped
from tests.runs import HOUR, SUBMITTED, at, evicted, ran

START = at("2025-11-03")
PRIVATE = {"pseudonymise": ["@people"], "key": "k" * 32}


def opened(archive):
    return Archive.open(archive.config, archive.client)


def core_hours(archive, by=None, times=TimeRange()):  # noqa: B008
    rows = add_up(opened(archive), Filter(times=times), [by or "user"]).rows
    by_key = {key: round(sums["CoreHr"], 6) for (key,), sums in rows.items()}
    return by_key if by else round(AmountSums.of(rows.values())["CoreHr"], 6)


def in_ledger(archive, name="CoreHr"):
    return round(sum(hit["_source"].get(name, 0) for hit in archive.hits("usage")), 6)


def stored_jobs(archive):
    return {hit["_source"]["GlobalJobId"]: hit for hit in archive.hits(UNFINISHED) if "GlobalJobId" in hit["_source"]}


def test_a_run_counts_up_to_the_last_reading_of_its_queue_and_is_written_once(make_archive):
    archive, other = make_archive(), running(2, START, schedd="ap2", user="bob")
    job = running(1, START, cores=4, RequestGPUs=2, RequestMemory=3072)
    read_queue(archive, START + HOUR, job, running(3, None, JobStatus=1, RemoteHost=None) | {"ShadowBday": None})
    read_queue(archive, START + 2 * HOUR, other, schedd="ap2", read_at=(silent_since := int(time.time()) - HOUR))
    written = stored_jobs(archive)
    read_queue(archive, START + 5 * HOUR, job | {"ResidentSetSize_RAW": 99, "JobPrio": 3})
    assert stored_jobs(archive) == written
    assert len(written) == 2
    rows = add_up(opened(archive), Filter(), ["user"]).rows
    names = "CoreHr", "RunningCoreHr", "GpuHr", "MemoryGiBHr", "Jobs"
    assert [rows["alice",][name] for name in names] == pytest.approx([20, 20, 10, 15, 0])
    assert rows["bob",]["CoreHr"] == 2
    assert queues_read(opened(archive)).lagging == {"ap2": silent_since}


AGAIN = {"JobStartDate": START - 10 * HOUR, "NumShadowStarts": 2, "RemoteWallClockTime": 3.0 * HOUR}
# Each job has 2 cores, and is seen 4 hours after the start of its last run.
STATES = {
    "just started": (running(1, START + 4 * HOUR), 1 / HOUR),
    "suspended": (running(1, START, JobStatus=7, EnteredCurrentStatus=START + HOUR), 4),
    "transferring output": (running(1, START, JobStatus=6, EnteredCurrentStatus=START + HOUR), 4),
    "in its second run": (running(1, START, **AGAIN), 7),
    "reconnected": (running(1, START, NumShadowStarts=2, ShadowBday=START + HOUR, RemoteWallClockTime=3000.0), 4),
    "idle": (stopped(1, START, 1), 1),
    "held": (stopped(1, START, 1, status=5, EnteredCurrentStatus=START + 2 * HOUR), 1),
    "held, with a shadow": (running(1, START, JobStatus=5, EnteredCurrentStatus=START + HOUR), 1),
    "completed": (stopped(1, START, 1.5, status=4), 1.5),
    "removed": (stopped(1, START, 1.5, status=3), 1.5),
    "parallel": (running(1, START, JobUniverse=11, MaxHosts=3), 12),
    "another node": (running(1, START, JobUniverse=11, ProcId=1), 0),
    "DAGMan": (running(1, START, JobUniverse=7, RemoteHost=None), 0),
    "routed": (running(1, START, RoutedToJobId="7.0", Managed="External", RemoteHost=None), 0),
    "given back by the router": (running(1, START, RoutedToJobId="7.0", Managed="Schedd"), 4),
    "Condor-C": (running(1, START, JobUniverse=9, GridResource="condor ap2 cm", RemoteHost=None), 0),
    "grid": (running(1, START, JobUniverse=9, GridResource="batch slurm", JobCurrentStartDate=None), 4),
    "started before its submission": (running(1, START, JobCurrentStartDate=10**9, JobStartDate=10**9, QDate=START), 4),
    "without an id": (running(1, START, GlobalJobId=None), 0),
}


def test_each_state_of_a_job_has_its_hours(make_archive):
    archive, jobs = make_archive(), []
    for number, (name, (job, _)) in enumerate(STATES.items()):
        named = {"GlobalJobId": job_id(number, SCHEDD, SUBMITTED)} if "GlobalJobId" in job else {}
        jobs.append(job | named | {"ClusterId": number, "Owner": name, "RequestCpus": 2})
    read_queue(archive, START + 4 * HOUR, *jobs)
    assert core_hours(archive, "user") == {name: round(2 * hours, 6) for name, (_, hours) in STATES.items() if hours}
    read_queue(archive, START + 9 * HOUR, *jobs)
    later = core_hours(archive, "user")
    assert [later[name] for name in ("just started", "suspended", "idle", "held", "completed")] == [10, 18, 2, 2, 3]


@pytest.mark.parametrize("settings", [{}, {"privacy": PRIVATE, "records": {"charge": "slot"}}])
def test_a_running_job_has_the_names_and_hours_that_its_record_will_have(make_archive, settings):
    assert {*KEY_FIELDS, *(name for names in FILTER_FIELDS.values() for name in names)} <= JOB_FIELDS.keys()
    archive = make_archive(**settings)
    job = {"cores": 2, "site": "T2_IT_Bari", "host": "alice.wn.example.org", "User": "alice@example.org"}
    job |= {"CRAB_UserHN": "alice", "CRAB_ReqName": "260301_070000:alice_crab_z", "CRAB_Id": "7"}
    job |= {"AcctGroup": "Physics", "AcctGroupUser": "alice", "ProjectName": "alice-higgs", "CpusProvisioned": 8}
    job |= {"RequestGPUs": 1, "MachineAttrGPUs_DeviceName0": "A100", "RequestMemory": 1024, "MemoryProvisioned": 4096}
    read_queue(archive, START + HOUR, running(1, START, **job))
    read_queue(archive, START + 3 * HOUR, running(1, START, **job))
    [so_far] = unfinished_jobs(opened(archive), EVERYTHING).values()
    archive.store(ran(1, START, 3, LastJobStatus=2, **job))
    [record] = archive.hits()
    expected = {name: record["_source"][name] for name in (*JOB_FIELDS, "RecordTime")}
    assert {name: so_far[name] for name in expected} == pytest.approx(expected)
    assert so_far["CoreHr"] == (24 if settings else 6)
    assert ("alice" in str(archive.hits(UNFINISHED))) is not bool(settings)


def test_earlier_runs_count_where_and_when_they_were(make_archive):
    archive, first = make_archive(), START - 10 * HOUR
    read_queue(archive, first + HOUR, running(1, first, cores=2, site="South"))
    archive.store(evicted(1, first, 3, cores=2, site="South"))
    read_queue(archive, START + 4 * HOUR, running(1, START, cores=2, **AGAIN))
    assert core_hours(archive, "site") == {"South": 6, "North": 8}
    assert core_hours(archive, "day") == {"2025-11-02": 6, "2025-11-03": 8}


def test_a_job_keeps_its_hours_from_leaving_the_queue_until_its_record_comes(make_archive):
    archive, stays = make_archive(), running(2, START, user="bob")
    for hours in (1, 2):
        read_queue(archive, START + hours * HOUR, running(1, START, cores=4), stays)
    for hours in (3, 4):
        read_queue(archive, START + hours * HOUR, stays)
        assert core_hours(archive, "user") == {"alice": 8, "bob": hours}
    archive.store(ran(1, START, 2.5, cores=4))
    assert core_hours(archive, "user") == {"alice": 10, "bob": 4}
    read_queue(archive, START + 5 * HOUR, stays)
    assert core_hours(archive, "user") == {"alice": 10, "bob": 5}
    assert list(stored_jobs(archive)) == [stays["GlobalJobId"]]


@pytest.mark.parametrize("edited", ["mine", job_id(2, SCHEDD, SUBMITTED), job_id(1, "ap2", SUBMITTED + 1)])
def test_a_running_job_whose_id_is_edited_counts_once(make_archive, edited):
    archive, job, other = make_archive(), running(1, START, cores=4), running(2, START, user="bob")
    sampled = count(time.time() - 600, 60)  # a deletion also bars what was read in the same instant
    read_queue(archive, START + HOUR, job, other, running(3, START, user="carol"), read_at=next(sampled))
    for hours, claimed in enumerate([edited, "edited again", job["GlobalJobId"]], start=2):
        read_queue(archive, START + hours * HOUR, job | {"GlobalJobId": claimed}, other, read_at=next(sampled))
        assert core_hours(archive, "user") == {"alice": 4 * hours, "bob": hours, "carol": 1}


def test_a_job_that_ends_under_an_edited_id_counts_once_and_a_reused_number_twice(make_archive):
    archive, later = make_archive(), START + 11 * HOUR
    read_queue(archive, START + 10 * HOUR, running(1, START, cores=4), running(2, START, user="bob"))
    archive.store(ran(1, START, 10.5, cores=4, GlobalJobId="mine"))
    read_queue(archive, later + HOUR, running(2, later, user="bob", GlobalJobId=job_id(2, SCHEDD, later), QDate=later))
    assert core_hours(archive, "user") == {"alice": 42, "bob": 10 + 1}


def test_a_job_with_a_false_qdate_that_ends_under_an_edited_id_counts_once(make_archive):
    archive, false = make_archive(), {"QDate": at("2001-09-09"), "cores": 4}
    read_queue(archive, START + 10 * HOUR, running(1, START, **false))
    archive.store(ran(1, START, 10.5, GlobalJobId="mine", **false))
    read_queue(archive, START + 12 * HOUR)
    assert core_hours(archive) == 42


def test_another_schedds_job_of_the_same_number_and_start_takes_no_hours_away(make_archive):
    archive = make_archive()
    archive.store(ran(1, START, 1, GlobalJobId=job_id(1, "ap2", SUBMITTED + 5), QDate=SUBMITTED + 5))
    read_queue(archive, START + 10 * HOUR, running(1, START, cores=4))
    read_queue(archive, START + 11 * HOUR)
    assert core_hours(archive) == 41


@pytest.mark.slow
@pytest.mark.parametrize("task", ["question", "question with a ledger", "update of the ledger"])
def test_a_record_that_arrives_at_any_moment_counts_once(make_archive, task):
    """The job has 8 core hours when it is last seen, and 10 in the end. Another job has 1."""
    totals = set()
    for moment in count():
        archive, requests = make_archive(), count()
        archive.store(ran(2, START - 2 * DAY, 1))
        read_queue(archive, START + 2 * HOUR, running(1, START, cores=4))
        if task != "question":
            archive.update_ledger()

        def hand_over(_method, path, archive=archive, requests=requests, moment=moment):
            if path.endswith("search") and next(requests) == moment:
                archive.store(ran(1, START, 2.5, cores=4))
                read_queue(archive, START + 3 * HOUR)

        archive.server.before_request = hand_over
        if task == "update of the ledger":
            archive.update_ledger()
            totals.add(in_ledger(archive))
        else:
            totals.add(core_hours(archive))
        assert totals <= {9, 11}, moment
        if next(requests) <= moment:
            break
        assert core_hours(archive) == 11
        archive.update_ledger()
        assert (in_ledger(archive), in_ledger(archive, "RunningCoreHr")) == (11, 0)
    assert totals == {9, 11}


def test_a_month_is_known_on_the_morning_of_the_first(make_archive):
    archive, midnight = make_archive(), at("2025-12-01")
    november = TimeRange(at("2025-11-01"), midnight)
    # The cores of each job, and the hours that it runs before and after midnight. The first began in October.
    jobs = dict(enumerate([(1, 800, 200), (8, 70, 100), (4, 30, 7), (16, 5, 2), (2, 1, 300), (32, -1, 9)]))
    exact = 720 + 8 * 70 + 4 * 30 + 16 * 5 + 2
    ends = {number: midnight + after * HOUR for number, (_, _, after) in jobs.items()}
    for clock in (midnight - 150, midnight + 6 * HOUR, midnight + 400 * HOUR):
        starts = {number: midnight - before * HOUR for number, (_, before, _) in jobs.items()}
        queued = (running(n, starts[n], cores=jobs[n][0]) for n in jobs if starts[n] <= clock < ends[n])
        read_queue(archive, clock, *queued)
        archive.store(*(ran(n, starts[n], sum(jobs[n][1:]), cores=jobs[n][0]) for n in jobs if ends[n] <= clock))
        of_jobs = core_hours(archive, times=november)
        archive.update_ledger()
        assert of_jobs == core_hours(archive, times=november) == pytest.approx(exact, rel=0.01 * (clock < midnight))


def test_an_earlier_reading_by_another_archiver_changes_nothing(make_archive):
    archive = make_archive()
    earlier = queue_at(archive, START + HOUR, running(1, START), read_at=time.time() - 20)
    read_queue(archive, START + 3 * HOUR, stopped(1, START, 2), running(2, START + 2 * HOUR))
    assert store_queues(archive.pipeline, [earlier]) == []
    assert core_hours(archive) == 3


def test_hours_whose_record_never_comes_are_dropped_after_a_week(make_archive):
    archive, now = make_archive(), time.time()
    held, left, left_lately = stopped(1, START, 1, status=5), running(2, START, cores=2), running(3, START, cores=4)
    read_queue(archive, START + HOUR, running(4, START, cores=8, schedd="old"), schedd="old", read_at=now - 8 * DAY)
    read_queue(archive, START + HOUR, held, left, left_lately, read_at=now - 9 * DAY)
    read_queue(archive, START + HOUR, held, left_lately, read_at=now - 8 * DAY)
    read_queue(archive, START + 2 * HOUR, held)  # the archiver was stopped, and has yet to read the history
    assert core_hours(archive) == 15
    with capture_logs() as events:
        assert drop_unseen(archive.pipeline) == []
    assert core_hours(archive) == 5
    assert [event["jobs"] for event in events] == [2]
    assert queues_read(opened(archive)).lagging == {}


def test_a_job_that_a_hook_drops_loses_its_hours_at_once(make_archive, tmp_path):
    hook = tmp_path / "hook.py"
    hook.write_text("from archiver.hooks import DROP\n\ndef drop(job):\n    return DROP\n")
    archive = make_archive(hooks={"functions": [f"{hook}:drop"]})
    read_queue(archive, START + HOUR, running(1, START), running(2, START, cores=2))
    slow = queue_at(archive, START + 2 * HOUR, stopped(1, START, 2, status=4), running(2, START, cores=2))
    archive.store(ran(1, START, 2))
    assert core_hours(archive) == 2
    assert store_queues(archive.pipeline, [slow]) == []
    assert core_hours(archive) == 4


def test_an_erased_person_stays_out_while_their_job_runs(make_archive):
    archive, jobs = make_archive(privacy=PRIVATE), [running(1, START), running(2, START, cores=2, user="bob")]
    read_queue(archive, START + HOUR, *jobs)
    archive.run("erase", "--user", "alice", "--yes", env={"CONDOR_ARCHIVER_PRIVACY_KEY": PRIVATE["key"]})
    read_queue(archive, START + 2 * HOUR, *jobs)
    assert list(stored_jobs(archive)) == [jobs[1]["GlobalJobId"]]
    assert core_hours(archive) == 4


def test_reprocess_hides_the_names_of_a_job_that_has_left_its_queue(make_archive, tmp_path):
    archive, crab = make_archive(), {"CRAB_UserHN": "alice", "CRAB_ReqName": "260301_070000:alice_crab_z"}
    read_queue(archive, START + HOUR, running(1, START, User="alice@example.org", ProjectName="alice", **crab))
    read_queue(archive, START + 2 * HOUR)
    (config := tmp_path / "config.toml").write_text('privacy.pseudonymise = ["@people"]\nretention.snapshots = 0')
    archive.run("reprocess", "--config", config, env={"CONDOR_ARCHIVER_PRIVACY_KEY": PRIVATE["key"]})
    [job] = stored_jobs(archive).values()
    assert job["_source"]["CoreHr"] == 1
    assert "alice" not in str(job)


def test_a_visitor_sees_their_own_hours_up_to_the_last_reading(make_archive):
    archive, jobs = make_archive(), [running(1, START), running(2, START, cores=2, user="bob")]
    for hours in (1, 3):
        read_queue(archive, START + hours * HOUR, *jobs)
    as_bob = replace(opened(archive), visible=visible_to(opened(archive), "bob"))
    assert [job["CoreHr"] for job in unfinished_jobs(as_bob, EVERYTHING).values()] == [6]


def test_the_answer_names_a_key_that_queued_jobs_lack(make_archive):
    archive, start = make_archive(), at("2025-11-03T08:00")
    archive.store(ran(2, start, 1, Grant="g1"))
    read_queue(archive, start + 2 * HOUR, running(1, start, cores=4))
    answer = archive.json("usage", "--by", "task,Grant")
    assert {row["Grant"]: row["core_hours"] for row in answer["rows"]} == {"g1": 1, None: 8}
    assert [("task" in warning) for warning in answer["warnings"] if "Grant" in warning] == [False]


def test_a_record_with_false_dates_takes_its_jobs_place_too(make_archive):
    archive, early = make_archive(), START - 20 * DAY
    read_queue(archive, START + 2 * HOUR, running(1, START, cores=4))
    archive.store(ran(1, START, 2, cores=4, CompletionDate=early, EnteredCurrentStatus=early))
    assert core_hours(archive) == 8


def test_a_dashboard_says_that_a_queue_is_no_longer_read(make_archive):
    archive = make_archive()
    read_queue(archive, START + 2 * HOUR, running(1, START, cores=4), read_at=START + 2 * HOUR)
    [dashboard] = archive.json("report", "usage", "--since", START, "--until", START + 3 * DAY)["dashboards"]
    assert ["since their queue was last read" in note for note in dashboard["notes"]] == [True]
