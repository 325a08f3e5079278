"""The saved objects: their structure, and the arithmetic that they ask for."""

import json
import re
from itertools import combinations

import pytest

from archiver.config import Config
from archiver.conversion import Converter
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.model import FILTERS, Shape
from archiver.dashboards.saved_objects import dashboard_files, ndjson
from archiver.records.fields import field_types
from archiver.records.kinds import KINDS
from archiver.store.kibana import Product
from tests.dashboards import known_pool as known
from tests.dashboards import saved

PANELS = [(dashboard, panel) for dashboard in DASHBOARDS for panel in dashboard.panels]


@pytest.fixture(scope="module", params=sorted(dashboard_files()))
def content(request):
    return dashboard_files()[request.param]


@pytest.fixture(scope="module")
def objects(content):
    return saved.read(content)


@pytest.fixture(scope="module")
def dashboards(objects):
    return [item for (kind, _), item in objects.items() if kind == "dashboard"]


@pytest.fixture(scope="module")
def documents():
    found = [*known.documents(), *Converter(Config.model_validate({})).convert(known.ads(), "test").documents]
    return sorted((each for each in found if each.place.time < known.CUT_SHORT), key=lambda each: each.place.time)


def inner_names(item):
    """The names of references that an object's own state asks for."""
    text = json.dumps(item["attributes"]).replace("\\", "")
    names = set(re.findall(r'"(?:indexRefName|indexPatternRefName)": ?"([^"]+)"', text))
    for panel in saved.panels_of(item) if item["type"] == "dashboard" else ():
        own = f"{panel['panelIndex']}:" if "coreMigrationVersion" in item else ""
        names |= {own + panel["panelRefName"]} if "panelRefName" in panel else set()
        layers = panel["embeddableConfig"].get("attributes", {}).get("state", {}).get("datasourceStates")
        names |= (
            {f"{own}indexpattern-datasource-layer-{name}" for name in layers["formBased"]["layers"]}
            if layers
            else set()
        )
    controls = json.loads(item["attributes"].get("controlGroupInput", {}).get("panelsJSON", "{}"))
    return names | {f"controlGroup_{name}:optionsListDataView" for name in controls}


def test_every_reference_resolves_and_is_used(content, objects):
    assert len(objects) == len(content.splitlines())
    for item in objects.values():
        assert {(each["type"], each["id"]) for each in item["references"]} <= objects.keys()
        assert sorted(each["name"] for each in item["references"]) == sorted(inner_names(item)), item["id"]


def test_each_dashboard_opens_with_its_question_and_links_to_the_others(objects, dashboards):
    assert len(dashboards) == 15
    for item, dashboard in zip(dashboards, DASHBOARDS, strict=True):
        first = saved.panels_of(item)[0]["embeddableConfig"].get("savedVis")
        first = first or json.loads(objects["visualization", item["references"][0]["id"]]["attributes"]["visState"])
        assert first["params"]["markdown"].startswith(f"### {dashboard.question}\n")
        links = re.findall(r"\(#/view/([^)]+)\)", first["params"]["markdown"])
        assert sorted([*links, item["id"]]) == sorted(each["id"] for each in dashboards)


def test_panels_fill_the_grid_without_overlap(dashboards):
    for item in dashboards:
        panels = saved.panels_of(item)
        assert len({panel["panelIndex"] for panel in panels}) == len(panels)
        places = [panel["gridData"] for panel in panels]
        for one, other in combinations(places, 2):
            assert other["x"] >= one["x"] + one["w"] or other["y"] >= one["y"] + one["h"]
        for y in {place["y"] for place in places}:
            assert sum(place["w"] for place in places if place["y"] == y) == 48, (item["id"], y)


def test_lens_columns_are_complete():
    dashboards = saved.read(dashboard_files()["kibana.ndjson"]).values()
    panels = [panel for item in dashboards if item["type"] == "dashboard" for panel in saved.panels_of(item)]
    states = [panel["embeddableConfig"]["attributes"]["state"] for panel in panels if panel["type"] == "lens"]
    assert len(states) == sum(panel.shape is not Shape.LIST for _, panel in PANELS)
    for state in states:
        [layer] = state["datasourceStates"]["formBased"]["layers"].values()
        columns = layer["columns"]
        assert sorted(layer["columnOrder"]) == sorted(columns)
        assert layer["columnOrder"] == sorted(layer["columnOrder"], key=lambda name: not columns[name]["isBucketed"])
        for name, column in columns.items():
            assert column["isBucketed"] <= (f'"{name}"' in json.dumps(state["visualization"]))
            assert set(column.get("references", ())) <= columns.keys()
            assert ("references" in column) != ("sourceField" in column)
            if ranked_by := column["params"].get("orderBy", {}).get("columnId"):
                assert columns[ranked_by]["operationType"] in ("count", "sum", "min", "max", "average")


def test_formulas_read_as_one_would_type_them():
    formulas = set(re.findall(r'\\"formula\\":\\"(.*?)\\",\\"isF', dashboard_files()["kibana.ndjson"].decode()))
    assert {
        "sum(Running) / unique_count(@timestamp)",
        "normalize_by_unit(sum(RunningCoresSeconds), unit='s')",
        "sum(CpuTimeHr) / sum(CoreHr) * 100",
        "sum(BytesSent) / 1000000000",
    } <= formulas


def test_two_prefixes_and_two_spaces_share_no_id():
    settings = [{}, {"index_prefix": "test"}, {"kibana": {"space": "ops"}}]
    files = [ndjson(Product.KIBANA, Config.model_validate(each)) for each in settings]
    for one, other in combinations(map(saved.read, files), 2):
        assert not one.keys() & other.keys()
    for product in Product:
        assert not re.search(rb"(?<![A-Za-z])condor(?!-archiver)", ndjson(product, Config.model_validate(settings[1])))


def test_every_panel_names_its_source_and_filters_that_its_documents_have():
    for _, panel in PANELS:
        assert "Fed by" in panel.description()
        assert {FILTERS[name] for name in panel.rows.filters} <= field_types(KINDS[panel.rows.kind]).keys()


def test_a_panel_cannot_add_up_snapshots():
    with pytest.raises(ValueError, match="add up successive snapshots"):
        v.table("Wrong", v.GROUPS, [v.USER], v.RUNNING, whole_range=True)


def shown(content, documents, dashboard, title, start=known.START, passes=4, **filters):
    pattern, plan = content[f"condor~{dashboard}", title]
    chosen = [
        each.body
        for each in documents
        if pattern == f"condor-{each.place.kind}-*"
        and start <= each.place.time < start + passes * known.INTERVAL
        and all(value in saved.values_of(each.body, field) for field, value in filters.items())
    ]
    return saved.run(plan, chosen, passes * known.INTERVAL)


@pytest.fixture(scope="module")
def plans(content):
    return saved.plans(content)


def test_every_saved_panel_asks_for_the_known_answer(plans, documents):
    for dashboard, panel in PANELS:
        if panel.shape is Shape.LIST:
            continue
        found, wanted = shown(plans, documents, dashboard.name, panel.title), known.ANSWERS[dashboard.name][panel.name]
        if panel.shape is Shape.TILE:
            wanted = {(): [wanted]}
        elif panel.over_time:
            wanted = {(key,): [number] for key, number in wanted.items()} if panel.by else {(): [*wanted.values()]}
            found = {keys: numbers for keys, numbers in found.items() if keys in wanted or any(numbers)}
        else:
            wanted = {tuple(row[: len(panel.by)]): row[len(panel.by) :] for row in wanted}
        assert found.keys() == wanted.keys(), (dashboard.name, panel.name)
        for keys, numbers in wanted.items():
            for value, one, other in zip(panel.values, found[keys], numbers, strict=True):
                if value.of.operation != "percentile":
                    assert (one or 0) == pytest.approx(other or 0), (dashboard.name, panel.name, value.label)


@pytest.mark.parametrize(("first", "passes", "running", "cores"), [(0, 1, 18, 48), (2, 2, 45, 152), (0, 4, 32, 108)])
def test_saved_totals_hold_at_each_zoom(plans, documents, first, passes, running, cores):
    bucket = (known.START + first * known.INTERVAL, passes)
    assert shown(plans, documents, "overview", "Jobs in the queues", *bucket)[()][0] == running
    by_type = shown(plans, documents, "overview", "Cores in use by type", *bucket)
    assert sum(number for [number] in by_type.values()) == cores


def test_under_a_filter_a_split_is_exact_and_a_line_is_the_mean_while_present(plans, documents):
    assert shown(plans, documents, "overview", "Cores in use by type", UserName=known.ODD) == {("other",): [2]}
    assert shown(plans, documents, "overview", "Jobs in the queues", UserName=known.ODD) == {(): [4, 6, 0]}


def test_a_tile_does_not_keep_the_figure_of_an_older_snapshot(plans, documents):
    assert shown(plans, documents, "overview", "Held jobs", passes=2) == {(): [0]}
