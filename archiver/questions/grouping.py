"""The one way to group: the server splits documents by keys, and works out measures for each group.

Groups are exact, unlike a `terms` aggregation, which adds up only each index's own top keys.
The calendar's periods are keys too.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from archiver.core.periods import UTC_NAME, Period
from archiver.questions.field_names import NamedField
from archiver.questions.measures import Aggregate, Condition, Is, Metric, query_of
from archiver.records.fields import FieldType
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, NEWEST_FIRST, TIME, Json, all_of, exists, term
from archiver.store.search import Plan
from archiver.store.searches import plan_aggregate, run_alone


@dataclass(frozen=True)
class Histogram:
    """A key that cuts a date field at the start of each hour, day, week or month."""

    interval: str
    zone: str = UTC_NAME
    field: str = TIME

    @property
    def source(self) -> Json:
        zone = {} if self.zone == UTC_NAME else {"time_zone": self.zone}
        options = {"field": self.field, "calendar_interval": self.interval, "missing_bucket": True}
        return {"date_histogram": options | zone}


HOURLY = Histogram("hour")
Key = str | NamedField | Histogram | Period  # a text is a stored field's name, and a period is of `@timestamp`

_VALUE_TYPES = {"keyword": "string", "long": "long", "double": "double", "boolean": "boolean", "date": "date"}
# `stats` also says how many values there were, which tells a sum of nothing from a sum of zeros.
_SERVER_NAMES = {"count": "value_count", "sum": "stats", "bare_sum": "sum"}


@dataclass(slots=True)
class Group:
    """The documents that share a value of each key. A missing value is None, and a time is in epoch seconds."""

    key: tuple[Any, ...]
    _bucket: Json

    @property
    def count(self) -> int:
        return int(self._bucket["doc_count"])

    @property
    def newest(self) -> Json:
        """The fields of the newest document that `group_by` was asked for."""
        return dict(self._bucket["newest"]["hits"]["hits"][0].get("_source", {}))

    @property
    def steps(self) -> dict[int, "Group"]:
        """The group's part in each step of time that has documents, by the step's start."""
        return {bucket["key"] // 1000: Group(self.key, bucket) for bucket in self._bucket["steps"]["buckets"]}

    def value(self, measure: Metric) -> float | None:
        """Return a measure that was asked for. None if no document has its field, or its divisor is 0."""
        conditions = _conditions(measure)
        bucket = self._bucket[_name(conditions)] if conditions else self._bucket
        number = _read(measure.of, bucket)
        divisor = _read(measure.per, bucket) if measure.per else 1
        return None if number is None or not divisor else number * measure.factor / divisor

    def total(self, measure: Metric) -> float:
        """Return a sum or count, to which a document without the field adds nothing."""
        return self.value(measure) or 0.0


def sums_by(
    archive: Archive, kind: str, query: Json, keys: Sequence[Key], fields: Mapping[str, str], page_size: int
) -> Iterator[tuple[Group, dict[str, float]]]:
    """Yield each group with the sums of the named fields. For many groups, this is much quicker than `total`."""
    sums = [Metric(name, Aggregate("bare_sum", field)).checked() for name, field in fields.items()]
    labels = {measure.label: _name(measure.of) for measure in sums}
    for group in group_by(archive, kind, query, keys, sums, page_size=page_size):
        yield group, {name: group._bucket[label]["value"] for name, label in labels.items()}


def group_by(
    archive: Archive,
    kind: str,
    query: Json,
    keys: Sequence[Key],
    measures: Iterable[Metric] = (),
    *,
    newest: Sequence[str] = (),
    page_size: int = 1000,
) -> Iterator[Group]:
    """Yield every group that has documents, in the order of its key. `newest` names the fields for `Group.newest`."""
    if not _sources(keys):
        wholes = run_alone(archive, plan_totals(kind, query, measures))
        yield from (Group((None,) * len(keys), whole._bucket) for whole in wholes if whole.count)
        return
    aggs = _aggregations(measures)
    if newest:
        aggs["newest"] = {"top_hits": {"size": 1, "sort": NEWEST_FIRST, "_source": list(newest)}}
    after: Json | None = {}
    while after is not None:
        groups, after = run_alone(archive, _plan_page(kind, query, keys, aggs, page_size, after))
        yield from groups


def plan_group_by(
    kind: str,
    query: Json,
    keys: Sequence[Key],
    measures: Sequence[Metric],
    take: Callable[[list[Group]], None],
    page_size: int,
) -> Plan[None]:
    """Group as `group_by` does, but in a plan. `take` is given the groups a page at a time."""
    after: Json | None = {}
    while after is not None:
        groups, after = yield from _plan_page(kind, query, keys, _aggregations(measures), page_size, after)
        take(groups)


def _plan_page(
    kind: str, query: Json, keys: Sequence[Key], aggs: Json, size: int, after: Json
) -> Plan[tuple[list[Group], Json | None]]:
    """Get the groups that follow the key `after`, and the `after` of the next page if there may be one."""
    composite = {"size": size, "sources": _sources(keys)} | ({"after": after} if after else {})
    answer = yield from plan_aggregate(kind, query, {"groups": {"composite": composite, "aggs": aggs}})
    groups = [_group(keys, bucket) for bucket in answer.get("groups", {}).get("buckets", ())]
    return groups, answer["groups"]["after_key"] if len(groups) == size else None


def plan_totals(
    kind: str,
    query: Json,
    measures: Iterable[Metric],
    fields: Sequence[str] = (),
    chosen: Sequence[tuple[Any, ...]] = (),
    step: int = 0,
    step_field: str = TIME,
) -> Plan[list[Group]]:
    """Return a group for each chosen key of the fields, and a last group for all other documents, even if empty.

    With a `step` in seconds, the measures are in `Group.steps`. There are no groups if the kind has no index.
    """
    aggs = _aggregations(measures)
    if step:
        histogram = {"field": step_field, "fixed_interval": f"{step}s", "min_doc_count": 1}
        aggs = {"steps": {"date_histogram": histogram, "aggs": aggs}}
    filters = [all_of(*map(_has_value, fields, key)) for key in chosen]
    split = {"filters": {"filters": filters, "other_bucket": True}} if chosen else {"filter": EVERYTHING}
    if not (answer := (yield from plan_aggregate(kind, query, {"groups": split | {"aggs": aggs}})).get("groups")):
        return []
    return list(map(Group, [*chosen, ()], answer["buckets"] if chosen else [answer]))


def can_group(field_type: FieldType) -> bool:
    return field_type.mapping.get("type") in _VALUE_TYPES and field_type.mapping.get("doc_values", True)


def _has_value(field: str, value: object) -> Json:
    return all_of(but=[exists(field)]) if value is None else term(field, value)


def _sources(keys: Sequence[Key]) -> list[Json]:
    sources: list[Json] = []
    for position, key in enumerate(keys):
        if isinstance(key, Period | Histogram):
            sources.append({str(position): (Histogram(key.name, key.zone) if isinstance(key, Period) else key).source})
        elif isinstance(key, str):
            sources.append({str(position): {"terms": {"field": key, "missing_bucket": True}}})
        else:
            for path, field_type in key.types.items():  # the type is given, since an index may lack the field
                terms = {"field": path, "missing_bucket": True, "value_type": _VALUE_TYPES[field_type.mapping["type"]]}
                sources.append({f"{position} {path}": {"terms": terms}})
    return sources


def _group(keys: Sequence[Key], bucket: Json) -> Group:
    def value_of(position: int, key: Key) -> Any:
        if isinstance(key, NamedField):
            values = (bucket["key"][f"{position} {path}"] for path in key.types)
            value, is_time = next((value for value in values if value is not None), None), key.is_date
        else:
            value, is_time = bucket["key"][str(position)], key == TIME or not isinstance(key, str)
        return value // 1000 if value and is_time else value

    return Group(tuple(value_of(position, key) for position, key in enumerate(keys)), bucket)


@lru_cache(maxsize=2000)
def _name(part: Aggregate | tuple[Condition, ...]) -> str:
    """Name an aggregation after its content, so that measures share their common aggregations."""
    return blake2b(repr(part).encode(), digest_size=6).hexdigest()


def _conditions(measure: Metric) -> tuple[Condition, ...]:
    return (*measure.where, Is(measure.of.field)) if measure.of.operation == "last" else measure.where


def _aggregations(measures: Iterable[Metric]) -> Json:
    aggs: Json = {}
    for measure in measures:
        within = aggs
        if conditions := _conditions(measure):
            within = aggs.setdefault(_name(conditions), {"filter": query_of(conditions), "aggs": {}})["aggs"]
        within.update({_name(part): _aggregation(part) for part in measure.parts if part.field})
    return aggs


def _aggregation(aggregate: Aggregate) -> Json:
    operation, field, percent = aggregate
    if operation == "percentile":
        return {"percentiles": {"field": field, "percents": [percent], "keyed": False}}
    if operation == "last":
        return {"top_hits": {"size": 1, "sort": NEWEST_FIRST, "_source": [field]}}
    return {_SERVER_NAMES.get(operation, operation): {"field": field}}


def _read(aggregate: Aggregate, bucket: Json) -> float | None:
    operation, documents = aggregate.operation, bucket["doc_count"]
    if not aggregate.field:
        return float(documents)
    answer = bucket[_name(aggregate)]
    number: object
    if operation == "percentile":
        number = answer["values"][0]["value"] if documents else None
    elif operation == "last":
        number = next((hit["_source"][aggregate.field] for hit in answer["hits"]["hits"]), None)
    elif operation == "sum":
        number = None if documents and not answer["count"] else answer["sum"]
    else:
        number = answer["value"]
    return number if isinstance(number, int | float) else None
