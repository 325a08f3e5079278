"""Builders for the server's query language. A user's text becomes only a value, never syntax."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from archiver.core.times import ALL_TIME, NO_TIME, TimeRange

Json = dict[str, Any]

TIME = "@timestamp"
EVERYTHING: Json = {"match_all": {}}
# Each filter by name, with the fields that it searches. Panels group by the first field.
# A line here gives the commands an option, and the dashboards a control.
FILTER_FIELDS = {
    "site": ("Site",),
    "user": ("UserId", "UserName", "Owner", "AcctGroupUser", "User"),
    "task": ("Task", "Workflow", "WorkflowRun"),
    "subtask": ("SubTask",),
    "schedd": ("ScheddName",),
    "host": ("Host",),
    "project": ("Project",),
    "group": ("Group",),
}
_MAX_TERMS = 50_000  # the servers allow 65,536 in one clause


class _Bounded(Json):
    """A query that matches only documents of a time range, and so needs no index outside that range."""

    def __init__(self, query: Json, times: TimeRange) -> None:
        super().__init__(query)
        self.times = times


def times_of(query: Json) -> TimeRange:
    """Return a range that holds every match. Only `between` narrows the range, within any `all_of` and `any_of`."""
    return query.times if isinstance(query, _Bounded) else ALL_TIME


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
    times = reduce(TimeRange.intersection, map(times_of, clauses), ALL_TIME)
    return _Bounded({"bool": {"filter": list(clauses), "must_not": list(but)}}, times)


def any_of(*clauses: Json) -> Json:
    times = reduce(TimeRange.span, map(times_of, clauses)) if clauses else ALL_TIME
    return _Bounded({"bool": {"should": list(clauses), "minimum_should_match": 1}}, times)


def between(since: int | None, until: int | None) -> Json:
    """Match documents from `since` up to, but not including, `until`. None leaves that end open."""
    bounds = {name: time for name, time in (("gte", since), ("lt", until)) if time is not None}
    query = {"range": {TIME: {**bounds, "format": "epoch_second"}}} if bounds else EVERYTHING
    return _Bounded(query, TimeRange(since, until))


def filed_since(since: int | None, query: Json) -> Json:
    """Return the query as one that needs no index from before this time, whatever its matches' `@timestamp`."""
    return _Bounded(query, TimeRange(since))


def at_second(time: int) -> Json:
    return between(time, time + 1)


def order(field: str, direction: str = "asc") -> Json:
    return {field: {"order": direction, "unmapped_type": "long"}}


NOTHING: Json = _Bounded({"match_none": {}}, NO_TIME)
WITHOUT_DATE: Json = _Bounded(all_of(but=[exists(TIME)]), TimeRange(0, 1))  # such documents are filed under the time 0
OLDEST_FIRST, NEWEST_FIRST = [order(TIME)], [order(TIME, "desc")]
