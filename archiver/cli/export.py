"""`export`: print or write the files that ship with the package."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from archiver.cli.shipped_files import EXPORTS, shipped_files, write_files
from archiver.core.errors import UsageError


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
