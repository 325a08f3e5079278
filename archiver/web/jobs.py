"""The lists of jobs: finished, running, idle or held, and those of one machine."""

from dataclasses import replace
from functools import partial
from itertools import chain

from archiver.core.errors import UsageError
from archiver.core.times import ALL_TIME, DAY
from archiver.dashboards.catalogue import dashboard_named
from archiver.dashboards.catalogue.vocabulary import ATTEMPTS, HOST
from archiver.output.html.sheets import Card
from archiver.questions.blocks import Block, Sentence
from archiver.questions.formatting import named
from archiver.questions.job.question import JobAnswer
from archiver.questions.job.wording import job_sections
from archiver.questions.meanings import code_meaning
from archiver.questions.measures import Is
from archiver.questions.ownership import are_impersonal
from archiver.questions.queued import STATES, queued_blocks, queued_jobs
from archiver.questions.report.job_counts import LISTED_BY, SORTS
from archiver.questions.report.panel import Panel
from archiver.questions.report.rows import MAX_ROWS, Paging
from archiver.questions.wording import answer_json
from archiver.web.address import PAGE_ROWS
from archiver.web.errors import too_many_rows
from archiver.web.job import is_only_failed, job_answer, job_json, most_jobs
from archiver.web.panels import paged_card, panel_section, panels_of
from archiver.web.problems import heading
from archiver.web.sections import Part, Section, WebPage, section_from_blocks
from archiver.web.visit import Visit

_JOB_LIST, _ERRORS, *_TILES = panels_of(
    "jobs", "newest-jobs", "newest-errors", "finished-jobs", "failure-rate", "core-hours", "median-wait-h"
)
_ATTEMPT_LIST = replace(_JOB_LIST, rows=replace(ATTEMPTS, is_total=False), by=(*_JOB_LIST.by, HOST), help="")
_QUEUED_ROWS = 2000  # that a page reads
_PAGE = Paging(size=PAGE_ROWS)
_OF_A_HOST = panels_of("failures", "failed-runs", "failure-rate", "core-hours-of-failed-runs")
_HOST_CHARTS = (*panels_of("overview", "finished-jobs-by-outcome"), *panels_of("failures", "failed-runs-by-cause"))


def _kinds(visit: Visit) -> list[Is]:
    """Return the conditions that the address puts on a list, besides the filter's."""
    given = visit.address.parameters
    state = visit.address.one("state") or ""
    sorts = {sort: tests[state] for sort, tests in SORTS.items() if state in tests}
    if unknown := set(given.get("only", ())) - sorts.keys():
        raise UsageError(f"--only cannot be {min(unknown)[:100]!r} here", f"Give one of: {', '.join(sorts)}.")
    named_kinds = [Is(field, tuple(given[name])) for name, field in LISTED_BY.items() if name in given]
    return [*named_kinds, *(sorts[sort] for sort in given.get("only", ()))]


def job_list(visit: Visit, paging: Paging = _PAGE) -> Section:
    """List the finished jobs that match, newest first."""
    conditions = [*_kinds(visit), *([Is("JobFailed", (1,))] if is_only_failed(visit) else [])]

    def card(listing: Panel, title: str, name: str) -> Card:
        panel = replace(listing, title=title, given_name=name, rows=listing.rows.only(*conditions))
        return paged_card(visit, panel, visit.address.paging(name) or paging)

    jobs = card(_JOB_LIST, "Finished jobs", "jobs")
    # A cause or a host may be that of earlier runs alone.
    if not jobs.sheet.total and (attempts := card(_ATTEMPT_LIST, "Attempts", "attempts")).sheet.total:
        return Section(cards=[attempts])
    return Section(cards=[jobs])


def _summary(visit: Visit, limit: int = 1) -> JobAnswer:
    options = {"only_failed": is_only_failed(visit), "causes": visit.address.parameters.get("cause", ())}
    return visit.ask(visit.owner, job_answer, visit.job_filter, None, limit, **options)


def _summary_parts(visit: Visit) -> tuple[Part, Part]:
    """Return the summary's warnings, which head the list, and the rest."""

    def blocks(*, warnings: bool) -> list[Block]:
        if not (answer := _summary(visit)).summary and not answer.unmaterialized:
            return []
        sections = job_sections(answer, visit.config.index_prefix, only_failed=is_only_failed(visit))
        sections.pop("latest", None)  # the page has its own list
        every = chain(*sections.values())
        return [block for block in every if (isinstance(block, Sentence) and block.tone == "warning") == warnings]

    def rest() -> Section:
        shown = blocks(warnings=False)
        return section_from_blocks(visit, "How the jobs ended", shown, visit.owner) if shown else Section()

    return lambda: Section(blocks=blocks(warnings=True)), rest


def jobs_page(visit: Visit, span: int = dashboard_named("jobs").span) -> WebPage:
    """List and summarise jobs. A filter on a user or task covers all time by default, as in the command."""
    if state := visit.address.one("state"):
        return _queued_page(visit, state)
    if are_impersonal(visit.address.names):
        visit.address = replace(visit.address, span=span)
    visit.of_own_jobs(visit.job_filter)  # a login that several people have is refused, and not shown an empty list
    visit.fit_range()
    address, only_failed, causes = visit.address, is_only_failed(visit), visit.address.parameters.get("cause", ())
    limit = address.number("limit", 10, MAX_ROWS, least=0) or most_jobs(visit)
    parts: list[Part] = [partial(job_list, visit)]
    if not _kinds(visit):  # otherwise the figures would be of more jobs than the list has
        warnings, summary = _summary_parts(visit)
        has_tiles = visit.job_filter.times.since and not (
            only_failed or (visit.owner and are_impersonal(address.names))
        )
        parts = [partial(panel_section, visit, _TILES if has_tiles else ()), warnings, *parts, summary]
        if visit.job_filter.times.since and set(address.names).issubset(_ERRORS.rows.filters):
            parts.append(partial(panel_section, visit, [replace(_ERRORS, size=5)]))
    meanings = [f"{cause}: {meaning}." for cause in causes if (meaning := code_meaning(named("cause", cause)))]
    title = (
        f"Jobs that ended with {' or '.join(causes)}" if causes else "Failed jobs" if only_failed else "Finished jobs"
    )
    return WebPage(
        title,
        " ".join(meanings),
        parts,
        partial(_json, visit, limit),
        form="jobs.html",
        form_values={"is_failed": only_failed or causes},
        owner=visit.owner,
    )


def _json(visit: Visit, limit: int) -> dict[str, object]:
    """Return the command's JSON, or the list's rows if the list is narrowed in a way that the command lacks."""
    if all(kind.field == "Cause" for kind in _kinds(visit)):
        return job_json(_summary(visit, limit))
    answer = job_list(visit, Paging(size=limit)).cards[0].answer
    if limit > MAX_ROWS and answer.total_rows > MAX_ROWS:
        raise too_many_rows()
    return {"jobs": answer.total_rows, "columns": answer.columns, "rows": answer.rows}


def _queued_page(visit: Visit, state: str) -> WebPage:
    if state not in STATES:
        raise UsageError(f"--state cannot be {state[:100]!r}", f"Give one of: {', '.join(STATES)}.")
    job_filter = replace(visit.job_filter, times=ALL_TIME)
    limit = _QUEUED_ROWS if visit.address.is_page else most_jobs(visit)
    answer = visit.ask(visit.owner, queued_jobs, job_filter, state, _kinds(visit), visit.moment, limit)
    if answer.is_cut and not visit.address.is_page:
        raise too_many_rows()
    section = partial(section_from_blocks, visit, "", list(queued_blocks(answer)), visit.owner)
    json = partial(answer_json, answer)
    return WebPage(f"{state.title()} jobs", "", [section], json, form="jobs.html", has_range=False, owner=visit.owner)


def host_page(visit: Visit) -> WebPage:
    """Show how the runs on one machine have ended, and then its jobs. It opens with a day, as its problems count."""
    page = jobs_page(visit, DAY)
    if len(visit.address.names.get("host", ())) != 1:
        return page
    warnings, summary = _summary_parts(visit)
    figures = partial(panel_section, visit, (*_OF_A_HOST, *_HOST_CHARTS) if visit.job_filter.times.since else ())
    parts: list[Part] = [figures, warnings, summary, partial(job_list, visit)]
    is_list = visit.address.one("format") == "csv" and not visit.address.one("table")
    return replace(
        page, parts=parts[-1:] if is_list else parts, form=None, problems=partial(heading, visit, "overview")
    )
