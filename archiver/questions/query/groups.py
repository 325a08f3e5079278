"""Counts and sums of a selection by the values of some fields, for `query --group-by`."""

import contextlib
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from itertools import chain
from typing import Any

import orjson

from archiver.core.errors import UsageError
from archiver.core.logs import Progress
from archiver.questions.field_names import NamedField
from archiver.questions.query.selection import Selection
from archiver.records.fields import DATE, ISO_DATE
from archiver.store.query import TIME, Json, all_of
from archiver.store.searches import composite_buckets

PERIODS = {"day": "yyyy-MM-dd", "month": "yyyy-MM"}
_NUMBERS = ("long", "double")
_MAX_FIELDS = 16  # the servers limit the clauses in a search

Part = tuple[list[Any], int, list[Any]]  # a group's keys, with the count and the sums of some of its records


def period_field(name: str) -> NamedField:
    return NamedField(name, TIME, {TIME: ISO_DATE})


def check_summable(field: NamedField) -> None:
    if field.types and not any(each.kind in _NUMBERS for each in field.types.values()):
        raise UsageError(
            f"with --group-by, the --fields are summed, and {field.name} is not numeric",
            "Move it to --group-by, or leave it out.",
        )


def group_rows(
    selection: Selection, keys: Sequence[NamedField], summed: Sequence[NamedField], progress: Progress
) -> Generator[list[Any]]:
    """Yield each group's keys, count and sums, with the largest group first. A sum of no values is None."""
    fields, rest = [*keys, *summed], selection.query
    parts: Iterator[Part] = iter(())
    is_searchable = all(selection.is_searchable(field) and field.name.lower() != TIME for field in fields)
    if selection.is_exact and is_searchable and len(fields) <= _MAX_FIELDS:
        plain = all_of(but=[*selection.unsure, *map(selection.not_shown, fields)])
        parts = _summed_by_server(selection, all_of(selection.query, plain), keys, summed)
        rest = all_of(selection.query, but=[plain])
    columns = [f"sum{number}" for number in range(len(summed))]
    # A database without a name is in a temporary file, so any number of groups fits.
    with (
        contextlib.closing(sqlite3.connect("")) as database,
        contextlib.closing(selection.rows(fields, progress, rest)) as rows,
    ):
        parts = chain(parts, (_part_of(row, keys) for row in rows))
        database.execute(f"CREATE TABLE parts ({', '.join(['keys', 'records', *columns])})")
        database.executemany(
            f"INSERT INTO parts VALUES (?, ?{', ?' * len(columns)})",
            ((orjson.dumps([_whole(key) for key in values]), records, *sums) for values, records, sums in parts),
        )
        totals = "".join(f", sum({name})" for name in columns)
        for values, records, *sums in database.execute(
            f"SELECT keys, sum(records){totals} FROM parts GROUP BY keys ORDER BY 2 DESC, 1"
        ):
            yield [*orjson.loads(values), records, *map(_whole, sums)]


def _whole(value: Any) -> Any:
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**63 else value


def _part_of(row: list[Any], keys: Sequence[NamedField]) -> Part:
    values = [
        value[: len(PERIODS[key.name])] if value and _is_period(key) else value
        for key, value in zip(keys, row, strict=False)
    ]
    return values, 1, [float(value) if type(value) in (int, float) else None for value in row[len(keys) :]]


def _is_period(key: NamedField) -> bool:
    return key.stored_name == TIME and key.name in PERIODS


def _summed_by_server(
    selection: Selection, query: Json, keys: Sequence[NamedField], summed: Sequence[NamedField]
) -> Iterator[Part]:
    sources = [{f"{number} {path}": _source(key, path)} for number, key in enumerate(keys) for path in key.types]
    paths = [next((path for path, each in field.types.items() if each.kind in _NUMBERS), None) for field in summed]
    aggs = {str(number): {"stats": {"field": path}} for number, path in enumerate(paths) if path}
    # A composite aggregation needs a source, even if none of the keys is mapped.
    for bucket in composite_buckets(selection.archive, selection.kind, query, sources or ["schema_version"], aggs):
        values = [_key_in(bucket["key"], number, key) for number, key in enumerate(keys)]
        figures = [bucket.get(str(number), {}) for number in range(len(summed))]
        yield values, bucket["doc_count"], [each["sum"] if each.get("count") else None for each in figures]


def _source(key: NamedField, path: str) -> Json:
    common = {"field": path, "missing_bucket": True}
    if _is_period(key):
        return {"date_histogram": common | {"calendar_interval": key.name, "format": PERIODS[key.name]}}
    return {"terms": common}


def _key_in(found: Json, number: int, key: NamedField) -> Any:
    for path, field_type in key.types.items():
        if (value := found[f"{number} {path}"]) is not None:
            return value // 1000 if field_type is DATE else value
    return None
