"""The operations on Elasticsearch and OpenSearch. Every REST path of the servers is in this module.

An operation whose refusal means something to its caller returns the `Response`. Any other refusal is raised.
"""

import contextlib
from collections.abc import Collection, Generator, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from archiver.config import Config
from archiver.core.errors import IncompleteError, StoreError
from archiver.core.logs import warn_throttled
from archiver.store.query import TIME, Json
from archiver.store.transport import Cluster, NotCarriedOutError, Response, RetryableError, Transport, archive_cluster

SCROLLS_LEAK = "this user may not clear scrolls, so searches fail once a node holds 500 of them"
SCROLL_REMEDY = "Give the user the cluster permission indices:data/read/scroll/clear, as in docs/security.md."
_REFUSALS = (400, 403, 404, 405)  # waiting would not help
_BYTES_PER_MULTI_SEARCH = 800_000  # a proxy such as nginx takes 1 MB by default
_SCROLL_KEPT = "10m"
_INDEX_FAULTS = (403, 404, 500, 503)  # the statuses of a search that may have failed for one index's sake


class PartialAnswerError(RetryableError):
    """A search did not reach all its shards. The server may still have reported success."""

    gives_up_as = IncompleteError


class IndexGoneError(IncompleteError):
    """An index that a search names has been deleted."""


class Storage(NamedTuple):
    """What the data nodes hold. Both parts are empty if this user may not monitor the cluster."""

    disks: list[tuple[int, int]]  # each node's total and available bytes
    indices: dict[str, tuple[int, int]]  # by index of the archive, the documents and bytes of all its copies


class Client:
    """One cluster, whose archive has indices that start with `prefix`. A client can be used on both sides of a fork.

    An operation is retried for `retry_timeout` seconds, unless its docstring says "Not retried". The caller then
    retries through `with_retries`. `only` is the URL of the one node to use. `cluster` replaces the archive's cluster.
    """

    def __init__(
        self,
        config: Config,
        retry_timeout: float | None = None,
        *,
        only: str | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        self.prefix = config.index_prefix
        retry_timeout = config.give_up_after if retry_timeout is None else retry_timeout
        self.transport = Transport(cluster or archive_cluster(config), retry_timeout, only)
        self.with_retries = self.transport.with_retries
        self._request, self._send = self.transport.request, self.transport.send

    # The cluster

    def version(self) -> str | None:
        """Return the server's version, or None if this user may not ask."""
        status, answer = self._request("GET", "/_nodes/_local?filter_path=nodes.*.version", accept=(403,))
        nodes = answer.get("nodes", {}) if status == 200 else {}
        return next((node["version"] for node in nodes.values()), None)

    def describe(self) -> str:
        """Return the product and its version."""
        version = self.version()
        if self.transport.is_elasticsearch:
            return f"Elasticsearch {version or 'of unknown version'}"
        return f"OpenSearch {version}" if version else "a server of unknown version"

    def server_time(self) -> float | None:
        """Return the time by the server's clock, or None if this user cannot find it out."""
        if nodes := self._optional("/_nodes/_local/stats/jvm?filter_path=nodes.*.timestamp").get("nodes"):
            return float(next(iter(nodes.values()))["timestamp"]) / 1000
        # A user who may only read still learns what a search takes `now` to be.
        now = {"date_range": {"field": TIME, "ranges": [{"from": "now"}]}}
        body = {"size": 0, "query": {"ids": {"values": ["none"]}}, "aggs": {"now": now}}
        aggregations = self._optional(f"/{self.prefix}-*/_search", body).get("aggregations", {})
        buckets = aggregations.get("now", {}).get("buckets")
        return float(buckets[0]["from"]) / 1000 if buckets else None

    def cluster_health(self) -> Json:
        return self._optional("/_cluster/health")

    def cluster_settings(self) -> Json:
        """Return the settings that are in force, by their flat names."""
        layers = self._optional("/_cluster/settings?include_defaults=true&flat_settings=true")
        return {**layers.get("defaults", {}), **layers.get("persistent", {}), **layers.get("transient", {})}

    def storage(self) -> Storage:
        """Ask the nodes, since the statistics of an index need a privilege that the archiving role lacks."""
        ours = f"nodes.*.indices.indices.{self.prefix}-*"
        path = f"/_nodes/data:true/stats/fs,indices/docs,store?level=indices&filter_path=nodes.*.fs.total,{ours}"
        storage = Storage([], {})
        for node in (node for node in self._optional(path).get("nodes", {}).values() if "fs" in node):
            storage.disks.append((node["fs"]["total"]["total_in_bytes"], node["fs"]["total"]["available_in_bytes"]))
            for index, held in node.get("indices", {}).get("indices", {}).items():
                documents, size = storage.indices.get(index, (0, 0))
                storage.indices[index] = documents + held["docs"]["count"], size + held["store"]["size_in_bytes"]
        return storage

    def has_privileges(self, indices: Sequence[str], privileges: Sequence[str]) -> Json:
        """Ask Elasticsearch what this user may do. OpenSearch has no such API."""
        question = {"index": [{"names": indices, "privileges": privileges}]}
        return self._optional("/_security/user/_has_privileges", question)

    def _optional(self, path: str, body: Json | None = None) -> Json:
        """Return the server's answer, or {} if the server lacks the API or this user may not use the API."""
        status, answer = self._request("POST" if body else "GET", path, body, accept=(*_REFUSALS, 410, 500))
        return answer if status == 200 and isinstance(answer, dict) else {}

    # Templates

    def templates(self) -> dict[str, Json] | None:
        """Return the index templates with the archive's prefix, by name, or None if this user may not read them."""
        status, answer = self._request("GET", f"/_index_template/{self.prefix}-*", accept=(403, 404))
        listed = answer.get("index_templates", []) if isinstance(answer, dict) else []
        return None if status == 403 else {entry["name"]: entry["index_template"] for entry in listed}

    def put_template(self, name: str, template: Json) -> bool:
        """Install an index template, and return whether this user may."""
        return self._request("PUT", f"/_index_template/{name}", template, accept=(403,)).status != 403

    def put_component_template(self, name: str, template: Json, *, replace: bool) -> None:
        """Install a component template, if this user may."""
        # With `create`, an existing template gives 400 and stays unchanged.
        query, accept = ("", (403,)) if replace else ("?create=true", (400, 403))
        self._request("PUT", f"/_component_template/{name}{query}", template, accept=accept)

    # Indices

    def list_indices(self, pattern: str) -> dict[str, bool] | None:
        """Return each matching index or alias with whether it is closed, or None if this user may not list them."""
        path = f"/_resolve/index/{_escaped(pattern)}?expand_wildcards=open,closed"
        status, answer = response = self._request("GET", path, accept=_REFUSALS)  # 400 before Elasticsearch 7.9
        if status != 200:
            return {} if "index_not_found_exception" in response.reason else None
        closed = {index["name"]: "closed" in index["attributes"] for index in answer["indices"]}
        aliases = {alias["name"]: set(alias["indices"]) for alias in answer["aliases"]}
        listing = closed | {name: any(map(closed.get, indices)) for name, indices in aliases.items()}
        # A lifecycle policy may replace an index by an alias. Only a search shows the state of the index behind it.
        if outside := [name for name, indices in aliases.items() if not indices <= closed.keys()]:
            probes = self.with_retries(lambda: self._probe(outside))
            listing |= {name: "index_closed_exception" in probe.reason for name, probe in probes.items()}
        return listing | {stream["name"]: False for stream in answer["data_streams"]}

    def searchable_indices(self, pattern: str) -> list[str]:
        """List the matching indices that answer a search, which a user may be allowed without `list_indices`."""
        return list(self._optional(f"/{pattern}/_field_caps?fields={TIME}&filter_path=indices").get("indices", ()))

    def create_index(self, index: str) -> None:
        self._request("PUT", f"/{index}", accept=(400,))  # an existing index gives 400

    def delete_index(self, index: str) -> Response:
        return self._request("DELETE", f"/{index}", accept=(400, 403, 404))

    def mappings(self, index: str, *parts: str) -> Response:
        """Get an index's mappings, or some parts of them such as `properties.custom`."""
        paths = ",".join(f"*.mappings.{part}" for part in parts or "*")
        status, answer = self._request("GET", f"/{index}/_mapping?filter_path={paths}", accept=(400, 403, 404))
        if status != 200:
            return Response(status, answer)
        # The answer for an alias is under the name of the index behind it.
        return Response(status, next((described["mappings"] for described in answer.values()), {}))

    def put_mappings(self, index: str, mappings: Json) -> Response:
        return self._request("PUT", f"/{index}/_mapping", mappings, accept=(*_REFUSALS, 413, 429))

    def index_settings(self, names: str) -> dict[str, dict[str, str]]:
        """Return the settings that match `names`, for each open index whose settings this user may see."""
        by_index = self._optional(f"/{self.prefix}-*/_settings/{names}?flat_settings=true&expand_wildcards=open")
        return {index: described["settings"] for index, described in by_index.items()}

    def put_index_settings(self, index: str, settings: Json) -> Response:
        return self._request("PUT", f"/{index}/_settings", settings, accept=_REFUSALS)

    def aliases(self, pattern: str) -> dict[str, list[str]]:
        """Return the matching aliases of each index of the archive, as far as this user may see them."""
        by_index = self._optional(f"/{self.prefix}-*/_alias/{pattern}")
        return {index: list(held["aliases"]) for index, held in by_index.items()}

    def put_alias(self, index: str, alias: str) -> None:
        self._request("PUT", f"/{index}/_alias/{alias}")

    def update_aliases(self, actions: Sequence[Json]) -> Response:
        return self._request("POST", "/_aliases", {"actions": actions}, accept=_REFUSALS)

    def refresh(self, indices: str) -> Response:
        """Make what was stored searchable. The server waits a minute for a shard that is unassigned. Not retried."""
        return self._send("POST", f"/{indices}/_refresh", accept=_REFUSALS)

    def refresh_by_reading(self, index: str) -> None:
        """Make what was stored searchable, with only the `read` privilege."""
        ids = [str(number) for number in range(256)]  # enough to reach every shard
        path = f"/{index}/_mget?realtime=false&refresh=true&_source=false&filter_path=error"
        self._request("POST", path, {"ids": ids}, accept=(400, 403, 404))

    # Documents

    def bulk(self, lines: bytes, shard_timeout: float = 5, accept: Collection[int] = ()) -> Response:
        """Send the lines of a bulk request. An item waits `shard_timeout` seconds for its shard. Not retried."""
        path = f"/_bulk?timeout={int(shard_timeout * 1000)}ms&filter_path=error,items.*.status,items.*.error"
        return self._send("POST", path, lines, accept=accept)

    def versions(self, index: str, ids: Sequence[str], fields: Sequence[str] = ()) -> list[Json]:
        """Return the `_version` and `fields` of each id that the index has, or the `error`. Not retried."""
        source = ",".join(fields) or "false"
        path = f"/{index}/_mget?_source={source}&filter_path=docs._id,docs._version,docs._source,docs.error,error"
        status, answer = self._send("POST", path, {"ids": ids}, accept=(403, 413) if ids[1:] else (403,))
        if status == 413:
            half = len(ids) // 2
            return self.versions(index, ids[:half], fields) + self.versions(index, ids[half:], fields)
        return list(answer.get("docs", [answer]))

    def get_document(self, index: str, document_id: str) -> Response:
        """Get a document. Not retried."""
        response = self._send("GET", f"/{index}/_doc/{document_id}", accept=(400, 403, 404, 503))
        if response.status == 503 and "no_shard_available" not in response.reason:
            raise self.transport.error_of(response, f"a request for {index}")
        return response

    def get_by_update(self, index: str, document_id: str) -> Response:
        """Get a document through an empty update, which needs only the `index` privilege."""
        path = f"/{index}/_update/{document_id}?_source=true"
        return self._request("POST", path, {"doc": {}}, accept=(400, 403, 404, 409, 413))

    def put_document(self, index: str, document_id: str, body: Json, replaces: Json | None) -> Response:
        """Store a document, unless it has changed since `get_by_update` gave `replaces`. With None it must be new."""
        condition = "op_type=create"
        if replaces:
            condition = f"if_seq_no={replaces['_seq_no']}&if_primary_term={replaces['_primary_term']}"
        return self._request("PUT", f"/{index}/_doc/{document_id}?{condition}", body, accept=(400, 403, 404, 409, 413))

    def delete_document(self, index: str, document_id: str) -> None:
        self._request("DELETE", f"/{index}/_doc/{document_id}", accept=(400, 403, 404))

    def create_index_by_writing(self, index: str) -> None:
        """Have the server create an empty index as it does for a document, which takes no privilege of its own."""
        self._request("DELETE", f"/{index}/_doc/none?version=1&version_type=external", accept=(400, 403, 404, 409))

    # Searches. Each raises `PartialAnswerError` rather than return an answer that lacks a shard.

    def search(self, indices: str, body: Json) -> Json:
        """Run a search. Not retried."""
        return self._whole(self._send("POST", f"/{_escaped(indices)}/_search", body, accept=_INDEX_FAULTS))

    def search_all(self, searches: Sequence[tuple[str, Json]]) -> list[Json]:
        """Run searches, each given by its indices and its body, in as few requests as possible. Not retried."""
        return list(map(self._whole, self._multi_search(searches)))

    def unreachable(self, indices: Sequence[str]) -> dict[str, str]:
        """Return the open indices that cannot be searched whole, each with the cause. Not retried."""
        causes = {}
        for index, response in self._probe(indices).items():
            if cause := _shard_fault(response):
                causes[index] = cause
            elif response.status not in (200, 404):
                raise self.transport.error_of(response, "a search")
        return causes

    def field_types(self, indices: str) -> dict[str, set[str]]:
        """Return the types that each field has in the indices. Not retried."""
        path = f"/{indices}/_field_caps?fields=*&filter_path=error,fields.*.*.type"
        response = self._send("GET", path, accept=(403, 404))
        fields = {} if response.status == 404 else self._whole(response).get("fields", {})
        return {name: set(types) for name, types in fields.items()}

    def open_scroll(self, indices: str, body: Json, page_size: int) -> "Scroll":
        """Start to read every hit, in the order of `body["sort"]` if it has one. Not retried."""
        # Without the tie-breaker, OpenSearch ends a scroll early where the sort has ties.
        first = {**body, "sort": [*body.get("sort", ()), "_doc"], "size": page_size}
        path = f"/{_escaped(indices)}/_search?scroll={_SCROLL_KEPT}"
        response = self._send("POST", path, first, accept=_INDEX_FAULTS)
        try:
            return Scroll(self, self._whole(response))
        except PartialAnswerError:
            self.clear_scroll(response.body.get("_scroll_id"))
            raise

    def next_page(self, scroll_id: str) -> Json:
        # Sending this again after a lost answer would skip a page.
        body = {"scroll": _SCROLL_KEPT, "scroll_id": scroll_id}
        send = partial(self._send, "POST", "/_search/scroll", body, fails_over=False)
        return self.with_retries(lambda: self._whole(send()), on=NotCarriedOutError)

    def clear_scroll(self, scroll_id: str | None) -> None:
        """Free a scroll. A node has room for 500, and a scroll that is not freed counts until it expires."""
        with contextlib.suppress(StoreError):  # the server is away, and the next request says so
            if scroll_id and not self._clears(scroll_id):
                warn_throttled(SCROLLS_LEAK, server=self.transport.url, remedy=SCROLL_REMEDY)

    def may_clear_scrolls(self) -> bool:
        return self._clears("none")

    def _clears(self, scroll_id: str) -> bool:
        response = self._send("DELETE", "/_search/scroll", {"scroll_id": [scroll_id]}, accept=_REFUSALS)
        return response.status not in (403, 405)

    def _probe(self, indices: Sequence[str]) -> dict[str, Response]:
        searches = [(index, {"size": 0, "track_total_hits": False}) for index in indices]
        return dict(zip(indices, self._multi_search(searches), strict=True))

    def _multi_search(self, searches: Sequence[tuple[str, Json]]) -> Iterator[Response]:
        requests: list[bytearray] = []
        for indices, body in searches:
            lines = b"%b\n%b\n" % (orjson.dumps({"index": indices}), orjson.dumps(body))
            if not requests or len(requests[-1]) + len(lines) > _BYTES_PER_MULTI_SEARCH:
                requests.append(bytearray())
            requests[-1] += lines
        for request in requests:
            for answer in self._send("POST", "/_msearch", bytes(request)).body["responses"]:
                yield Response(answer.get("status", 500 if "error" in answer else 200), answer)

    def _whole(self, response: Response) -> Json:
        if cause := _shard_fault(response):
            raise PartialAnswerError(
                f"a search gave only part of its answer: {cause}", "The search server's log says why."
            )
        if response.status == 404 and "index_not_found_exception" in response.reason:
            raise IndexGoneError("an index was deleted while it was read", "Run this again.")
        if response.status != 200:
            raise self.transport.error_of(response, "a search")
        return dict(response.body)


class Scroll:
    """The hits of one search. `pages` frees the scroll at its end; without a call of `pages`, call `close`."""

    def __init__(self, client: Client, first_page: Json) -> None:
        self._client, self._page = client, first_page
        self.total: int = first_page["hits"]["total"]["value"]

    def pages(self) -> Generator[list[Json]]:
        with contextlib.closing(self):
            left = self.total
            while hits := self._page["hits"]["hits"]:
                yield hits
                if (left := left - len(hits)) <= 0:
                    return
                self._page = self._client.next_page(self._page["_scroll_id"])
            if left:
                problem = f"the search server sent only {self.total - left:,} of {self.total:,} documents"
                raise IncompleteError(problem, "Run this again.")

    def close(self) -> None:
        self._client.clear_scroll(self._page.pop("_scroll_id", None))


def _escaped(indices: str) -> str:
    return quote(indices, safe="*,")


def _shard_fault(response: Response) -> str | None:
    """Return why a search lacks some of its shards, or None if no shard is lacking."""
    status, answer = response
    if not isinstance(answer, dict):
        return None
    error: Any = answer.get("error")
    error_type = error.get("type") if isinstance(error, dict) else None
    if status == 403 and error_type == "cluster_block_exception":
        return "it is blocked for reading"
    shards = answer.get("_shards", {})
    failures = shards.get("failures") or (error_type and status >= 500 and error.get("failed_shards"))
    # Visitors of the site read this message, so it has only the type of the server's error.
    if failures and "no_shard_available" not in (cause := str((failures[0].get("reason") or {}).get("type"))):
        return f"a shard of {failures[0].get('index')} failed with {cause}"
    # OpenSearch does not count an unassigned shard as failed.
    all_failed = status == 503 and error_type and error.get("reason") == "all shards failed"
    if failures or all_failed or shards.get("successful", 0) < shards.get("total", 0):
        return "a shard is unassigned"
    return "it timed out" if answer.get("timed_out") else None
