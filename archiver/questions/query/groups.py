"""Counts and sums of a selection by the values of some fields, for `query --group-by`."""

import contextlib
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import orjson

from archiver.core.errors import UsageError
from archiver.core.logs import Progress
from archiver.core.periods import PERIOD_NAMES, Period
from archiver.core.times import epoch_seconds
from archiver.questions.field_names import NamedField
from archiver.questions.grouping import Key, group_by
from archiver.questions.measures import CORE_HOURS, FAILED_JOBS, Aggregate, Metric
from archiver.questions.query.selection import Selection
from archiver.questions.totals import LeftOut, left_out_classes
from archiver.records.fields import ISO_DATE
from archiver.records.kinds import JOB_KINDS
from archiver.store.query import TIME, Json, all_of

_NUMBERS = ("long", "double")
_MAX_FIELDS = 19  # the servers limit the clauses in a search

Part = tuple[list[Any], int, list[Any]]  # a group's keys, with the count and the sums of some of its records


def period_field(name: str) -> NamedField:
    return NamedField(name, TIME, {TIME: ISO_DATE})


def check_summable(field: NamedField) -> None:
    if field.types and not any(type_.kind in _NUMBERS for type_ in field.types.values()):
        raise UsageError(
            f"with --group-by, the --fields are summed, and {field.name} is not numeric",
            "Move it to --group-by, or leave it out.",
        )


def group_rows(
    selection: Selection, keys: Sequence[NamedField], summed: Sequence[NamedField], progress: Progress
) -> Generator[list[Any]]:
    """Yield each group's keys, count and sums, with the largest group first. A sum of no values is None.

    The jobs and attempts that totals leave out go to `selection.left_out`, unless the groups are by their class.
    """
    columns = [f"sum{number}" for number in range(len(summed))]
    is_total = selection.kind in JOB_KINDS and all(key.stored_name != "UsageClass" for key in keys)
    parts = (_counted_parts if is_total else _parts)(selection, keys, summed, progress)
    # A database without a name is in a temporary file, so any number of groups fits.
    with contextlib.closing(sqlite3.connect("")) as database, contextlib.closing(parts):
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


def _counted_parts(
    selection: Selection, keys: Sequence[NamedField], summed: Sequence[NamedField], progress: Progress
) -> Generator[Part]:
    """Yield the parts that totals count. The other parts are tallied here, where the constraint applies too."""
    names = "UsageClass", FAILED_JOBS.of.field, CORE_HOURS.of.field
    class_key, *tallied = (selection.names.resolve(name, "--group-by") for name in names)
    classes = left_out_classes(selection.archive.config.records.count_mirrors).values
    with contextlib.closing(_parts(selection, [*keys, class_key], [*summed, *tallied], progress)) as parts:
        for (*values, usage_class), records, (*sums, failed, hours) in parts:
            if usage_class not in classes:
                yield values, records, sums
                continue
            tally = selection.left_out.setdefault(usage_class, LeftOut(usage_class, 0, 0, 0))
            tally.jobs += records
            tally.failed += int(failed or 0)
            tally.core_hours += hours or 0


def _parts(
    selection: Selection, keys: Sequence[NamedField], summed: Sequence[NamedField], progress: Progress
) -> Generator[Part]:
    """Have the server sum the plain documents, and fetch the other documents one by one."""
    fields, rest = [*keys, *summed], selection.query
    is_searchable = all(selection.is_searchable(field) and field.name.lower() != TIME for field in fields)
    if selection.is_exact and is_searchable and len(fields) <= _MAX_FIELDS:
        plain = all_of(but=[*selection.unsure, *map(selection.not_shown, fields)])
        yield from _summed_by_server(selection, all_of(selection.query, plain), keys, summed)
        rest = all_of(selection.query, but=[plain])
    with contextlib.closing(selection.rows(fields, progress, rest)) as rows:
        yield from (_part_of(row, keys) for row in rows)


def _whole(value: Any) -> Any:
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**63 else value


def _part_of(row: list[Any], keys: Sequence[NamedField]) -> Part:
    values = [
        Period(key.name).label(epoch_seconds(value)) if value and _is_period(key) else value
        for key, value in zip(keys, row, strict=False)
    ]
    return values, 1, [float(value) if type(value) in (int, float) else None for value in row[len(keys) :]]


def _is_period(key: NamedField) -> bool:
    return key.stored_name == TIME and key.name in PERIOD_NAMES


def _summed_by_server(
    selection: Selection, query: Json, keys: Sequence[NamedField], summed: Sequence[NamedField]
) -> Iterator[Part]:
    by: list[Key] = [Period(key.name) if _is_period(key) else key for key in keys]
    paths = (next((path for path, type_ in field.types.items() if type_.kind in _NUMBERS), None) for field in summed)
    sums = [Metric(path, Aggregate("sum", path)) if path else None for path in paths]
    for group in group_by(selection.archive, selection.kind, query, by, filter(None, sums)):
        values = [
            key.label(value) if isinstance(key, Period) else value for key, value in zip(by, group.key, strict=True)
        ]
        yield values, group.count, [field_sum and group.value(field_sum) for field_sum in sums]
