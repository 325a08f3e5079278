"""Decides when a chart is drawn from the trends, and not from the snapshots."""

from collections.abc import Sequence
from typing import NamedTuple

from archiver.core.times import DAY, HOUR, TimeRange
from archiver.questions.report.snapshot_passes import SnapshotPass
from archiver.records.snapshots.model import PASS
from archiver.records.snapshots.trends import TRENDS
from archiver.store.query import NOTHING, Json, all_of, between, term
from archiver.store.search import Plan
from archiver.store.searches import plan_first_and_last_time

_LONG = 31 * DAY
_ROLL_UP_LAG = 3 * HOUR  # from the start of the last hour that is rolled up, at most


class Extent(NamedTuple):
    first: int
    last: int


def hours_of(passes: Sequence[SnapshotPass]) -> Json:
    """The query for the rows of these hours. A list of five years of them would be a megabyte long."""
    return between(passes[0].time, passes[-1].time + 1) if passes else NOTHING


def better_trends(kind: str, times: TimeRange) -> Plan[Extent | None]:
    """Find the hours that the trends have of a kind, if they serve this range better than its snapshots."""
    passes = all_of(term("Level", PASS), between(*times))
    trends = yield from _extent(TRENDS, all_of(passes, term("Kind", kind)))
    snapshots = trends and (yield from _extent(kind, passes))
    if not trends or not snapshots or trends.first + HOUR <= snapshots.first:
        return trends
    has_caught_up = trends.first <= snapshots.first + HOUR and trends.last + _ROLL_UP_LAG >= snapshots.last
    return trends if has_caught_up and snapshots.last - snapshots.first > _LONG else None


def _extent(kind: str, query: Json) -> Plan[Extent | None]:
    times = yield from plan_first_and_last_time(kind, query)
    return Extent(*times) if times else None
