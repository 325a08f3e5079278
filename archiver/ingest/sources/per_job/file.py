"""Reads one per-job file, and deletes or moves it without ever removing a newer file of the same name."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import IO

from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import AdKind, RawAd
from archiver.core.errors import InputError
from archiver.core.logs import warn_throttled

CLAIMED = ".claimed-"  # a file is renamed before it is removed, and a crash can leave it under that name
FILE_NAME = re.compile(r"(history\.[0-9]+\.[0-9]+)(?:\.claimed-[0-9]+)?")
_MAX_ADS_PER_FILE = 100


def signature_of(status: os.stat_result, archive: str) -> str:
    """Return a text that differs for another version of the file, and for another archive."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {archive}"


def read_per_job_ads(stream: IO[bytes], origin: str, encoding: str | None) -> Iterator[RawAd]:
    """Read a per-job file. The schedd writes it whole and then renames it, so it never follows a torn record."""
    return (raw._replace(known_intact=not raw.banner) for raw in read_raw_ads(stream, origin, AdKind.HISTORY, encoding))


def warn_of_bad_bytes(raw: RawAd, encoding: str | None) -> None:
    if "\ufffd" in raw.text:
        warn_throttled(
            f"an ad has bytes that are not {encoding or 'valid Unicode'}, which are stored as U+FFFD",
            at=f"{raw.origin}:{raw.line}",
            remedy="If the whole file has another encoding, give it, as in --encoding latin-1.",
        )


def whole_ads(ads: Iterator[RawAd], path: str) -> list[RawAd]:
    whole = list(islice(ads, _MAX_ADS_PER_FILE + 1))
    if not whole or len(whole) > _MAX_ADS_PER_FILE or whole[-1].role is AdKind.CUT_OFF:
        raise InputError(f"{path} is not one job's ad", "If it holds history, give it to `condor-archiver backfill`.")
    return whole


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
