"""One schedd's queue, read and added up."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from archiver import workers
from archiver.ads.model import RawAd
from archiver.ads.reading import parse
from archiver.errors import SourceError
from archiver.records.document import Document
from archiver.records.fields import EARLIEST_DATE, LATEST_DATE
from archiver.records.normalise import Normaliser
from archiver.records.snapshots import ANY_SITE, FOLDED
from archiver.sources.pool import Daemon, bindings, failure_of, to_raw_ad
from archiver.sources.snapshots.events import reason_events
from archiver.sources.snapshots.jobs import Profile, Profiler
from archiver.sources.snapshots.rows import Key, Row, Table, key_of

PAGE_JOBS = 10_000  # the bindings hold a whole answer in memory
JOB_GAUGES = ("Running", "Idle", "Held", "RunningCores", "IdleCores", "HeldCores", "RunningMemoryMB")
DAGMAN_GAUGES = ("DagmansRunning", "DagmansIdle", "DagmansHeld")
TOTAL_GAUGES = (*JOB_GAUGES, *DAGMAN_GAUGES, "Unreadable")
_EVENT_REACH = 86400  # seconds that a first pass looks back
_EVENT_OVERLAP = 60  # a shadow reports a little after the time that it names
_PRIORITY_BLOCKS = (130_000, 110_000, 90_000, 85_000, 80_000, 70_000, 63_000)
_DETAILS = ("SubTask", "JobPrio", "PriorityBlock", "RequestMemory", "MaxWallTimeMins", "RequestGPUs")
_TASK = ("Task", "WorkflowRun", "WorkflowSystem", "RequestCpus")


@dataclass
class QueueSample:
    totals: dict[str, Any]
    queue: list[Row]
    demand: list[Row]  # the level `task`
    by_site: dict[Key, dict[str, Any]]  # demand and running jobs by site and type, to be added over the schedds
    events: list[Document] = field(default_factory=list)
    clock: int | None = None  # the schedd's, when it was first asked
    seconds: float = 0


def queued_jobs(daemon: Daemon, attributes: Sequence[str]) -> Iterator[RawAd]:
    htcondor = bindings()
    try:
        schedd = htcondor.Schedd(daemon.ad())
        [summary] = schedd.query("true", ["JobStatus"], opts=htcondor.QueryOpt.SummaryOnly)
        pages = summary.get("Jobs", 0) // PAGE_JOBS + 1
        for page in range(pages):
            workers.beat()
            # Ids never change, so each job is on one page; and the schedd evaluates nothing that a user wrote.
            ads = schedd.query(f"(ClusterId + ProcId) % {pages} == {page}" if pages > 1 else "true", list(attributes))
            while ads:
                if len(ads) % 1000 == 0:
                    workers.beat()
                yield to_raw_ad(ads.pop(), daemon.name)
    except (htcondor.HTCondorException, OSError, RuntimeError) as error:
        remedy = "Check that the schedd runs, and that this machine or its token has READ access."
        raise SourceError(f"cannot read the queue: {failure_of(error)}", remedy) from None


def sample_queue(normaliser: Normaliser, ads: Iterable[RawAd], schedd: str, pool: str, since: int = 0) -> QueueSample:
    """`since` is the `clock` of the last sample: older hold and vacate reasons have been reported."""
    started = time.monotonic()
    profiler = Profiler(normaliser, schedd)
    jobs: Counter[Profile] = Counter()
    oldest: dict[Profile, int] = {}
    events: list[Document] = []
    clock = None
    for raw in ads:
        profile, own = profiler.read(raw)
        jobs[profile] += 1
        if profile.state == "Idle" and (submitted := _date(own["qdate"])):
            oldest[profile] = min(submitted, oldest.get(profile, submitted))
        clock = clock or _date(own["servertime"]) or int(time.time())
        if profile.hold or own["lastvacatetime"]:
            window = range(max(since - _EVENT_OVERLAP, clock - _EVENT_REACH), clock + 3600)
            if _date(own["lastvacatetime"]) in window or (
                profile.hold and _date(own["enteredcurrentstatus"]) in window
            ):
                events += reason_events(normaliser, parse(raw), schedd, pool, window)
    sample = summarise(jobs, schedd, pool, oldest)
    sample.events, sample.clock, sample.seconds = events, clock, time.monotonic() - started
    return sample


def _date(text: str) -> int:
    return date if len(text) <= 10 and text.isdecimal() and EARLIEST_DATE <= (date := int(text)) < LATEST_DATE else 0


def summarise(jobs: Mapping[Profile, int], schedd: str, pool: str, oldest: Mapping[Profile, int]) -> QueueSample:
    tables = _Tables(pool)
    own_key = key_of(Pool=pool, ScheddName=schedd)
    totals = Table("schedd", TOTAL_GAUGES)
    totals.add(own_key, {})
    for profile, count in jobs.items():
        if profile.state and count:
            totals.add(own_key, tables.add(profile, count, oldest.get(profile)))
    tables.groups.fold(("Running", "Idle", "Held"), _DETAILS, _TASK)
    tables.requests.fold(("Idle",), _DETAILS, _TASK)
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
        self.groups, self.requests, self.holds = Table("group", JOB_GAUGES), Table("request"), Table("hold")
        self.dagmans, self.demand = Table("dagman", DAGMAN_GAUGES), Table("task")
        self._by_sites = Table("type")

    def add(self, job: Profile, count: int, oldest: int | None) -> dict[str, Any]:
        """Returns what the jobs add to their schedd's totals."""
        state, cores, work = job.state, job.cores * count, self.pool + job.work
        job_type = dict(job.work).get("Type")
        values: dict[str, Any]
        if job.nodes is not None:
            values = {f"Dagmans{state}": count}
            nodes = {name: number * count for name, number in job.nodes}
            self.dagmans.add(tuple(item for item in work if item[0] != "SubTask") + job.workflow, values | nodes)
        else:
            values = {state: count, f"{state}Cores": cores, "Unreadable": count if job.unreadable else None}
            if state == "Running":
                values["RunningMemoryMB"] = dict(job.request).get("RequestMemory", 0) * count
            site = job.site if state == "Running" else None
            block = _priority_block(job.priority) if job_type == "production" else None
            self.groups.add(work + job.workflow + key_of(Site=site, JobPrio=job.priority, PriorityBlock=block), values)
            if site:
                self._by_sites.add((("Site", (site,)), ("Type", job_type)), {"Running": count, "RunningCores": cores})
            if state == "Idle" and job.needs_slot:
                self._add_waiting(job, work, values | {"OldestQDate": oldest})
        if state == "Held":
            self.holds.add(work + job.hold + key_of(Site=job.site), values | {"HoldReason": job.hold_reason})
        return values

    def _add_waiting(self, job: Profile, work: Key, values: Mapping[str, Any]) -> None:
        sites, count, cores = job.desired or (ANY_SITE,), values["Idle"], values["IdleCores"]
        self.requests.add(work + job.request + key_of(Site=sites, DESIRED_Sites=job.desired or None), values)
        unique = len(job.desired) == 1 and job.desired != (FOLDED,)
        pressure = {"Pressure": count, "PressureCores": cores}
        pressure |= {"UniquePressure": count * unique, "UniquePressureCores": cores * unique}
        self.demand.add(work + key_of(Site=sites), pressure)
        self._by_sites.add((("Site", sites), ("Type", dict(job.work).get("Type"))), pressure)

    def by_site(self) -> dict[Key, dict[str, Any]]:
        table = Table("type")
        for ((_, sites), job_type), values in self._by_sites.sums.items():
            for site in sites:
                table.add((("Site", site), job_type), values)
        return table.sums


def _priority_block(priority: int | None) -> str | None:
    return None if priority is None else f"B{sum(priority < floor for floor in _PRIORITY_BLOCKS)}"
