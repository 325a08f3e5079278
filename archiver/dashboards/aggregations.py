"""A panel's conditions, keys and values in the query language, and its values read back from a bucket."""

from archiver.dashboards.model import TIME, Aggregate, Is, Key, Panel, Value
from archiver.store.searches import Json
from archiver.text import iso_time

Cell = str | float | None

NO_VALUE = "(none)"
_NO_NUMBER = -(2**53)
# Each index sends this many keys for its share of a ranking. On a time axis, each key carries many buckets.
_KEYS_AN_INDEX, _SERIES_AN_INDEX = 2000, 200


def clause(condition: Is) -> Json:
    field, values = condition.field, list(condition.values)
    test = {"terms": {field: values}} if values else {"exists": {"field": field}}
    return {"bool": {"must_not": test}} if condition.negated else test


def _aggregation(aggregate: Aggregate) -> Json:
    operation, field = aggregate.operation, aggregate.field
    if operation == "count":
        return {"value_count": {"field": TIME}}
    if operation == "percentile":
        return {"percentiles": {"field": field, "percents": [aggregate.percent], "keyed": False}}
    if operation == "last":
        return {"top_hits": {"size": 1, "sort": [{TIME: "desc"}], "_source": [field]}}
    # `stats` also says how many values there were, which tells a sum of nothing from a sum of zeros.
    return {"cardinality" if operation == "cardinality" else "stats": {"field": field}}


def value_aggregations(panel: Panel) -> Json:
    aggregations = {}
    for position, value in enumerate(panel.values):
        parts = {"of": _aggregation(value.of)} | ({"per": _aggregation(value.per)} if value.per else {})
        conditions = value.where + ((Is(value.of.field),) if value.of.operation == "last" else ())
        aggregations[f"v{position}"] = {"filter": {"bool": {"filter": list(map(clause, conditions))}}, "aggs": parts}
    return aggregations


def split(panel: Panel, key: Key, size: int, inner: Json, only: list[str] | None = None) -> Json:
    """The `size` keys that rank highest by the panel's first value, or just those in `only`."""
    first = panel.values[0].of
    terms = {
        "field": key.field,
        "size": size,
        "shard_size": _SERIES_AN_INDEX if panel.over_time else _KEYS_AN_INDEX,
        "missing": NO_VALUE if panel.rows.type_of(key.field) == "keyword" else _NO_NUMBER,
        "order": [{"rank" if first.field else "_count": "desc"}, {"_key": "asc"}],
    }
    rank = {"rank": {first.operation: {"field": first.field}}} if first.field else {}
    return {"keys": {"terms": terms | ({"include": only} if only else {}), "aggs": inner | rank}}


def key_of(bucket: Json) -> Cell:
    key = bucket["key"]
    return None if key in (NO_VALUE, _NO_NUMBER) else tidy(key)


def tidy(cell: Cell) -> Cell:
    """Whole numbers without a fraction, and others without the noise of their last digits."""
    if not isinstance(cell, float):
        return cell
    cell = float(f"{cell:.12g}")
    return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell


def _read(aggregate: Aggregate, part: Json, documents: int) -> float | None:
    operation = aggregate.operation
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


def number_in(bucket: Json, position: int, value: Value) -> float | None:
    """None where it is not known: no document has the field, or there is nothing to divide by."""
    found = bucket[f"v{position}"]
    number = _read(value.of, found["of"], found["doc_count"])
    divisor = _read(value.per, found["per"], found["doc_count"]) if value.per else 1
    return None if number is None or not divisor else number * value.factor / divisor


def cells_in(bucket: Json, panel: Panel) -> list[Cell]:
    cells: list[Cell] = []
    for position, value in enumerate(panel.values):
        number = number_in(bucket, position, value)
        is_date = value.of.operation in ("min", "max") and panel.rows.type_of(value.of.field) == "date"
        cells.append(iso_time(number / 1000) if is_date and number is not None else tidy(number))
    return cells
