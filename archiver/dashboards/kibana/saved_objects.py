"""The dashboards as saved objects: data views, searches, visualisations and the dashboards that hold them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import orjson

from archiver.config import Config
from archiver.core.times import DAY
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.kibana.classic import totals_of, ui_state, uses_tsvb, vis_state
from archiver.dashboards.kibana.client import Product, import_dashboards
from archiver.dashboards.kibana.gauges import query, shortest_bucket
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
from archiver.records.snapshots.model import PASS
from archiver.store.indices import ALIASED_KINDS, index_pattern, now_alias
from archiver.store.query import TIME, Json
from archiver.store.templates import build_template

FILE_NAMES = {Product.KIBANA: "kibana.ndjson", Product.OPENSEARCH: "opensearch-dashboards.ndjson"}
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
            yield {
                "name": parent + name,
                "type": kind,
                "esTypes": [mapping["type"]],
                "count": 0,
                "scripted": False,
                **usable,
            }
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
    """The panels, and after each row of them the tables that OpenSearch Dashboards needs to complete it."""
    for _, row in groupby(zip(panels, _grid(panels, 0), strict=True), lambda placed: placed[1]["y"]):
        in_row = [panel for panel, _ in row]
        totals = list(filter(None, map(totals_of, in_row)))
        yield from in_row
        yield from (replace(panel, width=GRID_COLUMNS // len(totals)) for panel in totals)


def _own_time_range(panel: Panel) -> Json:
    return {"timeRange": {"from": f"now-{panel.window // DAY}d", "to": "now"}} if panel.window else {}


class _Objects:
    """What the two products have in common."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.prefix = config.index_prefix
        self.bucket = shortest_bucket(config.snapshots.interval)
        self.title_prefix = "HTCondor" if self.prefix == "condor" else f"HTCondor {self.prefix}"

    def id(self, *parts: str) -> str:
        # Kibana's ids are unique across spaces. It would give a taken one a random value, which breaks the menu.
        space = self.config.kibana.space
        scope = f"{self.prefix}~{space}" if space and space != "default" else self.prefix
        return f"{scope}~{'-'.join(parts)}"

    def migration_version(self, kind: str) -> Json:
        raise NotImplementedError

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        raise NotImplementedError

    def fields(self, kind: str) -> list[Json]:
        return []

    def all(self) -> list[Json]:
        views = [self.data_view(kind) for kind in KINDS] + [self.now_view(kind) for kind in ALIASED_KINDS]
        dashboards = (each.as_saved(self.config.records.count_mirrors) for each in DASHBOARDS)
        return views + [item for dashboard in dashboards for item in self.dashboard_objects(dashboard)]

    def saved(self, kind: str, object_id: str, attributes: Json, references: list[Json]) -> Json:
        return {
            "type": kind,
            "id": object_id,
            "attributes": attributes,
            "references": references,
            **self.migration_version(kind),
        }

    def view_id(self, kind: str) -> str:
        return self.id("data", kind)

    def data_view(self, kind: str) -> Json:
        pattern = index_pattern(self.prefix, kind)
        attributes = {"title": pattern, "timeFieldName": TIME, "fields": _json_text(self.fields(kind))}
        return self.saved("index-pattern", self.view_id(kind), attributes, [])

    def now_view(self, kind: str) -> Json:
        """The data view of a kind's latest pass. It has no time field, so no time range hides that pass."""
        view: Json = self.data_view(kind) | {"id": self.id("now", kind)}
        del view["attributes"]["timeFieldName"]
        as_age = _json_text({TIME: {"id": "relative_date"}})
        view["attributes"] |= {"title": now_alias(self.prefix, kind), "fieldFormatMap": as_age}
        if "name" in view["attributes"]:
            view["attributes"]["name"] += " now"
        return view

    def bucket_of(self, panel: Panel) -> str:
        return "1h" if panel.rows.rolls_up else self.bucket

    def view_of(self, panel: Panel) -> str:
        return self.id("now" if panel.is_latest else "data", panel.rows.kind)

    def search(self, dashboard: Dashboard, panel: Panel) -> Json:
        attributes = {
            "title": f"{self.title_prefix}: {panel.title}",
            "description": panel.description(),
            "columns": [key.field for key in panel.by],
            "sort": [[TIME, "desc"]],
            **_search_source(panel),
        }
        view = _reference("index-pattern", self.view_id(panel.rows.kind), _INDEX_REFERENCE)
        return self.saved("search", self.id(dashboard.name, panel.name), attributes, [view])

    def header(self, dashboard: Dashboard) -> Json:
        menu = " · ".join(
            f"**{other.title}**" if other.name == dashboard.name else f"[{other.title}](#/view/{self.id(other.name)})"
            for other in DASHBOARDS
        )
        params = {"markdown": f"### {dashboard.description}\n\n{menu}", "fontSize": 12, "openLinksInNewTab": False}
        return {"title": "", "type": "markdown", "params": params}

    def control_views(self, dashboard: Dashboard) -> Iterator[tuple[str, str, str]]:
        """Each filter's label and field, and the data view that offers its values."""
        every_kind = [panel.rows.kind for panel in dashboard.panels]
        for name, field in FILTER_GROUP_FIELDS.items():
            kinds = [panel.rows.kind for panel in dashboard.panels if name in panel.rows.filters]
            if kinds and (field in DASHBOARD_OF_FIELD or 2 * len(kinds) > len(every_kind)):
                yield name.capitalize(), field, self.view_id(max(kinds, key=kinds.count))
        for field, label in dashboard.controls:
            kinds = [kind for kind in every_kind if field in KINDS[kind].fields]
            yield label, field, self.view_id(max(kinds, key=kinds.count))

    def dashboard(self, dashboard: Dashboard, panels: list[Json], references: list[Json], **more: Any) -> Json:
        attributes = {
            "title": f"{self.title_prefix}: {dashboard.title}",
            "description": dashboard.description,
            "version": 1,
            "timeRestore": True,
            "timeFrom": f"now-{dashboard.span // DAY}d",
            "timeTo": "now",
            "refreshInterval": {"pause": True, "value": 180_000},
            "optionsJSON": _json_text({"useMargins": True, "hidePanelTitles": False}),
            "panelsJSON": _json_text(panels),
            **_search_source(),
            **more,
        }
        return self.saved("dashboard", self.id(dashboard.name), attributes, references)


def _placed(index: str, place: Json, version: str = "8.9.0", **more: Any) -> Json:
    return {"version": version, "panelIndex": index, "gridData": {**place, "i": index}, **more}


class _KibanaObjects(_Objects):
    def migration_version(self, kind: str) -> Json:
        return {"coreMigrationVersion": "8.8.0", "typeMigrationVersion": _KIBANA_MIGRATION_VERSIONS[kind]}

    def data_view(self, kind: str) -> Json:
        view = super().data_view(kind)
        # Without this, a kind that nothing has been written to yet shows as an error.
        view["attributes"] |= {"name": f"{self.title_prefix} {kind}", "allowNoIndex": True}
        return view

    def drilldowns(self, dashboard: Dashboard, panel: Panel) -> Iterator[tuple[Json, Json]]:
        """What a click on a site, user, task or schedd offers, and its reference to the dashboard that it opens."""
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
        place = {"x": 0, "y": 0, "w": GRID_COLUMNS, "h": _HEADER_HEIGHT}
        shown = {"savedVis": header, "hidePanelTitles": True, "enhancements": {}}
        panels = [_placed("header", place, type="visualization", embeddableConfig=shown)]
        searches, references = [], []
        for panel, place in zip(dashboard.panels, _grid(dashboard.panels, _HEADER_HEIGHT), strict=True):
            settings: Json = {"enhancements": {}, **_own_time_range(panel)}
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
            "panelsJSON": _json_text(controls),
            "ignoreParentSettingsJSON": _json_text(ignored),
        }
        return [*searches, self.dashboard(dashboard, panels, references, controlGroupInput=group)]


class _OpenSearchObjects(_Objects):
    def migration_version(self, kind: str) -> Json:
        return {"migrationVersion": {kind: _OPENSEARCH_STAMPS[kind]}}

    def fields(self, kind: str) -> list[Json]:
        """The data view's fields, which OpenSearch Dashboards does not read from the server."""
        return list(_field_list(build_template(kind, self.config)["template"]["mappings"]["properties"]))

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
        state = vis_state(panel, index_pattern(self.prefix, panel.rows.kind), self.bucket_of(panel))
        if uses_tsvb(panel):
            text, order = panel.description(ignores_filters=panel.ignores_filters), _json_text(ui_state(panel))
            return self.visualization(dashboard, panel.name, state, [], description=text, uiStateJSON=order)
        view = _reference("index-pattern", self.view_of(panel), _INDEX_REFERENCE)
        source = _search_source(panel)
        return self.visualization(dashboard, panel.name, state, [view], description=panel.description(), **source)

    def dashboard_objects(self, dashboard: Dashboard) -> list[Json]:
        header = self.visualization(dashboard, "header", self.header(dashboard) | {"aggs": []}, [])
        shown = list(_with_totals(dashboard.panels))
        objects = [header, self.controls(dashboard), *(self.panel_object(dashboard, each) for each in shown)]
        places = [{"x": 0, "y": y, "w": GRID_COLUMNS, "h": _HEADER_HEIGHT} for y in (0, _HEADER_HEIGHT)]
        places += _grid(shown, 2 * _HEADER_HEIGHT)
        titles = ["", "", *(panel.title for panel in shown)]
        ranges = [{}, {}, *map(_own_time_range, shown)]
        panels, references = [], []
        for number, (item, place, title) in enumerate(zip(objects, places, titles, strict=True)):
            references.append(_reference(item["type"], item["id"], f"panel_{number}"))
            settings = {"title": title, "hidePanelTitles": not title, **ranges[number]}
            more = {
                "title": title,
                "embeddableConfig": settings,
                "panelRefName": f"panel_{number}",
            }
            panels.append(_placed(str(number + 1), place, "7.10.2", **more))
        return [*objects, self.dashboard(dashboard, panels, references)]


def ndjson(product: Product, config: Config) -> bytes:
    objects = _KibanaObjects(config) if product is Product.KIBANA else _OpenSearchObjects(config)
    return b"".join(orjson.dumps(item, option=orjson.OPT_APPEND_NEWLINE) for item in objects.all())


def dashboard_files() -> dict[str, bytes]:
    """The content of `kibana/`."""
    config = Config.model_validate({})
    return {name: ndjson(product, config) for product, name in FILE_NAMES.items()}


def install_dashboards(config: Config) -> str:
    """Import the dashboards, replacing those of an earlier run. Returns a line that says what went where."""
    imported = import_dashboards(config, lambda product: ndjson(product, config))
    link = f"{imported.url}/app/dashboards#/view/{_Objects(config).id(DASHBOARDS[0].name)}"
    return f"imported {len(DASHBOARDS)} dashboards ({imported.objects} saved objects) into {imported.where}: {link}"
