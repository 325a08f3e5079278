"""The pages made of a dashboard: for the whole pool, or all about one site, user, task or schedd."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from archiver.dashboards.catalogue import dashboard_named
from archiver.questions.problems.question import HEADED_DASHBOARDS
from archiver.questions.report.panel import DASHBOARD_OF_FIELD, FILTER_GROUP_FIELDS, Dashboard, Panel, PanelType
from archiver.questions.report.wording import report_json
from archiver.records.kinds import HISTORY_KINDS
from archiver.web.jobs import job_list
from archiver.web.menu import TITLES, absent_pages, panels_of_absent
from archiver.web.panels import panel_parts, panels_of, panels_without
from archiver.web.problems import heading
from archiver.web.sections import Part, WebPage
from archiver.web.visit import Visit
from archiver.web.why import why_section

_FIRST_QUESTIONS = {"site": "Why is this site full, or empty?", "user": "Why jobs wait", "task": "Why jobs wait"}
_QUESTIONS = {
    "site": "What runs at each site, and what waits for it?",
    "user": "Who has jobs in the queues, and how are their jobs ending?",
    "task": "Which tasks are in the queues, and how far along are they?",
    "schedd": dashboard_named("schedds").question,
}
# The panels that compare several names, or that the answer of `why` tells better.
_NOT_FOR_ONE = {
    "user": ("why-jobs-are-held",),
    "site": ("idle-jobs-that-may-run-there",),
    "schedd": ("silent-schedds", "fullest-schedd-of-its-job-limit", "busiest-schedd-duty-cycle"),
}
_LISTS = {"user": panels_of("overview", "users"), "site": panels_of("site", "work-and-demand-by-site")}
QUEUE_TILES = panels_of("user", "running-jobs", "idle-jobs", "held-jobs")


def subject_page(visit: Visit, key: str, without: Collection[str] = ()) -> WebPage:
    """Show all about one name, without the panels that are named. For no name or several, show their dashboard."""
    dashboard = dashboard_named(DASHBOARD_OF_FIELD[FILTER_GROUP_FIELDS[key]])
    if len(visit.address.names.get(key, ())) != 1:
        tiles = [panel for panel in dashboard.panels if panel.type is PanelType.TILE]
        names_first = tuple(dict.fromkeys([*tiles, *_LISTS.get(key, ()), *dashboard.panels]))
        return replace(dashboard_page(visit, dashboard, names_first), title=TITLES[f"/{key}"], question=_QUESTIONS[key])
    panels = panels_without(dashboard, [*without, *_NOT_FOR_ONE.get(key, ())])
    page = dashboard_page(visit, dashboard, (*QUEUE_TILES, *panels) if key == "schedd" else panels)
    figures, rest = page.parts
    why: list[Part] = [partial(why_section, visit, _FIRST_QUESTIONS[key])] if key in _FIRST_QUESTIONS else []
    return replace(page, question="", parts=[figures, *why, rest, partial(job_list, visit)])


def dashboard_page(visit: Visit, dashboard: Dashboard, panels: tuple[Panel, ...] = ()) -> WebPage:
    """Show a dashboard, or other `panels` in its place. Programs always get the dashboard."""
    visit.address = replace(visit.address, span=dashboard.span, has_whole_days=dashboard.reads_ledger)
    if any(panel.rows.kind in HISTORY_KINDS for panel in dashboard.panels):
        visit.fit_range()
    elif dashboard.reads_ledger:
        visit.fit_range(ledger_keys=[])  # the ledger has every key of its panels
    shown = tuple(dict.fromkeys([*dashboard.panels, *panels]))  # any of them can be downloaded
    if visit.address.is_page:
        hidden = panels_of_absent(visit.ask(None, absent_pages))
        shown = tuple(panel for panel in panels or shown if panel.name not in hidden)
    problems = partial(heading, visit, dashboard.name)

    def json() -> dict[str, object]:
        return report_json(replace(visit.report(dashboard), problems={dashboard.name: problems()}))

    headed = problems if dashboard.name in HEADED_DASHBOARDS else None
    return WebPage(dashboard.title, dashboard.question, panel_parts(visit, shown), json, problems=headed)
