"""Files custom attributes by type, so that no two users' ads conflict. Lists the values that a search misses."""

import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import orjson

from archiver.classad.attribute_loops import oversized_names, sort_by_type
from archiver.records.fields import BOOLEAN, DOUBLE, KEYWORD, KEYWORD_CHARACTERS

BUCKET_TYPES = {"str": KEYWORD, "num": DOUBLE, "bool": BOOLEAN}
TYPED_BUCKETS = tuple(BUCKET_TYPES)
MAX_MAPPED_PER_AD = 600  # an ad with more would use up a month's fields alone
MAX_PAIRS_FROM_LISTS = 10_000  # each repeats the name, which could make a document a hundred times its ad's size
_FIELD_NAME = re.compile(r"[a-z_][a-z0-9_]{0,127}")
_BUCKETS = {str: "str", int: "num", float: "num", bool: "bool"}
_field_names: set[str] = set()  # the names seen so far that match `_FIELD_NAME`
MAX_EXACT_INTEGER = 2**53  # in a field of type double
_SAFE_LENGTH = KEYWORD_CHARACTERS // 2  # the server counts some characters twice


def group_by_type(values: dict[str, Any]) -> dict[str, Any]:
    """Build the `custom` object for these attributes, named in lower case."""
    texts, numbers, flags, others = sort_by_type(values)
    custom: dict[str, Any] = {"str": texts, "num": numbers, "bool": flags, "unmapped": {}}
    for name, value in others.items():
        buckets = {_BUCKETS.get(type(item)) for item in value} if type(value) is list else set()
        custom[(len(buckets) == 1 and buckets.pop()) or "unmapped"][name] = value
    if len(values) > MAX_MAPPED_PER_AD:
        return unmap(custom, lambda *_: True)
    if not _field_names.issuperset(values):
        if len(_field_names) > 50_000:
            _field_names.clear()
        _field_names.update(filter(_FIELD_NAME.fullmatch, values))
        if not _field_names.issuperset(values):
            return unmap(custom, lambda _bucket, name: name not in _field_names)
    return {part: content for part, content in custom.items() if content}


def unmap(custom: Mapping[str, Any], lacks_field: Callable[[str, str], bool]) -> dict[str, Any]:
    """Return a copy with the attributes that lack a field moved to `unmapped`, and to `pairs` as `name=value`."""
    result: dict[str, Any] = {"unmapped": dict(custom.get("unmapped", {})), "pairs": list(custom.get("pairs", []))}
    lists = {}
    for bucket in TYPED_BUCKETS:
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
    """Return a document's custom attributes, from every bucket."""
    custom = body.get("custom", {})
    return {name: value for part in (*TYPED_BUCKETS, "unmapped") for name, value in custom.get(part, {}).items()}


def unsearchable_names(body: dict[str, Any]) -> set[str]:
    """Return the lower-case names whose own value a search does not see, so that `query` can check them itself.

    Such a value is set aside, too long or too large, or is a custom list or nested ad.
    """
    custom = body.get("custom", {})
    names = {*body.get("invalid", ()), *custom.get("unmapped", ())}
    for part in (body, *(custom[bucket] for bucket in TYPED_BUCKETS if bucket in custom)):
        names.update(oversized_names(part, _SAFE_LENGTH, MAX_EXACT_INTEGER - 1, with_lists=part is not body))
    return {name.lower() for name in names}
