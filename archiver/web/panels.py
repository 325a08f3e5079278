"""The parts of a page that are made of the catalogue's panels."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import takewhile

from archiver.dashboards.catalogue import dashboard_named
from archiver.output.html.sheets import Card, Sheet
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.panel import Dashboard, Panel, PanelType
from archiver.questions.report.question import rows_of_panel
from archiver.questions.report.rows import Paging
from archiver.questions.report.wording import dashboard_notes, panel_table
from archiver.web.sections import Part, Section
from archiver.web.visit import Visit


def panels_of(dashboard: str, *names: str) -> tuple[Panel, ...]:
    by_name = {panel.name: panel for panel in dashboard_named(dashboard).panels}
    return tuple(by_name[name] for name in names)


def panels_without(dashboard: Dashboard, names: Collection[str]) -> tuple[Panel, ...]:
    return tuple(panel for panel in dashboard.panels if panel.name not in names)


def panel_parts(visit: Visit, panels: Sequence[Panel]) -> tuple[Part, Part]:
    """Return the panels in two parts: the first figures, which are quick, and then the rest."""
    quick = len(list(takewhile(lambda panel: panel.type is PanelType.TILE or panel.whole_range, panels))) or 1
    return partial(panel_section, visit, panels[:quick]), partial(panel_section, visit, panels, quick)


def panel_section(visit: Visit, panels: Sequence[Panel], start: int = 0) -> Section:
    """Return the panels from `start` on, with what the totals of all the panels lack."""
    if not panels:
        return Section()
    [answer] = visit.report(Dashboard("page", "", "", tuple(panels))).dashboards
    cards = [_card_of(visit, *pair) for pair in zip(answer.panels[start:], panels[start:], strict=True)]
    return Section(blocks=dashboard_notes(answer) if start else answer.caveats, cards=cards)


def _card_of(visit: Visit, answer: PanelAnswer, panel: Panel) -> Card:
    """Return the panel's top rows, or the page of all its rows that the address asks for."""
    paging = visit.address.paging(panel.name)
    if paging is None or panel.type is PanelType.TILE:
        return Card.of(answer)
    if panel.over_time:
        return Card(answer, Sheet.page_of(panel_table(answer), paging))
    return paged_card(visit, panel, paging)


def paged_card(visit: Visit, panel: Panel, paging: Paging) -> Card:
    owner = visit.owner_for(panel)
    answer = visit.ask(owner, rows_of_panel, panel, visit.job_filter, paging)
    card = Card.of(visit.labelled(answer, owner))
    card.sheet.table.sums, card.sheet.total, card.sheet.paging = 0, answer.total_rows, paging
    return card
