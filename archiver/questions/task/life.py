"""When a task lived. A batch name or an executable may be used again, so a long pause starts another task."""

from dataclasses import dataclass
from typing import NamedTuple

from archiver.core.errors import IncompleteError
from archiver.core.times import DAY
from archiver.questions.filters import Filter
from archiver.questions.grouping import plan_totals
from archiver.questions.measures import measure
from archiver.questions.passes import up_to_now
from archiver.store.archive import Archive
from archiver.store.query import TIME, all_of, between

LONGEST_PAUSE = 7 * DAY
FIRST_SEEN, LAST_SEEN = measure("First", "min", TIME, 1e-3), measure("Last", "max", TIME, 1e-3)
FIRST_SUBMITTED = measure("Submitted", "min", "QDate", 1e-3)
_INTERVAL = measure("Interval", "max", "Interval")


@dataclass
class Life:
    start: int
    end: int  # after the last finished job, and after the first snapshot without the task
    earlier_jobs: int  # of the same name, before a long pause
    earliest_start: int  # of those too


class _Day(NamedTuple):
    """The time in the queue of the jobs that ended on one day, or that the day's snapshots have."""

    end: float
    start: float
    finished: int


def life_of(archive: Archive, job_filter: Filter, now: int) -> Life | None:
    """Return the latest stretch of time in which the filter's names had jobs, whatever its time range."""
    query = all_of(job_filter.name_query(archive.config), between(*up_to_now(now)))
    finished, queued = archive.run(
        [
            plan_totals("jobs", query, [FIRST_SUBMITTED, FIRST_SEEN, LAST_SEEN], step=DAY),
            plan_totals("queue", query, [FIRST_SEEN, LAST_SEEN, _INTERVAL], step=DAY),
        ]
    )
    days = [
        _Day(day.total(LAST_SEEN), day.value(FIRST_SUBMITTED) or day.total(FIRST_SEEN), day.count)
        for whole in finished
        for day in whole.steps.values()
    ]
    days += [
        _Day(day.total(LAST_SEEN) + day.total(_INTERVAL), day.total(FIRST_SEEN), 0)
        for whole in queued
        for day in whole.steps.values()
    ]
    if not days:
        return None
    end, start, _ = max(days)
    for day in sorted(days, reverse=True):
        if day.end >= start - LONGEST_PAUSE:
            start = min(start, day.start, day.end)
    earlier_jobs = sum(day.finished for day in days if day.end < start)
    return Life(round(start), round(end) + 1, earlier_jobs, round(min(day.start for day in days)))


def life_if_known(archive: Archive, job_filter: Filter, now: int) -> Life | None:
    """Like `life_of`, for an answer that does not rest on it. None also if an index is closed or out of reach."""
    try:
        return life_of(archive.for_hints(), job_filter, now)
    except IncompleteError:
        return None
