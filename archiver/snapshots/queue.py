"""The `queue` kind: the jobs in each schedd's queue, added up."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from archiver.ads.model import RawAd
from archiver.ads.reading import parse
from archiver.condor.job_queue import JobId, JobQueue
from archiver.records.dates import date_from_text
from archiver.records.document import Document
from archiver.records.fields import Count, Date, Integer, Keyword, Keywords, Measure, described
from archiver.records.normalise import Normaliser
from archiver.records.requests import amount_from_text
from archiver.snapshots.events import reason_events
from archiver.snapshots.idle_jobs import IdleJobs
from archiver.snapshots.jobs import JobGroup, JobGrouper, projection
from archiver.snapshots.kind import DaemonRequest, ListedSchedd, Reader, Readings, SamplingContext, SnapshotKind
from archiver.snapshots.model import ANY_SITE, OTHER, OneOrMore, OwnerAndTask, Snapshot, weight
from archiver.snapshots.rows import GroupKey, Row, RowSums, key_of
from archiver.times import DAY, HOUR

JOB_GAUGES = (
    *(f"{state}{unit}" for unit in ("", "Cores", "Gpus") for state in ("Running", "Idle", "Held")),
    "RunningMemoryMB",
)
DAGMAN_GAUGES = ("DagmansRunning", "DagmansIdle", "DagmansHeld")
TOTAL_GAUGES = (*JOB_GAUGES, *DAGMAN_GAUGES, "Unreadable")
_EVENT_REACH = DAY  # how far a first pass looks back
_EVENT_OVERLAP = 60  # a shadow reports a little after the time that it names
_PRIORITY_BLOCKS = (130_000, 110_000, 90_000, 85_000, 80_000, 70_000, 63_000)
_DETAILS = ("SubTask", "JobPrio", "PriorityBlock", "RequestMemory", "MaxWallTimeMins", "RequestGPUs")
_TASK = ("LastRejMatchReason", "Task", "WorkflowRun", "WorkflowSystem", "RequestCpus")


class Queue(OwnerAndTask, Snapshot):
    """Jobs in the schedds' queues. DAGMans are counted apart from jobs, in `Dagmans...`.

    Levels:
    - `total`: one row, for all schedds that answered. None when no schedd did.
    - `schedd`: one row for each schedd that answered, zeros included.
    - `group`: running, idle and held jobs by schedd, type, user, task, sub-task, priority and site. Only running jobs
      have a site: for the idle jobs of a site see `request`, or the kind `demand`.
    - `request`: idle jobs by schedd, type, user, task, sub-task, request and autocluster. `Site` lists the desired
      sites. Grid, local and scheduler jobs need no slot in this pool, and are left out.
    - `hold`: held jobs and DAGMans by schedd, type, user, task, sub-task, hold code, class and last site.
    - `dagman`: DAGMans by schedd, type, user and task, with their nodes.
    """

    Site: OneOrMore = described("Where the jobs run, or last ran if held. For `request`, the desired sites or `(any)`.")
    Tier: OneOrMore = described("First part of each CMS site's name.")
    Country: OneOrMore = described("Second part of each CMS site's name.")
    WorkflowSystem: Keyword = described("The workflow system, as on jobs.")
    JobPrio: Integer = described("The jobs' priority.")
    PriorityBlock: Keyword = described("For production, the band of `JobPrio`: `B0` (highest) to `B7`.")
    Running: Count = described("Running jobs, with those that are suspended or transferring output.")
    Idle: Count = described("Idle jobs.")
    Held: Count = described("Held jobs.")
    Queued: Count = described("For `group` and `dagman`: the jobs or DAGMans in any state. Tables are ranked by it.")
    RunningOverRequest: Count = described("For `group`: running jobs that are over their memory or time, if any are.")
    RunningOverMemory: Count = described("Those of them whose peak memory is above `RequestMemory`.")
    RunningOverTime: Count = described("Those of them that have run for longer than `MaxWallTimeMins`.")
    RunningCores: Measure = described("Cores that the running jobs asked for.")
    IdleCores: Measure = described("Cores that the idle jobs ask for.")
    HeldCores: Measure = described("Cores that the held jobs ask for.")
    RunningGpus: Measure = described("GPUs that the running jobs asked for.")
    IdleGpus: Measure = described("GPUs that the idle jobs ask for.")
    HeldGpus: Measure = described("GPUs that the held jobs ask for.")
    RunningMemoryMB: Measure = described("MiB that the running jobs asked for.")
    Unreadable: Count = described(
        "Jobs counted as one core, or without a name or request, since their ad's value is unusable."
    )
    OldestQDate: Date = described("For `request`: when the longest-waiting job was submitted.")
    RequestCpus: Measure = described("For `request`: cores a job.")
    RequestMemory: Measure = described("For `request`: MiB a job.")
    RequestGPUs: Measure = described("For `request`: GPUs a job.")
    MaxWallTimeMins: Measure = described("For `request`: minutes of wall time a job.")
    DESIRED_Sites: Keywords = described("For `request`: where the jobs may run, sorted. Absent when they name no site.")
    LeastRequestMemory: Measure = described("For `request`: the least `RequestMemory`, which merged rows have too.")
    AccountingGroup: Keyword = described("For `request`: the group whose quota applies, without the user's name.")
    AutoClusterId: Integer = described("For `request`: the schedd's number for jobs that match the same slots.")
    JobId: Keyword = described("For `request`: one of the jobs, as `1234.5`.")
    LastRejMatchReason: Keyword = described("For `request`: why the negotiator last turned their autocluster away.")
    LastRejMatchTime: Date = described("For `request`: when it did.")
    HoldReasonCode: Integer = described("For `hold`: HTCondor's code.")
    ReasonClass: Keyword = described("For `hold`: the class of error, as on jobs; else `user`, `policy` or `other`.")
    HoldReason: Keyword = described("For `hold`: the reason of one of the jobs.")
    DagmansRunning: Count = described("Running DAGMans. In CRAB3, each is a task.")
    DagmansIdle: Count = described("Idle DAGMans.")
    DagmansHeld: Count = described("Held DAGMans.")
    DAG_NodesTotal: Count = described("For `dagman`: nodes in the DAGs.")
    DAG_NodesDone: Count = described("For `dagman`: nodes that succeeded.")
    DAG_NodesFailed: Count = described("For `dagman`: nodes that failed.")
    DAG_NodesQueued: Count = described("For `dagman`: nodes in the queue.")
    DAG_NodesReady: Count = described("For `dagman`: nodes ready but not yet submitted.")
    DAG_NodesUnready: Count = described("For `dagman`: nodes that wait for others.")
    RunningSeconds: Measure = weight("Running")
    IdleSeconds: Measure = weight("Idle")
    HeldSeconds: Measure = weight("Held")
    RunningCoresSeconds: Measure = weight("RunningCores")
    IdleCoresSeconds: Measure = weight("IdleCores")
    HeldCoresSeconds: Measure = weight("HeldCores")
    RunningGpusSeconds: Measure = weight("RunningGpus")
    IdleGpusSeconds: Measure = weight("IdleGpus")
    DagmansRunningSeconds: Measure = weight("DagmansRunning")
    DagmansIdleSeconds: Measure = weight("DagmansIdle")
    DagmansHeldSeconds: Measure = weight("DagmansHeld")


@dataclass
class QueueSample:
    """What one schedd answered."""

    totals: dict[str, Any]
    queue: list[Row]
    demand_by_task: list[Row]
    demand_by_site: list[Row]  # by site and type, to be added up over the schedds
    statistics: dict[str, Any] = field(default_factory=dict)
    clock: int | None = None  # the schedd's, when it was first asked
    # The sampler takes these two out, so they are not shared with other archivers.
    events: list[Document] = field(default_factory=list)
    unsafe_jobs: list[JobId] = field(default_factory=list)


def _queries(pools: SamplingContext) -> Iterator[DaemonRequest]:
    for name, schedd in pools.schedds.items():
        yield DaemonRequest(name, partial(_read, pools, schedd), schedd.daemon.started)


def _read(pools: SamplingContext, schedd: ListedSchedd) -> QueueSample:
    started, daemon = time.monotonic(), schedd.daemon
    jobs = JobQueue(daemon, projection(pools.config))
    sample = sample_queue(pools.normaliser, jobs, daemon.name, daemon.pool, schedd.last_sampled)
    sample.statistics = schedd.statistics | {"QuerySeconds": round(time.monotonic() - started, 3)}
    sample.unsafe_jobs = sorted(jobs.unsafe)
    return sample


def sample_queue(normaliser: Normaliser, ads: Iterable[RawAd], schedd: str, pool: str, since: int = 0) -> QueueSample:
    """Add up the jobs, and find the errors that they met after `since`, which is the last sample's `clock`."""
    grouper = JobGrouper(normaliser, schedd)
    jobs: Counter[JobGroup] = Counter()
    idle = IdleJobs()
    events: list[Document] = []
    clock = None
    for raw in ads:
        group, own = grouper.read(raw)
        clock = clock or date_from_text(own["servertime"]) or int(time.time())
        jobs[_with_overuse(group, own, clock) if group.state == "Running" else group] += 1
        if group.state == "Idle":
            job_id = f"{own['clusterid']}.{own['procid']}"
            idle.note(group, job_id, date_from_text(own["qdate"]), date_from_text(own["lastrejmatchtime"]))
        if group.hold or own["lastvacatetime"]:
            window = range(max(since - _EVENT_OVERLAP, clock - _EVENT_REACH), clock + HOUR)
            if date_from_text(own["lastvacatetime"]) in window or (
                group.hold and date_from_text(own["enteredcurrentstatus"]) in window
            ):
                events += reason_events(normaliser, parse(raw), schedd, pool, window)
    sample = summarise(jobs, schedd, pool, {job: idle.fields(job) for job in jobs if job.state == "Idle"})
    sample.events, sample.clock = events, clock
    return sample


def _with_overuse(job: JobGroup, own: Mapping[str, str], clock: int) -> JobGroup:
    """Mark a running job that has used more memory or time than it asked for."""
    request: dict[str, Any] = dict(job.request)
    memory, minutes = request.get("RequestMemory"), request.get("MaxWallTimeMins")
    used_kib, started = own["residentsetsize_raw"], date_from_text(own["jobcurrentstartdate"])
    over_memory = bool(memory and len(used_kib) < 19 and used_kib.isdecimal() and int(used_kib) > memory * 1024)
    over_time = bool(minutes and started and clock - started > minutes * 60)
    return job._replace(over_memory=over_memory, over_time=over_time) if over_memory or over_time else job


def summarise(
    jobs: Mapping[JobGroup, int], schedd: str, pool: str, idle: Mapping[JobGroup, Mapping[str, Any]]
) -> QueueSample:
    """Make a schedd's rows from the number of jobs of each group, and the `IdleJobs.fields` of the idle ones."""
    tables = _Tables(pool)
    own_key = key_of(Pool=pool, ScheddName=schedd)
    totals = RowSums("schedd", TOTAL_GAUGES)
    totals.add(own_key, {})
    for group, count in jobs.items():
        if group.state and count:
            totals.add(own_key, tables.add(group, count, idle.get(group, {})))
    tables.groups.fold(("Running", "Idle", "Held"), _DETAILS, _TASK)
    tables.requests.fold(("Idle",), ["AutoClusterId"], _DETAILS, _TASK)
    tables.holds.fold(("Held",), _DETAILS, _TASK)
    tables.dagmans.fold(DAGMAN_GAUGES, _TASK)
    tables.demand.fold(("Pressure",), _DETAILS, _TASK)
    queue = [
        row for table in (totals, tables.groups, tables.requests, tables.holds, tables.dagmans) for row in table.rows()
    ]
    return QueueSample(totals.sums[own_key], queue, tables.demand.rows(), tables.by_site())


class _Tables:
    def __init__(self, pool: str) -> None:
        self.pool = key_of(Pool=pool)
        self.groups, self.requests, self.holds = RowSums("group", JOB_GAUGES), RowSums("request"), RowSums("hold")
        self.dagmans, self.demand = RowSums("dagman", DAGMAN_GAUGES), RowSums("task")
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
            site = job.site if state == "Running" else None
            block = _priority_block(job.priority) if job_type == "production" else None
            key = work + job.workflow + key_of(Site=site, JobPrio=job.priority, PriorityBlock=block)
            self.groups.add(key, values | {"Queued": count} | _overuse(job, count))
            if site:
                self._by_sites.add(key_of(Site=(site,), Type=job_type), {"Running": count, "RunningCores": cores})
            if state == "Idle" and job.needs_slot:
                self._add_waiting(job, work, {**values, **idle})
        if state == "Held":
            self.holds.add(work + job.hold + key_of(Site=job.site), values | {"HoldReason": job.hold_reason})
        return values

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


def _rows(readings: Readings[QueueSample]) -> Iterator[Row]:
    total = RowSums("total", TOTAL_GAUGES)
    for sample in readings.answers.values():
        total.add((), sample.totals)
        yield from sample.queue
    yield from total.rows()


QUEUE_READER = Reader("queue", QueueSample, _queries)
QUEUE = SnapshotKind("queue", Queue, QUEUE_READER, _rows)
