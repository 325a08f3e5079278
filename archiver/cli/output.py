"""Results on standard output. Other people's text is never read as markup, and cannot steer the terminal."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import orjson
import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from archiver.core.text import printable
from archiver.questions.advise.submit_lines import comment
from archiver.questions.blocks import Block, Break, Code, Facts, Heading, Sentence, Table

_PIPED_TEXT_WIDTH = 80  # of a column with long messages
_STYLES = {"plain": "", "warning": "yellow", "note": "dim"}
# JSON leaves these as they are, and some terminals obey them.
_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")


def encode_json(value: Any, *, one_line: bool = False) -> bytes:
    data = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE | (0 if one_line else orjson.OPT_INDENT_2), default=str)
    return _C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], data) if b"\xc2" in data else data


def print_json(value: Any, *, one_line: bool = False) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(encode_json(value, one_line=one_line))


def _console() -> Console:
    # In a pipe no name or id is split, so that grep finds it.
    return Console(width=None if sys.stdout.isatty() else 10_000, highlight=False, markup=False, emoji=False)


def print_line(text: str = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        _console().print(printable(text), style=style, soft_wrap=True)
    else:
        sys.stdout.write(printable(text) + "\n")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 or value.is_integer() else f"{value:.3g}"
    if type(value) is int:
        return f"{value:,}"
    return "-" if value is None else printable(str(value))


def _longest_word(cells: Iterable[str]) -> int:
    return max((cell_len(word) for cell in cells for word in cell.split()), default=0)


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Any]],
    title: str | None = None,
    numbers_from: int | None = None,
    trouble: Collection[tuple[int, int]] = (),
) -> None:
    """Print a table, with numbers aligned to the right, a dash for None, and the cells of `trouble` in red."""
    rows = list(rows)
    if title:
        print_line(title, "bold")
    table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    console = _console()
    cells = [[_cell(value) for value in row] for row in rows]
    columns = [[heading, *(row[at] for row in cells)] for at, heading in enumerate(headings)]
    longest_words = [_longest_word(column) for column in columns]
    words_fit = sum(longest_words) + 3 * (len(columns) - 1) <= console.width
    for position, heading in enumerate(headings):
        numeric = all(row[position] is None or type(row[position]) in (int, float) for row in rows)
        numeric |= numbers_from is not None and position >= numbers_from
        table.add_column(
            Text(printable(heading)),
            justify="right" if numeric else "left",
            overflow="fold",
            max_width=None if sys.stdout.isatty() else max(_PIPED_TEXT_WIDTH, longest_words[position]),
            # A column of names keeps its width, so that the others wrap first.
            no_wrap=words_fit and all(" " not in text for text in columns[position]),
        )
    for number, row in enumerate(cells):
        table.add_row(*(Text(text, "red" if (number, at) in trouble else "") for at, text in enumerate(row)))
    console.print(table)


def print_blocks(blocks: Iterable[Block], *, as_submit_file: bool = False) -> None:
    """Print an answer. In a submit file, its headings and sentences are comments."""
    prose = comment if as_submit_file else str
    for position, block in enumerate(blocks):
        match block:
            case Heading(text):
                if position:
                    print_line()
                print_line(prose(text), "bold")
            case Sentence(text, tone):
                print_line(prose(text), _STYLES[tone])
            case Code(text):
                print_line(text, "green")
            case Facts(facts):
                for label, text in facts:
                    print_line(f"  {label:<12}{text}")
            case Table(columns, rows, numbers_from, trouble):
                print_table(columns, rows, numbers_from=numbers_from, trouble=trouble)
            case Break():
                print_line()
