"""Defines a task, which is a unit of the daemon's work. Each turn of a task runs in a freshly forked worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from archiver.ingest.pipeline import Counts, Pipeline
from archiver.state.source_id import SourceId


class TaskQueue(Enum):
    """Tasks wait only for other tasks in the same queue."""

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
    value: Any = None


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
    daemon_started: int = 0  # the `DaemonStartTime` of the HTCondor daemon that the task queries

    @property
    def name(self) -> str:
        return str(self.source)


Stage = list[ScheduledTask]  # tasks that start together
