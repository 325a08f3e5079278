"""Rows of `query` as lines of text. `columns` maps each name to its field's kind, or to None if the kind varies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import orjson
from rich.cells import cell_len

from archiver.classad.values import quote_name, to_old_syntax
from archiver.core.text import printable
from archiver.core.times import iso_time

Columns = Mapping[str, str | None]
Rows = Iterable[Sequence[Any]]

_MEASURED_ROWS = 1000
_MAX_WIDTH = 60  # a longer cell is whole, and pushes the rest of its line to the right


def flat(value: Any) -> Any:
    """Return a list or a nested ad as JSON text, and any other value as it is."""
    return orjson.dumps(value).decode() if type(value) in (list, dict) else value


def table_lines(columns: Columns, rows: Rows) -> Iterator[str]:
    """Yield a table whose widths suit the first rows, so that later rows need not be held in memory."""
    rest = iter(rows)
    first = list(islice(rest, _MEASURED_ROWS))
    layout = []
    for position, (name, kind) in enumerate(columns.items()):
        values = [row[position] for row in first]
        width = max(cell_len(text) for text in (name, *(_cell(value, kind) for value in values)))
        is_number = kind != "date" and all(value is None or type(value) in (int, float) for value in values)
        layout.append((min(width, _MAX_WIDTH), is_number))
    cells = (map(_cell, row, columns.values()) for row in chain(first, rest))
    for texts in chain([map(printable, columns)], cells):
        yield "  ".join(_padded(text, *shape) for text, shape in zip(texts, layout, strict=True)).rstrip()


def _padded(text: str, width: int, is_number: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if is_number else text + padding


def _cell(value: Any, kind: str | None) -> str:
    if type(value) is float:
        return f"{value:.2f}" if abs(value) >= 0.1 or not value else f"{value:.2g}"
    if type(value) is int and kind == "date":
        return iso_time(value)
    if type(value) is bool:
        return to_old_syntax(value)
    return "-" if value is None else printable(str(flat(value)))


def long_lines(columns: Columns, rows: Rows) -> Iterator[str]:
    """Yield each row as an ad in the long form, and a blank line after it."""
    for row in rows:
        for name, value in zip(columns, row, strict=True):
            if value is not None:
                yield f"{quote_name(name)} = {to_old_syntax(value)}"
        yield ""
