"""The fields that every job gets. Each function reads validated attributes from `job`, and adds to `fields`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from archiver.records.error_classes import ErrorClassifier

Values = Mapping[str, Any]

STATUS_NAMES = {
    1: "Idle",
    2: "Running",
    3: "Removed",
    4: "Completed",
    5: "Held",
    6: "TransferringOutput",
    7: "Suspended",
}
UNFINISHED = frozenset({1, 2, 5, 6, 7})
_HOST_ATTRIBUTES = ("remotehost", "lastremotehost")
_NO_SITE = frozenset({"", "unknown", "undefined", "local job"})
_REASONS = ("HoldReason", "RemoveReason", "LastHoldReason", "VacateReason")


def split_names(text: str) -> list[str]:
    """A list such as `DESIRED_Sites`, which is parted by commas, blanks or both."""
    return list(dict.fromkeys(text.replace(",", " ").split()))


def host_of(slot: str) -> str:
    return slot.rpartition("@")[2].lower()


def site_of(values: Values, attributes: Sequence[str], *, is_cms: bool = False) -> str | None:
    """`values` and `attributes` are in lower case."""
    for name in attributes:
        site = values.get(name)
        if type(site) is not str or site.lower() in _NO_SITE or site.startswith("$$("):
            continue
        if name not in _HOST_ATTRIBUTES:
            return site.removesuffix("_Disk")
        if not is_cms:  # among CMS's site names, a domain would mislead
            return domain_of(host_of(site))
    return None


def domain_of(host: str) -> str:
    """Stands for the site on a pool that names none."""
    domain = host.partition(".")[2]
    return domain if domain and not re.fullmatch(r"[\d.]+", domain) else "local"


def add_usage(job: Values, fields: dict[str, Any], end: int) -> None:
    get = job.get
    cores = get("RequestCpus") or 1
    start = get("JobCurrentStartDate") or get("JobStartDate")
    wall, committed = get("RemoteWallClockTime"), get("CommittedTime")
    if wall is None and not start and get("JobStatus") == 3 and not get("NumJobStarts"):
        wall = 0
    if wall is not None:
        fields["WallClockHr"] = wall / 3600
        fields["CoreHr"] = cores * wall / 3600
    if committed is not None:
        fields["CommittedWallClockHr"] = committed / 3600
        fields["CommittedCoreHr"] = cores * committed / 3600
        # The schedd commits no time for jobs that it runs itself, though nothing of theirs was lost.
        if wall is not None and get("JobUniverse") not in (7, 12):
            fields["Badput"] = cores * max(wall - committed, 0) / 3600
    if (last_run := _last_run(job, wall, start, end)) is not None:
        fields["LastRunWallClockHr"] = last_run / 3600
    _add_cpu(job, fields, cores * wall if wall is not None else None, cores * (committed or 0))
    if (submitted := get("QDate")) and (waited_until := start or (end if get("JobStatus") == 3 and not wall else 0)):
        fields["QueueHrs"] = max(waited_until - submitted, 0) / 3600
    if resident := get("ResidentSetSize_RAW"):
        fields["MemoryMB"] = resident / 1024
        if (get("RequestMemory") or 0) >= 1:
            fields["MemoryEff"] = 100 * resident / 1024 / job["RequestMemory"]
    if (disk := get("DiskUsage_RAW")) is not None:
        fields["DiskUsageGB"] = disk / 1_000_000
    if cores > 100:  # with fewer, no product can pass what a `Measure` holds
        for name in ("CoreHr", "CommittedCoreHr", "Badput", "CpuBadput"):
            if fields.get(name, 0) > 1e18:
                del fields[name]


def _last_run(job: Values, wall: float | None, start: int | None, end: int) -> float | None:
    if (last_run := job.get("LastRemoteWallClockTime")) is not None:
        return last_run  # type: ignore[no-any-return]
    if not wall or not start:
        return None
    if job.get("JobStartDate") == start or job.get("NumJobStarts") == 1:
        return wall
    # A removed job may have waited again after its last run.
    return min(end - start, wall) if job.get("JobStatus") == 4 and end > start else None


def _add_cpu(job: Values, fields: dict[str, Any], core_seconds: float | None, committed_core_seconds: float) -> None:
    get = job.get
    if "RemoteUserCpu" not in job and "RemoteSysCpu" not in job:
        return
    cpu = get("RemoteUserCpu", 0) + get("RemoteSysCpu", 0)
    fields["CpuTimeHr"] = cpu / 3600
    fields["CumulativeCpuTimeHr"] = (
        max(get("CumulativeRemoteUserCpu", 0) + get("CumulativeRemoteSysCpu", 0), cpu) / 3600
    )
    if core_seconds is not None:
        fields["CpuBadput"] = max(core_seconds - cpu, 0) / 3600
        if core_seconds > 1e-3 + cpu * 1e-15:
            fields["CpuEff"] = 100 * cpu / core_seconds
            fields["CpuEffOutlier"] = int(cpu >= core_seconds)
    if committed_core_seconds > 1e-3 + cpu * 1e-15:
        fields["CommittedCpuEff"] = 100 * cpu / committed_core_seconds


def as_single_run(job: Values, end: int) -> dict[str, Any]:
    """An attempt's attributes, changed to describe a job that had only this run."""
    run = {name: value for name, value in job.items() if not name.startswith(("Cumulative", "Committed", "LastHold"))}
    start = job.get("JobCurrentStartDate") or job.get("ShadowBday")
    run.pop("RemoteWallClockTime", None)
    run.pop("LastRemoteWallClockTime", None)
    # Exit codes and reasons stay in the ad from earlier runs, so they count only with a date inside this one.
    vacated = job.get("LastVacateTime", 0) > (start or 1) or job.get("LastVacateTime") == end
    ending = job.get("ToE", {})
    if type(ending.get("When")) is int and ending["When"] >= (start or 1):
        exited = ending.get("How") == "OF_ITS_OWN_ACCORD"
    else:
        exited = not vacated and job.get("JobStatus") != 3 and ("ExitCode" in job or bool(job.get("ExitBySignal")))
    if exited or not vacated:
        run.pop("VacateReason", None)
        run.pop("VacateReasonCode", None)
    run["JobStatus"] = 4 if exited else 3 if job.get("JobStatus") == 3 else 1
    if start and end >= start:
        run["RemoteWallClockTime"] = run["LastRemoteWallClockTime"] = end - start
        run["CommittedTime"] = end - start if exited else 0
    return run


def add_outcome(job: Values, fields: dict[str, Any], errors: ErrorClassifier, *, is_attempt: bool = False) -> None:
    status = job.get("JobStatus")
    for reason in _REASONS:
        if reason in job and (
            found := errors.classify(job[reason], job.get(f"{reason}Code"), job.get(f"{reason}SubCode"))
        ):
            fields["ReasonClass"] = found
            break
    code = fields.get("AppExitCode", job.get("ExitCode"))
    why = f": {fields['ReasonClass']}" if "ReasonClass" in fields else ""
    cause: str | None
    if status == 3:
        outcome, cause = "Removed", "removed" + (why or _remover(job.get("RemoveReason", "")))
    elif status in UNFINISHED:
        outcome, cause = ("Evicted", "evicted" + why) if is_attempt else ("Unknown", None)
    elif job.get("ExitBySignal"):
        outcome, cause = "Signal", f"signal {job.get('ExitSignal', 'unknown')}"
    elif code:
        outcome, cause = "Failure", f"exit {code}"
    else:
        # A payload's 0 says nothing of the wrapper around it.
        outcome, cause = "Success" if job.get("ExitCode") == 0 else "Unknown", None
    fields["Outcome"] = outcome
    if outcome == "Success" or (outcome == "Removed" and fields.get("WorkflowRole") == "worker"):
        fields["JobFailed"] = 0
    elif cause:
        fields["JobFailed"], fields["Cause"] = 1, cause


def _remover(reason: str) -> str:
    if "OtherJobRemoveRequirements" in reason or "DAG" in reason:
        return ": with its DAG"
    if "condor_rm" in reason or "by user" in reason:
        return ": by a user"
    return ": by policy" if "periodic" in reason.lower() else ""
