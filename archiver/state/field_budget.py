"""Shares out the custom fields of each monthly index, so that no one user can use them up."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from cachetools import TTLCache

from archiver.config.settings import ServerSettings
from archiver.state.database import Database

MIN_JOBS_TO_CARRY_OVER = 10
_RECHECK_SECONDS = 300  # another archiver may have given a refused field room since

FieldUse = Mapping[str, Counter[str]]  # by owner, the number of jobs that have each field


class _Field(NamedTuple):
    owner: str | None  # the only user who has the field, and whose share it counts against; else None
    jobs: int = 0


class FieldBudget:
    def __init__(self, database: Database, settings: ServerSettings) -> None:
        self.database, self.settings = database, settings
        self._met = TTLCache[str, set[str]](100, _RECHECK_SECONDS)  # by index, the fields given or refused room

    def allocate_fields(self, index: str, usage: FieldUse, mapped: Callable[[], Collection[str]]) -> set[str]:
        """Record that these fields are used in `index`, and return the fields that get no room there.

        `mapped` gives the fields that the index has, some of which another archiver may have added.
        """
        met, used = self._met.setdefault(index, set()), set[str]().union(*usage.values())
        if not used <= met:
            met.update(self.database.transact(lambda db: _read(db, index), write=False))
        on_server = () if used <= met else mapped()
        met |= used

        def update(db: sqlite3.Connection) -> set[str]:
            saved = _read(db, index)
            fields = dict(saved) or self._carried_over(db, index)
            fields |= {name: _Field(None) for name in on_server if name not in fields}
            refused = self._allocate(fields, usage)
            rows = ((index, name, *field) for name, field in fields.items() if field != saved.get(name))
            db.executemany("REPLACE INTO custom_fields VALUES (?, ?, ?, ?)", rows)
            return refused

        return self.database.transact(update)

    def _allocate(self, fields: dict[str, _Field], usage: FieldUse) -> set[str]:
        owners: defaultdict[str, set[str]] = defaultdict(set)
        jobs: Counter[str] = Counter()
        for owner, counts in usage.items():
            jobs.update(counts)
            for name in counts:
                owners[name].add(owner)
        for name in fields.keys() & owners.keys():
            sole_owner, before = fields[name]
            fields[name] = _Field(sole_owner if owners[name] == {sole_owner} else None, before + jobs[name])
        shares = Counter(field.owner for field in fields.values())
        new = [name for name in jobs if name not in fields]
        for name in sorted(new, key=lambda name: (-len(owners[name]), -jobs[name])):
            sole_owner = min(owners[name]) if len(owners[name]) == 1 else None
            within_share = sole_owner is None or shares[sole_owner] < self.settings.custom_fields_per_user
            if within_share and len(fields) < self.settings.custom_fields:
                fields[name] = _Field(sole_owner, jobs[name])
                shares[sole_owner] += 1
        return jobs.keys() - fields.keys()

    def _carried_over(self, db: sqlite3.Connection, index: str) -> dict[str, _Field]:
        """Reserve up to half of a new index's room for the fields that most jobs had in the month before."""
        query = """SELECT field, owner FROM custom_fields WHERE jobs >= :min_jobs AND index_name = (
                       SELECT max(index_name) FROM custom_fields
                       WHERE index_name GLOB :months AND index_name < :index AND jobs >= :min_jobs)
                   ORDER BY jobs DESC LIMIT :room"""
        months = index.rpartition("-")[0] + "-????.??"
        values = {"index": index, "months": months, "min_jobs": MIN_JOBS_TO_CARRY_OVER}
        rows = db.execute(query, values | {"room": self.settings.custom_fields // 2})
        return {name: _Field(owner) for name, owner in rows}

    def forget_owners(self, names: Collection[str]) -> None:
        query = "UPDATE custom_fields SET owner = NULL WHERE owner = ?"
        if self.database.path.exists():
            self.database.execute_many(query, [(name,) for name in names])

    def shares(self, index: str) -> Counter[str | None]:
        """Return the number of fields that only each user has. Fields of several users are under None."""
        fields = self.database.transact(lambda db: _read(db, index), write=False)
        return Counter(field.owner for field in fields.values())


def _read(db: sqlite3.Connection, index: str) -> dict[str, _Field]:
    rows = db.execute("SELECT field, owner, jobs FROM custom_fields WHERE index_name = ?", (index,))
    return {name: _Field(owner, jobs) for name, owner, jobs in rows}
