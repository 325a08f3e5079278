"""Forked worker processes that can be timed out and that never outlive their parent.

HTCondor's bindings hold the GIL and have no timeouts, so only a process can be stopped. Forking shares the
imported code, which keeps a worker cheap. A process that forks must have no other thread at work.
"""

import contextlib
import ctypes
import gc
import math
import mmap
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection as PipeEnd
from multiprocessing.connection import wait
from typing import Any, NamedTuple, TypeVar

from archiver.core.errors import ArchiverError, SourceError
from archiver.core.logs import log

Item = TypeVar("Item")
T = TypeVar("T")

STALLED_AFTER = 2.0  # seconds of silence after which a worker no longer counts against the limit on workers
# How long a worker that waits for the search server may stay silent. Each retry of a request is a heartbeat.
MAX_SERVER_WAIT_SECONDS = 900.0
_ITEMS_A_MESSAGE = 200
_PR_SET_PDEATHSIG = 1
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3
_SOURCE_REMEDY = "Check that the daemon or file system answers; if it is only slow, raise the timeout."
_SERVER_REMEDY = "Check that the search server and the state directory answer."
_libc = ctypes.CDLL(None)


class _Pulse(ctypes.Structure):
    """A worker's last heartbeat. It is in shared memory, so that a heartbeat does not wake the parent."""

    _fields_ = (
        ("at", ctypes.c_double),
        # The worker holds a batch, and waits for the search server and not for its source.
        ("waiting_for_server", ctypes.c_bool),
    )


_parent: tuple[PipeEnd, _Pulse] | None = None


class WorkerResult(NamedTuple):
    value: Any = None
    error: ArchiverError | None = None

    def unwrap(self) -> Any:
        """Return the value, or raise the error."""
        if self.error:
            raise self.error
        return self.value


class WorkerTimeoutError(SourceError):
    """A worker was killed at its deadline."""


def tune_memory() -> None:
    """Tune the allocator and the garbage collector. Call this before forking workers that move many ads."""
    # Handing each batch's buffers back to the kernel, only to fault them in again, costs a tenth of the time.
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
        mallopt(_M_MXFAST, 0)  # merging the bindings' small blocks late costs a fifth of a query
    gc.freeze()  # the collector would make each worker copy the pages that it shares with its parent
    gc.set_threshold(100_000)  # more than a batch keeps alive


def _release_freed_memory() -> None:
    """Give freed memory back to the system. After a fork, reusing that memory would double its pages."""
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def die_with(parent_pid: int) -> None:
    """Have the kernel kill this process when its parent ends."""
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        os._exit(1)


def heartbeat(*, waiting_for_server: bool = False, last_error: str | None = None) -> None:
    """Tell the parent, if this is a worker, that work goes on. The deadline counts from the last heartbeat."""
    if _parent is not None:
        connection, pulse = _parent
        pulse.at, pulse.waiting_for_server = time.monotonic(), waiting_for_server
        if last_error:
            connection.send(last_error)


def _run_catching(work: Callable[[], Any]) -> WorkerResult:
    try:
        return WorkerResult(work())
    except ArchiverError as error:
        return WorkerResult(error=error)
    except Exception as error:  # noqa: BLE001 - a worker reports a bug; it must not take its parent down
        log.exception("unexpected failure in a worker")
        bug = ArchiverError(f"unexpected {type(error).__name__}: {error}", "Please report this bug.")
        return WorkerResult(error=bug)


class Worker:
    """A child process that runs `work(connection)`, and sends back the result as `WorkerResult`."""

    def __init__(self, work: Callable[[PipeEnd], Any]) -> None:
        self.connection, child_end = Pipe()
        self._pulse = _Pulse.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Pulse)))
        self.started = self._pulse.at = time.monotonic()
        parent_pid = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._become_child(parent_pid, child_end)
                child_end.send(_run_catching(lambda: work(child_end)))
            finally:
                os._exit(0)
        child_end.close()
        self.last_error: str | None = None  # from the search server
        self._status: int | None = None

    def _become_child(self, parent_pid: int, connection: PipeEnd) -> None:
        global _parent
        _parent = connection, self._pulse
        self.connection.close()
        die_with(parent_pid)
        os.setsid()  # a terminal's Ctrl-C goes to the parent alone, and `kill` reaches grandchildren
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def send(self, item: Any) -> None:
        self.connection.send(item)
        self._pulse.at = time.monotonic()

    def begin(self, item: Any) -> None:
        """Send the next piece of work, and forget what the worker said of the last."""
        self.started, self.last_error, self._pulse.waiting_for_server = time.monotonic(), None, False
        self.send(item)

    @property
    def waiting_for_server(self) -> bool:
        return bool(self._pulse.waiting_for_server)

    @property
    def is_alive(self) -> bool:
        return self._status is None

    @property
    def silence(self) -> float:
        return time.monotonic() - float(self._pulse.at)

    @property
    def stalled(self) -> bool:
        return not self.waiting_for_server and self.silence > STALLED_AFTER

    def poll(self, heartbeat_timeout: float = math.inf) -> WorkerResult | None:
        """Return the next result, if there is one. A worker that has been silent past the deadline is killed."""
        try:
            while self.connection.poll():
                message = self.connection.recv()
                self._pulse.at = time.monotonic()
                if isinstance(message, WorkerResult):
                    return message
                self.last_error = message
        except (EOFError, OSError):
            return WorkerResult(error=_explain_death(self.kill()))
        limit = max(heartbeat_timeout, MAX_SERVER_WAIT_SECONDS) if self.waiting_for_server else heartbeat_timeout
        if self.silence <= limit:
            return None
        self.kill()
        remedy = _SERVER_REMEDY if self.waiting_for_server else _SOURCE_REMEDY
        return WorkerResult(error=WorkerTimeoutError(f"no answer for {limit:g} s, so the worker was killed", remedy))

    def result(self, heartbeat_timeout: float = math.inf) -> WorkerResult:
        while (finished := self.poll(heartbeat_timeout)) is None:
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


def call_isolated(work: Callable[[], T], heartbeat_timeout: float) -> T:
    """Run `work` in a worker, and return its result or raise its error."""
    [(_, finished)] = map_isolated(lambda _: work(), [None], heartbeat_timeout=heartbeat_timeout, workers=1)
    return finished.unwrap()  # type: ignore[no-any-return]


def map_isolated(
    work: Callable[[Item], Any],
    items: Iterable[Item],
    *,
    heartbeat_timeout: float,
    workers: int,
    grace: float = math.inf,
) -> Iterator[tuple[Item, WorkerResult]]:
    """Run `work` on each item in a worker of its own, and yield results as they come. A stalled worker delays none.

    `grace` replaces a longer `heartbeat_timeout` once one item has succeeded.
    """
    waiting = deque(items)
    running: dict[Worker, Item] = {}
    try:
        while waiting or running:
            while waiting and sum(not worker.stalled for worker in running) < workers:
                item = waiting.popleft()
                running[Worker(lambda _, item=item: work(item))] = item  # type: ignore[misc]
            wait([worker.connection for worker in running], 0.25)
            heartbeat()
            for worker in list(running):
                if finished := worker.poll(heartbeat_timeout):
                    worker.kill()
                    heartbeat_timeout = heartbeat_timeout if finished.error else min(heartbeat_timeout, grace)
                    yield running.pop(worker), finished
    finally:
        for worker in running:
            worker.kill()


def map_in_order(work: Callable[[Item], T], items: Iterable[Item], *, workers: int) -> Iterator[T]:
    """Yield `work(item)` for each item in order, from long-lived workers that each hold one item at a time."""

    def serve(connection: PipeEnd) -> None:
        while True:
            connection.send(WorkerResult(work(connection.recv())))

    def collect(worker: Worker) -> T:
        heartbeat(waiting_for_server=True)
        while (finished := worker.poll(MAX_SERVER_WAIT_SECONDS)) is None:
            if not wait([worker.connection], 1):
                heartbeat(waiting_for_server=True, last_error=worker.last_error)
        heartbeat()
        return finished.unwrap()  # type: ignore[no-any-return]

    started: list[Worker] = []
    busy: deque[Worker] = deque()
    _release_freed_memory()
    try:
        # Forked later, a worker would keep a copy of whatever the source of the items holds at that moment.
        started.extend(Worker(serve) for _ in range(workers))
        unused = list(started)
        for item in items:
            done = []
            if unused:
                worker = unused.pop()
            else:
                done.append(collect(worker := busy.popleft()))
            with contextlib.suppress(OSError):  # `collect` explains a worker's death
                worker.send(item)
            busy.append(worker)
            yield from done
        yield from map(collect, busy)
    finally:
        for worker in started:
            worker.kill()


def read_ahead(
    sources: Sequence[Iterator[T]], rest_after: Callable[[float], float] = lambda _: 0
) -> Iterator[Iterator[T]]:
    """Yield the sources in order. While the caller takes a source's items, a worker reads the next source.

    `rest_after` is given the seconds that each source took to read, and returns the seconds before the next is read.
    No heartbeat is sent during the wait for a source, so a source that hangs times the caller out.
    """

    def send(source: Iterator[T], connection: PipeEnd) -> None:
        started = time.monotonic()
        items = list(source)
        connection.send(WorkerResult((started, time.monotonic())))
        for start in range(0, len(items), _ITEMS_A_MESSAGE):
            connection.send(WorkerResult(items[start : start + _ITEMS_A_MESSAGE]))

    if len(sources) < 2:
        yield from sources
        return
    _release_freed_memory()
    worker = Worker(partial(send, sources[0]))
    try:
        for following in [*sources[1:], None]:
            started, ended = worker.result().unwrap()
            items: deque[T] = deque()
            while part := worker.result().unwrap():
                items.extend(part)
            worker.kill()
            due = ended + rest_after(ended - started)
            if following is not None and due <= time.monotonic():
                worker = Worker(partial(send, following))
            yield (items.popleft() for _ in range(len(items)))
            if following is not None and not worker.is_alive:
                _sleep_until(due)
                worker = Worker(partial(send, following))
    finally:
        worker.kill()


def _sleep_until(due: float) -> None:
    while (seconds := due - time.monotonic()) > 0:
        time.sleep(min(seconds, 0.5))
        heartbeat()
