"""Classes of error, for shadow log lines and for hold, vacate and remove reasons."""

import re
from collections.abc import Mapping

# The first match counts, so the more telling phrases come first.
_PHRASES = {
    "glexec_setup": r"error changing sandbox ownership to the user|condor_glexec_setup exited",
    "glexec_cleanup": r"error changing sandbox ownership to condor|condor_glexec_cleanup|failed to chown sandbox",
    "glexec_launch": r"glexec call exited|glexec_job_wrapper error|The job proxy is invalid",
    "glexec_configuration": r"specifies use of glexec|GLEXEC_JOB specified",
    "memory": r"gone over (?:cgroup )?memory limit|out-of-memory event|[Mm]emory (?:usage|use|limit) exceeded"
    r"|exceeded (?:its |the )?(?:request_)?memory|due to memory use",
    "disk": r"exceeded (?:its |the )?(?:allocated |request_)?disk|due to disk usage|Disk quota exceeded",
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
_HOLD_CODES = {
    4: "proxy",
    6: "execute",
    12: "transfer_output",
    13: "transfer_input",
    14: "working_directory",
    22: "user_log",
    28: "glexec_setup",
    30: "glexec_cleanup",
    34: "memory",
    46: "time_limit",
    47: "time_limit",
}
_SUBCODES = {(21, 102): "memory", (21, 104): "disk", (34, 104): "disk"}
_CHARACTERS_READ = 4096


class ErrorClassifier:
    def __init__(self, site_patterns: Mapping[str, str]) -> None:
        self.patterns = [(name, re.compile(pattern)) for name, pattern in [*site_patterns.items(), *_PHRASES.items()]]

    def classify(self, text: str, hold_code: int | None = None, subcode: int | None = None) -> str | None:
        by_code = _SUBCODES.get((hold_code or 0, subcode or 0)) or _HOLD_CODES.get(hold_code or 0)
        for name, pattern in self.patterns:
            if pattern.search(text, 0, _CHARACTERS_READ):
                # Older messages do not say which way the transfer went; the code does.
                return by_code if name == "transfer" and by_code else name
        return by_code
