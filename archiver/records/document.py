"""A document, and the index that it belongs in. Both follow from the record alone, so a replay lands on itself."""

import re
import time
from calendar import timegm
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from archiver.records.fields import EARLIEST_DATE, LATEST_DATE, SCHEMA_VERSION, Record
from archiver.text import iso_time

MONTHLY_KINDS = ("jobs", "attempts")
UNDATED = "undated"
MAX_ID_BYTES = 480
_RANK_BITS = 16
_DAY = 86400
_LONGEST_STAY = 2 * 366 * _DAY
_ENDS = {
    "completed": ("completiondate", "enteredcurrentstatus", "jobfinishedhookdone"),
    # A removed job may have a completion date from before, or none, or 0.
    "removed": ("enteredcurrentstatus", "jobfinishedhookdone", "completiondate"),
    "attempt": ("epochwritedate", "completiondate", "lastvacatetime", "enteredcurrentstatus"),
}
# What `locate` reads.
LOCATING_ATTRIBUTES = {
    "jobs": ["GlobalJobId", "ClusterId", "JobStatus", "CompletionDate", "EnteredCurrentStatus", "JobFinishedHookDone"],
    "attempts": ["GlobalJobId", "ClusterId", "NumShadowStarts", *_ENDS["attempt"]],
}


class Place(NamedTuple):
    """Where a record goes."""

    kind: str
    id: str
    time: int  # 0 when the ad has no usable date

    def index_name(self, prefix: str) -> str:
        return f"{prefix}-{self.kind}-{period(self.kind, self.time)}"


class Document(NamedTuple):
    place: Place
    body: dict[str, Any]
    rank: int = 1  # of two records with the same end, the fuller one wins
    origin: str = ""

    @property
    def version(self) -> int:
        """The server keeps the highest version that it is sent, so the later end wins in any order."""
        return self.place.time << _RANK_BITS | min(self.rank, 2**_RANK_BITS - 1)


def time_of_version(version: int) -> int:
    return version >> _RANK_BITS


def snapshot_document(kind: str, key: str, at: int, record: Record) -> Document:
    """`key` tells the row from the others of its kind at that time."""
    body = record.model_dump(exclude_none=True, by_alias=True)
    return Document(Place(kind, key, at), body | {"@timestamp": iso_time(at), "schema_version": SCHEMA_VERSION})


def period(kind: str, at: int) -> str:
    return _period(kind in MONTHLY_KINDS, at // _DAY) if at else UNDATED


@lru_cache(maxsize=512)
def _period(monthly: bool, day: int) -> str:
    return time.strftime("%Y.%m" if monthly else "%Y.%m.%d", time.gmtime(day * _DAY))


def period_end(name: str) -> int | None:
    """When the month or day of that name is over. None for any other name."""
    found = re.fullmatch(r"([12][0-9]{3})\.(0[1-9]|1[0-2])(?:\.(0[1-9]|[12][0-9]|3[01]))?", name)
    if not found:
        return None
    year, month = int(found[1]), int(found[2])
    if found[3]:
        return timegm((year, month, int(found[3]), 0, 0, 0)) + _DAY
    return timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))


def is_expired(period_name: str, keep_seconds: float, now: float) -> bool:
    """Whether all that an index can hold is older than its retention."""
    return bool(keep_seconds) and (end := period_end(period_name)) is not None and end <= now - keep_seconds


def schedd_of(job_id: str) -> str:
    return job_id.partition("#")[0]


def submit_time(job_id: str) -> int:
    """From `SCHEDD#CLUSTER.PROC#TIME`, which the schedd sets and the user cannot change; else 0."""
    parts = job_id.split("#")
    stamp = parts[2] if len(parts) > 2 else ""
    return int(stamp) if len(stamp) <= 10 and stamp.isdecimal() and EARLIEST_DATE <= int(stamp) < LATEST_DATE else 0


def locate(kind: str, values: Mapping[str, Any]) -> Place | None:
    """The place of the ad with these lower-case attributes. None when it has no job identity."""
    job_id = values.get("globaljobid")
    if type(job_id) is not str or not job_id.strip() or len(job_id.encode()) > MAX_ID_BYTES:
        return None
    if kind == "attempts":
        end = _end(values, _ENDS["attempt"], submit_time(job_id))
        number = values.get("numshadowstarts")
        return Place(kind, f"{job_id}#{number if type(number) is int else end}", end)
    ends = _ENDS["removed" if values.get("jobstatus") == 3 else "completed"]
    return Place(kind, job_id, _end(values, ends, submit_time(job_id)))


def _end(values: Mapping[str, Any], names: tuple[str, ...], submitted: int) -> int:
    """The first date that fits the job's submission. Users can set some of them, but never all."""
    fallback = 0
    for name in names:
        date = values.get(name)
        if type(date) in (int, float) and EARLIEST_DATE <= date < LATEST_DATE:  # type: ignore[operator]
            whole = int(date)  # type: ignore[arg-type]
            if submitted - _DAY <= whole <= submitted + _LONGEST_STAY:
                return whole
            fallback = min(fallback or whole, whole)
    return fallback or submitted
