"""Attributes that have no field of their own. They are filed by type, so no two users' ads can conflict."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import filterfalse, islice
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from archiver.ads.limits import LARGEST_SHAPE, SHAPES_REMEMBERED
from archiver.ads.model import Layout
from archiver.records.fields import KEYWORD_CHARACTERS

TYPED = ("str", "num", "bool")
MAX_MAPPED_PER_AD = 600  # an ad with more would use up a month's fields alone
MAX_PAIRS_FROM_LISTS = 10_000  # each repeats the name, which could make a document a hundred times its ad's size
_FIELD_NAME = re.compile(r"[a-z_][a-z0-9_]{0,127}")
_BUCKETS = {str: "str", int: "num", float: "num", bool: "bool"}


class _Filing(NamedTuple):
    """Where the attributes of alike ads go."""

    typed: tuple[tuple[str, dict[str, Any], Callable[[Mapping[str, Any]], tuple[Any, ...]]], ...]
    nested: tuple[str, ...]  # lists and ads, whose place depends on their content
    lacking_field: frozenset[str]


_filings: dict[Hashable, _Filing] = {}


def _plan(values: Mapping[str, Any], known: frozenset[str]) -> _Filing:
    by_bucket = defaultdict(list)
    for name, value in values.items():
        if name not in known:
            by_bucket[_BUCKETS.get(type(value))].append(name)
    own = [name for group in by_bucket.values() for name in group]
    lacking = own if len(own) > MAX_MAPPED_PER_AD else filterfalse(_FIELD_NAME.fullmatch, own)
    # The first name is asked for again, so that the getter gives a tuple even for one.
    typed = tuple(
        (bucket, dict.fromkeys(group), itemgetter(*group, group[0])) for bucket, group in by_bucket.items() if bucket
    )
    return _Filing(typed, tuple(by_bucket[None]), frozenset(lacking))


def _filing(values: Mapping[str, Any], known: frozenset[str], layout: Layout | None) -> _Filing:
    if len(values) > LARGEST_SHAPE:
        return _plan(values, known)
    if layout:
        key: Hashable = (known, layout, len(values), *map(type, map(values.get, layout.of_any_type)))
    else:
        key = (known, *values, *map(type, values.values()))
    if not (filing := _filings.get(key)):
        if len(_filings) >= 2 * SHAPES_REMEMBERED:
            _filings.clear()
        filing = _filings[key] = _plan(values, known)
    return filing


def file_by_type(values: Mapping[str, Any], known: frozenset[str], layout: Layout | None = None) -> dict[str, Any]:
    """The `custom` object for the attributes, named in lower case, that are not `known`."""
    typed, nested, lacking_field = _filing(values, known, layout)
    custom = {}
    for bucket, blank, pick in typed:
        custom[bucket] = blank.copy()  # it has its full size from the start
        custom[bucket].update(zip(blank, pick(values), strict=False))
    for name in nested:
        value = values[name]
        buckets = {_BUCKETS.get(type(item)) for item in value} if type(value) is list else set()
        custom.setdefault((len(buckets) == 1 and buckets.pop()) or "unmapped", {})[name] = value
    return unmap(custom, lambda _bucket, name: name in lacking_field) if lacking_field else custom


def unmap(custom: Mapping[str, Any], lacks_field: Callable[[str, str], bool]) -> dict[str, Any]:
    """A copy in which attributes that lack a field are in `unmapped`, and findable in `pairs` as `name=value`."""
    result: dict[str, Any] = {"unmapped": dict(custom.get("unmapped", {})), "pairs": list(custom.get("pairs", []))}
    lists = {}
    for bucket in TYPED:
        result[bucket] = {}
        for name, value in custom.get(bucket, {}).items():
            if not lacks_field(bucket, name):
                result[bucket][name] = value
                continue
            result["unmapped"][name] = value
            if type(value) is list:
                lists[name] = value
            else:
                result["pairs"].append(_pair(name, value))
    from_lists = (_pair(name, item) for name in sorted(lists) for item in lists[name])
    result["pairs"] += islice(from_lists, MAX_PAIRS_FROM_LISTS)
    result["pairs"].sort()
    return {part: content for part, content in result.items() if content}


def _pair(name: str, value: Any) -> str:
    return f"{name}={value if type(value) is str else orjson.dumps(value).decode()}"[:KEYWORD_CHARACTERS]


def all_custom(body: Mapping[str, Any]) -> dict[str, Any]:
    """A document's custom attributes, wherever they are filed."""
    custom = body.get("custom", {})
    return {name: value for part in (*TYPED, "unmapped") for name, value in custom.get(part, {}).items()}
