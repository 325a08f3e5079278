"""The passes of a kind of snapshot: what a gauge's sum is divided by, and who was missing from each."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from archiver.dashboards.model import PASS_TIME, TIME
from archiver.records.snapshots import PASS
from archiver.store.connection import Connection
from archiver.store.searches import Json, scan
from archiver.text import iso_time

_TERMS_A_QUERY = 50_000  # the servers allow 65,536
_NAMES_SHOWN = 5


class Pass(NamedTuple):
    time: int
    interval: float
    answered: bool  # by any source
    missing: frozenset[str]

    def covers(self, schedds: Collection[str]) -> bool:
        """Whether it has a reading of any of these schedds; with none given, of anything."""
        return self.answered and not (schedds and self.missing.issuperset(schedds))

    def absentees(self, schedds: Collection[str]) -> list[str]:
        return sorted(self.missing.intersection(schedds) if schedds else self.missing)


def time_range(since: int, until: int) -> Json:
    return {"range": {TIME: {"gte": since, "lt": until, "format": "epoch_second"}}}


def read_passes(connection: Connection, kind: str, since: int, until: int) -> list[Pass]:
    """The complete passes, oldest first."""
    body = {
        "query": {"bool": {"filter": [{"term": {"Level": PASS}}, time_range(since, until)]}},
        "_source": ["Interval", "SourcesAnswered", "Missing"],
        "sort": [{TIME: "asc"}],
    }
    passes: dict[int, Pass] = {}
    for hit in scan(connection, kind, body, page_size=5000):
        row: dict[str, Any] = hit["_source"]
        at = hit["sort"][0] // 1000
        # Several archivers can write the same pass, each for its own pools.
        known = passes.get(at) or Pass(at, row.get("Interval", 0), False, frozenset())
        answered = known.answered or row.get("SourcesAnswered") != 0
        passes[at] = known._replace(answered=answered, missing=known.missing.union(row.get("Missing", ())))
    return list(passes.values())


def rows_of(passes: Sequence[Pass]) -> Json:
    """Leaves out the rows of a pass that is still being written, or was cut short."""
    times = [iso_time(each.time) for each in passes]
    parts = [times[start : start + _TERMS_A_QUERY] for start in range(0, len(times) or 1, _TERMS_A_QUERY)]
    return {"bool": {"should": [{"terms": {PASS_TIME: part}} for part in parts], "minimum_should_match": 1}}


def absence_note(passes: Sequence[Pass], schedds: Collection[str]) -> str | None:
    absences = Counter(name for each in passes for name in each.absentees(schedds))
    if not absences:
        return None
    names = [
        name if len(passes) == 1 else f"{name} ({missed} of {len(passes)} snapshots)"
        for name, missed in absences.most_common(_NAMES_SHOWN)
    ]
    more = f" and {len(absences) - _NAMES_SHOWN} more" if len(absences) > _NAMES_SHOWN else ""
    return f"Did not answer, so not counted: {', '.join(names)}{more}."
