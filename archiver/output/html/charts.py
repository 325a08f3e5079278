"""The data from which a page draws its charts."""

from itertools import groupby
from typing import NamedTuple

import orjson

from archiver.core.text import printable
from archiver.core.times import epoch_seconds, human_duration
from archiver.questions.blocks import TableColumn
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.sparklines import is_amount, points_of
from archiver.questions.report.wording import caption


def chart_json(answer: PanelAnswer, colours: list[str]) -> str:
    """Return the data from which `page.js` draws a chart over time."""
    keys, *columns = zip(*answer.rows, strict=True)
    # All series get the same decimals.
    figures = iter(TableColumn("figure", "").values([cell for values in columns for cell in values]))
    series = [
        {"name": printable(name), "colour": colour, "values": values, "texts": [str(next(figures)) for _ in values]}
        for name, colour, values in zip(answer.columns[1:], colours, columns, strict=True)
    ]
    period, starts = answer.period, list(map(epoch_seconds, keys))
    # The first and last buckets hold only what is in the time range, and are drawn no wider than that.
    since, until, end = *answer.times, answer.end_of(starts[-1])
    edges = [max(starts[0], since or 0), *starts[1:], min(end, until or end)]
    chart: dict[str, object] = {
        "type": answer.panel.type,
        "edges": [1000 * edge for edge in edges],
        "incomplete": [at for at, key in enumerate(keys) if key in answer.incomplete],
    }
    if period:
        chart["titles"] = [f"{'Week of ' * (period.name == 'week')}{period.label(start)}" for start in starts]
    return orjson.dumps(chart | {"series": series}).decode()


class Sparkline(NamedTuple):
    """A tile's figure over the time range, as SVG paths in a square of 100, whose lower edge is zero."""

    line: str
    area: str  # under the line
    incomplete: str  # the times whose figures lack a source that was silent
    label: str

    @classmethod
    def of(cls, chart: PanelAnswer) -> "Sparkline | None":
        """Return None if the chart has too few figures to show a trend."""
        points, since, until = points_of(chart), chart.times.since or 0, chart.times.until or 0
        figures = [figure for _, _, figure in points if figure is not None]
        if len(figures) < 2:
            return None
        high, silent = max(*figures, 0) or 1, set(map(epoch_seconds, chart.incomplete))

        def across(time: float) -> float:
            return round(100 * (min(max(time, since), until) - since) / (until - since), 1)

        line = area = ""
        for _, run in groupby(points, lambda point: point[2] is None):
            places = [
                (round((across(start) + across(end)) / 2, 1), round(100 - 100 * max(figure, 0) / high, 1))
                for start, end, figure in run
                if figure is not None
            ]
            if places:
                path = "L".join(f"{x:g},{y:g}" for x, y in places)
                line += f"M{path}h0"  # so that a point by itself is a dot
                area += f"M{path}V100H{places[0][0]:g}Z"
        incomplete = "".join(
            f"M{across(start):g},0H{across(end):g}V100H{across(start):g}Z"
            for start, end, _ in points
            if start in silent
        )
        return cls(line, area, incomplete, _trend_in_words(chart, figures, until - since))


def _trend_in_words(chart: PanelAnswer, figures: list[float], seconds: int) -> str:
    first, last, low, high = TableColumn("figure", "").values([figures[0], figures[-1], min(figures), max(figures)])
    step = f", {caption(chart)}" if is_amount(chart.panel) else ""
    grey = " Grey marks the times when a source was not read." if chart.incomplete else ""
    subject = f"Trend of “{chart.panel.title}” over {human_duration(seconds)}{step}"  # the title has the unit
    return f"{subject}: from {first} to {last}, lowest {low}, highest {high}.{grey}"
