"""Migrates what an earlier release stored, by deriving the documents of an older schema again.

The documents themselves show what is left to do, so a migration that was stopped goes on where it was.
"""

import time
from dataclasses import dataclass, field

from archiver.core.errors import StoreError
from archiver.core.logs import log
from archiver.core.times import ALL_TIME
from archiver.core.workers import heartbeat
from archiver.ingest.pipeline import Pipeline
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import KINDS
from archiver.state import keys
from archiver.store.indices import force_refresh
from archiver.store.older_documents import OLDER_SCHEMA, OLDER_VERSION, may_hold
from archiver.upkeep.reprocess import KINDS_IN_ORDER, Deriver
from archiver.upkeep.stored_rows import RowRewriter


@dataclass
class Migration:
    documents: int = 0
    obstacles: list[str] = field(default_factory=list)  # why some documents stay as they are, with the remedy


def migrate(pipeline: Pipeline, seconds: float) -> Migration:
    """Migrate for about `seconds` at most, in one process, with the newest month first."""
    archive, deadline = pipeline.open_archive(skips_closed=True), time.monotonic() + seconds
    if not archive.can_list or archive.is_empty(KINDS):
        pipeline.note_migrated([])
        return Migration()
    kinds = {index: kind for kind in KINDS_IN_ORDER for index in reversed(archive.indices(kind))}
    suspect = [index for index in kinds if may_hold(pipeline.client, index, OLDER_VERSION)]
    pipeline.note_migrated(kinds.keys() - suspect)
    deriver = Deriver(pipeline, archive)
    total = deriver.total
    for index in suspect if pipeline.config.is_first_shard else ():
        if not may_hold(pipeline.client, index, OLDER_SCHEMA):
            continue
        log.info("migrating the documents of an older schema", index=index)
        try:
            for _ in deriver.derive_index(kinds[index], index, OLDER_SCHEMA, workers=1):
                heartbeat()
                if time.monotonic() > deadline:
                    return Migration(total.changed, total.problems)
        except StoreError as error:  # the other indices go on
            total.problems.append(str(error))
        else:
            force_refresh(pipeline.client, [index])  # transfers read their jobs
    pipeline.note_migrated(
        index for index in kinds if index not in suspect or not may_hold(pipeline.client, index, OLDER_VERSION)
    )
    key = keys.migration_cleaned(archive=pipeline.config.archive_id, schema=SCHEMA_VERSION)
    if not pipeline.state.get(key):
        problems_before = len(total.problems)
        deriver.clean_rows_and_waiting_records(ALL_TIME)
        pipeline.state.save(key, len(total.problems) == problems_before)
    # This is tried in every turn, since older snapshots may have been rolled up meanwhile.
    if pipeline.config.is_first_shard and not total.problems:
        rows = RowRewriter(pipeline, archive)
        rows.add_user_ids(ALL_TIME, deadline)
        total.problems += rows.problems
    if not total.problems and (staying := total.failed + total.dropped):
        total.problems.append(
            f"{staying:,} of them did not change. `condor-archiver reprocess` says why, and what to do."
        )
    return Migration(total.changed, total.problems)
