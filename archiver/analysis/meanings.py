"""What exit codes, signals and hold codes mean, in plain words."""

import errno
import os

from archiver.records.cms import error_of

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
    124: "by convention, the `timeout` command stopped it",
    126: "by the shell's convention, a command was found but could not be executed",
    127: "by the shell's convention, a command or a shared library was not found",
}
_CMS_CODES = {
    8020: "an input file could not be opened",
    8021: "an input file could not be read",
    8028: "an input file could not be opened, neither locally nor by fallback",
    50660: "it used too much memory",
    50662: "it used too much disk",
    50664: "it ran for too long",
}
_CMS_TYPES = {
    "Environment": "the software environment at the site was not right",
    "StageOut": "its output could not be copied to storage",
    "Publication": "its output could not be published",
    "JobWrapper": "the job's wrapper failed",
    "OutOfBounds": "it was stopped for passing a limit",
    "Executable": "the application failed",
}
# Hold codes are below 1000, and vacate codes from there on.
_REASONS = {
    1: "someone ran condor_hold",
    2: "the grid service reported an error",
    3: "the job's own hold policy, such as periodic_hold, became true",
    4: "its credential, such as a proxy, is invalid or about to expire",
    5: "one of the job's policy expressions is undefined",
    6: "the executable could not be started",
    7: "its standard output file could not be opened",
    8: "its standard input file could not be opened",
    9: "its standard output could not be streamed",
    10: "its standard input could not be streamed",
    **dict.fromkeys((11, 18), "HTCondor's file transfer protocol failed"),
    12: "its output files could not be transferred; often the job did not write one",
    13: "its input files could not be transferred",
    14: "its initial working directory is not accessible",
    15: "it was submitted on hold",
    16: "its input files were being spooled",
    **dict.fromkeys((17, 24), "no compatible shadow was available"),
    19: "the machine's hook that prepares jobs failed",
    20: "it missed its deferred start time",
    21: "the machine's policy held it, often for using too much of a resource",
    22: "its event log could not be opened",
    23: "the user's account is not accessible",
    25: "its cron settings are invalid",
    26: "the schedd's SYSTEM_PERIODIC_HOLD policy became true",
    27: "one of the schedd's policy expressions is undefined",
    **dict.fromkeys((28, 29), "the sandbox could not be handed to the user (glexec or privsep)"),
    **dict.fromkeys((30, 31), "the sandbox could not be taken back from the user (glexec or privsep)"),
    32: "its input files are over the size limit",
    33: "its output files are over the size limit",
    34: "it used more memory or disk than it requested",
    35: "its Docker image is invalid",
    36: "it failed to take a checkpoint",
    **dict.fromkeys(range(37, 43), "the EC2 service, or the request to it, failed"),
    43: "its pre-command failed",
    44: "its post-command failed",
    45: "the container failed its test before the job",
    46: "it passed allowed_job_duration",
    47: "it passed allowed_execute_duration",
    48: "the schedd's hook that prepares jobs failed",
    49: "it could not switch to its primary group",
    1000: "the job's own vacate policy became true",
    1001: "the schedd's vacate policy became true",
    1002: "the shadow failed",
    1003: "it could not be started",
    1004: "someone ran condor_vacate_job",
    1005: "it was to be queued again",
    **dict.fromkeys((1006, *range(1026, 1037)), "the slot refused to start it"),
    1007: "the starter failed",
    1008: "contact with the machine was lost, and not regained",
    **dict.fromkeys((1009, 1017), "its claim on the slot was ended"),
    1010: "the machine was told to vacate",
    1011: "the machine's policy preempted it",
    1012: "the startd failed",
    1013: "the machine or pilot shut down",
    1014: "the machine was drained",
    1015: "its slot was merged into a larger one",
    1016: "the machine went to sleep",
    1018: "it was preempted by a job that the machine ranks higher",
    1019: "it was preempted by a user with a better priority",
    1020: "its virtual machine failed",
    1021: "its container failed",
    1022: "the schedd vacated it",
    1023: "it was removed",
    1024: "its scratch directory could not be set up",
    1025: "it took a checkpoint",
    1037: "the machine was moved to another schedd",
}
OUT_OF_RESOURCES = 34
_MACHINE_POLICY = 21
_RESOURCE_OF_SUBCODE = {102: "memory", 104: "disk"}
_SUBCODE_IS_ERRNO = frozenset({6, 7, 8, 9, 10, 14})  # for transfers it may be a plugin's exit status instead


def signal_meaning(number: int | None) -> str:
    return _SIGNALS.get(number or 0, "a signal with no common meaning")


def exit_meaning(code: int, *, is_cms: bool = False) -> str:
    if is_cms and code and (known := _CMS_CODES.get(code) or _CMS_TYPES.get(error_of(code)[0])) and code > 255:
        return f"in CMS's codes, {known}"
    if code - 128 in _SIGNALS:
        return f"by the shell's convention, a command was killed by signal {code - 128}: {_SIGNALS[code - 128]}"
    return _EXIT_CODES.get(code, "a code of the program's own; see its standard error")


def exceeded_resource(code: int | None, subcode: int | None) -> str | None:
    return _RESOURCE_OF_SUBCODE.get(subcode or 0) if code in (OUT_OF_RESOURCES, _MACHINE_POLICY) else None


def reason_meaning(code: int | None, subcode: int | None = None) -> str | None:
    """For `HoldReasonCode` and `VacateReasonCode`."""
    if resource := exceeded_resource(code, subcode):
        return f"it used more {resource} than it requested"
    if code in _SUBCODE_IS_ERRNO and subcode and subcode in errno.errorcode:
        return f"{_REASONS[code]}: {os.strerror(subcode)}"
    return _REASONS.get(code or 0)
