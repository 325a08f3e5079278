"""How a job or an attempt ended, and why.

Exit codes and reasons stay in an ad after the run or hold that set them, so each is read only for its own kind of end.
"""

import re
from enum import Enum, auto
from typing import Any

from archiver.condor.codes import IN_QUEUE, MIN_VACATE_CODE, JobStatus, VacateCode
from archiver.records.error_classes import POLICY_EXPRESSION, ErrorClassifier
from archiver.records.fields import Values

# The values of `Cause` for which no site or machine is to blame.
CAUSES_UNRELATED_TO_SITE = ("removed: by a user", "removed: with its DAG")
_BY_DAG = re.compile(r"OtherJobRemoveRequirements|(?<!by user )\bDAG")


class Ending(Enum):
    EXITED = auto()  # by itself, with an exit code or a signal
    REMOVED = auto()
    HELD = auto()  # only attempts
    EVICTED = auto()  # only attempts
    UNFINISHED = auto()  # still in the queue


def job_ending(job: Values) -> Ending:
    status = job.get("JobStatus")
    if status == JobStatus.REMOVED:
        # A spooled job stays in the queue when it completes, until someone removes it.
        return Ending.EXITED if job.get("LastJobStatus") == JobStatus.COMPLETED else Ending.REMOVED
    return Ending.UNFINISHED if status in IN_QUEUE else Ending.EXITED


def attempt_ending(job: Values, values: Values, end: int) -> Ending:
    """Return how an epoch's or startd's run ended. `JobStatus` says little there, since the schedd did not set it."""
    start = job.get("JobCurrentStartDate") or job.get("ShadowBday") or 1
    vacated = _was_vacated(job, start, end)
    code = job.get("VacateReasonCode", 0) if vacated else 0
    if "RemoveReason" in job or code == VacateCode.JOB_REMOVED:
        return Ending.REMOVED
    if "HoldReason" in job or "HoldReasonCode" in job or 0 < code < MIN_VACATE_CODE:
        return Ending.HELD
    if not vacated and values.get("starterexitstatus") == 0 and "jobpid" not in values:
        # A startd says only that the job's process never started, as after a failed input transfer. The shadow then
        # holds the job. Any exit code is that of an earlier run.
        return Ending.HELD
    is_removed = job.get("JobStatus") == JobStatus.REMOVED
    ticket = job.get("ToE", {})  # the "ticket of execution", until HTCondor 24.8
    if type(ticket.get("When")) is int and ticket["When"] >= start:
        exited = ticket.get("How") == "OF_ITS_OWN_ACCORD"
    else:
        exited = not is_removed and ("ExitCode" in job or bool(job.get("ExitBySignal")))
    if exited and not vacated and not _exited_to_checkpoint(job):
        return Ending.EXITED
    return Ending.REMOVED if is_removed else Ending.EVICTED


def _was_vacated(job: Values, start: int, end: int) -> bool:
    # The schedd clears the code at each start. The time stays, and 25 leaves the earlier time after `condor_rm`.
    vacated_at = job.get("LastVacateTime", 0)
    return "VacateReasonCode" in job or vacated_at > start or 0 < vacated_at == end


def _exited_to_checkpoint(job: Values) -> bool:
    if job.get("ExitBySignal"):
        by_signal = bool(job.get("SuccessCheckpointExitBySignal"))
        return by_signal and job.get("ExitSignal") == job.get("SuccessCheckpointExitSignal")
    return "ExitCode" in job and job["ExitCode"] == job.get("SuccessCheckpointExitCode")


def success_code(values: Values) -> int:
    """Return the exit code that means success: the submit file's `success_exit_code`, or 0."""
    code = values.get("jobsuccessexitcode")
    return code if type(code) is int else 0


def add_outcome(job: Values, values: Values, ending: Ending, errors: ErrorClassifier, fields: dict[str, Any]) -> None:
    """Set `Outcome`, `JobFailed`, `Cause`, `ReasonClass` and `EndReason`. Reads `AppExitCode` and `WorkflowRole`."""
    if ending is Ending.UNFINISHED:
        fields["Outcome"] = "Unknown"
    elif ending is Ending.EXITED:
        fields |= _exit(job, fields.get("AppExitCode"), success_code(values))
    elif ending is Ending.REMOVED:
        reasons = ["HoldReason", "RemoveReason"]
        if was_held_to_the_end(job):
            reasons.append("LastHoldReason")
        text = job.get("RemoveReason", "")
        if not text and job.get("VacateReasonCode") == VacateCode.JOB_REMOVED:  # an attempt has it only there
            text = job.get("VacateReason", "")
        fields |= _interruption("Removed", text, _error_class(job, reasons, errors), _remover(text))
        if fields.get("WorkflowRole") == "worker":  # the usual end of a pilot
            fields["JobFailed"] = 0
            del fields["Cause"]
    else:
        text = job.get("HoldReason") or job.get("VacateReason", "")
        outcome = "Held" if ending is Ending.HELD else "Evicted"
        fields |= _interruption(outcome, text, _error_class(job, ["HoldReason", "VacateReason"], errors))


def _exit(job: Values, application_code: int | None, success: int) -> dict[str, Any]:
    if job.get("ExitBySignal"):
        signal = job.get("ExitSignal", "unknown")
        reason = f"died on signal {signal}"
        return {"Outcome": "Signal", "JobFailed": 1, "Cause": f"signal {signal}", "EndReason": reason}
    code = application_code or job.get("ExitCode")
    if code is None:  # an application's 0 says nothing of the wrapper around it
        return {"Outcome": "Unknown"}
    reason = f"exited with code {code}"
    if code == success and not application_code:
        return {"Outcome": "Success", "JobFailed": 0, "EndReason": reason}
    return {"Outcome": "Failure", "JobFailed": 1, "Cause": f"exit {code}", "EndReason": reason}


def _interruption(outcome: str, reason: str, error_class: str | None, actor: str | None = None) -> dict[str, Any]:
    detail = error_class or actor
    cause = f"{outcome.lower()}: {detail}" if detail else outcome.lower()
    fields = {"Outcome": outcome, "JobFailed": 1, "Cause": cause, "ReasonClass": error_class, "EndReason": reason}
    return {name: value for name, value in fields.items() if value}


def was_held_to_the_end(job: Values) -> bool:
    """Return whether `LastHoldReason` is of the hold that the job was removed from, and not of a released hold."""
    if "LastJobStatus" in job:
        return bool(job["LastJobStatus"] == JobStatus.HELD)
    return "ReleaseReason" not in job


def _error_class(job: Values, reasons: list[str], errors: ErrorClassifier) -> str | None:
    for reason in reasons:
        text, code = job.get(reason, ""), job.get(f"{reason}Code")
        if (text or code) and (error_class := errors.classify(text, code, job.get(f"{reason}SubCode"))):
            return error_class
    return None


def _remover(reason: str) -> str | None:
    if POLICY_EXPRESSION.search(reason):
        return "by policy"
    if _BY_DAG.search(reason):
        return "with its DAG"
    if "condor_rm" in reason or "by user" in reason:
        return "by a user"
    return "by policy" if "periodic" in reason.lower() else None
