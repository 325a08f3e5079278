"""Gives stored transfers the user, task and site of their job. A transfer is recorded long before its job ends."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from archiver.core import workers
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import in_chunks
from archiver.questions.grouping import group_by
from archiver.records.document import Document, StoredVersion
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS
from archiver.records.privacy import PrivacyRules
from archiver.records.transfers.documents import transfer_document
from archiver.records.transfers.model import TRANSFERS
from archiver.records.transfers.owning_job import CLOCK_SLACK, JOB_FIELDS, with_job
from archiver.state import keys
from archiver.store.archive import Archive
from archiver.store.indices import force_refresh
from archiver.store.query import Json, all_of, between, term, terms
from archiver.store.search import Search
from archiver.store.searches import documents

_PAGE = 1000
_OVERLAP_SECONDS = 600  # a document can be searched only some time after its `archived.at`
_UNLINKED = all_of(but=[term("LinkedTo", "attempt")])


def link_transfers(pipeline: Pipeline, *, refresh_first: bool = False) -> int:
    """Link the transfers whose job or attempt is archived, and return their number.

    The owner of the state looks only at the clusters that have new documents, and at all clusters once a day.
    """
    # What a closed index holds back is linked by the daily search of all transfers, once the index is opened.
    archive, state = pipeline.open_archive(skips_closed=True), pipeline.state
    if not archive.indices(TRANSFERS):
        return 0
    if refresh_first:
        force_refresh(pipeline.client, [index for kind in HISTORY_KINDS for index in archive.indices(kind)])
    key, now = keys.transfers_linked(archive=pipeline.config.archive_id), int(time.time())
    last, last_of_all = (state.get(key) if state.database.owns else None) or (0, 0)
    query = _UNLINKED
    if 0 <= now - last_of_all < DAY:
        query = all_of(query, terms("ClusterId", _clusters_archived_since(archive, last - _OVERLAP_SECONDS)))
    else:
        last_of_all = now
    linked = 0
    for page in linked_pages(archive, pipeline.converter.normaliser.privacy, query):
        outcomes = pipeline.write(after for _, after in page)
        linked += len(outcomes.stored)
        for _, index, cause in outcomes.blocked[:1]:
            warn_throttled("cannot add their jobs to the transfers of an index", index=index, cause=cause)
    if state.database.owns:
        state.save(key, (now, last_of_all))
    if linked and refresh_first:
        force_refresh(pipeline.client, archive.indices(TRANSFERS))
    return linked


def _clusters_archived_since(archive: Archive, since: int) -> set[int]:
    recent = {"range": {"archived.at": {"gte": since, "format": "epoch_second"}}}
    return {group.key[0] for kind in HISTORY_KINDS for group in group_by(archive, kind, recent, ["ClusterId"])} - {None}


def linked_pages(archive: Archive, privacy: PrivacyRules, query: Json) -> Iterator[list[tuple[Json, Document]]]:
    """Yield the matching transfers that gain fields from their jobs, as pairs of hit and new document."""
    scan = archive.scan(Search(TRANSFERS, query, options={"version": True}), _PAGE)
    hits = (hit for hit in scan if _is_in_its_own_index(archive, hit))
    for page in in_chunks(hits, _PAGE):
        workers.heartbeat()
        bodies = with_their_jobs(archive, privacy, [hit["_source"] for hit in page])
        yield [
            (hit, transfer_document(body)._replace(replaces=StoredVersion(hit["_index"], hit["_id"], hit["_version"])))
            for hit, body in zip(page, bodies, strict=True)
            if body != hit["_source"]
        ]


def _is_in_its_own_index(archive: Archive, hit: Json) -> bool:
    """Return False for a hit from a restored copy of an index, or from an archive with a longer prefix."""
    return bool(transfer_document(hit["_source"]).key.index_name(archive.config.index_prefix) == hit["_index"])


def with_their_jobs(archive: Archive, privacy: PrivacyRules, transfers: Sequence[Json]) -> list[Json]:
    """Return every transfer with what the archived jobs and attempts say of it.

    A transfer whose job may be in a closed index is left as it is, since another job with its numbers may fit too.
    """
    earliest = archive.closed_until(JOB_KINDS) + CLOCK_SLACK

    def can_link(transfer: Json) -> bool:
        return transfer.keys() >= {"ClusterId", "ProcId"} and transfer.get("EpochWriteDate", 0) >= earliest

    by_number = defaultdict(list)
    if numbered := list(filter(can_link, transfers)):
        numbers = (terms(name, {transfer[name] for transfer in numbered}) for name in ("ClusterId", "ProcId"))
        query = all_of(*numbers, between(min(transfer["EpochWriteDate"] for transfer in numbered) - CLOCK_SLACK, None))
        for kind in JOB_KINDS:
            for job in documents(archive.with_closed_as_error(), kind, query, _source=JOB_FIELDS):
                by_number[job.get("ClusterId"), job.get("ProcId")].append(job)
    return [
        with_job(transfer, by_number[transfer["ClusterId"], transfer["ProcId"]], privacy)
        if can_link(transfer)
        else transfer
        for transfer in transfers
    ]
