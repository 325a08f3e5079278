"""`advise`: what to request next time. The whole output can be pasted into a submit file."""

from typing import Annotated

from typer import Option

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.questions import asking, with_filter
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.questions.advise.question import MIN_JOBS, advise_jobs, comment
from archiver.questions.advise.wording import advice_blocks
from archiver.questions.filters import Filter


@with_config(*SERVER_FLAGS, interactive=True)
@with_filter
def advise(
    config: Config,
    job_filter: Filter,
    min_jobs: Annotated[
        int, Option(metavar="N", min=1, help="Give no advice for a step with fewer than N measured jobs.")
    ] = MIN_JOBS,
    limit: Annotated[
        int, Option(metavar="N", min=0, help="Print the N steps that matter most, or 0 for all. The JSON has all.")
    ] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Recommend memory, disk, cores and wall time for each step, as lines for a submit file."""
    if not job_filter.only(["user", "task"]).names:
        raise UsageError("no jobs are selected", "Give --user or --task.")
    with asking(config, job_filter) as command:
        answer = advise_jobs(command.archive, command.job_filter, min_jobs)
        has_matches = bool(answer.steps or answer.workers_and_managers or answer.left_out)
        blocks = advice_blocks(answer, config.index_prefix, limit or None)
        command.print_answer(answer, blocks, as_json=as_json, prose=comment if has_matches else str)
