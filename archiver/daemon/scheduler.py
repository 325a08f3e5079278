"""Defines the daemon's tasks, and runs each turn of a task in a worker.

The scheduler starts a turn when it is due, kills a worker at its deadline, and records how each turn ended. A worker
that ends a turn without an error takes later turns, of any task.
"""

import contextlib
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from multiprocessing.connection import wait
from typing import Any

import structlog

from archiver.core.errors import ArchiverError, StateError
from archiver.core.logs import log, reset_throttling
from archiver.core.times import human_duration
from archiver.core.warm_workers import WarmWorkers
from archiver.core.workers import Worker, WorkerTimeoutError
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.ingest.sources.history.query import NotOfferedError
from archiver.state.backoff import PROBE_INTERVAL, BackingOffError, Backoff, SilentError, doubled
from archiver.state.source_id import SourceId, SourceKind

_LONGEST_RETRY_WAIT = 300
_MAX_TIMEOUT_FACTOR = 8
_NOT_OFFERED_INTERVALS = 10  # between two questions for a history that the schedd does not keep


class TaskQueue(Enum):
    """Tasks wait only for other tasks in the same queue. Epoch histories queue apart, and so delay no jobs."""

    QUICK = auto()  # the newest records of a history
    CATCH_UP = auto()  # a long history, which thus delays no quick turn
    UNLIMITED = auto()  # a task that starts as soon as it is due


@dataclass
class TaskResult:
    counts: Counts = field(default_factory=Counts)
    problems: list[str] = field(default_factory=list)  # what failed, while the rest was done
    gaps_found: int = 0
    warnings: list[str] = field(default_factory=list)  # `status` shows these warnings until the next turn
    needs_catch_up: bool = False
    is_offered: bool = True  # False if the schedd keeps no such history
    value: Any = None
    pause: float = 0  # seconds before the next turn, at least


@dataclass(frozen=True)
class ScheduledTask:
    source: SourceId
    run: Callable[[Pipeline, TaskQueue], TaskResult]
    interval: float
    heartbeat_timeout: float  # seconds without a heartbeat after which the worker is killed
    queue: TaskQueue = TaskQueue.UNLIMITED
    retry_timeout: float | None = None  # with the search server, in the daemon; None keeps the client's own
    tracked: bool = True  # `status` shows the task
    aligned: bool = False  # starts when the clock is a multiple of the interval, and never backs off
    follows: SourceId | None = None  # the task whose every turn makes this one due, also for the first time
    daemon_started: int = 0  # the `DaemonStartTime` of the HTCondor daemon that the task queries
    probe: Callable[[], object] | None = None  # a cheap request to that daemon

    @property
    def name(self) -> str:
        return str(self.source)


Stage = list[ScheduledTask]  # tasks that start together
EndedTurn = tuple[ScheduledTask, TaskResult, ArchiverError | None]  # an error is also among the result's problems


@dataclass
class _Scheduled:
    task: ScheduledTask
    queue: TaskQueue
    due: float = 0
    worker: Worker | None = None
    retry_wait: float = 0  # after the last turn, if that failed or found no history
    timeout_factor: float = 1  # grows with each timeout, so that a long history is read in the end

    @property
    def lane(self) -> tuple[TaskQueue, bool]:
        return self.queue, self.task.source.kind.reads_epochs


class Scheduler:
    """Runs tasks in workers. With `once`, each task has one turn and is then forgotten."""

    def __init__(self, pipeline: Pipeline, *, once: bool) -> None:
        self.pipeline, self.once = pipeline, once
        self._entries: dict[str, _Scheduled] = {}
        self._workers = WarmWorkers(self._take_turn, max_idle=2 * pipeline.config.workers)
        self._retry_timeout = pipeline.client.transport.retry_timeout

    @property
    def is_idle(self) -> bool:
        return not self._entries

    def add(self, *tasks: ScheduledTask) -> None:
        """Add tasks, or replace the tasks of the same names. A task that was waiting to retry is due at once."""
        for task in tasks:
            self._workers.renew()  # a worker knows only the tasks from before its fork
            due = time.monotonic() + task.interval if task.follows and not self.once else 0
            entry = self._entries.setdefault(task.name, _Scheduled(task, task.queue, due))
            entry.task = task
            if entry.retry_wait:
                entry.due = entry.retry_wait = 0

    def remove(self, name: str) -> None:
        if (entry := self._entries.pop(name, None)) and entry.worker:
            self._workers.release(entry.worker, reuse=False)
            entry.worker = None  # `tick` may be part-way through its list

    def stop(self) -> None:
        """Kill all workers. That is always safe, because unfinished work is done again."""
        for name in list(self._entries):
            self.remove(name)
        self._workers.renew()

    def tick(self, wake_on: Sequence[Any] = ()) -> Iterator[EndedTurn]:
        """Start the turns that are due, wait up to a second, and yield the turns that have ended."""
        self._workers.end_unused()
        self._start_due()
        now = time.monotonic()
        running = [entry for entry in self._entries.values() if entry.worker]
        next_due = min((entry.due - now for entry in self._entries.values() if entry.due > now), default=1)
        wait([*wake_on, *(entry.worker.connection for entry in running if entry.worker)], min(next_due, 1))
        for entry in running:
            if not (worker := entry.worker):
                continue
            task, known_error = entry.task, worker.last_error
            if not (ended := worker.poll(task.heartbeat_timeout * entry.timeout_factor)):
                if worker.last_error and worker.last_error != known_error:
                    self._note_failure(task, worker.last_error)
                continue
            entry.worker, error = None, ended.error
            self._workers.release(worker, reuse=not error and entry.queue is not TaskQueue.CATCH_UP)
            result = self._result_of_failure(task, error, worker) if error else ended.value
            if result.needs_catch_up:
                entry.queue = TaskQueue.CATCH_UP
            elif isinstance(error, BackingOffError) and not self.once:
                entry.due = time.monotonic() + min(task.interval, PROBE_INTERVAL)  # `status` keeps showing the timeout
            else:
                if result.problems:
                    self._note_failure(task, "; ".join(result.problems))
                self._reschedule(entry, result, error, worker.started)
                yield task, result, error

    def _start_due(self) -> None:
        now = time.monotonic()
        due = [entry for entry in self._entries.values() if entry.worker is None and entry.due <= now]
        busy = Counter(entry.lane for entry in self._entries.values() if entry.worker and not entry.worker.stalled)
        for entry in sorted(due, key=lambda entry: entry.due):
            if busy[entry.lane] < self._limit(*entry.lane):
                try:
                    entry.worker = self._workers.start(entry.task.name, entry.queue)
                    busy[entry.lane] += 1
                except OSError as error:
                    log.error("cannot start a worker", cause=error.strerror, remedy="Check the machine's free memory.")
                    entry.due = now + 5

    def _limit(self, queue: TaskQueue, reads_epochs: bool) -> float:
        return math.inf if queue is TaskQueue.UNLIMITED else self.pipeline.config.workers / (2 if reads_epochs else 1)

    def _take_turn(self, name: str, queue: TaskQueue) -> TaskResult:
        """Run the task, with nothing left over from an earlier turn. Only a worker calls this."""
        task = self._entries[name].task
        structlog.contextvars.bind_contextvars(source=name)
        reset_throttling()
        self.pipeline.forget_indices()
        own_timeout = None if self.once else task.retry_timeout
        self.pipeline.client.transport.retry_timeout = self._retry_timeout if own_timeout is None else own_timeout
        result = self._run(task, queue)
        if hooks := self.pipeline.converter.hooks:
            hooks.stop()  # the next turn loads them anew, since they may have been mended
        return result

    def _run(self, task: ScheduledTask, queue: TaskQueue) -> TaskResult:
        """Run the task, and record its success and warnings."""
        state, started = self.pipeline.state, time.time()
        if backoff := self._backoff(task):
            backoff.check(task.heartbeat_timeout)
        try:
            result = task.run(self.pipeline, queue)
        except NotOfferedError as error:
            was_offered = any(source.name == task.name and source.last_success for source in state.sources())
            report = log.warning if was_offered else log.debug
            report("the schedd does not offer this history", cause=error.problem, remedy=error.remedy)
            result = TaskResult(is_offered=False)
        if result.needs_catch_up or not task.tracked:
            return result
        if backoff:
            backoff.answered()
        for warning in result.warnings:
            if self.once or warning not in state.warnings(task.name):  # the daemon logs a lasting warning once
                log.warning(warning)
        if result.problems:
            state.note_warnings(task.name, result.warnings)
        elif task.source.kind is SourceKind.ARCHIVE or not result.is_offered:  # listed only while it fails or warns
            state.forget_source(task.name)
            if result.warnings:
                state.note_warnings(task.name, result.warnings)
        else:
            state.note_success(task.name, started, result.warnings)
        return result

    def _backoff(self, task: ScheduledTask) -> Backoff | None:
        if not (task.tracked and task.source.kind.queries_one_daemon):
            return None
        interval = max(task.interval, task.heartbeat_timeout / 2)
        return Backoff(self.pipeline.state, task.name, interval, task.daemon_started, probe=task.probe)

    def _result_of_failure(self, task: ScheduledTask, error: ArchiverError, worker: Worker) -> TaskResult:
        """Return the error as a result, and start the back-off if the task's daemon has timed out."""
        problem = str(error)
        if isinstance(error, WorkerTimeoutError) and not worker.waiting_for_server and (backoff := self._backoff(task)):
            with contextlib.suppress(StateError):
                problem += f" It is asked again in {human_duration(backoff.timed_out())}."
        return TaskResult(problems=[problem])

    def _reschedule(self, entry: _Scheduled, result: TaskResult, error: ArchiverError | None, started: float) -> None:
        task, now = entry.task, time.monotonic()
        is_cheap = isinstance(error, SilentError) or task.source.kind is SourceKind.POOL
        longest = PROBE_INTERVAL if is_cheap else _LONGEST_RETRY_WAIT
        entry.retry_wait = doubled(entry.retry_wait, 2 * min(task.interval, 5), longest) if error else 0
        if isinstance(error, WorkerTimeoutError):
            entry.timeout_factor = doubled(entry.timeout_factor, 1, _MAX_TIMEOUT_FACTOR)
        elif entry.queue is not TaskQueue.QUICK:  # a quick turn does not show that the whole history can be read
            entry.timeout_factor = 1
        entry.queue = task.queue
        for follower in self._entries.values():
            if follower.task.follows == task.source:
                follower.due = 0
        if self.once:
            del self._entries[task.name]
        elif task.aligned:
            entry.due = now + task.interval - time.time() % task.interval + 0.01
        elif not result.is_offered:
            entry.retry_wait = _NOT_OFFERED_INTERVALS * task.interval
            entry.due = now + entry.retry_wait
        elif error:
            entry.due = now + entry.retry_wait * random.uniform(0.5, 1)
        else:
            entry.due = max(started + task.interval, now + min(task.interval, 1), now + result.pause)

    def _note_failure(self, task: ScheduledTask, problem: str) -> None:
        if task.tracked:
            with contextlib.suppress(StateError):  # the failure may be that the state's disk is full
                self.pipeline.state.note_failure(task.name, problem)
