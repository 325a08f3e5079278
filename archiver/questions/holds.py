"""What to do about a hold: the fix in words, and the commands to copy."""

import math
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from archiver.condor.codes import HoldCode
from archiver.questions.blocks import Code
from archiver.questions.formatting import duration, megabytes
from archiver.records.error_classes import ErrorClassifier
from archiver.records.jobs.model import Job
from archiver.records.snapshots.holds import DURATION_OF_CODE, limit_reached

_JOB_ID = re.compile(r"[0-9]{1,10}\.[0-9]{1,10}")
_FACTOR = 2  # a job that was stopped never showed its peak
_REQUESTS: dict[str | None, tuple[str, int]] = {"memory": ("RequestMemory", 1), "disk": ("RequestDisk", 1024)}
_OWN_POLICY = (
    "The hold comes from a rule in the submit file, such as periodic_hold. It holds again while it is true. "
    "Submit again with another rule, or before the release set PeriodicHold to false with condor_qedit."
)
_POOL_POLICY = "The hold comes from a rule of the pool. Keep within it, or ask the pool's administrator."
_CHECK_PATH = "Check that the directory of the file in the reason exists, and that you can write to it."
_CHECK_INPUT = "Put the input file in place and make it readable. If its name is wrong, correct it and submit again."
_BY_CLASS: dict[str | None, str] = {
    "memory": "Ask for more memory, and raise request_memory in the submit file for the next time.",
    "disk": "Ask for more disk, and raise request_disk in the submit file for the next time.",
    "time_limit": "Split the work into shorter jobs, or ask for more time in the way that your pool provides.",
    "transfer_input": _CHECK_INPUT,
    "transfer_output": (
        "If an output file is missing, the program probably failed before it wrote the file, so read its standard "
        "error and check transfer_output_files. Otherwise check that the destination exists and has room."
    ),
    "execute": "Check that the executable exists, may be executed, and that its #! line names an existing program.",
    "proxy": "Renew your proxy or token, in the file that the job was submitted with.",
    "working_directory": "Restore the directory that the job was submitted from, or its initialdir.",
    "user_log": _CHECK_PATH,
}
_BY_CODE: dict[int | None, str] = {
    HoldCode.USER_REQUEST: "Nothing went wrong: someone asked for this hold. Release it when the work should go on.",
    HoldCode.SUBMITTED_ON_HOLD: "Nothing went wrong: the submit file asked for this hold. Release it to start.",
    HoldCode.SPOOLING_INPUT: "Wait. HTCondor ends this hold itself once the input files have arrived.",
    **dict.fromkeys((HoldCode.JOB_POLICY, HoldCode.JOB_POLICY_UNDEFINED), _OWN_POLICY),
    **dict.fromkeys((HoldCode.SYSTEM_POLICY, HoldCode.SYSTEM_POLICY_UNDEFINED, HoldCode.STARTD_HELD_JOB), _POOL_POLICY),
    **dict.fromkeys((HoldCode.UNABLE_TO_OPEN_OUTPUT, HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM), _CHECK_PATH),
    **dict.fromkeys((HoldCode.UNABLE_TO_OPEN_INPUT, HoldCode.UNABLE_TO_OPEN_INPUT_STREAM), _CHECK_INPUT),
}
_WRITES_OUTPUT = (
    *(HoldCode.TRANSFER_OUTPUT_ERROR, HoldCode.UNABLE_TO_OPEN_OUTPUT, HoldCode.UNABLE_TO_OPEN_OUTPUT_STREAM),
    *(HoldCode.UNABLE_TO_INIT_USER_LOG, HoldCode.IWD_ERROR),
)
_DEFAULT = "Fix what the reason names. If it names a fault of the machine, a release may be enough."


class Hold(NamedTuple):
    """Jobs of one schedd that are held for one cause."""

    code: int | None
    reason_class: str | None  # which takes the subcode into account
    schedd: str | None
    ids: Sequence[str]  # such as `12.0`
    limit: float | None = None  # see `limit_reached`


class Fix(NamedTuple):
    text: str
    commands: list[Code]


def hold_of(job: Job, errors: ErrorClassifier) -> Hold:
    """Describe the hold of one held job."""
    reason_class = errors.classify(job.HoldReason or "", job.HoldReasonCode, job.HoldReasonSubCode)
    ids = [f"{job.ClusterId}.{job.ProcId}"]
    return Hold(job.HoldReasonCode, reason_class, job.ScheddName, ids, limit_reached(dict(job), reason_class))


def fix_for(hold: Hold) -> Fix:
    """Say what to fix, and give the commands that edit and release these jobs and no others."""
    text, edit = _advice(hold)
    ids = [job_id for job_id in hold.ids if _JOB_ID.fullmatch(job_id)]
    if not ids or hold.code == HoldCode.SPOOLING_INPUT:
        return Fix(text, [])
    jobs = shlex.join([*(("-name", hold.schedd) if hold.schedd else ()), *ids])
    edits = [Code(f"condor_qedit {jobs} {edit}")] if edit else []
    return Fix(text, [*edits, Code(f"condor_release {jobs}")])


def _advice(hold: Hold) -> tuple[str, str | None]:
    """Return the fix in words, and the attribute and value to set, if any."""
    code, kind = hold.code, hold.reason_class
    if code in (HoldCode.USER_REQUEST, HoldCode.SUBMITTED_ON_HOLD):  # whatever the words of the reason
        return _BY_CODE[code], None
    if code in _WRITES_OUTPUT and kind == "disk":
        return "Make room where the job's output and logs go: that disk or quota is full.", None
    if attribute := DURATION_OF_CODE.get(code):
        setting = re.sub(r"\B([A-Z])", r"_\1", attribute).lower()
        text = f"Allow more time, and raise {setting} in the submit file for the next time."
        if not hold.limit:
            return text, None
        seconds = math.ceil(_FACTOR * hold.limit / 60) * 60
        return f"{text} Try {duration(seconds)}.", f"{attribute} {seconds}"
    text, edit = _BY_CLASS.get(kind) or _BY_CODE.get(code, _DEFAULT), None
    if hold.limit and kind in _REQUESTS:
        (attribute, per_mib), size = _REQUESTS[kind], math.ceil(_FACTOR * hold.limit / 100) * 100
        text, edit = f"{text} Try {megabytes(size)}.", f"{attribute} {size * per_mib}"
    if kind in _REQUESTS and code in (HoldCode.JOB_POLICY, HoldCode.SYSTEM_POLICY):
        text += " That helps only if the rule behind the hold goes by the request, and not by a fixed number."
    return text, edit
