"""Separates a torn history record from the intact one after it.

A crash or a full disk can cut a record short anywhere. The torn part has no banner, so it runs into the next record.
If the cut is within a line, that line is joined to the next record's first line.

Each rule below has an example, which a unit test runs. The history file is on the left, and the lines that are kept
are on the right. Banners are shortened, and `ClusterId` and `Owner` stand for all the attributes that identify a job.
"""

import re
from collections.abc import Callable, Set
from functools import cached_property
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
# The orders in which releases of HTCondor write attributes. Old releases do not sort.
_ORDERS: tuple[Callable[[str], Any], ...] = (str, str.lower, lambda name: (len(name), name.lower()))
_MAX_JOINS_TRIED = 5
_USUAL_FIRST_NAMES = ("AccountingGroup", "AcctGroup", "ActivationDuration")  # in alphabetical order


class Torn(NamedTuple):
    torn_part: str | None  # the torn record's complete lines, or None if only a banner was torn
    intact: RawAd


def may_be_torn(raw: RawAd, ad: Ad) -> bool:
    """Return whether the record may be torn. This check is cheap, and `split_torn` decides."""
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
    """Return the two parts, or None if the record is not torn. `known_names` are in lower case.

    If only a banner is torn, both records are whole. The second record gets its first line back from the banner:

        ClusterId = 1                        | ClusterId = 1
        *** Offset = 0 CluArgs = "whole"     | Args = "whole"
        ClusterId = 2                        | ClusterId = 2
        ***                                  |
    """
    record = _Lines(raw, known_names)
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


class _Lines:
    """The lines between two banners, which may hold a torn part and then an intact record. Lines count from 0."""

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
        self.has_repeats = False  # whether a name before the intact record's ids recurs; set by `last_torn_line`

    def last_torn_line(self) -> int | None:
        """Return the torn part's last line, by the first rule that applies, or None if the record is not torn."""
        if not self.identity:
            return None
        # The intact record has all the ids, and no name twice. So the torn part ends at or after the last line whose
        # name recurs, and no later than the first of the intact record's ids.
        latest = min(map(self._last_line_with, self.identity))
        repeated = [number for number in range(latest) if self.names[number] and self._recurs(number)]
        self.has_repeats = bool(repeated)
        candidates = range(repeated[-1] if repeated else 0, latest + 1)
        rules = [self._end_by_offset, self._end_by_joined_line]
        rules += [self._end_by_order, self._end_by_repeat] if repeated else []
        return next((end for rule in rules if (end := rule(candidates)) is not None), None)

    def _end_by_offset(self, candidates: range) -> int | None:
        """Trust the banner's `Offset`: the start of the file's last line before the record was appended.

        That line should be the previous banner, at byte 14. Here it is `Cmd`, at byte 57, which is therefore torn.

            ClusterId = 1                    | ClusterId = 1
            *** Offset = 0 ClusterId = 1     |
            Args = "torn"                    |
            Cmd = "torn"                     |
            ClusterId = 3                    | ClusterId = 3
            *** Offset = 57 ClusterId = 3    |
        """
        if not self.raw.torn_lines or (last := self.raw.torn_lines - 1) not in candidates:
            return None
        # Some programs write the record's own start as the offset, and a file of one record does not show which.
        starts_record = self.ordered_from == last or self.names[last] == self.names[0]
        is_ambiguous = self.has_repeats and last > candidates.start and starts_record
        return None if is_ambiguous and not self.intact_part_of(last) else last

    def _end_by_joined_line(self, candidates: range) -> int | None:
        """Find a line that ends in the assignment with which records start.

        The joined line may be unparsable:

            Args = "torn"                    |
            Cmd = "/bin/slArgs = "whole"     | Args = "whole"
            ClusterId = 2                    | ClusterId = 2
            ***                              |

        After a cut within a name, the joined line is well formed, but nobody knows the name:

            Args = "torn"                    |
            CmArgs = "whole"                 | Args = "whole"
            ClusterId = 2                    | ClusterId = 2
            ***                              |

        An unparsable line may end in any known name, if the lines after it are sorted:

            Owner = "torn"                   |
            Args = "toCmd = "whole"          | Cmd = "whole"
            Owner = "whole"                  | Owner = "whole"
            ***                              |
        """
        for number in candidates:
            suspect = self.is_bad(number) or ((self.has_repeats or number < 3) and self._is_new_name(number))
            if suspect and self.joined_line(number, only_openings=True):
                return number
            if (
                number >= self.ordered_from - 1
                and self.is_bad(number)
                and self.joined_line(number, only_openings=False)
            ):
                return number
        return None

    def _end_by_order(self, candidates: range) -> int | None:
        """Find where the sorted order starts again, since HTCondor writes a record's attributes in order.

        ClusterId = 1                    |
        Owner = "torn"                   |
        Args = "whole"                   | Args = "whole"
        ClusterId = 2                    | ClusterId = 2
        Owner = "whole"                  | Owner = "whole"
        ***                              |
        """
        start = self.ordered_from
        if start not in candidates[1:]:
            return None
        return start if self.intact_part_of(start) else start - 1

    def _end_by_repeat(self, candidates: range) -> int | None:
        """Find the end when the attributes are unsorted, as in old releases. Ambiguous lines count as torn.

        The intact record starts at a name with which records start:

            Owner = "torn"                   |
            Cmd = "torn"                     |
            Owner = "whole"                  | Owner = "whole"
            Cmd = "whole"                    | Cmd = "whole"
            ClusterId = 2                    | ClusterId = 2
            ***                              |

        Failing that, if an id occurs twice, the intact record starts at the first name that has occurred before.
        `RequestCpus` may belong to either job, so neither job gets it:

            Cmd = "torn"                     |
            Owner = "torn"                   |
            RequestCpus = 8                  |
            Owner = "whole"                  | Owner = "whole"
            ClusterId = 2                    | ClusterId = 2
            Args = "whole"                   | Args = "whole"
            ***                              |
        """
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

    def last_line_of_short_start(self) -> int:
        """Return the torn part's last line when the file held only a short torn part before this record.

        A schedd then writes an offset of -1. The torn part has at least one line, and ends at a joined line or where
        the sorted order starts again.

            RequestCpus = 8                  |
            Args = "whole"                   | Args = "whole"
            ClusterId = 2                    | ClusterId = 2
            *** Offset = -1 ClusterId = 2    |
        """
        numbers = range(self.raw.text.count("\n", 0, SHORT_START_BYTES) + 1)
        before_order = self.ordered_from - 1
        joined = [number for number in numbers if self.intact_part_of(number)]
        return max([0, *joined[:1], *([before_order] if before_order in numbers else [])])

    def _last_line_with(self, name: str) -> int:
        """Return the last line that assigns this name, even if it is joined to a torn line."""
        later = range(len(self.lines) - 1, self.last_seen[name], -1)
        return next((number for number in later if f"{name} = " in self.lines[number].lower()), self.last_seen[name])

    @cached_property
    def ordered_from(self) -> int:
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
        """Return the intact record's first line if it is joined to this line, and otherwise ""."""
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
        """Return the intact record's first assignment, if it is joined to the end of this line.

        With `only_openings`, the assigned name must be one with which records start. Longer names are preferred.
        """
        line, joins = self.lines[number], []
        for word in _ASSIGNED_WORD.finditer(line, 0, 2 * MAX_VALUE_CHARACTERS):
            for start in range(max(word.start(), word.end() - MAX_NAME_CHARACTERS, 1), word.end()):
                name = line[start : word.end()].lower()
                is_known = name in self.known or self.first_seen.get(name, number + 1) <= number
                if is_known and self.last_seen.get(name, 0) <= number:
                    is_opening = name in self.first_attribute_names or (
                        number == 0 and name.startswith(line[:start].lower())
                    )
                    if is_opening or not only_openings:
                        joins.append((not is_opening, -len(name), start))
        endings = (line[start:] for *_, start in sorted(joins)[:_MAX_JOINS_TRIED])
        return next((ending for ending in endings if not _is_bad(ending)), "")

    def rest(self, last: int, first_line: str) -> RawAd:
        """Return the record that follows line `last`. `first_line` is the part of that line that belongs to it."""
        lines = self.lines[last + 1 :]
        text, line = "\n".join([first_line, *lines] if first_line else lines), self.raw.line + last
        return self.raw._replace(text=text, line=line if first_line else line + 1, torn_lines=None, known_intact=True)

    def keeps_identity(self, intact: RawAd) -> bool:
        return {_name_of(line).lower() for line in intact.text.split("\n")}.issuperset(self.identity)


def _is_bad(line: str) -> bool:
    return bool(parse_line_by_line([line]).unparsed)
