"""`why`: what keeps jobs waiting, or a site saturated."""

from typing import Annotated

from typer import Option

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.questions import asking
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.times import parse_time
from archiver.questions.filters import Filter
from archiver.questions.people import require_single_people
from archiver.questions.why.question import why_waiting
from archiver.questions.why.wording import why_blocks


@with_config(*SERVER_FLAGS, "pool", interactive=True)
def why(
    config: Config,
    user: Annotated[str | None, Option(metavar="NAME", help="This user's jobs.")] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="The jobs of this task, batch name or run.")] = None,
    site: Annotated[str | None, Option(metavar="NAME", help="The jobs at this site.")] = None,
    at: Annotated[
        str | None, Option(metavar="TIME", help="At this time, not now: 2026-03-01T12:00 (UTC), or an age such as 2d.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Explain why jobs wait, or why a site is saturated, from snapshots. With --pool, it queries the pool too."""
    given = {"user": user, "task": task, "site": site}
    job_filter = Filter.parse({key: [name] for key, name in given.items() if name is not None})
    if not job_filter.names:
        raise UsageError("no jobs or site are selected", "Give --user, --task or --site.")
    with asking(config) as command:
        require_single_people(command.archive, job_filter.names.get("user", ()))
        answer = why_waiting(command.archive, job_filter, None if at is None else parse_time(at, "--at"))
        command.print_answer(answer, why_blocks(answer, config.index_prefix, is_now=at is None), as_json=as_json)
