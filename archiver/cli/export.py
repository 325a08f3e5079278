"""`export`: print or write the files that ship with the package."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from archiver.core.errors import UsageError
from archiver.core.text import suggestion

# Each name's directory, and the pattern of its files there.
EXPORTS = {
    "config": ("systemd", "config.toml"),
    "unit": ("systemd", "condor-archiver.service"),
    "web-unit": ("systemd", "condor-archiver-web.service"),
    "web-socket": ("systemd", "condor-archiver-web.socket"),
    "nginx": ("systemd", "nginx.conf"),
    "usage-mail": ("systemd", "condor-archiver-usage.*"),
    "per-job": ("systemd", "per-job.conf"),
    "alerts": ("systemd", "condor-archiver.rules.yml"),
    "mappings": ("mappings", "*.json"),
    "kibana": ("kibana", "**/[!.]*.*"),
}


def export(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of: {', '.join(EXPORTS)}.")],
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Only this one of its files.")] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write into this directory, and print the paths.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Print a file that ships with the package: the example configuration, the systemd unit, alert rules and more."""
    files = _shipped_files(name, file)
    if to is not None:
        for path in _write_files(files, to, replace=force):
            typer.echo(path)
    elif len(files) == 1:
        sys.stdout.buffer.writelines(files.values())
    else:
        raise UsageError(f"{name} has several files: {', '.join(files)}", "Name one of them, or give --to DIR.")


def _shipped_files(name: str, only: str | None) -> dict[str, bytes]:
    if name not in EXPORTS:
        nearest = suggestion(name, EXPORTS)
        remedy = f"Did you mean {nearest}?" if nearest else f"Give one of: {', '.join(EXPORTS)}."
        raise UsageError(f"there is no {name!r} to export", remedy)
    package, (folder, pattern) = Path(__file__).parents[1], EXPORTS[name]
    # The files are inside the package once it is installed, and beside the package in a checkout.
    directory = installed if (installed := package / "data" / folder).is_dir() else package.parent / folder
    files = {str(path.relative_to(directory)): path.read_bytes() for path in sorted(directory.glob(pattern))}
    if not files:
        raise UsageError(f"{directory} holds no {pattern}", "Install condor-archiver again.")
    if only is not None and only not in files:
        raise UsageError(f"{name} has no file {only!r}", f"Give one of: {', '.join(files)}; for a directory, use --to.")
    return files if only is None else {only: files[only]}


def _write_files(files: dict[str, bytes], directory: Path, *, replace: bool) -> list[Path]:
    """Write the files into a directory. Nothing is written if that would replace an edited file."""
    contents = {directory / name: content for name, content in files.items()}
    try:
        for path, content in contents.items():
            if not replace and path.exists() and path.read_bytes() != content:
                raise UsageError(f"{path} exists, and differs", "Give --force to replace it.")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise UsageError(
            f"cannot write {error.filename}: {error.strerror}", "Check --to and its permissions."
        ) from None
    return list(contents)
