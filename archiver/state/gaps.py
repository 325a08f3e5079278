"""Stretches of a source's history that were out of reach."""

import sqlite3
import time
from typing import Literal, NamedTuple

from archiver.logs import log
from archiver.state.database import Database
from archiver.text import iso_time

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
        return _REMEDIES[self.cause]

    @property
    def stretch(self) -> str:
        return f"{iso_time(self.since) if self.since else 'the beginning'} to {iso_time(self.until)}"


class Gaps:
    def __init__(self, database: Database) -> None:
        self.database = database

    def open(self) -> list[Gap]:
        query = "SELECT * FROM gaps ORDER BY source, since"
        return self.database.transact(lambda db: [Gap(*row) for row in db.execute(query)], write=False)

    def record(self, source: str, cause: Cause, since: int, until: int) -> None:
        """A gap that is found again, as after a crash, replaces the one that it overlaps."""

        def insert(db: sqlite3.Connection) -> Gap:
            overlap = "FROM gaps WHERE source = ? AND cause = ? AND since <= ? AND until >= ?"
            where = (source, cause, until, since)
            spans = [(since, until), *map(tuple, db.execute(f"SELECT since, until {overlap}", where))]
            db.execute(f"DELETE {overlap}", where)
            row = (source, cause, min(span[0] for span in spans), max(span[1] for span in spans), time.time())
            return Gap(db.execute("INSERT INTO gaps VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0, *row)

        since, until = min(since, until), max(since, until)
        gap = self.database.transact(insert)
        log.error("gap in the history: jobs may be missing", source=source, stretch=gap.stretch, remedy=gap.remedy)

    def cover(self, source: str, first: int, last: int, slack: float = 0, cause: Cause | None = None) -> None:
        """All of the source's records from `first` to `last` are archived: close or narrow its gaps.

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
                log.info("gap narrowed" if remainders else "gap closed", source=source, stretch=gap.stretch)

    def dismiss(self, gap_id: int) -> bool:
        query = "DELETE FROM gaps WHERE id = ?"
        return self.database.transact(lambda db: db.execute(query, (gap_id,)).rowcount > 0)

    def _replace(self, gap: Gap, spans: list[tuple[int, int]]) -> None:
        def replace(db: sqlite3.Connection) -> None:
            if db.execute("DELETE FROM gaps WHERE id = ?", (gap.id,)).rowcount:
                rows = [(gap.source, gap.cause, *span, gap.found) for span in spans]
                db.executemany("INSERT INTO gaps VALUES (NULL, ?, ?, ?, ?, ?)", rows)

        self.database.transact(replace)
