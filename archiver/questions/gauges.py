"""The figures about the pool that alerts are made of. They come from the archive, and never from a daemon."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from heapq import nlargest
from typing import NamedTuple

from archiver.core.errors import IncompleteError
from archiver.core.text import printable
from archiver.core.times import DAY, HOUR, epoch_seconds
from archiver.questions.suspects import GROUP_FIELDS, find_suspects, has_failed, runs_by_task, was_evicted
from archiver.questions.totals import counted_in
from archiver.questions.why.pool_state import pools_in
from archiver.records.snapshots.model import ANY_SITE, PASS
from archiver.store.archive import Archive
from archiver.store.query import TIME, Json, all_of, at_second, between, exists, term, terms
from archiver.store.searches import aggregate, composite_buckets, documents, newest

MAX_DAEMONS_OR_SITES = 300
MAX_SUSPECTS = 20
_VALID_INTERVALS = 3  # a pass is read up to one interval after it was taken, and one pass may be missed
_CLOCK_TOLERANCE = 60
_UNUSED_GPU_PERCENT = 1
_CYCLE_END = "LastNegotiationCycleEnd0"
_PAGE = 10_000
_USERS_MISTAKES = ("not_found", "authorization", "parameter")

# Each gauge's name after `condor_pool_`, and its meaning.
GAUGES = {
    "snapshot_timestamp_seconds": "Time of the latest snapshot of the queues.",
    "schedd_answered": "1 if the schedd's queue could be read in the latest snapshot.",
    "schedd_duty_cycle_ratio": "Share of time that the schedd is busy.",
    "schedd_job_limit_ratio": "Running jobs over MAX_JOBS_RUNNING.",
    "schedd_jobs": "Jobs in the schedd's queue.",
    "site_cores": "The site's cores: all, and the idle ones that have memory to go with them.",
    "site_gpus": "The site's GPUs: all, and the unclaimed ones.",
    "site_waiting_cores": "Cores that idle jobs ask for which may run at the site.",
    "site_waiting_gpus": "GPUs that idle jobs ask for which may run at the site.",
    "negotiation_cycle_seconds": "Length of the negotiator's last complete cycle.",
    "negotiation_age_seconds": "Time from the end of that cycle to the snapshot.",
    "suspect_runs": "Runs in the last hour at a site or host where far more of them end badly than elsewhere.",
    "suspect_bad_runs": "Those of them that failed, or were evicted.",
    "unused_gpu_seconds": "GPU time of the jobs that ended in the last day and used under 1% of their GPUs.",
    "endpoint_failures": "Files that a cache or server failed to move in the last hour, without users' own mistakes.",
    "endpoint_successes": "Files that it moved in that hour.",
}


class Reading(NamedTuple):
    gauge: str
    labels: dict[str, str]
    value: float
    expires: float  # it is not served after this time


Figure = tuple[str, dict[str, str | None], float | None]  # a gauge, its labels, and its value if that is known


def read_gauges(archive: Archive, now: int) -> tuple[list[Reading], list[str]]:
    """Return the readings, and the problems. A gauge that needs an index which is out of reach is left out."""
    if not archive.can_list or archive.is_empty():
        return [], []
    settings = archive.config.snapshots
    readings: list[Reading] = []
    problems: set[str] = set()

    def add(figures: Iterable[Figure], as_of: int, interval: float = 0) -> None:
        expires = as_of + _VALID_INTERVALS * max(interval, settings.interval) + settings.timeout
        for gauge, labels, value in list(figures) if now < expires else ():
            if value is not None:
                shown = {name: printable(text or "") for name, text in labels.items()}
                readings.append(
                    Reading(gauge, {"index_prefix": archive.config.index_prefix, **shown}, float(value), expires)
                )

    @contextlib.contextmanager
    def unless_incomplete() -> Iterator[None]:
        try:
            yield
        except IncompleteError as error:
            problems.add(f"some gauges about the pool are left out: {error}")

    passes: dict[str, _Pass] = {}
    for kind, read in _FROM_SNAPSHOTS.items():
        with unless_incomplete():
            if latest := _latest_pass(archive, kind, now):
                passes[kind] = latest
                add(read(archive, latest.at), latest.at, latest.interval)
    if queue := passes.get("queue"):
        add([("snapshot_timestamp_seconds", {}, queue.at)], now)  # it outlives the others, and tells why they are gone
        if slots := passes.get("slots"):
            with unless_incomplete():
                add(_waiting(archive, queue.at, slots.at), *min(queue, slots))
    for summarise in _FROM_HISTORY:
        with unless_incomplete():
            add(summarise(archive, now), now)
    # Prometheus refuses a series that is given twice, and two names can look the same once they are printable.
    return list({(each.gauge, *each.labels.items()): each for each in readings}.values()), sorted(problems)


class _Pass(NamedTuple):
    at: int
    interval: float


def _latest_pass(archive: Archive, kind: str, now: int) -> _Pass | None:
    row = newest(archive, kind, all_of(term("Level", PASS), between(None, now + _CLOCK_TOLERANCE)))
    return _Pass(epoch_seconds(row[TIME]), row.get("Interval", 0)) if row else None


def _rows(archive: Archive, kind: str, level: str, at: int, rank: Callable[[Json], float]) -> list[Json]:
    rows = documents(archive, kind, all_of(term("Level", level), at_second(at)))
    return nlargest(MAX_DAEMONS_OR_SITES, rows, key=rank)


def _queues(archive: Archive, at: int) -> Iterator[Figure]:
    for row in _rows(archive, "queue", "schedd", at, lambda row: row.get("Running", 0) + row.get("Held", 0)):
        for state in ("Running", "Idle", "Held"):
            yield "schedd_jobs", {"schedd": row.get("ScheddName"), "state": state.lower()}, row.get(state)


def _schedds(archive: Archive, at: int) -> Iterator[Figure]:
    def trouble(row: Json) -> float:
        return max(not row.get("Answered"), row.get("RecentDaemonCoreDutyCycle", 0), _job_limit_ratio(row) or 0)

    for row in _rows(archive, "schedds", "schedd", at, trouble):
        labels = {"schedd": row.get("ScheddName")}
        yield "schedd_answered", labels, row.get("Answered")
        yield "schedd_duty_cycle_ratio", labels, row.get("RecentDaemonCoreDutyCycle")
        yield "schedd_job_limit_ratio", labels, _job_limit_ratio(row)


def _job_limit_ratio(row: Json) -> float | None:
    return row["PercentOfJobLimit"] / 100 if "PercentOfJobLimit" in row else None


def _largest_sites(archive: Archive, at: int) -> list[Json]:
    return _rows(archive, "slots", "site", at, lambda row: row.get("Cores", 0))


def _sites(archive: Archive, at: int) -> Iterator[Figure]:
    for row in _largest_sites(archive, at):
        site = {"site": row.get("Site")}
        yield "site_cores", site | {"state": "all"}, row.get("Cores")
        yield "site_cores", site | {"state": "idle"}, row.get("IdleCores", 0) - row.get("StrandedCores", 0)
        if row.get("TotalGpus"):
            yield "site_gpus", site | {"state": "all"}, row["TotalGpus"]
            yield "site_gpus", site | {"state": "idle"}, row.get("IdleGpus")


def _waiting(archive: Archive, queue_at: int, slots_at: int) -> Iterator[Figure]:
    """Only sites with slots get series, since users can ask for sites of any name."""
    sums = {name: {"sum": {"field": name}} for name in ("IdleCores", "IdleGpus")}
    requests = all_of(term("Level", "request"), at_second(queue_at))
    waiting = {
        bucket["key"]["Site"]: Counter({name: bucket[name]["value"] for name in sums})
        for bucket in composite_buckets(archive, "queue", requests, ["Site"], sums)
    }
    for row in _largest_sites(archive, slots_at):
        wanted = waiting.get(row.get("Site"), Counter()) + waiting.get(ANY_SITE, Counter())
        yield "site_waiting_cores", {"site": row.get("Site")}, wanted["IdleCores"]
        if row.get("TotalGpus"):
            yield "site_waiting_gpus", {"site": row.get("Site")}, wanted["IdleGpus"]


def _negotiators(archive: Archive, at: int) -> Iterator[Figure]:
    length = "LastNegotiationCycleDuration0"
    rows = _rows(archive, "negotiators", "negotiator", at, lambda row: row.get(length, 0))
    # A negotiator sends no ad in a long cycle, or once it has died, and its collector soon forgets it.
    for pool in sorted(_pools_with_schedds(archive, at) - {row.get("Pool") for row in rows if row.get(_CYCLE_END)}):
        earlier = all_of(term("Level", "negotiator"), term("Pool", pool), exists(_CYCLE_END), between(at - DAY, at))
        if last := newest(archive, "negotiators", earlier):
            rows.append(last)
    for row in rows:
        labels = {"pool": row.get("Pool"), "negotiator": row.get("NegotiatorName")}
        yield "negotiation_cycle_seconds", labels, row.get(length)
        if ended := row.get(_CYCLE_END):
            yield "negotiation_age_seconds", labels, max(at - ended, 0)


def _pools_with_schedds(archive: Archive, at: int) -> set[str]:
    """The pools that are still sampled, and whose collector answered."""
    answered = all_of(term("Level", "schedd"), term("Answered", True), at_second(at))
    rows = documents(archive, "schedds", answered, _source=["Pool", "Pools"])
    return {pool for row in rows for pool in pools_in(row)}


def _suspects(
    archive: Archive, kind: str, now: int, by: str, is_bad: Callable[[Json], bool | None]
) -> Iterator[Figure]:
    query = counted_in(archive, _last_hour(now), kind)
    buckets = composite_buckets(archive, kind, query, GROUP_FIELDS, page_size=_PAGE)
    suspects = find_suspects(runs_by_task(buckets, is_bad))
    for suspect in suspects[:MAX_SUSPECTS]:
        labels = {"by": by, "site": suspect.site, "host": suspect.host}
        yield "suspect_runs", labels, suspect.jobs
        yield "suspect_bad_runs", labels, suspect.failed


def _failures(archive: Archive, now: int) -> Iterator[Figure]:
    return _suspects(archive, "jobs", now, "failures", has_failed)


def _evictions(archive: Archive, now: int) -> Iterator[Figure]:
    return _suspects(archive, "attempts", now, "evictions", was_evicted)


def _unused_gpus(archive: Archive, now: int) -> Iterator[Figure]:
    unused = all_of(between(now - DAY, now + _CLOCK_TOLERANCE), {"range": {"GpuEff": {"lt": _UNUSED_GPU_PERCENT}}})
    found = aggregate(archive, "jobs", counted_in(archive, unused), {"hours": {"sum": {"field": "GpuEffHeldHr"}}})
    if found:
        yield "unused_gpu_seconds", {}, found["hours"]["value"] * HOUR


def _endpoints(archive: Archive, now: int) -> Iterator[Figure]:
    """The endpoints with the most failures. A cache has failed even if the next one delivered the file."""

    def files_by(field: str, query: Json, **options: object) -> dict[str, int]:
        ranking = {"terms": {"field": field, "size": MAX_SUSPECTS, "shard_size": 1000, **options}}
        found = aggregate(archive, "transfers", all_of(_last_hour(now), query), {"top": ranking})
        return {bucket["key"]: bucket["doc_count"] for bucket in found.get("top", {}).get("buckets", ())}

    if failures := files_by("FailedEndpoints", all_of(but=[terms("ErrorClass", _USERS_MISTAKES)])):
        successes = files_by("Endpoint", term("TransferFailed", 0), include=list(failures))
        for endpoint, count in failures.items():
            yield "endpoint_failures", {"endpoint": endpoint}, count
            yield "endpoint_successes", {"endpoint": endpoint}, successes.get(endpoint, 0)


def _last_hour(now: int) -> Json:
    return between(now - HOUR, now + _CLOCK_TOLERANCE)


_FROM_SNAPSHOTS = {"queue": _queues, "schedds": _schedds, "slots": _sites, "negotiators": _negotiators}
_FROM_HISTORY = (_failures, _evictions, _unused_gpus, _endpoints)
