"""The cells of a panel's table, and the order and paging of its rows."""

import heapq
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

from archiver.core.errors import UsageError
from archiver.core.times import iso_time
from archiver.questions.formatting import Cell
from archiver.questions.measures import Metric, Unit
from archiver.questions.report.panel import Panel
from archiver.records.kinds import KINDS

MeasuredT = TypeVar("MeasuredT", bound="Measured")

NO_VALUE = "(none)"
MAX_ROWS = 10_000  # rows that can be reached in one order; the servers allow no more in a list


class Measured(Protocol):
    """What a row of a panel is about: a group of documents, or an account of usage."""

    key: tuple[Any, ...]

    def value(self, measure: Metric) -> float | None: ...


class Paging(NamedTuple):
    """A page of the rows of a table. Without a `column`, the rows keep the table's own order."""

    column: int | None = None
    descending: bool = False
    offset: int = 0
    size: int = MAX_ROWS

    @property
    def end(self) -> int:
        return min(self.offset + self.size, MAX_ROWS)

    def checked(self, columns: int) -> "Paging":
        if self.column is not None and self.column >= columns:
            raise UsageError(f"the table has no column {self.column + 1} to sort by", f"It has {columns}.")
        return self


def sort_key(cell: Cell, *, descending: bool) -> tuple[bool, bool, Cell]:
    """Return a key by which an unknown cell comes last in either direction."""
    return (cell is None) != descending, isinstance(cell, str), cell.casefold() if isinstance(cell, str) else cell or 0


def can_sort(panel: Panel, column: int) -> bool:
    """Whether a column can be sorted. The server sorts a list, and cannot sort by free text."""
    if panel.values or not column:
        return True
    mapping = KINDS[panel.rows.kind].fields[panel.by[column - 1].field].mapping
    return mapping["type"] != "text" and bool(mapping.get("doc_values", True))


def round_cell(cell: Cell) -> Cell:
    """Drop a whole number's fraction, and the noise in another number's last digits."""
    if not isinstance(cell, float):
        return cell
    cell = float(f"{cell:.12g}")
    return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell


def cells_of(group: Measured, panel: Panel) -> list[Cell]:
    """Return a group's row: its key, and then the panel's values."""
    cells = list(map(round_cell, group.key))
    for value in panel.values:
        number = group.value(value)
        cells.append(iso_time(number / 1000) if value.unit is Unit.TIME and number is not None else round_cell(number))
    return cells


class Ranking:
    """The order of a panel's groups, which need the `measures`. A group without a rank is ranked by its first value."""

    def __init__(self, panel: Panel) -> None:
        self.measures = [Metric(value.label, value.of) for value in (panel.ranking, panel.values[0])]
        self._tie_breakers = sorted(range(len(panel.by)), key=lambda column: not panel.is_amount(panel.by[column]))

    def sort_key(self, group: Measured) -> tuple[object, ...]:
        rank = next((number for number in map(group.value, self.measures) if number is not None), None)
        keys = (group.key[column] for column in self._tie_breakers)
        ties = [(key is None, -key if isinstance(key, int | float) else key) for key in keys]
        return rank is None, -(rank or 0), ties


def first_in_order(groups: Iterable[MeasuredT], panel: Panel, paging: Paging) -> list[MeasuredT]:
    """Return the groups up to the end of the page, by the page's column or else by the panel's ranking."""
    if (column := paging.column) is None:
        return heapq.nsmallest(paging.end, groups, Ranking(panel).sort_key)
    pick = heapq.nlargest if paging.descending else heapq.nsmallest
    return pick(
        paging.end, groups, lambda group: sort_key(cells_of(group, panel)[column], descending=paging.descending)
    )
