"""Serves the gauges about the pool. A task saves them in the state, so that a scrape asks no server."""

import time
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.daemon.tasks import ScheduledTask, TaskQueue, TaskResult
from archiver.ingest.pipeline import Pipeline
from archiver.questions.gauges import GAUGES, Reading, read_gauges
from archiver.state import State, keys
from archiver.state.source_id import SourceId, SourceKind


def gauge_tasks(config: Config) -> list[ScheduledTask]:
    def run(pipeline: Pipeline, _queue: TaskQueue) -> TaskResult:
        readings, problems = read_gauges(pipeline.open_archive(), int(time.time()))
        pipeline.state.save(keys.pool_gauges(), readings)
        return TaskResult(problems=problems)

    if not config.metrics_port or not config.is_first_shard:
        return []
    source, interval = SourceId(SourceKind.ARCHIVE, "gauges"), config.snapshots.interval
    return [ScheduledTask(source, run, interval, config.history.timeout, retry_timeout=interval)]


class PoolCollector(Collector):
    def __init__(self, state: State) -> None:
        self.state = state

    def collect(self) -> Iterator[Metric]:
        try:
            saved = self.state.get(keys.pool_gauges()) or ()
        except ArchiverError:  # `state_readable` reports it
            return
        families = {name: GaugeMetricFamily(f"condor_pool_{name}", meaning) for name, meaning in GAUGES.items()}
        for reading in map(Reading._make, saved):
            if (family := families.get(reading.gauge)) and time.time() < reading.expires:
                family.add_sample(family.name, reading.labels, reading.value)
        yield from families.values()
