"""Reads the `***` line that ends each record of a history file."""

import re
from collections.abc import Iterator

from archiver.classad.model import TRANSFER_TYPES, AdKind, RawAd

# A schedd writes this offset if the file was not empty, but was shorter than any whole record.
AFTER_SHORT_START, SHORT_START_BYTES = "*** Offset = -1 ", 200
_TYPE = re.compile(r"\*\*\* ([A-Z]+)(?: (?!=)|$)")
_OFFSET = re.compile(r"\*\*\* Offset = ([0-9]{1,19}) ")
_WHOLE_BANNER = re.compile(
    r"\*\*\*(?: [A-Z]+)?"
    r'(?: (?:Offset|ClusterId|ProcId|RunInstanceId|Owner|CompletionDate|CurrentTime) ?= ?(?:-?[0-9]+|"[^"]*"))*\s*'
)


def role_from(banner: str, known: AdKind) -> AdKind:
    """Return the kind of record that this banner ends, or `known` if the banner does not say."""
    if match := _TYPE.match(banner):
        if match[1] in TRANSFER_TYPES:
            return AdKind.TRANSFER
        return AdKind.ATTEMPT if match[1] == "EPOCH" else AdKind.OTHER
    if known is AdKind.UNKNOWN and (banner.startswith("*** Offset") or _WHOLE_BANNER.fullmatch(banner)):
        return AdKind.HISTORY
    return known


def with_neighbours(ads: Iterator[RawAd]) -> Iterator[RawAd]:
    """Yield each record with its neighbours' texts and its count of torn lines, which `torn.split_torn` needs."""
    offsets = _Offsets()
    previous = current = None
    try:
        for following in ads:
            if current:
                yield _add_neighbours(previous, current, following, offsets)
            previous, current = current, following
    except Exception:  # the record before the damage in a file is whole
        if current:
            yield _add_neighbours(previous, current, None, offsets)
        raise
    if current:
        yield _add_neighbours(previous, current, None, offsets)


def _add_neighbours(previous: RawAd | None, raw: RawAd, following: RawAd | None, offsets: "_Offsets") -> RawAd:
    if not raw.banner:
        return raw
    text, line, torn_lines = raw.text, raw.line, offsets.torn_lines(raw, following)
    if previous and previous.banner and not _WHOLE_BANNER.fullmatch(previous.banner):
        # The banner may be torn, and so hold this record's first line.
        text, line = f"{previous.banner}\n{text}", line - 1
    neighbours = tuple(neighbour.text for neighbour in (previous, following) if neighbour)
    return raw._replace(text=text, line=line, torn_lines=torn_lines, neighbours=neighbours)


class _Offsets:
    """Follows the banners' `Offset`, which is where the file's last line started before the record was appended.

    That line is the previous banner, unless a torn record follows that banner. Other programs that write
    history files give the record's own start instead.
    """

    def __init__(self) -> None:
        self.record_start = 0  # in the file as it was written
        self.banner_size = 0
        self.last_offset_matched = True  # whether the previous banner had the expected offset
        self.offsets_are_record_starts: bool | None = None  # None until the file shows which kind of offset it has

    def torn_lines(self, raw: RawAd, following: RawAd | None) -> int | None:
        """Return how many of the record's lines start in a torn record, or None if the offsets prove no number."""
        offset, size, banner_size = _offset(raw), _size(raw.text), _size(raw.banner)
        if not offset:  # the first record of a file, or a banner without an offset
            self.record_start, self.banner_size = size + banner_size, banner_size
            self.last_offset_matched, self.offsets_are_record_starts = True, None
            return None
        offset_in_record = offset - self.record_start
        next_offset_after_record = _offset(following) - self.record_start - size if following else None
        if offset_in_record == -self.banner_size:
            self.offsets_are_record_starts = False
        elif (
            next_offset_after_record == banner_size and offset_in_record == 0
        ) or self.offsets_are_record_starts is None:
            self.offsets_are_record_starts = next_offset_after_record == banner_size or (
                next_offset_after_record is None and offset_in_record == 0
            )
        expected = 0 if self.offsets_are_record_starts else -self.banner_size

        # In a file that was edited, an offset points anywhere. So the next banner must agree, if there is one.
        if following is None or next_offset_after_record is None:
            confirmed = self.last_offset_matched
        elif self.offsets_are_record_starts:
            confirmed = next_offset_after_record == banner_size
        else:
            confirmed = next_offset_after_record == 0 or bool(
                _line_starting_at(following, next_offset_after_record - banner_size)
            )
        lines = None
        if confirmed and offset_in_record == expected:
            lines = 0 if following else None
        elif confirmed and self.offsets_are_record_starts:
            lines = raw.text.encode()[: offset_in_record - 1].count(b"\n") + 1 if 0 < offset_in_record < size else None
        elif confirmed:
            lines = _line_starting_at(raw, offset_in_record) or None

        self.last_offset_matched = bool(lines) or offset_in_record == expected
        if not self.last_offset_matched:
            self.record_start = offset - expected
        self.record_start += size + banner_size
        self.banner_size = banner_size
        return lines


def _line_starting_at(raw: RawAd, position: int) -> int:
    """Return the number, from 1, of the record's line that starts at this byte, or 0 if no line starts there."""
    if not 0 <= position < _size(raw.text):
        return 0
    before = b"\n" + raw.text.encode()[:position]
    return before.count(b"\n") if before.endswith(b"\n") else 0


def _offset(raw: RawAd) -> int:
    match = _OFFSET.match(raw.banner)
    return int(match[1]) if match else 0


def _size(lines: str) -> int:
    """Return the size in bytes, including the final newline."""
    return (len(lines) if lines.isascii() else len(lines.encode())) + 1
