"""The calendar: the periods that documents can be grouped by. They begin in UTC."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from archiver.core.times import DAY, HOUR, iso_time, start_of_month
from archiver.store.query import TIME, Json


@dataclass(frozen=True)
class Period:
    name: str  # as the servers' `calendar_interval` spells it
    label_form: str
    next_start: Callable[[int], int]  # from any time within a period

    @property
    def histogram(self) -> Json:
        return {"date_histogram": {"field": TIME, "calendar_interval": self.name, "missing_bucket": True}}

    def label(self, time: float | None) -> str | None:
        """Name the period that holds this time. An undated document, whose time is None or 0, has no period."""
        return iso_time(time)[: len(self.label_form)] if time else None

    def split(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Cut a stretch of time wherever a period begins."""
        while (edge := self.next_start(int(start))) < end:
            yield start, edge
            start = edge
        yield start, end


HOURLY = Period("hour", "YYYY-MM-DDThh", lambda time: (time // HOUR + 1) * HOUR)
# The periods that users can ask for, shortest first.
PERIODS = {
    "day": Period("day", "YYYY-MM-DD", lambda time: (time // DAY + 1) * DAY),
    "month": Period("month", "YYYY-MM", lambda time: start_of_month(time, 1)),
}
