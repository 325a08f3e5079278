"""The commands: they parse, call and print."""

import contextlib
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from archiver.cli.commands import LazyCommands
from archiver.core.errors import ArchiverError, ExitStatus
from archiver.core.text import printable, without_login

app = typer.Typer(
    name="condor-archiver",
    cls=LazyCommands,
    epilog="Exit status: 0 done; 1 could not finish, and running it again resumes; 2 wrong usage or configuration; "
    "3 finished, but made a dead letter, found a gap or met a closed index.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"condor-archiver {version('condor-archiver')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Archive HTCondor job history in Elasticsearch or OpenSearch, and get answers from it."""


def main() -> None:
    # Without this, HTCondor's library complains on a machine that has no HTCondor configuration.
    places = (
        "~/.condor/user_config",
        "/etc/condor/condor_config",
        "/usr/local/etc/condor_config",
        "~condor/condor_config",
    )
    if not any(os.path.exists(os.path.expanduser(place)) for place in places):  # noqa: PTH110, PTH111
        os.environ.setdefault("CONDOR_CONFIG", "ONLY_ENV")
    # As on Ctrl-C, a command tidies up: its workers, its temporary files, the terminal's cursor.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        try:
            app(prog_name="condor-archiver")
        finally:
            sys.stdout.flush()
    except ArchiverError as error:
        _print_error(error)
        sys.exit(error.status)
    except BrokenPipeError:
        os._exit(ExitStatus.UNFINISHED)
    except OSError as error:
        _print_error(
            ArchiverError(f"cannot finish: {error}", "Check the free space and permissions of the output file.")
        )
        os._exit(ExitStatus.UNFINISHED)  # an ordinary exit would try to flush again


def _print_error(error: ArchiverError) -> None:
    with contextlib.suppress(OSError):
        typer.echo(f"condor-archiver: {printable(without_login(str(error)))}", err=True)
