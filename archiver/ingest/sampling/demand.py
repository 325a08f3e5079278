"""The `demand` kind: idle jobs by the sites where they may run."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from archiver.ingest.sampling.kind import Readings, SnapshotKind
from archiver.ingest.sampling.queue import QUEUE_READER, QueueSample
from archiver.records.snapshots.model import OTHER
from archiver.records.snapshots.rows import ROW_LIMIT, Row, RowSums, key_of

_GAUGES = ("Pressure", "UniquePressure", "PressureCores", "UniquePressureCores", "Running", "RunningCores")
_MAX_TYPES = 20


def _rows(readings: Readings[QueueSample]) -> Iterator[Row]:
    if not readings.answers:
        return
    by_site = []
    for sample in readings.answers.values():
        yield from sample.demand_by_task
        by_site += sample.demand_by_site
    # Users can name any site or type, so only the busiest get rows. A site with resources always does.
    named_sites = readings.sites | _busiest(by_site, "Site", ROW_LIMIT)
    named_types = _busiest(by_site, "Type", _MAX_TYPES)
    sites, types = RowSums("site", (*_GAUGES, "Queued")), RowSums("type", _GAUGES)
    for name in sorted(readings.sites):  # with no row, an emptied site's average over time would be too high
        sites.add(key_of(Site=name), {})
    for row in by_site:
        site, job_type = dict(row.key)["Site"], dict(row.key).get("Type")
        key = key_of(Site=site if site in named_sites else OTHER)
        sites.add(key, {**row.values, "Queued": _queued(row)})
        types.add(key + key_of(Type=job_type if job_type in named_types else OTHER), row.values)
    yield from sites.rows() + types.rows()


def _queued(row: Row) -> int:
    return int(row.values.get("Running", 0) + row.values.get("Pressure", 0))


def _busiest(rows: list[Row], field: str, limit: int) -> set[Any]:
    jobs: Counter[Any] = Counter()
    for row in rows:
        jobs[dict(row.key).get(field)] += _queued(row)
    return {name for name, _ in jobs.most_common(limit)}


DEMAND = SnapshotKind("demand", QUEUE_READER, _rows)
