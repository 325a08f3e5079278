"""The pages of the commands `job`, `why` and `usage`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from itertools import chain

from archiver.dashboards.catalogue import dashboard_named
from archiver.dashboards.catalogue.vocabulary import ATTEMPTS
from archiver.output.html.sheets import Card
from archiver.questions.blocks import Block, Sentence
from archiver.questions.filters import Filter
from archiver.questions.formatting import Phrase, moment, named
from archiver.questions.grouping import PERIODS
from archiver.questions.job.question import JobAnswer, JobSearch
from archiver.questions.job.wording import job_sections
from archiver.questions.meanings import code_meaning
from archiver.questions.measures import Is
from archiver.questions.ownership import are_impersonal
from archiver.questions.report.panel import PanelSource, PanelType
from archiver.questions.report.rows import MAX_ROWS, Paging
from archiver.questions.usage.question import usage_of
from archiver.questions.usage.wording import usage_blocks, usage_export, usage_json
from archiver.questions.why.question import WhyAnswer, why_waiting
from archiver.questions.why.wording import why_sections
from archiver.questions.wording import answer_json
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS
from archiver.web.address import PAGE_ROWS
from archiver.web.errors import PageError, too_many_rows
from archiver.web.sections import Part, Section, WebPage, paged_card, section_from_blocks
from archiver.web.visit import OWN_JOBS_NOTE, Visit

USAGE_KEYS = (*FILTER_FIELDS, "day", "month")
_FINDER = dashboard_named("jobs")
_JOB_LIST = next(each for each in _FINDER.panels if each.type is PanelType.LIST and each.rows.kind == "jobs")
_ALL_ATTEMPTS = replace(ATTEMPTS, is_total=False)
_WHY_KEYS = ("user", "task", "site")


def _job_answer(
    archive: Archive,
    wanted: Filter,
    job_id: str | None,
    limit: int,
    *,
    only_failed: bool = False,
    causes: Sequence[str] = (),
    names_others: bool = True,
) -> JobAnswer:
    search = JobSearch(archive, wanted, job_id, only_failed=only_failed, causes=causes, names_others=names_others)
    return search.answer(limit)


def _is_download(visit: Visit) -> bool:
    return visit.address.one("format") in ("csv", "json")


def _most_jobs(visit: Visit) -> int:
    """How many jobs to list for "all". A download asks for one more, which shows that it would not have them all."""
    return MAX_ROWS + _is_download(visit)


def _job_json(answer: JobAnswer) -> dict[str, object]:
    if answer.summary and len(answer.summary.latest) > MAX_ROWS:
        raise too_many_rows()
    return answer_json(answer)


def _only_failed(visit: Visit) -> bool:
    return visit.address.one("failed") not in (None, "0", "false")


def job_list(visit: Visit) -> Section:
    """The jobs that match, newest first."""
    conditions = [Is("JobFailed", (1,))] if _only_failed(visit) else []
    if causes := visit.address.parameters.get("cause"):
        conditions.append(Is("Cause", tuple(causes)))

    def card(title: str, rows: PanelSource) -> Card:
        panel = replace(_JOB_LIST, title=title, rows=rows.only(*conditions), help="")
        return paged_card(visit, panel, visit.address.paging(panel.name) or Paging(size=PAGE_ROWS))

    jobs = card("Jobs", _JOB_LIST.rows)
    # An eviction or a hold ends an attempt, and not its job.
    if causes and not jobs.sheet.total and (attempts := card("Attempts", _ALL_ATTEMPTS)).sheet.total:
        return Section(cards=[attempts])
    return Section(cards=[jobs])


def jobs_page(visit: Visit) -> WebPage:
    """As the command does, it covers all time for a filter that narrows the jobs down to someone's."""
    if are_impersonal(visit.address.names):
        visit.address = replace(visit.address, span=_FINDER.span)
    wanted, only_failed, causes = visit.wanted, _only_failed(visit), visit.address.parameters.get("cause", ())
    visit.check_size(wanted)
    limit = visit.address.number("limit", 10, MAX_ROWS, least=0) or _most_jobs(visit)

    def answer() -> JobAnswer:
        return visit.ask(_job_answer, wanted, None, limit, only_failed=only_failed, causes=causes)

    def summary() -> Section:
        found = answer()
        if causes and not found.summary:
            return Section()
        sections = job_sections(found, visit.config.index_prefix, only_failed=only_failed)
        sections.pop("latest", None)  # the page has its own list
        title = "All these jobs, whatever their cause" if causes else "How they ended"
        return section_from_blocks(visit, title, chain(_own_note(visit.owner), *sections.values()))

    meanings = [f"{cause}: {meaning}." for cause in causes if (meaning := code_meaning(named("cause", cause)))]
    title = f"Jobs that ended with {' or '.join(causes)}" if causes else "Failed jobs" if only_failed else "Jobs"
    question = " ".join(meanings) or _FINDER.question
    parts: list[Part] = [partial(job_list, visit), summary]
    return WebPage(title, question, parts, lambda: _job_json(answer()), form="jobs.html")


def job_page(visit: Visit, job_id: str) -> WebPage:
    # The filter only chooses among the jobs that a short id may mean. A queued job is tested against it too.
    wanted = Filter(visit.wanted.names) if job_id.count("#") < 2 else Filter()
    if visit.owner:
        wanted = replace(wanted, names={**wanted.names, "user": [visit.owner]})
    limit = visit.address.number("limit", 10, MAX_ROWS, least=0) if visit.address.one("format") == "json" else 0
    found = visit.ask_live(
        visit.owner,
        _job_answer,
        wanted,
        job_id,
        limit or _most_jobs(visit),
        only_failed=_only_failed(visit),
        names_others=not visit.owner,
    )
    if not (found.job or found.summary or found.choices or found.queued):
        if found.pool_problems:
            problem = f"job {job_id[:200]} is not in the archive, and the pool could not be asked"
            raise PageError(HTTPStatus.SERVICE_UNAVAILABLE, problem, " ".join(found.pool_problems))
        where = "the archive or the pool's queues" if found.pool_asked else "the archive, which holds finished jobs"
        remedy = (
            f"No job {'of yours ' * bool(visit.owner)}with that id {'and this filter ' * (wanted != Filter())}is in"
        )
        raise PageError(HTTPStatus.NOT_FOUND, f"there is no job {job_id[:200]}", f"{remedy} {where}.")
    sections = job_sections(found, visit.config.index_prefix, only_failed=_only_failed(visit))
    if found.choices:
        sections["prompt"] = [Sentence("Several match. Choose one.")]
    title = f"Job {found.job.job}" if found.job else f"Jobs with the id {job_id}"
    part = partial(section_from_blocks, visit, "", list(chain(*sections.values())))
    return WebPage(title, "", [part], partial(_job_json, found), has_range=False)


def _why(visit: Visit) -> tuple[WhyAnswer, bool]:
    """The answer, and whether it is about now and not about the end of an earlier time range."""
    wanted, address = Filter(visit.wanted.only(_WHY_KEYS).names), visit.address
    at = address.time("at" if address.one("at") else "until", visit.now)
    at = at if at is not None and at < visit.now else None
    if len(wanted.names.get("site", ())) > 1:
        wanted = wanted.only(["user", "task"])
    if visit.owner and "user" in wanted.names:
        # It takes everyone's figures to see that a priority is low, and the answer itself leaves their names out.
        return visit.ask_live(None, why_waiting, wanted, at, names_others=False), at is None
    return visit.ask_live(visit.owner, why_waiting, wanted, at, names_others=not visit.owner), at is None


def why_section(visit: Visit, title: str) -> Section:
    answer, is_now = _why(visit)
    sections = why_sections(answer, visit.config.index_prefix, is_now=is_now, has_pool=bool(visit.config.pool))
    if answer.snapshot and not answer.queue and not answer.caveats:
        taken = moment(answer.snapshot.time)
        sections["headline"] = [Sentence(Phrase("No job that matches was in the queues at ", taken, "."))]
    blocks, names = list(chain(*sections.values())), visit.address.names
    if unused := [key for key in names if key not in _WHY_KEYS or (key == "site" and len(names[key]) > 1)]:
        blocks.append(Sentence(f"This answer is not filtered by {' or '.join(unused)}.", "note"))
    if visit.owner and "user" not in names:
        blocks.insert(0, Sentence("The jobs that are counted here are only your own.", "note"))
    return section_from_blocks(visit, title, blocks)


def why_page(visit: Visit) -> WebPage:
    is_whole_pool = not (visit.address.names or visit.owner)
    question = "This is the whole pool. Filter by user, task or site to see less." if is_whole_pool else ""
    parts = [partial(why_section, visit, "")]
    return WebPage("Why are jobs waiting?", question, parts, lambda: answer_json(_why(visit)[0]), has_range=False)


def usage_page(visit: Visit) -> WebPage:
    address, wanted = visit.address, visit.wanted
    if month := address.one("month"):
        wanted = wanted.in_month(month)
        visit.address = replace(address, period=wanted.times)
    keys = [key for given in address.parameters.get("by", ["user"]) for key in given.replace(",", " ").split()]
    if visit.owner and not set(keys).issubset(USAGE_KEYS):  # the names of attributes are other users' too
        raise PageError(HTTPStatus.FORBIDDEN, "only operators can use that key", f"Use {', '.join(USAGE_KEYS)}.")
    is_total = are_impersonal([*wanted.names, *(key for key in keys if key not in PERIODS)])
    owner = None if is_total else visit.owner
    visit.check_size(wanted)
    limit = None if _is_download(visit) and not address.one("limit") else address.number("limit", MAX_ROWS, MAX_ROWS)
    answer = visit.ask_as(owner, usage_of, wanted, keys, address.one("sort"), limit)
    parts = [lambda: section_from_blocks(visit, "", [*_own_note(owner), *usage_blocks(answer)])]
    json, export = partial(usage_json, answer), partial(usage_export, answer)
    return WebPage("Usage", "Who used what?", parts, json, export, form="usage.html")


def _own_note(owner: str | None) -> list[Block]:
    return [Sentence(OWN_JOBS_NOTE, "note")] if owner else []
