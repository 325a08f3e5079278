"""Index templates: made from the models, shipped in `mappings/`, and installed under the configured prefix."""

from typing import Any

import orjson

from archiver.config import Config
from archiver.errors import StoreError
from archiver.logs import log
from archiver.records.document import MONTHLY_KINDS
from archiver.records.fields import KEYWORD, field_types
from archiver.records.kinds import KINDS
from archiver.records.normalise import promoted_types
from archiver.store.connection import Connection, reason_of
from archiver.store.indices import own_indices

TEMPLATE_VERSION = 1
# Doc values are enough to filter and chart by, and cost far less disk than an index as well.
_CUSTOM_MAPPINGS = {
    "str": KEYWORD.mapping,
    "num": {"type": "double", "index": False},
    "bool": {"type": "boolean"},
}


def count_fields(properties: dict[str, Any]) -> int:
    return sum(1 + count_fields(mapping.get("properties", {})) for mapping in properties.values())


def build_template(kind: str, config: Config) -> dict[str, Any]:
    is_job = kind in MONTHLY_KINDS
    types = field_types(KINDS[kind]) | (promoted_types(config.records.promote) if is_job else {})
    properties = {name: types[name].mapping for name in sorted(types)}
    mappings: dict[str, Any] = {
        "_meta": {"managed_by": "condor-archiver", "version": TEMPLATE_VERSION},
        "dynamic": False,
        "date_detection": False,
        "properties": properties,
    }
    settings: dict[str, Any] = {"number_of_shards": 1, "auto_expand_replicas": "0-1", "codec": "best_compression"}
    if is_job:
        settings["mapping.total_fields.limit"] = count_fields(properties) + config.server.custom_fields
        mappings["dynamic_templates"] = [
            {f"custom_{bucket}": {"path_match": f"custom.{bucket}.*", "mapping": mapping}}
            for bucket, mapping in _CUSTOM_MAPPINGS.items()
        ]
    return {
        "index_patterns": [f"{config.index_prefix}-{kind}-*"],
        # A longer prefix wins where two archives' patterns overlap.
        "priority": 200 + len(config.index_prefix),
        "version": TEMPLATE_VERSION,
        "_meta": {"managed_by": "condor-archiver"},
        "template": {"settings": {"index": settings}, "mappings": mappings},
    }


def installed_templates(connection: Connection) -> dict[str, dict[str, Any]] | None:
    """The server's templates by kind, or None where this user may not read them."""
    status, answer = connection.request("GET", f"/_index_template/{connection.prefix}-*", accept=(403, 404))
    if status == 403:
        return None
    listed = answer.get("index_templates", []) if isinstance(answer, dict) else []
    by_name = {entry["name"]: entry["index_template"] for entry in listed}
    return {kind: by_name[name] for kind in KINDS if (name := f"{connection.prefix}-{kind}") in by_name}


def install_templates(connection: Connection, *, replace: bool = False) -> dict[str, str]:
    """Install what is missing or older; with `replace`, what has our version too. Say what became of each kind."""
    installed = installed_templates(connection)
    if installed is None:
        if replace:
            raise StoreError("this user may not manage index templates", "Use the set-up role of docs/security.md.")
        log.debug("this user may not read templates, so they are taken to be installed")
        return {}
    outcomes = {}
    for kind in KINDS:
        template, present = build_template(kind, connection.config), installed.get(kind)
        version = present.get("version", 0) if present else 0
        if version > TEMPLATE_VERSION:
            log.warning("a template is from a newer release, and is left alone", template=f"{connection.prefix}-{kind}")
            outcomes[kind] = "newer, left alone"
        elif present and version == TEMPLATE_VERSION and not replace and _has_fields(present, template):
            outcomes[kind] = "current"
        else:
            connection.request("PUT", f"/_index_template/{connection.prefix}-{kind}", template)
            outcomes[kind] = "updated" if present else "installed"
            if present:
                _update_indices(connection, kind, template["template"])
    return outcomes


def _has_fields(present: dict[str, Any], wanted: dict[str, Any]) -> bool:
    have = present.get("template", {}).get("mappings", {}).get("properties", {})
    return bool(have.keys() >= wanted["template"]["mappings"]["properties"].keys())


def _update_indices(connection: Connection, kind: str, template: dict[str, Any]) -> None:
    """Add new fields to the indices that exist. A field whose type differs has to wait for the next index."""
    wanted = template["mappings"]["properties"]
    for index in own_indices(connection, kind):
        status, answer = connection.request("GET", f"/{index}/_mapping", accept=(400, 403, 404))
        have = answer[index]["mappings"].get("properties", {}) if status == 200 else {}
        new = {name: mapping for name, mapping in wanted.items() if name not in have}
        changes: list[tuple[str, dict[str, Any]]] = [
            ("_mapping", {"_meta": template["mappings"]["_meta"], "properties": new})
        ]
        if limit := template["settings"]["index"].get("mapping.total_fields.limit"):
            needed = count_fields(have) + count_fields(new)
            changes.insert(0, ("_settings", {"index.mapping.total_fields.limit": max(limit, needed)}))
        for endpoint, change in changes:
            status, answer = connection.request("PUT", f"/{index}/{endpoint}", change, accept=(400, 403, 404))
            if status != 200:
                log.warning("an index keeps its older mapping", index=index, cause=reason_of(answer.get("error")))
                break


def template_files() -> dict[str, bytes]:
    """The content of `mappings/`."""
    config = Config.model_validate({})
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return {f"{kind}.json": orjson.dumps(build_template(kind, config), option=options) for kind in KINDS}
