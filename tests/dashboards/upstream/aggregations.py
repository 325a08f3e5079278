"""The aggregation service that Lens and classic visualisations share: nested buckets, and a search for "Other"."""

from typing import NamedTuple

from tests.dashboards.upstream.kql import all_of, none_of
from tests.dashboards.upstream.view import DAY, OTHER

_MISSING = "__missing__"


class Bucket(NamedTuple):
    field: str
    request: dict
    has_other: bool = False
    has_missing: bool = False


def metric(view, operation, field=None, option=None, where=None):
    """One metric's request, inside a filter. `option` is a percent, or the field that "last" sorts by."""
    if operation == "count":
        inner = {}
    elif operation == "percentiles":
        inner = {"percentiles": {"field": view.field(field, operation), "percents": [option], "keyed": False}}
    elif operation == "top_hits":
        inner = {"top_hits": {"size": 1, "sort": [{option: "desc"}], "_source": [view.field(field)]}}
    else:
        inner = {operation: {"field": view.field(field, operation)}}
    return {"filter": where or {"match_all": {}}, "aggs": {"value": inner} if inner else {}}


def value_of(request, found):
    """`found` is None for a bucket without documents."""
    inner = request["aggs"].get("value")
    if found is None:
        return 0 if not inner or inner.keys() & {"sum", "cardinality"} else None
    if not inner:
        return found["doc_count"]
    if "top_hits" in inner:
        return next((value for hit in found["value"]["hits"]["hits"] for value in hit["_source"].values()), None)
    return found["value"]["values"][0]["value"] if "percentiles" in inner else found["value"]["value"]


def terms(view, field, size, direction, rank, *, other=False, missing=False, **more):
    """`rank` is a `metric`, or "_key"."""
    request, ranking = {"field": view.field(field, "terms"), "size": size, **more}, {}
    if missing and view.types[field] == "keyword":  # the products give no other type a missing bucket
        request["missing"] = _MISSING
    if rank == "_key":
        request["order"] = {"_key": direction}
    else:
        request["order"], ranking = {"rank>value" if rank["aggs"] else "rank": direction}, {"rank": rank}
    return Bucket(field, {"terms": request, "aggs": ranking}, other, missing)


def date_histogram(view, field, step, zone):
    """The products ask for a day as the calendar has it."""
    interval = {"calendar_interval": "1d"} if step == DAY else {"fixed_interval": f"{step}s"}
    request = {"field": view.field(field, "date_histogram"), "time_zone": zone, "min_doc_count": 1}
    return Bucket("time", {"date_histogram": request | interval})


def tabulate(view, state, clauses, buckets, metrics):
    """Return a row for each innermost bucket: ({field: key}, {name: value})."""

    def nested(level):
        if level == len(buckets):
            return metrics
        request = buckets[level].request
        return {"keys": request | {"aggs": request.get("aggs", {}) | nested(level + 1)}}

    def below(node, level, path=()):
        if len(path) == level:
            yield node, path
            return
        for position, inner in enumerate(node["keys"]["buckets"]):
            yield from below(inner, level, (*path, (inner.get("key", position), inner)))

    root = view.search(state, clauses, {"aggs": nested(0)}).get("aggregations")
    if root is None:
        return []
    for level, bucket in enumerate(buckets):
        parents = list(below(root, level)) if bucket.has_other else []
        lists = [node["keys"] for node, _ in parents]
        if not all(each["buckets"] for each in lists) or not any(each["sum_other_doc_count"] for each in lists):
            continue
        own = [_rest(bucket, each["buckets"]) for each in lists]
        paths = [[_clause(outer, *step) for outer, step in zip(buckets, path, strict=False)] for _, path in parents]
        filters = [all_of([*path, rest]) for path, rest in zip(paths, own, strict=True)]
        answer = view.search(
            state, clauses, {"aggs": {"rest": {"filters": {"filters": filters}, "aggs": nested(level + 1)}}}
        )
        for each, rest, found in zip(lists, own, answer["aggregations"]["rest"]["buckets"], strict=True):
            if found["doc_count"]:
                each["buckets"].append(found | {"key": OTHER, "clause": rest})
    return [
        (
            {bucket.field: None if key == _MISSING else key for bucket, (key, _) in zip(buckets, path, strict=True)},
            {name: value_of(request, node[name]) for name, request in metrics.items()},
        )
        for node, path in below(root, len(buckets))
    ]


def _clause(bucket, key, found):
    if "filters" in bucket.request:
        return bucket.request["filters"]["filters"][key]
    if key == _MISSING:
        return none_of([{"exists": {"field": bucket.field}}])
    return found.get("clause") or {"match_phrase": {bucket.field: key}}


def _rest(bucket, shown):
    keys = [each["key"] for each in shown]
    named = none_of({"match_phrase": {bucket.field: key}} for key in keys if key != _MISSING)
    takes_missing = bucket.has_missing and _MISSING not in keys
    return named if takes_missing else all_of([named, {"exists": {"field": bucket.field}}])
