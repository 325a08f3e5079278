"""The question `report`: each panel's search, and its result as a table."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from statistics import median

from archiver.core.errors import IncompleteError, UsageError
from archiver.core.periods import Period
from archiver.core.text import first_few
from archiver.core.times import DAY, HOUR, TimeRange, human_duration, iso_time
from archiver.questions.blocks import Sentence
from archiver.questions.filters import Filter, FilterValues
from archiver.questions.grouping import Group, plan_group_by, plan_totals
from archiver.questions.measures import Metric, query_of
from archiver.questions.passes import plan_latest_pass, plan_passes, plan_sampled_passes
from archiver.questions.people import people_of
from archiver.questions.problems.question import ProblemsAnswer, heading_of
from archiver.questions.report import accounts
from archiver.questions.report.answer import REST, PanelAnswer, series_name
from archiver.questions.report.panel import PASS_TIME, Dashboard, Panel, PanelType
from archiver.questions.report.rows import Paging, Ranking, can_sort, cells_of, first_in_order, round_cell
from archiver.questions.report.sparklines import SPARKLINE_POINTS, chart_of_tile
from archiver.questions.report.trends import from_trends, plan_better_trends
from archiver.questions.totals import LeftOut, plan_left_out
from archiver.questions.usage.amounts import SUMMED_FIELDS
from archiver.questions.usage.caveats import archive_warnings, ledger_notes
from archiver.questions.usage.completeness import Completeness, queues_behind
from archiver.records.document import UNDATED
from archiver.records.kinds import JOB_KINDS, KINDS_IN_PASSES
from archiver.records.ledger import LEDGER
from archiver.records.snapshots.model import PASS, SnapshotPass
from archiver.records.snapshots.trends import ROLL_UPS
from archiver.store.archive import Archive, SearchCache
from archiver.store.query import NEWEST_FIRST, NOTHING, TIME, Json, all_of, between, terms
from archiver.store.search import Plan, Search

MAX_POINTS = 100  # on a time axis
_MAX_NAMES = 5
_KEYS_PER_PAGE, _ROWS_PER_PAGE = 20_000, 1000
_STEPS = (60, 180, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY)


@dataclass
class DashboardAnswer:
    dashboard: Dashboard
    since: int
    until: int
    panels: list[PanelAnswer]
    left_out: list[LeftOut]

    @property
    def caveats(self) -> list[Sentence]:
        return list({caveat.text: caveat for panel in self.panels for caveat in panel.caveats}.values())


@dataclass
class ReportAnswer:
    filters: FilterValues
    dashboards: list[DashboardAnswer]
    problems: Mapping[str, ProblemsAnswer] = field(default_factory=dict)  # by the dashboard that they head


def step_for(span: float, points: int, at_least: float = 0, multiple_of: float = 1) -> int:
    """Seconds in a bucket: the shortest round step that gives at most `points` buckets."""
    shortest = max(span / points, at_least)
    steps = [step for step in _STEPS if step >= shortest] or [math.ceil(shortest / DAY) * DAY]
    return next((step for step in steps if step % multiple_of == 0), steps[0])


_PassesKey = tuple[str, str, bool]  # a kind, the kind that it rolls up, and whether only the latest pass is needed


def _passes_key(panel: Panel) -> _PassesKey:
    return panel.rows.kind, panel.rows.rolls_up, panel.is_latest


class PanelReader:
    """Answers panels for one time range. `names` is as in a `Filter`.

    With `paging`, a table or list has that page of all its rows, in place of its top rows.
    With `samples`, a chart of snapshots reads one pass for each point, so that a month costs no more than an hour.
    """

    def __init__(
        self,
        archive: Archive,
        since: int,
        until: int,
        names: FilterValues,
        points: int = MAX_POINTS,
        paging: Paging | None = None,
        *,
        samples: bool = False,
    ) -> None:
        self._samples = samples
        self.archive, self.since, self.until, self.points, self._paging = archive, since, until, points, paging
        self._filter = Filter(names, TimeRange(since, until), zone=archive.config.time_zone)
        self._trends_end: dict[str, int | None] = {}  # by kind of snapshot, if trends stand in for the kind
        self._passes: dict[_PassesKey, list[SnapshotPass]] = {}
        self._answers: dict[Panel, PanelAnswer] = {}  # dashboards share panels
        self._rows_of = cache(_rows_of)  # a month has thousands of passes

    def answers(self, panels: Sequence[Panel]) -> list[PanelAnswer]:
        """Answer the panels together, which takes a few requests for any number of panels."""
        run, count_mirrors = self.archive.run, self.archive.config.records.count_mirrors
        new = {panel: panel.counting(count_mirrors) for panel in panels if panel not in self._answers}
        if any("UserId" in panel.fields for panel in new.values()):
            user_field = people_of(self.archive).field
            new = {declared: panel.naming_users_by(user_field) for declared, panel in new.items()}
        accounted = {declared: new.pop(declared) for declared in list(new) if declared.rows.is_ledger}
        self._answers.update(zip(accounted, self._from_accounts(list(accounted.values())), strict=True))
        charted = {panel.rows.kind for panel in new.values() if panel.over_time}
        kinds = sorted(charted.intersection(ROLL_UPS) - self._trends_end.keys())
        self._trends_end.update(
            zip(kinds, run([plan_better_trends(kind, self._filter.times) for kind in kinds]), strict=True)
        )
        drawn = (self._stand_in(panel) or panel for panel in new.values())
        keys = sorted({_passes_key(panel) for panel in drawn if _is_about_passes(panel)} - self._passes.keys())
        self._passes.update(zip(keys, run(list(map(self._plan_passes, keys))), strict=True))
        self._answers.update(zip(new, run(list(map(self._from_best_source, new.values()))), strict=True))
        return [self._answers[panel] for panel in panels]

    def _from_accounts(self, panels: Sequence[Panel]) -> Iterator[PanelAnswer]:
        """Answer the ledger's panels as `usage` would, which also knows tasks, hosts and parts of a day."""
        archive, known = self.archive, [panel for panel in panels if not self._promoted_notes(panel)]
        period = accounts.period_for(self.until - self.since, self.points, self._filter.zone)
        usage = accounts.read_accounts(archive, self._filter, known, period)
        lacking = Completeness(queues_behind=queues_behind(archive, self._filter)[1] if usage else {})
        for panel in panels:
            answer = PanelAnswer(panel, notes=self._promoted_notes(panel), times=self._filter.times)
            if panel in usage:
                account, sums = usage[panel]
                answer.caveats = [*archive_warnings(lacking), *ledger_notes(sums)]
                if panel.over_time:
                    accounts.fill_chart(answer, account, period, self._filter.times)
                else:
                    accounts.fill_table(answer, account, self._paging)
                if not sums.rows and archive.is_empty(["jobs", LEDGER]):  # no usage is known, which is not a zero
                    answer.rows = []
                answer.note_if_empty(self._filter.names)
            yield answer

    def _promoted_notes(self, panel: Panel) -> list[str]:
        """Say why the panel's figures are unknown, if the site has taken over one of their fields."""
        is_of_jobs = panel.rows.kind in JOB_KINDS or panel.rows.is_ledger
        fields = [*panel.fields, *(SUMMED_FIELDS if panel.rows.is_ledger else ())]  # usage is added up as a whole
        taken = sorted(self.archive.config.records.promote.keys() & fields) if is_of_jobs else []
        return [f"Not known, since records.promote gives {name} to an attribute of the site's." for name in taken[:1]]

    def _plan_passes(self, key: _PassesKey) -> Plan[list[SnapshotPass]]:
        kind, rolls_up, only_latest = key
        if only_latest:
            latest = yield from plan_latest_pass(kind, self._filter.times)
            passes = [latest] if latest else []
        elif self._samples and not rolls_up:
            step = step_for(self.until - self.since, self.points)
            passes = yield from plan_sampled_passes(kind, self._filter.times, step)
        else:
            passes = yield from plan_passes(kind, self._filter.times, rolls_up)
        if kind == "health":  # a source that fails still has its row there
            return [snapshot._replace(answered=True, missing=frozenset()) for snapshot in passes]
        return passes

    def _end_of_trends(self, panel: Panel) -> int | None:
        return self._trends_end.get(panel.rows.kind) if panel.over_time else None

    def _stand_in(self, panel: Panel) -> Panel | None:
        """Return the same panel of the trends, if the trends serve the time range better and have the figures."""
        names = self._filter.only(panel.rows.filters).names
        return from_trends(panel, names, names.get("site", ())) if self._end_of_trends(panel) else None

    def _from_best_source(self, panel: Panel) -> Plan[PanelAnswer]:
        end, stand_in = self._end_of_trends(panel), self._stand_in(panel)
        answer = yield from self._answer(stand_in or panel)
        answer.panel = replace(panel, values=answer.panel.values)
        if end and stand_in:
            answer.notes.insert(0, f"From hourly trends, up to {iso_time(end)}.")
        elif end:
            answer.notes.insert(0, "Only as far back as snapshots are kept, since the trends lack these figures.")
        return answer

    def left_out(self, dashboard: Dashboard) -> list[LeftOut]:
        if not (jobs := dashboard.totalled_jobs):
            return []
        config = self.archive.config
        return self.archive.run([plan_left_out(config, all_of(self._filter.query(config), query_of(jobs.where)))])[0]

    def _answer(self, panel: Panel) -> Plan[PanelAnswer]:
        applied = self._filter.only(panel.rows.filters)
        if panel.window:
            applied = replace(applied, times=TimeRange(max(self.until - panel.window, 0), self.until))
        names = applied.names
        ignored = [key for key in self._filter.names if key not in names]
        answer = PanelAnswer(panel, ignored_filters=ignored, times=applied.times)
        clauses = [applied.query(self.archive.config), query_of(panel.rows.conditions)]
        if answer.ignored_filters and panel.rows.level != PASS:
            answer.notes.append(f"Not filtered by {' or '.join(answer.ignored_filters)}: these figures have none.")
        if "site" in names and panel.site_caveat:
            answer.notes.append(panel.site_caveat)
            panel = answer.panel = panel.at_a_site()
        if unknown := self._promoted_notes(panel):
            answer.notes += unknown
            return answer
        passes = None
        if _is_about_passes(panel):
            passes = self._passes_for(answer, names.get("schedd", ()))
            clauses.append(_hours_of(passes) if panel.rows.rolls_up else self._rows_of(tuple(passes)))
        query = all_of(*clauses)
        labels = [column.label for column in panel.by]
        if panel.type is PanelType.LIST:
            answer.columns = ["Time", *labels]
            yield from self._fill_list(answer, query)
        elif panel.over_time:
            answer.columns = ["Time", *(value.label for value in panel.values if not panel.by)]
            if passes != []:
                yield from self._fill_timeline(answer, query, passes, names)
        else:
            answer.columns = [*labels, *(value.label for value in panel.values)]
            paging = self._paging and self._paging.checked(len(answer.columns))
            if passes != []:
                yield from _fill_page(answer, query, names, paging) if paging else _fill_table(answer, query, names)
        taken = [] if passes is None else self._passes[_passes_key(panel)]
        # Where the chosen schedds were never read, a note already says why there is nothing.
        if "schedd" not in names or not taken or any(snapshot.covers(names["schedd"]) for snapshot in taken):
            answer.note_if_empty(names, is_fed=self._is_fed(panel) if passes is None else bool(passes))
        return answer

    def _is_fed(self, panel: Panel) -> bool:
        # Events get their index only with the first error, so any snapshot of the queues shows that they are fed.
        kinds = ["events", "queue"] if panel.rows.kind == "events" else [panel.rows.kind]
        return any(not index.endswith(UNDATED) for kind in kinds for index in self.archive.index_states(kind))

    def _passes_for(self, answer: PanelAnswer, schedds: Sequence[str]) -> list[SnapshotPass]:
        panel, passes = answer.panel, self._passes[_passes_key(answer.panel)]
        if panel.is_latest and passes:
            answer.snapshot = iso_time(passes[-1].time)
            if panel.rows.level == PASS:
                age = human_duration(self.until - passes[-1].time)
                answer.notes.append(f"It was taken {age} before the end of the time range.")
        if panel.rows.level == PASS:  # such a panel is about the passes themselves, answered or not
            return passes
        # A silent schedd keeps its row in a table of schedds, without figures.
        lists_schedds = panel.rows.kind == "schedds" and panel.is_latest
        if unread := _missing_sources(passes, schedds, "hours" if panel.rows.rolls_up else "snapshots"):
            answer.notes.append(f"Not read{'' if lists_schedds else ', so not counted'}: {unread}.")
        return [snapshot for snapshot in passes if lists_schedds or snapshot.covers(schedds)]

    def _fill_list(self, answer: PanelAnswer, query: Json) -> Plan[None]:
        panel = answer.panel
        fields, order = [TIME, *(column.field for column in panel.by)], list(NEWEST_FIRST)
        paging = (self._paging or Paging(size=panel.size)).checked(len(fields))
        if paging.column is not None:
            if not can_sort(panel, paging.column):
                raise UsageError(f"the table cannot be sorted by {answer.columns[paging.column]}", "Choose another.")
            name, direction = fields[paging.column], "desc" if paging.descending else "asc"
            order = [{name: {"order": direction, "unmapped_type": panel.rows.type_of(name)}}, *order * (name != TIME)]
        options = {"from": paging.offset, "size": paging.end - paging.offset, "_source": fields, "sort": order}
        hits = (yield Search(panel.rows.searched_kind, query, options=options | {"track_total_hits": True}))["hits"]
        answer.rows = [[round_cell(hit["_source"].get(name)) for name in fields] for hit in hits["hits"]]
        answer.total_rows = hits["total"]["value"]
        if answer.total_rows > panel.size and not self._paging:
            answer.notes.append(f"The newest {panel.size} of {answer.total_rows:,}.")

    def _fill_timeline(
        self, answer: PanelAnswer, query: Json, passes: list[SnapshotPass] | None, names: FilterValues
    ) -> Plan[None]:
        panel, start, spacing = answer.panel, self.since, 0.0
        if passes:
            # A bucket narrower than the time between passes would show gaps where nothing is missing.
            start = passes[0].time
            gaps = [later.time - earlier.time for earlier, later in pairwise(passes)]
            spacing = median(gaps or [passes[0].interval])
        # Counts of passes are level only in buckets that hold a whole number of passes.
        whole = passes[-1].interval if passes and panel.rows.level == PASS else 0
        step = answer.step = step_for(self.until - start, self.points, spacing, whole or 1)
        groups = yield from _plan_shown_groups(panel, query, names, step)
        if not any(group.count for group in groups):
            return
        axis = _Axis(panel, range(start - start % step, self.until, step), passes)
        if passes and panel.rows.level != PASS:
            taken, schedds = self._passes[_passes_key(panel)], names.get("schedd", ())
            starts = {snapshot.time - snapshot.time % step for snapshot in taken if snapshot.missing_sources(schedds)}
            answer.incomplete = [iso_time(at) for at in axis.starts if at in starts]
        if panel.by:
            series = axis.split_series(groups)
            if groups[-1].count and panel.type is PanelType.LINES:
                answer.notes.append(f"The top {panel.size}; there are more.")
        else:
            series = [(value.label, axis.series(groups[0], value)) for value in panel.values]
        answer.columns = ["Time", *(name for name, _ in series)]
        answer.rows = [
            [iso_time(at), *(round_cell(numbers[n]) for _, numbers in series)] for n, at in enumerate(axis.starts)
        ]


def _plan_first_groups(
    panel: Panel, query: Json, names: FilterValues, paging: Paging, values: Sequence[Metric] = ()
) -> Plan[tuple[list[Group], int]]:
    """Find the groups up to the end of the page, in order and with these values, and count all the groups."""
    ranking, fields, sites = Ranking(panel), [column.field for column in panel.by], names.get("site")
    first: list[Group] = []
    total = 0

    def take(groups: list[Group]) -> None:
        nonlocal first, total
        if sites and "Site" in fields:  # a row may list other sites too
            groups = [group for group in groups if group.key[fields.index("Site")] in sites]
        first, total = first_in_order(first + groups, panel, paging), total + len(groups)

    page_size = _ROWS_PER_PAGE if values else _KEYS_PER_PAGE
    yield from plan_group_by(panel.rows.searched_kind, query, fields, [*values, *ranking.measures], take, page_size)
    return first, total


def _plan_shown_groups(panel: Panel, query: Json, names: FilterValues, step: int = 0) -> Plan[list[Group]]:
    """Choose the panel's top keys, and then get the values of each key, and of all other documents together."""
    fields, chosen = [column.field for column in panel.by], []
    if fields:
        top, _ = yield from _plan_first_groups(panel, query, names, Paging(size=panel.size))
        if not (chosen := [group.key for group in top]):
            return []
    return (yield from plan_totals(panel.rows.searched_kind, query, panel.values, fields, chosen, step))


def _fill_table(answer: PanelAnswer, query: Json, names: FilterValues) -> Plan[None]:
    panel = answer.panel
    if not (groups := (yield from _plan_shown_groups(panel, query, names))):
        return
    *answer.rows, last_row = (cells_of(group, panel) for group in groups)
    if panel.by and groups[-1].count:
        answer.add_other_row(last_row)
    # Some rows are written at zero too. Without any, there is no such site, schedd or factory.
    elif not panel.by and (groups[-1].count or not panel.rows.has_zero_rows) and set(last_row) != {None}:
        answer.rows = [last_row]


def _fill_page(answer: PanelAnswer, query: Json, names: FilterValues, paging: Paging) -> Plan[None]:
    groups, answer.total_rows = yield from _plan_first_groups(answer.panel, query, names, paging, answer.panel.values)
    answer.rows = [cells_of(group, answer.panel) for group in groups[paging.offset :]]


def _rows_of(passes: Sequence[SnapshotPass]) -> Json:
    """Return the query for the rows of complete passes, without a pass that is being written or was cut short."""
    return terms(PASS_TIME, (iso_time(snapshot.time) for snapshot in passes))


def _hours_of(hours: Sequence[SnapshotPass]) -> Json:
    """Return the query for the trends of the hours, as a range. A list of five years of hours would take a megabyte."""
    return between(hours[0].time, hours[-1].time + 1) if hours else NOTHING


def _missing_sources(passes: Sequence[SnapshotPass], schedds: Collection[str], unit: str) -> str | None:
    absences = Counter(name for snapshot in passes for name in snapshot.missing_sources(schedds))
    if not absences:
        return None
    names = [
        name if len(passes) == 1 else f"{name} ({missed} of {len(passes)} {unit})"
        for name, missed in absences.most_common()
    ]
    return first_few(names, _MAX_NAMES)


def _is_about_passes(panel: Panel) -> bool:
    return panel.is_latest or (panel.rows.kind in KINDS_IN_PASSES and panel.over_time and not panel.whole_range)


@dataclass
class _Axis:
    """The time buckets of a chart. Turns groups into series, with one number for each bucket."""

    panel: Panel
    starts: range
    passes: list[SnapshotPass] | None

    def series(self, group: Group, value: Metric, schedds: Sequence[str] = ()) -> list[float | None]:
        numbers = {start: part.value(value) for start, part in group.steps.items()}
        nothing = 0 if value.of.operation in ("count", "sum") and not value.per else None
        if not self.panel.is_mean(value):
            return [numbers.get(at, nothing) for at in self.starts]
        # Passes are counted outside the filters and the split: a key that a pass lacks was at zero then.
        passes = Counter(
            snapshot.time - snapshot.time % self.starts.step
            for snapshot in self.passes or ()
            if snapshot.covers(schedds)
        )
        sums = [numbers.get(at, 0) if passes[at] else None for at in self.starts]
        return [None if total is None else total / passes[at] for at, total in zip(self.starts, sums, strict=True)]

    def split_series(self, groups: list[Group]) -> list[tuple[str, list[float | None]]]:
        [value], [column], (*top, other) = self.panel.values, self.panel.by, groups
        series = []
        for group in top:
            name = series_name(group.key[0])
            series.append((name, self.series(group, value, [name] if column.field == "ScheddName" else [])))
        if self.panel.type is not PanelType.STACK:
            return series
        series += [(REST, self.series(other, value))] if other.count else []
        return [(name, numbers) for name, numbers in series if any(numbers)] or series


def rows_of_panel(archive: Archive, panel: Panel, job_filter: Filter, paging: Paging) -> PanelAnswer:
    """Read one page of all the rows of a table, a list or bars."""
    since, until = job_filter.times.since or 0, job_filter.times.until or int(time.time()) + 1
    return PanelReader(archive, since, until, job_filter.names, paging=paging).answers([panel])[0]


def _sharing_searches(archive: Archive) -> Archive:
    """Return the archive with a cache, since a report's dashboards have many searches in common."""
    return replace(archive, cache=archive.cache or SearchCache(math.inf))


def _add_sparklines(reader: PanelReader, answers: Sequence[PanelAnswer]) -> None:
    tiles = [(answer, chart) for answer in answers if answer.rows and (chart := chart_of_tile(answer.panel))]
    # A figure of the present stands even if the earlier snapshots are out of reach.
    with contextlib.suppress(IncompleteError):
        for (tile, _), sparkline in zip(tiles, reader.answers([chart for _, chart in tiles]), strict=True):
            tile.sparkline = sparkline


def answer_dashboards(
    archive: Archive,
    dashboards: Sequence[Dashboard],
    job_filter: Filter,
    points: int = MAX_POINTS,
    *,
    sparklines: bool = False,
) -> ReportAnswer:
    """Answer every panel. An open time range ends now, and has the length that each dashboard opens with.

    With `sparklines`, a tile also gets its figure over time, which only a page shows.
    """
    since, until = job_filter.times.since, job_filter.times.until or int(time.time()) + 1
    TimeRange(since, until).checked()
    archive = _sharing_searches(archive)
    readers: dict[int, PanelReader] = {}
    answers = []
    for dashboard in dashboards:
        start = max(until - dashboard.span, 0) if since is None else since
        if since is None and dashboard.reads_ledger:
            start = max(Period("day", archive.config.time_zone).start(start), 0)
        reader = readers.setdefault(start, PanelReader(archive, start, until, job_filter.names, points))
        panels = reader.answers(dashboard.panels)
        if sparklines:
            sampler = PanelReader(archive, start, until, job_filter.names, SPARKLINE_POINTS, samples=True)
            _add_sparklines(sampler, panels)
        answers.append(DashboardAnswer(dashboard, start, until, panels, reader.left_out(dashboard)))
    return ReportAnswer(job_filter.names, answers)


def with_problems(archive: Archive, report: ReportAnswer, job_filter: Filter) -> ReportAnswer:
    """Return the report with the problems that head each of its dashboards."""
    archive = _sharing_searches(archive)
    names, now = (answer.dashboard.name for answer in report.dashboards), int(time.time())
    return replace(report, problems={name: heading_of(archive, name, job_filter, now) for name in names})
