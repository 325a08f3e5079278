"""Checks this machine's clock against the search server's, before anything is decided by it."""

import time
from collections.abc import Iterable, Iterator
from functools import cache

from archiver.core.errors import StoreError
from archiver.core.times import DAY, HOUR, human_duration
from archiver.records.contradictions import distrusted_times
from archiver.records.document import Document
from archiver.store.client import Client

MAX_CLOCK_DIFFERENCE = HOUR
_REMEDY = "Synchronise both clocks (`timedatectl set-ntp true`)."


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
