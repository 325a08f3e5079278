"""Archives files, whole histories and another archiver's index, without the daemon or its cursors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from archiver.classad.model import AdKind, RawAd
from archiver.classad.reading import parse, role_of
from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.core.logs import Progress, log
from archiver.core.times import TimeRange
from archiver.daemon.loop import Loop, Summary
from archiver.daemon.scheduler import ScheduledTask, TaskQueue, TaskResult
from archiver.daemon.source_tasks import discovery_task, history_sync
from archiver.daemon.upkeep_tasks import closing_stages
from archiver.ingest.pipeline import Counts, Pipeline, open_pipeline, with_usable_state
from archiver.ingest.sources.batch import BACKFILL_BATCH_ADS, Batch
from archiver.ingest.sources.files import FileBatch, FileReader, FirstAndLastAds
from archiver.ingest.sources.history.query import History
from archiver.ingest.sources.history.tears import SavedOutput
from archiver.records.document import locate, schedd_of
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS
from archiver.state.keys import request_digest
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.templates import install_templates
from archiver.upkeep.old_indices import IndexImport
from archiver.upkeep.site_settings import check_before_archiving

FILES = str(SourceId(SourceKind.FILES))
_LATE_RECORD_SECONDS = 3600


def backfill(
    config: Config,
    paths: Sequence[str],
    adstash_index: str | None,
    times: TimeRange,
    progress: Progress,
    *,
    force: bool = False,
) -> Summary:
    """Archive the files, or else another archiver's indices, or else all the history of the chosen schedds."""
    with with_usable_state(config) as usable:
        pipeline = open_pipeline(usable, times=times)
        files = FileBackfill(pipeline, paths) if paths else None  # a wrong path fails before the server is asked
        install_templates(pipeline.client, pipeline.config)
        check_before_archiving(pipeline, force=force)
        if files:
            summary = files.run(progress)
        elif adstash_index:
            summary = Summary(IndexImport(pipeline, adstash_index).run(progress))
        else:
            summary = for_each_history(pipeline, _backfill_history, progress)
        return finish(pipeline, summary)


def finish(pipeline: Pipeline, summary: Summary) -> Summary:
    """Run the closing tasks of a command that has archived, and add their results to its summary."""
    return Loop(pipeline, closing_stages(pipeline.config, once=True), once=True, summary=summary).run_to_end()


class FileBackfill:
    """Archives files. After an interruption, each unchanged file is resumed from its last acknowledged batch."""

    def __init__(self, pipeline: Pipeline, paths: Sequence[str]) -> None:
        self.pipeline = pipeline
        since, until = pipeline.converter.times
        request = [pipeline.config.archive_id, since or 0, until, [Path(path).absolute() for path in paths]]
        self._key = f"backfill:{request_digest(request)}"
        progress = pipeline.state.backfill_progress(self._key)
        self.reader = FileReader(paths, pipeline.config.encoding, progress, pipeline.config.records.promote)

    def run(self, progress: Progress) -> Summary:
        state = self.pipeline.state
        saved_output = SavedOutput(state)

        def acknowledge(done: FileBatch) -> None:
            close_gaps(self.pipeline, done.finished)
            state.save_backfill_progress(self._key, done.progress)
            progress(done.bytes_read, self.reader.total_bytes or None)

        batches = (
            Batch(saved_output.mark(batch.ads), acknowledge=partial(acknowledge, replace(batch, ads=[])))
            for batch in self.reader.batches(BACKFILL_BATCH_ADS)
        )
        counts = Counts.of(self.pipeline.in_parallel(FILES, batches, self.pipeline.config.workers))
        state.forget_backfill(self._key)
        if self.reader.ads_resumed:
            log.info("resumed an interrupted backfill", ads_done_before=self.reader.ads_resumed)
        self.reader.raise_if_empty()
        return Summary(counts, gaps_found=saved_output.gaps_found, files_failed=len(self.reader.failures))


def close_gaps(pipeline: Pipeline, files: Sequence[FirstAndLastAds]) -> None:
    """Close or narrow the gaps that these history files span, once all their records are archived."""
    since, until = pipeline.converter.times
    for edges in files if files and pipeline.state.gaps.open() else ():
        heads, tails = _times_by_source(edges.head), _times_by_source(edges.tail)
        for source in heads.keys() & tails.keys():
            head, tail = heads[source], tails[source]
            slack = max((later - earlier for edge in (head, tail) for earlier, later in pairwise(edge)), default=0)
            first, last = max(head[0], since or 0), min(tail[-1], until or tail[-1])
            pipeline.state.gaps.mark_archived(source, first, last, slack)


def _times_by_source(ads: list[RawAd]) -> dict[str, list[int]]:
    """Return the ads' end times by source, sorted, leaving out times far older than the median."""
    times = defaultdict(list)
    for raw in ads:
        ad = parse(raw)
        if role_of(raw, ad) is not raw.role:  # a startd's record, which says nothing of its schedd's files
            continue
        kind = JOB_KINDS["jobs" if raw.role is AdKind.HISTORY else "attempts"]
        # A record of transfers does not name its schedd, but it shares its file with the attempts.
        sources = [
            other.source for other in HISTORY_KINDS.values() if bool(other.epoch_types) == bool(kind.epoch_types)
        ]
        if (key := locate(kind.name, ad.values)) and key.time:
            for source in sources:
                times[str(SourceId(SourceKind(source), schedd_of(key.id)))].append(key.time)
    return {
        source: sorted(time for time in ends if time >= median(ends) - _LATE_RECORD_SECONDS)
        for source, ends in times.items()
    }


def for_each_history(
    pipeline: Pipeline, work: Callable[[Pipeline, Daemon, str], TaskResult], progress: Progress = lambda *_: None
) -> Summary:
    """Run `work` in a worker for each history of the chosen schedds."""

    def make_task(config: Config, daemon: Daemon, kind: str) -> ScheduledTask:
        source, timeout = History(daemon, kind).source, config.history.timeout
        return ScheduledTask(
            source, lambda *_: work(pipeline, daemon, kind), 0, timeout, TaskQueue.CATCH_UP, tracked=False
        )

    discovery = [discovery_task(pipeline.config, pool) for pool in pipeline.config.pool]
    loop = Loop(pipeline, [discovery], once=True, task_for_history=make_task)
    return loop.run_to_end(lambda: progress(len(loop.summary.results_by_source), len(loop.histories) or None))


def _backfill_history(pipeline: Pipeline, daemon: Daemon, kind: str) -> TaskResult:
    sync = history_sync(pipeline, daemon, kind)
    counts = pipeline.archive_all_in_parallel(sync.name, sync.all_records(pipeline.converter.times))
    return TaskResult(counts, gaps_found=sync.gaps_found)
