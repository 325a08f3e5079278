"""The period before the one that is asked for, and its usage."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile

from archiver.core.errors import IncompleteError
from archiver.core.periods import Period
from archiver.core.times import DAY, TimeRange
from archiver.questions.usage.completeness import late_beginning
from archiver.questions.usage.selection import UsageSelection, Use
from archiver.store.archive import Archive


@dataclass
class PeriodBefore:
    times: TimeRange
    uses: list[Use]
    keys: int  # how many of the first keys can be compared. A day, week or month is in only one of the two periods


def period_before(times: TimeRange, zone: str, now: int) -> TimeRange | None:
    """Return the month before a month, or else an equally long stretch. Of a period that is not over, as much."""
    since, until = times.since, times.until or now
    if not since or since >= min(until, now):
        return None
    day, month = Period("day", zone), Period("month", zone)
    if times == (month.start(since), month.next_start(since)):
        start = month.start(since - 1)
    elif times == (day.start(since), day.start(until)):  # summer time must not shift the days by an hour
        start = day.midnight(day.first_day(since) - timedelta(days=round((until - since) / DAY)))
    else:
        start = since - (until - since)
    return TimeRange(start, min(start + now - since, since) if until > now else since) if start > 0 else None


def usage_before(archive: Archive, selection: UsageSelection, now: int, *, finished_only: bool) -> PeriodBefore | None:
    """Return None if the archive may lack a part of that period, since any change would then be false."""
    times = period_before(selection.job_filter.times, selection.job_filter.zone, now)
    if not times or any(key.is_period for key in selection.conditions):
        return None
    archive, keys = archive.for_hints(), list(takewhile(lambda key: not key.is_period, selection.by))
    try:
        if late_beginning(archive, times):
            return None
        uses, sums = selection.add_up(archive, times, selection.base_keys(keys), finished_only=finished_only)
    except IncompleteError:
        return None
    lacks_some = archive.omissions.missing or archive.omissions.older_documents
    if lacks_some or sums.lacks_deleted_jobs or (sums.outlived and sums.outlived.lacks_hours):
        return None
    return PeriodBefore(times, [use for use in uses if selection.matches(use.values)], len(keys))
