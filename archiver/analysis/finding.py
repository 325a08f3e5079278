"""From the id that a person typed to the job, or the cluster, that it means."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from archiver.analysis.figures import seconds_of, short_id
from archiver.analysis.selection import all_of, any_of, as_stored, documents, order, term
from archiver.errors import UsageError
from archiver.store.connection import Connection
from archiver.store.searches import Json, groups

_ID = re.compile(r"(?:(?P<ScheddName>[^#]+)#)?(?P<ClusterId>[0-9]{1,18})(?:\.(?P<ProcId>[0-9]{1,18}))?")
_LISTED = ("GlobalJobId", "@timestamp", "UserName", "Task", "Site", "Host", "Outcome", "Cause", "LastRunWallClockHr")


@dataclass(frozen=True)
class JobId:
    query: Json
    is_cluster: bool


def parse_id(typed: str) -> JobId:
    text = as_stored(typed).strip()
    if found := _ID.fullmatch(text):
        parts = [term(field, value if field == "ScheddName" else int(value)) for field, value in _parts(found)]
        return JobId(any_of(all_of(*parts), term("GlobalJobId", text)), found["ProcId"] is None)
    if "#" not in text:
        raise UsageError(
            f"{text[:100]!r} is not a job's id",
            "Give 1234.5, a cluster such as 1234, or a GlobalJobId; or choose jobs with --user or --task.",
        )
    return JobId(term("GlobalJobId", text), is_cluster=False)


def _parts(found: re.Match[str]) -> list[tuple[str, str]]:
    return [(field, value) for field, value in found.groupdict().items() if value]


def candidates(connection: Connection, kind: str, query: Json, *, is_cluster: bool) -> list[Json]:
    """The different jobs, or clusters, that an id may mean: schedds number theirs alike, and may start again."""
    key = ["ScheddName", "ClusterId"] if is_cluster else ["ScheddName", "GlobalJobId"]
    latest = {"top_hits": {"size": 1, "sort": [order("@timestamp", "desc")], "_source": list(_LISTED)}}
    found = []
    for bucket in groups(connection, kind, query, key, {"latest": latest}):
        row = listed(bucket["latest"]["hits"]["hits"][0]["_source"])
        schedd = bucket["key"]["ScheddName"]
        if is_cluster:
            row["id"] = f"{schedd}#{bucket['key']['ClusterId']}"
        count = bucket["doc_count"] if is_cluster else 1
        found.append({"schedd": schedd, "jobs": count, **{name: row[name] for name in ("id", "user", "task", "ended")}})
    return found


def newest(connection: Connection, kind: str, query: Json) -> Json | None:
    with closing(documents(connection, kind, query, 1, sort=[order("@timestamp", "desc")])) as found:
        return next(found, None)


def latest_jobs(connection: Connection, query: Json, limit: int | None) -> Iterator[Json]:
    options = {"sort": [order("@timestamp", "desc")], "_source": list(_LISTED)}
    with closing(documents(connection, "jobs", query, min(limit or 1000, 1000), **options)) as found:
        yield from map(listed, islice(found, limit))


def listed(job: Json) -> Json:
    return {
        "id": job.get("GlobalJobId"),
        "job": short_id(job),
        "ended": job.get("@timestamp"),
        "user": job.get("UserName"),
        "task": job.get("Task"),
        "site": job.get("Site"),
        "host": job.get("Host"),
        "outcome": job.get("Outcome"),
        "cause": job.get("Cause"),
        "run_seconds": seconds_of(job, "LastRunWallClockHr"),
    }
