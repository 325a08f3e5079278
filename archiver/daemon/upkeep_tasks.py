"""The tasks that look after the archive. `status` shows such a task only while it fails or warns."""

import math
import time
from functools import partial

from archiver.config import Config
from archiver.config.recorded import EXPIRING
from archiver.core.errors import IncompleteError
from archiver.core.logs import log
from archiver.core.times import DAY, HOUR
from archiver.daemon.scheduler import ScheduledTask, Stage, TaskQueue, TaskResult
from archiver.ingest.pipeline import Pipeline
from archiver.state.parked import PARKED
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.indices import refresh
from archiver.store.shared_documents import read_recorded
from archiver.store.templates import install_templates
from archiver.upkeep.ledger import update_ledger
from archiver.upkeep.migration import migrate
from archiver.upkeep.retention import apply_retention
from archiver.upkeep.retrying import delete_archived_dead_letters, retry_parked
from archiver.upkeep.roll_up import roll_up
from archiver.upkeep.site_settings import disagreement, record_daemon_settings
from archiver.upkeep.transfer_links import link_transfers
from archiver.upkeep.unfinished import drop_unseen

TEMPLATES_SOURCE = SourceId(SourceKind.ARCHIVE, "templates")
RETENTION = SourceId(SourceKind.ARCHIVE, "retention")
TRANSFER_LINKS = SourceId(SourceKind.ARCHIVE, "transfer-links")
MIGRATION = SourceId(SourceKind.ARCHIVE, "migration")
LEDGER_SOURCE = SourceId(SourceKind.ARCHIVE, "ledger")
_FORGET_SOURCES_AFTER = 7 * DAY
_MAX_PARKED_INTERVAL = 30
_LEDGER_QUICK_SECONDS, _LEDGER_REST_FACTOR, _LEDGER_LONGEST_REST = 3, 60, 30 * 60
_LINKS_QUICK_SECONDS, _LINKS_REST_FACTOR, _LINKS_LONGEST_REST = 0.5, 200, 15 * 60  # the first is CPU time
_UPKEEP_SECONDS_FROM_CRON = 240  # the next `run --once` cannot archive until this one has ended


def templates_task(config: Config, *, force: bool = False) -> ScheduledTask:
    def run(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
        outcomes = install_templates(pipeline.client, pipeline.config)
        if changed := [kind for kind, outcome in outcomes.items() if outcome in ("installed", "updated")]:
            log.info("installed index templates", kinds=", ".join(changed))
        record_daemon_settings(pipeline, force=force)
        return TaskResult()

    return ScheduledTask(TEMPLATES_SOURCE, run, HOUR, config.history.timeout)


def closing_stages(config: Config, *, once: bool, from_cron: bool = False) -> list[Stage]:
    """Return the tasks that follow the archiving. A command also makes its work searchable before it ends.

    `status` lists these tasks only for the daemon, since a command reports their problems itself.
    """
    task = partial(ScheduledTask, heartbeat_timeout=config.history.timeout, tracked=not once)
    parked = task(PARKED, _retry_parked, min(config.interval, _MAX_PARKED_INTERVAL))
    interval = config.interval if config.history.is_on("transfers") else HOUR  # a backfill may have brought some
    links = task(TRANSFER_LINKS, _link_and_refresh if once else _link, interval, retry_timeout=config.give_up_after)
    update = partial(_update_ledger, seconds=_UPKEEP_SECONDS_FROM_CRON if from_cron else math.inf, once=once)
    ledger = task(LEDGER_SOURCE, update, config.interval, retry_timeout=config.give_up_after)
    return [[parked], [links], [ledger] if config.is_first_shard or once else []]


def _update_ledger(pipeline: Pipeline, _queue: TaskQueue, *, seconds: float, once: bool) -> TaskResult:
    """Update the ledger. On a busy pool, rest long enough afterwards that this takes a small share of the time."""
    started = time.monotonic()
    warnings = drop_unseen(pipeline) + update_ledger(pipeline, seconds, refresh_first=once)
    rest = _LEDGER_REST_FACTOR * (time.monotonic() - started - _LEDGER_QUICK_SECONDS)
    return TaskResult(warnings=warnings, pause=min(rest, _LEDGER_LONGEST_REST))


def _retry_parked(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    counts, problems = retry_parked(pipeline)
    if counts.read:
        log.info("archived parked records", **counts.summary())
    if not problems and pipeline.state.parked.size:  # a command also clears what a daemon has reported
        pipeline.state.forget_source(str(PARKED))
    return TaskResult(counts, problems)


def _link(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    """Link transfers. Each turn also reads those of the running jobs, so on a busy pool the task rests afterwards."""
    started = time.process_time()
    link_transfers(pipeline)
    rest = _LINKS_REST_FACTOR * (time.process_time() - started - _LINKS_QUICK_SECONDS)
    return TaskResult(pause=min(rest, _LINKS_LONGEST_REST))


def _link_and_refresh(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    result = TaskResult()
    try:
        link_transfers(pipeline, refresh_first=True)
    except IncompleteError as error:
        result.problems.append(f"cannot link transfers to their jobs: {error}")
    refresh(pipeline.client)
    delete_archived_dead_letters(pipeline)
    return result


def migration_task(config: Config, *, once: bool) -> ScheduledTask:
    def run(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
        migration = migrate(pipeline, _UPKEEP_SECONDS_FROM_CRON if once else math.inf)
        if migration.documents:
            log.info("migrated documents of an older schema", documents=migration.documents)
        return TaskResult(warnings=[f"cannot migrate all documents: {cause}" for cause in migration.obstacles])

    return ScheduledTask(MIGRATION, run, HOUR, config.history.timeout, retry_timeout=config.give_up_after)


def retention_task(config: Config, *, once: bool) -> ScheduledTask:
    def run(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
        for source in pipeline.state.sources():
            if source.last_attempt and abs(time.time() - source.last_attempt) > _FORGET_SOURCES_AFTER:
                pipeline.state.forget_source(source.name)
        recorded = read_recorded(pipeline.client)
        seconds = _UPKEEP_SECONDS_FROM_CRON if once else math.inf
        if disagreement(config, recorded, EXPIRING):  # the archiver that recorded its retention does the deleting
            rolled_up = roll_up(pipeline, seconds)
        else:
            delete_archived_dead_letters(pipeline)
            _, rolled_up = apply_retention(pipeline, seconds)
        rolled_up.warnings += filter(None, [disagreement(config, recorded)])
        return TaskResult(problems=rolled_up.problems, warnings=rolled_up.warnings)

    return ScheduledTask(RETENTION, run, HOUR, config.history.timeout, retry_timeout=config.give_up_after)
