"""What a person asked about, as a query. Their words only ever become the values of term queries."""

import re
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

import orjson

from archiver.ads.decoding import decode_bytes
from archiver.config import Config
from archiver.records.privacy import PrivacyRules
from archiver.store.connection import Connection
from archiver.store.searches import Json, scan

_TASK_FIELDS = ("Task", "Workflow", "WorkflowRun")
_MOST_NAMES_IN_A_TASK = 30


def as_stored(typed: str) -> str:
    """An argument's bytes, read the way that an ad's are."""
    return decode_bytes(typed.encode(errors="surrogateescape"))


def term(field: str, value: Any) -> Json:
    return {"term": {field: value}}


def terms(field: str, values: Iterable[Any]) -> Json:
    return {"terms": {field: list(values)}}


def all_of(*clauses: Json, but: Iterable[Json] = ()) -> Json:
    return {"bool": {"filter": list(clauses), "must_not": list(but)}}


def any_of(*clauses: Json) -> Json:
    return {"bool": {"should": list(clauses), "minimum_should_match": 1}}


def between(since: int | None, until: int | None) -> Json:
    if since is None and until is None:
        return {"match_all": {}}
    bounds = {name: time for name, time in (("gte", since), ("lt", until)) if time is not None}
    return {"range": {"@timestamp": {**bounds, "format": "epoch_second"}}}


def order(field: str, direction: str = "asc") -> Json:
    return {field: {"order": direction, "unmapped_type": "long"}}


def documents(
    connection: Connection, kind: str, query: Json, page_size: int = 1000, **options: Any
) -> Generator[Json, None, None]:
    """Every matching document. One that the server took only in its minimal form is unpacked, if `raw` is fetched."""
    for hit in scan(connection, kind, {"query": query, **options}, page_size):
        source = hit.get("_source", {})
        yield orjson.loads(source["raw"]) if "raw" in source else source


@dataclass(frozen=True)
class Selection:
    user: str | None = None
    task: str | None = None
    site: str | None = None
    schedd: str | None = None
    since: int | None = None
    until: int | None = None

    def query(self, config: Config) -> Json:
        privacy = PrivacyRules(config.privacy)
        clauses = [between(self.since, self.until)]
        if self.user is not None:
            names = privacy.user_as_stored(as_stored(self.user))
            clauses.append(any_of(terms("UserName", names), terms("Owner", names)))
        if self.task is not None:
            clauses.append(task_query(as_stored(self.task), privacy))
        if self.site is not None:
            clauses.append(term("Site", as_stored(self.site)))
        if self.schedd is not None:
            clauses.append(term("ScheddName", as_stored(self.schedd)))
        return all_of(*clauses)


def spellings(name: str, privacy: PrivacyRules) -> list[str]:
    """A task's name may hold its user's, which is then stored as a pseudonym."""
    found = {name: None}
    for word in re.findall(r"[^\W_]+", name)[:_MOST_NAMES_IN_A_TASK]:
        found[re.sub(rf"(?<![^\W_]){word}(?![^\W_])", privacy.user_as_stored(word)[-1], name)] = None
    return list(found)


def task_query(task: str, privacy: PrivacyRules) -> Json:
    names = spellings(task, privacy)
    clauses = [terms(field, names) for field in _TASK_FIELDS]
    if task.endswith(".dag"):  # DAGMan names each run `FILE+CLUSTER`
        clauses += [{"prefix": {"Task": f"{name}+"}} for name in names]
    return any_of(*clauses)
