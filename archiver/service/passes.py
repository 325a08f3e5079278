"""What the daemon, `run --once`, `backfill` and `verify` share: a pipeline, and tasks run against it."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archiver.config import Config
from archiver.conversion import Converter
from archiver.errors import ExitStatus, StateError, StoreError
from archiver.logs import log
from archiver.pipeline import Pipeline, Tally
from archiver.service.discovery import POOL, Roster
from archiver.service.scheduler import Scheduler
from archiver.service.tasks import Lane, Task
from archiver.sources.pool import Daemon, bindings
from archiver.state import State
from archiver.store.connection import Connection
from archiver.workers import tune_memory


def open_pipeline(
    config: Config, *, patience: float | None = None, since: int = 0, until: int | None = None
) -> Pipeline:
    """Raises `UsageError` for whatever in the configuration cannot work."""
    converter = Converter(config, since=since, until=until)
    if converter.hooks:
        converter.hooks.check()
    pipeline = Pipeline(converter, Connection(config, patience), State(config.state_dir))
    tune_memory()
    return pipeline


@contextlib.contextmanager
def with_usable_state(config: Config) -> Iterator[Config]:
    """For work that needs none of the daemon's state, and may be run by a user who cannot write it."""
    try:
        State(config.state_dir).database.check_writable()
        spare = None
    except StateError as error:
        spare = State(Path(tempfile.mkdtemp(prefix="condor-archiver-state-")))
        log.warning("going on without the state directory, so this cannot resume or close a gap", cause=str(error))
    try:
        yield config.model_copy(update={"state_dir": spare.directory}) if spare else config
    finally:
        if spare and (spare.dead_letters.count_by_source() or spare.gaps.open()):
            log.warning("the dead letters and gaps are kept elsewhere", remedy=f"Give --state-dir {spare.directory}")
        elif spare:
            shutil.rmtree(spare.directory, ignore_errors=True)


@dataclass
class Summary:
    tally: Tally = field(default_factory=Tally)
    failures: int = 0
    server_failed: bool = False
    gaps_found: int = 0
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def status(self) -> ExitStatus:
        if self.failures:
            return ExitStatus.UNFINISHED
        return ExitStatus.ATTENTION if self.tally.refused or self.gaps_found else ExitStatus.DONE


def note_pool(roster: Roster, daemons: list[Daemon]) -> None:
    # A worker has now shown that HTCondor's configuration is sound, so the others can inherit the import.
    bindings()
    roster.update(daemons)


def run_once(
    pipeline: Pipeline,
    tasks: Sequence[Task],
    make_task: Callable[[Daemon, str], Task],
    on_turn: Callable[[Summary], None] = lambda _: None,
) -> Summary:
    """One pass of each task, and of the task made for each history that a discovery task among them finds."""
    scheduler, summary = Scheduler(pipeline, once=True), Summary()
    roster = Roster(pipeline.config, scheduler, make_task)
    pools_left = sum(task.name.startswith(POOL) for task in tasks)
    for task in tasks:
        scheduler.add(task)
    try:
        while not scheduler.is_idle:
            for task, (report, error) in scheduler.turn():
                summary.failures += bool(error or report.problems)
                summary.server_failed |= isinstance(error, StoreError)
                if isinstance(error, StoreError) and task.lane is not Lane.FREE:
                    return summary  # the sources that still wait would each give up in turn
                if error:
                    continue
                summary.gaps_found += report.gaps_found
                if task.name.startswith(POOL):
                    note_pool(roster, report.value)
                    pools_left -= 1
                    if not pools_left and (problem := roster.unmatched()):
                        log.error(problem)
                        summary.failures += 1
                elif task.name.partition(":")[0] in ("schedd", "epochs", "startd", "per-job"):
                    summary.tally.add(report.tally)
                    summary.values[task.name] = report.value
            on_turn(summary)
    finally:
        scheduler.stop()
    return summary
