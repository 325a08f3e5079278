"""Finds the plugins' results in a record of transfers, and packs a list of results that is too long to keep as text."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from archiver.classad import limits
from archiver.classad.expressions import OPEN_STRING
from archiver.classad.model import TRANSFER_TYPES, Format, PackedList, RawAd

LIST_START = re.compile(
    rf"({'|'.join(TRANSFER_TYPES)})PluginResultList(?:\s*+=\s*+\{{|\"\s*+:\s*+\[|\">\s*+<l>)", re.IGNORECASE
)
BLOCK_CHARACTERS = 2**18  # a few hundred results
# In a list: what opens an ad, what closes one, what opens a list and what closes one. A line that starts with an
# attribute is past the end of a list that was cut short.
_BRACKETS = r"(\[)|(\])|(\{)|(\})"
_OLD_STRING = r'"(?>[^"\\\n]++|\\"?|\n(?!\w++ = ))*+"?'  # the long form does not escape a line feed
_MARKS = {
    Format.LONG: re.compile(rf"{_OLD_STRING}|{_BRACKETS}|(\n)(?=\w++ = )"),
    Format.NEW: re.compile(f"{OPEN_STRING}|{_BRACKETS}"),
    Format.JSON: re.compile(rf"{OPEN_STRING}|(\{{)|(\}})|(\[)|(\])"),
    Format.XML: re.compile(r"(<c>)|(</c>)|(<l>)|(</l>)"),
}
_AD_OPENS, _AD_CLOSES, _LIST_OPENS, _LIST_CLOSES, _NEXT_LINE = range(1, 6)
_MAX_LISTS_TRIED = 5  # each try may read the rest of the record
_PLACEHOLDER = re.compile("\x1a[0-9]+\x1a")  # stands at the start of a list, for the results that were packed


class ResultList(NamedTuple):
    """Where a list and its whole results are in a text."""

    direction: str
    start: int  # after the opening bracket
    spans: list[tuple[int, int]]
    end: int
    is_closed: bool


def record_list(raw: RawAd) -> ResultList | None:
    """Return the record's list. The last list counts, since earlier lists are a torn record's."""
    if not (openings := list(LIST_START.finditer(raw.text))):
        return None
    listed = _read_list(raw.text, raw.form, openings[0])
    for later in openings[1:][-_MAX_LISTS_TRIED:]:
        if later.start() >= listed.end or not listed.is_closed:  # otherwise part of a file's name or message
            listed = _read_list(raw.text, raw.form, later)
    return listed


def result_spans(text: str, form: Format, position: int = 0) -> tuple[list[tuple[int, int]], int, bool]:
    """Return where each result of a list is, where the list ends, and whether the list is closed there."""
    spans: list[tuple[int, int]] = []
    depth, start = 0, position
    for mark in _MARKS[form].finditer(text, position):
        if mark.lastindex == _NEXT_LINE or (mark.lastindex == _LIST_CLOSES and not depth):
            return spans, mark.start(), mark.lastindex == _LIST_CLOSES
        if mark.lastindex in (_AD_OPENS, _LIST_OPENS):
            start, depth = start if depth else mark.start(), depth + 1
        elif mark.lastindex:
            depth -= 1
            if not depth:
                spans.append((start, mark.end()))
    return spans, len(text), False


def _read_list(text: str, form: Format, opening: re.Match[str]) -> ResultList:
    return ResultList(opening[1].lower(), opening.end(), *result_spans(text, form, opening.end()))


def _blocks(text: str, spans: list[tuple[int, int]]) -> Iterator[tuple[str, int]]:
    """Yield the results in blocks, each with its number of results."""
    first = 0
    for number, (_, end) in enumerate(spans, 1):
        if end - spans[first][0] >= BLOCK_CHARACTERS or number == len(spans):
            yield text[spans[first][0] : end], number - first
            first = number


def _pack(packed: PackedList, text: str, spans: list[tuple[int, int]]) -> None:
    for block, results in _blocks(text, spans):
        packed.characters += max(len(block), results * limits.MIN_RESULT_CHARACTERS)
        if packed.characters > limits.MAX_LIST_CHARACTERS:
            packed.left_out += results
        else:
            packed.blocks.append(zlib.compress(block.encode(), 1))


def whole_list(raw: RawAd, listed: ResultList) -> PackedList:
    """Return the results that were packed as the record was read, followed by the results in its text."""
    packed = PackedList()
    if raw.packed and raw.text.startswith(raw.packed.placeholder, listed.start):  # otherwise a torn record's
        packed = PackedList("", [*raw.packed.blocks], raw.packed.characters, raw.packed.left_out)
    _pack(packed, raw.text, listed.spans)
    return packed


def unpacked(packed: PackedList) -> Iterator[str]:
    return (zlib.decompress(block).decode() for block in packed.blocks)


class ListPacker:
    """Keeps the buffer of a stream small. A record's id and time follow its list, so the results have to wait."""

    def __init__(self, form: Format) -> None:
        self._form, self._count = form, 0
        self._waiting: dict[str, PackedList] = {}

    def pack(self, text: str) -> str:
        """Return the buffer with a placeholder for the whole results of each long list."""
        pieces, position, end = [], 0, 0
        while opening := LIST_START.search(text, end):
            _, start, spans, end, _ = _read_list(text, self._form, opening)
            placeholder = _PLACEHOLDER.match(text, start)
            packed = self._waiting.get(placeholder[0]) if placeholder else None
            if not spans or (not packed and spans[-1][1] - start < BLOCK_CHARACTERS):
                continue
            if not packed:
                self._count += 1
                # The lists that are still waiting count towards the limit, in case their record never ends.
                held = sum(waiting.characters for waiting in self._waiting.values())
                packed = PackedList(f"\x1a{self._count}\x1a", characters=min(held, limits.MAX_LIST_CHARACTERS))
                self._waiting[packed.placeholder] = packed
            _pack(packed, text, spans)
            pieces += [text[position:start], packed.placeholder]
            position = spans[-1][1]
        return "".join([*pieces, text[position:]])

    def take(self, record: str) -> PackedList | None:
        """Return the results that were packed out of this record's last long list."""
        lists = [self._waiting.pop(mark) for mark in [*self._waiting] if mark in record]
        return lists[-1] if lists else None
