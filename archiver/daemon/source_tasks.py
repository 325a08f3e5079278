"""The tasks that archive history."""

import contextlib
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from archiver.condor.collector import Daemon, find_daemons
from archiver.condor.ping import ping_collector, ping_daemon
from archiver.config import Config
from archiver.core.errors import StateError, StoreError, UsageError
from archiver.core.logs import log, warn_throttled
from archiver.core.workers import map_isolated
from archiver.daemon.scheduler import ScheduledTask, TaskQueue, TaskResult
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.ingest.pools import Ask, best_collectors, list_schedds
from archiver.ingest.sources.history.bookmarks import BookmarkedSync
from archiver.ingest.sources.history.query import BrokenToolError, History, NotOfferedError
from archiver.ingest.sources.history.reader import HistoryReader
from archiver.ingest.sources.history.sync import HistorySync, NeedsCatchUpError
from archiver.ingest.sources.history.tears import note_crashes
from archiver.ingest.sources.history.transfers import TransferReader
from archiver.ingest.sources.per_job import PerJobDirectory
from archiver.ingest.sources.per_job_watch import Watch
from archiver.records.document import DocumentKey
from archiver.records.transfers.model import TRANSFERS
from archiver.state.backoff import Querier
from archiver.state.keys import crashes
from archiver.state.source_id import SourceId, SourceKind
from archiver.store import lookup
from archiver.store.query import term
from archiver.store.searches import first_and_last_time

_POLL_SECONDS = 0.5
_SPARE_SECONDS = 10  # for a pool's other collectors, once one has answered
_PER_JOB_TURN_SECONDS = 60


def compare_with_archive(pipeline: Pipeline, keys: Sequence[DocumentKey]) -> lookup.Differences:
    """Compare records with the archive, apart from the expired records."""
    return lookup.compare(pipeline.client, [key for key in keys if not pipeline.admission.expiry.is_expired(key)])


def _keys_to_write(pipeline: Pipeline, keys: Sequence[DocumentKey]) -> Sequence[DocumentKey]:
    """Return the records that are not known to be stored once, or parked. Writing repairs a doubled record."""
    try:
        differences = compare_with_archive(pipeline, keys)
    except lookup.CannotReadError:
        warn_throttled("this user may not read the archive, so the whole history is sent again")
        return keys
    return pipeline.state.parked.not_parked(
        pipeline.config.archive_id, [*differences.missing, *differences.doubled, *differences.unreadable]
    )


def _in_closed_months(pipeline: Pipeline, keys: Sequence[DocumentKey]) -> Sequence[DocumentKey]:
    try:
        return compare_with_archive(pipeline, keys).unreadable
    except lookup.CannotReadError:
        return []


def _last_archived(pipeline: Pipeline, source: str, kind: str) -> int:
    """Return the end of the source's newest archived record, or 0 if there is none or this user may not search."""
    try:
        times = first_and_last_time(pipeline.open_archive().for_hints(), kind, term("archived.source", source))
    except (StoreError, UsageError):
        return 0
    return times[1] if times else 0


def history_sync(pipeline: Pipeline, daemon: Daemon, kind: str, *, use_tool: bool = True) -> HistorySync:
    settings = pipeline.config.history.model_copy(update={} if use_tool else {"use_tool": False})
    reader, make_sync = HistoryReader(daemon, kind, settings), HistorySync
    if kind == TRANSFERS:
        reader = TransferReader(daemon, kind, settings, user_attributes=pipeline.config.records.user_attributes)
        make_sync = BookmarkedSync
    missing, unreadable = partial(_keys_to_write, pipeline), partial(_in_closed_months, pipeline)
    last_archived = partial(_last_archived, pipeline, reader.name, kind)
    return make_sync(reader, pipeline.state, pipeline.config.archive_id, missing, unreadable, last_archived)


def history_task(config: Config, daemon: Daemon, kind: str) -> ScheduledTask:
    def follow(pipeline: Pipeline, queue: TaskQueue, sync: HistorySync) -> TaskResult:
        verify_interval = config.history.verify_interval
        compare_all = 0 < verify_interval < time.time() - (pipeline.state.verified_at(sync.name) or 0)
        try:
            archive_all = pipeline.archive_all if queue is TaskQueue.QUICK else pipeline.archive_all_in_parallel
            counts = archive_all(sync.name, sync.follow(quick=queue is TaskQueue.QUICK, compare_all=compare_all))
            if sync.has_more:
                counts.add(archive_all(sync.name, sync.follow()))
        except NeedsCatchUpError:
            return TaskResult(needs_catch_up=True)
        _log_counts(counts)
        is_warned_of = source.kind.reads_epochs and config.history.enabled  # by the source of the schedd's jobs
        return TaskResult(counts, gaps_found=sync.gaps_found, warnings=[] if is_warned_of else sync.warnings())

    def run(pipeline: Pipeline, queue: TaskQueue) -> TaskResult:
        first = history_sync(pipeline, daemon, kind)
        try:
            return follow(pipeline, queue, first)
        except NotOfferedError:
            pipeline.state.save(crashes(source=source), None)  # no record was being written, so none is torn
            raise
        except BrokenToolError as error:
            # A quick turn lists through the bindings, so only its fetch can show that the tool is broken.
            result = follow(pipeline, queue, history_sync(pipeline, daemon, kind, use_tool=False))
            error.log_fallback()
            result.gaps_found += first.gaps_found
            return result

    source = History(daemon, kind).source
    return ScheduledTask(
        source,
        run,
        config.interval,
        config.history.timeout,
        TaskQueue.QUICK,
        daemon_started=daemon.started,
        probe=partial(ping_daemon, daemon),
    )


def per_job_task(config: Config, directory: Path, *, once: bool) -> ScheduledTask:
    watch = Watch(directory, use_inotify=not once)

    def run(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
        with watch.in_use():
            source = PerJobDirectory(watch, config.per_job, pipeline.state, pipeline.config.archive_id, config.encoding)
            started = time.time()
            counts = pipeline.archive_all(source.name, source.batches())
            if not once:
                counts.add(_keep_polling(pipeline, source, started))
            _log_counts(counts)
            return TaskResult(counts, source.problems, warnings=source.warnings)

    return ScheduledTask(SourceId(SourceKind.PER_JOB, str(directory)), run, _POLL_SECONDS, config.history.timeout)


def _keep_polling(pipeline: Pipeline, source: PerJobDirectory, as_of: float) -> Counts:
    """Poll until the turn ends. The turn ends early when another program is found, so that `status` says so."""
    if not source.problems:
        pipeline.state.note_success(source.name, as_of, pipeline.state.warnings(source.name))
    counts, end = Counts(), time.monotonic() + _PER_JOB_TURN_SECONDS
    while time.monotonic() < end and not source.found_another_program:
        time.sleep(_POLL_SECONDS)
        counts.add(pipeline.archive_all(source.name, source.poll()))
    return counts


def _log_counts(counts: Counts) -> None:
    if counts.read or counts.parked:
        log.info("archived", **counts.summary())


def discovery_task(config: Config, pool: str, *, tracked: bool = False) -> ScheduledTask:
    """Return a task whose value is the daemons that the pool's best collector lists."""
    interval, timeout = min(config.interval, 60), config.history.timeout

    def run(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
        ask: Ask = partial(
            map_isolated, list_schedds, heartbeat_timeout=timeout, workers=config.workers, grace=_SPARE_SECONDS
        )
        if tracked and "," in pool:  # the task's own back-off does not start while a spare answers
            querier = Querier(
                pipeline.state, "pool", interval, timeout, config.workers, for_snapshot=False, grace=_SPARE_SECONDS
            )
            ask = partial(querier.ask_each, "collector", list_schedds)
        collectors, errors = best_collectors([pool], ask)
        if errors:
            raise errors[pool]
        best = collectors[pool]
        startds = find_daemons(best.address, "startd") if config.history.startds else []
        with contextlib.suppress(StateError):  # `verify` needs no state
            note_crashes(config, pipeline.state, best.address)
        return TaskResult(value=[daemon._replace(pool=pool) for daemon in best.schedds + startds])

    source, probe = SourceId(SourceKind.POOL, pool), partial(ping_collector, pool)
    return ScheduledTask(source, run, interval, timeout, tracked=tracked, probe=probe)
