"""The figures about the pool that alerts are made of. All are read from the archive, and none from a daemon."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import nlargest
from typing import NamedTuple

from archiver.core.errors import IncompleteError
from archiver.core.text import printable
from archiver.core.times import DAY, HOUR
from archiver.questions.grouping import group_by, plan_totals
from archiver.questions.measures import MEASURED_GPU_HOURS, Below, total
from archiver.questions.passes import latest_pass, rows_at, up_to_now
from archiver.questions.suspects import Suspect, evicting_locations, failing_locations
from archiver.questions.totals import counted_in
from archiver.questions.why.pool_state import pools_in
from archiver.records.snapshots.model import ANY_SITE, Negotiator, Queue, Schedd, Slots, SnapshotPass
from archiver.records.transfers.results import USERS_MISTAKES
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, at_second, between, exists, term, terms
from archiver.store.searches import newest, read_as, run_alone

MAX_DAEMONS_OR_SITES = 300
MAX_SUSPECTS = 20
_VALID_INTERVALS = 3  # a pass is read up to one interval after it was taken, and one pass may be missed
_UNUSED_GPU_PERCENT = 1
_IDLE_CORES, _IDLE_GPUS = total("Idle cores", "IdleCores"), total("Idle GPUs", "IdleGpus")

# Each gauge's name after `condor_pool_`, and its meaning.
GAUGES = {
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


def read_gauges(archive: Archive, now: int) -> tuple[list[Reading], list[str]]:
    """Return the readings, and the problems. A gauge that needs an index which is out of reach is left out."""
    if not archive.can_list or archive.is_empty():
        return [], []
    settings = archive.config.snapshots
    # Prometheus refuses a series that is given twice, and two names can look the same once they are printable.
    readings: dict[tuple[str, ...], Reading] = {}
    problems: set[str] = set()

    def add(figures: Iterable[Figure], as_of: int, interval: float = 0) -> None:
        expires = as_of + _VALID_INTERVALS * max(interval, settings.interval) + settings.timeout
        for gauge, labels, value in list(figures) if now < expires else ():
            if value is not None:
                shown = {name: printable(text or "") for name, text in labels.items()}
                shown = {"index_prefix": archive.config.index_prefix, **shown}
                readings[gauge, *shown.values()] = Reading(gauge, shown, float(value), expires)

    @contextlib.contextmanager
    def unless_incomplete() -> Iterator[None]:
        try:
            yield
        except IncompleteError as error:
            problems.add(f"some gauges about the pool are left out: {error}")

    passes: dict[str, SnapshotPass] = {}
    for kind, read in _FROM_SNAPSHOTS.items():
        with unless_incomplete():
            if latest := latest_pass(archive, kind, up_to_now(now)):
                passes[kind] = latest
                add(read(archive, latest.time), latest.time, latest.interval)
    if queue := passes.get("queue"):
        # Unlike the other gauges, this one stays when the snapshots are stale, so that an alert can say so.
        add([("snapshot_timestamp_seconds", {}, queue.time)], now)
        if slots := passes.get("slots"):
            with unless_incomplete():
                add(_waiting(archive, queue.time, slots.time), *min(queue, slots)[:2])
    for summarise in _FROM_HISTORY:
        with unless_incomplete():
            add(summarise(archive, now), now)
    return list(readings.values()), sorted(problems)


def _queues(archive: Archive, at: int) -> Iterator[Figure]:
    rows = rows_at(archive, "queue", Queue, at, term("Level", "schedd"))
    for row in nlargest(MAX_DAEMONS_OR_SITES, rows, lambda row: (row.Running or 0) + (row.Held or 0)):
        for state in ("Running", "Idle", "Held", "Unmaterialized"):
            yield "schedd_jobs", {"schedd": row.ScheddName, "state": state.lower()}, getattr(row, state)


def _schedds(archive: Archive, at: int) -> Iterator[Figure]:
    def trouble(row: Schedd) -> float:
        return max(not row.Answered, row.RecentDaemonCoreDutyCycle or 0, (row.PercentOfJobLimit or 0) / 100)

    rows = rows_at(archive, "schedds", Schedd, at, term("Level", "schedd"))
    for row in nlargest(MAX_DAEMONS_OR_SITES, rows, trouble):
        labels = {"schedd": row.ScheddName}
        yield "schedd_answered", labels, row.Answered
        yield "schedd_duty_cycle_ratio", labels, row.RecentDaemonCoreDutyCycle
        yield "schedd_job_limit_ratio", labels, row.PercentOfJobLimit and row.PercentOfJobLimit / 100


def _largest_sites(archive: Archive, at: int) -> list[Slots]:
    rows = rows_at(archive, "slots", Slots, at, term("Level", "site"))
    return nlargest(MAX_DAEMONS_OR_SITES, rows, lambda row: row.Cores or 0)


def _sites(archive: Archive, at: int) -> Iterator[Figure]:
    for row in _largest_sites(archive, at):
        site = {"site": row.Site}
        yield "site_cores", site | {"state": "all"}, row.Cores
        yield "site_cores", site | {"state": "idle"}, (row.IdleCores or 0) - (row.StrandedCores or 0)
        if row.TotalGpus:
            yield "site_gpus", site | {"state": "all"}, row.TotalGpus
            yield "site_gpus", site | {"state": "idle"}, row.IdleGpus


def _waiting(archive: Archive, queue_at: int, slots_at: int) -> Iterator[Figure]:
    """Yield the demand at each site that has slots. Other sites get no series, since users can name any site."""
    requests = all_of(term("Level", "request"), at_second(queue_at))
    groups = group_by(archive, "queue", requests, ["Site"], [_IDLE_CORES, _IDLE_GPUS])
    by_site = {group.key[0]: group for group in groups}
    for row in _largest_sites(archive, slots_at):
        waiting = [by_site[site] for site in (row.Site, ANY_SITE) if site in by_site]
        yield "site_waiting_cores", {"site": row.Site}, sum(group.total(_IDLE_CORES) for group in waiting)
        if row.TotalGpus:
            yield "site_waiting_gpus", {"site": row.Site}, sum(group.total(_IDLE_GPUS) for group in waiting)


def _negotiators(archive: Archive, at: int) -> Iterator[Figure]:
    is_negotiator = term("Level", "negotiator")
    rows = rows_at(archive, "negotiators", Negotiator, at, is_negotiator)
    rows = nlargest(MAX_DAEMONS_OR_SITES, rows, lambda row: row.LastNegotiationCycleDuration0 or 0)
    answered = rows_at(archive, "schedds", Schedd, at, all_of(term("Level", "schedd"), term("Answered", True)))
    sampled_pools = {pool for schedd in answered for pool in pools_in(schedd)}
    # A negotiator sends no ad in a long cycle, or once it has died, and its collector soon forgets it.
    for pool in sorted(sampled_pools - {row.Pool for row in rows if row.LastNegotiationCycleEnd0}):
        earlier = all_of(is_negotiator, term("Pool", pool), exists("LastNegotiationCycleEnd0"), between(at - DAY, at))
        if last := newest(archive, "negotiators", earlier):
            rows.append(read_as(Negotiator, last))
    for row in rows:
        labels = {"pool": row.Pool, "negotiator": row.NegotiatorName}
        yield "negotiation_cycle_seconds", labels, row.LastNegotiationCycleDuration0
        if row.LastNegotiationCycleEnd0:
            yield "negotiation_age_seconds", labels, max(at - row.LastNegotiationCycleEnd0, 0)


def _suspects(by: str, find: Callable[[Archive, Json], list[Suspect]], archive: Archive, now: int) -> Iterator[Figure]:
    for suspect in find(archive, counted_in(archive, _last(HOUR, now)))[:MAX_SUSPECTS]:
        labels = {"by": by, "site": suspect.site, "host": suspect.host}
        yield "suspect_runs", labels, suspect.jobs
        yield "suspect_bad_runs", labels, suspect.failed


def _unused_gpus(archive: Archive, now: int) -> Iterator[Figure]:
    unused = counted_in(archive, all_of(_last(DAY, now), Below("GpuEff", _UNUSED_GPU_PERCENT).query))
    for jobs in run_alone(archive, plan_totals("jobs", unused, [MEASURED_GPU_HOURS])):
        yield "unused_gpu_seconds", {}, jobs.total(MEASURED_GPU_HOURS) * HOUR


def _endpoints(archive: Archive, now: int) -> Iterator[Figure]:
    """Yield the endpoints with the most failures. A cache has failed even if the next cache delivered the file."""

    def files_by(field: str, query: Json) -> Counter[str]:
        groups = group_by(archive, "transfers", all_of(_last(HOUR, now), exists(field), query), [field])
        return Counter({group.key[0]: group.count for group in groups})

    failures = files_by("FailedEndpoints", all_of(but=[terms("ErrorClass", USERS_MISTAKES)]))
    if worst := dict(failures.most_common(MAX_SUSPECTS)):
        successes = files_by("Endpoint", all_of(term("TransferFailed", 0), terms("Endpoint", worst)))
        for endpoint, files in worst.items():
            yield "endpoint_failures", {"endpoint": endpoint}, files
            yield "endpoint_successes", {"endpoint": endpoint}, successes[endpoint]


def _last(seconds: int, now: int) -> Json:
    return between(now - seconds, up_to_now(now).until)


_FROM_SNAPSHOTS = {"queue": _queues, "schedds": _schedds, "slots": _sites, "negotiators": _negotiators}
_SUSPECTS = partial(_suspects, "failures", failing_locations), partial(_suspects, "evictions", evicting_locations)
_FROM_HISTORY = (*_SUSPECTS, _unused_gpus, _endpoints)
