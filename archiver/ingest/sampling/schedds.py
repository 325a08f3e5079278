"""The `schedds` kind: the statistics that each schedd sends to its collector."""

import re
from collections.abc import Iterator
from typing import Any

from archiver.classad.model import Ad
from archiver.condor.bindings import to_ad
from archiver.condor.collector import Daemon, find_daemons, query_collector
from archiver.ingest.sampling.kind import Readings, SnapshotKind
from archiver.ingest.sampling.queue import QUEUE_READER, QueueSample
from archiver.records.jobs.requests import amount_from_text
from archiver.records.snapshots.rows import Row, copy_fields, key_of, keyword_value
from archiver.records.snapshots.schedds import ScheddStatistics

_RATES = {
    "SubmitsPerMinute": "RecentJobsSubmitted",
    "StartsPerMinute": "RecentJobsStarted",
    "ExitsPerMinute": "RecentJobsExited",
    "CompletionsPerMinute": "RecentJobsCompleted",
}
_DAGMAN_LIMIT = re.compile(r"(?i)TotalSchedulerJobsRunning\s*<\s*([0-9]{1,9})\b")


def read_schedds(collector: str) -> list[tuple[Daemon, dict[str, Any]]]:
    """Return each schedd that the collector lists, with its statistics."""
    ads = query_collector(collector, "Schedd", ["Name", "StartSchedulerUniverse", *ScheddStatistics.model_fields])
    statistics = {keyword_value(ad.values.get("name")): schedd_statistics(ad) for ad in map(to_ad, ads)}
    return [(daemon, statistics.get(daemon.name, {})) for daemon in find_daemons(collector)]


def schedd_statistics(ad: Ad) -> dict[str, Any]:
    statistics = copy_fields(ScheddStatistics, ad.values)
    if statistics.get("MaxJobsRunning") and amount_from_text(statistics.get("TotalRunningJobs")) is not None:
        statistics["PercentOfJobLimit"] = 100 * statistics["TotalRunningJobs"] / statistics["MaxJobsRunning"]
    if window := statistics.get("RecentStatsLifetime"):
        statistics |= {
            rate: amount_from_text(60 * statistics[count] / window)
            for rate, count in _RATES.items()
            if count in statistics
        }
    if (start := ad.expressions.get("startscheduleruniverse")) and (limit := _DAGMAN_LIMIT.search(start.text)):
        statistics["MaxDagmansRunning"] = int(limit[1])
    return statistics


def _rows(readings: Readings[QueueSample]) -> Iterator[Row]:
    for name, pool in readings.schedd_pools.items():
        key = key_of(Pool=pool, ScheddName=name)
        if name in readings.answers:
            yield Row("schedd", key, readings.answers[name].statistics | {"Answered": True})
        else:
            yield Row("schedd", key, {"Answered": False, "Error": keyword_value(readings.missing.get(name))})


SCHEDDS = SnapshotKind("schedds", QUEUE_READER, _rows)
