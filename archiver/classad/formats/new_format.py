"""Parses one ad in the new ClassAd syntax. A bad line costs only that line."""

import re
from collections.abc import Iterator

from archiver.classad.expressions import OPEN_STRING
from archiver.classad.model import Ad
from archiver.classad.values import BRACKET_DEPTH, UnparsableError, parse_new, unescape

_ASSIGNMENT = re.compile(r"('(?:[^'\\]|\\.)+'|[A-Za-z_]\w*)\s*=\s*(.*?);?", re.DOTALL)
_STATEMENT_PART = re.compile(rf"{OPEN_STRING}|[\[\]{{}}();]")


def note_unparsed(ad: Ad, text: str, start: int, end: int, first_line: int) -> None:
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
            note_unparsed(ad, body, start, end, first_line)
    return ad
