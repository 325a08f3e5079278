"""`trace`: a workflow's run as a file for a trace viewer."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.questions import asking, with_filter
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.output.trace_files import TraceFormat, write_trace
from archiver.questions.filters import Filter
from archiver.questions.trace.question import trace_run
from archiver.questions.trace.wording import trace_blocks


@with_config(*SERVER_FLAGS, interactive=True)
@with_filter
def trace(
    config: Config,
    wanted: Filter,
    run: Annotated[str, Argument(metavar="RUN", help="A run's id or name, or the id of its DAGMan job.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Default: NAME.trace.json or NAME.pfw. With .gz, compressed."),
    ] = None,
    form: Annotated[TraceFormat | None, Option("--format", help="Default: pfw for a .pfw or .pfw.gz file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's waits and executions as a trace for Perfetto, and print the time that each step took."""
    if str(output) == "-":
        raise UsageError("the trace cannot go to standard output, where the summary is printed", "Give --output FILE.")
    with asking(config) as command:
        answer = trace_run(command.archive.with_closed_as_error(), run, wanted, partial(write_trace, output, form))
        command.print_answer(answer, trace_blocks(answer, config.index_prefix), as_json=as_json)
