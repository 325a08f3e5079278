import re
from collections import Counter

from archiver.classad.model import AdKind
from archiver.core.times import DAY, HOUR
from archiver.demo.jobs import sample_ads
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
