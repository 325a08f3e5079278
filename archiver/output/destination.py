"""Where a long result goes: standard output, or a file that appears only once it is whole."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from archiver.core.errors import UsageError

_MAX_LINKS = 40  # in a row, as in Linux


@contextlib.contextmanager
def destination(path: Path | None) -> Iterator[BinaryIO]:
    """Yield the stream to write to. If the block fails, a plain file stays as it was, also behind a link."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif (target := _plain_file(path)) is None:
        with _open(path, "wb", path) as stream:
            yield stream
    else:
        with (_replaced if _can_replace(target) else _overwritten)(target, path) as stream:
            yield stream


def _plain_file(path: Path) -> Path | None:
    """Follow links to a plain file or a free name. None for anything else, such as a named pipe."""
    for _ in range(_MAX_LINKS):
        if not path.is_symlink():
            return path if path.is_file() or not path.exists() else None
        if path.parent.resolve().is_relative_to("/proc"):  # as from /dev/stdout: the shell has that file open
            return None
        path = path.parent / path.readlink()
    return None


def _can_replace(target: Path) -> bool:
    """Return whether a new file can replace the target, and have the same owner."""
    if not target.exists():
        return True
    status = target.stat()
    return os.access(target.parent, os.W_OK) and (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


@contextlib.contextmanager
def _replaced(target: Path, named: Path) -> Iterator[BinaryIO]:
    partial = target.with_name(f".{target.name[:200]}.{os.getpid()}.partial")
    stream = _open(partial, "xb", named)
    try:
        with stream:
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _overwritten(target: Path, named: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file, and copy it into the target once it is whole."""
    with _open(target, "ab", named) as file, tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        file.truncate(0)
        shutil.copyfileobj(draft, file)


def _open(path: Path, mode: str, named: Path) -> BinaryIO:
    try:
        return path.open(mode)  # type: ignore[return-value]
    except OSError as error:
        raise UsageError(f"cannot write {named}: {error.strerror}", "Choose a writable directory.") from None
