"""Which indices are ours, and deleting those that have expired."""

import time
from typing import Any

from archiver.errors import StoreError
from archiver.logs import warn_sparingly
from archiver.records.document import MONTHLY_KINDS, UNDATED, is_expired, period_end
from archiver.records.kinds import KINDS
from archiver.store.connection import Connection

MARK = "condor-archiver"


def index_pattern(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}-*"


def own_indices(connection: Connection, kind: str) -> list[str]:
    """The open indices that are named exactly as ours, oldest first. Listing them this way needs only `read`."""
    path = f"/{index_pattern(connection.prefix, kind)}/_field_caps?fields=@timestamp&filter_path=indices"
    status, answer = connection.request("GET", path, accept=(403, 404))
    names = answer.get("indices", []) if status == 200 else []
    start, length = len(f"{connection.prefix}-{kind}-"), len("YYYY.MM" if kind in MONTHLY_KINDS else "YYYY.MM.DD")
    ours = [
        name for name in names if name[start:] == UNDATED or (len(name) == start + length and period_end(name[start:]))
    ]
    return sorted(ours, key=lambda name: period_end(name[start:]) or 0)


def require_listing(connection: Connection) -> None:
    """`own_indices` finds none for a user who may not read them. This says so."""
    if connection.request("GET", f"/{connection.prefix}-jobs-{UNDATED}/_mapping", accept=(403, 404)).status == 403:
        raise StoreError("this user may not see our indices", "Use the archiving role of docs/security.md.")


def expired_indices(connection: Connection) -> list[str]:
    """Those past their retention that our templates made. Another program's index of such a name is not ours."""
    now, expired = time.time(), []
    for kind in KINDS:
        if keep := connection.config.retention.of(kind):
            old = [name for name in own_indices(connection, kind) if is_expired(name.rpartition("-")[2], keep, now)]
            expired += [name for name in old if _is_ours_to_delete(connection, name)]
    return expired


def mappings_of(connection: Connection, index: str, part: str = "*") -> dict[str, Any] | None:
    """None where the index is gone, or this user may not see them."""
    status, answer = connection.request(
        "GET", f"/{index}/_mapping?filter_path=*.mappings.{part}", accept=(400, 403, 404)
    )
    return answer.get(index, {}).get("mappings", {}) if status == 200 else None


def bears_our_mark(described: dict[str, Any]) -> bool:
    """Of a template, or of an index's mappings."""
    return bool(described.get("_meta", {}).get("managed_by") == MARK)


def is_marked(connection: Connection, index: str) -> bool | None:
    mappings = mappings_of(connection, index, "_meta")
    return None if mappings is None else bears_our_mark(mappings)


def _is_ours_to_delete(connection: Connection, index: str) -> bool:
    marked = is_marked(connection, index)
    if not marked:
        cause = "our template did not make it" if marked is False else "this user lacks view_index_metadata"
        warn_sparingly("an index is past its retention, and is left alone", fault=index, index=index, cause=cause)
    return bool(marked)


def count_documents(connection: Connection, index: str) -> int | None:
    status, answer = connection.request("GET", f"/{index}/_count", accept=(403, 404))
    return int(answer["count"]) if status == 200 else None


def delete_index(connection: Connection, index: str) -> None:
    connection.request("DELETE", f"/{index}", accept=(404,))
