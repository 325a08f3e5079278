"""Finds the new files of a per-job directory, and disposes of the archived ones as `per_job.after` says."""

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from archiver.classad.model import RawAd
from archiver.config.settings import PerJob
from archiver.core import workers
from archiver.core.errors import InputError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY
from archiver.ingest.sources.batch import BATCH_ADS, Batch, is_full
from archiver.ingest.sources.per_job import notices
from archiver.ingest.sources.per_job.file import (
    CLAIMED,
    RemovalError,
    read_per_job_ads,
    remove_if_unchanged,
    signature_of,
    warn_of_bad_bytes,
    whole_ads,
)
from archiver.ingest.sources.per_job.watch import Watch
from archiver.records.document import Document, stub
from archiver.state import State
from archiver.state.per_job_files import UNREAD, KnownFile, PerJobFiles
from archiver.state.source_id import SourceId, SourceKind

Item = TypeVar("Item")

_EMPTY_FILE_GRACE_SECONDS = 5
_MANY_FILES = 1000  # fewer are not what fills a disk


@dataclass
class _PendingBatch:
    ads: list[RawAd] = field(default_factory=list)
    refused: list[tuple[Document, str]] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)
    unusable: set[str] = field(default_factory=set)
    characters: int = 0


class PerJobDirectory:
    """One turn over a directory, which may poll many times. It holds only a few hundred known files in memory."""

    def __init__(self, watch: Watch, settings: PerJob, state: State, archive: str, encoding: str | None) -> None:
        self.watch, self.settings, self.state, self.archive, self.encoding = watch, settings, state, archive, encoding
        self.directory = watch.directory
        self.name = str(SourceId(SourceKind.PER_JOB, str(self.directory)))
        self.files = PerJobFiles(state.database, self.name)
        self.found_another_program = False  # in this turn, and not before
        self._waits = settings.after == "delete-later"
        self._removes_at_once = settings.after in ("delete", "move")
        self._problems: list[str] = []
        self._just_removed: Collection[str] = ()
        self._began = self.files.tick()

    def batches(self) -> Iterator[Batch]:
        """Begin the turn: poll, try again what could not be read, and remove the files that are due."""
        for names in self.files.unread():
            yield from self._archive(names)
        yield from self.poll()
        for _ in self._remove_due():
            yield from self._archive_reported()

    def poll(self) -> Iterator[Batch]:
        """Yield the files that are new or have changed. A long listing holds up no file that inotify reports."""
        yield from self._archive_reported()
        for names in self._search():
            yield from self._archive(names, arrived=names)
            yield from self._archive_reported()

    @property
    def problems(self) -> list[str]:
        if self._waits and self.files.taking_has_stopped(DAY):
            return [*self._problems, notices.piling_up(self.directory, leaves=False)]
        return self._problems

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self._waits and (taken := self.files.taken()):
            warnings.append(notices.another_program(self.directory, taken))
        if self.settings.after == "leave" and self.files.taking_has_stopped(DAY):
            warnings.append(notices.piling_up(self.directory, leaves=True))
        if not self._removes_at_once and (low := notices.low_space(self.directory)) and self.files.has(_MANY_FILES):
            warnings.append(low)
        return warnings

    def _search(self) -> Iterator[list[str]]:
        """Yield names to look at, in short steps: the new ones of a listing, and for a full check all known ones."""
        if is_full_check := self.watch.needs_full_check:
            self.watch.begin_full_check()
        elif not self.watch.needs_listing:
            return
        new, total = [], 0
        for entries in _in_chunks(self.watch.listing()):
            known = self.files.get([entry.name for entry in entries])
            new += [entry.name for entry in entries if not known.get(entry.name, UNREAD).has_inode(entry.inode())]
            total += len(entries)
            yield []
        if len(new) > 100:
            self.state.note_backlog(self.name, len(new))
        yield from _in_chunks(sorted(new))  # neighbours share the state file's pages
        if is_full_check:
            yield from self.files.names()
            self.watch.end_full_check(0 if self._removes_at_once else total)

    def _archive_reported(self) -> Iterator[Batch]:
        workers.heartbeat()
        changes, removed, self._just_removed = self.watch.changes(), self._just_removed, ()
        for names in _in_chunks(changes):
            yield from self._archive(names, arrived=[name for name in names if changes[name] and name not in removed])

    def _archive(self, names: list[str], arrived: Collection[str] = ()) -> Iterator[Batch]:
        """Yield those of the files that are not archived as they are now."""
        pending, changed = _PendingBatch(), self._compare(names, arrived)
        unread = []
        for name in _with_heartbeats(changed):
            if not self._read(name, pending):
                unread.append(name)
            if is_full(pending.ads, pending.characters) or (name == changed[-1] and pending.signatures):
                yield Batch(pending.ads, refused=pending.refused, acknowledge=partial(self._acknowledge, pending))
                pending = _PendingBatch()
        self.files.update(dict.fromkeys(unread, UNREAD))

    def _compare(self, names: list[str], arrived: Collection[str] = ()) -> list[str]:
        """Return the files that are new or changed, and forget those that are gone. `arrived` were seen lately."""
        known = self.files.get(names)
        changed, gone = [], []
        for name in _with_heartbeats(names):
            path = f"{self.directory}/{name}"
            try:
                status = os.lstat(path)
            except FileNotFoundError:
                gone.append(name)
            except OSError:
                changed.append(name)  # reading reports the cause
            else:
                if not stat.S_ISREG(status.st_mode):
                    warn_throttled("skipped something that is not a regular file", fault=path, file=path)
                elif known.get(name, UNREAD).signature != signature_of(status, self.archive):
                    changed.append(name)
        if gone:
            seen_in = dict.fromkeys(arrived, self.watch.identity) | {name: known[name].seen_in for name in known}
            self._note_gone({name: seen_in[name] for name in gone if name in seen_in})
        return changed

    def _note_gone(self, seen_in: Mapping[str, int | None]) -> None:
        """Forget files. Another program has taken one if the directory in which it was seen is still there."""
        identity = self.watch.identity_now()
        taken = [name for name in seen_in if seen_in[name] == identity and CLAIMED not in name]
        if taken and not self._removes_at_once:
            self.found_another_program |= self.files.note_taken(taken[0])
        self.files.update({}, seen_in)

    def _read(self, name: str, pending: _PendingBatch) -> bool:
        """Add a file to the batch. Return False if it must be tried again."""
        path = str(self.directory / name)
        try:
            # It may have become a link or a pipe since it was listed.
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
                status = os.fstat(file.fileno())
                just_made = status.st_size == 0 and abs(time.time() - status.st_mtime) < _EMPTY_FILE_GRACE_SECONDS
                if just_made or not stat.S_ISREG(status.st_mode):
                    return False
                ads = whole_ads(read_per_job_ads(file, path, self.encoding), path)
        except FileNotFoundError:
            self._note_gone({name: self.watch.identity})
            return True
        except OSError as error:
            self._note_problem(f"cannot read {path}: {error.strerror}. Give this user the right to read it.")
            return False
        except InputError as error:
            # No dead letter can hold what could not be read, so the file stays too.
            pending.refused.append((_placeholder(path), f"unusable file: {error}"))
            pending.unusable.add(name)
        else:
            for raw in ads:
                warn_of_bad_bytes(raw, self.encoding)
            pending.ads += ads
            pending.characters += sum(len(raw.text) for raw in ads)
        pending.signatures[name] = signature_of(status, self.archive)
        return True

    def _note_problem(self, problem: str) -> None:
        if len(self._problems) < 3 and problem not in self._problems:
            self._problems.append(problem)

    def _acknowledge(self, batch: _PendingBatch) -> None:
        """Record or remove the files that were read. One whose dead letter holds no job stays: it is the only copy."""
        letters = self.state.dead_letters
        refused = {Path(origin).name.partition(":")[0] for origin in letters.pop_last_unidentified_origins()}
        known, now = self.files.get(batch.signatures), self.files.tick()
        archived, unusable = {}, {}
        for name, signature in batch.signatures.items():
            if name in refused or name in batch.unusable:
                unusable[name] = KnownFile(signature)
            else:
                archived[name] = KnownFile(signature, now, self.watch.identity)
            if name not in batch.unusable and name in known and known[name].archived is None:
                letters.withdraw(self.name, _placeholder(str(self.directory / name)))
        self.files.update(unusable | (self._remove(archived) if self._removes_at_once else archived), known)

    def _remove_due(self) -> Iterator[None]:
        """Remove files in short steps. Under `delete` and `move` these are left from a failure or another setting."""
        if self.settings.after == "leave":
            return
        for due in self.files.archived_before(self._began - (DAY if self._waits else 0)):
            self._compare(list(due))
            if self._waits and self.files.taken():
                return
            # If we are killed while removing these files, their absence must not be blamed on another program.
            self.files.update({name: file._replace(seen_in=None) for name, file in due.items()})
            staying = self._remove(due)
            self.files.update(staying, due)
            self._just_removed = due
            yield
            if len(staying) == len(due):
                return

    def _remove(self, files: Mapping[str, KnownFile]) -> dict[str, KnownFile]:
        """Remove the files that are unchanged. Return those for which that failed, by the names that they now have."""
        staying = {}
        for name, file in _with_heartbeats(files.items()):
            try:
                remove_if_unchanged(self.directory / name, file.signature, self.archive, self.settings.move_to)
            except RemovalError as error:
                staying[error.name] = file
                self._note_problem(
                    f"cannot {self.settings.verb} archived files in {self.directory}: {error.cause}. "
                    'Give this user write access, or set per_job.after = "leave".'
                )
        return staying


def _placeholder(path: str) -> Document:
    return stub("jobs", {"file": path}, path)


def _in_chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, BATCH_ADS)):
        yield chunk


def _with_heartbeats(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items with heartbeats, so that a large directory on a slow mount is not taken for a hung one."""
    for number, item in enumerate(items, 1):
        if number % 250 == 0:
            workers.heartbeat()
        yield item
