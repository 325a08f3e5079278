"""`problems` on the demo's simulated pool: with its planted faults, and without them."""

import time
from functools import cache

import pytest

from archiver.core.times import DAY, HOUR
from archiver.demo import jobs, pool, simulation, snapshots
from archiver.demo.problems import replay
from tests.integration.daemon.troubles import store

NOW = int(time.time()) // HOUR * HOUR
SAMPLE = 1200
NEVER = range(0)


def test_a_healthy_busy_week_has_no_problem(archive, monkeypatch):
    healthy = {"BLACK_HOLE": None, "HELD_SITE": None, "EVICTING_SITE": None, "GLEXEC_SITE": None, "SILENCE": NEVER}
    for name, value in healthy.items():
        monkeypatch.setattr(pool, name, value)
    monkeypatch.setitem(pool.JOB_LIMITS, pool.LIMITED_SCHEDD, 200)
    week = cache(simulation.simulate.__wrapped__)
    for module in (jobs, snapshots):
        monkeypatch.setattr(module, "simulate", week)
    sampled = snapshots.sample_snapshots(NOW, hours=7 * 24, interval=HOUR)
    stored = store(archive, list(sampled), jobs.sample_ads(NOW))
    times = range(NOW - 7 * DAY + HOUR, NOW + 1, HOUR)
    assert [problem.message for _, memory in replay(stored, times) for problem in memory.listed] == []
    # Jobs wait throughout, for full sites, a quota and a licence, and some fail or are held.
    assert (
        min(
            sum(job.submitted <= at - NOW < job.left and not job.run_at(at - NOW) for job in week().jobs)
            for at in times
        )
        > 20
    )
    assert sum(job.left <= 0 and not job.succeeded for job in week().jobs) > 100


def test_each_planted_fault_is_named_within_two_samples_and_nothing_else_is(archive):
    stored = store(archive, list(snapshots.sample_snapshots(NOW, hours=21, interval=SAMPLE)), jobs.sample_ads(NOW))
    runs = (run for job in simulation.simulate().jobs for run in job.runs if run.machine.host == pool.BLACK_HOLE)
    samples = range(-21 * HOUR + SAMPLE, 1, SAMPLE)
    machines = [machine for machine in pool.MACHINES if machine.site == pool.HELD_SITE]
    failures = sorted(run.end for run in runs if run.start >= pool.BLACK_HOLE_SINCE)
    emptied = min(at for at in range(samples[0], 0, 60) if all(machine.pilot_end(at) is None for machine in machines))
    planted = {
        ("host_fails_jobs", pool.BLACK_HOLE): failures[9],  # fewer could be chance, at a site with ten cores
        ("schedd_at_job_limit", pool.LIMITED_SCHEDD): samples[0],
        ("schedd_busy", pool.MISSING_SCHEDD): pool.SILENCE.start - HOUR,
        ("schedd_silent", pool.MISSING_SCHEDD): pool.SILENCE.start,
        ("site_without_pilots", pool.HELD_SITE): max(emptied, pool.SILENCE.stop),  # its jobs are on the silent schedd
    }
    named = {}
    for at, memory in replay(stored, [NOW + at for at in samples]):
        for problem in memory.listed:
            named.setdefault((problem.kind, problem.subject), []).append(at - NOW)
    assert named.keys() == planted.keys()
    assert {fault: named[fault][0] - start for fault, start in planted.items()} == dict.fromkeys(
        planted, pytest.approx(SAMPLE, abs=SAMPLE)
    )
    assert all(times == list(range(times[0], times[-1] + 1, SAMPLE)) for times in named.values())  # none flaps
    assert named["schedd_silent", pool.MISSING_SCHEDD][-1] == pool.SILENCE.stop - SAMPLE
    assert {problem.kind: problem.jobs for problem in memory.listed}["site_without_pilots"] == 25
