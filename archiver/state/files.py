"""Creates and writes files in the state directory."""

import os
from pathlib import Path

from archiver.core.errors import StateError


def state_dir_error(directory: Path, cause: object) -> StateError:
    return StateError(
        f"cannot use the state directory {directory}: {cause}",
        "Free space there or fix its rights, or set --state-dir.",
    )


def make_directory(path: Path) -> None:
    """Create a directory and its parents."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode=0o750, exist_ok=True)
        chown_to_parent_owner(path)


def chown_to_parent_owner(path: Path) -> None:
    """Give what root has created to the directory's owner, so that the service can use it."""
    if os.geteuid() == 0:
        parent = path.parent.stat()
        os.chown(path, parent.st_uid, parent.st_gid, follow_symlinks=False)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{os.getpid()}.partial")
    partial.write_bytes(content)
    chown_to_parent_owner(partial)
    sync(partial)
    partial.rename(path)
