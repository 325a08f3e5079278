"""The `Name = value` lines of history files and `-long` output."""

import contextlib
import re
import sys
from functools import lru_cache

import orjson

from archiver.ads.model import Ad
from archiver.ads.shapes import Shapes
from archiver.ads.values import UnparsableError, parse_old

_LINE = re.compile(r"""[\s\ufeff]*+('[^']+'|[^\s="']+)\s*=\s*(.*)""", re.DOTALL)
# Any value that JSON would not read the same.
_NOT_JSON = re.compile(r' = (?![0-9.]++\n|"[ !#-<>-\[\]-\U0010ffff]*+"\n|false\n|true\n)(.*)')
# Ends each name in the JSON text, which proves that the name stood before an equals sign.
_MARK = "\x7f"
_NAME = re.compile(rf"""[^\s="'#\ufeff{_MARK}]{{1,256}}""")
_shapes = Shapes()


@lru_cache(maxsize=8192)
def _lower(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise UnparsableError
    return sys.intern(name.lower())


@lru_cache(maxsize=8192)
def _lower_marked(name: str) -> str:
    if name[-1:] != _MARK:
        raise UnparsableError
    return _lower(name[:-1])


def parse_long(text: str, first_line: int = 1) -> Ad:
    """Three ways give the same result. Each is slower than the one before, and copes with more."""
    with contextlib.suppress(UnparsableError, orjson.JSONDecodeError):
        if ad := _shapes.read(text):
            return ad
    with contextlib.suppress(UnparsableError, orjson.JSONDecodeError):
        return _parse_in_bulk(text)
    return parse_line_by_line(text.split("\n"), first_line)


def _parse_in_bulk(text: str) -> Ad:
    """Most values are spelled as in JSON. The other lines are set aside, and the rest is rewritten and read at once."""
    *parts, last = _NOT_JSON.split(f"\n{text}\n")
    plain, others = [], {}
    for before, value in zip(parts[::2], parts[1::2], strict=True):
        lines, _, name = before.rpartition("\n")
        plain.append(lines)
        others[_lower(name)] = parse_old(value.strip())
    joined = "".join([*plain, last[:-1]])
    if _MARK in joined or "\\" in joined:
        raise UnparsableError
    members = joined.replace(" = ", f'{_MARK}":').replace("\n", ',\n"')
    found = orjson.loads(f"{{{members[1:]}}}")
    names = tuple(map(_lower_marked, found))
    values = dict(zip(names, found.values(), strict=True))
    line_count = (len(members) - len(joined)) // 2
    if len(values) != line_count or len(others) != len(plain) or not values.keys().isdisjoint(others):
        raise UnparsableError  # a name is repeated, and the order of the lines decides
    _shapes.learn(text, values, tuple(others))
    ad = Ad(values)
    for name, value in others.items():
        ad.add(name, value)
    return ad


def parse_line_by_line(lines: list[str], first_line: int = 1) -> Ad:
    ad = Ad(irregular=True)
    for number, line in enumerate(lines, first_line):
        if not (line := line.strip()) or line[0] == "#":
            continue
        try:
            if not (found := _LINE.fullmatch(line)):
                raise UnparsableError
            ad.put(found[1].strip("'").lower(), parse_old(found[2]))
        except UnparsableError:
            ad.unparsed.append((number, line))
    return ad
