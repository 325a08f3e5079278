import re
from collections import Counter

from archiver.classad.model import AdKind
from archiver.core.times import DAY, HOUR
from archiver.demo import pool
from archiver.demo.jobs import sample_ads
from archiver.demo.simulation import simulate
from archiver.demo.snapshots import sample_snapshots

NOW = 1_800_000_000


def test_a_negotiation_cycle_has_as_many_matches_as_attempts_began_in_it():
    attempts = (ad.text for ad in sample_ads(NOW) if ad.role is AdKind.ATTEMPT)
    began = Counter(int(re.search(r"JobCurrentStartDate = (\d+)", text)[1]) for text in attempts)
    snapshots = sample_snapshots(NOW, hours=96, interval=2 * HOUR)
    matches = {
        each.key.time: each.body["LastNegotiationCycleMatches0"]
        for each in snapshots
        if each.body.get("Level") == "negotiator" and each.key.time < NOW - DAY  # later attempts may still run
    }
    assert len(matches) == 35
    assert matches == {time: began[time] for time in matches}


def test_the_limited_schedd_is_at_its_limit_whenever_the_last_sample_falls():
    runs = [run for job in simulate().jobs if job.task.schedd == pool.LIMITED_SCHEDD for run in job.runs]
    late = [run for run in runs if run.end > -HOUR]
    running = {sum(run.start <= at < run.end for run in late) for at in range(-HOUR, 1)}
    assert running == {pool.JOB_LIMITS[pool.LIMITED_SCHEDD]}
