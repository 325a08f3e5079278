"""The tasks that sample the pools, follow shadow logs and record the archiver's own health."""

import socket
import time
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from archiver.config.settings import Access, Config
from archiver.core.times import HOUR
from archiver.daemon.tasks import ScheduledTask, TaskQueue, TaskResult
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.ingest.sampling.factories import _download
from archiver.ingest.sampling.health import health_rows
from archiver.ingest.sampling.sample import Sample
from archiver.ingest.sampling.sampler import Sampler, document_batches
from archiver.ingest.sampling.shadow_log import ShadowLog
from archiver.ingest.sampling.sharing import SHARED_SAMPLES, SharedPass, sampler_id
from archiver.records.document import Document, snapshot_document
from archiver.records.snapshots.health import Health
from archiver.records.snapshots.model import PASS
from archiver.records.snapshots.rows import documents
from archiver.state import keys
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.latest_aliases import move_now_aliases
from archiver.store.shared_document import Body, RefusedError, change_document

_POOL, _HEALTH = SourceId(SourceKind.SNAPSHOTS, "pool"), SourceId(SourceKind.SNAPSHOTS, "health")
POOL_TASK, HEALTH_TASK = str(_POOL), str(_HEALTH)
_SHADOW_LOG_INTERVAL = 30  # at most: by default, a log is gone after two rotations
_RUNS_REMEMBERED = 6


def snapshot_tasks(config: Config, *, once: bool) -> list[ScheduledTask]:
    settings = config.snapshots
    heartbeat_timeout = settings.timeout + 30  # the workers that it starts are timed out first
    # A sample that cannot be stored gives way to the next.
    sampling = partial(
        ScheduledTask,
        interval=settings.interval,
        heartbeat_timeout=heartbeat_timeout,
        retry_timeout=settings.interval,
        aligned=True,
    )
    has_pool = bool(config.pool or settings.factory_pools or settings.factory_urls)
    tasks = [
        ScheduledTask(
            SourceId(SourceKind.SHADOW_LOG, schedd),
            partial(_follow, schedd, path),
            min(config.interval, _SHADOW_LOG_INTERVAL),
            heartbeat_timeout,
        )
        for schedd, path in settings.shadow_logs.items()
    ]
    if has_pool and settings.enabled and config.is_first_shard:
        tasks.append(sampling(_POOL, partial(_sample, once)))
    if has_pool or config.per_job_dir or settings.shadow_logs:
        tasks.append(sampling(_HEALTH, partial(_record_health, once)))
    return tasks


def pass_time(now: float, interval: float, last: int, *, once: bool) -> int | None:
    """Return the time of the sample to take now, or None if the `last` one was taken for the same tick."""
    if once:
        return last + 1 if int(now) == last else int(now)
    scheduled = int((now + min(interval / 10, 1)) // interval * interval)  # a timer may fire a little early
    return None if scheduled == last else scheduled


def _begin_pass(pipeline: Pipeline, task: str, *, once: bool) -> int | None:
    key = keys.last_pass(archive=pipeline.config.archive_id, source=task)
    last = pipeline.state.get(key) or 0
    if (at := pass_time(time.time(), pipeline.config.snapshots.interval, last, once=once)) is not None:
        pipeline.state.save(key, at)
    return at


def seconds_covered(runs: Sequence[int], interval: float) -> float:
    """Return the time that the last of these runs of `run --once` stands for: that since the run before it.

    It is at most the usual time between runs, so that a run after an outage does not stand for the outage.
    """
    # Cron starts a run on the minute, and its sample follows some seconds later.
    gaps = [(later // 60 - earlier // 60) * 60 or later - earlier for earlier, later in pairwise(runs)]
    usual = median_low([gap for gap in gaps if 0 < gap <= HOUR] or [interval])
    return min(gaps[-1], usual) if gaps and gaps[-1] > 0 else usual


def _note_run(pipeline: Pipeline, at: int) -> list[int]:
    """Add a run to the times of the latest ones with these settings, and return them."""
    key = keys.cron_passes(archive=pipeline.config.archive_id, sampler=sampler_id(pipeline.config))
    runs = [*(pipeline.state.get(key) or ()), at][-_RUNS_REMEMBERED:]
    pipeline.state.save(key, runs)
    return runs


def _sample(once: bool, pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    if (at := _begin_pass(pipeline, POOL_TASK, once=once)) is None:
        return TaskResult()
    download = partial(_download, Access(timeout=pipeline.config.snapshots.timeout))
    sampler = Sampler(pipeline.config, pipeline.converter.normaliser, pipeline.state, at, download)
    report = TaskResult(pipeline.archive_all(POOL_TASK, sampler.batches()), sampler.problems, warnings=sampler.warnings)
    if once:
        sampler.sample.covers = seconds_covered(_note_run(pipeline, at), sampler.sample.interval)
    try:
        rows = _share(pipeline, sampler.sample, once=once)
    except RefusedError as error:
        report.warnings.append(f"the totals leave out any other archiver that has this index prefix: {error}")
        rows = SharedPass().add(sampler_id(pipeline.config), sampler.sample, time.time())
    stored = _store_pass(pipeline, POOL_TASK, rows)
    report.counts.add(stored)
    if not stored.parked and (warning := move_now_aliases(pipeline.client, rows[-1].place.time)):
        report.warnings.append(warning)
    return report


def _share(pipeline: Pipeline, sample: Sample, *, once: bool) -> list[Document]:
    """Add the sample to those of the other archivers, and return the documents of the pass that they make."""
    config, key = pipeline.config, keys.last_sampler(archive=pipeline.config.archive_id)
    # A daemon's sample replaces the one from before its settings changed. Jobs from cron may share a state directory.
    replaces = None if once else pipeline.state.get(key)
    rows: list[Document] = []

    def add_sample(body: Body) -> Body:
        shared = SharedPass.decode(body.get("SharedSamples", {}).get("data"))
        rows[:] = shared.add(sampler_id(config), sample, time.time(), replaces)
        fields = {"Level": "shared", "Archiver": socket.gethostname(), "Shard": config.shard}
        record = Health.model_validate(fields | {"SharedSamples": {"data": shared.encode()}})
        return snapshot_document(SHARED_SAMPLES.kind, SHARED_SAMPLES.id, sample.at, record).body

    change_document(pipeline.client, SHARED_SAMPLES.index_name(config.index_prefix), SHARED_SAMPLES.id, add_sample)
    if not once:
        pipeline.state.save(key, sampler_id(config))
    return rows


def _store_pass(pipeline: Pipeline, task: str, rows: Sequence[Document]) -> Counts:
    """Store the `pass` rows after all others, since readers take them to mean that the pass is complete."""
    others = [row for row in rows if row.body["Level"] != PASS]
    closing = [row for row in rows if row.body["Level"] == PASS]
    return pipeline.archive_all(task, [*document_batches(others), *document_batches(closing)])


def _follow(schedd: str, path: Path, pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    log = ShadowLog(pipeline.config, pipeline.converter.normaliser, pipeline.state, schedd, path)
    return TaskResult(pipeline.archive_all(str(SourceId(SourceKind.SHADOW_LOG, schedd)), log.batches()), log.problems)


def _record_health(once: bool, pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    if (at := _begin_pass(pipeline, HEALTH_TASK, once=once)) is None:
        return TaskResult()
    config = pipeline.config
    sources = [source for source in pipeline.state.sources() if source.name != HEALTH_TASK]
    rows = health_rows(sources, socket.gethostname(), config.shard, time.time())
    health = documents("health", Health, at, config.snapshots.interval, rows)
    return TaskResult(_store_pass(pipeline, HEALTH_TASK, list(health)))
