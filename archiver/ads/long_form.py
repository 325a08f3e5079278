"""The `Name = value` lines of history files and `-long` output."""

import re
from itertools import repeat

import orjson

from archiver.ads.model import Ad
from archiver.ads.values import UnparsableError, parse_old

_LINE = re.compile(r"""[\s\ufeff]*+('[^']+'|[^\s="']+)\s*=\s*(.*)""", re.DOTALL)
_NAME = re.compile(r"""[^\s="'#\ufeff]+""")
_PLAIN_TYPES = frozenset({str, int, float, bool})
_REMEMBERED_NAMES = 20_000


class _LowerCase(dict[str, str]):
    """Each name's lower-case spelling, as one shared string."""

    def __missing__(self, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise UnparsableError
        if len(self) > _REMEMBERED_NAMES:
            self.clear()
        lower = name.lower()
        if len(name) < 128:
            self[name] = lower
        return lower


_lower = _LowerCase()
# Attributes whose values have not read as JSON. This only steers the speed, never the result.
_awkward: set[str] = set()


def parse_long(text: str, first_line: int = 1) -> Ad:
    lines = text.split("\n")
    return _parse_in_bulk(lines) or parse_line_by_line(lines, first_line)


def _parse_in_bulk(lines: list[str]) -> Ad | None:
    """Most values are spelled as in JSON, so one call reads them all. None when the ad needs more care."""
    ad = Ad()
    try:
        names, _, texts = zip(*map(str.partition, lines, repeat(" = ")), strict=True)
        pending = dict(zip(map(_lower.__getitem__, names), texts, strict=True))
        if len(pending) != len(lines):
            return None
        awkward = [(name, parse_old(pending.pop(name).strip())) for name in _awkward.intersection(pending)]
        # No JSON string can span the line feed, so a line gives one value at least: equal counts prove one each.
        joined = ",\n".join(pending.values())
        values = orjson.loads(f"[{joined}]")
    except (UnparsableError, orjson.JSONDecodeError):
        return None
    if len(values) != len(pending) or "\\" in joined or not _PLAIN_TYPES.issuperset(map(type, values)):
        return None
    ad.values = dict(zip(pending, values, strict=True))
    for name, value in awkward:
        ad.put(name, value)
    return ad


def parse_line_by_line(lines: list[str], first_line: int = 1) -> Ad:
    ad = Ad(irregular=True)
    if len(_awkward) > 500:
        _awkward.clear()
    for number, line in enumerate(lines, first_line):
        if not (line := line.strip()) or line[0] == "#":
            continue
        try:
            if not (found := _LINE.fullmatch(line)):
                raise UnparsableError
            name, text = found[1].strip("'").lower(), found[2]
            value = parse_old(text)
        except UnparsableError:
            ad.unparsed.append((number, line))
            continue
        ad.put(name, value)
        kind = type(value)
        if (
            kind not in _PLAIN_TYPES
            or (kind is bool and not text.islower())
            or (kind is str and ("\\" in text or not text.isprintable()))
        ):
            _awkward.add(name)
    return ad
