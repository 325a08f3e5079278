"""Queries every daemon of the pools, each in a worker of its own, so that one that hangs costs only its own rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from archiver.condor.collector import Daemon, evaluated_values, query_collector
from archiver.condor.job_queue import JobId
from archiver.config.settings import Config
from archiver.core import workers
from archiver.core.text import first_few
from archiver.core.times import DAY
from archiver.ingest.sampling.kind import Collector, DaemonRequest, ListedSchedd, SamplingContext
from archiver.ingest.sampling.queue import QUEUE_READER, QueueSample
from archiver.ingest.sampling.registry import readers
from archiver.ingest.sampling.sample import Sample
from archiver.ingest.sampling.schedds import read_schedds
from archiver.ingest.sources.batch import Batch
from archiver.records.document import Document
from archiver.records.jobs.normalise import Normaliser
from archiver.state import State
from archiver.state.backoff import QueryBackoff

_BATCH_ROWS = 2000
_MAX_JOBS_NAMED = 10


class CollectorInfo(NamedTuple):
    """What one collector says of itself and of its schedds."""

    started: int
    schedds: list[tuple[Daemon, dict[str, Any]]]


def read_listing(address: str) -> CollectorInfo:
    ads = evaluated_values(query_collector(address, "Collector", ["DaemonStartTime"]))
    starts = [started for values in ads if type(started := values.get("daemonstarttime")) is int]
    return CollectorInfo(max(starts, default=0), read_schedds(address))


class Sampler:
    """Takes one sample. `download` returns the file at a URL."""

    def __init__(
        self, config: Config, normaliser: Normaliser, state: State, at: int, download: Callable[[str], bytes]
    ) -> None:
        self.config, self.normaliser, self.state, self.download = config, normaliser, state, download
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.sample = Sample(at, config.snapshots.interval)
        self._cursor_name = f"{config.archive_id} snapshots seen"
        # For a day, a schedd that has left its collector shows as missing, and a site that has no slots as empty.
        seen = state.cursor(self._cursor_name) or {"schedds": {}, "sites": {}}
        self._sites = {site: last for site, last in seen["sites"].items() if at - last < DAY}
        # For each schedd: its `pool`, when it was last `listed` there, and its `clock` at the last sample.
        self._known: dict[str, dict[str, Any]] = {
            name: known
            for name, known in seen["schedds"].items()
            if known["pool"] in config.pool and config.wants_schedd(name) and at - known["listed"] < DAY
        }

    def batches(self) -> Iterator[Batch]:
        """Fill in `sample`, and yield the events that the queues show on the way."""
        pools = self._find_daemons()
        queries = [(name, query) for name, reader in readers().items() for query in reader.queries(pools)]
        answers = {}
        for reader, source, (answer, error) in self._run(queries):
            if error:
                self.problems.append(f"{reader} of {source}: {error}")
                self.sample.add_missing(reader, source, error.problem)
                continue
            answers[reader, source] = answer
            if isinstance(answer, QueueSample):
                yield from self._note_queue(source, answer)
        for reader, query in queries:  # in the order of the configuration, since the first answer about a thing is used
            if (reader, query.source) in answers:
                self.sample.add(reader, query.source, answers[reader, query.source])
        sites = self._sites | dict.fromkeys(self.sample.sites, self.sample.at)
        self.sample.sites = sorted(sites)
        seen = {"schedds": self._known, "sites": sites}
        yield Batch(acknowledge=partial(self.state.save_cursor, self._cursor_name, seen))

    def _run(self, queries: Sequence[tuple[str, DaemonRequest]]) -> Iterator[tuple[str, str, workers.WorkerResult]]:
        """Run the queries that are not backing off. Yield each one's reader, source and result as it finishes."""
        due = []
        for reader, query in queries:
            name = f"snapshots {reader} {query.source}"
            backoff = QueryBackoff(self.state, name, self.sample.interval, query.daemon_started)
            if refusal := backoff.refusal():
                yield reader, query.source, workers.WorkerResult(error=refusal)
            else:
                due.append((reader, query, backoff))
        results = workers.map_isolated(
            lambda each: each[1].run(),
            due,
            heartbeat_timeout=self.config.snapshots.timeout,
            workers=self.config.workers,
        )
        for (reader, query, backoff), finished in results:
            backoff.record(finished.error)
            yield reader, query.source, finished

    def _find_daemons(self) -> SamplingContext:
        config, at = self.config, self.sample.at
        pools = dict.fromkeys([*config.pool, *config.snapshots.factory_pools])
        addresses = dict.fromkeys(address for pool in pools for address in pool.split(","))
        queries = [("collector", DaemonRequest(address, partial(read_listing, address))) for address in addresses]
        listings = {address: finished for _, address, finished in self._run(queries)}
        collectors: dict[str, Collector] = {}
        schedds: dict[str, ListedSchedd] = {}
        for pool in pools:
            working = {address: listings[address].value for address in pool.split(",") if not listings[address].error}
            if not working:
                self._note_silent_pool(pool, str(listings[pool.split(",")[0]].error))
                continue
            # A collector that has just started may know only part of its pool.
            address, listing = max(working.items(), key=lambda item: len(item[1].schedds))
            collectors[pool] = Collector(address, listing.started)
            for daemon, statistics in listing.schedds:
                if pool not in config.pool or not config.wants_schedd(daemon.name):
                    continue
                if daemon.name not in schedds:
                    known = self._known.setdefault(daemon.name, {"clock": 0})
                    known.update(pool=pool, listed=at)
                    schedds[daemon.name] = ListedSchedd(daemon._replace(pool=pool), statistics, known["clock"])
                if daemon.is_same_as(schedds[daemon.name].daemon):
                    schedds[daemon.name].statistics.setdefault("Pools", []).append(pool)
        self.sample.schedd_pools = {name: known["pool"] for name, known in self._known.items()}
        for name, pool in self.sample.schedd_pools.items():
            if name not in schedds:
                cause = "its collector does not list it" if pool in collectors else "its collector did not answer"
                self.sample.add_missing(QUEUE_READER.name, name, cause)
        return SamplingContext(config, self.normaliser, at, self.download, collectors, schedds)

    def _note_silent_pool(self, pool: str, error: str) -> None:
        self.problems.append(f"collector {pool}: {error}")
        for name, reader in readers().items():
            if pool in self.config.pool or reader.reads_factory_pools:
                self.sample.add_missing(name, pool, error)

    def _note_queue(self, schedd: str, queue: QueueSample) -> Iterator[Batch]:
        self._known[schedd]["clock"] = queue.clock or self._known[schedd]["clock"]
        if queue.unsafe_jobs:
            self.warnings.append(_unsafe_jobs_warning(schedd, queue.unsafe_jobs))
        events, queue.events, queue.unsafe_jobs = queue.events, [], []
        return document_batches(events)


def _unsafe_jobs_warning(schedd: str, jobs: Sequence[JobId]) -> str:
    names = first_few([f"{cluster}.{proc}" for cluster, proc in jobs], _MAX_JOBS_NAMED)
    return (
        f"{schedd} has jobs whose attributes refer to each other in a way that can stall a schedd: {names}. "
        "They are counted without asking it to follow those references. See them with `condor_q -long`."
    )


def document_batches(documents: Sequence[Document]) -> Iterator[Batch]:
    for start in range(0, len(documents), _BATCH_ROWS):
        yield Batch(documents=documents[start : start + _BATCH_ROWS])
