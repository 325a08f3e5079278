"""The pages of the commands `job` and `why`."""

from dataclasses import replace
from functools import partial
from itertools import chain

from archiver.core.times import ALL_TIME
from archiver.dashboards.catalogue import dashboard_named
from archiver.dashboards.catalogue.vocabulary import ATTEMPTS, HOST
from archiver.output.html.sheets import Card
from archiver.questions.blocks import Sentence
from archiver.questions.filters import Filter
from archiver.questions.formatting import Phrase, moment, named
from archiver.questions.job.question import JobAnswer
from archiver.questions.job.wording import job_sections
from archiver.questions.meanings import code_meaning
from archiver.questions.measures import Is
from archiver.questions.names import require_known_names
from archiver.questions.ownership import are_impersonal
from archiver.questions.report.panel import Panel, PanelType
from archiver.questions.report.rows import MAX_ROWS, Paging
from archiver.questions.why.question import WhyAnswer, why_waiting
from archiver.questions.why.wording import why_sections
from archiver.questions.wording import answer_json
from archiver.web.address import PAGE_ROWS
from archiver.web.job import is_only_failed, job_answer, job_json, most_jobs
from archiver.web.problems import heading
from archiver.web.sections import Part, Section, WebPage, paged_card, section_from_blocks
from archiver.web.visit import Visit

_FINDER = dashboard_named("jobs")
_JOB_LIST = next(each for each in _FINDER.panels if each.type is PanelType.LIST and each.rows.kind == "jobs")
_ATTEMPT_LIST = replace(_JOB_LIST, rows=replace(ATTEMPTS, is_total=False), by=(*_JOB_LIST.by, HOST))
_WHY_KEYS = ("user", "task", "site")


def job_list(visit: Visit) -> Section:
    """List the jobs that match, newest first."""
    conditions = [Is("JobFailed", (1,))] if is_only_failed(visit) else []
    if causes := visit.address.parameters.get("cause"):
        conditions.append(Is("Cause", tuple(causes)))

    def card(listing: Panel, title: str) -> Card:
        panel = replace(listing, title=title, rows=listing.rows.only(*conditions), help="")
        return paged_card(visit, panel, visit.address.paging(panel.name) or Paging(size=PAGE_ROWS))

    jobs = card(_JOB_LIST, "Jobs")
    # A cause or a host may be that of earlier runs alone.
    if not jobs.sheet.total and (attempts := card(_ATTEMPT_LIST, "Attempts")).sheet.total:
        return Section(cards=[attempts])
    return Section(cards=[jobs])


def jobs_page(visit: Visit) -> WebPage:
    """List and summarise jobs. A filter on a user or task covers all time by default, as in the command."""
    if are_impersonal(visit.address.names):
        visit.address = replace(visit.address, span=_FINDER.span)
    job_filter, only_failed, causes = visit.job_filter, is_only_failed(visit), visit.address.parameters.get("cause", ())
    visit.of_own_jobs(job_filter)  # a login that several people have is refused, and not shown an empty list
    visit.check_size(job_filter)
    limit = visit.address.number("limit", 10, MAX_ROWS, least=0) or most_jobs(visit)

    def answer() -> JobAnswer:
        return visit.ask(visit.owner, job_answer, job_filter, None, limit, only_failed=only_failed, causes=causes)

    def summary() -> Section:
        jobs = answer()
        if causes and not jobs.summary:
            return Section()
        sections = job_sections(jobs, visit.config.index_prefix, only_failed=only_failed)
        sections.pop("latest", None)  # the page has its own list
        title = "All these jobs, whatever their cause" if causes else "How the jobs ended"
        return section_from_blocks(visit, title, chain(*sections.values()), visit.owner)

    meanings = [f"{cause}: {meaning}." for cause in causes if (meaning := code_meaning(named("cause", cause)))]
    title = f"Jobs that ended with {' or '.join(causes)}" if causes else "Failed jobs" if only_failed else "Jobs"
    question = " ".join(meanings) or _FINDER.question
    parts: list[Part] = [partial(job_list, visit), summary]
    return WebPage(title, question, parts, lambda: job_json(answer()), form="jobs.html", owner=visit.owner)


def host_page(visit: Visit, name: str | None = None) -> WebPage:
    """Show how the runs on one machine have ended, and then its jobs."""
    visit.address = visit.address.about("host", name)
    page, names = jobs_page(visit), visit.address.names.get("host", ())
    if len(names) != 1:
        return page
    visit.ask(None, require_known_names, Filter({"host": names}), visit.now)
    problems = partial(heading, visit, "overview")
    return replace(page, title=f"Machine {names[0]}", question="", parts=page.parts[::-1], problems=problems)


def _why(visit: Visit) -> tuple[WhyAnswer, bool]:
    """Return the answer, and whether the answer is about now and not about the end of an earlier time range."""
    job_filter, address = replace(visit.job_filter.only(_WHY_KEYS), times=ALL_TIME), visit.address
    at = address.time("at" if address.one("at") else "until", visit.now)
    at = at if at is not None and at < visit.now else None
    if len(job_filter.names.get("site", ())) > 1:
        job_filter = job_filter.only(["user", "task"])
    if visit.owner and "user" in job_filter.names:
        # Only everyone's figures show that a priority is low. The answer leaves out the other users' names.
        return visit.ask_live(None, why_waiting, job_filter, at, names_others=False), at is None
    return visit.ask_live(visit.owner, why_waiting, job_filter, at, names_others=not visit.owner), at is None


def why_section(visit: Visit, title: str) -> Section:
    answer, is_now = _why(visit)
    sections = why_sections(answer, visit.config.index_prefix, is_now=is_now)
    if answer.snapshot and not answer.queue and not answer.caveats:
        taken = moment(answer.snapshot.time)
        sections["headline"] = [Sentence(Phrase("No job that matches was in the queues at ", taken, "."))]
    blocks, names = list(chain(*sections.values())), visit.address.names
    if unused := [key for key in names if key not in _WHY_KEYS or (key == "site" and len(names[key]) > 1)]:
        blocks.append(Sentence(f"This answer is not filtered by {' or '.join(unused)}.", "note"))
    return section_from_blocks(
        visit, title, blocks, _why_owner(visit), "The jobs that are counted here are only your own."
    )


def _why_owner(visit: Visit) -> str | None:
    return None if "user" in visit.address.names else visit.owner


def why_page(visit: Visit) -> WebPage:
    is_whole_pool = not (visit.address.names or visit.owner)
    question = "This is the whole pool. Filter by user, task or site to see less." if is_whole_pool else ""
    parts = [partial(why_section, visit, "")]
    title, owner = "Why are jobs waiting?", _why_owner(visit)
    return WebPage(title, question, parts, lambda: answer_json(_why(visit)[0]), has_range=False, owner=owner)
