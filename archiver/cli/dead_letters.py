"""`dead-letters`: list, show, retry or drop the records that could not be archived."""

from typing import Annotated, Any

import typer

from archiver.cli import COMMANDS
from archiver.cli.counts import print_summary
from archiver.cli.ending import finish
from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.output import print_json, print_line, print_table
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.times import iso_time
from archiver.daemon.loop import Summary
from archiver.ingest.pipeline import open_pipeline
from archiver.state import State
from archiver.state.dead_letters import DeadLetter
from archiver.upkeep.retrying import retry_letters

dead_letters = typer.Typer(help=COMMANDS["dead-letters"], no_args_is_help=True)

IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="From `list`, or a GlobalJobId.")]
AllFlag = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


def _select_letters(config: Config, ids: list[str] | None) -> list[DeadLetter]:
    letters = [
        letter for letter in State(config.state_dir).dead_letters if not ids or {letter.id, letter.record_id} & {*ids}
    ]
    if unknown := set(ids or ()) - {name for letter in letters for name in (letter.id, letter.record_id)}:
        remedy = "`condor-archiver dead-letters list` gives the ids."
        raise UsageError(f"{config.state_dir} has no dead letter {min(unknown)}", remedy)
    return letters


def _summary(letter: DeadLetter) -> dict[str, Any]:
    job = letter.record_id or letter.body.get("GlobalJobId")
    about = {"source": letter.source, "origin": letter.origin, "reason": letter.reason}
    return {"id": letter.id, "time": iso_time(letter.time), "job": job, **about}


@dead_letters.command("list")
@with_config(*SERVER_FLAGS)
def list_letters(config: Config, as_json: JsonFlag = False) -> None:
    """List the dead letters, with origin and reason."""
    rows = sorted(map(_summary, State(config.state_dir).dead_letters), key=lambda row: row["time"])
    finish(rows, lambda: _print_letters(config, rows), as_json=as_json)


def _print_letters(config: Config, rows: list[dict[str, Any]]) -> None:
    if rows:
        columns = ("id", "time", "job", "origin", "reason")
        print_table([name.title() for name in columns], ([row[name] for name in columns] for row in rows))
    else:
        print_line(f"There are no dead letters in {config.state_dir}.")


@dead_letters.command()
@with_config(*SERVER_FLAGS)
def show(config: Config, letter_id: Annotated[str, typer.Argument(metavar="ID")], _as_json: JsonFlag = False) -> None:
    """Print a dead letter with its document, as JSON."""
    letter = _select_letters(config, [letter_id])[0]
    print_json(_summary(letter) | {"document": letter.body})


@dead_letters.command()
@with_config(*SERVER_FLAGS)
def retry(config: Config, ids: IdsArgument = None, _every: AllFlag = False, as_json: JsonFlag = False) -> None:
    """Send dead letters to the server again: those named, or else all."""
    print_summary(Summary(retry_letters(open_pipeline(config), _select_letters(config, ids))), as_json=as_json)


@dead_letters.command()
@with_config(*SERVER_FLAGS)
def drop(
    config: Config,
    ids: IdsArgument = None,
    every: AllFlag = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --all, really delete.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete dead letters permanently."""
    if bool(ids) == every:
        raise UsageError("say which dead letters to drop", "Give either their ids or --all.")
    letters = _select_letters(config, ids)
    if every and letters and not yes:
        problem = f"nothing was deleted: the dead letters, {len(letters):,} in all, may be their jobs' last copies"
        raise UsageError(problem, "Give --yes to delete them for good.")
    for letter in letters:
        State(config.state_dir).dead_letters.remove(letter)
    finish({"dropped": len(letters)}, lambda: print_line(f"dropped {len(letters)}"), as_json=as_json)
