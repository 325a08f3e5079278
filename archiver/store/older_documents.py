"""Finds the documents of an older schema, and hides their secrets until `upkeep.migration` has rewritten them."""

from collections.abc import Callable, Iterable
from itertools import filterfalse
from typing import Any

import orjson

from archiver.core.errors import StoreError
from archiver.core.times import NO_TIME, TimeRange
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.precedence import IMPORTED, schema_of
from archiver.records.stored_secrets import without_secrets
from archiver.store.client import Client, IndexGoneError
from archiver.store.lookup import versions_of_items
from archiver.store.query import TIME, Json, all_of, any_of, term
from archiver.store.search import Search
from archiver.store.write.bulk_item import BulkItem

# This also matches a document of today's schema that was stored before its index had today's fields.
OLDER_SCHEMA = all_of(but=[{"range": {"archived.schema_version": {"gte": SCHEMA_VERSION}}}])

# An import from adstash has the versions of schema 1 for ever.
OLDER_VERSION = any_of(OLDER_SCHEMA, term("flags", IMPORTED))


def count_older(kind: str) -> Search:
    return Search(kind, OLDER_SCHEMA, {"times": {"stats": {"field": TIME}}}, {"size": 0, "track_total_hits": True})


def older_in(answers: Iterable[Json]) -> tuple[int, TimeRange]:
    """Add up the answers to `count_older`. Return the number of documents, and a range that holds their times."""
    total, times = 0, NO_TIME
    for answer in answers:
        if count := answer["hits"]["total"]["value"]:
            stats = answer["aggregations"]["times"]
            first = int(stats["min"]) // 1000 if stats["count"] == count else None  # some have no date
            total, times = total + count, times.span(TimeRange(first, int(stats["max"] or 0) // 1000 + 1))
    return total, times


def later_in_older_schema(
    client: Client, items: Iterable[BulkItem], is_migrated: Callable[[str], bool]
) -> set[BulkItem]:
    """Return the items that would replace a later record of their job, only because that record has an older schema."""
    newer = [item for item in items if schema_of(item.version) > 1 and not item.replaces]
    unmigrated = set(filterfalse(is_migrated, {item.index for item in newer}))
    versions = versions_of_items(client, [item for item in newer if item.index in unmigrated]).items()
    return {item for item, version in versions if 0 <= version < item.version and item.is_outranked_by(version)}


def may_hold(client: Client, index: str, query: Json) -> bool:
    """Return False only if it is certain that no document of the index matches."""
    client.refresh_by_reading(index)
    try:
        answer = client.search(index, {"size": 0, "terminate_after": 1, "query": query})
    except StoreError as error:
        return not isinstance(error, IndexGoneError)
    return bool(answer["hits"]["total"]["value"])


def redact_hit(hit: Json) -> Json:
    """Redact the hit in place, unless its fields show that it has today's schema. Return the hit."""
    if hit.get("_source", {}).get("schema_version") != SCHEMA_VERSION:
        for part in hit.keys() & {"_source", "fields"}:
            hit[part] = without_secrets(hit[part])
    return hit


def redact_answer(search: Search, answer: Json) -> None:
    """Redact in place the hits of a search, and the hits inside its aggregations."""
    _redact_hits_in(answer if b'"top_hits"' in orjson.dumps(search.aggs) else {"hits": answer.get("hits")})


def _redact_hits_in(part: Any) -> None:
    if type(part) is dict and "_index" in part:
        redact_hit(part)
    elif type(part) in (dict, list):
        for inner in part.values() if type(part) is dict else part:
            _redact_hits_in(inner)
