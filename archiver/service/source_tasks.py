"""The tasks that archive history and look after the archive."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from archiver import workers
from archiver.config import Config
from archiver.errors import SourceError
from archiver.logs import log, warn_sparingly
from archiver.pipeline import Pipeline, Tally
from archiver.records.document import Place
from archiver.service.retrying import forget_settled_letters
from archiver.service.tasks import Lane, Report, Task
from archiver.sources import per_job
from archiver.sources.history.passes import HistoryPass, NeedsCatchUpError
from archiver.sources.history.reader import HistoryReader, source_name
from archiver.sources.pool import Daemon
from archiver.store import lookup
from archiver.store.indices import delete_index, expired_indices
from archiver.store.templates import install_templates

HOUR = 3600
SETUP = "archive:templates"
_POLL_SECONDS = 0.5
_THOROUGH_SECONDS = 60
_FORGET_SOURCES_AFTER = 7 * 24 * HOUR


def missing_from_archive(pipeline: Pipeline, places: Sequence[Place]) -> list[Place]:
    """What has expired is not missing."""
    return lookup.missing(pipeline.connection, [place for place in places if not pipeline.converter.is_expired(place)])


def _missing_or_all(pipeline: Pipeline, places: Sequence[Place]) -> Sequence[Place]:
    try:
        return missing_from_archive(pipeline, places)
    except lookup.CannotReadError:
        warn_sparingly("this user may not read the archive, so the whole history is sent again")
        return places


def history_pass(pipeline: Pipeline, daemon: Daemon, kind: str, *, use_tool: bool = True) -> HistoryPass:
    reader = HistoryReader(daemon, kind, use_tool=use_tool and pipeline.config.history.use_tool)
    return HistoryPass(reader, pipeline.state, pipeline.config.archive_id, partial(_missing_or_all, pipeline))


def history_task(config: Config, daemon: Daemon, kind: str) -> Task:
    def follow(pipeline: Pipeline, lane: Lane, one_pass: HistoryPass) -> Report:
        pace = config.history.verify_interval
        compare_all = bool(pace) and time.time() - (pipeline.state.verified_at(one_pass.name) or 0) > pace
        try:
            drain = pipeline.drain if lane is Lane.QUICK else pipeline.drain_in_parallel
            tally = drain(one_pass.name, one_pass.follow(quick=lane is Lane.QUICK, compare_all=compare_all))
        except NeedsCatchUpError:
            return Report(needs_catch_up=True)
        _log_tally(tally)
        return Report(tally, gaps_found=one_pass.gaps_found)

    def run(pipeline: Pipeline, lane: Lane) -> Report:
        first = history_pass(pipeline, daemon, kind)
        try:
            return follow(pipeline, lane, first)
        except SourceError as error:
            # A quick pass lists through the bindings, so it learns only when it fetches that the tool is broken.
            if lane is not Lane.QUICK or not first.reader.streams:
                raise
            report = follow(pipeline, lane, history_pass(pipeline, daemon, kind, use_tool=False))
            log.warning("condor_history failed, so the bindings are used", cause=error.problem)
            report.gaps_found += first.gaps_found
            return report

    return Task(source_name(daemon, kind), run, config.interval, config.history.timeout, Lane.QUICK)


def per_job_task(config: Config, directory: Path, *, once: bool) -> Task:
    def run(pipeline: Pipeline, _lane: Lane) -> Report:
        source = per_job.PerJobDirectory(directory, config.per_job, pipeline.state, config.archive_id)
        started = time.time()
        tally = pipeline.drain(source.name, source.batches())
        if not once:
            tally.add(_watch(pipeline, source, started))
        _log_tally(tally)
        return Report(tally, source.problems)

    return Task(per_job.source_name(directory), run, _POLL_SECONDS, config.history.timeout)


def _watch(pipeline: Pipeline, source: per_job.PerJobDirectory, as_of: float) -> Tally:
    """Poll until the next thorough pass is due. Polling sees mounted directories, where inotify does not."""
    if not source.problems:
        pipeline.state.note_success(source.name, as_of)
    tally, end = Tally(), time.monotonic() + _THOROUGH_SECONDS
    while time.monotonic() < end:
        workers.beat()
        time.sleep(_POLL_SECONDS)
        if source.may_have_changed():
            tally.add(pipeline.drain(source.name, source.batches(thorough=False)))
    return tally


def _log_tally(tally: Tally) -> None:
    if tally.read:
        log.info("archived", **tally.summary())


def setup_task(config: Config) -> Task:
    def run(pipeline: Pipeline, _lane: Lane) -> Report:
        outcomes = install_templates(pipeline.connection)
        if changed := [kind for kind, outcome in outcomes.items() if outcome in ("installed", "updated")]:
            log.info("installed index templates", kinds=", ".join(changed))
        return Report()

    return Task(SETUP, run, HOUR, config.history.timeout, tracked=False)


def retention_task(config: Config) -> Task:
    def run(pipeline: Pipeline, _lane: Lane) -> Report:
        for source in pipeline.state.sources():
            if source.last_attempt and time.time() - source.last_attempt > _FORGET_SOURCES_AFTER:
                pipeline.state.forget_source(source.name)
        forget_settled_letters(pipeline)
        for index in expired_indices(pipeline.connection):
            delete_index(pipeline.connection, index)
            log.info("deleted an expired index", index=index)
        return Report()

    return Task("archive:retention", run, HOUR, config.history.timeout, patience=config.give_up_after, tracked=False)
