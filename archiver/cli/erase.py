"""`erase`: remove a person from the archive."""

from typing import Annotated

import typer

from archiver.cli.ending import finish
from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.output import print_line, print_table
from archiver.config import Config
from archiver.core.errors import ExitStatus, UsageError
from archiver.ingest.pipeline import open_pipeline
from archiver.questions.filters import Filter
from archiver.records.unfinished import UNFINISHED
from archiver.upkeep import erase as erasing


@with_config(*SERVER_FLAGS)
def erase(
    config: Config,
    user: Annotated[list[str], typer.Option(metavar="NAME", help="The exact user name, NAME@DOMAIN, or a pseudonym.")],
    yes: Annotated[bool, typer.Option("--yes", help="Really delete. Without it, only count.")] = False,
    also_torn: Annotated[
        bool, typer.Option("--also-torn", help="Also delete jobs that may be mixed with a torn record.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove a person from every index, from dead letters and from parked records.

    Jobs that they submitted until now are never archived again. This cannot be undone.
    """
    if len(user) > 1:
        raise UsageError("--user is given more than once", "Erase one person at a time.")
    (name,) = Filter.parse({"user": user}).names["user"]
    result = erasing.erase(open_pipeline(config), name, dry_run=not yes, also_torn=also_torn)

    def print_text() -> None:
        if rows := [(kind.replace("_", " "), count) for kind, count in result.counts.items() if count]:
            print_table(["Kind", "Deleted" if yes else "Would delete"], rows)
            preview = "Nothing was deleted. Give --yes to delete these."
            print_line("Their jobs will not be archived again." if yes else preview)
            if result.counts[UNFINISHED]:
                print_line("Snapshots name them again while they have a job in a queue. Remove it, and erase again.")
        elif not result.torn:
            print_line(f"Nothing of {name} was found. The name must be exact.")
            if yes:
                print_line("Any jobs that they have submitted until now will not be archived.")

    summary = {"dry_run": not yes, "counts": result.counts, "torn": sorted(result.torn)}
    summary |= {"problems": result.problems, "warnings": result.warnings}
    status = ExitStatus.ATTENTION if result.warnings else ExitStatus.DONE
    finish(summary, print_text, as_json=as_json, problems=result.problems, warnings=result.warnings, status=status)
