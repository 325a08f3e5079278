"""Says which files of a directory have changed, and when the directory must be listed all the same.

inotify names the files, at a cost that does not grow with the directory. But inotify misses what another
machine writes to a network file system. So inotify is trusted only after reporting a file from the schedd, and only
until the directory's time moves without an event. Without that trust, a move of the time calls for a listing.
"""

import contextlib
import ctypes
import os
import re
import time
import zlib
from collections.abc import Iterator
from multiprocessing import RawValue
from pathlib import Path

from inotify_simple import Event, INotify, flags

from archiver.core.errors import SourceError
from archiver.core.logs import warn_throttled
from archiver.core.times import HOUR

CLAIMED = ".claimed-"  # a file is renamed before it is removed, and a crash can leave it under that name
FILE_NAME = re.compile(r"(history\.[0-9]+\.[0-9]+)(?:\.claimed-[0-9]+)?")
_ARRIVALS = flags.MOVED_TO | flags.CREATE
_EVENTS = _ARRIVALS | flags.CLOSE_WRITE | flags.ATTRIB | flags.DELETE | flags.MOVED_FROM | flags.ONLYDIR
_COARSE_TIME_SECONDS = 2  # a second change within this time may leave the directory's time as it is
_REST_AFTER_LISTING = 4  # times the CPU time that the listing took


class _Memory(ctypes.Structure):
    """Holds what one worker leaves to the next. Times are monotonic."""

    _fields_ = (
        ("in_use", ctypes.c_bool),
        ("is_trusted", ctypes.c_bool),
        ("had_events", ctypes.c_bool),
        ("descriptor", ctypes.c_int),
        ("identity", ctypes.c_uint32),
        ("modified_ns", ctypes.c_int64),
        ("settles_at", ctypes.c_double),
        ("listed_at", ctypes.c_double),
        ("rests_until", ctypes.c_double),
        ("full_check_at", ctypes.c_double),
    )


class Watch:
    """Watches a directory. The main process makes the watch, so that the kernel queues events between two workers.

    Only workers touch the directory, since its mount may hang.
    """

    def __init__(self, directory: Path, *, use_inotify: bool = True) -> None:
        self.directory = directory
        self._memory = RawValue(_Memory)
        try:
            self._inotify = INotify() if use_inotify else None
        except OSError as error:
            self._inotify = None
            _warn_of_listing(error)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Enclose one worker's turn. After a turn that failed or was killed, events may be lost."""
        if self._memory.in_use:
            self._memory.full_check_at = 0
        self._memory.in_use = True
        yield
        self._memory.in_use = False

    @property
    def identity(self) -> int:
        """The directory's identity when `changes` last looked."""
        return int(self._memory.identity)

    def identity_now(self) -> int:
        return self._stat()[0]

    def changes(self) -> dict[str, bool]:
        """Return the per-job files that inotify has named since the last call, each with whether it has arrived."""
        memory = self._memory
        identity, modified_ns = self._stat()
        descriptor, events = self._read_events()
        overflowed = any(event.mask & flags.Q_OVERFLOW for event in events)
        if overflowed or (identity, descriptor) != (memory.identity, memory.descriptor):
            memory.identity, memory.descriptor, memory.full_check_at, memory.is_trusted = identity, descriptor, 0, False
        events = [event for event in events if event.wd == descriptor]
        if modified_ns != memory.modified_ns:
            memory.modified_ns, memory.settles_at = modified_ns, time.monotonic() + _COARSE_TIME_SECONDS
            # The last call may have read the event just after reading the directory's time.
            memory.is_trusted &= bool(events) or memory.had_events
        memory.had_events = bool(events)
        names = {event.name: False for event in events if FILE_NAME.fullmatch(event.name)}
        for event in events:
            if event.mask & _ARRIVALS and event.name in names and CLAIMED not in event.name:
                names[event.name] = memory.is_trusted = True
        return names

    @property
    def needs_full_check(self) -> bool:
        return bool(time.monotonic() >= self._memory.full_check_at)

    @property
    def needs_listing(self) -> bool:
        memory = self._memory
        return not memory.is_trusted and memory.listed_at < memory.settles_at and time.monotonic() >= memory.rests_until

    def begin_full_check(self) -> None:
        self._memory.full_check_at = float("inf")

    def end_full_check(self, files: int) -> None:
        """Plan the next check: after a minute for each 1,000 files, at most an hour, or at once if events were lost."""
        pause = min(max(files / 1000, 1) * 60, HOUR)
        self._memory.full_check_at = min(self._memory.full_check_at, time.monotonic() + pause)

    def listing(self) -> Iterator[os.DirEntry[str]]:
        """Yield the entries that are named as per-job files."""
        began, began_cpu = time.monotonic(), time.process_time()
        with self._naming_errors(), os.scandir(self.directory) as entries:
            yield from (entry for entry in entries if FILE_NAME.fullmatch(entry.name))
        self._memory.listed_at = began
        self._memory.rests_until = time.monotonic() + _REST_AFTER_LISTING * (time.process_time() - began_cpu)

    def _stat(self) -> tuple[int, int]:
        """Return the directory's identity and time. A mount point has another identity while nothing is mounted."""
        with self._naming_errors():
            descriptor = os.open(self.directory, os.O_RDONLY | os.O_DIRECTORY)  # makes NFS ask its server
            try:
                status, file_system = os.fstat(descriptor), os.fstatvfs(descriptor)
            finally:
                os.close(descriptor)
        return zlib.crc32(f"{file_system.f_fsid} {status.st_ino}".encode()), status.st_mtime_ns

    def _read_events(self) -> tuple[int, list[Event]]:
        """Return the watch's descriptor, which is new if the directory is, and the events."""
        if self._inotify is not None:
            try:
                return self._inotify.add_watch(self.directory, _EVENTS), self._inotify.read(timeout=0)
            except OSError as error:
                _warn_of_listing(error)
        return 0, []

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(
                f"cannot list {self.directory}: {error.strerror}",
                "Check that it exists, is mounted, and can be read by this user.",
            ) from None


def _warn_of_listing(error: OSError) -> None:
    remedy = "Raise the sysctls fs.inotify.max_user_instances and max_user_watches."
    warn_throttled("cannot use inotify, so per-job files are found by listing", cause=error.strerror, remedy=remedy)
