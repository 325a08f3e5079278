"""Which page each address shows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

from starlette.responses import Response

from archiver.core.errors import UsageError
from archiver.dashboards.catalogue import dashboard_named
from archiver.web.address import OF_JOB_LISTS, SUBJECTS
from archiver.web.dashboards import dashboard_page, subject_page
from archiver.web.errors import PageError
from archiver.web.job import job_page
from archiver.web.jobs import host_page, jobs_page
from archiver.web.problems import problems_page
from archiver.web.responses import json_response
from archiver.web.search import names_json, narrowing_page, search_page, suggestions
from archiver.web.sections import WebPage
from archiver.web.slips import check_names
from archiver.web.task import task_page
from archiver.web.usage import account_page, usage_page
from archiver.web.visit import Visit
from archiver.web.why import why_page

Show = Callable[..., WebPage | Response | str]  # returns a page, a finished response, or an address to redirect to


def _dashboard(visit: Visit, name: str = "overview") -> WebPage:
    """Show a dashboard. A person gets the page that it is a part of, if there is one."""
    try:
        dashboard = dashboard_named(name)
    except UsageError as error:
        raise PageError(HTTPStatus.NOT_FOUND, error.problem, error.remedy) from None
    is_own_table = visit.address.one("table") in (None, *(panel.name for panel in dashboard.panels))
    is_merged = visit.address.is_page or (visit.address.one("format") == "csv" and not is_own_table)
    if is_merged and (path := _PART_OF.get(dashboard.name)):
        visit.address = replace(visit.address, path=path)
        return _titled(visit, _PAGES[path](visit))
    return dashboard_page(visit, dashboard)


def _titled(visit: Visit, page: WebPage) -> WebPage:
    """Give the page about one name its title, and the links that the site has set for such a name."""
    key = visit.address.form_action[1:]
    if key not in SUBJECTS or len(names := visit.address.names.get(key, ())) != 1:
        return page
    visit.address = visit.address.about(key, names[0])
    templates = dict(visit.config.links).get(key, {})
    links = {label: url.replace("{name}", quote(names[0], safe="")) for label, url in templates.items()}
    return replace(page, title=f"{'Machine' if key == 'host' else key.title()} {names[0]}", question="", links=links)


_PAGES: dict[str, Callable[[Visit], WebPage]] = {
    "/": _dashboard,
    "/problems": problems_page,
    "/jobs": jobs_page,
    "/why": why_page,
    "/usage": usage_page,
    "/task": task_page,
    "/host": host_page,
    **{f"/{key}": partial(subject_page, key=key) for key in ("site", "user", "schedd")},
    **{f"/{key}": partial(account_page, key=key) for key in ("project", "group")},
}
_PART_OF = {"jobs": "/jobs", "idle": "/why", "usage": "/project", "schedds": "/schedd"} | {
    key: f"/{key}" for key in ("site", "user", "task")
}


def _filtered(visit: Visit, show: Callable[..., WebPage], **in_path: str) -> WebPage | str:
    """Show a page that takes the filter."""
    for key in in_path.keys() & SUBJECTS:
        visit.address = visit.address.about(key, in_path.pop(key))
    if visit.address.form_action not in ("/jobs", "/host"):
        visit.address = visit.address.all_but(OF_JOB_LISTS)
    if visit.address.one("q") and visit.address.is_page:
        return narrowing_page(visit)
    check_names(visit)
    return _titled(visit, show(visit, **in_path))


def _no_such_page(_: Visit, **_path: str) -> WebPage:
    raise PageError(HTTPStatus.NOT_FOUND, "there is no such page", "Choose one from the menu.")


_OF_ONE_NAME = {f"/{key}/{{{key}:path}}": _PAGES[f"/{key}"] for key in SUBJECTS}
ROUTES: dict[str, Show] = {
    **{
        path: partial(_filtered, show=show)
        for path, show in {**_PAGES, **_OF_ONE_NAME, "/dashboard/{name}": _dashboard}.items()
    },
    "/job/{job_id:path}": job_page,
    "/search": search_page,
    "/suggest": lambda visit: json_response(names_json(suggestions(visit))),
    "/{path:path}": _no_such_page,
}
