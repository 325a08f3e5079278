"""What a kind of snapshot declares: a reader, and a function that makes rows of the reader's answers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from archiver.condor.collector import Daemon
from archiver.condor.ping import ping_collector
from archiver.config.settings import Config
from archiver.ingest.pools import Collector
from archiver.records.jobs.normalise import Normaliser
from archiver.records.snapshots.rows import Row

Reading = TypeVar("Reading")
# By schedd, pool or URL: the function that a worker runs, the daemon's `DaemonStartTime` or 0, and a probe.
Queries = dict[str, tuple[Callable[[], Any], int, Callable[[], object]]]


class ListedSchedd(NamedTuple):
    daemon: Daemon
    statistics: dict[str, Any]  # from the schedd's ad in the collector
    last_sampled: int  # by the schedd's clock


@dataclass(frozen=True)
class SamplingContext:
    """The daemons that a pass has found, and what a reader needs for its queries."""

    config: Config
    normaliser: Normaliser
    at: int
    collectors: Mapping[str, Collector]  # by pool; a pool whose collectors did not answer is absent
    schedds: Mapping[str, ListedSchedd]

    def each_pool(self, read: Callable[["SamplingContext", str], Any], *, factory_pools: bool = False) -> Queries:
        """Return a query for each pool, which calls `read` with this context and the pool's name."""
        return {
            pool: (partial(read, self, pool), collector.started, partial(ping_collector, collector.address))
            for pool, collector in self.collectors.items()
            if factory_pools or pool in self.config.pool
        }


@dataclass(frozen=True)
class Reader(Generic[Reading]):
    """Gets the answers that one or more kinds are made of."""

    name: str
    answer_type: type[Reading]  # plain data that pydantic can validate, since archivers share it as JSON
    queries: Callable[[SamplingContext], Queries]
    sites: Callable[[Reading], Iterable[str | None]] = lambda _: ()  # the sites that an answer shows to have resources
    reads_factory_pools: bool = False


@dataclass(frozen=True)
class Readings(Generic[Reading]):
    """One reader's results in one pass, over all archivers. Each source appears once."""

    answers: Mapping[str, Reading]  # by source; if two answers describe the same thing, use the first
    missing: Mapping[str, str]  # the error, by source
    sites: frozenset[str]  # the sites that have had resources in the last day
    schedd_pools: Mapping[str, str]
    silent_schedds: frozenset[str] = frozenset()  # the missing schedds that were seen to fail or to be gone


@dataclass(frozen=True)
class SnapshotKind(Generic[Reading]):
    name: str  # in `PREFIX-NAME-YYYY.MM.DD`, and in `GAUGE_KINDS`, which has the kind's model
    reader: Reader[Reading]
    rows: Callable[[Readings[Reading]], Iterable[Row]]
