"""Which indices are ours, and deleting those that have expired."""

import time

from archiver.records.document import MONTHLY_KINDS, UNDATED, is_expired, period_end
from archiver.records.kinds import KINDS
from archiver.store.connection import Connection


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


def expired_indices(connection: Connection) -> list[str]:
    """Those past their retention that our templates made. Another program's index of such a name is not ours."""
    now, expired = time.time(), []
    for kind in KINDS:
        if keep := connection.config.retention.of(kind):
            old = [name for name in own_indices(connection, kind) if is_expired(name.rpartition("-")[2], keep, now)]
            expired += [name for name in old if _is_marked(connection, name)]
    return expired


def _is_marked(connection: Connection, index: str) -> bool:
    _, answer = connection.request("GET", f"/{index}/_mapping?filter_path=*.mappings._meta", accept=(404,))
    return bool(answer.get(index, {}).get("mappings", {}).get("_meta", {}).get("managed_by") == "condor-archiver")


def delete_index(connection: Connection, index: str) -> None:
    connection.request("DELETE", f"/{index}", accept=(404,))
