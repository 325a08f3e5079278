"""What is known to be missing from the archive for a period, from the state directory and the health rows."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from archiver.core.errors import IncompleteError, StateError
from archiver.core.times import DAY, HOUR, epoch_seconds, iso_time_or_none
from archiver.questions.filters import Filter
from archiver.questions.grouping import group_by
from archiver.records.snapshots.model import Health
from archiver.state.state import SourceStatus, State
from archiver.store.archive import Archive
from archiver.store.query import TIME, WITHOUT_DATE, all_of, between, exists, term
from archiver.store.searches import count, first_and_last_time, may_have_any, newest, read_as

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
    gaps: list[SourceGaps] = field(default_factory=list)
    failing_sources: list[str] = field(default_factory=list)  # not read since before the period's end
    waiting_records: int = 0  # dead letters and parked records, of any time
    undated_jobs: int = 0  # they belong to no period
    archive_begins: str | None = None  # when its first job ended, if that is after the period's start
    archive_ends: str | None = None  # when its last job ended, if that is before the period's end and the present
    health_unknown: str | None = None  # why the health rows, which tell of gaps, could not be read
    period_is_open: bool = False  # it ends in the future


def completeness_of(archive: Archive, wanted: Filter) -> Completeness:
    (since, until), schedds = wanted.times, wanted.names.get("schedd")
    found, end = Completeness(), min(until or time.time(), time.time() - HOUR)
    sources: dict[str, SourceStatus] = {}
    try:
        sources = {each.name: each for each in _sources_on_server(archive.for_hints())}
    except IncompleteError as error:  # no figure comes from the health rows
        found.health_unknown = error.problem
    with contextlib.suppress(StateError, OSError):  # most readers cannot open it
        sources |= {each.name: each for each in State(archive.config.state_dir).sources()}
    for name, each in sorted(sources.items()):
        kind = each.source.kind
        if kind.records != "jobs" or (schedds and kind.names_schedd and each.source.name not in schedds):
            continue
        if each.gaps and (each.gaps_until or end) >= (since or 0) and (each.gaps_since or 0) < end + _LONG_JOB:
            found.gaps.append(SourceGaps(name, iso_time_or_none(each.gaps_since), iso_time_or_none(each.gaps_until)))
        if each.error and kind.yields_jobs and (each.last_success or 0) < end:
            found.failing_sources.append(name)
        found.waiting_records += each.dead_letters + each.parked
    if not wanted.times.is_unbounded:
        found.undated_jobs = count(archive, "jobs", all_of(wanted.name_query(archive.config), WITHOUT_DATE))
    found.period_is_open = bool(until and until > time.time())
    # An archiver that has stopped reports no error and no gap, so only the jobs' own dates show it.
    if latest := newest(archive, "jobs", exists(TIME), _source=[TIME]):
        found.archive_ends = latest[TIME] if epoch_seconds(latest[TIME]) < end - DAY else None
    if since and not may_have_any(archive, "jobs", between(None, since + DAY + 1)):
        first, _ = first_and_last_time(archive, "jobs", between(since, None)) or (None, None)
        found.archive_begins = iso_time_or_none(first)
    return found


def _sources_on_server(archive: Archive) -> Iterator[SourceStatus]:
    """Each source as its archiver last reported it."""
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
