"""Decides when a chart is drawn from the trends, and turns a chart of snapshots into the same chart of trends."""

from collections.abc import Collection
from dataclasses import replace

from archiver.core.times import DAY, HOUR, TimeRange
from archiver.questions.measures import Is
from archiver.questions.report.panel import FILTER_GROUP_FIELDS, Panel, PanelSource
from archiver.records.snapshots.model import PASS
from archiver.records.snapshots.trends import LEVEL_OF_KEY, ROLL_UPS, TRENDS
from archiver.store.query import all_of, between, term
from archiver.store.search import Plan
from archiver.store.searches import plan_first_and_last_time

_LONG = 31 * DAY
_ROLL_UP_LAG = 3 * HOUR  # from the start of the last hour that is rolled up, at most
_SOURCE = "Fed by the hourly roll-up of snapshots: condor-archiver run --pool."
# For a kind and level of snapshot, the level of the trends that has the same sums.
_SAME_SUMS = {
    ("queue", "group"): "group",
    ("queue", "schedd"): "schedd",
    ("demand", "site"): "site",
    ("demand", "task"): "site",
    ("slots", "site"): "site",
    ("slots", "type"): "site",
    ("factories", "entry"): "site",
}


def _keys(kind: str, level: str) -> list[str]:
    return [key for key in ROLL_UPS[kind].keys if level in ("group", LEVEL_OF_KEY[key])]


def trend_rows(kind: str, level: str) -> PanelSource:
    filters = tuple(name for name, field in FILTER_GROUP_FIELDS.items() if field in _keys(kind, level))
    return PanelSource(TRENDS, _SOURCE, level, filters, (Is("Kind", (kind,)),), rolls_up=kind)


def from_trends(panel: Panel, filters: Collection[str], sites: Collection[str]) -> Panel | None:
    """Return the same chart on the trends. None if the trends lack a field that the chart or its filters need."""
    kind, level = panel.rows.kind, _SAME_SUMS.get((panel.rows.kind, panel.rows.level or ""))
    if level is None or any(part.operation != "sum" for value in panel.values for part in value.parts):
        return None
    keys, rows, unranked = _keys(kind, level), trend_rows(kind, level), replace(panel, rank=None)
    fields = {"Level", *keys, *ROLL_UPS[kind].gauges, *(("Tier", "Country") if "Site" in keys else ())}
    if not fields.issuperset(unranked.fields) or not set(filters).issubset(rows.filters):
        return None
    if panel.rows.many_sites and len(sites) != 1:  # a job that may run at two of the sites would count twice
        return None
    return replace(unranked, rows=rows.only(*panel.rows.where))


def plan_better_trends(kind: str, times: TimeRange) -> Plan[int | None]:
    """Find the end of the trends of a kind, if the trends serve the time range better than the snapshots do."""
    passes = all_of(term("Level", PASS), between(*times))
    if not (trends := (yield from plan_first_and_last_time(TRENDS, all_of(passes, term("Kind", kind))))):
        return None
    first_hour, last_hour = trends
    if not (snapshots := (yield from plan_first_and_last_time(kind, passes))):
        return last_hour + HOUR
    first_pass, last_pass = snapshots
    has_caught_up = first_hour <= first_pass + HOUR and last_hour + _ROLL_UP_LAG >= last_pass
    is_better = first_hour + HOUR <= first_pass or (has_caught_up and last_pass - first_pass > _LONG)
    return last_hour + HOUR if is_better else None
