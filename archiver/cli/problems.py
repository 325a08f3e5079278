"""`problems`: what needs attention in the pool and in the archive."""

import time

import typer

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.questions import asking, with_filter
from archiver.config import Config
from archiver.core.errors import ExitStatus
from archiver.questions.filters import Filter
from archiver.questions.names import slips_in
from archiver.questions.problems.question import find_problems
from archiver.questions.problems.wording import problem_blocks, problems_json


@with_config(*SERVER_FLAGS, interactive=True)
@with_filter
def problems(config: Config, job_filter: Filter, as_json: JsonFlag = False) -> None:
    """List what needs attention now, worst first. The exit status is 3 if anything does.

    --until gives the list as it was then, and --since adds the problems that have ended. --user, --task, --project
    and --group keep the problems of the schedds, sites and machines where those jobs are.
    """
    now = int(time.time())
    with asking(config, job_filter) as command:
        for slip in slips_in(command.archive, command.job_filter.names, now):
            raise slip.error
        answer = find_problems(command.archive, command.job_filter, now)
        if as_json:
            command.print_json(problems_json(answer, config.index_prefix))
        else:
            command.print_answer(answer, problem_blocks(answer, config.index_prefix))
    if answer.present:
        raise typer.Exit(ExitStatus.ATTENTION)
