"""Derives stored records again from their documents, and replaces the documents that change."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

from archiver.config.recorded import settings_to_record
from archiver.core.logs import Progress, log, warn_throttled
from archiver.core.times import NO_TIME, TimeRange
from archiver.core.workers import map_in_order
from archiver.ingest.admission import EXPIRED
from archiver.ingest.hooks import HookError
from archiver.ingest.pipeline import Pipeline, Tally
from archiver.ingest.sources.batch import BATCH_ADS, in_chunks
from archiver.records.custom import all_custom
from archiver.records.document import UNDATED, Document, StoredVersion, full_body, month_of
from archiver.records.erasures import ERASED, may_be_anothers
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, KINDS
from archiver.records.stored_secrets import without_secrets
from archiver.records.transfers.model import TRANSFERS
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
from archiver.upkeep.ledger import update_ledger
from archiver.upkeep.site_settings import derives_otherwise, note_settings, require_site_settings
from archiver.upkeep.stored_rows import RowRewriter
from archiver.upkeep.transfer_links import with_their_jobs


@dataclass
class Reprocessed(Tally):
    """Counts of what `reprocess` did."""

    changed: int = 0
    unchanged: int = 0
    deleted: int = 0  # jobs that a hook now drops, or whose user has been erased
    dropped: int = 0  # jobs that a hook now drops, but that stay, since nobody has agreed to their deletion
    skipped: int = 0  # documents that a newer release wrote, or that have expired
    failed: int = 0  # documents that stay as they were
    moved: int = 0  # changed documents that have another index or id now
    trends: int = 0  # rows of the trends that had a name to hide; not in `read`
    cleaned: int = 0  # other rows and waiting records that changed; not in `read`
    problems: list[str] = field(default_factory=list)

    @property
    def read(self) -> int:
        return self.changed + self.unchanged + self.deleted + self.dropped + self.skipped + self.failed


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
    """Derives an index's documents again, for `reprocess` and for the migration. The counts add up in `total`."""

    pipeline: Pipeline
    archive: Archive
    dry_run: bool = False
    deletes: bool = False  # the operator has agreed to delete the jobs that a hook now drops
    force: bool = False  # go on under other settings than the recorded settings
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
            for batch in in_chunks(hits):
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
        self.total.cleaned = rows.clean_older_rows(times)
        self.total.trends = rows.apply_privacy_to_trends(times) + rows.apply_privacy_to_ledger(times)
        self.total.problems += rows.problems
        self.total.cleaned += state.dead_letters.rewrite(self._derive_waiting, dry_run=self.dry_run)
        self.total.cleaned += state.parked.rewrite(self._derive_waiting, dry_run=self.dry_run)

    def _derive_waiting(self, document: Document, *, is_held: bool = False) -> Json:
        """Return a waiting record's body under today's settings, or without its secrets if deriving fails."""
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
        if kind == TRANSFERS:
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
        except Exception as error:  # noqa: BLE001 - one document, perhaps a foreign one, must not hold up the others
            raise _CannotDeriveError(f"deriving it failed with {type(error).__name__}") from None
        if not document.key.id:
            raise _CannotDeriveError("it has no GlobalJobId")
        if admission.reason_against(document):
            # Retention deletes an expired index, and even a deletion in it would create it again.
            is_left_to_retention = admission.expiry.is_expired(document.key) and not self._has_moved(document)
            if may_be_anothers(body) and not is_left_to_retention and body["schema_version"] < SCHEMA_VERSION:
                raise _CannotDeriveError(
                    "it may be an erased person's. Run `condor-archiver erase` again for the remedy"
                )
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
        undeletable = delete_unless_replaced(client, unwanted)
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
    """Return the part of a body to compare: not the time of archiving, nor which custom attributes have a field."""
    of_hooks = [body.get("archived", {}).get(name) for name in ("hook_fields", "hook_replaced")]
    return {**body, "archived": of_hooks, "custom": all_custom(body)}


def reprocess(
    pipeline: Pipeline, times: TimeRange, progress: Progress, *, dry_run: bool, deletes: bool, force: bool
) -> Reprocessed:
    """Derive the stored records of a time range again, resuming after an interruption with the same range and settings.

    With hooks the work starts afresh, since nothing shows whether the hooks' code or data has changed.
    """
    client, config, archive = pipeline.client, pipeline.config, pipeline.open_archive(skips_closed=True)
    request = keys.request_digest((config.archive_id, times, SCHEMA_VERSION, settings_to_record(config)))
    progress_key, resumes = keys.reprocess_progress(request=request), not (dry_run or config.hooks.functions)
    # By index, the time up to which the index is done, or None when the whole index is.
    done: dict[str, int | None] = (resumes and pipeline.state.get(progress_key)) or {}
    so_far = times.intersection(TimeRange(None, int(time.time()) + 1))
    deriver = Deriver(pipeline, archive, dry_run, deletes, force, mixes=so_far)
    total = deriver.total

    check_read_access(client)
    archive.require(KINDS, times)
    if archive.indices(TRANSFERS, times):  # a transfer's job may have ended in any later month
        archive.require(JOB_KINDS, TimeRange(times.since and times.since - CLOCK_SLACK))
    recorded = require_site_settings(client, config, force=force, dry_run=dry_run)
    if not dry_run:
        install_templates(client, config)
        note_settings(client, config, recorded, derives=True)
    if done:
        log.info("resuming an interrupted run")

    def remaining(index: str) -> Json:
        return all_of(between(*times), between(None if index.endswith(UNDATED) else done.get(index), None))

    kinds = {index: kind for kind in KINDS_IN_ORDER for index in archive.indices(kind, times)}
    indices = [index for index in kinds if done.get(index, 0) is not None]
    force_refresh(client, indices)
    sizes = {index: count(archive, kinds[index], remaining(index), index) for index in indices}
    for index in filter(sizes.get, indices):
        if kinds[index] not in JOB_KINDS:  # such a record copies fields from the jobs that were just derived
            force_refresh(client, sizes.keys() - {index})
        for reached in deriver.derive_index(kinds[index], index, remaining(index), config.workers):
            progress(total.read, sum(sizes.values()))
            done[index] = reached
            if resumes and not total.failed:  # after a resumption, the failures must be met again
                pipeline.state.save(progress_key, done)
    deriver.clean_rows_and_waiting_records(times)
    rows = RowRewriter(pipeline, archive, dry_run=dry_run)
    force_refresh(client, indices)  # the rows' users are looked up in the jobs
    total.cleaned += rows.add_user_ids(times) + rows.merge_domains(times)
    total.problems += rows.problems
    total.problems += [f"{index} is closed. Open it." for index in sorted(archive.omissions.closed)]
    if not dry_run:
        pipeline.state.save(progress_key, None)
        refresh(client)
        if not derives_otherwise(recorded := read_recorded(client), config):  # these times no longer mix two settings
            months = list(map(month_of, deriver.unfinished | archive.omissions.closed))
            change_recorded(client, recorded, lambda now: now.without_mixed(times, but=months))
        total.problems += update_ledger(pipeline)
    return total
