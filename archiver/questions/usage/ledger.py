"""Adds up the amounts for each row of `usage`. Rows are split by fields, attributes, days and months.

The server sums the jobs that belong whole to one row. The other jobs are fetched and divided here.
"""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from archiver.condor.codes import WAITING
from archiver.core.errors import UsageError
from archiver.questions import measures
from archiver.questions.filters import RESTARTED, Filter, attempts_of
from archiver.questions.grouping import group_by
from archiver.questions.measures import Is, measure
from archiver.questions.totals import counted_in, left_out_classes
from archiver.questions.usage import amounts
from archiver.questions.usage.amounts import AMOUNT_NAMES, Amounts
from archiver.questions.usage.keys import Keys, KeyValue, is_location
from archiver.records.fields import KEYWORD_LIST, field_types
from archiver.records.jobs.model import Attempt
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, NOTHING, WITHOUT_DATE, Json, all_of, any_of, between, exists, term, terms
from archiver.store.searches import count, doc_values, documents, first_and_last_time, may_have_any

MAX_ROWS = 200_000
_PERIODS_PER_SEARCH = 100  # each takes two of the 1,024 clauses that a query may have
_JOBS_PER_LOOKUP = 1000
_POSITIONS = {name: position for position, name in enumerate(AMOUNT_NAMES)}
_LOCATION_KEYS = ("site", "host")

_JOB_ID = "GlobalJobId"
_FIELDS_READ = (_JOB_ID, "Site", "Host", "LastJobStatus", *amounts.TIMING_FIELDS, *amounts.SUMMED_FIELDS)
_TYPES = {name: field_types(Attempt)[name] for name in _FIELDS_READ}

_MINIMAL = term("flags", "minimal")
# A job that left the queue between runs may have had its requests edited since the last.
_REMOVED_WHILE_WAITING = all_of(
    term("Outcome", "Removed"), terms("LastJobStatus", WAITING), exists("LastRunWallClockHr")
)
_START_UNKNOWN = all_of(any_of({"range": {"WallClockHr": {"gt": 0}}}, _MINIMAL), but=[exists("JobStartDate")])


def _needs_attempts(job: Json) -> bool:
    return bool(job.get(amounts.STARTS, 0) > 1 or job.get("LastJobStatus") in WAITING)


def _started_before(time: float | None) -> Json:
    if not time:
        return NOTHING
    return any_of({"range": {"JobStartDate": {"lt": int(time), "format": "epoch_second"}}}, _START_UNKNOWN)


class Ledger:
    """The amounts of each row, in the order of `AMOUNT_NAMES`."""

    def __init__(self, archive: Archive, job_filter: Filter, keys: Keys) -> None:
        self.rows: dict[tuple[KeyValue, ...], array[float]] = {}
        self.assumed_jobs = 0  # jobs with earlier runs whose times are guessed, for lack of attempts
        self._archive, self._filter, self._keys = archive, job_filter, keys
        self._of_job, self._of_location = (
            job_filter.only(job_filter.names.keys() - _LOCATION_KEYS),
            job_filter.only(_LOCATION_KEYS),
        )
        self._is_by_location = bool(keys.locations or self._of_location.names)
        self._has_attempts = may_have_any(archive, "attempts", job_filter.only(["schedd"]).name_query(archive.config))
        self._unmapped = any_of(NOTHING, *(field.unmapped for field in keys.fields.values() if field.is_custom))
        self._types = _TYPES | keys.types

    def add_up(self) -> None:
        archive, config, keys = self._archive, self._archive.config, self._keys
        since, until = self._filter.times
        ended_later = all_of(between(until, None), _started_before(until)) if until else NOTHING
        in_period = counted_in(archive, any_of(between(since, until), ended_later))
        # The server lacks some fields of these documents, so the documents are read whole and tested here.
        irregular = any_of(_MINIMAL, self._unmapped) if keys.server_can_group else EVERYTHING
        maybe_named = any_of(self._of_job.name_query(config), _MINIMAL)
        self._add_whole_documents(all_of(in_period, irregular, maybe_named))

        needs_attempts = any_of(RESTARTED, _REMOVED_WHILE_WAITING) if self._has_attempts else NOTHING
        named = all_of(self._of_job.name_query(config), any_of(self._of_location.name_query(config), needs_attempts))
        regular = all_of(in_period, named, but=[irregular])
        if not keys.server_can_group:
            return
        if self._has_lists(regular):  # the server would count such a job once for each item
            self._fetch(regular)
            return
        self._fetch(all_of(regular, ended_later))
        for ended, crossing in self._stretches(regular):
            self._add_sums(all_of(regular, ended, but=[crossing, needs_attempts]))
            self._fetch(all_of(regular, ended, any_of(crossing, needs_attempts)))

    def _stretches(self, query: Json) -> Iterator[tuple[Json, Json]]:
        """Yield two queries for each stretch of time: for its jobs, and for its jobs that cross an edge."""
        times = self._filter.times
        if not self._keys.period:
            yield between(*times), _started_before(times.since)
            return
        if ends := first_and_last_time(self._archive, "jobs", all_of(query, between(*times))):
            first, last = ends
            periods = self._keys.period.split(first, last + 1)
            while batch := [(int(start), int(end)) for start, end in islice(periods, _PERIODS_PER_SEARCH)]:
                crossing = (all_of(between(start, end), _started_before(start)) for start, end in batch)
                yield between(batch[0][0], batch[-1][1]), any_of(*crossing)
        if times.is_unbounded:
            yield WITHOUT_DATE, NOTHING

    def _has_lists(self, query: Json) -> bool:
        custom = {path for field in self._keys.fields.values() if field.is_custom for path in field.types}
        paths = [path for path, field_type in self._keys.types.items() if path in custom or field_type is KEYWORD_LIST]
        pairs = [(measure("Values", "count", path), measures.count("Jobs", Is(path))) for path in paths]
        wholes = group_by(self._archive, "jobs", query, [], chain(*pairs)) if pairs else ()
        return any(whole.total(values) > whole.total(jobs) for whole in wholes for values, jobs in pairs)

    def _add_sums(self, query: Json) -> None:
        for group in group_by(self._archive, "jobs", query, self._keys.for_server, amounts.AMOUNT_MEASURES):
            self._add(self._keys.of_group(group), amounts.amounts_in(group))
        if self._is_by_location:
            self.assumed_jobs += count(self._archive, "jobs", all_of(query, RESTARTED))

    def _fetch(self, query: Json) -> None:
        self._add_jobs(doc_values(self._archive, "jobs", query, self._types))

    def _add_whole_documents(self, query: Json) -> None:
        config = self._archive.config
        is_named, left_out = self._of_job.name_test(config), left_out_classes(config.records.count_mirrors)
        jobs = documents(self._archive, "jobs", query, 200)
        self._add_jobs((job for job in jobs if is_named(job) and job.get(left_out.field) not in left_out.values), 200)

    def _add_jobs(self, jobs: Iterable[Json], at_once: int = _JOBS_PER_LOOKUP) -> None:
        is_here, jobs = self._of_location.name_test(self._archive.config), iter(jobs)
        while batch := list(islice(jobs, at_once)):
            attempts = self._attempts_of([job[_JOB_ID] for job in batch if _needs_attempts(job)])
            for job in batch:
                for part in amounts.parts_of(job, attempts.get(job[_JOB_ID], ())):
                    if is_here(part.attempt or job) and self._add_part(job, part):
                        self.assumed_jobs += part.is_assumed and self._is_divided(part.start, job.get("RecordTime", 0))

    def _is_divided(self, start: float, end: int) -> bool:
        """Return whether a job that ran between these times may count in several rows, or partly in none."""
        times, period = self._filter.times, self._keys.period
        is_within = times.includes(int(start)) and times.includes(end)
        return self._is_by_location or not is_within or bool(period and period.label(start) != period.label(end))

    def _attempts_of(self, job_ids: list[str]) -> dict[str, list[Json]]:
        by_job: dict[str, list[Json]] = {}
        if not (job_ids and self._has_attempts):
            return by_job
        query, keys = attempts_of(job_ids), self._keys
        if keys.server_can_group and not any(keys.fields[name].is_custom for name in keys.locations):
            paths = _JOB_ID, *amounts.TIMING_FIELDS, *amounts.HELD_FIELDS, *filter(is_location, self._types)
            attempts = doc_values(self._archive, "attempts", query, {path: self._types[path] for path in paths})
        else:
            attempts = documents(self._archive, "attempts", query, 200)
        for attempt in attempts:
            by_job.setdefault(attempt[_JOB_ID], []).append(attempt)
        return by_job

    def _add_part(self, job: Json, part: amounts.Part) -> bool:
        """Add what lies within the period, and return whether anything does."""
        times = self._filter.times
        if part.start >= part.end:
            if is_within := times.includes(int(part.end)):
                self._add(self._keys.of_run(job, part.attempt, part.end), part.amounts)
            return is_within
        first, last = max(part.start, times.since or 0), min(part.end, times.until or part.end)
        if first >= last:
            return False
        for start, end in self._keys.period.split(first, last) if self._keys.period else [(first, last)]:
            share = (end - start) / (part.end - part.start)
            self._add(self._keys.of_run(job, part.attempt, start), part.amounts, share)
        return True

    def _add(self, key: tuple[KeyValue, ...], more: Amounts, share: float = 1) -> None:
        if not any(more.values()):
            return
        if (row := self.rows.get(key)) is None:
            if len(self.rows) >= MAX_ROWS:
                raise UsageError(
                    f"the answer has more than {MAX_ROWS:,} rows",
                    "Give fewer keys or a shorter period, or list single jobs with `condor-archiver query`.",
                )
            row = self.rows[key] = array("d", [0] * len(AMOUNT_NAMES))
        for name, amount in more.items():
            row[_POSITIONS[name]] += amount * share
