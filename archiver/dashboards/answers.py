"""Running the search that a panel stands for, and making a table of its answer."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from archiver.dashboards import aggregations
from archiver.dashboards.aggregations import NO_VALUE, Cell, cells_in, clause, key_of, number_in, tidy
from archiver.dashboards.model import DAY, FILTERS, TIME, Dashboard, Is, Panel, Shape, Value
from archiver.dashboards.passes import Pass, absence_note, read_passes, rows_of, time_range
from archiver.records.privacy import PrivacyRules
from archiver.records.snapshots import GAUGE_KINDS
from archiver.store.connection import Connection
from archiver.store.searches import Json, search
from archiver.text import iso_time

REST = "(rest)"
FINE = 100  # points on a time axis, at most
_STEPS = (60, 180, 300, 600, 900, 1800, 3600, 7200, 3 * 3600, 6 * 3600, 12 * 3600, DAY)


@dataclass
class PanelAnswer:
    """On a time axis, the first column is each bucket's start, and each other column is a series."""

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


def step_for(span: float, points: int, at_least: float = 0) -> int:
    wanted = max(span / points, at_least)
    return next((step for step in _STEPS if step >= wanted), int(-(-wanted // DAY)) * DAY)


class Reader:
    """Answers panels for one time range. `filters` has the values to keep for keys of `FILTERS`."""

    def __init__(
        self, connection: Connection, since: int, until: int, filters: Mapping[str, Sequence[str]], points: int = FINE
    ) -> None:
        self.connection, self.since, self.until, self.points = connection, since, until, points
        self.filters = {name: list(values) for name, values in filters.items() if values}
        if "user" in self.filters:
            privacy = PrivacyRules(connection.config.privacy)
            self.filters["user"] = [form for name in self.filters["user"] for form in privacy.user_as_stored(name)]
        self._passes_by_kind: dict[str, list[Pass]] = {}
        self._answers: dict[Panel, PanelAnswer] = {}

    def answer(self, panel: Panel) -> PanelAnswer:
        if panel not in self._answers:  # dashboards share panels
            self._answers[panel] = self._answer(panel)
        return self._answers[panel]

    def _answer(self, panel: Panel) -> PanelAnswer:
        answer = PanelAnswer(panel, ignored_filters=[name for name in self.filters if name not in panel.rows.filters])
        kept = {FILTERS[name]: values for name, values in self.filters.items() if name in panel.rows.filters}
        conditions = [*panel.rows.conditions, *(Is(name, tuple(values)) for name, values in kept.items())]
        clauses = [time_range(self.since, self.until), *map(clause, conditions)]
        if answer.ignored_filters:
            answer.notes.append(f"Not filtered by {' or '.join(answer.ignored_filters)}: these figures have none.")
        if "Site" in kept and panel.site_caveat:
            answer.notes.append(panel.site_caveat)
        passes = None
        if panel.rows.kind in GAUGE_KINDS and not panel.whole_range:
            passes = self._passes_for(answer, kept.get("ScheddName", []))
            clauses.append(rows_of(passes))
        query = {"bool": {"filter": clauses}}
        if panel.shape is Shape.LIST:
            self._fill_list(answer, query)
        elif panel.over_time:
            self._fill_timeline(answer, query, passes, kept)
        else:
            self._fill_table(answer, query, passes, kept)
        if not answer.rows:
            answer.notes.append(
                f"Nothing in this time range{' matches the filters' if kept else ''}. {panel.rows.source}"
            )
        return answer

    def _passes_for(self, answer: PanelAnswer, schedds: list[str]) -> list[Pass]:
        panel, passes = answer.panel, self._passes(answer.panel.rows.kind)
        if panel.is_latest and passes:
            passes, answer.snapshot = passes[-1:], iso_time(passes[-1].time)
        if note := absence_note(passes, schedds):
            answer.notes.append(note)
        # A silent schedd keeps its row in a table of schedds, without figures.
        lists_schedds = panel.rows.kind == "schedds" and panel.is_latest
        return [each for each in passes if lists_schedds or each.covers(schedds)]

    def _passes(self, kind: str) -> list[Pass]:
        if kind not in self._passes_by_kind:
            passes = read_passes(self.connection, kind, self.since, self.until)
            if kind == "health":  # a source that fails still has its row there
                passes = [each._replace(answered=True, missing=frozenset()) for each in passes]
            self._passes_by_kind[kind] = passes
        return self._passes_by_kind[kind]

    def _aggregate(self, panel: Panel, query: Json, aggs: Json) -> Json | None:
        """None when the kind has no index yet."""
        found = search(self.connection, panel.rows.kind, {"size": 0, "query": query, "aggs": aggs})
        return found.get("aggregations")

    def _fill_list(self, answer: PanelAnswer, query: Json) -> None:
        panel = answer.panel
        fields = [TIME, *(key.field for key in panel.by)]
        body = {
            "query": query,
            "size": panel.size,
            "sort": [{TIME: "desc"}],
            "_source": fields,
            "track_total_hits": True,
        }
        hits = search(self.connection, panel.rows.kind, body)["hits"]
        answer.columns = ["Time", *(key.label for key in panel.by)]
        answer.rows = [[tidy(hit["_source"].get(name)) for name in fields] for hit in hits["hits"]]
        if hits["total"]["value"] > panel.size:
            answer.notes.append(f"The newest {panel.size} of {hits['total']['value']:,}.")

    def _fill_table(self, answer: PanelAnswer, query: Json, passes: list[Pass] | None, kept: Json) -> None:
        panel = answer.panel
        answer.columns = [*(key.label for key in panel.by), *(value.label for value in panel.values)]
        aggs = aggregations.value_aggregations(panel)
        for key in reversed(panel.by):
            # One more than is shown tells whether there are more.
            aggs = aggregations.split(panel, key, panel.size + 1, aggs, kept.get(key.field))
        found = self._aggregate(panel, query, aggs) if passes != [] else None
        rows = list(_flatten(found, panel)) if found else []
        if found and panel.shape is Shape.TILE and panel.rows.dense and not found["v0"]["doc_count"]:
            rows = []  # such rows are written at zero too, so there is no such site, schedd or factory
        if panel.by:
            rows.sort(key=lambda row: (row[len(panel.by)] is not None, row[len(panel.by)] or 0), reverse=True)
        answer.rows = [row for row in rows[: panel.size] if any(cell is not None for cell in row)]
        if len(rows) > panel.size:
            answer.notes.append(f"The top {panel.size} by “{panel.values[0].label}”; there are more.")

    def _fill_timeline(self, answer: PanelAnswer, query: Json, passes: list[Pass] | None, kept: Json) -> None:
        panel, start, spacing = answer.panel, self.since, 0.0
        answer.columns = ["Time", *(value.label for value in panel.values if not panel.by)]
        if passes == []:
            return
        if passes:
            # A bucket narrower than the time between passes would show gaps where nothing is missing.
            start = passes[0].time
            spacing = median([later.time - each.time for each, later in pairwise(passes)] or [passes[0].interval])
        step = answer.step = step_for(self.until - start, self.points, spacing)
        histogram = {"field": TIME, "fixed_interval": f"{step}s", "min_doc_count": 1}
        aggs = {"time": {"date_histogram": histogram, "aggs": aggregations.value_aggregations(panel)}}
        if panel.by:
            aggs = aggs | aggregations.split(panel, panel.by[0], panel.size, aggs, kept.get(panel.by[0].field))
        found = self._aggregate(panel, query, aggs)
        if not found or not found["time"]["buckets"]:
            return
        axis = _Axis(panel, range(start - start % step, self.until, step), passes)
        if passes:
            lacking = [each for each in self._passes(panel.rows.kind) if each.absentees(kept.get("ScheddName", []))]
            starts = {each.time - each.time % step for each in lacking}
            answer.incomplete = [iso_time(at) for at in axis.starts if at in starts]
        if panel.by:
            series = axis.split_series(found)
            if found["keys"]["sum_other_doc_count"] and panel.shape is Shape.LINES:
                answer.notes.append(f"The top {panel.size}; there are more.")
        else:
            series = [(value.label, axis.series(found, position, value)) for position, value in enumerate(panel.values)]
        answer.columns = ["Time", *(name for name, _ in series)]
        answer.rows = [[iso_time(at), *(tidy(numbers[n]) for _, numbers in series)] for n, at in enumerate(axis.starts)]


def _flatten(bucket: Json, panel: Panel) -> Iterator[list[Cell]]:
    if "keys" not in bucket:
        yield cells_in(bucket, panel)
        return
    for inner in bucket["keys"]["buckets"]:
        for row in _flatten(inner, panel):
            yield [key_of(inner), *row]


@dataclass
class _Axis:
    panel: Panel
    starts: range
    passes: list[Pass] | None

    def series(self, found: Json, position: int, value: Value, schedds: Sequence[str] = ()) -> list[float | None]:
        numbers = {bucket["key"] // 1000: number_in(bucket, position, value) for bucket in found["time"]["buckets"]}
        nothing = 0 if value.of.operation in ("count", "sum") and not value.per else None
        if not self.panel.is_mean(value):
            return [numbers.get(at, nothing) for at in self.starts]
        # Passes are counted outside the filters and the split: a key that a pass lacks was at zero then.
        passes = Counter(each.time - each.time % self.starts.step for each in self.passes or () if each.covers(schedds))
        sums = [numbers.get(at, 0) if passes[at] else None for at in self.starts]
        return [None if total is None else total / passes[at] for at, total in zip(self.starts, sums, strict=True)]

    def split_series(self, found: Json) -> list[tuple[str, list[float | None]]]:
        [value], [key], buckets = self.panel.values, self.panel.by, found["keys"]["buckets"]
        series = []
        for bucket in buckets:
            name = str(bucket["key"]) or NO_VALUE
            series.append((name, self.series(bucket, 0, value, [name] if key.field == "ScheddName" else [])))
        if self.panel.shape is Shape.STACK and found["keys"]["sum_other_doc_count"]:
            whole, *parts = (self.series(each, 0, value) for each in (found, *buckets))
            rest = [
                None if total is None else max(round(total - sum(part or 0 for part in shown), 6), 0)
                for total, *shown in zip(whole, *parts, strict=True)
            ]
            series.append((REST, rest))
        if self.panel.shape is Shape.STACK:
            series = [each for each in series if any(each[1])] or series
        return series


def answer_dashboards(
    connection: Connection,
    dashboards: Sequence[Dashboard],
    *,
    since: int | None,
    until: int,
    filters: Mapping[str, Sequence[str]],
    points: int = FINE,
) -> list[DashboardAnswer]:
    """Without `since`, each dashboard covers the time that it opens with."""
    readers: dict[int, Reader] = {}
    answers = []
    for dashboard in dashboards:
        start = max(until - dashboard.span, 0) if since is None else since
        reader = readers.setdefault(start, Reader(connection, start, until, filters, points))
        answers.append(DashboardAnswer(dashboard, start, until, [reader.answer(panel) for panel in dashboard.panels]))
    return answers
