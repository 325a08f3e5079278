"""`dead-letters`: what could not be archived, and what to do with it."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from archiver.cli.options import SERVER, Json, with_config
from archiver.errors import ExitStatus, UsageError

if TYPE_CHECKING:
    from archiver.config import Config
    from archiver.state.dead_letters import DeadLetter

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="From `list`, or a GlobalJobId.")]
All = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="List, show, retry or drop what could not be archived.", no_args_is_help=True)
    group.command("list")(list_letters)
    for command in (show, retry, drop):
        group.command()(command)
    app.add_typer(group, name="dead-letters")


def _chosen(config: "Config", ids: list[str] | None) -> "list[DeadLetter]":
    from archiver.state import State

    letters = [
        letter for letter in State(config.state_dir).dead_letters if not ids or {letter.id, letter.record_id} & {*ids}
    ]
    if unknown := set(ids or ()) - {name for letter in letters for name in (letter.id, letter.record_id)}:
        raise UsageError(
            f"{config.state_dir} has no dead letter {min(unknown)}",
            "`condor-archiver dead-letters list` gives the ids.",
        )
    return letters


def _summary(letter: "DeadLetter") -> dict[str, Any]:
    from archiver.text import iso_time

    job = letter.record_id or letter.body.get("GlobalJobId")
    about = {"source": letter.source, "origin": letter.origin, "reason": letter.reason}
    return {"id": letter.id, "time": iso_time(letter.time), "job": job, **about}


@with_config(*SERVER)
def list_letters(config: "Config", as_json: Json = False) -> None:
    """List the dead letters, with origin and reason."""
    from archiver.cli.output import print_json, print_line, print_table
    from archiver.state import State

    rows = sorted(map(_summary, State(config.state_dir).dead_letters), key=lambda row: row["time"])
    if as_json:
        print_json(rows)
    elif rows:
        columns = ("id", "time", "job", "origin", "reason")
        print_table([name.title() for name in columns], ([row[name] for name in columns] for row in rows))
    else:
        print_line(f"There are no dead letters in {config.state_dir}.")


@with_config(*SERVER)
def show(config: "Config", letter_id: Annotated[str, typer.Argument(metavar="ID")], _as_json: Json = False) -> None:
    """Print a dead letter with its document, as JSON."""
    from archiver.cli.output import print_json

    letter = _chosen(config, [letter_id])[0]
    print_json(_summary(letter) | {"document": letter.body})


@with_config(*SERVER)
def retry(config: "Config", ids: Ids = None, _every: All = False, as_json: Json = False) -> None:
    """Send dead letters to the server again: those named, or else all."""
    from archiver.cli.tallies import print_tally
    from archiver.service.passes import open_pipeline
    from archiver.service.retrying import retry_letters

    tally = retry_letters(open_pipeline(config), _chosen(config, ids))
    print_tally(tally, as_json=as_json)
    raise typer.Exit(ExitStatus.ATTENTION if tally.refused else ExitStatus.DONE)


@with_config(*SERVER)
def drop(config: "Config", ids: Ids = None, every: All = False, as_json: Json = False) -> None:
    """Delete dead letters for good."""
    from archiver.cli.output import print_json, print_line
    from archiver.state import State

    if bool(ids) == every:
        raise UsageError("say which dead letters to drop", "Give either their ids or --all.")
    letters = _chosen(config, ids)
    for letter in letters:
        State(config.state_dir).dead_letters.remove(letter)
    if as_json:
        print_json({"dropped": len(letters)})
    else:
        print_line(f"dropped {len(letters)}")
