"""The `demand` kind: idle jobs by the sites where they may run."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from archiver.records.fields import Count, Measure, described
from archiver.snapshots.kind import Readings, SnapshotKind
from archiver.snapshots.model import OTHER, OneOrMore, OwnerAndTask, Snapshot, weight
from archiver.snapshots.queue import QUEUE_READER, QueueSample
from archiver.snapshots.rows import ROW_LIMIT, Row, RowSums, key_of

_GAUGES = ("Pressure", "UniquePressure", "PressureCores", "UniquePressureCores", "Running", "RunningCores")
_MAX_TYPES = 20


class Demand(OwnerAndTask, Snapshot):
    """Idle jobs by the sites where they may run. A job counts at each, so sites do not add up to the idle jobs.

    Jobs that name no site are under the site `(any)`, and under no other. Grid jobs are no demand on this pool.

    Levels:
    - `site`: one row a site that has demand, running jobs or slots, zeros included.
    - `type`: one row a site and type.
    - `task`: by schedd, type, user, task, sub-task and set of desired sites. `Site` lists the whole set, so a filter
      or a split on `Site` gives that site's pressure, and a sum with neither counts each job once.
    """

    Site: OneOrMore = described("The site, or `(any)`. For `task`, every site that the jobs may run at.")
    Tier: OneOrMore = described("First part of each CMS site's name.")
    Country: OneOrMore = described("Second part of each CMS site's name.")
    Pressure: Count = described("Idle jobs that may run at the site.")
    UniquePressure: Count = described("Idle jobs that may run only there.")
    PressureCores: Measure = described("Cores that the jobs in `Pressure` ask for.")
    UniquePressureCores: Measure = described("Cores that the jobs in `UniquePressure` ask for.")
    Running: Count = described("For `site` and `type`: jobs running at the site.")
    RunningCores: Measure = described("For `site` and `type`: their cores.")
    Queued: Count = described("For `site`: `Running` + `Pressure`. Tables are ranked by it.")
    PressureSeconds: Measure = weight("Pressure")
    UniquePressureSeconds: Measure = weight("UniquePressure")
    PressureCoresSeconds: Measure = weight("PressureCores")
    UniquePressureCoresSeconds: Measure = weight("UniquePressureCores")
    RunningSeconds: Measure = weight("Running")
    RunningCoresSeconds: Measure = weight("RunningCores")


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


DEMAND = SnapshotKind("demand", Demand, QUEUE_READER, _rows)
