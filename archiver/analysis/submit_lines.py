"""Advice in the language of submit files. Only numbers go into commands; other people's text goes into comments."""

import re

from archiver.analysis.meanings import OUT_OF_RESOURCES
from archiver.store.searches import Json

_RELEASE_WITH_RETRY = 25  # the first series in which every release knows `retry_request_memory`
# No line break, no `$` to start a macro, and no backslash to swallow the next line.
_UNSAFE = re.compile(r"[^\w .,:;/+@=#%()\[\]'-]")


def comment(text: str) -> str:
    return "# " + _UNSAFE.sub("?", text)


def submit_lines(advice: Json, *, release: int, is_cms: bool) -> list[str]:
    """`release` is the major version of the HTCondor that the jobs were submitted with, or 0."""
    lines = []
    if memory := advice["memory_mb"]:
        if is_cms and memory["retry"]:
            lines.append(comment(f"Where a job over its memory is removed, as in CRAB, request {memory['retry']}MB."))
        lines += _memory_lines(memory["request"], memory["retry"], release)
    if disk := advice["disk_mb"]:
        lines.append(f"request_disk = {disk['request']}MB")
    if cpus := advice["cpus"]:
        lines.append(f"request_cpus = {cpus['request']}")
    if wall := advice["wall_seconds"]:
        seconds = wall["request"]
        lines.append(f"+MaxWallTimeMins = {seconds // 60}" if is_cms else f"allowed_execute_duration = {seconds}")
    return lines


def _memory_lines(first: int, retry: int | None, release: int) -> list[str]:
    if retry is None:
        return [f"request_memory = {first}MB"]
    if release >= _RELEASE_WITH_RETRY:
        return [f"request_memory = {first}MB", f"retry_request_memory = {retry}MB"]
    # A release moves the hold's code to LastHoldReasonCode, so the job is released once, and then asks for more.
    return [
        f"request_memory = ifThenElse(LastHoldReasonCode =?= {OUT_OF_RESOURCES}, {retry}, {first})",
        f"periodic_release = HoldReasonCode =?= {OUT_OF_RESOURCES} && LastHoldReasonCode =!= {OUT_OF_RESOURCES}",
    ]
