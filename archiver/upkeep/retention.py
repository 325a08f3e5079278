"""Deletes the indices that have expired, once the trends and the ledger no longer need them."""

import math
import time
from collections.abc import Mapping

from archiver.core.errors import IncompleteError, StoreError
from archiver.core.logs import log, warn_throttled
from archiver.core.text import first_few
from archiver.ingest.pipeline import Pipeline
from archiver.records.document import is_expired
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.records.ledger import LEDGER
from archiver.store.archive import Archive
from archiver.store.client import Client, IndexGoneError
from archiver.store.clock import confirmed_time
from archiver.store.indices import is_managed_index
from archiver.store.query import EVERYTHING
from archiver.store.searches import count
from archiver.upkeep.ledger import delete_expired_rows, update_ledger
from archiver.upkeep.roll_up import RolledUp, roll_up
from archiver.upkeep.stored_rows import RowRewriter


def expired_indices(client: Client, archive: Archive) -> dict[str, str]:
    """Return the indices that the archiver's templates made and that are past their retention, each with its kind."""
    ages = {kind: keep for kind in KINDS if (keep := archive.config.retention.of(kind))}
    kinds = {index: kind for kind in ages for index in archive.indices(kind)}

    def expired_at(now: float) -> list[str]:
        return [index for index, kind in kinds.items() if is_expired(index.rpartition("-")[2], ages[kind], now)]

    if not expired_at(time.time()):  # spares asking for the server's clock
        return {}
    return {index: kinds[index] for index in expired_at(confirmed_time(client)) if _may_delete(client, index)}


def _may_delete(client: Client, index: str) -> bool:
    managed = is_managed_index(client, index)
    if not managed:
        cause = "our template did not make it" if managed is False else "this user lacks view_index_metadata"
        warn_throttled("an index is past its retention, and is left alone", fault=index, index=index, cause=cause)
    return bool(managed)


def _delete_indices(client: Client, indices: list[str]) -> None:
    """Delete expired indices. A failure does not stop the other deletions, and is raised at the end."""
    failures = []
    for index in indices:
        response = client.delete_index(index)
        if response.status in (400, 403):
            failures.append(f"cannot delete the expired index {index}: {response.reason}")
        else:
            log.info("deleted an expired index", index=index)
    if failures:
        raise StoreError(failures[0], "Lift its block, or give the user the archiving role of docs/security.md.")


def apply_retention(pipeline: Pipeline, roll_up_seconds: float = math.inf) -> tuple[dict[str, int], RolledUp]:
    """Roll snapshots up, and delete the expired names and the expired indices that the trends no longer need.

    Return the size of each deleted index.
    """
    client = pipeline.client
    rolled_up = roll_up(pipeline, roll_up_seconds)
    archive = pipeline.open_archive()
    expired = expired_indices(client, archive)
    if kept := [index for index in expired if rolled_up.still_needs(client.prefix, index)]:
        rolled_up.warnings.append(f"expired indices are kept until they are in the trends: {first_few(kept, 3)}")
    keep = pipeline.config.retention.of
    outlived = [
        index for index, kind in expired.items() if kind in JOB_KINDS and keep(kind) < (keep(LEDGER) or math.inf)
    ]
    if outlived and (causes := update_ledger(pipeline, roll_up_seconds)):
        rolled_up.problems.append(f"expired indices are kept, since {causes[0]}")
        kept += outlived
    sizes, problems = sizes_of(archive, {index: kind for index, kind in expired.items() if index not in kept})
    rolled_up.problems += problems
    _delete_indices(client, list(sizes))
    try:
        if days := delete_expired_rows(pipeline):
            log.info("deleted expired days from the ledger", days=days)
    except StoreError as error:
        rolled_up.problems.append(f"expired days stay in the ledger: {error}")
    rewriter = RowRewriter(pipeline, pipeline.open_archive(skips_closed=True))
    if rows := rewriter.remove_expired_names():
        log.info("removed expired names from the trends", rows=rows)
    rolled_up.problems += rewriter.problems
    return sizes, rolled_up


def sizes_of(archive: Archive, expired: Mapping[str, str]) -> tuple[dict[str, int], list[str]]:
    """Count the documents of each index, which is given with its kind. Return the counts, and why an index has none."""
    sizes, problems = {}, []
    for index, kind in expired.items():
        try:
            sizes[index] = count(archive, kind, EVERYTHING, index)
        except IndexGoneError:  # another archiver was quicker
            continue
        except IncompleteError as error:
            problems.append(f"an expired index is kept: {error}")
    return sizes, problems
