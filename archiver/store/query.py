"""Builders for the server's query language. A user's text only ever becomes a value in these, never syntax."""

from collections.abc import Iterable
from typing import Any

from archiver.records.fields import SCHEMA_VERSION

Json = dict[str, Any]

TIME = "@timestamp"
EVERYTHING: Json = {"match_all": {}}
NOTHING: Json = {"match_none": {}}
# Each filter by name, with the fields that it searches. The first is the one that panels group by.
# A line here gives the commands an option, and the dashboards a control.
FILTER_FIELDS = {
    "site": ("Site",),
    "user": ("UserName", "Owner", "AcctGroupUser"),
    "task": ("Task", "Workflow", "WorkflowRun"),
    "schedd": ("ScheddName",),
    "host": ("Host",),
    "project": ("Project",),
    "group": ("Group",),
}
_MAX_TERMS = 50_000  # the servers allow 65,536 in one clause


def term(field: str, value: object) -> Json:
    return {"term": {field: value}}


def terms(field: str, values: Iterable[object]) -> Json:
    """Match any of the values. Long lists are split to stay under the server's limit."""
    listed = list(values)
    if len(listed) > _MAX_TERMS:
        return any_of(terms(field, listed[:_MAX_TERMS]), terms(field, listed[_MAX_TERMS:]))
    return {"terms": {field: listed}}


def starts_with(field: str, text: str) -> Json:
    return {"prefix": {field: text}}


def exists(field: str) -> Json:
    return {"exists": {"field": field}}


def all_of(*clauses: Json, but: Iterable[Json] = ()) -> Json:
    return {"bool": {"filter": list(clauses), "must_not": list(but)}}


def any_of(*clauses: Json) -> Json:
    return {"bool": {"should": list(clauses), "minimum_should_match": 1}}


def between(since: int | None, until: int | None) -> Json:
    """Documents from `since` up to, but not including, `until`. None leaves that end open."""
    bounds = {name: time for name, time in (("gte", since), ("lt", until)) if time is not None}
    return {"range": {TIME: {**bounds, "format": "epoch_second"}}} if bounds else {"match_all": {}}


def order(field: str, direction: str = "asc") -> Json:
    return {field: {"order": direction, "unmapped_type": "long"}}


# Jobs and attempts that need `reprocess`. This also matches those stored before the mapping was updated.
OLDER_SCHEMA = all_of(but=[{"range": {"archived.schema_version": {"gte": SCHEMA_VERSION}}}])
OLDEST_FIRST, NEWEST_FIRST = [order(TIME)], [order(TIME, "desc")]
