"""What the site sends: a page as HTML, JSON or CSV, and an error in the same form."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from http import HTTPStatus
from itertools import chain
from typing import Any

import jinja2
import orjson
from markupsafe import escape
from starlette.responses import HTMLResponse, Response, StreamingResponse

from archiver.core.errors import UsageError
from archiver.core.times import ALL_TIME, DAY, iso_time
from archiver.dashboards.palette import Palette
from archiver.output.html.footnotes import Footnotes
from archiver.output.html.natural import natural
from archiver.output.html.page import JINJA
from archiver.output.html.sheets import Sheet
from archiver.questions.blocks import Block, Sentence
from archiver.questions.formatting import joined
from archiver.questions.names import Extent, extent_of
from archiver.questions.report.job_counts import LISTED_BY
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.wording import omission_warnings, with_omissions
from archiver.store.coverage import Omissions
from archiver.store.query import FILTER_FIELDS
from archiver.web.address import ANY_TIME, PAGE_ROWS, RANGES, Address
from archiver.web.downloads import OWNER_KEY, csv_response
from archiver.web.errors import PageError, to_page_error
from archiver.web.menu import absent_pages, menu_of
from archiver.web.problems import banner
from archiver.web.sections import Part, Section, WebPage
from archiver.web.static_files import static_address
from archiver.web.usage import first_day_shown
from archiver.web.visit import OWN_JOBS_NOTE, Visit

_TEMPLATES = JINJA.overlay(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader("archiver.web"), jinja2.PackageLoader("archiver.output.html")])
)
_TEMPLATES.filters["exact"] = escape  # a form must send a name back as it is, control characters and all
_TEMPLATES.globals["static"] = static_address
_SHARED = {"RANGES": RANGES, "ANY_TIME": ANY_TIME, "CHIPS": (*FILTER_FIELDS, *LISTED_BY, "only"), "iso_time": iso_time}
_NOTHING = Sentence("There is nothing to show for this time range and filter.")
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
    data["warnings"] = [*dict.fromkeys(visit.warnings), *data["warnings"]]
    if page.owner:
        data |= {OWNER_KEY: page.owner, "warnings": [OWN_JOBS_NOTE, *data["warnings"]]}
    return json_response(data)


def error_response(error: PageError, visit: Visit | None) -> Response:
    """Send an error. A visitor who was not let in has no `visit`, and sees nothing else of the site."""
    response: Response
    # The job or name may be in an index that was left out.
    omissions = visit.omissions if visit and error.http_status == HTTPStatus.NOT_FOUND else Omissions()
    remedy = joined([error.remedy, *(warning.text for warning in omission_warnings(omissions))], " ")
    if visit and visit.address.one("format") == "json":
        response = json_response({"error": error.problem, "remedy": remedy}, error.http_status)
    else:
        frame = _frame(visit, can_ask=error.http_status < HTTPStatus.INTERNAL_SERVER_ERROR) if visit else {"here": None}
        page = _TEMPLATES.get_template("error.html").render(
            _SHARED, **frame, error=error, remedy=remedy, now=iso_time(time.time()), page=None, times=ALL_TIME
        )
        response = HTMLResponse(page, error.http_status)
    if error.http_status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "10"
    return response


def _frame(visit: Visit, *, can_ask: bool = True) -> dict[str, object]:
    """Return what the menu and the controls need. No failure to read the menu's facts may take a page with it."""
    absent: set[str] = set()
    led_projects: list[str] = []
    if can_ask:
        with contextlib.suppress(PageError):
            absent = visit.ask(None, absent_pages)
            led_projects = visit.led_projects
    menu = menu_of(visit.address, absent, visit.user, led_projects, first_day_shown(visit.address.zone, visit.now))
    return {
        "here": visit.address,
        "user": visit.user,
        "menu": menu,
        "leads_filter": bool(led_projects) and visit.leads_filter,
    }


def _html(visit: Visit, page: WebPage, note: str) -> Response:
    """Stream a page. The first section with content decides the status, and each later one is sent once it is read."""
    extent, times = visit.ask(None, extent_of, visit.now), visit.job_filter.times
    here = replace(visit.address, start=times.since)
    parts, first = iter(page.parts), list[Section]()
    for part in parts:
        first.append(part())
        if (first[-1].blocks or first[-1].cards) and not here.one("table"):  # a table's page or order may be wrong
            break
    last_range = _last_range(here, extent, times.since) if page.has_range else None
    frame = _TEMPLATES.get_template("page.html").render(
        _SHARED,
        **_frame(visit),
        banner=banner(visit),
        heading=page.problems and page.problems(),
        page=page,
        warnings=visit.warnings,
        past=visit.moment,
        note=note,
        extent=extent,
        times=times,
        read_at=iso_time(min(visit.now - visit.config.web.cache, time.time())),
        now=iso_time(time.time()),
        last_range=last_range,
    )
    start, end = frame.split(_SECTIONS)
    template, footnotes = _TEMPLATES.get_template("section.html"), Footnotes()
    shared = {"PAGE_ROWS": PAGE_ROWS, "MAX_ROWS": MAX_ROWS, "palette": Palette(), "footnotes": footnotes}

    def draw(section: Section) -> str:
        said = {text for text in set(map(_caveat_in, section.blocks)) if text and not footnotes.is_new(text)}
        news = (block for block in section.blocks if _caveat_in(block) not in said)
        blocks = [natural(block) if isinstance(block, Sheet) else block for block in news]
        return template.render(shared, here=section.address or here, section=replace(section, blocks=blocks))

    def pieces() -> Iterator[str]:
        opening, warned = start, Omissions()
        has_said = bool(page.problems or last_range or (extent and not extent.newest))
        for section in chain(first, (_section_or_warning(part, here) for part in parts)):
            warnings = Section(blocks=list(omission_warnings(visit.omissions.without(warned))))
            warned.add(visit.omissions)
            yield opening + draw(warnings) + draw(section)
            opening, has_said = "", has_said or not section.is_empty
        yield end if has_said else draw(Section(blocks=[_NOTHING])) + end

    # nginx would otherwise hold the first sections back.
    return StreamingResponse(pieces(), media_type="text/html", headers={"X-Accel-Buffering": "no"})


def _caveat_in(block: Block | Sheet) -> str | None:
    """Return the text that only one section of a page need have. Each section says whose jobs it counts."""
    if isinstance(block, Sentence) and block.tone in ("warning", "note") and block.text != OWN_JOBS_NOTE:
        return block.text
    return None


def _last_range(here: Address, extent: Extent | None, since: int | None) -> str | None:
    """Return the address of the archive's last days, if the page's time range is later."""
    if since is None or extent is None or extent.newest is None or extent.newest >= since:
        return None
    return here.changed(
        month=None, since=iso_time(extent.newest - (here.span or DAY)), until=iso_time(extent.newest + 60)
    )


def _section_or_warning(part: Part, here: Address) -> Section:
    try:
        return part()
    except Exception as error:  # noqa: BLE001 - the page has begun, and would otherwise just break off
        page_error = to_page_error(error, here.path)
        return Section(blocks=[Sentence(f"A part of this page is missing: {page_error}", "warning")])
