"""Results on standard output. Other people's text is never read as markup, and cannot steer the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO

import orjson
import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from archiver.core.text import printable
from archiver.questions.blocks import Block, Break, Code, Facts, Heading, Sentence, Table, TableColumn

_PIPED_TEXT_WIDTH = 80  # of a column with long messages
_STYLES = {"plain": "", "warning": "yellow", "note": "dim"}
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
    drawn, console = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), _console()
    texts = [
        [printable(str(text)) for text in (column.label, *values)]
        for column, values in zip(table.columns, table.by_column, strict=True)
    ]
    longest_words = [max((cell_len(word) for text in column for word in text.split()), default=0) for column in texts]
    words_fit = sum(longest_words) + 3 * (len(texts) - 1) <= console.width
    for column, longest_word, is_numeric in zip(texts, longest_words, table.is_numeric, strict=True):
        drawn.add_column(
            Text(column[0]),
            justify="right" if is_numeric else "left",
            overflow="fold",
            max_width=None if sys.stdout.isatty() else max(_PIPED_TEXT_WIDTH, longest_word),
            # A column of names keeps its width, so that other columns wrap first.
            no_wrap=words_fit and all(" " not in text for text in column),
        )
    for row in table.by_row:
        drawn.add_row(*(Text(printable(str(value)), "red" if value.is_trouble else "") for value in row))
    console.print(drawn)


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
            case Code(text):
                print_line(text, "green")
            case Facts(facts):
                for label, fact in facts:
                    print_line(f"  {label:<12}{fact}")
            case Table():
                _draw_table(block)
            case Break():
                print_line()
