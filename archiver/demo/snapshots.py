"""Samples the simulated pool. The daemons' ads go through the same code as a real pool's ads."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from typing import Any

from archiver.classad.model import Ad, RawAd
from archiver.config import Config
from archiver.core.times import DAY, HOUR
from archiver.daemon.sampling_tasks import health_rows
from archiver.demo import pool
from archiver.demo.jobs import dagman_ad, queued_ad, raw_ad
from archiver.demo.pool import POOL, Machine, Task
from archiver.demo.simulation import CYCLE_SECONDS, RunEnd, SimulatedJob, priority_factor, simulate
from archiver.ingest.sampling.factories import FactoryEntry, entry_of
from archiver.ingest.sampling.negotiators import group_row, submitter_row
from archiver.ingest.sampling.queue import QueueSample, sample_queue, schedd_statistics
from archiver.ingest.sampling.sample import Sample, pass_documents
from archiver.ingest.sampling.slots import group_pilots
from archiver.records.document import Document
from archiver.records.jobs.normalise import Normaliser
from archiver.records.snapshots.model import Health
from archiver.records.snapshots.rows import Row, documents, key_of
from archiver.state.state import SourceStatus

_INTERVAL = 1200
_NEGOTIATOR = "negotiator.example.org"
_SITE_ATTRIBUTES = ["GLIDEIN_Site"]
_RECENT_SECONDS = 1200
_MAX_HELD_PILOTS = 5
_SWEEP_JOBS = 600
_AUTOCLUSTERS = {task: number for number, task in enumerate([*pool.TASKS, *(step[2] for step in pool.DAG_STEPS)], 1)}


def week_of_snapshots(now: int) -> Iterator[Document]:
    """Yield the whole week's snapshots. To keep the number low, snapshots before the last day are hourly.

    The hours so far of the jobs that are in the queues now come last.
    """
    sampler, last_day = _Sampler(now), (now - DAY) // HOUR * HOUR
    yield from sampler.passes(range((now + pool.START) // HOUR * HOUR + HOUR, last_day, HOUR))
    yield from sampler.passes(range(last_day, now + 1, _INTERVAL))
    yield from _PoolAtTime(sampler, 0, _INTERVAL).unfinished()


def sample_snapshots(now: int, *, hours: float = 24, interval: int = _INTERVAL) -> Iterator[Document]:
    """Yield every kind of snapshot of the last hours, oldest first. The same arguments give the same documents."""
    last = now // interval * interval
    return _Sampler(now).passes(range(last - int(hours * HOUR) + interval, last + 1, interval))


class _Sampler:
    def __init__(self, now: int) -> None:
        self.now, self.week, self.normaliser = now, simulate(), Normaliser(Config())
        self.ends = {  # the sorted times at which each schedd's jobs left the queue
            schedd: sorted(int(job.left) for job in self.week.jobs if job.task.schedd == schedd and job.left <= 0)
            for schedd in pool.SCHEDDS
        }
        self._ads: dict[tuple[SimulatedJob, int], RawAd] = {}

    def passes(self, times: range) -> Iterator[Document]:
        for time in times:
            yield from _PoolAtTime(self, time - self.now, times.step).documents()

    def ad_of(self, job: SimulatedJob, at: int) -> RawAd:
        """Return the job's ad, which changes only when a run starts or ends."""
        key = job, sum((run.start <= at) + (run.end <= at) for run in job.runs)
        if key not in self._ads:
            self._ads[key] = raw_ad(queued_ad(job, at, self.now) | {"AutoClusterId": _AUTOCLUSTERS[job.task]})
        return self._ads[key]


class _PoolAtTime:
    def __init__(self, sampler: _Sampler, at: int, interval: int) -> None:
        self.sampler, self.week, self.interval = sampler, sampler.week, interval
        self.at, self.time = at, sampler.now + at
        self.recent = [job for job in self.week.jobs if job.submitted <= at < job.left + _RECENT_SECONDS]
        self.queued = [job for job in self.recent if at < job.left]
        self.running = {job: run.machine for job in self.queued if (run := job.run_at(at))}
        held = (
            job for job in self.queued if job.runs and job.runs[-1].ending is RunEnd.HELD and job.runs[-1].end <= at
        )
        self.idle = set(self.queued) - self.running.keys() - set(held)
        self.pilots = {machine: end for machine in pool.MACHINES if (end := machine.pilot_end(at)) is not None}
        self.silent = pool.MISSING_SCHEDD if at in pool.SILENCE else None

    def documents(self) -> Iterator[Document]:
        sample = Sample(self.time, self.interval, schedd_pools=dict.fromkeys(pool.SCHEDDS, POOL))
        for schedd in pool.SCHEDDS:
            if schedd == self.silent:
                sample.add_missing("queue", schedd, "no answer for 60 s, so the worker was killed")
                sample.silent_schedds.append(schedd)
                continue
            queue = sample_queue(self.sampler.normaliser, self._queue(schedd), schedd, POOL, 0, self._sweep(schedd))
            queue.statistics = self._statistics(schedd, queue)
            sample.add("queue", schedd, queue)
            yield from (event for event in queue.events if event.key.time > self.time - self.interval)
        sample.add("slots", POOL, group_pilots(map(self._slot, self.pilots), _SITE_ATTRIBUTES, self.time))
        sample.add("negotiators", POOL, {POOL: [self._cycle(), *filter(None, self._accounts())]})
        sample.add("factories", POOL, list(self._entries()))
        yield from pass_documents([sample], self.time, self.interval)
        rows = health_rows(self._sources(), "monitor.example.org", "1/1", self.time)
        yield from documents("health", Health, self.time, self.interval, rows)

    def unfinished(self) -> Iterator[Document]:
        normaliser = self.sampler.normaliser
        for schedd in pool.SCHEDDS:
            if started := sample_queue(normaliser, self._queue(schedd), schedd, POOL).started:
                started.read_at = self.time
                yield from (*started.documents(Config(), normaliser), started.reading())

    def _queue(self, schedd: str) -> Iterator[RawAd]:
        is_at_limit = sum("ConcurrencyLimits" in job.task.attributes for job in self.running) == pool.LICENCES
        for job in self.queued:
            if job.task.schedd == schedd:
                ad, added = self.sampler.ad_of(job, self.at), f"\nServerTime = {self.time}"
                if is_at_limit and job in self.idle and "ConcurrencyLimits" in job.task.attributes:
                    added += f'\nLastRejMatchReason = "concurrency limit {pool.LICENCE} reached"'
                    added += f"\nLastRejMatchTime = {self.time - self.at % CYCLE_SECONDS}"
                yield ad._replace(text=ad.text + added)
        for dag in self.week.dags:
            if dag.task.schedd == schedd and dag.submitted <= self.at < dag.left:
                yield raw_ad(dagman_ad(dag, self.at, self.sampler.now) | {"ServerTime": self.time})

    def _sweep(self, schedd: str) -> Iterator[RawAd]:
        """Yield the ad of a large cluster with late materialisation, which feeds the greedy user's task."""
        task = next(task for task in pool.TASKS if task.user == pool.GREEDY_USER)
        if task.schedd == schedd:
            made = int((self.at - pool.START) / HOUR * task.per_hour)
            ad = {"ClusterId": 1, "JobStatus": 1, "Owner": task.user, "AcctGroup": task.group, **task.attributes}
            ad |= {"TotalSubmitProcs": _SWEEP_JOBS, "JobMaterializeNextProcId": max(made, 0)}
            idle = sum(job.task == task for job in self.idle)
            yield raw_ad(ad | {"JobMaterializeMaxIdle": task.max_idle, "JobsIdle": idle})

    def _statistics(self, schedd: str, queue: QueueSample) -> dict[str, Any]:
        totals, jobs = queue.totals, [job for job in self.recent if job.task.schedd == schedd]
        runs, lately = [run for job in jobs for run in job.runs], range(self.at - _RECENT_SECONDS + 1, self.at + 1)
        endings = Counter(run.ending for run in runs if run.end in lately)
        ads = sum(totals[name] for name in ("Running", "Idle", "Held", "DagmansRunning"))
        starts = sum(run.start in lately for run in runs)
        is_stalling = schedd == pool.MISSING_SCHEDD and self.at + HOUR in pool.SILENCE
        values = {
            "CMSGWMS_Type": {"prod": "prodschedd", "crab": "crabschedd"}.get(schedd[:4]),
            "RecentDaemonCoreDutyCycle": 0.99 if is_stalling else min(0.05 + ads / 400 + starts / 100, 0.7),
            "ShadowsRunning": totals["Running"],
            **{f"Total{state}Jobs": totals[state] for state in ("Running", "Idle", "Held")},
            "TotalJobAds": ads,
            "TotalSchedulerJobsRunning": totals["DagmansRunning"],
            "TotalSchedulerJobsIdle": 0,
            "MaxJobsRunning": pool.JOB_LIMITS[schedd],
            "Autoclusters": len({job.task for job in jobs}),
            "RecentStatsLifetime": _RECENT_SECONDS,
            "RecentJobsSubmitted": sum(job.submitted in lately for job in jobs),
            "RecentJobsStarted": starts,
            "RecentJobsExited": endings.total(),
            "RecentJobsCompleted": endings[RunEnd.EXITED] + endings[RunEnd.KILLED],
            "RecentJobsExitException": endings[RunEnd.EVICTED],
            "TransferQueueNumUploading": sum(0 <= self.at - run.start < CYCLE_SECONDS for run in runs),
            "TransferQueueNumDownloading": sum(0 < run.end - self.at < CYCLE_SECONDS for run in runs),
            "TransferQueueNumWaitingToUpload": 0,
            "TransferQueueNumWaitingToDownload": 0,
            "MonitorSelfResidentSetSize": 60_000 + 60 * ads,
        }
        statistics = schedd_statistics(Ad({name.lower(): value for name, value in values.items() if value is not None}))
        return statistics | {"MaxDagmansRunning": 50, "QuerySeconds": round(0.02 + ads / 8000, 3), "Pools": [POOL]}

    def _slot(self, machine: Machine) -> dict[str, Any]:
        tasks = [job.task for job, host in self.running.items() if host == machine]
        dies = self.sampler.now + self.pilots[machine]
        sizes = {
            "cpus": (machine.cores, sum(task.cores for task in tasks)),
            "memory": (machine.cores * pool.MB_A_CORE, sum(task.memory for task in tasks)),
            "gpus": (machine.gpus, sum(task.gpu_use is not None for task in tasks)),
        }
        slot = {"name": f"slot1@{machine.host}", "glidein_site": machine.site, "partitionableslot": True}
        slot |= {"glidein_max_walltime": pool.PILOT_SECONDS, "glidein_todie": dies}
        slot |= {"glidein_toretire": dies - pool.RETIREMENT_SECONDS - 1, "myaddress": machine.host}
        for name, (whole, claimed) in sizes.items():
            slot |= {f"totalslot{name}": whole, name: whole - claimed}
        return slot

    def _entries(self) -> Iterator[FactoryEntry]:
        for (site, cores), machines in Counter((machine.site, machine.cores) for machine in pool.MACHINES).items():
            settings = {
                "glidein_site": site,
                "glidein_cpus": cores,
                "glidein_maxmemmbs": cores * pool.MB_A_CORE,
                "glidein_max_walltime": pool.PILOT_SECONDS,
                "perentrymaxidle": 10,
                "perentrymaxheld": _MAX_HELD_PILOTS,
            }
            running = sum((machine.site, machine.cores) == (site, cores) for machine in self.pilots)
            requested = min(sum(site in job.task.sites for job in self.idle) // 4, 8)
            counts = {"RunningPilots": running, "HeldPilots": min(machines - running, _MAX_HELD_PILOTS)}
            counts |= {"RequestedIdlePilots": requested, "IdlePilots": requested if running == machines else 0}
            factory = "factory-us" if "_US_" in site else "factory-eu"
            yield entry_of(factory, f"{site}_{cores}core", settings, counts, _SITE_ATTRIBUTES)

    def _cycle(self) -> Row:
        began = self.at - self.at % CYCLE_SECONDS
        matches = sum(run.start == began for job in self.recent for run in job.runs)
        refused = len({job.task for job in self.idle})
        phases = [2, 1, 0, 1 + matches + refused]
        cycle = {f"Phase{number}Duration": seconds for number, seconds in enumerate(phases, 1)}
        cycle |= {"Duration": sum(phases), "Period": CYCLE_SECONDS, "End": self.sampler.now + began}
        cycle |= {"Matches": matches, "Rejections": refused, "NumJobsConsidered": matches + refused}
        cycle |= {"NumIdleJobs": len(self.idle), "ActiveSubmitterCount": len({job.task.user for job in self.idle})}
        values = {f"LastNegotiationCycle{name}0": value for name, value in cycle.items()}
        return Row("negotiator", key_of(Pool=POOL, NegotiatorName=_NEGOTIATOR), values)

    def _accounts(self) -> Iterator[Row | None]:
        def use(tasks: list[Task]) -> dict[str, int]:
            return {"resourcesused": len(tasks), "weightedresourcesused": sum(task.cores for task in tasks)}

        privacy, usage = self.sampler.normaliser.privacy, self.week.usage.get(self.at - self.at % CYCLE_SECONDS, {})
        for user, group in dict.fromkeys((task.user, task.group) for task in pool.TASKS if task.since <= self.at):
            ad = {
                "name": f"{group}.{user}",
                "accountinggroup": group,
                "priorityfactor": priority_factor(user),
            }
            ad |= {"priority": round(usage.get(user, 0.5) * priority_factor(user), 1)}
            ad |= use([job.task for job in self.running if job.task.user == user])
            yield submitter_row(ad, POOL, _NEGOTIATOR, privacy)
        for group, quota in pool.QUOTAS.items():
            used = use([job.task for job in self.running if job.task.group == group])
            waiting = sum(job.task.cores for job in self.idle if job.task.group == group)
            ad = {"name": group, "surpluspolicy": "no" if group == pool.CAPPED_GROUP else "byquota", **used}
            ad |= dict.fromkeys(("configquota", "effectivequota", "subtreequota"), quota)
            ad |= {"requested": used["weightedresourcesused"] + waiting}
            yield group_row(ad, POOL, _NEGOTIATOR, privacy)

    def _sources(self) -> Iterator[SourceStatus]:
        for schedd in pool.SCHEDDS:
            read_at = pool.SILENCE.start if schedd == self.silent else self.at - 20
            ends = self.sampler.ends[schedd][: bisect(self.sampler.ends[schedd], read_at)]
            source = SourceStatus(f"schedd:{schedd}", self.time, self.sampler.now + read_at)
            source.counts["stored"], source.newest_record = len(ends), self.sampler.now + ends[-1] if ends else None
            source.error = "no answer for 120 s, so the worker was killed" if schedd == self.silent else None
            yield source
