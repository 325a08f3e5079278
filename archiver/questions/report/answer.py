"""The answer to one panel, wherever its figures come from."""

from dataclasses import dataclass, field

from archiver.core.periods import Period
from archiver.core.times import ALL_TIME, TimeRange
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
    caveats: list[Sentence] = field(default_factory=list)  # which a dashboard says only once
    incomplete: list[str] = field(default_factory=list)  # the buckets whose figures lack a source that was silent
    is_good_news: bool = False  # the panel looked for trouble, and found none
    can_list_jobs: bool = True  # whether its reader may see all the jobs that it counts
    why_empty: str = ""  # the one of the notes that only says that there are no rows
    total_rows: int = 0  # of a list, or of a table that is read in pages
    times: TimeRange = ALL_TIME  # that was asked for. The first and last buckets may reach beyond it
    sparkline: "PanelAnswer | None" = None  # of a tile: its figure over time

    @property
    def all_notes(self) -> list[str]:
        """The panel's help, unless there is nothing to explain, and the notes."""
        return [self.panel.help, *self.notes] if self.panel.help and not self.is_good_news else self.notes

    def end_of(self, start: int) -> int:
        """Return the end of the bucket that begins at this time."""
        return self.period.next_start(start) if self.period else start + (self.step or 0)

    def add_other_row(self, values: list[Cell]) -> None:
        panel = self.panel
        self.rows.append([OTHER_ROW, *[None] * (len(panel.by) - 1), *values])
        self.notes.append(f"The top {panel.size} by “{panel.ranking.label}”; there are more.")

    def note_if_empty(self, names: FilterValues, *, is_fed: bool = False) -> None:
        """Say why there are no rows. `is_fed` is whether the panel's source is known to work."""
        if self.rows:
            return
        where = f"{'the latest snapshot' if self.snapshot else 'this time range'}{' matches the filters' * bool(names)}"
        self.is_good_news = is_fed and self.panel.rows.is_trouble
        self.why_empty = f"None in {where}." if self.is_good_news else f"Nothing in {where}. {self.panel.rows.source}"
        self.notes.append(self.why_empty)


def series_name(key: Cell) -> str:
    return NO_VALUE if key in (None, "") else str(round_cell(key))
