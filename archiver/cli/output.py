"""Results on standard output. Other people's text is never read as markup, and cannot steer the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import orjson
import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from archiver.core.text import printable
from archiver.questions.blocks import Block, Break, Code, Facts, Heading, Sentence, Table, TableColumn

_PIPED_TEXT_WIDTH = 80  # of a column with long messages
_BOX = box.SIMPLE_HEAD
_GAP = 3  # between columns
_STYLES = {"plain": "", "warning": "yellow", "note": "dim", "good": "green", "bad": "red", "waiting": "yellow"}
# JSON does not escape the C1 control characters, and some terminals obey them.
_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")


def encode_json(value: Any, *, one_line: bool = False) -> bytes:
    data = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE | (0 if one_line else orjson.OPT_INDENT_2), default=str)
    return _C1_CONTROL.sub(lambda match: b"\\u%04x" % match[1][0], data) if b"\xc2" in data else data


def print_json(value: Any, *, one_line: bool = False) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(encode_json(value, one_line=one_line))


def write_lines(lines: Iterable[str], stream: BinaryIO) -> None:
    """Write the lines as they are, except that a terminal gets no control characters."""
    stream.writelines(f"{line}\n".encode() for line in (map(printable, lines) if stream.isatty() else lines))


def _console() -> Console:
    # In a pipe no name or id is split, so that grep finds it.
    return Console(width=None if sys.stdout.isatty() else 10_000, highlight=False, markup=False, emoji=False)


def print_line(text: str = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        _console().print(printable(text), style=style, soft_wrap=True)
    else:
        sys.stdout.write(printable(text) + "\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table of plain text and numbers."""
    _draw_table(Table("", [TableColumn(heading, heading) for heading in headings], list(rows)))


def _draw_table(table: Table) -> None:
    console = _console()
    texts = [
        [printable(str(text)) for text in (column.label, *values)]
        for column, values in zip(table.columns, table.by_column, strict=True)
    ]
    longest_words = [max((cell_len(word) for text in column for word in text.split()), default=0) for column in texts]
    for number, part in enumerate(_parts(table, longest_words, console.width)):
        if number:
            print_line()
        drawn = rich.table.Table(box=_BOX, show_edge=False, pad_edge=False)
        words_fit = _width(longest_words[at] for at in part) <= console.width
        is_tight = words_fit and _width(max(map(cell_len, texts[at])) for at in part) > console.width
        widths = {}
        for at in part:
            is_figure = table.is_numeric[at] and all(" " not in text for text in texts[at][1:])
            widths[at] = longest_words[at] if is_tight and is_figure else max(map(cell_len, texts[at]))
            drawn.add_column(
                Text(texts[at][0]),
                justify="right" if table.is_numeric[at] else "left",
                overflow="fold",
                width=widths[at] if is_tight and is_figure else None,
                max_width=None if sys.stdout.isatty() else max(_PIPED_TEXT_WIDTH, longest_words[at]),
                # A column of names keeps its width, so that other columns wrap first.
                no_wrap=words_fit and all(" " not in text for text in texts[at]),
            )
        columns = list(zip(drawn.columns, widths.values(), strict=True))
        if _width(widths.values()) <= console.width and all(0 < each <= (of.max_width or each) for of, each in columns):
            for column, width in columns:
                column.width = width
            console.print(drawn, Segments(_unwrapped_rows(console, table, texts, widths)))
            continue
        for position, row in enumerate(table.by_row):
            cells = (Text(texts[at][position + 1], "red" if row[at].is_trouble else "") for at in part)
            drawn.add_row(*cells, style="bold" if table.is_sum(position) else None)
        console.print(drawn)


def _unwrapped_rows(
    console: Console, table: Table, texts: list[list[str]], widths: dict[int, int]
) -> Iterator[Segment]:
    """Draw rows whose cells all fit, as rich would. Its own layout takes a second for a thousand rows."""
    gap, red = f" {_BOX.substitute(console.options).mid_vertical} ", Style(color="red")
    for position, row in enumerate(table.by_row):
        style = Style(bold=True) if table.is_sum(position) else Style.null()
        line = ""  # in as few segments as its colours allow
        for number, (at, width) in enumerate(widths.items()):
            text = texts[at][position + 1]
            room = " " * (width - cell_len(text))
            line, cell = line + gap * bool(number), room + text if table.is_numeric[at] else text + room
            if row[at].is_trouble:
                yield from (Segment(line, style), Segment(cell, style + red))
            line = "" if row[at].is_trouble else line + cell
        yield Segment(line, style)
        yield Segment.line()


def _width(columns: Iterable[int]) -> int:
    return sum(width + _GAP for width in columns) - _GAP


def _parts(table: Table, widths: Sequence[int], room: int) -> list[list[int]]:
    """Return the columns of each part to draw. Figures that do not fit go on below, beside their names again."""
    names = table.is_numeric.count(False)
    if not names or any(table.is_numeric[:names]) or _width(widths[:names]) > room * 2 / 3:
        return [list(range(len(widths)))]
    parts = [list(range(names))]
    for column in range(names, len(widths)):
        if _width(widths[at] for at in (*parts[-1], column)) > room:
            parts.append(list(range(names)))
        parts[-1].append(column)
    return parts


def print_blocks(blocks: Iterable[Block], prose: Callable[[str], str] = str) -> None:
    """Print an answer. `prose` rewrites each heading and sentence, for example as a submit file's comment."""
    for position, block in enumerate(blocks):
        match block:
            case Heading(text):
                if position:
                    print_line()
                print_line(prose(text), "bold")
            case Sentence(text, tone):
                print_line(prose(text), _STYLES[tone])
            case Code(text, more):
                for line in (text, *more):
                    print_line(line, "green")
            case Facts(facts):
                for label, fact in facts:
                    print_line(f"  {label:<12}{fact}")
            case Table():
                _draw_table(block)
            case Break():
                print_line()
