"""The usual shapes of search, with only what every server offers and the `read` privilege allows."""

from collections.abc import Generator, Mapping
from contextlib import closing
from functools import cache, reduce
from typing import Any, TypeVar, cast

from archiver.core.errors import IncompleteError
from archiver.core.times import epoch_seconds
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


def plan_aggregate(kind: str, query: Json, aggs: Json) -> Plan[Json]:
    """Get the results of the aggregations. The results are empty when the kind has no index yet."""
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


def time_of_newest(archive: Archive, kind: str, query: Json, number: int) -> int | None:
    """Return the time since which there are `number` matches, or None if there are fewer."""
    document = newest(archive, kind, query, _source=[TIME], **{"from": number - 1})
    return epoch_seconds(document[TIME]) if document and TIME in document else None


def first_by(archive: Archive, kind: str, query: Json, order: list[Json]) -> Any:
    """Return the value that the first match in reach is sorted by, or None. A time is in milliseconds."""
    # With no hits to count, the server skips the later documents.
    options = {"size": 1, "sort": order, "_source": False, "track_total_hits": False}
    hits = archive.search(Search(kind, query, options=options, wants=Wants.REACHABLE))["hits"]["hits"]
    return hits[0]["sort"][0] if hits else None


def plan_first_and_last_time(kind: str, query: Json) -> Plan[tuple[int, int] | None]:
    """Find the earliest and latest `@timestamp` of the matches, in epoch seconds. None if all are undated."""
    times = (yield from plan_aggregate(kind, query, {"times": {"stats": {"field": TIME}}})).get("times", {})
    return (int(times["min"]) // 1000, int(times["max"]) // 1000) if times.get("count") else None


def first_and_last_time(archive: Archive, kind: str, query: Json) -> tuple[int, int] | None:
    return run_alone(archive, plan_first_and_last_time(kind, query))


def doc_values(
    archive: Archive, kind: str, query: Json, types: Mapping[str, FieldType], page_size: int = 5000, **options: Any
) -> Generator[Json]:
    """Yield the given fields of every matching document, which the server then need not decompress.

    A list comes back sorted, a date in epoch seconds, and text that is too long to be searched not at all.
    """
    dates = {path for path, field_type in types.items() if field_type.kind == "date"}
    fields = [{"field": path, "format": "epoch_second"} if path in dates else path for path in types]
    options |= {"stored_fields": "_none_", "docvalue_fields": fields}
    for hit in archive.scan(Search(kind, query, options=options), page_size):
        document: Json = {}
        for path, values in hit.get("fields", {}).items():
            *parents, name = path.split(".")
            inner = reduce(lambda outer, parent: outer.setdefault(parent, {}), parents, document)
            inner[name] = int(float(values[0])) if path in dates else values[0] if len(values) == 1 else values
        yield document


def documents(archive: Archive, kind: str, query: Json, page_size: int = 1000, **options: Any) -> Generator[Json]:
    """Yield every matching document. A document in the minimal form is unpacked, if `raw` is fetched."""
    for hit in archive.scan(Search(kind, query, options=options), page_size):
        yield full_body(hit.get("_source", {}))


def read_as(model: type[R], document: Json) -> R:
    """Read a stored document into its model, so that mypy checks the names of its fields. A missing field is None."""
    return cast(R, _blank(model)).model_copy(update={**document, "timestamp": document.get(TIME)})


@cache
def _blank(model: type[Record]) -> Record:
    """Return an empty record. Copying a record is many times quicker than constructing and validating one."""
    return model.model_construct()


def records(
    archive: Archive, kind: str, model: type[R], query: Json, page_size: int = 1000, **options: Any
) -> Generator[R]:
    """Yield every matching document in its model."""
    with closing(documents(archive, kind, query, page_size, **options)) as stored:
        yield from (read_as(model, document) for document in stored)
