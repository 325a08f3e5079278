"""Tells which limit on memory, disk or time stopped a run, and how high that limit was."""

import re
from signal import SIGKILL
from typing import NamedTuple

from archiver.condor.codes import HoldCode
from archiver.core.times import HOUR
from archiver.questions.figures import disk_mb, number, seconds_of, time_limit_seconds
from archiver.questions.meanings import exit_code_of
from archiver.records.error_classes import ErrorClassifier
from archiver.records.jobs.cms import CmsExitCode
from archiver.records.jobs.model import Job
from archiver.store.query import any_of, term, terms

_CMS_LIMITS: dict[int | None, str] = {
    CmsExitCode.MEMORY_LIMIT: "memory",
    CmsExitCode.DISK_LIMIT: "disk",
    CmsExitCode.TIME_LIMIT: "time_limit",
}
_KILLED_IN_A_SHELL = 128 + SIGKILL
_AT_THE_LIMIT = 0.9
_MEMORY_LIMIT_IN_TEXT = re.compile(r"memory limit of ([0-9]{1,9}) (?:megabytes|M[Bb])")
# Matches every attempt for which `stop_of` may find a limit.
MAYBE_STOPPED = any_of(
    terms("ReasonClass", _CMS_LIMITS.values()),
    terms("AppExitCode", _CMS_LIMITS),
    term("ExitSignal", SIGKILL.value),
    term("ExitCode", _KILLED_IN_A_SHELL),
)


class Use(NamedTuple):
    peak: float | None
    request: float | None


class Stop(NamedTuple):
    """A limit that stopped a run."""

    reason_class: str
    limit: float
    is_policy: bool = False  # a time limit that none of the job's commands for a duration set


def uses_of(run: Job) -> dict[str, Use]:
    """Return a run's memory and disk in MiB and its time in seconds, under the `ReasonClass` of each limit."""
    return {
        "memory": Use(run.MemoryMB, number(run.RequestedMemoryMB)),
        "disk": Use(disk_mb(run.DiskUsageGB), disk_mb(run.RequestedDiskGB)),
        # HTCondor's limits on time go on counting while a job is suspended.
        "time_limit": Use(seconds_of(run.LastRunWallClockHr), time_limit_seconds(run)),
    }


def stop_of(run: Job) -> Stop | None:
    """Return the limit that stopped an attempt, or a job's last run."""
    reason_class = _class_of_limit(run)
    if reason_class is None or (run.LastRunWallClockHr is None and not run.WallClockHr):
        return None
    peak, request = uses_of(run)[reason_class]
    if reason_class == "time_limit":
        return _time_stop(seconds_of(run.WallClockHr) if peak is None else peak, request)
    code = run.HoldReasonCode or run.VacateReasonCode or run.LastHoldReasonCode
    if reason_class == "disk" and code == HoldCode.TRANSFER_OUTPUT_ERROR:
        return None  # the full disk was the one that the output went to
    limit = max(peak or 0, request or 0)
    if code == HoldCode.JOB_OUT_OF_RESOURCES:  # the starter enforces the slot's size, which may exceed the request
        slot = {"memory": run.MemoryProvisioned or 0, "disk": (run.DiskProvisioned or 0) / 1024}
        limit = max(limit, slot[reason_class])
    return Stop(reason_class, limit) if limit else None


def earlier_stop_of(job: Job, errors: ErrorClassifier) -> Stop | None:
    """Return the limit that stopped an earlier run, as far as the job's last hold shows it without any attempt."""
    if not (job.LastHoldReason or job.LastHoldReasonCode):
        return None
    text = job.LastHoldReason or ""
    reason_class = errors.classify(text, job.LastHoldReasonCode, job.LastHoldReasonSubCode)
    if reason_class == "memory" and (stated := _MEMORY_LIMIT_IN_TEXT.search(text)):
        return Stop(reason_class, int(stated[1]))
    if reason_class == "time_limit" and job.WallClockHr and job.LastRunWallClockHr is not None:
        # The stopped run was no longer than all earlier runs together.
        seconds = round((job.WallClockHr - job.LastRunWallClockHr) * HOUR)
        return Stop(reason_class, seconds) if seconds > 0 else None
    return None


def _time_stop(seconds: float | None, request: float | None) -> Stop | None:
    if not seconds:
        return None
    if request and seconds >= _AT_THE_LIMIT * request:
        return Stop("time_limit", max(seconds, request))
    return Stop("time_limit", seconds, is_policy=True)


def _class_of_limit(run: Job) -> str | None:
    if run.Outcome == "Success":
        return None
    if run.Outcome in ("Removed", "Held", "Evicted") and run.ReasonClass in _CMS_LIMITS.values():
        return run.ReasonClass
    was_killed = run.ExitSignal == SIGKILL if run.Outcome == "Signal" else exit_code_of(run) == _KILLED_IN_A_SHELL
    request = number(run.RequestedMemoryMB)
    if was_killed and request and (run.MemoryMB or 0) >= _AT_THE_LIMIT * request:
        return "memory"
    return _CMS_LIMITS.get(run.AppExitCode or 0)
