"""What a snapshot keeps of a hold: its cause, and the limit that the job reached."""

import re
from collections.abc import Mapping
from typing import Any

from archiver.condor.codes import HoldCode
from archiver.records.jobs.usage import amount_from_text
from archiver.records.snapshots.rows import digest

LIMIT_CLASSES = ("memory", "disk", "time_limit")
DURATION_OF_CODE: dict[int | None, str] = {
    HoldCode.JOB_DURATION_EXCEEDED: "AllowedJobDuration",
    HoldCode.JOB_EXECUTE_EXCEEDED: "AllowedExecuteDuration",
}
_KIB = 1 / 1024
# The attributes of a request and of a use, each with its unit in MiB.
_AMOUNTS: dict[str | None, dict[str, float]] = {
    "memory": {"RequestMemory": 1, "ResidentSetSize_RAW": _KIB},
    "disk": {"RequestDisk": _KIB, "DiskUsage": _KIB},
}
_VARYING = re.compile(r"[0-9@/]|[a-z]\.[a-z]")  # in a number, a slot, a path, or the name of a host or file


def cause_of(reason: str) -> str:
    """Return a key that is equal for reasons that differ only in numbers, machines and files."""
    return digest([word for word in reason.split() if not _VARYING.search(word)])


def limit_reached(job: Mapping[str, Any], reason_class: str | None) -> float | None:
    """Return the larger of a held job's request and use of what ran out, in MiB or seconds."""
    duration = DURATION_OF_CODE.get(job.get("HoldReasonCode"))
    units = {duration: 1.0} if duration else _AMOUNTS.get(reason_class, {})
    return max(((amount_from_text(job.get(name)) or 0) * unit for name, unit in units.items()), default=0) or None
