"""The name and the content of one per-job file."""

import os
import re
from collections.abc import Iterator
from itertools import islice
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
    """Read a per-job file. The schedd renames it into place whole, so it never follows a torn record."""
    return (raw._replace(known_intact=not raw.banner) for raw in read_raw_ads(stream, origin, AdKind.HISTORY, encoding))


def warn_of_bad_bytes(raw: RawAd, encoding: str | None) -> None:
    if "\ufffd" in raw.text:
        warn_throttled(
            f"an ad has bytes that are not {encoding or 'valid Unicode'}, which are stored as U+FFFD",
            at=f"{raw.origin}:{raw.line}",
            remedy="If the whole file has another encoding, give it, as in --encoding latin-1.",
        )


def whole_ads(ads: Iterator[RawAd], path: str) -> list[RawAd]:
    found = list(islice(ads, _MAX_ADS_PER_FILE + 1))
    if not found or len(found) > _MAX_ADS_PER_FILE or found[-1].role is AdKind.CUT_OFF:
        raise InputError(f"{path} is not one job's ad", "If it holds history, give it to `condor-archiver backfill`.")
    return found
