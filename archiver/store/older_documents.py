"""Finds the documents of an older schema, and hides their secrets until `upkeep.migration` has rewritten them."""

from collections.abc import Callable, Iterable
from typing import Any

import orjson

from archiver.core.errors import StoreError
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.precedence import schema_of
from archiver.records.stored_secrets import without_secrets
from archiver.store.client import Client, IndexGoneError
from archiver.store.lookup import versions_of_items
from archiver.store.query import Json, all_of
from archiver.store.search import Search
from archiver.store.write.bulk_item import BulkItem

# This also matches a document of today's schema that was stored before its index had today's fields.
OLDER_SCHEMA = all_of(but=[{"range": {"archived.schema_version": {"gte": SCHEMA_VERSION}}}])


def later_in_older_schema(
    client: Client, items: Iterable[BulkItem], is_migrated: Callable[[str], bool]
) -> set[BulkItem]:
    """Return the items that would replace a later record of their job, only because that record has an older schema."""
    newer = [item for item in items if schema_of(item.version) > 1 and not (item.replaces or is_migrated(item.index))]
    versions = versions_of_items(client, newer).items()
    return {item for item, version in versions if 0 <= version < item.version and item.is_outranked_by(version)}


def may_hold_older(client: Client, index: str) -> bool:
    """Return False only if it is certain that the index has no document of an older schema."""
    client.refresh_by_reading(index)
    try:
        answer = client.search(index, {"size": 0, "terminate_after": 1, "query": OLDER_SCHEMA})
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
