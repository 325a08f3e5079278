"""What the site sends: a page as HTML, JSON or CSV, and an error in the same form."""

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from itertools import chain
from typing import Any

import jinja2
import orjson
from markupsafe import escape
from starlette.responses import HTMLResponse, Response, StreamingResponse

from archiver.core.errors import UsageError
from archiver.core.times import ALL_TIME, DAY, iso_time
from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
from archiver.dashboards.palette import Palette
from archiver.output.html.page import JINJA
from archiver.questions.blocks import Sentence
from archiver.questions.names import Extent, extent_of
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.wording import omission_warnings, with_omissions
from archiver.store.coverage import Omissions
from archiver.store.query import FILTER_FIELDS
from archiver.web.address import PAGE_ROWS, RANGES, Address
from archiver.web.downloads import OWNER_KEY, csv_response
from archiver.web.errors import PageError, to_page_error
from archiver.web.problems import banner
from archiver.web.sections import Part, Section, WebPage
from archiver.web.static_files import static_address
from archiver.web.visit import OWN_JOBS_NOTE, Visit

_TEMPLATES = JINJA.overlay(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader("archiver.web"), jinja2.PackageLoader("archiver.output.html")])
)
_TEMPLATES.filters["exact"] = escape  # a form must send a name back as it is, control characters and all
_TEMPLATES.globals["static"] = static_address
_SHARED = {
    "DASHBOARDS": DASHBOARDS,
    "FILTER_KEYS": list(FILTER_FIELDS),
    "RANGES": RANGES,
    "USAGE_SPAN": dashboard_named("usage").span,
    "iso_time": iso_time,
}
_SECTIONS = "<!--sections-->"


def json_response(data: object, status: int = HTTPStatus.OK) -> Response:
    return Response(orjson.dumps(data, default=str), status, media_type="application/json")


def page_response(visit: Visit, page: WebPage, note: str) -> Response:
    match visit.address.one("format") or "html":
        case "html":
            return _html(visit, page, note)
        case "json":
            return _json(visit, page)
        case "csv":
            return csv_response(visit, page)
    raise UsageError("there is no such format", "Give html, json or csv.")


def _json(visit: Visit, page: WebPage) -> Response:
    data: dict[str, Any] = with_omissions(page.json(), visit.omissions)
    if page.owner:
        data |= {OWNER_KEY: page.owner, "warnings": [OWN_JOBS_NOTE, *data["warnings"]]}
    return json_response(data)


def error_response(error: PageError, address: Address | None, user: str | None = None) -> Response:
    """Send an error. A visitor who was not let in has no `address`, and sees nothing else of the site."""
    response: Response
    if address and address.one("format") == "json":
        response = json_response({"error": error.problem, "remedy": error.remedy}, error.http_status)
    else:
        page = _TEMPLATES.get_template("error.html").render(
            _SHARED,
            error=error,
            here=address,
            user=user,
            times=ALL_TIME,
            now=iso_time(time.time()),
            range_end=time.time(),
        )
        response = HTMLResponse(page, error.http_status)
    if error.http_status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "10"
    return response


def _html(visit: Visit, page: WebPage, note: str) -> Response:
    """Stream a page. The first section decides the status, and each later section is sent once it is read."""
    here, extent, times = visit.address, visit.ask(None, extent_of, visit.now), visit.job_filter.times
    first = page.parts[0]()
    led_projects: list[str] = []
    with contextlib.suppress(PageError):  # a broken table is logged, and must not take the other pages with it
        led_projects = visit.led_projects
    frame = _TEMPLATES.get_template("page.html").render(
        _SHARED,
        banner=banner(visit),
        heading=page.problems and page.problems(),
        page=page,
        here=here,
        user=visit.user,
        led_projects=led_projects,
        leads_filter=bool(led_projects) and visit.leads_filter,
        note=note,
        extent=extent,
        times=times,
        read_at=iso_time(min(visit.now - visit.config.web.cache, time.time())),
        now=iso_time(time.time()),
        range_end=visit.now,
        last_range=_last_range(here, extent, times.since),
    )
    start, end = frame.split(_SECTIONS)
    template, palette = _TEMPLATES.get_template("section.html"), Palette()

    def pieces() -> Iterator[str]:
        opening, warned = start, Omissions()
        draw = partial(template.render, {"PAGE_ROWS": PAGE_ROWS, "MAX_ROWS": MAX_ROWS}, here=here, palette=palette)
        for section in chain([first], (_section_or_warning(part, here) for part in page.parts[1:])):
            warnings = Section(blocks=list(omission_warnings(visit.omissions.without(warned))))
            warned.add(visit.omissions)
            yield opening + draw(section=warnings) + draw(section=section)
            opening = ""
        yield end

    # nginx would otherwise hold the first sections back.
    return StreamingResponse(pieces(), media_type="text/html", headers={"X-Accel-Buffering": "no"})


def _last_range(here: Address, extent: Extent | None, since: int | None) -> str | None:
    """Return the address of the archive's last days, if the page's time range is later."""
    if since is None or extent is None or extent.newest is None or extent.newest >= since:
        return None
    return here.changed(since=iso_time(extent.newest - (here.span or DAY)), until=iso_time(extent.newest + 60))


def _section_or_warning(part: Part, here: Address) -> Section:
    try:
        return part()
    except Exception as error:  # noqa: BLE001 - the page has begun, and would otherwise just break off
        page_error = to_page_error(error, here.path)
        return Section(blocks=[Sentence(f"A part of this page is missing: {page_error}", "warning")])
