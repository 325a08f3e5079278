"""Decides what has expired. Nothing has, unless the search server's clock agrees with this machine's."""

import time

from archiver.errors import StoreError
from archiver.kinds import INDEX_KINDS
from archiver.logs import log, warn_throttled
from archiver.records.document import Place, is_expired, period
from archiver.store.clock import ClockError, confirmed_time
from archiver.store.connection import Connection, reason_of
from archiver.store.indices import is_managed_index, open_indices

_RECHECK_SECONDS = 60


class Expiry:
    """Tells which records are past their retention. The server is asked only once one seems to be."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._confirmed, self._checked_at = 0.0, float("-inf")

    def is_expired(self, place: Place) -> bool:
        keep = self.connection.config.retention.of(place.kind)
        if not keep or not is_expired(name := period(place.kind, place.time), keep, time.time()):
            return False
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:
            try:
                self._confirmed = confirmed_time(self.connection)
            except ClockError as error:
                self._confirmed = 0
                warn_throttled(str(error))
            self._checked_at = time.monotonic()
        return is_expired(name, keep, self._confirmed)


def expired_indices(connection: Connection) -> list[str]:
    """List the indices that our templates made, and that are past their retention."""
    ages = {kind: keep for kind in INDEX_KINDS if (keep := connection.config.retention.of(kind))}
    kept_for = {index: keep for kind, keep in ages.items() for index in open_indices(connection, kind)}

    def expired_at(now: float) -> list[str]:
        return [index for index, keep in kept_for.items() if is_expired(index.rpartition("-")[2], keep, now)]

    if not expired_at(time.time()):  # spares asking for the server's clock
        return []
    expired = expired_at(confirmed_time(connection))
    return [index for index in expired if _is_ours_to_delete(connection, index)]


def _is_ours_to_delete(connection: Connection, index: str) -> bool:
    managed = is_managed_index(connection, index)
    if not managed:
        cause = "our template did not make it" if managed is False else "this user lacks view_index_metadata"
        warn_throttled("an index is past its retention, and is left alone", fault=index, index=index, cause=cause)
    return bool(managed)


def delete_indices(connection: Connection, indices: list[str]) -> None:
    """Delete expired indices. A failure does not stop the other deletions, and is raised at the end."""
    failures = []
    for index in indices:
        status, answer = connection.request("DELETE", f"/{index}", accept=(400, 403, 404))
        if status in (400, 403):
            failures.append(f"cannot delete the expired index {index}: {reason_of(answer.get('error'))}")
        else:
            log.info("deleted an expired index", index=index)
    if failures:
        raise StoreError(failures[0], "Lift its block, or give the user the archiving role of docs/security.md.")
