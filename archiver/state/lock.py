"""The lock that keeps a second daemon out of a state directory."""

import fcntl
import os
from pathlib import Path

from archiver.core.errors import StateError
from archiver.state.files import chown_to_parent_owner, make_directory, state_dir_error

_NAME = "daemon.lock"


def lock(directory: Path) -> None:
    """Lock the directory for the life of this process. Workers do not inherit the lock."""
    try:
        make_directory(directory)
        descriptor = os.open(directory / _NAME, os.O_RDWR | os.O_CREAT, 0o644)
        chown_to_parent_owner(directory / _NAME)
    except OSError as error:
        raise state_dir_error(directory, error.strerror) from None
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise StateError(
            f"another condor-archiver is already running with the state directory {directory}",
            "Stop it, or give this one its own --state-dir.",
        ) from None


def is_locked(directory: Path) -> bool:
    """Return whether another process holds the lock. The holder must not ask: closing the file would release it."""
    try:
        descriptor = os.open(directory / _NAME, os.O_RDONLY)
    except OSError:
        return False
    try:
        os.lockf(descriptor, os.F_TEST, 0)
    except OSError:
        return True
    finally:
        os.close(descriptor)
    return False
