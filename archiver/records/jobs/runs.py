"""Decides which document counts a run, and whether the run failed.

A job's document counts the job's last run, and an attempt counts any other run. Only that document has `RunFailed`, so
jobs and attempts together count each run once, whether or not the schedd keeps attempts. Where both records of a run
claim it, or neither does, `correction_of` decides.
"""

from enum import Enum, auto
from typing import Any

from archiver.condor.codes import HoldCode, JobStatus, VacateCode
from archiver.core.times import HOUR
from archiver.records.fields import Values
from archiver.records.jobs.outcome import CAUSES_UNRELATED_TO_SITE, Ending, was_held_to_the_end
from archiver.records.jobs.run_times import start_of_last_run

# What `correction_of` reads of a job and of an attempt.
RUN_FIELDS = ("NumShadowStarts", "EpochWriteDate", "JobCurrentStartDate", "RecordTime", "Outcome", "RunFailed")
EXITED_OUTCOMES = ("Success", "Failure", "Signal")
# HTCondor evicts a job for these too. A lost connection is not among them, since a preempted pilot shows the same.
_MALFUNCTIONS = (
    *(VacateCode.SHADOW_EXCEPTION, VacateCode.STARTER_ERROR, VacateCode.STARTD_EXCEPTION),
    *(VacateCode.VM_ERROR, VacateCode.CONTAINER_ERROR, VacateCode.SCRATCH_DIR_ERROR),
    *(VacateCode.ACTIVATION_REFUSED_BROKEN, VacateCode.ACTIVATION_REFUSED_UNHEALTHY),
)


def seems_last_run(attempt: Values, ending: Ending) -> bool:
    """Judge from an attempt alone whether its run was the job's last.

    HTCondor writes the record before it decides on a retry, but the record holds the expression that will decide.
    """
    return ending is Ending.REMOVED or (ending is Ending.EXITED and attempt.get("OnExitRemove") is not False)


def ended_in_a_run(job: Values, ending: Ending) -> bool:
    """Return whether a job's outcome is also its last run's, which is not so for a job that was removed while idle."""
    if ending is not Ending.REMOVED:
        return ending is Ending.EXITED
    return job.get("LastJobStatus") != JobStatus.IDLE and bool(start_of_last_run(job) or "LastRemoteHost" in job)


def add_run_outcome(job: Values, fields: dict[str, Any]) -> None:
    """Set `RunFailed` from the outcome in `fields`, unless a user stopped the run or the outcome is unknown."""
    if "JobFailed" in fields and fields.get("Cause") not in CAUSES_UNRELATED_TO_SITE and not _held_by_user(job, fields):
        is_preempted = fields["Outcome"] == "Evicted" and job.get("VacateReasonCode") not in _MALFUNCTIONS
        fields["RunFailed"] = 0 if is_preempted else fields["JobFailed"]


def _held_by_user(job: Values, fields: dict[str, Any]) -> bool:
    if fields["Outcome"] == "Held":
        return (job.get("HoldReasonCode") or job.get("VacateReasonCode")) == HoldCode.USER_REQUEST
    was_held = fields["Outcome"] == "Removed" and was_held_to_the_end(job)
    return was_held and (job.get("HoldReasonCode") or job.get("LastHoldReasonCode")) == HoldCode.USER_REQUEST


def may_need_correction(document: Values) -> bool:
    """Return False for a job or attempt that tells only of one successful run, as most do."""
    may_be_retried = document.get("OnExitRemove") is False or "OnExitRemove" in document.get("expressions", ())
    return document.get("Outcome") != "Success" or document.get("NumShadowStarts", 1) > 1 or may_be_retried


class Correction(Enum):
    ATTEMPT_COUNTS = auto()  # the run was retried after all
    ATTEMPT_GIVES_WAY = auto()
    JOB_GIVES_WAY = auto()  # the job was removed long after its run, which must keep its own date


def correction_of(attempt: Values, job: Values) -> Correction | None:
    """Return what must change, if anything, so that exactly one of the two documents counts the attempt's run."""
    number, last = attempt.get("NumShadowStarts"), job.get("NumShadowStarts")
    if number and last and "EpochWriteDate" in attempt:
        is_last = number >= last
    else:  # a reconnect raises the job's number, and not the number in a startd's record
        is_last = attempt.get("JobCurrentStartDate", 0) >= job.get("JobCurrentStartDate", 0)
    if is_last and "RunFailed" in job:
        if "RunFailed" not in attempt:
            return None
        is_late = job["Outcome"] == "Removed" and job.get("RecordTime", 0) > attempt.get("RecordTime", 0) + HOUR
        return Correction.JOB_GIVES_WAY if is_late else Correction.ATTEMPT_GIVES_WAY
    was_requeued = attempt.get("Outcome") in EXITED_OUTCOMES and (not is_last or job.get("Outcome") == "Removed")
    return Correction.ATTEMPT_COUNTS if was_requeued and "RunFailed" not in attempt else None
