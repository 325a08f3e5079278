"""Reads a file of saved objects, and finds each panel's data view through its references."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.dashboards.upstream import classic, lens
from tests.dashboards.upstream.view import DataView, Searcher, Shown, State, seconds_in
from tests.lab.support import CHECKOUT

FILES = {
    "elasticsearch": CHECKOUT / "kibana/kibana.ndjson",
    "opensearch": CHECKOUT / "kibana/opensearch-dashboards.ndjson",
}
_SAMPLE_SIZE = 500  # of a saved search


class SavedPanel(NamedTuple):
    description: str
    show: Callable  # of a `State`


def read(content):
    return {(item["type"], item["id"]): item for item in map(json.loads, content.splitlines())}


def panels_of(dashboard):
    return json.loads(dashboard["attributes"]["panelsJSON"])


def saved_panels(content, searcher):
    """{(dashboard id, title): panel} of every panel that searches."""
    objects, views, found = read(content), {}, {}

    def view(reference):
        if reference["id"] not in views:
            views[reference["id"]] = DataView(searcher, objects["index-pattern", reference["id"]]["attributes"])
        return views[reference["id"]]

    for (kind, name), dashboard in objects.items():
        references = {each["name"]: each for each in dashboard["references"]}
        for panel in panels_of(dashboard) if kind == "dashboard" else ():
            settings, own = panel["embeddableConfig"], f"{panel['panelIndex']}:"
            if attributes := settings.get("attributes"):
                show = partial(lens.show, attributes, view(references[own + attributes["references"][0]["name"]]))
            elif panel.get("title"):
                target = references.get(own + panel["panelRefName"]) or references[panel["panelRefName"]]
                target = objects[target["type"], target["id"]]
                attributes, show = target["attributes"], _by_reference(target, view, searcher)
            else:
                continue
            show = partial(_in_own_range, show, settings["timeRange"]) if "timeRange" in settings else show
            found[name, panel["title"]] = SavedPanel(attributes["description"], show)
    return found


def _in_own_range(show, time_range, state):
    assert time_range["to"] == "now"
    return show(state._replace(since=state.until - seconds_in(time_range["from"].removeprefix("now-"))))


def _by_reference(target, view, searcher):
    attributes = target["attributes"]
    query = json.loads(attributes["kibanaSavedObjectMeta"]["searchSourceJSON"])["query"]
    if target["type"] == "search":
        return partial(_show_search, attributes, view(*target["references"]), query)
    saved = json.loads(attributes["visState"])
    if saved["type"] != "metrics":
        return partial(classic.show_aggregations, saved["aggs"], view(*target["references"]), query=query)
    params = saved["params"]
    indices = DataView(searcher, {"title": params["index_pattern"], "timeFieldName": params["time_field"]})
    return partial(classic.show_tsvb, params, json.loads(attributes["uiStateJSON"]), indices)


def _show_search(attributes, view, query, state):
    fields = [view.time_field, *map(view.field, attributes["columns"])]
    body = {"size": _SAMPLE_SIZE, "sort": [dict([each]) for each in attributes["sort"]], "_source": fields}
    hits = view.search(state, [*state.filters, view.kql(query)], body)["hits"]["hits"]
    return Shown([({}, {name: hit["_source"].get(name) for name in fields}) for hit in hits])


def control_fields(content):
    """Yield the attributes of the data view, and the field, of every control."""
    objects = read(content)
    for item in objects.values():
        references, attributes = {each["name"]: each["id"] for each in item["references"]}, item["attributes"]
        kibanas = json.loads(attributes.get("controlGroupInput", {}).get("panelsJSON", "{}"))
        named = [(f"controlGroup_{key}:optionsListDataView", each["explicitInput"]) for key, each in kibanas.items()]
        classics = json.loads(attributes.get("visState", "{}")).get("params", {}).get("controls", ())
        for name, control in [*named, *((each["indexPatternRefName"], each) for each in classics)]:
            yield objects["index-pattern", references[name]]["attributes"], control["fieldName"]


def shipped_rows(server, prefix, since, until, dashboard="usage", zone="UTC", filters=()):
    """Run the searches of a dashboard in `kibana/`, for the server's product, and return each panel's rows by title.

    The range is as the time picker has it, so it includes `until`. `zone` is the browser's.
    A row has its keys by field, and its figures by label.
    A chart's row is {"series": ..., "start": epoch seconds, "value": ...}, without zeros.
    OpenSearch Dashboards has the rows without a key in a second table, "TITLE: totals", and a series "All" in a stack.
    """
    state, rows = State(since, until, tuple(filters), zone), {}
    for (name, title), panel in saved_panels(FILES[server.kind].read_text(), Searcher(server, prefix)).items():
        if name == f"condor~{dashboard}":
            shown = panel.show(state)
            rows[title] = [keys | figures for keys, figures in shown.rows] + [
                {"series": None if key == "(none)" else key, "start": start, "value": value}
                for key, series in shown.series.items()
                for start, value in series.points.items()
                if value
            ]
    return rows
