"""The words that panels are described in."""

import json
import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, NamedTuple

from archiver.records.fields import field_types
from archiver.records.kinds import KINDS
from archiver.records.snapshots import GAUGE_KINDS

TIME = "@timestamp"
PASS_TIME = "@timestamp.keyword"  # Lens cannot pick the top value of a date
FILTERS = {"site": "Site", "user": "UserName", "task": "Task", "schedd": "ScheddName"}
GRID_COLUMNS = 48
DAY = 86400

Operation = Literal["count", "sum", "avg", "min", "max", "cardinality", "percentile", "last"]


class Is(NamedTuple):
    """The field has one of the values; with none given, any value."""

    field: str
    values: tuple[str | int | bool, ...] = ()
    negated: bool = False

    @property
    def kql(self) -> str:
        choices = " or ".join(map(json.dumps, self.values)) or "*"
        return f"{'not ' * self.negated}{self.field}: {f'({choices})' if len(self.values) > 1 else choices}"


def kql(conditions: tuple[Is, ...]) -> str:
    return " and ".join(condition.kql for condition in conditions)


class Aggregate(NamedTuple):
    operation: Operation
    field: str = ""
    percent: int = 0


@dataclass(frozen=True)
class Value:
    """A number for each row or point: `factor` times `of`, over `per`. Only documents that meet `where` count."""

    label: str
    of: Aggregate
    per: Aggregate | None = None
    factor: float = 1
    where: tuple[Is, ...] = ()

    @property
    def is_plain(self) -> bool:
        return self.per is None and self.factor == 1 and not self.where


class Key(NamedTuple):
    """A field that rows are split by, or that a list shows."""

    field: str
    label: str


@dataclass(frozen=True)
class Rows:
    """Which documents a panel reads. `filters` are the keys of `FILTERS` that they can honour."""

    kind: str
    source: str
    level: str | None = None
    filters: tuple[str, ...] = tuple(FILTERS)
    where: tuple[Is, ...] = ()
    dense: bool = False  # every key has a row in every pass, even at zero
    many_sites: bool = False  # a row counts at each of several sites, so sites do not add up

    def only(self, *conditions: Is, source: str = "") -> "Rows":
        return replace(self, where=self.where + conditions, source=f"{self.source} {source}".strip())

    @property
    def conditions(self) -> tuple[Is, ...]:
        return ((Is("Level", (self.level,)),) if self.level else ()) + self.where

    def type_of(self, field: str) -> str:
        """The field's type in the mapping."""
        return str(field_types(KINDS[self.kind])[field].mapping["type"])


class Shape(StrEnum):
    TILE = "tile"
    LINES = "lines"
    STACK = "stack"
    BARS = "bars"
    TABLE = "table"
    LIST = "list"


@dataclass(frozen=True)
class Panel:
    """Over snapshots, a sum is never taken across passes.

    On a time axis it is the mean over each bucket's passes. In other shapes it is read from the latest pass, unless
    `whole_range` is set, which allows no sum. Keys are ranked by the first value.
    """

    shape: Shape
    title: str
    rows: Rows
    values: tuple[Value, ...] = ()
    by: tuple[Key, ...] = ()
    size: int = 10
    width: int = GRID_COLUMNS // 2
    help: str = ""
    unit: str = ""  # of the value axis, when the values share one that their labels do not give
    whole_range: bool = False
    is_context: bool = False  # for comparison with filtered panels, so Lens shows it whatever the filters

    def __post_init__(self) -> None:
        first = self.values[0] if self.values else None
        faults = {
            "would add up successive snapshots": self.whole_range and any(v.of.operation == "sum" for v in self.values),
            "cannot be ranked by a value with a condition": self.by and first and first.where,
            "can have either one split or several values": self.over_time
            and self.by
            and len(self.by + self.values) > 2,
            # What OpenSearch Dashboards cannot draw.
            "can compute values only over a time range": self.is_latest and not self.is_plain,
            "can compute values only under one key": len(self.by) > 1 and not self.is_plain,
            "can have percentiles and last values only beside plain values, off a time axis": (
                (self.over_time or not self.is_plain)
                and any(value.of.operation in ("percentile", "last") for value in self.values)
            ),
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(f"the panel {self.title!r} {fault}")

    @property
    def name(self) -> str:
        return re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")

    @property
    def over_time(self) -> bool:
        return self.shape in (Shape.LINES, Shape.STACK)

    @property
    def is_plain(self) -> bool:
        return all(value.is_plain for value in self.values)

    @property
    def is_latest(self) -> bool:
        return self.rows.kind in GAUGE_KINDS and not self.over_time and not self.whole_range

    def is_mean(self, value: Value) -> bool:
        """Whether the value is a total of one pass, to be averaged over the passes in a bucket."""
        return self.rows.kind in GAUGE_KINDS and self.over_time and value.of.operation == "sum" and not value.per

    @property
    def axis_label(self) -> str:
        return self.unit or self.values[0].label

    @property
    def site_caveat(self) -> str:
        if self.rows.many_sites:
            return "Under a site filter, jobs that name no site are left out: they are at the site (any)."
        if self.rows.level == "group" and any(value.of.field.startswith(("Idle", "Held")) for value in self.values):
            return "A site filter keeps only running jobs here, since idle and held jobs are at no site."
        return ""

    def description(self, *, ignores_filters: bool = False) -> str:
        """For Kibana, where a filter on a field that the documents lack empties the panel."""
        lacking = [name for name in FILTERS if name not in self.rows.filters]
        parts = [
            self.help,
            "From one snapshot, whose time is shown: the latest, or under a filter the latest that matches."
            if self.is_latest
            else "",
            self.rows.source,
            f"Empty under a filter on {' or '.join(lacking)}." if lacking and not ignores_filters else "",
            "It ignores the dashboard's filters." if ignores_filters else "",
            self.site_caveat,
        ]
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Dashboard:
    name: str
    title: str
    question: str
    panels: tuple[Panel, ...]
    span: int = DAY  # of the time range that it opens with
