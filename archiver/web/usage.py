"""The pages of usage, for the pool and for one project or group, and whose usage a visitor sees there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from http import HTTPStatus

from archiver.core.periods import PERIOD_NAMES, Period
from archiver.dashboards.catalogue import dashboard_named
from archiver.dashboards.catalogue import vocabulary as v
from archiver.questions.blocks import Block, Sentence, Table
from archiver.questions.filters import Filter, task_spellings
from archiver.questions.names import first_day_of_usage
from archiver.questions.ownership import are_impersonal, only_jobs_with
from archiver.questions.report.panel import Panel
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.totals import has_more_jobs_than
from archiver.questions.usage.question import UsageAnswer, UsageChoices, check_question
from archiver.questions.usage.selection import NO_KEY
from archiver.questions.usage.table_file import EMAIL, LEADERS
from archiver.questions.usage.tables import TableKey, tables_of
from archiver.questions.usage.wording import ROW_TABLES, usage_blocks, usage_export, usage_json
from archiver.records.privacy import PrivacyRules
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS
from archiver.web.address import Address
from archiver.web.dashboards import QUEUE_TILES
from archiver.web.errors import PageError
from archiver.web.jobs import job_list
from archiver.web.panels import panel_section, panels_of
from archiver.web.sections import Part, Section, WebPage, section_from_blocks
from archiver.web.slips import check_names
from archiver.web.visit import Visit

_PLAIN_KEYS = (*FILTER_FIELDS, *PERIOD_NAMES)
_TILES = (*panels_of("usage", "core-hours", "gpu-hours", "finished-jobs"), *panels_of("efficiency", "cpu-efficiency"))
_CHARTED = {"user": v.USER, "project": v.PROJECT, "group": v.GROUP, "site": v.SITE, "schedd": v.SCHEDD}
_RANKINGS = {
    "": "core hours",
    "gpu_hours": "GPU hours",
    "jobs": "jobs",
    "failed_jobs": "failed jobs",
    "wasted_core_hours": "wasted core hours",
    "wasted_gpu_hours": "wasted GPU hours",
    "wasted_memory_gib_hours": "wasted memory",
}


def usage_page(visit: Visit) -> WebPage:
    typed, visit.address = visit.address, replace(_with_projects_in_filter(visit.address), has_whole_days=True)
    if visit.address.names != typed.names:
        check_names(visit)
    address, job_filter = visit.address, visit.job_filter
    by = [key for given in address.parameters.get("by", ["user"]) for key in given.replace(",", " ").split()]
    where = list(address.parameters.get("where", ()))
    is_whole = address.one("format") in ("csv", "json") and not address.one("limit")
    limit = None if is_whole else address.number("limit", MAX_ROWS, MAX_ROWS)
    finished_only = address.one("finished-only") not in (None, "0", "false")
    choices = UsageChoices(by, address.one("sort"), limit, where, finished_only)

    # An address is nobody else's business, and a public site cannot tell who asks.
    offered = visit.ask(None, _table_keys, with_addresses=not (visit.owner or visit.config.web.public))
    tested = [condition.partition("=")[0].strip() for condition in where]
    in_tables = visit.ask(None, _in_tables, [*by, *tested])
    _check_keys(visit, by, tested, in_tables, offered)
    keys = [in_tables[name].subject if name in in_tables else name for name in (*by, *tested)]

    personal = {key for key in (*job_filter.names, *keys) if key not in PERIOD_NAMES and not are_impersonal([key])}
    # A leader sees who used how much, but neither the members' tasks nor their rows in a table of users.
    is_of_members = personal <= {"project", "user"} and "user" not in job_filter.names and "project" not in tested
    is_for_leader = is_of_members and visit.leads_filter and all(key.subject != "user" for key in in_tables.values())
    owner = visit.owner if personal and not is_for_leader else None
    visit.fit_range(list(dict.fromkeys(keys)), is_for_leader=is_for_leader)
    question = _usage_of_projects if is_for_leader else _usage
    answer = cache(partial(visit.ask, owner, question, visit.job_filter, choices))
    # The tiles are sent before the table is known, and decide the status. So a mistake must show now.
    visit.ask(None, check_question, by)
    if not (set(by).issubset(_PLAIN_KEYS) and (choices.sort or "") in _RANKINGS) or where:
        answer()

    def section() -> Section:
        blocks = list(usage_blocks(answer()) if owner == visit.owner else _of_others(answer()))
        if is_for_leader:
            blocks.insert(
                0, Sentence(f"All members' jobs, because you lead {' and '.join(job_filter.names['project'])}.", "note")
            )
        return section_from_blocks(visit, "", blocks, owner)

    # A panel is shown only where it counts the same jobs as the table.
    has_panels = visit.job_filter.times.since and not (where or finished_only or is_for_leader)
    tiles, charts = (
        [panel for panel in some if has_panels and visit.owner_for(panel) == owner] for some in (_TILES, _charts(by))
    )
    parts: list[Part] = [partial(panel_section, visit, tiles), section, partial(panel_section, visit, charts)]
    table = address.one("table")

    def export() -> Table:
        return usage_export(answer(), table, address.paging(table or ""))

    form_values = {
        "by": by,
        "keys": [*_PLAIN_KEYS, *offered],
        "rankings": _RANKINGS,
        "finished_only": finished_only,
        "months": _months(visit) if address.is_page else {},
    }
    return WebPage(
        "Usage",
        "Who used what?",
        parts,
        lambda: usage_json(answer()),
        export if table in (None, *ROW_TABLES) else None,
        "usage.html",
        form_values,
        owner=owner,
        is_for_leader=is_for_leader,
    )


def account_page(visit: Visit, key: str) -> WebPage:
    """Show one project's or group's usage by member, and then its jobs. Without one name, show the usage of each."""
    is_one = len(visit.address.names.get(key, ())) == 1
    parameters = {"by": ["user" if is_one else key], **visit.address.parameters}
    visit.address = replace(visit.address, parameters=parameters)
    if not visit.address.has_times:
        visit.address = visit.address.with_times(since=first_day_shown(visit.address.zone, visit.now))
    page = usage_page(visit)
    if not is_one or page.is_for_leader:  # a leader sees nothing else of the members
        return page
    queues = (*QUEUE_TILES, *panels_of("user", "tasks"))

    def jobs() -> Section:  # the ledger has the usage of more jobs than a list may cover
        is_too_large = visit.ask(visit.owner, has_more_jobs_than, visit.job_filter, visit.config.web.max_jobs)
        return Section() if is_too_large else job_list(visit)

    return replace(page, parts=[*page.parts, partial(panel_section, visit, queues), jobs])


def first_day_shown(zone: str, now: float) -> str:
    """Return the day from which usage is shown to a visitor who has chosen no period."""
    return Period("day", zone).label(now - dashboard_named("usage").span) or ""


def _charts(by: Sequence[str]) -> list[Panel]:
    column = next((_CHARTED[key] for key in by if key in _CHARTED), v.PROJECT)
    return [v.stack(f"Core hours by {column.label.lower()}", v.USAGE, v.CORE_HOURS, by=column, width=v.FULL)]


def _months(visit: Visit) -> dict[str, str]:
    """Return the names of the months that have usage, newest first, by their labels such as `2026-11`."""
    month, first = Period("month", visit.address.zone), visit.ask(None, first_day_of_usage)
    days = (month.first_day(start) for start, _ in month.split(min(first or visit.now, visit.now), visit.now))
    return {f"{day:%Y-%m}": f"{day:%B %Y}" for day in reversed(list(days))}


def _with_projects_in_filter(address: Address) -> Address:
    """Move `where=project=NAME` to the filter, which decides what a project's leader sees."""
    conditions = {text: tuple(map(str.strip, text.partition("="))) for text in address.parameters.get("where", ())}
    names = {text: name for text, (key, _, name) in conditions.items() if key == "project" and name}
    if NO_KEY in names.values():  # a filter cannot ask for the jobs without a project
        return address
    where = [text for text in conditions if text not in names]
    projects = [*address.parameters.get("project", ()), *names.values()]
    parameters = {**address.parameters, "where": where, "project": projects}
    return replace(address, parameters={name: values for name, values in parameters.items() if values})


def _usage(archive: Archive, job_filter: Filter, choices: UsageChoices) -> UsageAnswer:
    return choices.ask(archive, job_filter)


def _usage_of_projects(archive: Archive, job_filter: Filter, choices: UsageChoices) -> UsageAnswer:
    """Answer for the leader of the filter's projects. No search can find another project's jobs."""
    privacy = PrivacyRules(archive.config.privacy, archive.config.records)
    stored_names = [name for project in job_filter.names["project"] for name in task_spellings(project, privacy)]
    return choices.ask(replace(archive, visible=only_jobs_with("Project", stored_names)), job_filter)


def _table_keys(archive: Archive, *, with_addresses: bool) -> list[str]:
    tables = tables_of(archive)

    def has_addresses(key: TableKey) -> bool:
        cells = (row.cells.get(key.column, "") for row in tables.rows(key.subject))
        return key.column in (EMAIL, LEADERS) or any("@" in cell for cell in cells)

    return [name for name, key in tables.keys.items() if with_addresses or not has_addresses(key)]


def _in_tables(archive: Archive, names: Sequence[str]) -> dict[str, TableKey]:
    return {name: key for name in names if (key := tables_of(archive).key_named(name))}


def _check_keys(
    visit: Visit, by: Sequence[str], tested: Sequence[str], in_tables: dict[str, TableKey], offered: Sequence[str]
) -> None:
    def is_allowed(name: str) -> bool:
        if name in in_tables:
            return in_tables[name].name in offered
        return name in _PLAIN_KEYS or not visit.owner  # the names of attributes are other users' too

    if not all(map(is_allowed, (*by, *tested))):
        remedy = f"Use {', '.join((*_PLAIN_KEYS, *offered))}."
        raise PageError(HTTPStatus.FORBIDDEN, "only operators can use that key", remedy)
    if visit.owner and "user" in tested:
        raise PageError(HTTPStatus.FORBIDDEN, "only operators can pick users", "For your own jobs, use the filter.")


def _of_others(answer: UsageAnswer) -> list[Block]:
    """Word usage that has others' jobs too. It links to no user and no jobs, since those pages are closed."""

    def without_links(table: Table) -> Table:
        columns = [
            replace(column, entity="key" if column.entity == "user" else column.entity, jobs=None)
            for column in table.columns
        ]
        return replace(table, columns=columns)

    return [without_links(block) if isinstance(block, Table) else block for block in usage_blocks(answer)]
