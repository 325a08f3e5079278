"""Finds the parts of the ledger that no longer agree with the jobs.

A part is the rows that come from the jobs that ended on one day in UTC, on whichever days those jobs ran. Each row says
how many rows its part has, and has a fingerprint of the part's jobs and of the attempts of their days. The server gives
the same fingerprint for what it holds now. So a change is found however it was made, and no cursor can be lost.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

import orjson

from archiver.core.errors import IncompleteError
from archiver.core.periods import Period
from archiver.core.times import DAY, TimeRange, epoch_seconds, start_of_month
from archiver.questions.grouping import Group, group_by, plan_totals
from archiver.questions.measures import ENDED_JOBS, Aggregate, Metric, total
from archiver.questions.totals import counted_in
from archiver.questions.usage.subtotals import subtotal_for
from archiver.records.document import UNDATED, DocumentKey, period
from archiver.records.fields import LATEST_DATE, SCHEMA_VERSION
from archiver.records.ledger import LEDGER, ROWS
from archiver.store.archive import Archive
from archiver.store.coverage import Omissions
from archiver.store.query import (
    EVERYTHING,
    TIME,
    WITHOUT_DATE,
    Json,
    all_of,
    any_of,
    between,
    exists,
    filed_since,
    term,
    terms,
)
from archiver.store.search import Search
from archiver.store.searches import first_by

UNFINISHED_PART = "unfinished"  # the rows of the jobs that are still in a queue
UTC_DAY = Period("day")
_PAGE = 10_000
_ATTEMPTS_WATCHED = 730 * DAY  # before a job's end. A false start would otherwise make a `Basis` too long to search
_RANGES_PER_QUERY = 50
# The server gives each write of a document a higher `_seq_no`. An index that is made anew repeats those numbers.
_VERSIONS = Metric("Versions", Aggregate("bare_sum", "_seq_no"))
# Not a sum: that of a busy day's times is too large to be exact, and would change whenever the server merges segments.
_LAST_ARCHIVED = Metric("Last archived", Aggregate("max", "archived.at"))
_OF_FINGERPRINT = [_VERSIONS, _LAST_ARCHIVED]
_SUBTOTALLED_ROWS, _SUBTOTALLED_JOBS = (total(name, f"{subtotal_for(())}.{name}") for name in (ROWS, "Jobs"))
_MAX_PARTS = 30_000  # in one answer of the server. Any others are found the slow way
_FIRST_DAY = Metric("First day", Aggregate("min", TIME))
_FIRST_START = Metric("First start", Aggregate("min", "JobStartDate"))


def part_of(end: float | None) -> str:
    """Name the part of a job that ended at this time."""
    return UTC_DAY.label(end) or UNDATED


def start_of(part: str) -> int:
    """Return when a part's day begins, or 0 for a part without a day."""
    return 0 if part in (UNDATED, UNFINISHED_PART) else epoch_seconds(f"{part}T00:00:00Z")


class Fingerprint(NamedTuple):
    documents: int = 0
    digest: str = ""
    last_archived: int = 0

    @classmethod
    def of(cls, days: Sequence[Group]) -> "Fingerprint":
        facts = [(day.count, day.total(_VERSIONS), day.total(_LAST_ARCHIVED)) for day in days]
        digest = blake2b(repr(facts).encode(), digest_size=8).hexdigest()
        return cls(sum(day.count for day in days), digest, max(int(day.total(_LAST_ARCHIVED)) for day in days))

    def has_gained(self, before: "Fingerprint") -> bool:
        """Return whether a document was written since the earlier fingerprint, even if more were deleted."""
        return self != before and (self.documents >= before.documents or self.last_archived > before.last_archived)


class Rules(NamedTuple):
    """What decides a row's figures, besides the jobs."""

    zone: str
    count_mirrors: bool
    schema: int = SCHEMA_VERSION


class Basis(NamedTuple):
    """What the rows of a part were worked out from."""

    rules: Rules
    jobs: Fingerprint
    attempts: Mapping[str, Fingerprint]  # by month, of the days on which the jobs ran
    written: int
    index_uuid: str = ""  # of the jobs' index, which tells a month that was deleted and begun again
    rows: int = 0
    is_final: bool = False  # the part has outlived its jobs
    shown_in: str = ""  # for such a part, the time zone of its rows' `@timestamp`

    def encode(self) -> str:
        return orjson.dumps(self, default=list).decode()

    @classmethod
    def decode(cls, text: str | None) -> "Basis":
        try:
            rules, jobs, attempts, *rest = orjson.loads(text or "")
            by_month = {month: Fingerprint(*facts) for month, facts in dict(attempts).items()}
            return cls(Rules(*rules), Fingerprint(*jobs), by_month, *rest)
        except (ValueError, TypeError):  # the row is not of this release, so its part is worked out again
            return cls(Rules("", False), Fingerprint(), {}, 0)


class StoredPart(NamedTuple):
    basis: Basis
    is_whole: bool  # False after a kill, an erasure, or two writers at once
    jobs: int
    began: int  # the start of the first day on which its jobs ran
    has_subtotals: bool = False


class EndedJobs(NamedTuple):
    """The jobs of one part, as they are now."""

    jobs: Fingerprint
    attempts: Mapping[str, Fingerprint]
    first_start: int


def stored_parts(archive: Archive, since: int | None = None) -> dict[str, StoredPart]:
    """Return the parts that the ledger has, apart from the parts whose jobs all ended before `since`.

    Counting rows is quick, and adding them up is not. So a part that has all its rows is known from its subtotals.
    """
    later = all_of({"range": {"Ended": {"gte": part_of(since)}}}, but=[term("Ended", UNDATED)])  # words follow dates
    archive, query = archive.for_everyone(), filed_since(since, later) if since else EVERYTHING

    def count_by(field: str) -> tuple[int, dict[str, int]]:
        aggs = {"rows": {"terms": {"field": field, "size": _MAX_PARTS}}}
        answer = archive.search(Search(LEDGER, query, aggs, {"size": 0, "track_total_hits": True}))
        buckets = answer.get("aggregations", {}).get("rows", {}).get("buckets", ())
        return answer["hits"]["total"]["value"], {bucket["key"]: bucket["doc_count"] for bucket in buckets}

    (rows, of_basis), parts = count_by("Basis"), {}
    subtotals, measures = all_of(query, exists(_SUBTOTALLED_ROWS.of.field)), [_SUBTOTALLED_ROWS, _SUBTOTALLED_JOBS]
    for group in group_by(archive, LEDGER, subtotals, ["Ended", "Basis"], [*measures, _FIRST_DAY], page_size=_PAGE):
        part, basis = group.key[0], Basis.decode(group.key[1])
        if basis.rows == of_basis.get(group.key[1]) == group.total(_SUBTOTALLED_ROWS):
            jobs, began = round(group.total(_SUBTOTALLED_JOBS)), int(group.total(_FIRST_DAY)) // 1000
            parts[part] = StoredPart(basis, True, jobs, began, has_subtotals=True)
    if rows == sum(part.basis.rows for part in parts.values()):
        return parts
    _, of_part = count_by("Ended")  # a killed update may have left rows of its own, or of the update before
    whole = {name: part for name, part in parts.items() if part.basis.rows == of_part.get(name)}
    return whole | _parts_by_their_rows(archive, all_of(query, but=[terms("Ended", whole)]))


def _parts_by_their_rows(archive: Archive, query: Json) -> dict[str, StoredPart]:
    groups = defaultdict(list)
    for group in group_by(archive, LEDGER, query, ["Ended", "Basis"], [ENDED_JOBS, _FIRST_DAY], page_size=_PAGE):
        groups[group.key[0]].append(group)
    parts = {}
    for part in filter(None, groups):
        basis = max((Basis.decode(group.key[1]) for group in groups[part]), key=attrgetter("written"))
        is_whole = [group.count for group in groups[part]] == [basis.rows]
        jobs = round(sum(group.total(ENDED_JOBS) for group in groups[part]))
        began = min(int(group.total(_FIRST_DAY)) // 1000 for group in groups[part])
        parts[part] = StoredPart(basis, is_whole, jobs, began)
    return parts


def _days(archive: Archive, kind: str, query: Json, since: int | None, measures: Sequence[Metric]) -> dict[int, Group]:
    """Return the matches of each day from that of `since` on, by the day's start.

    The server keeps its answer for an index until that index changes. Asking for whole months makes the question the
    same for everyone, so an earlier month is looked through once, and not by each update and each reader.
    """
    months = between(max(start_of_month(since or 0), 1), None)
    plan = plan_totals(kind, all_of(query, months), measures, step=DAY)
    [wholes] = replace(archive, omissions=Omissions()).run([plan])  # the month's earlier days are not used
    archive.note_omissions(kind, TimeRange(since and UTC_DAY.start(since)))
    return {start: day for whole in wholes for start, day in whole.steps.items() if start + DAY > (since or 0)}


def _ended_jobs(archive: Archive, since: int | None) -> dict[str, EndedJobs]:
    """Return the jobs of each day."""
    counted, measures = counted_in(archive, EVERYTHING), [*_OF_FINGERPRINT, _FIRST_START]
    days = _days(archive, "jobs", counted, since, measures)
    for undated in () if since else group_by(archive, "jobs", all_of(counted, WITHOUT_DATE), [], measures):
        days[0] = undated
    starts = {
        end: min(max(int(day.total(_FIRST_START)) // 1000 or end, end - _ATTEMPTS_WATCHED), end)
        for end, day in days.items()
    }
    attempts: dict[int, Group] = {}
    if first := min(filter(None, starts.values()), default=0):
        attempts = _days(archive, "attempts", EVERYTHING, first, _OF_FINGERPRINT)

    def attempts_within(start: int, end: int) -> dict[str, Fingerprint]:
        within = (day for day in range(start - start % DAY, end + DAY, DAY) if day in attempts)
        months = groupby(within, lambda day: period("attempts", day))
        return {month: Fingerprint.of([attempts[day] for day in of_month]) for month, of_month in months}

    return {
        part_of(end): EndedJobs(Fingerprint.of([day]), attempts_within(starts[end], end), starts[end])
        for end, day in days.items()
    }


@dataclass
class Survey:
    """The ledger's parts beside their jobs. The jobs must be looked at before any rows are worked out from them."""

    archive: Archive
    rules: Rules
    stored: Mapping[str, StoredPart]
    ended: Mapping[str, EndedJobs]
    uuids: Mapping[str, str] = field(default_factory=dict)  # by index. The reading role may not see them

    @classmethod
    def take(cls, archive: Archive, zone: str, stored: Mapping[str, StoredPart], since: int | None = None) -> "Survey":
        rules = Rules(zone, archive.config.records.count_mirrors)
        return cls(archive, rules, stored, _ended_jobs(archive.for_everyone(), since))

    @classmethod
    def without_jobs(cls, archive: Archive, stored: Mapping[str, StoredPart]) -> "Survey":
        """Return a survey that costs no search. It tells only which parts may be final."""
        return cls(archive, Rules("", False), stored, {})

    @cached_property
    def parts(self) -> list[str]:
        """Every part of finished jobs that has rows or jobs, oldest first. Nothing is known of a closed index."""
        parts = {*self.stored, *self.ended} - {UNFINISHED_PART}
        return sorted((part for part in parts if not self._job_indices.get(self._index_of(part))), key=start_of)

    @cached_property
    def changed(self) -> list[str]:
        """The parts whose rows are not what their jobs would give now."""
        return [part for part in self.parts if not (self.is_final(part) or self._is_current(part))]

    def is_final(self, part: str) -> bool:
        """Return whether the part's rows have outlived the index of its jobs, and not all those jobs have come back."""
        if not (stored := self.stored.get(part)):
            return False
        if part not in self.ended and self._index_of(part) not in self._job_indices:
            return True
        return (stored.basis.is_final or self._has_new_index(part)) and self.jobs_in(part) < stored.jobs

    def final_in(self, times: TimeRange) -> list[str]:
        """Return the final parts whose jobs may have run in this time range, although they ended later."""
        spans = (
            (part, TimeRange(self.stored[part].began, start_of(part) + DAY))
            for part in self.parts
            if self.is_final(part)
        )
        return [part for part, span in spans if start_of(part) and not span.intersection(times).is_empty]

    def _is_current(self, part: str) -> bool:
        if not (self.is_intact(part) and (now := self.ended.get(part))):
            return False
        basis = self.stored[part].basis
        has_attempts = now.attempts == basis.attempts or self._has_only_lost(basis.attempts, now.attempts)
        return now.jobs == basis.jobs and has_attempts and not (basis.is_final or self._has_new_index(part))

    def _has_only_lost(self, before: Mapping[str, Fingerprint], now: Mapping[str, Fingerprint]) -> bool:
        """Return whether a month of attempts has expired, and none has gained any. The old rows are then the best."""
        stem, states = f"{self.archive.config.index_prefix}-attempts-", self.archive.index_states("attempts")
        has_expired = any(states.get(stem + month, True) for month in before.keys() - now.keys())
        return has_expired and not any(now[month].has_gained(before.get(month, Fingerprint())) for month in now)

    def uuid_of(self, part: str) -> str:
        return self.uuids.get(self._index_of(part), "")

    def _has_new_index(self, part: str) -> bool:
        before, now = self.stored[part].basis.index_uuid, self.uuid_of(part)
        return bool(before and now and before != now)

    def is_intact(self, part: str) -> bool:
        """Return whether the part's rows are what its jobs gave at some time, under today's rules."""
        return part in self.stored and self.stored[part].is_whole and self.stored[part].basis.rules == self.rules

    def jobs_in(self, part: str, started_before: int | None = None) -> int:
        """Count the part's jobs, unless none of them is known to have started before that time."""
        now = self.ended.get(part)
        return now.jobs.documents if now and now.first_start < (started_before or math.inf) else 0

    @cached_property
    def _job_indices(self) -> Mapping[str, bool]:
        return self.archive.index_states("jobs")

    def _index_of(self, part: str) -> str:
        return DocumentKey("jobs", "", start_of(part)).index_name(self.archive.config.index_prefix)


def has_deleted_jobs(archive: Archive, zone: str, times: TimeRange) -> bool:
    """Return whether some usage in the time range is only in the ledger. False if the ledger is out of reach."""
    archive, has_any = archive.for_hints(), False
    with contextlib.suppress(IncompleteError):
        stored = stored_parts(archive, times.since) if archive.index_states(LEDGER) else {}
        if has_any := bool(Survey.without_jobs(archive, stored).final_in(times)):
            return bool(Survey.take(archive, zone, stored, times.since).final_in(times))
    return has_any


def outermost_final_day(archive: Archive, direction: Literal["asc", "desc"]) -> int | None:
    """Return the start of the ledger's first or last day, if that day has outlived its jobs."""
    archive, dated = archive.for_hints(), {"range": {"Ended": {"lte": part_of(LATEST_DATE)}}}  # words follow dates
    in_order = [{"Ended": {"order": direction, "unmapped_type": "keyword"}}]
    with contextlib.suppress(IncompleteError):
        if archive.index_states(LEDGER) and (part := first_by(archive, LEDGER, dated, in_order)):
            stored = _parts_by_their_rows(archive, filed_since(start_of(part), term("Ended", part)))
            return start_of(part) if Survey.without_jobs(archive, stored).is_final(part) else None
    return None


def jobs_of(parts: Iterable[str]) -> Iterator[Json]:
    """Yield queries that together match the jobs of these parts."""
    spans: list[TimeRange] = []
    for start in sorted(map(start_of, parts)):
        if not start:
            yield WITHOUT_DATE
        else:
            spans.append(TimeRange(spans.pop().since if spans and spans[-1].until == start else start, start + DAY))
    for first in range(0, len(spans), _RANGES_PER_QUERY):
        yield any_of(*(between(*span) for span in spans[first : first + _RANGES_PER_QUERY]))
