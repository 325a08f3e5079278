"""The one way to add up usage. The ledger gives what it is known to have right, and the jobs give the rest."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, product
from typing import cast

from archiver.core.periods import Period
from archiver.core.times import DAY, HOUR, TimeRange
from archiver.questions.field_names import FieldNames, NamedField
from archiver.questions.filters import Filter
from archiver.questions.grouping import Histogram, Key, group_by, sums_by
from archiver.questions.measures import total
from archiver.questions.totals import counted_in
from archiver.questions.usage.adder import Adder, Tally, is_by_location, of_whole_jobs
from archiver.questions.usage.amounts import Part
from archiver.questions.usage.figures import AMOUNT_NAMES, AmountSums
from archiver.questions.usage.keys import OTHERS, Kept, Keys, RowKey
from archiver.questions.usage.ledger_parts import (
    UNFINISHED_PART,
    UTC_DAY,
    Survey,
    has_deleted_jobs,
    jobs_of,
    start_of,
    stored_parts,
)
from archiver.questions.usage.subtotals import subtotal_for
from archiver.questions.usage.unfinished import count_unfinished, unfinished_jobs
from archiver.records.document import DocumentKey
from archiver.records.kinds import JOB_KINDS
from archiver.records.ledger import KEY_FIELDS, LEDGER, ROWS
from archiver.records.unfinished import JOB_FIELDS
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, FILTER_FIELDS, Json, all_of, any_of, between, exists, filed_since, terms
from archiver.store.searches import may_have_any

# Where more jobs than this have changed, reading them would take seconds, so a recent ledger is taken as it is.
MAX_CHANGED_JOBS = 20_000
_RECENT = HOUR
_TRIES = 3
_PAGE = 5000


@dataclass
class Outlived:
    """The days of a time range whose jobs have been deleted, and which only the ledger still has."""

    since: int
    other_zone: str | None  # the time zone of those days, if that is not the question's
    uncounted_jobs: int  # jobs that were archived for those days later
    lacks_hours: bool  # the time range begins or ends within such a day, which is then left out


@dataclass
class Sums:
    """The usage of each combination of keys, and where the figures came from."""

    rows: dict[RowKey, AmountSums]
    assumed_jobs: int = 0  # jobs whose rows depend on a guess at their earlier runs, for lack of attempts
    from_ledger: bool = False
    as_of: int | None = None  # when the ledger was updated, if later changes are not in the figures
    outlived: Outlived | None = None
    lacks_deleted_jobs: bool = False  # only the ledger has some jobs' usage, and it cannot answer this question
    stands_in_for: set[str] = field(default_factory=set)  # the deleted indices whose usage the ledger gave
    lacking_keys: list[str] = field(default_factory=list)  # keys that the counted unfinished jobs have no field for


def add_up(
    archive: Archive, job_filter: Filter, by: Sequence[str], *, finished_only: bool = False, kept: Kept | None = None
) -> Sums:
    """Add up the usage in the filter's time range for each combination of the keys."""
    keys = Keys(_keys_named(archive, job_filter, by).for_server, kept)
    for _ in range(_TRIES if _ledger_has(job_filter, keys) else 0):
        # The panels of a page share one look at the ledger.
        name = repr((LEDGER, job_filter, archive.visible, finished_only))
        if name not in archive.remembered:
            archive.remembered[name] = _choose_sources(archive, job_filter, finished_only=finished_only)
        if not (sources := cast("_Sources | None", archive.remembered[name])):
            break
        sums = _Summation(archive, job_filter, keys).of_sources(sources)
        if stored_parts(archive, job_filter.times.since) == sources.survey.stored:
            return sums
        del archive.remembered[name]  # the ledger was updated meanwhile
    unfinished = {} if finished_only else unfinished_jobs(archive, _unfinished_in(archive, job_filter))
    return _Summation(archive, job_filter, keys).of_jobs(unfinished)


def ledger_answers(archive: Archive, job_filter: Filter, by: Sequence[str], max_jobs: int) -> bool:
    """Return whether `add_up` would read the ledger, and at most `max_jobs` jobs that the ledger lacks."""
    keys = _keys_named(archive, job_filter, by)
    sources = _choose_sources(archive, job_filter, finished_only=True) if _ledger_has(job_filter, keys) else None
    if not sources:
        return False
    return sum(sources.survey.jobs_in(part, sources.days.until) for part in sources.changed) <= max_jobs


def _keys_named(archive: Archive, job_filter: Filter, by: Sequence[str]) -> Keys:
    return Keys.named(by, FieldNames(archive, "jobs", TimeRange(job_filter.times.since)), job_filter.zone)


def _ledger_has(job_filter: Filter, keys: Keys) -> bool:
    are_plain = not any(key.is_custom or key.is_promoted for key in keys.fields.values())
    return are_plain and _filtered(job_filter).union(keys.types) <= set(KEY_FIELDS)


def _filtered(job_filter: Filter) -> set[str]:
    return {name for key in job_filter.names for name in FILTER_FIELDS[key]}


def _unfinished_in(archive: Archive, job_filter: Filter) -> Json:
    until = job_filter.times.until
    started = {"range": {"JobStartDate": {"lt": until, "format": "epoch_second"}}} if until else EVERYTHING
    return counted_in(archive, all_of(of_whole_jobs(job_filter).name_query(archive.config), started))


@dataclass
class _Sources:
    """Where the figures of one filter come from."""

    survey: Survey
    days: TimeRange  # the whole days of the time range. The hours before and after them come from the jobs
    parts: list[str]  # the parts of the ledger that are read
    changed: list[str]  # the parts whose jobs are read
    unfinished: Mapping[str, Json]
    as_of: int | None = None


def _choose_sources(archive: Archive, job_filter: Filter, *, finished_only: bool) -> _Sources | None:
    """Return None if the ledger is of no use for this time range."""
    times, zone, in_queue = job_filter.times, job_filter.zone, _unfinished_in(archive, job_filter)
    if not (archive.index_states(LEDGER) and (stored := stored_parts(archive, times.since))):
        return None
    written = max(part.basis.written for part in stored.values())
    if (days := _whole_days(archive, times, zone, written)).is_empty:
        return None
    queued = 0 if finished_only else count_unfinished(archive, in_queue)  # first, since the last job may just be ending
    survey = Survey.take(archive, zone, stored, times.since)
    changed_jobs = queued + sum(survey.jobs_in(part, days.until) for part in survey.changed)
    if changed_jobs > MAX_CHANGED_JOBS and _is_only_behind(survey, written):
        unfinished = unfinished_jobs(archive, in_queue) if queued and times.without(days) else {}
        return _Sources(survey, days, survey.parts + [UNFINISHED_PART] * (not finished_only), [], unfinished, written)
    unfinished = {}
    if queued or archive.cache:  # a job that has just ended must be in one of the two, so this survey is the later
        unfinished = unfinished_jobs(archive, in_queue) if queued else {}
        survey = Survey.take(replace(archive, cache=None), zone, stored, times.since)
    current = sorted(set(survey.parts) - set(survey.changed))
    return _Sources(survey, days, current, survey.changed, unfinished) if current else None


def _is_only_behind(survey: Survey, written: int) -> bool:
    """Return whether the ledger was whole at its last update, and that is recent."""

    def was_whole(part: str) -> bool:
        is_new = part == UNFINISHED_PART or start_of(part) + DAY > written - _RECENT
        return survey.is_intact(part) if part in survey.stored else is_new

    return time.time() - written < _RECENT and all(map(was_whole, [*survey.changed, UNFINISHED_PART]))


def _whole_days(archive: Archive, times: TimeRange, zone: str, written: int) -> TimeRange:
    """Return the whole days in a time range. The day of a range that ends now is whole, as far as anything is known."""
    day, (since, until) = Period("day", zone), times
    first = since and day.next_start(since - 1)
    if not until or until == day.start(until):
        return TimeRange(first, until)
    ends_now = until >= written and not may_have_any(archive.for_everyone(), "jobs", between(until, None))
    return TimeRange(first, day.next_start(until) if ends_now else day.start(until))


class _Summation:
    """One adding up, for one set of keys."""

    def __init__(self, archive: Archive, job_filter: Filter, keys: Keys) -> None:
        self._archive, self._filter, self._keys = archive, job_filter, keys
        self._day, self._tally = Period("day", job_filter.zone), Tally()
        self._sums = Sums(self._tally.rows)

    def of_jobs(self, unfinished: Mapping[str, Json]) -> Sums:
        self._add_jobs(self._filter.times, [EVERYTHING], unfinished)
        self._sums.lacks_deleted_jobs = has_deleted_jobs(self._archive, self._day.zone, self._filter.times)
        if unfinished and any(row["RunningCoreHr"] for row in self._tally.rows.values()):
            self._sums.lacking_keys = [
                name for name, key in self._keys.fields.items() if not key.types.keys() & JOB_FIELDS
            ]
        return self._sums

    def of_sources(self, sources: _Sources) -> Sums:
        times, survey, sums = self._filter.times, sources.survey, self._sums
        self._add_ledger(sources)
        if not sources.as_of:
            self._add_jobs(times.intersection(sources.days), list(jobs_of(sources.changed)), sources.unfinished)
        for hours in times.without(sources.days):
            self._add_jobs(hours, [EVERYTHING], sources.unfinished)
        sums.from_ledger, sums.as_of = True, sources.as_of
        if final := survey.final_in(times):
            zones = {survey.stored[part].basis.rules.zone for part in final} - {self._day.zone}
            lacks_hours = any(map(survey.final_in, times.without(sources.days)))
            uncounted = sum(survey.jobs_in(part, times.until) for part in final)
            sums.outlived = Outlived(start_of(final[0]), min(zones, default=None), uncounted, lacks_hours)
        prefix, ends = self._archive.config.index_prefix, map(start_of, filter(survey.is_final, survey.parts))
        if not times.without(sources.days):
            sums.stands_in_for = {DocumentKey(kind, "", end).index_name(prefix) for end in ends for kind in JOB_KINDS}
        return sums

    def _add_jobs(self, times: TimeRange, queries: Sequence[Json], unfinished: Mapping[str, Json]) -> None:
        def note_assumed(job: Json, part: Part) -> None:
            self._count_assumed(times, int(part.start), job.get("RecordTime", 0), 1)

        archive, keys = self._archive, self._keys
        adder = Adder(archive, replace(self._filter, times=times), keys, self._tally, unfinished, note_assumed)
        adder.add_finished(*queries)
        adder.add_unfinished()

    def _add_ledger(self, sources: _Sources) -> None:
        # By date and not by time, since days that have outlived their jobs may be of another time zone.
        since, until = (end and UTC_DAY.midnight(self._day.first_day(end)) for end in sources.days)
        filtered = _filtered(self._filter)
        for rows, within in self._rows(sources, filtered.union(self._keys.types)):
            self._add_rows(all_of(rows, _dated("Day", since, until), but=[exists("AssumedJobs")]), within)
        dates: list[Key] = [Histogram("day", field=name) for name in ("AssumedFrom", "Day")]
        for rows, within in self._rows(sources, filtered):
            assumed = all_of(rows, exists("AssumedJobs"), _dated("AssumedUntil", since, None))
            jobs = total("Assumed jobs", f"{within}AssumedJobs")
            for group in group_by(self._archive, LEDGER, assumed, dates, [jobs], page_size=_PAGE):
                start, end = (self._day.midnight(UTC_DAY.first_day(date)) if date else 0 for date in group.key)
                self._count_assumed(sources.days, start, end, int(group.total(jobs)))

    def _rows(self, sources: _Sources, fields: set[str]) -> Iterator[tuple[Json, str]]:
        """Yield queries for the fewest rows that tell the fields apart, each with the start of its sums' names."""
        # A subtotal may include jobs that the asker may not see.
        subtotal = subtotal_for(fields) if self._archive.visible is None else None
        stored, named = sources.survey.stored, self._filter.name_query(self._archive.config)
        parts = [part for part in sources.parts if part in stored]
        quick = {part for part in parts if subtotal and stored[part].has_subtotals}
        if quick:
            rows = all_of(
                named, exists(f"{subtotal}.{ROWS}"), filed_since(sources.days.since, terms("Ended", sorted(quick)))
            )
            yield rows, f"{subtotal}."
        if others := [part for part in parts if part not in quick]:
            yield all_of(named, filed_since(sources.days.since, terms("Ended", others))), ""

    def _add_rows(self, query: Json, within: str) -> None:
        """Add the rows up. The server splits them by a key only where they have one of its kept values."""
        amounts = {name: within + name for name in AMOUNT_NAMES}
        keys = [Histogram(key.name, field="Day") if isinstance(key, Period) else key for key in self._keys.for_server]
        for choices in product(*map(self._choices_for, keys)):
            is_split = [splits for splits, _ in choices]
            split, rows = Keys(list(compress(keys, is_split))), all_of(query, *(test for _, test in choices))
            for group, sums in sums_by(self._archive, LEDGER, rows, split.for_server, amounts, _PAGE):
                values = iter(split.of_group(group))
                key = tuple(next(values) if splits else OTHERS for splits in is_split)
                self._tally.add(key, sums)

    def _choices_for(self, key: NamedField | Histogram) -> list[tuple[bool, Json]]:
        """Return queries that divide the ledger's rows, each with whether its rows are split by the key."""
        if not isinstance(key, NamedField) or (kept := self._keys.kept.get(key.name)) is None:
            return [(True, EVERYTHING)]
        named = terms(key.stored_name, sorted({*kept} - {None}, key=str))
        is_kept = any_of(named, all_of(but=[exists(key.stored_name)])) if None in kept else named
        return [(True, is_kept), (False, all_of(but=[is_kept]))]

    def _count_assumed(self, within: TimeRange, start: int, end: int, jobs: int) -> None:
        """Count jobs whose guessed runs begin `within` this share of the time range, if the guess decides a row."""
        times = self._filter.times
        if within.includes(max(start, times.since or 0)):
            is_cut = not (times.includes(start) and times.includes(end))
            is_divided = is_cut or any(period.label(start) != period.label(end) for period in self._keys.periods)
            self._sums.assumed_jobs += jobs if is_divided or is_by_location(self._filter, self._keys) else 0


def _dated(name: str, since: int | None, until: int | None) -> Json:
    """Match as `between` does, but on another field than the time that decides a document's index."""
    bounds = {bound: date for bound, date in (("gte", since), ("lt", until)) if date}
    return {"range": {name: bounds | {"format": "epoch_second"}}} if bounds else EVERYTHING
