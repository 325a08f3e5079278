"""Reads one of the site's tables from a CSV file, as spreadsheet programs save it."""

import codecs
import contextlib
import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

import webencodings  # type: ignore[import-untyped]

from archiver.core.errors import UsageError

SUBJECTS = ("user", "project", "group", "site")
EMAIL, LEADERS, ALLOCATION, ALLOCATION_START = "email", "leaders", "allocation_core_hours", "allocation_start"
_DELIMITERS = ",;\t|"
# Spreadsheets separate cells by semicolons where the comma is the decimal mark.
_THOUSANDS_MARK_BY_DELIMITER = {",": ",", ";": "."}
_SUM_ROWS = ("total", "totals", "grand total", "sum")
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y")

_Lines = Iterator[tuple[int, list[str]]]


class TableError(UsageError):
    """A table that cannot be used. The message names files and people, so the site shows it to no visitor."""


@dataclass(frozen=True)
class TableLine:
    """One row of a file."""

    name: str
    place: str  # the file and the line, for messages
    cells: dict[str, str]  # by key, without the empty cells
    allocation_core_hours: float | None
    allocation_start: date | None


@dataclass(frozen=True)
class TableFile:
    path: Path
    place: str  # of the headings
    subject: str  # one of `SUBJECTS`
    headings: dict[str, str]  # by key, as they are spelt in the file
    lines: list[TableLine]


def key_of(heading: str) -> str:
    """Return the key for a heading or a typed name, such as `cost_centre` for `Cost centre`."""
    key = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", heading).lower()))
    return EMAIL if key == "e_mail" else key


def read_table_file(path: Path, encoding: str | None) -> TableFile:
    text = _text_of(path, encoding or "utf-8")
    delimiter, heading_line, headings = _find_headings(path, text)
    place, keys = f"{path}, line {heading_line}", list(map(key_of, headings))
    if repeated := [key for position, key in enumerate(keys) if key and key in keys[:position]]:
        raise TableError(f"{place}: two columns are headed {repeated[0]}", "Rename or remove one of them.")
    subject = next(filter(None, keys))
    lines = [
        _table_line(f"{path}, line {number}", subject, keys, cells, delimiter)
        for number, cells in _lines(path, text, delimiter)
        if number > heading_line and any(cells) and cells != headings
    ]
    if (
        lines
        and lines[-1].name.lower().rstrip(":") in _SUM_ROWS
        and not any(map(_has_letters, lines[-1].cells.values()))
    ):
        lines.pop()
    spellings = {key: heading for key, heading in zip(keys, headings, strict=True) if key and key != subject}
    return TableFile(path, place, subject, spellings, lines)


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _text_of(path: Path, encoding: str) -> str:
    try:
        text, _ = webencodings.decode(
            path.read_bytes(), webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict"
        )
    except OSError as error:
        remedy = "Check its name in usage.tables, and that this user may read it."
        raise TableError(f"cannot read {path}: {error.strerror}", remedy) from None
    except UnicodeError as error:
        line = error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 1
        remedy = 'Save it as "CSV UTF-8", or name its encoding, such as cp1252, in the setting encoding.'
        raise TableError(f"{path}, line {line}: this is not {encoding} text", remedy) from None
    return str(text)


def _lines(path: Path, text: str, delimiter: str, *, strict: bool = True) -> _Lines:
    """Yield each row's cells, with the number of the line on which the row begins."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            yield number, [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        remedy = "Check the quotation marks from there on, or save the file again from the spreadsheet."
        raise TableError(f"{path}, line {number}: this is not CSV ({error})", remedy) from None


def _find_headings(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, and the number and cells of the first line of headings. A title may stand above it."""
    candidates = []
    for delimiter in _DELIMITERS:
        with contextlib.suppress(TableError):  # the file may be CSV under another delimiter
            for number, cells in _lines(path, text, delimiter, strict=False):
                keys = list(filter(None, map(key_of, cells)))
                if len(keys) > 1 and keys[0] in SUBJECTS:
                    candidates.append((delimiter, number, cells))
                    break
    if not candidates:
        raise TableError(
            f"{path} has no line of headings that begins with user, project, group or site",
            "Head the first column with one of these words, give the other columns headings too, and save the sheet "
            'as "CSV UTF-8".',
        )
    return min(candidates, key=lambda candidate: candidate[1])


def _table_line(place: str, subject: str, keys: list[str], cells: list[str], delimiter: str) -> TableLine:
    by_key = {}
    for position, cell in enumerate(cells):
        if cell and not (position < len(keys) and keys[position]):
            raise TableError(
                f"{place}: {cell[:100]!r} is in column {position + 1}, which has no heading",
                f"Give that column a heading, or put quotation marks round a cell that holds {delimiter!r}.",
            )
        if cell:
            by_key[keys[position]] = cell
    if subject not in by_key:
        raise TableError(f"{place}: the row names no {subject}", "Fill in its first cell, or remove the row.")
    hours = _hours(place, by_key.pop(ALLOCATION), delimiter) if ALLOCATION in by_key else None
    start = _date(place, by_key.pop(ALLOCATION_START)) if ALLOCATION_START in by_key else None
    return TableLine(by_key.pop(subject), place, by_key, hours, start)


def _hours(place: str, cell: str, delimiter: str) -> float:
    """Read a number with either decimal mark, and with any grouping of its thousands."""
    readings = {}
    for thousands, decimal in (",.", ".,"):
        whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{2,3}})*[{thousands} '’][0-9]{{3}}"
        if match := re.fullmatch(rf"\+?({whole})(?:[{decimal}]([0-9]*))?([eE][-+]?[0-9]{{1,2}})?", cell[:100]):
            readings[thousands] = float(f"{re.sub('[^0-9]', '', match[1])}.{match[2] or 0}{match[3] or ''}")
    if len(set(readings.values())) == 1:
        return readings.popitem()[1]
    if readings and (mark := _THOUSANDS_MARK_BY_DELIMITER.get(delimiter)) and mark in cell:
        return readings[mark]
    raise _unclear(place, ALLOCATION, cell, [f"{hours:g}" for hours in readings.values()], "50000")


def _date(place: str, cell: str) -> date:
    readings = set()
    for spelling in _DATE_FORMATS:
        for pattern in {spelling, re.sub("(?<=.)%Y", "%y", spelling), spelling.replace("%b", "%B")}:
            with contextlib.suppress(ValueError):
                readings.add(datetime.strptime(re.sub("[ T]0?0:00(:00)?$", "", cell), pattern).date())  # noqa: DTZ007
    if len(readings) == 1:
        return readings.pop()
    raise _unclear(place, ALLOCATION_START, cell, list(map(str, readings)), "2026-07-01")


def _unclear(place: str, column: str, cell: str, readings: list[str], example: str) -> TableError:
    cause = f"could mean {' or '.join(sorted(readings))}" if readings else "cannot be read"
    remedy = f"Write it in the form {example}, or leave the cell empty."
    return TableError(f"{place}: {column} is {cell[:100]!r}, which {cause}", remedy)
