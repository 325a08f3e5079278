"""What the site sends: a page as HTML, JSON or CSV, an error in the same form, and the static files."""

import contextlib
import gzip
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from itertools import chain
from typing import Any, NamedTuple

import jinja2
import orjson
from markupsafe import escape
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]
from starlette.responses import HTMLResponse, Response, StreamingResponse

from archiver.core.errors import UsageError
from archiver.core.times import ALL_TIME, DAY, iso_time
from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
from archiver.dashboards.palette import Palette
from archiver.output.html.page import JINJA, shipped_text
from archiver.output.html.sheets import Sheet
from archiver.output.spreadsheet import table_csv
from archiver.questions.blocks import Sentence, TableColumn
from archiver.questions.names import Extent, extent_of
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.wording import omission_warnings, with_omissions
from archiver.store.coverage import Omissions, closed_error
from archiver.store.query import FILTER_FIELDS
from archiver.web.address import PAGE_ROWS, RANGES, Address
from archiver.web.errors import PageError, to_page_error, too_many_rows
from archiver.web.problems import banner
from archiver.web.sections import Part, Section, WebPage
from archiver.web.visit import OWN_JOBS_NOTE, Visit

_TEMPLATES = JINJA.overlay(
    loader=jinja2.ChoiceLoader([jinja2.PackageLoader("archiver.web"), jinja2.PackageLoader("archiver.output.html")])
)
_TEMPLATES.filters["exact"] = escape  # a form must send a name back as it is, control characters and all
_SHARED = {
    "DASHBOARDS": DASHBOARDS,
    "FILTER_KEYS": list(FILTER_FIELDS),
    "RANGES": RANGES,
    "USAGE_SPAN": dashboard_named("usage").span,
    "iso_time": iso_time,
}
_OWNER_KEY = "only_jobs_of"  # in JSON and CSV, the visitor to whose jobs the answer is narrowed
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
            return _csv(visit, page)
    raise UsageError("there is no such format", "Give html, json or csv.")


def _json(visit: Visit, page: WebPage) -> Response:
    data: dict[str, Any] = with_omissions(page.json(), visit.omissions)
    if page.owner:
        data |= {_OWNER_KEY: page.owner, "warnings": [OWN_JOBS_NOTE, *data["warnings"]]}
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


def _csv(visit: Visit, page: WebPage) -> Response:
    """Send the page's own CSV, or the table that the address names, or else the page's first table."""
    if page.export:
        table, owner = page.export(), page.owner
    else:
        if not visit.address.one("table"):  # only a table that is named is read in full
            parameters = {**visit.address.parameters, "table": [_sheet(visit, page, None)[0].table.key]}
            visit.address = replace(visit.address, parameters=parameters)
        sheet, owner = _sheet(visit, page, visit.address.one("table"))
        if sheet.total and sheet.total > MAX_ROWS:
            raise too_many_rows()
        table = sheet.table
    name = table.key
    if owner:
        name += "-own-jobs"
        columns, rows = [*table.columns, TableColumn(_OWNER_KEY, _OWNER_KEY)], [[*row, owner] for row in table.rows]
        table = replace(table, columns=columns, rows=rows)
    if visit.omissions.closed:  # a file of rows cannot carry the warning
        raise closed_error(visit.omissions.closed)
    if months := visit.omissions.missing_months:  # the pool may have been idle, so this is no reason to refuse
        name += f"-missing-{months[0]}" + (f"-and-{len(months) - 1}-more" if months[1:] else "")
    name += "-mixed-settings" if visit.omissions.mixes_settings else ""
    name += "-not-migrated" if visit.omissions.older_documents else ""
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(table_csv(table), media_type="text/csv", headers=headers)


def _sheet(visit: Visit, page: WebPage, name: str | None) -> tuple[Sheet, str | None]:
    for part in page.parts:
        for sheet, owner in part().sheets(visit):
            if name in (sheet.table.key, None):
                return sheet, owner
    raise PageError(HTTPStatus.NOT_FOUND, "this page has no such table", "Use the CSV link under a table.")


class StaticFile(NamedTuple):
    content: bytes
    compressed: bytes
    digest: str


@cache
def static_files() -> dict[str, StaticFile]:
    directory = files("archiver.web") / "static"
    texts = {
        "site.css": JINJA.get_template("page.css").render() + (directory / "site.css").read_text(encoding="utf-8"),
        "site.js": shipped_text("page.js") + (directory / "site.js").read_text(encoding="utf-8"),
        "plotly.js": _plotly(),
    }
    contents = {name: text.encode() for name, text in texts.items()}
    return {
        name: StaticFile(content, gzip.compress(content, 6), sha256(content).hexdigest()[:12])
        for name, content in contents.items()
    }


def _plotly() -> str:
    """Return Plotly's script, after empty elements that stop Plotly from adding inline styles, which are forbidden."""
    code = get_plotlyjs()
    ids = ["plotly.js-style-global", *re.findall(r'getElementById\("([0-9a-f]{64})"\)', code)]
    marks = (
        f'document.head.append(make("meta", {{ id: "{element_id}", className: "no-inline-styles" }}));\n'
        for element_id in ids
    )
    return "".join([*marks, code])


def _static_address(name: str) -> str:
    """Return an address with a digest of the file, so that a browser may keep the file for ever."""
    return f"/static/{name}?v={static_files()[name].digest}"


_TEMPLATES.globals["static"] = _static_address
