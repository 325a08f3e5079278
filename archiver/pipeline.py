"""The one way in: a batch is converted and stored, what is refused becomes a dead letter, and then its cursor moves."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from archiver import workers
from archiver.conversion import Converted, Converter
from archiver.logs import warn_sparingly
from archiver.records.document import Document
from archiver.sources.batch import Batch
from archiver.state import State
from archiver.store.bulk import BulkWriter
from archiver.store.connection import Connection

_SENDERS = 2  # keep up with one daemon's history


@dataclass
class Tally:
    """Every record that was read is counted in exactly one of these."""

    stored: int = 0
    already_there: int = 0
    refused: int = 0
    filtered: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, parts: Iterable["Tally"]) -> "Tally":
        total = cls()
        for part in parts:
            total.add(part)
        return total

    @property
    def read(self) -> int:
        return self.stored + self.already_there + self.refused + self.filtered.total()

    def add(self, other: "Tally") -> None:
        self.stored += other.stored
        self.already_there += other.already_there
        self.refused += other.refused
        self.filtered += other.filtered

    def summary(self) -> dict[str, int]:
        counts = {"stored": self.stored, "already_there": self.already_there, "refused": self.refused}
        return {"read": self.read, **counts, "filtered": self.filtered.total()}


def report_refusals(refused: Iterable[tuple[Document, str]], event: str) -> None:
    for document, reason in refused:
        warn_sparingly(event, fault=reason.partition(":")[0], at=document.origin, cause=reason)


class Pipeline:
    def __init__(self, converter: Converter, connection: Connection, state: State) -> None:
        self.config = converter.config
        self.converter = converter
        self.connection = connection
        self.state = state
        self._writer = BulkWriter(connection)

    def archive(self, source: str, batch: Batch) -> Tally:
        workers.beat(holding=True)
        current = [document for document in batch.documents if not self.converter.is_expired(document.place)]
        converted = Converted(filtered=Counter(expired=len(batch.documents) - len(current)))
        outcomes = self._writer.write(chain(self.converter.stream(batch.ads, source, converted), current))
        if refused := [*batch.refused, *converted.refused, *outcomes.refused]:
            self.state.dead_letters.add(source, refused)
            report_refusals(refused, "made a dead letter; see `condor-archiver dead-letters list`")
        tally = Tally(len(outcomes.stored), len(outcomes.already_there), len(refused), +converted.filtered)
        if tally.read:
            counts = {"stored": tally.stored, "already_there": tally.already_there, "dead": tally.refused}
            newest = max((place.time for place in outcomes.stored + outcomes.already_there), default=0)
            self.state.count(source, {**counts, "filtered": tally.filtered.total()}, newest)
        if batch.acknowledge:
            batch.acknowledge()
        workers.beat()
        return tally

    def drain(self, source: str, batches: Iterable[Batch]) -> Tally:
        return Tally.of(self.archive(source, batch) for batch in batches)

    def in_parallel(self, source: str, batches: Iterable[Batch], workers_wanted: int) -> Iterator[Tally]:
        """As `archive` on each, but workers convert and send while the source is read. Cursors still move in order."""
        acknowledgements: deque[Callable[[], None] | None] = deque()

        def hand_out() -> Iterator[Batch]:
            for batch in batches:
                acknowledgements.append(batch.acknowledge)
                yield replace(batch, acknowledge=None)

        for tally in workers.map_in_order(partial(self.archive, source), hand_out(), workers=workers_wanted):
            if acknowledge := acknowledgements.popleft():
                acknowledge()
            yield tally

    def drain_in_parallel(self, source: str, batches: Iterable[Batch]) -> Tally:
        return Tally.of(self.in_parallel(source, batches, _SENDERS))
