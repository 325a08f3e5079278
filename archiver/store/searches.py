"""Reading from the archive, with only what every server offers and the `read` privilege allows."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

from archiver.errors import StoreError
from archiver.logs import warn_throttled
from archiver.records.document import UNDATED, full_body, period, period_end
from archiver.records.fields import FieldType
from archiver.store.connection import Connection, RetryableError, reason_of
from archiver.store.indices import index_pattern
from archiver.store.query import NEWEST_FIRST, TIME, Json


def is_complete(answer: Json) -> bool:
    return not (answer.get("error") or answer.get("timed_out") or answer.get("_shards", {}).get("failures"))


def raise_if_partial(answer: Json) -> Json:
    """Return a search's answer, or raise if a shard failed: its figures would be too small, with no sign of it."""
    failures = answer.get("_shards", {}).get("failures") or ()
    if failures or answer.get("timed_out"):
        cause = reason_of(failures[0].get("reason")) if failures else "it timed out"
        raise RetryableError(f"a search gave only part of its answer: {cause}", "Run `condor-archiver doctor`.")
    return answer


def search(connection: Connection, kind: str, body: Json) -> Json:
    """One search over all indices of a kind. With no such index there are no hits, and no `aggregations`."""
    path = f"/{index_pattern(connection.prefix, kind)}/_search"
    return connection.with_retries(lambda: raise_if_partial(connection.send("POST", path, body).body))


def aggregate(connection: Connection, kind: str, query: Json, aggs: Json) -> Json:
    """The results of the aggregations. They are empty when the kind has no index yet."""
    return dict(search(connection, kind, {"size": 0, "query": query, "aggs": aggs}).get("aggregations", {}))


def count(connection: Connection, kind: str, query: Json) -> int:
    return int(
        search(connection, kind, {"size": 0, "query": query, "track_total_hits": True})["hits"]["total"]["value"]
    )


def first_and_last_time(connection: Connection, kind: str, query: Json) -> tuple[int, int] | None:
    """The earliest and latest `@timestamp` of the matching documents, in epoch seconds. None if none has one."""
    times = aggregate(connection, kind, query, {"times": {"stats": {"field": TIME}}}).get("times", {})
    return (int(times["min"]) // 1000, int(times["max"]) // 1000) if times.get("count") else None


def doc_values(
    connection: Connection, kind: str, query: Json, types: Mapping[str, FieldType]
) -> Generator[Json, None, None]:
    """These fields of every matching document. Unlike `documents`, it spares the server from decompressing them.

    A list comes back sorted, a date in epoch seconds, and text that is too long to be searched not at all.
    """
    dates = {path for path, field_type in types.items() if field_type.kind == "date"}
    fields = [{"field": path, "format": "epoch_second"} if path in dates else path for path in types]
    body = {"query": query, "stored_fields": "_none_", "docvalue_fields": fields}
    for hit in scan_index(connection, index_pattern(connection.prefix, kind), body, 5000):
        document: Json = {}
        for path, values in hit.get("fields", {}).items():
            *parents, name = path.split(".")
            inner = reduce(lambda outer, parent: outer.setdefault(parent, {}), parents, document)
            inner[name] = int(float(values[0])) if path in dates else values[0] if len(values) == 1 else values
        yield document


def documents(
    connection: Connection, kind: str, query: Json, page_size: int = 1000, **options: Any
) -> Generator[Json, None, None]:
    """Every matching document. One that was stored in its minimal form is unpacked, if `raw` is fetched."""
    for hit in scan_index(connection, index_pattern(connection.prefix, kind), {"query": query, **options}, page_size):
        yield full_body(hit.get("_source", {}))


def newest(connection: Connection, kind: str, query: Json) -> Json | None:
    with contextlib.closing(documents(connection, kind, query, 1, sort=NEWEST_FIRST)) as found:
        return next(found, None)


def scan_index(connection: Connection, index: str, body: Json, page_size: int = 1000) -> Generator[Json, None, None]:
    """Every hit, however many, in the order of `body["sort"]` if it has one."""
    # Without the tie-breaker, OpenSearch ends a scroll early where the sort has ties.
    first = {**body, "sort": [*body.get("sort", ()), "_doc"], "size": page_size}
    answer = connection.request("POST", f"/{index}/_search?scroll=10m", first).body
    try:
        while hits := raise_if_partial(answer)["hits"]["hits"]:
            yield from hits
            # Sent once: a repeat after a lost answer would skip a page.
            answer = connection.send(
                "POST", "/_search/scroll", {"scroll": "10m", "scroll_id": answer["_scroll_id"]}
            ).body
    finally:
        if scroll_id := answer.get("_scroll_id"):
            with contextlib.suppress(StoreError):
                connection.send("DELETE", "/_search/scroll", {"scroll_id": [scroll_id]})


def composite_buckets(
    connection: Connection,
    kind: str,
    query: Json,
    fields: Iterable[str | Json],
    aggs: Json | None = None,
    page_size: int = 1000,
) -> Iterator[Json]:
    """A bucket for each combination of the fields' values, however many. A missing value is None in `key`.

    In place of a field's name, a source of the composite aggregation may be given.
    """
    sources = [
        {field: {"terms": {"field": field, "missing_bucket": True}}} if isinstance(field, str) else field
        for field in fields
    ]
    composite: Json = {"size": page_size, "sources": sources}
    while True:
        found = aggregate(connection, kind, query, {"groups": {"composite": composite, "aggs": aggs or {}}})
        page = found.get("groups", {})
        yield from page.get("buckets", ())
        if len(page.get("buckets", ())) < composite["size"]:
            return
        composite["after"] = page["after_key"]


def closed_indices(
    connection: Connection, kinds: Iterable[str], since: int | None = None, until: int | None = None
) -> list[str]:
    """The closed indices that may hold documents of the time range. A search skips them silently."""
    patterns = {kind: index_pattern(connection.prefix, kind) for kind in sorted(kinds)}
    path = f"/_resolve/index/{','.join(patterns.values())}?expand_wildcards=closed"
    status, answer = connection.request("GET", path, accept=(403, 404, 405))
    if status != 200:  # as from a proxy that lets only searches through
        warn_throttled("cannot tell whether an index is closed: GET /_resolve/index was refused", status=status)
        return []
    closed = sorted(index["name"] for index in answer["indices"] if "closed" in index["attributes"])
    return [
        name
        for kind, pattern in patterns.items()
        for name in closed
        if name.startswith(stem := pattern.removesuffix("*")) and _overlaps(kind, name.removeprefix(stem), since, until)
    ]


def _overlaps(kind: str, suffix: str, since: int | None, until: int | None) -> bool:
    """Whether the index whose name ends so may hold documents of the time range."""
    if suffix == UNDATED:
        return not since
    if (end := period_end(suffix)) is None:
        return True  # such as a restored copy, whose name does not tell
    return (since is None or since < end) and (until is None or suffix <= period(kind, until - 1))


def refresh(connection: Connection) -> None:
    """Make what was just stored searchable at once, if this user may."""
    with contextlib.suppress(StoreError):
        connection.send("POST", f"/{connection.prefix}-*/_refresh")
