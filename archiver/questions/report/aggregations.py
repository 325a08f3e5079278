"""A panel's values in the query language, and its values read back from a bucket."""

from collections.abc import Sequence

from archiver.core.times import iso_time
from archiver.questions.answer import Cell
from archiver.questions.conditions import Is, query_of
from archiver.questions.report.panel import Aggregate, Metric, Panel
from archiver.store.query import NEWEST_FIRST, TIME, Json

NO_VALUE = "(none)"


def _aggregation(aggregate: Aggregate) -> Json:
    operation, field = aggregate.operation, aggregate.field
    if operation == "count":
        return {"value_count": {"field": TIME}}
    if operation == "percentile":
        return {"percentiles": {"field": field, "percents": [aggregate.percent], "keyed": False}}
    if operation == "last":
        return {"top_hits": {"size": 1, "sort": NEWEST_FIRST, "_source": [field]}}
    # `stats` also says how many values there were, which tells a sum of nothing from a sum of zeros.
    return {"cardinality" if operation == "cardinality" else "stats": {"field": field}}


def value_aggregations(values: Sequence[Metric]) -> Json:
    aggregations = {}
    for position, value in enumerate(values):
        parts = {}
        for name, part in zip(("of", "per"), value.parts, strict=False):
            parts[name] = _aggregation(part)
            if part.older:
                stats = {"stats": {"stats": {"field": part.older}}}
                parts[f"{name}_older"] = {"filter": query_of(part.older_where), "aggs": stats}
        conditions = value.where + ((Is(value.of.field),) if value.of.operation == "last" else ())
        aggregations[f"v{position}"] = {"filter": query_of(conditions), "aggs": parts}
    return aggregations


def round_cell(cell: Cell) -> Cell:
    """Whole numbers without a fraction, and others without the noise of their last digits."""
    if not isinstance(cell, float):
        return cell
    cell = float(f"{cell:.12g}")
    return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell


def _merged(*stats: Json) -> Json:
    """The `stats` of several sets of documents together."""
    filled = [each for each in stats if each["count"]]
    if not filled:
        return stats[0]
    count, total = (sum(each[name] for each in filled) for name in ("count", "sum"))
    ends = {"min": min(each["min"] for each in filled), "max": max(each["max"] for each in filled)}
    return {"count": count, "sum": total, "avg": total / count, **ends}


def _read(aggregate: Aggregate, bucket: Json, name: str) -> float | None:
    operation, documents = aggregate.operation, bucket["doc_count"]
    part = _merged(bucket[name], bucket[f"{name}_older"]["stats"]) if aggregate.older else bucket[name]
    found: float | None
    if operation == "percentile":
        found = part["values"][0]["value"] if documents else None
    elif operation == "last":
        found = next((hit["_source"][aggregate.field] for hit in part["hits"]["hits"]), None)
    elif operation in ("count", "cardinality"):
        found = part["value"]
    else:
        found = None if documents and not part["count"] else part[operation]
    return found if isinstance(found, int | float) else None


def number_in(bucket: Json, position: int, value: Metric) -> float | None:
    """A value in a bucket. None where it is not known: no document has the field, or there is nothing to divide by."""
    found = bucket[f"v{position}"]
    number = _read(value.of, found, "of")
    divisor = _read(value.per, found, "per") if value.per else 1
    return None if number is None or not divisor else number * value.factor / divisor


def cells_in(bucket: Json, panel: Panel) -> list[Cell]:
    cells: list[Cell] = []
    for position, value in enumerate(panel.values):
        number = number_in(bucket, position, value)
        is_date = value.of.operation in ("min", "max") and panel.rows.type_of(value.of.field) == "date"
        cells.append(iso_time(number / 1000) if is_date and number is not None else round_cell(number))
    return cells
