"""Parses the `Name = value` lines of history files and `-long` output."""

import re
from collections.abc import Callable
from typing import Any

from archiver.classad.model import Ad
from archiver.classad.values import UnparsableError, is_secret_member, parse_old, regular_name

_LINE = re.compile(r"""[\s\ufeff]*+('[^']+'|[^\s="']+)\s*=\s*(.*)""", re.DOTALL)

read_regular: Callable[[str, Callable[[str], bool]], tuple[dict[str, Any], list[str]] | None] | None
try:
    from archiver.classad.formats._long_reader import read_regular
except ImportError:  # the package was installed without a C compiler
    read_regular = None


def parse_long(text: str, first_line: int = 1) -> Ad:
    """Parse one ad, with the compiled reader if that is installed and the ad is regular."""
    if read_regular and (regular := read_regular(text, is_secret_member)):
        values, unread = regular
        ad = Ad(values)
        try:
            for name in unread:
                ad.add(name, parse_old(values.pop(name).strip()))
        except UnparsableError:
            pass
        else:
            return ad
    return parse_line_by_line(text.split("\n"), first_line)


def parse_line_by_line(lines: list[str], first_line: int = 1) -> Ad:
    """Parse lines of any shape. If a name is repeated, its last value counts."""
    ad, values, regular_lines = Ad(), {}, 0
    for number, line in enumerate(lines, first_line):
        spelling, equals, text = line.partition(" = ")
        try:
            if equals and (name := regular_name(spelling)):
                values[name] = parse_old(text.strip())
                regular_lines += 1
            elif (line := line.strip()) and line[0] != "#":
                if not (parts := _LINE.fullmatch(line)):
                    raise UnparsableError
                values[parts[1].strip("'").lower()] = parse_old(parts[2])
        except UnparsableError:
            ad.unparsed.append((number, line.strip()))
    ad.irregular = not len(lines) == regular_lines == len(values)
    for name, value in values.items():
        ad.add(name, value)
    return ad
