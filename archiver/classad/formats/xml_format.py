"""Parses one ad in XML. A bad attribute costs only that attribute."""

import math
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from archiver.classad.formats.new_format import note_unparsed
from archiver.classad.limits import MAX_EXPRESSION_DEPTH
from archiver.classad.model import Ad
from archiver.classad.quoting import quote, quote_name
from archiver.classad.values import UnparsableError, parse_new, unescape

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
            note_unparsed(ad, body, start, end, first_line)
    return ad
