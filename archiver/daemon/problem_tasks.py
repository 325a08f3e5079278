"""The tasks that look for problems after each sample, store the list, and send the notices."""

import time
from dataclasses import replace
from functools import partial

from archiver.config import Config
from archiver.core.errors import StoreError
from archiver.core.logs import log
from archiver.daemon.notices import RECEIVERS, news_for, receivers_of, webhook_url
from archiver.daemon.sampling_tasks import (
    HEALTH_SAMPLES,
    POOL_SAMPLES,
    own_health,
    pass_task,
    samples_pools,
    store_pass,
)
from archiver.daemon.scheduler import ScheduledTask, Stage, TaskQueue, TaskResult
from archiver.ingest.pipeline import Pipeline
from archiver.questions.problems.gauges import read_gauges
from archiver.questions.problems.readings import Readings
from archiver.questions.problems.rows import problem_documents
from archiver.questions.problems.tracking import follow, judge
from archiver.records.problems import PROBLEMS, Problem
from archiver.records.snapshots.model import Health
from archiver.state import keys
from archiver.state.problem_memory import ProblemMemory
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.indices import LISTING_REMEDY, move_now_aliases
from archiver.store.searches import read_as

_CHECK = SourceId(SourceKind.ARCHIVE, "problems")
_SECONDS_FOR_THE_SERVER = 10  # a server that stays away for longer is a problem to report


def problem_stages(config: Config, *, once: bool) -> list[Stage]:
    """Return the check and the notices. The first shard does both for all shards, whose health is in the archive."""
    if not config.is_first_shard:
        return []
    interval = config.snapshots.interval
    # Each task follows another, so its own interval matters only while that one is overdue.
    check = replace(
        pass_task(config, _CHECK, _check, once=once),
        follows=POOL_SAMPLES if samples_pools(config) else HEALTH_SAMPLES,
        interval=2 * interval,
        aligned=False,
        heartbeat_timeout=config.history.timeout,
    )
    notices = [
        ScheduledTask(
            SourceId(SourceKind.ARCHIVE, name),
            partial(_notify, name),
            2 * interval,
            config.history.timeout,
            follows=_CHECK,
        )
        for name in receivers_of(config)
    ]
    return [[check], notices]


def _check(pipeline: Pipeline, at: int, interval: float) -> TaskResult:
    config, state, now = pipeline.config, pipeline.state, int(time.time())
    transport = pipeline.client.transport
    transport.retry_timeout = min(transport.retry_timeout, _SECONDS_FOR_THE_SERVER)
    memory = state.get(key := keys.problems(archive=config.archive_id)) or ProblemMemory()
    health = [read_as(Health, document.body) for document in own_health(pipeline, now, interval)]
    readings = Readings(pipeline.open_archive(), now, memory.known, health)
    before = memory.raised
    state.save(key, memory := follow(memory, judge(readings), now))
    _log_changes(before, memory.raised)
    if config.metrics_port:
        state.save(keys.pool_gauges(), read_gauges(readings, memory.raised, config.index_prefix, interval))
    if readings.can_read:  # a list that was made without the archive would tell readers that all is well
        return TaskResult(warnings=_store(pipeline, memory.listed, at, interval))
    is_blind = receivers_of(config) and not readings.is_server_down and not pipeline.open_archive().can_list
    return TaskResult(warnings=[f"notices leave out the pool's problems. {LISTING_REMEDY}"] if is_blind else [])


def _log_changes(before: list[Problem], after: list[Problem]) -> None:
    for event, problems, others in (("a problem began", after, before), ("a problem ended", before, after)):
        unchanged = {problem.key for problem in others}
        for problem in problems:
            if problem.key not in unchanged:
                log.info(event, kind=problem.kind, message=problem.message)


def _store(pipeline: Pipeline, problems: list[Problem], at: int, interval: float) -> list[str]:
    """Store the list as a pass, and point Kibana's alias at the pass. Return any warnings."""
    rows = problem_documents(problems, pipeline.config.index_prefix, at, interval)
    try:
        if store_pass(pipeline, _CHECK, rows).parked:
            return []
        return list(filter(None, [move_now_aliases(pipeline.client, at, [PROBLEMS])]))
    except StoreError as error:
        return [f"the list of problems is not stored: {error}"]


def _notify(receiver: str, pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
    """Send the receiver one message with all that it does not know yet. What fails is sent in a later turn."""
    config, state, now = pipeline.config, pipeline.state, int(time.time())
    if receiver == "webhook":
        webhook_url(config.notify)  # so that a bad file shows before there is news
    if (memory := state.get(keys.problems(archive=config.archive_id))) is None:
        return TaskResult()
    news, told = news_for(state.get(key := keys.told(archive=config.archive_id, receiver=receiver)), memory, now)
    warnings = RECEIVERS[receiver](config, news, now) if news else []
    state.save(key, told)
    if news:
        log.info("sent a notice", receiver=receiver, problems=len(news))
    return TaskResult(warnings=warnings)
