"""Queries every daemon of the pools, each in a worker of its own, so that one that hangs costs only its own rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from archiver.condor.collector import Daemon, evaluated_values, query_collector
from archiver.condor.job_queue import JobId
from archiver.config.settings import Config
from archiver.core import workers
from archiver.core.text import first_few
from archiver.core.times import DAY
from archiver.ingest.sampling.kind import Collector, DaemonRequest, ListedSchedd, SamplingContext
from archiver.ingest.sampling.queue import QUEUE_READER, QueueSample, read_schedds
from archiver.ingest.sampling.sample import Sample, readers
from archiver.ingest.sources.batch import Batch
from archiver.records.document import Document
from archiver.records.jobs.normalise import Normaliser
from archiver.state import State, keys
from archiver.state.backoff import Backoff, run_queries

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
    """Takes one sample."""

    def __init__(self, config: Config, normaliser: Normaliser, state: State, at: int) -> None:
        self.config, self.normaliser, self.state = config, normaliser, state
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.sample = Sample(at, config.snapshots.interval)
        self._key = keys.seen_in_pools(archive=config.archive_id)
        # For a day, a schedd that has left its collector shows as missing, and a site that has no slots as empty.
        seen = state.get(self._key) or keys.Seen()
        self._sites = {site: last for site, last in seen.sites.items() if at - last < DAY}
        self._schedds = {
            name: schedd
            for name, schedd in seen.schedds.items()
            if schedd.pool in config.pool and config.wants_schedd(name) and at - schedd.listed < DAY
        }

    def batches(self) -> Iterator[Batch]:
        """Fill in `sample`, and yield the events that the queues show on the way."""
        pools = self._find_daemons()
        queries = {(name, query.source): query for name, reader in readers().items() for query in reader.queries(pools)}
        answers = {}
        for (reader, source), (answer, error) in self._run(queries):
            if error:
                self.problems.append(f"{reader} of {source}: {error}")
                self.sample.add_missing(reader, source, error.problem)
                continue
            answers[reader, source] = answer
            if isinstance(answer, QueueSample):
                yield from self._note_queue(source, answer)
        for (
            reader,
            source,
        ) in queries:  # in the order of the configuration, since the first answer about a thing is used
            if (reader, source) in answers:
                self.sample.add(reader, source, answers[reader, source])
        sites = self._sites | dict.fromkeys(self.sample.sites, self.sample.at)
        self.sample.sites = sorted(sites)
        yield Batch(acknowledge=partial(self.state.save, self._key, keys.Seen(self._schedds, sites)))

    def _run(
        self, queries: Mapping[tuple[str, str], DaemonRequest]
    ) -> Iterator[tuple[tuple[str, str], workers.WorkerResult]]:
        """Run the queries, which are given by reader and source, and yield the results as they come."""
        backoff = partial(Backoff, self.state, interval=self.sample.interval, for_snapshot=True)
        guarded = {
            (reader, source): (backoff(f"snapshots {reader} {source}", daemon_started=query.daemon_started), query.run)
            for (reader, source), query in queries.items()
        }
        return run_queries(guarded, self.config.snapshots.timeout, self.config.workers)

    def _find_daemons(self) -> SamplingContext:
        config, at = self.config, self.sample.at
        pools = dict.fromkeys([*config.pool, *config.snapshots.factory_pools])
        addresses = dict.fromkeys(address for pool in pools for address in pool.split(","))
        queries = {
            ("collector", address): DaemonRequest(address, partial(read_listing, address)) for address in addresses
        }
        listings = {address: result for (_, address), result in self._run(queries)}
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
                    clock = self._schedds[daemon.name].clock if daemon.name in self._schedds else 0
                    self._schedds[daemon.name] = keys.SeenSchedd(pool, at, clock)
                    schedds[daemon.name] = ListedSchedd(daemon._replace(pool=pool), statistics, clock)
                if daemon.is_same_as(schedds[daemon.name].daemon):
                    schedds[daemon.name].statistics.setdefault("Pools", []).append(pool)
        self.sample.schedd_pools = {name: schedd.pool for name, schedd in self._schedds.items()}
        for name, pool in self.sample.schedd_pools.items():
            if name not in schedds:
                cause = "its collector does not list it" if pool in collectors else "its collector did not answer"
                self.sample.add_missing(QUEUE_READER.name, name, cause)
        return SamplingContext(config, self.normaliser, at, collectors, schedds)

    def _note_silent_pool(self, pool: str, error: str) -> None:
        self.problems.append(f"collector {pool}: {error}")
        for name, reader in readers().items():
            if pool in self.config.pool or reader.reads_factory_pools:
                self.sample.add_missing(name, pool, error)

    def _note_queue(self, schedd: str, queue: QueueSample) -> Iterator[Batch]:
        self._schedds[schedd].clock = queue.clock or self._schedds[schedd].clock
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
