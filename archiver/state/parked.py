"""Keeps the records that wait for an index to become writable or for a hook to work, while other records go on."""

import sqlite3
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from archiver.config import Config
from archiver.core.errors import StateError
from archiver.records.document import Document, DocumentKey
from archiver.records.kinds import HISTORY_KINDS
from archiver.state.database import DamagedError, Database
from archiver.state.source_id import SourceId, SourceKind

PARKED = SourceId(SourceKind.ARCHIVE, "parked")
HOOKS = "hooks"  # stands for the index's name while a job waits for the hooks to work
_MIGRATIONS = (
    (
        """CREATE TABLE records (row INTEGER PRIMARY KEY AUTOINCREMENT, archive TEXT NOT NULL, waits_for TEXT NOT NULL,
           source TEXT NOT NULL, kind TEXT NOT NULL, id TEXT NOT NULL, ended INTEGER NOT NULL,
           version INTEGER NOT NULL, document BLOB NOT NULL, UNIQUE (archive, kind, id, version))""",
        "CREATE INDEX by_index ON records (archive, waits_for)",
        "CREATE INDEX by_source ON records (source)",
        """CREATE TABLE causes (archive TEXT, waits_for TEXT, prefix TEXT NOT NULL, url TEXT NOT NULL,
           cause TEXT NOT NULL, PRIMARY KEY (archive, waits_for))""",
    ),
)
_DAMAGE_REMEDY = (
    "Move the file away and keep it, since the file may hold the only copy of some jobs. "
    "Then run `condor-archiver verify --repair` on the schedds or their history files."
)


class Waiting(NamedTuple):
    """The records that wait for one index of one archive."""

    index_name: str
    records: int
    cause: str
    archive_id: str
    prefix: str
    url: str

    def describe(self) -> str:
        where = f"{self.index_name} at {self.url}"
        return f"parked records that wait for {where}: {self.records:,}, because of {self.cause}"


class ParkedRecord(NamedTuple):
    row: int
    source: str
    document: Document


class ParkedRecords:
    """Stores parked records in parked.db. That file is never set aside, since the file may hold a job's last copy."""

    def __init__(self, directory: Path) -> None:
        self.database = Database(directory / "parked.db", _MIGRATIONS, damage_remedy=_DAMAGE_REMEDY)

    @property
    def size(self) -> int:
        """Bytes on disk."""
        try:
            return self.database.path.stat().st_size
        except OSError:
            return 0

    def add(self, config: Config, source: str, blocked: Sequence[tuple[Document, str, str]], limit: float) -> None:
        """Park documents, each given with the index that it waits for and the cause. Never exceed `limit`."""
        archive = config.archive_id
        rows = [
            (archive, index, source, *document.key, document.version, _pack(document)) for document, index, _ in blocked
        ]
        causes = {index: cause for _, index, cause in blocked}
        if all(document.key.kind not in HISTORY_KINDS for document, _, _ in blocked):
            limit /= 2  # snapshots must leave room for jobs

        def insert(db: sqlite3.Connection) -> None:
            if self.size + sum(len(row[-1]) for row in rows) > limit:
                index, cause = next(iter(causes.items()))
                raise StateError(
                    f"there is no room to park more records for {index}: {cause}",
                    "Until then this source waits. To park more, raise server.parked_limit_mb.",
                )
            db.executemany("REPLACE INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            db.executemany(
                "REPLACE INTO causes VALUES (?, ?, ?, ?, ?)",
                [(archive, index, config.index_prefix, config.display_url, cause) for index, cause in causes.items()],
            )

        self.database.transact(insert)

    def waiting(self) -> list[Waiting]:
        query = """SELECT waits_for, total, cause, archive, prefix, url FROM causes
                   JOIN (SELECT archive, waits_for, count(*) AS total FROM records GROUP BY archive, waits_for)
                   USING (archive, waits_for) ORDER BY waits_for"""
        return [Waiting(*row) for row in self.database.rows(query)]

    def count_by_source(self) -> dict[str, int]:
        return dict(map(tuple, self.database.rows("SELECT source, count(*) FROM records GROUP BY source")))

    def oldest(self, waiting: Waiting, limit: int) -> list[ParkedRecord]:
        query = "SELECT row, source, document FROM records WHERE archive = ? AND waits_for = ? ORDER BY row LIMIT ?"
        rows = self.database.rows(query, waiting.archive_id, waiting.index_name, limit)
        return [ParkedRecord(row, source, _unpack(packed)) for row, source, packed in rows]

    def matching(self, matches: Callable[[Document], bool]) -> list[ParkedRecord]:
        def select(db: sqlite3.Connection) -> list[ParkedRecord]:
            rows = db.execute("SELECT row, source, document FROM records")
            records = (ParkedRecord(row, source, _unpack(packed)) for row, source, packed in rows)
            return [record for record in records if matches(record.document)]

        return self.database.transact(select, write=False)

    def rewrite(self, change: Callable[..., dict[str, Any]], *, dry_run: bool) -> int:
        """Give each record the body that `change(document, is_held=...)` returns, and return the number that differ."""
        query = "SELECT row, waits_for, document FROM records WHERE row > ? ORDER BY row LIMIT 500"
        changed = last = 0
        while page := self.database.rows(query, last):
            rows = []
            for last, waits_for, packed in page:
                document = _unpack(packed)
                if (body := change(document, is_held=waits_for == HOOKS)) != document.body:
                    rows.append((_pack(document._replace(body=body)), last))
            if rows and not dry_run:
                self.database.execute_many("UPDATE records SET document = ? WHERE row = ?", rows)
            changed += len(rows)
        return changed

    def remove(self, records: Sequence[ParkedRecord]) -> None:
        """Delete these records. A record that was parked again meanwhile has a new row, and stays."""
        self.database.execute_many("DELETE FROM records WHERE row = ?", [(record.row,) for record in records])

    def drop(self, index: str) -> int:
        """Delete the records that wait for this index, and return their number."""
        return self.database.execute("DELETE FROM records WHERE waits_for = ?", index)

    def not_parked(self, archive_id: str, keys: Sequence[DocumentKey]) -> list[DocumentKey]:
        query = "SELECT 1 FROM records WHERE archive = ? AND kind = ? AND id = ? AND ended >= ?"

        def select(db: sqlite3.Connection) -> list[DocumentKey]:
            return [key for key in keys if not db.execute(query, (archive_id, *key)).fetchone()]

        try:
            return self.database.transact(select, write=False)
        except DamagedError:  # `status` reports the damage
            return list(keys)


def _pack(document: Document) -> bytes:
    return zlib.compress(orjson.dumps([list(document.key), document.body, document.rank, document.origin]))


def _unpack(packed: bytes) -> Document:
    key, body, rank, origin = orjson.loads(zlib.decompress(packed))
    return Document(DocumentKey(*key), body, rank, origin)
