"""The parts of a page. Each is read when its turn comes, so that the first can be sent before the last is known."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import TextIO

from archiver.output.html.markup import names_in
from archiver.output.html.page import Card
from archiver.output.html.sheets import Sheet
from archiver.questions.blocks import Block, Heading, Table
from archiver.questions.report.panel import Dashboard, Panel, PanelType
from archiver.questions.report.question import PanelAnswer
from archiver.questions.report.rows import Paging
from archiver.questions.report.wording import report_json
from archiver.questions.wording import left_out_notes
from archiver.records.kinds import HISTORY_KINDS
from archiver.web.address import PAGE_ROWS
from archiver.web.visit import OWN_JOBS_NOTE, Visit


@dataclass
class Section:
    """An answer in words under its question, or the panels of a dashboard."""

    title: str = ""
    blocks: Sequence[Block | Sheet] = ()
    cards: Sequence[Card] = ()
    names: Mapping[str, str] = field(default_factory=dict)  # to link in its sentences, each with its kind

    @property
    def sheets(self) -> list[Sheet]:
        of_cards = (card.sheet for card in self.cards if card.answer.panel.type is not PanelType.TILE)
        return [*(each for each in self.blocks if isinstance(each, Sheet)), *of_cards]


Part = Callable[[], Section]


@dataclass
class WebPage:
    title: str
    question: str
    parts: Sequence[Part]
    json: Callable[[], Mapping[str, object]]
    write_csv: Callable[[TextIO], None] | None = None  # for a command that has a CSV of its own
    form: str | None = None  # the template of the page's own controls
    has_range: bool = True  # false where the time range does not apply


def worded(visit: Visit, title: str, blocks: Iterable[Block], data: object = None) -> Section:
    """An answer's blocks, with tables that sort and page. `data` is its JSON, which tells the names in its text."""
    drawn: list[Block | Sheet] = []
    heading, taken = "", set()
    for block in blocks:
        if isinstance(block, Table):
            name = re.sub(r"[^a-z]+", "-", (heading or block.columns[-1]).lower()).strip("-")
            name += "-more" * (name in taken)
            taken.add(name)
            sheet = Sheet.of_block(block, name)
            drawn.append(sheet.page(visit.address.paging(name) or Paging(size=PAGE_ROWS)))
        else:
            drawn.append(block)
        heading = block.text if isinstance(block, Heading) else "" if isinstance(block, Table) else heading
    return Section(title, drawn, names=dict(names_in(data)))


def card_of(visit: Visit, answer: PanelAnswer, panel: Panel) -> Card:
    """A panel as it comes, or the page of all its rows that the address asks for."""
    paging = visit.address.paging(panel.name)
    if paging is None or panel.type is PanelType.TILE:
        return Card.of(answer)
    if panel.over_time:
        return Card(answer, Sheet.of_panel(answer).page(paging))
    return paged_card(visit, panel, paging)


def paged_card(visit: Visit, panel: Panel, paging: Paging) -> Card:
    answer = visit.panel_rows(panel, paging)
    own = [OWN_JOBS_NOTE] if visit.owner_for(panel) else []
    answer = replace(answer, notes=[*own, *answer.notes])
    return Card(answer, replace(Sheet.of_panel(answer), sums=0, total=answer.total_rows, paging=paging))


def dashboard_parts(visit: Visit, dashboard: Dashboard) -> Iterator[Part]:
    """The first row of figures, which is quick, and then the rest."""
    if any(panel.rows.kind in HISTORY_KINDS for panel in dashboard.panels):
        visit.check_size(visit.wanted)
    first = tuple(takewhile(lambda panel: panel.type is PanelType.TILE, dashboard.panels)) or dashboard.panels[:1]

    def part(panels: tuple[Panel, ...], start: int) -> Section:
        [answer] = visit.report(replace(dashboard, panels=panels)).dashboards
        cards = [card_of(visit, *each) for each in zip(answer.panels[start:], panels[start:], strict=True)]
        notes = list(left_out_notes(answer.left_out)) if start else []
        return Section(blocks=notes, cards=cards)

    yield lambda: part(first, 0)
    yield lambda: part(dashboard.panels, len(first))


def dashboard_json(visit: Visit, dashboard: Dashboard) -> dict[str, object]:
    return report_json(visit.report(dashboard))
