"""The answer to one panel, wherever its figures come from."""

from dataclasses import dataclass, field

from archiver.core.periods import Period
from archiver.questions.blocks import Sentence
from archiver.questions.filters import FilterValues
from archiver.questions.formatting import Cell
from archiver.questions.report.panel import Panel
from archiver.questions.report.rows import NO_VALUE, round_cell

REST, OTHER_ROW = "(rest)", "Other"  # the series and the row that add up the keys past the top keys


@dataclass
class PanelAnswer:
    """One panel's result as a table. On a time axis, the first column is each bucket's start."""

    panel: Panel
    columns: list[str] = field(default_factory=list)
    rows: list[list[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ignored_filters: list[str] = field(default_factory=list)
    snapshot: str | None = None  # the time of the one pass that was read
    step: int | None = None  # seconds in a bucket
    period: Period | None = None  # if the buckets are the calendar's, of which `step` is the usual length
    caveats: list[Sentence] = field(default_factory=list)  # about the ledger, which a dashboard says only once
    incomplete: list[str] = field(default_factory=list)  # the buckets whose figures lack a source that was silent
    total_rows: int = 0  # of a list, or of a table that is read in pages

    def add_other_row(self, values: list[Cell]) -> None:
        panel = self.panel
        self.rows.append([OTHER_ROW, *[None] * (len(panel.by) - 1), *values])
        self.notes.append(f"The top {panel.size} by “{panel.ranking.label}”; there are more.")

    def note_if_empty(self, names: FilterValues) -> None:
        if not self.rows:
            where = "the latest snapshot" if self.snapshot else "this time range"
            self.notes.append(f"Nothing in {where}{' matches the filters' if names else ''}. {self.panel.rows.source}")


def series_name(key: Cell) -> str:
    return NO_VALUE if key in (None, "") else str(round_cell(key))
