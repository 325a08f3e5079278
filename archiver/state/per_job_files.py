"""Remembers a per-job directory's files that were read and still exist, and whether another program takes files.

Ages are measured on the directory's own clock, which `tick` moves. A directory can hold a million files, so every query
here goes by an index and returns at most a page.
"""

import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from archiver.state.database import Database

_PAGE = 500
_ID = "(SELECT id FROM per_job_directories WHERE source = ?)"


class KnownFile(NamedTuple):
    signature: str
    archived: float | None = None  # when, on the directory's clock. A file without this time is never removed
    seen_in: int | None = None  # the directory's identity, or None if the file's absence would prove nothing

    def has_inode(self, inode: int) -> bool:
        return self.signature.startswith(f"{inode} ")


UNREAD = KnownFile("")


class Taken(NamedTuple):
    """The first file that another program was seen to take."""

    name: str
    time: float


class PerJobFiles:
    def __init__(self, database: Database, source: str) -> None:
        self.database, self.source = database, source

    def tick(self) -> float:
        """Move the directory's clock, and return its time.

        The clock gains the lesser of what the wall clock and the machine's uptime have gained. So setting the date
        does not age a file, and the time between two calls of `run --once` counts.
        """

        def move(db: sqlite3.Connection) -> float:
            self._add_directory(db)
            row = db.execute("SELECT * FROM per_job_directories WHERE source = ?", (self.source,)).fetchone()
            wall, uptime = time.time(), time.clock_gettime(time.CLOCK_BOOTTIME)
            clock: float = row["clock"]
            if row["wall"] is not None:
                has_rebooted = uptime < row["uptime"]
                clock += max(min(wall - row["wall"], uptime if has_rebooted else uptime - row["uptime"]), 0)
            update = "UPDATE per_job_directories SET clock = ?, wall = ?, uptime = ? WHERE source = ?"
            db.execute(update, (clock, wall, uptime, self.source))
            return clock

        return self.database.transact(move)

    def get(self, names: Collection[str]) -> dict[str, KnownFile]:
        return self._files(f"name IN ({', '.join('?' * len(names))})", *names) if names else {}

    def has(self, count: int) -> bool:
        """Return whether at least this many files are known."""
        return bool(self._files("1 LIMIT 1 OFFSET ?", count - 1))

    def names(self) -> Iterator[list[str]]:
        return self._name_pages("1")

    def unread(self) -> Iterator[list[str]]:
        return self._name_pages("archived IS NULL AND signature = ''", by_age=True)

    def _name_pages(self, condition: str, *, by_age: bool = False) -> Iterator[list[str]]:
        page = [""]
        while page := list(
            self._files(f"{condition} AND name > ? ORDER BY name LIMIT {_PAGE}", page[-1], by_age=by_age)
        ):
            yield page

    def archived_before(self, moment: float) -> Iterator[dict[str, KnownFile]]:
        """Yield pages of files, the oldest first."""
        last: tuple[float | None, str] = (0, "")
        condition = f"(archived, name) > (?, ?) AND archived < ? ORDER BY archived, name LIMIT {_PAGE}"
        while page := self._files(condition, *last, moment, by_age=True):
            yield page
            name = next(reversed(page))
            last = (page[name].archived, name)

    def update(self, files: Mapping[str, KnownFile], forget: Collection[str] = ()) -> None:
        """Forget the named files, and then record `files`."""

        def update(db: sqlite3.Connection) -> None:
            self._add_directory(db)
            delete = f"DELETE FROM per_job_files WHERE directory = {_ID} AND name = ?"
            db.executemany(delete, [(self.source, name) for name in forget])
            replace = f"REPLACE INTO per_job_files VALUES ({_ID}, ?, ?, ?, ?)"
            db.executemany(replace, [(self.source, name, *file) for name, file in files.items()])

        if files or forget:
            self.database.transact(update)

    def taken(self) -> Taken | None:
        query = "SELECT first_taken, first_taken_at FROM per_job_directories WHERE source = ?"
        rows = self.database.rows(query, self.source)
        return Taken(*rows[0]) if rows and rows[0][0] else None

    def note_taken(self, name: str) -> bool:
        """Record that another program has taken this file. Return whether this is the first such file."""
        is_first, now = self.taken() is None, self.tick()
        update = """UPDATE per_job_directories SET first_taken = coalesce(first_taken, ?),
                    first_taken_at = coalesce(first_taken_at, ?), last_taken = ? WHERE source = ?"""
        self.database.execute(update, name, time.time(), now, self.source)
        return is_first

    def forget_taken(self) -> None:
        update = "UPDATE per_job_directories SET first_taken = NULL, first_taken_at = NULL, last_taken = NULL"
        self.database.execute(f"{update} WHERE source = ?", self.source)

    def taking_has_stopped(self, seconds: float) -> bool:
        """Return whether a file has waited this long, and the other program has taken none since it was archived."""
        query = (
            "SELECT 1 FROM per_job_directories JOIN per_job_files INDEXED BY per_job_files_by_age ON directory = id "
            "WHERE source = ? AND archived >= last_taken AND archived < clock - ? LIMIT 1"
        )
        return bool(self.database.rows(query, self.source, seconds))

    def _files(self, condition: str, *values: object, by_age: bool = False) -> dict[str, KnownFile]:
        table = "per_job_files INDEXED BY per_job_files_by_age" if by_age else "per_job_files"
        query = f"SELECT name, signature, archived, seen_in FROM {table} WHERE directory = {_ID} AND {condition}"
        rows = self.database.rows(query, self.source, *values)
        return {name: KnownFile(signature, archived, seen_in) for name, signature, archived, seen_in in rows}

    def _add_directory(self, db: sqlite3.Connection) -> None:
        db.execute("INSERT OR IGNORE INTO per_job_directories (source) VALUES (?)", (self.source,))
