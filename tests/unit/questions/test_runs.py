"""Failures and hours belong to runs. Each run counts once, whichever records tell of it and in whatever order."""

import re
from itertools import permutations
from pathlib import Path

import pytest

from tests.ads import bodies
from tests.runs import HOUR, at, evicted, exited, held, ran

CASES = Path(__file__).parents[2] / "cases"
START = at("2025-11-30T20:00")  # so that a job's runs lie in two months
POLICY = "The system macro SYSTEM_PERIODIC_REMOVE expression evaluated to TRUE"
BY_USER = "via condor_rm (by user alice)"


def second_run(number, **options):
    """The options for a job's second run, of 2 hours on `good`, after a first of 3 hours."""
    usual = {"start": START + 4 * HOUR, "hours": 2, "host": "good", "NumShadowStarts": 2, "JobStartDate": START}
    return {"number": number} | usual | options


def after_two_runs(number, **options):
    return ran(**second_run(number, RemoteWallClockTime=5 * HOUR, **options))


def removed_after_one_run(number, reason, last_status, **options):
    ending = {"JobStatus": 3, "LastJobStatus": last_status, "RemoveReason": reason, "CompletionDate": None}
    left = {"EnteredCurrentStatus": START + 9 * HOUR, "CommittedTime": 0, "ExitCode": None}
    return ran(number, START, 3, host="bad", **ending | left | options)


def runs_by_host(archive):
    """Return each host's failed runs and all its runs."""
    (failures,) = archive.json("report", "failures", "--since", "2025-11-01", "--until", "2026-01-01")["dashboards"]
    (panel,) = (panel for panel in failures["panels"] if panel["title"] == "Failures by machine")
    return {host: (failed, runs) for host, failed, runs, *_ in panel["rows"]}


def lost_hours(archive):
    return [hit["_source"]["Badput"] for hit in archive.hits("attempts")]


RETRIED = exited(1, START, 3, host="bad", ExitCode=1, OnExitRemove=False)
# As when the expression that asks for the retry reads the clock.
RETRIED_UNANNOUNCED = exited(1, START, 3, host="bad", ExitCode=1)
HELD = held(1, START, 3, host="bad")
# The records, each host's failed runs and runs, and each attempt's lost core hours.
LIVES = {
    "retried": (
        [RETRIED, exited(**second_run(1)), after_two_runs(1)],
        {"bad": (1, 1), "good": (0, 1)},
        [3, 0],
    ),
    "retried unannounced": (
        [RETRIED_UNANNOUNCED, exited(**second_run(1)), after_two_runs(1)],
        {"bad": (1, 1), "good": (0, 1)},
        [3, 0],
    ),
    "out of retries, though the last attempt expected another": (
        [RETRIED, exited(**second_run(1, ExitCode=2, OnExitRemove=False)), after_two_runs(1, ExitCode=2)],
        {"bad": (1, 1), "good": (1, 1)},
        [3, 0],
    ),
    "requeued after a success": (
        [exited(1, START, 3, host="bad").replace("Owner", "OnExitRemove = time() > 0\nOwner", 1), after_two_runs(1)],
        {"bad": (0, 1), "good": (0, 1)},
        [3],
    ),
    "held and removed at once": (
        [HELD, removed_after_one_run(1, POLICY, 5, EnteredCurrentStatus=START + 3 * HOUR + 60)],
        {"bad": (1, 1)},
        [3],
    ),
    "evicted, and later held and removed": (
        [evicted(1, START, 3, host="bad"), removed_after_one_run(1, POLICY, 5)],
        {"bad": (0, 1)},
        [3],
    ),
    "failed once and for all": (
        [RETRIED_UNANNOUNCED, ran(1, START, 3, host="bad", ExitCode=1)],
        {"bad": (1, 1)},
        [0],
    ),
    "held and released": ([HELD, after_two_runs(1)], {"bad": (1, 1), "good": (0, 1)}, [3]),
    "held and removed": ([HELD, removed_after_one_run(1, POLICY, 5, LastHoldReasonCode=34)], {"bad": (1, 1)}, [3]),
    "held and removed, without attempts": ([removed_after_one_run(1, POLICY, 5)], {"bad": (1, 1)}, []),
    "held by its user": (
        [held(1, START, 3, host="bad", HoldReasonCode=1), removed_after_one_run(1, POLICY, 5, LastHoldReasonCode=1)],
        {},
        [3],
    ),
    "given up before its retry": ([RETRIED_UNANNOUNCED, removed_after_one_run(1, BY_USER, 1)], {"bad": (1, 1)}, [3]),
    "evicted and removed": (
        [evicted(1, START, 3, host="bad"), removed_after_one_run(1, POLICY, 1)],
        {"bad": (0, 1)},
        [3],
    ),
    "thrown out by a broken container": (
        [evicted(1, START, 3, host="bad", VacateReasonCode=1021)],
        {"bad": (1, 1)},
        [3],
    ),
    "still queued": ([RETRIED], {"bad": (1, 1)}, [3]),
}


@pytest.mark.parametrize(("records", "runs", "lost"), LIVES.values(), ids=LIVES)
def test_each_run_counts_once_in_any_order_of_arrival(make_archive, records, runs, lost):
    for order in permutations(records):
        archive = make_archive()
        for record in (*order, *order):
            archive.store(record)
        assert lost_hours(archive) == lost
        assert runs_by_host(archive) == runs


def test_a_run_keeps_its_date_when_its_job_is_removed_days_later(make_archive):
    archive = make_archive()
    archive.store(HELD, removed_after_one_run(1, POLICY, 5, EnteredCurrentStatus=at("2025-12-10")))
    for period, failed in ((("--until", "2025-12-01"), [0, 1]), (("--since", "2025-12-01"), [1, 0])):
        summary = archive.json("job", *period)["summary"]
        assert [summary["failed"], summary["failed_runs"]] == failed


def test_a_summary_names_the_host_whose_jobs_all_succeeded_elsewhere(make_archive):
    archive = make_archive()
    for number in range(1, 13):
        archive.store(exited(number, START, 3, host="bad", ExitCode=7, OnExitRemove=False), after_two_runs(number))
    summary = archive.json("job", "--user", "alice", "--failed")["summary"]
    assert [summary[key] for key in ("jobs", "failed", "runs", "failed_runs", "unarchived_runs")] == [12, 0, 24, 12, 0]
    assert [(suspect["host"], suspect["failed"], suspect["jobs"]) for suspect in summary["suspects"]] == [
        ("bad", 12, 12)
    ]
    assert [(row["cause"], row["jobs"], row["failed_runs"]) for row in summary["causes"]] == [("exit 7", 0, 12)]
    assert [(row["site"], row["failed"], row["failure_rate"]) for row in summary["sites"]] == [("North", 0, 0.5)]
    assert (summary["latest"], summary["causes"][0]["run_core_hours"]) == ([], 12 * 3)
    assert "Attempts" in archive.visit("/jobs?host=bad&since=2025-11-01")[1]
    assert "12 runs, of which 12 failed" in archive.run("job", "--host", "bad", "--failed").stdout
    assert "12 of 12 runs" in archive.visit("/jobs?user=alice")[1]


def test_a_summary_says_how_many_runs_it_lacks(make_archive):
    archive = make_archive()
    archive.store(after_two_runs(1), after_two_runs(2), ran(3, START, 1))
    archive.store(after_two_runs(4), held(4, START, 3), exited(**second_run(4)), exited(**second_run(2)))
    assert "This lacks at least 2 earlier runs" in archive.run("job", "--user", "alice").output


def test_a_retry_with_more_memory_is_charged_what_each_run_held(make_archive):
    archive = make_archive()
    archive.store(*((CASES / f"retried-with-more-memory{kind}.hist").read_text() for kind in ("", ".epochs")))
    for keys in ("user", "host", "day"):
        assert archive.json("usage", "--by", keys)["total"]["memory_gib_hours"] == 9 * 2 + 1 * 16


def test_a_jobs_story_has_its_suspension_and_the_memory_of_each_run(make_archive):
    archive = make_archive()
    archive.store(held(1, START, 3, RequestMemory=2048), after_two_runs(1, CumulativeSuspensionTime=45))
    story = archive.json("job", "1.0")["job"]
    assert (story["suspended_seconds"], story["attempts"][0]["requested_memory_mb"]) == (45, 2048)
    text = archive.run("job", "1.0").stdout
    assert re.search(r"^ +Suspended +45 s$", text, re.MULTILINE)
    assert "2,048 MB" in text


def test_runs_that_held_other_cores_and_gpus_are_charged_for_those(make_archive):
    archive = make_archive()
    archive.store(
        held(1, START, 3, host="bad", cores=2, RequestGPUs=1, RequestMemory=1024), after_two_runs(1, cores=8, busy=0.5)
    )
    rows = archive.json("usage", "--by", "host")["rows"]
    figures = {
        row["host"]: [row[f"{name}_hours"] for name in ("core", "gpu", "good_core", "wasted_core")] for row in rows
    }
    assert figures == {"bad": [6, 3, 0, 6], "good": [16, 0, 16, 8]}
    assert archive.json("usage")["total"]["core_hours"] == archive.json("job", "1.0")["job"]["core_hours"] == 22


def test_an_attempt_of_a_few_chosen_attributes_does_not_change_what_a_job_held(make_archive):
    archive = make_archive()
    archive.store(held(1, START, 3, RequestCpus=None), after_two_runs(1, cores=8, RequestGPUs=1))
    total = archive.json("usage")["total"]
    assert (total["core_hours"], total["gpu_hours"]) == (40, 5)


def test_a_request_that_was_lowered_after_the_last_run_was_never_held(make_archive):
    archive = make_archive()
    archive.store(
        held(1, START, 3, cores=8, RequestMemory=1024), removed_after_one_run(1, BY_USER, 5, cores=1, CpusProvisioned=8)
    )
    assert archive.json("usage")["total"]["core_hours"] == 24


@pytest.mark.parametrize(
    ("attributes", "field", "right"),
    [
        ({"cores": 8}, "CoreHr", 3),
        ({"RequestGPUs": 2}, "GpuHr", 0),  # a machine without GPUs reports none
        ({"RequestGPUs": 2, "GPUsProvisioned": 1}, "GpuHr", 3),
        ({"RequestGPUs": 2, "AssignedGPUs": "GPU-a,GPU-b"}, "GpuHr", 6),
        ({"RequestDisk": 9_000_000, "DiskProvisioned": 2_000_000}, "RequestedDiskGB", 2),
    ],
)
def test_a_request_that_was_raised_after_the_last_run_was_never_held(attributes, field, right):
    (job,) = bodies(removed_after_one_run(1, BY_USER, 5, CpusProvisioned=1, **attributes))
    assert job[field] == right


def test_one_job_over_its_memory_does_not_cancel_the_waste_of_another(make_archive):
    archive = make_archive()
    archive.store(*(ran(used, START, 1, RequestMemory=1000, MemoryUsage=used) for used in (2000, 100)))
    total = archive.json("usage")["total"]
    assert (total["memory_efficiency"], total["wasted_memory_gib_hours"]) == (0.55, round(900 / 1024, 6))


@pytest.mark.parametrize(
    "record",
    [
        ran(1, START, 8, cores=4, busy=0.25, CumulativeSuspensionTime=6 * HOUR),
        exited(1, START, 8, cores=4, busy=0.25, CumulativeSuspensionTime=6 * HOUR),
        exited(
            **second_run(1, cores=4, busy=0.25), CumulativeSuspensionTime=3 * HOUR, UncommittedSuspensionTime=1.5 * HOUR
        ),
        after_two_runs(1, cores=4, busy=0.25, CumulativeSuspensionTime=4.5 * HOUR, CommittedSuspensionTime=1.5 * HOUR),
        removed_after_one_run(1, BY_USER, 7, cores=4, busy=1 / 3, LastSuspensionTime=START + HOUR),
    ],
)
def test_suspended_time_is_charged_but_is_not_idle_cpu(record):
    (document,) = bodies(record)
    assert (document["UsedCpus"], document["CpuEff"], document["CpuBadput"]) == (4, 100, 0)
    assert document["CoreHr"] == 4 * document["WallClockHr"]
