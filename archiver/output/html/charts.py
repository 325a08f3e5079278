"""The data from which a page draws its charts."""

import orjson

from archiver.core.text import printable
from archiver.core.times import epoch_seconds, iso_time
from archiver.questions.blocks import TableColumn
from archiver.questions.report.answer import PanelAnswer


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
    end = period.next_start(starts[-1]) if period else starts[-1] + (answer.step or 0)
    chart = {"type": answer.panel.type, "end": iso_time(end), "incomplete": answer.incomplete}
    if period:
        chart["titles"] = [f"{'Week of ' * (period.name == 'week')}{period.label(start)}" for start in starts]
    return orjson.dumps(chart | {"keys": keys, "series": series}).decode()
