"""What is known to be missing from the archive for a period."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from archiver.core.errors import IncompleteError, StateError
from archiver.core.times import DAY, HOUR, TimeRange, iso_time, iso_time_or_none
from archiver.questions.filters import Filter
from archiver.questions.grouping import group_by
from archiver.questions.usage.ledger_parts import outermost_final_day
from archiver.questions.usage.unfinished import queues_read
from archiver.records.document import month_of
from archiver.records.snapshots.model import Health
from archiver.state.state import SourceStatus, State
from archiver.store.archive import Archive
from archiver.store.query import NEWEST_FIRST, OLDEST_FIRST, TIME, WITHOUT_DATE, Json, all_of, between, exists, term
from archiver.store.searches import count, first_by, may_have_any, read_as

_LONG_JOB = 7 * DAY  # a job that is lost up to this long after the period may have run in it
_STILL_WATCHED = DAY  # a source without a health row for this long is no longer read


@dataclass
class SourceGaps:
    """A source's open gaps, from the start of the first to the end of the last. None is unknown."""

    source: str
    since: str | None
    until: str | None


@dataclass
class Completeness:
    """What is known to be missing from the archive for a period, from the state directory and the health rows."""

    gaps: list[SourceGaps] = field(default_factory=list)
    failing_sources: list[str] = field(default_factory=list)  # not read since before the period's end
    waiting_records: int = 0  # dead letters and parked records, of any time
    undated_jobs: int = 0  # such jobs belong to no period
    archive_begins: str | None = None  # when the first archived job ended, if that is after the period's start
    archive_ends: str | None = None  # when the last job ended, if that is before the period's end and the present
    health_unknown: str | None = None  # why the health rows, which tell of gaps, could not be read
    period_is_open: bool = False  # the period ends in the future
    queues_read: str | None = None  # up to when the jobs that are still in a queue are counted, if they are
    queues_behind: dict[str, str] = field(default_factory=dict)  # by schedd, a last reading well before the end


def completeness_of(archive: Archive, job_filter: Filter, *, finished_only: bool) -> Completeness:
    (since, until), schedds = job_filter.times, job_filter.names.get("schedd")
    missing, end = Completeness(), min(until or time.time(), time.time() - HOUR)
    sources: dict[str, SourceStatus] = {}
    try:
        sources = {status.name: status for status in _sources_on_server(archive.for_hints())}
    except IncompleteError as error:  # no figure comes from the health rows
        missing.health_unknown = error.problem
    with contextlib.suppress(StateError, OSError):  # most readers cannot open the state directory
        sources |= {status.name: status for status in State(archive.config.state_dir).sources()}
    for name, status in sorted(sources.items()):
        kind = status.source.kind
        if kind.records != "jobs" or (schedds and kind.names_schedd and status.source.name not in schedds):
            continue
        may_overlap = (status.gaps_until or end) >= (since or 0) and (status.gaps_since or 0) < end + _LONG_JOB
        if status.gaps and may_overlap:
            missing.gaps.append(
                SourceGaps(name, iso_time_or_none(status.gaps_since), iso_time_or_none(status.gaps_until))
            )
        if status.error and kind.yields_jobs and (status.last_success or 0) < end:
            missing.failing_sources.append(name)
        missing.waiting_records += status.dead_letters + status.parked
    if not job_filter.times.is_unbounded:
        missing.undated_jobs = count(archive, "jobs", all_of(job_filter.name_query(archive.config), WITHOUT_DATE))
    missing.period_is_open = bool(until and until > time.time())
    archive = archive.for_everyone()
    # An archiver that has stopped reports no error and no gap, so only the jobs' dates reveal the stop.
    if (last_end := _last_end(archive)) and last_end < end - DAY:
        missing.archive_ends = iso_time(last_end)
    if since:
        missing.archive_begins = iso_time_or_none(late_beginning(archive, job_filter.times))
    if not finished_only:
        missing.queues_read, missing.queues_behind = queues_behind(archive, job_filter)
    return missing


def queues_behind(archive: Archive, job_filter: Filter) -> tuple[str | None, dict[str, str]]:
    """Return when the queues were last read, and by schedd each last reading that is well before the period's end."""
    until, schedds = job_filter.times.until or math.inf, job_filter.names.get("schedd")
    if not (queues := queues_read(archive)).until:
        return None, {}
    # If the archiver has stopped, no queue is behind the others.
    is_current = queues.until >= min(until, time.time() - HOUR)
    last_read = queues.lagging if is_current else {"all schedds": queues.until, **queues.lagging}
    return iso_time(queues.until), {
        name: iso_time(at)
        for name, at in last_read.items()
        if at < until and not (schedds and name in queues.lagging and name not in schedds)
    }


def late_beginning(archive: Archive, times: TimeRange) -> int | None:
    """Return when the first job in the archive or its ledger ended, if that is over a day after the range begins."""
    archive, since = archive.for_everyone(), times.since or 0
    if since and may_have_any(archive, "jobs", between(None, since + DAY + 1)):
        return None
    first = _end_of_first(archive, OLDEST_FIRST) or 0
    if (day := outermost_final_day(archive, "asc")) and day + DAY <= (first or math.inf):
        first = day
    closed = (month_of(index).since for index, is_closed in archive.index_states("jobs").items() if is_closed)
    first = min(filter(None, (first, *closed)), default=0)
    return first if first > since + DAY else None


def _last_end(archive: Archive) -> int | None:
    """Return by when all the archive's jobs had ended. None if a closed index may hold later jobs."""
    if archive.closed_until(["jobs"]) > (last := _end_of_first(archive, NEWEST_FIRST) or 0):
        return None
    return last or ((day := outermost_final_day(archive, "desc")) and day + DAY)


def _end_of_first(archive: Archive, in_order: list[Json]) -> int | None:
    """Return when the first job in this order ended."""
    milliseconds = first_by(archive, "jobs", exists(TIME), in_order)
    return milliseconds and int(milliseconds) // 1000


def _sources_on_server(archive: Archive) -> Iterator[SourceStatus]:
    """Yield each source as its archiver last reported it."""
    query = all_of(term("Level", "source"), between(int(time.time()) - _STILL_WATCHED, None))
    for group in group_by(archive, "health", query, ["Source"], newest=list(Health.model_fields)):
        row = read_as(Health, group.newest)
        yield SourceStatus(
            group.key[0],
            last_success=row.LastSuccess,
            error=row.Error,
            gaps=row.Gaps or 0,
            gaps_since=row.GapsSince,
            gaps_until=row.GapsUntil,
            dead_letters=row.DeadLetters or 0,
            parked=row.Parked or 0,
        )
