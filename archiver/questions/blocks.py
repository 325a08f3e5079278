"""The parts of a worded answer. `cli.output` draws them on a terminal, and `templates/blocks.html` on a page."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

Cell = str | float | None  # of a table; None is unknown


@dataclass
class Heading:
    text: str


@dataclass
class Sentence:
    text: str
    tone: Literal["plain", "warning", "note"] = "plain"


@dataclass
class Code:
    """A line to paste into a file."""

    text: str


@dataclass
class Facts:
    """Labels with their text. An empty label continues the fact before it."""

    rows: Sequence[tuple[str, str]]


@dataclass
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    numbers_from: int | None = None  # the columns from this one on hold numbers that are already formatted
    trouble: Collection[tuple[int, int]] = ()  # the row and column of each cell that is shown in red


@dataclass
class Break:
    """Starts a new part that has no heading."""


Block = Heading | Sentence | Code | Facts | Table | Break
