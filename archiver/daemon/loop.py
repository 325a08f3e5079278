"""What the daemon, `run --once`, `backfill` and `verify` share: a pipeline, and tasks run against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from archiver.condor.bindings import bindings
from archiver.condor.collector import Daemon
from archiver.core.errors import ExitStatus, IncompleteError, StoreError
from archiver.core.logs import log
from archiver.daemon.discovery import HistorySources
from archiver.daemon.scheduler import Scheduler
from archiver.daemon.tasks import ScheduledTask, TaskQueue
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.state.parked import PARKED
from archiver.state.source_id import SourceKind
from archiver.store.indices import refresh
from archiver.upkeep.retrying import delete_archived_dead_letters, retry_parked
from archiver.upkeep.transfer_links import link_transfers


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
