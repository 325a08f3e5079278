"""What a kind of snapshot declares: a reader, and a function that makes rows of the reader's answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from archiver.condor.collector import Daemon
from archiver.config.settings import Config
from archiver.records.jobs.normalise import Normaliser
from archiver.records.snapshots.rows import Row

Reading = TypeVar("Reading")


class DaemonRequest(NamedTuple):
    """One request to one daemon or web server. It runs in a worker, and backs off if it times out."""

    source: str  # the schedd, pool or URL, as `Missing` names it
    run: Callable[[], Any]
    daemon_started: int = 0


class Collector(NamedTuple):
    address: str
    started: int


class ListedSchedd(NamedTuple):
    daemon: Daemon
    statistics: dict[str, Any]  # from its ad in the collector
    last_sampled: int  # by its own clock


@dataclass(frozen=True)
class SamplingContext:
    """The daemons that a pass has found, and what a reader needs to query them."""

    config: Config
    normaliser: Normaliser
    at: int
    collectors: Mapping[str, Collector]  # by pool; a pool whose collectors did not answer is absent
    schedds: Mapping[str, ListedSchedd]

    def each_pool(
        self, read: Callable[["SamplingContext", str], Any], *, factory_pools: bool = False
    ) -> Iterator[DaemonRequest]:
        """Yield a query for each pool, which calls `read` with this object and the pool's name."""
        for pool, collector in self.collectors.items():
            if factory_pools or pool in self.config.pool:
                yield DaemonRequest(pool, partial(read, self, pool), collector.started)


@dataclass(frozen=True)
class Reader(Generic[Reading]):
    """Gets the answers that one or more kinds are made of."""

    name: str
    answer_type: type[Reading]  # plain data that pydantic can validate, since archivers share it as JSON
    queries: Callable[[SamplingContext], Iterable[DaemonRequest]]
    sites: Callable[[Reading], Iterable[str | None]] = lambda _: ()  # the sites that an answer shows to have resources
    reads_factory_pools: bool = False


@dataclass(frozen=True)
class Readings(Generic[Reading]):
    """One reader's results in one pass, over all archivers. Each source appears once."""

    answers: Mapping[str, Reading]  # by source; where two describe the same thing, use the first
    missing: Mapping[str, str]  # the error, by source
    sites: frozenset[str]  # those that have had resources in the last day
    schedd_pools: Mapping[str, str]


@dataclass(frozen=True)
class SnapshotKind(Generic[Reading]):
    name: str  # in `PREFIX-NAME-YYYY.MM.DD`, and in `GAUGE_KINDS`, which has its model
    reader: Reader[Reading]
    rows: Callable[[Readings[Reading]], Iterable[Row]]
