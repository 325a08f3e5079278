"""Parses one ad in the new ClassAd syntax, in JSON or in XML. A bad attribute costs only that attribute.

A value in JSON or XML is rewritten in the new syntax, so that one parser reads all three.
"""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import orjson

from archiver.classad.attribute_loops import rename_json_members
from archiver.classad.expressions import OPEN_STRING, STRING
from archiver.classad.limits import MAX_EXPRESSION_DEPTH
from archiver.classad.model import Ad
from archiver.classad.values import (
    BRACKET_DEPTH,
    UnparsableError,
    nested_ad,
    parse_new,
    quote,
    quote_name,
    regular_name,
    unescape,
)

_ASSIGNMENT = re.compile(r"('(?:[^'\\]|\\.)+'|[A-Za-z_]\w*)\s*=\s*(.*?);?", re.DOTALL)
_STATEMENT_PART = re.compile(rf"{OPEN_STRING}|[\[\]{{}}();]")


def _note_unparsed(ad: Ad, text: str, start: int, end: int, first_line: int) -> None:
    piece = text[start:end]
    if piece.strip():
        start += len(piece) - len(piece.lstrip())
        # Counting lines every time would be quadratic, and only the first unparsed lines are kept.
        ad.unparsed.append((first_line + (text.count("\n", 0, start) if len(ad.unparsed) < 200 else 0), piece.strip()))


def _statements(body: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each `name = value`."""
    start = 0
    margin = re.match(r"[ \t]*\n([ \t]+)\S", body)
    # In an indented ad a line at the margin starts a new statement, whatever brackets a bad line left open.
    ends = [match.start() for match in re.finditer(rf"\n(?={margin[1]}[^\s\[\]{{}}])", body)] if margin else []
    for end in [*ends, len(body)]:
        depth = 0
        for part in _STATEMENT_PART.finditer(body, start, end):
            depth += BRACKET_DEPTH.get(part[0], 0)
            if part[0] == ";" and depth == 0:
                yield start, part.end()
                start = part.end()
        yield start, end
        start = end


def parse_new_ad(text: str, first_line: int = 1) -> Ad:
    ad, body = Ad(), text[1:].removesuffix("]")
    for start, end in _statements(body):
        try:
            if not (match := _ASSIGNMENT.fullmatch(body[start:end].strip())):
                raise UnparsableError
            ad.put(unescape(match[1].strip("'")).lower(), parse_new(match[2].strip()))
        except UnparsableError:
            _note_unparsed(ad, body, start, end, first_line)
    return ad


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
            _note_unparsed(ad, body, position, end, first_line)
        position = end
    return ad


_XML_TAG = re.compile(r"<a[\s>]|</a>")
_XML_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def _xml_to_new(element: ElementTree.Element, depth: int = 0) -> str:
    text = element.text or ""
    if depth > MAX_EXPRESSION_DEPTH:
        raise UnparsableError
    match element.tag:
        case "s":  # escaped as in the new syntax, except for quotes
            return quote(unescape(text))
        case "i" | "e":
            return text.strip()
        case "r":
            return repr(number) if math.isfinite(number := float(text)) else f"real({quote(text)})"
        case "b":
            return "true" if element.get("v", "").lower() in ("t", "true") else "false"
        case "un" | "er":
            return "undefined" if element.tag == "un" else "error"
        case "at" | "rt":
            return f"{'absTime' if element.tag == 'at' else 'relTime'}({quote(text)})"
        case "l":
            return "{" + ",".join(_xml_to_new(item, depth + 1) for item in element) + "}"
        case "c":
            members = (f"{quote_name(item.attrib['n'])}={_xml_to_new(item[0], depth + 1)}" for item in element)
            return "[" + ";".join(members) + "]"
    raise UnparsableError


def _xml_attributes(body: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each outermost `<a>` element, and of the text between those elements."""
    start = depth = 0
    for tag in _XML_TAG.finditer(body):
        if tag[0] == "</a>":
            depth = max(depth - 1, 0)
            if depth == 0:
                yield start, tag.end()
                start = tag.end()
        elif depth and body.find("<c>", start, tag.start()) >= 0:
            depth += 1
        else:
            yield start, tag.start()
            start, depth = tag.start(), 1
    yield start, len(body)


def parse_xml_ad(text: str, first_line: int = 1) -> Ad:
    ad, body = Ad(), text.removeprefix("<c>").removesuffix("</c>")
    for start, end in _xml_attributes(body):
        try:
            # A piece that starts with <a has no DOCTYPE, so it can define no entity.
            if not body.startswith("<a", start):
                raise UnparsableError
            element = ElementTree.fromstring(_XML_FORBIDDEN.sub(lambda bad: f"\\{ord(bad[0]):03o}", body[start:end]))
            ad.put(element.attrib["n"].lower(), parse_new(_xml_to_new(element[0])))
        except (ElementTree.ParseError, ValueError, LookupError):
            _note_unparsed(ad, body, start, end, first_line)
    return ad
