"""What a Lens panel shows."""

import operator

from tests.dashboards.upstream import aggregations
from tests.dashboards.upstream.view import Series, Shown, interval_near, interval_within, seconds_in

_OPERATIONS = {"average": "avg", "unique_count": "cardinality", "percentile": "percentiles", "last_value": "top_hits"}
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
_BAR_TARGET, _MAX_BARS = 50, 1000


def _metric(view, column, *, filtered=True):
    params, operation = column.get("params", {}), column["operationType"]
    where = view.kql(column["filter"]) if filtered and "filter" in column else None
    option = params.get("percentile", params.get("sortField"))
    return aggregations.metric(view, _OPERATIONS.get(operation, operation), column["sourceField"], option, where)


def _bucket(view, column, columns, step, zone):
    params = column["params"]
    if column["operationType"] == "date_histogram":
        return aggregations.date_histogram(view, column["sourceField"], step, zone)
    if column["operationType"] == "filters":
        filters = [view.kql(each["input"]) for each in params["filters"]]
        return aggregations.Bucket(column["label"], {"filters": {"filters": filters}})
    if "orderAgg" in params:
        rank = _metric(view, params["orderAgg"], filtered=False)
    else:
        rank = _metric(view, columns[params["orderBy"]["columnId"]]) if "columnId" in params["orderBy"] else "_key"
    options = {"other": params["otherBucket"], "missing": params["otherBucket"] and params["missingBucket"]}
    options |= {"shard_size": 1000} if params.get("accuracyMode") else {}
    return aggregations.terms(view, column["sourceField"], params["size"], params["orderDirection"], rank, **options)


def _step(params, state):
    wanted = interval_near(_BAR_TARGET, state) if params["interval"] == "auto" else seconds_in(params["interval"])
    return max(wanted, interval_within(_MAX_BARS, state))


def _evaluate(node, columns, found, seconds):
    """A column's value. The text of a formula is never read: only the columns that it refers to are."""
    if isinstance(node, dict):
        values = [_evaluate(each, columns, found, seconds) for each in node["args"]]
        fails = None in values or (node["name"] == "divide" and not values[1])
        return None if fails else _ARITHMETIC[node["name"]](*values)
    if not isinstance(node, str):
        return node
    column = columns[node]
    if "references" not in column:
        return None if column["params"].get("emptyAsNull") and not found[node] else found[node]
    if column["operationType"] == "math":
        return _evaluate(column["params"]["tinymathAst"], columns, found, seconds)
    value = _evaluate(column["references"][0], columns, found, seconds)
    if column["operationType"] == "normalize_by_unit" and value is not None:
        return value * seconds_in(f"1{column['params']['unit']}") / seconds
    assert column["operationType"] in ("formula", "normalize_by_unit")
    return value


def _drawn_columns(visualization):
    if "metricAccessor" in visualization:
        return [visualization[key] for key in ("metricAccessor", "secondaryMetricAccessor") if key in visualization]
    if "layers" in visualization:
        return visualization["layers"][0]["accessors"]
    return [each["columnId"] for each in visualization["columns"]]


def show(attributes, view, state):
    saved = attributes["state"]
    [layer] = saved["datasourceStates"]["formBased"]["layers"].values()
    columns = {name: layer["columns"][name] for name in layer["columnOrder"]}
    shown = Shown(ignores_filters=bool(layer.get("ignoreGlobalFilters")))
    # The panel's own query is merged into the dashboard's before that is dropped.
    clauses = [] if shown.ignores_filters else [*state.filters, view.kql(saved["query"])]
    axis = next((each["params"] for each in columns.values() if each["operationType"] == "date_histogram"), None)
    step = _step(axis, state) if axis else None
    buckets = [_bucket(view, each, columns, step, state.zone) for each in columns.values() if each["isBucketed"]]
    plain = {name: each for name, each in columns.items() if not each["isBucketed"] and "references" not in each}
    metrics = {name: _metric(view, each) for name, each in plain.items()}
    drawn = [name for name in _drawn_columns(saved["visualization"]) if not columns[name]["isBucketed"]]
    rows = aggregations.tabulate(view, state, clauses, buckets, metrics)

    def values(found, seconds):
        return {columns[name]["label"]: _evaluate(name, columns, found, seconds) for name in drawn}

    if not axis:
        shown.rows = [(keys, values(found, state.until - state.since)) for keys, found in rows]
        return shown
    whole = range(-(-state.since // step) * step, state.until - step + 1, step)
    shown.starts = whole if axis["dropPartials"] else range(state.since // step * step, state.until, step)
    empty = values({name: aggregations.value_of(each, None) for name, each in metrics.items()}, step)
    is_bridged = (
        saved["visualization"]["fittingFunction"] != "None"
        and "line" in saved["visualization"]["layers"][0]["seriesType"]
    )
    for keys, found in rows:
        start = keys.pop("time") // 1000
        for label, value in values(found, min(start + step, state.until) - max(start, state.since)).items():
            series = Series(empty=empty[label] if axis["includeEmptyRows"] else None, is_bridged=is_bridged)
            shown.series.setdefault(next(iter(keys.values()), label), series).points[start] = value
    return shown
