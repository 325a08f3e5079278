"""The model of a panel and of a dashboard. A panel that cannot be drawn is refused on declaration."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from archiver.core.times import DAY
from archiver.questions.measures import (
    CORE_HOURS,
    JOBS,
    Aggregate,
    Condition,
    Is,
    Metric,
    Unit,
    check_fields,
    measure,
    unit_of,
)
from archiver.questions.totals import left_out_classes
from archiver.records.kinds import GAUGE_KINDS, JOB_KINDS, KINDS, KINDS_IN_PASSES
from archiver.records.ledger import LEDGER
from archiver.records.snapshots.model import PASS
from archiver.store.query import FILTER_FIELDS, TIME, Json, any_of
from archiver.store.search import RUNS

PASS_TIME = "@timestamp.keyword"
# By field, the dashboard that opens when one of the field's values is clicked.
DASHBOARD_OF_FIELD = {"Site": "site", "UserId": "user", "Task": "task", "ScheddName": "schedds"}
FILTER_GROUP_FIELDS = {key: fields[0] for key, fields in FILTER_FIELDS.items()}
GRID_COLUMNS, AGE_SIGN_WIDTH = 48, 15


def of_whole_jobs(value: Metric) -> Metric:
    """Label hours, or a ratio of hours, that are summed over the jobs that ended in the time range.

    The plain labels belong to the ledger, which has the hours that fall within the time range.
    """
    return value.labelled(f"Whole-job {in_a_sentence(value.label)}")


def in_a_sentence(label: str) -> str:
    return label if label[1].isupper() else label[0].lower() + label[1:]


@dataclass(frozen=True)
class Positive(Is):
    """The condition that `field`, or else `or_field`, is above 0."""

    or_field: str = ""

    @property
    def fields(self) -> list[str]:
        return list(filter(None, (self.field, self.or_field)))

    @property
    def kql(self) -> str:
        return f"({' or '.join(f'{name} > 0' for name in self.fields)})"

    @property
    def query(self) -> Json:
        return any_of(*({"range": {name: {"gt": 0}}} for name in self.fields))


class Column(NamedTuple):
    """A field that rows are split by, or that a list shows."""

    field: str
    label: str

    @property
    def key(self) -> str:
        return self.field

    @property
    def unit(self) -> Unit:
        return unit_of(self.field)


@dataclass(frozen=True)
class PanelSource:
    """Which documents a panel reads. `source` says what writes the documents."""

    kind: str
    source: str
    level: str | None = None
    level_filters: tuple[str, ...] = tuple(FILTER_GROUP_FIELDS)  # for a level that fills only some of its kind's fields
    where: tuple[Condition, ...] = ()
    has_zero_rows: bool = False  # every key has a row in every pass, even at zero
    many_sites: bool = False  # a row counts at each of several sites, so sites do not add up
    is_total: bool = False  # of jobs or attempts, so only the documents that totals count are read
    of_runs: bool = False  # the attempts are read with the jobs
    count_mirrors: bool = False
    is_trouble: bool = False  # so it is good news if there are none
    rolls_up: str = ""  # for trends, the kind of snapshot that these rows are of

    def only(self, *conditions: Condition, source: str = "") -> "PanelSource":
        return replace(self, where=self.where + conditions, source=f"{self.source} {source}".strip())

    def in_trouble(self, *conditions: Condition, source: str = "") -> "PanelSource":
        return replace(self.only(*conditions, source=source), is_trouble=True)

    @property
    def searched_kind(self) -> str:
        return RUNS if self.of_runs else self.kind

    @property
    def is_ledger(self) -> bool:
        return self.kind == LEDGER

    @property
    def filters(self) -> list[str]:
        """The keys of the filter that these documents have a field for."""
        return [key for key in self.level_filters if FILTER_GROUP_FIELDS[key] in KINDS[self.kind].fields]

    @property
    def conditions(self) -> tuple[Condition, ...]:
        level = (Is("Level", (self.level,)),) if self.level else ()
        counted = (replace(left_out_classes(self.count_mirrors), negated=True),) if self.is_total else ()
        return level + self.where + counted

    def type_of(self, field: str) -> str:
        """Return the field's type in the mapping."""
        return str(KINDS[self.kind].fields[field].mapping["type"])


class PanelType(StrEnum):
    TILE = "tile"
    LINES = "lines"
    STACK = "stack"
    BARS = "bars"
    TABLE = "table"
    LIST = "list"


@dataclass(frozen=True)
class Panel:
    """A tile, chart or table of `values`, split `by` columns whose keys are ranked by `rank` or the first value.

    Keys are ranked by the aggregate `of`, so a ratio is ranked by its numerator. Keys past `size` are added up.
    A tile's second value is the scale of its first, as in "158 of 202 cores".

    A sum over snapshots is never taken across passes. On a time axis it is the mean of each bucket's passes.
    Other panels read the latest pass, unless `whole_range` is set, which allows no sum.
    """

    type: PanelType
    title: str
    rows: PanelSource
    values: tuple[Metric, ...] = ()
    by: tuple[Column, ...] = ()
    size: int = 10
    width: int = GRID_COLUMNS // 2
    help: str = ""
    unit: str = ""  # of the value axis, when the values share a unit that their labels do not give
    whole_range: bool = False
    is_context: bool = False  # for comparison with filtered panels, so Lens ignores the filters
    rank: Metric | None = None
    window: int = 0  # seconds before the end of the time range that the panel covers, in place of the range
    given_name: str = ""  # for a panel that was released under another title
    link: str = ""  # in a saved object, the URL that each key leads to, with `{name}` for the key

    def __post_init__(self) -> None:
        check_fields(f"the panel {self.title!r}, on {self.rows.kind},", self.fields, [self.rows.kind])
        if self.whole_range and any(value.of.operation == "sum" for value in self.values):
            self._refuse("would add up successive snapshots")
        if self.by and self.values and self.ranking.where:
            self._refuse("cannot be ranked by a value with a condition")
        if self.over_time and self.by and len(self.by) + len(self.values) > 2:
            self._refuse("can have either one split or several values")
        # OpenSearch Dashboards cannot draw the rest.
        if self.is_latest and not self.is_plain:
            self._refuse("can compute values only over a time range")
        if len(self.by) > 1 and not self.is_plain:
            self._refuse("can compute values only under one key")
        has_percentile_or_last = any(value.of.operation in ("percentile", "last") for value in self.values)
        if has_percentile_or_last and (self.over_time or not self.is_plain):
            self._refuse("can have percentiles and last values only beside plain values, off a time axis")

    def _refuse(self, fault: str) -> None:
        raise ValueError(f"the panel {self.title!r} {fault}")

    def counting(self, count_mirrors: bool) -> "Panel":
        """Return the panel under a site's setting of `records.count_mirrors`."""
        return replace(self, rows=replace(self.rows, count_mirrors=count_mirrors)) if self.rows.is_total else self

    def is_unknown_at_a_site(self, value: Metric) -> bool:
        """Whether the value counts jobs that wait, in rows that give only running jobs a site."""
        return self.rows.level == "group" and value.of.field.startswith(("Idle", "Held", "Unmaterialized"))

    def at_a_site(self) -> "Panel":
        """Return the panel without the values that a site filter would turn into false zeros."""
        return replace(self, values=tuple(value for value in self.values if not self.is_unknown_at_a_site(value)))

    def naming_users_by(self, field: str) -> "Panel":
        """Return the panel with this field in place of `UserId`, which the catalogue and Kibana use."""
        return replace(self, by=tuple(key._replace(field=field) if key.field == "UserId" else key for key in self.by))

    @property
    def fields(self) -> list[str]:
        columns: list[Column | Condition] = [*self.by, *self.rows.conditions]
        measures = [*self.values, *filter(None, [self.rank])]
        return [column.field for column in columns] + [field for value in measures for field in value.fields]

    @property
    def name(self) -> str:
        return self.given_name or re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")

    @property
    def ranking(self) -> Metric:
        return self.rank or self.values[0]

    def is_amount(self, key: Column) -> bool:
        """Whether the key is a size, such as a slot's memory, and no name or code."""
        return self.rows.type_of(key.field) == "double"

    def ranking_of(self, key: Column) -> Aggregate:
        """What a saved object ranks this column's keys by. In a table of the largest things, a size ranks itself."""
        ranking = self.ranking.of
        return Aggregate("max", key.field) if ranking.operation == "max" and self.is_amount(key) else ranking

    @property
    def ignores_filters(self) -> bool:
        """Whether a saved object is to ignore the dashboard's filters, where its type can."""
        return self.is_context or not self.rows.filters

    @property
    def over_time(self) -> bool:
        return self.type in (PanelType.LINES, PanelType.STACK)

    @property
    def is_plain(self) -> bool:
        return all(value.is_plain for value in self.values)

    @property
    def is_latest(self) -> bool:
        return self.rows.kind in GAUGE_KINDS and not self.over_time and not self.whole_range

    def is_mean(self, value: Metric) -> bool:
        """Whether the value is a total of one pass, to be averaged over the passes in a bucket."""
        return self.rows.kind in KINDS_IN_PASSES and self.over_time and value.of.operation == "sum" and not value.per

    @property
    def axis_label(self) -> str:
        return self.unit or self.values[0].label

    @property
    def site_caveat(self) -> str:
        if self.rows.many_sites:
            return "Under a site filter, this leaves out the jobs that name no site."
        if any(map(self.is_unknown_at_a_site, self.values)):
            return "A site filter keeps only running jobs here, since idle and held jobs are at no site."
        return ""

    def description(self, *, ignores_filters: bool = False) -> str:
        """The panel's description in Kibana, where a filter on a field that the documents lack empties the panel."""
        lacking = [name for name in FILTER_GROUP_FIELDS if name not in self.rows.filters]
        parts = [
            self.help,
            "It is empty when all is well." if self.rows.is_trouble and self.by else "",
            "From the latest snapshot, whatever the time range." if self.is_latest else "",
            "Counts the days whose noon is in the time range." if self.rows.is_ledger else "",
            self.rows.source,
            f"Empty or 0 under a filter on {' or '.join(lacking)}." if lacking and not ignores_filters else "",
            "It ignores the dashboard's filters." if ignores_filters else "",
            self.site_caveat,
        ]
        return " ".join(filter(None, parts))


def latest_snapshot(passes: PanelSource) -> Panel:
    """Return a table of when the latest pass was taken, with the sources that it lacks."""
    missing = replace(measure("Missing", "max", "SourcesMissing"), trouble=1)
    values, by = (measure("Taken", "max", TIME), missing), (Column("Missing", "Not read"),)
    return Panel(PanelType.TABLE, "Latest snapshot", passes, values, by, size=25, rank=missing)


def _with_named_outcomes(panel: Panel) -> Panel:
    """Give a stack of outcomes one value for each outcome. Kibana lets a value have a fixed colour, but not a key."""
    if panel.type is not PanelType.STACK or [key.field for key in panel.by] != ["Outcome"]:
        return panel
    if panel.rows.kind not in JOB_KINDS:
        return panel
    outcomes = JOB_KINDS[panel.rows.kind].outcomes
    values = tuple(
        replace(panel.values[0], label=name, given_key=name, where=(Is("Outcome", (name,)),)) for name in outcomes
    )
    return replace(panel, by=(), values=values, unit=panel.axis_label)


@dataclass(frozen=True)
class Dashboard:
    name: str
    title: str
    question: str
    panels: tuple[Panel, ...]
    span: int = DAY  # of the time range that the dashboard opens with
    controls: tuple[Column, ...] = ()  # fields that Kibana offers as filters, besides the keys of `FILTER_FIELDS`
    saved_first: tuple[Panel, ...] = ()  # panels for what only Kibana would not otherwise say, above the others
    saved_only: tuple[Panel, ...] = ()  # and below them
    filter_hint: str = ""  # which filter to set, for a reader who has set none

    @property
    def description(self) -> str:
        return f"{self.question} {self.filter_hint}".strip()

    @property
    def reads_ledger(self) -> bool:
        """Whether the dashboard has totals of a period, and so opens on whole days."""
        return any(panel.rows.is_ledger for panel in self.panels)

    @property
    def totalled_jobs(self) -> PanelSource | None:
        """The jobs that the dashboard's totals are about, before any are left out. None without such a total."""
        sources = (panel.rows for panel in self.panels)
        totals = [rows for rows in sources if rows.is_ledger or (rows.is_total and rows.searched_kind == "jobs")]
        if not totals:
            return None
        shared = tuple(test for test in totals[0].where if all(test in rows.where for rows in totals))
        return replace(totals[0], kind="jobs", where=shared, is_total=False)

    @property
    def age_sign(self) -> Panel | None:
        """The small panel that says when the dashboard's present state was sampled, and what that sample lacks."""
        latest = Counter(panel.rows.kind for panel in self.panels if panel.is_latest and panel.rows.level != PASS)
        if not latest:
            return None
        passes = PanelSource(latest.most_common(1)[0][0], "Fed by condor-archiver run --pool.", PASS, ())
        return replace(latest_snapshot(passes), title="Age of the data", width=AGE_SIGN_WIDTH)

    def as_saved(self, count_mirrors: bool) -> "Dashboard":
        """Return the dashboard for Kibana, with panels for what `report` says in notes and warnings."""
        panels = [_with_named_outcomes(panel.counting(count_mirrors)) for panel in self.panels]
        if jobs := self.totalled_jobs:
            left_out, by = jobs.only(left_out_classes(count_mirrors)), (Column("UsageClass", "Why"),)
            why = "no_slot: the schedd ran it. mirror: it repeats another job's usage."
            values = JOBS, of_whole_jobs(CORE_HOURS)
            table = Panel(PanelType.TABLE, "Left out of the totals", left_out, values, by, help=why)
            panels.append(replace(table, width=GRID_COLUMNS))
        return replace(self, panels=(*filter(None, [self.age_sign]), *self.saved_first, *panels, *self.saved_only))
