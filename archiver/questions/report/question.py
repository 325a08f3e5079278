"""The question `report`: each panel's search, and its result as a table."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from archiver.core.times import DAY, HOUR, TimeRange, human_duration, iso_time
from archiver.questions.answer import Answer, Cell
from archiver.questions.conditions import query_of
from archiver.questions.filters import Filter, FilterValues
from archiver.questions.older import count_older
from archiver.questions.report import aggregations
from archiver.questions.report.aggregations import NO_VALUE, cells_in, number_in, round_cell
from archiver.questions.report.keys import Keys, keys_aggregation, top_keys
from archiver.questions.report.long_ranges import Extent, better_trends, hours_of
from archiver.questions.report.panel import Dashboard, Metric, Panel, PanelType, Selection
from archiver.questions.report.snapshot_passes import SnapshotPass, missing_sources_note, read_passes, rows_of
from archiver.questions.report.trend_rows import from_trends
from archiver.questions.totals import LeftOut, plan_left_out
from archiver.records.document import JOB_KINDS
from archiver.records.kinds import KINDS_IN_PASSES
from archiver.records.snapshots.model import PASS
from archiver.records.snapshots.trends import ROLL_UPS
from archiver.store.archive import Archive, SearchCache
from archiver.store.query import NEWEST_FIRST, SCHEMA_1, TIME, Json, all_of
from archiver.store.search import Plan, Search
from archiver.store.searches import plan_aggregate, plan_has_any

REST, OTHER_ROW = "(rest)", "Other"  # the series and the row that add up the keys past the top ones
MAX_POINTS = 100  # on a time axis
_STEPS = (60, 180, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY)


@dataclass
class PanelAnswer:
    """One panel's result as a table. On a time axis, the first column is each bucket's start."""

    panel: Panel
    columns: list[str] = field(default_factory=list)
    rows: list[list[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ignored_filters: list[str] = field(default_factory=list)
    snapshot: str | None = None  # the time of the one pass that was read
    step: int | None = None  # seconds in a bucket
    incomplete: list[str] = field(default_factory=list)  # the buckets whose figures lack a source that was silent


@dataclass
class DashboardAnswer:
    dashboard: Dashboard
    since: int
    until: int
    panels: list[PanelAnswer]
    left_out: list[LeftOut]


@dataclass
class ReportAnswer(Answer):
    filters: FilterValues
    dashboards: list[DashboardAnswer]


def step_for(span: float, points: int, at_least: float = 0, multiple_of: float = 1) -> int:
    """Seconds in a bucket: the shortest round step that gives at most `points` buckets."""
    wanted = max(span / points, at_least)
    steps = [step for step in _STEPS if step >= wanted] or [math.ceil(wanted / DAY) * DAY]
    return next((step for step in steps if step % multiple_of == 0), steps[0])


class PanelScope(NamedTuple):
    """The documents that a panel is answered from."""

    query: Json
    passes: list[SnapshotPass] | None  # None if the panel is not about passes
    names: FilterValues  # those of the filter that apply


# Gives a panel's answer its columns and rows.
Fill = Callable[[PanelAnswer, PanelScope], Plan[None]]


class PanelReader:
    """Answers panels for one time range. `names` are those of a `Filter`."""

    def __init__(self, archive: Archive, since: int, until: int, names: FilterValues, points: int = MAX_POINTS) -> None:
        self.archive, self.since, self.until, self.points = archive, since, until, points
        self._filter = Filter(names, TimeRange(since, until))
        self._trends: dict[str, Extent | None] = {}  # by kind of snapshot, the hours that stand in for it
        self._passes_by_kind: dict[tuple[str, str], list[SnapshotPass]] = {}
        self._answers: dict[Panel, PanelAnswer] = {}  # dashboards share panels
        self._rows_of = cache(rows_of)  # a month has thousands of passes

    def answers(self, panels: Sequence[Panel], fill: Fill | None = None) -> list[PanelAnswer]:
        """Answer the panels together, which takes a few requests however many they are."""
        count_mirrors = self.archive.config.records.count_mirrors
        new = {panel: panel.counting(count_mirrors) for panel in panels if panel not in self._answers}
        self._compare_with_trends({panel.rows.kind for panel in new.values() if panel.over_time})
        self._read_passes([self._stand_in(panel) or panel for panel in new.values()])
        plans = [self._from_best_source(panel, fill or self._fill) for panel in new.values()]
        self._answers.update(zip(new, self.archive.run(plans), strict=True))
        return [self._answers[panel] for panel in panels]

    def _compare_with_trends(self, kinds: set[str]) -> None:
        new = sorted(kinds.intersection(ROLL_UPS) - self._trends.keys())
        found = self.archive.run([better_trends(kind, self._filter.times) for kind in new])
        self._trends.update(zip(new, found, strict=True))

    def _read_passes(self, panels: Sequence[Panel]) -> None:
        wanted = {(panel.rows.kind, panel.rows.rolls_up) for panel in panels if _is_about_passes(panel)}
        new = sorted(wanted - self._passes_by_kind.keys())
        found = self.archive.run([read_passes(kind, self.since, self.until, rolls_up) for kind, rolls_up in new])
        for (kind, rolls_up), passes in zip(new, found, strict=True):
            if kind == "health":  # a source that fails still has its row there
                passes = [each._replace(answered=True, missing=frozenset()) for each in passes]
            self._passes_by_kind[kind, rolls_up] = passes

    def _hours_of_trends(self, panel: Panel) -> Extent | None:
        return self._trends.get(panel.rows.kind) if panel.over_time else None

    def _stand_in(self, panel: Panel) -> Panel | None:
        """Return the same panel of the trends, if those serve the time range better and have its figures."""
        names = self._filter.only(panel.rows.filters).names
        return from_trends(panel, names, names.get("site", ())) if self._hours_of_trends(panel) else None

    def _from_best_source(self, panel: Panel, fill: Fill) -> Plan[PanelAnswer]:
        hours, stand_in = self._hours_of_trends(panel), self._stand_in(panel)
        answer = replace((yield from self._answer(stand_in or panel, fill)), panel=panel)
        if hours and stand_in:
            answer.notes.insert(0, f"From hourly trends, up to {iso_time(hours.last + HOUR)}.")
        elif hours:
            answer.notes.insert(0, "Only as far back as snapshots are kept, since the trends lack these figures.")
        return answer

    def left_out(self, dashboard: Dashboard) -> list[LeftOut]:
        if not (jobs := dashboard.totalled_jobs):
            return []
        config = self.archive.config
        return self.archive.run([plan_left_out(config, all_of(self._filter.query(config), query_of(jobs.where)))])[0]

    def _answer(self, panel: Panel, fill: Fill) -> Plan[PanelAnswer]:
        applied = self._filter.only(panel.rows.filters)
        if panel.window:
            applied = replace(applied, times=TimeRange(max(self.until - panel.window, 0), self.until))
        names = applied.names
        answer = PanelAnswer(panel, ignored_filters=[key for key in self._filter.names if key not in names])
        clauses = [applied.query(self.archive.config), query_of(panel.rows.conditions)]
        if answer.ignored_filters and panel.rows.level != PASS:
            answer.notes.append(f"Not filtered by {' or '.join(answer.ignored_filters)}: these figures have none.")
        if "site" in names and panel.site_caveat:
            answer.notes.append(panel.site_caveat)
        taken = sorted(self.archive.config.records.promote.keys() & panel.fields)
        if taken and panel.rows.kind in JOB_KINDS:
            answer.notes.append(f"Not known, since records.promote gives {taken[0]} to an attribute of the site's.")
            return answer
        passes = None
        if _is_about_passes(panel):
            passes = self._passes_for(answer, names.get("schedd", ()))
            clauses.append(hours_of(passes) if panel.rows.rolls_up else self._rows_of(tuple(passes)))
        query = all_of(*clauses)
        yield from fill(answer, PanelScope(query, passes, names))
        caveat = panel.older_caveat(merges=("sum", "avg", "min", "max"))
        if caveat and (yield from plan_has_any(panel.rows.kind, all_of(query, SCHEMA_1))):
            answer.notes.append(caveat)
        elif not answer.rows:
            where = "the latest snapshot" if answer.snapshot else "this time range"
            answer.notes.append(f"Nothing in {where}{' matches the filters' if names else ''}. {panel.rows.source}")
        return answer

    def _passes_for(self, answer: PanelAnswer, schedds: Sequence[str]) -> list[SnapshotPass]:
        panel, passes = answer.panel, self._passes(answer.panel.rows)
        if panel.is_latest and passes:
            passes, answer.snapshot = passes[-1:], iso_time(passes[-1].time)
            if panel.rows.level == PASS:
                age = human_duration(self.until - passes[-1].time)
                answer.notes.append(f"It was taken {age} before the end of the time range.")
        if panel.rows.level == PASS:  # such a panel is about the passes themselves, answered or not
            return passes
        if note := missing_sources_note(passes, schedds, "hours" if panel.rows.rolls_up else "snapshots"):
            answer.notes.append(note)
        # A silent schedd keeps its row in a table of schedds, without figures.
        lists_schedds = panel.rows.kind == "schedds" and panel.is_latest
        return [each for each in passes if lists_schedds or each.covers(schedds)]

    def _passes(self, rows: Selection) -> list[SnapshotPass]:
        return self._passes_by_kind[rows.kind, rows.rolls_up]

    def _fill(self, answer: PanelAnswer, scope: PanelScope) -> Plan[None]:
        if answer.panel.type is PanelType.LIST:
            return self._fill_list(answer, scope.query)
        return (self._fill_timeline if answer.panel.over_time else self._fill_table)(answer, *scope)

    def _fill_list(self, answer: PanelAnswer, query: Json) -> Plan[None]:
        panel = answer.panel
        fields = [TIME, *(key.field for key in panel.by)]
        options = {"size": panel.size, "sort": NEWEST_FIRST, "_source": fields, "track_total_hits": True}
        hits = (yield Search(panel.rows.kind, query, options=options))["hits"]
        answer.columns = ["Time", *(key.label for key in panel.by)]
        answer.rows = [[round_cell(hit["_source"].get(name)) for name in fields] for hit in hits["hits"]]
        if hits["total"]["value"] > panel.size:
            answer.notes.append(f"The newest {panel.size} of {hits['total']['value']:,}.")

    def _fill_table(
        self, answer: PanelAnswer, query: Json, passes: list[SnapshotPass] | None, names: FilterValues
    ) -> Plan[None]:
        panel = answer.panel
        answer.columns = [*(key.label for key in panel.by), *(value.label for value in panel.values)]
        if passes == []:
            return
        aggs = aggregations.value_aggregations(panel.values)
        if not panel.by:
            found = yield from plan_aggregate(panel.rows.kind, query, aggs)
            # Some rows are written at zero too. Without any, there is no such site, schedd or factory.
            if found and (found["v0"]["doc_count"] or not panel.rows.has_zero_rows):
                answer.rows = [row for row in [cells_in(found, panel)] if any(cell is not None for cell in row)]
        elif chosen := (yield from top_keys(panel, query, names.get("site", ()))):
            found = yield from plan_aggregate(panel.rows.kind, query, keys_aggregation(panel, chosen, aggs))
            *buckets, other = found["keys"]["buckets"]
            for keys, bucket in zip(chosen, buckets, strict=True):
                answer.rows.append([*map(round_cell, keys), *cells_in(bucket, panel)])
            if other["doc_count"]:
                answer.rows.append([OTHER_ROW, *[None] * (len(panel.by) - 1), *cells_in(other, panel)])
                answer.notes.append(f"The top {panel.size} by “{panel.ranking.label}”; there are more.")

    def _fill_timeline(
        self, answer: PanelAnswer, query: Json, passes: list[SnapshotPass] | None, names: FilterValues
    ) -> Plan[None]:
        panel, start, spacing = answer.panel, self.since, 0.0
        answer.columns = ["Time", *(value.label for value in panel.values if not panel.by)]
        if passes == []:
            return
        if passes:
            # A bucket narrower than the time between passes would show gaps where nothing is missing.
            start = passes[0].time
            spacing = median([later.time - each.time for each, later in pairwise(passes)] or [passes[0].interval])
        # Counts of passes are level only in buckets that hold a whole number of them.
        whole = passes[-1].interval if passes and panel.rows.level == PASS else 0
        step = answer.step = step_for(self.until - start, self.points, spacing, whole or 1)
        histogram = {"field": TIME, "fixed_interval": f"{step}s", "min_doc_count": 1}
        aggs = {"time": {"date_histogram": histogram, "aggs": aggregations.value_aggregations(panel.values)}}
        chosen = (yield from top_keys(panel, query, names.get("site", ()))) if panel.by else []
        if chosen:
            aggs = aggs | keys_aggregation(panel, chosen, aggs)
        found = yield from plan_aggregate(panel.rows.kind, query, aggs)
        if not found or not found["time"]["buckets"]:
            return
        axis = _Axis(panel, range(start - start % step, self.until, step), passes)
        if passes and panel.rows.level != PASS:
            lacking = [each for each in self._passes(panel.rows) if each.missing_sources(names.get("schedd", ()))]
            starts = {each.time - each.time % step for each in lacking}
            answer.incomplete = [iso_time(at) for at in axis.starts if at in starts]
        if chosen:
            series = axis.split_series(chosen, found["keys"]["buckets"])
            if found["keys"]["buckets"][-1]["doc_count"] and panel.type is PanelType.LINES:
                answer.notes.append(f"The top {panel.size}; there are more.")
        else:
            series = [(value.label, axis.series(found, position, value)) for position, value in enumerate(panel.values)]
        answer.columns = ["Time", *(name for name, _ in series)]
        answer.rows = [
            [iso_time(at), *(round_cell(numbers[n]) for _, numbers in series)] for n, at in enumerate(axis.starts)
        ]


def _is_about_passes(panel: Panel) -> bool:
    return panel.is_latest or (panel.rows.kind in KINDS_IN_PASSES and panel.over_time and not panel.whole_range)


@dataclass
class _Axis:
    panel: Panel
    starts: range
    passes: list[SnapshotPass] | None

    def series(self, found: Json, position: int, value: Metric, schedds: Sequence[str] = ()) -> list[float | None]:
        numbers = {bucket["key"] // 1000: number_in(bucket, position, value) for bucket in found["time"]["buckets"]}
        nothing = 0 if value.of.operation in ("count", "sum") and not value.per else None
        if not self.panel.is_mean(value):
            return [numbers.get(at, nothing) for at in self.starts]
        # Passes are counted outside the filters and the split: a key that a pass lacks was at zero then.
        passes = Counter(each.time - each.time % self.starts.step for each in self.passes or () if each.covers(schedds))
        sums = [numbers.get(at, 0) if passes[at] else None for at in self.starts]
        return [None if total is None else total / passes[at] for at, total in zip(self.starts, sums, strict=True)]

    def split_series(self, chosen: list[Keys], buckets: list[Json]) -> list[tuple[str, list[float | None]]]:
        [value], [column], (*top, other) = self.panel.values, self.panel.by, buckets
        series = []
        for (key,), bucket in zip(chosen, top, strict=True):
            name = NO_VALUE if key in (None, "") else str(round_cell(key))
            series.append((name, self.series(bucket, 0, value, [name] if column.field == "ScheddName" else [])))
        if self.panel.type is PanelType.STACK and other["doc_count"]:
            series.append((REST, self.series(other, 0, value)))
        if self.panel.type is PanelType.STACK:
            series = [each for each in series if any(each[1])] or series
        return series


def answer_dashboards(
    archive: Archive, dashboards: Sequence[Dashboard], wanted: Filter, points: int = MAX_POINTS
) -> ReportAnswer:
    """Answer every panel. An open time range ends now, and has the length that each dashboard opens with."""
    since, until = wanted.times.since, wanted.times.until or int(time.time()) + 1
    TimeRange(since, until).checked()
    archive = replace(archive, cache=archive.cache or SearchCache(math.inf))  # dashboards share searches
    readers: dict[int, PanelReader] = {}
    kinds_from: defaultdict[int, set[str]] = defaultdict(set)
    answers = []
    for dashboard in dashboards:
        start = max(until - dashboard.span, 0) if since is None else since
        reader = readers.setdefault(start, PanelReader(archive, start, until, wanted.names, points))
        kinds_from[start].update(panel.rows.kind for panel in dashboard.panels)
        panels = reader.answers(dashboard.panels)
        answers.append(DashboardAnswer(dashboard, start, until, panels, reader.left_out(dashboard)))
    older = 0
    for kind in JOB_KINDS:
        if starts := [start for start, kinds in kinds_from.items() if kind in kinds]:
            widest = Filter(wanted.names, TimeRange(min(starts), until))
            older += count_older(archive, [kind], widest.query(archive.config))
    return ReportAnswer(wanted.names, answers, older_documents=older)
