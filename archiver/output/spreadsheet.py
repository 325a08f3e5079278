"""Tables as CSV, in which nobody's text can become a spreadsheet formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from archiver.core.text import printable
from archiver.questions.blocks import Table, TableColumn
from archiver.questions.formatting import Cell, Value
from archiver.questions.measures import Unit
from archiver.store.query import TIME

# Spreadsheets skip blanks before a formula, and take the full-width signs too. Some start a cell at each semicolon.
_FORMULA_START = re.compile(r"(?:^|(?<=;))(?=[ \"]*[-=+@－＝＋＠])")


def write_csv(columns: Sequence[str], rows: Iterable[Sequence[object]], output: TextIO) -> None:
    """Write a heading line and the rows. None is an empty cell."""
    writer = csv.writer(output, lineterminator="\n")
    # The heading `@timestamp` is no user's text, and programs look for it.
    writer.writerow(name if name.lower() == TIME else _cell(name) for name in columns)
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    return _FORMULA_START.sub("'", printable(value)) if isinstance(value, str) else value


def table_csv(table: Table) -> str:
    """Return a table as CSV. A cell is raw, unless it needs its unit or its column has fixed decimals."""

    def exported(value: Value, column: TableColumn) -> Cell:
        is_worded = column.decimals is not None or not (value.is_bare or value.unit is Unit.NUMBER)
        return str(value) if value and is_worded else value.raw

    output = io.StringIO()
    rows = (list(map(exported, row, table.columns)) for row in table.by_row)
    write_csv([column.label for column in table.columns], rows, output)
    return output.getvalue()


def spreadsheet_file(table: Table) -> bytes:
    """Return a table as a CSV file. Without the byte order mark, Excel would not read it as UTF-8."""
    return table_csv(table).encode("utf-8-sig")
