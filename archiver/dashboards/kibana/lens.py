"""A panel as a Lens visualisation, for Kibana."""

from dataclasses import replace
from typing import Any

from archiver.dashboards.kibana import gauges
from archiver.dashboards.kibana.gauges import INNER_KEYS, is_of_gauges, query, time_field
from archiver.dashboards.palette import RED, Palette
from archiver.questions.measures import Aggregate, Condition, Is, Metric
from archiver.questions.report.panel import DASHBOARD_OF_FIELD, Column, Panel, PanelType, in_a_sentence
from archiver.store.query import TIME, Json

LAYER, _SCOPE = "layer", "scope"
_OPERATIONS = {"avg": "average", "last": "last_value"}
_SERIES = {PanelType.LINES: "line", PanelType.STACK: "bar_stacked", PanelType.BARS: "bar_horizontal"}
_DATA_TYPES = {"keyword": "string", "boolean": "boolean", "date": "date"}
_NUMBER = {"dataType": "number", "isBucketed": False, "scale": "ratio", "customLabel": True}


def _metric(
    panel: Panel, label: str, aggregate: Aggregate, where: tuple[Condition, ...] = (), *, empty_as_null: bool = False
) -> Json:
    operation, field = aggregate.operation, aggregate.field
    params: Json = {"emptyAsNull": empty_as_null}
    if operation == "percentile":
        params = {"percentile": aggregate.percent}
    elif operation == "last":
        params, where = {"sortField": TIME, "showArrayValues": False}, (*where, Is(field))
    column = {
        **_NUMBER,
        "label": label,
        "operationType": _OPERATIONS.get(operation, operation),
        "sourceField": field or "___records___",
        "params": params,
    }
    if operation in ("min", "max") and panel.rows.type_of(field) == "date":
        column["dataType"] = "date"
    return column | ({"filter": query(where)} if where else {})


def _call(column: Json) -> str:
    """Return the column as a formula spells it."""
    arguments = [column["sourceField"]] if column["operationType"] != "count" else []
    if "filter" in column:
        arguments.append(f"kql='{column['filter']['query']}'")
    return f"{column['operationType']}({', '.join(arguments)})"


def _value_columns(panel: Panel, value: Metric, name: str) -> dict[str, Json]:
    number_format = {"format": {"id": "number", "params": {"decimals": _decimals(panel, value)}}}
    parts: list[Json] = []

    def operand(aggregate: Aggregate, where: tuple[Condition, ...]) -> tuple[str, Any]:
        """Add an aggregate's column to `parts`, and return the column's text and tree."""
        parts.append(_metric(panel, value.label, aggregate, where, empty_as_null=panel.is_unknown_at_a_site(value)))
        return _call(parts[-1]), f"{name}X{len(parts) - 1}"

    top, weight = gauges.weighted(panel, value) if panel.is_mean(value) else (value.of, None)
    text, tree = operand(top, value.where)
    if not value.per and value.factor == 1 and not panel.is_mean(value):
        if parts[0]["dataType"] == "number":
            parts[0]["params"] |= number_format
        return {name: parts[0]}
    # Lens does not parse a formula on loading, so the formula's columns must be saved too.
    if panel.is_mean(value):
        # As a function, since a column's own `timeScale` would put "/s" after every number.
        parts.append({**_NUMBER, "operationType": "normalize_by_unit", "references": [tree], "params": {"unit": "s"}})
        text, tree = f"normalize_by_unit({text}, unit='s')", f"{name}X{len(parts) - 1}"
    for operator, aggregate in (("*", weight), ("/", value.per)):
        if aggregate:
            other_text, other_tree = operand(aggregate, value.where)
            text, tree = f"{text} {operator} {other_text}", _operation(operator, tree, other_tree)
    if value.factor != 1:
        operator, number = gauges.scaling(value)
        text, tree = f"{text} {operator} {number}", _operation(operator, tree, float(number))
    if isinstance(tree, dict):
        inputs = [f"{name}X{position}" for position in range(len(parts))]
        parts.append({**_NUMBER, "operationType": "math", "references": inputs, "params": {"tinymathAst": tree}})
    columns = {f"{name}X{position}": part | {"label": f"Part of {value.label}"} for position, part in enumerate(parts)}
    params = {"formula": text, "isFormulaBroken": False, **number_format}
    formula = {"label": value.label, "operationType": "formula", "references": list(columns)[-1:], "params": params}
    return columns | {name: _NUMBER | formula}


def _operation(operator: str, *arguments: Any) -> Any:
    return {"type": "function", "name": {"/": "divide", "*": "multiply"}[operator], "args": list(arguments)}


def _decimals(panel: Panel, value: Metric) -> int:
    if value.per or value.factor != 1 or panel.is_mean(value):
        return 1
    if value.of.operation in ("count", "sum") or panel.rows.type_of(value.of.field) == "long":
        return 0
    return 0 if "MiB" in value.label + panel.unit else 2


def _bucket(operation: str, label: str, data_type: str, params: Json, **more: str) -> Json:
    column = {"label": label, "customLabel": True, "operationType": operation, "dataType": data_type}
    return column | {"isBucketed": True, "scale": "ordinal", "params": params} | more


def _terms(panel: Panel, key: Column, size: int) -> Json:
    params = {
        "size": size,
        "orderBy": {"type": "custom"},
        "orderAgg": _metric(panel, "Rank", panel.ranking_of(key)),
        "orderDirection": "desc",
        "otherBucket": True,
        "missingBucket": True,  # Lens sends this only together with `otherBucket`
        "accuracyMode": True,
        "parentFormat": {"id": "terms"},
    }
    data_type = _DATA_TYPES.get(panel.rows.type_of(key.field), "number")
    return _bucket("terms", key.label, data_type, params, sourceField=key.field)


def _bucket_columns(panel: Panel, shortest_bucket: str) -> dict[str, Json]:
    columns = {
        f"key{position}": _terms(panel, key, INNER_KEYS if position else panel.size)
        for position, key in enumerate(panel.by)
    }
    if panel.over_time:
        interval = shortest_bucket or "auto"
        params = {"interval": interval, "includeEmptyRows": True, "dropPartials": is_of_gauges(panel)}
        field = time_field(panel.rows.kind)
        columns["time"] = _bucket("date_histogram", "Time", "date", params, sourceField=field, scale="interval")
    return columns


def _red_from(number: float) -> Json:
    steps = {"steps": 1, "stops": [{"color": RED, "stop": number + 1}], "colorStops": [{"color": RED, "stop": number}]}
    limits = {"rangeType": "number", "rangeMin": number, "rangeMax": None, "continuity": "above"}
    return {"palette": {"type": "palette", "name": "custom", "params": {"name": "custom", **steps, **limits}}}


def _table_columns(panel: Panel, buckets: dict[str, Json], values: dict[str, Metric]) -> list[Json]:
    clickable = () if panel.link else (*DASHBOARD_OF_FIELD, "SubTask")
    columns: list[Json] = [
        {"columnId": name, "hidden": name == _SCOPE, "oneClickFilter": column.get("sourceField") in clickable}
        for name, column in buckets.items()
    ]
    for name, value in values.items():
        colour = {} if value.trouble is None else {"colorMode": "cell", **_red_from(value.trouble)}
        columns.append({"columnId": name, **colour})
    return columns


def _visualization(panel: Panel, buckets: dict[str, Json], values: dict[str, Metric]) -> tuple[str, Json]:
    layer = {"layerId": LAYER, "layerType": "data"}
    if panel.type is PanelType.TILE:
        (name, value), *wholes = values.items()
        colour = {} if value.trouble is None else _red_from(value.trouble)
        tile = {**layer, "metricAccessor": name, **colour}
        for whole, scale in wholes:
            tile |= {"secondaryMetricAccessor": whole, "secondaryPrefix": f"All {in_a_sentence(scale.label)}:"}
        return "lnsMetric", tile
    if panel.type is PanelType.TABLE:
        return "lnsDatatable", {**layer, "rowHeight": "auto", "columns": _table_columns(panel, buckets, values)}
    *split, axis = buckets
    series: Json = {**layer, "seriesType": _SERIES[panel.type], "xAccessor": axis, "accessors": list(values)}
    if split:
        series["splitAccessor"] = split[0]
    else:
        colours = zip(values, Palette().colours([value.label for value in values.values()]), strict=True)
        series["yConfig"] = [{"forAccessor": name, "color": colour} for name, colour in colours]
    return "lnsXY", {
        "preferredSeriesType": _SERIES[panel.type],
        "legend": {"isVisible": True, "position": "bottom"},
        "valueLabels": "hide",
        "fittingFunction": "None",  # any other draws a line where there is no reading
        "yTitle": panel.axis_label,
        "axisTitlesVisibilitySettings": {"x": False, "yLeft": True, "yRight": True},
        "layers": [series],
    }


def lens_attributes(panel: Panel, data_view: str, shortest_bucket: str) -> Json:
    values = {f"value{chr(ord('A') + position)}": value for position, value in enumerate(panel.values)}
    if panel.type is PanelType.TILE:  # it draws its column's label, so the panel's own title is hidden
        values["valueA"] = panel.values[0].labelled(panel.title)
    buckets, conditions = _bucket_columns(panel, shortest_bucket), panel.rows.conditions
    # `ignoreGlobalFilters` drops the panel's own query too, so its conditions have to be in its columns.
    if panel.ignores_filters and panel.type is PanelType.TABLE:
        scope = {"filters": [{"label": panel.title, "input": query(conditions)}]}
        buckets = {_SCOPE: _bucket("filters", "Rows", "string", scope)} | buckets
    elif panel.ignores_filters:
        values = {name: replace(value, where=conditions + value.where) for name, value in values.items()}
        for position in range(len(panel.by)):  # missing buckets would hold the rows of other levels
            buckets[f"key{position}"]["params"]["missingBucket"] = False
    metrics = {key: part for name, value in values.items() for key, part in _value_columns(panel, value, name).items()}
    kind, visualization = _visualization(panel, buckets, values)
    layer = {"columns": buckets | metrics, "columnOrder": [*buckets, *metrics], "incompleteColumns": {}}
    layers = {LAYER: layer | {"ignoreGlobalFilters": panel.ignores_filters}}
    return {
        "title": panel.title,
        "description": panel.description(ignores_filters=panel.ignores_filters),
        "type": "lens",
        "visualizationType": kind,
        "references": [{"type": "index-pattern", "id": data_view, "name": f"indexpattern-datasource-layer-{LAYER}"}],
        "state": {
            "datasourceStates": {"formBased": {"layers": layers}},
            "visualization": visualization,
            "query": query(conditions),
            "filters": [],
            "internalReferences": [],
            "adHocDataViews": {},
        },
    }
