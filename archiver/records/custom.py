"""Attributes that have no field of their own. They are filed by type, so no two users' ads can conflict."""

import re
from collections.abc import Callable, Mapping, Set
from itertools import filterfalse
from typing import Any

import orjson

from archiver.records.fields import KEYWORD_CHARACTERS

TYPED = ("str", "num", "bool")
MAX_MAPPED_PER_AD = 600  # an ad with more would use up a month's fields alone
_FIELD_NAME = re.compile(r"[a-z_][a-z0-9_]{0,127}")
_BUCKETS = {str: "str", int: "num", float: "num", bool: "bool"}
_good_names: set[str] = set()


def file_by_type(values: Mapping[str, Any], known: Set[str]) -> dict[str, Any]:
    """The `custom` object for the attributes, named in lower case, that are not `known`."""
    texts: dict[str, Any] = {}
    numbers: dict[str, Any] = {}
    flags: dict[str, Any] = {}
    rest: dict[str, Any] = {}
    by_type = {str: texts, int: numbers, float: numbers, bool: flags, list: rest, dict: rest}
    for name in filterfalse(known.__contains__, values):
        value = values[name]
        by_type[type(value)][name] = value
    custom = {"str": texts, "num": numbers, "bool": flags, "unmapped": {}, "pairs": []}
    for name, value in rest.items():
        buckets = {_BUCKETS.get(type(item)) for item in value} if type(value) is list else set()
        if len(buckets) == 1 and (bucket := buckets.pop()):
            custom[bucket][name] = value  # type: ignore[index]
        else:
            custom["unmapped"][name] = value  # type: ignore[index]
    if len(texts) + len(numbers) + len(flags) > MAX_MAPPED_PER_AD:
        return unmap(custom, lambda _bucket, _name: True)
    if not _good_names.issuperset(values):
        if len(_good_names) > 50_000:
            _good_names.clear()
        _good_names.update(filter(_FIELD_NAME.fullmatch, values))
        return unmap(custom, lambda _bucket, name: name not in _good_names)
    return {part: content for part, content in custom.items() if content}


def unmap(custom: Mapping[str, Any], lacks_field: Callable[[str, str], bool]) -> dict[str, Any]:
    """A copy in which attributes that lack a field are in `unmapped`, and findable in `pairs` as `name=value`."""
    result: dict[str, Any] = {"unmapped": dict(custom.get("unmapped", {})), "pairs": list(custom.get("pairs", []))}
    for bucket in TYPED:
        result[bucket] = {}
        for name, value in custom.get(bucket, {}).items():
            if not lacks_field(bucket, name):
                result[bucket][name] = value
                continue
            result["unmapped"][name] = value
            for item in value if type(value) is list else [value]:
                pair = f"{name}={item if type(item) is str else orjson.dumps(item).decode()}"
                result["pairs"].append(pair[:KEYWORD_CHARACTERS])
    result["pairs"].sort()
    return {part: content for part, content in result.items() if content}


def all_custom(body: Mapping[str, Any]) -> dict[str, Any]:
    """A document's custom attributes, wherever they are filed."""
    custom = body.get("custom", {})
    return {name: value for part in (*TYPED, "unmapped") for name, value in custom.get(part, {}).items()}
