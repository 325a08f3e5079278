"""The aliases through which Kibana reads the latest complete pass of each kind of snapshot."""

from archiver.kinds import INDEX_KINDS
from archiver.records.document import UNDATED, Place
from archiver.snapshots.registry import POOL_KINDS
from archiver.store.connection import Connection, reason_of
from archiver.store.indices import index_pattern
from archiver.store.query import TIME, Json, term
from archiver.times import iso_time

ALIASED_KINDS = [kind.name for kind in POOL_KINDS]
_REFUSALS = (400, 403, 404, 405)  # waiting would not help


def now_alias(prefix: str, kind: str) -> str:
    return f"{prefix}-now-{kind}"


def managed_names(prefix: str) -> list[str]:
    """The names on which moving the aliases needs the `manage` privilege."""
    return [now_alias(prefix, "*"), *(index_pattern(prefix, kind) for kind in ALIASED_KINDS)]


def move_now_aliases(connection: Connection, at: int) -> str | None:
    """Point every alias at the stored pass of that time, in one step. Return a warning if the server refuses."""
    prefix = connection.prefix
    indices = {now_alias(prefix, kind): Place(kind, "", at).index_name(prefix) for kind in ALIASED_KINDS}
    status, holders = connection.request("GET", f"/{prefix}-*/_alias/{now_alias(prefix, '*')}", accept=_REFUSALS)
    actions: list[Json] = [
        {"remove": {"index": index, "alias": alias}}
        for index, held in (holders.items() if status == 200 else ())
        for alias in held["aliases"]
        if indices.get(alias, index) != index and not index.endswith(UNDATED)  # the empty index keeps the fields known
    ]
    only_this_pass = term(TIME, iso_time(at))
    actions += [{"add": {"index": index, "alias": alias, "filter": only_this_pass}} for alias, index in indices.items()]
    # The refresh comes first, so that the aliases never show a pass of which only a part can be searched.
    for path, body in ((f"/{','.join(indices.values())}/_refresh", None), ("/_aliases", {"actions": actions})):
        status, answer = connection.request("POST", path, body, accept=_REFUSALS)
        if status != 200:
            cause = reason_of(answer.get("error") if isinstance(answer, dict) else answer)
            if status == 403 and "cluster_block_exception" not in cause:
                cause = f"grant this user `manage` on {', '.join(managed_names(prefix))}, as in docs/security.md"
            return f"the snapshot is stored, but Kibana's panels of the present state will not show it: {cause}"
    return None


def create_empty_indices(connection: Connection) -> None:
    """Give every kind and alias an index. Kibana learns the fields from it, and without them shows an error."""
    for kind in INDEX_KINDS:
        index = f"{connection.prefix}-{kind}-{UNDATED}"
        connection.request("PUT", f"/{index}", accept=(400,))  # one that exists is answered with 400
        if kind in ALIASED_KINDS:
            connection.request("PUT", f"/{index}/_alias/{now_alias(connection.prefix, kind)}")
