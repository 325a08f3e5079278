"""Derives stored records again from their documents, and replaces the documents that change."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import Any

from archiver.config.recorded import settings_to_record
from archiver.core.logs import Progress, log, warn_throttled
from archiver.core.times import NO_TIME, TimeRange, start_of_month
from archiver.core.workers import map_in_order
from archiver.ingest.admission import EXPIRED
from archiver.ingest.hooks import HookError
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import BATCH_ADS
from archiver.records.custom import all_custom
from archiver.records.document import UNDATED, Document, StoredVersion, full_body, period_end
from archiver.records.erasures import ERASED, may_be_anothers
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, KINDS
from archiver.records.stored_secrets import without_secrets
from archiver.records.transfers.owning_job import CLOCK_SLACK
from archiver.state import keys
from archiver.store.archive import Archive
from archiver.store.indices import check_read_access, force_refresh, refresh
from archiver.store.lookup import delete_unless_replaced
from archiver.store.older_documents import OLDER_SCHEMA
from archiver.store.query import EVERYTHING, TIME, Json, all_of, any_of, between, order
from archiver.store.search import Search
from archiver.store.searches import count
from archiver.store.shared_documents import change_recorded, read_recorded
from archiver.store.templates import ensure_current_mapping, install_templates
from archiver.store.transport import reason_of
from archiver.upkeep.site_settings import derives_otherwise, note_settings, require_site_settings
from archiver.upkeep.stored_rows import RowRewriter
from archiver.upkeep.transfer_links import with_their_jobs


@dataclass
class Reprocessed:
    """Counts of what `reprocess` did. `moved` is a part of `changed`."""

    changed: int = 0
    unchanged: int = 0
    deleted: int = 0  # a hook now drops it, or its user has been erased
    dropped: int = 0  # a hook now drops it, but it stays, since nobody has agreed to its deletion
    skipped: int = 0  # a newer release wrote it, or it has expired
    failed: int = 0  # it stays as it was
    moved: int = 0  # those of `changed` that have another index or id now
    trends: int = 0  # rows of the trends that had a name to hide; they are not in `read`
    cleaned: int = 0  # other rows that held a secret, and waiting records that changed; nor are they
    problems: list[str] = field(default_factory=list)

    @property
    def read(self) -> int:
        return self.changed + self.unchanged + self.deleted + self.dropped + self.skipped + self.failed

    def add(self, other: "Reprocessed") -> None:
        for name, value in asdict(other).items():
            setattr(self, name, getattr(self, name) + value)


class _Instead(Enum):
    """What becomes of a document that is not written back."""

    SKIP = auto()
    DELETE = auto()
    DROP = auto()  # by a hook, so the job is deleted only if the operator agrees


class _CannotDeriveError(Exception):
    pass


# Attempts come first, so that a job which becomes an attempt is not read twice. Transfers copy fields from both.
KINDS_IN_ORDER = (*reversed(JOB_KINDS), *(kind for kind in HISTORY_KINDS if kind not in JOB_KINDS))


@dataclass
class Deriver:
    """The work that `reprocess` and the migration share. The counts add up in `total`."""

    pipeline: Pipeline
    archive: Archive
    dry_run: bool = False
    deletes: bool = False  # the operator has agreed to delete the jobs that a hook now drops
    force: bool = False  # go on under other settings than the recorded ones
    mixes: TimeRange = NO_TIME  # readers of this range are warned from the first change of a figure
    total: Reprocessed = field(default_factory=Reprocessed)
    unfinished: set[str] = field(default_factory=set)  # the indices in which some document has stayed as it was

    def derive_index(self, kind: str, index: str, query: Json, workers: int) -> Iterator[int | None]:
        """Derive the matching documents, oldest first. Yield the time reached after each batch, and None at the end."""
        pipeline = self.pipeline
        if not self.dry_run and not ensure_current_mapping(pipeline.client, pipeline.config, kind, index):
            remedy = "Lift any block on it, and run `condor-archiver setup` with the setup role of docs/security.md."
            self.total.problems.append(f"{index} lacks the new fields, and this user cannot add them. {remedy}")
            self.unfinished.add(index)
            return
        times: deque[int] = deque()

        def batches() -> Iterator[list[Json]]:
            # This clause matches everything, and "matched_queries" then marks the hits of an older schema.
            marking = any_of({"bool": OLDER_SCHEMA["bool"] | {"_name": "older schema"}}, EVERYTHING)
            options = {"version": True, "sort": [order(TIME)]}
            search = Search(kind, {"bool": {"must": marking, "filter": query}}, options=options, index=index)
            hits = self.archive.scan(search, BATCH_ADS)
            while batch := list(islice(hits, BATCH_ADS)):
                times.append(batch[-1]["sort"][0] // 1000)
                yield batch

        for result in map_in_order(partial(self._derive_batch, kind, index), batches(), workers=workers):
            self.total.add(result)
            if result.failed or result.dropped:
                self.unfinished.add(index)
            if result.problems:
                return
            yield times.popleft()
        yield None

    def clean_rows_and_waiting_records(self, times: TimeRange) -> None:
        """Apply today's rules to snapshots, trends, dead letters and parked records."""
        rows, state = RowRewriter(self.pipeline, self.archive, dry_run=self.dry_run), self.pipeline.state
        self.total.cleaned = rows.remove_secrets(times)
        self.total.trends = rows.apply_privacy_to_trends(times)
        self.total.problems += rows.problems
        self.total.cleaned += state.dead_letters.rewrite(self._derive_waiting, dry_run=self.dry_run)
        self.total.cleaned += state.parked.rewrite(self._derive_waiting, dry_run=self.dry_run)

    def _derive_waiting(self, document: Document, *, is_held: bool = False) -> Json:
        """Return a waiting record's document under today's settings. If there is none, only its secrets are removed."""
        converter, key = self.pipeline.converter, document.key
        with contextlib.suppress(Exception):  # of a hook, or of a document that was refused for good reason
            if key.id and key.kind in HISTORY_KINDS:
                again = converter.convert_again(key.kind, document.body, StoredVersion("", key.id, 0))
                hooked = converter.hooks.apply(again) if converter.hooks and not is_held else again
                if hooked and hooked.key == key:
                    return hooked.body
        return without_secrets(document.body)

    def _derive_batch(self, kind: str, index: str, hits: list[Json]) -> Reprocessed:
        result, changed, unwanted, changes_figures = Reprocessed(), [], [], False
        # The daemon may be given other settings while this runs.
        recorded = require_site_settings(self.pipeline.client, self.pipeline.config, force=self.force or self.dry_run)
        self.pipeline.admission.reload()
        bodies = [full_body(hit["_source"]) for hit in hits]
        if kind == "transfers":
            bodies = with_their_jobs(self.archive, self.pipeline.converter.normaliser.privacy, bodies)
        for hit, body in zip(hits, bodies, strict=True):
            stored = StoredVersion(index, hit["_id"], hit["_version"])  # `index` may be an alias of the hit's index
            try:
                document = self._derive(kind, body, stored)
            except _CannotDeriveError as error:
                warn_throttled("left a document as it was", job=stored.id, cause=str(error))
                result.failed += 1
                continue
            if document is _Instead.SKIP:
                result.skipped += 1
            elif document is _Instead.DROP and not (self.deletes or self.dry_run):
                result.dropped += 1
            elif isinstance(document, _Instead):
                unwanted.append(stored)
            elif hit.get("matched_queries") or _content(document.body) != _content(hit["_source"]):
                changed.append(document)
                changes_figures = changes_figures or _differs_beyond_secrets(document.body, body)
            else:
                result.unchanged += 1
        if self.dry_run:
            result.changed, result.deleted = len(changed), len(unwanted)
            result.moved = sum(map(self._has_moved, changed))
        elif changed or unwanted:
            if (changes_figures or unwanted) and not self.mixes.is_empty:
                change_recorded(self.pipeline.client, recorded, lambda now: now.with_mixed(self.mixes))
            self._write(changed, unwanted, result)
        return result

    def _derive(self, kind: str, body: Mapping[str, Any], stored: StoredVersion) -> Document | _Instead:
        converter, admission = self.pipeline.converter, self.pipeline.admission
        if body.get("schema_version", 1) > SCHEMA_VERSION:
            return _Instead.SKIP
        try:
            document = converter.convert_again(kind, body, stored)
        except Exception as error:  # noqa: BLE001 - one document, perhaps not ours, must not hold up the others
            raise _CannotDeriveError(f"deriving it failed with {type(error).__name__}") from None
        if not document.key.id:
            raise _CannotDeriveError("it has no GlobalJobId")
        if admission.reason_against(document):
            # Retention deletes an expired index, and even a deletion in it would create it again.
            is_left_to_retention = admission.expiry.is_expired(document.key) and not self._has_moved(document)
            return _Instead.SKIP if is_left_to_retention or may_be_anothers(body) else _Instead.DELETE
        try:
            return (converter.hooks.apply(document) if converter.hooks else document) or _Instead.DROP
        except HookError as error:
            raise _CannotDeriveError(error.problem) from None

    def _write(self, changed: list[Document], unwanted: list[StoredVersion], result: Reprocessed) -> None:
        client, outcomes = self.pipeline.client, self.pipeline.write(changed)
        for document, reason in outcomes.refused:
            warn_throttled("left a document as it was", job=document.key.id, cause=reason)
        causes = {blocked.index_name: blocked.cause for blocked in outcomes.blocked}
        undeletable = client.with_retries(lambda: delete_unless_replaced(client, unwanted)) if unwanted else {}
        causes |= {index: reason_of(error) for index, error in undeletable.values()}
        written = {*outcomes.stored, *outcomes.already_there}
        result.changed += sum(document.key in written for document in changed)
        result.moved += sum(document.key in written and self._has_moved(document) for document in changed)
        turned_away = Counter(reason for _, reason in outcomes.turned_away)
        result.skipped += turned_away[EXPIRED]
        result.deleted += len(unwanted) - len(undeletable) + turned_away[ERASED]
        result.failed += len(outcomes.refused) + len(outcomes.blocked) + len(undeletable)
        result.problems += [f"cannot write to {index}: {cause}" for index, cause in causes.items()]

    def _has_moved(self, document: Document) -> bool:
        key, before = document.key, document.replaces
        return not (before and before.is_at(key.index_name(self.pipeline.client.prefix), key.id))


def _differs_beyond_secrets(derived: Json, stored: Json) -> bool:
    """Return False if only the schema's number and secrets have changed, since totals then stay the same."""
    return _content(derived) != _content(without_secrets(stored) | {"schema_version": SCHEMA_VERSION})


def _content(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return what to compare: not when it was archived, nor which custom attributes had room for a field."""
    of_hooks = [body.get("archived", {}).get(name) for name in ("hook_fields", "hook_replaced")]
    return {**body, "archived": of_hooks, "custom": all_custom(body)}


class Reprocessing:
    """Derives every stored job again. It resumes an interrupted run with the same range and settings.

    With hooks it starts afresh, since nothing shows whether their code, or any data that they read, has changed.
    """

    def __init__(
        self, pipeline: Pipeline, times: TimeRange, *, dry_run: bool = False, deletes: bool = False, force: bool = False
    ) -> None:
        self.pipeline, self.client, self.times = pipeline, pipeline.client, times
        self.archive = pipeline.open_archive(skips_closed=True)
        self.dry_run, self.force = dry_run, force
        config = pipeline.config
        request = keys.request_digest((config.archive_id, times, SCHEMA_VERSION, settings_to_record(config)))
        self._key = keys.reprocess_progress(request=request)
        self._resumes = not (dry_run or config.hooks.functions)
        # By index, the time up to which it is done, or None when all of it is.
        self._done: dict[str, int | None] = (self._resumes and pipeline.state.get(self._key)) or {}
        so_far = times.intersection(TimeRange(None, int(time.time()) + 1))
        self._deriver = Deriver(pipeline, self.archive, dry_run, deletes, force, mixes=so_far)
        self.total = self._deriver.total

    def run(self, progress: Progress) -> Reprocessed:
        client, archive, config = self.client, self.archive, self.pipeline.config
        check_read_access(client)
        archive.require(KINDS, self.times)
        if archive.indices("transfers", self.times):  # a transfer's job may have ended in any later month
            archive.require(JOB_KINDS, TimeRange(self.times.since and self.times.since - CLOCK_SLACK))
        recorded = require_site_settings(client, config, force=self.force, dry_run=self.dry_run)
        if not self.dry_run:
            install_templates(client, config)
            note_settings(client, config, recorded, derives=True)
        if self._done:
            log.info("resuming an interrupted run")
        indices = [(kind, index) for kind in KINDS_IN_ORDER for index in archive.indices(kind, self.times)]
        indices = [(kind, index) for kind, index in indices if self._done.get(index, 0) is not None]
        force_refresh(client, [index for _, index in indices])
        sizes = {index: count(archive, kind, self._query(index), index) for kind, index in indices}
        for kind, index in indices:
            if sizes[index]:
                if kind == "transfers":
                    force_refresh(client, [each for each in sizes if each != index])
                for reached in self._deriver.derive_index(kind, index, self._query(index), config.workers):
                    progress(self.total.read, sum(sizes.values()))
                    self._save(index, reached)
        self._deriver.clean_rows_and_waiting_records(self.times)
        self.total.problems += [f"{index} is closed. Open it." for index in sorted(archive.omissions.closed)]
        if not self.dry_run:
            self.pipeline.state.save(self._key, None)
            refresh(client)
            self._note_finished()
        return self.total

    def _note_finished(self) -> None:
        """Tell readers which times no longer mix two settings."""
        recorded = read_recorded(self.client)
        if not derives_otherwise(recorded, self.pipeline.config):
            months = list(map(_month_of, self._deriver.unfinished | self.archive.omissions.closed))
            change_recorded(self.client, recorded, lambda now: now.without_mixed(self.times, but=months))

    def _query(self, index: str) -> Json:
        resume_at = None if index.endswith(UNDATED) else self._done.get(index)
        return all_of(between(*self.times), between(resume_at, None))

    def _save(self, index: str, done_until: int | None) -> None:
        self._done[index] = done_until
        if self._resumes and not self.total.failed:  # a resumed run must meet the failures again
            self.pipeline.state.save(self._key, self._done)


def _month_of(index: str) -> TimeRange:
    """Return the month of an index of jobs, attempts or transfers. Any other index has none."""
    suffix = index.rpartition("-")[2]
    end = period_end(suffix) if len(suffix) == len("YYYY.MM") else None
    return TimeRange(start_of_month(end, -1), end) if end else NO_TIME
