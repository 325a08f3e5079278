"""Forked worker processes that can be timed out and that never outlive their parent.

HTCondor's bindings hold the GIL and have no timeouts, so only a process can be stopped. Forking shares the
imported code, which keeps a worker cheap. A process that forks must have no other thread at work.
"""

import contextlib
import ctypes
import gc
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeVar

from archiver.errors import ArchiverError, SourceError
from archiver.logs import log

Item = TypeVar("Item")
Result = TypeVar("Result")

STALLED_AFTER = 2.0  # seconds of silence after which a worker no longer takes up a place
LONGEST_HOLD = 900.0  # seconds of silence from a worker that holds a batch; it beats at each try of the server
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_libc = ctypes.CDLL(None)
_parent: Connection | None = None


class Beat(NamedTuple):
    holding: bool  # the worker holds a batch, and waits for the search server and not for its source
    trouble: str | None  # what the server is doing wrong


class Finished(NamedTuple):
    value: Any = None
    error: ArchiverError | None = None


class WorkerTimeoutError(SourceError):
    """A worker was killed at its deadline."""


def tune_memory() -> None:
    """Call this before forking workers that move many ads."""
    # Handing each batch's buffers back to the kernel, only to fault them in again, costs a tenth of the time.
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
    gc.freeze()  # the collector would make each worker copy the pages that it shares with us
    gc.set_threshold(20_000)


def die_with(parent_pid: int) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        os._exit(1)


def beat(*, holding: bool = False, trouble: str | None = None) -> None:
    """Tell the parent, if this is a worker, that work goes on. The deadline counts from the last beat."""
    if _parent is not None:
        _parent.send(Beat(holding, trouble))


def _attempt(work: Callable[[], Any]) -> Finished:
    try:
        return Finished(work())
    except ArchiverError as error:
        return Finished(error=error)
    except Exception as error:  # noqa: BLE001 - a worker reports a bug; it must not take its parent down
        log.exception("unexpected failure in a worker")
        return Finished(error=ArchiverError(f"unexpected {type(error).__name__}: {error}", "Please report this bug."))


class Worker:
    """A child process that runs `work(connection)`, and sends back the result as `Finished`."""

    def __init__(self, work: Callable[[Connection], Any]) -> None:
        self.connection, theirs = Pipe()
        parent_pid = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._become_child(parent_pid, theirs)
                theirs.send(_attempt(lambda: work(theirs)))
            finally:
                os._exit(0)
        theirs.close()
        self.started = self.heard = time.monotonic()
        self.holding = False
        self.trouble: str | None = None
        self._status: int | None = None

    def _become_child(self, parent_pid: int, connection: Connection) -> None:
        global _parent
        _parent = connection
        self.connection.close()
        die_with(parent_pid)
        os.setsid()  # a terminal's Ctrl-C goes to the parent alone, and `kill` reaches grandchildren
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def send(self, item: Any) -> None:
        self.connection.send(item)
        self.heard = time.monotonic()

    @property
    def is_alive(self) -> bool:
        return self._status is None

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard

    @property
    def stalled(self) -> bool:
        return not self.holding and self.silence > STALLED_AFTER

    def poll(self, deadline: float | None = None) -> Finished | None:
        """The next result, if there is one. A worker that has been silent past the deadline is killed."""
        try:
            while self.connection.poll():
                message = self.connection.recv()
                self.heard = time.monotonic()
                if isinstance(message, Finished):
                    return message
                self.holding = message.holding
                self.trouble = message.trouble or self.trouble
        except (EOFError, OSError):
            return Finished(error=_explain_death(self.kill()))
        if deadline is not None and self.holding:
            deadline = max(deadline, LONGEST_HOLD)
        if deadline is not None and self.silence > deadline:
            self.kill()
            remedy = "Check that the daemon or file system answers; if it is only slow, raise the timeout."
            if self.holding:
                remedy = "Check that the search server and the state directory answer."
            return Finished(error=WorkerTimeoutError(f"no answer for {deadline:g} s, so the worker was killed", remedy))
        return None

    def result(self, deadline: float | None = None) -> Finished:
        while (finished := self.poll(deadline)) is None:
            wait([self.connection], 0.2)
        return finished

    def kill(self) -> int:
        """End the worker and whatever it started; return its wait status."""
        if self._status is None:
            for send in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError):
                    send(self.pid, signal.SIGKILL)
            self.connection.close()
            self._status = _reap(self.pid)
        return self._status


def _reap(pid: int) -> int:
    # A process stuck in a dead network file system ignores even SIGKILL, and must not block its parent.
    for _ in range(1000):
        reaped, status = os.waitpid(pid, os.WNOHANG)
        if reaped:
            return status
        time.sleep(0.002)
    return signal.SIGKILL


def _explain_death(status: int) -> ArchiverError:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        return ArchiverError(
            f"a worker was ended by signal {-code}", "If this recurs, check the machine's free memory."
        )
    return SourceError(
        f"a worker exited with status {code}",
        "HTCondor's library does that when its configuration is malformed: "
        "check the file that CONDOR_CONFIG names, or set CONDOR_CONFIG=ONLY_ENV.",
    )


def call_isolated(work: Callable[[], Result], deadline: float) -> Result:
    """Run `work` in a worker, and return its result or raise its error."""
    [(_, finished)] = map_isolated(lambda _: work(), [None], deadline=deadline, workers=1)
    if finished.error:
        raise finished.error
    return finished.value  # type: ignore[no-any-return]


def map_isolated(
    work: Callable[[Item], Any], items: Iterable[Item], *, deadline: float, workers: int
) -> Iterator[tuple[Item, Finished]]:
    """Run `work` on each item in a worker of its own, and yield as they finish. A stalled one holds up no other."""
    waiting = deque(items)
    running: dict[Worker, Item] = {}
    try:
        while waiting or running:
            while waiting and sum(not worker.stalled for worker in running) < workers:
                item = waiting.popleft()
                running[Worker(lambda _, item=item: work(item))] = item  # type: ignore[misc]
            wait([worker.connection for worker in running], 0.25)
            beat()
            for worker in list(running):
                if finished := worker.poll(deadline):
                    worker.kill()
                    yield running.pop(worker), finished
    finally:
        for worker in running:
            worker.kill()


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item], *, workers: int) -> Iterator[Result]:
    """Like `map`, on long-lived workers that each hold one item at a time."""

    def serve(connection: Connection) -> None:
        while True:
            connection.send(Finished(work(connection.recv())))

    def collect(worker: Worker) -> Result:
        beat(holding=True)
        while (finished := worker.poll(LONGEST_HOLD)) is None:
            if not wait([worker.connection], 1):
                beat(holding=True, trouble=worker.trouble)
        beat()
        if finished.error:
            raise finished.error
        return finished.value  # type: ignore[no-any-return]

    everyone: list[Worker] = []
    busy: deque[Worker] = deque()
    try:
        for item in items:
            done = []
            if len(everyone) < workers:
                everyone.append(worker := Worker(serve))
            else:
                done.append(collect(worker := busy.popleft()))
            with contextlib.suppress(OSError):  # `collect` explains a worker's death
                worker.send(item)
            busy.append(worker)
            yield from done
        yield from map(collect, busy)
    finally:
        for worker in everyone:
            worker.kill()
