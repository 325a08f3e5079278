"""`job`: one job's story, its ad, or many jobs by cause and by site."""

import sys
from itertools import chain
from typing import Annotated

import typer
from typer import Argument, Option

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.output import write_lines
from archiver.cli.questions import asking, with_filter
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.output.history_file import history_lines
from archiver.questions.filters import Filter
from archiver.questions.job.question import JobSearch
from archiver.questions.job.wording import job_sections
from archiver.questions.wording import no_match


@with_config(*SERVER_FLAGS, "pool", interactive=True)
@with_filter
def job(
    config: Config,
    job_filter: Filter,
    job_id: Annotated[str | None, Argument(metavar="ID", help="1234.5, a cluster, or a GlobalJobId.")] = None,
    failed: Annotated[bool, Option("--failed", help="Only the jobs that failed.")] = False,
    limit: Annotated[int, Option(metavar="N", min=0, max=10**9, help="List the latest N jobs; 0 lists all.")] = 10,
    long: Annotated[bool, Option("--long", help="Print every matching ad, for `condor_history -file`.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what happened to one job, or group many by cause and site. With --pool, it finds queued jobs too."""
    if job_id is None and not failed and job_filter == Filter():
        raise UsageError("no job is selected", "Give an id such as 1234.5, or --user, --task, --since or --failed.")
    if long and as_json:
        raise UsageError("--long and --json cannot be combined", "Give one of them.")
    with asking(config, job_filter) as command:
        search = JobSearch(command.archive, command.job_filter, job_id, only_failed=failed)
        if not long:
            answer = search.answer(limit or None)
            sections = job_sections(answer, config.index_prefix, only_failed=failed)
            command.print_answer(answer, chain(*sections.values()), as_json=as_json)
        elif first := next(ads := search.ads(), None):
            write_lines(history_lines(chain([first], ads)), sys.stdout.buffer)
        else:  # standard output gets only the history file
            typer.echo(no_match(config.index_prefix, "job").text, err=True)
