"""Starting tasks in workers when they are due, killing them at their deadline, and backing off when they fail."""

import contextlib
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import structlog

from archiver.core.errors import ArchiverError, StateError
from archiver.core.logs import log
from archiver.core.times import human_duration
from archiver.core.workers import Worker, WorkerResult, WorkerTimeoutError
from archiver.daemon.tasks import ScheduledTask, TaskQueue, TaskResult
from archiver.ingest.pipeline import Pipeline
from archiver.state.backoff import BackingOffError, Backoff, doubled
from archiver.state.source_id import SourceKind

_LONGEST_RETRY_WAIT = 300
_MAX_TIMEOUT_FACTOR = 8


@dataclass
class _Entry:
    task: ScheduledTask
    queue: TaskQueue
    due: float = 0
    worker: Worker | None = None
    retry_wait: float = 0  # after the last turn, if that failed
    timeout_factor: float = 1  # grows with each timeout, so that a long history is read in the end
    last_error: str | None = None


class Scheduler:
    """Runs tasks in workers. With `once`, each task has one pass and is then forgotten."""

    def __init__(self, pipeline: Pipeline, *, once: bool) -> None:
        self.pipeline, self.once = pipeline, once
        self._entries: dict[str, _Entry] = {}
        self._logged: list[str] = []

    @property
    def is_idle(self) -> bool:
        return not self._entries

    def add(self, task: ScheduledTask) -> None:
        """Add a task, or replace the one of its name. One that was failing is due at once."""
        entry = self._entries.setdefault(task.name, _Entry(task, task.queue))
        entry.task = task
        if entry.retry_wait:
            entry.due = entry.retry_wait = 0

    def remove(self, name: str) -> None:
        if (entry := self._entries.pop(name, None)) and entry.worker:
            entry.worker.kill()
            entry.worker = None  # `tick` may be part-way through its list

    def stop(self) -> None:
        """Kill all workers. That is always safe: what it had not finished is done again."""
        for name in list(self._entries):
            self.remove(name)

    def tick(self, wake_on: Sequence[Any] = ()) -> Iterator[tuple[ScheduledTask, WorkerResult]]:
        """Start what is due, wait up to a second, and yield what has finished."""
        self._start_due()
        now = time.monotonic()
        running = [entry for entry in self._entries.values() if entry.worker]
        next_due = min((entry.due - now for entry in self._entries.values() if entry.due > now), default=1)
        wait([*wake_on, *(entry.worker.connection for entry in running if entry.worker)], min(next_due, 1))
        for entry in running:
            if entry.worker and (finished := self._poll(entry, entry.worker)):
                entry.worker.kill()
                worker, entry.worker, entry.last_error = entry.worker, None, None
                if finished.value and finished.value.needs_catch_up:
                    entry.queue = TaskQueue.CATCH_UP
                    continue
                self._reschedule(entry, finished, worker)
                yield entry.task, finished

    def _poll(self, entry: _Entry, worker: Worker) -> WorkerResult | None:
        finished = worker.poll(entry.task.heartbeat_timeout * entry.timeout_factor)
        if not finished and worker.last_error and worker.last_error != entry.last_error:
            entry.last_error = worker.last_error
            self._note_failure(entry.task, worker.last_error)
        return finished

    def _start_due(self) -> None:
        now = time.monotonic()
        for entry in sorted(self._entries.values(), key=lambda entry: entry.due):
            if entry.worker is None and entry.due <= now and self._has_room(entry.queue):
                try:
                    entry.worker = Worker(lambda _, entry=entry: self._run(entry.task, entry.queue))  # type: ignore[misc]
                except OSError as error:
                    log.error("cannot start a worker", cause=error.strerror, remedy="Check the machine's free memory.")
                    entry.due = now + 5

    def _has_room(self, queue: TaskQueue) -> bool:
        busy = sum(
            entry.queue is queue and bool(entry.worker and not entry.worker.stalled) for entry in self._entries.values()
        )
        return queue is TaskQueue.UNLIMITED or busy < self.pipeline.config.workers

    def _run(self, task: ScheduledTask, queue: TaskQueue) -> TaskResult:
        structlog.contextvars.bind_contextvars(source=task.name)
        if task.retry_timeout is not None and not self.once:
            self.pipeline.client.transport.retry_timeout = task.retry_timeout
        state, started = self.pipeline.state, time.time()
        if backoff := self._backoff(task):
            backoff.check()
        report = task.run(self.pipeline, queue)
        if report.needs_catch_up or not task.tracked:
            return report
        if backoff:
            backoff.answered()
        for warning in report.warnings:
            if self.once or warning not in state.warnings(task.name):  # the daemon logs a lasting one once
                log.warning(warning)
        if report.problems:
            state.note_warnings(task.name, report.warnings)
        elif task.source.kind is SourceKind.ARCHIVE:
            state.forget_source(task.name)
            if report.warnings:
                state.note_warnings(task.name, report.warnings)
        else:
            state.note_success(task.name, started, report.warnings)
        return report

    def _backoff(self, task: ScheduledTask) -> Backoff | None:
        if not (task.tracked and task.source.kind.queries_one_daemon):
            return None
        interval = max(task.interval, task.heartbeat_timeout / 2)
        return Backoff(self.pipeline.state, task.name, interval, task.daemon_started)

    def _reschedule(self, entry: _Entry, finished: WorkerResult, worker: Worker) -> None:
        task, now = entry.task, time.monotonic()
        problems = [str(finished.error)] if finished.error else finished.value.problems
        timed_out = isinstance(finished.error, WorkerTimeoutError)
        if timed_out and not worker.waiting_for_server and (backoff := self._backoff(task)):
            with contextlib.suppress(StateError):
                problems = [f"{finished.error} It is asked again in {human_duration(backoff.timed_out())}."]
        if isinstance(finished.error, BackingOffError) and not self.once:
            entry.due = now + min(task.interval, 30)  # `status` keeps showing the timeout
            return
        for problem in problems:
            # Every source's timeout has the same message, so `_should_log` would hide all but the first.
            if timed_out or self._should_log(problem):
                log.error(problem, source=task.name)
        if problems:
            self._note_failure(task, "; ".join(problems))
        first_wait = 2 * min(task.interval, 5)
        entry.retry_wait = doubled(entry.retry_wait, first_wait, _LONGEST_RETRY_WAIT) if finished.error else 0
        if timed_out:
            entry.timeout_factor = doubled(entry.timeout_factor, 1, _MAX_TIMEOUT_FACTOR)
        elif entry.queue is TaskQueue.CATCH_UP or task.queue is not TaskQueue.QUICK:
            entry.timeout_factor = 1
        entry.queue = task.queue
        if self.once:
            del self._entries[task.name]
        elif task.aligned:
            entry.due = now + task.interval - time.time() % task.interval + 0.01
        elif finished.error:
            entry.due = now + entry.retry_wait * random.uniform(0.5, 1)
        else:
            entry.due = max(worker.started + task.interval, now + min(task.interval, 1))

    def _should_log(self, problem: str) -> bool:
        """Return whether to log a problem. In a single pass, one that several tasks meet is logged once."""
        if not self.once:
            return True
        if any(problem.endswith(logged) or logged.endswith(problem) for logged in self._logged):
            return False
        self._logged.append(problem)
        return True

    def _note_failure(self, task: ScheduledTask, problem: str | ArchiverError) -> None:
        if task.tracked:
            with contextlib.suppress(StateError):  # the failure may be that the state's disk is full
                self.pipeline.state.note_failure(task.name, str(problem))
