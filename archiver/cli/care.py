"""`doctor`, `retention` and `export`: setting the service up, and keeping it well."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archiver.cli.options import SERVER, SOURCES, Json, with_config
from archiver.errors import ExitStatus, UsageError
from archiver.shipped import EXPORTS, shipped_files, write_files

if TYPE_CHECKING:
    from archiver.config import Config

_STYLES = {"ok": "", "warning": "yellow", "error": "bold red"}


def register(app: typer.Typer) -> None:
    for command in (doctor, retention, export):
        app.command()(command)


@with_config(*SERVER, *SOURCES, "interval", "kibana_url")
def doctor(config: "Config", as_json: Json = False) -> None:
    """Check the configuration, servers, daemons, directories and clock, and say how to fix what is wrong.

    Exit status 1 means that an error was found. Warnings alone give 0.
    """
    from archiver.cli.output import print_json, print_line
    from archiver.doctor import examine

    findings = []
    for finding in examine(config):
        findings.append(finding)
        if not as_json:
            print_line(f"{finding.level:<8}{finding.subject}: {finding.message}", _STYLES[finding.level])
            if finding.fix:
                print_line(f"{'':<8}Fix: {finding.fix}")
    levels = Counter(finding.level for finding in findings)
    if as_json:
        listed = [finding._asdict() for finding in findings]
        print_json({"errors": levels["error"], "warnings": levels["warning"], "findings": listed})
    else:
        print_line()
        print_line(f"Errors: {levels['error']}. Warnings: {levels['warning']}.", "bold")
    if levels["error"]:
        raise typer.Exit(ExitStatus.UNFINISHED)


@with_config(*SERVER, quick=True)
def retention(
    config: "Config",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and delete nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Delete the indices that are past the ages set in [retention]. The daemon does this every hour."""
    from archiver.cli.output import print_json, print_line, print_table
    from archiver.logs import log
    from archiver.records.kinds import KINDS
    from archiver.store.connection import Connection
    from archiver.store.indices import count_documents, delete_index, expired_indices, require_listing
    from archiver.text import human_duration

    connection = Connection(config)
    require_listing(connection)
    ages = {kind: config.retention.of(kind) for kind in KINDS}
    expired = {index: count_documents(connection, index) for index in expired_indices(connection)}
    if not dry_run:
        for index in expired:
            delete_index(connection, index)
            log.info("deleted an expired index", index=index)
    if as_json:
        indices = [{"index": index, "documents": documents} for index, documents in expired.items()]
        print_json(
            {"dry_run": dry_run, "keep_seconds": {kind: age or None for kind, age in ages.items()}, "expired": indices}
        )
        return
    print_line(
        "Kept: " + ", ".join(f"{kind} {human_duration(age) if age else 'for ever'}" for kind, age in ages.items())
    )
    if expired:
        print_table(["Would delete" if dry_run else "Deleted", "Documents"], expired.items())
    else:
        print_line("No index has expired.")


def export(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of: {', '.join(EXPORTS)}.")],
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Only this one of its files.")] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write into this directory, and print the paths.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Print a file that ships with the package: the example configuration, the systemd unit, alert rules and more."""
    files = shipped_files(name, file)
    if to is not None:
        for path in write_files(files, to, replace=force):
            typer.echo(path)
    elif len(files) == 1:
        sys.stdout.buffer.writelines(files.values())
    else:
        raise UsageError(f"{name} has several files: {', '.join(files)}", "Name one of them, or give --to DIR.")
