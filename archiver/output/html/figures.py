"""The colours and positions with which `figures.html` draws a `Timeline` or a `Progress`. Positions are percentages."""

from dataclasses import dataclass
from itertools import accumulate

from archiver.dashboards.palette import COLOURS, GREEN, RED
from archiver.questions.blocks import Portion, Progress, Span, State, Timeline
from archiver.questions.formatting import Value, moment

_BLUE, _ORANGE, _, _PURPLE, _CYAN, _PINK, _BROWN, _ = COLOURS
COLOUR_OF_STATE: dict[State, str] = {
    "waiting": _ORANGE,
    "running": _BLUE,
    "succeeded": GREEN,
    "failed": RED,
    "removed": _BROWN,
    "held": _PURPLE,  # red on a chart, but here it lies beside the failures
    "held or waiting": "#c4b3e3",
    "stopped by a hold": RED,
    "evicted": _PINK,
    "transfer": _CYAN,
    "to come": "#b4bcc8",
}
TOP_AND_HEIGHT = {None: (15, 70), "upper": (12, 36), "lower": (52, 36)}  # by a span's half
_NARROWEST = 0.6  # two pixels on a phone
_MOST_TICKS = 5  # that fit on a phone
_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86400}
_TICK_STEPS = [
    *((count, unit) for unit in ("s", "min") for count in (1, 2, 5, 10, 15, 30)),
    *((count, "h") for count in (1, 2, 3, 6, 12)),
    *((count, "d") for count in (1, 2, 5, 10, 20, 50, 100, 500, 10_000)),
]


@dataclass
class Axis:
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 1)

    @property
    def ends(self) -> list[Value]:
        return [moment(self.start), moment(self.end)]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Round lengths of time since the start, which are the same in every time zone, with their positions."""
        fitting = (step for step in _TICK_STEPS if step[0] * _UNITS[step[1]] * _MOST_TICKS >= self.seconds)
        count, unit = next(fitting, _TICK_STEPS[-1])
        step = 100 * count * _UNITS[unit] / self.seconds
        numbers = range(1, int(95 / step) + 1)  # a label at the very end would be cut off
        return [(round(number * step, 2), f"+{number * count} {unit}") for number in numbers]

    def place(self, span: Span) -> tuple[float, float]:
        """Return a span's left edge and width. A short span is widened, so that it shows."""
        width = max(100 * (span.end - span.start) / self.seconds, _NARROWEST)
        return round(min(100 * (span.start - self.start) / self.seconds, 100 - width), 2), round(width, 2)


def axis_of(timeline: Timeline) -> Axis:
    return Axis(min(span.start for span in timeline.spans), max(span.end for span in timeline.spans))


def stack(progress: Progress) -> list[tuple[Portion, float, float]]:
    """Return each portion that is not empty, with its left edge and width. One job among a million still shows."""
    portions = [portion for portion in progress.portions if portion.count.raw]
    counts = [float(portion.count.raw or 0) for portion in portions]
    sizes = [max(count, sum(counts) * _NARROWEST / 100) for count in counts]
    widths = [round(100 * size / sum(sizes), 2) for size in sizes]
    return list(zip(portions, (round(left, 2) for left in accumulate(widths, initial=0)), widths, strict=False))
