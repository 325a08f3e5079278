"""Made-up job history for the pool of `demo.snapshots`, and for a campus beside it.

Its stories: jobs fail at `GLEXEC_SITE`, most of all on one machine; `HELD_TASK` is removed for its memory;
`EVICTING_SITE` evicts jobs; `GREEDY_USER` asks for ten times the memory used; a DAG runs each day, with retries.
"""

import json
from collections.abc import Iterator
from itertools import count
from random import Random
from typing import Any

from archiver.ads.model import RawAd, Role
from archiver.demo.snapshots import GLEXEC_SITE, HELD_TASK, SITES, TASKS, SampleTask

DAYS = 3
CAMPUS_SCHEDD, CAMPUS_SITE = "submit.campus.example.org", "campus.example.org"
GREEDY_USER, DAG_USER, DAG_NAME = "user05", "user06", "variants.dag"
EVICTING_SITE = SITES[3]

_HOUR, _DAY = 3600, 86400
_JOBS_A_TASK = 380
_CMS_ERRORS = (8021, 8028, 8001, 50660, 60324)
_MEMORY_HOLD = "Error from {slot}: Job has gone over cgroup memory limit of 2000 megabytes."
# Name, nodes, cores, minutes, MiB used, MiB asked for, GB read, and the share of tries that fail.
_DAG_STEPS = (
    ("split", 1, 1, 12, 600, 1024, 9.0, 0),
    ("align", 48, 4, 70, 6500, 8192, 1.5, 0.12),
    ("call", 24, 2, 40, 2200, 8192, 0.8, 0.05),
    ("merge", 1, 1, 25, 11000, 16384, 12.0, 0),
)

Attributes = dict[str, Any]


def sample_ads(now: int) -> Iterator[RawAd]:
    """Jobs that ended in the `DAYS` before `now`, and the attempts of some. The same time gives the same ads."""
    history = _History(now)
    for task in TASKS:
        if any(task.running.values()):
            for number in range(1, _JOBS_A_TASK + 1):
                yield from history.cms_job(task, number)
    for number in range(300):
        yield from history.campus_job(number)
    for day in range(DAYS):
        yield from history.dag(now - day * _DAY - 14 * _HOUR)


def _raw(job: Attributes, role: Role = Role.HISTORY) -> RawAd:
    return RawAd("".join(f"{name} = {json.dumps(value)}\n" for name, value in job.items()), "sample", 0, role=role)


class _History:
    def __init__(self, now: int) -> None:
        self.now = now
        self.random = Random(1)
        self.clusters = count(1001)

    def _about(self, usual: float, spread: float = 0.3) -> int:
        return max(round(usual * self.random.lognormvariate(0, spread)), 1)

    def _some_end(self) -> int:
        return self.now - self.random.randrange(60, DAYS * _DAY)

    def _job(self, schedd: str, owner: str, host: str, submitted: int, start: int, end: int, **more: Any) -> Attributes:
        """One that ran once, and succeeded."""
        cluster = next(self.clusters)
        return {
            "GlobalJobId": f"{schedd}#{cluster}.0#{submitted}",
            "ClusterId": cluster,
            "ProcId": 0,
            "Owner": owner,
            "JobUniverse": 5,
            "JobStatus": 4,
            "QDate": submitted,
            "JobStartDate": start,
            "JobCurrentStartDate": start,
            "CompletionDate": end,
            "EnteredCurrentStatus": end,
            "RemoteWallClockTime": end - start,
            "CommittedTime": end - start,
            "NumJobStarts": 1,
            "NumShadowStarts": 1,
            "LastRemoteHost": f"slot1_{self.random.randrange(1, 9)}@{host}",
            "ExitBySignal": False,
            "ExitCode": 0,
            **more,
        }

    def _usage(self, cores: int, seconds: int, busy: float, used_mb: int, asked_mb: int, read_gb: float) -> Attributes:
        cpu = cores * seconds * min(busy * self.random.uniform(0.85, 1.15), 0.99)
        memory, read = min(self._about(used_mb, 0.12), asked_mb), self._about(read_gb * 1e9)
        return {
            "RequestCpus": cores,
            "RequestMemory": asked_mb,
            "RequestDisk": 20_000_000,
            "RemoteUserCpu": round(cpu * 0.97),
            "RemoteSysCpu": round(cpu * 0.03),
            "MemoryUsage": memory,
            "ResidentSetSize_RAW": memory * 1024,
            "DiskUsage_RAW": read // 900,
            "BytesRecvd": read,
            "BytesSent": self._about(read / 4),
            "BlockReadKbytes": self._about(read / 800),
            "BlockWriteKbytes": self._about(read / 2000),
        }

    def cms_job(self, task: SampleTask, number: int) -> Iterator[RawAd]:
        chance = self.random.random
        [site] = self.random.choices(list(task.running), list(task.running.values()))
        node = self.random.randrange(1, 9 if site == GLEXEC_SITE else 40)
        fails = chance() < (0.03 if site != GLEXEC_SITE else 0.9 if node == 3 else 0.25)
        seconds, end = self._about(task.minutes * (4 if fails else 20), 0.45), self._some_end()
        host, start = f"wn{node:02}.{site.lower().replace('_', '-')}.example.org", end - seconds
        job = self._job(task.schedd, task.user, host, start - self._about(2 * _HOUR, 0.8), start, end)
        busy = 0.84 if task.type == "production" else 0.3 if "dijet" in task.name else 0.7
        job |= self._usage(task.cores, seconds, busy, round(task.memory * 0.7), task.memory, 0.05)
        job |= {"MATCH_GLIDEIN_CMSSite": site, "DESIRED_Sites": ",".join(task.running), "JobPrio": task.priority}
        code = 0 if not fails else _CMS_ERRORS[0] if site == GLEXEC_SITE else self.random.choice(_CMS_ERRORS)
        job |= {"MaxWallTimeMins": task.minutes, "ExitCode": code % 256, **self._cms_marks(task, number, code)}
        if task.name == HELD_TASK and chance() < 0.15:
            reason = _MEMORY_HOLD.format(slot=job["LastRemoteHost"])
            job |= {"LastHoldReason": reason, "LastHoldReasonCode": 34, "NumHolds": 1}
            job |= {"MemoryUsage": task.memory, "ResidentSetSize_RAW": task.memory * 1024}
            _remove(job, "The system macro SYSTEM_PERIODIC_REMOVE expression evaluated to TRUE")
        elif number % 4 == 0:
            yield from self._attempts(job, evicted=chance() < (0.45 if site == EVICTING_SITE else 0.06))
        yield _raw(job)

    def _cms_marks(self, task: SampleTask, number: int, code: int) -> Attributes:
        if task.type == "analysis":
            marks = {"CRAB_UserHN": task.user, "CRAB_ReqName": task.name, "CRAB_Id": str(number)}
            retry = int(self.random.random() < 0.06)
            return {**marks, "CMS_Type": "Analysis", "CRAB_Retry": retry, "Chirp_CRAB3_Job_ExitCode": code}
        return {
            "CMS_Type": "Production",
            "CMS_JobType": "Merge" if "Merge" in task.subtask else "Production",
            "WMAgent_RequestName": task.name,
            "WMAgent_SubTaskName": f"/{task.name}/{task.subtask}",
            "WMAgent_JobID": number,
            "Chirp_WMCore_cmsRun_ExitCode": code,
        }

    def _attempts(self, job: Attributes, *, evicted: bool) -> Iterator[RawAd]:
        """The job's epoch ads. With `evicted`, the job is changed to have lost a run in the time that it waited."""
        if evicted:
            waited = job["JobStartDate"] - job["QDate"]
            start, end = job["QDate"] + waited // 10, job["JobStartDate"] - waited // 10
            vacated = {"LastVacateTime": end, "VacateReason": "Claim deactivated forcibly", "JobStartDate": start}
            run = {name: value for name, value in job.items() if "ExitCode" not in name and name != "CompletionDate"}
            run |= {"JobStatus": 2, "JobCurrentStartDate": start, "EnteredCurrentStatus": start, "EpochWriteDate": end}
            run |= {"RemoteUserCpu": (end - start) * job["RequestCpus"] * 3 // 4, "RemoteSysCpu": 0}
            yield _raw(run | vacated, Role.ATTEMPT)
            job["RemoteWallClockTime"] += end - start
            job |= {**vacated, "NumJobStarts": 2, "NumShadowStarts": 2, "NumVacates": 1}
        yield _raw(job | {"EpochWriteDate": job["CompletionDate"]}, Role.ATTEMPT)

    def _campus_host(self) -> str:
        return f"node{self.random.randrange(1, 25):02}.{CAMPUS_SITE}"

    def campus_job(self, number: int) -> Iterator[RawAd]:
        is_greedy, seconds, end = number % 3 > 0, self._about(1.5 * _HOUR, 0.6), self._some_end()
        user, program = (GREEDY_USER, "simulate") if is_greedy else (DAG_USER, "fit.py")
        start = end - seconds
        job = self._job(CAMPUS_SCHEDD, user, self._campus_host(), start - self._about(900, 1), start, end)
        job |= (
            self._usage(4, seconds, 0.24, 3000, 32768, 0.2)
            if is_greedy
            else self._usage(1, seconds, 0.9, 1400, 2048, 1)
        )
        job["Cmd"] = f"/home/{user}/{program}"
        fate = self.random.random()
        if fate < 0.04:
            job |= {"ExitBySignal": True, "ExitSignal": self.random.choice((9, 11, 11))}
            del job["ExitCode"]
        elif fate < 0.08:
            _remove(job, f"via condor_rm (by user {user})")
        elif fate < 0.11:
            job["ExitCode"] = 1
        yield _raw(job)

    def dag(self, began: int) -> Iterator[RawAd]:
        manager = self._job(CAMPUS_SCHEDD, DAG_USER, "", began, began, began, Cmd="/usr/bin/condor_dagman")
        name = f"{DAG_NAME}+{manager['ClusterId']}"
        ready = began + 10
        for step, nodes, cores, minutes, used_mb, asked_mb, read_gb, failing in _DAG_STEPS:
            ends = []
            for node in range(nodes):
                end = ready
                for retry in range(3):
                    fails = retry < 2 and self.random.random() < failing
                    submitted, seconds = end + 5, self._about(minutes * (20 if fails else 60), 0.2)
                    start = submitted + self._about(300, 0.6)
                    end = start + seconds
                    job = self._job(CAMPUS_SCHEDD, DAG_USER, self._campus_host(), submitted, start, end)
                    job |= self._usage(cores, seconds, 0.8 if cores > 1 else 0.4, used_mb, asked_mb, read_gb)
                    job |= {"DAGManJobId": manager["ClusterId"], "DAGNodeName": f"{step}_{node}", "JobBatchName": name}
                    job |= {"Cmd": f"/home/{DAG_USER}/{step}.sh", "DAGManNodeRetry": retry, "ExitCode": 2 * fails}
                    yield _raw(job)
                    if not fails:
                        break
                ends.append(end)
            ready = max(ends)
        del manager["LastRemoteHost"]
        total, end = sum(step[1] for step in _DAG_STEPS), ready + 10
        manager |= {"JobUniverse": 7, "JobBatchName": name, "DAG_NodesTotal": total, "DAG_NodesDone": total}
        yield _raw(manager | {"CompletionDate": end, "EnteredCurrentStatus": end, "RemoteWallClockTime": end - began})


def _remove(job: Attributes, reason: str) -> None:
    for name in [name for name in job if "ExitCode" in name or name == "CompletionDate"]:
        del job[name]
    job |= {"JobStatus": 3, "RemoveReason": reason, "CommittedTime": 0}
