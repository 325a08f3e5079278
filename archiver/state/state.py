"""The state file: its tables, the values of its keys, and each source's counts and health."""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from archiver.state import keys
from archiver.state.database import DamagedError, Database, T
from archiver.state.dead_letters import DeadLetters
from archiver.state.gaps import Gaps
from archiver.state.parked import PARKED, ParkedRecords
from archiver.state.source_id import SourceId

OUTCOMES = ("stored", "already_there", "filtered", "dead")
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
    (
        "ALTER TABLE sources ADD COLUMN warnings TEXT NOT NULL DEFAULT '[]'",
        """CREATE TABLE custom_fields (index_name TEXT, field TEXT, owner TEXT, jobs INTEGER NOT NULL,
           PRIMARY KEY (index_name, field)) WITHOUT ROWID""",
    ),
    (
        """CREATE TABLE per_job_directories (id INTEGER PRIMARY KEY, source TEXT NOT NULL UNIQUE,
           clock REAL NOT NULL DEFAULT 1, wall REAL, uptime REAL, first_taken TEXT, first_taken_at REAL,
           last_taken REAL)""",
        """CREATE TABLE per_job_files (directory INTEGER, name TEXT, signature TEXT NOT NULL, archived REAL,
           seen_in INTEGER, PRIMARY KEY (directory, name)) WITHOUT ROWID""",
        "CREATE INDEX per_job_files_by_age ON per_job_files (directory, archived)",
        "INSERT INTO per_job_directories (source) SELECT DISTINCT source FROM files WHERE source LIKE 'per-job:%'",
        """INSERT INTO per_job_files SELECT id, name, replace(signature, ' unusable', ''),
           CASE WHEN signature NOT LIKE '% unusable' THEN 0 END, NULL
           FROM files JOIN per_job_directories USING (source)""",
        "DELETE FROM files WHERE source LIKE 'per-job:%'",
    ),
    (
        """UPDATE cursors SET cursor = replace(cursor, '}', ',"skips_next":true}')
           WHERE name GLOB 'backoff *' AND name || ' (next attempt)' IN (SELECT name FROM cursors)""",
        "DELETE FROM cursors WHERE name GLOB 'backoff * (next attempt)'",
    ),
)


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
    gaps_since: int | None = None  # the start of the first gap; 0 if that is not known
    gaps_until: int | None = None  # the end of the last gap
    dead_letters: int = 0
    parked: int = 0
    warnings: list[str] = field(default_factory=list)

    @property
    def source(self) -> SourceId:
        return SourceId.parse(self.name)

    def lag(self, now: float) -> float | None:
        """Return the seconds for which the archive may have been behind the source."""
        return None if self.last_success is None else max(now - self.last_success, 0)


class State:
    """Gives access to the state directory. Only the process that holds the lock `owns` the directory."""

    def __init__(self, directory: Path, *, owns: bool = False) -> None:
        self.directory = directory
        self.database = Database(directory / "state.db", MIGRATIONS, owns=owns)
        self.parked = ParkedRecords(directory)
        self.gaps = Gaps(self.database)
        self.dead_letters = DeadLetters(directory / "dead-letters")

    def get(self, key: keys.Key[T]) -> T | None:
        return self.database.transact(key.read, write=False)

    def save(self, key: keys.Key[T], value: T | None) -> None:
        """Save the key's value, or delete the key if the value is None."""
        self.database.transact(lambda db: key.write(db, value))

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

    def note_success(self, source: str, as_of: float, warnings: Sequence[str] = ()) -> None:
        listed = orjson.dumps(warnings).decode()
        self._note(source, last_attempt=time.time(), last_success=as_of, error=None, backlog=0, warnings=listed)

    def note_failure(self, source: str, error: str) -> None:
        self._note(source, last_attempt=time.time(), error=error)

    def note_warnings(self, source: str, warnings: Sequence[str]) -> None:
        self._note(source, warnings=orjson.dumps(warnings).decode())

    def warnings(self, source: str) -> list[str]:
        rows = self.database.rows("SELECT warnings FROM sources WHERE name = ?", source)
        return orjson.loads(rows[0][0]) if rows else []

    def note_backlog(self, source: str, backlog: int) -> None:
        self._note(source, backlog=backlog)

    def note_verified(self, source: str) -> None:
        self._note(source, verified=time.time())

    def _note(self, source: str, **columns: Any) -> None:
        names, marks = ", ".join(columns), ", ".join("?" * len(columns))
        upsert = f"INSERT INTO sources (name, {names}) VALUES (?, {marks}) ON CONFLICT (name) DO UPDATE"
        self.database.execute(f"{upsert} SET ({names}) = ({marks})", source, *columns.values(), *columns.values())

    def forget_source(self, source: str) -> None:
        """Stop reporting on a source that is gone. The cursor stays, in case the source comes back."""
        self.database.execute("DELETE FROM sources WHERE name = ?", source)

    def verified_at(self, source: str) -> float | None:
        """Return when the source was last compared with the archive. A time in the future counts as never."""
        rows = self.database.rows("SELECT verified FROM sources WHERE name = ? AND verified <= ?", source, time.time())
        return rows[0][0] if rows else None

    def sources(self) -> list[SourceStatus]:
        rows = self.database.rows("SELECT * FROM sources")
        statuses = {row["name"]: SourceStatus(**{**row, "warnings": orjson.loads(row["warnings"])}) for row in rows}
        for source, outcome, total in self.database.rows("SELECT * FROM counts"):
            if source in statuses:
                statuses[source].counts[outcome] = total
        for gap in self.gaps.open():
            status = statuses.setdefault(gap.source, SourceStatus(gap.source))
            status.gaps_since = min(gap.since, status.gaps_since or 0) if status.gaps else gap.since
            status.gaps_until = max(gap.until, status.gaps_until or 0)
            status.gaps += 1
        for source, total in self.dead_letters.count_by_source().items():
            statuses.setdefault(source, SourceStatus(source)).dead_letters = total
        try:
            for source, total in self.parked.count_by_source().items():
                statuses.setdefault(source, SourceStatus(source)).parked = total
        except DamagedError as error:
            statuses[str(PARKED)] = SourceStatus(str(PARKED), last_attempt=time.time(), error=str(error))
        return [statuses[name] for name in sorted(statuses)]

    def archive_id(self, prefix: str, urls: Sequence[str], default: str) -> str:
        """Return the id of the known archive that has this prefix and one of these URLs, or else `default`."""
        known = self.get(keys.archives()) or {}
        alike = [name for name, archive in known.items() if archive.prefix == prefix and {*archive.urls} & {*urls}]
        archive_id = alike[0] if len(alike) == 1 else default
        if self.database.owns:
            others = {name: archive for name, archive in known.items() if name not in alike}
            self.save(keys.archives(), others | {archive_id: keys.KnownArchive(prefix, list(urls))})
        return archive_id

    def backfill_progress(self, backfill: str) -> dict[str, str]:
        """Return how far a backfill has come in each of its files."""
        return dict(map(tuple, self.database.rows("SELECT name, signature FROM files WHERE source = ?", backfill)))

    def save_backfill_progress(self, backfill: str, progress: Mapping[str, str]) -> None:
        rows = [(backfill, *row) for row in progress.items()]
        self.database.execute_many("REPLACE INTO files VALUES (?, ?, ?)", rows)

    def forget_backfill(self, backfill: str) -> None:
        self.database.execute("DELETE FROM files WHERE source = ?", backfill)
