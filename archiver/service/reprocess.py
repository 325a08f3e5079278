"""Derives stored jobs, attempts and transfers again from their documents, and replaces those that change."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from archiver.logs import Progress, log, warn_throttled
from archiver.pipeline import Pipeline
from archiver.records.custom import all_custom
from archiver.records.document import HISTORY_KINDS, JOB_KINDS, UNDATED, Document, StoredVersion, full_body
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.transfer_jobs import CLOCK_SLACK
from archiver.service.roll_up import hide_names_in_trends
from archiver.service.transfer_links import with_their_jobs
from archiver.snapshots.trends import TRENDS
from archiver.sources.batch import BATCH_ADS
from archiver.state.state import resume_key
from archiver.store.indices import check_read_access, force_refresh, refresh
from archiver.store.lookup import delete_unless_replaced
from archiver.store.query import EVERYTHING, OLDER_SCHEMA, TIME, Json, all_of, any_of, between, order
from archiver.store.search import Search
from archiver.store.searches import count
from archiver.store.templates import ensure_current_mapping, install_templates
from archiver.store.transport import reason_of
from archiver.times import TimeRange
from archiver.workers import map_in_order


@dataclass
class Reprocessed:
    """Counts of what `reprocess` did. `moved` is a part of `changed`."""

    changed: int = 0
    unchanged: int = 0
    deleted: int = 0  # a hook now drops it, or its user has been erased
    skipped: int = 0  # a newer release wrote it
    failed: int = 0  # it stays as it was
    moved: int = 0  # those of `changed` that have another index or id now
    trends: int = 0  # rows of the trends that had a name to hide; they are not in `read`
    problems: list[str] = field(default_factory=list)

    @property
    def read(self) -> int:
        return self.changed + self.unchanged + self.deleted + self.skipped + self.failed

    def add(self, other: "Reprocessed") -> None:
        for name, value in asdict(other).items():
            setattr(self, name, getattr(self, name) + value)


class Reprocessing:
    """Derives every stored job again. It resumes an interrupted run with the same range and settings."""

    def __init__(self, pipeline: Pipeline, times: TimeRange, *, dry_run: bool = False) -> None:
        self.pipeline, self.client, self.times = pipeline, pipeline.client, times
        self.archive = pipeline.open_archive(skips_closed=True)
        self.dry_run = dry_run
        config = pipeline.config
        request = (config.archive_id, self.times, SCHEMA_VERSION, config.records, config.privacy, config.hooks)
        self._cursor = resume_key("reprocess", request)
        # By index, the time up to which it is done, or None when all of it is.
        self._done: dict[str, int | None] = {} if dry_run else pipeline.state.cursor(self._cursor) or {}
        self.total = Reprocessed()

    def run(self, progress: Progress) -> Reprocessed:
        client, archive = self.client, self.archive
        check_read_access(client)
        archive.require([*HISTORY_KINDS, TRENDS], self.times)
        if archive.indices("transfers", self.times):  # a transfer's job may have ended in any later month
            archive.require(JOB_KINDS, TimeRange(self.times.since and self.times.since - CLOCK_SLACK))
        if not self.dry_run:
            install_templates(client, self.pipeline.config)
        if self._done:
            log.info("resuming an interrupted run")
        # Attempts come first, so that a job which becomes one is not read twice. Transfers copy from both.
        indices = [
            (kind, index) for kind in ("attempts", "jobs", "transfers") for index in archive.indices(kind, self.times)
        ]
        indices = [(kind, index) for kind, index in indices if self._done.get(index, 0) is not None]
        force_refresh(client, [index for _, index in indices])
        sizes = {index: count(archive, kind, self._query(index), index) for kind, index in indices}
        for kind, index in indices:
            if sizes[index]:
                if kind == "transfers":
                    force_refresh(client, [each for each in sizes if each != index])
                self._reprocess_index(kind, index, lambda: progress(self.total.read, sum(sizes.values())))
        self.total.trends, problems = hide_names_in_trends(self.pipeline, archive, self.times, dry_run=self.dry_run)
        self.total.problems += problems
        self.total.problems += [f"{index} is closed. Open it." for index in sorted(archive.omissions.closed)]
        if not self.dry_run:
            self.pipeline.state.save_cursor(self._cursor, None)
            refresh(client)
        return self.total

    def _query(self, index: str) -> Json:
        resume_at = None if index.endswith(UNDATED) else self._done.get(index)
        return all_of(between(*self.times), between(resume_at, None))

    def _reprocess_index(self, kind: str, index: str, on_batch: Callable[[], None]) -> None:
        if not self.dry_run and not ensure_current_mapping(self.client, self.pipeline.config, kind, index):
            remedy = "Lift any block on it, and run `condor-archiver setup` with the setup role of docs/security.md."
            self.total.problems.append(f"{index} lacks the new fields, and this user cannot add them. {remedy}")
            return
        times: deque[int] = deque()

        def batches() -> Iterator[list[Json]]:
            # A document may look right, and still have been stored before its index had the new fields.
            # This matches everything, and "matched_queries" then marks the hits of an older schema.
            named = any_of({"bool": OLDER_SCHEMA["bool"] | {"_name": "older schema"}}, EVERYTHING)
            query = {"bool": {"must": named, "filter": self._query(index)}}
            options = {"version": True, "sort": [order(TIME)]}
            hits = self.archive.scan(Search(kind, query, options=options, index=index), BATCH_ADS)
            while batch := list(islice(hits, BATCH_ADS)):
                times.append(batch[-1]["sort"][0] // 1000)
                yield batch

        for result in map_in_order(
            partial(self._reprocess_batch, kind), batches(), workers=self.pipeline.config.workers
        ):
            self.total.add(result)
            on_batch()
            if result.problems:
                return
            self._save(index, times.popleft())
        self._save(index, None)

    def _save(self, index: str, done_until: int | None) -> None:
        self._done[index] = done_until
        if not self.dry_run:
            self.pipeline.state.save_cursor(self._cursor, self._done)

    def _reprocess_batch(self, kind: str, hits: list[Json]) -> Reprocessed:
        result, changed, unwanted = Reprocessed(), [], []
        self.pipeline.load_erasures()
        bodies = [full_body(hit["_source"]) for hit in hits]
        if kind == "transfers":
            bodies = with_their_jobs(self.archive, self.pipeline.converter.normaliser.privacy, bodies)
        for hit, body in zip(hits, bodies, strict=True):
            stored = StoredVersion(hit["_index"], hit["_id"], hit["_version"])
            if body.get("schema_version", 1) > SCHEMA_VERSION:
                result.skipped += 1
                continue
            try:
                document = self._derive(kind, body, stored)
            except _CannotDeriveError as error:
                warn_throttled("left a document as it was", job=stored.id, cause=str(error))
                result.failed += 1
                continue
            if document is None:
                unwanted.append(stored)
            elif hit.get("matched_queries") or _content(document.body) != _content(hit["_source"]):
                changed.append(document)
            else:
                result.unchanged += 1
        if self.dry_run:
            result.changed, result.deleted = len(changed), len(unwanted)
            result.moved = sum(map(self._has_moved, changed))
        else:
            self._write(changed, unwanted, result)
        return result

    def _derive(self, kind: str, body: Mapping[str, Any], stored: StoredVersion) -> Document | None:
        try:
            document = self.pipeline.converter.convert_again(kind, body, stored)
        except Exception as error:  # noqa: BLE001 - one document, perhaps not ours, must not hold up the others
            raise _CannotDeriveError(f"deriving it failed with {type(error).__name__}") from None
        if document and not document.place.id:
            raise _CannotDeriveError("it has no GlobalJobId")
        if document and "hook_error" in document.body and "hook_error" not in body:
            raise _CannotDeriveError(document.body["hook_error"])  # it would lose the fields that the hook once gave
        return document

    def _write(self, changed: list[Document], unwanted: list[StoredVersion], result: Reprocessed) -> None:
        outcomes = self.pipeline.writer.write(changed)
        for document, reason in outcomes.refused:
            warn_throttled("left a document as it was", job=document.place.id, cause=reason)
        causes = {blocked.index_name: blocked.cause for blocked in outcomes.blocked}
        undeletable = (
            self.client.with_retries(lambda: delete_unless_replaced(self.client, unwanted)) if unwanted else {}
        )
        causes |= {index: reason_of(error) for index, error in undeletable.values()}
        written = {*outcomes.stored, *outcomes.already_there}
        result.changed += sum(document.place in written for document in changed)
        result.moved += sum(document.place in written and self._has_moved(document) for document in changed)
        result.deleted += len(unwanted) - len(undeletable)
        result.failed += len(outcomes.refused) + len(outcomes.blocked) + len(undeletable)
        result.problems += [f"cannot write to {index}: {cause}" for index, cause in causes.items()]

    def _has_moved(self, document: Document) -> bool:
        place, before = document.place, document.replaces
        return not (before and before.is_at(place.index_name(self.client.prefix), place.id))


class _CannotDeriveError(Exception):
    pass


def _content(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return what to compare: not when it was archived, nor which custom attributes had room for a field."""
    of_hooks = [body.get("archived", {}).get(name) for name in ("hook_fields", "hook_replaced")]
    return {**body, "archived": of_hooks, "custom": all_custom(body)}
