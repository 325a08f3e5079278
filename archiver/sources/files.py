"""Files, directories and standard input, for `backfill`, `convert` and `verify`."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from archiver.ads.framing import WHAT_TO_GIVE, NoAdsError, read_raw_ads
from archiver.ads.model import RawAd, Role
from archiver.errors import InputError, UsageError
from archiver.logs import log, warn_sparingly
from archiver.sources.batch import is_full
from archiver.sources.per_job import FILE_NAME

STANDARD_INPUT = "-"
EDGE_ADS = 9
_FINISHED = "finished"


class InputFile(NamedTuple):
    path: str
    size: int
    stamp: str  # empty for a pipe, which cannot be resumed
    named: bool  # by the user, and not found in a directory


class Edges(NamedTuple):
    """The first and last ads of a file, which show the stretch of history that it covers."""

    head: list[RawAd]
    tail: list[RawAd]


@dataclass
class FileBatch:
    ads: list[RawAd] = field(default_factory=list)
    progress: dict[str, str] = field(default_factory=dict)  # by path, how far it is read
    finished: list[Edges] = field(default_factory=list)
    bytes_read: int = 0
    characters: int = 0


def _describe(path: str, *, named: bool) -> InputFile:
    status = Path(path).stat()
    stamp = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}" if Path(path).is_file() else ""
    return InputFile(path, status.st_size, stamp, named)


def _walk(directory: str) -> Iterator[InputFile]:
    def fail(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(directory, onerror=fail):
        subfolders.sort()
        for name in sorted(names):
            path = Path(folder, name)
            if not name.startswith("."):  # such as the schedd's half-written files
                with contextlib.suppress(FileNotFoundError):
                    if path.is_file() and not path.is_symlink():
                        yield _describe(str(path), named=False)
                    else:
                        warn_sparingly("skipped something that is not a regular file", file=str(path))


def find_files(paths: Sequence[str]) -> list[InputFile]:
    files: list[InputFile] = []
    for path in dict.fromkeys(paths):
        try:
            if path == STANDARD_INPUT:
                files.append(InputFile(path, 0, "", named=True))
            elif Path(path).is_dir():
                files += _walk(path)
            else:
                files.append(_describe(path, named=True))
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}", "Check the name and rights.") from None
    return files


class FileReader:
    """`progress` is what the batches of an interrupted run said."""

    def __init__(self, paths: Sequence[str], progress: Mapping[str, str] | None = None) -> None:
        self.files = find_files(paths)
        self.total_bytes = sum(file.size for file in self.files)
        self.failures: list[str] = []
        self.ads_found = 0
        self.ads_resumed = 0
        self._progress = progress or {}
        self._batch = FileBatch()
        self._bytes_before = 0

    def batches(self) -> Iterator[FileBatch]:
        for file in self.files:
            origin = "standard input" if file.path == STANDARD_INPUT else _as_text(file.path)
            try:
                with _open(file) as stream:
                    yield from self._read(file, stream, origin)
            except OSError as error:
                self._fail(InputError(f"cannot read {origin}: {error.strerror}", "Check its rights, and the disk."))
            except InputError as error:
                # A spool directory holds other files too, and a history file is empty after its rotation.
                is_harmless = not file.named or (file.stamp and not file.size)
                if isinstance(error, NoAdsError) and is_harmless and len(self.files) > 1:
                    warn_sparingly("skipped a file", cause=error.problem)
                else:
                    self._fail(error)
            self._bytes_before += file.size
        if self._batch.ads or self._batch.finished:
            yield self._take(self._bytes_before)

    def raise_if_empty(self) -> None:
        if not self.ads_found:
            raise UsageError("no ads were found", WHAT_TO_GIVE)

    def _fail(self, error: InputError) -> None:
        if len(self.files) == 1 and not self.ads_found:
            raise UsageError(error.problem, error.remedy) from None
        self.failures.append(str(error))
        log.error(str(error))

    def _take(self, bytes_read: int) -> FileBatch:
        batch, self._batch = self._batch, FileBatch()
        batch.bytes_read = bytes_read
        return batch

    def _read(self, file: InputFile, stream: IO[bytes], origin: str) -> Iterator[FileBatch]:
        stamp, done, finished = [*self._progress.get(origin, "").split(" "), "", ""][:3]
        skip = int(done) if stamp and stamp == file.stamp else 0
        self.ads_resumed += skip
        if skip and finished:
            self.ads_found += skip
            return
        role = Role.HISTORY if FILE_NAME.match(Path(file.path).name) else Role.UNKNOWN
        head: list[RawAd] = []
        tail: deque[RawAd] = deque(maxlen=EDGE_ADS)
        number = 0
        for number, raw in enumerate(read_raw_ads(stream, origin, role), 1):
            self.ads_found += 1
            if raw.role is Role.HISTORY or raw.role is Role.ATTEMPT:
                tail.append(raw)
                if len(head) < EDGE_ADS:
                    head.append(raw)
            if number > skip:
                self._batch.ads.append(raw)
                self._batch.characters += len(raw.text)
                if is_full(self._batch.ads, self._batch.characters):
                    self._note_progress(file, origin, str(number))
                    yield self._take(self._bytes_before + (stream.tell() if file.stamp else 0))
        self._note_progress(file, origin, f"{number} {_FINISHED}")
        if len(head) > 1:
            self._batch.finished.append(Edges(head, list(tail)))

    def _note_progress(self, file: InputFile, origin: str, progress: str) -> None:
        if file.stamp:
            self._batch.progress[origin] = f"{file.stamp} {progress}"


def _as_text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _open(file: InputFile) -> contextlib.AbstractContextManager[IO[bytes]]:
    return contextlib.nullcontext(sys.stdin.buffer) if file.path == STANDARD_INPUT else Path(file.path).open("rb")
