"""Lists our indices, and reads their mappings."""

from collections.abc import Iterable
from typing import Any

from archiver.errors import StoreError
from archiver.records.custom import TYPED_BUCKETS
from archiver.records.document import HISTORY_KINDS, UNDATED, period_end
from archiver.store.connection import Connection

MANAGED_BY = "condor-archiver"


def index_pattern(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}-*"


def open_indices(connection: Connection, kind: str) -> list[str]:
    """List the open indices of a kind, oldest first. Listing them this way needs only the `read` privilege."""
    path = f"/{index_pattern(connection.prefix, kind)}/_field_caps?fields=@timestamp&filter_path=indices"
    status, answer = connection.request("GET", path, accept=(403, 404))
    names = answer.get("indices", []) if status == 200 else []
    if status == 403 and "cluster_block_exception" in str(answer):  # one index that blocks reads fails that request
        path = f"/_resolve/index/{index_pattern(connection.prefix, kind)}"
        status, answer = connection.request("GET", path, accept=(403,))
        names = [index["name"] for index in answer["indices"]] if status == 200 else []
    return with_our_names(names, connection.prefix, kind)


def with_our_names(names: Iterable[str], prefix: str, kind: str) -> list[str]:
    """Keep the names that we give to indices of a kind, oldest first."""
    names = [name for name in names if name.startswith(f"{prefix}-{kind}-")]
    start, length = len(f"{prefix}-{kind}-"), len("YYYY.MM" if kind in HISTORY_KINDS else "YYYY.MM.DD")
    ours = [
        name for name in names if name[start:] == UNDATED or (len(name) == start + length and period_end(name[start:]))
    ]
    return sorted(ours, key=lambda name: period_end(name[start:]) or 0)


def check_read_access(connection: Connection) -> None:
    """Raise if this user may not read our indices, for whom `open_indices` would find none."""
    if connection.request("GET", f"/{connection.prefix}-jobs-{UNDATED}/_mapping", accept=(403, 404)).status == 403:
        raise StoreError("this user may not see our indices", "Use the archiving role of docs/security.md.")


def mappings_of(connection: Connection, index: str, part: str = "*") -> dict[str, Any] | None:
    """Return a part of an index's mappings, or None if the index is gone or this user may not see them."""
    status, answer = connection.request(
        "GET", f"/{index}/_mapping?filter_path=*.mappings.{part}", accept=(400, 403, 404)
    )
    return answer.get(index, {}).get("mappings", {}) if status == 200 else None


def custom_fields_of(connection: Connection, index: str) -> set[str]:
    """Return the names, such as `str.project`, of an index's custom fields, as far as this user may see them."""
    return _custom_fields_in(mappings_of(connection, index, "properties.custom") or {})


def _custom_fields_in(mappings: dict[str, Any]) -> set[str]:
    buckets = mappings.get("properties", {}).get("custom", {}).get("properties", {})
    return {f"{bucket}.{name}" for bucket in TYPED_BUCKETS for name in buckets.get(bucket, {}).get("properties", ())}


def add_custom_fields(connection: Connection, index: str, names: set[str]) -> bool:
    """Map custom fields in one update, as the index's dynamic templates would. Return whether the index was found.

    A refusal does no harm: the server then maps each field when it first meets it.
    """
    if (mappings := mappings_of(connection, index, "dynamic_templates,*.mappings.properties.custom")) is None:
        return False
    rules = [rule for template in mappings.get("dynamic_templates", ()) for rule in template.values()]
    by_path = {rule["path_match"]: rule["mapping"] for rule in rules if rule.keys() == {"path_match", "mapping"}}
    buckets: dict[str, Any] = {}
    for field in names - _custom_fields_in(mappings):
        bucket, _, name = field.partition(".")
        if mapping := by_path.get(f"custom.{bucket}.*"):
            buckets.setdefault(bucket, {"properties": {}})["properties"][name] = mapping
    # If the site has added dynamic templates, one of them might match first, so the server must map the fields.
    if buckets and len(rules) == len(TYPED_BUCKETS):
        body = {"properties": {"custom": {"properties": buckets}}}
        connection.request("PUT", f"/{index}/_mapping", body, accept=(400, 403, 404, 405, 413, 429))
    return True


def is_managed(described: dict[str, Any]) -> bool:
    """Return whether a template, or an index's mappings, are marked as ours."""
    return bool(described.get("_meta", {}).get("managed_by") == MANAGED_BY)


def is_managed_index(connection: Connection, index: str) -> bool | None:
    mappings = mappings_of(connection, index, "_meta")
    return None if mappings is None else is_managed(mappings)


def count_documents(connection: Connection, index: str) -> int | None:
    status, answer = connection.request("GET", f"/{index}/_count", accept=(403, 404))
    return int(answer["count"]) if status == 200 else None
