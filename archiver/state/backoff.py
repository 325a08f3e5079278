"""Holds back a query that timed out. The daemon may still be at work on the query, and such work must not pile up."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.core.times import HOUR, human_duration
from archiver.state import keys
from archiver.state.state import State

_LONGEST_WAIT, _LONGEST_SNAPSHOT_WAIT = HOUR / 2, 6 * HOUR


class BackingOffError(SourceError):
    """The last query timed out, and the next may not be sent yet."""


def doubled(last: float, shortest: float, longest: float) -> float:
    """Return twice the `last` wait, within the limits. Every wait that grows with failures grows by this rule."""
    return max(min(2 * last, longest), shortest)


@dataclass(frozen=True)
class Backoff:
    """The wait before a query is sent again. The wait starts at twice `interval`, and doubles with each timeout.

    The wait is saved, so that it holds between calls from cron. A restart of the queried daemon ends the wait.
    """

    state: State
    query: str
    interval: float
    daemon_started: int = 0  # the daemon's `DaemonStartTime`, if that is known
    # A snapshot's query always skips the next attempt, since cron may call less often than `interval`. Such a query
    # may also wait longer, provided that a restart of its daemon would be noticed.
    for_snapshot: bool = False

    def check(self) -> None:
        """Raise `BackingOffError` if the query may not be sent now. Call this once for each attempt."""
        if not (wait := self._saved()):
            return
        waited = time.time() - wait.at
        remaining = wait.pause - waited if 0 <= waited < wait.pause else 0
        if wait.skips_next:
            self.state.save(self._key, replace(wait, skips_next=False))
        if remaining or wait.skips_next:
            duration = human_duration(remaining or self.interval)
            raise BackingOffError(
                f"the last query timed out, so the source is left alone for {duration}",
                "To ask it sooner, run `condor-archiver status --reset-backoff`.",
            )

    def timed_out(self) -> float:
        """Start the next wait, and return its length."""
        last = self._saved()
        longest = _LONGEST_SNAPSHOT_WAIT if self.for_snapshot and self.daemon_started else _LONGEST_WAIT
        pause = doubled(last.pause if last else 0, 2 * self.interval, longest)
        self.state.save(self._key, keys.Wait(time.time(), pause, self.daemon_started, self.for_snapshot))
        return pause

    def answered(self) -> None:
        if self.state.get(self._key):
            self.state.save(self._key, None)

    @property
    def _key(self) -> keys.Key[keys.Wait]:
        return keys.backoff(query=self.query)

    def _saved(self) -> keys.Wait | None:
        wait = self.state.get(self._key)
        return wait if wait and wait.started == self.daemon_started else None


class DaemonRequest(NamedTuple):
    """One query to one daemon or web server."""

    subject: str  # what is asked for. A timeout holds back only the queries of the same subject and source.
    source: str  # the schedd, pool or URL
    run: Callable[[], Any]
    daemon_started: int = 0


@dataclass(frozen=True)
class Querier:
    """Runs each request in a worker of its own, unless the request is backing off."""

    state: State
    name: str
    interval: float
    timeout: float
    at_once: int
    for_snapshot: bool = True
    grace: float = math.inf  # as for `map_isolated`

    def run(self, requests: Iterable[DaemonRequest]) -> Iterator[tuple[DaemonRequest, workers.WorkerResult]]:
        """Yield the requests with their results, as the results come."""
        due = {}
        for request in requests:
            query = f"{self.name} {request.subject} {request.source}".rstrip()
            backoff = Backoff(self.state, query, self.interval, request.daemon_started, self.for_snapshot)
            try:
                backoff.check()
                due[request] = backoff
            except BackingOffError as error:
                yield request, workers.WorkerResult(error=error)
        for request, result in workers.map_isolated(
            lambda request: request.run(), due, heartbeat_timeout=self.timeout, workers=self.at_once, grace=self.grace
        ):
            if isinstance(result.error, workers.WorkerTimeoutError):
                due[request].timed_out()
            elif not result.error:
                due[request].answered()
            yield request, result

    def ask_each(
        self, subject: str, read: Callable[[str], Any], sources: Iterable[str]
    ) -> Iterator[tuple[str, workers.WorkerResult]]:
        """Yield each source with the result of `read(source)`."""
        requests = [DaemonRequest(subject, source, partial(read, source)) for source in sources]
        return ((request.source, result) for request, result in self.run(requests))


def clear_all(state: State) -> int:
    """End every wait, and return how many there were."""
    return state.database.execute("DELETE FROM cursors WHERE name GLOB ?", keys.backoff(query="*").name)
