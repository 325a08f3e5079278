"""The parts of a page. Each is read when its turn comes, so that the first can be sent before the last is known."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from archiver.output.html.sheets import Card, Sheet
from archiver.questions.blocks import Block, Table
from archiver.questions.report.panel import Dashboard, Panel, PanelType
from archiver.questions.report.question import PanelAnswer, rows_of_panel
from archiver.questions.report.rows import Paging
from archiver.questions.report.wording import panel_table, report_json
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

    @property
    def sheets(self) -> list[Sheet]:
        of_cards = (card.sheet for card in self.cards if card.answer.panel.type is not PanelType.TILE)
        return [*(block for block in self.blocks if isinstance(block, Sheet)), *of_cards]


Part = Callable[[], Section]


@dataclass
class WebPage:
    title: str
    question: str
    parts: Sequence[Part]
    json: Callable[[], Mapping[str, object]]
    export: Callable[[], Table] | None = None  # for a command that has a CSV of its own
    form: str | None = None  # the template of the page's own controls
    has_range: bool = True  # false where the time range does not apply


def section_from_blocks(visit: Visit, title: str, blocks: Iterable[Block]) -> Section:
    """Return a section whose tables are sorted and paged as the address asks."""

    def page_of(table: Table) -> Sheet:
        return Sheet.page_of(table, visit.address.paging(table.key) or Paging(size=PAGE_ROWS))

    return Section(title, [page_of(block) if isinstance(block, Table) else block for block in blocks])


def _card_of(visit: Visit, answer: PanelAnswer, panel: Panel) -> Card:
    """Return the panel's top rows, or the page of all its rows that the address asks for."""
    paging = visit.address.paging(panel.name)
    if paging is None or panel.type is PanelType.TILE:
        return Card.of(answer)
    return (
        Card(answer, Sheet.page_of(panel_table(answer), paging))
        if panel.over_time
        else paged_card(visit, panel, paging)
    )


def paged_card(visit: Visit, panel: Panel, paging: Paging) -> Card:
    owner = visit.owner_for(panel)
    answer = visit.ask_as(owner, rows_of_panel, panel, visit.wanted, paging)
    card = Card.of(replace(answer, notes=[OWN_JOBS_NOTE, *answer.notes]) if owner else answer)
    card.sheet.table.sums, card.sheet.total, card.sheet.paging = 0, answer.total_rows, paging
    return card


def dashboard_parts(visit: Visit, dashboard: Dashboard) -> Iterator[Part]:
    """The first row of figures, which is quick, and then the rest."""
    if any(panel.rows.kind in HISTORY_KINDS for panel in dashboard.panels):
        visit.check_size(visit.wanted)
    first = tuple(takewhile(lambda panel: panel.type is PanelType.TILE, dashboard.panels)) or dashboard.panels[:1]

    def part(panels: tuple[Panel, ...], start: int) -> Section:
        [answer] = visit.report(replace(dashboard, panels=panels)).dashboards
        cards = [_card_of(visit, *pair) for pair in zip(answer.panels[start:], panels[start:], strict=True)]
        notes = list(left_out_notes(answer.left_out)) if start else []
        return Section(blocks=notes, cards=cards)

    yield lambda: part(first, 0)
    yield lambda: part(dashboard.panels, len(first))


def dashboard_json(visit: Visit, dashboard: Dashboard) -> dict[str, object]:
    return report_json(visit.report(dashboard))
