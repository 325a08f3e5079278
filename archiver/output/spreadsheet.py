"""Tables as CSV, in which nobody's text can become a spreadsheet formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from archiver.core.text import printable
from archiver.questions.usage.amounts import FIGURES
from archiver.questions.usage.question import UsageAnswer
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


def write_usage_csv(answer: UsageAnswer, output: TextIO) -> None:
    """Write the rows without their total, so that a column can be summed."""
    write_csv([*answer.by, *FIGURES], ([*row.key, *row.figures.values()] for row in answer.rows), output)
