"""Holds back a query that timed out. The daemon may still be at work on the query, and such work must not pile up.

A timeout has two causes: the daemon has stalled, or the query is too much for the daemon. A cheap probe tells which.
After a timeout, the query is sent again as soon as the daemon answers a probe, and never before. Only a query that
times out even then is to blame, and has to wait.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from archiver.condor.ping import ping_collector
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.core.times import HOUR, human_duration
from archiver.state import keys
from archiver.state.state import State

_LONGEST_WAIT, _LONGEST_SNAPSHOT_WAIT = HOUR / 2, 6 * HOUR
PROBE_INTERVAL = 30  # at most
_PROBE_SHARE = 0.8  # of the query's timeout, so that a probe ends before its worker is killed


class BackingOffError(SourceError):
    """The last query timed out, and the next may not be sent yet. This says nothing of the daemon's state now."""


class SilentError(SourceError):
    """The daemon did not answer a probe, so the query was not sent."""


def doubled(last: float, shortest: float, longest: float) -> float:
    """Return twice the `last` wait, within the limits. Every wait that grows with failures grows by this rule."""
    return max(min(2 * last, longest), shortest)


@dataclass(frozen=True)
class Backoff:
    """The wait before a query is sent again. A query to blame waits twice `interval`, doubled with each timeout.

    The wait is saved, so that it holds between calls from cron. A restart of the queried daemon ends the wait.
    """

    state: State
    query: str
    interval: float
    daemon_started: int = 0  # the daemon's `DaemonStartTime`, if that is known
    # A snapshot's wait always skips the next attempt, since cron may call less often than `interval`. The wait may also
    # be longer, provided that a restart of the daemon would be noticed. Meanwhile, every attempt probes the daemon.
    for_snapshot: bool = False
    probe: Callable[[], object] | None = None  # without a probe, the query is blamed for every timeout

    def check(self, timeout: float = math.inf) -> None:
        """Raise `BackingOffError` or `SilentError` if the query may not be sent now. Call this once an attempt."""
        if not (wait := self._saved()):
            return
        waited, pause = time.time() - wait.at, max(wait.pause, self._shortest_pause)
        remaining = pause - waited if 0 <= waited < pause else 0
        if wait.skips_next:
            self.state.save(self._key, replace(wait, skips_next=False))
        if self.for_snapshot or not remaining:
            self._send_probe(wait, timeout)
        if remaining or wait.skips_next:
            duration = human_duration(remaining or self.interval)
            raise BackingOffError(
                f"the last query timed out, so the source is left alone for {duration}",
                "To ask it sooner, run `condor-archiver status --reset-backoff`.",
            )

    def _send_probe(self, wait: keys.Wait, timeout: float) -> None:
        if not (probe := self.probe):
            return
        worker = workers.Worker(lambda _: probe())
        error = worker.result(_PROBE_SHARE * timeout).error
        worker.kill()
        workers.heartbeat()
        if isinstance(error, workers.WorkerTimeoutError):  # any other failure is quick, and the query will show it
            if not self.for_snapshot:  # leave only the shortest pause to wait
                self.state.save(self._key, replace(wait, at=time.time() - max(wait.pause - self._shortest_pause, 0)))
            raise SilentError(error.problem, error.remedy)

    def timed_out(self) -> float:
        """Start the next wait, and return its length."""
        last = self._saved()
        longest = _LONGEST_SNAPSHOT_WAIT if self.for_snapshot and self.daemon_started else _LONGEST_WAIT
        is_blamed = bool(last or not self.probe)
        pause = doubled(last.pause if last else 0, 2 * self.interval, longest) if is_blamed else 0
        self.state.save(self._key, keys.Wait(time.time(), pause, self.daemon_started, self.for_snapshot and is_blamed))
        return max(pause, self._shortest_pause)

    @property
    def _shortest_pause(self) -> float:
        return 0 if self.for_snapshot else min(self.interval, PROBE_INTERVAL)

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
    probe: Callable[[], object] | None = None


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

        def attempt(request: DaemonRequest) -> Any:
            self._backoff(request).check(self.timeout)  # in the worker, so that a probe delays no other request
            return request.run()

        for request, result in workers.map_isolated(
            attempt, requests, heartbeat_timeout=self.timeout, workers=self.at_once, grace=self.grace
        ):
            if isinstance(result.error, workers.WorkerTimeoutError):
                self._backoff(request).timed_out()
            elif not result.error:
                self._backoff(request).answered()
            yield request, result

    def _backoff(self, request: DaemonRequest) -> Backoff:
        query = f"{self.name} {request.subject} {request.source}".rstrip()
        return Backoff(self.state, query, self.interval, request.daemon_started, self.for_snapshot, request.probe)

    def ask_each(
        self, subject: str, read: Callable[[str], Any], sources: Iterable[str]
    ) -> Iterator[tuple[str, workers.WorkerResult]]:
        """Yield the address of each collector in `sources` with the result of `read(address)`."""
        requests = [
            DaemonRequest(subject, source, partial(read, source), probe=partial(ping_collector, source))
            for source in sources
        ]
        return ((request.source, result) for request, result in self.run(requests))


def clear_all(state: State) -> int:
    """End every wait, and return how many there were."""
    return state.database.execute("DELETE FROM cursors WHERE name GLOB ?", keys.backoff(query="*").name)
