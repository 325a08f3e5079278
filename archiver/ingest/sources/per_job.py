"""Archives the new files of a `PER_JOB_HISTORY_DIR`, and then disposes of them as `per_job.after` says.

The directory's owner and mode are never changed, because a schedd that cannot write there crashes.
"""

import os
import shlex
import shutil
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import IO

from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import AdKind, RawAd
from archiver.config.settings import PerJob
from archiver.core import workers
from archiver.core.errors import InputError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY, iso_time
from archiver.ingest.sources.batch import Batch, Item, in_chunks, is_full
from archiver.ingest.sources.per_job_watch import CLAIMED, Watch
from archiver.records.document import Document, stub
from archiver.state import State
from archiver.state.per_job_files import UNREAD, KnownFile, PerJobFiles
from archiver.state.source_id import SourceId, SourceKind

_EMPTY_FILE_GRACE_SECONDS = 5
_MANY_FILES = 1000  # fewer files do not fill a disk
_LOW_SHARE_FREE = 0.1
_MAX_ADS_PER_FILE = 100


@dataclass
class _PendingBatch:
    ads: list[RawAd] = field(default_factory=list)
    refused: list[tuple[Document, str]] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)
    unusable: set[str] = field(default_factory=set)
    characters: int = 0


class PerJobDirectory:
    """Reads a directory for one turn, which may poll many times. Only a few hundred known files are in memory."""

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
        return [*self._problems, *self._piling_up("delete-later")]

    @property
    def warnings(self) -> list[str]:
        warnings = self._piling_up("leave")
        if self._waits and (taken := self.files.taken()):
            warnings.append(
                f"another program takes files from this directory (first {taken.name}, seen at "
                f"{iso_time(taken.time)}), so none is deleted. A file that it takes first may never reach the archive: "
                "set `pool` to read the schedd's history too. If that program is meant to run, "
                f'set per_job.after = "leave". If it is gone for good, {self._how_to_resume()}'
            )
        if not self._removes_at_once and (low := _low_space(self.directory)) and self.files.has(_MANY_FILES):
            warnings.append(low)
        return warnings

    def _piling_up(self, after: str) -> list[str]:
        """Return a message if `per_job.after` has this value, and the program that took the files has stopped."""
        if self.settings.after != after or not self.files.taking_has_stopped(DAY):
            return []
        remedy = ("" if self._waits else "unset per_job.after and ") + self._how_to_resume()
        cause = f"files pile up in {self.directory}: the program that took them has taken none for a day"
        return [
            f"{cause}, and a full disk stops the schedd. Start that program again. If it is gone for good, {remedy}"
        ]

    def _how_to_resume(self) -> str:
        return f"run `condor-archiver status --resume-deleting {shlex.quote(str(self.directory))}`."

    def _search(self) -> Iterator[list[str]]:
        """Yield names to look at, in short steps: a listing's new names, and in a full check all known names."""
        if is_full_check := self.watch.needs_full_check:
            self.watch.begin_full_check()
        elif not self.watch.needs_listing:
            return
        new, total = [], 0
        for entries in in_chunks(self.watch.listing()):
            known = self.files.get([entry.name for entry in entries])
            new += [entry.name for entry in entries if not known.get(entry.name, UNREAD).has_inode(entry.inode())]
            total += len(entries)
            yield []
        if len(new) > 100:
            self.state.note_backlog(self.name, len(new))
        yield from in_chunks(sorted(new))  # neighbours share the state file's pages
        if is_full_check:
            yield from self.files.names()
            self.watch.end_full_check(0 if self._removes_at_once else total)

    def _archive_reported(self) -> Iterator[Batch]:
        workers.heartbeat()
        changes, removed, self._just_removed = self.watch.changes(), self._just_removed, ()
        for names in in_chunks(changes):
            yield from self._archive(names, arrived=[name for name in names if changes[name] and name not in removed])

    def _archive(self, names: list[str], arrived: Collection[str] = ()) -> Iterator[Batch]:
        """Yield the named files whose present version is not archived."""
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
        """Return the files that are new or changed, and forget the missing files. `arrived` were seen lately."""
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
                elif known.get(name, UNREAD).signature != _signature_of(status, self.archive):
                    changed.append(name)
        if gone:
            seen_in = dict.fromkeys(arrived, self.watch.identity) | {name: known[name].seen_in for name in known}
            self._note_gone({name: seen_in[name] for name in gone if name in seen_in})
        return changed

    def _note_gone(self, seen_in: Mapping[str, int | None]) -> None:
        """Forget files. A file counts as taken by another program if its directory has not been replaced."""
        identity = self.watch.identity_now()
        taken = [name for name in seen_in if seen_in[name] == identity and CLAIMED not in name]
        if taken and not self._removes_at_once:
            self.found_another_program |= self.files.note_taken(taken[0])
        self.files.update({}, seen_in)

    def _read(self, name: str, pending: _PendingBatch) -> bool:
        """Add a file to the batch. Return False if the file must be tried again."""
        path = str(self.directory / name)
        try:
            # The file may have become a link or a pipe since the listing.
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
                status = os.fstat(file.fileno())
                just_made = status.st_size == 0 and abs(time.time() - status.st_mtime) < _EMPTY_FILE_GRACE_SECONDS
                if just_made or not stat.S_ISREG(status.st_mode):
                    return False
                ads = _whole_ads(read_per_job_ads(file, path, self.encoding), path)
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
        pending.signatures[name] = _signature_of(status, self.archive)
        return True

    def _note_problem(self, problem: str) -> None:
        if len(self._problems) < 3 and problem not in self._problems:
            self._problems.append(problem)

    def _acknowledge(self, batch: _PendingBatch) -> None:
        """Record or remove the files that were read. A file whose dead letter holds no job stays, as the only copy."""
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
        """Remove files in short steps. Under `delete` and `move`, only a failure or an old setting leaves any."""
        if self.settings.after == "leave":
            return
        for due in self.files.archived_before(self._began - (DAY if self._waits else 0)):
            self._compare(list(due))
            if self._waits and self.files.taken():
                return
            # If the worker is killed while removing these files, their absence must not be blamed on another program.
            self.files.update({name: file._replace(seen_in=None) for name, file in due.items()})
            staying = self._remove(due)
            self.files.update(staying, due)
            self._just_removed = due
            yield
            if len(staying) == len(due):
                return

    def _remove(self, files: Mapping[str, KnownFile]) -> dict[str, KnownFile]:
        """Remove the unchanged files. Return the files that could not be removed, by their present names."""
        staying = {}
        for name, file in _with_heartbeats(files.items()):
            path, plain_name, move_to = self.directory / name, name.partition(CLAIMED)[0], self.settings.move_to
            try:
                if _signature_of(path.lstat(), self.archive) != file.signature:
                    continue
                if move_to:
                    move_to.mkdir(parents=True, exist_ok=True)
                    if not os.access(move_to, os.W_OK | os.X_OK):
                        raise PermissionError(0, f"cannot write to {move_to}")
                # The schedd can replace the file at any moment, but not once the file has another name.
                path = path.rename(path.with_name(f"{plain_name}{CLAIMED}{time.time_ns()}"))
                if _signature_of(path.lstat(), self.archive) == file.signature:
                    _dispose_of(path, move_to, plain_name)
            except FileNotFoundError:
                pass
            except OSError as error:
                staying[path.name] = file
                self._note_problem(
                    f"cannot {self.settings.verb} archived files in {self.directory}: {error.strerror}. "
                    'Give this user write access, or set per_job.after = "leave".'
                )
        return staying


def _placeholder(path: str) -> Document:
    return stub("jobs", {"file": path}, path)


def _with_heartbeats(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items with heartbeats, so that a large directory on a slow mount is not taken for a hung mount."""
    for number, item in enumerate(items, 1):
        if number % 250 == 0:
            workers.heartbeat()
        yield item


def _low_space(directory: Path) -> str | None:
    try:
        disk = os.statvfs(directory)
    except OSError:  # the next poll reports the cause
        return None
    for what, free, total in (("space", disk.f_bavail, disk.f_blocks), ("inodes", disk.f_favail, disk.f_files)):
        if free < _LOW_SHARE_FREE * total:
            return (
                f"archived files stay in this directory, and its disk has less than {_LOW_SHARE_FREE:.0%} of its "
                f"{what} free. A full disk stops the schedd. Make room, or, if no other program needs the files, set "
                'per_job.after = "delete".'
            )
    return None


def _signature_of(status: os.stat_result, archive: str) -> str:
    """Return a text that differs for another version of the file, and for another archive."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {archive}"


def read_per_job_ads(stream: IO[bytes], origin: str, encoding: str | None) -> Iterator[RawAd]:
    """Read a per-job file. The schedd renames the file only when it is whole, so no torn record precedes the ad."""
    return (raw._replace(known_intact=not raw.banner) for raw in read_raw_ads(stream, origin, AdKind.HISTORY, encoding))


def warn_of_bad_bytes(raw: RawAd, encoding: str | None) -> None:
    if "\ufffd" in raw.text:
        warn_throttled(
            f"an ad has bytes that are not {encoding or 'valid Unicode'}, which are stored as U+FFFD",
            at=f"{raw.origin}:{raw.line}",
            remedy="If the whole file has another encoding, give it, as in --encoding latin-1.",
        )


def _whole_ads(ads: Iterator[RawAd], path: str) -> list[RawAd]:
    whole = list(islice(ads, _MAX_ADS_PER_FILE + 1))
    if not whole or len(whole) > _MAX_ADS_PER_FILE or whole[-1].role is AdKind.CUT_OFF:
        raise InputError(f"{path} is not one job's ad", "If it holds history, give it to `condor-archiver backfill`.")
    return whole


def _dispose_of(path: Path, folder: Path | None, name: str) -> None:
    """Move the file into the folder, under a name that no other file has there. Without a folder, delete the file."""
    if folder is None:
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
