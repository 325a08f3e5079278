"""Recognises a file that `query --format jsonl` wrote, and splits it into lines."""

from collections.abc import Iterable, Iterator

import orjson

from archiver.classad.limits import MAX_DOCUMENT_CHARACTERS
from archiver.classad.model import EXPORT_KEY, Format, RawAd

_START = f'{{"{EXPORT_KEY}":'


def holds_documents(head: str) -> bool:
    """Return whether the first or second line is a document. A user's text in an ad cannot start either line."""
    first, _, rest = head.lstrip().partition("\n")
    if first.startswith(_START) or (first.startswith("{") and rest.startswith(_START)):
        return True
    try:  # another tool may have changed the order of the keys
        return first.startswith("{") and EXPORT_KEY in first and EXPORT_KEY in orjson.loads(first)
    except orjson.JSONDecodeError:
        return False


def document_lines(blocks: Iterable[str], origin: str) -> Iterator[RawAd]:
    """Yield each line that is not blank. A line over the size limit is cut, and marked as shrunk."""
    number, pending = 1, ""
    for block in blocks:
        *ends, start = block.split("\n")
        for end in ends:
            yield from _record(pending + end, origin, number)
            number, pending = number + 1, ""
        if len(pending) <= MAX_DOCUMENT_CHARACTERS:
            pending += start
    yield from _record(pending, origin, number)


def _record(line: str, origin: str, number: int) -> Iterator[RawAd]:
    if len(line) > MAX_DOCUMENT_CHARACTERS:
        yield RawAd(line[:1000], origin, number, Format.DOCUMENT, shrunk=True)
    elif line.strip():
        yield RawAd(line, origin, number, Format.DOCUMENT)
