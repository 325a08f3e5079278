"""Sends dead letters and parked records again."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from archiver.core.errors import StoreError
from archiver.core.logs import log, warn_throttled
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.ingest.sources.batch import BATCH_ADS, Batch, in_chunks
from archiver.records.precedence import precedence
from archiver.state.dead_letters import DeadLetter
from archiver.state.parked import HOOKS, Waiting
from archiver.state.source_id import SourceId
from archiver.store.client import Client
from archiver.store.indices import refresh
from archiver.store.lookup import stored_versions
from archiver.store.templates import install_templates

_PROBE_RECORDS = 20


def retry_letters(pipeline: Pipeline, letters: Sequence[DeadLetter]) -> Counts:
    """Send dead letters again, and delete them. A letter that is refused again stays, with the new reason."""
    total = Counts()
    by_source = defaultdict(list)
    for letter in letters:
        if letter.record_id:
            by_source[letter.source].append(letter)
        else:
            warn_throttled("a dead letter holds no job that could be stored", id=letter.id, cause=letter.reason)
            total.refused += 1
    if by_source:
        install_templates(pipeline.client, pipeline.config)
    for source, sendable in by_source.items():
        for start in range(0, len(sendable), BATCH_ADS):
            batch = sendable[start : start + BATCH_ADS]
            counts, outcomes = pipeline.resend(source, Batch(documents=[letter.document for letter in batch]))
            total.add(counts)
            refused = {document.key for document, _ in outcomes.refused}
            for letter in batch:
                if letter.document.key not in refused:
                    pipeline.state.dead_letters.remove(letter)
    refresh(pipeline.client)
    return total


def retry_parked(pipeline: Pipeline, *, from_any_server: bool = False, force: bool = False) -> tuple[Counts, list[str]]:
    """Send the parked records again. Return the counts of jobs and attempts, and why any records still wait.

    Records that were parked for another archive stay, unless the records have this prefix and `from_any_server` is set.
    A command without hooks may only lack the site's file, so it releases the jobs that wait for them only by `force`.
    """
    config, parked, total = pipeline.config, pipeline.state.parked, Counts()

    def waiting_for_archive() -> list[Waiting]:
        alike = [group for group in parked.waiting() if group.prefix == config.index_prefix]
        return [group for group in alike if from_any_server or group.archive_id == config.archive_id]

    pipeline.forget_indices()
    for group in waiting_for_archive():
        is_held = group.index_name == HOOKS
        if is_held and not (config.hooks.functions or pipeline.state.database.owns or force):
            continue
        records_left, page_size = group.records, _PROBE_RECORDS
        while records_left > 0 and (page := parked.oldest(group, min(page_size, records_left))):
            by_source = defaultdict(list)
            for record in page:
                by_source[record.source].append(record.document)
            results = {}
            for source, documents in by_source.items():
                batch = Batch(before_hooks=documents) if is_held else Batch(documents=documents)
                results[source], _ = pipeline.resend(source, batch)
            parked.remove(page)
            total.add(Counts.of(results[source] for source in results if SourceId.parse(source).kind.yields_jobs))
            if not any(counts.read for counts in results.values()):
                break  # the records that stay have gone to the back, so the next try starts with others
            records_left, page_size = records_left - len(page), BATCH_ADS
    waiting = waiting_for_archive()
    total.parked = sum(group.records for group in waiting)
    return total, [group.describe() for group in waiting]


def delete_archived_dead_letters(pipeline: Pipeline) -> None:
    """Delete each dead letter whose job is now archived or has expired. Without the server, the letters stay."""
    letters, forgotten = pipeline.state.dead_letters, 0
    client = Client(pipeline.config, retry_timeout=0)
    named = ((letter, document) for letter in letters if (document := letter.expected_document))
    with contextlib.suppress(StoreError):
        for page in in_chunks(named, 100):
            versions = stored_versions(client, [document.key for _, document in page])
            for (letter, document), version in zip(page, versions, strict=True):
                is_archived = version >= 0 and precedence(version) >= precedence(document.version)
                if is_archived or pipeline.admission.expiry.is_expired(document.key):
                    letters.remove(letter)
                    forgotten += 1
    if forgotten:
        log.info("removed dead letters whose jobs are now archived or have expired", count=forgotten)
