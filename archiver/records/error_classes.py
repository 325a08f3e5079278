"""Classes of error, for shadow log lines and for hold, vacate and remove reasons."""

import re
from collections.abc import Mapping

from archiver.condor.codes import HoldCode, OutOfResources
from archiver.records.limit_reasons import limit_in_expression, limit_in_words

# The first match counts, so the more telling phrases come first.
_PHRASES = {
    "glexec_setup": r"error changing sandbox ownership to the user|condor_glexec_setup exited",
    "glexec_cleanup": r"error changing sandbox ownership to condor|condor_glexec_cleanup|failed to chown sandbox",
    "glexec_launch": r"glexec call exited|glexec_job_wrapper error|The job proxy is invalid",
    "glexec_configuration": r"specifies use of glexec|GLEXEC_JOB specified",
    "memory": r"gone over (?:cgroup )?memory limit|out-of-memory event|exceeded request_memory"
    r"|Memory (?:usage|use|limit) exceeded",
    "disk": r"exceeded (?:allocated |request_)disk|Disk quota exceeded",
    "time_limit": r"exceeded allowed (?:job|execute) duration|due to wall clock limit",
    "transfer_input": r"Transfer input files failure",
    "transfer_output": r"Transfer output files failure",
    "transfer": r"failed to (?:send|receive) file|File transfer failed",
    "lost_contact": r"Can no longer talk to condor_starter|condor_read\(\) failed"
    r"|Reconnect FAILED|disconnected too long",
    "claim_refused": r"Request to run on .{0,1000} was (?:REFUSED|DELAYED)",
    "execute": r"Failed to execute '",
    "proxy": r"Proxy about to expire",
    "working_directory": r"Cannot access initial working",
    "user_log": r"Failed to initialize user log",
    "queue_update": r"Failed to update job queue",
    "security": r"SECMAN: FAILED",
}
_HOLD_CODES: dict[int | None, str] = {
    HoldCode.CORRUPTED_CREDENTIAL: "proxy",
    HoldCode.FAILED_TO_CREATE_PROCESS: "execute",
    HoldCode.TRANSFER_OUTPUT_ERROR: "transfer_output",
    HoldCode.TRANSFER_INPUT_ERROR: "transfer_input",
    HoldCode.IWD_ERROR: "working_directory",
    HoldCode.UNABLE_TO_INIT_USER_LOG: "user_log",
    HoldCode.GLEXEC_CHOWN_SANDBOX_TO_USER: "glexec_setup",
    HoldCode.GLEXEC_CHOWN_SANDBOX_TO_CONDOR: "glexec_cleanup",
    HoldCode.JOB_OUT_OF_RESOURCES: "memory",
    HoldCode.JOB_DURATION_EXCEEDED: "time_limit",
    HoldCode.JOB_EXECUTE_EXCEEDED: "time_limit",
}
_SUBCODES: dict[tuple[int | None, int | None], str] = {
    (HoldCode.STARTD_HELD_JOB, OutOfResources.MEMORY): "memory",
    (HoldCode.STARTD_HELD_JOB, OutOfResources.DISK): "disk",
    (HoldCode.JOB_OUT_OF_RESOURCES, OutOfResources.DISK): "disk",
}
_MAX_CHARACTERS = 4096
# How HTCondor begins a reason that quotes the policy that fired.
POLICY_EXPRESSION = re.compile(r"The (?:job attribute|system macro) \w{1,100} expression")


class ErrorClassifier:
    """Classes an error by the site's patterns, HTCondor's phrases, the hold code, or any words for a limit."""

    def __init__(self, site_patterns: Mapping[str, str]) -> None:
        self._site_patterns = [(name, re.compile(pattern)) for name, pattern in site_patterns.items()]
        self._patterns = [(name, re.compile(pattern)) for name, pattern in _PHRASES.items()]

    def classify(self, text: str, hold_code: int | None = None, subcode: int | None = None) -> str | None:
        text = text[:_MAX_CHARACTERS]
        by_code = _SUBCODES.get((hold_code, subcode)) or _HOLD_CODES.get(hold_code)
        patterns = self._site_patterns
        policy = POLICY_EXPRESSION.search(text)
        if not policy:  # a policy mentions every fault that it checks for
            patterns = patterns + self._patterns
        for name, pattern in patterns:
            if pattern.search(text):
                # Older messages do not say which way the transfer went; the code does.
                return by_code if name == "transfer" and by_code else name
        return by_code or (limit_in_expression(text[policy.end() :]) if policy else limit_in_words(text))
