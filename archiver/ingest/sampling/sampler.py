"""Queries every daemon of the pools, each in a worker of its own, so that a hung daemon costs only its own rows."""

from collections.abc import Iterator, Sequence
from functools import partial

from archiver.condor.job_queue import NO_PROC
from archiver.config.settings import Config
from archiver.core.text import first_few
from archiver.core.times import DAY
from archiver.ingest.pools import best_collectors, chosen_schedds
from archiver.ingest.sampling.kind import ListedSchedd, SamplingContext
from archiver.ingest.sampling.queue import QUEUE_READER, QueueSample, read_collector
from archiver.ingest.sampling.sample import Sample, readers
from archiver.ingest.sampling.started import StartedJobs
from archiver.ingest.sources.batch import Batch, in_chunks
from archiver.records.document import Document
from archiver.records.jobs.normalise import Normaliser
from archiver.state import State, keys
from archiver.state.backoff import BackingOffError, DaemonRequest, Querier

_BATCH_ROWS = 2000
_MAX_JOBS_NAMED = 10


class Sampler:
    """Takes one sample of the pools, which is whole once `batches` has ended."""

    def __init__(self, config: Config, normaliser: Normaliser, state: State, at: int) -> None:
        self.config, self.normaliser, self.state = config, normaliser, state
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.sample = Sample(at, config.snapshots.interval)
        self.started: list[StartedJobs] = []  # of each schedd that answered
        self._querier = Querier(state, "snapshots", config.snapshots.interval, config.snapshots.timeout, config.workers)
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
        """Fill in `sample` and `started`, and yield the events that the queues show on the way."""
        context = self._find_daemons()
        requests = [
            DaemonRequest(name, source, *query)
            for name, reader in readers().items()
            for source, query in reader.queries(context).items()
        ]
        answers = {}
        for request, (answer, error) in self._querier.run(requests):
            if error:
                self.problems.append(f"{request.subject} of {request.source}: {error}")
                self.sample.add_missing(request.subject, request.source, error.problem)
                if request.subject == QUEUE_READER.name and not isinstance(error, BackingOffError):
                    self.sample.silent_schedds.append(request.source)
                continue
            answers[request] = answer
            if isinstance(answer, QueueSample):
                yield from self._note_queue(request.source, answer)
        # The configuration's order counts, since the first answer about a thing is used.
        for request in filter(answers.__contains__, requests):
            self.sample.add(request.subject, request.source, answers[request])
        sites = self._sites | dict.fromkeys(self.sample.sites, self.sample.at)
        self.sample.sites = sorted(sites)
        yield Batch(acknowledge=partial(self.state.save, self._key, keys.Seen(self._schedds, sites)))

    def _find_daemons(self) -> SamplingContext:
        config, at = self.config, self.sample.at
        collectors, errors = best_collectors(
            [*config.pool, *config.snapshots.factory_pools],
            partial(self._querier.ask_each, "collector", read_collector),
        )
        for pool, error in errors.items():
            self.problems.append(f"collector {pool}: {error}")
            for name, reader in readers().items():
                if pool in config.pool or reader.reads_factory_pools:
                    self.sample.add_missing(name, pool, str(error))
        schedds = {}
        for daemon, pools in chosen_schedds(config, collectors):
            clock = self._schedds[daemon.name].clock if daemon.name in self._schedds else 0
            self._schedds[daemon.name] = keys.SeenSchedd(daemon.pool, at, clock)
            statistics = collectors[daemon.pool].statistics.get(daemon.name, {})
            schedds[daemon.name] = ListedSchedd(daemon, statistics | {"Pools": pools}, clock)
        self.sample.schedd_pools = {name: schedd.pool for name, schedd in self._schedds.items()}
        for name, pool in self.sample.schedd_pools.items():
            if name not in schedds:
                cause = "its collector does not list it" if pool in collectors else "its collector did not answer"
                self.sample.add_missing(QUEUE_READER.name, name, cause)
                if pool in collectors:
                    self.sample.silent_schedds.append(name)
        return SamplingContext(config, self.normaliser, at, collectors, schedds)

    def _note_queue(self, schedd: str, queue: QueueSample) -> Iterator[Batch]:
        self._schedds[schedd].clock = queue.clock or self._schedds[schedd].clock
        if queue.unsafe_jobs:
            ids = [f"{cluster}.{proc}".removesuffix(f".{NO_PROC}") for cluster, proc in queue.unsafe_jobs]
            names = first_few(ids, _MAX_JOBS_NAMED)
            self.warnings.append(
                f"{schedd} has jobs whose attributes refer to each other in a way that can stall a schedd: {names}. "
                "They are counted without asking it to follow those references. If they are over a hundred, `usage` "
                "may lack their hours until they end. See them with `condor_q -long`."
            )
        self.started += filter(None, [queue.started])
        events, queue.events, queue.unsafe_jobs, queue.started = queue.events, [], [], None
        return document_batches(events)


def document_batches(documents: Sequence[Document]) -> Iterator[Batch]:
    return (Batch(documents=chunk) for chunk in in_chunks(documents, _BATCH_ROWS))
