"""The page of one job or cluster."""

import time
from functools import partial
from http import HTTPStatus
from itertools import chain
from typing import Any

from archiver.questions.filters import Filter
from archiver.questions.formatting import joined
from archiver.questions.job.question import JobAnswer, JobSearch
from archiver.questions.job.verdict import cluster_verdict
from archiver.questions.job.wording import job_sections
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.wording import answer_json
from archiver.store.archive import Archive
from archiver.web.errors import PageError, too_many_rows
from archiver.web.sections import WebPage, section_from_blocks
from archiver.web.visit import Visit

_FRESH_SECONDS = 10


def job_answer(archive: Archive, /, job_filter: Filter, job_id: str | None, limit: int, **options: Any) -> JobAnswer:
    return JobSearch(archive, job_filter, job_id, **options).answer(limit)


def most_jobs(visit: Visit) -> int:
    """Return how many jobs "all" means. A download asks for one job more, to detect that rows would be cut."""
    return MAX_ROWS + (not visit.address.is_page)


def job_json(answer: JobAnswer) -> dict[str, object]:
    if answer.summary and len(answer.summary.latest) > MAX_ROWS:
        raise too_many_rows()
    return answer_json(answer)


def is_only_failed(visit: Visit) -> bool:
    return visit.address.one("failed") not in (None, "0", "false")


def _timed_answer(archive: Archive, /, _turn: int, *arguments: Any, **options: Any) -> tuple[float, JobAnswer]:
    """Return when the question was answered, and the answer. `_turn` only sets it apart in the site's cache."""
    answer = job_answer(archive, *arguments, **options)
    return time.time(), answer


def _ask(visit: Visit, job_id: str, job_filter: Filter) -> JobAnswer:
    """Ask about the id. Whatever `web.cache` says, only an archived job's story is used for longer than a moment."""
    limit = visit.address.number("limit", 10, MAX_ROWS, least=0) if visit.address.one("format") == "json" else 0
    arguments = job_filter, job_id, limit or most_jobs(visit)
    options = {"only_failed": is_only_failed(visit), "names_others": not visit.owner}
    answered, answer = visit.ask_live(visit.owner, _timed_answer, 0, *arguments, **options)
    is_final = answer.job and answer.job.end and not (answer.queue or answer.just_ended)
    if is_final or time.time() - answered < _FRESH_SECONDS:
        return answer
    return visit.ask_live(visit.owner, _timed_answer, int(time.time() / _FRESH_SECONDS), *arguments, **options)[1]


def _is_found(answer: JobAnswer) -> bool:
    return bool(answer.job or answer.summary or answer.choices or answer.queued or answer.unmaterialized)


def _not_found(visit: Visit, job_id: str, answer: JobAnswer) -> PageError:
    if answer.pool_problems:
        problem = f"job {job_id[:200]} is not in the archive, and the pool could not be asked"
        return PageError(HTTPStatus.SERVICE_UNAVAILABLE, problem, joined(answer.pool_problems, " "))
    which = f"No {'failed ' * is_only_failed(visit)}job {'of yours ' * bool(visit.owner)}with that id"
    which += f"{' and filter' * bool(visit.address.names)} is in the archive"
    if answer.pool_asked:
        remedy = f"{which} or the pool's queues. Check the id, or try again in a minute if the job has just ended."
    else:
        remedy = f"{which}. A job that waits or has just ended may not be known here until its record has arrived."
    return PageError(HTTPStatus.NOT_FOUND, f"there is no job {job_id[:200]}", remedy)


def job_page(visit: Visit, job_id: str) -> WebPage:
    """Show a job or a cluster. The filter chooses among those with a short id, but hides none of them from a person."""
    job_filter = Filter(visit.job_filter.names) if job_id.count("#") < 2 else Filter()
    answer = _ask(visit, job_id, visit.of_own_jobs(job_filter))
    if visit.address.is_page and not _is_found(answer) and (others := job_filter.names.keys() - {"schedd", "user"}):
        visit.address = visit.address.all_but(others)
        answer = _ask(visit, job_id, visit.of_own_jobs(job_filter.only(["schedd", "user"])))
    if not _is_found(answer):
        raise _not_found(visit, job_id, answer)
    sections = job_sections(answer, visit.config.index_prefix, only_failed=is_only_failed(visit), links_counts=False)
    sections.pop("heading", None)  # the page has a title and a verdict
    title = f"Job {job_id}"
    if answer.job:
        title = f"Job {answer.job.job}"
    elif answer.choices:
        title = f"Jobs with the id {job_id}"
    elif job_id.rpartition("#")[2].strip().isdigit() and job_id.count("#") < 2:
        title, sections = f"Cluster {job_id}", {"verdict": list(cluster_verdict(answer)), **sections}
        if "summary" in sections:
            del sections["summary"][0]  # the counts, which the verdict has
    owner = None if answer.job or job_id.count("#") >= 2 else visit.owner  # a cluster's number may be others' too
    part = partial(section_from_blocks, visit, "", list(chain(*sections.values())), owner)
    return WebPage(title, "", [part], partial(job_json, answer), has_range=False, owner=owner)
