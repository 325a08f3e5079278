"""Converts, admits and stores a batch, keeps on disk what has to wait, and only then moves the cursor."""

import contextlib
import shutil
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Self

from archiver.classad.model import RawAd
from archiver.config import Config
from archiver.core import workers
from archiver.core.errors import StateError
from archiver.core.logs import log, warn_throttled
from archiver.core.times import ALL_TIME, TimeRange
from archiver.core.workers import tune_memory
from archiver.ingest.admission import Admission, TurnedAway, within_index_limit
from archiver.ingest.conversion import Converted, Converter
from archiver.ingest.run_corrections import RunCorrections
from archiver.ingest.sources.batch import Batch
from archiver.records.document import Document, StoredVersion
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import JOB_KINDS
from archiver.records.unfinished import UNFINISHED
from archiver.state import State, keys
from archiver.state.field_budget import FieldBudget
from archiver.state.parked import HOOKS
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.clock import with_checked_clock
from archiver.store.indices import open_indices
from archiver.store.lookup import delete_unless_replaced
from archiver.store.older_documents import OLDER_VERSION, may_hold
from archiver.store.templates import SETUP_REMEDY, prepare_index
from archiver.store.write.bulk import Blocked, BulkWriter, Outcomes

_SENDERS = 2  # enough to keep up with one daemon's history
_HOOK_REMEDY = "Mend the hook. `condor-archiver convert` tries it on a file."


class Tally:
    """A base for dataclasses of results that add up, field by field. Sets and flags are united."""

    def add(self, other: Self) -> None:
        for name, value in vars(other).items():
            so_far = getattr(self, name)
            if isinstance(value, set | bool):
                so_far |= value
            else:
                so_far += value
            setattr(self, name, so_far)

    @classmethod
    def of(cls, parts: Iterable[Self]) -> Self:
        total = cls()
        for part in parts:
            total.add(part)
        return total


@dataclass
class Counts(Tally):
    """What became of the records. A parked record is counted as read only once it has another outcome."""

    stored: int = 0
    already_there: int = 0
    refused: int = 0
    filtered: Counter[str] = field(default_factory=Counter)
    parked: int = 0

    @property
    def read(self) -> int:
        return self.stored + self.already_there + self.refused + self.filtered.total()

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
        self.admission = Admission(self.config, client, state)
        budget = FieldBudget(state.database, self.config.server)
        self._migrated = keys.migrated_indices(archive=self.config.archive_id, schema=SCHEMA_VERSION)
        self._found_migrated: set[str] = set()
        self._writer = BulkWriter(client, budget.allocate_fields, self.admission.review, self._is_known_migrated)

    def note_migrated(self, indices: Iterable[str]) -> None:
        self.state.save(self._migrated, sorted(indices))

    def _is_known_migrated(self, index: str) -> bool:
        """Remember only a yes. An index that another worker is just creating cannot be searched for a moment."""
        if index not in self._found_migrated and self._is_migrated(index):
            self._found_migrated.add(index)
        return index in self._found_migrated

    def _is_migrated(self, index: str) -> bool:
        with contextlib.suppress(StateError):  # `verify` needs no state
            if index in (self.state.get(self._migrated) or ()):
                return True
        if may_hold(self.client, index, OLDER_VERSION):
            return False
        if self.state.database.owns:  # asking refreshes the index, and the migration's next turn asks again
            self.state.database.transact(lambda db: self._migrated.write(db, [*(self._migrated.read(db) or ()), index]))
        return True

    def open_archive(self, *, skips_closed: bool = False) -> Archive:
        """Open the archive for reading, for one piece of work."""
        return Archive.for_upkeep(self.config, self.client, skips_closed=skips_closed)

    def write(self, documents: Iterable[Document]) -> Outcomes:
        """Store the documents that are admitted. Every write goes through this method."""
        corrections = RunCorrections(self.client, self.converter)
        outcomes = self._write(corrections.watching(documents))
        if corrected := corrections.documents():
            for _, index, cause in self._write(corrected).blocked[:1]:
                warn_throttled("some runs are miscounted until `reprocess` is run", index=index, cause=cause)
        return outcomes

    def _write(self, documents: Iterable[Document]) -> Outcomes:
        turned_away: TurnedAway = []
        self.admission.reload()
        blocked: list[Blocked] = []
        admitted = with_checked_clock(self.client, self.admission.admit(documents, turned_away))
        outcomes = self._writer.write(self._with_mapped_index(admitted, blocked))
        outcomes.turned_away += turned_away
        outcomes.blocked += blocked
        return outcomes

    def _with_mapped_index(self, documents: Iterable[Document], blocked: list[Blocked]) -> Iterator[Document]:
        """Yield the documents whose index has its mapping. Every release has installed the templates of jobs."""
        is_mapped = cache(partial(prepare_index, self.client, self.config))
        for document in documents:
            kind, index = document.key.kind, document.key.index_name(self.client.prefix)
            if kind in JOB_KINDS or document.replaces or is_mapped(kind, index):
                yield document
            else:
                blocked.append(Blocked(document, index, f"a missing index template for {kind}. {SETUP_REMEDY}"))

    def forget_indices(self) -> None:
        """Forget what earlier writes found out about the indices."""
        self._writer.forget_indices()
        self._found_migrated.clear()

    def convert(self, ads: Iterable[RawAd], source: str) -> Converted:
        """Return what archiving these ads would store, refuse and hold back. Nothing is written or counted."""
        result = Converted()
        self.admission.reload()
        admitted = self.admission.admit(self.converter.stream(ads, source, result), [])
        result.documents = list(self.converter.through_hooks(admitted, result))
        result.refused = self._admitted_refusals(result.refused, result)
        return result

    def _admitted_refusals(
        self, refused: Iterable[tuple[Document, str]], result: Converted
    ) -> list[tuple[Document, str]]:
        """Keep the refused or held records that may be written to disk, and count the others as filtered."""
        verdicts = [(refusal, self.admission.reason_against(refusal[0])) for refusal in refused]
        result.filtered.update(reason for _, reason in verdicts if reason)
        return [refusal for refusal, reason in verdicts if not reason]

    def archive(self, source: str, batch: Batch) -> Counts:
        counts, _ = self._store(source, batch, self.config.server.parked_limit_mb * 2**20)
        if batch.acknowledge:
            batch.acknowledge()
        workers.heartbeat()
        return counts

    def resend(self, source: str, batch: Batch) -> tuple[Counts, Outcomes]:
        """Send documents that are kept on disk already, and so may be parked whatever the limit."""
        return self._store(source, batch, float("inf"))

    def _store(self, source: str, batch: Batch, parked_limit: float) -> tuple[Counts, Outcomes]:
        workers.heartbeat(waiting_for_server=True)
        converted = Converted()
        turned_away: TurnedAway = []
        # New records are admitted before the hooks too, so that no hook sees or holds back an erased person's job.
        new = self.admission.admit(
            chain(batch.before_hooks, self.converter.stream(batch.ads, source, converted)), turned_away
        )
        documents: Iterable[Document] = chain(self.converter.through_hooks(new, converted), batch.documents)
        has_new = bool(batch.ads or batch.before_hooks)
        if self.state.database.owns and has_new:  # what an operator backfills is taken as it is
            documents = within_index_limit(self.client, documents, converted.refused)
        outcomes = self.write(documents) if has_new or batch.documents else Outcomes()
        self.admission.take_back(turned_away)
        self._forget_unfinished(converted.dropped)
        converted.filtered.update(reason for _, reason in (*turned_away, *outcomes.turned_away))
        if refused := [*self._admitted_refusals([*batch.refused, *converted.refused], converted), *outcomes.refused]:
            self.state.dead_letters.add(source, refused)
            report_refusals(refused, "made a dead letter; see `condor-archiver dead-letters list`")
        stored, already_there = outcomes.stored, outcomes.already_there
        blocked = list(outcomes.blocked)
        for document, cause in self._admitted_refusals(converted.held, converted):
            warn_throttled("a hook failed; the job is held back until it works", job=document.key.id, cause=cause)
            blocked.append(Blocked(document, HOOKS, f"a failed hook: {cause}. {_HOOK_REMEDY}"))
        filtered = +converted.filtered  # drops zero counts
        counts = Counts(len(stored), len(already_there), len(refused), filtered, parked=len(blocked))
        if counts.read:
            totals = {"stored": len(stored), "already_there": len(already_there), "filtered": filtered.total()}
            newest = max((key.time for key in stored + already_there), default=0)
            self.state.count(source, totals | {"dead": len(refused)}, newest)
        if blocked:
            self.state.parked.add(self.config, source, blocked, parked_limit)
        return counts, outcomes

    def _forget_unfinished(self, job_ids: list[str]) -> None:
        """Delete the hours so far of jobs that will have no record. The version keeps out an earlier sample's copy."""
        for index in open_indices(self.client, UNFINISHED) if job_ids else ():
            version = int(time.time() * 1e6)
            delete_unless_replaced(self.client, [StoredVersion(index, job_id, version) for job_id in job_ids])

    def archive_all(self, source: str, batches: Iterable[Batch]) -> Counts:
        return Counts.of(self.archive(source, batch) for batch in batches)

    def in_parallel(self, source: str, batches: Iterable[Batch], worker_count: int) -> Iterator[Counts]:
        """Archive batches in workers while the source is read. Cursors still move in order."""
        acknowledgements: deque[Callable[[], None] | None] = deque()

        def hand_out() -> Iterator[Batch]:
            for batch in batches:
                acknowledgements.append(batch.acknowledge)
                yield replace(batch, acknowledge=None)

        for counts in workers.map_in_order(partial(self.archive, source), hand_out(), workers=worker_count):
            if acknowledge := acknowledgements.popleft():
                acknowledge()
            yield counts

    def archive_all_in_parallel(self, source: str, batches: Iterable[Batch]) -> Counts:
        return Counts.of(self.in_parallel(source, batches, _SENDERS))


def open_pipeline(
    config: Config, *, retry_timeout: float | None = None, times: TimeRange = ALL_TIME, owns_state: bool = False
) -> Pipeline:
    """Build the pipeline. Raise `UsageError` for whatever in the configuration cannot work."""
    state = State(config.state_dir, owns=owns_state)
    with contextlib.suppress(StateError):  # `verify` needs no state
        config = config.with_archive_id(state.archive_id(config.index_prefix, config.node_urls, config.archive_id))
    converter = Converter(config, times=times)
    if converter.hooks:
        converter.hooks.check()
    pipeline = Pipeline(converter, Client(config, retry_timeout), state)
    tune_memory()
    return pipeline


@contextlib.contextmanager
def with_usable_state(config: Config) -> Iterator[Config]:
    """Yield the configuration, with a temporary state directory if this user cannot write the real one."""
    try:
        State(config.state_dir).database.check()
        State(config.state_dir).database.check_writable()
    except StateError as error:
        log.warning("going on without the state directory, so this cannot resume or close a gap", cause=str(error))
    else:
        yield config
        return
    state = State(Path(tempfile.mkdtemp(prefix="condor-archiver-state-")))
    try:
        yield config.model_copy(update={"state_dir": state.directory})
    finally:
        if state.dead_letters.count_by_source() or state.gaps.open() or state.parked.waiting():
            remedy = f"Give --state-dir {state.directory}"
            log.warning("dead letters, parked records and gaps are kept elsewhere", remedy=remedy)
        else:
            shutil.rmtree(state.directory, ignore_errors=True)
