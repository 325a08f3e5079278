"""A panel as a Lens visualisation, for Kibana."""

from typing import Any

from archiver.dashboards import shared
from archiver.dashboards.model import PASS_TIME, TIME, Aggregate, Is, Key, Panel, Shape, Value
from archiver.dashboards.shared import INNER_KEYS, WEIGHTED_BUCKET, Json, is_weighted, panel_query, query

LAYER = "layer"
_OPERATIONS = {"avg": "average", "cardinality": "unique_count", "last": "last_value"}
_SERIES = {Shape.LINES: "line", Shape.STACK: "bar_stacked", Shape.BARS: "bar_horizontal"}
_DATA_TYPES = {"keyword": "string", "boolean": "boolean", "date": "date"}
_NUMBER = {"dataType": "number", "isBucketed": False, "scale": "ratio", "customLabel": True}


def _metric(panel: Panel, label: str, aggregate: Aggregate, where: tuple[Is, ...] = ()) -> Json:
    operation, field = aggregate.operation, aggregate.field
    params: Json = {"emptyAsNull": False}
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
    """The column as a formula spells it."""
    arguments = [column["sourceField"]] if column["operationType"] != "count" else []
    if "filter" in column:
        arguments.append(f"kql='{column['filter']['query']}'")
    return f"{column['operationType']}({', '.join(arguments)})"


def _value_columns(panel: Panel, value: Value, name: str) -> dict[str, Json]:
    number_format = {"format": {"id": "number", "params": {"decimals": _decimals(panel, value)}}}
    top, bottom = shared.fraction(panel, value)
    parts = [_metric(panel, value.label, top, value.where)]
    if not bottom and value.factor == 1 and not is_weighted(panel):
        if parts[0]["dataType"] == "number":
            parts[0]["params"] |= number_format
        return {name: parts[0]}
    # Lens does not parse a formula when it loads one: the columns that it stands for must be there too.
    text, tree = _call(parts[0]), f"{name}X0"
    if is_weighted(panel):
        # As a function, since a column's own `timeScale` would put "/s" after every number.
        text = f"normalize_by_unit({text}, unit='s')"
        parts.append({**_NUMBER, "operationType": "normalize_by_unit", "references": [tree], "params": {"unit": "s"}})
    else:
        if bottom:
            parts.append(_metric(panel, value.label, bottom, value.where if value.per else ()))
            text, tree = f"{text} / {_call(parts[1])}", _operation("/", tree, f"{name}X1")
        if value.factor != 1:
            operator, number = shared.scaling(value)
            text, tree = f"{text} {operator} {number}", _operation(operator, tree, float(number))
        inputs = [f"{name}X{position}" for position in range(len(parts))]
        parts.append({**_NUMBER, "operationType": "math", "references": inputs, "params": {"tinymathAst": tree}})
    columns = {f"{name}X{position}": part | {"label": f"Part of {value.label}"} for position, part in enumerate(parts)}
    params = {"formula": text, "isFormulaBroken": False, **number_format}
    formula = {"label": value.label, "operationType": "formula", "references": list(columns)[-1:], "params": params}
    return columns | {name: _NUMBER | formula}


def _operation(operator: str, *arguments: Any) -> Any:
    return {"type": "function", "name": {"/": "divide", "*": "multiply"}[operator], "args": list(arguments)}


def _decimals(panel: Panel, value: Value) -> int:
    if value.per or value.factor != 1 or panel.is_mean(value):
        return 1
    if value.of.operation in ("count", "sum") or panel.rows.type_of(value.of.field) == "long":
        return 0
    return 0 if "MiB" in value.label + panel.unit else 2


def _terms(key: Key, data_type: str, **params: Any) -> Json:
    return {
        "label": key.label,
        "customLabel": True,
        "operationType": "terms",
        "sourceField": key.field,
        "dataType": data_type,
        "isBucketed": True,
        "scale": "ordinal",
        "params": {
            "orderDirection": "desc",
            "otherBucket": False,
            "missingBucket": False,
            "parentFormat": {"id": "terms"},
            **params,
        },
    }


def _bucket_columns(panel: Panel, first_value: Json) -> dict[str, Json]:
    columns = {}
    if panel.is_latest:
        columns["pass"] = _terms(Key(PASS_TIME, "Snapshot"), "string", size=1, orderBy={"type": "alphabetical"})
    ranking: Json = {"orderBy": {"type": "column", "columnId": "valueA"}}
    if first_value["operationType"] == "formula":
        ranking = {"orderBy": {"type": "custom"}, "orderAgg": _metric(panel, "Rank", panel.values[0].of)}
    for position, key in enumerate(panel.by):
        data_type = _DATA_TYPES.get(panel.rows.type_of(key.field), "number")
        columns[f"key{position}"] = _terms(
            key,
            data_type,
            size=INNER_KEYS if position else panel.size,
            otherBucket=panel.shape is Shape.STACK,
            missingBucket=shared.shows_missing(panel, position),
            **ranking,
        )
    if panel.over_time:
        interval = WEIGHTED_BUCKET if is_weighted(panel) else "auto"
        columns["time"] = {
            "label": "Time",
            "customLabel": True,
            "operationType": "date_histogram",
            "sourceField": TIME,
            "dataType": "date",
            "isBucketed": True,
            "scale": "interval",
            "params": {"interval": interval, "includeEmptyRows": True, "dropPartials": is_weighted(panel)},
        }
    return columns


def _visualization(panel: Panel, buckets: list[str], values: list[str]) -> tuple[str, Json]:
    layer = {"layerId": LAYER, "layerType": "data"}
    if panel.shape is Shape.TILE:
        breakdown = {"breakdownByAccessor": "pass", "maxCols": 1} if buckets else {}
        return "lnsMetric", {**layer, "metricAccessor": values[0], **breakdown}
    if panel.shape is Shape.TABLE:
        sorting = {"columnId": values[0], "direction": "desc"}
        return "lnsDatatable", {
            **layer,
            "columns": [{"columnId": name} for name in buckets + values],
            "sorting": sorting,
        }
    *split, axis = buckets
    series = {**layer, "seriesType": _SERIES[panel.shape], "xAccessor": axis, "accessors": values}
    return "lnsXY", {
        "preferredSeriesType": _SERIES[panel.shape],
        "legend": {"isVisible": True, "position": "bottom"},
        "valueLabels": "hide",
        # Zoomed in, most buckets hold no pass. The dotted stretches of a line are those without a reading.
        "fittingFunction": "Linear",
        "emphasizeFitting": True,
        "yTitle": panel.axis_label,
        "axisTitlesVisibilitySettings": {"x": False, "yLeft": True, "yRight": True},
        "layers": [series | ({"splitAccessor": split[0]} if split else {})],
    }


def lens_attributes(panel: Panel, data_view: str) -> Json:
    values = {f"value{chr(ord('A') + position)}": value for position, value in enumerate(panel.values)}
    metrics = {key: part for name, value in values.items() for key, part in _value_columns(panel, value, name).items()}
    buckets = _bucket_columns(panel, metrics["valueA"])
    kind, visualization = _visualization(panel, list(buckets), list(values))
    layer = {"columns": buckets | metrics, "columnOrder": [*buckets, *metrics], "incompleteColumns": {}}
    ignores_filters = panel.is_context or not panel.rows.filters
    return {
        "title": panel.title,
        "description": panel.description(ignores_filters=ignores_filters),
        "type": "lens",
        "visualizationType": kind,
        "references": [{"type": "index-pattern", "id": data_view, "name": f"indexpattern-datasource-layer-{LAYER}"}],
        "state": {
            "datasourceStates": {"formBased": {"layers": {LAYER: layer | {"ignoreGlobalFilters": ignores_filters}}}},
            "visualization": visualization,
            "query": panel_query(panel),
            "filters": [],
            "internalReferences": [],
            "adHocDataViews": {},
        },
    }
