"""The list of commands. A command's module is imported only when it is run, which keeps `--help` quick."""

import gc
from importlib import import_module
from types import ModuleType
from typing import Any

import typer
from typer.core import TyperGroup

# The command NAME is the function, or the group of functions, NAME in the module `archiver.cli.NAME`.
COMMANDS = {
    "demo": "Try it on sample data, with a temporary search server.",
    "setup": "Install the index templates and the dashboards.",
    "run": "Archive jobs as they finish, and sample the pool.",
    "backfill": "Archive files, or all the history of the chosen schedds.",
    "convert": "Convert history files to JSON documents, without a server.",
    "verify": "Compare files or schedds with the archive.",
    "reprocess": "Recompute stored jobs, after an upgrade or a change of settings.",
    "erase": "Remove a person from the archive.",
    "status": "Show how archiving is going for each source.",
    "doctor": "Check the setup, and say how to fix what is wrong.",
    "retention": "Delete the indices that have expired.",
    "export": "Print the example configuration, the systemd unit or another shipped file.",
    "dead-letters": "List, show, retry or drop records that could not be archived.",
    "parked": "Resend or drop records that wait for a blocked index or a failed hook.",
    "serve": "Serve a web site with the dashboards and answers.",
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


class LazyCommands(TyperGroup):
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
