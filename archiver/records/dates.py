"""Works out when a job or an attempt ended, from dates of which a user may have set some.

A submit file can set `CompletionDate`, `JobFinishedHookDone` and `QDate`, and `condor_qedit` any date. But the schedd
rewrites `EnteredCurrentStatus` at each change of status, and `JobCurrentStartDate` at each start. The shadow writes an
epoch's `EpochWriteDate`, and the startd the `CompletionDate` of its own records.
"""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from archiver.condor.codes import JobStatus
from archiver.core.times import DAY, HOUR
from archiver.records.fields import EARLIEST_DATE, LATEST_DATE

DATE_ATTRIBUTES = {
    "jobs": ("QDate", "JobCurrentStartDate", "EnteredCurrentStatus", "CompletionDate", "JobFinishedHookDone"),
    "attempts": (
        "QDate",
        "JobCurrentStartDate",
        "EnteredCurrentStatus",
        "EpochWriteDate",
        "CompletionDate",
        "LastVacateTime",
    ),
}
_NAMES = {kind: [name.lower() for name in names] for kind, names in DATE_ATTRIBUTES.items()}
# The dates that can be the end, best first.
_COMPLETED_ENDS = ("completiondate", "enteredcurrentstatus", "jobfinishedhookdone")
_REMOVED_ENDS = ("enteredcurrentstatus", "jobfinishedhookdone", "completiondate")
_ATTEMPT_ENDS = ("epochwritedate", "completiondate", "lastvacatetime", "enteredcurrentstatus")
_STARTS = ("submitted", "qdate", "jobcurrentstartdate")
_YEAR = 366 * DAY
_MAX_DISAGREEMENT = 2 * _YEAR  # bounds the months that one forged date can choose from


class EndTime(NamedTuple):
    time: int  # 0 when the ad has no usable date
    distrusted: list[str]  # the attributes, in lower case, that the other dates or the clock contradict


def as_date(value: Any) -> int:
    """The value in whole epoch seconds, or 0 if it is not a date."""
    return int(value) if type(value) in (int, float) and EARLIEST_DATE <= value < LATEST_DATE else 0


def date_from_text(text: str) -> int:
    """The same for a date that is written in digits."""
    return as_date(int(text)) if len(text) <= 10 and text.isdecimal() else 0


def find_end(kind: str, values: Mapping[str, Any], submitted: int) -> EndTime:
    """Choose the end of the record with these lower-case attributes. `submitted` is the time in its job id, or 0."""
    given = {name: date for name in _NAMES[kind] if (date := as_date(values.get(name)))}
    dates = _without_future(given | {"submitted": submitted} if submitted else given)
    if kind == "attempts":
        candidates: tuple[str, ...] = _ATTEMPT_ENDS
        start, latest = _start_of_attempt(dates), LATEST_DATE
    else:
        candidates = _REMOVED_ENDS if values.get("jobstatus") == JobStatus.REMOVED else _COMPLETED_ENDS
        start, latest = _bounds_of_job(dates)
    end, distrusted = start, [name for name in given if name not in dates]
    for name in candidates:
        if name in dates:
            if start - DAY <= dates[name] <= latest:
                end = dates[name]
                break
            distrusted.append(name)
    distrusted += [name for name in _contradicted_by_end(dates, end) if name not in distrusted]
    return EndTime(end, distrusted)


def _without_future(dates: dict[str, int]) -> dict[str, int]:
    now = time.time()
    past = {name: date for name, date in dates.items() if date <= now + DAY}
    # If every date is ahead, it may be our own clock that is behind.
    return past or {name: date for name, date in dates.items() if date <= now + _YEAR}


def _bounds_of_job(dates: Mapping[str, int]) -> tuple[int, int]:
    """The times between which the job must have ended."""
    starts = [dates[name] for name in _STARTS if name in dates]
    first, last = min(starts, default=0), max(starts, default=0)
    status_changed = dates.get("enteredcurrentstatus")
    if not status_changed or status_changed < max(first - DAY, last - _MAX_DISAGREEMENT):
        return last, LATEST_DATE
    # A grid or routed job completes elsewhere, by another clock, and its schedd may hear of that much later.
    credible_starts = [start for start in starts if start <= status_changed + DAY]
    return max([*credible_starts, status_changed - _MAX_DISAGREEMENT]), status_changed + HOUR


def _start_of_attempt(dates: Mapping[str, int]) -> int:
    names = ("jobcurrentstartdate", "enteredcurrentstatus", "submitted", "qdate")
    return next((dates[name] for name in names if name in dates), 0)


def _contradicted_by_end(dates: Mapping[str, int], end: int) -> list[str]:
    names = [name for name in ("qdate", "completiondate") if dates.get(name, 0) > end + DAY]
    # A job that is materialised late has its cluster's QDate, so only a very early one is false.
    submitted = dates.get("submitted", 0)
    if submitted <= end and dates.get("qdate", submitted) < submitted - _MAX_DISAGREEMENT:
        names.append("qdate")
    return names
