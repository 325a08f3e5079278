"""Tables as a page shows them: what each column holds, and which of the rows are at hand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from archiver.core.times import DAY, HOUR
from archiver.output.html.markup import KIND_OF_FIELD, KIND_OF_LABEL, cell_text, decimals_for
from archiver.questions.blocks import Cell, Table
from archiver.questions.report.panel import PanelType
from archiver.questions.report.question import PanelAnswer
from archiver.questions.report.rows import Paging, can_sort, sort_key
from archiver.questions.report.wording import panel_table, to_the_minute

_UNITS = {"min": 60, "h": HOUR, "d": DAY}
_NUMBER = r"-?[0-9][0-9,]*(?:\.[0-9]+)?"
_FIGURE = re.compile(rf"({_NUMBER})(?:%| (s|min|h|d|MB))?")
_SHORT_TEXT = 20  # characters; a column with more may wrap
_PHONE_WIDTH, _HALF_WIDTH = 44, 62  # in characters


class ColumnFormat(NamedTuple):
    css_class: str  # number, text or long
    decimals: int
    width: int  # in characters


def _plain_number(cell: Cell) -> Cell:
    return float(cell.replace(",", "")) if isinstance(cell, str) and re.fullmatch(_NUMBER, cell) else cell


@dataclass
class Sheet:
    table: Table
    name: str
    kinds: Sequence[str | None]  # of each column, as in `markup.KIND_OF_FIELD`
    sums: int = 0  # the last rows add others up, so they name nothing and keep their place
    total: int | None = None  # of rows; None when there may be more than are at hand
    paging: Paging | None = None
    unsortable: Sequence[int] = ()
    has_bars: bool = False
    cuts_times: bool = False  # to the minute, on the page; a download has them in full

    @classmethod
    def of_block(cls, table: Table, name: str = "") -> "Sheet":
        kinds = [KIND_OF_LABEL.get(label.lower()) for label in table.columns]
        if (first := table.numbers_from) is not None:  # so that they get the format of all other numbers
            table = replace(table, rows=[[*row[:first], *map(_plain_number, row[first:])] for row in table.rows])
        return cls(table, name, kinds, total=len(table.rows))

    @classmethod
    def of_panel(cls, answer: PanelAnswer) -> "Sheet":
        panel, rows = answer.panel, len(answer.rows)
        kinds = [] if panel.over_time else [KIND_OF_FIELD.get(key.field) for key in panel.by]
        kinds = [None, *kinds] if panel.type is PanelType.LIST else kinds
        kinds += [None] * (len(answer.columns) - len(kinds))
        # A key that is an amount, such as a slot's memory, gets the format of other numbers. A code does not.
        cells = [
            [str(cell) if kind and cell is not None else cell for cell, kind in zip(row, kinds, strict=True)]
            for row in answer.rows
        ]
        return cls(
            replace(panel_table(answer), rows=cells),
            panel.name,
            kinds,
            sums=0 if panel.over_time else max(rows - panel.size, 0),
            total=rows if panel.over_time or rows < panel.size else None,
            unsortable=[column for column in range(len(answer.columns)) if not can_sort(panel, column)],
            has_bars=panel.type is PanelType.BARS,
            cuts_times=True,
        )

    def page(self, paging: Paging) -> "Sheet":
        """A page of a table whose rows are all at hand."""
        rows, total = self.table.rows, len(self.table.rows) - self.sums
        order = list(range(total))
        if (column := paging.checked(len(self.kinds)).column) is not None:
            backwards = paging.descending
            order.sort(key=lambda at: sort_key(self._value(rows[at], column), descending=backwards), reverse=backwards)
        places = {at: place for place, at in enumerate([*order[paging.offset : paging.end], *range(total, len(rows))])}
        trouble = {(places[at], column) for at, column in self.table.trouble if at in places}
        table = replace(self.table, rows=[rows[at] for at in places], trouble=trouble)
        return replace(self, table=table, total=total, paging=paging)

    def shown(self, cell: Cell) -> Cell:
        return to_the_minute(cell) if self.cuts_times and isinstance(cell, str) else cell

    def _value(self, row: Sequence[Cell], column: int) -> Cell:
        """The number behind a figure that is already in words, such as `1.5 h`."""
        cell = row[column]
        if not self.kinds[column] and isinstance(cell, str) and (found := _FIGURE.fullmatch(cell)):
            return float(found[1].replace(",", "")) * _UNITS.get(found[2], 1)
        return cell

    @cached_property
    def formats(self) -> list[ColumnFormat]:
        formats = []
        for column, label in enumerate(self.table.columns):
            cells = [self.shown(row[column]) for row in self.table.rows]
            decimals = decimals_for(cells)
            longest = max((len(cell_text(cell, decimals)) for cell in cells), default=0)
            is_text = self.kinds[column] or any(isinstance(self._value(row, column), str) for row in self.table.rows)
            css_class = "number" if not is_text else "long" if longest > _SHORT_TEXT else "text"
            formats.append(ColumnFormat(css_class, decimals, max([longest, *map(len, label.split())])))
        return formats

    @property
    def is_wider_than_a_phone(self) -> bool:
        return sum(each.width + 2 for each in self.formats) > _PHONE_WIDTH

    @cached_property
    def needs_labels(self) -> bool:
        """Whether a row takes so many lines on a phone that each figure needs its own label."""
        return self.is_wider_than_a_phone and len(self.formats) > 5

    @property
    def needs_full_width(self) -> bool:
        return sum(min(each.width, _SHORT_TEXT) + 2 for each in self.formats) > _HALF_WIDTH

    @cached_property
    def largest(self) -> float:
        """The figure that a full bar stands for."""
        rows = self.table.rows[: len(self.table.rows) - self.sums]
        return max((cell for row in rows for cell in row if isinstance(cell, int | float)), default=0)
