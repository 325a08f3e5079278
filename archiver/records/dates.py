"""Works out when a job or an attempt ended, from dates of which a user may have set some.

A submit file can set `CompletionDate`, `JobFinishedHookDone` and `QDate`, and `condor_qedit` any date. But the schedd
rewrites `EnteredCurrentStatus` at each change of status, and `JobCurrentStartDate` at each start. The shadow writes an
epoch's `EpochWriteDate`, and the startd the `CompletionDate` of its own records.
"""

import sys
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from archiver.condor.codes import JobStatus
from archiver.core.times import DAY, HOUR
from archiver.records.fields import EARLIEST_DATE, LATEST_DATE, Values

_STARTS = ("submitted", "qdate", "jobcurrentstartdate")
_YEAR = 366 * DAY
_MAX_DISAGREEMENT = 2 * _YEAR  # bounds the months that one forged date can choose from


class DateRules(NamedTuple):
    """How to find the end of one kind of record. The names in `candidates` and `bounds` are in lower case."""

    attributes: tuple[str, ...]
    candidates: Callable[[Values], tuple[str, ...]]  # from the ad, the dates that can be its end, best first
    bounds: Callable[[Mapping[str, int]], tuple[int, int]]  # from the dates, the earliest and latest possible end


class EndTime(NamedTuple):
    time: int  # 0 when the ad has no usable date
    distrusted: list[str]  # the attributes, in lower case, that the other dates or the clock contradict


def as_date(value: Any) -> int:
    """Return the value in whole epoch seconds, or 0 if it is not a date."""
    return int(value) if type(value) in (int, float) and EARLIEST_DATE <= value < LATEST_DATE else 0


def date_from_text(text: str) -> int:
    """Return the epoch seconds that are written in the text, or 0 if they are not a date."""
    return as_date(int(text)) if len(text) <= 10 and text.isdecimal() else 0


def find_end(rules: DateRules, values: Mapping[str, Any], submitted: int) -> EndTime:
    """Choose the end of the record with these lower-case attributes. `submitted` is the time in its job id, or 0."""
    given = {name: date for name in _in_lower_case(rules.attributes) if (date := as_date(values.get(name)))}
    dates = _without_future(given | {"submitted": submitted} if submitted else given)
    start, latest = rules.bounds(dates)
    end, distrusted = start, [name for name in given if name not in dates]
    for name in rules.candidates(values):
        if name in dates:
            if start - DAY <= dates[name] <= latest:
                end = dates[name]
                break
            distrusted.append(name)
    distrusted += [name for name in _contradicted_by_end(dates, end) if name not in distrusted]
    return EndTime(end, distrusted)


@cache
def _in_lower_case(names: tuple[str, ...]) -> list[str]:
    return [sys.intern(name.lower()) for name in names]


def _without_future(dates: dict[str, int]) -> dict[str, int]:
    now = int(time.time())
    if not dates or max(dates.values()) <= now + DAY:
        return dates
    past = {name: date for name, date in dates.items() if date <= now + DAY}
    # If every date is ahead, this machine's clock may be behind.
    return past or {name: date for name, date in dates.items() if date <= now + _YEAR}


def _ends_of_job(values: Mapping[str, Any]) -> tuple[str, ...]:
    if values.get("jobstatus") == JobStatus.REMOVED:
        return ("enteredcurrentstatus", "jobfinishedhookdone", "completiondate")
    return ("completiondate", "enteredcurrentstatus", "jobfinishedhookdone")


def _bounds_of_job(dates: Mapping[str, int]) -> tuple[int, int]:
    starts = sorted([dates[name] for name in _STARTS if name in dates]) or [0]
    first, last = starts[0], starts[-1]
    status_changed = dates.get("enteredcurrentstatus")
    if not status_changed or status_changed < max(first - DAY, last - _MAX_DISAGREEMENT):
        return last, LATEST_DATE
    # A grid or routed job completes elsewhere, by another clock, and its schedd may hear of that much later.
    credible_starts = [start for start in starts if start <= status_changed + DAY]
    return max([*credible_starts, status_changed - _MAX_DISAGREEMENT]), status_changed + HOUR


def _bounds_of_attempt(dates: Mapping[str, int]) -> tuple[int, int]:
    names = ("jobcurrentstartdate", "enteredcurrentstatus", "submitted", "qdate")
    return next((dates[name] for name in names if name in dates), 0), LATEST_DATE


def _contradicted_by_end(dates: Mapping[str, int], end: int) -> list[str]:
    names = [name for name in ("qdate", "completiondate") if dates.get(name, 0) > end + DAY]
    # A job that is materialised late has its cluster's QDate, so only a very early QDate is false.
    submitted = dates.get("submitted", 0)
    if submitted <= end and dates.get("qdate", submitted) < submitted - _MAX_DISAGREEMENT:
        names.append("qdate")
    return names


_OF_EVERY_RECORD = ("QDate", "JobCurrentStartDate", "EnteredCurrentStatus")
JOB_DATES = DateRules((*_OF_EVERY_RECORD, "CompletionDate", "JobFinishedHookDone"), _ends_of_job, _bounds_of_job)
ATTEMPT_DATES = DateRules(
    (*_OF_EVERY_RECORD, "EpochWriteDate", "CompletionDate", "LastVacateTime"),
    lambda _: ("epochwritedate", "completiondate", "lastvacatetime", "enteredcurrentstatus"),
    _bounds_of_attempt,
)


def submit_time(job_id: str) -> int:
    """Return the time in `SCHEDD#CLUSTER.PROC#TIME`, or 0."""
    parts = job_id.split("#")
    return date_from_text(parts[2]) if len(parts) > 2 else 0
