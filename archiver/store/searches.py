"""Reading from the archive, with only what every server offers."""

import contextlib
from collections.abc import Iterator
from typing import Any

from archiver.errors import StoreError
from archiver.store.connection import Connection, ServerTroubleError, reason_of
from archiver.store.indices import index_pattern

Json = dict[str, Any]


def whole_answer(answer: Json) -> Json:
    """A search that some shard failed would give too small a number, with nothing to show it."""
    failures = answer.get("_shards", {}).get("failures") or ()
    if failures or answer.get("timed_out"):
        cause = reason_of(failures[0].get("reason")) if failures else "it timed out"
        raise ServerTroubleError(f"a search gave only part of its answer: {cause}", "Run `condor-archiver doctor`.")
    return answer


def search(connection: Connection, kind: str, body: Json) -> Json:
    """One search over all indices of a kind. With no such index there are no hits, and no `aggregations`."""
    path = f"/{index_pattern(connection.prefix, kind)}/_search"
    return connection.persist(lambda: whole_answer(connection.send("POST", path, body).body))


def scan(connection: Connection, kind: str, body: Json, page_size: int = 1000) -> Iterator[Json]:
    """Every hit, however many, in the order of `body["sort"]` if it has one."""
    return scan_index(connection, index_pattern(connection.prefix, kind), body, page_size)


def scan_index(connection: Connection, index: str, body: Json, page_size: int = 1000) -> Iterator[Json]:
    # Without the tie-breaker, OpenSearch ends a scroll early where the sort has ties.
    first = {**body, "sort": [*body.get("sort", ()), "_doc"], "size": page_size}
    answer = connection.request("POST", f"/{index}/_search?scroll=10m", first).body
    try:
        while hits := whole_answer(answer)["hits"]["hits"]:
            yield from hits
            # Sent once: a repeat after a lost answer would skip a page.
            answer = connection.send(
                "POST", "/_search/scroll", {"scroll": "10m", "scroll_id": answer["_scroll_id"]}
            ).body
    finally:
        if scroll_id := answer.get("_scroll_id"):
            with contextlib.suppress(StoreError):
                connection.send("DELETE", "/_search/scroll", {"scroll_id": [scroll_id]})


def groups(
    connection: Connection, kind: str, query: Json, fields: list[str], aggs: Json | None = None
) -> Iterator[Json]:
    """A bucket for each combination of the fields' values, however many. A missing value is None in `key`."""
    sources = [{field: {"terms": {"field": field, "missing_bucket": True}}} for field in fields]
    composite: Json = {"size": 1000, "sources": sources}
    while True:
        body = {"size": 0, "query": query, "aggs": {"groups": {"composite": composite, "aggs": aggs or {}}}}
        page = search(connection, kind, body).get("aggregations", {}).get("groups", {})
        yield from page.get("buckets", ())
        if len(page.get("buckets", ())) < composite["size"]:
            return
        composite["after"] = page["after_key"]


def refresh(connection: Connection) -> None:
    """Make what was just stored searchable now, and not in a second, where this user may."""
    with contextlib.suppress(StoreError):
        connection.send("POST", f"/{connection.prefix}-*/_refresh")
