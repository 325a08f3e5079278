"""Decides what has expired. Nothing has, unless the search server's clock agrees with this machine's."""

import time

from archiver.config.settings import Retention
from archiver.core.errors import StoreError
from archiver.core.logs import log, warn_throttled
from archiver.records.document import DocumentKey, is_expired, period
from archiver.records.kinds import KINDS
from archiver.records.snapshots.trends import TREND_NAMES
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.clock import ClockError, confirmed_time
from archiver.store.indices import is_managed_index

_RECHECK_SECONDS = 60


class Expiry:
    """Tells which records are past their retention. The server is asked only once one seems to be."""

    def __init__(self, client: Client, retention: Retention) -> None:
        self.client, self.retention = client, retention
        self._confirmed, self._checked_at = 0.0, float("-inf")

    def is_expired(self, key: DocumentKey) -> bool:
        keep = self.retention.of(key.kind)
        kind = "jobs" if key.kind == TREND_NAMES else key.kind  # a name goes when its month of jobs does
        if not keep or not is_expired(name := period(kind, key.time), keep, time.time()):
            return False
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            try:
                self._confirmed = confirmed_time(self.client)
            except ClockError as error:
                self._confirmed = 0
                warn_throttled(str(error))
            self._checked_at = time.monotonic()
        return is_expired(name, keep, self._confirmed)


def expired_indices(client: Client, archive: Archive) -> dict[str, str]:
    """Return the indices that our templates made and that are past their retention, each with its kind."""
    ages = {kind: keep for kind in KINDS if (keep := archive.config.retention.of(kind))}
    kinds = {index: kind for kind in ages for index in archive.indices(kind)}

    def expired_at(now: float) -> list[str]:
        return [index for index, kind in kinds.items() if is_expired(index.rpartition("-")[2], ages[kind], now)]

    if not expired_at(time.time()):  # spares asking for the server's clock
        return {}
    return {index: kinds[index] for index in expired_at(confirmed_time(client)) if _is_ours_to_delete(client, index)}


def _is_ours_to_delete(client: Client, index: str) -> bool:
    managed = is_managed_index(client, index)
    if not managed:
        cause = "our template did not make it" if managed is False else "this user lacks view_index_metadata"
        warn_throttled("an index is past its retention, and is left alone", fault=index, index=index, cause=cause)
    return bool(managed)


def delete_indices(client: Client, indices: list[str]) -> None:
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
