"""Separates a torn history record from the intact one after it.

A crash or a full disk can cut a record short anywhere. That torn part has no banner, so it runs into the next record.
If it was cut within a line, that line is joined to the next record's first.
"""

import re
from collections.abc import Callable, Set
from typing import Any, NamedTuple

from archiver.classad.formats.banners import AFTER_SHORT_START, SHORT_START_BYTES
from archiver.classad.formats.long_format import parse_line_by_line
from archiver.classad.limits import MAX_NAME_CHARACTERS, MAX_VALUE_CHARACTERS
from archiver.classad.model import Ad, AdKind, RawAd

_NAME = re.compile(r"[ \t]*+([^\s=]*+)")
_NAMES = re.compile(r"^[ \t]*+([\w.]++) = ", re.MULTILINE)
_FIRST_NAMES = re.compile(r"(\S*+).*+\n?(\S*+).*+\n?(\S*+)")
_ASSIGNED_WORD = re.compile(r"(?<!\w)\w++(?= = )")
_IDENTITY = ("clusterid", "procid", "owner", "globaljobid")
# The orders in which releases of HTCondor write attributes. Old ones have none.
_ORDERS: tuple[Callable[[str], Any], ...] = (str, str.lower, lambda name: (len(name), name.lower()))
_MAX_JOINS_TRIED = 5
_USUAL_FIRST_NAMES = ("AccountingGroup", "AcctGroup", "ActivationDuration")  # in alphabetical order


class Torn(NamedTuple):
    torn_part: str | None  # its whole lines; None where only a banner was torn
    intact: RawAd


def may_be_torn(raw: RawAd, ad: Ad) -> bool:
    """Return whether the record may be torn. This is cheap; `split_torn` decides."""
    if not raw.banner:
        return False
    if raw.torn_lines is not None:
        return raw.torn_lines > 0 or raw.text.startswith("***")
    if ad.irregular or raw.banner.startswith(AFTER_SHORT_START):
        return True
    # A torn part of a line or two may leave no repeated name and no bad line.
    names = _FIRST_NAMES.match(raw.text).groups()  # type: ignore[union-attr]
    first_attribute_names = {names[0], *map(_name_of, raw.neighbours)}
    if any(name != opening and name.endswith(opening) for name in names for opening in first_attribute_names):
        return True
    return _repeats_its_start(names[0]) or (
        names[0].endswith(_USUAL_FIRST_NAMES) and names[0] not in _USUAL_FIRST_NAMES
    )


def split_torn(raw: RawAd, known_names: Set[str]) -> Torn | None:
    """Return the two parts, or None if the record is not torn. `known_names` are in lower case."""
    record = _Record(raw, known_names)
    if raw.text.startswith("***"):
        first_line = record.joined_line(0, only_openings=False)
        intact = record.rest(0, first_line)._replace(torn_lines=raw.torn_lines, known_intact=bool(first_line))
        return (split_torn(intact, known_names) if raw.torn_lines != 0 else None) or Torn(None, intact)
    last = record.last_torn_line()
    if last is None and record.identity and raw.banner.startswith(AFTER_SHORT_START):
        last = record.last_line_of_short_start()
    if last is None:
        return None
    first_line = record.intact_part_of(last)
    intact = record.rest(last, first_line)
    if not record.keeps_identity(intact):
        return None
    whole_lines = last if first_line or record.is_bad(last) else last + 1
    return Torn("\n".join(record.lines[:whole_lines]), intact)


def _name_of(text: str) -> str:
    return _NAME.match(text)[1]  # type: ignore[index]


def _repeats_its_start(name: str) -> bool:
    """Return whether the name begins with its own prefix twice, as `ArArgs` does after a torn `Ar`."""
    start = name.find(name[:1], 1, MAX_NAME_CHARACTERS)
    return start > 0 and name.startswith(name[:start], start)


class _Record:
    def __init__(self, raw: RawAd, known_names: Set[str]) -> None:
        self.raw = raw
        self.lines = raw.text.split("\n")
        self.spellings = [_name_of(line) for line in self.lines]
        self.names = [name.lower() for name in self.spellings]
        self.last_seen = {name: number for number, name in enumerate(self.names)}
        self.first_seen = {name: number for number, name in reversed(list(enumerate(self.names)))}
        self.known = known_names | {name.lower() for text in raw.neighbours for name in _NAMES.findall(text)}
        self.first_attribute_names = {_name_of(text).lower() for text in (raw.text, *raw.neighbours)}
        self.first_attribute_names |= {name.lower() for name in _USUAL_FIRST_NAMES if self.spellings[0].endswith(name)}
        # A file transfer's record has no GlobalJobId.
        identity = _IDENTITY[:-1] if raw.role in (AdKind.TRANSFER, AdKind.OTHER) else _IDENTITY
        self.identity = [name for name in identity if name in self.last_seen]

    def last_torn_line(self) -> int | None:
        if not self.identity:
            return None
        # The intact record has all the ids, and no name twice. So it starts between these two lines.
        latest = min(map(self._last_line_with, self.identity))
        repeated = [number for number in range(latest) if self.names[number] and self._recurs(number)]
        earliest = repeated[-1] if repeated else 0
        candidates = range(earliest, latest + 1)

        ordered_from = self._start_of_order()

        if self.raw.torn_lines and (shown := self.raw.torn_lines - 1) in candidates:
            starts_record = ordered_from == shown or self.names[shown] == self.names[0]
            # In a file of one record, an offset that gives the record's own start cannot be told from the usual.
            if not (repeated and shown > earliest and starts_record and not self.intact_part_of(shown)):
                return shown
        for number in candidates:
            suspect = self.is_bad(number) or ((repeated or number < 3) and self._is_new_name(number))
            if suspect and self.joined_line(number, only_openings=True):
                return number
            if number >= ordered_from - 1 and self.is_bad(number) and self.joined_line(number, only_openings=False):
                return number
        if repeated and ordered_from <= latest and ordered_from - 1 in candidates:
            return ordered_from if self.intact_part_of(ordered_from) else ordered_from - 1
        return self._before_first_repeat(candidates) if repeated else None

    def last_line_of_short_start(self) -> int:
        """Find the torn part's last line when only its greatest size is known. It has one line at least."""
        numbers = range(self.raw.text.count("\n", 0, SHORT_START_BYTES) + 1)
        before_order = self._start_of_order() - 1
        joined = [number for number in numbers if self.intact_part_of(number)]
        return max([0, *joined[:1], *([before_order] if before_order in numbers else [])])

    def _before_first_repeat(self, candidates: range) -> int | None:
        """Find the torn part's last line when the attributes are unsorted. Ambiguous lines count as torn."""
        for number in candidates[1:]:
            if self.names[number] in self.first_attribute_names:
                return number - 1
        if not any(self._recurs(self.first_seen[name]) for name in self.identity):
            return None
        for number in candidates:
            if self.is_bad(number):
                return number
            if number > candidates.start and self.names[number] and self.first_seen[self.names[number]] < number:
                return number - 1
        return None

    def _last_line_with(self, name: str) -> int:
        """Return the last line that assigns this name, even if it is joined to a torn line."""
        later = range(len(self.lines) - 1, self.last_seen[name], -1)
        return next((number for number in later if f"{name} = " in self.lines[number].lower()), self.last_seen[name])

    def _start_of_order(self) -> int:
        """The first line from which the names are in one of HTCondor's orders."""
        end = len(self.lines) - 1 if self.names[-1] == "epochwritedate" else len(self.lines)  # it is added last
        starts = []
        for order in _ORDERS:
            start = end - 1
            while start > 0 and order(self.spellings[start - 1]) < order(self.spellings[start]):
                start -= 1
            starts.append(start)
        return min(starts)

    def _recurs(self, number: int) -> bool:
        return self.last_seen[self.names[number]] > number

    def _is_new_name(self, number: int) -> bool:
        return self.names[number] not in self.known and not self._recurs(number)

    def is_bad(self, number: int) -> bool:
        return _is_bad(self.lines[number])

    def intact_part_of(self, number: int) -> str:
        """What the torn part's last line holds of the intact record, if anything."""
        if self.is_bad(number):
            return self.joined_line(number, only_openings=False)
        if not self._is_new_name(number):
            return ""
        if opening := self.joined_line(number, only_openings=True):
            return opening
        line = self.joined_line(number, only_openings=False)
        following = self.spellings[number + 1 : number + 9]
        names = [_name_of(line), *following]
        return line if following and any(names == sorted(names, key=order) for order in _ORDERS) else ""

    def joined_line(self, number: int, *, only_openings: bool) -> str:
        """Return the intact record's first assignment, if it is joined to the end of this line."""
        line, found = self.lines[number], []
        for word in _ASSIGNED_WORD.finditer(line, 0, 2 * MAX_VALUE_CHARACTERS):
            for start in range(max(word.start(), word.end() - MAX_NAME_CHARACTERS, 1), word.end()):
                name = line[start : word.end()].lower()
                is_known = name in self.known or self.first_seen.get(name, number + 1) <= number
                if is_known and self.last_seen.get(name, 0) <= number:
                    is_opening = name in self.first_attribute_names or (
                        number == 0 and name.startswith(line[:start].lower())
                    )
                    if is_opening or not only_openings:
                        found.append((not is_opening, -len(name), start))
        endings = (line[start:] for *_, start in sorted(found)[:_MAX_JOINS_TRIED])
        return next((ending for ending in endings if not _is_bad(ending)), "")

    def rest(self, last: int, first_line: str) -> RawAd:
        """The record that follows line `last`, with the part of that line which is its own."""
        lines = self.lines[last + 1 :]
        text, line = "\n".join([first_line, *lines] if first_line else lines), self.raw.line + last
        return self.raw._replace(text=text, line=line if first_line else line + 1, torn_lines=None, known_intact=True)

    def keeps_identity(self, intact: RawAd) -> bool:
        return {_name_of(line).lower() for line in intact.text.split("\n")}.issuperset(self.identity)


def _is_bad(line: str) -> bool:
    return bool(parse_line_by_line([line]).unparsed)
