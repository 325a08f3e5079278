"""The order that `query --sort` gives, for any number of rows."""

import contextlib
import re
import sqlite3
from collections.abc import Generator, Iterable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import orjson

from archiver.core.errors import UsageError

_BATCH_ROWS = 10_000
_MAX_KEYS = 20
_NUMBER, _TEXT, _BOOLEAN, _NESTED, _MISSING = range(5)  # an attribute may have values of all these types


class SortKey(NamedTuple):
    """A name in `--sort`. Without a direction, numbers and dates descend, and text ascends."""

    name: str
    descends: bool | None = None

    @classmethod
    def parse(cls, typed: str) -> Self:
        """Read `NAME`, `NAME:asc` or `NAME:desc`. A blank may stand for the colon, and `-NAME` descends too."""
        if match := re.fullmatch(r"([^-+].*?)[: ] *(asc|desc)(?:ending)?", typed, re.IGNORECASE):
            return cls(match[1].strip(), match[2].lower() == "desc")
        if ":" in typed or not typed.strip("+-"):
            raise UsageError(f"--sort cannot read {typed[:100]!r}", "Give NAME, NAME:asc or NAME:desc.")
        return cls(typed[1:], typed[0] == "-") if typed[0] in "+-" else cls(typed)


def sort_keys(names: Sequence[str]) -> list[SortKey]:
    if len(names) > _MAX_KEYS:
        raise UsageError(f"--sort has {len(names)} names", f"Give at most {_MAX_KEYS}.")
    return [SortKey.parse(name) for name in names]


def in_order(rows: Iterable[tuple[Sequence[Any], Any]], keys: Sequence[SortKey], most: int | None) -> Generator[Any]:
    """Sort pairs of the keys' values and a row, and yield the first `most` rows. Equal rows keep their order."""
    directions = [
        direction
        for key in keys
        for direction in ("ASC", "ASC" if key.descends is False else "DESC", "DESC" if key.descends else "ASC")
    ]
    columns = [f"part{number}" for number in range(len(directions))]
    order = ", ".join(map(" ".join, zip(columns, directions, strict=True)))
    first = f"FROM listed ORDER BY {order}, rowid LIMIT {most or -1}"
    records = ((orjson.dumps(row), *chain.from_iterable(map(_comparable, values))) for values, row in rows)
    # A database without a name is in a temporary file, so any number of rows fits.
    with contextlib.closing(sqlite3.connect("")) as database:
        database.execute(f"CREATE TABLE listed (content, {', '.join(columns)})")
        insert = f"INSERT INTO listed VALUES (?{', ?' * len(columns)})"
        while database.executemany(insert, islice(records, most and max(most, _BATCH_ROWS))).rowcount > 0:
            if most:  # so the file stays small too
                database.execute(f"DELETE FROM listed WHERE rowid NOT IN (SELECT rowid {first})")
        for (row,) in database.execute(f"SELECT content {first}"):
            yield orjson.loads(row)


def _comparable(value: Any) -> tuple[int, float | None, bytes | None]:
    """Return the rank of a value's type, and the value as a number or as text."""
    match value:
        case None:
            return _MISSING, None, None
        case bool():
            return _BOOLEAN, value, None
        case int() | float():
            return _NUMBER, value if abs(value) < 2**63 else float(value), None
        case str():  # spellings that differ only in case stay apart
            return _TEXT, None, f"{value.casefold()}\0{value}".encode()
    return _NESTED, None, orjson.dumps(value)
