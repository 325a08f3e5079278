"""Starting tasks in workers when they are due, killing them at their deadline, and backing off when they fail."""

import contextlib
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import structlog

from archiver.errors import ArchiverError, StateError
from archiver.logs import log
from archiver.pipeline import Pipeline
from archiver.service.tasks import Lane, Report, Task
from archiver.workers import Finished, Worker, WorkerTimeoutError

LONGEST_BACK_OFF = 300
_MOST_DEADLINE_DOUBLINGS = 3


@dataclass
class _Slot:
    task: Task
    lane: Lane
    due: float = 0
    worker: Worker | None = None
    failures: int = 0
    timeouts: int = 0
    trouble: str | None = None


class Scheduler:
    """With `once`, each task has one pass and is then forgotten."""

    def __init__(self, pipeline: Pipeline, *, once: bool) -> None:
        self.pipeline, self.once = pipeline, once
        self._slots: dict[str, _Slot] = {}
        self._logged: list[str] = []

    @property
    def is_idle(self) -> bool:
        return not self._slots

    def add(self, task: Task) -> None:
        """A task of the same name is replaced, and is due at once if it was failing."""
        slot = self._slots.setdefault(task.name, _Slot(task, task.lane))
        slot.task = task
        if slot.failures:
            slot.due = slot.failures = 0

    def remove(self, name: str) -> None:
        if (slot := self._slots.pop(name, None)) and slot.worker:
            slot.worker.kill()
            slot.worker = None  # `turn` may be part-way through its list

    def stop(self) -> None:
        """Killing a worker is always safe: what it had not finished is done again."""
        for name in list(self._slots):
            self.remove(name)

    def turn(self, wake_on: Sequence[Any] = ()) -> Iterator[tuple[Task, Finished]]:
        """Start what is due, wait up to a second, and yield what has finished."""
        self._start_due()
        now = time.monotonic()
        running = [slot for slot in self._slots.values() if slot.worker]
        next_due = min((slot.due - now for slot in self._slots.values() if slot.due > now), default=1)
        wait([*wake_on, *(slot.worker.connection for slot in running if slot.worker)], min(next_due, 1))
        for slot in running:
            if slot.worker and (finished := self._poll(slot, slot.worker)):
                slot.worker.kill()
                started, slot.worker, slot.trouble = slot.worker.started, None, None
                if finished.value and finished.value.needs_catch_up:
                    slot.lane = Lane.CATCH_UP
                    continue
                self._reschedule(slot, finished, started)
                yield slot.task, finished

    def _poll(self, slot: _Slot, worker: Worker) -> Finished | None:
        # A history that is long and not hung must get through in the end.
        finished = worker.poll(slot.task.deadline * 2 ** min(slot.timeouts, _MOST_DEADLINE_DOUBLINGS))
        if not finished and worker.trouble and worker.trouble != slot.trouble:
            slot.trouble = worker.trouble
            self._note_failure(slot.task, worker.trouble)
        return finished

    def _start_due(self) -> None:
        now = time.monotonic()
        for slot in sorted(self._slots.values(), key=lambda slot: slot.due):
            if slot.worker is None and slot.due <= now and self._has_room(slot.lane):
                try:
                    slot.worker = Worker(lambda _, slot=slot: self._run(slot.task, slot.lane))  # type: ignore[misc]
                except OSError as error:
                    log.error("cannot start a worker", cause=error.strerror, remedy="Check the machine's free memory.")
                    slot.due = now + 5

    def _has_room(self, lane: Lane) -> bool:
        busy = sum(slot.lane is lane and bool(slot.worker and not slot.worker.stalled) for slot in self._slots.values())
        return lane is Lane.FREE or busy < self.pipeline.config.workers

    def _run(self, task: Task, lane: Lane) -> Report:
        structlog.contextvars.bind_contextvars(source=task.name)
        if task.patience is not None and not self.once:
            self.pipeline.connection.patience = task.patience
        started = time.time()
        report = task.run(self.pipeline, lane)
        if task.tracked and not report.needs_catch_up and not report.problems:
            self.pipeline.state.note_success(task.name, started)
        return report

    def _reschedule(self, slot: _Slot, finished: Finished, started: float) -> None:
        task, now = slot.task, time.monotonic()
        problems = [str(finished.error)] if finished.error else finished.value.problems
        for problem in problems:
            # A timeout's words are the same for every source.
            if isinstance(finished.error, WorkerTimeoutError) or self._is_news(problem):
                log.error(problem, source=task.name)
        if problems:
            self._note_failure(task, "; ".join(problems))
        slot.failures = slot.failures + 1 if finished.error else 0
        if isinstance(finished.error, WorkerTimeoutError):
            slot.timeouts += 1
        elif slot.lane is Lane.CATCH_UP or task.lane is not Lane.QUICK:
            slot.timeouts = 0
        slot.lane = task.lane
        if self.once:
            del self._slots[task.name]
        elif task.aligned:
            slot.due = now + task.interval - time.time() % task.interval + 0.01
        elif finished.error:
            pause = min(min(task.interval, 5) * 2 ** min(slot.failures, 20), LONGEST_BACK_OFF)
            slot.due = now + pause * random.uniform(0.5, 1)
        else:
            slot.due = max(started + task.interval, now + min(task.interval, 1))

    def _is_news(self, problem: str) -> bool:
        """In a single pass, a cause that several tasks meet is told once."""
        if not self.once:
            return True
        if any(problem.endswith(told) or told.endswith(problem) for told in self._logged):
            return False
        self._logged.append(problem)
        return True

    def _note_failure(self, task: Task, problem: str | ArchiverError) -> None:
        if task.tracked:
            with contextlib.suppress(StateError):  # the failure may be that the state's disk is full
                self.pipeline.state.note_failure(task.name, str(problem))
