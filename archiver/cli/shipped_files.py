"""Finds the data files for operators. They are inside the package once it is installed, and beside it in a checkout."""

from pathlib import Path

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


def data_directory(name: str) -> Path:
    package = Path(__file__).parents[1]
    return installed if (installed := package / "data" / name).is_dir() else package.parent / name


def shipped_files(name: str, only: str | None = None) -> dict[str, bytes]:
    if name not in EXPORTS:
        nearest = suggestion(name, EXPORTS)
        remedy = f"Did you mean {nearest}?" if nearest else f"Give one of: {', '.join(EXPORTS)}."
        raise UsageError(f"there is no {name!r} to export", remedy)
    directory, pattern = data_directory(EXPORTS[name][0]), EXPORTS[name][1]
    files = {str(path.relative_to(directory)): path.read_bytes() for path in sorted(directory.glob(pattern))}
    if not files:
        raise UsageError(f"{directory} holds no {pattern}", "Install condor-archiver again.")
    if only is not None and only not in files:
        raise UsageError(f"{name} has no file {only!r}", f"Give one of: {', '.join(files)}; for a directory, use --to.")
    return files if only is None else {only: files[only]}


def write_files(files: dict[str, bytes], directory: Path, *, replace: bool) -> list[Path]:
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
