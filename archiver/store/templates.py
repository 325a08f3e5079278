"""Index templates: made from the models, shipped in `mappings/`, and installed under the configured prefix."""

from typing import Any, Literal

import orjson

from archiver.config import Config
from archiver.errors import StoreError, UsageError
from archiver.logs import log, warn_sparingly
from archiver.records.document import MONTHLY_KINDS
from archiver.records.fields import BOOLEAN, DOUBLE, KEYWORD, field_types
from archiver.records.kinds import KINDS
from archiver.records.normalise import promoted_types
from archiver.store.connection import Connection, reason_of
from archiver.store.indices import MARK, bears_our_mark, mappings_of, own_indices

Standing = Literal["missing", "outdated", "current", "newer", "foreign"]

TEMPLATE_VERSION = 1
_SETUP_REMEDY = "Run `condor-archiver setup` with the set-up role of docs/security.md."
_CUSTOM_MAPPINGS = {"str": KEYWORD.mapping, "num": DOUBLE.mapping, "bool": BOOLEAN.mapping}


def count_fields(properties: dict[str, Any]) -> int:
    return sum(1 + count_fields(mapping.get("properties", {})) for mapping in properties.values())


def build_template(kind: str, config: Config) -> dict[str, Any]:
    is_job = kind in MONTHLY_KINDS
    types = field_types(KINDS[kind]) | (promoted_types(config.records.promote) if is_job else {})
    properties = {name: types[name].mapping for name in sorted(types)}
    mappings: dict[str, Any] = {
        "_meta": {"managed_by": MARK, "version": TEMPLATE_VERSION},
        "dynamic": False,
        "date_detection": False,
        "properties": properties,
    }
    settings: dict[str, Any] = {"number_of_shards": 1, "auto_expand_replicas": "0-1", "codec": "best_compression"}
    if is_job:
        # Refreshing hundreds of fields each second is costly, so it stops soon after the last search.
        settings["search.idle.after"] = "2s"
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
        "_meta": {"managed_by": MARK},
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
            raise StoreError("this user may not manage index templates", _SETUP_REMEDY)
        log.debug("this user may not read templates, so they are taken to be installed")
        return {}
    templates = {kind: build_template(kind, connection.config) for kind in KINDS}
    standings = {kind: standing_of(installed.get(kind), templates[kind]) for kind in KINDS}
    if foreign := [kind for kind in KINDS if standings[kind] == "foreign"]:
        raise UsageError(
            f"the template {connection.prefix}-{foreign[0]} is another program's",
            "Choose another --index-prefix, or delete that template.",
        )
    outcomes = {}
    for kind, template in templates.items():
        if standings[kind] == "newer":
            log.warning("a template is from a newer release, and is left alone", template=f"{connection.prefix}-{kind}")
            outcomes[kind] = "newer, left alone"
        elif standings[kind] == "current" and not replace:
            outcomes[kind] = "current"
        else:
            # The indices come first, so that a run that is cut short is done again.
            for index in own_indices(connection, kind):
                _update_index(connection, index, template["template"])
            name, is_new = f"{connection.prefix}-{kind}", standings[kind] == "missing"
            if connection.request("PUT", f"/_index_template/{name}", template, accept=(403,)).status != 403:
                outcomes[kind] = "installed" if is_new else "updated"
            elif replace or (is_new and kind in MONTHLY_KINDS):
                raise StoreError(f"this user may not install the template {name}", _SETUP_REMEDY)
            else:  # after an upgrade, archiving goes on until someone runs `setup`
                warn_sparingly(f"a template is {standings[kind]}", template=name, remedy=_SETUP_REMEDY)
                outcomes[kind] = standings[kind]
    return outcomes


def standing_of(present: dict[str, Any] | None, wanted: dict[str, Any]) -> Standing:
    if present is None:
        return "missing"
    if present.get("version", 0) > TEMPLATE_VERSION:
        return "newer"
    if not bears_our_mark(present):
        return "foreign"
    have = present.get("template", {}).get("mappings", {}).get("properties", {})
    lacks_fields = _new_fields(have, wanted["template"]["mappings"]["properties"])
    return "outdated" if present.get("version", 0) < TEMPLATE_VERSION or lacks_fields else "current"


def _new_fields(have: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    new = {}
    for name, mapping in wanted.items():
        if name not in have:
            new[name] = mapping
        elif "properties" in have[name] and (
            inner := _new_fields(have[name]["properties"], mapping.get("properties", {}))
        ):
            new[name] = mapping | {"properties": inner}
    return new


def _update_index(connection: Connection, index: str, template: dict[str, Any]) -> None:
    """Add the new fields. A field whose type differs has to wait for the next index."""
    present = mappings_of(connection, index)
    # Another program's index must not get our mark, which would expose it to retention.
    if not present or not bears_our_mark(present) or present["_meta"].get("version", 0) > TEMPLATE_VERSION:
        return
    have, wanted = present.get("properties", {}), template["mappings"]["properties"]
    if retyped := [name for name in wanted if name in have and _type_of(have[name]) != _type_of(wanted[name])]:
        log.warning("an index keeps the older type of some fields", index=index, fields=", ".join(retyped))
    new = _new_fields(have, wanted)
    changes = {"_mapping": template["mappings"] | {"properties": new}}
    if limit := template["settings"]["index"].get("mapping.total_fields.limit"):
        needed = count_fields(have) + count_fields(new)
        changes = {"_settings": {"index.mapping.total_fields.limit": max(limit, needed)}} | changes
    for endpoint, change in changes.items():
        status, answer = connection.request("PUT", f"/{index}/{endpoint}", change, accept=(400, 403, 404))
        if status != 200:
            warn_sparingly("an index keeps its older mapping", index=index, cause=reason_of(answer.get("error")))
            break


def _type_of(mapping: dict[str, Any]) -> Any:
    return mapping.get("type", "object")


def template_files() -> dict[str, bytes]:
    """The content of `mappings/`."""
    config = Config.model_validate({})
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return {f"{kind}.json": orjson.dumps(build_template(kind, config), option=options) for kind in KINDS}
