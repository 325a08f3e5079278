"""The tasks that sample the pools, follow shadow logs and record the archiver's own health."""

import socket
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from archiver.classad.secrets import redact_message
from archiver.config.settings import Config
from archiver.core.text import without_login
from archiver.core.times import HOUR
from archiver.daemon.scheduler import ScheduledTask, TaskQueue, TaskResult
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.ingest.sampling.sample import POOL_KINDS, pass_documents
from archiver.ingest.sampling.sampler import Sampler, document_batches
from archiver.ingest.sampling.shadow_log import ShadowLog
from archiver.ingest.sampling.sharing import sampler_id, share_sample
from archiver.records.dates import as_date
from archiver.records.document import Document
from archiver.records.snapshots.model import PASS, Health
from archiver.records.snapshots.rows import Row, documents, key_of, keyword_value, pass_row
from archiver.state import keys
from archiver.state.source_id import SourceId, SourceKind
from archiver.state.state import SourceStatus
from archiver.store.indices import move_now_aliases
from archiver.store.shared_documents import RefusedError
from archiver.upkeep.unfinished import store_queues

POOL_SAMPLES, HEALTH_SAMPLES = SourceId(SourceKind.SNAPSHOTS, "pool"), SourceId(SourceKind.SNAPSHOTS, "health")
_SHADOW_LOG_INTERVAL = 30  # at most: by default, a log is gone after two rotations
_PASSES_REMEMBERED = 6


def snapshot_tasks(config: Config, *, once: bool) -> list[ScheduledTask]:
    """Return the tasks that follow the shadow logs and sample the pools."""
    settings, interval = config.snapshots, min(config.interval, _SHADOW_LOG_INTERVAL)
    logs = {SourceId(SourceKind.SHADOW_LOG, schedd): path for schedd, path in settings.shadow_logs.items()}
    tasks = [ScheduledTask(log, partial(_follow, log, path), interval, _timeout(config)) for log, path in logs.items()]
    if samples_pools(config):
        tasks.append(pass_task(config, POOL_SAMPLES, partial(_sample, once=once), once=once))
    return tasks


def samples_pools(config: Config) -> bool:
    settings = config.snapshots
    has_pool = config.pool or settings.factory_pools or settings.factory_urls
    return bool(has_pool and settings.enabled and config.is_first_shard)


def health_task(config: Config, *, once: bool) -> ScheduledTask:
    return pass_task(config, HEALTH_SAMPLES, _record_health, once=once)


def _timeout(config: Config) -> float:
    return config.snapshots.timeout + 30  # the workers that a task starts are timed out first


def pass_task(
    config: Config, source: SourceId, take: Callable[[Pipeline, int, float], TaskResult], *, once: bool
) -> ScheduledTask:
    """Return a task that calls `take` with each pass's time and the seconds that the pass stands for.

    An unstored pass gives way to the next.
    """
    interval = config.snapshots.interval

    def run(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
        state, archive = pipeline.state, pipeline.config.archive_id
        key = keys.last_pass(archive=archive, source=source)
        if (at := pass_time(time.time(), interval, state.get(key) or 0, once=once)) is None:
            return TaskResult()
        state.save(key, at)
        if not once:
            return take(pipeline, at, interval)
        # Jobs from cron may share a state directory.
        runs = keys.cron_passes(archive=archive, sampler=sampler_id(config) if source == POOL_SAMPLES else source)
        state.save(runs, passes := [*(state.get(runs) or ()), at][-_PASSES_REMEMBERED:])
        return take(pipeline, at, seconds_covered(passes, interval))

    return ScheduledTask(source, run, interval, _timeout(config), retry_timeout=interval, aligned=True)


def pass_time(now: float, interval: float, last: int, *, once: bool) -> int | None:
    """Return the time of the sample to take now, or None if the `last` sample was taken for the same tick."""
    if once:
        return last + 1 if int(now) == last else int(now)
    scheduled = int((now + min(interval / 10, 1)) // interval * interval)  # a timer may fire a little early
    return None if scheduled == last else scheduled


def seconds_covered(passes: Sequence[int], interval: float) -> float:
    """Return the seconds that the last of these passes of `run --once` stands for, counted from the pass before.

    The result is at most the usual time between passes, so that a pass after an outage does not stand for the outage.
    """
    # Cron starts a command on the minute, and the sample follows some seconds later.
    gaps = [(later // 60 - earlier // 60) * 60 or later - earlier for earlier, later in pairwise(passes)]
    usual = median_low([gap for gap in gaps if 0 < gap <= HOUR] or [interval])
    return min(gaps[-1], usual) if gaps and gaps[-1] > 0 else usual


def _sample(pipeline: Pipeline, at: int, covers: float, *, once: bool) -> TaskResult:
    sampler = Sampler(pipeline.config, pipeline.converter.normaliser, pipeline.state, at)
    counts = pipeline.archive_all(str(POOL_SAMPLES), sampler.batches())
    sample, result = sampler.sample, TaskResult(counts, sampler.problems, warnings=sampler.warnings)
    sample.covers = covers if once else None
    try:
        rows = share_sample(pipeline, sample, once=once)
    except RefusedError as error:
        result.warnings.append(f"the totals leave out any other archiver that has this index prefix: {error}")
        rows = list(pass_documents([sample], at, sample.covers or sample.interval))
    stored = store_pass(pipeline, POOL_SAMPLES, rows)
    result.counts.add(stored)
    kinds = [kind.name for kind in POOL_KINDS]
    if rows and not stored.parked and (warning := move_now_aliases(pipeline.client, rows[-1].key.time, kinds)):
        result.warnings.append(warning)
    result.warnings += store_queues(pipeline, sampler.started)
    return result


def store_pass(pipeline: Pipeline, source: SourceId, rows: Sequence[Document]) -> Counts:
    """Store the `pass` rows after all others, since a `pass` row tells readers that the pass is complete."""
    others = [row for row in rows if row.body["Level"] != PASS]
    closing = [row for row in rows if row.body["Level"] == PASS]
    return pipeline.archive_all(str(source), [*document_batches(others), *document_batches(closing)])


def _follow(source: SourceId, path: Path, pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    log = ShadowLog(pipeline.config, pipeline.converter.normaliser, pipeline.state, source.name, path)
    return TaskResult(pipeline.archive_all(str(source), log.batches()), log.problems)


def _record_health(pipeline: Pipeline, at: int, interval: float) -> TaskResult:
    return TaskResult(store_pass(pipeline, HEALTH_SAMPLES, own_health(pipeline, at, interval)))


def own_health(pipeline: Pipeline, at: int, interval: float) -> list[Document]:
    """Return a pass of this archiver's health, with the `pass` row last."""
    config = pipeline.config
    sources = [source for source in pipeline.state.sources() if source.source != HEALTH_SAMPLES]
    parking = pipeline.state.parked.size / max(config.server.parked_limit_mb * 2**20, 1)
    rows = health_rows(sources, socket.gethostname(), config.shard, time.time(), parking)
    return list(documents("health", Health, at, interval, rows))


def health_rows(
    sources: Iterable[SourceStatus], archiver: str, shard: str, now: float, parking: float = 0
) -> list[Row]:
    """Return a row for each source, and last the `pass` row."""
    archiver_key = key_of(Archiver=archiver, Shard=shard)
    rows, failing = [], []
    for source in sources:
        kind = source.source.kind
        values = {
            "SourceKind": kind.value,
            "ScheddName": source.source.name if kind.names_schedd else None,
            "Failing": int(bool(source.error)),
            "Error": keyword_value(redact_message(without_login(source.error or ""))),
            "LastSuccess": int(source.last_success) if source.last_success else None,
            "LastAttempt": int(source.last_attempt) if source.last_attempt else None,
            "Warnings": len(source.warnings),
            "NewestRecord": source.newest_record,
            "LagSeconds": source.lag(now),
            "Backlog": source.backlog,
            "Gaps": source.gaps,
            "GapsSince": as_date(source.gaps_since) or None,
            "GapsUntil": as_date(source.gaps_until) or None,
            "Parked": source.parked,
            "DeadLetters": source.dead_letters,
            **{outcome.title().replace("_", ""): total for outcome, total in source.counts.items()},
        }
        rows.append(Row("source", archiver_key + key_of(Source=source.name), values))
        if source.error:
            failing.append(source.name)
    closing = pass_row(len(rows) - len(failing), failing, archiver_key)
    return [*rows, closing._replace(values={**closing.values, "ParkingFull": parking})]
