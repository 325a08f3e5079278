"""The dashboards as one page that needs no server and fetches nothing."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

import orjson
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from archiver.dashboards.aggregations import NO_VALUE, Cell
from archiver.dashboards.answers import DashboardAnswer, PanelAnswer, answer_dashboards
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.model import Dashboard, Shape
from archiver.dashboards.palette import Palette
from archiver.dashboards.wording import caption, filters_in_words, range_in_words, shown_rows
from archiver.errors import UsageError
from archiver.store.connection import Connection
from archiver.text import printable

_ASSETS = files("archiver.dashboards") / "page"
_LONG_TEXT = 72  # characters; a column with more may wrap


def write_report(
    connection: Connection,
    path: Path,
    *,
    since: int | None,
    until: int,
    note: str | None = None,
    filters: Mapping[str, Sequence[str]] | None = None,
    dashboards: Sequence[Dashboard] = DASHBOARDS,
) -> None:
    answers = answer_dashboards(connection, dashboards, since=since, until=until, filters=filters or {})
    page = render(answers, [text for text in (note, filters_in_words(filters or {})) if text])
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}", "Name a file in a directory of yours.") from None


def render(answers: Sequence[DashboardAnswer], notices: Sequence[str] = ()) -> str:
    library, script = get_plotlyjs(), (_ASSETS / "page.js").read_text(encoding="utf-8")
    hashes = [b64encode(sha256(code.encode()).digest()).decode() for code in (library, script)]
    return Template((_ASSETS / "page.html").read_text(encoding="utf-8")).substitute(
        scripts=" ".join(f"'sha256-{digest}'" for digest in hashes),
        style=(_ASSETS / "page.css").read_text(encoding="utf-8"),
        menu="".join(f'<a href="#{each.dashboard.name}">{_text(each.dashboard.title)}</a>' for each in answers),
        notices="".join(f'<p class="notice">{_text(notice)}</p>' for notice in notices),
        dashboards="\n".join(map(_dashboard, answers)),
        library=library,
        script=script,
    )


def _text(text: str) -> str:
    return escape(printable(text))


def _dashboard(answer: DashboardAnswer) -> str:
    dashboard, palette = answer.dashboard, Palette()
    return (
        f'<section data-name="{dashboard.name}"><header><h1>{_text(dashboard.title)}</h1>'
        f"<p>{_text(range_in_words(answer))}</p></header>"
        f'<p class="question">{_text(dashboard.question)}</p>'
        f'<div class="grid">{"".join(_panel(each, palette) for each in answer.panels)}</div></section>'
    )


def _panel(answer: PanelAnswer, palette: Palette) -> str:
    panel = answer.panel
    if not answer.rows:
        body = '<p class="empty">No data</p>'
    elif panel.shape is Shape.TILE:
        body = f'<p class="figure">{_cell_text(answer.rows[0][0])}</p>'
    else:
        body = _table(answer) if panel.shape in (Shape.TABLE, Shape.LIST) else _chart(answer, palette)
    texts = [panel.help, *answer.notes, "Grey marks those times." if answer.incomplete else ""]
    notes = f'<p class="note">{_text(" ".join(filter(None, texts)))}</p>' if any(texts) else ""
    heading = f"<h2>{_text(panel.title)}</h2><span>{_text(caption(answer))}</span>"
    content = f"<header>{heading}</header>{body}{notes}"
    return f'<article class="{panel.shape}" style="--width:{panel.width}">{content}</article>'


def _cell_text(cell: Cell, decimals: int | None = None) -> str:
    if cell is None or isinstance(cell, str):
        return "–" if cell is None else _text(cell)
    decimals = _decimals([cell]) if decimals is None else decimals
    return f"{cell:.2g}" if cell and not round(cell, decimals) else f"{cell:,.{decimals}f}"


def _decimals(cells: Sequence[Cell]) -> int:
    """The same for a whole column, so that its digits line up."""
    numbers = [abs(cell) for cell in cells if isinstance(cell, int | float)]
    if all(number == int(number) for number in numbers) or max(numbers) >= 200:
        return 0
    return 1 if max(numbers) >= 10 else 2


def _column_class(cells: Sequence[Cell]) -> str:
    if not any(isinstance(cell, str) for cell in cells):
        return ' class="number"'
    return ' class="long"' if any(len(str(cell)) > _LONG_TEXT for cell in cells) else ""


def _table(answer: PanelAnswer) -> str:
    rows = shown_rows(answer)
    columns = list(zip(*rows, strict=True))
    styles = list(map(_column_class, columns))
    decimals = list(map(_decimals, columns))
    head = "".join(f"<th{style}>{_text(name)}</th>" for style, name in zip(styles, answer.columns, strict=True))
    body = "".join(
        f"<tr>{''.join(f'<td{styles[n]}>{_cell_text(cell, decimals[n])}</td>' for n, cell in enumerate(row))}</tr>"
        for row in rows
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _chart(answer: PanelAnswer, palette: Palette) -> str:
    keys, *columns = zip(*answer.rows, strict=True)
    names = answer.columns[1:]
    chart = {
        "shape": answer.panel.shape,
        "unit": answer.panel.axis_label,
        "step": answer.step,
        "incomplete": answer.incomplete,
        "isSplit": bool(answer.panel.by) and answer.panel.over_time,
        "keys": [NO_VALUE if key is None else printable(str(key)) for key in keys],
        "series": [
            {"name": printable(name), "colour": colour, "values": values}
            for name, colour, values in zip(names, palette.colours(names), columns, strict=True)
        ],
    }
    label = _text(answer.panel.title)
    return (
        f'<div class="chart" role="img" aria-label="{label}" data-chart="{escape(orjson.dumps(chart).decode())}"></div>'
    )
