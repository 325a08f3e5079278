"""How much of each allocation is used, and when it will run out.

An allocation is for a year. Its use is counted from the start of that year, whichever period the report is of.
"""

import math
from calendar import monthrange
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cache

from archiver.core.periods import Period
from archiver.core.times import DAY, TimeRange
from archiver.questions.usage.completeness import late_beginning
from archiver.questions.usage.keys import KeyValue, RowKey
from archiver.questions.usage.selection import UsageSelection, Use
from archiver.questions.usage.tables import TableRow
from archiver.store.archive import Archive

PACE_DAYS = 30


@dataclass
class Allocation:
    name: KeyValue
    allocation_core_hours: float
    first_day: str
    last_day: str
    used_core_hours: float  # from `first_day` to the end of the report's period
    is_used_up: bool
    runs_out: str | None  # the day, if what is left will not last until `last_day`


@dataclass
class Allocations:
    key: str  # `user`, `project`, `group` or `site`
    listed: list[Allocation] = field(default_factory=list)  # with the most used first
    known_since: int | None = None  # when the archive begins, if an allocation's year began earlier
    keys: int = 0  # how many of the first keys leave each allocation in one row
    by_keys: list[tuple[RowKey, Allocation]] = field(default_factory=list)  # each allocation under those keys


def allocation_year(start: date | None, day: date) -> tuple[date, date]:
    """Return the first day of the allocation's year that holds `day`, and that of the next year."""
    start = start or date(day.year, 1, 1)

    def anniversary(year: int) -> date:
        return date(year, start.month, min(start.day, monthrange(year, start.month)[1]))

    year = day.year - (anniversary(day.year) > day)
    return anniversary(year), anniversary(year + 1)


def allocations_of(
    archive: Archive, selection: UsageSelection, uses: Iterable[Use], now: int, *, finished_only: bool
) -> Allocations | None:
    """Return the allocations of the first key that has any, unless the answer has only a part of their use."""
    if not (key := _key_with_allocations(selection)):
        return None
    day, end = Period("day", selection.job_filter.zone), min(selection.job_filter.times.until or now, now)
    allocations, last_day = Allocations(key, keys=selection.leading([key])), day.first_day(end - 1)

    @cache
    def used_since(since: int, *, by_everyone: bool = False) -> Counter[TableRow | None]:
        view, used = archive.for_everyone() if by_everyone else archive, Counter[TableRow | None]()
        for use in selection.add_up(view, TimeRange(since, end), [key], finished_only=finished_only)[0]:
            used.update({selection.tables.row_of(key, use.values[key]): use.amounts["CoreHr"]})
        return used

    @cache
    def known_since(since: int) -> int:
        late = late_beginning(archive, TimeRange(since, end))
        return min(late, end - 1) if late else since

    for row, name in _holders(selection, key, uses).items():
        if row.allocation_core_hours is None or (row.allocation_start or last_day) > last_day:
            continue
        since, until = map(day.midnight, allocation_year(row.allocation_start, last_day))
        used = used_since(since)[row]
        if archive.visible is not None and not (used and math.isclose(used, used_since(since, by_everyone=True)[row])):
            continue  # the visitor may not see all of its use
        recent = day.start(known_since(day.start(end - PACE_DAYS * DAY)))
        left, pace = row.allocation_core_hours - used, used_since(recent)[row] / (end - recent)
        runs_out = day.label(end + left / pace) if 0 < left < pace * (until - end) else None
        year = day.first_day(since).isoformat(), day.first_day(until - 1).isoformat()
        allocations.listed.append(
            Allocation(name, row.allocation_core_hours, *year, round(used, 6), left <= 0, runs_out)
        )
        allocations.by_keys.append((selection.row_key({key: name}, allocations.keys), allocations.listed[-1]))
        if known_since(since) > since:
            allocations.known_since = known_since(since)
    allocations.listed.sort(key=lambda listed: -listed.used_core_hours / (listed.allocation_core_hours or 1e-9))
    return allocations if allocations.listed else None


def _key_with_allocations(selection: UsageSelection) -> str | None:
    for key in (*(key.base for key in selection.by), *selection.narrowed_by):
        has_any = any(row.allocation_core_hours is not None for row in selection.tables.rows(key))
        if has_any and selection.narrowed_by <= {key}:
            return key
    return None


def _holders(selection: UsageSelection, key: str, uses: Iterable[Use]) -> dict[TableRow, KeyValue]:
    """Return the table's rows that the question covers, each with its name in the answer."""
    tables, named = selection.tables, selection.job_filter.names.get(key)
    rows = filter(None, (tables.row_of(key, name) for name in named)) if named else tables.rows(key)
    holders: dict[TableRow, KeyValue] = {row: row.name for row in rows}
    # Pseudonyms can give one row two names. Its allocation goes to the name with more usage.
    for use in sorted(uses, key=lambda use: use.amounts["CoreHr"]):
        if row := tables.row_of(key, use.values.get(key)):
            holders[row] = use.values[key]
    return {row: name for row, name in holders.items() if selection.matches({key: name})}
