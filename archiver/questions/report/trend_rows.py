"""Selects rows of the trends, and turns a chart of snapshots into the same chart of trends."""

from collections.abc import Collection
from dataclasses import replace

from archiver.questions.conditions import Is
from archiver.questions.report.panel import FILTER_GROUP_FIELDS, Panel, Selection
from archiver.records.snapshots.trends import LEVEL_OF_KEY, ROLL_UPS, TRENDS

_SOURCE = "Fed by the hourly roll-up of snapshots: `run` with --pool."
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


def trend_rows(kind: str, level: str) -> Selection:
    filters = tuple(name for name, field in FILTER_GROUP_FIELDS.items() if field in _keys(kind, level))
    return Selection(TRENDS, _SOURCE, level, filters, (Is("Kind", (kind,)),), rolls_up=kind)


def from_trends(panel: Panel, filters: Collection[str], sites: Collection[str]) -> Panel | None:
    """Return the same chart on the trends. None if they lack one of its fields, or of the filters that apply to it."""
    kind, level = panel.rows.kind, _SAME_SUMS.get((panel.rows.kind, panel.rows.level or ""))
    if level is None or any(part.operation != "sum" for value in panel.values for part in value.parts):
        return None
    keys, rows, unranked = _keys(kind, level), trend_rows(kind, level), replace(panel, rank=None)
    fields = {"Level", *keys, *ROLL_UPS[kind].gauges, *(("Tier", "Country") if "Site" in keys else ())}
    if not fields.issuperset(unranked.fields) or not set(filters).issubset(rows.filters):
        return None
    if panel.rows.many_sites and len(sites) != 1:  # a job that may run at two of them would count twice
        return None
    return replace(unranked, rows=rows.only(*panel.rows.where))
