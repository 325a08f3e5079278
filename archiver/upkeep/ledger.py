"""Brings the ledger up to date, by working out again each part that no longer agrees with its jobs.

The rows themselves show what is left to do. So a kill loses nothing, and several archivers may do this at once.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import chain

from archiver.config import Config
from archiver.config.recorded import with_recorded
from archiver.core.errors import StoreError
from archiver.core.logs import log
from archiver.core.periods import Period
from archiver.core.times import ALL_TIME, DAY, iso_time
from archiver.core.workers import heartbeat
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import in_chunks
from archiver.questions.field_names import FieldNames
from archiver.questions.filters import Filter
from archiver.questions.totals import counted_in
from archiver.questions.usage.adder import Adder, Tally
from archiver.questions.usage.amounts import Part
from archiver.questions.usage.keys import END_DAY, Keys, RowKey
from archiver.questions.usage.ledger_parts import (
    UNFINISHED_PART,
    UTC_DAY,
    Basis,
    Fingerprint,
    Survey,
    jobs_of,
    part_of,
    start_of,
    stored_parts,
)
from archiver.questions.usage.subtotals import add_subtotals
from archiver.questions.usage.unfinished import unfinished_jobs
from archiver.records.document import UNDATED, Document, DocumentKey
from archiver.records.fields import EARLIEST_DATE, SCHEMA_VERSION
from archiver.records.jobs.usage import amount_from_text
from archiver.records.kinds import JOB_KINDS
from archiver.records.ledger import KEY_FIELDS, LEDGER, LedgerRow
from archiver.store.archive import Archive
from archiver.store.coverage import closed_error
from archiver.store.indices import force_refresh
from archiver.store.lookup import delete_documents
from archiver.store.query import EVERYTHING, TIME, Json, terms
from archiver.store.search import Search
from archiver.store.shared_documents import read_recorded
from archiver.upkeep.roll_up import write_rows

_PAGE = 5000
_USUAL_PARTS = 3  # the daemon logs an update of more days
_JOBS_AT_ONCE, _PARTS_AT_ONCE = 50_000, 400

Rows = dict[str, list[Json]]  # by part


def update_ledger(pipeline: Pipeline, seconds: float = math.inf, *, refresh_first: bool = True) -> list[str]:
    """Work out the parts that have changed, newest first, for about `seconds`. Return why some are left, if any are."""
    try:
        _update(pipeline, time.monotonic() + seconds, refresh_first=refresh_first)
    except StoreError as error:  # `usage` takes what the ledger lacks from the jobs
        return [f"the ledger is not up to date: {error}"]
    return []


def _update(pipeline: Pipeline, deadline: float, *, refresh_first: bool) -> None:
    archive = _open(pipeline)
    if not archive.can_list or archive.is_empty():  # a user who may only write keeps no ledger
        return
    if refresh_first:
        force_refresh(pipeline.client, [index for kind in JOB_KINDS for index in archive.indices(kind)])
    stored = stored_parts(archive)
    unfinished = unfinished_jobs(archive, counted_in(archive, EVERYTHING))
    uuids = {index: settings["index.uuid"] for index, settings in pipeline.client.index_settings("index.uuid").items()}
    survey = replace(Survey.take(archive, archive.config.time_zone, stored), uuids=uuids)
    writer = _Writer(pipeline, survey, unfinished)
    for part in filter(survey.is_final, survey.parts):
        if not (writer.has_expired(part) or writer.closed_index_of(part)):
            writer.make_final(part)
    changed = [part for part in reversed(survey.changed) if not writer.has_expired(part)]
    writable = [part for part in changed if not writer.closed_index_of(part)]
    # A job leaves the unfinished part as it enters one of the newest, so readers see those change together.
    chunks = _in_chunks([UNFINISHED_PART] * bool(unfinished or UNFINISHED_PART in stored) + writable, survey)
    report = log.info if len(writable) > _USUAL_PARTS and not refresh_first else log.debug
    report("updating the ledger", days=len(writable))
    for number, chunk in enumerate(chunks):
        if number and time.monotonic() > deadline:
            raise StoreError(
                f"the time was up at the jobs that ended on {chunk[0]}", "The next run goes on from there."
            )
        writer.work_out(chunk)
    if closed := set(filter(None, map(writer.closed_index_of, changed))):
        raise closed_error(closed, "")
    report("the ledger is up to date")


def delete_expired_rows(pipeline: Pipeline) -> int:
    """Delete the parts of the months that have expired, and return their number. An index holds a whole year."""
    archive, expiry = pipeline.open_archive(skips_closed=True), pipeline.admission.expiry
    parts = stored_parts(archive) if expiry.retention.of(LEDGER) and archive.indices(LEDGER) else ()
    if expired := [part for part in parts if expiry.is_expired(DocumentKey(LEDGER, "", start_of(part)))]:
        _replace(pipeline, [], list(_rows_in(archive, expired, with_fields=False)))
    return len(expired)


def _open(pipeline: Pipeline) -> Archive:
    """Open the archive under the daemon's time zone and choice of jobs, since a command may lack its settings."""
    config, recorded = pipeline.config, read_recorded(pipeline.client)
    if recorded.by_daemon:
        config = Config(index_prefix=config.index_prefix)
    return Archive.for_upkeep(with_recorded(config, recorded.settings), pipeline.client, skips_closed=True)


def _in_chunks(parts: Sequence[str], survey: Survey) -> Iterator[list[str]]:
    chunk: list[str] = []
    for part in parts:
        if len(chunk) >= _PARTS_AT_ONCE or sum(map(survey.jobs_in, chunk)) >= _JOBS_AT_ONCE:
            yield chunk
            chunk = []
        chunk.append(part)
    if chunk:
        yield chunk


class _Writer:
    """Replaces whole parts of the ledger."""

    def __init__(self, pipeline: Pipeline, survey: Survey, unfinished: Mapping[str, Json]) -> None:
        self._pipeline, self._survey, self._unfinished = pipeline, survey, unfinished
        self._archive, self._day, self._started = survey.archive, Period("day", survey.rules.zone), time.time()
        self._index_states = self._archive.index_states(LEDGER)
        names = FieldNames(self._archive, "jobs", ALL_TIME)
        self._keys = Keys([END_DAY, self._day, *(names.resolve(name, LEDGER) for name in KEY_FIELDS)])

    def has_expired(self, part: str) -> bool:
        return self._pipeline.admission.expiry.is_expired(self._key_of(part))

    def closed_index_of(self, part: str) -> str | None:
        return self._index_of(part) if self._index_states.get(self._index_of(part)) else None

    def _key_of(self, part: str) -> DocumentKey:
        return DocumentKey(LEDGER, "", int(self._started) if part == UNFINISHED_PART else start_of(part))

    def _index_of(self, part: str) -> str:
        return self._key_of(part).index_name(self._pipeline.client.prefix)

    def work_out(self, parts: Sequence[str]) -> None:
        finished = [part for part in parts if part != UNFINISHED_PART]
        rows, lacking = self._rows_of(lambda adder: adder.add_finished(*jobs_of(finished)))
        if UNFINISHED_PART in parts:
            by_last_seen, _ = self._rows_of(Adder.add_unfinished)
            rows[UNFINISHED_PART] = list(chain(*by_last_seen.values()))
        self._require_same_indices()
        bases = {}
        for part in parts:
            # A part that lacks a record which has only just arrived must not pass for current.
            now = None if part in lacking else self._survey.ended.get(part)
            jobs, attempts = (now.jobs, now.attempts) if now else (Fingerprint(), {})
            bases[part] = Basis(self._survey.rules, jobs, attempts, int(self._started), self._survey.uuid_of(part))
        documents = (row for part, basis in bases.items() for row in self._documents(part, basis, rows.get(part, ())))
        _replace(self._pipeline, documents, self._stored(parts, with_fields=False), self._started)

    def _require_same_indices(self) -> None:
        """Raise if retention has deleted some jobs since the survey, since their rows would be deleted too."""
        now = self._pipeline.open_archive()
        for kind in JOB_KINDS:
            for index in set(self._archive.indices(kind)).difference(now.indices(kind)):
                raise StoreError(f"{index} was deleted or closed while it was read", "The next update goes on.")

    def make_final(self, part: str) -> None:
        """Mark a part that has outlived its jobs. Its days cannot be cut anew, but begin at today's midnights.

        If rows were erased, the subtotals are worked out again, or they would still show those rows' hours.
        """
        basis, is_whole, *_ = self._survey.stored[part]
        if not (basis.is_final and is_whole) or basis.shown_in != self._day.zone:
            hits = self._stored([part], with_fields=True)
            add_subtotals([hit["_source"] for hit in hits])
            final = basis._replace(is_final=True, shown_in=self._day.zone, rows=len(hits)).encode()
            rows = [
                Document(self._key_of(part)._replace(id=hit["_id"]), self._dated(hit["_source"]) | {"Basis": final})
                for hit in hits
            ]
            _replace(self._pipeline, rows, hits, self._started)

    def _rows_of(self, add: Callable[[Adder], None]) -> tuple[Rows, set[str]]:
        """Return the rows of the jobs that `add` adds, and the parts of which a record was passed over."""
        tally, assumed = Tally(is_limited=False), Counter[tuple[RowKey, str | None, str | None]]()

        def note_assumed(job: Json, part: Part) -> None:
            first, last = map(self._day.label, (part.start, max(part.end - 1, part.start)))
            assumed[self._keys.of_run(job, None, job.get("RecordTime", 0)), first, last] += 1

        adder = Adder(self._archive, Filter(), self._keys, tally, self._unfinished, note_assumed)
        add(adder)
        rows: Rows = defaultdict(list)
        for key, sums in tally.rows.items():
            rows[str(key[0] or UNDATED)].append(_key_fields(key) | sums.as_fields())
        for (key, first, last), jobs in assumed.items():
            guess = {"AssumedJobs": jobs, "AssumedFrom": _date(first), "AssumedUntil": _date(last)}
            rows[str(key[0] or UNDATED)].append(_key_fields(key) | guess)
        return rows, set(map(part_of, adder.passed_over))

    def _stored(self, parts: Sequence[str], *, with_fields: bool) -> list[Json]:
        # A turn that was killed may have left rows that cannot be searched yet.
        force_refresh(self._pipeline.client, self._index_states.keys() & map(self._index_of, parts))
        return list(_rows_in(self._archive, parts, with_fields=with_fields))

    def _documents(self, part: str, basis: Basis, rows: Iterable[Json]) -> Iterator[Document]:
        """Yield a part's rows that may be stored. They are numbered, since an id made of names would outlast those."""
        key = self._key_of(part)
        submitted = min(key.time + DAY, basis.written) if key.time else basis.written
        admitted = []
        for row in rows:
            record = LedgerRow.model_validate(
                row | {"Ended": part, "QDate": submitted, "schema_version": SCHEMA_VERSION}
            )
            document = Document(key, self._dated(record.model_dump(exclude_none=True)))
            if not self._pipeline.admission.reason_against(document):
                admitted.append(document)
        add_subtotals([document.body for document in admitted])
        of_part = {"Basis": basis._replace(rows=len(admitted)).encode()}
        for number, document in enumerate(admitted):
            yield Document(key._replace(id=f"{part}-{number}"), document.body | of_part)

    def _dated(self, row: Json) -> Json:
        if "Day" not in row:
            return row
        start = self._day.midnight(UTC_DAY.first_day(row["Day"]))
        # Kibana's time ranges include their end, and are in the browser's zone.
        return row | {TIME: iso_time(start), "Noon": max(start, min(start + DAY // 2, int(self._started)))}


def _rows_in(archive: Archive, parts: Sequence[str], *, with_fields: bool) -> Iterator[Json]:
    options = {"version": True, "_source": with_fields}
    return archive.scan(Search(LEDGER, terms("Ended", parts), options=options), _PAGE)


def _replace(pipeline: Pipeline, documents: Iterable[Document], stored: Sequence[Json], started: float = 0) -> None:
    """Write the documents over the stored rows, delete the stored rows that are left, and show it all at once."""
    client = pipeline.client
    # Of two archivers, the one that started later wins. Deleting a document raises its version by one.
    revision = max([int(started * 1e6), *(hit["_version"] + 2 for hit in stored)])
    pipeline.admission.reload()
    written: set[tuple[str, str]] = set()
    for page in in_chunks(documents, _PAGE):
        keys = write_rows(pipeline, [document._replace(revision=revision) for document in page])
        written.update((key.index_name(client.prefix), key.id) for key in keys)
        heartbeat()
    failures: dict[str, str] = {}
    for hits in in_chunks((hit for hit in stored if (hit["_index"], hit["_id"]) not in written), _PAGE):
        delete_documents(client, hits, failures)
        heartbeat()
    force_refresh(client, {*(index for index, _ in written), *(hit["_index"] for hit in stored)})
    for index, cause in failures.items():
        raise StoreError(f"cannot delete from {index}: {cause}", "Use the archiving role of docs/security.md.")


def _date(label: object) -> int | None:
    return max(UTC_DAY.midnight(date.fromisoformat(str(label))), EARLIEST_DATE) if label else None


def _key_fields(key: RowKey) -> Json:
    """Return a row's day and names. `records.promote` may have given a name's field another type."""
    _, day, *values = key
    fields: Json = {name: str(value) for name, value in zip(KEY_FIELDS, values, strict=True) if value is not None}
    gpus = amount_from_text(fields.pop("Gpus", None))
    return fields | {"Day": _date(day), "Gpus": gpus}
