"""A panel as the state of a visualisation for OpenSearch Dashboards: by aggregations, or by TSVB for formulas."""

from dataclasses import replace
from itertools import pairwise

from archiver.dashboards.kibana import gauges
from archiver.dashboards.kibana.gauges import INNER_KEYS, is_of_gauges, query, time_field
from archiver.dashboards.palette import COLOURS, Palette
from archiver.questions.measures import Aggregate, Is, Metric
from archiver.questions.report.panel import Column, Panel, PanelType, in_a_sentence
from archiver.store.query import TIME, Json

# TSVB has no "Other" row or series, so more keys are shown. TSVB asks each index for 1.5 times as many.
_TABLE_KEYS, _STACK_KEYS = 700, 50
_SERIES_TYPES = {PanelType.TILE: "metric", PanelType.BARS: "top_n", PanelType.TABLE: "table"}
_NO_KEY, _RANK = "(none)", "rank"
_HUGE = 10**15


def uses_tsvb(panel: Panel) -> bool:
    return panel.over_time or not panel.is_plain


def totals_of(panel: Panel) -> Panel | None:
    """Return a table to go below a TSVB table or ranking, which has no row for missing or other keys."""
    if panel.over_time or not panel.by or not uses_tsvb(panel):
        return None
    values = tuple(value for value in panel.values if value.is_plain) or (Metric("Count", Aggregate("count")),)
    return replace(panel, type=PanelType.TABLE, title=f"{panel.title}: totals", values=values, rank=panel.ranking)


def vis_state(panel: Panel, index_pattern: str, shortest_bucket: str) -> Json:
    if uses_tsvb(panel):
        params = _tsvb(panel, index_pattern, shortest_bucket)
        return {"title": panel.title, "type": "metrics", "aggs": [], "params": params}
    kind, params = {PanelType.TILE: _tile, PanelType.BARS: _bars, PanelType.TABLE: _table}[panel.type](panel)
    return {"title": panel.title, "type": kind, "aggs": _aggs(panel), "params": params}


def ui_state(panel: Panel) -> Json:
    """Return the colours of bars, or the order of a TSVB table, which would otherwise go by numbers of documents."""
    if uses_tsvb(panel):
        return {"table": {"sort": {"column": _RANK, "order": "desc"}}} if panel.type is PanelType.TABLE else {}
    labels = [value.label for value in panel.values]
    colours = dict(zip(labels, Palette().colours(labels), strict=True))
    return {"vis": {"colors": colours}} if panel.type is PanelType.BARS else {}


def _aggs(panel: Panel) -> list[Json]:
    aggs = [_metric(value) for value in panel.values]
    if panel.type is PanelType.TILE and panel.values[1:]:
        aggs[1] = _metric(panel.values[1].labelled(f"All {in_a_sentence(panel.values[1].label)}"))
    for position, key in enumerate(panel.by):
        aggs.append(_terms(panel, key, INNER_KEYS if position else panel.size, str(len(aggs) + 1)))
    return [{"id": str(number), "enabled": True, **agg} for number, agg in enumerate(aggs, 1)]


def _metric(value: Metric) -> Json:
    kind: str = value.of.operation
    params: Json = {"customLabel": value.label} | ({"field": value.of.field} if value.of.field else {})
    if value.of.percent == 50:
        kind = "median"
    elif kind == "percentile":  # the product itself puts "95th percentile of" before the label
        label = value.label.rpartition("percentile of ")[2]
        kind, params = "percentiles", params | {"percents": [value.of.percent], "customLabel": label}
    elif kind == "last":
        kind, params = "top_hits", params | {"size": 1, "aggregate": "concat", "sortField": TIME, "sortOrder": "desc"}
    return {"type": kind, "schema": "metric", "params": params}


def _terms(panel: Panel, key: Column, size: int, agg_id: str) -> Json:
    rank = _metric(Metric(panel.ranking.label, panel.ranking_of(key)))
    rank |= {"id": f"{agg_id}-orderAgg", "enabled": True, "schema": "orderAgg"}
    params = {
        "field": key.field,
        "customLabel": key.label,
        "size": size,
        "order": "desc",
        "orderBy": "custom",
        "orderAgg": rank,
        "otherBucket": True,
        "otherBucketLabel": "Other",
        "missingBucket": True,
        "missingBucketLabel": _NO_KEY,
        "json": '{"shard_size":1000}',  # as many as Lens asks each index for
    }
    return {"type": "terms", "schema": "bucket" if panel.type is PanelType.TABLE else "segment", "params": params}


def _tile(panel: Panel) -> tuple[str, Json]:
    trouble = None if panel.values[1:] else panel.values[0].trouble  # the ranges would colour the scale too
    ends = [0, _HUGE] if trouble is None else [0, trouble, _HUGE]
    metric = {
        "percentageMode": False,
        "useRanges": False,
        "colorSchema": "Green to Red",
        "metricColorMode": "None" if trouble is None else "Labels",
        "colorsRange": [{"from": low, "to": high} for low, high in pairwise(ends)],
        "labels": {"show": True},
        "invertColors": False,
        "style": {"fontSize": 32, "bgFill": "#000", "bgColor": False, "labelColor": trouble is not None, "subText": ""},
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


def _tsvb(panel: Panel, index_pattern: str, shortest_bucket: str) -> Json:
    colours = Palette().colours([value.label for value in panel.values])
    series = [
        _series(panel, value, f"series{position}", colour)
        for position, (value, colour) in enumerate(zip(panel.values, colours, strict=True))
    ]
    params: Json = {
        "id": panel.name,
        "type": _SERIES_TYPES.get(panel.type, "timeseries"),
        "index_pattern": index_pattern,
        "time_field": time_field(panel.rows.kind),
        "interval": "",
        "drop_last_bucket": int(panel.over_time and is_of_gauges(panel)),
        "filter": query(panel.rows.conditions),
        "ignore_global_filter": int(panel.ignores_filters),
        "axis_position": "left",
        "axis_formatter": "number",
        "axis_scale": "normal",
        "show_legend": 1,
        "show_grid": 1,
        "legend_position": "right" if panel.by else "bottom",
        "series": series,
    }
    if panel.over_time:
        params["interval"] = f">={shortest_bucket or '5m'}"
        series += _series_beside_the_keys(panel)
    else:
        params["time_range_mode"] = "entire_time_range"
    if panel.type is PanelType.TABLE:
        params |= {"pivot_id": panel.by[0].field, "pivot_label": panel.by[0].label, "pivot_rows": str(_TABLE_KEYS)}
        series.append(_series(panel, Metric("Rank", panel.ranking.of), _RANK, COLOURS[0]) | {"hidden": True})
    return params


def _series_beside_the_keys(panel: Panel) -> list[Json]:
    """Return the extra series of a split: the documents without the key and, for a stack, a line for the whole."""
    if not panel.by:
        return []
    [value], whole = panel.values, replace(panel, by=())
    keyless = replace(value, label=_NO_KEY, where=(Is(panel.by[0].field, negated=True),))
    series = [_series(whole, keyless, "keyless", *Palette().colours([_NO_KEY]))]
    if panel.type is PanelType.STACK:
        series.append(_series(replace(whole, type=PanelType.LINES), replace(value, label="All"), "all", "#5f6b7a"))
    return series


def _series(panel: Panel, value: Metric, name: str, colour: str) -> Json:
    is_stack = panel.type is PanelType.STACK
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
        series["filter"] = query(value.where)
    if panel.by and panel.type is not PanelType.TABLE:
        series["metrics"].insert(0, _series_metric(f"{name}r", panel.ranking.of))  # only the last metric is drawn
        series |= {
            "split_mode": "terms",
            "split_color_mode": "rainbow",
            "terms_field": panel.by[0].field,
            "terms_size": str(max(_STACK_KEYS, panel.size) if is_stack else panel.size),
            "terms_order_by": f"{name}r" if panel.ranking.of.field else "_count",
            "terms_direction": "desc",
        }
    return series


def _series_metric(name: str, part: Aggregate) -> Json:
    return {"id": name, "type": part.operation} | ({"field": part.field} if part.field else {})


def _series_metrics(panel: Panel, value: Metric, name: str) -> list[Json]:
    is_mean = panel.is_mean(value)
    first, second = gauges.weighted(panel, value) if is_mean else (value.of, value.per)
    parts = {"a": first, "b": second} if second else {"a": first}
    script = (" * " if is_mean else " / ").join(f"params.{letter}" for letter in parts)
    if is_mean:
        script += " * 1000 / params._interval"
    if value.factor != 1:
        script = " ".join([script, *gauges.scaling(value)])
    metrics = [_series_metric(name + letter, part) for letter, part in parts.items()]
    if script != "params.a":
        variables = [{"id": f"{name}v{letter}", "name": letter, "field": name + letter} for letter in parts]
        script = f"params.b > 0 ? {script} : null" if value.per else script
        if panel.is_unknown_at_a_site(value):
            script = f"params.a > 0 ? {script} : null"
        # Not `math`, which draws nothing on a split in releases 3.5 to 3.7.
        calculation = {"id": f"{name}c", "type": "calculation", "variables": variables, "script": script}
        metrics.append(calculation | ({"gap_policy": "insert_zeros"} if is_mean else {}))
    return metrics
