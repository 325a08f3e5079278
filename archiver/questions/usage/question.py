"""The answer to `usage`: its rows in order, their total, and what may be missing from them."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archiver.core.errors import IncompleteError, StateError, UsageError
from archiver.core.periods import PERIOD_NAMES
from archiver.core.text import suggestion
from archiver.core.times import DAY, HOUR, epoch_seconds, iso_time_or_none
from archiver.questions.filters import Filter
from archiver.questions.grouping import group_by
from archiver.questions.totals import LeftOut, left_out_of
from archiver.questions.usage.amounts import SUMMED_FIELDS
from archiver.questions.usage.figures import FIGURES, AmountSums, Figures
from archiver.questions.usage.keys import KeyValue
from archiver.questions.usage.sums import add_up
from archiver.records.ledger import LEDGER
from archiver.records.snapshots.model import Health
from archiver.state.state import SourceStatus, State
from archiver.store.archive import Archive
from archiver.store.coverage import no_index_error
from archiver.store.indices import index_pattern
from archiver.store.query import TIME, WITHOUT_DATE, all_of, between, exists, term
from archiver.store.searches import count, first_and_last_time, may_have_any, newest, read_as

MAX_KEYS = 8
_LOWEST_IS_WORST = ("good_share", "cpu_efficiency", "gpu_efficiency", "memory_efficiency")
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


def _completeness_of(archive: Archive, job_filter: Filter) -> Completeness:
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
    # An archiver that has stopped reports no error and no gap, so only the jobs' dates reveal the stop.
    if latest := newest(archive, "jobs", exists(TIME), _source=[TIME]):
        missing.archive_ends = latest[TIME] if epoch_seconds(latest[TIME]) < end - DAY else None
    if since and not may_have_any(archive, "jobs", between(None, since + DAY + 1)):
        first, _ = first_and_last_time(archive, "jobs", between(since, None)) or (None, None)
        missing.archive_begins = iso_time_or_none(first)
    return missing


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


class UsageRow(NamedTuple):
    key: tuple[KeyValue, ...]
    figures: Figures


@dataclass
class UsageAnswer:
    job_filter: Filter
    by: list[str]
    sort: str
    rows: list[UsageRow]
    other_rows: int  # the rows that the limit cut, whose figures are added up in `others`
    others: Figures | None
    total: Figures
    assumed_jobs: int
    left_out: list[LeftOut]
    completeness: Completeness


def usage_of(
    archive: Archive, job_filter: Filter, by: Sequence[str], sort: str | None = None, limit: int | None = None
) -> UsageAnswer:
    """Add up the usage in the filter's period, with a row for each combination of the keys."""
    _check(archive, by)
    if archive.is_empty(["jobs", LEDGER]):  # a report of no usage at all could be sent on
        raise no_index_error(index_pattern(archive.config.index_prefix, "jobs"))
    # Periods read best in their own order.
    sort = _sort_name(sort, by) if sort else by[0] if by and by[0].lower() in PERIOD_NAMES else "core_hours"
    sums = add_up(archive, job_filter, by, archive.config.time_zone)
    rows = [UsageRow(key, amounts.figures()) for key, amounts in sums.rows.items()]
    _sort(rows, sort, by)
    cut = rows[limit:] if limit else []
    return UsageAnswer(
        job_filter=job_filter,
        by=list(by),
        sort=sort,
        rows=rows[:limit],
        other_rows=len(cut),
        others=AmountSums.of(sums.rows[row.key] for row in cut).figures() if cut else None,
        total=AmountSums.of(sums.rows.values()).figures(),
        assumed_jobs=sums.assumed_jobs,
        left_out=left_out_of(archive, job_filter.query(archive.config)),
        completeness=_completeness_of(archive, job_filter),
    )


def _check(archive: Archive, by: Sequence[str]) -> None:
    if len(by) > MAX_KEYS:
        raise UsageError(f"--by has {len(by)} keys", f"Give at most {MAX_KEYS}.")
    for position, name in enumerate(by):
        if name in by[:position] or name in FIGURES:
            raise UsageError(f"--by would give two columns named {name}", "Leave it out, or spell it in capitals.")
    if taken := sorted(archive.config.records.promote.keys() & SUMMED_FIELDS):
        raise UsageError(
            f"usage needs the field {taken[0]}, and records.promote gives it to an attribute of the site's",
            "Remove it from that setting, and run `condor-archiver reprocess`.",
        )


def _sort_name(typed: str, by: Sequence[str]) -> str:
    names = {name.lower(): name for name in (*by, *FIGURES)}
    if name := names.get(typed.strip().lower().replace("-", "_")):
        return name
    nearest = suggestion(typed, names.values())
    remedy = f"Did you mean {nearest}? " if nearest else ""
    raise UsageError(
        f"--sort names {typed[:100]!r}, which is no column", f"{remedy}There are: {', '.join(names.values())}."
    )


def _sort(rows: list[UsageRow], name: str, by: Sequence[str]) -> None:
    """Sort keys upwards, and figures with the largest or worst first. What is unknown comes last."""

    def rank(value: KeyValue) -> tuple[bool, bool, KeyValue]:
        return value is None, isinstance(value, str), 0 if value is None else value

    rows.sort(key=lambda row: [rank(value) for value in row.key])
    if name in by:
        rows.sort(key=lambda row: rank(row.key[by.index(name)]))
    else:
        sign = 1 if name in _LOWEST_IS_WORST else -1
        rows.sort(key=lambda row: math.inf if (value := row.figures[name]) is None else sign * value)
