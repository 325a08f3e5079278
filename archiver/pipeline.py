"""Converts and stores a batch, keeps on disk what the server does not take, and only then moves the cursor."""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

from archiver import workers
from archiver.conversion import Converted, Converter
from archiver.errors import SourceError, StateError
from archiver.logs import warn_throttled
from archiver.records.document import Document
from archiver.records.erasures import Erasures
from archiver.source_id import SourceId, SourceKind
from archiver.sources.batch import Batch
from archiver.state import State
from archiver.state.field_budget import FieldBudget
from archiver.store import old_months
from archiver.store.archive import Archive
from archiver.store.bulk import BulkWriter, Outcomes
from archiver.store.client import Client
from archiver.store.clock import with_checked_clock
from archiver.store.erasures import read_erasures
from archiver.store.retention import Expiry
from archiver.store.templates import SETUP_REMEDY, template_applies

_SENDERS = 2  # enough to keep up with one daemon's history


@dataclass
class Counts:
    """What became of the records. A parked one is counted as read only once it has another outcome."""

    stored: int = 0
    already_there: int = 0
    refused: int = 0
    filtered: Counter[str] = field(default_factory=Counter)
    parked: int = 0

    @classmethod
    def of(cls, parts: Iterable["Counts"]) -> "Counts":
        total = cls()
        for part in parts:
            total.add(part)
        return total

    @property
    def read(self) -> int:
        return self.stored + self.already_there + self.refused + self.filtered.total()

    def add(self, other: "Counts") -> None:
        self.stored += other.stored
        self.already_there += other.already_there
        self.refused += other.refused
        self.filtered += other.filtered
        self.parked += other.parked

    def summary(self) -> dict[str, int]:
        outcome_counts = {"stored": self.stored, "already_there": self.already_there, "refused": self.refused}
        return {"read": self.read, **outcome_counts, "filtered": self.filtered.total(), "parked": self.parked}


def report_refusals(refused: Iterable[tuple[Document, str]], event: str) -> None:
    for document, reason in refused:
        warn_throttled(event, fault=reason.partition(":")[0], at=document.origin, cause=reason)


class Pipeline:
    def __init__(self, converter: Converter, client: Client, state: State) -> None:
        self.config = converter.config
        self.converter = converter
        self.client = client
        self.state = state
        self.expiry = Expiry(client, self.config.retention)
        converter.is_expired = self.expiry.is_expired
        self.writer = BulkWriter(client, FieldBudget(state.database, self.config.server).allocate_fields)

    def open_archive(self, *, skips_closed: bool = False) -> Archive:
        """Open the archive for reading, for one piece of work."""
        return Archive.open(self.config, self.client, skips_closed=skips_closed)

    def archive(self, source: str, batch: Batch) -> Counts:
        counts, _ = self._store(source, batch, self.config.server.parked_limit_mb * 2**20)
        if batch.acknowledge:
            batch.acknowledge()
        workers.heartbeat()
        return counts

    def resend(self, source: str, documents: Sequence[Document]) -> tuple[Counts, Outcomes]:
        """Send documents that are kept on disk already. They may be parked whatever the limit."""
        return self._store(source, Batch(documents=documents), float("inf"))

    def _store(self, source: str, batch: Batch, parked_limit: float) -> tuple[Counts, Outcomes]:
        workers.heartbeat(waiting_for_server=True)
        if batch.ads or batch.documents:
            self.load_erasures()
        converted = Converted()
        documents: Iterable[Document]
        documents = chain(
            self.converter.stream(batch.ads, source, converted),
            self._without_expired_or_erased(batch.documents, converted),
        )
        if self.state.database.owns and batch.ads:  # what an operator backfills is taken as it is
            documents = self._within_index_limit(documents, converted)
        documents = self._with_template(source, documents, converted)
        outcomes = self.writer.write(with_checked_clock(self.client, documents))
        if refused := [*batch.refused, *converted.refused, *outcomes.refused]:
            self.state.dead_letters.add(source, refused)
            report_refusals(refused, "made a dead letter; see `condor-archiver dead-letters list`")
        stored, already_there, blocked = outcomes.stored, outcomes.already_there, outcomes.blocked
        filtered = +converted.filtered  # drops zero counts
        counts = Counts(len(stored), len(already_there), len(refused), filtered, parked=len(blocked))
        if counts.read:
            totals = {"stored": len(stored), "already_there": len(already_there), "filtered": filtered.total()}
            newest = max((place.time for place in stored + already_there), default=0)
            self.state.count(source, totals | {"dead": len(refused)}, newest)
        if blocked:
            self.state.parked.add(self.config, source, blocked, parked_limit)
        return counts, outcomes

    def load_erasures(self) -> Erasures:
        """Read the list of erased people again. The state has a copy, for when its index cannot be read."""
        cursor = f"{self.config.archive_id} erasures"
        saved = None
        with contextlib.suppress(StateError):  # `verify` needs no state
            saved = self.state.cursor(cursor)
        entries = read_erasures(self.client, has_copy=saved is not None)
        entries += [entry for entry in saved or () if entry not in entries]
        if len(entries) > len(saved or ()):
            with contextlib.suppress(StateError):
                self.state.save_cursor(cursor, entries)
        if len(entries) != len(self.converter.erasures.entries):
            self.converter.erasures = Erasures(entries)
        return self.converter.erasures

    def _without_expired_or_erased(self, documents: Iterable[Document], result: Converted) -> Iterator[Document]:
        for document in documents:
            if self.expiry.is_expired(document.place):
                result.filtered["expired"] += 1
            elif self.converter.erasures.covers(document):
                result.filtered["erased"] += 1
            else:
                yield document

    def _with_template(self, source: str, documents: Iterable[Document], result: Converted) -> Iterator[Document]:
        """Hold back transfers until `setup` has run after an upgrade: their index would get the wrong mapping."""
        is_ready = cache(partial(template_applies, self.client, "transfers"))
        for document in documents:
            if document.place.kind != "transfers" or is_ready():
                yield document
            elif SourceId.parse(source).kind is SourceKind.TRANSFERS:  # its cursor must stay
                raise SourceError("the index template for transfers is missing", SETUP_REMEDY)
            else:
                warn_throttled("skipped transfers, since their index template is missing", remedy=SETUP_REMEDY)
                result.filtered["no_template"] += 1

    def _within_index_limit(self, documents: Iterable[Document], result: Converted) -> Iterator[Document]:
        months = old_months.OldMonths(self.client)
        for document in documents:
            if months.allows(document.place):
                yield document
            else:
                result.refused.append((document, old_months.REFUSAL))

    def archive_all(self, source: str, batches: Iterable[Batch]) -> Counts:
        return Counts.of(self.archive(source, batch) for batch in batches)

    def in_parallel(self, source: str, batches: Iterable[Batch], workers_wanted: int) -> Iterator[Counts]:
        """Archive batches in workers while the source is read. Cursors still move in order."""
        acknowledgements: deque[Callable[[], None] | None] = deque()

        def hand_out() -> Iterator[Batch]:
            for batch in batches:
                acknowledgements.append(batch.acknowledge)
                yield replace(batch, acknowledge=None)

        for counts in workers.map_in_order(partial(self.archive, source), hand_out(), workers=workers_wanted):
            if acknowledge := acknowledgements.popleft():
                acknowledge()
            yield counts

    def archive_all_in_parallel(self, source: str, batches: Iterable[Batch]) -> Counts:
        return Counts.of(self.in_parallel(source, batches, _SENDERS))
