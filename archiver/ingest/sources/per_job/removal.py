"""Deletes or moves an archived file, without ever removing a newer file of the same name."""

import os
import shutil
import time
from itertools import count
from pathlib import Path

from archiver.ingest.sources.per_job.reading import CLAIMED, signature_of


class RemovalError(Exception):
    """The file could not be removed, and now has `name`."""

    def __init__(self, name: str, cause: str | None) -> None:
        self.name, self.cause = name, cause


def remove_if_unchanged(path: Path, signature: str, archive: str, move_to: Path | None) -> None:
    plain_name = path.name.partition(CLAIMED)[0]
    try:
        if signature_of(path.lstat(), archive) != signature:
            return
        if move_to:
            move_to.mkdir(parents=True, exist_ok=True)
            if not os.access(move_to, os.W_OK | os.X_OK):
                raise PermissionError(0, f"cannot write to {move_to}")
        # The schedd can replace the file at any moment, but not once it has another name.
        path = path.rename(path.with_name(f"{plain_name}{CLAIMED}{time.time_ns()}"))
        if signature_of(path.lstat(), archive) != signature:
            return
        if move_to:
            _move(path, move_to, plain_name)
        else:
            path.unlink()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise RemovalError(path.name, error.strerror) from None


def _move(path: Path, folder: Path, name: str) -> None:
    names = (folder / (f"{name}.{number}" if number else name) for number in count())
    target = next(target for target in names if not target.exists())
    try:
        shutil.move(path, target)
    except OSError:
        if path.exists():
            target.unlink(missing_ok=True)  # half a copy, on a full disk
        raise
