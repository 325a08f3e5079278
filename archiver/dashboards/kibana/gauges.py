"""What the saved objects of both products have in common: queries, and the arithmetic of gauges.

Neither product can count passes outside the dashboard's filters or a chart's split, as `report` does. So:

- The present state is read through an alias that holds only the latest complete pass.
- A mean is the sum of the gauge times the seconds that each pass stands for, over the seconds of the bucket.
"""

from archiver.questions.measures import Aggregate, Condition, Metric, kql
from archiver.questions.report.panel import Panel
from archiver.records.kinds import KINDS_IN_PASSES
from archiver.records.ledger import LEDGER
from archiver.records.snapshots.model import weighted_fields
from archiver.store.query import TIME, Json

INNER_KEYS = 10
INTERVAL = Aggregate("avg", "Interval")
# Each wider bucket that either product picks is a multiple of these buckets.
_BUCKETS = {"10m": 600, "30m": 1800, "1h": 3600}


def shortest_bucket(interval: float) -> str:
    """Return the shortest bucket that holds a whole number of passes. Ten minutes also suits cron."""
    return next((name for name, seconds in _BUCKETS.items() if seconds % interval == 0), "1h")


def time_field(kind: str) -> str:
    """Return the field that time ranges and axes go by.

    A range includes its end, and is in the browser's zone. Either would add or drop a whole day that is dated midnight.
    """
    return "Noon" if kind == LEDGER else TIME


def is_of_gauges(panel: Panel) -> bool:
    return panel.rows.kind in KINDS_IN_PASSES


def query(conditions: tuple[Condition, ...] = ()) -> Json:
    return {"query": kql(conditions), "language": "kuery"}


def weighted(panel: Panel, value: Metric) -> tuple[Aggregate, Aggregate | None]:
    """Return the one or two aggregates whose product is a gauge's sum over time, in gauge seconds."""
    twin = weighted_fields(KINDS_IN_PASSES[panel.rows.kind]).get(value.of.field)
    return (Aggregate("sum", twin), None) if twin else (value.of, INTERVAL)


def scaling(value: Metric) -> tuple[str, str]:
    """Return the value's factor as an operator and a number, written without an exponent."""
    return ("*", f"{value.factor:.12g}") if value.factor > 1 else ("/", f"{1 / value.factor:.12g}")
