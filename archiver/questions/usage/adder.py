"""Adds up the amounts for each row of `usage` from the jobs themselves. The ledger's rows are made here too.

The server sums the jobs that belong whole to one row. The other jobs are fetched and divided here.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from archiver.condor.codes import WAITING
from archiver.core.errors import UsageError
from archiver.core.times import HOUR
from archiver.core.workers import heartbeat
from archiver.questions import measures
from archiver.questions.filters import RESTARTED, Filter, attempts_of
from archiver.questions.grouping import group_by
from archiver.questions.measures import Is, measure
from archiver.questions.totals import counted_in, left_out_classes
from archiver.questions.usage import amounts
from archiver.questions.usage.amounts import Part
from archiver.questions.usage.figures import Amounts, AmountSums
from archiver.questions.usage.keys import Keys, RowKey, is_location
from archiver.records.fields import KEYWORD_LIST, field_types
from archiver.records.jobs.model import Attempt
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, NOTHING, WITHOUT_DATE, Json, all_of, any_of, between, exists, term, terms
from archiver.store.searches import doc_values, documents, first_and_last_time, may_have_any

MAX_ROWS = 200_000
_PERIODS_PER_SEARCH = 100  # each takes two of the 1,024 clauses that a query may have
_JOBS_PER_LOOKUP = 1000
_ROWS_PER_PAGE = 10_000  # the server looks through all the jobs for each page
_WRITE_SECONDS = 600  # a job can be searched at most this long after its `archived.at`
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


@dataclass
class Tally:
    """The sums of each row. Rows that have no amount at all are left out."""

    is_limited: bool = True
    rows: dict[RowKey, AmountSums] = field(default_factory=dict)

    def add(self, key: RowKey, more: Amounts, share: float = 1) -> None:
        if not any(more.values()):
            return
        if key not in self.rows:
            if self.is_limited and len(self.rows) >= MAX_ROWS:
                raise UsageError(
                    f"the answer has more than {MAX_ROWS:,} rows",
                    "Give fewer keys or a shorter period.",
                )
            self.rows[key] = AmountSums()
        self.rows[key].add(more, share)


def is_by_location(job_filter: Filter, keys: Keys) -> bool:
    """Return whether the rows depend on where each run was."""
    return bool(keys.locations or job_filter.only(_LOCATION_KEYS).names)


def of_whole_jobs(job_filter: Filter) -> Filter:
    """Return the filter without the names that each run has for itself."""
    return job_filter.only(job_filter.names.keys() - _LOCATION_KEYS)


class Adder:
    """Adds what lies within the filter's time range to a tally.

    `unfinished` has the jobs that count as still in a queue. If the record of such a job arrives meanwhile, the record
    is passed over, so the job counts once. `note_assumed` is told of each part whose time and place are guessed.
    """

    def __init__(
        self,
        archive: Archive,
        job_filter: Filter,
        keys: Keys,
        tally: Tally,
        unfinished: Mapping[str, Json],
        note_assumed: Callable[[Json, Part], None],
    ) -> None:
        self.passed_over: list[int] = []  # the ends of those records
        self._archive, self._filter, self._keys, self._tally = archive, job_filter, keys, tally
        self._unfinished, self._note_assumed = unfinished, note_assumed
        self._of_job, self._of_location = of_whole_jobs(job_filter), job_filter.only(_LOCATION_KEYS)
        self._has_attempts = may_have_any(archive, "attempts", job_filter.only(["schedd"]).name_query(archive.config))
        self._unmapped = any_of(NOTHING, *(field.unmapped for field in keys.fields.values() if field.is_custom))
        self._types = _TYPES | keys.types

    def add_unfinished(self) -> None:
        until = self._filter.times.until
        started = (job for job in self._unfinished.values() if not until or job.get("JobStartDate", 0) < until)
        self._add_jobs(started, amounts.parts_so_far)

    def add_finished(self, *queries: Json) -> None:
        """Add the archived jobs that match each of the queries."""
        for query in queries:
            self._add_finished(query)

    def _add_finished(self, chosen: Json) -> None:
        archive, config, keys = self._archive, self._archive.config, self._keys
        since, until = self._filter.times
        ended_later = all_of(between(until, None), _started_before(until)) if until else NOTHING
        in_period = counted_in(archive, all_of(chosen, any_of(between(since, until), ended_later)))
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
        if until:
            self._fetch(all_of(regular, ended_later))
        guessed = RESTARTED if is_by_location(self._filter, keys) else NOTHING
        singled_out = any_of(needs_attempts, guessed, self._just_ended())
        for ended, crossing in self._stretches(regular):
            self._add_sums(all_of(regular, ended, but=[crossing, singled_out]))
            self._fetch(all_of(regular, ended, any_of(crossing, singled_out)))

    def _just_ended(self) -> Json:
        """Return the query for the records that may be of a job that counts as unfinished."""
        if not self._unfinished:
            return NOTHING
        last_seen = min(job["RecordTime"] for job in self._unfinished.values())
        arrived = {"range": {"archived.at": {"gte": int(time.time()) - _WRITE_SECONDS, "format": "epoch_second"}}}
        return all_of(arrived, between(last_seen - HOUR, None))

    def _stretches(self, query: Json) -> Iterator[tuple[Json, Json]]:
        """Yield two queries for each stretch of time: for its jobs, and for its jobs that cross an edge."""
        times = self._filter.times
        if not self._keys.periods:
            yield between(*times), _started_before(times.since)
            return
        if ends := first_and_last_time(self._archive, "jobs", all_of(query, between(*times))):
            first, last = ends
            # A job that began before the first job's end need not have crossed an edge.
            first = max(*(period.start(first) for period in self._keys.periods), times.since or 0)
            periods = iter(self._keys.split(first, last + 1))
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
        keys, sums = self._keys.for_server, amounts.AMOUNT_MEASURES.values()
        for group in group_by(self._archive, "jobs", query, keys, sums, page_size=_ROWS_PER_PAGE):
            self._tally.add(self._keys.of_group(group), amounts.amounts_in(group))
        heartbeat()

    def _fetch(self, query: Json) -> None:
        self._add_records(doc_values(self._archive, "jobs", query, self._types))

    def _add_whole_documents(self, query: Json) -> None:
        config = self._archive.config
        is_named, left_out = self._of_job.name_test(config), left_out_classes(config.records.count_mirrors)
        jobs = documents(self._archive, "jobs", query, 200)
        counted = (job for job in jobs if is_named(job) and job.get(left_out.field) not in left_out.values)
        self._add_records(counted, 200)

    def _add_records(self, jobs: Iterable[Json], at_once: int = _JOBS_PER_LOOKUP) -> None:
        def finished() -> Iterator[Json]:
            for job in jobs:
                if job[_JOB_ID] in self._unfinished:
                    self.passed_over.append(job.get("RecordTime", 0))
                else:
                    yield job

        self._add_jobs(finished(), amounts.parts_of, at_once)

    def _add_jobs(
        self,
        jobs: Iterable[Json],
        parts_of: Callable[[Json, Sequence[Json]], Iterator[Part]],
        at_once: int = _JOBS_PER_LOOKUP,
    ) -> None:
        is_here, jobs = self._of_location.name_test(self._archive.config), iter(jobs)
        while batch := list(islice(jobs, at_once)):
            attempts = self._attempts_of([job[_JOB_ID] for job in batch if _needs_attempts(job)])
            for job in batch:
                for part in parts_of(job, attempts.get(job[_JOB_ID], ())):
                    if is_here(part.attempt or job) and self._add_part(job, part) and part.is_assumed:
                        self._note_assumed(job, part)
            heartbeat()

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

    def _add_part(self, job: Json, part: Part) -> bool:
        """Add what lies within the period, and return whether anything does."""
        times = self._filter.times
        if part.start >= part.end:
            if is_within := times.includes(int(part.end)):
                self._tally.add(self._keys.of_run(job, part.attempt, part.end), part.amounts)
            return is_within
        first, last = max(part.start, times.since or 0), min(part.end, times.until or part.end)
        if first >= last:
            return False
        for start, end in self._keys.split(first, last):
            share = (end - start) / (part.end - part.start)
            self._tally.add(self._keys.of_run(job, part.attempt, start), part.amounts, share)
        return True
