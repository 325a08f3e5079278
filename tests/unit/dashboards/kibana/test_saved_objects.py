"""The saved objects: their structure, links and colours."""

import json
import re
from itertools import combinations

import pytest

from archiver.config import Config
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.kibana.client import Product
from archiver.dashboards.kibana.saved_objects import dashboard_files, ndjson
from archiver.dashboards.palette import GREEN, RED
from archiver.questions.report.panel import FILTER_GROUP_FIELDS, PanelType
from archiver.records.fields import field_types
from archiver.records.kinds import KINDS
from tests.dashboards.upstream import objects as saved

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


def lens_panels():
    """Yield each one's dashboard, its entry there, and its state."""
    for item in saved.read(dashboard_files()["kibana.ndjson"]).values():
        for panel in saved.panels_of(item) if item["type"] == "dashboard" else ():
            if panel["type"] == "lens":
                yield item, panel, panel["embeddableConfig"]["attributes"]["state"]


def drilldowns(panel):
    return panel["embeddableConfig"].get("enhancements", {}).get("dynamicActions", {}).get("events", [])


def drilldown_names(panel):
    stem = f"{panel['panelIndex']}:drilldown:DASHBOARD_TO_DASHBOARD_DRILLDOWN"
    return {f"{stem}:{event['eventId']}:dashboardId" for event in drilldowns(panel)}


def inner_names(item):
    """The names of references that an object's own state asks for."""
    text = json.dumps(item["attributes"]).replace("\\", "")
    names = set(re.findall(r'"(?:indexRefName|indexPatternRefName)": ?"([^"]+)"', text))
    for panel in saved.panels_of(item) if item["type"] == "dashboard" else ():
        own = f"{panel['panelIndex']}:" if "coreMigrationVersion" in item else ""
        names |= {own + panel["panelRefName"]} if "panelRefName" in panel else set()
        names |= drilldown_names(panel)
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
    for item, dashboard in zip(dashboards, DASHBOARDS, strict=True):
        first = saved.panels_of(item)[0]["embeddableConfig"].get("savedVis")
        first = first or json.loads(objects["visualization", item["references"][0]["id"]]["attributes"]["visState"])
        assert first["params"]["markdown"].startswith(f"### {dashboard.description}\n")
        links = re.findall(r"\(#/view/([^)]+)\)", first["params"]["markdown"])
        assert sorted([*links, item["id"]]) == sorted(each["id"] for each in dashboards)


def test_panels_fill_the_grid_without_overlap(dashboards):
    for item in dashboards:
        panels = saved.panels_of(item)
        assert len({panel["panelIndex"] for panel in panels}) == len(panels)
        places = sorted((panel["gridData"] for panel in panels), key=lambda place: (place["y"], place["x"]))
        for one, other in combinations(places, 2):
            assert other["x"] >= one["x"] + one["w"] or other["y"] >= one["y"] + one["h"]
        for y in {place["y"] for place in places}:
            assert sum(place["w"] for place in places if place["y"] == y) == 48, (item["id"], y)


def test_lens_columns_are_complete():
    states = [state for _, _, state in lens_panels()]
    assert len(states) == sum(
        panel.type is not PanelType.LIST for each in DASHBOARDS for panel in each.as_saved(False).panels
    )
    for state in states:
        [layer] = state["datasourceStates"]["formBased"]["layers"].values()
        columns = layer["columns"]
        assert sorted(layer["columnOrder"]) == sorted(columns)
        assert layer["columnOrder"] == sorted(layer["columnOrder"], key=lambda name: not columns[name]["isBucketed"])
        for name, column in columns.items():
            assert column["isBucketed"] <= (f'"{name}"' in json.dumps(state["visualization"]))
            assert set(column.get("references", ())) <= columns.keys()
            assert ("references" in column) != ("sourceField" in column or "filters" in column["params"])
            if rank := column["params"].get("orderAgg"):
                assert rank["operationType"] in ("count", "sum", "min", "max", "average")


def test_formulas_read_as_one_would_type_them():
    formulas = set(re.findall(r'\\"formula\\":\\"(.*?)\\",\\"isF', dashboard_files()["kibana.ndjson"].decode()))
    assert {
        "normalize_by_unit(sum(UnavailableCores), unit='s') * average(Interval)",
        "normalize_by_unit(sum(RunningCoresSeconds), unit='s')",
        "sum(CpuEffUsedHr) / sum(CpuEffHeldHr) * 100",
        "sum(BytesSent) / 1000000000",
    } <= formulas


def test_an_exit_code_has_no_thousands_separator(objects):
    formats = json.loads(objects["index-pattern", "condor~data-jobs"]["attributes"]["fieldFormatMap"])
    assert formats["AppExitCode"] == formats["ClusterId"] == {"id": "number", "params": {"pattern": "0"}}
    assert "CoreHr" not in formats


def test_a_lens_tile_shows_its_title_once():
    for _, panel, state in lens_panels():
        [layer], figure = state["datasourceStates"]["formBased"]["layers"].values(), "metricAccessor"
        assert panel["embeddableConfig"]["hidePanelTitles"] == (figure in state["visualization"])
        if figure in state["visualization"]:
            assert layer["columns"][state["visualization"][figure]]["label"] == panel["title"]


def test_two_prefixes_and_two_spaces_share_no_id():
    settings = [{}, {"index_prefix": "test"}, {"kibana": {"space": "ops"}}]
    files = [ndjson(Product.KIBANA, Config.model_validate(each)) for each in settings]
    for one, other in combinations(map(saved.read, files), 2):
        assert not one.keys() & other.keys()
    for product in Product:
        assert not re.search(
            rb"(?<![A-Za-z])condor(?!-archiver|\*)", ndjson(product, Config.model_validate(settings[1]))
        )


def test_every_panel_names_its_source_and_filters_that_its_documents_have():
    for _, panel in PANELS:
        assert "Fed by" in panel.description()
        assert {FILTER_GROUP_FIELDS[name] for name in panel.rows.filters} <= field_types(
            KINDS[panel.rows.kind].model
        ).keys()


def test_a_panel_cannot_add_up_snapshots():
    with pytest.raises(ValueError, match="add up successive snapshots"):
        v.table("Wrong", v.QUEUE_GROUPS, [v.USER], v.RUNNING, whole_range=True)


def test_a_click_on_a_site_user_task_or_schedd_opens_its_dashboard():
    targets = {"Site": "site", "UserId": "user", "Task": "task", "ScheddName": "schedds"}
    clicks = 0
    for item, panel, state in lens_panels():
        [layer] = state["datasourceStates"]["formBased"]["layers"].values()
        keys = {
            name: each["sourceField"] for name, each in layer["columns"].items() if each["operationType"] == "terms"
        }
        references = {each["name"]: each["id"] for each in item["references"]}
        opened = {references[name] for name in drilldown_names(panel)}
        assert opened == {f"condor~{targets[field]}" for field in keys.values() if field in targets} - {item["id"]}
        for event in drilldowns(panel):
            config = event["action"]["config"]
            assert (event["triggers"], config["useCurrentFilters"], config["useCurrentDateRange"]) == (
                ["FILTER_TRIGGER"],
                True,
                True,
            )
            clicks += 1
        for column in state["visualization"].get("columns", ()):
            assert bool(column.get("oneClickFilter")) == (keys.get(column["columnId"]) in (*targets, "SubTask"))
    assert clicks > 40


def test_success_is_green_and_trouble_is_red():
    colours, red_from = set(), {}
    for item, panel, state in lens_panels():
        [layer], shown = state["datasourceStates"]["formBased"]["layers"].values(), state["visualization"]
        for each in shown.get("layers", [{}])[0].get("yConfig", ()):
            colours.add((layer["columns"][each["forAccessor"]]["label"], each["color"]))
        if "palette" in shown:
            red_from[item["id"], panel["title"]] = shown["palette"]["params"]["colorStops"]
    assert [colour for label, colour in colours if label == "Success"] == [GREEN]
    assert [colour for label, colour in colours if label == "Held"] == [RED]
    assert red_from["condor~negotiation", "Longest cycle (s)"] == [{"color": RED, "stop": 300}]
    tile = saved.read(dashboard_files()["opensearch-dashboards.ndjson"])[
        "visualization", "condor~negotiation-longest-cycle-s"
    ]
    metric = json.loads(tile["attributes"]["visState"])["params"]["metric"]
    assert (metric["metricColorMode"], [each["from"] for each in metric["colorsRange"]]) == ("Labels", [0, 300])


@pytest.mark.parametrize(("interval", "bucket"), [(150, "10m"), (600, "10m"), (180, "30m"), (900, "30m"), (1200, "1h")])
def test_a_bucket_holds_a_whole_number_of_passes(interval, bucket):
    config = Config.model_validate({"snapshots": {"interval": interval}})
    chart = saved.read(ndjson(Product.OPENSEARCH, config))["visualization", "condor~overview-jobs-in-the-queues"]
    assert json.loads(chart["attributes"]["visState"])["params"]["interval"] == f">={bucket}"


def test_classic_bars_and_tables_have_those_colours_too():
    objects = saved.read(dashboard_files()["opensearch-dashboards.ndjson"])
    bars = objects["visualization", "condor~factories-pilots-by-site"]["attributes"]
    assert json.loads(bars["uiStateJSON"])["vis"]["colors"]["Held"] == RED
    formats = json.loads(objects["index-pattern", "condor~now-schedds"]["attributes"]["fieldFormatMap"])
    red = {name: each["params"]["colors"][0]["range"] for name, each in formats.items() if each["id"] == "color"}
    assert red == {"Silent": "1:Infinity", "PercentLoad": "95:Infinity", "SourcesMissing": "1:Infinity"}


@pytest.mark.parametrize(
    ("name", "start"), [("usage", "30d/d"), ("gpus", "30d/d"), ("efficiency", "7d/d"), ("overview", "1d/h")]
)
def test_a_dashboard_opens_on_whole_buckets(objects, name, start):
    assert objects["dashboard", f"condor~{name}"]["attributes"]["timeFrom"] == f"now-{start}"


def controls_of(objects, name):
    if group := objects["dashboard", f"condor~{name}"]["attributes"].get("controlGroupInput"):
        return list(json.loads(group["panelsJSON"]))
    filters = objects.get(("visualization", f"condor~{name}-filters"))
    controls = json.loads(filters["attributes"]["visState"])["params"]["controls"] if filters else ()
    return [each["fieldName"] for each in controls]


def test_no_control_blanks_most_of_its_dashboard(objects):
    keys = {field: key for key, field in FILTER_GROUP_FIELDS.items()}
    for dashboard in DASHBOARDS:
        sources = [panel.rows for panel in dashboard.panels]
        for field in controls_of(objects, dashboard.name):
            kept = [
                keys[field] in rows.filters if field in keys else field in KINDS[rows.kind].fields for rows in sources
            ]
            assert sum(kept) > len(kept) / 2, (dashboard.name, field)
    needed = {"site": "Site", "user": "UserId", "idle": "Task", "task": "SubTask", "schedds": "ScheddName"}
    assert all(field in controls_of(objects, name) for name, field in needed.items())
    assert {"Site", "UserId", "Project", "Group"} <= set(controls_of(objects, "usage"))


def test_the_problems_and_the_age_of_the_data_come_first(objects):
    def titles(name):
        panels = saved.panels_of(objects["dashboard", f"condor~{name}"])
        return [panel["title"] for panel in panels if panel.get("title")]

    for name in ("overview", "site", "schedds"):
        assert titles(name)[:3] == ["Age of the data", "Problems at last check", "Problems at the last check, if any"]
    assert [each.name for each in DASHBOARDS if "Snapshots taken" in titles(each.name)] == ["health"]


@pytest.mark.parametrize("product", Product)
def test_each_link_has_a_table_whose_names_lead_there(product):
    links = {"site": {"Tickets": "https://t.example.org/?site={name}", "Map": "https://m.example.org/{name}"}}
    objects = saved.read(ndjson(product, Config.model_validate({"links": links})))
    site = objects["dashboard", "condor~site"]
    assert [panel["title"] for panel in saved.panels_of(site)[-2:]] == ["Tickets", "Map"]
    last = site["references"][-1] if product is Product.OPENSEARCH else None
    holder = objects[last["type"], last["id"]] if last else site
    assert "condor~link-site-2" in [each["id"] for each in holder["references"]]
    view = objects["index-pattern", "condor~link-site-2"]["attributes"]
    params = {"type": "a", "urlTemplate": "https://m.example.org/{{value}}", "labelTemplate": "{{value}}"}
    assert (view["title"], json.loads(view["fieldFormatMap"])) == (
        "condor-now-demand",
        {"Site": {"id": "url", "params": params}},
    )
