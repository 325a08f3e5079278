"""`trace`: a workflow's run as a file for a trace viewer."""

import gzip
import os
import re
from collections.abc import Iterable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.questions import asking, with_filter
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.output.destination import destination
from archiver.questions.filters import Filter
from archiver.questions.trace.files import chrome_lines, pfw_lines
from archiver.questions.trace.question import TraceSpan, WorkflowRun, trace_run
from archiver.questions.trace.wording import trace_blocks


class TraceFormat(StrEnum):
    CHROME = "chrome"
    PFW = "pfw"


@with_config(*SERVER_FLAGS, interactive=True)
@with_filter
def trace(
    config: Config,
    job_filter: Filter,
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
    with asking(config, job_filter) as command:
        write = partial(_write_trace, output, form)
        answer = trace_run(command.archive.with_closed_as_error(), run, command.job_filter, write)
        command.print_answer(answer, trace_blocks(answer, config.index_prefix), as_json=as_json)


def _write_trace(path: Path | None, form: TraceFormat | None, run: WorkflowRun, spans: Iterable[TraceSpan]) -> str:
    """Write the file, and return its name. The name defaults to the run's, and the format to what the name says."""
    is_pfw = form is TraceFormat.PFW if form else bool(path and path.name.endswith((".pfw", ".pfw.gz")))
    stem = re.sub(r"[^\w.+-]", "_", run.name, flags=re.ASCII)[-100:].lstrip("._-") or "run"
    path = path or Path(stem + (".pfw" if is_pfw else ".trace.json"))
    lines = pfw_lines(spans, run.name) if is_pfw else chrome_lines(spans, run.name)
    try:
        with destination(path) as file:
            if path.suffix == ".gz":
                with gzip.GzipFile("", "wb", 6, file) as packed:
                    packed.writelines(lines)
            else:
                file.writelines(lines)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}", "Name another file with --output.") from None
    return os.fsencode(path).decode(errors="replace")
