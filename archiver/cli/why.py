"""`why`: what keeps jobs waiting, or a site saturated."""

from itertools import chain
from typing import Annotated

from typer import Argument, Option

from archiver.cli.options import SERVER_FLAGS, TIME_FORMS, JsonFlag, with_config
from archiver.cli.questions import asking
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.times import parse_time
from archiver.questions.filters import Filter
from archiver.questions.job.question import JobSearch
from archiver.questions.job.wording import job_sections
from archiver.questions.why.question import why_waiting
from archiver.questions.why.wording import why_blocks


@with_config(*SERVER_FLAGS, "pool", interactive=True)
def why(
    config: Config,
    job_id: Annotated[str | None, Argument(metavar="ID", help="This job or cluster, as `job ID` shows it.")] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="This user's jobs.")] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="The jobs of this task, batch name or run.")] = None,
    subtask: Annotated[str | None, Option(metavar="NAME", help="The jobs of this step of a task.")] = None,
    project: Annotated[str | None, Option(metavar="NAME", help="This project's jobs.")] = None,
    group: Annotated[str | None, Option(metavar="NAME", help="This accounting group's jobs.")] = None,
    schedd: Annotated[str | None, Option(metavar="NAME", help="This schedd's jobs.")] = None,
    site: Annotated[str | None, Option(metavar="NAME", help="The jobs at this site.")] = None,
    at: Annotated[str | None, Option(metavar="TIME", help=f"At this time, not now: {TIME_FORMS}.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Explain why jobs wait, or why a site is saturated, from snapshots. With --pool, it queries the pool too."""
    given = {"user": user, "task": task, "subtask": subtask, "project": project, "group": group}
    given |= {"schedd": schedd, "site": site}
    job_filter = Filter.parse({key: [name] for key, name in given.items() if name is not None})
    if job_id is None and not job_filter.names:
        raise UsageError("no jobs or site are selected", "Give --user, --task, --site, or an id such as 1234.5.")
    if job_id is not None and (at is not None or not config.pool):
        raise UsageError("an id is looked up in the queues as they are now", "Give --pool, and leave out --at.")
    if at is not None:
        parse_time(at, "--at")  # a bad time is refused before any request
    with asking(config, job_filter) as command:
        if job_id is not None:
            jobs = JobSearch(command.archive, command.job_filter, job_id).answer(limit=10)
            sections = job_sections(jobs, config.index_prefix, only_failed=False)
            command.print_answer(jobs, chain(*sections.values()), as_json=as_json)
            return
        moment = None if at is None else parse_time(at, "--at", zone=command.job_filter.zone)
        answer = why_waiting(command.archive, command.job_filter, moment)
        command.print_answer(answer, why_blocks(answer, config.index_prefix, is_now=at is None), as_json=as_json)
