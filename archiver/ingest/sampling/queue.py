"""The kinds of snapshot that are made of the schedds' answers.

`queue` adds up each schedd's jobs, `demand` counts the idle jobs by the sites where they may run, and `schedds` has
the statistics that each schedd sends to its collector.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from archiver.classad.model import Ad, RawAd
from archiver.classad.reading import parse
from archiver.condor.bindings import to_ad
from archiver.condor.collector import evaluated_values, find_daemons, query_collector, remote_setting
from archiver.condor.job_queue import JobId, JobQueue
from archiver.condor.ping import ping_daemon
from archiver.core.times import DAY, HOUR
from archiver.ingest.pools import Collector
from archiver.ingest.sampling.held import HeldJobs
from archiver.ingest.sampling.jobs import IdleJobs, JobGroup, JobGrouper, id_in, projection, reason_events
from archiver.ingest.sampling.kind import ListedSchedd, Queries, Reader, Readings, SamplingContext, SnapshotKind
from archiver.ingest.sampling.materialization import (
    CLUSTER_ATTRIBUTES,
    ScheddSetting,
    UnmaterializedJobs,
    unmaterialized_jobs,
)
from archiver.ingest.sampling.started import StartedJobs
from archiver.records.dates import date_from_text
from archiver.records.document import Document
from archiver.records.jobs.normalise import Normaliser
from archiver.records.jobs.usage import amount_from_text
from archiver.records.snapshots.model import ANY_SITE, OTHER, ScheddStatistics
from archiver.records.snapshots.rows import ROW_LIMIT, GroupKey, Row, RowSums, copy_fields, key_of, keyword_value

JOB_GAUGES = (
    *(f"{state}{unit}" for unit in ("", "Cores", "Gpus") for state in ("Running", "Idle", "Held")),
    *("RunningMemoryMB", "Unmaterialized"),
)
DAGMAN_GAUGES = ("DagmansRunning", "DagmansIdle", "DagmansHeld")
TOTAL_GAUGES = (*JOB_GAUGES, *DAGMAN_GAUGES, "Unreadable")
_EVENT_REACH = DAY  # how far a first pass looks back
_EVENT_OVERLAP = 60  # a shadow reports a little after the time that it names
_PRIORITY_BLOCKS = (130_000, 110_000, 90_000, 85_000, 80_000, 70_000, 63_000)
_REQUEST = ("RequestCpus", "RequestMemory", "MaxWallTimeMins", "RequestGPUs")
_DETAILS = ("SubTask", "JobPrio", "PriorityBlock", "RequestMemory", "MaxWallTimeMins", "RequestGPUs")
_TASK = ("LastRejMatchReason", "Task", "WorkflowRun", "WorkflowSystem", "RequestCpus")
_HELD_JOBS = ("JobIds", "MoreJobIds", "HoldLimit")
_DEMAND_GAUGES = ("Pressure", "UniquePressure", "PressureCores", "UniquePressureCores", "Running", "RunningCores")
_CORES_OF_TYPE = {"production": "ProductionCores", "analysis": "AnalysisCores"}
_MAX_TYPES = 20
_URGENCY_OF_SILENCE = 10**6
_RATES = {
    "SubmitsPerMinute": "RecentJobsSubmitted",
    "StartsPerMinute": "RecentJobsStarted",
    "ExitsPerMinute": "RecentJobsExited",
    "CompletionsPerMinute": "RecentJobsCompleted",
}
_DAGMAN_LIMIT = re.compile(r"(?i)TotalSchedulerJobsRunning\s*<\s*([0-9]{1,9})\b")


@dataclass
class QueueSample:
    """What one schedd answered."""

    totals: dict[str, Any]
    queue: list[Row]
    demand_by_task: list[Row]
    demand_by_site: list[Row]  # by site and type, to be added up over the schedds
    statistics: dict[str, Any] = field(default_factory=dict)
    clock: int | None = None  # the schedd's time at the first query
    # The sampler takes the next fields out, so they are not shared with other archivers.
    events: list[Document] = field(default_factory=list)
    unsafe_jobs: list[JobId] = field(default_factory=list)
    started: StartedJobs | None = None


def _queries(context: SamplingContext) -> Queries:
    return {
        name: (partial(_read, context, schedd), schedd.daemon.started, partial(ping_daemon, schedd.daemon))
        for name, schedd in context.schedds.items()
    }


def _read(context: SamplingContext, schedd: ListedSchedd) -> QueueSample:
    started, daemon = time.monotonic(), schedd.daemon
    jobs = JobQueue(daemon, projection(context.config))
    clusters, setting = jobs.late_clusters(CLUSTER_ATTRIBUTES), cache(partial(remote_setting, daemon))
    sample = sample_queue(context.normaliser, jobs, daemon.name, daemon.pool, schedd.last_sampled, clusters, setting)
    sample.statistics = schedd.statistics | {"QuerySeconds": round(time.monotonic() - started, 3)}
    sample.unsafe_jobs = sorted(jobs.unsafe)
    return sample


def sample_queue(
    normaliser: Normaliser,
    ads: Iterable[RawAd],
    schedd: str,
    pool: str,
    since: int = 0,
    late_clusters: Iterable[RawAd] = (),
    setting: ScheddSetting = lambda _: None,
) -> QueueSample:
    """Add up the jobs, and find the errors that the jobs met after `since`, which is the last sample's `clock`.

    `late_clusters`, the ads of the clusters with late materialisation, is read after `ads`.
    """
    grouper = JobGrouper(normaliser, schedd)
    jobs: Counter[JobGroup] = Counter()
    idle, held = IdleJobs(), HeldJobs(normaliser)
    events: list[Document] = []
    started, clock = StartedJobs(schedd, time.time()), None
    for raw in ads:
        group, job_texts, shared = grouper.read(raw)
        clock = clock or date_from_text(job_texts["servertime"]) or int(time.time())
        if group.hold:
            jobs[held.note(group, id_in(job_texts), raw)] += 1
        else:
            jobs[_with_overuse(group, job_texts, clock) if group.state == "Running" else group] += 1
        if job_texts["jobcurrentstartdate"].isdecimal() or job_texts["shadowbday"].isdecimal():
            started.note(group, job_texts, shared)
        if group.state == "Idle":
            submitted, rejected = date_from_text(job_texts["qdate"]), date_from_text(job_texts["lastrejmatchtime"])
            idle.note(group, id_in(job_texts), submitted, rejected)
        if group.hold or job_texts["lastvacatetime"]:
            window = range(max(since - _EVENT_OVERLAP, clock - _EVENT_REACH), clock + HOUR)
            if date_from_text(job_texts["lastvacatetime"]) in window or (
                group.hold and date_from_text(job_texts["enteredcurrentstatus"]) in window
            ):
                events += reason_events(normaliser, parse(raw), schedd, pool, window)
    to_come = filter(None, (unmaterialized_jobs(normaliser, raw, schedd, setting) for raw in late_clusters))
    for group in [job for job in jobs if job.hold]:
        count = jobs.pop(group)
        jobs[held.with_ids(group)] += count
    sample = summarise(jobs, schedd, pool, {job: idle.fields(job) for job in jobs if job.state == "Idle"}, to_come)
    started.clock = clock or int(started.read_at)
    sample.events, sample.clock, sample.started = events, clock, started
    return sample


def _with_overuse(job: JobGroup, job_texts: Mapping[str, str], clock: int) -> JobGroup:
    """Mark a running job that has used more memory or time than it asked for."""
    request: dict[str, Any] = dict(job.request)
    memory, minutes = request.get("RequestMemory"), request.get("MaxWallTimeMins")
    used_kib, started = job_texts["residentsetsize_raw"], date_from_text(job_texts["jobcurrentstartdate"])
    over_memory = bool(memory and len(used_kib) < 19 and used_kib.isdecimal() and int(used_kib) > memory * 1024)
    over_time = bool(minutes and started and clock - started > minutes * 60)
    return job._replace(over_memory=over_memory, over_time=over_time) if over_memory or over_time else job


def summarise(
    jobs: Mapping[JobGroup, int],
    schedd: str,
    pool: str,
    idle: Mapping[JobGroup, Mapping[str, Any]],
    to_come: Iterable[UnmaterializedJobs] = (),
) -> QueueSample:
    """Make a schedd's rows from the number of jobs of each group, and the `IdleJobs.fields` of the idle groups."""
    tables = _Tables(pool)
    schedd_key = key_of(Pool=pool, ScheddName=schedd)
    totals = RowSums("schedd", TOTAL_GAUGES)
    totals.add(schedd_key, {})
    for group, count in jobs.items():
        if group.state and count:
            totals.add(schedd_key, tables.add(group, count, idle.get(group, {})))
    for cluster in to_come:
        totals.add(schedd_key, tables.add_unmaterialized(cluster))
    tables.groups.coarsen("Queued", _REQUEST)  # so that the requests cost no user or task its name
    tables.groups.fold(("Queued",), _DETAILS, _TASK)
    tables.unmaterialized.fold(("Unmaterialized",), _DETAILS, _TASK)
    tables.requests.fold(("Idle",), ["AutoClusterId"], _DETAILS, _TASK)
    tables.holds.fold(("Held",), _HELD_JOBS, ("HoldCause", "HoldReasonSubCode"), _DETAILS, _TASK)
    tables.dagmans.fold(DAGMAN_GAUGES, _TASK)
    tables.demand.fold(("Pressure",), _DETAILS, _TASK)
    levels = totals, tables.groups, tables.requests, tables.holds, tables.dagmans, tables.unmaterialized
    queue = [row for level in levels for row in level.rows()]
    return QueueSample(totals.sums[schedd_key], queue, tables.demand.rows(), tables.by_site())


class _Tables:
    def __init__(self, pool: str) -> None:
        self.pool = key_of(Pool=pool)
        self.groups, self.requests, self.holds = RowSums("group", JOB_GAUGES), RowSums("request"), RowSums("hold")
        self.dagmans, self.demand = RowSums("dagman", DAGMAN_GAUGES), RowSums("task")
        self.unmaterialized = RowSums("unmaterialized")
        self._by_sites = RowSums("type")  # keyed by a tuple of sites, so that a long list is spread out only once

    def add(self, job: JobGroup, count: int, idle: Mapping[str, Any]) -> dict[str, Any]:
        """Add `count` jobs of one group, and return what they add to their schedd's totals."""
        state, cores, work = job.state, job.cores * count, self.pool + job.work
        job_type = dict(job.work).get("Type")
        values: dict[str, Any]
        if job.nodes is not None:
            values = {f"Dagmans{state}": count}
            nodes = {name: number * count for name, number in job.nodes}
            key = tuple(item for item in work if item[0] != "SubTask") + job.workflow
            self.dagmans.add(key, values | nodes | {"Queued": count})
        else:
            values = {
                state: count,
                f"{state}Cores": cores,
                f"{state}Gpus": job.gpus * count,
                "Unreadable": count if job.unreadable else None,
            }
            if state == "Running":
                values["RunningMemoryMB"] = (amount_from_text(dict(job.request).get("RequestMemory")) or 0) * count
            site, request = (job.site, job.request) if state == "Running" else (None, ())
            self.groups.add(self._group_key(job, site) + request, values | {"Queued": count} | _overuse(job, count))
            if site:
                self._by_sites.add(key_of(Site=(site,), Type=job_type), {"Running": count, "RunningCores": cores})
            if state == "Idle" and job.needs_slot:
                self._add_waiting(job, work, {**values, **idle})
        if state == "Held":
            self.holds.add(work + job.hold + key_of(Site=job.site), values | {"HoldReason": job.hold_reason})
        return values

    def add_unmaterialized(self, cluster: UnmaterializedJobs) -> dict[str, Any]:
        """Add a cluster's jobs that are not made yet, and return what they add to their schedd's totals."""
        values = {"Unmaterialized": cluster.jobs or 0}
        self.groups.add(self._group_key(cluster.group), values | {"Queued": cluster.jobs or 0})
        limit = key_of(LimitedBy=cluster.limited_by.value, LimitValue=cluster.limit)
        counts = {"Clusters": 1, "ClustersOfUnknownSize": int(cluster.jobs is None)}
        examples = {"JobId": cluster.next_id, "HoldReason": cluster.pause_reason}
        self.unmaterialized.add(self.pool + cluster.group.work + limit, values | counts | examples)
        return values

    def _group_key(self, job: JobGroup, site: str | None = None) -> GroupKey:
        block = _priority_block(job.priority) if dict(job.work).get("Type") == "production" else None
        return self.pool + job.work + job.workflow + key_of(Site=site, JobPrio=job.priority, PriorityBlock=block)

    def _add_waiting(self, job: JobGroup, work: GroupKey, values: dict[str, Any]) -> None:
        sites, count, cores = job.desired or (ANY_SITE,), values["Idle"], values["IdleCores"]
        rejection = values.pop("LastRejMatchReason", None)
        key = key_of(Site=sites, DESIRED_Sites=job.desired or None, LastRejMatchReason=rejection)
        values["LeastRequestMemory"] = dict(job.request).get("RequestMemory", 0)
        self.requests.add(work + job.request + job.matching + key, values)
        unique = len(job.desired) == 1 and job.desired != (OTHER,)
        pressure = {"Pressure": count, "PressureCores": cores}
        pressure |= {f"Unique{name}": value if unique else 0 for name, value in pressure.items()}
        self.demand.add(work + key_of(Site=sites), pressure)
        self._by_sites.add(key_of(Site=sites, Type=dict(job.work).get("Type")), pressure)

    def by_site(self) -> list[Row]:
        table = RowSums("type")
        for row in self._by_sites.rows():
            fields = row.fields()
            for site in fields["Site"]:
                table.add(key_of(Site=site, Type=fields.get("Type")), row.values)
        return table.rows()


def _overuse(job: JobGroup, count: int) -> dict[str, int]:
    over = {"RunningOverMemory": count * job.over_memory, "RunningOverTime": count * job.over_time}
    return over | {"RunningOverRequest": count} if job.over_memory or job.over_time else {}


def _priority_block(priority: int | None) -> str | None:
    """Return the CMS priority block: B0 at or above the first floor, B7 below the last."""
    return None if priority is None else f"B{sum(priority < floor for floor in _PRIORITY_BLOCKS)}"


def _queue_rows(readings: Readings[QueueSample]) -> Iterator[Row]:
    total = RowSums("total", TOTAL_GAUGES)
    for sample in readings.answers.values():
        total.add((), sample.totals)
        yield from sample.queue
    yield from total.rows()


QUEUE_READER = Reader("queue", QueueSample, _queries)
QUEUE = SnapshotKind("queue", QUEUE_READER, _queue_rows)


def _demand_rows(readings: Readings[QueueSample]) -> Iterator[Row]:
    if not readings.answers:
        return
    by_site = []
    for sample in readings.answers.values():
        yield from sample.demand_by_task
        by_site += sample.demand_by_site
    # Users can name any site or type, so only the busiest get rows. A site with resources always does.
    named_sites = readings.sites | _busiest(by_site, "Site", ROW_LIMIT)
    named_types = _busiest(by_site, "Type", _MAX_TYPES)
    sites = RowSums("site", (*_DEMAND_GAUGES, "Queued", *_CORES_OF_TYPE.values()))
    types = RowSums("type", _DEMAND_GAUGES)
    for name in sorted(readings.sites):  # with no row, an emptied site's average over time would be too high
        sites.add(key_of(Site=name), {})
    for row in by_site:
        site, job_type = dict(row.key)["Site"], dict(row.key).get("Type")
        key = key_of(Site=site if site in named_sites else OTHER)
        sites.add(key, {**row.values, "Queued": _queued(row)})
        if job_type in _CORES_OF_TYPE:
            sites.add(key, {_CORES_OF_TYPE[job_type]: row.values.get("RunningCores")})
        types.add(key + key_of(Type=job_type if job_type in named_types else OTHER), row.values)
    yield from sites.rows() + types.rows()


def _queued(row: Row) -> int:
    return int(row.values.get("Running", 0) + row.values.get("Pressure", 0))


def _busiest(rows: list[Row], field: str, limit: int) -> set[Any]:
    jobs: Counter[Any] = Counter()
    for row in rows:
        jobs[dict(row.key).get(field)] += _queued(row)
    return {name for name, _ in jobs.most_common(limit)}


DEMAND = SnapshotKind("demand", QUEUE_READER, _demand_rows)


def read_collector(address: str) -> Collector:
    """Ask a collector when it started, and for its schedds and their statistics."""
    collectors = evaluated_values(query_collector(address, "Collector", ["DaemonStartTime"]))
    starts = [started for values in collectors if type(started := values.get("daemonstarttime")) is int]
    ads = query_collector(address, "Schedd", ["Name", "StartSchedulerUniverse", *ScheddStatistics.model_fields])
    statistics = {keyword_value(ad.values.get("name")): schedd_statistics(ad) for ad in map(to_ad, ads)}
    return Collector(address, find_daemons(address), max(starts, default=0), statistics)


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


def _schedd_rows(readings: Readings[QueueSample]) -> Iterator[Row]:
    for name, pool in readings.schedd_pools.items():
        key = key_of(Pool=pool, ScheddName=name)
        if name in readings.answers:
            statistics = readings.answers[name].statistics
            load = _percent_load(statistics)
            yield Row("schedd", key, statistics | {"Answered": True, "Silent": 0, "PercentLoad": load, "Urgency": load})
        else:
            unread = {"Silent": 1, "Urgency": _URGENCY_OF_SILENCE, "Error": keyword_value(readings.missing.get(name))}
            yield Row("schedd", key, unread | {"Answered": False if name in readings.silent_schedds else None})


def _percent_load(statistics: Mapping[str, Any]) -> int | None:
    duty_cycle = statistics.get("RecentDaemonCoreDutyCycle")
    percents = statistics.get("PercentOfJobLimit"), duty_cycle and 100 * duty_cycle
    return max(
        (int(min(percent, _URGENCY_OF_SILENCE - 1)) for percent in percents if percent is not None), default=None
    )


SCHEDDS = SnapshotKind("schedds", QUEUE_READER, _schedd_rows)
