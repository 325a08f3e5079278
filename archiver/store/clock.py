"""Decides what has expired. Nothing is decided by this machine's clock unless the search server's clock agrees."""

import time
from collections.abc import Iterable, Iterator
from functools import cache

from archiver.config.settings import Retention
from archiver.core.errors import StoreError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY, HOUR, human_duration
from archiver.records.document import Document, DocumentKey, distrusted_times, is_expired, period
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


def both_clocks(client: Client, otherwise: str) -> tuple[float, float]:
    """Return this machine's time and the server's. If they disagree, raise with `otherwise` as the effect."""
    theirs, ours = client.server_time(), time.time()
    if theirs is None:
        raise ClockError(
            f"{otherwise}, since this machine's clock cannot be checked",
            "Give the user the archiving role of docs/security.md.",
        )
    if abs(ours - theirs) > MAX_CLOCK_DIFFERENCE:
        difference = f"{human_duration(abs(ours - theirs))} {'ahead of' if ours > theirs else 'behind'}"
        raise ClockError(f"{otherwise}, since this machine's clock is {difference} the server's", _REMEDY)
    return ours, theirs


def with_checked_clock(client: Client, documents: Iterable[Document]) -> Iterator[Document]:
    """Yield the documents. Raise `ClockError` at one whose date was set aside only because our clock is behind."""
    ask_server = cache(client.server_time)
    for document in documents:
        ours = time.time()
        ahead = [date for date in distrusted_times(document) if date > ours + DAY]
        if ahead and (theirs := ask_server()) and theirs - ours > MAX_CLOCK_DIFFERENCE and min(ahead) <= theirs + DAY:
            lag = human_duration(theirs - ours)
            raise ClockError(f"jobs cannot be dated, since this machine's clock is {lag} behind the server's", _REMEDY)
        yield document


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
