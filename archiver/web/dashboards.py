"""The pages made of panels: any dashboard, and all about one site, user, task or schedd."""

from dataclasses import replace
from functools import partial
from http import HTTPStatus

from archiver.core.errors import UsageError
from archiver.dashboards.catalogue import dashboard_named
from archiver.questions.names import is_known, names_like
from archiver.questions.ownership import are_impersonal
from archiver.questions.report.panel import DASHBOARD_OF_FIELD, FILTER_GROUP_FIELDS, Dashboard
from archiver.web.answers import job_list, why_section
from archiver.web.errors import PageError
from archiver.web.sections import Part, WebPage, dashboard_json, dashboard_parts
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
    """All about one name. The filter's form gives it as a parameter, and may give none or several."""
    address = visit.address
    if name is not None:
        visit.address = replace(address, parameters={**address.parameters, key: [name]}, subject=key)
    dashboard = dashboard_named(DASHBOARD_OF_FIELD[FILTER_GROUP_FIELDS[key]])
    names = visit.wanted.names.get(key, ())
    if len(names) != 1:
        return _page_of(visit, dashboard)
    if (key, names[0]) != ("user", visit.user):  # visitors have their own page even without jobs
        _check_known(visit, key, names[0])
    page = _page_of(visit, dashboard)
    first = [partial(why_section, visit, _FIRST_QUESTIONS[key])] if key in _FIRST_QUESTIONS else []
    parts: list[Part] = [*first, *page.parts, partial(job_list, visit)]
    return replace(page, title=f"{key.title()} {names[0]}", question="", parts=parts)


def _page_of(visit: Visit, dashboard: Dashboard) -> WebPage:
    visit.address = replace(visit.address, span=dashboard.span)
    parts = list(dashboard_parts(visit, dashboard))
    question = dashboard.question if visit.address.names else dashboard.description
    return WebPage(dashboard.title, question, parts, partial(dashboard_json, visit, dashboard))


def _check_known(visit: Visit, key: str, name: str) -> None:
    """Another user's task is as unknown as one that does not exist."""
    owner = None if are_impersonal([key]) else visit.owner
    if not visit.ask_as(owner, is_known, key, name):
        near = visit.ask_as(owner, names_like, [key], name, 1, visit.now)
        remedy = (
            f"Did you mean {near[0].name}?" if near else "Names must be exact. The search box finds any part of one."
        )
        raise PageError(HTTPStatus.NOT_FOUND, f"the archive knows no {key} {name[:200]!r}", remedy)
