"""Archiving files, whole histories and another archiver's index. None of it needs the daemon or its cursors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from statistics import median
from urllib.parse import quote

from archiver.ads.model import RawAd, Role
from archiver.ads.reading import parse
from archiver.errors import UsageError
from archiver.logs import log
from archiver.pipeline import Pipeline, Tally
from archiver.records.document import locate, schedd_of
from archiver.service.discovery import discovery_task
from archiver.service.passes import Summary, run_once
from archiver.service.source_tasks import history_pass
from archiver.service.tasks import Lane, Report, Task
from archiver.sources.adstash import adstash_batches
from archiver.sources.batch import Batch
from archiver.sources.files import Edges, FileBatch, FileReader
from archiver.sources.history.reader import source_name
from archiver.sources.pool import Daemon
from archiver.store.searches import scan_index

FILES = "files"
_STRAGGLER_SECONDS = 3600

Progress = Callable[[int, int | None], None]  # done, out of how many


class FileBackfill:
    """An interrupted one carries on from its last acknowledged batch, for each file that has not changed since."""

    def __init__(self, pipeline: Pipeline, paths: Sequence[str]) -> None:
        self.pipeline, converter = pipeline, pipeline.converter
        request = [
            pipeline.config.archive_id,
            converter.since,
            converter.until,
            [Path(path).absolute() for path in paths],
        ]
        self._key = "backfill:" + sha256(ascii(request).encode()).hexdigest()[:16]
        self.reader = FileReader(paths, pipeline.state.archived_files(self._key))
        self.tally = Tally()

    def run(self, progress: Progress) -> None:
        state = self.pipeline.state

        def acknowledge(done: FileBatch) -> None:
            if done.finished and state.gaps.open():
                for edges in done.finished:
                    self._close_gaps(edges)
            state.update_files(self._key, done.progress)
            progress(done.bytes_read, self.reader.total_bytes or None)

        batches = (
            Batch(batch.ads, acknowledge=partial(acknowledge, replace(batch, ads=[])))
            for batch in self.reader.batches()
        )
        for tally in self.pipeline.in_parallel(FILES, batches, self.pipeline.config.workers):
            self.tally.add(tally)
        state.update_files(self._key, {}, state.archived_files(self._key))
        if self.reader.ads_resumed:
            log.info("resumed an interrupted backfill", ads_done_before=self.reader.ads_resumed)

    def _close_gaps(self, edges: Edges) -> None:
        converter = self.pipeline.converter
        heads, tails = _times_by_source(edges.head), _times_by_source(edges.tail)
        for source in heads.keys() & tails.keys():
            head, tail = heads[source], tails[source]
            slack = max((later - earlier for edge in (head, tail) for earlier, later in pairwise(edge)), default=0)
            first, last = max(head[0], converter.since), min(tail[-1], converter.until or tail[-1])
            self.pipeline.state.gaps.cover(source, first, last, slack)


def _times_by_source(ads: list[RawAd]) -> dict[str, list[int]]:
    """Sorted, and without a record that was written long after its end."""
    times = defaultdict(list)
    for raw in ads:
        is_job = raw.role is Role.HISTORY
        if (place := locate("jobs" if is_job else "attempts", parse(raw).values)) and place.time:
            times[f"{'schedd' if is_job else 'epochs'}:{schedd_of(place.id)}"].append(place.time)
    return {
        source: sorted(time for time in found if time >= median(found) - _STRAGGLER_SECONDS)
        for source, found in times.items()
    }


def for_each_history(
    pipeline: Pipeline, work: Callable[[Pipeline, Daemon, str], Report], progress: Progress = lambda *_: None
) -> Summary:
    """Run `work` in a worker for each history of the chosen schedds."""
    config = pipeline.config
    names: list[str] = []

    def make_task(daemon: Daemon, kind: str) -> Task:
        names.append(source_name(daemon, kind))
        return Task(
            names[-1],
            lambda pipeline, _: work(pipeline, daemon, kind),
            0,
            config.history.timeout,
            Lane.CATCH_UP,
            tracked=False,
        )

    tasks = [discovery_task(config, pool, tracked=False) for pool in config.pool]
    return run_once(pipeline, tasks, make_task, lambda summary: progress(len(summary.values), len(names) or None))


def backfill_history(pipeline: Pipeline, daemon: Daemon, kind: str) -> Report:
    one_pass, converter = history_pass(pipeline, daemon, kind), pipeline.converter
    tally = pipeline.drain_in_parallel(one_pass.name, one_pass.everything(converter.since, converter.until))
    return Report(tally, gaps_found=one_pass.gaps_found)


def backfill_adstash(pipeline: Pipeline, index: str, progress: Progress) -> Tally:
    connection, path = pipeline.connection, quote(index, safe="*,")
    status, answer = connection.request("GET", f"/{path}/_count", accept=(400, 404))
    if status != 200 or not answer["count"]:
        raise UsageError(
            f"the index {index} does not exist, or is empty", "Give the index that condor_adstash writes to."
        )
    total = Tally()
    for batch in adstash_batches(scan_index(connection, path, {}), pipeline.config.records.promote):
        total.add(pipeline.archive(f"adstash:{index}", batch))
        progress(total.read, answer["count"])
    return total
