"""The page of one job or cluster."""

from functools import partial
from http import HTTPStatus
from itertools import chain
from typing import Any

from archiver.questions.blocks import Sentence
from archiver.questions.filters import Filter
from archiver.questions.job.question import JobAnswer, JobSearch
from archiver.questions.job.wording import job_sections
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.wording import answer_json
from archiver.store.archive import Archive
from archiver.web.errors import PageError, too_many_rows
from archiver.web.sections import WebPage, section_from_blocks
from archiver.web.visit import Visit


def job_answer(archive: Archive, /, job_filter: Filter, job_id: str | None, limit: int, **options: Any) -> JobAnswer:
    return JobSearch(archive, job_filter, job_id, **options).answer(limit)


def _is_download(visit: Visit) -> bool:
    return visit.address.one("format") in ("csv", "json")


def most_jobs(visit: Visit) -> int:
    """Return how many jobs "all" means. A download asks for one job more, to detect that rows would be cut."""
    return MAX_ROWS + _is_download(visit)


def job_json(answer: JobAnswer) -> dict[str, object]:
    if answer.summary and len(answer.summary.latest) > MAX_ROWS:
        raise too_many_rows()
    return answer_json(answer)


def is_only_failed(visit: Visit) -> bool:
    return visit.address.one("failed") not in (None, "0", "false")


def job_page(visit: Visit, job_id: str) -> WebPage:
    # The filter only chooses among the jobs that a short id may mean. A queued job is tested against it too.
    job_filter = visit.of_own_jobs(Filter(visit.job_filter.names) if job_id.count("#") < 2 else Filter())
    limit = visit.address.number("limit", 10, MAX_ROWS, least=0) if visit.address.one("format") == "json" else 0
    options = {"only_failed": is_only_failed(visit), "names_others": not visit.owner}
    answer = visit.ask_live(visit.owner, job_answer, job_filter, job_id, limit or most_jobs(visit), **options)
    if not (answer.job or answer.summary or answer.choices or answer.queued or answer.unmaterialized):
        if answer.pool_problems:
            problem = f"job {job_id[:200]} is not in the archive, and the pool could not be asked"
            raise PageError(HTTPStatus.SERVICE_UNAVAILABLE, problem, " ".join(answer.pool_problems))
        where = "the archive or the pool's queues" if answer.pool_asked else "the archive, which holds finished jobs"
        remedy = (
            f"No job {'of yours ' * bool(visit.owner)}with that id {'and this filter ' * (job_filter != Filter())}is in"
        )
        raise PageError(HTTPStatus.NOT_FOUND, f"there is no job {job_id[:200]}", f"{remedy} {where}.")
    sections = job_sections(answer, visit.config.index_prefix, only_failed=is_only_failed(visit))
    if answer.choices:
        sections["prompt"] = [Sentence("Several match. Choose one.")]
    title = f"Job {answer.job.job}" if answer.job else f"Jobs with the id {job_id}"
    owner = None if answer.job or job_id.count("#") >= 2 else visit.owner  # a cluster's number may be others' too
    part = partial(section_from_blocks, visit, "", list(chain(*sections.values())), owner)
    return WebPage(title, "", [part], partial(job_json, answer), has_range=False, owner=owner)
