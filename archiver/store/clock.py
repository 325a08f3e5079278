"""Decides what has expired. Nothing is decided by this machine's clock unless the search server's clock agrees."""

import time
from collections.abc import Iterable, Iterator
from functools import cache

from archiver.config.settings import Retention
from archiver.core.errors import StoreError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY, HOUR, human_duration
from archiver.records.document import Document, DocumentKey, distrusted_times, is_expired, period
from archiver.records.ledger import LEDGER
from archiver.records.snapshots.trends import TREND_NAMES
from archiver.store.client import Client

MAX_CLOCK_DIFFERENCE = HOUR
_REMEDY = "Synchronise both clocks (`timedatectl set-ntp true`)."
_RECHECK_SECONDS = 60


class ClockError(StoreError):
    """This machine's clock cannot be trusted."""


def confirmed_time(client: Client) -> float:
    """Return a time that both clocks have reached. Raise `ClockError` if they disagree."""
    return min(both_clocks(client, "nothing is deleted or skipped for its age"))


def both_clocks(client: Client, effect: str) -> tuple[float, float]:
    """Return this machine's time and the server's. If the clocks disagree, raise an error that names `effect`."""
    server_time, local_time = client.server_time(), time.time()
    if server_time is None:
        raise ClockError(
            f"{effect}, since this machine's clock cannot be checked",
            "Give the user the archiving role of docs/security.md.",
        )
    if abs(local_time - server_time) > MAX_CLOCK_DIFFERENCE:
        difference = (
            f"{human_duration(abs(local_time - server_time))} {'ahead of' if local_time > server_time else 'behind'}"
        )
        raise ClockError(f"{effect}, since this machine's clock is {difference} the server's", _REMEDY)
    return local_time, server_time


def with_checked_clock(client: Client, documents: Iterable[Document]) -> Iterator[Document]:
    """Yield the documents. Raise `ClockError` if a date was set aside only because this clock is behind."""
    ask_server = cache(client.server_time)
    for document in documents:
        local_time = time.time()
        ahead = [date for date in distrusted_times(document) if date > local_time + DAY]
        if (
            ahead
            and (server_time := ask_server())
            and server_time - local_time > MAX_CLOCK_DIFFERENCE
            and min(ahead) <= server_time + DAY
        ):
            lag = human_duration(server_time - local_time)
            raise ClockError(f"jobs cannot be dated, since this machine's clock is {lag} behind the server's", _REMEDY)
        yield document


class Expiry:
    """Tells which records are past their retention. Asks the server only when a record seems to have expired."""

    def __init__(self, client: Client, retention: Retention) -> None:
        self.client, self.retention = client, retention
        self._confirmed, self._checked_at = 0.0, float("-inf")

    def is_expired(self, key: DocumentKey) -> bool:
        keep = self.retention.of(key.kind)
        kind = "jobs" if key.kind in (TREND_NAMES, LEDGER) else key.kind  # a name goes when its month of jobs does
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
