"""Cursors, counts, gaps and each source's health."""

import sqlite3
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from archiver.state.database import Database
from archiver.state.dead_letters import DeadLetters
from archiver.state.gaps import Gaps

OUTCOMES = ("stored", "already_there", "filtered", "dead")


@dataclass
class SourceStatus:
    name: str
    last_attempt: float | None = None
    last_success: float | None = None  # the archive had all that the source held at this time
    error: str | None = None
    backlog: int = 0
    newest_record: int | None = None
    verified: float | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    gaps: int = 0
    dead_letters: int = 0

    def lag(self, now: float) -> float | None:
        """For how long the archive may have been behind the source."""
        return None if self.last_success is None else max(now - self.last_success, 0)


class State:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.database = Database(directory)
        self.gaps = Gaps(self.database)
        self.dead_letters = DeadLetters(directory / "dead-letters")

    def cursor(self, name: str) -> Any:
        query = "SELECT cursor FROM cursors WHERE name = ?"
        row = self.database.transact(lambda db: db.execute(query, (name,)).fetchone(), write=False)
        try:
            return orjson.loads(row[0]) if row else None
        except orjson.JSONDecodeError:
            return None

    def save_cursor(self, name: str, cursor: Any) -> None:
        """None forgets it."""
        if cursor is None:
            self.database.transact(lambda db: db.execute("DELETE FROM cursors WHERE name = ?", (name,)))
        else:
            row = (name, orjson.dumps(cursor).decode())
            self.database.transact(lambda db: db.execute("REPLACE INTO cursors VALUES (?, ?)", row))

    def count(self, source: str, counts: Mapping[str, int], newest_record: int) -> None:
        def add(db: sqlite3.Connection) -> None:
            db.executemany(
                "INSERT INTO counts VALUES (?, ?, ?) "
                "ON CONFLICT (source, outcome) DO UPDATE SET total = total + excluded.total",
                [(source, outcome, total) for outcome, total in counts.items() if total],
            )
            db.execute("INSERT OR IGNORE INTO sources (name) VALUES (?)", (source,))
            db.execute(
                "UPDATE sources SET newest_record = nullif(max(coalesce(newest_record, 0), ?), 0), "
                "backlog = max(backlog - ?, 0) WHERE name = ?",
                (newest_record, sum(counts.values()), source),
            )

        self.database.transact(add)

    def note_success(self, source: str, as_of: float) -> None:
        self._note(source, last_attempt=time.time(), last_success=as_of, error=None, backlog=0)

    def note_failure(self, source: str, error: str) -> None:
        self._note(source, last_attempt=time.time(), error=error)

    def note_backlog(self, source: str, backlog: int) -> None:
        self._note(source, backlog=backlog)

    def note_verified(self, source: str) -> None:
        self._note(source, verified=time.time())

    def _note(self, source: str, **columns: Any) -> None:
        def update(db: sqlite3.Connection) -> None:
            db.execute("INSERT OR IGNORE INTO sources (name) VALUES (?)", (source,))
            assignments = ", ".join(f"{column} = ?" for column in columns)
            db.execute(f"UPDATE sources SET {assignments} WHERE name = ?", (*columns.values(), source))

        self.database.transact(update)

    def forget_source(self, source: str) -> None:
        """Stop reporting on a source that is gone. Its cursor stays, in case it comes back."""
        self.database.transact(lambda db: db.execute("DELETE FROM sources WHERE name = ?", (source,)))

    def verified_at(self, source: str) -> float | None:
        query = "SELECT verified FROM sources WHERE name = ?"
        row = self.database.transact(lambda db: db.execute(query, (source,)).fetchone(), write=False)
        return row[0] if row else None

    def sources(self) -> list[SourceStatus]:
        def read(db: sqlite3.Connection) -> dict[str, SourceStatus]:
            found = {row["name"]: SourceStatus(**row) for row in db.execute("SELECT * FROM sources")}
            for source, outcome, total in db.execute("SELECT * FROM counts"):
                if source in found:
                    found[source].counts[outcome] = total
            return found

        found = self.database.transact(read, write=False)
        for gap in self.gaps.open():
            found.setdefault(gap.source, SourceStatus(gap.source)).gaps += 1
        for source, total in self.dead_letters.count_by_source().items():
            found.setdefault(source, SourceStatus(source)).dead_letters = total
        return [found[name] for name in sorted(found)]

    def archived_files(self, source: str) -> dict[str, str]:
        """For a directory whose files are left in place: each archived file's signature."""
        query = "SELECT name, signature FROM files WHERE source = ?"
        return self.database.transact(lambda db: dict(map(tuple, db.execute(query, (source,)))), write=False)

    def update_files(self, source: str, archived: Mapping[str, str], gone: Iterable[str] = ()) -> None:
        def update(db: sqlite3.Connection) -> None:
            db.executemany("REPLACE INTO files VALUES (?, ?, ?)", [(source, *entry) for entry in archived.items()])
            db.executemany("DELETE FROM files WHERE source = ? AND name = ?", [(source, name) for name in gone])

        self.database.transact(update)
