"""The parts of a worded answer. `cli.output` draws blocks on a terminal, and `templates/blocks.html` on a page.

Any text in a block may be a `Phrase`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from archiver.questions.formatting import Cell, Value
from archiver.questions.measures import Unit

Tone = Literal["plain", "warning", "note", "good", "bad", "waiting"]
# What a job is doing, or how it ended. Each has a colour, and a legend shows the word.
State = Literal[
    "waiting",
    "running",
    "succeeded",
    "failed",
    "removed",
    "held",
    "evicted",
    "transfer",
    "to come",
    "held or waiting",
    "stopped by a hold",
]


@dataclass
class Heading:
    text: str


@dataclass
class Sentence:
    """The tones "good", "bad" and "waiting" make it a verdict, which a page shows large and in colour."""

    text: str
    tone: Tone = "plain"


@dataclass
class Code:
    """A line to paste into a file, and any more that belong with it. A line break within a line is spelt out."""

    text: str
    more: Sequence[str] = ()


@dataclass
class Facts:
    """Labels with their text. An empty label continues the previous fact."""

    rows: Sequence[tuple[str, str | Value]]


@dataclass
class Break:
    """Starts a new part that has no heading."""


@dataclass(frozen=True)
class TableColumn:
    """A column: `key` is for programs and `label` for people. The other fields are passed to each cell's `Value`."""

    key: str
    label: str
    unit: Unit = Unit.NUMBER
    entity: str | None = None
    decimals: int | None = None  # by default, as many as suit the column's largest number
    is_bare: bool = False
    trouble: float | None = None  # from this number up, a cell is shown in red
    jobs: Mapping[str, str] | None = field(default=None, hash=False)  # the names in a cell's row narrow them further

    def values(self, cells: Sequence[Cell | Value]) -> list[Value]:
        """Give each cell the column's unit and entity, and the same decimals, so that the digits line up."""
        sizes = [abs(cell) for cell in cells if isinstance(cell, int | float)]
        is_whole = all(size == int(size) for size in sizes) or max(sizes) >= 200
        shared = 0 if is_whole else 1 if max(sizes) >= 10 else 2

        def value_of(cell: Cell) -> Value:
            if not isinstance(cell, int | float):
                return Value(cell, self.unit, self.entity, is_bare=self.is_bare)
            decimals = self.decimals
            if decimals is None and (round(cell, shared) or not cell):  # a small number must not show as 0
                decimals = shared
            is_trouble = self.trouble is not None and cell >= self.trouble
            return Value(cell, self.unit, self.entity, decimals, self.is_bare, is_trouble, jobs=self.jobs)

        return [cell if isinstance(cell, Value) else value_of(cell) for cell in cells]


def column(key: str, unit: Unit = Unit.NUMBER, entity: str | None = None) -> TableColumn:
    """Return a column whose label is its key in words."""
    return TableColumn(key, key.replace("_", " ").capitalize(), unit, entity)


def name_column(entity: str) -> TableColumn:
    return column(entity, entity=entity)


class Subtotal(list[Cell | Value]):
    """A row that adds up the rows just above it."""


@dataclass
class Table:
    """Rows of raw values. In a column whose unit differs from row to row, each cell is a `Value`."""

    key: str  # names the table in a page's address
    columns: Sequence[TableColumn]
    rows: Sequence[Sequence[Cell | Value]]
    sums: int = 0  # so many last rows add others up, and so name nothing and are never sorted

    def is_sum(self, position: int) -> bool:
        return position >= len(self.rows) - self.sums or isinstance(self.rows[position], Subtotal)

    @cached_property
    def by_column(self) -> list[list[Value]]:
        return [column.values([row[at] for row in self.rows]) for at, column in enumerate(self.columns)]

    @property
    def by_row(self) -> Iterable[Sequence[Value]]:
        return zip(*self.by_column, strict=True)

    @cached_property
    def is_numeric(self) -> list[bool]:
        """For each column, whether it holds only quantities."""
        return [
            all(not value.entity and (not value or type(value.raw) in (int, float)) for value in values)
            for values in self.by_column
        ]


@dataclass
class Span:
    start: float  # epoch seconds
    end: float
    state: State
    tooltip: str = ""  # plain text, so a time in it is not put in the visitor's zone
    half: Literal["upper", "lower"] | None = None  # of its row, for two things that go on at once


@dataclass
class TimelineRow:
    label: str | Value
    spans: Sequence[Span]  # a later span is drawn over an earlier one
    note: str | Value = ""


@dataclass
class Timeline:
    """Rows on one time axis. Only a page draws it."""

    rows: Sequence[TimelineRow]

    @property
    def spans(self) -> list[Span]:
        return [span for row in self.rows for span in row.spans]


@dataclass
class Portion:
    label: str
    count: Value
    state: State


@dataclass
class Progress:
    """One bar, split by counts. Only a page draws it."""

    portions: Sequence[Portion]


Block = Heading | Sentence | Code | Facts | Table | Break | Timeline | Progress
