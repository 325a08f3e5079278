"""Where a long result goes: standard output, or a file that appears only once it is whole."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from archiver.errors import UsageError


@contextlib.contextmanager
def destination(path: Path | None) -> Iterator[BinaryIO]:
    """Yield the stream to write to. If the block fails, a plain file of that name stays as it was."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, or a named pipe
        with _open(path, "wb", path) as stream:
            yield stream
    else:
        partial = path.with_name(f".{path.name[:200]}.{os.getpid()}.partial")
        stream = _open(partial, "xb", path)
        try:
            with stream:
                if path.exists():
                    shutil.copymode(path, partial)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _open(path: Path, mode: str, named: Path) -> BinaryIO:
    try:
        return path.open(mode)  # type: ignore[return-value]
    except OSError as error:
        raise UsageError(f"cannot write {named}: {error.strerror}", "Choose a writable directory.") from None
