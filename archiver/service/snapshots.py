"""The tasks that sample the pools, follow shadow logs and record the archiver's own health."""

import socket
import time
from functools import partial
from pathlib import Path

import urllib3

from archiver.config.settings import Access, Config
from archiver.errors import SourceError
from archiver.pipeline import Pipeline
from archiver.service.tasks import Lane, Report, Task
from archiver.sources.batch import Batch
from archiver.sources.shadow_log import ShadowLog
from archiver.sources.snapshots.health import health_rows
from archiver.sources.snapshots.rows import documents
from archiver.sources.snapshots.sampler import Sampler
from archiver.store.access import http_pool, login_headers
from archiver.text import without_login

POOL_TASK = "snapshots:pool"
HEALTH_TASK = "snapshots:health"
_SHADOW_LOG_INTERVAL = 30  # at most: by default, a log is gone after two rotations
_LARGEST_DOWNLOAD = 64 * 2**20


def snapshot_tasks(config: Config, *, once: bool) -> list[Task]:
    settings = config.snapshots
    deadline = settings.timeout + 30  # the workers that it starts are timed out first
    # A sample that cannot be stored gives way to the next.
    sampling = partial(Task, interval=settings.interval, deadline=deadline, patience=settings.interval, aligned=True)
    has_pool = bool(config.pool or settings.factory_pools or settings.factory_urls)
    tasks = [
        Task(
            f"shadow-log:{schedd}", partial(_follow, schedd, path), min(config.interval, _SHADOW_LOG_INTERVAL), deadline
        )
        for schedd, path in settings.shadow_logs.items()
    ]
    if has_pool and settings.enabled and config.is_first_shard:
        tasks.append(sampling(POOL_TASK, partial(_sample, once)))
    if has_pool or config.per_job_dir or settings.shadow_logs:
        tasks.append(sampling(HEALTH_TASK, partial(_record_health, once)))
    return tasks


def pass_time(now: float, interval: float, last: int, *, once: bool) -> int | None:
    """None when that pass has been taken. Rows of two samples under one time would mix."""
    if once:
        return int(now) + (int(now) == last)
    scheduled = int((now + min(interval / 10, 1)) // interval * interval)  # a timer may fire a little early
    return None if scheduled == last else scheduled


def _begin_pass(pipeline: Pipeline, task: str, *, once: bool) -> int | None:
    name = f"{pipeline.config.archive_id} {task}"
    last = pipeline.state.cursor(name) or 0
    if (at := pass_time(time.time(), pipeline.config.snapshots.interval, last, once=once)) is not None:
        pipeline.state.save_cursor(name, at)
    return at


def _sample(once: bool, pipeline: Pipeline, _lane: Lane) -> Report:
    if (at := _begin_pass(pipeline, POOL_TASK, once=once)) is None:
        return Report()
    download = partial(_download, Access(timeout=pipeline.config.snapshots.timeout))
    sampler = Sampler(pipeline.config, pipeline.converter.normaliser, pipeline.state, at, download)
    return Report(pipeline.drain(POOL_TASK, sampler.batches()), sampler.problems)


def _follow(schedd: str, path: Path, pipeline: Pipeline, _lane: Lane) -> Report:
    log = ShadowLog(pipeline.config, pipeline.converter.normaliser, pipeline.state, schedd, path)
    return Report(pipeline.drain(f"shadow-log:{schedd}", log.batches()), log.problems)


def _record_health(once: bool, pipeline: Pipeline, _lane: Lane) -> Report:
    if (at := _begin_pass(pipeline, HEALTH_TASK, once=once)) is None:
        return Report()
    config = pipeline.config
    sources = [source for source in pipeline.state.sources() if source.name != HEALTH_TASK]
    rows = health_rows(sources, socket.gethostname(), config.shard, time.time())
    *rest, closing = documents("health", at, config.snapshots.interval, rows)
    return Report(pipeline.drain(HEALTH_TASK, [Batch(documents=rest), Batch(documents=[closing])]))


def _download(access: Access, url: str) -> bytes:
    shown, remedy = without_login(url), "Check snapshots.factory_urls, and that this machine trusts and can reach it."
    try:
        with http_pool(access, url) as connections:
            answer = connections.request("GET", shown, headers=login_headers(access, url), preload_content=False)
            if answer.status != 200:
                raise SourceError(f"{shown} answered {answer.status}", remedy)
            body = answer.read(_LARGEST_DOWNLOAD + 1)
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise SourceError(f"cannot fetch {shown}: {without_login(str(error))}", remedy) from None
    if len(body) > _LARGEST_DOWNLOAD:
        raise SourceError(f"{shown} is larger than {_LARGEST_DOWNLOAD // 2**20} MiB", remedy)
    return body
