"""The usual shapes of search, with only what every server offers and the `read` privilege allows."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache, reduce
from typing import Any, TypeVar, cast

from archiver.core.errors import IncompleteError
from archiver.records.document import full_body
from archiver.records.fields import FieldType, Record
from archiver.store.archive import Archive
from archiver.store.query import NEWEST_FIRST, TIME, Json
from archiver.store.search import Plan, Search, Wants

T = TypeVar("T")
R = TypeVar("R", bound=Record)


def run_alone(archive: Archive, plan: Plan[T]) -> T:
    """Run a plan with plain searches, which are never answered from the cache."""
    try:
        search = next(plan)
        while True:
            search = plan.send(archive.search(search))
    except StopIteration as finished:
        return cast(T, finished.value)


def aggregate(archive: Archive, kind: str, query: Json, aggs: Json) -> Json:
    """Return the results of the aggregations. They are empty when the kind has no index yet."""
    return run_alone(archive, plan_aggregate(kind, query, aggs))


def plan_aggregate(kind: str, query: Json, aggs: Json) -> Plan[Json]:
    return dict((yield Search(kind, query, aggs)).get("aggregations", {}))


def count(archive: Archive, kind: str, query: Json, index: str | None = None) -> int:
    search = Search(kind, query, options={"size": 0, "track_total_hits": True}, index=index)
    return int(archive.search(search)["hits"]["total"]["value"])


def plan_has_any(kind: str, query: Json) -> Plan[bool]:
    answer = yield Search(kind, query, options={"size": 0, "terminate_after": 1}, wants=Wants.ANY)
    return bool(answer["hits"]["total"]["value"])


def has_any(archive: Archive, kind: str, query: Json) -> bool:
    return run_alone(archive, plan_has_any(kind, query))


def may_have_any(archive: Archive, kind: str, query: Json) -> bool:
    """Return False only if it is certain that nothing matches. An index that is out of reach is no error here."""
    try:
        return has_any(archive.for_hints(), kind, query)
    except IncompleteError:
        return True


def plan_newest(kind: str, query: Json, **options: Any) -> Plan[Json | None]:
    answer = yield Search(kind, query, options={"size": 1, "sort": NEWEST_FIRST, **options}, wants=Wants.NEWEST)
    return next((full_body(hit["_source"]) for hit in answer["hits"]["hits"]), None)


def newest(archive: Archive, kind: str, query: Json, **options: Any) -> Json | None:
    return run_alone(archive, plan_newest(kind, query, **options))


def plan_first_and_last_time(kind: str, query: Json) -> Plan[tuple[int, int] | None]:
    """Find the earliest and latest `@timestamp` of the matching documents, in epoch seconds. None if none has one."""
    times = (yield from plan_aggregate(kind, query, {"times": {"stats": {"field": TIME}}})).get("times", {})
    return (int(times["min"]) // 1000, int(times["max"]) // 1000) if times.get("count") else None


def first_and_last_time(archive: Archive, kind: str, query: Json) -> tuple[int, int] | None:
    return run_alone(archive, plan_first_and_last_time(kind, query))


def doc_values(archive: Archive, kind: str, query: Json, types: Mapping[str, FieldType]) -> Generator[Json]:
    """Yield these fields of every matching document. Unlike `documents`, it spares the server from decompressing them.

    A list comes back sorted, a date in epoch seconds, and text that is too long to be searched not at all.
    """
    dates = {path for path, field_type in types.items() if field_type.kind == "date"}
    fields = [{"field": path, "format": "epoch_second"} if path in dates else path for path in types]
    for hit in archive.scan(Search(kind, query, options={"stored_fields": "_none_", "docvalue_fields": fields}), 5000):
        document: Json = {}
        for path, values in hit.get("fields", {}).items():
            *parents, name = path.split(".")
            inner = reduce(lambda outer, parent: outer.setdefault(parent, {}), parents, document)
            inner[name] = int(float(values[0])) if path in dates else values[0] if len(values) == 1 else values
        yield document


def documents(archive: Archive, kind: str, query: Json, page_size: int = 1000, **options: Any) -> Generator[Json]:
    """Yield every matching document. One that was stored in its minimal form is unpacked, if `raw` is fetched."""
    for hit in archive.scan(Search(kind, query, options=options), page_size):
        yield full_body(hit.get("_source", {}))


def read_as(model: type[R], document: Json) -> R:
    """Read a stored document into its model, so that mypy checks the names of its fields. A missing field is None."""
    return cast(R, _blank(model)).model_copy(update={**document, "timestamp": document.get(TIME)})


@cache
def _blank(model: type[Record]) -> Record:
    """Copying this is many times quicker than constructing a model. Stored documents need no validation."""
    return model.model_construct()


def records(
    archive: Archive, kind: str, model: type[R], query: Json, page_size: int = 1000, **options: Any
) -> Generator[R]:
    """Yield every matching document in its model."""
    with closing(documents(archive, kind, query, page_size, **options)) as stored:
        yield from (read_as(model, document) for document in stored)


class Composite:
    """Pages through a bucket for each combination of the fields' values. A missing value is None in `key`.

    In place of a field's name, a source of the composite aggregation may be given.
    """

    def __init__(self, kind: str, query: Json, fields: Iterable[str | Json], aggs: Json | None, page_size: int) -> None:
        sources = [
            {field: {"terms": {"field": field, "missing_bucket": True}}} if isinstance(field, str) else field
            for field in fields
        ]
        self._kind, self._query, self._aggs = kind, query, aggs or {}
        self._composite: Json = {"size": page_size, "sources": sources}
        self.has_more = True

    def next_search(self) -> Search:
        return Search(self._kind, self._query, {"groups": {"composite": self._composite, "aggs": self._aggs}})

    def buckets_in(self, answer: Json) -> list[Json]:
        """Return the buckets in the answer to `next_search`, and move on to the next page."""
        page = answer.get("aggregations", {}).get("groups", {})
        buckets: list[Json] = page.get("buckets", [])
        self.has_more = len(buckets) == self._composite["size"]
        self._composite = self._composite | {"after": page.get("after_key")}
        return buckets


def composite_buckets(
    archive: Archive,
    kind: str,
    query: Json,
    fields: Iterable[str | Json],
    aggs: Json | None = None,
    page_size: int = 1000,
) -> Iterator[Json]:
    """Yield every bucket of a `Composite`, however many."""
    pages = Composite(kind, query, fields, aggs, page_size)
    while pages.has_more:
        yield from pages.buckets_in(archive.search(pages.next_search()))
