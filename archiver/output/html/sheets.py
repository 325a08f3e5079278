"""Tables and panels as a page lays them out: the rows at hand, the widths, and the terms to explain."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from archiver.dashboards.palette import Palette
from archiver.output.html.charts import Sparkline
from archiver.questions.blocks import Table
from archiver.questions.formatting import ENTITY_OF_FIELD, Value
from archiver.questions.meanings import code_meaning
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.panel import GRID_COLUMNS, PanelType
from archiver.questions.report.rows import Paging, can_sort, sort_key
from archiver.questions.report.wording import panel_table

_SHORT_TEXT = 20  # characters; a column with more may wrap
_PHONE_WIDTH, _HALF_WIDTH, _FULL_WIDTH = 44, 62, 110  # in characters
_TERMS = {
    "Pressure": "The idle jobs that may run at a site. A job counts at every site where it may run.",
    "Badput": "Core hours whose work was lost, because the job was evicted, held or removed before it finished.",
    "Core hours": "Cores held, times the hours for which they were held, whether or not the job used them.",
    "Whole-job": "Of the jobs that ended in the time range, with all their hours, even those from before the range.",
    "GPU hours": "GPUs held, times the hours for which they were held.",
    "GiB hours": "Memory held, times the hours for which it was held.",
    "CPU efficiency": "CPU time used, as a share of the core hours held.",
    "Memory efficiency": "Peak memory used, as a share of the memory held.",
    "GPU efficiency": "GPU time used, as a share of the GPU hours held.",
    "Pilot": "A placeholder job that holds a machine at a site, and runs this pool's jobs there.",
    "Stranded": "Idle cores in a pilot that has too little memory left to start a job.",
    "Retiring": "Cores of a pilot that is near its end, and starts no new jobs.",
    "Duty cycle": "The share of its time that a schedd is busy. Near the top, it is slow to start jobs.",
    "Shadow": "The process on the schedd that looks after one running job.",
    "DAGMan": "The job that submits a workflow's other jobs in order.",
    "Eviction": "A run that was cut short. The job goes back to the queue.",
    "Attempt": "One run of a job. A job that is evicted and starts again has several.",
    "Effective priority": "A user's recent usage, times a factor. A lower number gets a larger share of the pool.",
    "Dead letter": "A record that the archiver could not store, and keeps on disk.",
}


def terms_in(labels: Iterable[str]) -> dict[str, str]:
    """Return the glossary's entries for the words in these titles and headings."""
    text = "\n".join(labels)
    return {term: meaning for term, meaning in _TERMS.items() if re.search(rf"\b{term}", text, re.IGNORECASE)}


@dataclass
class Sheet:
    """The rows of a table that a page shows."""

    table: Table
    total: int | None = None  # of rows; None when there may be more than are at hand
    paging: Paging | None = None
    unsortable: Sequence[int] = ()
    has_bars: bool = False

    @classmethod
    def page_of(cls, table: Table, paging: Paging) -> "Sheet":
        """Sort a table whose rows are all at hand by their raw values, and keep one page."""
        total = len(table.rows) - table.sums
        order = list(range(total))
        if (column := paging.checked(len(table.columns)).column) is not None:
            order = [at for at in order if not table.is_sum(at)]  # a subtotal has no place in another order
            values, descending = table.by_column[column], paging.descending
            order.sort(key=lambda at: sort_key(values[at].raw, descending=descending), reverse=descending)
        rows = [*(table.rows[at] for at in order[paging.offset : paging.end]), *table.rows[total:]]
        return cls(replace(table, rows=rows), len(order), paging)

    @cached_property
    def _longest_cells(self) -> list[int]:
        return [max((len(str(value)) for value in values), default=0) for values in self.table.by_column]

    @cached_property
    def css_classes(self) -> list[str]:
        columns = zip(self.table.is_numeric, self._longest_cells, strict=True)
        return ["number" if numeric else "long" if longest > _SHORT_TEXT else "text" for numeric, longest in columns]

    @property
    def _widths(self) -> list[int]:
        columns = zip(self.table.columns, self._longest_cells, strict=True)
        return [max([longest, *map(len, column.label.split())]) for column, longest in columns]

    @property
    def is_wider_than_a_phone(self) -> bool:
        return sum(width + 2 for width in self._widths) > _PHONE_WIDTH

    @property
    def is_wider_than_a_desk(self) -> bool:
        return sum(width + 2 for width in self._widths) > _FULL_WIDTH

    @cached_property
    def name_column(self) -> int | None:
        """The column that says what a row is about: its job, its task, or else the first without quantities."""
        entities = [column.entity for column in self.table.columns]
        named = [entities.index(entity) for entity in ("job", "task") if entity in entities]
        return next(iter(named + [at for at, numeric in enumerate(self.table.is_numeric) if not numeric]), None)

    @property
    def needs_full_width(self) -> bool:
        return sum(min(width, _SHORT_TEXT) + 2 for width in self._widths) > _HALF_WIDTH

    @cached_property
    def colours(self) -> list[str]:
        """The colour of each column of bars."""
        return Palette().colours([column.label for column in self.table.columns[1:]])

    @cached_property
    def largest(self) -> float:
        """The figure that a full bar stands for."""
        rows = list(self.table.by_row)[: len(self.table.rows) - self.table.sums]
        figures = (value.raw for row in rows for value in row if not value.entity)
        return max((figure for figure in figures if isinstance(figure, int | float)), default=0)


@dataclass
class Card:
    """A panel as a page shows it."""

    answer: PanelAnswer
    sheet: Sheet

    @classmethod
    def of(cls, answer: PanelAnswer) -> "Card":
        panel, rows = answer.panel, len(answer.rows)
        total = rows if panel.over_time or rows < panel.size else None
        unsortable = [column for column in range(len(answer.columns)) if not can_sort(panel, column)]
        return cls(answer, Sheet(panel_table(answer), total, None, unsortable, panel.type is PanelType.BARS))

    @property
    def width(self) -> int:
        panel = self.answer.panel
        has_table = self.sheet.paging or panel.type in (PanelType.TABLE, PanelType.LIST)
        return GRID_COLUMNS if has_table and self.sheet.needs_full_width else panel.width

    @property
    def sparkline(self) -> Sparkline | None:
        return Sparkline.of(self.answer.sparkline) if self.answer.sparkline else None

    @property
    def series(self) -> list[Value]:
        """The names in a chart's legend."""
        panel = self.answer.panel
        entity = ENTITY_OF_FIELD.get(panel.by[0].field) if panel.by and panel.over_time else None
        return [Value(name, entity=entity) for name in self.answer.columns[1:]]

    @property
    def terms(self) -> dict[str, str]:
        """The terms and codes in the title, the headings and the legend, with their meanings."""
        panel = self.answer.panel
        codes = {str(name): meaning for name in self.series if (meaning := code_meaning(name))}
        return terms_in([panel.title, panel.unit, *(value.label for value in panel.values)]) | codes
