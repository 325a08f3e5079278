"""A page's table as a CSV file."""

from dataclasses import replace
from http import HTTPStatus

from starlette.responses import Response

from archiver.core.periods import Period
from archiver.core.times import TimeRange, clock_time
from archiver.output.html.sheets import Sheet
from archiver.output.spreadsheet import spreadsheet_file
from archiver.questions.blocks import TableColumn
from archiver.questions.report.rows import MAX_ROWS
from archiver.store.coverage import closed_error
from archiver.web.errors import PageError, too_many_rows
from archiver.web.sections import WebPage
from archiver.web.visit import Visit

OWNER_KEY = "only_jobs_of"  # in JSON and CSV, the visitor to whose jobs the answer is narrowed


def csv_response(visit: Visit, page: WebPage) -> Response:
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
    since, until = visit.job_filter.times if page.has_range else (None, visit.moment)
    name = table.key + period_in_name(TimeRange(since, until or visit.now), visit.address.zone)
    if owner:
        name += "-own-jobs"
        columns, rows = [*table.columns, TableColumn(OWNER_KEY, OWNER_KEY)], [[*row, owner] for row in table.rows]
        table = replace(table, columns=columns, rows=rows)
    if visit.omissions.closed:  # a file of rows cannot carry the warning
        raise closed_error(visit.omissions.closed)
    if months := visit.omissions.missing_months:  # the pool may have been idle, so this is no reason to refuse
        name += f"-missing-{months[0]}" + (f"-and-{len(months) - 1}-more" if months[1:] else "")
    name += "-mixed-settings" if visit.omissions.mixes_settings else ""
    name += "-not-migrated" if visit.omissions.older_documents else ""
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(spreadsheet_file(table), media_type="text/csv", headers=headers)


def period_in_name(times: TimeRange, zone: str) -> str:
    """Return the time range for a file's name: a month, its first and last day, or else its first and last minute."""
    since, until = times.since, times.until or 0
    day, month = Period("day", zone), Period("month", zone)
    if since and (since, until) == (month.start(since), month.next_start(since)):
        return f"-{month.label(since)}"
    start, end = (clock_time(at or 0, zone).replace(":", "").removesuffix("T0000") for at in (since, until))
    return f"{f'-{start}' if since else ''}-to-{day.label(until - 1) if until == day.start(until) else end}"


def _sheet(visit: Visit, page: WebPage, name: str | None) -> tuple[Sheet, str | None]:
    for part in page.parts:
        for sheet, owner in part().sheets(visit):
            if name in (sheet.table.key, None):
                return sheet, owner
    raise PageError(HTTPStatus.NOT_FOUND, "this page has no such table", "Use the CSV link under a table.")
