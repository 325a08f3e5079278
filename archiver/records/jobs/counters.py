"""HTCondor's nested counters, as fields that can be summed.

Users can put any name in a nested ad, so only the names listed here get a field, and the rest are added up as `Other`.
"""

import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

from archiver.condor.codes import HoldCode, VacateCode
from archiver.records.fields import LONG, MAX_LONG, FieldType, Values, WholeNumber
from archiver.records.jobs.run_times import number_of_starts

PROTOCOLS = ("Cedar", "Dav", "Davs", "File", "Ftp", "Gs", "Http", "Https", "Osdf", "Pelican", "Root", "S3", "Stash")


def _htcondor_name(code: HoldCode | VacateCode) -> str:
    return "".join(word if word in ("EC2", "VM") else word.capitalize() for word in code.name.split("_"))


HOLD_REASONS = tuple(map(_htcondor_name, HoldCode))
VACATE_REASONS = (*HOLD_REASONS, *map(_htcondor_name, VacateCode))

_PROTOCOL_NAMES = {name.lower(): name for name in PROTOCOLS}
_REASON_NAMES = {
    "HoldsByReason": {name.lower(): name for name in HOLD_REASONS},
    "VacatesByReason": {name.lower(): name for name in VACATE_REASONS},
}
_TRANSFER_COUNTER = re.compile(r"(.*)(sizebytes|filescount)(total|lastrun)")  # Pelican may name no protocol


def _mapped(names: Iterable[str]) -> FieldType:
    return FieldType("counters", {"properties": dict.fromkeys([*names, "Other", "Total"], LONG.mapping)})


ByProtocol = Annotated[dict[str, WholeNumber] | None, _mapped(PROTOCOLS)]
ByHoldReason = Annotated[dict[str, WholeNumber] | None, _mapped(HOLD_REASONS)]
ByVacateReason = Annotated[dict[str, WholeNumber] | None, _mapped(VACATE_REASONS)]


def add_job_counters(job: Values, fields: dict[str, Any]) -> None:
    """Set the counters of all of a job's runs."""
    fields["Starts"] = number_of_starts(job) or 0
    fields["Holds"] = job.get("NumHolds", int("HoldReason" in job or "LastHoldReason" in job))
    _add_transfers(job, "Input", "total", fields)
    _add_transfers(job, "Output", "total", fields)
    for field, names in _REASON_NAMES.items():
        for reason, count in job.get(f"Num{field}", {}).items():
            _count(fields, field, names.get(reason.lower(), "Other"), count)


def add_attempt_counters(job: Values, fields: dict[str, Any], *, exited: bool) -> None:
    """Set the counters of one run. Unless the run exited, the output's counters may be an earlier run's."""
    _add_transfers(job, "Input", "lastrun", fields)
    if exited:
        _add_transfers(job, "Output", "lastrun", fields)


def _add_transfers(job: Values, direction: str, runs: str, fields: dict[str, Any]) -> None:
    for name, count in job.get(f"Transfer{direction}Stats", {}).items():
        if field_and_protocol := _transfer_counter(name[:100], direction, runs):
            field, protocol = field_and_protocol
            _count(fields, field, protocol, count)


@lru_cache(maxsize=256)
def _transfer_counter(name: str, direction: str, runs: str) -> tuple[str, str] | None:
    """Return the field and protocol of a counter such as `HttpsSizeBytesTotal`, or None if it counts other runs."""
    match = _TRANSFER_COUNTER.fullmatch(name.lower())
    if not match or match[3] != runs:
        return None
    unit = "Bytes" if match[2] == "sizebytes" else "Files"
    return sys.intern(f"{direction}{unit}ByProtocol"), _PROTOCOL_NAMES.get(match[1], "Other")


def _count(fields: dict[str, Any], field: str, name: str, count: Any) -> None:
    if type(count) is int and 0 <= count <= MAX_LONG:
        counters = fields.setdefault(field, {"Total": 0})
        counters[name] = counters.get(name, 0) + count
        counters["Total"] += count
