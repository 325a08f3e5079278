"""Reads files, directories and standard input, for `backfill`, `convert` and `verify`."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from archiver.classad.formats.framing import INPUT_FORMATS_REMEDY, NoAdsError, read_raw_ads
from archiver.classad.model import AdKind, RawAd
from archiver.classad.transfer_records import in_parts
from archiver.core.errors import InputError, UsageError
from archiver.core.logs import log, warn_throttled
from archiver.ingest.sources.adstash import AdRebuilder
from archiver.ingest.sources.batch import BATCH_ADS, is_full
from archiver.ingest.sources.per_job import read_per_job_ads, warn_of_bad_bytes
from archiver.ingest.sources.per_job_watch import FILE_NAME

STANDARD_INPUT = "-"
EDGE_ADS = 9
_FINISHED = "finished"


class InputFile(NamedTuple):
    path: str
    size: int
    signature: str  # empty for a pipe, which cannot be resumed
    named: bool  # by the user, and not found in a directory


class FirstAndLastAds(NamedTuple):
    """The first and last ads of a file, which show the stretch of history that it covers."""

    head: list[RawAd]
    tail: list[RawAd]


@dataclass
class FileBatch:
    ads: list[RawAd] = field(default_factory=list)
    progress: dict[str, str] = field(default_factory=dict)  # how far each file is read, by path
    finished: list[FirstAndLastAds] = field(default_factory=list)
    bytes_read: int = 0
    characters: int = 0


def _describe(path: str, *, named: bool) -> InputFile:
    status = Path(path).stat()
    signature = f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}" if Path(path).is_file() else ""
    return InputFile(path, status.st_size, signature, named)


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
                        warn_throttled("skipped something that is not a regular file", file=str(path))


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
    """Reads files in batches. The ads that `progress`, from an interrupted command, shows as read are skipped.

    Another archiver's documents are rebuilt as ads, with the types in the setting `promote`.
    """

    def __init__(
        self,
        paths: Sequence[str],
        encoding: str | None,
        progress: Mapping[str, str] | None = None,
        promote: Mapping[str, str] | None = None,
    ) -> None:
        self.encoding = encoding
        self.files = find_files(paths)
        self.total_bytes = sum(file.size for file in self.files)
        self.failures: list[str] = []
        self.ads_found = 0
        self.ads_resumed = 0
        self._progress = progress or {}
        self._rebuilder = AdRebuilder(promote)
        self._batch = FileBatch()
        self._bytes_before = 0

    def batches(self, max_ads: int = BATCH_ADS) -> Iterator[FileBatch]:
        for file in self.files:
            is_stdin = file.path == STANDARD_INPUT
            # Unlike U+FFFD, backslashes keep two undecodable names apart.
            origin = "standard input" if is_stdin else os.fsencode(file.path).decode(errors="backslashreplace")
            try:
                with contextlib.nullcontext(sys.stdin.buffer) if is_stdin else Path(file.path).open("rb") as stream:
                    yield from self._read(file, stream, origin, max_ads)
            except OSError as error:
                self._fail(InputError(f"cannot read {origin}: {error.strerror}", "Check its rights, and the disk."))
            except InputError as error:
                # A spool directory holds other files too, and a history file is empty after its rotation.
                is_harmless = not file.named or (file.signature and not file.size)
                if isinstance(error, NoAdsError) and is_harmless and len(self.files) > 1:
                    warn_throttled("skipped a file", cause=error.problem, remedy=error.remedy)
                else:
                    self._fail(error)
            self._bytes_before += file.size
        if self._batch.ads or self._batch.finished:
            yield self._take(self._bytes_before)

    def raise_if_empty(self) -> None:
        if not self.ads_found:
            raise UsageError("no ads were found", INPUT_FORMATS_REMEDY)

    def _fail(self, error: InputError) -> None:
        if len(self.files) == 1 and not self.ads_found:
            raise UsageError(error.problem, error.remedy) from None
        self.failures.append(str(error))
        log.error(str(error))

    def _take(self, bytes_read: int) -> FileBatch:
        batch, self._batch = self._batch, FileBatch()
        batch.bytes_read = bytes_read
        return batch

    def _read(self, file: InputFile, stream: IO[bytes], origin: str, max_ads: int) -> Iterator[FileBatch]:
        signature, _, progress = self._progress.get(origin, "").partition(" ")
        done, _, finished = progress.partition(" ")
        skip = int(done) if signature and signature == file.signature else 0
        self.ads_resumed += skip
        if skip and finished:
            self.ads_found += skip
            return
        is_per_job = FILE_NAME.match(Path(file.path).name)
        read = read_per_job_ads if is_per_job else read_raw_ads
        head: list[RawAd] = []
        tail: deque[RawAd] = deque(maxlen=EDGE_ADS)
        number = 0
        for number, raw in enumerate(in_parts(read(stream, origin, encoding=self.encoding)), 1):
            self.ads_found += 1
            warn_of_bad_bytes(raw, self.encoding)
            if raw.role is AdKind.HISTORY or raw.role is AdKind.ATTEMPT:
                tail.append(raw)
                if len(head) < EDGE_ADS:
                    head.append(raw)
            if number > skip:
                self._batch.ads.append(self._rebuilder.from_file(raw))
                self._batch.characters += len(raw.text)
                if is_full(self._batch.ads, self._batch.characters, max_ads):
                    self._note_progress(file, origin, str(number))
                    yield self._take(self._bytes_before + (stream.tell() if file.signature else 0))
        self._note_progress(file, origin, f"{number} {_FINISHED}")
        if len(head) > 1:
            self._batch.finished.append(FirstAndLastAds(head, list(tail)))

    def _note_progress(self, file: InputFile, origin: str, progress: str) -> None:
        if file.signature:
            self._batch.progress[origin] = f"{file.signature} {progress}"
