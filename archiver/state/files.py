"""Creates and writes files in the state directory, and locks the directory against a second daemon."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from archiver.core.errors import StateError

_LOCK_FILE = "daemon.lock"


def state_dir_error(directory: Path, cause: object) -> StateError:
    return StateError(
        f"cannot use the state directory {directory}: {cause}",
        "Free space there or fix its rights, or set --state-dir.",
    )


@contextlib.contextmanager
def using_state(directory: Path) -> Iterator[None]:
    """Turn an `OSError` into a `StateError` that names the state directory."""
    try:
        yield
    except OSError as error:
        raise state_dir_error(directory, error.strerror) from None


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


def lock(directory: Path) -> None:
    """Lock the directory for the life of this process. Workers do not inherit the lock."""
    with using_state(directory):
        make_directory(directory)
        descriptor = os.open(directory / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o644)
        chown_to_parent_owner(directory / _LOCK_FILE)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise StateError(
            f"another condor-archiver is already running with the state directory {directory}",
            "Stop it, or give this one its own --state-dir.",
        ) from None


def is_locked(directory: Path) -> bool:
    """Return whether another process holds the lock. The holder must not ask: closing the file would unlock it."""
    try:
        descriptor = os.open(directory / _LOCK_FILE, os.O_RDONLY)
    except OSError:
        return False
    try:
        os.lockf(descriptor, os.F_TEST, 0)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False
