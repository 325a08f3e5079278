"""The dashboards as saved objects: data views, searches, visualisations and the dashboards that hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import orjson

from archiver.config import Config
from archiver.core.times import DAY
from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
from archiver.dashboards.kibana.classic import totals_of, ui_state, uses_tsvb, vis_state
from archiver.dashboards.kibana.client import Product
from archiver.dashboards.kibana.gauges import is_of_gauges, query, shortest_bucket, time_field
from archiver.dashboards.kibana.lens import lens_attributes
from archiver.questions.report.panel import (
    DASHBOARD_OF_FIELD,
    FILTER_GROUP_FIELDS,
    GRID_COLUMNS,
    Dashboard,
    Panel,
    PanelType,
)
from archiver.records.kinds import KINDS
from archiver.records.ledger import LEDGER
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
    x, y, row_height = 0, top, 0
    for panel in panels:
        if x + panel.width > GRID_COLUMNS:
            x, y, row_height = 0, y + row_height, 0
        height = _STATUS_HEIGHT if panel.rows.level == PASS else _HEIGHTS.get(panel.type, _CHART_HEIGHT)
        yield {"x": x, "y": y, "w": panel.width, "h": height}
        x, row_height = x + panel.width, max(row_height, height)


def _with_totals(panels: Sequence[Panel]) -> Iterator[Panel]:
    """Yield the panels, and after each row the tables of totals that OpenSearch Dashboards needs for that row."""
    for _, row in groupby(zip(panels, _grid(panels, 0), strict=True), lambda pair: pair[1]["y"]):
        in_row = [panel for panel, _ in row]
        totals = list(filter(None, map(totals_of, in_row)))
        yield from in_row
        yield from (replace(panel, width=GRID_COLUMNS // len(totals)) for panel in totals)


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

    def data_views(self) -> Iterator[Json]:
        """Yield a view of each kind, and of each latest pass. Without a time field, no range can hide that pass."""
        for name in (*(kind for kind in KINDS if kind != UNFINISHED), RUNS):  # only the ledger has its hours right
            attributes = {"title": self.indices_of(name), "timeFieldName": time_field(name)}
            attributes |= self.view_attributes(kinds_in(name)[0], name)
            yield self.saved("index-pattern", self.id("data", name), attributes, [])
        for kind in ALIASED_KINDS:
            attributes = {"title": now_alias(self.prefix, kind), **self.view_attributes(kind, f"{kind} now")}
            attributes["fieldFormatMap"] = _json_text({TIME: {"id": "relative_date"}})
            yield self.saved("index-pattern", self.id("now", kind), attributes, [])

    def indices_of(self, searched_kind: str) -> str:
        return ",".join(index_pattern(self.prefix, kind) for kind in kinds_in(searched_kind))

    def bucket_of(self, panel: Panel) -> str:
        """Return the shortest bucket of the panel's time axis, or nothing if any bucket will do."""
        if is_of_gauges(panel):
            return "1h" if panel.rows.rolls_up else self.bucket
        return "1d" if panel.rows.is_ledger else ""

    def view_of(self, panel: Panel) -> str:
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
        """Yield each filter's label and field, and the data view that offers its values.

        A filter that the ledger lacks says so, and is offered only where the dashboard has other panels.
        """
        has_other_panels = not all(panel.rows.is_ledger for panel in dashboard_named(dashboard.name).panels)
        for label, field, view in self._filters(dashboard):
            if not dashboard.reads_ledger or field in KINDS[LEDGER].fields:
                yield label, field, view
            elif has_other_panels:
                yield f"{label} (empties the totals)", field, view

    def _filters(self, dashboard: Dashboard) -> Iterator[tuple[str, str, str]]:
        every_kind = [panel.rows.kind for panel in dashboard.panels]
        for name, field in FILTER_GROUP_FIELDS.items():
            kinds = [panel.rows.kind for panel in dashboard.panels if name in panel.rows.filters]
            if kinds and (field in DASHBOARD_OF_FIELD or 2 * len(kinds) > len(every_kind)):
                yield name.capitalize(), field, self.id("data", max(kinds, key=kinds.count))
        for field, label in dashboard.controls:
            kinds = [kind for kind in every_kind if field in KINDS[kind].fields]
            yield label, field, self.id("data", max(kinds, key=kinds.count))

    def dashboard(self, dashboard: Dashboard, panels: list[Json], references: list[Json], **more: Any) -> Json:
        attributes = {
            "title": f"{self.title_prefix}: {dashboard.title}",
            "description": dashboard.description,
            "version": 1,
            "timeRestore": True,
            "timeFrom": f"now-{dashboard.span // DAY}d{'/d' if dashboard.reads_ledger else ''}",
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
        area = {"x": 0, "y": 0, "w": GRID_COLUMNS, "h": _HEADER_HEIGHT}
        shown = {"savedVis": header, "hidePanelTitles": True, "enhancements": {}}
        panels = [_on_grid("header", area, type="visualization", embeddableConfig=shown)]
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
        if uses_tsvb(panel):
            text, order = panel.description(ignores_filters=panel.ignores_filters), _json_text(ui_state(panel))
            return self.visualization(dashboard, panel.name, state, [], description=text, uiStateJSON=order)
        view = _reference("index-pattern", self.view_of(panel), _INDEX_REFERENCE)
        source = _search_source(panel)
        return self.visualization(dashboard, panel.name, state, [view], description=panel.description(), **source)

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        header = self.visualization(dashboard, "header", self.header(dashboard) | {"aggs": []}, [])
        shown = list(_with_totals(dashboard.panels))
        objects = [header, self.controls(dashboard), *(self.panel_object(dashboard, panel) for panel in shown)]
        areas = [{"x": 0, "y": y, "w": GRID_COLUMNS, "h": _HEADER_HEIGHT} for y in (0, _HEADER_HEIGHT)]
        areas += _grid(shown, 2 * _HEADER_HEIGHT)
        titles = ["", "", *(panel.title for panel in shown)]
        ranges = [{}, {}, *map(_time_range, shown)]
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
        objects += builder.dashboard_objects(dashboard.as_saved(config.records.count_mirrors))
    return b"".join(orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects)


def dashboard_files() -> dict[str, bytes]:
    """Return the content of each file in `kibana/`."""
    config = Config.model_validate({})
    return {name: ndjson(product, config) for product, name in _FILE_NAMES.items()}


def first_dashboard_id(config: Config) -> str:
    return _Objects(config).id(DASHBOARDS[0].name)
