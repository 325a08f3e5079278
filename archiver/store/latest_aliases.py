"""The aliases through which Kibana reads the latest complete pass of each kind of snapshot."""

from archiver.core.times import iso_time
from archiver.records.document import UNDATED, DocumentKey
from archiver.records.kinds import GAUGE_KINDS, KINDS
from archiver.store.client import Client
from archiver.store.indices import index_pattern
from archiver.store.query import TIME, Json, term

ALIASED_KINDS = [kind for kind in GAUGE_KINDS if kind != "health"]


def now_alias(prefix: str, kind: str) -> str:
    return f"{prefix}-now-{kind}"


def managed_names(prefix: str) -> list[str]:
    """The names on which moving the aliases needs the `manage` privilege."""
    return [now_alias(prefix, "*"), *(index_pattern(prefix, kind) for kind in ALIASED_KINDS)]


def move_now_aliases(client: Client, at: int) -> str | None:
    """Point every alias at the stored pass of that time, in one step. Return a warning if the server refuses."""
    prefix = client.prefix
    indices = {now_alias(prefix, kind): DocumentKey(kind, "", at).index_name(prefix) for kind in ALIASED_KINDS}
    actions: list[Json] = [
        {"remove": {"index": index, "alias": alias}}
        for index, held in client.aliases(now_alias(prefix, "*")).items()
        for alias in held
        if indices.get(alias, index) != index and not index.endswith(UNDATED)  # the empty index keeps the fields known
    ]
    only_this_pass = term(TIME, iso_time(at))
    actions += [{"add": {"index": index, "alias": alias, "filter": only_this_pass}} for alias, index in indices.items()]
    # The refresh comes first, so that the aliases never show a pass of which only a part can be searched.
    response = client.with_retries(lambda: client.refresh(",".join(indices.values())))
    if response.status == 200 and (response := client.update_aliases(actions)).status == 200:
        return None
    cause = response.reason
    if response.status == 403 and "cluster_block_exception" not in cause:
        cause = f"grant this user `manage` on {', '.join(managed_names(prefix))}, as in docs/security.md"
    return f"the snapshot is stored, but Kibana's panels of the present state will not show it: {cause}"


def create_empty_indices(client: Client) -> None:
    """Give every kind and alias an index. Kibana learns the fields from it, and without them shows an error."""
    for kind in KINDS:
        index = f"{client.prefix}-{kind}-{UNDATED}"
        client.create_index(index)
        if kind in ALIASED_KINDS:
            client.put_alias(index, now_alias(client.prefix, kind))
