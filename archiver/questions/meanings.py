"""What exit codes, signals and hold codes mean, in plain words."""

import errno
import os
import re

from archiver.condor.codes import DagStatus, HoldCode, OutOfResources, VacateCode
from archiver.questions.formatting import Value
from archiver.records.jobs.cms import CmsExitCode, error_of
from archiver.records.jobs.model import Job

# Linux's numbers, whatever machine this runs on.
_SIGNALS = {
    1: "SIGHUP, its terminal or parent went away",
    2: "SIGINT, an interrupt",
    3: "SIGQUIT, a request to quit",
    4: "SIGILL, an illegal instruction, as when a program is built for a newer processor",
    5: "SIGTRAP, a breakpoint or trap",
    6: "SIGABRT, the program aborted, as after a failed assertion or an uncaught exception",
    7: "SIGBUS, a bus error, as when a mapped file is cut short or its file system fails",
    8: "SIGFPE, an arithmetic error such as a division by zero",
    9: "SIGKILL, a kill from outside, often for using too much memory",
    11: "SIGSEGV, a segmentation fault",
    13: "SIGPIPE, a write to a closed pipe or socket",
    14: "SIGALRM, a timer ran out",
    15: "SIGTERM, a request to stop",
    24: "SIGXCPU, the limit on CPU time",
    25: "SIGXFSZ, the limit on file size",
}
_EXIT_CODES = {
    0: "success",
    1: "a general error of the program's own; see its standard error",
    2: "by convention, wrong arguments or a missing file",
    124: "by convention, the timeout command stopped it",
    126: "by the shell's convention, a command was found but could not be executed",
    127: "by the shell's convention, a command or a shared library was not found",
}
_CMS_CODES: dict[int, str] = {
    8020: "an input file could not be opened",
    8021: "an input file could not be read",
    8028: "an input file could not be opened, neither locally nor by fallback",
    CmsExitCode.MEMORY_LIMIT: "it used too much memory",
    CmsExitCode.DISK_LIMIT: "it used too much disk",
    CmsExitCode.TIME_LIMIT: "it ran for too long",
}
_CMS_TYPES = {
    "Environment": "the software environment at the site was not right",
    "StageOut": "its output could not be copied to storage",
    "Publication": "its output could not be published",
    "JobWrapper": "the job's wrapper failed",
    "OutOfBounds": "it was stopped for passing a limit",
    "Executable": "the application failed",
}
_EC2_CODES = range(HoldCode.EC2_USER_ERROR, HoldCode.EC2_INSTANCE_POTENTIALLY_LOST_ERROR + 1)
_REFUSALS = range(VacateCode.ACTIVATION_REFUSED_BAD_REQUEST, VacateCode.ACTIVATION_REFUSED_UNHEALTHY + 1)
_REASONS: dict[int | None, str] = {
    HoldCode.USER_REQUEST: "someone ran condor_hold",
    HoldCode.GLOBUS_GRAM_ERROR: "the grid service reported an error",
    HoldCode.JOB_POLICY: "the job's own hold policy, such as periodic_hold, became true",
    HoldCode.CORRUPTED_CREDENTIAL: "its credential, such as a proxy, is invalid or about to expire",
    HoldCode.JOB_POLICY_UNDEFINED: "one of the job's policy expressions is undefined",
    HoldCode.FAILED_TO_CREATE_PROCESS: "the executable could not be started",
    HoldCode.UNABLE_TO_OPEN_OUTPUT: "its standard output file could not be opened",
    HoldCode.UNABLE_TO_OPEN_INPUT: "its standard input file could not be opened",
    HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM: "its standard output could not be streamed",
    HoldCode.UNABLE_TO_OPEN_INPUT_STREAM: "its standard input could not be streamed",
    **dict.fromkeys(
        (HoldCode.INVALID_TRANSFER_ACK, HoldCode.INVALID_TRANSFER_GO_AHEAD), "HTCondor's file transfer protocol failed"
    ),
    HoldCode.TRANSFER_OUTPUT_ERROR: "its output files could not be transferred; often the job did not write one",
    HoldCode.TRANSFER_INPUT_ERROR: "its input files could not be transferred",
    HoldCode.IWD_ERROR: "its initial working directory is not accessible",
    HoldCode.SUBMITTED_ON_HOLD: "it was submitted on hold",
    HoldCode.SPOOLING_INPUT: "its input files were being spooled",
    **dict.fromkeys(
        (HoldCode.JOB_SHADOW_MISMATCH, HoldCode.NO_COMPATIBLE_SHADOW), "no compatible shadow was available"
    ),
    HoldCode.HOOK_PREPARE_JOB_FAILURE: "the machine's hook that prepares jobs failed",
    HoldCode.MISSED_DEFERRED_EXECUTION_TIME: "it missed its deferred start time",
    HoldCode.STARTD_HELD_JOB: "the machine's policy held it, often for using too much of a resource",
    HoldCode.UNABLE_TO_INIT_USER_LOG: "its event log could not be opened",
    HoldCode.FAILED_TO_ACCESS_USER_ACCOUNT: "the user's account is not accessible",
    HoldCode.INVALID_CRON_SETTINGS: "its cron settings are invalid",
    HoldCode.SYSTEM_POLICY: "the schedd's SYSTEM_PERIODIC_HOLD policy became true",
    HoldCode.SYSTEM_POLICY_UNDEFINED: "one of the schedd's policy expressions is undefined",
    **dict.fromkeys(
        (HoldCode.GLEXEC_CHOWN_SANDBOX_TO_USER, HoldCode.PRIVSEP_CHOWN_SANDBOX_TO_USER),
        "the sandbox could not be handed to the user (glexec or privsep)",
    ),
    **dict.fromkeys(
        (HoldCode.GLEXEC_CHOWN_SANDBOX_TO_CONDOR, HoldCode.PRIVSEP_CHOWN_SANDBOX_TO_CONDOR),
        "the sandbox could not be taken back from the user (glexec or privsep)",
    ),
    HoldCode.MAX_TRANSFER_INPUT_SIZE_EXCEEDED: "its input files are over the size limit",
    HoldCode.MAX_TRANSFER_OUTPUT_SIZE_EXCEEDED: "its output files are over the size limit",
    HoldCode.JOB_OUT_OF_RESOURCES: "it used more memory or disk than it requested",
    HoldCode.INVALID_DOCKER_IMAGE: "its Docker image is invalid",
    HoldCode.FAILED_TO_CHECKPOINT: "it failed to take a checkpoint",
    **dict.fromkeys(_EC2_CODES, "the EC2 service, or the request to it, failed"),
    HoldCode.PRE_SCRIPT_FAILED: "its pre-command failed",
    HoldCode.POST_SCRIPT_FAILED: "its post-command failed",
    HoldCode.SINGULARITY_TEST_FAILED: "the container failed its test before the job",
    HoldCode.JOB_DURATION_EXCEEDED: "it passed allowed_job_duration",
    HoldCode.JOB_EXECUTE_EXCEEDED: "it passed allowed_execute_duration",
    HoldCode.HOOK_SHADOW_PREPARE_JOB_FAILURE: "the schedd's hook that prepares jobs failed",
    HoldCode.CANNOT_SWITCH_PRIMARY_GROUP: "it could not switch to its primary group",
    VacateCode.JOB_POLICY_VACATE: "the job's own vacate policy became true",
    VacateCode.SYSTEM_POLICY_VACATE: "the schedd's vacate policy became true",
    VacateCode.SHADOW_EXCEPTION: "the shadow failed",
    VacateCode.JOB_NOT_STARTED: "it could not be started",
    VacateCode.USER_VACATE_JOB: "someone ran condor_vacate_job",
    VacateCode.JOB_SHOULD_REQUEUE: "it was to be queued again",
    **dict.fromkeys((VacateCode.FAILED_TO_ACTIVATE_CLAIM, *_REFUSALS), "the slot refused to start it"),
    VacateCode.STARTER_ERROR: "the starter failed",
    VacateCode.RECONNECT_FAILED: "contact with the machine was lost, and not regained",
    **dict.fromkeys(
        (VacateCode.CLAIM_DEACTIVATED, VacateCode.STARTD_RELEASE_COMMAND), "its claim on the slot was ended"
    ),
    VacateCode.STARTD_VACATE_COMMAND: "the machine was told to vacate",
    VacateCode.STARTD_PREEMPT_EXPRESSION: "the machine's policy preempted it",
    VacateCode.STARTD_EXCEPTION: "the startd failed",
    VacateCode.STARTD_SHUTDOWN: "the machine or pilot shut down",
    VacateCode.STARTD_DRAINING: "the machine was drained",
    VacateCode.STARTD_COALESCE: "its slot was merged into a larger one",
    VacateCode.STARTD_HIBERNATE: "the machine went to sleep",
    VacateCode.STARTD_PREEMPTING_CLAIM_RANK: "it was preempted by a job that the machine ranks higher",
    VacateCode.STARTD_PREEMPTING_CLAIM_USER_PRIO: "it was preempted by a user with a better priority",
    VacateCode.VM_ERROR: "its virtual machine failed",
    VacateCode.CONTAINER_ERROR: "its container failed",
    VacateCode.SCHEDD_VACATE: "the schedd vacated it",
    VacateCode.JOB_REMOVED: "it was removed",
    VacateCode.SCRATCH_DIR_ERROR: "its scratch directory could not be set up",
    VacateCode.SUCCESSFUL_CHECKPOINT: "it took a checkpoint",
    VacateCode.STARTD_REHOMING: "the machine was moved to another schedd",
}
DAG_STATUSES: dict[int | None, str] = {
    DagStatus.ERROR: "DAGMan met an error",
    DagStatus.NODE_FAILED: "a node failed",
    DagStatus.ABORTED: "a node aborted the DAG",
    DagStatus.REMOVED: "the DAG was removed",
    DagStatus.CYCLE: "the DAG has a cycle",
    DagStatus.HALTED: "the DAG was halted",
}
_RESOURCE_OF_SUBCODE: dict[int, str] = {OutOfResources.MEMORY: "memory", OutOfResources.DISK: "disk"}
# For a file transfer, the subcode may be a plugin's exit status instead.
_SUBCODE_IS_ERRNO = frozenset(
    {
        HoldCode.FAILED_TO_CREATE_PROCESS,
        HoldCode.UNABLE_TO_OPEN_OUTPUT,
        HoldCode.UNABLE_TO_OPEN_INPUT,
        HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM,
        HoldCode.UNABLE_TO_OPEN_INPUT_STREAM,
        HoldCode.IWD_ERROR,
    }
)


def signal_meaning(number: int | None) -> str:
    return _SIGNALS.get(number or 0, "a signal with no common meaning")


def exit_meaning(code: int, *, is_cms: bool = False) -> str:
    if is_cms and code > 255 and (known := _CMS_CODES.get(code) or _CMS_TYPES.get(error_of(code)[0])):
        return f"in CMS's codes, {known}"
    if code - 128 in _SIGNALS:
        return f"by the shell's convention, a command was killed by signal {code - 128}: {_SIGNALS[code - 128]}"
    return _EXIT_CODES.get(code, "a code of the program's own; see its standard error")


def exit_code_of(job: Job) -> int | None:
    """Return the code that a job's outcome was judged by. A job that did not exit has only an earlier run's code."""
    return (job.AppExitCode or job.ExitCode) if job.Outcome in ("Success", "Failure") else None


def outcome_meaning(job: Job) -> str:
    outcome, code = job.Outcome, exit_code_of(job)
    if outcome == "Removed":
        is_worker = job.WorkflowRole == "worker"
        return "a worker's normal end" if is_worker else "it was taken out of the queue before it finished"
    if outcome == "Signal":
        return signal_meaning(job.ExitSignal)
    if outcome == "Success":
        return "success"
    if dag_status := DAG_STATUSES.get(job.DAG_Status):
        return dag_status
    if code == 0:
        return "its success_exit_code is another"
    return "the ad does not say" if code is None else exit_meaning(code, is_cms=job.AppExitCode is not None)


def code_meaning(code: Value) -> str | None:
    """Explain an exit code, a hold code, or a stored `Cause` that is only a number, such as `exit 127`."""
    kind, _, digits = str(code).partition(" ") if code.entity == "cause" else (code.entity, "", str(code))
    if not re.fullmatch(r"-?[0-9]{1,18}", digits):
        return None
    if kind in ("exit", "exit code"):
        return exit_meaning(int(digits), is_cms=True)  # only CMS's applications have codes over 255
    return {"signal": signal_meaning(int(digits)), "hold code": reason_meaning(int(digits))}.get(kind or "")


def _exceeded_resource(code: int | None, subcode: int | None) -> str | None:
    is_over_limit = code in (HoldCode.JOB_OUT_OF_RESOURCES, HoldCode.STARTD_HELD_JOB)
    return _RESOURCE_OF_SUBCODE.get(subcode or 0) if is_over_limit else None


def reason_meaning(code: int | None, subcode: int | None = None) -> str | None:
    """Explain a `HoldReasonCode` or a `VacateReasonCode`."""
    if resource := _exceeded_resource(code, subcode):
        return f"it used more {resource} than it requested"
    if code in _SUBCODE_IS_ERRNO and subcode and subcode in errno.errorcode:
        return f"{_REASONS[code]}: {os.strerror(subcode)}"
    return _REASONS.get(code)
