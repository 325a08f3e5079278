"""The SQLite file. It is opened for each transaction, because a connection must not cross a fork."""

import contextlib
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from archiver.errors import StateError, UsageError
from archiver.logs import log

Result = TypeVar("Result")

# One entry for each version of the file. A release adds an entry, and never edits one.
MIGRATIONS = (
    (
        """CREATE TABLE sources (name TEXT PRIMARY KEY, last_attempt REAL, last_success REAL, error TEXT,
           backlog INTEGER NOT NULL DEFAULT 0, newest_record INTEGER, verified REAL)""",
        "CREATE TABLE cursors (name TEXT PRIMARY KEY, cursor TEXT NOT NULL)",
        "CREATE TABLE counts (source TEXT, outcome TEXT, total INTEGER NOT NULL, PRIMARY KEY (source, outcome))",
        """CREATE TABLE gaps (id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT NOT NULL, cause TEXT NOT NULL,
           since INTEGER NOT NULL, until INTEGER NOT NULL, found REAL NOT NULL)""",
        """CREATE TABLE files (source TEXT, name TEXT, signature TEXT NOT NULL, PRIMARY KEY (source, name))
           WITHOUT ROWID""",
    ),
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def unusable(directory: Path, cause: object) -> StateError:
    return StateError(
        f"cannot use the state directory {directory}: {cause}",
        "Free space there or fix its rights, or set --state-dir.",
    )


def make_directory(path: Path) -> None:
    """A directory that root makes inside the service's belongs to the service too."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(mode=0o750, exist_ok=True)
        adopt(path)


def adopt(path: Path) -> None:
    if os.geteuid() == 0:
        parent = path.parent.stat()
        os.chown(path, parent.st_uid, parent.st_gid, follow_symlinks=False)


class Database:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / "state.db"
        self._lock: int | None = None

    def transact(self, work: Callable[[sqlite3.Connection], Result], *, write: bool = True) -> Result:
        """Run `work` as one transaction. A damaged file is set aside, which costs a comparison with the archive."""
        try:
            try:
                with self._transaction(write=write) as connection:
                    return work(connection)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in _DAMAGE and "no such table" not in str(error):
                    raise
                self._set_aside(error)
                with self._transaction(write=write) as connection:
                    return work(connection)
        except (sqlite3.Error, OSError) as error:
            raise unusable(self.directory, error) from None

    def check_writable(self) -> None:
        self.transact(lambda db: db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}"))

    @contextlib.contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        exists = self.path.exists()
        if write and not exists:
            make_directory(self.directory)
            self.path.touch(0o640)
            adopt(self.path)
        # Reading creates nothing, so `status` leaves no trace.
        connection = sqlite3.connect(self.path if write or exists else ":memory:", timeout=20, isolation_level=None)
        with contextlib.closing(connection):
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA journal_mode = TRUNCATE" if write else "PRAGMA busy_timeout = 20000")
            outdated = self._version(connection) < len(MIGRATIONS)
            connection.execute("BEGIN IMMEDIATE" if write or outdated else "BEGIN")
            if outdated:
                for migration in MIGRATIONS[self._version(connection) :]:
                    for statement in migration:
                        connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
            yield connection
            connection.execute("COMMIT")

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise UsageError(
                f"{self.path} has version {version}, from a newer release; this one knows {len(MIGRATIONS)}",
                "Upgrade condor-archiver, or use another --state-dir.",
            )
        return version

    def _set_aside(self, cause: Exception) -> None:
        aside = self.path.with_name(f"state.db.damaged-{time.time_ns()}")
        with contextlib.suppress(FileNotFoundError):
            self.path.rename(aside)
        self.path.with_name("state.db-journal").unlink(missing_ok=True)
        log.error(
            "the state file is damaged; sources will be compared with the archive", cause=str(cause), kept=str(aside)
        )

    def lock(self) -> None:
        """Claim the directory for this process's life. Workers do not inherit the claim."""
        try:
            make_directory(self.directory)
            self._lock = os.open(self.directory / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o644)
            adopt(self.directory / "daemon.lock")
        except OSError as error:
            raise unusable(self.directory, error.strerror) from None
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise StateError(
                f"another condor-archiver is already running with the state directory {self.directory}",
                "Stop it, or give this one its own --state-dir.",
            ) from None

    def is_locked(self) -> bool:
        """Whether a daemon, this process included, holds the directory."""
        if self._lock is not None:
            return True  # opening and closing the file here would give up the lock
        try:
            descriptor = os.open(self.directory / "daemon.lock", os.O_RDONLY)
        except OSError:
            return False
        try:
            os.lockf(descriptor, os.F_TEST, 0)
        except OSError:
            return True
        finally:
            os.close(descriptor)
        return False
