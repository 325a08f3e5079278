"""The passes of a kind of snapshot: what a gauge's sum is divided by, and who was missing from each."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from archiver.core.text import first_few
from archiver.core.times import iso_time
from archiver.questions.report.panel import PASS_TIME
from archiver.records.snapshots.model import PASS
from archiver.store.query import OLDEST_FIRST, TIME, Json, all_of, between, term, terms
from archiver.store.search import Plan, Search

_MAX_NAMES = 5
_PAGE = 10_000


class SnapshotPass(NamedTuple):
    time: int
    interval: float
    answered: bool  # by any source
    missing: frozenset[str]

    def covers(self, schedds: Collection[str]) -> bool:
        """Whether it has a reading of any of these schedds; with none given, of anything."""
        return self.answered and not (schedds and self.missing.issuperset(schedds))

    def missing_sources(self, schedds: Collection[str]) -> list[str]:
        return sorted(self.missing.intersection(schedds) if schedds else self.missing)


def read_passes(kind: str, since: int, until: int, rolls_up: str = "") -> Plan[list[SnapshotPass]]:
    """The complete passes, oldest first. Those of the trends are the hours of the kind `rolls_up`."""
    fields = [{"field": TIME, "format": "epoch_second"}, "Interval", "SourcesAnswered", "Missing"]
    options = {"size": _PAGE, "sort": OLDEST_FIRST, "stored_fields": "_none_", "docvalue_fields": fields}
    of_kind = [term("Kind", rolls_up)] if rolls_up else []
    passes: dict[int, SnapshotPass] = {}
    while True:
        # Each page starts with the last pass of the one before, whose rows may not all have fitted.
        query = all_of(term("Level", PASS), between(max(passes, default=since), until), *of_kind)
        hits = (yield Search(kind, query, options=options))["hits"]["hits"]
        for row in (hit["fields"] for hit in hits):
            at = int(float(row[TIME][0]))
            # Several archivers can write the same pass, each for its own pools.
            known = passes.get(at) or SnapshotPass(at, row.get("Interval", [0])[0], False, frozenset())
            answered = known.answered or row.get("SourcesAnswered") != [0]
            passes[at] = SnapshotPass(at, known.interval, answered, known.missing.union(row.get("Missing", ())))
        if len(hits) < _PAGE:
            return list(passes.values())


def rows_of(passes: Sequence[SnapshotPass]) -> Json:
    """The query for these passes' rows. It leaves out a pass that is still being written, or was cut short."""
    return terms(PASS_TIME, (iso_time(each.time) for each in passes))


def missing_sources_note(passes: Sequence[SnapshotPass], schedds: Collection[str], unit: str) -> str | None:
    absences = Counter(name for each in passes for name in each.missing_sources(schedds))
    if not absences:
        return None
    names = [
        name if len(passes) == 1 else f"{name} ({missed} of {len(passes)} {unit})"
        for name, missed in absences.most_common()
    ]
    return f"Did not answer, so not counted: {first_few(names, _MAX_NAMES)}."
