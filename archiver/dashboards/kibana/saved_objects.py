"""The dashboards as saved objects: data views, searches, visualisations and the dashboards that hold them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import orjson

from archiver.config import Config
from archiver.core.times import DAY
from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
from archiver.dashboards.catalogue.links import link_panels
from archiver.dashboards.kibana.classic import totals_of, ui_state, uses_tsvb, vis_state
from archiver.dashboards.kibana.client import Product
from archiver.dashboards.kibana.gauges import is_of_gauges, query, shortest_bucket, time_field
from archiver.dashboards.kibana.lens import lens_attributes
from archiver.dashboards.palette import RED
from archiver.questions.report.panel import (
    AGE_SIGN_WIDTH,
    DASHBOARD_OF_FIELD,
    FILTER_GROUP_FIELDS,
    GRID_COLUMNS,
    Dashboard,
    Panel,
    PanelType,
)
from archiver.records.kinds import KINDS
from archiver.records.problems import PROBLEMS
from archiver.records.snapshots.model import PASS
from archiver.records.unfinished import UNFINISHED
from archiver.store.indices import ALIASED_KINDS, index_pattern, now_alias
from archiver.store.query import TIME, Json
from archiver.store.search import RUNS, kinds_in
from archiver.store.templates import build_template

_FILE_NAMES = {Product.KIBANA: "kibana.ndjson", Product.OPENSEARCH: "opensearch-dashboards.ndjson"}
# Each type's last migration in the oldest supported release. A later stamp is refused; with none, old migrations run.
_KIBANA_MIGRATION_VERSIONS = {"dashboard": "8.9.0", "index-pattern": "7.11.0", "search": "8.0.0"}
_OPENSEARCH_STAMPS = {"dashboard": "7.9.3", "index-pattern": "7.6.0", "search": "7.9.3", "visualization": "7.10.0"}
_FIELD_TYPES = {"keyword": "string", "long": "number", "double": "number", "date": "date", "boolean": "boolean"}
_HEIGHTS = {PanelType.TILE: 7, PanelType.LIST: 22}
_CHART_HEIGHT, _STATUS_HEIGHT, _HEADER_HEIGHT = 15, 9, 6
_INDEX_REFERENCE = "kibanaSavedObjectMeta.searchSourceJSON.index"
_DRILLDOWN = "DASHBOARD_TO_DASHBOARD_DRILLDOWN"


def _json_text(value: Any) -> str:
    return orjson.dumps(value).decode()


def _reference(kind: str, object_id: str, name: str) -> Json:
    return {"type": kind, "id": object_id, "name": name}


def _search_source(panel: Panel | None = None) -> Json:
    source = {"query": query(panel.rows.conditions), "indexRefName": _INDEX_REFERENCE} if panel else {"query": query()}
    return {"kibanaSavedObjectMeta": {"searchSourceJSON": _json_text(source | {"filter": []})}}


def _field_list(properties: Json, parent: str = "") -> Iterator[Json]:
    for name, mapping in properties.items():
        if kind := _FIELD_TYPES.get(mapping.get("type")):
            usable = dict.fromkeys(("searchable", "aggregatable", "readFromDocValues"), mapping.get("doc_values", True))
            field = {"name": parent + name, "type": kind, "esTypes": [mapping["type"]], "count": 0, "scripted": False}
            yield field | usable
        yield from _field_list(mapping.get("properties") or mapping.get("fields") or {}, f"{parent}{name}.")


def _grid(panels: Sequence[Panel], top: int) -> Iterator[Json]:
    """Yield each panel's area from `top` down. The sign of the data's age stands beside the header."""
    x, y, row_height = 0, top, 0
    for panel in panels:
        if panel.width == AGE_SIGN_WIDTH and panel.rows.level == PASS:
            yield {"x": GRID_COLUMNS - panel.width, "y": 0, "w": panel.width, "h": _HEADER_HEIGHT}
            continue
        if x + panel.width > GRID_COLUMNS:
            x, y, row_height = 0, y + row_height, 0
        is_status = panel.rows.level == PASS or (panel.rows.kind == PROBLEMS and panel.is_latest)
        height = _STATUS_HEIGHT if is_status else _HEIGHTS.get(panel.type, _CHART_HEIGHT)
        yield {"x": x, "y": y, "w": panel.width, "h": height}
        x, row_height = x + panel.width, max(row_height, height)


def _header_area(dashboard: Dashboard) -> Json:
    return {"x": 0, "y": 0, "w": GRID_COLUMNS - (AGE_SIGN_WIDTH if dashboard.age_sign else 0), "h": _HEADER_HEIGHT}


def _with_totals(panels: Sequence[Panel]) -> Iterator[Panel]:
    """Yield the panels, and after each row the tables of totals that OpenSearch Dashboards needs for that row."""
    for _, row in groupby(zip(panels, _grid(panels, _HEADER_HEIGHT), strict=True), lambda pair: pair[1]["y"]):
        in_row = [panel for panel, _ in row]
        totals = list(filter(None, map(totals_of, in_row)))
        yield from in_row
        yield from (replace(panel, width=GRID_COLUMNS // len(totals)) for panel in totals)


def _formats(kind: str, *, is_now: bool) -> Json:
    """Return the formats of a kind's fields. By default, the exit code 50660 would read 50,660."""
    fields = KINDS[kind].fields
    codes = [name for name in fields if fields[name].mapping.get("type") == "long" and re.search("(Code|Id)$", name)]
    ages = [name for name in ("LastSuccess", *(TIME, "Since") * is_now) if name in fields]
    plain = {"id": "number", "params": {"pattern": "0"}}
    return dict.fromkeys(codes, plain) | {name: {"id": "relative_date"} for name in ages}


def _red_formats(kind: str) -> Iterator[tuple[str, Json]]:
    """Yield formats that show trouble in red in a classic table. They do not round, so they suit only whole numbers."""
    tables = (panel for each in DASHBOARDS for panel in each.panels if panel.type is PanelType.TABLE)
    for value in (value for panel in tables if panel.rows.kind == kind for value in panel.values):
        if value.trouble is not None and KINDS[kind].fields[value.of.field].mapping["type"] == "long":
            yield value.of.field, _red_from(value.trouble)
    if kind in ALIASED_KINDS:
        yield "SourcesMissing", _red_from(1)


def _red_from(number: float) -> Json:
    colours = [{"range": f"{number:g}:Infinity", "text": "#ffffff", "background": RED}]
    return {"id": "color", "params": {"fieldType": "number", "colors": colours}}


def _start(dashboard: Dashboard) -> str:
    """Return the start of the time range, on a bucket's edge. TSVB draws a part of a bucket too low."""
    return f"now-{dashboard.span // DAY}d/{'d' if dashboard.reads_ledger or dashboard.span > 7 * DAY else 'h'}"


def _time_range(panel: Panel) -> Json:
    return {"timeRange": {"from": f"now-{panel.window // DAY}d", "to": "now"}} if panel.window else {}


class _Objects:
    """Builds the saved objects that the two products have in common."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.prefix = config.index_prefix
        self.bucket = shortest_bucket(config.snapshots.interval)
        self.title_prefix = "HTCondor" if self.prefix == "condor" else f"HTCondor {self.prefix}"

    def id(self, *parts: str) -> str:
        # Ids are unique across spaces and workspaces. A taken id is replaced by a random id, which breaks the menu.
        space = self.config.kibana.space or self.config.kibana.workspace
        scope = f"{self.prefix}~{space}" if space and space != "default" else self.prefix
        return f"{scope}~{'-'.join(parts)}"

    def stamp(self, kind: str) -> Json:
        """Return the members that say which migrations an object of this type has had."""
        raise NotImplementedError

    def saved(self, kind: str, object_id: str, attributes: Json, references: list[Json]) -> Json:
        return {"type": kind, "id": object_id, "attributes": attributes, "references": references, **self.stamp(kind)}

    def view_attributes(self, kind: str, name: str) -> Json:
        """Return the attributes of a data view that are particular to the product."""
        raise NotImplementedError

    def formats(self, kind: str, *, is_now: bool) -> Json:
        return _formats(kind, is_now=is_now)

    def data_views(self) -> Iterator[Json]:
        """Yield a view of each kind, and of each latest pass. Without a time field, no range can hide that pass."""
        for name in (*(kind for kind in KINDS if kind != UNFINISHED), RUNS):  # only the ledger has its hours right
            attributes = {"title": self.indices_of(name), "timeFieldName": time_field(name)}
            attributes |= self.view_attributes(kinds_in(name)[0], name)
            attributes["fieldFormatMap"] = _json_text(self.formats(kinds_in(name)[0], is_now=False))
            yield self.saved("index-pattern", self.id("data", name), attributes, [])
        for kind in ALIASED_KINDS:
            yield self.now_view(self.id("now", kind), kind, f"{kind} now", self.formats(kind, is_now=True))

    def now_view(self, view_id: str, kind: str, name: str, formats: Json) -> Json:
        attributes = {"title": now_alias(self.prefix, kind), **self.view_attributes(kind, name)}
        return self.saved("index-pattern", view_id, attributes | {"fieldFormatMap": _json_text(formats)}, [])

    def link_view(self, panel: Panel) -> Json:
        """Return a view that shows the panel's keys as links. A field has one format, so each link needs its own."""
        params = {"type": "a", "urlTemplate": panel.link.replace("{name}", "{{value}}"), "labelTemplate": "{{value}}"}
        formats = {panel.by[0].field: {"id": "url", "params": params}}  # `value` is percent-encoded, and escaped
        return self.now_view(self.view_of(panel), panel.rows.kind, panel.name, formats)

    def indices_of(self, searched_kind: str) -> str:
        return ",".join(index_pattern(self.prefix, kind) for kind in kinds_in(searched_kind))

    def bucket_of(self, panel: Panel) -> str:
        """Return the shortest bucket of the panel's time axis, or nothing if any bucket will do."""
        if is_of_gauges(panel):
            return "1h" if panel.rows.rolls_up else self.bucket
        return "1d" if panel.rows.is_ledger else ""

    def view_of(self, panel: Panel) -> str:
        if panel.link:
            return self.id(panel.name)
        return self.id("now" if panel.is_latest else "data", panel.rows.searched_kind)

    def search(self, dashboard: Dashboard, panel: Panel) -> Json:
        attributes = {
            "title": f"{self.title_prefix}: {panel.title}",
            "description": panel.description(),
            "columns": [key.field for key in panel.by],
            "sort": [[TIME, "desc"]],
            **_search_source(panel),
        }
        view = _reference("index-pattern", self.view_of(panel), _INDEX_REFERENCE)
        return self.saved("search", self.id(dashboard.name, panel.name), attributes, [view])

    def header(self, dashboard: Dashboard) -> Json:
        menu = " · ".join(
            f"**{other.title}**" if other.name == dashboard.name else f"[{other.title}](#/view/{self.id(other.name)})"
            for other in DASHBOARDS
        )
        params = {"markdown": f"### {dashboard.description}\n\n{menu}", "fontSize": 12, "openLinksInNewTab": False}
        return {"title": "", "type": "markdown", "params": params}

    def control_views(self, dashboard: Dashboard) -> Iterator[tuple[str, str, str]]:
        """Yield the label and field of each filter that most panels can apply, and a data view that has its values."""
        sources = [panel.rows for panel in dashboard_named(dashboard.name).panels if not panel.is_context]
        for name, field in FILTER_GROUP_FIELDS.items():
            kinds = [rows.kind for rows in sources if name in rows.filters]
            is_wanted = name != "subtask" or dashboard.name == "task"
            if is_wanted and 4 * len(kinds) >= 3 * len(sources):
                yield name.capitalize(), field, self.id("data", max(kinds, key=kinds.count))
        for field, label in dashboard.controls:
            kinds = [rows.kind for rows in sources if field in KINDS[rows.kind].fields]
            yield label, field, self.id("data", max(kinds, key=kinds.count))

    def dashboard(self, dashboard: Dashboard, panels: list[Json], references: list[Json], **more: Any) -> Json:
        attributes = {
            "title": f"{self.title_prefix}: {dashboard.title}",
            "description": dashboard.description,
            "version": 1,
            "timeRestore": True,
            "timeFrom": _start(dashboard),
            "timeTo": "now",
            "refreshInterval": {"pause": True, "value": 180_000},
            "optionsJSON": _json_text({"useMargins": True, "hidePanelTitles": False}),
            "panelsJSON": _json_text(panels),
            **_search_source(),
            **more,
        }
        return self.saved("dashboard", self.id(dashboard.name), attributes, references)


def _on_grid(index: str, area: Json, version: str = "8.9.0", **more: Any) -> Json:
    return {"version": version, "panelIndex": index, "gridData": {**area, "i": index}, **more}


class _KibanaObjects(_Objects):
    def stamp(self, kind: str) -> Json:
        return {"coreMigrationVersion": "8.8.0", "typeMigrationVersion": _KIBANA_MIGRATION_VERSIONS[kind]}

    def view_attributes(self, kind: str, name: str) -> Json:
        # Without `allowNoIndex`, a kind that nothing has been written to yet shows as an error.
        return {"fields": "[]", "name": f"{self.title_prefix} {name}", "allowNoIndex": True}

    def drilldowns(self, dashboard: Dashboard, panel: Panel) -> Iterator[tuple[Json, Json]]:
        """Yield the action for a click on a site, user, task or schedd, with a reference to the action's dashboard."""
        for key in panel.by:
            if (target := DASHBOARD_OF_FIELD.get(key.field)) not in (None, dashboard.name):
                config = {"useCurrentFilters": True, "useCurrentDateRange": True, "openInNewTab": False}
                action = {"factoryId": _DRILLDOWN, "name": f"Open this {key.label.lower()}", "config": config}
                event_id = f"{panel.name}-{target}"
                name = f"{panel.name}:drilldown:{_DRILLDOWN}:{event_id}:dashboardId"
                event = {"eventId": event_id, "triggers": ["FILTER_TRIGGER"], "action": action}
                yield event, _reference("dashboard", self.id(str(target)), name)

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        header = self.header(dashboard) | {
            "uiState": {},
            "data": {"aggs": [], "searchSource": {"query": query(), "filter": []}},
        }
        shown = {"savedVis": header, "hidePanelTitles": True, "enhancements": {}}
        panels = [_on_grid("header", _header_area(dashboard), type="visualization", embeddableConfig=shown)]
        searches, references = [], []
        for panel, area in zip(dashboard.panels, _grid(dashboard.panels, _HEADER_HEIGHT), strict=True):
            settings: Json = {"enhancements": {}, **_time_range(panel)}
            if panel.type is PanelType.LIST:
                searches.append(self.search(dashboard, panel))
                more = {"type": "search", "panelRefName": f"panel_{panel.name}"}
                inner = _reference("search", searches[-1]["id"], more["panelRefName"])
            else:
                settings["attributes"] = lens_attributes(panel, self.view_of(panel), self.bucket_of(panel))
                settings["description"] = settings["attributes"]["description"]
                settings["hidePanelTitles"] = panel.type is PanelType.TILE
                more = {"type": "lens"}
                (inner,) = settings["attributes"]["references"]
                if drilldowns := list(self.drilldowns(dashboard, panel)):
                    settings["enhancements"] = {"dynamicActions": {"events": [event for event, _ in drilldowns]}}
                    references += [reference for _, reference in drilldowns]
            panels.append(_on_grid(panel.name, area, title=panel.title, embeddableConfig=settings, **more))
            references.append(inner | {"name": f"{panel.name}:{inner['name']}"})
        controls = {}
        for order, (label, field, view) in enumerate(self.control_views(dashboard)):
            given = {"id": field, "fieldName": field, "title": label, "selectedOptions": [], "enhancements": {}}
            control = {"type": "optionsListControl", "order": order, "width": "medium", "grow": True}
            controls[field] = control | {"explicitInput": given}
            references.append(_reference("index-pattern", view, f"controlGroup_{field}:optionsListDataView"))
        # Validation would drop a choice that the control's own data view lacks, though other panels have the value.
        ignored = {"ignoreFilters": False, "ignoreQuery": False, "ignoreTimerange": False, "ignoreValidations": True}
        group = {
            "controlStyle": "oneLine",
            "chainingSystem": "HIERARCHICAL",
            "panelsJSON": _json_text(controls),
            "ignoreParentSettingsJSON": _json_text(ignored),
        }
        return [*searches, self.dashboard(dashboard, panels, references, controlGroupInput=group)]


class _OpenSearchObjects(_Objects):
    def stamp(self, kind: str) -> Json:
        return {"migrationVersion": {kind: _OPENSEARCH_STAMPS[kind]}}

    def view_attributes(self, kind: str, name: str) -> Json:
        """List the data view's fields, which OpenSearch Dashboards does not read from the server."""
        mappings = build_template(kind, self.config)["template"]["mappings"]
        return {"fields": _json_text(list(_field_list(mappings["properties"])))}

    def formats(self, kind: str, *, is_now: bool) -> Json:
        return _formats(kind, is_now=is_now) | dict(_red_formats(kind))

    def visualization(self, dashboard: Dashboard, name: str, state: Json, references: list[Json], **more: Any) -> Json:
        attributes = {
            "title": f"{self.title_prefix}: {dashboard.title}: {state['title'] or name}",
            "description": "",
            "version": 1,
            "uiStateJSON": "{}",
            "visState": _json_text(state),
            **_search_source(),
            **more,
        }
        return self.saved("visualization", self.id(dashboard.name, name), attributes, references)

    def controls(self, dashboard: Dashboard) -> Json:
        controls, references = [], []
        options = {"type": "terms", "multiselect": True, "dynamicOptions": True, "size": 50, "order": "desc"}
        for number, (label, field, view) in enumerate(self.control_views(dashboard)):
            references.append(_reference("index-pattern", view, f"control_{number}_index_pattern"))
            control = {"id": str(number + 1), "fieldName": field, "label": label, "parent": "", "type": "list"}
            controls.append(control | {"options": options, "indexPatternRefName": references[-1]["name"]})
        params = {"controls": controls, "updateFiltersOnChange": True, "useTimeFilter": True, "pinFilters": True}
        state = {"title": "", "type": "input_control_vis", "aggs": [], "params": params}
        return self.visualization(dashboard, "filters", state, references)

    def panel_object(self, dashboard: Dashboard, panel: Panel) -> Json:
        if panel.type is PanelType.LIST:
            return self.search(dashboard, panel)
        state = vis_state(panel, self.indices_of(panel.rows.searched_kind), self.bucket_of(panel))
        text = panel.description(ignores_filters=uses_tsvb(panel) and panel.ignores_filters)
        more = {"description": text, "uiStateJSON": _json_text(ui_state(panel))}
        if uses_tsvb(panel):
            return self.visualization(dashboard, panel.name, state, [], **more)
        view = _reference("index-pattern", self.view_of(panel), _INDEX_REFERENCE)
        return self.visualization(dashboard, panel.name, state, [view], **more, **_search_source(panel))

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        header = self.visualization(dashboard, "header", self.header(dashboard) | {"aggs": []}, [])
        shown = list(_with_totals(dashboard.panels))
        objects, areas = [header], [_header_area(dashboard)]
        if any(self.control_views(dashboard)):
            objects.append(self.controls(dashboard))
            areas.append({"x": 0, "y": _HEADER_HEIGHT, "w": GRID_COLUMNS, "h": _HEADER_HEIGHT})
        titles = [*("" for _ in objects), *(panel.title for panel in shown)]
        ranges: list[Json] = [*({} for _ in objects), *map(_time_range, shown)]
        areas += _grid(shown, len(objects) * _HEADER_HEIGHT)
        objects += (self.panel_object(dashboard, panel) for panel in shown)
        panels, references = [], []
        for number, (item, area, title) in enumerate(zip(objects, areas, titles, strict=True)):
            references.append(_reference(item["type"], item["id"], f"panel_{number}"))
            settings = {"title": title, "hidePanelTitles": not title, **ranges[number]}
            more = {"title": title, "embeddableConfig": settings, "panelRefName": f"panel_{number}"}
            panels.append(_on_grid(str(number + 1), area, "7.10.2", **more))
        return [*objects, self.dashboard(dashboard, panels, references)]


def ndjson(product: Product, config: Config) -> bytes:
    builder = _KibanaObjects(config) if product is Product.KIBANA else _OpenSearchObjects(config)
    objects = list(builder.data_views())
    for dashboard in DASHBOARDS:
        saved, links = dashboard.as_saved(config.records.count_mirrors), link_panels(dashboard, config.links)
        objects += map(builder.link_view, links)
        objects += builder.dashboard_objects(replace(saved, panels=(*saved.panels, *links)))
    return b"".join(orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects)


def dashboard_files() -> dict[str, bytes]:
    """Return the content of each file in `kibana/`."""
    config = Config.model_validate({})
    return {name: ndjson(product, config) for product, name in _FILE_NAMES.items()}


def first_dashboard_id(config: Config) -> str:
    return _Objects(config).id(DASHBOARDS[0].name)
