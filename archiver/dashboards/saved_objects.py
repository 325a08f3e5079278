"""The dashboards as saved objects: data views, searches, visualisations and the dashboards that hold them."""

from collections.abc import Iterator
from typing import Any

import orjson

from archiver.config import Config
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.classic import uses_tsvb, vis_state
from archiver.dashboards.lens import lens_attributes
from archiver.dashboards.model import DAY, FILTERS, GRID_COLUMNS, TIME, Dashboard, Panel, Shape
from archiver.dashboards.shared import Json, panel_query, query
from archiver.records.kinds import KINDS
from archiver.store.indices import index_pattern
from archiver.store.kibana import Product
from archiver.store.templates import build_template

FILE_NAMES = {Product.KIBANA: "kibana.ndjson", Product.OPENSEARCH: "opensearch-dashboards.ndjson"}
# Each type's last migration in the oldest supported release. A later stamp is refused; with none, old migrations run.
_KIBANA_STAMPS = {"dashboard": "8.9.0", "index-pattern": "7.11.0", "search": "8.0.0"}
_OPENSEARCH_STAMPS = {"dashboard": "7.9.3", "index-pattern": "7.6.0", "search": "7.9.3", "visualization": "7.10.0"}
_FIELD_TYPES = {"keyword": "string", "long": "number", "double": "number", "date": "date", "boolean": "boolean"}
_HEIGHTS = {Shape.TILE: 7, Shape.LIST: 22}
_CHART_HEIGHT, _HEADER_HEIGHT = 15, 6
_INDEX_REFERENCE = "kibanaSavedObjectMeta.searchSourceJSON.index"


def _text(value: Any) -> str:
    return orjson.dumps(value).decode()


def _reference(kind: str, object_id: str, name: str) -> Json:
    return {"type": kind, "id": object_id, "name": name}


def _search_source(panel: Panel | None = None) -> Json:
    source = {"query": panel_query(panel), "indexRefName": _INDEX_REFERENCE} if panel else {"query": query()}
    return {"kibanaSavedObjectMeta": {"searchSourceJSON": _text(source | {"filter": []})}}


def _field_list(properties: Json, parent: str = "") -> Iterator[Json]:
    for name, mapping in properties.items():
        if kind := _FIELD_TYPES.get(mapping.get("type")):
            usable = dict.fromkeys(("searchable", "aggregatable", "readFromDocValues"), mapping.get("doc_values", True))
            yield {
                "name": parent + name,
                "type": kind,
                "esTypes": [mapping["type"]],
                "count": 0,
                "scripted": False,
                **usable,
            }
        yield from _field_list(mapping.get("properties") or mapping.get("fields") or {}, f"{parent}{name}.")


def _grid(panels: tuple[Panel, ...], top: int) -> Iterator[Json]:
    x, y, row_height = 0, top, 0
    for panel in panels:
        if x + panel.width > GRID_COLUMNS:
            x, y, row_height = 0, y + row_height, 0
        height = _HEIGHTS.get(panel.shape, _CHART_HEIGHT)
        yield {"x": x, "y": y, "w": panel.width, "h": height}
        x, row_height = x + panel.width, max(row_height, height)


class _Objects:
    """What the two products have in common."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.prefix = config.index_prefix
        self.family = "HTCondor" if self.prefix == "condor" else f"HTCondor {self.prefix}"

    def id(self, *parts: str) -> str:
        # Kibana's ids are unique across spaces. It would give a taken one a random value, which breaks the menu.
        space = self.config.kibana.space
        return "~".join([self.prefix, *([space] if space and space != "default" else []), "-".join(parts)])

    def stamp(self, kind: str) -> Json:
        raise NotImplementedError

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        raise NotImplementedError

    def fields(self, kind: str) -> list[Json]:
        return []

    def all(self) -> list[Json]:
        views = [self.data_view(kind) for kind in KINDS]
        return views + [item for dashboard in DASHBOARDS for item in self.dashboard_objects(dashboard)]

    def saved(self, kind: str, object_id: str, attributes: Json, references: list[Json]) -> Json:
        return {"type": kind, "id": object_id, "attributes": attributes, "references": references, **self.stamp(kind)}

    def view_id(self, kind: str) -> str:
        return self.id("data", kind)

    def data_view(self, kind: str) -> Json:
        pattern = index_pattern(self.prefix, kind)
        attributes = {"title": pattern, "timeFieldName": TIME, "fields": _text(self.fields(kind))}
        return self.saved("index-pattern", self.view_id(kind), attributes, [])

    def search(self, dashboard: Dashboard, panel: Panel) -> Json:
        attributes = {
            "title": f"{self.family}: {panel.title}",
            "description": panel.description(),
            "columns": [key.field for key in panel.by],
            "sort": [[TIME, "desc"]],
            **_search_source(panel),
        }
        view = _reference("index-pattern", self.view_id(panel.rows.kind), _INDEX_REFERENCE)
        return self.saved("search", self.id(dashboard.name, panel.name), attributes, [view])

    def header(self, dashboard: Dashboard) -> Json:
        menu = " · ".join(
            f"**{other.title}**" if other is dashboard else f"[{other.title}](#/view/{self.id(other.name)})"
            for other in DASHBOARDS
        )
        params = {"markdown": f"### {dashboard.question}\n\n{menu}", "fontSize": 12, "openLinksInNewTab": False}
        return {"title": "", "type": "markdown", "params": params}

    def control_views(self, dashboard: Dashboard) -> Iterator[tuple[str, str, str]]:
        """Each filter's label and field, and the data view that offers its values."""
        for name, field in FILTERS.items():
            if kinds := [panel.rows.kind for panel in dashboard.panels if name in panel.rows.filters]:
                yield name.capitalize(), field, self.view_id(max(kinds, key=kinds.count))

    def dashboard(self, dashboard: Dashboard, panels: list[Json], references: list[Json], **more: Any) -> Json:
        attributes = {
            "title": f"{self.family}: {dashboard.title}",
            "description": dashboard.question,
            "version": 1,
            "timeRestore": True,
            "timeFrom": f"now-{dashboard.span // DAY}d",
            "timeTo": "now",
            "refreshInterval": {"pause": True, "value": 180_000},
            "optionsJSON": _text({"useMargins": True, "hidePanelTitles": False}),
            "panelsJSON": _text(panels),
            **_search_source(),
            **more,
        }
        return self.saved("dashboard", self.id(dashboard.name), attributes, references)


def _placed(index: str, place: Json, version: str = "8.9.0", **more: Any) -> Json:
    return {"version": version, "panelIndex": index, "gridData": {**place, "i": index}, **more}


class _KibanaObjects(_Objects):
    def stamp(self, kind: str) -> Json:
        return {"coreMigrationVersion": "8.8.0", "typeMigrationVersion": _KIBANA_STAMPS[kind]}

    def data_view(self, kind: str) -> Json:
        view = super().data_view(kind)
        # Without this, a kind that nothing has been written to yet shows as an error.
        view["attributes"] |= {"name": f"{self.family} {kind}", "allowNoIndex": True}
        return view

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        header = self.header(dashboard) | {
            "uiState": {},
            "data": {"aggs": [], "searchSource": {"query": query(), "filter": []}},
        }
        place = {"x": 0, "y": 0, "w": GRID_COLUMNS, "h": _HEADER_HEIGHT}
        shown = {"savedVis": header, "hidePanelTitles": True, "enhancements": {}}
        panels = [_placed("header", place, type="visualization", embeddableConfig=shown)]
        searches, references = [], []
        for panel, place in zip(dashboard.panels, _grid(dashboard.panels, _HEADER_HEIGHT), strict=True):
            settings: Json = {"enhancements": {}}
            if panel.shape is Shape.LIST:
                searches.append(self.search(dashboard, panel))
                more = {"type": "search", "panelRefName": f"panel_{panel.name}"}
                inner = _reference("search", searches[-1]["id"], more["panelRefName"])
            else:
                settings["attributes"] = lens_attributes(panel, self.view_id(panel.rows.kind))
                settings["description"] = settings["attributes"]["description"]
                more, [inner] = {"type": "lens"}, settings["attributes"]["references"]
            panels.append(_placed(panel.name, place, title=panel.title, embeddableConfig=settings, **more))
            references.append(inner | {"name": f"{panel.name}:{inner['name']}"})
        controls = {}
        for order, (label, field, view) in enumerate(self.control_views(dashboard)):
            given = {"id": field, "fieldName": field, "title": label, "selectedOptions": [], "enhancements": {}}
            controls[field] = {
                "type": "optionsListControl",
                "order": order,
                "width": "medium",
                "grow": True,
                "explicitInput": given,
            }
            references.append(_reference("index-pattern", view, f"controlGroup_{field}:optionsListDataView"))
        # Validation would drop a choice that the control's own data view lacks, though other panels have it.
        ignored = {"ignoreFilters": False, "ignoreQuery": False, "ignoreTimerange": False, "ignoreValidations": True}
        group = {
            "controlStyle": "oneLine",
            "chainingSystem": "HIERARCHICAL",
            "panelsJSON": _text(controls),
            "ignoreParentSettingsJSON": _text(ignored),
        }
        return [*searches, self.dashboard(dashboard, panels, references, controlGroupInput=group)]


class _OpenSearchObjects(_Objects):
    def stamp(self, kind: str) -> Json:
        return {"migrationVersion": {kind: _OPENSEARCH_STAMPS[kind]}}

    def fields(self, kind: str) -> list[Json]:
        """OpenSearch Dashboards does not read them from the server."""
        return list(_field_list(build_template(kind, self.config)["template"]["mappings"]["properties"]))

    def visualization(self, dashboard: Dashboard, name: str, state: Json, references: list[Json], **more: Any) -> Json:
        attributes = {
            "title": f"{self.family}: {dashboard.title}: {state['title'] or name}",
            "description": "",
            "version": 1,
            "uiStateJSON": "{}",
            "visState": _text(state),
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
        if panel.shape is Shape.LIST:
            return self.search(dashboard, panel)
        state = vis_state(panel, index_pattern(self.prefix, panel.rows.kind))
        if uses_tsvb(panel):
            return self.visualization(dashboard, panel.name, state, [], description=panel.description())
        view = _reference("index-pattern", self.view_id(panel.rows.kind), _INDEX_REFERENCE)
        source = _search_source(panel)
        return self.visualization(dashboard, panel.name, state, [view], description=panel.description(), **source)

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        header = self.visualization(dashboard, "header", self.header(dashboard) | {"aggs": []}, [])
        objects = [header, self.controls(dashboard), *(self.panel_object(dashboard, each) for each in dashboard.panels)]
        places = [{"x": 0, "y": y, "w": GRID_COLUMNS, "h": _HEADER_HEIGHT} for y in (0, _HEADER_HEIGHT)]
        places += _grid(dashboard.panels, 2 * _HEADER_HEIGHT)
        titles = ["", "", *(panel.title for panel in dashboard.panels)]
        panels, references = [], []
        for number, (item, place, title) in enumerate(zip(objects, places, titles, strict=True)):
            references.append(_reference(item["type"], item["id"], f"panel_{number}"))
            settings = {"title": title, "hidePanelTitles": not title}
            more = {
                "title": title,
                "embeddableConfig": settings,
                "panelRefName": f"panel_{number}",
            }
            panels.append(_placed(str(number + 1), place, "7.10.2", **more))
        return [*objects, self.dashboard(dashboard, panels, references)]


def first_dashboard_id(config: Config) -> str:
    return _Objects(config).id(DASHBOARDS[0].name)


def ndjson(product: Product, config: Config) -> bytes:
    objects = _KibanaObjects(config) if product is Product.KIBANA else _OpenSearchObjects(config)
    return b"".join(orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects.all())


def dashboard_files() -> dict[str, bytes]:
    """The content of `kibana/`."""
    config = Config.model_validate({})
    return {name: ndjson(product, config) for product, name in FILE_NAMES.items()}
