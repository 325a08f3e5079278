"""Parses one ad in JSON. A bad line costs only that line."""

import contextlib
import json
import math
import re
from typing import Any

import orjson

from archiver.classad.attribute_loops import rename_json_members
from archiver.classad.expressions import STRING
from archiver.classad.formats.new_format import note_unparsed
from archiver.classad.limits import MAX_EXPRESSION_DEPTH
from archiver.classad.model import Ad
from archiver.classad.quoting import quote, quote_name
from archiver.classad.values import UnparsableError, nested_ad, parse_new, regular_name

_JSON_KEY = re.compile(rf"({STRING})\s*:\s*")
_JSON_GAP = re.compile(r"[\s,]*")
_JSON_VALUE_END = re.compile(r"[ \t]*(?:[,\n]|$)")
_JSON = json.JSONDecoder(strict=False)
_SURROGATE = re.compile("[\ud800-\udfff]")


def _json_to_new(value: Any, depth: int = 0) -> str:
    if depth > MAX_EXPRESSION_DEPTH:
        raise UnparsableError
    if isinstance(value, str):
        value = _SURROGATE.sub("\ufffd", value)
        return value[6:-2] if value.startswith("/Expr(") and value.endswith(")/") else quote(value)
    if isinstance(value, list):
        return "{" + ",".join(_json_to_new(item, depth + 1) for item in value) + "}"
    if isinstance(value, dict):
        members = (f"{quote_name(name)}={_json_to_new(item, depth + 1)}" for name, item in value.items())
        return _SURROGATE.sub("\ufffd", "[" + ";".join(members) + "]")
    if isinstance(value, float) and not math.isfinite(value):
        return f'real("{value}")'
    return "undefined" if value is None else json.dumps(value)


def parse_json_ad(text: str, first_line: int = 1) -> Ad:
    with contextlib.suppress(orjson.JSONDecodeError, UnparsableError):
        return _parse_whole(text)
    return _parse_by_attribute(text, first_line)


def _parse_whole(text: str) -> Ad:
    members = orjson.loads(text)
    values, unread = rename_json_members(members, regular_name)
    if "" in values or len(values) < len(members):
        raise UnparsableError
    ad = Ad(values)
    for name in unread:
        ad.add(name, _parse_member(values.pop(name)))
    return ad


def _parse_member(value: Any) -> Any:
    """Parse an expression, a list, a nested ad or null. Expressions and flat ads have a fast path."""
    if type(value) is str and value.startswith("/Expr(") and value.endswith(")/"):
        return parse_new(value[6:-2].strip())
    if type(value) is dict:
        members, unread = rename_json_members(value, regular_name)
        if not unread and "" not in members:  # only plain values, as in `ToE`
            return nested_ad(iter(value.items()))
    return parse_new(_json_to_new(value).strip())


def _parse_by_attribute(text: str, first_line: int) -> Ad:
    ad, body, position = Ad(irregular=True), text[1:].removesuffix("}"), 0
    while (position := _JSON_GAP.match(body, position).end()) < len(body):  # type: ignore[union-attr]
        end = position
        try:
            if not (key := _JSON_KEY.match(body, position)):
                raise UnparsableError
            value, end = _JSON.raw_decode(body, key.end())
            if not _JSON_VALUE_END.match(body, end):
                raise UnparsableError
            name = _SURROGATE.sub("\ufffd", _JSON.decode(key[1])).lower()
            ad.put(name, parse_new(_json_to_new(value).strip()))
        except (ValueError, RecursionError):
            if end == position or not _JSON_VALUE_END.match(body, end):
                end = line_end if (line_end := body.find("\n", position)) >= 0 else len(body)
            note_unparsed(ad, body, position, end, first_line)
        position = end
    return ad
