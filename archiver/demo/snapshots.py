"""A made-up day of a small CMS pool, added up by the code that adds up real ones.

Its stories: production fills `FULL_SITE`; pilots for `HELD_SITE` are held at the factory, so the site empties;
`OVERSIZED_TASK` asks for more memory than any slot has; `HELD_TASK` goes over its memory; `MISSING_SCHEDD` does not
answer for an hour and a half; `LIMITED_SCHEDD` is at its limit of running jobs; glexec fails at `GLEXEC_SITE`.
"""

import math
from collections import Counter
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from archiver.ads.model import Ad
from archiver.records.document import Document
from archiver.records.error_classes import ErrorClassifier
from archiver.sources.snapshots.daemons import schedd_statistics
from archiver.sources.snapshots.events import event_document
from archiver.sources.snapshots.factories import Entry, entry_of
from archiver.sources.snapshots.health import health_rows
from archiver.sources.snapshots.jobs import Profile
from archiver.sources.snapshots.queue import QueueSample, summarise
from archiver.sources.snapshots.rows import Key, Row, documents, key_of, tier_of
from archiver.sources.snapshots.slots import Pilot, Shape
from archiver.sources.snapshots.totals import Pass
from archiver.state.ledger import SourceStatus

POOL = "collector.example.org"
SITES = ("T1_US_FNAL", "T1_DE_KIT", "T2_CH_CERN", "T2_US_MIT", "T2_IT_Bari", "T2_UK_London_IC")
FULL_SITE, HELD_SITE, GLEXEC_SITE = "T1_US_FNAL", "T2_IT_Bari", "T2_UK_London_IC"
SCHEDDS = ("prod1.example.org", "prod2.example.org", "crab1.example.org", "crab2.example.org")
LIMITED_SCHEDD, MISSING_SCHEDD = SCHEDDS[1], SCHEDDS[3]
USERS = ("cmsprod", "user01", "user02", "user03", "user04")
FACTORIES = ("factory-eu", "factory-us")
OVERSIZED_TASK = "260301_101500:user03_crab_skim"
HELD_TASK = "260301_083000:user02_crab_ttbar"

_CLASSIFIER = ErrorClassifier({})
_HOUR = 3600
_MB_A_CORE = 2500
_PILOT_MINUTES = 2880
_JOB_LIMITS = dict.fromkeys(SCHEDDS, 10_000) | {LIMITED_SCHEDD: 300}
_PILOT_CORES = dict.fromkeys(SITES, 8) | {HELD_SITE: 1, GLEXEC_SITE: 1}
_MEMORY_HOLD = "Error from slot1_3@{host}: Job has gone over cgroup memory limit of 2000 megabytes."
_GLEXEC = (
    "Error from slot1@{host}: error changing sandbox ownership to the user: "
    "condor_glexec_setup exited with status 256 and the following output: denied"
)
_OTHER_ERRORS = (
    "Can no longer talk to condor_starter on {host}",
    "Transfer output files failure at execution point slot1_2@{host}: No such file or directory",
)


class SampleTask(NamedTuple):
    name: str
    subtask: str
    user: str
    schedd: str
    cores: int
    memory: int
    minutes: int
    priority: int
    running: dict[str, int]  # on average, at each desired site
    idle: int

    @property
    def type(self) -> str:
        return "production" if self.user == USERS[0] else "analysis"

    @property
    def work(self) -> Key:
        return key_of(ScheddName=self.schedd, Type=self.type, UserName=self.user, Task=self.name, SubTask=self.subtask)


def _at(**jobs: int) -> dict[str, int]:
    return {site: count for short, count in jobs.items() for site in SITES if site.endswith(short)}


_HIGGS = "pdmvserv_task_HIG-Run3Summer24DR-00101__v1_T_260227_120000_1001"
_TOP = "pdmvserv_task_TOP-Run3Summer24GS-00202__v1_T_260228_090000_2002"
_PROD1, _PROD2, _CRAB1, _CRAB2 = SCHEDDS
TASKS = (
    SampleTask(_HIGGS, "HIG-Run3Summer24DR-00101_0", "cmsprod", _PROD1,
               8, 16000, 720, 110_000, _at(FNAL=380, KIT=120), 2400),
    SampleTask(_HIGGS, "MergeAODSIM", "cmsprod", _PROD1,
               1, 2000, 120, 130_000, _at(FNAL=160), 90),
    SampleTask(_TOP, "TOP-Run3Summer24GS-00202_0", "cmsprod", _PROD2,
               4, 8000, 1440, 85_000, _at(KIT=80, CERN=140, MIT=80), 1500),
    SampleTask("260301_070000:user01_crab_zmumu", "analysis", "user01", _CRAB1,
               1, 2000, 1250, 10, _at(CERN=520, MIT=310, Bari=260, IC=180), 900),
    SampleTask(HELD_TASK, "analysis", "user02", _CRAB2,
               1, 2000, 1250, 10, _at(CERN=240, IC=110), 300),
    SampleTask(OVERSIZED_TASK, "analysis", "user03", _CRAB1,
               1, 48000, 600, 10, _at(CERN=0, MIT=0), 250),
    SampleTask("260301_091000:user04_crab_dijet", "analysis", "user04", _CRAB2,
               1, 2500, 900, 10, _at(Bari=200), 400),
    SampleTask("260301_110000:user04_crab_ntuples", "analysis", "user04", _CRAB1,
               2, 4000, 300, 10, _at(FNAL=0), 120),
)  # fmt: skip


def sample_snapshots(now: int, *, hours: float = 24, interval: int = 600) -> Iterator[Document]:
    """Every kind of snapshot, oldest first. The same arguments give the same documents."""
    last = now // interval * interval
    for at in range(last - int(hours * _HOUR) + interval, last + 1, interval):
        yield from _Moment(at, last, interval).documents()


class _Moment:
    def __init__(self, at: int, last: int, interval: int) -> None:
        self.at, self.last, self.interval = at, last, interval
        self.hours_ago = (last - at) / _HOUR
        self.random = Random(last - at)
        self.silent = MISSING_SCHEDD if 9 <= self.hours_ago < 10.5 else None
        self.pilots_left = min(max((self.hours_ago - 2) / 4, 0), 1)  # the share of them, at the held site
        self.held_jobs = round(max(8 - self.hours_ago, 0) * 12)
        self.jobs: dict[str, Counter[Profile]] = {schedd: Counter() for schedd in SCHEDDS}
        for number, task in enumerate(TASKS):
            self._add_jobs(task, phase=number)

    def documents(self) -> Iterator[Document]:
        sample = Pass(self.at, self.interval)
        for schedd, jobs in self.jobs.items():
            if schedd == self.silent:
                yield from sample.add_missing_schedd(schedd, POOL, "no answer for 60 s, so the worker was killed")
                continue
            queue = summarise(jobs, schedd, POOL, dict.fromkeys(jobs, self.at - 14 * _HOUR))
            queue.seconds = queue.totals["Idle"] / 8000
            yield from sample.add_schedd(schedd, POOL, self._statistics(schedd, queue), queue)
        sample.add_pilots(POOL, {str(number): pilot for number, pilot in enumerate(self._pilots())})
        sample.add_negotiators({POOL: list(self._negotiator_rows())})
        sample.add_entries(self._entries())
        yield from sample.totals()
        yield from self._events()
        yield from sample.closing()
        rows = health_rows(self._sources(), "monitor.example.org", "1/1", self.at)
        yield from documents("health", self.at, self.interval, rows)

    def _about(self, usual: float, phase: float = 0, swing: float = 0.25) -> int:
        wave = 1 + swing * math.sin(self.hours_ago * math.tau / 24 + phase)
        return round(usual * wave * self.random.uniform(0.97, 1.03))

    def _add_jobs(self, task: SampleTask, phase: int) -> None:
        if task.name == OVERSIZED_TASK and self.hours_ago > 14:
            return
        jobs = self.jobs[task.schedd]
        job = Profile(
            "Running",
            task.work,
            key_of(WorkflowSystem="WMAgent" if task.type == "production" else "CRAB3", WorkflowRun=task.name),
            priority=task.priority,
            cores=task.cores,
            request=key_of(RequestCpus=task.cores, RequestMemory=task.memory, MaxWallTimeMins=task.minutes),
        )
        idle = self._about(task.idle, phase + 2, 0.4) if any(task.running.values()) else task.idle
        for site, usual in task.running.items():
            running = usual if site == FULL_SITE or task.schedd == LIMITED_SCHEDD else self._about(usual, phase)
            if site == HELD_SITE:
                idle += running - (running := round(running * self.pilots_left))
            jobs[job._replace(site=site)] += running
        jobs[job._replace(state="Idle", desired=tuple(sorted(task.running)))] += idle
        if task.name == HELD_TASK:
            hold, reason = key_of(HoldReasonCode=34, ReasonClass="memory"), _MEMORY_HOLD.format(host="wn07.example.org")
            jobs[job._replace(state="Held", site=SITES[2], hold=hold, hold_reason=reason)] += self.held_jobs
        if task.type == "analysis":
            done = round((24 - min(self.hours_ago, 24)) * sum(task.running.values()) / 6)
            queued, ready = idle + sum(task.running.values()), task.idle // 3
            nodes = {"Total": done + queued + ready, "Done": done, "Queued": queued, "Ready": ready, "Failed": 0}
            jobs[job._replace(nodes=tuple((f"DAG_Nodes{state}", count) for state, count in nodes.items()))] += 1

    def _running(self) -> Iterator[tuple[Profile, int]]:
        for jobs in self.jobs.values():
            yield from ((job, count) for job, count in jobs.items() if job.state == "Running" and job.nodes is None)

    def _statistics(self, schedd: str, queue: QueueSample) -> dict[str, Any]:
        totals = queue.totals
        running, starts = totals["Running"], self._about(totals["Running"] / 12)
        values = {
            "CMSGWMS_Type": "prodschedd" if schedd.startswith("prod") else "crabschedd",
            "RecentDaemonCoreDutyCycle": min(self._about(running / 30 + 15) / 100, 0.9),
            "ShadowsRunning": running,
            "TotalRunningJobs": running,
            "TotalIdleJobs": totals["Idle"],
            "TotalHeldJobs": totals["Held"],
            "TotalJobAds": running + totals["Idle"] + totals["Held"] + totals["DagmansRunning"],
            "TotalSchedulerJobsRunning": totals["DagmansRunning"],
            "TotalSchedulerJobsIdle": 0,
            "MaxJobsRunning": _JOB_LIMITS[schedd],
            "Autoclusters": len(self.jobs[schedd]),
            "RecentStatsLifetime": 1200,
            "RecentJobsSubmitted": self._about(starts),
            "RecentJobsStarted": starts,
            "RecentJobsExited": starts,
            "RecentJobsCompleted": round(starts * 0.94),
            "RecentJobsExitException": self.random.randrange(3),
            "TransferQueueNumUploading": self.random.randrange(12),
            "TransferQueueNumDownloading": self.random.randrange(20),
            "TransferQueueNumWaitingToUpload": max(self.random.randrange(-20, 8), 0),
            "TransferQueueNumWaitingToDownload": max(self.random.randrange(-20, 12), 0),
            "MonitorSelfResidentSetSize": 200_000 + 60 * (running + totals["Idle"]),
        }
        if schedd == MISSING_SCHEDD and 10.5 <= self.hours_ago < 12:
            values["RecentDaemonCoreDutyCycle"] = 0.99
        return schedd_statistics(Ad({name.lower(): value for name, value in values.items()})) | {
            "MaxDagmansRunning": 500
        }

    def _claimed(self, site: str) -> int:
        return round(sum(job.cores * count for job, count in self._running() if job.site == site))

    def _pilots(self) -> Iterator[Pilot]:
        for site, cores in _PILOT_CORES.items():
            size = Shape(cores, cores * _MB_A_CORE, 0, _PILOT_MINUTES)
            full, rest = divmod(self._claimed(site), cores)
            yield from [Pilot(site, size)] * full
            if rest:
                yield Pilot(site, size, Shape(cores - rest, (cores - rest) * _MB_A_CORE, 0, 600))
            if site not in (FULL_SITE, HELD_SITE):
                yield from [Pilot(site, size, size._replace(minutes=2400))] * self._about(full * 0.05, 1, 0.8)
                yield from [Pilot(site, size, size._replace(minutes=60), "Retiring")] * self._about(full * 0.06, 3)

    def _entries(self) -> Iterator[Entry]:
        for site, cores in _PILOT_CORES.items():
            settings = {
                "glidein_cmssite": site,
                "glidein_cpus": cores,
                "glidein_maxmemmbs": cores * _MB_A_CORE,
                "glidein_max_walltime": _PILOT_MINUTES * 60,
                "defaultperfrontendmaxidle": 100,
                "defaultperfrontendmaxheld": 50,
            }
            counts = {
                "RunningPilots": self._claimed(site) // cores,
                "IdlePilots": 100 if site == FULL_SITE else self._about(25),
                "HeldPilots": 0,
                "RequestedIdlePilots": 100 if site in (FULL_SITE, HELD_SITE) else 30,
            }
            if site == HELD_SITE and self.pilots_left < 1:
                counts |= {"IdlePilots": 0, "HeldPilots": min(round(120 * (1 - self.pilots_left)), 50)}
            yield entry_of(FACTORIES["_US_" in site], f"CMS_{site}_ce1", settings, counts, ["GLIDEIN_CMSSite"])

    def _negotiator_rows(self) -> Iterator[Row]:
        ours = key_of(Pool=POOL, NegotiatorName="negotiator.example.org")
        phases = [self._about(seconds, 1, 0.4) for seconds in (22, 9, 2, 85)]
        matches = self._about(140, 2)
        cycle = {f"Phase{number}Duration": seconds for number, seconds in enumerate(phases, 1)}
        cycle |= {"Duration": sum(phases), "Period": sum(phases) + 20, "End": self.at - 30, "Matches": matches}
        cycle |= {"Rejections": self._about(45), "NumJobsConsidered": matches + 45, "ActiveSubmitterCount": len(USERS)}
        cycle["NumIdleJobs"] = sum(n for jobs in self.jobs.values() for job, n in jobs.items() if job.state == "Idle")
        yield Row("negotiator", ours, {f"LastNegotiationCycle{name}0": value for name, value in cycle.items()})
        for user in USERS:
            jobs = [(job.cores, count) for job, count in self._running() if dict(job.work)["UserName"] == user]
            cores, factor = sum(each * count for each, count in jobs), 10 if user == USERS[0] else 1000
            values = {"Priority": max(cores, 0.5) * factor, "PriorityFactor": factor, "WeightedResourcesUsed": cores}
            key = ours + key_of(UserName=user, AccountingGroup="production" if user == USERS[0] else "analysis")
            yield Row("submitter", key, values | {"ResourcesUsed": sum(count for _, count in jobs)})

    def _events(self) -> Iterator[Document]:
        choose = self.random.choice
        running = [
            (task, site) for task in TASKS for site, usual in task.running.items() if usual and site != HELD_SITE
        ]
        errors = [(*choose(running), choose(_OTHER_ERRORS)) for _ in range(self.random.randrange(3))]
        if 3 <= self.hours_ago < 7:
            errors += [(*choose([each for each in running if each[1] == GLEXEC_SITE]), _GLEXEC) for _ in range(6)]
        if self.held_jobs:
            errors += [(task, SITES[2], _MEMORY_HOLD) for task in TASKS if task.name == HELD_TASK] * 2
        for number, (task, site, text) in enumerate(errors):
            node = self.random.randrange(1, 4 if text == _GLEXEC else 40)
            host = f"wn{node:02}.{site.lower().replace('_', '-')}.example.org"
            cluster, message = self.random.randrange(100_000, 200_000), text.format(host=host)
            yield event_document(
                (self.at, number),
                self.at - self.random.randrange(self.interval),
                message,
                EventSource="hold" if text == _MEMORY_HOLD else "shadow_log",
                ReasonClass=_CLASSIFIER.classify(message),
                JobId=f"{cluster}.0",
                ClusterId=cluster,
                ProcId=0,
                GlobalJobId=f"{task.schedd}#{cluster}.0#{self.at - 14 * _HOUR}",
                Host=host,
                Site=site,
                Tier=tier_of(site),
                Pool=POOL,
                **dict(task.work),
            )

    def _sources(self) -> Iterator[SourceStatus]:
        for number, schedd in enumerate(SCHEDDS):
            source = SourceStatus(f"schedd:{schedd}", self.at, self.at - self.random.randrange(5, 60))
            source.counts["stored"] = 50_000 + round((24 - min(self.hours_ago, 24)) * (200 + 40 * number))
            if schedd == self.silent:
                source.last_success = self.last - 10.5 * _HOUR
                source.error = "no answer for 120 s, so the worker was killed"
            source.newest_record = int(source.last_success or 0) - 5
            yield source
