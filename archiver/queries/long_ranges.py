"""Decides when a chart is drawn from the trends, and not from the snapshots."""

from collections.abc import Sequence
from typing import NamedTuple

from archiver.queries.snapshot_passes import SnapshotPass
from archiver.snapshots.model import PASS
from archiver.snapshots.trends import ROLL_UPS, TRENDS
from archiver.store.connection import Connection
from archiver.store.query import NOTHING, Json, all_of, between, term
from archiver.store.searches import first_and_last_time
from archiver.times import DAY, HOUR

_LONG = 31 * DAY
_ROLL_UP_LAG = 3 * HOUR  # from the start of the last hour that is rolled up, at most


class Extent(NamedTuple):
    first: int
    last: int


def hours_of(passes: Sequence[SnapshotPass]) -> Json:
    """The query for the rows of these hours. A list of five years of them would be a megabyte long."""
    return between(passes[0].time, passes[-1].time + 1) if passes else NOTHING


class LongRanges:
    def __init__(self, connection: Connection, since: int, until: int) -> None:
        self._connection, self._passes = connection, all_of(term("Level", PASS), between(since, until))
        self._found: dict[str, Extent | None] = {}

    def better_trends(self, kind: str) -> Extent | None:
        """Return the hours that the trends have of a kind, if they serve this range better than its snapshots."""
        if kind not in self._found:
            self._found[kind] = self._compare(kind) if kind in ROLL_UPS else None
        return self._found[kind]

    def _compare(self, kind: str) -> Extent | None:
        trends = self._extent(TRENDS, all_of(self._passes, term("Kind", kind)))
        snapshots = trends and self._extent(kind, self._passes)
        if not trends or not snapshots or trends.first + HOUR <= snapshots.first:
            return trends
        has_caught_up = trends.first <= snapshots.first + HOUR and trends.last + _ROLL_UP_LAG >= snapshots.last
        return trends if has_caught_up and snapshots.last - snapshots.first > _LONG else None

    def _extent(self, kind: str, query: Json) -> Extent | None:
        times = first_and_last_time(self._connection, kind, query)
        return Extent(*times) if times else None
