"""Reads a `PER_JOB_HISTORY_DIR`. Its owner and mode are never changed: a schedd that cannot write there crashes."""

import contextlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import IO, TypeVar

from archiver import workers
from archiver.ads.framing import read_raw_ads
from archiver.ads.model import AdKind, RawAd
from archiver.config.per_job import PerJob
from archiver.errors import InputError, SourceError
from archiver.logs import warn_throttled
from archiver.records.document import Document, Place
from archiver.source_id import SourceId, SourceKind
from archiver.sources.batch import Batch, is_full
from archiver.state import State

Item = TypeVar("Item")

# A file is renamed before it is removed, and a crash can leave it under that name.
FILE_NAME = re.compile(r"(history\.[0-9]+\.[0-9]+)(?:\.claimed-[0-9]+)?")
_UNUSABLE = " unusable"
_EMPTY_FILE_GRACE_SECONDS = 5
_MAX_ADS_PER_FILE = 100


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


@dataclass
class _PendingBatch:
    ads: list[RawAd] = field(default_factory=list)
    refused: list[tuple[Document, str]] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)
    characters: int = 0


class PerJobDirectory:
    def __init__(self, directory: Path, settings: PerJob, state: State, archive: str, encoding: str | None) -> None:
        self.encoding = encoding
        self.directory, self.settings, self.state, self.archive = directory, settings, state, archive
        self.name = str(SourceId(SourceKind.PER_JOB, str(directory)))
        self.problems: list[str] = []
        self._modified = (0, 0.0)  # the directory's time, and when we first saw that
        self._done = state.archived_files(self.name)  # files that were read and are still there

    def batches(self, *, thorough: bool = True) -> Iterator[Batch]:
        """Make one pass. Unless it is `thorough`, a file that was read is looked at again only if it was replaced."""
        if thorough:
            self.problems = []
        names = self._new_files(thorough=thorough)
        if len(names) > 100:
            self.state.note_backlog(self.name, len(names))
        pending = _PendingBatch()
        for name in _with_heartbeats(names):
            self._read(name, pending)
            if is_full(pending.ads, pending.characters) or (name == names[-1] and pending.signatures):
                yield Batch(
                    pending.ads, refused=pending.refused, acknowledge=partial(self._acknowledge, pending.signatures)
                )
                pending = _PendingBatch()

    def may_have_changed(self) -> bool:
        """Whether to list the directory again: a large one only just after its time moved, which may be coarse."""
        if len(self._done) < 1000:
            return True
        with contextlib.suppress(OSError):
            if (modified := self.directory.stat().st_mtime_ns) != self._modified[0]:
                self._modified = (modified, time.monotonic())
        return time.monotonic() - self._modified[1] < 2

    def _signature(self, status: os.stat_result) -> str:
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {self.archive}"

    def _new_files(self, *, thorough: bool) -> list[str]:
        new, present, leftovers = [], set(), {}
        try:
            with os.scandir(self.directory) as entries:
                for entry in _with_heartbeats(entries):
                    known = self._done.get(entry.name)
                    if known is None:
                        if FILE_NAME.fullmatch(entry.name) and self._is_regular(entry):
                            new.append(entry.name)
                        continue
                    present.add(entry.name)
                    if not thorough and known.startswith(f"{entry.inode()} "):
                        continue
                    with contextlib.suppress(FileNotFoundError):
                        if known.removesuffix(_UNUSABLE) != self._signature(entry.stat(follow_symlinks=False)):
                            new.append(entry.name)
                        elif self.settings.after != "leave" and not known.endswith(_UNUSABLE):
                            leftovers[entry.name] = known
        except OSError as error:
            raise SourceError(
                f"cannot list {self.directory}: {error.strerror}",
                "Check that it exists, is mounted, and can be read by this user.",
            ) from None
        workers.heartbeat()
        if gone := self._done.keys() - present:
            self.state.update_files(self.name, {}, gone)
            self._done = {name: self._done[name] for name in present}
        if leftovers:
            self._finish(leftovers)
        return new

    @staticmethod
    def _is_regular(entry: os.DirEntry[str]) -> bool:
        if not (regular := entry.is_file(follow_symlinks=False)):
            warn_throttled("skipped something that is not a regular file", fault=entry.path, file=entry.path)
        return regular

    def _read(self, name: str, pending: _PendingBatch) -> None:
        path = str(self.directory / name)
        try:
            # It may have become a link or a pipe since it was listed.
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
                status = os.fstat(file.fileno())
                just_made = status.st_size == 0 and abs(time.time() - status.st_mtime) < _EMPTY_FILE_GRACE_SECONDS
                if just_made or not stat.S_ISREG(status.st_mode):
                    return
                ads = _whole_ads(read_per_job_ads(file, path, self.encoding), path)
        except FileNotFoundError:
            return
        except OSError as error:
            self._note_problem(f"cannot read {path}: {error.strerror}. Give this user the right to read it.")
        except InputError as error:
            # No dead letter can hold what could not be read, so the file stays too.
            pending.refused.append((_placeholder(path), f"unusable file: {error}"))
            pending.signatures[name] = self._signature(status) + _UNUSABLE
        else:
            for raw in ads:
                warn_of_bad_bytes(raw, self.encoding)
            pending.ads += ads
            pending.characters += sum(len(raw.text) for raw in ads)
            pending.signatures[name] = self._signature(status)

    def _note_problem(self, problem: str) -> None:
        if len(self.problems) < 3 and problem not in self.problems:
            self.problems.append(problem)

    def _acknowledge(self, signatures: dict[str, str]) -> None:
        """Dispose of the files that were read. One whose dead letter holds no job stays, since it is the only copy."""
        letters = self.state.dead_letters
        refused = {Path(origin).name.partition(":")[0] for origin in letters.pop_last_unidentified_origins()}
        for name, signature in signatures.items():
            if signature.endswith(_UNUSABLE):
                continue
            if name in refused:
                signatures[name] += _UNUSABLE
            if self._done.get(name, "").endswith(_UNUSABLE):
                letters.withdraw(self.name, _placeholder(str(self.directory / name)))
        self._finish(signatures)

    def _finish(self, signatures: dict[str, str]) -> None:
        staying = {}
        for name, signature in _with_heartbeats(signatures.items()):
            keep = self.settings.after == "leave" or signature.endswith(_UNUSABLE)
            if stays_as := name if keep else self._dispose(name, signature):
                staying[stays_as] = signature
        if changed := {name: signature for name, signature in staying.items() if self._done.get(name) != signature}:
            self.state.update_files(self.name, changed)
            self._done |= changed

    def _dispose(self, name: str, signature: str) -> str | None:
        """Delete or move the file, unless it has changed. If that fails, return the name that it now has."""
        path = self.directory / name
        plain_name = name.partition(".claimed")[0]
        claimed = self.directory / f"{plain_name}.claimed-{time.time_ns()}"
        try:
            if self._signature(path.lstat()) == signature:
                if self.settings.move_to:
                    self.settings.move_to.mkdir(parents=True, exist_ok=True)
                    if not os.access(self.settings.move_to, os.W_OK | os.X_OK):
                        raise PermissionError(0, f"cannot write to {self.settings.move_to}")
                # The schedd can replace the file at any moment, but not once it has another name.
                path = path.rename(claimed)
                if self._signature(claimed.lstat()) == signature:
                    self._remove(claimed, plain_name)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._note_problem(
                f"cannot {self.settings.after} archived files in {self.directory}: {error.strerror}. "
                'Give this user write access, or set per_job.after = "leave".'
            )
            return path.name
        return None

    def _remove(self, path: Path, name: str) -> None:
        if not (folder := self.settings.move_to):
            path.unlink()
            return
        names = (folder / (f"{name}.{number}" if number else name) for number in count())
        target = next(target for target in names if not target.exists())
        try:
            shutil.move(path, target)
        except OSError:
            if path.exists():
                target.unlink(missing_ok=True)  # half a copy, on a full disk
            raise


def _placeholder(path: str) -> Document:
    return Document(Place("jobs", "", 0), {"file": path}, 0, path)


def _with_heartbeats(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items with heartbeats, so that a large directory on a slow mount is not taken for a hung one."""
    for number, item in enumerate(items, 1):
        if number % 250 == 0:
            workers.heartbeat()
        yield item


def _whole_ads(ads: Iterator[RawAd], path: str) -> list[RawAd]:
    found = list(islice(ads, _MAX_ADS_PER_FILE + 1))
    if not found or len(found) > _MAX_ADS_PER_FILE or found[-1].role is AdKind.CUT_OFF:
        raise InputError(f"{path} is not one job's ad", "If it holds history, give it to `condor-archiver backfill`.")
    return found
