"""Index templates: made from the models, shipped in `mappings/`, and installed under the configured prefix."""

from functools import partial
from typing import Any, Literal

import orjson

from archiver.config import Config
from archiver.core.errors import StoreError, UsageError
from archiver.core.logs import log, warn_throttled
from archiver.records.custom import BUCKET_TYPES
from archiver.records.jobs.normalise import promoted_types
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.store.client import Client
from archiver.store.indices import MANAGED_BY, index_pattern, is_managed, mappings_of, open_indices

TemplateStatus = Literal["missing", "outdated", "current", "newer", "foreign"]

TEMPLATE_VERSION = 2
SETUP_REMEDY = "Run `condor-archiver setup` with the setup role of docs/security.md."
_DEFAULT_SETTINGS = {"number_of_shards": 1, "auto_expand_replicas": "0-1", "codec": "best_compression"}


def _count_fields(properties: dict[str, Any]) -> int:
    return sum(1 + _count_fields(mapping.get("properties", {})) for mapping in properties.values())


def job_shards(data_nodes: int | None = None) -> int:
    """Return the shards for a month of jobs or attempts. Two hold a million jobs a day, which takes several nodes."""
    return 1 if data_nodes == 1 else 2


def _component_names(prefix: str, *, is_job: bool = True) -> list[str]:
    """Name the component templates: the defaults and then the site's, each for all indices and then for jobs."""
    stems = [prefix, f"{prefix}-jobs"] if is_job else [prefix]
    return [f"{stem}@{whose}" for whose in ("defaults", "custom") for stem in stems]


def _install_components(client: Client) -> None:
    """Write the defaults, and create the site's templates empty. If this user may not, the next step says so."""
    for_all, for_jobs, *site_names = _component_names(client.prefix)
    shards = job_shards(client.cluster_health().get("number_of_data_nodes"))  # the setup role may not ask
    for name, settings in ((for_all, _DEFAULT_SETTINGS), (for_jobs, {"number_of_shards": shards})):
        defaults = {"template": {"settings": {"index": settings}}, "_meta": {"managed_by": MANAGED_BY}}
        client.put_component_template(name, defaults, replace=True)
    for name in site_names:
        client.put_component_template(name, {"template": {}}, replace=False)


def build_template(kind: str, config: Config) -> dict[str, Any]:
    is_job = kind in JOB_KINDS
    types = KINDS[kind].fields | (promoted_types(config.records.promote) if is_job else {})
    properties = {name: types[name].mapping for name in sorted(types)}
    mappings: dict[str, Any] = {
        "_meta": {"managed_by": MANAGED_BY, "version": TEMPLATE_VERSION},
        "dynamic": False,
        "date_detection": False,
        "properties": properties,
    }
    settings: dict[str, Any] = {"refresh_interval": "-1"} if KINDS[kind].is_refreshed_by_writer else {}
    if is_job:
        # Refreshing hundreds of fields each second is costly, so refreshing stops soon after the last search.
        settings["search.idle.after"] = "2s"
        settings["mapping.total_fields.limit"] = _count_fields(properties) + config.server.custom_fields
        mappings["dynamic_templates"] = [
            {f"custom_{bucket}": {"path_match": f"custom.{bucket}.*", "mapping": field_type.mapping}}
            for bucket, field_type in BUCKET_TYPES.items()
        ]
    prefix = config.index_prefix
    return {
        "index_patterns": [index_pattern(prefix, kind), *(f"{prefix}-{name}" for name in KINDS[kind].other_indices)],
        # A longer prefix wins where two archives' patterns overlap.
        "priority": 200 + len(prefix),
        "version": TEMPLATE_VERSION,
        # An index template's own settings would beat the site's, so the defaults are a component too.
        "composed_of": _component_names(prefix, is_job=is_job),
        "_meta": {"managed_by": MANAGED_BY},
        "template": {"settings": {"index": settings}, "mappings": mappings},
    }


def installed_templates(client: Client) -> dict[str, dict[str, Any]] | None:
    """Return the server's templates by kind, or None if this user may not read them."""
    if (by_name := client.templates()) is None:
        return None
    return {kind: by_name[name] for kind in KINDS if (name := f"{client.prefix}-{kind}") in by_name}


def install_templates(client: Client, config: Config, *, replace: bool = False) -> dict[str, str]:
    """Install the templates that are missing or outdated, or with `replace` all. Return each kind's outcome."""
    installed = installed_templates(client)
    if installed is None:
        if replace:
            raise StoreError("this user may not manage index templates", SETUP_REMEDY)
        log.debug("this user may not read templates, so they are taken to be installed")
        return {}
    templates = {kind: build_template(kind, config) for kind in KINDS}
    statuses = {kind: template_status(installed.get(kind), templates[kind]) for kind in KINDS}
    if foreign := [kind for kind in KINDS if statuses[kind] == "foreign"]:
        raise UsageError(
            f"the template {client.prefix}-{foreign[0]} is another program's",
            "Choose another --index-prefix, or delete that template.",
        )
    if replace or {"missing", "outdated"} & {*statuses.values()}:
        _install_components(client)
    outcomes = {}
    for kind, template in templates.items():
        if statuses[kind] == "newer":
            log.warning("a template is from a newer release, and is left alone", template=f"{client.prefix}-{kind}")
            outcomes[kind] = "newer, left alone"
        elif statuses[kind] == "current" and not replace:
            outcomes[kind] = "current"
        else:
            # The indices come first, so that a run that is cut short is done again.
            for index in open_indices(client, kind):
                _update_index(client, index, template["template"])
            name, is_new = f"{client.prefix}-{kind}", statuses[kind] == "missing"
            if client.put_template(name, template):
                outcomes[kind] = "installed" if is_new else "updated"
            elif replace or (is_new and kind in JOB_KINDS):
                raise StoreError(f"this user may not install the template {name}", SETUP_REMEDY)
            else:  # after an upgrade, archiving goes on until someone runs `setup`
                warn_throttled(f"a template is {statuses[kind]}", template=name, remedy=SETUP_REMEDY)
                outcomes[kind] = statuses[kind]
    return outcomes


def prepare_index(client: Client, config: Config, kind: str, index: str) -> bool:
    """Create an index with its mapping, even if `setup` has yet to install the template. Return whether that worked.

    The server would otherwise guess each field's type. A user who may only write has to rely on the template.
    """
    ask = partial(client.mappings, index, "_meta", "properties.schema_version")
    if (response := ask()).status == 404:
        client.create_index_by_writing(index)
        response = ask()
    if response.status != 200 or response.body:
        return True
    return client.put_mappings(index, build_template(kind, config)["template"]["mappings"]).status == 200


def template_status(present: dict[str, Any] | None, expected: dict[str, Any]) -> TemplateStatus:
    if present is None:
        return "missing"
    if present.get("version", 0) > TEMPLATE_VERSION:
        return "newer"
    if not is_managed(present):
        return "foreign"
    present_fields = present.get("template", {}).get("mappings", {}).get("properties", {})
    lacks_fields = _new_fields(present_fields, expected["template"]["mappings"]["properties"])
    return "outdated" if present.get("version", 0) < TEMPLATE_VERSION or lacks_fields else "current"


def _new_fields(present_fields: dict[str, Any], expected: dict[str, Any]) -> dict[str, Any]:
    new = {}
    for name, mapping in expected.items():
        if name not in present_fields:
            new[name] = mapping
        elif "properties" in present_fields[name] and (
            inner := _new_fields(present_fields[name]["properties"], mapping.get("properties", {}))
        ):
            new[name] = mapping | {"properties": inner}
    return new


def ensure_current_mapping(client: Client, config: Config, kind: str, index: str) -> bool:
    """Return whether an index has all the fields of its template, after adding the missing fields if this user may."""
    template = build_template(kind, config)["template"]

    def is_current() -> bool:
        present = (mappings_of(client, index) or {}).get("properties", {})
        return not _new_fields(present, template["mappings"]["properties"])

    if not is_current():  # the index may have been closed or blocked when the template was updated
        _update_index(client, index, template)
    return is_current()


def _update_index(client: Client, index: str, template: dict[str, Any]) -> None:
    """Add the template's new fields to an index. A field whose type differs has to wait for the next index."""
    present = mappings_of(client, index)
    # Another program's index must not get the archiver's mark, which would expose the index to retention.
    if not present or not is_managed(present) or present["_meta"].get("version", 0) > TEMPLATE_VERSION:
        return
    present_fields, expected = present.get("properties", {}), template["mappings"]["properties"]
    if retyped := [
        name
        for name in expected
        if name in present_fields and _type_of(present_fields[name]) != _type_of(expected[name])
    ]:
        log.warning("an index keeps the older type of some fields", index=index, fields=", ".join(retyped))
    new = _new_fields(present_fields, expected)
    if limit := template["settings"]["index"].get("mapping.total_fields.limit"):
        # The archiving role may not raise the limit, and the new fields then take the room of custom fields.
        needed = _count_fields(present_fields) + _count_fields(new)
        client.put_index_settings(index, {"index.mapping.total_fields.limit": max(limit, needed)})
    if (response := client.put_mappings(index, template["mappings"] | {"properties": new})).status != 200:
        warn_throttled("an index keeps its older mapping", index=index, cause=response.reason)


def _type_of(mapping: dict[str, Any]) -> Any:
    return mapping.get("type", "object")


def template_files() -> dict[str, bytes]:
    """Return the content of `mappings/`. Each template there stands alone, and includes the default settings."""
    templates = {kind: build_template(kind, Config.model_validate({})) for kind in KINDS}
    for kind, template in templates.items():
        del template["composed_of"]
        shards = {"number_of_shards": job_shards()} if kind in JOB_KINDS else {}
        template["template"]["settings"]["index"] |= _DEFAULT_SETTINGS | shards
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return {f"{kind}.json": orjson.dumps(template, option=options) for kind, template in templates.items()}
