"""The pages made of panels: any dashboard, and all about one site, user, task or schedd."""

from dataclasses import replace
from functools import partial
from http import HTTPStatus
from itertools import takewhile
from urllib.parse import quote

from archiver.core.errors import UsageError
from archiver.dashboards.catalogue import dashboard_named
from archiver.output.html.sheets import Card, Sheet
from archiver.questions.filters import Filter
from archiver.questions.names import require_known_names
from archiver.questions.ownership import are_impersonal
from archiver.questions.problems.question import HEADED_DASHBOARDS
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.panel import DASHBOARD_OF_FIELD, FILTER_GROUP_FIELDS, Dashboard, Panel, PanelType
from archiver.questions.report.wording import dashboard_notes, panel_table, report_json
from archiver.records.kinds import HISTORY_KINDS
from archiver.web.answers import job_list, why_section
from archiver.web.errors import PageError
from archiver.web.problems import heading
from archiver.web.sections import Part, Section, WebPage, paged_card
from archiver.web.visit import Visit

_FIRST_QUESTIONS = {
    "site": "Why is this site full, or empty?",
    "user": "Why are my jobs idle?",
    "task": "What is this task waiting for?",
}


def dashboard_page(visit: Visit, name: str = "overview") -> WebPage:
    try:
        dashboard = dashboard_named(name)
    except UsageError as error:
        raise PageError(HTTPStatus.NOT_FOUND, error.problem, error.remedy) from None
    page = _page_of(visit, dashboard)
    if dashboard.name == "idle":
        page.parts = [partial(why_section, visit, "The reasons"), *page.parts]
    return page


def subject_page(visit: Visit, key: str, name: str | None = None) -> WebPage:
    """Show all about one name. The filter's form sends names as parameters, and may send none or several."""
    visit.address = visit.address.about(key, name)
    dashboard = dashboard_named(DASHBOARD_OF_FIELD[FILTER_GROUP_FIELDS[key]])
    names = visit.job_filter.names.get(key, ())
    if len(names) != 1:
        return _page_of(visit, dashboard)
    if (key, names[0]) != ("user", visit.user):  # visitors have their own page even without jobs
        # Another user's task gets the same error as a task that does not exist.
        visit.ask(None if are_impersonal([key]) else visit.owner, require_known_names, Filter({key: names}), visit.now)
    page = _page_of(visit, dashboard)
    figures, rest = page.parts
    subtasks = visit.address.names.get("subtask", ())
    has_why = key in _FIRST_QUESTIONS and not subtasks  # `why` answers only for whole tasks
    why: list[Part] = [partial(why_section, visit, _FIRST_QUESTIONS[key])] if has_why else []
    first, *others = [figures, *why] if key == "site" else [*why, figures]
    templates = dict(visit.config.links).get(key, {})
    links = {label: url.replace("{name}", quote(names[0], safe="")) for label, url in templates.items()}
    parts: list[Part] = [lambda: replace(first(), links=links), *others, rest, partial(job_list, visit)]
    title = ", subtask ".join([f"{key.title()} {names[0]}", *subtasks])
    return replace(page, title=title, question="", parts=parts)


def _page_of(visit: Visit, dashboard: Dashboard) -> WebPage:
    """Return a dashboard in two parts: the first figures, which are quick, and then the rest."""
    visit.address = replace(visit.address, span=dashboard.span, has_whole_days=dashboard.reads_ledger)
    if any(panel.rows.kind in HISTORY_KINDS for panel in dashboard.panels):
        visit.check_size(visit.job_filter)
    elif dashboard.reads_ledger:
        visit.check_size(visit.job_filter, ledger_keys=[])  # the ledger has every key of its panels
    quick = takewhile(lambda panel: panel.type is PanelType.TILE or panel.whole_range, dashboard.panels)
    first = tuple(quick) or dashboard.panels[:1]

    def part(panels: tuple[Panel, ...], start: int) -> Section:
        [answer] = visit.report(replace(dashboard, panels=panels)).dashboards
        cards = [_card_of(visit, *pair) for pair in zip(answer.panels[start:], panels[start:], strict=True)]
        said = {caveat.text for shown in answer.panels[:start] for caveat in shown.caveats}
        notes = [note for note in dashboard_notes(answer) if note.text not in said] if start else answer.caveats
        return Section(blocks=notes, cards=cards)

    question = dashboard.question if visit.address.names else dashboard.description
    parts = [partial(part, first, 0), partial(part, dashboard.panels, len(first))]
    problems = partial(heading, visit, dashboard.name)

    def json() -> dict[str, object]:
        return report_json(replace(visit.report(dashboard), problems={dashboard.name: problems()}))

    return WebPage(
        dashboard.title, question, parts, json, problems=problems if dashboard.name in HEADED_DASHBOARDS else None
    )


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
