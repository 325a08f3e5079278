"""Rolls stored snapshots up into trends. The archive itself tells which hours are done, so there is no cursor."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import Any

from archiver.core.errors import StoreError
from archiver.core.logs import log
from archiver.core.times import DAY, HOUR, TimeRange, epoch_seconds
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import in_chunks
from archiver.questions.grouping import HOURLY, Group, group_by
from archiver.questions.measures import Is, Metric, count, measure, total
from archiver.questions.passes import plan_passes
from archiver.records.document import Document, DocumentKey, period_end, snapshot_document
from archiver.records.precedence import rewrite_rank
from archiver.records.privacy import PrivacyRules
from archiver.records.snapshots import rows as snapshot_rows
from archiver.records.snapshots.model import OTHER, PASS, SUPERSEDED, SnapshotPass
from archiver.records.snapshots.rows import GroupKey, Row, RowSums, key_of
from archiver.records.snapshots.trends import LEVEL_OF_KEY, PEAK, ROLL_UPS, TRENDS, Trend
from archiver.records.users import domain_in
from archiver.store.archive import Archive
from archiver.store.indices import force_refresh, open_indices
from archiver.store.query import TIME, all_of, any_of, between, term
from archiver.store.search import Search
from archiver.store.searches import run_alone

MAX_ROWS = 5000  # of one level and hour; the smallest of the rest are added together
_DECIMALS = 6
_PAGE = 5000
_SAMPLES = measure("Samples", "max", "Samples")
_PASS_ROWS = count("Pass rows", Is("Level", (PASS,)))


@dataclass
class RolledUp:
    hours: int = 0  # an hour counts once for each kind
    due_until: int = 0  # later hours may still get snapshots, and are not rolled up yet
    waiting_since: dict[str, int] = field(default_factory=dict)  # by kind, the first hour that is still to do
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def still_needs(self, prefix: str, index: str) -> bool:
        """Return whether the index may hold snapshots that are not in the trends yet."""
        kind, _, last_day = index.removeprefix(f"{prefix}-").rpartition("-")
        return kind in ROLL_UPS and self.waiting_since.get(kind, self.due_until) < (period_end(last_day) or 0)


class Hour:
    """Adds up the rows of one kind of snapshot in one hour.

    `copies` has each pass's totals in each index that holds the pass. The last copy counts.
    """

    def __init__(self, kind: str, passes: Collection[SnapshotPass], copies: Mapping[int, Sequence[Group]]) -> None:
        self.kind, self.roll_up, self._passes = kind, ROLL_UPS[kind], passes
        self._samples = int(sum(copy.total(_PASS_ROWS) for snapshot in passes for copy in copies[snapshot.time]))
        self._gauges_read = {snapshot.time: _gauges_in(kind, copies[snapshot.time][-1]) for snapshot in passes}
        self._answered = {snapshot.time: snapshot for snapshot in passes if snapshot.answered}
        self._fewest_missing = min((len(snapshot.missing) for snapshot in self._answered.values()), default=0)
        self._shares: dict[tuple[str | None, str], dict[int, float]] = {}
        self._means: defaultdict[GroupKey, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        # The sums of each pass, by level and key.
        self._sums: dict[tuple[str, GroupKey], dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, time: int, names: Mapping[str, str | None], values: Mapping[str, float]) -> None:
        """Add the gauges that one pass has under these names. A pass that no source answered is left out."""
        if time not in self._answered:
            return
        key = key_of(**{name: names.get(name) for name in self.roll_up.keys})
        means = self._means[key]
        for gauge, value in values.items():
            means[gauge] += value * self._shares_of(names.get("ScheddName"), gauge).get(time, 0)
        for level_and_key in self._rows_for(key):
            self._sums[level_and_key][time].update(values)

    def _shares_of(self, schedd: str | None, gauge: str) -> dict[int, float]:
        """Return each pass's share of a mean. A pass that could not read the gauge or the schedd has none."""
        if (schedd, gauge) not in self._shares:
            seconds = {
                time: snapshot.interval or 1
                for time, snapshot in self._answered.items()
                if gauge in self._gauges_read[time]
                # Other rows do not say which source they came from, so only the fullest passes can be trusted.
                and (schedd not in snapshot.missing if schedd else len(snapshot.missing) == self._fewest_missing)
            }
            whole = sum(seconds.values())
            self._shares[schedd, gauge] = {time: part / whole for time, part in seconds.items()}
        return self._shares[schedd, gauge]

    def _rows_for(self, key: GroupKey) -> Iterator[tuple[str, GroupKey]]:
        """Yield the level and key of each row that a group counts in."""
        if self.kind != "demand":
            yield "total", ()
        for level in dict.fromkeys(LEVEL_OF_KEY[name] for name in self.roll_up.keys):
            yield level, tuple(item for item in key if LEVEL_OF_KEY[item[0]] == level)

    def rows(self) -> list[Row]:
        """Return the hour's rows, with the `pass` row last."""
        read = {gauge for time in self._answered for gauge in self._gauges_read[time]}
        gauges = [gauge for gauge in self.roll_up.gauges if gauge in read]
        levels = {level: RowSums(level, gauges) for level in ("total", "group", *LEVEL_OF_KEY.values())}
        if self._answered and self.kind in ("queue", "slots"):  # an empty pool has no rows to read
            levels["total"].add((), {})
        for key, means in sorted(self._means.items()):
            if len(self.roll_up.keys) > 1:
                levels["group"].add(key, means)
            for level, part in self._rows_for(key):
                levels[level].add(part, means)
        for sums in levels.values():
            sums.fold(gauges[:2], limit=MAX_ROWS)
        rows = [self._finished(row) for sums in levels.values() for row in sums.rows()]
        return [row._replace(key=(("Kind", self.kind), *row.key)) for row in (*rows, self._pass_row())]

    def _finished(self, row: Row) -> Row:
        """Round the means, and add the peaks."""
        means = {gauge: round(mean, _DECIMALS) for gauge, mean in row.values.items()}
        if row.level == "group" or OTHER in dict(row.key).values():
            return row._replace(values=means)
        passes = self._sums[row.level, row.key].values()
        # Where schedds took turns to be silent, no single pass saw as much as the mean.
        peaks = {PEAK + gauge: max([mean, *(sums[gauge] for sums in passes)]) for gauge, mean in means.items()}
        return row._replace(values=means | peaks)

    def _pass_row(self) -> Row:
        passes = self._answered.values() or self._passes
        missing = sorted(frozenset.intersection(*(snapshot.missing for snapshot in passes)))
        values = {"Passes": 1, "Samples": self._samples, "SourcesMissing": len(missing), "Missing": missing or None}
        return Row(PASS, (), values | ({} if self._answered else {"SourcesAnswered": 0}))


@cache
def _gauges(kind: str) -> dict[str, Metric]:
    return {gauge: total(gauge, gauge) for gauge in ROLL_UPS[kind].gauges}


def _gauges_in(kind: str, totals: Group) -> list[str]:
    """Return the gauges that a pass has figures for. The others are unknown, but a pass without any has read 0."""
    return [name for name, gauge in _gauges(kind).items() if totals.value(gauge) is not None] or list(_gauges(kind))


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
    for _, kind, hours in days:
        if result.problems or time.monotonic() > deadline:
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
    if not archive.indices(kind):
        return
    groups = group_by(archive, kind, all_of(term("Level", PASS), between(None, until)), [HOURLY], page_size=_PAGE)
    if not (passes := {group.key[0]: group.count for group in groups}):
        return
    marks = all_of(term("Kind", kind), term("Level", PASS), between(min(passes), until))
    done = {
        group.key[0]: group.total(_SAMPLES)
        for group in group_by(archive, TRENDS, marks, [HOURLY], [_SAMPLES], page_size=_PAGE)
    }
    for hour, stored in passes.items():
        if stored > done.get(hour, 0) and not pipeline.admission.expiry.is_expired(DocumentKey(TRENDS, "", hour)):
            yield hour


def _roll_up_hours(pipeline: Pipeline, archive: Archive, kind: str, starts: Sequence[int]) -> None:
    """Roll up some hours of one day."""
    span = between(starts[0], starts[-1] + HOUR)
    pipeline.admission.reload()
    hours = _read_hours(pipeline, archive, kind, starts)
    options = {"version": True, "_source": [TIME]}
    hits = archive.scan(Search(TRENDS, all_of(term("Kind", kind), span), options=options), _PAGE)
    earlier = {
        DocumentKey(TRENDS, hit["_id"], at): hit["_version"]
        for hit in hits
        if (at := epoch_seconds(hit["_source"][TIME])) in hours
    }
    rank = rewrite_rank(earlier.values())
    written: set[DocumentKey] = set()
    marks: list[Document] = []

    def rows() -> Iterator[Document]:
        for start in starts:
            made = snapshot_rows.documents(TRENDS, Trend, start, HOUR, hours.pop(start).rows())
            # An id that came from the names would let a guess at a name be tested for ever.
            *others, mark = (
                row._replace(key=row.key._replace(id=f"{start}-{kind}-{number}"), rank=rank)
                for number, row in enumerate(made)
            )
            marks.append(mark._replace(key=mark.key._replace(id=f"{start}-{kind}")))
            yield from others

    pending = rows()
    for batch in in_chunks(pending, _PAGE):
        written.update(write_rows(pipeline, batch))
    empty = Trend.model_validate({"Kind": kind, "Level": SUPERSEDED})
    left_over = earlier.keys() - written - {mark.key for mark in marks}
    write_rows(pipeline, [snapshot_document(*key, empty)._replace(rank=rank) for key in left_over])
    write_rows(pipeline, marks)


def _read_hours(pipeline: Pipeline, archive: Archive, kind: str, starts: Sequence[int]) -> dict[int, Hour]:
    """Add up the snapshots of the hours that begin at `starts`, with three searches for all these hours."""
    settings, gauges, times = ROLL_UPS[kind], _gauges(kind), TimeRange(starts[0], starts[-1] + HOUR)
    copies = defaultdict(list)
    for copy in group_by(archive, kind, between(*times), [TIME, "_index"], [_PASS_ROWS, *gauges.values()]):
        if copy.total(_PASS_ROWS):
            copies[copy.key[0]].append(copy)
    complete = [snapshot for snapshot in run_alone(archive, plan_passes(kind, times)) if snapshot.time in copies]
    passes = {start: list(part) for start, part in groupby(complete, lambda snapshot: snapshot.time // HOUR * HOUR)}
    if not passes.keys() >= set(starts):
        raise StoreError(f"snapshots of {kind} were deleted while they were rolled up", "Run this again.")
    hours = {start: Hour(kind, passes[start], copies) for start in starts}
    erasures, privacy = pipeline.admission.erasures, pipeline.converter.normaliser.privacy
    hidden = cache(lambda key: hide_names(dict(key), privacy))
    in_hours = any_of(*(between(start, start + HOUR) for start in starts))
    query, keys = all_of(term("Level", settings.level), in_hours), [TIME, "_index", *settings.keys]
    for group in group_by(archive, kind, query, keys, gauges.values(), page_size=_PAGE):
        at, index, *values = group.key
        if at not in copies or copies[at][-1].key[1] != index:  # the pass was cut short, or is a second copy
            continue
        key = key_of(**dict(zip(settings.keys, values, strict=True)))
        names = hidden(key)
        # An erased person's jobs still count in the sums. A pseudonym under a newer key would be on no list.
        if erasures.entries and erasures.covers(Document(DocumentKey(kind, "", at), dict(key))):
            names = names | {"UserName": None, "UserId": None}
        readings = {name: value for name, gauge in gauges.items() if (value := group.value(gauge))}
        hours[at // HOUR * HOUR].add(at, names, readings)
    return hours


def hide_names(names: Mapping[str, Any], privacy: PrivacyRules) -> dict[str, Any]:
    """Apply today's privacy rules to names that may have been stored under older rules."""
    fields = {name: value for name, value in names.items() if name not in ("UserName", "UserId")}
    privacy.apply_to_derived(fields)
    user = privacy.user_fields(names["UserName"], domain_in(names)) if names.get("UserName") else {}
    # A row that is not migrated yet stays without an id, so that the migration finds the row's trends too.
    return fields | {name: value for name, value in user.items() if name in names}


def write_rows(pipeline: Pipeline, rows: Sequence[Document]) -> list[DocumentKey]:
    """Store the rows, or raise. No row is parked, since rows can be made again from the snapshots."""
    if not rows:
        return []
    outcomes = pipeline.write(rows)
    if failures := [*((blocked.document, blocked.cause) for blocked in outcomes.blocked), *outcomes.refused]:
        row, cause = failures[0]
        raise StoreError(f"cannot write to {row.key.index_name(pipeline.client.prefix)}: {cause}", "")
    return [*outcomes.stored, *outcomes.already_there]
