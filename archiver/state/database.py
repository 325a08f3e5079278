"""Runs transactions on an SQLite file of the state.

Opening the file costs more than most transactions, so a process keeps the connection with which it wrote last. A
connection must not cross a fork, so each fork closes it first.
"""

import atexit
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

from archiver.core.errors import StateError, UsageError
from archiver.core.logs import log
from archiver.state.files import chown_to_parent_owner, make_directory, state_dir_error, using_state

T = TypeVar("T")

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SET_ASIDE = "set a damaged file aside; sources will be compared with the archive"
_DAMAGE_REMEDY = (
    "Start or restart `condor-archiver run`. It sets the file aside, and compares each history with the archive."
)

_kept: dict[Path, tuple[int, sqlite3.Connection]] = {}  # by path, the file's inode and an idle connection to it


class DamagedError(StateError):
    """A file cannot be read as an SQLite database."""


class Database:
    """Runs transactions on one file, and migrates the file.

    `migrations` has the statements of each version of the file. A release adds a version, and never edits one.
    Reading never changes the file. Only the process that `owns` the directory sets a damaged file aside.
    """

    def __init__(
        self,
        path: Path,
        migrations: Sequence[Sequence[str]],
        *,
        owns: bool = False,
        damage_remedy: str = _DAMAGE_REMEDY,
    ) -> None:
        self.path, self.migrations, self.owns, self.damage_remedy = path, migrations, owns, damage_remedy
        self.on_create: Callable[[sqlite3.Connection], None] = lambda _: None

    def transact(self, work: Callable[[sqlite3.Connection], T], *, write: bool = True) -> T:
        """Run `work` as one transaction."""
        try:
            return self._transact(work, write=write)
        except DamagedError as error:
            if not self.owns:
                raise
            self._set_aside(error.problem)
            return self._transact(work, write=write)

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        return self.transact(lambda db: db.execute(query, values).fetchall(), write=False)

    def execute(self, statement: str, *values: object) -> int:
        """Run one statement, and return the number of rows that it changed."""
        return self.transact(lambda db: db.execute(statement, values).rowcount)

    def execute_many(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        self.transact(lambda db: db.executemany(statement, rows))

    def check(self) -> None:
        """Look for damage in every page of the file."""

        def quick_check(db: sqlite3.Connection) -> None:
            if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self._damaged(verdict.splitlines()[-1])

        self.transact(quick_check, write=False)

    def check_writable(self) -> None:
        self.execute(f"PRAGMA user_version = {len(self.migrations)}")

    def _transact(self, work: Callable[[sqlite3.Connection], T], *, write: bool) -> T:
        try:
            with self._connection(write=write) as db:
                db.row_factory = sqlite3.Row
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._migrate(db)
                result = work(db)
                db.execute("COMMIT")
                return result
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE or "no such table" in str(error):
                raise self._damaged(str(error)) from None
            raise state_dir_error(self.path.parent, error) from None

    @contextlib.contextmanager
    def _connection(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """Yield a connection. One that has written without a failure is kept for as long as the path names its file."""
        inode = _inode(self.path)
        kept_inode, kept = _kept.pop(self.path, (None, None))
        if kept and kept_inode != inode:
            kept.close()
            kept = None
        db = kept or (self._open_to_write() if write else self._open_to_read())
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(db.close)
            yield db
            if inode and (write or kept):
                _close_kept()
                _kept[self.path] = inode, db
                cleanup.pop_all()

    def _open_to_write(self) -> sqlite3.Connection:
        is_new = not self.path.exists()
        if is_new:
            make_directory(self.path.parent)
            self.path.touch(0o640)
            chown_to_parent_owner(self.path)
        db = _connect(self.path)
        if is_new:
            db.execute("PRAGMA auto_vacuum = FULL")
        db.execute("PRAGMA journal_mode = TRUNCATE")
        db.execute("PRAGMA secure_delete = ON")  # so that `erase` leaves nothing behind
        return db

    def _open_to_read(self) -> sqlite3.Connection:
        """Open the file, or a copy in memory if it would first have to be created or migrated."""
        if not self.path.exists():
            return _connect(":memory:")
        db = _connect(self.path)
        if self._version(db) == len(self.migrations):
            return db
        with contextlib.closing(db):
            db.backup(copy := _connect(":memory:"))
        return copy

    def _migrate(self, db: sqlite3.Connection) -> None:
        if (version := self._version(db)) < len(self.migrations):
            for statement in chain.from_iterable(self.migrations[version:]):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {len(self.migrations)}")
            if version == 0:
                self.on_create(db)

    def _version(self, db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if version > len(self.migrations):
            raise UsageError(
                f"{self.path} has version {version}, from a newer release; this one knows {len(self.migrations)}",
                "Upgrade condor-archiver, or use another --state-dir.",
            )
        return version

    def _damaged(self, cause: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged: {cause}", self.damage_remedy)

    def _set_aside(self, cause: str) -> None:
        aside = self.path.with_name(f"{self.path.name}.damaged-{time.time_ns()}")
        # A missing file means that another worker was first.
        with using_state(self.path.parent), contextlib.suppress(FileNotFoundError):
            self.path.rename(aside)
            self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)
            log.error(_SET_ASIDE, cause=cause, kept=str(aside))


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _close_kept() -> None:
    with contextlib.suppress(KeyError):
        while True:
            _kept.popitem()[1][1].close()


os.register_at_fork(before=_close_kept)
atexit.register(_close_kept)


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=20, isolation_level=None, check_same_thread=False)
