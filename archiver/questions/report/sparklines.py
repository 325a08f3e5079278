"""Which tiles have a trend, and the points of the small line that shows it."""

from dataclasses import replace

from archiver.core.times import epoch_seconds
from archiver.questions.measures import Unit
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.panel import Panel, PanelType

SPARKLINE_POINTS = 48


def chart_of_tile(panel: Panel) -> Panel | None:
    """Return the chart of a tile's figure over time. None for another panel, or a figure that has no such chart."""
    if panel.type is not PanelType.TILE or panel.window or (value := panel.values[0]).unit is Unit.TIME:
        return None
    # A count of a snapshot's rows would grow with the number of passes that a point stands for.
    if value.of.operation in ("percentile", "last") or (value.of.operation == "count" and panel.is_latest):
        return None
    return replace(panel, type=PanelType.LINES, values=(value,))


def is_amount(chart: Panel) -> bool:
    """Whether the figure adds up over time, so that a point grows with the time that it stands for."""
    [value] = chart.values
    return value.of.operation in ("count", "sum") and not value.per and not chart.is_mean(value)


def points_of(chart: PanelAnswer) -> list[tuple[int, int, float | None]]:
    """Return each point's start, end and figure. An amount has no point for a part of a step, which would be a dip."""
    points = []
    for key, figure in chart.rows:
        start = epoch_seconds(str(key)) or 0
        end = chart.end_of(start)
        if not is_amount(chart.panel) or (chart.times.includes(start) and chart.times.includes(end - 1)):
            points.append((start, end, None if figure is None else float(figure)))
    return points
