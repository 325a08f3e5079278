"""Rolls stored snapshots up into trends. The archive itself tells which hours are done, so there is no cursor."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from itertools import groupby, islice
from typing import Any

from archiver.classad.model import Ad
from archiver.core.errors import StoreError
from archiver.core.logs import log
from archiver.core.times import DAY, HOUR, epoch_seconds
from archiver.ingest.pipeline import Pipeline
from archiver.records.document import Document, Place, period_end, snapshot_document
from archiver.records.precedence import rank_of
from archiver.records.privacy import PrivacyRules
from archiver.records.snapshots import rows as snapshot_rows
from archiver.records.snapshots.model import PASS, SUPERSEDED
from archiver.records.snapshots.trends import ROLL_UPS, TRENDS, Hour, Pass, Trend
from archiver.store.archive import Archive
from archiver.store.indices import force_refresh, open_indices
from archiver.store.query import TIME, Json, all_of, between, term
from archiver.store.search import Search
from archiver.store.searches import aggregate, documents
from archiver.store.templates import SETUP_REMEDY, template_applies

_PAGE = 5000
_NO_TEMPLATE = f"snapshots are not rolled up into trends, which have no template yet. {SETUP_REMEDY}"


@dataclass
class RolledUp:
    hours: int = 0  # an hour counts once for each kind
    due_until: int = 0  # later hours may still get snapshots, so they are not rolled up yet
    waiting_since: dict[str, int] = field(default_factory=dict)  # by kind, the first hour that is still to do
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def still_needs(self, prefix: str, index: str) -> bool:
        """Whether the index may hold snapshots that are not in the trends yet."""
        kind, _, last_day = index.removeprefix(f"{prefix}-").rpartition("-")
        return kind in ROLL_UPS and self.waiting_since.get(kind, self.due_until) < (period_end(last_day) or 0)


def roll_up(pipeline: Pipeline, seconds: float = float("inf")) -> RolledUp:
    """Roll up every hour that is over and not done, oldest first. After `seconds`, the rest is left for later."""
    settings = pipeline.config.snapshots
    # An hour's last pass is stored late, and other archivers may still add to it.
    until = int(time.time() - min(settings.interval, HOUR) - 2 * settings.timeout) // HOUR * HOUR
    result, deadline = RolledUp(due_until=until), time.monotonic() + seconds
    # Retention leaves a closed index alone, and its hours are found to be undone once it is opened.
    archive = pipeline.open_archive(skips_closed=True)
    try:
        days = sorted(
            (day, kind, list(hours))
            for kind in ROLL_UPS
            for day, hours in groupby(_hours_to_do(pipeline, archive, kind, until), lambda hour: hour // DAY)
        )
    except StoreError as error:  # the other kinds' retention goes on
        return RolledUp(waiting_since=dict.fromkeys(ROLL_UPS, 0), problems=[f"cannot roll snapshots up: {error}"])
    if days and not template_applies(pipeline.client, TRENDS):  # else the types would be wrong for a year
        result.warnings.append(_NO_TEMPLATE)
    for _, kind, hours in days:
        if result.warnings or result.problems or time.monotonic() > deadline:
            result.waiting_since.setdefault(kind, hours[0])
            continue
        try:
            _roll_up_hours(pipeline, archive, kind, hours)
        except StoreError as error:
            result.problems.append(f"cannot roll snapshots up: {error}")
            result.waiting_since[kind] = hours[0]
        else:
            result.hours += len(hours)
    if result.hours:
        force_refresh(pipeline.client, open_indices(pipeline.client, TRENDS))
        log.info("rolled snapshots up into trends", hours=result.hours)
    return result


def _hours_to_do(pipeline: Pipeline, archive: Archive, kind: str, until: int) -> Iterator[int]:
    """Yield the hours that have more passes than their roll-up took in, as after parked rows were stored."""
    ends = [end for index in archive.indices(kind) if (end := period_end(index.rpartition("-")[2]))]
    years = {time.gmtime(end - back).tm_year for end in ends for back in (1, 31 * DAY)}
    by_hour = {"hours": {"date_histogram": {"field": TIME, "fixed_interval": "1h", "min_doc_count": 1}}}
    for year in sorted(years):  # a search may return only so many buckets
        start, end = (int(datetime(each, 1, 1, tzinfo=UTC).timestamp()) for each in (year, year + 1))
        found = aggregate(archive, kind, all_of(term("Level", PASS), between(start, min(end, until))), by_hour)
        passes = {bucket["key"] // 1000: bucket["doc_count"] for bucket in found.get("hours", {}).get("buckets", ())}
        if not passes:
            continue
        marks = all_of(term("Kind", kind), term("Level", PASS), between(min(passes), end))
        done = {
            epoch_seconds(row[TIME]): row["Samples"]
            for row in documents(archive, TRENDS, marks, _PAGE, _source=[TIME, "Samples"])
        }
        for hour, count in passes.items():
            if count > done.get(hour, 0) and not pipeline.admission.expiry.is_expired(Place(TRENDS, "", hour)):
                yield hour


def _roll_up_hours(pipeline: Pipeline, archive: Archive, kind: str, starts: Sequence[int]) -> None:
    """Roll up some hours of one day."""
    span = between(starts[0], starts[-1] + HOUR)
    hours = _read_hours(pipeline, archive, kind, starts, span)
    options = {"version": True, "_source": [TIME]}
    hits = archive.scan(Search(TRENDS, all_of(term("Kind", kind), span), options=options), _PAGE)
    earlier = {
        Place(TRENDS, hit["_id"], at): hit["_version"]
        for hit in hits
        if (at := epoch_seconds(hit["_source"][TIME])) in hours
    }
    rank = _rank_above(*earlier.values())
    written: set[Place] = set()
    marks: list[Document] = []

    def rows() -> Iterator[Document]:
        for start in starts:
            made = snapshot_rows.documents(TRENDS, Trend, start, HOUR, hours.pop(start).rows())
            # An id that came from the names would let a guess at a name be tested for ever.
            *others, mark = (
                row._replace(place=row.place._replace(id=f"{start}-{kind}-{number}"), rank=rank)
                for number, row in enumerate(made)
            )
            marks.append(mark._replace(place=mark.place._replace(id=f"{start}-{kind}")))
            yield from others

    pending = rows()
    while batch := list(islice(pending, _PAGE)):
        written.update(write_rows(pipeline, batch))
    empty = Trend.model_validate({"Kind": kind, "Level": SUPERSEDED})
    left_over = earlier.keys() - written - {mark.place for mark in marks}
    write_rows(pipeline, [snapshot_document(*place, empty)._replace(rank=rank) for place in left_over])
    write_rows(pipeline, marks)


def _read_hours(pipeline: Pipeline, archive: Archive, kind: str, starts: Sequence[int], span: Json) -> dict[int, Hour]:
    roll_up = ROLL_UPS[kind]
    passes: defaultdict[int, list[Pass]] = defaultdict(list)
    for row in documents(archive, kind, all_of(term("Level", PASS), span), _PAGE):
        seconds, answered = row.get("Interval") or 1, row.get("SourcesAnswered") != 0
        each = Pass(row[TIME], seconds, answered, frozenset(row.get("Missing", ())), row.get("schema_version", 1))
        passes[epoch_seconds(row[TIME]) // HOUR * HOUR].append(each)
    if not passes.keys() >= set(starts):
        raise StoreError(f"snapshots of {kind} were deleted while they were rolled up", "Run this again.")
    hours = {start: Hour(kind, passes[start]) for start in starts}
    hour_of = {at: hour for hour in hours.values() for at in hour.passes}
    pipeline.admission.reload()
    erasures, privacy = pipeline.admission.erasures, pipeline.converter.normaliser.privacy

    @cache
    def hidden(*names: str | None) -> dict[str, Any]:
        given = {key: name for key, name in zip(roll_up.keys, names, strict=True) if name is not None}
        return dict.fromkeys(roll_up.keys) | hide_names(given, privacy)

    query, fields = all_of(term("Level", roll_up.level), span), [TIME, "schema_version", *roll_up.keys, *roll_up.gauges]
    for row in documents(archive, kind, query, _PAGE, _source=fields):
        if hour := hour_of.get(row[TIME]):
            names = hidden(*map(row.get, roll_up.keys))
            # Their jobs still count in the sums. Their pseudonym may be on no list, if the key is newer than that.
            if erasures.entries and erasures.covers(Document(Place(kind, "", epoch_seconds(row[TIME])), row)):
                names = names | {"UserName": None}
            hour.add(row[TIME], row | names)
    return hours


def hide_names(names: Mapping[str, Any], privacy: PrivacyRules) -> dict[str, Any]:
    """Apply today's privacy rules to names that may have been stored under older ones."""
    fields = dict(names)
    if user := fields.pop("UserName", None):
        # The name is treated as each of the job attributes that it may have come from.
        privacy.apply(ad := Ad(dict.fromkeys(("owner", "crab_userhn"), user)))
        fields |= {"UserName": ad.values["owner"]} if "owner" in ad.values else {}
    privacy.apply_to_derived(fields)
    return fields


def _rank_above(*versions: int) -> int:
    return max(map(rank_of, versions), default=0) + 2  # deleting a document raises its version by one


def write_rows(pipeline: Pipeline, rows: Sequence[Document]) -> list[Place]:
    """Store the rows, or raise. None is parked, since they can be made again from what is stored."""
    if not rows:
        return []
    outcomes = pipeline.write(rows)
    if failures := [*((each.document, each.cause) for each in outcomes.blocked), *outcomes.refused]:
        row, cause = failures[0]
        raise StoreError(f"cannot write to {row.place.index_name(pipeline.client.prefix)}: {cause}", "")
    return [*outcomes.stored, *outcomes.already_there]
