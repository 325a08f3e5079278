"""One pass: takes each answer as it comes, and at the end adds them up and closes the pass."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from archiver.records.document import Document
from archiver.records.snapshots import FOLDED
from archiver.sources.snapshots.factories import Entry, factory_rows
from archiver.sources.snapshots.queue import TOTAL_GAUGES, QueueSample
from archiver.sources.snapshots.rows import ROW_LIMIT, Row, Table, closing_row, documents, key_of, name_of
from archiver.sources.snapshots.slots import Pilot, slot_rows

POOL_KINDS = ("queue", "demand", "schedds", "slots", "negotiators", "factories")
SCHEDD_KINDS = POOL_KINDS[:3]
_DEMAND_GAUGES = ("Pressure", "UniquePressure", "PressureCores", "UniquePressureCores", "Running", "RunningCores")
_MOST_TYPES = 20


class Pass:
    def __init__(self, at: int, interval: float, earlier_sites: Iterable[str] = ()) -> None:
        """A site of earlier passes that has emptied reads 0: with no row, its average over time would be too high."""
        self.at, self.interval, self._earlier_sites = at, interval, set(earlier_sites)
        self.answered: Counter[str] = Counter()
        self.missing: dict[str, set[str]] = {kind: set() for kind in POOL_KINDS}
        self._queue, self._by_site = Table("total", TOTAL_GAUGES), Table("type")
        self._pilots: Counter[tuple[str, Pilot]] = Counter()
        self._pilot_names: set[str] = set()
        self._negotiators: dict[str, list[Row]] = {}
        self._entries: list[Entry] = []

    def documents(self, kind: str, rows: Iterable[Row]) -> Iterator[Document]:
        return documents(kind, self.at, self.interval, rows)

    def add_schedd(
        self, name: str, pool: str, statistics: Mapping[str, Any], sample: QueueSample
    ) -> Iterator[Document]:
        """Returns the schedd's own rows, so that they need not be kept."""
        self.answered.update(SCHEDD_KINDS)
        self._queue.add((), sample.totals)
        for key, values in sample.by_site.items():
            self._by_site.add(key, values)
        own = {**statistics, "Answered": True, "QuerySeconds": round(sample.seconds, 3)}
        return self._schedd_documents(Row("schedd", key_of(Pool=pool, ScheddName=name), own), sample)

    def _schedd_documents(self, own: Row, sample: QueueSample) -> Iterator[Document]:
        yield from self.documents("schedds", [own])
        yield from self.documents("queue", sample.queue)
        yield from self.documents("demand", sample.demand)
        yield from sample.events

    def add_missing_schedd(self, name: str, pool: str, error: str) -> Iterator[Document]:
        self.add_missing(name, SCHEDD_KINDS)
        row = Row("schedd", key_of(Pool=pool, ScheddName=name), {"Answered": False, "Error": name_of(error)})
        return self.documents("schedds", [row])

    def add_missing(self, name: str, kinds: Iterable[str]) -> None:
        for kind in kinds:
            self.missing[kind].add(name)

    def add_pilots(self, pool: str, pilots: Mapping[str, Pilot]) -> None:
        self.answered["slots"] += 1
        self._pilots.update((pool, pilot) for name, pilot in pilots.items() if name not in self._pilot_names)
        self._pilot_names.update(pilots)

    def add_negotiators(self, negotiators: dict[str, list[Row]]) -> None:
        self.answered["negotiators"] += 1
        self._negotiators = negotiators | self._negotiators

    def add_entries(self, entries: Iterable[Entry]) -> None:
        self.answered["factories"] += 1
        self._entries += entries

    @property
    def sites(self) -> set[str]:
        """Those with pilots or factory entries."""
        named = [*(pilot.site for _, pilot in self._pilots), *(entry.site for entry in self._entries)]
        return set(filter(None, named))

    def totals(self) -> Iterator[Document]:
        if self.answered["queue"]:
            yield from self.documents("queue", self._queue.rows())
            yield from self.documents("demand", self._demand_rows())
        if self.answered["slots"]:
            known_sites = () if self.missing["slots"] else sorted(self.sites | self._earlier_sites)
            yield from self.documents("slots", slot_rows(self._pilots, known_sites))
        yield from self.documents("negotiators", (row for rows in self._negotiators.values() for row in rows))
        yield from self.documents("factories", factory_rows(self._entries))

    def closing(self) -> Iterator[Document]:
        for kind in POOL_KINDS:
            yield from self.documents(kind, [closing_row(self.answered[kind], self.missing[kind])])

    def _demand_rows(self) -> list[Row]:
        # Users can name any site or type, so only the weightiest get rows. A site with slots always does.
        with_slots = self.sites | self._earlier_sites
        weights: dict[str, Counter[Any]] = {"Site": Counter(), "Type": Counter()}
        for key, values in self._by_site.sums.items():
            for name, value in key:
                weights[name][value] += values.get("Running", 0) + values.get("Pressure", 0)
        named_sites = with_slots | {site for site, _ in weights["Site"].most_common(ROW_LIMIT)}
        named_types = {name for name, _ in weights["Type"].most_common(_MOST_TYPES)}
        sites, types = Table("site", _DEMAND_GAUGES), Table("type", _DEMAND_GAUGES)
        for site in sorted(with_slots):
            sites.add(key_of(Site=site), {})
        for ((_, site), (_, job_type)), values in self._by_site.sums.items():
            key = key_of(Site=site if site in named_sites else FOLDED)
            sites.add(key, values)
            types.add(key + key_of(Type=job_type if job_type in named_types else FOLDED), values)
        return sites.rows() + types.rows()
