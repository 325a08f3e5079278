"""Attributes that have no field of their own. They are filed by type, so no two users' ads can conflict."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import filterfalse, islice
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from archiver.ads.limits import LARGEST_SHAPE, SHAPES_REMEMBERED
from archiver.records.fields import KEYWORD_CHARACTERS

TYPED = ("str", "num", "bool")
MAX_MAPPED_PER_AD = 600  # an ad with more would use up a month's fields alone
MAX_PAIRS_FROM_LISTS = 10_000  # each repeats the name, which could make a document a hundred times its ad's size
_FIELD_NAME = re.compile(r"[a-z_][a-z0-9_]{0,127}")
_BUCKETS = {str: "str", int: "num", float: "num", bool: "bool"}


class _Filing(NamedTuple):
    """Where the attributes of one shape of ad go."""

    typed: tuple[tuple[str, tuple[str, ...], Callable[[Mapping[str, Any]], tuple[Any, ...]]], ...]
    nested: tuple[str, ...]  # lists and ads, whose place depends on their content
    lacking_field: frozenset[str]


def _plan(names: tuple[str, ...], types: tuple[type, ...], known: frozenset[str]) -> _Filing:
    by_bucket = defaultdict(list)
    for name, kind in zip(names, types, strict=True):
        if name not in known:
            by_bucket[_BUCKETS.get(kind)].append(name)
    own = [name for group in by_bucket.values() for name in group]
    lacking = own if len(own) > MAX_MAPPED_PER_AD else filterfalse(_FIELD_NAME.fullmatch, own)
    # The first name is asked for again, so that the getter gives a tuple even for one.
    typed = tuple((bucket, tuple(group), itemgetter(*group, group[0])) for bucket, group in by_bucket.items() if bucket)
    return _Filing(typed, tuple(by_bucket[None]), frozenset(lacking))


_plan_remembered = lru_cache(maxsize=SHAPES_REMEMBERED)(_plan)


def file_by_type(values: Mapping[str, Any], known: frozenset[str]) -> dict[str, Any]:
    """The `custom` object for the attributes, named in lower case, that are not `known`."""
    plan = _plan_remembered if len(values) <= LARGEST_SHAPE else _plan
    typed, nested, lacking_field = plan(tuple(values), tuple(map(type, values.values())), known)
    custom = {bucket: dict(zip(names, pick(values), strict=False)) for bucket, names, pick in typed}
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
