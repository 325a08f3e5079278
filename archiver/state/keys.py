"""Declares everything that the `cursors` table holds: each key's name, and the type of its value.

    state.save(keys.crashes(source="schedd:ap"), [1700000000])
    restarts = state.get(keys.crashes(source="schedd:ap")) or []

The names and the JSON of the values are in users' state files, so changing either takes a step in `MIGRATIONS`.
`archive` is always `config.archive_id`, and `source` the text of a `SourceId`.
"""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from archiver.config.recorded import Settings
from archiver.core.logs import warn_throttled
from archiver.records.erasures import Erasure
from archiver.state.history_cursor import Cursor
from archiver.state.problem_memory import ProblemMemory, Told

T = TypeVar("T")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True)
class Key(Generic[T]):
    """One row of the table. Outside a transaction, use `State.get` and `State.save`."""

    name: str
    value_type: type[T]

    def read(self, db: sqlite3.Connection) -> T | None:
        """Return the value, or None if the value is absent or does not fit its type."""
        row = db.execute("SELECT cursor FROM cursors WHERE name = ?", (self.name,)).fetchone()
        try:
            return _adapter(self.value_type).validate_json(row[0]) if row else None
        except ValidationError:
            warn_throttled("ignored a damaged value in the state file", key=self.name)
            return None

    def write(self, db: sqlite3.Connection, value: T | None) -> None:
        """Save the value, or delete the row if the value is None."""
        if value is None:
            db.execute("DELETE FROM cursors WHERE name = ?", (self.name,))
        else:
            text = _adapter(self.value_type).dump_json(value).decode()
            db.execute("REPLACE INTO cursors VALUES (?, ?)", (self.name, text))


def _declare(pattern: str, value_type: type[T]) -> Callable[..., Key[T]]:
    return lambda **parts: Key(pattern.format(**parts), value_type)


def request_digest(request: object) -> str:
    """Return a short name for a command's arguments, so that only the same request resumes from saved progress."""
    return sha256(ascii(request).encode()).hexdigest()[:16]


@dataclass
class KnownArchive:
    prefix: str
    urls: list[str]


@dataclass
class DaemonSettings:
    file: str | None
    settings: Settings


@dataclass
class Wait:
    at: float  # when the query timed out
    pause: float
    started: int  # the daemon's `DaemonStartTime`, or 0
    skips_next: bool = False


class Sighting(NamedTuple):
    """A schedd's ad, as the collector last listed it."""

    started: int
    updates: int  # that the collector has had from this schedd, over all its restarts
    replacing_updates: int
    updates_since_start: int
    seen: float
    changed: float  # when the last update was first seen


@dataclass
class SeenSchedd:
    pool: str
    listed: int  # when the collector last listed the schedd
    clock: int  # the schedd's time at the last sample


@dataclass
class Seen:
    schedds: dict[str, SeenSchedd] = field(default_factory=dict)
    sites: dict[str, int] = field(default_factory=dict)  # when each site last had resources


@dataclass
class LogPosition:
    offset: int
    head: str  # a digest of the file's first bytes
    live: bool  # the file had not been rotated


archives = _declare("archives", dict[str, KnownArchive])  # by archive id
daemon_settings = _declare("{archive} settings", DaemonSettings)  # as this daemon last recorded
erasures = _declare("{archive} erasures", list[Erasure])  # a copy of the server's list
# The indices that hold only documents of that schema version.
migrated_indices = _declare("{archive} indices of schema {schema}", list[str])
migration_cleaned = _declare("{archive} cleaned for schema {schema}", bool)
# By index, the time up to which the work is done, or None for a finished index.
reprocess_progress = _declare("reprocess:{request}", dict[str, int | None])
transfers_linked = _declare("{archive} transfers linked", tuple[int, int])  # the last search, and the last full search
pool_gauges = _declare("pool gauges", Sequence[tuple[str, dict[str, str], float, float]])  # type: ignore[type-abstract]
problems = _declare("{archive} problems", ProblemMemory)
told = _declare("{archive} problems told by {receiver}", Told)
backoff = _declare("backoff {query}", Wait)

history_cursor = _declare("{source}", Cursor)
bookmark = _declare("{source} bookmark", dict[str, int])  # the attributes that name an attempt in the epoch history
first_run = _declare("{source} first run", float)  # when a first fetch of the whole history began
restarted = _declare("{source} restarted", float)  # when a restart of the daemon was noticed
sightings = _declare("{source} schedds", dict[str, Sighting])  # of a pool's schedds, by name
crashes = _declare("{source} crashes", list[int])  # the restarts after a crash whose records are not found yet
suspects = _declare("{source} suspects", list[tuple[str, str]])  # the records that may be torn, oldest first
tears = _declare("{source} tears", list[int])  # the times of the unrepaired tears

last_pass = _declare("{archive} {source}", int)
seen_in_pools = _declare("{archive} snapshots seen", Seen)
cron_passes = _declare("{archive} snapshots runs {sampler}", list[int])  # the latest passes of `run --once`
last_sampler = _declare("{archive} snapshots sampler", str)  # the id under which this daemon last shared a sample
shadow_log = _declare("{archive} shadow-log {schedd} {path}", dict[str, LogPosition])  # by inode
