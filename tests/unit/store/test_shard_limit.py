"""A default install stays within a cluster's default limit of shards for ten years."""

from calendar import timegm

import pytest

from archiver.config.settings import Retention
from archiver.core.times import DAY
from archiver.records.kinds import KINDS
from archiver.store.indices import most_indices

SHARDS_PER_NODE = 1000
START = timegm((2027, 3, 15, 12, 0, 0))
# Ten years touch 121 months and 11 years. 30 days and the index being begun touch 3 months and 6 weeks.
MOST = {"jobs": 121, "attempts": 121, "transfers": 121, "usage": 11, "trends": 11, "unfinished": 0}
MOST |= dict.fromkeys(("queue", "demand", "slots", "negotiators", "events"), 6)
MOST |= dict.fromkeys(("schedds", "factories", "health", "problems"), 3)


def test_every_kind_is_counted_at_its_default_retention():
    assert {kind: most_indices(kind, Retention().of(kind), START) for kind in KINDS} == MOST


# One node has no replica unless the site insists, and an unassigned replica counts too.
@pytest.mark.parametrize(("nodes", "copies"), [(1, 1), (1, 2), (2, 2), (3, 3)])
def test_ten_years_fit(nodes, copies):
    undated = sum(1 + len(kind.other_indices) for kind in KINDS.values())
    assert (sum(MOST[kind] for kind in KINDS) + undated) * copies <= SHARDS_PER_NODE * nodes


def test_the_indices_that_are_there_count_until_they_expire():
    daily = [f"condor-queue-2027.03.{day:02}" for day in range(1, 15)]  # as release 0.1.0 made them
    assert most_indices("queue", 30 * DAY, START, daily) == 14 + 3  # the first expires on 1 April, in the third week
    assert most_indices("jobs", 0, START, ["condor-jobs-2020.01", "condor-jobs-2027.03"]) == 122
