"""Stretches of a source's history that were out of reach."""

import sqlite3
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

import orjson

from archiver.logs import log
from archiver.source_id import SourceId, SourceKind
from archiver.state.database import Database, T
from archiver.state.files import write_atomically
from archiver.times import iso_time

Cause = Literal["scan_limit", "rotated"]

_REMEDIES = {
    "scan_limit": "The daemon's scan limit hides these records. Raise HISTORY_HELPER_MAX_HISTORY there or put "
    "condor_history on the path here, and run `condor-archiver backfill`; or backfill its history files.",
    "rotated": "These records were rotated away before they were read. Backfill the rotated files if you have them, "
    "and raise MAX_HISTORY_LOG or MAX_HISTORY_ROTATIONS.",
}


class Gap(NamedTuple):
    id: int
    source: str
    cause: Cause
    since: int  # 0 when it reaches back further than we know
    until: int
    found: float

    @property
    def remedy(self) -> str:
        remedy = _REMEDIES[self.cause]
        in_epoch_file = SourceId.parse(self.source).kind in (SourceKind.EPOCHS, SourceKind.TRANSFERS)
        return remedy.replace("MAX_HISTORY_", "MAX_EPOCH_HISTORY_") if in_epoch_file else remedy

    @property
    def time_range_text(self) -> str:
        return f"{iso_time(self.since) if self.since else 'the beginning'} to {iso_time(self.until)}"


class Gaps:
    def __init__(self, database: Database) -> None:
        self.database = database
        # Everything else in the state file can be worked out again, so only the gaps have a copy outside it.
        self._copy = database.path.with_name("gaps.json")
        database.on_create = self._restore

    def _restore(self, db: sqlite3.Connection) -> None:
        try:
            db.executemany("INSERT INTO gaps VALUES (?, ?, ?, ?, ?, ?)", orjson.loads(self._copy.read_bytes()))
        except FileNotFoundError:
            pass
        except (ValueError, TypeError, sqlite3.Error) as error:
            log.error("cannot restore the open gaps", file=str(self._copy), cause=str(error))

    def _change(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def change_and_copy(db: sqlite3.Connection) -> T:
            result = work(db)
            if (rows := [tuple(row) for row in db.execute("SELECT * FROM gaps")]) or self._copy.exists():
                write_atomically(self._copy, orjson.dumps(rows))
            return result

        return self.database.transact(change_and_copy)

    def save_copy(self) -> None:
        self._change(lambda _: None)

    def open(self) -> list[Gap]:
        query = "SELECT * FROM gaps ORDER BY source, since"
        return self.database.transact(lambda db: [Gap(*row) for row in db.execute(query)], write=False)

    def record(self, source: str, cause: Cause, since: int, until: int) -> None:
        """Open a gap. One that is found again, as after a crash, is merged with those that it overlaps."""

        def insert(db: sqlite3.Connection) -> Gap:
            overlap = "FROM gaps WHERE source = ? AND cause = ? AND since <= ? AND until >= ?"
            where = (source, cause, until, since)
            spans = [(since, until), *map(tuple, db.execute(f"SELECT since, until {overlap}", where))]
            db.execute(f"DELETE {overlap}", where)
            row = (source, cause, min(span[0] for span in spans), max(span[1] for span in spans), time.time())
            return Gap(db.execute("INSERT INTO gaps VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0, *row)

        since, until = min(since, until), max(since, until)
        gap = self._change(insert)
        event = f"gap in the history: {SourceId.parse(source).kind.records} may be missing"
        log.error(event, source=source, stretch=gap.time_range_text, remedy=gap.remedy)

    def mark_archived(self, source: str, first: int, last: int, slack: float = 0, cause: Cause | None = None) -> None:
        """Close or narrow the source's gaps, now that all its records from `first` to `last` are archived.

        `slack` is the usual time between records. No record is expected in so short a remainder.
        """
        for gap in self.open():
            if gap.source != source or cause not in (None, gap.cause) or last < gap.since or first > gap.until:
                continue
            remainders = []
            if gap.since and first - slack > gap.since:
                remainders.append((gap.since, first))
            if not gap.since and first >= gap.until:
                continue
            if last + slack < gap.until:
                remainders.append((last, gap.until))
            if remainders != [(gap.since, gap.until)]:
                self._replace(gap, remainders)
                log.info("gap narrowed" if remainders else "gap closed", source=source, stretch=gap.time_range_text)

    def dismiss(self, gap_id: int) -> None:
        query = "DELETE FROM gaps WHERE id = ?"
        self._change(lambda db: db.execute(query, (gap_id,)))

    def _replace(self, gap: Gap, spans: list[tuple[int, int]]) -> None:
        def replace(db: sqlite3.Connection) -> None:
            if db.execute("DELETE FROM gaps WHERE id = ?", (gap.id,)).rowcount:
                rows = [(gap.source, gap.cause, *span, gap.found) for span in spans]
                db.executemany("INSERT INTO gaps VALUES (NULL, ?, ?, ?, ?, ?)", rows)

        self._change(replace)
