"""The options and the wording that the answering commands share."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from archiver.cli.output import print_line
from archiver.errors import UsageError
from archiver.text import parse_time

if TYPE_CHECKING:
    from archiver.analysis.selection import Selection
    from archiver.config import Config

Data = dict[str, Any]
User = Annotated[str | None, Option(metavar="NAME", help="This user's jobs.")]
Task = Annotated[str | None, Option(metavar="NAME", help="The jobs of this task, batch name, workflow or run.")]
Site = Annotated[str | None, Option(metavar="NAME", help="The jobs at this site.")]
Schedd = Annotated[str | None, Option(metavar="NAME", help="Only this schedd's jobs.")]


def select(since: str | None = None, until: str | None = None, **names: str | None) -> "Selection":
    from archiver.analysis.selection import Selection

    for option, name in names.items():
        if name is not None and not name.strip():
            raise UsageError(f"--{option} is empty", "Give it a name, or leave it out.")
    start = None if since is None else parse_time(since, "--since")
    end = None if until is None else parse_time(until, "--until")
    if start is not None and end is not None and start >= end:
        raise UsageError("--since is not before --until", "An age counts back from now, as in --since 3d --until 1d.")
    return Selection(since=start, until=end, **names)


def no_match(config: "Config", what: str) -> str:
    return f"No {what} in {config.index_prefix}-jobs-* matches. Names must be exact, and only finished jobs are there."


def print_heading(text: str) -> None:
    print_line()
    print_line(text, "bold")
