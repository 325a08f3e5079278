"""The gauges about the pool: its problems, and the readings that they are judged by."""

from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import NamedTuple

from archiver.core.text import printable
from archiver.core.times import HOUR
from archiver.questions.grouping import group_by
from archiver.questions.problems.readings import IDLE_CORES, IDLE_GPUS, Readings, usable_idle_cores
from archiver.questions.suspects import Suspect
from archiver.records.problems import Problem
from archiver.records.snapshots.model import ANY_SITE, Schedd, Slots

MAX_DAEMONS_OR_SITES = 300
MAX_SUSPECTS = 20

# Each gauge's name after `condor_pool_`, and its meaning.
GAUGES = {
    "problem": "1 for each problem, from when it is seen in a second sample until it has stayed away for a while.",
    "snapshot_timestamp_seconds": "Time of the latest snapshot of the queues.",
    "schedd_answered": "1 if the schedd's queue could be read in the latest snapshot. Absent if it was not asked.",
    "schedd_duty_cycle_ratio": "Share of time that the schedd is busy.",
    "schedd_job_limit_ratio": "Running jobs over MAX_JOBS_RUNNING.",
    "schedd_jobs": "Jobs in the schedd's queue, and those that it has yet to make.",
    "site_cores": "The site's cores: all, and the idle ones that have memory to go with them.",
    "site_gpus": "The site's GPUs: all, and the unclaimed ones.",
    "site_waiting_cores": "Cores that idle jobs ask for which may run at the site.",
    "site_waiting_gpus": "GPUs that idle jobs ask for which may run at the site.",
    "negotiation_cycle_seconds": "Length of the negotiator's last complete cycle.",
    "negotiation_age_seconds": "Time from the end of that cycle to the snapshot.",
    "suspect_runs": "Runs in the last hour at a site or host where far more of them end badly than elsewhere.",
    "suspect_bad_runs": "Those of them that failed or were held; or those that were evicted.",
    "unused_gpu_seconds": "GPU time of the jobs that ended in the last day and used under 1% of their GPUs.",
    "endpoint_failures": "Files that a cache or server failed to move in the last hour, without users' own mistakes.",
    "endpoint_successes": "Files that it moved in that hour.",
}


class Reading(NamedTuple):
    gauge: str
    labels: dict[str, str]
    value: float
    expires: float  # the reading is not served after this time


Figure = tuple[str, dict[str, str | None], float | None]  # a gauge, its labels, and its value if that is known


def read_gauges(readings: Readings, problems: Iterable[Problem], prefix: str, interval: float) -> list[Reading]:
    """Return the readings, which the next are to replace within `interval`. A gauge that is not known is left out."""
    # Prometheus refuses a series that is given twice, and two names can look the same once they are printable.
    series: dict[tuple[str, ...], Reading] = {}

    def add(figures: Iterable[Figure], *kinds: str) -> None:
        with readings.unless_unknown():
            passes = [(readings.now, interval), *(readings.snapshot(kind)[:2] for kind in kinds)]
            expires = min(readings.stale_from(at, length) for at, length in passes)
            for gauge, labels, value in list(figures):
                if value is not None:
                    shown = {"index_prefix": prefix} | {name: printable(text or "") for name, text in labels.items()}
                    series[gauge, *shown.values()] = Reading(gauge, shown, float(value), expires)

    add(_problems(problems))
    add(_queues(readings), "queue")
    add(_schedds(readings), "schedds")
    add(_sites(readings), "slots")
    add(_waiting(readings), "queue", "slots")
    add(_negotiators(readings), "negotiators")
    for read in (_snapshot_time, _failures, _evictions, _unused_gpus, _endpoints):
        add(read(readings))
    return list(series.values())


def _problems(problems: Iterable[Problem]) -> Iterator[Figure]:
    counts: Counter[str] = Counter()
    for problem in sorted(problems, key=lambda problem: problem.rank):
        counts[problem.kind] += 1
        if counts[problem.kind] <= MAX_SUSPECTS:
            yield "problem", {"kind": problem.kind, **problem.about}, 1


def _snapshot_time(readings: Readings) -> Iterator[Figure]:
    if latest := readings.latest("queue"):  # unlike the other gauges, this one stays when the snapshots are stale
        yield "snapshot_timestamp_seconds", {}, latest.time


def _queues(readings: Readings) -> Iterator[Figure]:
    for row in nlargest(MAX_DAEMONS_OR_SITES, readings.queues, lambda row: (row.Running or 0) + (row.Held or 0)):
        for state in ("Running", "Idle", "Held", "Unmaterialized"):
            yield "schedd_jobs", {"schedd": row.ScheddName, "state": state.lower()}, getattr(row, state)


def _schedds(readings: Readings) -> Iterator[Figure]:
    def trouble(row: Schedd) -> float:
        return max(not row.Answered, row.RecentDaemonCoreDutyCycle or 0, (row.PercentOfJobLimit or 0) / 100)

    for row in nlargest(MAX_DAEMONS_OR_SITES, readings.schedds, trouble):
        labels = {"schedd": row.ScheddName}
        yield "schedd_answered", labels, row.Answered
        yield "schedd_duty_cycle_ratio", labels, row.RecentDaemonCoreDutyCycle
        yield "schedd_job_limit_ratio", labels, row.PercentOfJobLimit and row.PercentOfJobLimit / 100


def _largest_sites(readings: Readings) -> list[Slots]:
    return nlargest(MAX_DAEMONS_OR_SITES, readings.sites, lambda row: row.Cores or 0)


def _sites(readings: Readings) -> Iterator[Figure]:
    for row in _largest_sites(readings):
        site = {"site": row.Site}
        yield "site_cores", site | {"state": "all"}, row.Cores
        yield "site_cores", site | {"state": "idle"}, usable_idle_cores(row)
        if row.TotalGpus:
            yield "site_gpus", site | {"state": "all"}, row.TotalGpus
            yield "site_gpus", site | {"state": "idle"}, row.IdleGpus


def _waiting(readings: Readings) -> Iterator[Figure]:
    """Yield the demand at each site that has slots. Other sites get no series, since users can name any site."""
    groups = group_by(
        readings.archive, "queue", readings.at_latest("queue", "request"), ["Site"], [IDLE_CORES, IDLE_GPUS]
    )
    by_site = {group.key[0]: group for group in groups}
    for row in _largest_sites(readings):
        waiting = [by_site[site] for site in (row.Site, ANY_SITE) if site in by_site]
        yield "site_waiting_cores", {"site": row.Site}, sum(group.total(IDLE_CORES) for group in waiting)
        if row.TotalGpus:
            yield "site_waiting_gpus", {"site": row.Site}, sum(group.total(IDLE_GPUS) for group in waiting)


def _negotiators(readings: Readings) -> Iterator[Figure]:
    at = readings.snapshot("negotiators").time
    for row in nlargest(MAX_DAEMONS_OR_SITES, readings.negotiators, lambda row: row.LastNegotiationCycleDuration0 or 0):
        labels = {"pool": row.Pool, "negotiator": row.NegotiatorName}
        yield "negotiation_cycle_seconds", labels, row.LastNegotiationCycleDuration0
        if row.LastNegotiationCycleEnd0:
            yield "negotiation_age_seconds", labels, max(at - row.LastNegotiationCycleEnd0, 0)


def _failures(readings: Readings) -> Iterator[Figure]:
    yield from _suspects("failures", readings.failing)


def _evictions(readings: Readings) -> Iterator[Figure]:
    yield from _suspects("evictions", readings.evicting)


def _suspects(by: str, suspects: list[Suspect]) -> Iterator[Figure]:
    for suspect in suspects[:MAX_SUSPECTS]:
        labels = {"by": by, "site": suspect.site, "host": suspect.host}
        yield "suspect_runs", labels, suspect.jobs
        yield "suspect_bad_runs", labels, suspect.failed


def _unused_gpus(readings: Readings) -> Iterator[Figure]:
    if readings.unused_gpus:
        yield "unused_gpu_seconds", {}, readings.unused_gpus[1] * HOUR


def _endpoints(readings: Readings) -> Iterator[Figure]:
    for endpoint, (failed, moved) in readings.endpoints.items():
        yield "endpoint_failures", {"endpoint": endpoint}, failed
        yield "endpoint_successes", {"endpoint": endpoint}, moved
