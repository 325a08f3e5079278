"""Results on standard output. Other people's text is never read as markup, and cannot steer the terminal."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import orjson

from archiver.text import printable

if TYPE_CHECKING:  # rich is imported on use, for the sake of `--help`
    from rich.console import Console

# JSON leaves these as they are, and some terminals obey them.
_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")


def print_json(value: Any, *, one_line: bool = False) -> None:
    data = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE | (0 if one_line else orjson.OPT_INDENT_2), default=str)
    sys.stdout.flush()
    sys.stdout.buffer.write(_C1_CONTROL.sub(lambda found: b"\\u%04x" % found[1][0], data) if b"\xc2" in data else data)


def _console() -> "Console":
    from rich.console import Console

    # In a pipe nothing is wrapped, so that grep finds whole values.
    return Console(width=None if sys.stdout.isatty() else 10_000, highlight=False, markup=False, emoji=False)


def print_line(text: str = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        _console().print(printable(text), style=style, soft_wrap=True)
    else:
        sys.stdout.write(printable(text) + "\n")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 or value.is_integer() else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else "-" if value is None else printable(str(value))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """A column of numbers is set to the right. None is shown as a dash."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    if title:
        print_line(title, "bold")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(headings):
        numeric = all(row[position] is None or type(row[position]) in (int, float) for row in rows)
        table.add_column(Text(printable(heading)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    _console().print(table)
