"""What the saved objects of both products have in common: their queries, and how they get a gauge right.

Neither can count passes outside the dashboard's filters or a chart's split, as `answers` does. So:

- The latest state is the top value of the passes' time, with that time shown.
- A mean is a sum over the count of distinct times. The rows that close passes are let in, so that without a filter
  a pass counts even when the panel has no row in it.
- A split whose keys come and go would be overstated by that, so it sums time-weighted twins, per second of the bucket.
"""

from typing import Any

from archiver.dashboards.model import TIME, Aggregate, Is, Panel, Value, kql
from archiver.records.snapshots.common import PASS, WEIGHT_SUFFIX

Json = dict[str, Any]

# Weights are exact in a bucket that is a multiple of the time between passes. Every wider bucket is a multiple of this.
WEIGHTED_BUCKET = "30m"
INNER_KEYS = 10
_ANSWERED_PASSES = kql((Is("Level", (PASS,)), Is("SourcesAnswered", (0,), negated=True)))


def is_weighted(panel: Panel) -> bool:
    return bool(panel.by) and not panel.rows.dense and panel.is_mean(panel.values[0])


def lets_passes_in(panel: Panel) -> bool:
    can_be_absent = not panel.rows.dense or bool(panel.rows.where)
    return can_be_absent and (panel.is_latest or (not panel.by and any(map(panel.is_mean, panel.values))))


def query(conditions: tuple[Is, ...] = (), *, with_passes: bool = False) -> Json:
    text = f"({kql(conditions)}) or ({_ANSWERED_PASSES})" if with_passes else kql(conditions)
    return {"query": text, "language": "kuery"}


def panel_query(panel: Panel) -> Json:
    return query(panel.rows.conditions, with_passes=lets_passes_in(panel))


def shows_missing(panel: Panel, position: int) -> bool:
    """Whether documents without that key get a row. The rows that close passes must not."""
    is_text = panel.rows.type_of(panel.by[position].field) == "keyword"
    return is_text and not (position == 0 and lets_passes_in(panel))


def fraction(panel: Panel, value: Value) -> tuple[Aggregate, Aggregate | None]:
    """What is aggregated, and what that is divided by. A weighted sum is still to be divided by the bucket's length."""
    if is_weighted(panel):
        return Aggregate("sum", value.of.field + WEIGHT_SUFFIX), None
    return value.of, Aggregate("cardinality", TIME) if panel.is_mean(value) else value.per


def scaling(value: Value) -> tuple[str, str]:
    """An operator and a number with no exponent."""
    return ("*", f"{value.factor:.12g}") if value.factor > 1 else ("/", f"{1 / value.factor:.12g}")
