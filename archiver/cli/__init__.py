"""The list of commands, and the entry point. A command's module is imported only to run it, so `--help` is quick."""

import contextlib
import gc
import os
import signal
import sys
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from archiver.core.errors import ArchiverError, ExitStatus
from archiver.core.text import printable, without_login

# The command NAME is the function, or the group of functions, NAME in the module `archiver.cli.NAME`.
COMMANDS = {
    "demo": "Try it on sample data, with a temporary search server.",
    "setup": "Install the index templates and the dashboards.",
    "run": "Archive jobs as they finish, and sample the pool.",
    "backfill": "Archive files, or all the history of the chosen schedds.",
    "convert": "Convert history files to JSON documents, without a server.",
    "verify": "Compare files or schedds with the archive.",
    "reprocess": "Recompute stored jobs, after a change of settings or hooks.",
    "erase": "Remove a person from the archive.",
    "status": "Show how archiving is going for each source.",
    "doctor": "Check the setup, and say how to fix what is wrong.",
    "retention": "Delete the indices that have expired.",
    "export": "Print the example configuration, the systemd unit or another shipped file.",
    "dead-letters": "List, show, retry or drop records that could not be archived.",
    "parked": "Resend or drop records that wait for a blocked index or a failed hook.",
    "serve": "Serve a web site with the dashboards and answers.",
    "problems": "List what needs attention in the pool and in the archive.",
    "report": "Show a dashboard without Kibana.",
    "job": "Show what happened to one job, or group many by cause and site.",
    "query": "Select records with a ClassAd constraint, and print or export them.",
    "why": "Explain why jobs wait, or why a site is saturated.",
    "usage": "Add up who used what in a period, for accounting.",
    "trace": "Write a workflow's run as a trace for Perfetto.",
    "advise": "Recommend memory, disk, cores and wall time for a submit file.",
}


def _import_command(name: str) -> ModuleType:
    # Modules live to the end, so searching them for garbage only makes a short command slower.
    gc.disable()
    try:
        return import_module(f"archiver.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            self.commands = dict.fromkeys(COMMANDS, self)  # Typer suggests the nearest of these names
            return None
        name = cmd_name.replace("-", "_")
        command = getattr(_import_command(name), name)
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=cmd_name)
        else:
            app.command(cmd_name)(command)
        return typer.main.get_group(app).commands[cmd_name]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


app = typer.Typer(
    name="condor-archiver",
    cls=_LazyCommands,
    epilog="Exit status: 0 done; 1 could not finish, and running it again resumes; 2 wrong usage or configuration; "
    "3 finished, but made a dead letter, found a gap or a problem, or met a closed index.",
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
    paths = (
        "~/.condor/user_config",
        "/etc/condor/condor_config",
        "/usr/local/etc/condor_config",
        "~condor/condor_config",
    )
    if not any(os.path.exists(os.path.expanduser(path)) for path in paths):  # noqa: PTH110, PTH111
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
