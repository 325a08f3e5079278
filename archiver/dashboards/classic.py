"""A panel as the state of a visualisation for OpenSearch Dashboards: by aggregations, or by TSVB where it computes."""

from itertools import cycle

from archiver.dashboards import shared
from archiver.dashboards.model import PASS_TIME, TIME, Panel, Shape, Value
from archiver.dashboards.palette import COLOURS
from archiver.dashboards.shared import INNER_KEYS, WEIGHTED_BUCKET, Json, is_weighted, panel_query, query

# TSVB has no "other" series, so a stack needs every key to reach its total. It ranks a table's keys by documents.
_ALL_KEYS = 200
_SERIES_TYPES = {Shape.TILE: "metric", Shape.BARS: "top_n", Shape.TABLE: "table"}


def uses_tsvb(panel: Panel) -> bool:
    return panel.over_time or not panel.is_plain


def vis_state(panel: Panel, index_pattern: str) -> Json:
    if uses_tsvb(panel):
        return {"title": panel.title, "type": "metrics", "aggs": [], "params": _tsvb(panel, index_pattern)}
    kind, params = {Shape.TILE: _tile, Shape.BARS: _bars, Shape.TABLE: _table}[panel.shape](panel)
    return {"title": panel.title, "type": kind, "aggs": _aggs(panel), "params": params}


def _aggs(panel: Panel) -> list[Json]:
    aggs = [_metric(value) for value in panel.values]
    is_table = panel.shape is Shape.TABLE
    if panel.is_latest:
        aggs.append(_terms(PASS_TIME, "Snapshot", "bucket" if is_table else "group", size=1, orderBy="_key"))
    for position, key in enumerate(panel.by):
        size, missing = INNER_KEYS if position else panel.size, shared.shows_missing(panel, position)
        aggs.append(_terms(*key, "bucket" if is_table else "segment", size=size, orderBy="1", missingBucket=missing))
    return [{"id": str(number), "enabled": True, **agg} for number, agg in enumerate(aggs, 1)]


def _metric(value: Value) -> Json:
    kind: str = value.of.operation
    params: Json = {"customLabel": value.label} | ({"field": value.of.field} if value.of.field else {})
    if kind == "percentile":
        kind, params = "percentiles", params | {"percents": [value.of.percent]}
    elif kind == "last":
        kind, params = "top_hits", params | {"size": 1, "aggregate": "concat", "sortField": TIME, "sortOrder": "desc"}
    return {"type": kind, "schema": "metric", "params": params}


def _terms(field: str, label: str, schema: str, **params: object) -> Json:
    defaults = {"order": "desc", "otherBucket": False, "missingBucket": False, "missingBucketLabel": "(none)"}
    return {"type": "terms", "schema": schema, "params": {"field": field, "customLabel": label, **defaults, **params}}


def _tile(_: Panel) -> tuple[str, Json]:
    metric = {
        "percentageMode": False,
        "useRanges": False,
        "colorSchema": "Green to Red",
        "metricColorMode": "None",
        "colorsRange": [{"from": 0, "to": 10000}],
        "labels": {"show": True},
        "invertColors": False,
        "style": {"fontSize": 32, "bgFill": "#000", "bgColor": False, "labelColor": False, "subText": ""},
    }
    return "metric", {"type": "metric", "addTooltip": True, "addLegend": False, "metric": metric}


def _table(_: Panel) -> tuple[str, Json]:
    switches = dict.fromkeys(("showPartialRows", "showMetricsAtAllLevels", "showTotal"), False)
    return "table", {"perPage": 10, **switches, "totalFunc": "sum", "percentageCol": ""}


def _bars(panel: Panel) -> tuple[str, Json]:
    axis = {"show": True, "style": {}, "labels": {"show": True, "rotate": 0, "filter": False, "truncate": 200}}
    category = {"id": "CategoryAxis-1", "type": "category", "position": "left", "scale": {"type": "linear"}}
    value_axis = {"id": "ValueAxis-1", "name": "LeftAxis-1", "type": "value", "position": "bottom"}
    series = {"show": True, "type": "histogram", "mode": "normal", "valueAxis": "ValueAxis-1"}
    return "horizontal_bar", {
        "type": "histogram",
        "addTooltip": True,
        "addLegend": True,
        "legendPosition": "bottom",
        "addTimeMarker": False,
        "grid": {"categoryLines": False},
        "times": [],
        "labels": {},
        "thresholdLine": {"show": False, "value": 10, "width": 1, "style": "full", "color": COLOURS[0]},
        "categoryAxes": [{**axis, **category, "title": {}}],
        "valueAxes": [
            {**axis, **value_axis, "scale": {"type": "linear", "mode": "normal"}, "title": {"text": panel.axis_label}}
        ],
        "seriesParams": [
            {**series, "data": {"id": str(number), "label": value.label}}
            for number, value in enumerate(panel.values, 1)
        ],
    }


def _tsvb(panel: Panel, index_pattern: str) -> Json:
    params = {
        "id": panel.name,
        "type": _SERIES_TYPES.get(panel.shape, "timeseries"),
        "index_pattern": index_pattern,
        "time_field": TIME,
        "interval": f">={WEIGHTED_BUCKET}" if is_weighted(panel) else ">=5m" if panel.over_time else "",
        "drop_last_bucket": int(is_weighted(panel)),
        "filter": panel_query(panel),
        "axis_position": "left",
        "axis_formatter": "number",
        "axis_scale": "normal",
        "show_legend": 1,
        "show_grid": 1,
        "legend_position": "right" if panel.by else "bottom",
        "series": [
            _series(panel, value, f"series{position}", colour)
            for position, (value, colour) in enumerate(zip(panel.values, cycle(COLOURS)))
        ],
    }
    if not panel.over_time:
        params["time_range_mode"] = "entire_time_range"
    if panel.shape is Shape.TABLE:
        params |= {"pivot_id": panel.by[0].field, "pivot_label": panel.by[0].label, "pivot_rows": str(_ALL_KEYS)}
    return params


def _series(panel: Panel, value: Value, name: str, colour: str) -> Json:
    is_stack = panel.shape is Shape.STACK
    series: Json = {
        "id": name,
        "label": value.label,
        "color": colour,
        "chart_type": "bar" if is_stack else "line",
        "stacked": "stacked" if is_stack else "none",
        "fill": 1 if is_stack else 0,
        "line_width": 0 if is_stack else 2,
        "point_size": 2,
        "axis_position": "right",
        "separate_axis": 0,
        "formatter": "number",
        "split_mode": "everything",
        "metrics": _series_metrics(panel, value, name),
    }
    if value.where:
        series["filter"] = query(value.where, with_passes=shared.lets_passes_in(panel))
    if panel.by and panel.shape is not Shape.TABLE:
        series |= {
            "split_mode": "terms",
            "split_color_mode": "rainbow",
            "terms_field": panel.by[0].field,
            "terms_size": str(_ALL_KEYS if is_stack else panel.size),
            "terms_order_by": f"{name}a" if value.of.field else "_count",
            "terms_direction": "desc",
        }
    return series


def _series_metrics(panel: Panel, value: Value, name: str) -> list[Json]:
    top, bottom = shared.fraction(panel, value)
    parts, script = ({"a": top, "b": bottom}, "params.a / params.b") if bottom else ({"a": top}, "params.a")
    if is_weighted(panel):
        script += " * 1000 / params._interval"
    if value.factor != 1:
        script = " ".join([script, *shared.scaling(value)])
    metrics: list[Json] = [
        {"id": name + letter, "type": part.operation} | ({"field": part.field} if part.field else {})
        for letter, part in parts.items()
    ]
    if script != "params.a":
        variables = [{"id": f"{name}v{letter}", "name": letter, "field": name + letter} for letter in parts]
        script = f"params.b > 0 ? {script} : null" if "b" in parts else script
        metrics.append({"id": f"{name}c", "type": "calculation", "variables": variables, "script": script})
    return metrics
