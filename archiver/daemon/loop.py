"""The one loop that runs tasks, for the daemon, `run --once`, `backfill` and `verify`.

The tasks come in stages. `Loop.step` starts the turns that are due and handles those that have ended. The daemon calls
it for ever, and the commands call it until every task has had one turn.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from archiver.condor.bindings import bindings
from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.core.errors import ArchiverError, ExitStatus, StoreError
from archiver.core.logs import log, warn_throttled
from archiver.core.workers import WorkerTimeoutError
from archiver.daemon.discovery import HistorySources
from archiver.daemon.scheduler import Scheduler
from archiver.daemon.source_tasks import history_task
from archiver.daemon.tasks import ScheduledTask, Stage, TaskQueue, TaskResult
from archiver.daemon.upkeep_tasks import TEMPLATES_SOURCE
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.state.parked import PARKED
from archiver.state.source_id import SourceKind
from archiver.upkeep.site_settings import OtherSettingsError


@dataclass
class Summary:
    """What a command has done."""

    counts: Counts = field(default_factory=Counts)
    failures: int = 0
    server_failed: bool = False
    gaps_found: int = 0
    files_failed: int = 0
    needs_attention: bool = False
    results_by_source: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> ExitStatus:
        if self.failures or self.counts.parked:
            return ExitStatus.UNFINISHED
        if self.counts.refused or self.gaps_found or self.files_failed or self.needs_attention:
            return ExitStatus.ATTENTION
        return ExitStatus.DONE

    def add(self, task: ScheduledTask, result: TaskResult, error: ArchiverError | None) -> None:
        self.failures += bool(result.problems)
        self.gaps_found += result.gaps_found
        if error:
            self.server_failed |= isinstance(error, StoreError) and task.source.kind is not SourceKind.ARCHIVE
        elif task.source == PARKED:
            self.counts.parked = 0  # the result counts all that are still parked
            self.counts.add(result.counts)
        elif task.source.kind.yields_jobs:
            self.counts.add(result.counts)
            self.results_by_source[task.name] = result.value


class Loop:
    """Runs stages of tasks, and the task that `task_for_history` gives for each history that they discover.

    With `once`, a stage starts when the one before it has ended. Otherwise all stages start once the templates are
    installed, since a document that came before them would give its index the wrong mapping.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        stages: Sequence[Stage],
        *,
        once: bool,
        task_for_history: Callable[[Config, Daemon, str], ScheduledTask] = history_task,
        summary: Summary | None = None,
    ) -> None:
        self.config, self.once, self.summary = pipeline.config, once, summary or Summary()
        self.scheduler = Scheduler(pipeline, once=once)
        self.histories = HistorySources(self.config, self.scheduler, task_for_history)
        self._stages = deque(stages)
        self._unheard_pools = set(self.config.pool)
        self._logged: list[str] = []

    def step(self, wake_on: Sequence[Any] = ()) -> bool:
        """Work for up to a second, or until one of `wake_on` can be read. Return False if there is no work left."""
        while self.scheduler.is_idle:
            if self.summary.server_failed or not self._stages:
                return False
            self.scheduler.add(*self._stages.popleft())
        for task, result, error in self.scheduler.tick(wake_on):
            is_setup = task.source == TEMPLATES_SOURCE
            if error and is_setup and (self.once or isinstance(error, OtherSettingsError)):
                raise error
            for problem in result.problems:
                # Every source's timeout has the same message, and none is a repeat of another.
                if isinstance(error, WorkerTimeoutError) or not self._is_repeat(problem):
                    log.error(problem, source=task.name)
            if self.once:
                self.summary.add(task, result, error)
                if isinstance(error, StoreError) and task.queue is not TaskQueue.UNLIMITED:
                    return False  # the server is down, so each remaining source would only time out too
            elif is_setup and not error:
                while self._stages:
                    self.scheduler.add(*self._stages.popleft())
            if task.source.kind is SourceKind.POOL and not error:
                self._add_histories(task.source.name, result.value)
        return True

    def run_to_end(self, after_step: Callable[[], None] = lambda: None) -> Summary:
        try:
            while self.step():
                after_step()
        finally:
            self.scheduler.stop()
        return self.summary

    def _is_repeat(self, problem: str) -> bool:
        """Return whether another task of this command has met the same problem. The daemon logs every problem."""
        if any(problem.endswith(logged) or logged.endswith(problem) for logged in self._logged):
            return True
        if self.once:
            self._logged.append(problem)
        return False

    def _add_histories(self, pool: str, daemons: list[Daemon]) -> None:
        bindings()  # a worker has now shown that HTCondor's configuration is sound, so the others can inherit this
        self.histories.update(daemons)
        self._unheard_pools.discard(pool)
        if not self._unheard_pools and (problem := self.histories.unmatched()):
            (log.error if self.once else warn_throttled)(problem)
            self.summary.failures += 1
