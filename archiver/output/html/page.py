"""Answers as HTML, from the Jinja2 templates. The report is one page that needs no server and fetches nothing."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from hashlib import sha256
from importlib.resources import files
from itertools import takewhile
from pathlib import Path
from typing import Protocol, get_args

import jinja2
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from archiver.core.text import printable
from archiver.dashboards.palette import Palette
from archiver.output.destination import destination
from archiver.output.html import figures
from archiver.output.html.charts import chart_json
from archiver.output.html.footnotes import Footnotes
from archiver.output.html.natural import natural, without_unit
from archiver.output.html.sheets import Card, Sheet, terms_in
from archiver.questions.blocks import Block, Sentence
from archiver.questions.formatting import Phrase, Value, named
from archiver.questions.meanings import code_meaning
from archiver.questions.measures import Unit
from archiver.questions.problems import wording as problem_wording
from archiver.questions.report.answer import REST
from archiver.questions.report.panel import GRID_COLUMNS
from archiver.questions.report.question import ReportAnswer
from archiver.questions.report.rows import NO_VALUE
from archiver.questions.report.wording import caption, dashboard_notes, range_in_words, scale
from archiver.questions.wording import filters_in_words
from archiver.records.snapshots.model import ANY_SITE, OTHER

_NOT_NAMES = (None, NO_VALUE, REST, ANY_SITE, OTHER, "")
_JOB_ID = re.compile(r"[^#]+#([0-9]+\.[0-9]+)(?:#[0-9]+)?")
_QUOTED_COMMAND = re.compile(r"`([^`]*)`?")


class Links(Protocol):
    """The addresses that a page's values lead to. None is for a value that leads nowhere."""

    def link(self, kind: str, name: str, row: Mapping[str, str] | None = None) -> str | None: ...

    def jobs(self, which: Mapping[str, str]) -> str | None: ...


class _RowLinks:
    """The links of one row of a table, whose first names say what the row is about."""

    def __init__(self, row: Iterable[Value], links: Links) -> None:
        leading = takewhile(lambda value: value.entity, row := list(row))
        keys = [key for key in leading if key or key.entity != "subtask"]  # a task need not have subtasks
        self._links, self._keys = (
            links,
            {str(key.entity): str(key) for key in keys} if all(map(_is_name, keys)) else None,
        )
        self._names = {str(value.entity): str(value) for value in row if _is_name(value)}

    def link(self, kind: str, name: str, row: Mapping[str, str] | None = None) -> str | None:
        return self._links.link(kind, name, {**self._names, **(row or {})})

    def jobs(self, which: Mapping[str, str]) -> str | None:
        return None if self._keys is None else self._links.jobs({**self._keys, **which})


def _is_name(value: Value) -> bool:
    return bool(value.entity) and value.raw not in _NOT_NAMES


def markup(text: str | Value, links: Links | None = None) -> Markup:
    """Return text as HTML, with names and counts of jobs as links, and times that a script can localise.

    Plain text is only escaped, whatever it looks like.
    """
    if isinstance(text, Value) and text.entity == "admin":
        return Markup()
    if isinstance(text, Value) and isinstance(text.raw, Phrase):
        text = text.raw
    if isinstance(text, Phrase):
        return Markup().join(markup(part, links) for part in text.parts)
    shown = printable(str(text))
    if isinstance(text, str):
        return escape(shown)
    if not text:
        return Markup("–")
    if text.entity == "command":
        return Markup("<code>{}</code>").format(printable(str(text.raw)))
    if text.entity == "problem":
        return escape(shown.replace("_", " "))
    if text.entity == "error":
        return Markup(_QUOTED_COMMAND.sub(r"<code>\1</code>", escape(shown)))
    if text.unit is Unit.TIME:
        clock = shown.replace("T", " ").removesuffix("Z")
        zone = "" if text.is_bare else " UTC"
        return Markup('<time datetime="{}Z">{}{}</time>').format(clock.replace(" ", "T"), clock, zone)
    if links and text.jobs is not None and text.raw and (address := links.jobs(text.jobs)):
        return Markup('<a class="jobs" href="{}">{}</a>').format(address, shown)
    address = links.link(str(text.entity), str(text)) if links and _is_name(text) else None
    if address and text.entity == "job" and (whole_id := _JOB_ID.fullmatch(shown)):
        return Markup('<a href="{}" title="{}">{}</a>').format(address, shown, whole_id[1])
    return Markup('<a href="{}">{}</a>').format(address, shown) if address else escape(shown)


def shipped_text(name: str) -> str:
    return (files("archiver.output.html") / "templates" / name).read_text(encoding="utf-8")


def write_report(report: ReportAnswer, path: Path, warnings: Iterable[Sentence] = ()) -> None:
    notices = [Sentence(text, "warning")] if (text := filters_in_words(report.filters)) else []
    page = JINJA.get_template("report.html").render(
        dashboards=report.dashboards,
        headings=report.problems,
        notices=[*warnings, *notices],
        scripts=[Markup(get_plotlyjs()), Markup(shipped_text("page.js") + shipped_text("report.js"))],
    )
    with destination(path) as file:
        file.write(page.encode())


def _is_worth_showing(card: Card) -> bool:
    """Return False for an empty panel, unless its figures are unknown, or the visitor has paged past its end."""
    return not card.answer.why_empty or bool(card.sheet.paging and card.sheet.paging.offset)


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
JINJA.tests |= {"worth_showing": _is_worth_showing, "new_to": lambda text, footnotes: footnotes.is_new(text)}
JINJA.filters |= {
    "card": Card.of,
    "markup": markup,
    "natural": natural,
    "without_unit": without_unit,
    "sha256": lambda code: b64encode(sha256(code.encode()).digest()).decode(),
}
JINJA.globals |= {
    "GRID_COLUMNS": GRID_COLUMNS,
    "Palette": Palette,
    "Sheet": Sheet,
    "caption": caption,
    "chart_json": chart_json,
    "dashboard_notes": dashboard_notes,
    "code_meaning": code_meaning,
    "figures": figures,
    "problems": problem_wording,
    "link_in": _RowLinks,
    "Footnotes": Footnotes,
    "named": named,
    "range_in_words": range_in_words,
    "scale": scale,
    "terms_in": terms_in,
}
