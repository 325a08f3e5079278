"""Reads the complete passes of a kind of snapshot, and their rows."""

import time
from collections.abc import Iterable
from typing import Any, TypeVar

from archiver.config import Config
from archiver.core.times import TimeRange, iso_time
from archiver.questions.grouping import plan_totals
from archiver.questions.measures import measure
from archiver.records.fields import Record
from archiver.records.snapshots.model import CLOCK_TOLERANCE, PASS, SnapshotPass
from archiver.store.archive import Archive
from archiver.store.query import NEWEST_FIRST, OLDEST_FIRST, TIME, Json, all_of, at_second, between, term, terms
from archiver.store.search import Plan, Search, Wants
from archiver.store.searches import records, run_alone

R = TypeVar("R", bound=Record)

_PAGE = 10_000
_MAX_ARCHIVERS = 100
_VALID_INTERVALS = 3  # a pass is read up to one interval after it was taken, and one pass may be missed
_PASS_FIELDS: dict[str, Any] = {
    "stored_fields": "_none_",
    "docvalue_fields": [{"field": TIME, "format": "epoch_second"}, "Interval", "SourcesAnswered", "Missing"],
}


def up_to_now(now: float | None = None) -> TimeRange:
    return TimeRange(None, int(now or time.time()) + CLOCK_TOLERANCE)


def stale_from(taken: int, interval: float, config: Config) -> float:
    """Return the time from which a pass no longer shows the present, since later passes are overdue."""
    return taken + _VALID_INTERVALS * max(interval, config.snapshots.interval) + config.snapshots.timeout


def latest_pass(archive: Archive, kind: str, times: TimeRange) -> SnapshotPass | None:
    return run_alone(archive, plan_latest_pass(kind, times))


def plan_latest_pass(kind: str, times: TimeRange) -> Plan[SnapshotPass | None]:
    """Find the last complete pass in the time range. For the present state, that range is `up_to_now()`."""
    query, options = all_of(term("Level", PASS), between(*times)), {"size": _MAX_ARCHIVERS, "sort": NEWEST_FIRST}
    answer = yield Search(kind, query, options=options | _PASS_FIELDS, wants=Wants.NEWEST)
    return max(_merged({}, answer["hits"]["hits"]).values(), default=None)


def plan_passes(kind: str, times: TimeRange, rolls_up: str = "") -> Plan[list[SnapshotPass]]:
    """List the complete passes, oldest first. The passes of the trends are the hours of the kind `rolls_up`."""
    of_kind = [term("Kind", rolls_up)] if rolls_up else []
    passes: dict[int, SnapshotPass] = {}
    while True:
        # Each page starts with the last pass of the page before, whose rows may not all have fitted.
        query = all_of(term("Level", PASS), between(max(passes, default=times.since), times.until), *of_kind)
        hits = (yield Search(kind, query, options={"size": _PAGE, "sort": OLDEST_FIRST} | _PASS_FIELDS))["hits"]["hits"]
        passes = _merged(passes, hits)
        if len(hits) < _PAGE:
            return list(passes.values())


def plan_sampled_passes(kind: str, times: TimeRange, step: int) -> Plan[list[SnapshotPass]]:
    """List the last complete pass in each step of so many seconds, oldest first."""
    query, latest = all_of(term("Level", PASS), between(*times)), measure("Taken", "max", TIME)
    wholes = yield from plan_totals(kind, query, [latest], step=step)
    taken = [iso_time(part.total(latest) / 1000) for whole in wholes for part in whole.steps.values()]
    options = {"size": _PAGE, "sort": OLDEST_FIRST} | _PASS_FIELDS
    answer = yield Search(kind, all_of(query, terms(TIME, taken)), options=options)
    return list(_merged({}, answer["hits"]["hits"]).values())


def _merged(passes: dict[int, SnapshotPass], hits: Iterable[Json]) -> dict[int, SnapshotPass]:
    """Add `pass` rows to the passes. Several archivers can write the same pass, each for its own pools."""
    for row in (hit["fields"] for hit in hits):
        at = int(float(row[TIME][0]))
        known = passes.get(at) or SnapshotPass(at, row.get("Interval", [0])[0], False, frozenset())
        answered = known.answered or row.get("SourcesAnswered") != [0]
        passes[at] = SnapshotPass(at, known.interval, answered, known.missing.union(row.get("Missing", ())))
    return passes


def rows_at(archive: Archive, kind: str, model: type[R], at: int, query: Json) -> list[R]:
    """Read the matching rows of the pass that was taken at this time."""
    return list(records(archive, kind, model, all_of(at_second(at), query)))
