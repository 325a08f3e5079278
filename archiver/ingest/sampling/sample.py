"""The registry of the pools' kinds of snapshot, one archiver's sample of those kinds, and a pass's documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from archiver.ingest.sampling import factories, negotiators, queue, slots
from archiver.ingest.sampling.kind import Reader, Readings, SnapshotKind
from archiver.records.document import Document
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.rows import documents, pass_row
from archiver.records.snapshots.submitters import named_as_their_jobs

POOL_KINDS: list[SnapshotKind[Any]] = [
    queue.QUEUE,
    queue.DEMAND,
    queue.SCHEDDS,
    slots.SLOTS,
    negotiators.NEGOTIATORS,
    factories.FACTORIES,
]


def readers() -> dict[str, Reader[Any]]:
    return {kind.reader.name: kind.reader for kind in POOL_KINDS}


@dataclass
class Sample:
    at: int
    interval: float
    answers: dict[str, dict[str, Any]] = field(default_factory=dict)  # by reader and source
    missing: dict[str, dict[str, str]] = field(default_factory=dict)  # the errors, likewise
    schedd_pools: dict[str, str] = field(default_factory=dict)  # each schedd's pool, even if the schedd did not answer
    sites: list[str] = field(default_factory=list)  # the sites that have had resources in the last day
    covers: float | None = None  # the seconds that the sample stands for, if cron and not `interval` decides that
    silent_schedds: list[str] = field(default_factory=list)  # the missing schedds that were seen to fail or to be gone

    def add(self, reader: str, source: str, answer: Any) -> None:
        """Add a source's answer. A reader that is not in the registry is a `KeyError`."""
        sites = filter(None, readers()[reader].sites(answer))
        self.sites = sorted({*self.sites, *sites})
        self.answers.setdefault(reader, {})[source] = answer

    def add_missing(self, reader: str, source: str, error: str) -> None:
        self.missing.setdefault(readers()[reader].name, {})[source] = error


def pass_documents(samples: Sequence[Sample], at: int, interval: float) -> Iterator[Document]:
    """Yield every row of a pass, with the `pass` rows last. Of two answers from one source, the first is used."""
    readings = {name: _readings(reader, samples) for name, reader in readers().items()}
    rows = {kind.name: list(kind.rows(readings[kind.reader.name])) for kind in POOL_KINDS}
    rows["negotiators"] = named_as_their_jobs(rows.get("negotiators", ()), rows.get("queue", ()))
    for kind in POOL_KINDS:
        yield from documents(kind.name, GAUGE_KINDS[kind.name], at, interval, rows[kind.name])
    for kind in POOL_KINDS:
        row = pass_row(len(readings[kind.reader.name].answers), readings[kind.reader.name].missing)
        yield from documents(kind.name, GAUGE_KINDS[kind.name], at, interval, [row])


def _readings(reader: Reader[Any], samples: Sequence[Sample]) -> Readings[Any]:
    answers: dict[str, Any] = {}
    errors: dict[str, str] = {}
    schedd_pools: dict[str, str] = {}
    for sample in samples:
        for source, answer in sample.answers.get(reader.name, {}).items():
            answers.setdefault(source, answer)
        errors = sample.missing.get(reader.name, {}) | errors  # the first sample wins
        schedd_pools = sample.schedd_pools | schedd_pools
    missing = {source: error for source, error in errors.items() if source not in answers}
    sites = frozenset(site for sample in samples for site in sample.sites)
    silent = frozenset(name for sample in samples for name in sample.silent_schedds)
    return Readings(answers, missing, sites, schedd_pools, silent)
