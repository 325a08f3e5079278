"""Where a long result goes: standard output, or a file that appears only once it is whole."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from archiver.errors import UsageError

_MAX_LINKS = 40  # in a row, as in Linux


@contextlib.contextmanager
def destination(path: Path | None) -> Iterator[BinaryIO]:
    """Yield the stream to write to. If the block fails, a plain file stays as it was, also behind a link."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif target := _replaceable_file(path):
        partial = target.with_name(f".{target.name[:200]}.{os.getpid()}.partial")
        stream = _open(partial, "xb", path)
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
    else:
        with _open(path, "wb", path) as stream:
            yield stream


def _replaceable_file(path: Path) -> Path | None:
    """Follow links to a plain file or a free name. None for anything else, such as a named pipe."""
    for _ in range(_MAX_LINKS):
        if not path.is_symlink():
            return path if path.is_file() or not path.exists() else None
        if path.parent.resolve().is_relative_to("/proc"):  # as from /dev/stdout: the shell has that file open
            return None
        path = path.parent / path.readlink()
    return None


def _open(path: Path, mode: str, named: Path) -> BinaryIO:
    try:
        return path.open(mode)  # type: ignore[return-value]
    except OSError as error:
        raise UsageError(f"cannot write {named}: {error.strerror}", "Choose a writable directory.") from None
