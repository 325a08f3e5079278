"""What the daemon, `run --once`, `backfill` and `verify` share: a pipeline, and tasks run against it."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archiver.condor.bindings import bindings
from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.core.errors import ExitStatus, IncompleteError, StateError, StoreError
from archiver.core.logs import log
from archiver.core.times import ALL_TIME, TimeRange
from archiver.core.workers import tune_memory
from archiver.daemon.discovery import HistorySources
from archiver.daemon.scheduler import Scheduler
from archiver.daemon.tasks import ScheduledTask, TaskQueue
from archiver.ingest.conversion import Converter
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.state import State
from archiver.state.parked import PARKED
from archiver.state.source_id import SourceKind
from archiver.store.client import Client
from archiver.store.indices import refresh
from archiver.upkeep.retrying import delete_archived_dead_letters, retry_parked
from archiver.upkeep.transfer_links import link_transfers


def open_pipeline(
    config: Config, *, retry_timeout: float | None = None, times: TimeRange = ALL_TIME, owns_state: bool = False
) -> Pipeline:
    """Build the pipeline. Raise `UsageError` for whatever in the configuration cannot work."""
    state = State(config.state_dir, owns=owns_state)
    with contextlib.suppress(StateError):  # `verify` needs no state
        config = config.with_archive_id(state.archive_id(config.index_prefix, config.node_urls, config.archive_id))
    converter = Converter(config, times=times)
    if converter.hooks:
        converter.hooks.check()
    pipeline = Pipeline(converter, Client(config, retry_timeout), state)
    tune_memory()
    return pipeline


@contextlib.contextmanager
def with_usable_state(config: Config) -> Iterator[Config]:
    """Yield the configuration, with a temporary state directory if this user cannot write the real one."""
    try:
        State(config.state_dir).database.check()
        State(config.state_dir).database.check_writable()
        temporary_state = None
    except StateError as error:
        temporary_state = State(Path(tempfile.mkdtemp(prefix="condor-archiver-state-")))
        log.warning("going on without the state directory, so this cannot resume or close a gap", cause=str(error))
    try:
        yield config.model_copy(update={"state_dir": temporary_state.directory}) if temporary_state else config
    finally:
        if temporary_state and (
            temporary_state.dead_letters.count_by_source()
            or temporary_state.gaps.open()
            or temporary_state.parked.waiting()
        ):
            log.warning(
                "dead letters, parked records and gaps are kept elsewhere",
                remedy=f"Give --state-dir {temporary_state.directory}",
            )
        elif temporary_state:
            shutil.rmtree(temporary_state.directory, ignore_errors=True)


@dataclass
class Summary:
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


def finish(pipeline: Pipeline, summary: Summary) -> None:
    """End a single pass: try parked records, link transfers, make all searchable, and delete needless dead letters."""
    if summary.server_failed:
        return
    counts, problems = retry_parked(pipeline)
    summary.counts.parked = 0
    summary.counts.add(counts)
    for problem in problems:
        log.error(problem)
    summary.failures += bool(problems)
    if not problems and pipeline.state.parked.size:
        pipeline.state.forget_source(str(PARKED))
    try:
        link_transfers(pipeline, refresh_first=True)
    except IncompleteError as error:
        log.error(f"cannot link transfers to their jobs: {error}")
        summary.failures += 1
    refresh(pipeline.client)
    delete_archived_dead_letters(pipeline)


def update_histories(histories: HistorySources, daemons: list[Daemon]) -> None:
    # A worker has now shown that HTCondor's configuration is sound, so the others can inherit the import.
    bindings()
    histories.update(daemons)


def run_tasks_once(
    pipeline: Pipeline,
    tasks: Sequence[ScheduledTask],
    make_task: Callable[[Daemon, str], ScheduledTask],
    on_tick: Callable[[Summary], None] = lambda _: None,
) -> Summary:
    """Run each task once, and also the task that `make_task` gives for each history that they discover."""
    scheduler, summary = Scheduler(pipeline, once=True), Summary()
    histories = HistorySources(pipeline.config, scheduler, make_task)
    pools_left = sum(task.source.kind is SourceKind.POOL for task in tasks)
    for task in tasks:
        scheduler.add(task)
    try:
        while not scheduler.is_idle:
            for task, (report, error) in scheduler.tick():
                summary.failures += bool(error or report.problems)
                summary.server_failed |= isinstance(error, StoreError) and task.source.kind is not SourceKind.ARCHIVE
                if isinstance(error, StoreError) and task.queue is not TaskQueue.UNLIMITED:
                    return summary  # the server is down, so each remaining source would only time out too
                if error:
                    continue
                summary.gaps_found += report.gaps_found
                if task.source.kind is SourceKind.POOL:
                    update_histories(histories, report.value)
                    pools_left -= 1
                    if not pools_left and (problem := histories.unmatched()):
                        log.error(problem)
                        summary.failures += 1
                elif task.source.kind.yields_jobs:
                    summary.counts.add(report.counts)
                    summary.results_by_source[task.name] = report.value
            on_tick(summary)
    finally:
        scheduler.stop()
    return summary
