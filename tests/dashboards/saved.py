"""Reads saved objects, and works out from plain documents what their aggregations ask for.

This follows the documented meaning of Lens columns, classic aggregations and TSVB metrics. It shows that the objects
ask for the right arithmetic, not that Kibana draws them.
"""

import json
import operator
import re
import statistics
from typing import NamedTuple

from archiver.text import iso_time

_TERM = re.compile(r'(not )?([\w@.]+): (\*|\([^()]*\)|"[^"]*"|\w+)')
_REDUCERS = {
    "sum": sum,
    "min": min,
    "max": max,
    "avg": statistics.fmean,
    "cardinality": lambda values: len(set(values)),
    "percentile": lambda _: None,  # approximate on the servers, so not compared
    "last": lambda values: values[-1],
}
_SAME = {"average": "avg", "unique_count": "cardinality", "last_value": "last", "top_hits": "last"}
_SAME["percentiles"] = "percentile"


class Plan(NamedTuple):
    """One panel of either product."""

    query: str
    keys: list  # (field, whether documents without it get a row)
    values: list  # functions of a bucket's documents and its length in seconds
    uses: list  # (operation, field)


def read(content):
    return {(item["type"], item["id"]): item for item in map(json.loads, content.splitlines())}


def panels_of(dashboard):
    return json.loads(dashboard["attributes"]["panelsJSON"])


def values_of(document, field):
    value = document.get(field.removesuffix(".keyword"))
    return [] if value is None else value if isinstance(value, list) else [value]


def matches(kql, document):
    def test(found):
        have = values_of(document, found[2])
        wanted = have if found[3] == "*" else [json.loads(word) for word in found[3].strip("()").split(" or ")]
        return str(any(value in have for value in wanted) != bool(found[1]))

    logic = _TERM.sub(test, kql) or "True"
    assert re.fullmatch(r"(True|False| and | or |[()])+", logic), kql
    return eval(logic)


def _filter_uses(kql):
    return [("filter", found[2]) for found in _TERM.finditer(kql)]


def _aggregate(operation, field, documents):
    if operation == "count":
        return len(documents)
    values = [value for document in documents for value in values_of(document, field)]
    if not values and operation not in ("sum", "cardinality"):
        return None
    result = _REDUCERS[_SAME.get(operation, operation)](values)
    return iso_time(result) if field.endswith("Date") or field == "RecordTime" else result


def _arithmetic(name, left, right):
    if left is None or (name == "divide" and not right):
        return None
    return {"divide": operator.truediv, "multiply": operator.mul}[name](left, right)


def lens_plan(attributes):
    state = attributes["state"]
    [layer] = state["datasourceStates"]["formBased"]["layers"].values()
    columns, shown = layer["columns"], state["visualization"]

    def evaluate(node, documents, seconds):
        if isinstance(node, dict):
            return _arithmetic(node["name"], *(evaluate(part, documents, seconds) for part in node["args"]))
        if not isinstance(node, str):
            return node
        column = columns[node]
        if column["operationType"] == "math":
            return evaluate(column["params"]["tinymathAst"], documents, seconds)
        if "references" in column:
            per = {"s": seconds}[column["params"]["unit"]] if column["operationType"] == "normalize_by_unit" else 1
            return _arithmetic("divide", evaluate(column["references"][0], documents, seconds), per)
        kept = [each for each in documents if matches(column.get("filter", {}).get("query", ""), each)]
        return _aggregate(column["operationType"], column["sourceField"], kept)

    names = (
        [shown["metricAccessor"]]
        if "metricAccessor" in shown
        else shown["layers"][0]["accessors"]
        if "layers" in shown
        else [each["columnId"] for each in shown["columns"] if not columns[each["columnId"]]["isBucketed"]]
    )
    terms = [columns[name] for name in layer["columnOrder"] if columns[name]["operationType"] == "terms"]
    everything = [*columns.values(), *(each["params"]["orderAgg"] for each in terms if "orderAgg" in each["params"])]
    uses = [(each["operationType"], each["sourceField"]) for each in everything if "sourceField" in each]
    for query in (state["query"], *(each["filter"] for each in everything if "filter" in each)):
        uses += _filter_uses(query["query"])
    return Plan(
        state["query"]["query"],
        [(each["sourceField"], each["params"]["missingBucket"]) for each in terms],
        [lambda documents, seconds, name=name: evaluate(name, documents, seconds) for name in names],
        [use for use in uses if use != ("count", "___records___")],
    )


def _series_value(series):
    def evaluate(documents, seconds):
        kept = [each for each in documents if matches(series.get("filter", {}).get("query", ""), each)]
        found = {}
        for metric in series["metrics"]:
            if metric["type"] != "calculation":
                result = found[metric["id"]] = _aggregate(metric["type"], metric.get("field"), kept)
                continue
            params = {each["name"]: found[each["field"]] for each in metric["variables"]} | {
                "_interval": seconds * 1000
            }
            script = re.sub(r"(.*) \? (.*) : null", r"\2 if \1 else None", metric["script"]).replace("params.", "")
            result = None if None in params.values() else eval(script, params)
        return result

    return evaluate


def classic_plan(visualization):
    state = json.loads(visualization["attributes"]["visState"])
    params = state["params"]
    if state["type"] == "metrics":
        field = params.get("pivot_id") or params["series"][0].get("terms_field")
        uses = [("date_histogram", params["time_field"]), *([("terms", field)] if field else [])]
        for part in (params, *params["series"]):
            uses += _filter_uses(part.get("filter", {}).get("query", ""))
            uses += [(metric["type"], metric["field"]) for metric in part.get("metrics", ()) if "field" in metric]
        keys = [(field, False)] if field else []
        return Plan(params["filter"]["query"], keys, list(map(_series_value, params["series"])), uses)
    query = json.loads(visualization["attributes"]["kibanaSavedObjectMeta"]["searchSourceJSON"])["query"]["query"]
    aggs = [(agg["type"], agg["params"].get("field"), agg["params"]) for agg in state["aggs"]]
    return Plan(
        query,
        [(field, options["missingBucket"]) for kind, field, options in aggs if kind == "terms"],
        [lambda documents, _, agg=agg: _aggregate(*agg[:2], documents) for agg in aggs if agg[0] != "terms"],
        [(kind, field) for kind, field, _ in aggs if field] + _filter_uses(query),
    )


def plans(content):
    """{(dashboard id, panel title): (index pattern, plan)} of every panel that aggregates."""
    objects, found = read(content), {}
    for (kind, name), item in objects.items():
        references = {each["name"]: each for each in item["references"]}
        for panel in panels_of(item) if kind == "dashboard" else ():
            if attributes := panel["embeddableConfig"].get("attributes"):
                view = references[f"{panel['panelIndex']}:{attributes['references'][0]['name']}"]["id"]
                pattern = objects["index-pattern", view]["attributes"]["title"]
                found[name, panel["title"]] = pattern, lens_plan(attributes)
            elif panel.get("title") and references.get(panel["panelRefName"], {}).get("type") == "visualization":
                target = objects["visualization", references[panel["panelRefName"]]["id"]]
                views = [objects["index-pattern", each["id"]]["attributes"]["title"] for each in target["references"]]
                pattern = views[0] if views else json.loads(target["attributes"]["visState"])["params"]["index_pattern"]
                found[name, panel["title"]] = pattern, classic_plan(target)
    return found


def run(plan, documents, seconds):
    """{keys: values} of one bucket of time. The documents are oldest first."""
    groups = {(): [each for each in documents if matches(plan.query, each)]}
    for field, with_missing in plan.keys:
        if field == "@timestamp.keyword":
            latest = max((each["@timestamp"] for each in groups[()]), default=None)
            groups = {(): [each for each in groups[()] if each["@timestamp"] == latest]}
            continue
        split = {}
        for keys, members in groups.items():
            for document in members:
                for value in values_of(document, field) or [None] * with_missing:
                    split.setdefault((*keys, value), []).append(document)
        groups = split
    return {keys: [value(members, seconds) for value in plan.values] for keys, members in groups.items()}
