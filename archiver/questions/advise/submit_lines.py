"""Advice in the language of submit files. Only numbers go into commands; other people's text goes into comments."""

import re

from archiver.condor.codes import HoldCode

_RELEASE_WITH_RETRY = 25  # the first series in which every release knows `retry_request_memory`
# No line break, no `$` to start a macro, and no backslash to swallow the next line.
_UNSAFE = re.compile(r"[^\w .,:;/+@=#%()\[\]'-]")


def comment(text: str) -> str:
    return "# " + _UNSAFE.sub("?", text.replace("`", "'"))  # a shell's here-document would run a backtick


def memory_lines(first: int, retry: int | None, release: int) -> list[str]:
    """Ask for `first` MB, and for `retry` after that ran out. `release` is HTCondor's major version, or 0."""
    if retry is None:
        return [f"request_memory = {first}MB"]
    if release >= _RELEASE_WITH_RETRY:
        return [f"request_memory = {first}MB", f"retry_request_memory = {retry}MB"]
    # condor_release moves the hold's code to LastHoldReasonCode, so the job is released once and then asks for more.
    code = HoldCode.JOB_OUT_OF_RESOURCES
    return [
        f"request_memory = ifThenElse(LastHoldReasonCode =?= {code}, {retry}, {first})",
        f"periodic_release = HoldReasonCode =?= {code} && LastHoldReasonCode =!= {code}",
    ]
