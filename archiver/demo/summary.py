"""What the demo shows of the archive that it has just made."""

from typing import Any, NamedTuple

from archiver.store.connection import Connection
from archiver.store.searches import search

_BREAKDOWNS = ("Outcome", "Site", "UserName")


class Overview(NamedTuple):
    first: int | None  # the earliest and latest ends
    last: int | None
    breakdowns: dict[str, list[tuple[str, int, float, float | None]]]  # value, jobs, core hours, share failed


def overview(connection: Connection) -> Overview:
    measures = {"hours": {"sum": {"field": "CoreHr"}}, "failed": {"avg": {"field": "JobFailed"}}}
    aggs: dict[str, Any] = {field: {"terms": {"field": field, "size": 5}, "aggs": measures} for field in _BREAKDOWNS}
    aggs["ends"] = {"stats": {"field": "@timestamp"}}
    found = search(connection, "jobs", {"size": 0, "aggs": aggs}).get("aggregations", {})
    breakdowns = {
        field: [(row["key"], row["doc_count"], row["hours"]["value"], row["failed"]["value"]) for row in buckets]
        for field in _BREAKDOWNS
        if (buckets := found.get(field, {}).get("buckets"))
    }
    first, last = (found.get("ends", {}).get(end) for end in ("min", "max"))
    return Overview(first and int(first / 1000), last and int(last / 1000), breakdowns)
