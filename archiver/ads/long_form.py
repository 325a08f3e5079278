"""The `Name = value` lines of history files and `-long` output."""

import re
import sys

import orjson

from archiver.ads.model import Ad
from archiver.ads.values import UnparsableError, parse_old

_LINE = re.compile(r"""[\s\ufeff]*+('[^']+'|[^\s="']+)\s*=\s*(.*)""", re.DOTALL)
# Any value that JSON would not read the same. Each line is followed by a line feed.
_NOT_JSON = re.compile(r' = (?![0-9.]++\n|"[ !#-<>-\[\]-\U0010ffff]*+"\n|false\n|true\n)(.*)')
# Ends each name in the JSON text, which proves that the name stood before an equals sign.
_MARK = "\x7f"
_MARKED_NAME = re.compile(rf"""([^\s="'#\ufeff{_MARK}]+){_MARK}""")
_REMEMBERED_NAMES = 20_000


class _LowerCase(dict[str, str]):
    """From a marked name to its lower-case spelling, as one shared string."""

    def __missing__(self, marked: str) -> str:
        if not (found := _MARKED_NAME.fullmatch(marked)):
            raise UnparsableError
        if len(self) > _REMEMBERED_NAMES:
            self.clear()
        lower = sys.intern(found[1].lower())
        if len(marked) < 128:
            self[marked] = lower
        return lower


_lower = _LowerCase()


def parse_long(text: str, first_line: int = 1) -> Ad:
    try:
        return _parse_in_bulk(text)
    except (UnparsableError, orjson.JSONDecodeError):
        return parse_line_by_line(text.split("\n"), first_line)


def _parse_in_bulk(text: str) -> Ad:
    """Most values are spelled as in JSON. The other lines are set aside, and the rest is rewritten and read at once."""
    *parts, last = _NOT_JSON.split(f"\n{text}\n")
    plain, others = [], {}
    for before, value in zip(parts[::2], parts[1::2], strict=True):
        lines, _, name = before.rpartition("\n")
        plain.append(lines)
        others[_lower[name + _MARK]] = parse_old(value.strip())
    joined = "".join([*plain, last[:-1]])
    if _MARK in joined or "\\" in joined:
        raise UnparsableError
    members = joined.replace(" = ", f'{_MARK}":').replace("\n", ',\n"')
    found = orjson.loads(f"{{{members[1:]}}}")
    ad = Ad(dict(zip(map(_lower.__getitem__, found), found.values(), strict=True)))
    line_count = (len(members) - len(joined)) // 2
    if len(ad.values) != line_count or len(others) != len(plain) or not ad.values.keys().isdisjoint(others):
        raise UnparsableError  # a name is repeated, and the order of the lines decides
    for name, value in others.items():
        ad.put(name, value)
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
