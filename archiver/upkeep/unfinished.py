"""Keeps the documents of the unfinished jobs in step with the queues.

Each reading of a queue is compared with what is stored, so a kill loses nothing, and several archivers may do this.
A job's document is deleted once the job's record can be searched or has failed to come for a week, or its id changes.
"""

import time
from collections.abc import Iterable, Sequence

from archiver.core.errors import StoreError
from archiver.core.logs import log
from archiver.core.text import first_few
from archiver.core.times import DAY
from archiver.core.workers import heartbeat
from archiver.ingest.pipeline import Pipeline, report_refusals
from archiver.ingest.sampling.started import StartedJobs
from archiver.ingest.sources.batch import in_chunks
from archiver.questions.usage.unfinished import IS_QUEUE, archived_among, under_other_ids
from archiver.records.document import Document, StoredVersion, snapshot_document
from archiver.records.snapshots.model import CLOCK_TOLERANCE
from archiver.records.unfinished import AFTER_RUNS, UNFINISHED, Unfinished, as_last_seen
from archiver.store.archive import Archive
from archiver.store.clock import confirmed_time
from archiver.store.indices import force_refresh, open_indices
from archiver.store.lookup import delete_unless_replaced
from archiver.store.query import TIME, Json, all_of, exists, term, terms
from archiver.store.search import Search
from archiver.store.transport import reason_of
from archiver.upkeep.roll_up import write_rows

_UNSEEN_SECONDS = 7 * DAY
_PAGE = 5000
_MAX_SCHEDDS_NAMED = 5


def store_queues(pipeline: Pipeline, queues: Sequence[StartedJobs]) -> list[str]:
    """Store what has changed in these queues. Return why that failed, if it did."""
    archive = pipeline.open_archive(skips_closed=True)
    if not (queues and archive.can_list):  # a user who may only write could never delete a document
        return []
    try:
        force_refresh(pipeline.client, archive.indices(UNFINISHED))  # a turn that was killed may have left some unseen
        for queue in queues:
            _store_queue(pipeline, archive, queue)
        force_refresh(pipeline.client, open_indices(pipeline.client, UNFINISHED))
    except StoreError as error:
        return [f"cannot store the hours of the jobs in the queues: {error}"]
    return []


def _store_queue(pipeline: Pipeline, archive: Archive, queue: StartedJobs) -> None:
    of_queue = term("Queue", queue.schedd)
    last = next(iter(_hits(archive, all_of(of_queue, IS_QUEUE))), None)
    if last and queue.read_at < last["_version"] / 1e6 < time.time() + CLOCK_TOLERANCE:
        return  # another archiver has read the queue since
    options = {"version": True, "_source": False, "docvalue_fields": ["Digest"]}
    stored = _hits(archive, all_of(of_queue, but=[IS_QUEUE]), options)
    # Of two archivers, the one that read the queue later wins.
    revision = max([int(queue.read_at * 1e6), *(hit["_version"] + 1 for hit in [*stored, *filter(None, [last])])])
    digests = {hit["_id"]: hit.get("fields", {}).get("Digest", [""])[0] for hit in stored}
    queued = {job_digest for job_digest, _ in queue.by_digest(pipeline.config)}
    present = {job_id for job_id, job_digest in digests.items() if job_digest in queued}

    def write(documents: Iterable[Document]) -> None:
        for page in in_chunks(documents, _PAGE):
            # A document that is blocked, as when a hook has just dropped its job, waits for the next reading.
            refused = pipeline.write(document._replace(revision=revision) for document in page).refused
            report_refusals(refused, "the hours of a queued job count only once it ends")
            present.update(document.key.id for document in page)
            heartbeat()

    write(queue.documents(pipeline.config, pipeline.converter.normaliser, set(digests.values())))
    for ids in in_chunks(sorted(digests.keys() - present), _PAGE):
        gone = _delete_archived(pipeline, archive, _hits(archive, all_of(of_queue, terms("GlobalJobId", ids))))
        gone = _delete_renamed(pipeline, archive, gone, queue.schedd)
        last_read = last["_source"]["RecordTime"] if last else 0
        write(_as_gone(hit["_source"], last_read, queue) for hit in gone if "Digest" in hit["_source"])
    write_rows(pipeline, [queue.reading()._replace(revision=revision)])


def _as_gone(job: Json, last_read: int, queue: StartedJobs) -> Document:
    """Return the document of a job that has left its queue, with the hours up to when the job was last seen there."""
    fields = as_last_seen(job, last_read) | {"Level": AFTER_RUNS, "Digest": None}
    return snapshot_document(UNFINISHED, job["GlobalJobId"], int(queue.read_at), Unfinished.model_validate(fields))


def drop_unseen(pipeline: Pipeline) -> list[str]:
    """Delete the jobs whose record has not come a week after they left a queue, and the queues unread for a week.

    Return why that failed, if it did.
    """
    archive = pipeline.open_archive(skips_closed=True)

    def unseen_at(now: float) -> list[Json]:
        old = {"range": {TIME: {"lt": int(now - _UNSEEN_SECONDS), "format": "epoch_second"}}}
        still_read = [hit["_source"]["Queue"] for hit in _hits(archive, all_of(IS_QUEUE, but=[old]))]
        return _hits(archive, all_of(old, but=[all_of(exists("Digest"), terms("Queue", still_read))]))

    try:
        if not unseen_at(time.time()):  # spares asking for the server's clock
            return []
        hits = unseen_at(confirmed_time(pipeline.client))
        jobs = _delete_archived(pipeline, archive, [hit for hit in hits if "GlobalJobId" in hit["_source"]])
        _delete(pipeline, jobs)
        _delete(pipeline, [hit for hit in hits if "GlobalJobId" not in hit["_source"]])
        force_refresh(pipeline.client, archive.indices(UNFINISHED))
    except StoreError as error:
        return [f"cannot drop the jobs that have not been seen for a week: {error}"]
    if jobs:
        log.warning(
            "dropped the hours of jobs that were last seen in a queue a week ago, and whose records have not come",
            jobs=len(jobs),
            schedds=first_few(sorted({hit["_source"]["Queue"] for hit in jobs}), _MAX_SCHEDDS_NAMED),
            remedy="Backfill the history of these schedds.",
        )
    return []


def _hits(archive: Archive, query: Json, options: Json | None = None) -> list[Json]:
    if not archive.indices(UNFINISHED):
        return []
    return list(archive.scan(Search(UNFINISHED, query, options=options or {"version": True}), _PAGE))


def _delete_archived(pipeline: Pipeline, archive: Archive, hits: Sequence[Json]) -> list[Json]:
    """Delete the jobs whose record can be searched, and return the other jobs."""
    archived = archived_among(archive, (hit["_source"] for hit in hits))
    _delete(pipeline, [hit for hit in hits if hit["_id"] in archived])
    return [hit for hit in hits if hit["_id"] not in archived]


def _delete_renamed(pipeline: Pipeline, archive: Archive, hits: Sequence[Json], schedd: str) -> list[Json]:
    """Delete the jobs that are still in the queue under another id, and return the other jobs."""
    if not hits:
        return []
    force_refresh(pipeline.client, archive.indices(UNFINISHED))
    old_ids = terms("GlobalJobId", [hit["_id"] for hit in hits])
    in_queue = all_of(term("Queue", schedd), exists("Digest"), but=[old_ids])
    renamed = under_other_ids(archive, [hit["_source"] for hit in hits], UNFINISHED, in_queue)
    _delete(pipeline, [hit for hit in hits if hit["_id"] in renamed])
    return [hit for hit in hits if hit["_id"] not in renamed]


def _delete(pipeline: Pipeline, hits: Sequence[Json]) -> None:
    for page in in_chunks(hits, _PAGE):
        copies = [StoredVersion(hit["_index"], hit["_id"], hit["_version"]) for hit in page]
        for index, error in delete_unless_replaced(pipeline.client, copies).values():
            remedy = "Use the archiving role of docs/security.md."
            raise StoreError(f"cannot delete from {index}: {reason_of(error)}", remedy)
        heartbeat()
