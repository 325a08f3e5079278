"""Keeps workers between pieces of work, since a new one first has to copy its pages, connect and fill its caches."""

import contextlib
import math
import mmap
import time
from collections.abc import Callable
from multiprocessing.connection import Connection as PipeEnd
from pathlib import Path
from typing import Any, NamedTuple

from archiver.core.times import HOUR
from archiver.core.workers import Worker, WorkerResult

_MAX_AGE = HOUR  # bounds how stale anything that a worker remembers can be
_MAX_IDLE_SECONDS = 180  # only a burst of work needed such a worker
_MAX_GROWTH_BYTES = 64 * 2**20


class _Birth(NamedTuple):
    at: float
    resident_bytes: float


class WarmWorkers:
    """Runs `work(*arguments)` in workers that are used again. A worker whose work raises an error ends.

    Only the arguments are sent. `work` sees all else as it was at the fork, so call `renew` when that has changed.
    """

    def __init__(self, work: Callable[..., Any], max_idle: int) -> None:
        self._work, self._max_idle = work, max_idle
        self._reusable: dict[Worker, _Birth] = {}
        self._idle: list[Worker] = []  # the last one is the warmest

    def start(self, *arguments: object) -> Worker:
        """Return a worker that has begun the work. Give it to `release` afterwards."""
        self.end_unused()
        if self._idle:
            worker = self._idle.pop()
        else:
            worker = Worker(self._serve)
            self._reusable[worker] = _Birth(time.monotonic(), _resident_bytes("self"))
        with contextlib.suppress(OSError):  # `poll` explains a worker's death
            worker.begin(arguments)
        return worker

    def release(self, worker: Worker, *, reuse: bool) -> None:
        """Keep the worker for later work, or kill it if it is old, has grown or is not to be used again."""
        birth = self._reusable.get(worker) if reuse and len(self._idle) < self._max_idle else None
        if (
            birth
            and time.monotonic() - birth.at < _MAX_AGE
            and _resident_bytes(worker.pid) - birth.resident_bytes < _MAX_GROWTH_BYTES
        ):
            self._idle.append(worker)
        else:
            self._reusable.pop(worker, None)
            worker.kill()

    def end_unused(self) -> None:
        """Kill the workers that have long been idle, and forget those that died meanwhile."""
        for worker in [each for each in self._idle if each.silence > _MAX_IDLE_SECONDS or each.connection.poll()]:
            self._idle.remove(worker)
            self.release(worker, reuse=False)

    def renew(self) -> None:
        """Kill the idle workers, and have the others killed when they are released."""
        self._reusable.clear()
        while self._idle:
            self._idle.pop().kill()

    def _serve(self, connection: PipeEnd) -> None:
        while True:
            connection.send(WorkerResult(self._work(*connection.recv())))


def _resident_bytes(process: int | str) -> float:
    """Return a process's memory without its mapped files, of which a fork starts with none."""
    try:
        _, resident, in_files, *_ = map(int, Path(f"/proc/{process}/statm").read_bytes().split())
    except OSError:  # where /proc hides a worker, it is taken to have grown
        return math.inf
    return (resident - in_files) * mmap.PAGESIZE
