"""Records the stretches of a source's history that were out of reach, or that hold torn records."""

import sqlite3
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple

import orjson

from archiver.core.logs import log
from archiver.core.times import iso_time
from archiver.state import keys
from archiver.state.database import Database, T
from archiver.state.files import write_atomically
from archiver.state.source_id import SourceId

Cause = Literal["scan_limit", "rotated", "torn"]

_REMEDIES = {
    "scan_limit": "The daemon's scan limit hides these records. Raise HISTORY_HELPER_MAX_HISTORY there or put "
    "condor_history on the path here, and run `condor-archiver backfill`; or backfill its history files.",
    "rotated": "These records were rotated away before they were read. Backfill the rotated files if you have them, "
    "and raise MAX_HISTORY_LOG or MAX_HISTORY_ROTATIONS.",
    "torn": "A crash or a full disk may have torn a record here. The daemon then skips the next record, or mixes the "
    "two, and such a document has the flag `maybe_torn`. Run `condor-archiver backfill` on the daemon's history files "
    "before they are rotated away.",
}
_MAX_TEARS = 1000  # the number of times that are kept for one gap


class Gap(NamedTuple):
    id: int
    source: str
    cause: Cause
    since: int  # 0 when the gap's start is not known
    until: int
    found: float

    @property
    def remedy(self) -> str:
        remedy = _REMEDIES[self.cause]
        if SourceId.parse(self.source).kind.reads_epochs:
            return remedy.replace("MAX_HISTORY_", "MAX_EPOCH_HISTORY_").replace("history files", "epoch history files")
        return remedy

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
        return [Gap(*row) for row in self.database.rows("SELECT * FROM gaps ORDER BY source, since")]

    def record(self, source: str, cause: Cause, since: int, until: int) -> None:
        """Open a gap. Overlapping gaps are merged, since a gap may be found again after a crash."""

        def insert(db: sqlite3.Connection) -> Gap:
            overlap = "FROM gaps WHERE source = ? AND cause = ? AND since <= ? AND until >= ?"
            where = (source, cause, until, since)
            spans = [(since, until), *map(tuple, db.execute(f"SELECT since, until {overlap}", where))]
            db.execute(f"DELETE {overlap}", where)
            row = (source, cause, min(span[0] for span in spans), max(span[1] for span in spans), time.time())
            return Gap(db.execute("INSERT INTO gaps VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0, *row)

        since, until = min(since, until), max(since, until)
        _log_gap(self._change(insert))

    def record_tears(self, source: str, times: Iterable[int]) -> None:
        """Open or widen the source's one gap for torn records, which reaches from the first tear to the last."""
        if gap := self._change(partial(_change_tears, source, lambda known: {*known, *times})):
            _log_gap(gap)

    def has_tears(self, source: str) -> bool:
        return any(gap.source == source and gap.cause == "torn" for gap in self.open())

    def mark_archived(self, source: str, first: int, last: int, slack: float = 0, cause: Cause | None = None) -> None:
        """Close or narrow the source's gaps, now that all its records from `first` to `last` are archived.

        `slack` is the usual time between records. No record is expected in so short a remainder.
        """
        for gap in self.open():
            if gap.source != source or cause not in (None, gap.cause) or last < gap.since or first > gap.until:
                continue
            if gap.cause == "torn":
                change = partial(_change_tears, source, lambda known: {at for at in known if not first <= at <= last})
                event = "gap narrowed" if self._change(change) else "gap closed"
                log.info(event, source=source, stretch=gap.time_range_text)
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
        self._change(lambda db: db.execute("DELETE FROM gaps WHERE id = ?", (gap_id,)))

    def _replace(self, gap: Gap, spans: list[tuple[int, int]]) -> None:
        def replace(db: sqlite3.Connection) -> None:
            if db.execute("DELETE FROM gaps WHERE id = ?", (gap.id,)).rowcount:
                rows = [(gap.source, gap.cause, *span, gap.found) for span in spans]
                db.executemany("INSERT INTO gaps VALUES (NULL, ?, ?, ?, ?, ?)", rows)

        self._change(replace)


def _log_gap(gap: Gap) -> None:
    event = f"gap in the history: {SourceId.parse(gap.source).kind.records} may be missing"
    log.error(event, source=gap.source, stretch=gap.time_range_text, remedy=gap.remedy)


def _change_tears(source: str, change: Callable[[set[int]], set[int]], db: sqlite3.Connection) -> Gap | None:
    """Change the times of the source's unrepaired tears, and fit the gap to those times. The gap keeps its id."""
    key = keys.tears(source=source)
    row = db.execute("SELECT * FROM gaps WHERE source = ? AND cause = 'torn'", (source,)).fetchone()
    # The times of a gap that was dismissed no longer count. A gap that was restored from its copy has only its ends.
    times = sorted(change({row["since"], row["until"], *(key.read(db) or ())} if row else set()))
    if len(times) > _MAX_TEARS:
        times = [*times[:-1:2], times[-1]]
    key.write(db, times)
    db.execute("DELETE FROM gaps WHERE source = ? AND cause = 'torn'", (source,))
    if not times:
        return None
    gap = (source, "torn", times[0], times[-1], row["found"] if row else time.time())
    gap_id = db.execute("INSERT INTO gaps VALUES (?, ?, ?, ?, ?, ?)", (row and row["id"], *gap)).lastrowid
    return Gap._make((gap_id, *gap))
