"""Derives what a job asked for, what it held and for how long, and how much of that was used."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from archiver.classad.expressions import Expression, evaluate
from archiver.classad.model import Ad
from archiver.condor.codes import MANAGED_ELSEWHERE, SCHEDD_UNIVERSES, WAITING, HoldCode, JobStatus, Universe
from archiver.config.settings import Charge
from archiver.core.times import DAY, HOUR
from archiver.records.fields import Values
from archiver.records.jobs.outcome import Ending
from archiver.records.jobs.run_times import CLOCK_SLACK, RunTimes, start_of_last_run, unsuspended

# What `allocation` reads, besides whatever the two requests refer to.
ALLOCATION_ATTRIBUTES = (
    *("RequestCpus", "CpusProvisioned", "MachineAttrCpus0", "RequestGPUs", "GPUsProvisioned", "MachineAttrGPUs0"),
    *("JobUniverse", "MinHosts", "MaxHosts"),
)
_NUMBER_TYPES = (int, float)
_MAX_NODES = 100_000
_MAX_MACHINE_CORES = 1024  # a job that is not confined can use all the cores of its machine
_WRAPPED_CPU_SECONDS = 2**32 - DAY  # a 32-bit counter that went below zero shows more than this
_MIN_ALLOCATED_HOURS = 1e-6  # below this, a ratio says nothing
_LAST_CPU = ("RemoteUserCpu", "RemoteSysCpu")
_CUMULATIVE_CPU = ("CumulativeRemoteUserCpu", "CumulativeRemoteSysCpu")
_GPU_USAGE = ("GPUsAverageUsage", "GPUsUsage")  # the second is the older name
_GPU_MODELS = ("machineattrgpus_devicename0", "machineattrcudadevicename0")
_SIGNS_OF_GPUS = ("assignedgpus", *map(str.lower, _GPU_USAGE), *_GPU_MODELS)


class Resource(NamedTuple):
    """The attributes that describe one resource, in lower case."""

    request: str
    slot: tuple[str, ...]  # the first that is set counts
    limit: float  # no machine has more


CPUS = Resource("requestcpus", ("cpusprovisioned", "machineattrcpus0"), 100_000)
GPUS = Resource("requestgpus", ("gpusprovisioned", "machineattrgpus0"), 10_000)
MEMORY = Resource("requestmemory", ("memoryprovisioned", "machineattrmemory0"), 2**32)  # MiB
DISK = Resource("requestdisk", ("diskprovisioned",), 2**42)  # KiB

# The attributes that HTCondor changes while a job is in the queue.
_CHANGING = re.compile(
    r"(?:machineattr|match_|num|last|remote|cumulative|committed|jobcurrent|hold|vacate|exit).*"
    r"|.*(?:usage|provisioned|_raw)|residentsetsize|proportionalsetsizekb|imagesize|jobstatus|jobruncount"
)
_is_changing = lru_cache(maxsize=256)(_CHANGING.fullmatch)
# Undefined, the usual statuses, the hold code for memory, and a size.
_TRIAL_VALUES = (None, JobStatus.IDLE.value, JobStatus.RUNNING.value, HoldCode.JOB_OUT_OF_RESOURCES.value, 1_000_003)
_MAX_REFERENCES = 32


def amount(value: Any, limit: float) -> float | None:
    """Return the value if it is a number from 0 to `limit`, and otherwise None."""
    return value if type(value) in _NUMBER_TYPES and 0 <= value <= limit else None


def amount_from_text(value: Any, limit: float = 1e9) -> float | None:
    """Return the `amount` of a value from a factory or pilot, which may write a number as text."""
    try:
        return amount(float(value) if type(value) is str else value, limit)
    except ValueError:
        return None


def _provisioned(ad: Ad, resource: Resource) -> float | None:
    """Return what the slot of the last run gave."""
    for name in resource.slot:
        if name in ad.values and (given := amount(ad.values[name], resource.limit)) is not None:
            return given
    return None


def requested(ad: Ad, resource: Resource) -> float | None:
    """Return what a waiting job asks for, or what the last run of any other job asked for. The ad must be evaluated.

    No slot gives less than was asked for, so a larger request has been edited since the last match.
    """
    given = _provisioned(ad, resource)
    request = _request_now(ad, resource, given)
    if not request or (ad.values.get("jobstatus", JobStatus.IDLE) in WAITING and "epochwritedate" not in ad.values):
        return request
    if resource is GPUS and given is None and _was_last_on_machine_without_gpus(ad.values):
        return 0
    return request if given is None else min(request, given)


def _was_last_on_machine_without_gpus(values: Values) -> bool:
    """Return whether a job that was removed between runs has no sign of a GPU. Such a machine does not even say 0."""
    was_waiting = values.get("jobstatus") == JobStatus.REMOVED and values.get("lastjobstatus") in WAITING
    return was_waiting and "cpusprovisioned" in values and values.keys().isdisjoint(_SIGNS_OF_GPUS)


def _request_now(ad: Ad, resource: Resource, given: float | None) -> float | None:
    """Return the request if the ad alone determines it, else what the slot gave."""
    request = amount(ad.values.get(resource.request), resource.limit)
    if request is not None and resource.request not in ad.expressions:
        return request
    if resource is GPUS and request is None and resource.request not in ad.expressions:
        return 0  # a static slot gives its GPUs to a job that asked for none
    if request is None or request == given:
        return given
    if _is_fixed(ad, resource.request):
        return request
    # Only memory and disk requests follow usage, and a job that never started has none.
    if given is None and (resource in (CPUS, GPUS) or not ad.values.get("jobcurrentstartdate")):
        return request
    return given


def _is_fixed(ad: Ad, request: str) -> bool:
    """Return whether an expression has the same value whatever the slot, and whatever the job has done since."""
    expressions: dict[str, Expression] = {}
    constants, variables = {}, []
    names = [request]
    for name in names:
        if len(names) > _MAX_REFERENCES:
            return False
        if _is_changing(name):
            variables.append(name)
        elif name in ad.expressions:
            expressions[name] = ad.expressions[name]
            names += [reference for reference in expressions[name].references if reference not in names]
        elif type(ad.values.get(name)) in (int, float, bool, str):
            constants[name] = ad.values[name]
        else:  # a name that the job lacks is looked up in the slot
            variables.append(name)
    if not variables:
        return True
    results = _trial_results(request, tuple(expressions.items()), tuple(constants.items()), tuple(variables))
    return all(result == ad.values[request] for result in results)


@lru_cache(maxsize=512)
def _trial_results(
    request: str,
    expressions: tuple[tuple[str, Expression], ...],
    constants: tuple[tuple[str, Any], ...],
    variables: tuple[str, ...],
) -> list[Any]:
    """Return the request's value with each trial value given to all the variables."""
    results = []
    for value in _TRIAL_VALUES:
        trial = Ad(values=dict(constants), expressions=dict(expressions))
        if value is not None:
            trial.values |= dict.fromkeys(variables, value)
        evaluate(trial)
        results.append(trial.values.get(request))
    return results


class Allocation(NamedTuple):
    """The cores and GPUs that a job is charged for, over all its nodes."""

    cores: float
    gpus: float
    nodes: int


def allocation(ad: Ad, charge: Charge = "request") -> Allocation:
    """Return the cores and GPUs of a queued or finished job, whose ad has been through `Normaliser.attributes`."""
    nodes = 1
    if ad.values.get("jobuniverse") == Universe.PARALLEL:
        hosts = ad.values.get("maxhosts") or ad.values.get("minhosts")
        nodes = int(amount(hosts, _MAX_NODES) or 1) or 1
        # Of a job with several `queue` statements, only the first has a record, and only this shows the other nodes.
        if type(slots := ad.values.get("allremotehosts")) is str:
            nodes = max(nodes, slots.count(",") + 1)
    return Allocation((_charged(ad, CPUS, charge) or 1) * nodes, (_charged(ad, GPUS, charge) or 0) * nodes, nodes)


def _charged(ad: Ad, resource: Resource, charge: Charge) -> float | None:
    if charge == "slot" and (given := _provisioned(ad, resource)) is not None:
        return given
    return requested(ad, resource)


def usage_class(job: Values, values: Values) -> str:
    """Return `slot`; `mirror` for a job that repeats another's usage; or `no_slot` for a job that the schedd ran."""
    universe = job.get("JobUniverse")
    if universe in SCHEDD_UNIVERSES:
        return "no_slot"
    if universe == Universe.GRID and job.get("GridResource", "").lower().split()[:1] == ["condor"]:
        return "mirror"
    # A job that the router gave back keeps the mark, and may then run here. The router never copies the host,
    # but does copy ShadowBday, which the schedd deletes after a run of its own.
    ran_here = "LastRemoteHost" in job and "ShadowBday" not in job and values.get("managed") not in MANAGED_ELSEWHERE
    return "mirror" if values.get("routedtojobid") and not ran_here else "slot"


def impossible_attributes(job: Values, times: RunTimes, allocated: Allocation, *, is_attempt: bool) -> list[str]:
    """Return the usage attributes that cannot be true of a job that ran for these times."""
    cpu_limit: float = _WRAPPED_CPU_SECONDS
    if times.wall is not None:
        seconds = times.wall + CLOCK_SLACK
        on_whole_machines = seconds * _MAX_MACHINE_CORES * allocated.nodes
        cpu_limit = max(seconds * allocated.cores, min(on_whole_machines, _WRAPPED_CPU_SECONDS))
    gpu_limit = 2 * max(allocated.gpus, job.get("GPUsProvisioned", 0), 1)  # the sampling is coarse
    limits: list[tuple[tuple[str, ...], float]] = [(_LAST_CPU, cpu_limit), (_GPU_USAGE, gpu_limit)]
    limits.append((("MemoryUsage",), MEMORY.limit))
    if not is_attempt:  # an attempt's counters cover earlier runs, whose times it does not have
        durations = ("RemoteWallClockTime", "LastRemoteWallClockTime", "CommittedTime")
        limits += [(_CUMULATIVE_CPU, cpu_limit), (durations, (times.wall or 0) + CLOCK_SLACK)]
    return [name for names, limit in limits for name in names if name in job and job[name] > limit]


class UsageInputs(NamedTuple):
    """All that the usage fields of one job or attempt are derived from."""

    ad: Ad
    job: Values
    invalid: Values
    times: RunTimes
    allocated: Allocation
    is_attempt: bool


def add_usage(usage: UsageInputs, charge: Charge, fields: dict[str, Any]) -> None:
    fields["UsageClass"] = "slot" if usage.is_attempt else usage_class(usage.job, usage.ad.values)
    _add_hours(usage, fields)
    _add_cpu(usage, fields)
    _add_gpus(usage, fields)
    _add_memory(usage, charge, fields)
    _add_disk(usage, fields)
    if fields["UsageClass"] == "no_slot":  # a job that held no slot wasted none
        fields.pop("Badput", None)
        fields.pop("CpuBadput", None)


def add_wait(job: Values, ending: Ending, times: RunTimes, end: int, fields: dict[str, Any]) -> None:
    waited_until = start_of_last_run(job)
    if not waited_until and ending is Ending.REMOVED and not times.wall:
        waited_until = end
    if waited_until and "QDate" in job:
        fields["QueueHrs"] = max(waited_until - job["QDate"], 0) / HOUR


def _add_hours(usage: UsageInputs, fields: dict[str, Any]) -> None:
    cores, gpus, nodes = usage.allocated
    wall, last_run, committed = usage.times
    fields |= {"Cores": cores, "Gpus": gpus, "Nodes": nodes, "RequestedCpus": requested(usage.ad, CPUS) or 1}
    if last_run is not None:
        fields["LastRunWallClockHr"] = last_run / HOUR
        fields["LastRunCoreHr"] = cores * last_run / HOUR
    if wall is not None and committed is not None:
        fields["WallClockHr"] = wall / HOUR
        fields["CommittedWallClockHr"] = committed / HOUR
        fields["CoreHr"] = cores * wall / HOUR
        fields["CommittedCoreHr"] = cores * committed / HOUR
        fields["Badput"] = cores * (wall - committed) / HOUR
        fields["GpuHr"] = gpus * wall / HOUR


def _cpu_seconds(usage: UsageInputs, names: tuple[str, str]) -> float | None:
    """Return user and system time together, or None if either was set aside."""
    user, system = names
    if user in usage.invalid or system in usage.invalid or not (user in usage.job or system in usage.job):
        return None
    return float(usage.job.get(user, 0) + usage.job.get(system, 0))


def _add_cpu(usage: UsageInputs, fields: dict[str, Any]) -> None:
    wall, last_run, committed = unsuspended(usage.job, usage.ad.values, usage.times, is_attempt=usage.is_attempt)
    cores, _, nodes = usage.allocated
    if usage.is_attempt and "CompletionDate" in usage.job and "EpochWriteDate" not in usage.job:
        cores, nodes = cores / nodes, 1  # a startd measures only its own node
    last_cpu = _cpu_seconds(usage, _LAST_CPU)
    total_cpu = None if usage.is_attempt else _cpu_seconds(usage, _CUMULATIVE_CPU)
    if last_cpu is not None:
        fields["CpuTimeHr"] = last_cpu / HOUR
        if last_run:
            fields["UsedCpus"] = last_cpu / last_run / nodes
    # Old ads have no total, and a mirror's stays at 0.
    if total_cpu is not None and total_cpu >= (last_cpu or 0):
        cpu, seconds = total_cpu, wall
    elif last_cpu is not None:
        cpu, seconds = last_cpu, last_run if wall else wall
    else:
        return
    fields["CumulativeCpuTimeHr"] = cpu / HOUR
    if seconds is None:
        return
    allocated = cores * seconds
    fields["CpuBadput"] = max(allocated - cpu, 0) / HOUR
    if allocated / HOUR < _MIN_ALLOCATED_HOURS:
        return
    fields |= {"CpuEff": 100 * cpu / allocated, "CpuEffUsedHr": cpu / HOUR, "CpuEffHeldHr": allocated / HOUR}
    fields["CpuEffOutlier"] = int(cpu >= allocated)
    if last_cpu is not None and last_run and (committed or 0) <= last_run:
        cpu, seconds = last_cpu, last_run
    if committed and committed >= 1:
        # No counter says how much CPU was used after a run's last checkpoint. Assume none, unless the
        # cores would then have been more than fully used.
        overall = 100 * cpu / (cores * seconds)
        fields["CommittedCpuEff"] = max(overall, min(100 * cpu / (cores * committed), 100.0))


def _add_gpus(usage: UsageInputs, fields: dict[str, Any]) -> None:
    _, gpus, nodes = usage.allocated
    if not gpus:
        return
    fields["RequestedGpus"] = requested(usage.ad, GPUS) or 0
    if model := _gpu_model(usage.ad.values):
        fields["GpuModel"] = model
    busy = next((usage.job[name] for name in _GPU_USAGE if name in usage.job), None)  # summed over a node's GPUs
    if busy is not None:
        fields["UsedGpus"] = busy
        fields["GpuEff"] = 100 * busy * nodes / gpus
        if last_run := usage.times.last_run:
            fields["GpuEffUsedHr"] = min(busy * nodes, gpus) * last_run / HOUR
            fields["GpuEffHeldHr"] = gpus * last_run / HOUR


def _gpu_model(values: Values) -> str | None:
    names = [values.get(name) for name in _GPU_MODELS]
    if type(assigned := values.get("assignedgpus")) is str:
        first = assigned.partition(",")[0].strip().replace("-", "_").lower()
        if type(device := values.get(f"gpus_{first}")) is dict:
            names.append(device.get("DeviceName"))
    return next((name for name in names if name and type(name) is str), None)


def _peak_kib(usage: UsageInputs, name: str) -> float | None:
    """Return a peak size. The schedd rounds it up and keeps the true size as `_RAW`, which is stale in an attempt."""
    rounded, raw = usage.job.get(name), usage.job.get(f"{name}_RAW")
    first, second = (rounded, raw) if usage.is_attempt else (raw, rounded)
    return first or second or (0 if first == 0 else None)


def _add_memory(usage: UsageInputs, charge: Charge, fields: dict[str, Any]) -> None:
    wall, last_run, _ = usage.times
    request = requested(usage.ad, MEMORY)
    used = (_peak_kib(usage, "ResidentSetSize") or 0) / 1024 or usage.job.get("MemoryUsage")
    if used:
        fields["MemoryMB"] = used
    if request:
        fields["RequestedMemoryMB"] = request
    charged = request if charge == "request" else _charged(usage.ad, MEMORY, charge)
    if charged and wall is not None:
        fields["MemoryGiBHr"] = usage.allocated.nodes * charged / 1024 * wall / HOUR
    if used and request and request >= 1:
        fields["MemoryEff"] = 100 * used / request
        if last_run:
            node_hours = usage.allocated.nodes * last_run / HOUR
            fields["MemoryEffUsedGiBHr"] = min(used, request) / 1024 * node_hours
            fields["MemoryEffHeldGiBHr"] = request / 1024 * node_hours


def _add_disk(usage: UsageInputs, fields: dict[str, Any]) -> None:
    if (used := _peak_kib(usage, "DiskUsage")) is not None:
        fields["DiskUsageGB"] = used / 1_000_000
    if request := requested(usage.ad, DISK):
        fields["RequestedDiskGB"] = request / 1_000_000
