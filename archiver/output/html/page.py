"""Answers as HTML, from the Jinja2 templates. The report is one page that needs no server and fetches nothing."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import get_args

import jinja2
import orjson
from markupsafe import Markup
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from archiver.core.text import printable
from archiver.dashboards.palette import COLOURS, Palette
from archiver.output.destination import destination
from archiver.output.html.glossary import terms_in
from archiver.output.html.markup import KIND_OF_FIELD, KIND_OF_LABEL, Marker, cell_text, decimals_for, meaning_of
from archiver.output.html.sheets import Sheet
from archiver.questions.blocks import Block, Sentence
from archiver.questions.report.panel import GRID_COLUMNS
from archiver.questions.report.question import PanelAnswer, ReportAnswer
from archiver.questions.report.wording import caption, filters_in_words, own_question, range_in_words
from archiver.questions.wording import left_out_notes
from archiver.records.snapshots.model import PASS


@dataclass
class Card:
    """A panel as a page shows it."""

    answer: PanelAnswer
    sheet: Sheet

    @classmethod
    def of(cls, answer: PanelAnswer) -> "Card":
        return cls(answer, Sheet.of_panel(answer))

    @property
    def width(self) -> int:
        panel = self.answer.panel
        has_table = self.sheet.paging or panel.type in ("table", "list")
        return GRID_COLUMNS if has_table and self.sheet.needs_full_width else panel.width

    @property
    def is_about_snapshots(self) -> bool:
        """Such a panel goes last, since the others give their snapshot's time and say what it lacks."""
        return self.answer.panel.rows.level == PASS

    @property
    def series_kind(self) -> str | None:
        """What the names of a chart's series are."""
        panel = self.answer.panel
        return KIND_OF_FIELD.get(panel.by[0].field) if panel.by and panel.over_time else None

    @property
    def terms(self) -> dict[str, str]:
        """The terms and codes in the title, the headings and the legend, with their meanings."""
        panel, series = self.answer.panel, self.answer.columns[1:]
        codes = {name: meaning for name in series if (meaning := meaning_of(self.series_kind, name))}
        return terms_in([panel.title, panel.unit, *(value.label for value in panel.values)]) | codes


def shipped_text(name: str) -> str:
    return (files("archiver.output.html") / "templates" / name).read_text(encoding="utf-8")


def write_report(report: ReportAnswer, path: Path, warnings: Iterable[Sentence] = ()) -> None:
    notices = [Sentence(text, "warning")] if (text := filters_in_words(report.filters)) else []
    page = JINJA.get_template("report.html").render(
        dashboards=report.dashboards,
        notices=[*warnings, *notices],
        scripts=[Markup(get_plotlyjs()), Markup(shipped_text("page.js") + shipped_text("report.js"))],
    )
    with destination(path) as file:
        file.write(page.encode())


def _chart_json(answer: PanelAnswer, colours: list[str]) -> str:
    """What `page.js` draws a chart over time from."""
    keys, *columns = zip(*answer.rows, strict=True)
    decimals = decimals_for([cell for column in columns for cell in column])
    series = [
        {"name": printable(name), "colour": colour, "values": values, "texts": [cell_text(v, decimals) for v in values]}
        for name, colour, values in zip(answer.columns[1:], colours, columns, strict=True)
    ]
    chart = {"type": answer.panel.type, "step": answer.step, "incomplete": answer.incomplete}
    return orjson.dumps(chart | {"keys": keys, "series": series}).decode()


def _without_controls(value: object) -> object:
    """Spell out the control characters of all text that a template shows, such as those that reverse its direction."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


JINJA = jinja2.Environment(
    loader=jinja2.PackageLoader("archiver.output.html"),
    autoescape=True,
    finalize=_without_controls,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
JINJA.tests |= {kind.__name__: lambda block, kind=kind: isinstance(block, kind) for kind in (*get_args(Block), Sheet)}
JINJA.filters |= {
    "card": Card.of,
    "cell_text": cell_text,
    "sha256": lambda code: b64encode(sha256(code.encode()).digest()).decode(),
}
JINJA.globals |= {
    "COLOURS": COLOURS,
    "GRID_COLUMNS": GRID_COLUMNS,
    "KIND_OF_LABEL": KIND_OF_LABEL,
    "Marker": Marker,
    "Palette": Palette,
    "Sheet": Sheet,
    "caption": caption,
    "chart_json": _chart_json,
    "left_out_notes": left_out_notes,
    "meaning_of": meaning_of,
    "own_question": own_question,
    "range_in_words": range_in_words,
    "terms_in": terms_in,
}
