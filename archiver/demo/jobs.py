"""The ads of the simulated pool's jobs: in the queue, in the epoch file and in the history."""

import json
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from archiver.classad.model import AdKind, RawAd
from archiver.classad.values import to_old_syntax
from archiver.condor.codes import HoldCode, JobStatus, OutOfResources, Universe
from archiver.demo.pool import CAMPUS_SITE
from archiver.demo.simulation import Dag, Run, RunEnd, SimulatedJob, simulate

_MIN_SECONDS_WITH_TRANSFERS = 900
SLOW_CACHE = "cache-west.example.org:8443"  # it also often gives up
_IN_TRANSFER_RECORDS = ("ClusterId", "ProcId", "NumShadowStarts", "Owner", "MATCH_GLIDEIN_CMSSite")
_BYTES_PER_SECOND = {"cache-east.example.org:8443": 90e6, "cache-north.example.org:8443": 60e6, SLOW_CACHE: 4e6}

Attributes = dict[str, Any]


def sample_ads(now: int) -> Iterator[RawAd]:
    """Yield the jobs, attempts and transfers that ended in the week before `now`. The ads depend only on `now`."""
    week = simulate()
    for job in week.jobs:
        for number, run in enumerate(job.runs, 1):
            if run.end <= 0:
                yield raw_ad(_attempt(job, number, now), AdKind.ATTEMPT)
        if job.left <= 0:
            yield raw_ad(ad := _finished(job, now))
            last = job.runs[-1]
            has_urls = last.machine.site == CAMPUS_SITE or job.cluster % 10 == 0
            if has_urls and last.ending is RunEnd.EXITED and last.end - last.start > _MIN_SECONDS_WITH_TRANSFERS:
                yield from _transfer_records(ad)
    for dag in week.dags:
        if dag.left <= 0:
            end = now + int(dag.left)
            ending = {"JobStatus": JobStatus.COMPLETED, "CompletionDate": end, "EnteredCurrentStatus": end}
            ending |= {"ExitCode": 0, "RemoteWallClockTime": int(dag.left) - dag.submitted}
            yield raw_ad(dagman_ad(dag, int(dag.left), now) | ending)


def raw_ad(attributes: Attributes, role: AdKind = AdKind.HISTORY) -> RawAd:
    return RawAd(
        "\n".join(f"{name} = {json.dumps(value)}" for name, value in attributes.items()), "sample", 0, role=role
    )


def _identity(job: SimulatedJob | Dag, now: int) -> Attributes:
    task, submitted = job.task, now + job.submitted
    return {
        "GlobalJobId": f"{task.schedd}#{job.cluster}.0#{submitted}",
        "ClusterId": job.cluster,
        "ProcId": 0,
        "QDate": submitted,
        "Owner": task.user,
        "AcctGroup": task.group,
        **task.attributes,
        **job.attributes,
    }


def dagman_ad(dag: Dag, at: int, now: int) -> Attributes:
    submitted = [job for job in dag.nodes if job.submitted <= at]
    done, queued = sum(job.left <= at and job.succeeded for job in submitted), sum(job.left > at for job in submitted)
    is_crab = "CRAB_ReqName" in dag.task.attributes  # CRAB retries no node, and no node waits for another
    failed = len(submitted) - done - queued if is_crab else 0
    nodes = {"Total": dag.size, "Done": done, "Failed": failed, "Queued": queued}
    nodes["Ready" if is_crab else "Unready"] = dag.size - done - failed - queued
    ad = _identity(dag, now) | {f"DAG_Nodes{state}": count for state, count in nodes.items()}
    ad.pop("MaxWallTimeMins", None)
    ad |= dict.fromkeys(("JobStartDate", "JobCurrentStartDate", "EnteredCurrentStatus"), now + dag.submitted)
    return ad | {"Cmd": "/usr/bin/condor_dagman", "JobUniverse": Universe.SCHEDULER, "JobStatus": JobStatus.RUNNING}


def _submitted(job: SimulatedJob, now: int) -> Attributes:
    task = job.task
    ad = _identity(job, now) | {
        "JobUniverse": Universe.VANILLA,
        "RequestCpus": task.cores,
        "RequestMemory": task.memory,
    }
    ad |= {"DESIRED_Sites": ",".join(task.sites)} if task.sites else {}
    return ad | ({} if task.gpu_use is None else {"RequestGPUs": 1})


def _location(run: Run, now: int, host_attribute: str) -> Attributes:
    machine = run.machine
    site = "MachineAttrGLIDEIN_ResourceName0" if machine.site == CAMPUS_SITE else "MATCH_GLIDEIN_CMSSite"
    return {host_attribute: f"slot1_1@{machine.host}", site: machine.site, "JobCurrentStartDate": now + run.start}


def _vacated(runs: list[Run], now: int) -> Attributes:
    evictions = [run for run in runs if run.ending is RunEnd.EVICTED]
    return {"LastVacateTime": now + evictions[-1].end, "VacateReason": evictions[-1].reason} if evictions else {}


def _held(run: Run, prefix: str = "") -> Attributes:
    hold = {"": run.reason, "Code": HoldCode.JOB_OUT_OF_RESOURCES, "SubCode": OutOfResources.MEMORY}
    return {f"{prefix}HoldReason{name}": value for name, value in hold.items()}


def queued_ad(job: SimulatedJob, at: int, now: int) -> Attributes:
    """Return the job's ad as the queue has it at time `at`."""
    ended = [run for run in job.runs if run.end <= at]
    ad = _submitted(job, now) | _vacated(ended, now)
    if starts := sum(run.start <= at for run in job.runs):
        ad |= {"JobStartDate": now + job.runs[0].start, "NumShadowStarts": starts}
        ad["RemoteWallClockTime"] = sum(run.end - run.start for run in ended)
        if job.task.gpu_use is not None:
            ad["MachineAttrGPUs_DeviceName0"] = job.runs[starts - 1].machine.gpu_model
    if run := job.run_at(at):
        ad |= {"JobStatus": JobStatus.RUNNING, "ResidentSetSize_RAW": run.memory * 1024}
        return ad | _location(run, now, "RemoteHost")
    if not ended:
        return ad | {"JobStatus": JobStatus.IDLE}
    last = ended[-1]
    ad |= _location(last, now, "LastRemoteHost") | {"EnteredCurrentStatus": now + last.end}
    ad["LastRemoteWallClockTime"] = last.end - last.start
    return ad | (
        {"JobStatus": JobStatus.HELD, **_held(last)} if last.ending is RunEnd.HELD else {"JobStatus": JobStatus.IDLE}
    )


def _after_run(job: SimulatedJob, number: int, now: int) -> Attributes:
    """Return the job's ad at the end of run `number`, counted from 1."""
    task, runs = job.task, job.runs[:number]
    run, cpu = runs[-1], [round((past.end - past.start) * task.cores * past.busy) for past in runs]
    ad = _submitted(job, now) | _vacated(runs, now) | _location(run, now, "LastRemoteHost")
    ad |= {
        "JobStartDate": now + runs[0].start,
        "EnteredCurrentStatus": now + run.end,
        "NumJobStarts": number,
        "NumShadowStarts": number,
        "RemoteWallClockTime": sum(past.end - past.start for past in runs),
        "LastRemoteWallClockTime": run.end - run.start,
        "CommittedTime": 0,
        "RemoteUserCpu": cpu[-1],
        "CumulativeRemoteUserCpu": sum(cpu),
        "RemoteSysCpu": 0,
        "CumulativeRemoteSysCpu": 0,
        "MemoryUsage": run.memory,
        "ResidentSetSize_RAW": run.memory * 1024,
        "RequestDisk": 20_000_000,
        "DiskUsage_RAW": run.read_bytes // 900,
        "BytesRecvd": run.read_bytes,
        "BytesSent": run.read_bytes // 4,
        "BlockReadKbytes": run.read_bytes // 800,
        "BlockWriteKbytes": run.read_bytes // 2000,
    }
    if task.gpu_use is not None:
        use = round(task.gpu_use * run.busy / task.busy, 3)
        ad |= {"GPUsAverageUsage": use, "MachineAttrGPUs_DeviceName0": run.machine.gpu_model}
    if run.ending in (RunEnd.EXITED, RunEnd.KILLED):
        ad |= {"JobStatus": JobStatus.COMPLETED, "CompletionDate": now + run.end, "CommittedTime": run.end - run.start}
        ad |= {"ExitBySignal": True, "ExitSignal": run.code} if run.ending is RunEnd.KILLED else _exited(job, run.code)
    elif run.ending is RunEnd.REMOVED:
        ad |= {"JobStatus": JobStatus.REMOVED, "RemoveReason": f"via condor_rm (by user {task.user})"}
    return ad


def _exited(job: SimulatedJob, code: int) -> Attributes:
    reported = {"Analysis": "Chirp_CRAB3_Job_ExitCode", "Production": "Chirp_WMCore_cmsRun_ExitCode"}
    name = reported.get(job.task.attributes.get("CMS_Type", ""))
    return {"ExitBySignal": False, "ExitCode": code % 256} | ({name: code} if name else {})


def _attempt(job: SimulatedJob, number: int, now: int) -> Attributes:
    run, ad = job.runs[number - 1], _after_run(job, number, now)
    if run.ending is RunEnd.HELD:
        ad |= {"JobStatus": JobStatus.HELD, **_held(run)}
    elif run.ending is RunEnd.EVICTED:
        ad |= {"JobStatus": JobStatus.RUNNING, "EnteredCurrentStatus": now + run.start}
    return ad | {"EpochWriteDate": now + run.end}


def _finished(job: SimulatedJob, now: int) -> Attributes:
    ad = _after_run(job, len(job.runs), now) | {"EnteredCurrentStatus": now + int(job.left)}
    if job.runs[-1].ending is RunEnd.HELD:
        ad |= {"JobStatus": JobStatus.REMOVED, "LastJobStatus": JobStatus.HELD, "NumHolds": 1}
        ad |= _held(job.runs[-1], "Last")
        ad["RemoveReason"] = "The system macro SYSTEM_PERIODIC_REMOVE expression evaluated to TRUE"
    return ad


def _transfer_records(job: Mapping[str, Any]) -> Iterator[RawAd]:
    """Yield the records of a job's last run: an input through a cache, and for some jobs an output by HTTPS."""
    random = Random(job["ClusterId"])
    cache, size = random.choice(list(_BYTES_PER_SECOND)), job["BytesRecvd"]
    seconds = round(size / _BYTES_PER_SECOND[cache] * random.uniform(0.7, 1.4), 3)
    url = f"osdf:///example/data/{job['Owner']}/input-{job['ClusterId']}.tar"
    result = {"TransferUrl": url, "TransferSuccess": True, "TransferFileBytes": size}
    result["DeveloperData"] = {"Attempts": 1, "Endpoint0": cache, "TransferTime0": seconds}
    result["DeveloperData"]["CacheHit0"] = job["ClusterId"] % 5 > 0
    if job.get("ExitCode") != 0 and (cache == SLOW_CACHE or random.random() < 0.1):
        error = "cancelled a transfer that was too slow" if cache == SLOW_CACHE else "server returned 404 Not Found"
        result |= {"TransferSuccess": False, "TransferFileBytes": 0, "TransferError": error}
    elif job.get("ExitCode") != 0 and job["ClusterId"] % 4 == 0:
        error = "error while querying the director: connection refused"
        result = {"TransferUrl": url, "TransferSuccess": False, "TransferFileBytes": 0, "TransferError": error}
    yield _transfer_record(job, "Input", job["JobCurrentStartDate"] + 1, result)
    if job.get("ExitCode") == 0 and random.random() < 0.5:
        url, size = f"https://store.example.org/results/{job['ClusterId']}.root", job["BytesSent"]
        result = {"TransferUrl": url, "TransferSuccess": True, "TransferFileBytes": size}
        result["ConnectionTimeSeconds"] = round(size / 25e6 * random.uniform(0.7, 1.4), 3)
        yield _transfer_record(job, "Output", job["EnteredCurrentStatus"], result)


def _transfer_record(job: Mapping[str, Any], direction: str, written: int, result: dict[str, Any]) -> RawAd:
    values = {name: job[name] for name in _IN_TRANSFER_RECORDS if name in job}
    values |= {f"{direction}PluginResultList": [result], "EpochWriteDate": written}
    text = "".join(f"{name} = {to_old_syntax(value)}\n" for name, value in values.items())
    return RawAd(text, "sample", 0, role=AdKind.TRANSFER)
