"""The one loop that runs tasks, for the daemon, `run --once`, `backfill` and `verify`.

The tasks come in stages. `Loop.step` starts the turns that are due and handles the ended turns. The daemon steps
for ever, and a command steps until every task has had one turn.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from archiver.condor.bindings import bindings
from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.config.settings import matches_any, unmatched_globs
from archiver.core.errors import ArchiverError, ExitStatus, StoreError
from archiver.core.logs import log, warn_throttled
from archiver.core.times import DAY
from archiver.core.workers import WorkerTimeoutError
from archiver.daemon.scheduler import ScheduledTask, Scheduler, Stage, TaskQueue, TaskResult
from archiver.daemon.source_tasks import history_task
from archiver.daemon.upkeep_tasks import TEMPLATES_SOURCE
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.ingest.sources.history.query import History
from archiver.records.kinds import HISTORY_KINDS
from archiver.state.parked import PARKED
from archiver.state.source_id import SourceKind
from archiver.upkeep.site_settings import OtherSettingsError


class _Histories:
    """Keeps a task for each history of the daemons that the collectors list. A schedd in two pools is read once."""

    def __init__(
        self, config: Config, scheduler: Scheduler, make_task: Callable[[Config, Daemon, str], ScheduledTask]
    ) -> None:
        self.config, self.scheduler, self.make_task = config, scheduler, make_task
        self._known: dict[str, tuple[Daemon, float]] = {}
        self._schedds: set[str] = set()
        self._startd_names: set[str] = set()  # and the names of the startds' machines

    def __len__(self) -> int:
        return len(self._known)

    def update(self, daemons: list[Daemon]) -> None:
        now = time.monotonic()
        self._schedds.update(daemon.name for daemon in daemons if daemon.kind == "schedd")
        self._startd_names.update(name for daemon in daemons if daemon.kind == "startd" for name in daemon.names)
        for daemon in daemons:
            for kind in self._kinds(daemon):
                name = str(History(daemon, kind).source)
                known = self._known[name][0] if name in self._known else None
                # If two collectors list a daemon, use the ad with the later DaemonStartTime.
                moved = known and daemon != known and (daemon.pool == known.pool or daemon.started > known.started)
                if known is None or (moved and not self.scheduler.once):
                    self.scheduler.add(self.make_task(self.config, daemon, kind))
                    known = daemon
                self._known[name] = (known, now)
        for name in [name for name, (_, seen) in self._known.items() if now - seen > DAY]:
            self.scheduler.remove(name)
            del self._known[name]

    def unmatched(self) -> str | None:
        """Return a message if the collectors know nothing of a schedd or startd that was asked for."""
        history = self.config.history
        if history.enabled and not (self._schedds or self.config.schedd or history.startds):
            return "the collectors know no schedd. Check --pool; a collector that has just started needs a few minutes."
        messages = (
            _no_match("schedd", "--schedd", self.config.schedd, self._schedds),
            _no_match("startd", "history.startds", history.startds, self._startd_names),
        )
        return " ".join(filter(None, messages)) or None

    def _kinds(self, daemon: Daemon) -> list[str]:
        """Return the kinds of record to read from this daemon."""
        history = self.config.history
        if not self.config.in_shard(daemon.name):
            return []
        if daemon.kind == "startd":
            return (
                [SourceKind.STARTD.records] if any(matches_any(name, history.startds) for name in daemon.names) else []
            )
        if not self.config.wants_schedd(daemon.name):
            return []
        return [name for name, kind in HISTORY_KINDS.items() if history.is_on(kind.setting)]


def _no_match(kind: str, setting: str, globs: list[str], names: set[str]) -> str | None:
    unmatched = unmatched_globs(globs, names)
    if not unmatched:
        return None
    known = ", ".join(sorted(names)[:20]) or "none"
    return f"no {kind} matches {', '.join(unmatched)}. Check {setting}; the collectors know: {known}."


@dataclass
class Summary:
    """Adds up what a command has done."""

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
        elif task.source.kind.yields_jobs and result.is_offered:
            self.counts.add(result.counts)
            self.results_by_source[task.name] = result.value


class Loop:
    """Runs stages of tasks, and the task that `task_for_history` gives for each discovered history.

    With `once`, a stage starts when the previous stage has ended. Otherwise all stages start once the templates are
    installed, since an earlier document would give its index the wrong mapping.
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
        self.histories = _Histories(self.config, self.scheduler, task_for_history)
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
        bindings()  # a worker has now shown that HTCondor's configuration is sound, so workers can inherit the import
        self.histories.update(daemons)
        self._unheard_pools.discard(pool)
        if not self._unheard_pools and (problem := self.histories.unmatched()):
            (log.error if self.once else warn_throttled)(problem)
            self.summary.failures += 1
