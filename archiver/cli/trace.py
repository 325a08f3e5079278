"""`trace`: a workflow's run as a file for a trace viewer."""

import gzip
import os
import re
from collections.abc import Iterable
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from archiver.analysis.wording import counted, duration
from archiver.cli.asking import Data, Schedd, User, no_match, print_heading, select
from archiver.cli.options import SERVER, Json, Since, Until, with_config
from archiver.cli.output import print_json, print_line, print_table
from archiver.errors import UsageError

if TYPE_CHECKING:
    from archiver.config import Config


class Format(StrEnum):
    CHROME = "chrome"
    PFW = "pfw"


@with_config(*SERVER, quick=True)
def trace(
    config: "Config",
    run: Annotated[str, Argument(metavar="RUN", help="A run's id or name, or the id of its DAGMan job.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Default: NAME.trace.json or NAME.pfw. With .gz, compressed."),
    ] = None,
    form: Annotated[Format | None, Option("--format", help="Default: pfw for a .pfw or .pfw.gz file.")] = None,
    user: User = None,
    schedd: Schedd = None,
    since: Since = None,
    until: Until = None,
    json: Json = False,
) -> None:
    """Write a run's waits and executions as a trace for Perfetto, and print the time by step."""
    from archiver.analysis.runs import find_runs, jobs_of
    from archiver.analysis.timeline import Timeline
    from archiver.analysis.trace_formats import chrome_lines, pfw_lines
    from archiver.store.connection import Connection

    if str(output) == "-":
        raise UsageError("standard output is for the time by step, not the trace", "Give --output a file's name.")
    connection, scope = Connection(config), select(since, until, user=user, schedd=schedd).query(config)
    runs = find_runs(connection, run, scope)
    answer: Data = {"run": None, "file": None, "summary": None, "choices": []}
    if len(runs) == 1:
        is_pfw = form is Format.PFW if form else bool(output and output.name.endswith((".pfw", ".pfw.gz")))
        stem = re.sub(r"[^\w.+-]", "_", runs[0].name, flags=re.ASCII)[-100:].lstrip("._-") or "run"
        path = output or Path(stem + (".pfw" if is_pfw else ".trace.json"))
        timeline = Timeline()
        spans = timeline.read(connection, jobs_of(connection, runs[0], scope))
        _write(path, (pfw_lines if is_pfw else chrome_lines)(spans, runs[0].name))
        shown_path = os.fsencode(path).decode(errors="replace")
        answer |= {"run": asdict(runs[0]), "file": shown_path, "summary": timeline.summary()}
    else:
        answer["choices"] = [asdict(each) for each in runs]
    if json:
        print_json(answer)
    elif answer["run"]:
        _print_summary(answer["run"], answer["summary"], answer["file"])
    elif runs:
        print_line("Several runs match. Give one of these ids.")
        print_table(["Id", "Name", "System"], (list(choice.values()) for choice in answer["choices"]))
    else:
        print_line(no_match(config, "run"))


def _write(path: Path, lines: Iterable[bytes]) -> None:
    """A search that fails halfway leaves no half of a trace, and an older file as it was."""
    try:
        is_plain = not path.is_symlink() and (path.is_file() or not path.exists())
        draft = path.with_name(f".{os.getpid()}.trace.part") if is_plain else path
        try:
            with draft.open("wb") as file:
                if path.suffix == ".gz":
                    with gzip.GzipFile("", "wb", 6, file) as packed:
                        packed.writelines(lines)
                else:
                    file.writelines(lines)
            if is_plain:
                draft.replace(path)
        finally:
            if is_plain:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}", "Name another file with --output.") from None


def _print_summary(run: Data, summary: Data, file: str) -> None:
    print_line(f"{run['name']} ({run['system'] or 'a task'}, {run['id']}): {counted(summary['jobs'], 'job')}", "bold")
    if summary["started"]:
        print_line(
            f"{duration(summary['elapsed_seconds'])} from {summary['started']} to {summary['ended']}, "
            f"with up to {summary['most_running']:,} running at once."
        )
    for title, measure, counts in (("Running", "run_seconds", "executions"), ("Waiting", "wait_seconds", "jobs")):
        if steps := [step for step in summary["steps"] if step[measure]]:
            print_heading(title)
            print_table(
                ["Step", counts.title(), "Failed jobs", "Total", "Min", "Median", "95th", "Max"],
                (
                    [step["step"], step[counts], step["failed"], *map(duration, step[measure].values())]
                    for step in steps
                ),
            )
    print_line()
    if missing := summary["executions_not_archived"]:
        print_line(f"Left out: {counted(missing, 'earlier execution')}. The setting history.epochs archives those.")
    if untimed := summary["jobs_without_times"]:
        print_line(f"Left out: {counted(untimed, 'job')} with no times in the ad.")
    print_line(f"Wrote {file}.")
