"""What one user may see: the pool's totals, and their own jobs."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from archiver.dashboards.model import Panel, PanelType
from archiver.kinds import INDEX_KINDS
from archiver.queries.filters import Filter
from archiver.records.fields import field_types
from archiver.snapshots.model import PASS
from archiver.store.batching import MULTI_SEARCH, search_lines, searches_in
from archiver.store.connection import Connection, Relay, Response
from archiver.store.query import FILTER_FIELDS, Json, all_of, any_of, terms

# A total that is split or filtered by any other field could name a person or their work.
_IMPERSONAL_FIELDS = frozenset(
    (
        *("Site", "Tier", "Country", "Host", "Pool", "ScheddName", "NegotiatorName", "Missing", "GpuModel"),
        *("Type", "PriorityBlock", "WorkflowSystem", "UsageClass", "Direction", "Protocol"),
        *("Outcome", "Cause", "ReasonClass", "ErrorClass", "ErrorType", "AppExitCode", "EventSource"),
    )
)
# Among the kinds that name users, the rows that are about nobody.
_IMPERSONAL_LEVELS = {
    "queue": (PASS, "schedd"),
    "demand": (PASS, "site"),
    "negotiators": (PASS, "negotiator", "group"),
    "trends": (PASS, "total", "site", "type", "schedd"),
}
# A scroll goes on with a search that was narrowed, and the list of erased people holds only digests.
_NEEDS_NO_NARROWING = re.compile(r"/_search/scroll$|/_resolve/index/|/[^/]+-erasures/")


def are_impersonal(keys_or_fields: Iterable[str]) -> bool:
    """Whether a total that is filtered or split by these is still the pool's, and nobody's in particular."""
    return all(FILTER_FIELDS.get(name, (name,))[0] in _IMPERSONAL_FIELDS for name in keys_or_fields)


def names_users(kind: str) -> bool:
    return "UserName" in field_types(INDEX_KINDS[kind])


def is_pool_total(panel: Panel, wanted: Filter) -> bool:
    rows = panel.rows
    if not names_users(rows.kind) or rows.level in _IMPERSONAL_LEVELS.get(rows.kind, ()):
        return True
    return panel.type is not PanelType.LIST and are_impersonal([*wanted.names, *(key.field for key in panel.by)])


class OwnJobs(Relay):
    """A connection to which other users' documents do not exist, whatever question is put through it."""

    def __init__(self, inner: Connection, user: str) -> None:
        super().__init__(inner)
        self._own = Filter({"user": [user]}).name_query(self.config)

    def send(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Response:
        if path == MULTI_SEARCH:
            body = b"".join(search_lines(index, self._narrowed(index, each)) for index, each in searches_in(body))
        elif found := re.fullmatch(r"/([^/]+)/_search(\?.*)?", path):
            body = self._narrowed(found[1], body)
        elif not _NEEDS_NO_NARROWING.match(path):
            raise NotImplementedError(f"{path} cannot be narrowed to one user")
        return super().send(method, path, body, accept=accept)

    def _narrowed(self, index: str, body: Json) -> Json:
        kind = index.removeprefix(f"{self.prefix}-").partition("-")[0]
        if not names_users(kind):
            return body
        visible = any_of(self._own, terms("Level", _IMPERSONAL_LEVELS.get(kind, ())))
        return body | {"query": all_of(body.get("query", all_of()), visible)}


def for_everyone(connection: Connection) -> Connection:
    """The connection without its narrowing, for a question that compares users and itself leaves their names out."""
    return connection.inner if isinstance(connection, OwnJobs) else connection
