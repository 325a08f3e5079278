"""Chooses the collector that speaks for each pool, and the pool that each schedd belongs to."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from archiver.condor.collector import Daemon, find_daemons
from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.core.workers import WorkerResult
from archiver.state.backoff import BackingOffError

Ask = Callable[[set[str]], Iterable[tuple[str, WorkerResult]]]


class Collector(NamedTuple):
    """One collector's answer. Only the sampler asks for the last two fields."""

    address: str
    schedds: list[Daemon]
    started: int = 0
    statistics: Mapping[str | None, dict[str, Any]] = {}  # by schedd


def list_schedds(address: str) -> Collector:
    return Collector(address, find_daemons(address))


def best_collectors(pools: Collection[str], ask: Ask) -> tuple[dict[str, Collector], dict[str, ArchiverError]]:
    """Return each pool's best collector, and an error for each pool in which none answered.

    `ask(addresses)` yields each address with its `Collector`, from a worker of its own, so that a hung collector does
    not hide its spare. The best collector lists the most schedds, since a newly started collector knows only a few.
    """
    results = dict(ask({address for pool in pools for address in pool.split(",")}))
    collectors, errors = {}, {}
    for pool in pools:
        answers = [results[address] for address in pool.split(",")]
        if working := [answer.value for answer in answers if not answer.error]:
            collectors[pool] = max(working, key=lambda collector: len(collector.schedds))
        else:  # a collector that is only left alone must not hide another's failure
            failures = (answer.error for answer in answers if answer.error)
            errors[pool] = min(failures, key=lambda error: isinstance(error, BackingOffError))
    return collectors, errors


def chosen_schedds(config: Config, collectors: Mapping[str, Collector]) -> Iterable[tuple[Daemon, list[str]]]:
    """Return each configured schedd once, with the pools that list the schedd. A flocking schedd has several."""
    schedds: dict[str, tuple[Daemon, list[str]]] = {}
    for pool, collector in collectors.items():
        for daemon in collector.schedds:
            if pool in config.pool and config.wants_schedd(daemon.name):
                first, pools = schedds.setdefault(daemon.name, (daemon._replace(pool=pool), []))
                if daemon.is_same_as(first):
                    pools.append(pool)
    return schedds.values()
