"""The queries and aggregations that the product sends, over indices in memory.

Each is a method whose parameters are the options that it knows, so any other option raises.
"""

import math
import operator
import re
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo

from tests.lab.memory.index import pick, require, searchable

_EXACT_VALUES = 1000  # with many more, a real server only estimates percentiles and distinct counts
_WINDOW = 10_000
_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def _only(clause):
    [(name, options)] = clause.items()
    return name, options


def _listed(value):
    return value if isinstance(value, list) else [value]


def _missing_first(values):
    return [(value is not None, value) for value in values]


class Searcher:
    def __init__(self, indices):
        self._indices = indices

    def search(self, query=None, aggs=None, track_total_hits=_WINDOW, terminate_after=None, *, scrolls=False, **page):
        """Answer a search. One that `scrolls` gets all its hits at once."""
        matches, documents = self._test(query or {"match_all": {}}), []
        for index in self._indices:
            in_index = list(filter(matches, index.documents.values()))
            is_cut = terminate_after and len(in_index) > terminate_after
            require(not (is_cut and (aggs or page.get("size", 10))), "results from a search that ends early")
            documents += in_index[:terminate_after]
        if scrolls:
            page["size"], track_total_hits = len(documents), True
        require(scrolls or page.get("from", 0) + page.get("size", 10) <= _WINDOW, "hits past the window")
        answer = self._agg_top_hits(documents, page.pop("from", 0), **page)
        if track_total_hits is False:
            del answer["hits"]["total"]
        elif track_total_hits is not True and len(documents) > track_total_hits:
            answer["hits"]["total"] = {"value": track_total_hits, "relation": "gte"}
        if aggs and self._indices:
            answer["aggregations"] = self._aggregate(documents, aggs)
        return answer | {"timed_out": False, "_shards": dict.fromkeys(["total", "successful"], len(self._indices))}

    def _method(self, group, name):
        require(hasattr(self, f"_{group}_{name}"), f"the {group} {name}")
        return getattr(self, f"_{group}_{name}")

    def _type_of(self, field):
        """Return the field's type, or None if no index has the field."""
        if field == "_seq_no":
            return "long"
        mappings = [mapping for index in self._indices if (mapping := index.mapping_of(field))]
        types = {mapping.get("type", "object") for mapping in mappings}
        is_plain = len(types) <= 1 and "object" not in types and not field.startswith("_")
        require(is_plain and all(mapping.get("doc_values", True) for mapping in mappings), f"searching {field}")
        return next(iter(types), None)

    def _values_of(self, field, *allowed_types):
        """Return a function from a document to its values of the field."""
        field_type = self._type_of(field)
        require(not allowed_types or field_type in (None, *allowed_types), f"this use of the {field_type} {field}")
        return lambda document: document.values.get(field, ())

    # Queries. Each returns a function that tests a document.

    def _test(self, query):
        name, options = _only(query)
        return self._method("query", name)(**options)

    def _any_value(self, field, accepts, *allowed_types):
        values_of = self._values_of(field, *allowed_types)
        return lambda document: any(map(accepts, values_of(document)))

    def _query_match_all(self):
        return lambda _: True

    def _query_match_none(self):
        return lambda _: False

    def _query_bool(self, must=(), must_not=(), should=(), minimum_should_match=None, **rest):
        require(rest.keys() <= {"filter"} and minimum_should_match == (1 if should else None), "this bool query")
        needed = [self._test(clause) for clause in (*_listed(must or []), *_listed(rest.get("filter", [])))]
        excluded, choices = list(map(self._test, must_not)), list(map(self._test, should))
        return lambda document: (
            all(test(document) for test in needed)
            and not any(test(document) for test in excluded)
            and (not choices or any(test(document) for test in choices))
        )

    def _query_exists(self, field):
        return self._values_of(field)

    def _query_terms(self, **clause):
        field, values = _only(clause)
        field_type = self._type_of(field)
        require(field_type != "date" or all(type(value) is str for value in values), "a date as a number in `terms`")
        accepted = {searchable(value, field_type) for value in values if field_type}
        return self._any_value(field, accepted.__contains__)

    def _query_term(self, **clause):
        field, value = _only(clause)
        if isinstance(value, dict):
            return self._matching(field, re.escape, **value)
        return self._query_terms(**{field: [value]})

    def _query_prefix(self, **clause):
        field, start = _only(clause)
        return self._matching(field, lambda text: f"{re.escape(text)}.*", start)

    def _query_wildcard(self, **clause):
        def translate(pattern):
            parts = re.findall(r"\\?.", pattern, re.DOTALL)
            return "".join({"*": ".*", "?": "."}.get(part) or re.escape(part[-1]) for part in parts)

        field, options = _only(clause)
        return self._matching(field, translate, **options)

    def _matching(self, field, to_regex, value, case_insensitive=False):
        flags = re.DOTALL | re.ASCII | (re.IGNORECASE if case_insensitive else 0)
        return self._any_value(field, re.compile(to_regex(value), flags).fullmatch, "keyword")

    def _query_range(self, **clause):
        field, bounds = _only(clause)
        limits = {name: limit for name, limit in bounds.items() if name != "format"}
        if self._type_of(field) == "date":
            require(bounds.get("format") == "epoch_second", "dates in another format than epoch_second")
            limits = {name: limit * 1000 + 999 * (name in ("gt", "lte")) for name, limit in limits.items()}
        tests = [(_COMPARISONS[name], limit) for name, limit in limits.items()]
        return self._any_value(
            field,
            lambda value: all(compare(value, limit) for compare, limit in tests),
            "long",
            "double",
            "date",
            "keyword",
        )

    # Hits

    def _agg_top_hits(self, documents, offset=0, size=10, sort=(), **parts):
        require(parts.keys() <= {"_source", "version", "stored_fields", "docvalue_fields"}, f"the options {parts}")
        orders = [_only(order) for order in sort if order != "_doc"]
        rows = [(document, []) for document in documents]
        for field, options in reversed(orders):  # each sort is stable
            rows = self._sorted(rows, field, **(options if isinstance(options, dict) else {"order": options}))
        hits = [
            self._hit(document, **parts) | ({"sort": sort_values} if orders else {})
            for document, sort_values in rows[offset : offset + size]
        ]
        return {"hits": {"total": {"value": len(documents), "relation": "eq"}, "hits": hits}}

    def _sorted(self, rows, field, order, unmapped_type=None):
        require(unmapped_type or all(index.mapping_of(field) for index in self._indices), "sorting by no field")
        values_of, descends = self._values_of(field), {"asc": False, "desc": True}[order]
        known = [(document, [values_of(document)[-descends], *rest]) for document, rest in rows if values_of(document)]
        last = {"long": 2**63, "date": 2**63}.get(self._type_of(field))
        unknown = last and (-last if descends else last - 1)
        lacking = [(document, [unknown, *rest]) for document, rest in rows if not values_of(document)]
        return sorted(known, key=lambda row: row[1][0], reverse=descends) + lacking

    def _hit(self, document, _source=True, version=False, stored_fields=None, docvalue_fields=()):
        require(stored_fields in (None, "_none_"), "stored fields")
        hit = {"_index": document.index} | ({"_version": document.version} if version else {})
        if not stored_fields:
            hit["_id"] = document.id
            if _source is not False:
                hit["_source"] = document.source if _source is True else pick(document.source, _source or [""])
        fields = {}
        for request in docvalue_fields:
            if isinstance(request, str):
                fields[request] = self._values_of(request, "keyword", "long", "double", "boolean")(document)
            else:
                require(request["format"] == "epoch_second", "dates in another format than epoch_second")
                dates = self._values_of(request["field"], "date")(document)
                fields[request["field"]] = [f"{date / 1000:.3f}".removesuffix(".000") for date in dates]
        fields = {name: values for name, values in fields.items() if values}
        return hit | ({"fields": fields} if fields else {})

    # Aggregations. Those that make buckets take the aggregations inside them as `aggs`.

    def _aggregate(self, documents, aggs):
        answers = {}
        for label, request in aggs.items():
            name, options = _only({key: part for key, part in request.items() if key != "aggs"})
            options = {"query": options} if name == "filter" else options
            inner = {"aggs": request["aggs"]} if request.get("aggs") else {}
            answers[label] = self._method("agg", name)(documents, **options, **inner)
        return answers

    def _bucket(self, documents, aggs, **key):
        return {**key, "doc_count": len(documents), **self._aggregate(documents, aggs or {})}

    def _all_values(self, documents, field, *allowed_types):
        values_of = self._values_of(field, *allowed_types)
        return [value for document in documents for value in values_of(document)]

    def _agg_value_count(self, documents, field):
        return {"value": len(self._all_values(documents, field))}

    def _agg_cardinality(self, documents, field):
        distinct = len(set(self._all_values(documents, field)))
        require(distinct <= _EXACT_VALUES, "estimated counts")
        return {"value": distinct}

    def _agg_stats(self, documents, field):
        numbers = list(map(float, self._all_values(documents, field, "long", "double", "date", "boolean")))
        count, total = len(numbers), math.fsum(numbers)
        extremes = {"min": min(numbers, default=None), "max": max(numbers, default=None)}
        return {"count": count, "sum": total, "avg": total / count if count else None, **extremes}

    def _agg_sum(self, documents, field):
        return {"value": self._agg_stats(documents, field)["sum"]}

    def _agg_min(self, documents, field):
        return {"value": self._agg_stats(documents, field)["min"]}

    def _agg_max(self, documents, field):
        return {"value": self._agg_stats(documents, field)["max"]}

    def _agg_avg(self, documents, field):
        return {"value": self._agg_stats(documents, field)["avg"]}

    def _agg_percentiles(self, documents, field, percents, keyed):
        numbers = sorted(self._all_values(documents, field, "long", "double"))
        require(not keyed and len(numbers) <= _EXACT_VALUES, "keyed or estimated percentiles")

        def at(percent):
            rank = percent / 100 * (len(numbers) - 1)
            below, above = numbers[math.floor(rank)], numbers[math.ceil(rank)]
            return below + (above - below) * (rank % 1)

        return {"values": [{"key": percent, "value": at(percent) if numbers else None} for percent in percents]}

    def _agg_filter(self, documents, query, aggs=None):
        return self._bucket(list(filter(self._test(query), documents)), aggs)

    def _agg_filters(self, documents, filters, other_bucket=False, aggs=None):
        require(isinstance(filters, list), "named filters")
        other = [{"bool": {"must_not": filters}}] if other_bucket else []
        return {"buckets": [self._agg_filter(documents, query, aggs) for query in filters + other]}

    def _agg_terms(self, documents, field, size=10, order=None, aggs=None):
        groups = _grouped(documents, self._values_of(field, "keyword"))
        require(len(groups) <= size * 1.5 + 10, "more terms than each shard reports")
        buckets = [self._bucket(groups[key], aggs, key=key) for key in sorted(groups)]
        label, direction = _only(order or {"_count": "desc"})
        buckets.sort(
            key=lambda bucket: bucket[label]["value"] if order else bucket["doc_count"], reverse=direction == "desc"
        )
        return {"buckets": buckets[:size]}

    def _agg_date_histogram(self, documents, field, fixed_interval, min_doc_count, aggs=None):
        require(min_doc_count == 1 and re.fullmatch(r"[0-9]+s", fixed_interval), "this histogram")
        step, dates_of = int(fixed_interval[:-1]) * 1000, self._values_of(field, "date")
        groups = _grouped(documents, lambda document: [date - date % step for date in dates_of(document)])
        return {"buckets": [self._bucket(groups[start], aggs, key=start) for start in sorted(groups)]}

    def _agg_composite(self, documents, sources, size, after=None, aggs=None):
        names, kinds = zip(*map(_only, sources), strict=True)
        readers = [self._method("source", name)(**options) for name, options in map(_only, kinds)]
        groups = _grouped(documents, lambda document: product(*(read(document) for read in readers)))
        start = _missing_first(after[name] for name in names) if after else []
        keys = [key for key in sorted(groups, key=_missing_first) if _missing_first(key) > start][:size]
        buckets = [self._bucket(groups[key], aggs, key=dict(zip(names, key, strict=True))) for key in keys]
        return {"buckets": buckets} | ({"after_key": buckets[-1]["key"]} if buckets else {})

    def _source_terms(self, field, missing_bucket=False, value_type=None):
        expected_types = [{"string": "keyword"}.get(value_type, value_type)] if value_type else []
        values_of = self._values_of(field, *expected_types)
        return lambda document: values_of(document) or [None] * missing_bucket

    def _source_date_histogram(self, field, calendar_interval, missing_bucket=False, time_zone="UTC"):
        zeroed = {"hour": {}, "day": {"hour": 0}, "week": {"hour": 0}, "month": {"hour": 0, "day": 1}}[
            calendar_interval
        ]
        dates_of = self._values_of(field, "date")

        def start_of(date):
            start = datetime.fromtimestamp(date // 1000, ZoneInfo(time_zone)).replace(
                minute=0, second=0, fold=0, **zeroed
            )
            return int((start - timedelta(days=start.weekday() * (calendar_interval == "week"))).timestamp())

        return lambda document: [start_of(date) * 1000 for date in dates_of(document)] or [None] * missing_bucket


def _grouped(documents, keys_of):
    groups = defaultdict(list)
    for document in documents:
        for key in set(keys_of(document)):
            groups[key].append(document)
    return groups
