"""What a visualisation of OpenSearch Dashboards shows, whether of aggregations or of TSVB."""

import json
import re

from tests.dashboards.upstream import aggregations
from tests.dashboards.upstream.view import Series, Shown, interval_near, seconds_in

_TSVB_BAR_TARGET = 100
_SORTABLE = ("count", "sum", "avg", "min", "max", "cardinality")


def _metric(view, agg):
    params = agg["params"]
    if agg["type"] == "median":
        return aggregations.metric(view, "percentiles", params["field"], 50)
    return aggregations.metric(
        view, agg["type"], params.get("field"), params.get("percents", [params.get("sortField")])[0]
    )


def _label(agg):
    params = agg["params"]
    return (f"{params['percents'][0]}th percentile of " if "percents" in params else "") + params["customLabel"]


def show_aggregations(aggs, view, state, query):
    metrics = {agg["id"]: _metric(view, agg) for agg in aggs if agg["schema"] == "metric"}
    labels = {agg["id"]: _label(agg) for agg in aggs}
    buckets = []
    for params in (agg["params"] for agg in aggs if agg["schema"] != "metric"):
        rank = _metric(view, params["orderAgg"]) if "orderAgg" in params else metrics.get(params["orderBy"], "_key")
        options = {
            "other": params["otherBucket"],
            "missing": params["missingBucket"],
            **json.loads(params.get("json", "{}")),
        }
        buckets.append(aggregations.terms(view, params["field"], params["size"], params["order"], rank, **options))
    rows = aggregations.tabulate(view, state, [*state.filters, view.kql(query)], buckets, metrics)
    return Shown([(keys, {labels[name]: value for name, value in found.items()}) for keys, found in rows])


def _plain_metrics(view, series, where=None):
    plain = [each for each in series["metrics"] if "script" not in each]
    return {each["id"]: aggregations.metric(view, each["type"], each.get("field"), where=where) for each in plain}


def _drawn_value(series, found, *, is_empty=False, **known):
    """The last metric's value. Scripts are worked out here, since the test build of Elasticsearch has no Painless."""
    last = series["metrics"][-1]
    if "script" not in last:
        return found[last["id"]]
    params = {each["name"]: found[each["field"]] for each in last["variables"]}
    # A calculation is a `bucket_script`, whose gap policy by default skips a bucket without documents.
    if last["type"] == "calculation" and last.get("gap_policy") == "insert_zeros":
        params, is_empty = {name: value or 0 for name, value in params.items()}, False
    if last["type"] == "calculation":
        known.pop("_index", None)
    if None in params.values() or (is_empty and last["type"] == "calculation"):
        return None
    script = re.sub(r"(.*) \? (.*) : null", r"\2 if \1 else None", last["script"]).replace("params.", "")
    try:
        return eval(script, params | known)
    except ZeroDivisionError:
        return None


def _split(view, series):
    if series["split_mode"] != "terms":
        return []
    rank = _plain_metrics(view, series).get(series["terms_order_by"]) or aggregations.metric(view, "count")
    return [aggregations.terms(view, series["terms_field"], int(series["terms_size"]), series["terms_direction"], rank)]


def _pivot(view, params, sort):
    """Without a sort in the saved UI state, the keys with the most documents come first."""
    rank, direction = aggregations.metric(view, "count"), "desc"
    if sort:
        series = next(each for each in params["series"] if each["id"] == sort["column"])
        last, direction = series["metrics"][-1], sort["order"]
        rank = _plain_metrics(view, series)[last["id"]] if last["type"] in _SORTABLE else "_key"
    return aggregations.terms(view, params["pivot_id"], int(params["pivot_rows"]), direction, rank)


def show_tsvb(params, ui_state, view, state):
    shown = Shown(ignores_filters=bool(params.get("ignore_global_filter")))
    clauses = [*(() if shown.ignores_filters else state.filters), view.kql(params["filter"])]
    visible = [each for each in params["series"] if not each.get("hidden")]
    wheres = [view.kql(each["filter"]) if "filter" in each else {"match_all": {}} for each in visible]
    if params["type"] == "timeseries":
        step = max(seconds_in(params["interval"].removeprefix(">=")), interval_near(_TSVB_BAR_TARGET, state))
        first = state.since // step * step
        shown.starts = range(first, state.until - step * params["drop_last_bucket"] + 1, step)
        for series, where in zip(visible, wheres, strict=True):
            shown.series |= _lines(view, state, [*clauses, where], series, shown.starts)
        return shown
    assert params["time_range_mode"] == "entire_time_range"
    rows = {}
    for series, where in zip(visible, wheres, strict=True):
        if params["type"] == "table":  # one search, in which each series has its filter inside the row
            metrics = {
                name: each
                for pair in zip(visible, wheres, strict=True)
                for name, each in _plain_metrics(view, *pair).items()
            }
            found = aggregations.tabulate(
                view, state, clauses, [_pivot(view, params, ui_state.get("table", {}).get("sort"))], metrics
            )
        else:
            found = aggregations.tabulate(
                view, state, [*clauses, where], _split(view, series), _plain_metrics(view, series)
            )
        for keys, values in found:
            rows.setdefault(tuple(keys.items()), {})[series["label"]] = _drawn_value(series, values)
    shown.rows = [(dict(keys), values) for keys, values in rows.items()]
    return shown


def _lines(view, state, clauses, series, starts):
    if series["metrics"][-1]["type"] == "math" and series["split_mode"] != "everything":
        return {}  # in releases 3.5 to 3.7 the browser does the math, and does not find the parts of a split
    metrics, lines = _plain_metrics(view, series), {}
    buckets = [*_split(view, series), aggregations.date_histogram(view, view.time_field, starts.step, state.zone)]
    nothing = {name: aggregations.value_of(each, None) for name, each in metrics.items()}
    empty = _drawn_value(series, nothing, is_empty=True, _interval=starts.step * 1000, _index=1)
    for keys, found in aggregations.tabulate(view, state, clauses, buckets, metrics):
        start = keys.pop("time") // 1000
        value = _drawn_value(series, found, _interval=starts.step * 1000, _index=(start - starts.start) // starts.step)
        lines.setdefault(next(iter(keys.values()), series["label"]), Series(empty=empty)).points[start] = value
    return lines
