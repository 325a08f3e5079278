"""Figures as people read them on a page: "3 s" under "Run", where a download has 0.00083 under "Run (h)"."""

import re
from dataclasses import replace

from archiver.core.times import HOUR
from archiver.output.html.sheets import Sheet
from archiver.questions.blocks import TableColumn
from archiver.questions.formatting import Cell, Value
from archiver.questions.measures import Unit

# For the unit that ends a label: the unit that each cell is shown with, and the factor that converts to it.
_UNITS: dict[str, tuple[Unit, float]] = {
    "h": (Unit.SECONDS, HOUR),
    "hours": (Unit.SECONDS, HOUR),
    "min": (Unit.SECONDS, 60),
    "s": (Unit.SECONDS, 1),
    "%": (Unit.PERCENT, 1),
    "MiB": (Unit.MIB, 1),
    "GB": (Unit.BYTES, 1e9),
}
_UNIT_IN_LABEL = re.compile(rf" \(({'|'.join(_UNITS)})\)$")
_LEAST = 0.01


def without_unit(label: str) -> str:
    return _UNIT_IN_LABEL.sub("", label)


def natural(sheet: Sheet, label: str = "") -> Sheet:
    """Move each unit from its column's label into the cells. `label` stands for the first column's, as on a tile."""
    table = sheet.table
    labels = [column.label for column in table.columns]
    units = [_UNIT_IN_LABEL.search(text) for text in (label or labels[0], *labels[1:])] if labels else []
    columns = [
        replace(column, label=without_unit(column.label)) if unit and not column.entity else column
        for column, unit in zip(table.columns, units, strict=True)
    ]
    rows = [
        type(row)(_natural(*cell) for cell in zip(values, columns, units, strict=True))  # type: ignore[call-arg]
        for row, values in zip(table.rows, table.by_row, strict=True)
    ]
    return replace(sheet, table=replace(table, columns=columns, rows=rows))


def _natural(value: Value, column: TableColumn, unit: re.Match[str] | None) -> Cell | Value:
    if value.entity or not isinstance(value.raw, int | float):
        return value
    if unit:
        shown_as, factor = _UNITS[unit[1]]
        return replace(value, raw=value.raw * factor, unit=shown_as, is_bare=False, decimals=None)
    is_plain = value.is_bare or value.unit in (Unit.NUMBER, Unit.HOURS)
    return _Tiny(**vars(value)) if is_plain and 0 < value.raw < _LEAST and column.decimals is None else value


class _Tiny(Value):
    def __str__(self) -> str:
        return f"< {_LEAST}"
