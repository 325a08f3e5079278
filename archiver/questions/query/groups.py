"""Counts, sums and statistics of a selection by the values of some fields, for `query --group-by`."""

import contextlib
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import orjson

from archiver.core.errors import UsageError
from archiver.core.logs import Progress
from archiver.core.periods import PERIOD_NAMES, Period
from archiver.core.times import epoch_seconds
from archiver.questions.field_names import NamedField
from archiver.questions.grouping import Key, group_by
from archiver.questions.measures import CORE_HOURS, FAILED_JOBS, Aggregate, Metric, Operation
from archiver.questions.query.selection import Selection
from archiver.questions.query.statistics import Statistic
from archiver.questions.totals import LeftOut, left_out_classes
from archiver.records.fields import ISO_DATE
from archiver.records.kinds import JOB_KINDS
from archiver.store.query import TIME, Json, all_of

_NUMBERS = ("long", "double")
_MAX_FIELDS = 19  # the servers limit the clauses in a search
_PARTIALS: dict[str, tuple[Operation, ...]] = {
    "sum": ("sum",),
    "count": ("count",),
    "min": ("min",),
    "max": ("max",),
    "mean": ("sum", "count"),
    "percentile": ("percentile", "count"),  # the first is one record's value
}

Part = tuple[list[Any], int, list[Any]]  # a group's keys, with the count and the partial results of some records


class GroupColumn(NamedTuple):
    name: str
    field: NamedField
    statistic: Statistic

    def check_numeric(self, option: str) -> None:
        if self.field.types and not any(type_.kind in _NUMBERS for type_ in self.field.types.values()):
            verb = "summed" if self.statistic.function == "sum" else "taken as numbers"
            raise UsageError(
                f"in groups, the fields of {option} are {verb}, and {self.field.name} is not numeric",
                "Move it to --group-by, or leave it out.",
            )


class _Partial(NamedTuple):
    """A result for some of a group's records, from which the result for the whole group follows."""

    operation: Operation
    field: NamedField


def period_field(name: str) -> NamedField:
    return NamedField(name, TIME, {TIME: ISO_DATE})


def group_rows(
    selection: Selection, keys: Sequence[NamedField], columns: Sequence[GroupColumn], progress: Progress
) -> Generator[list[Any]]:
    """Yield each group's keys, count and columns, with the largest group first. A statistic of no values is None.

    The jobs and attempts that totals leave out go to `selection.left_out`, unless the groups are by their class.
    """
    partials = [
        _Partial(operation, column.field) for column in columns for operation in _PARTIALS[column.statistic.function]
    ]
    is_total = selection.kind in JOB_KINDS and all(key.stored_name != "UsageClass" for key in keys)
    parts = (_counted_parts if is_total else _parts)(selection, keys, partials, progress)
    names = [f"partial{number}" for number in range(len(partials))]
    totals = "".join(
        f", {partial.operation if partial.operation in ('min', 'max') else 'sum'}({name})"
        for partial, name in zip(partials, names, strict=True)
    )
    # A database without a name is in a temporary file, so any number of groups and values fits.
    with contextlib.closing(sqlite3.connect("")) as database, contextlib.closing(parts):
        database.execute(f"CREATE TABLE parts ({', '.join(['keys', 'records', *names])})")
        database.executemany(
            f"INSERT INTO parts VALUES (?, ?{', ?' * len(names)})",
            ((orjson.dumps([_whole(key) for key in values]), records, *results) for values, records, results in parts),
        )
        for partial, name in zip(partials, names, strict=True):
            if partial.operation == "percentile":
                database.execute(f"CREATE INDEX by_{name} ON parts (keys, {name})")
        for group, records, *results in database.execute(
            f"SELECT keys, sum(records){totals} FROM parts GROUP BY keys ORDER BY 2 DESC, 1"
        ):
            row, named_results = [*orjson.loads(group), records], zip(names, results, strict=True)
            for statistic in (column.statistic for column in columns):
                name, result = next(named_results)
                if not statistic.is_fractional:
                    row.append(_whole(result))
                elif not (count := int(next(named_results)[1])):
                    row.append(None)
                elif statistic.share is None:
                    row.append(result / count)
                else:
                    row.append(_value_at(database, group, name, statistic.share * (count - 1)))
            yield row


def _value_at(database: sqlite3.Connection, group: bytes, column: str, rank: Fraction) -> float:
    """Return the value of a rank, from 0, in a group's sorted values. Between two ranks, interpolate linearly."""
    search = f"SELECT {column} FROM parts WHERE keys = ? AND {column} IS NOT NULL ORDER BY 1 LIMIT 2 OFFSET ?"
    neighbours = [Fraction(value) for (value,) in database.execute(search, (group, int(rank)))]
    return float(neighbours[0] + (neighbours[-1] - neighbours[0]) * (rank % 1))


def _counted_parts(
    selection: Selection, keys: Sequence[NamedField], partials: Sequence[_Partial], progress: Progress
) -> Generator[Part]:
    """Yield the parts that totals count. The other parts are tallied here, where the constraint applies too."""
    names = "UsageClass", FAILED_JOBS.of.field, CORE_HOURS.of.field
    class_key, *tallied = (selection.names.resolve(name, "--group-by") for name in names)
    classes = left_out_classes(selection.archive.config.records.count_mirrors).values
    partials = [*partials, *(_Partial("sum", field) for field in tallied)]
    with contextlib.closing(_parts(selection, [*keys, class_key], partials, progress)) as parts:
        for (*values, usage_class), records, (*results, failed, hours) in parts:
            if usage_class not in classes:
                yield values, records, results
                continue
            tally = selection.left_out.setdefault(usage_class, LeftOut(usage_class, 0, 0, 0))
            tally.jobs += records
            tally.failed += int(failed or 0)
            tally.core_hours += hours or 0


def _parts(
    selection: Selection, keys: Sequence[NamedField], partials: Sequence[_Partial], progress: Progress
) -> Generator[Part]:
    """Have the server group the plain documents, and fetch the other documents one by one.

    The servers only estimate percentiles, so for a percentile every document is fetched.
    """
    measured = {partial.field.name: partial.field for partial in partials}
    fields, rest = [*keys, *measured.values()], selection.query
    is_searchable = all(selection.is_searchable(field) and field.name.lower() != TIME for field in fields)
    needs_values = any(partial.operation == "percentile" for partial in partials)
    if selection.is_exact and is_searchable and not needs_values and len(fields) <= _MAX_FIELDS:
        plain = all_of(but=[*selection.unsure, *map(selection.not_shown, fields)])
        yield from _grouped_by_server(selection, all_of(selection.query, plain), keys, partials)
        rest = all_of(selection.query, but=[plain])
    periods = [Period(key.name, selection.zone) if _is_period(key) else None for key in keys]
    positions = [(partial.operation, len(keys) + list(measured).index(partial.field.name)) for partial in partials]
    with contextlib.closing(selection.rows(fields, progress, rest)) as rows:
        for row in rows:
            values = [
                period.label(epoch_seconds(value)) if period and value else value
                for period, value in zip(periods, row, strict=False)
            ]
            yield values, 1, [_of_one_record(operation, row[position]) for operation, position in positions]


def _whole(value: Any) -> Any:
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**63 else value


def _of_one_record(operation: Operation, value: Any) -> float | None:
    is_number = type(value) in (int, float)
    if operation == "count":
        return int(is_number)
    return float(value) if is_number else None


def _is_period(key: NamedField) -> bool:
    return key.stored_name == TIME and key.name in PERIOD_NAMES


def _grouped_by_server(
    selection: Selection, query: Json, keys: Sequence[NamedField], partials: Sequence[_Partial]
) -> Iterator[Part]:
    by: list[Key] = [Period(key.name, selection.zone) if _is_period(key) else key for key in keys]
    metrics = list(map(_metric_of, partials))
    for group in group_by(selection.archive, selection.kind, query, by, filter(None, metrics)):
        values = [
            key.label(value) if isinstance(key, Period) else value for key, value in zip(by, group.key, strict=True)
        ]
        results = [
            group.value(metric) if metric else _of_one_record(partial.operation, None)
            for metric, partial in zip(metrics, partials, strict=True)
        ]
        yield values, group.count, results


def _metric_of(partial: _Partial) -> Metric | None:
    """Return what to ask the server for. None if no index has the field as a number."""
    path = next((path for path, type_ in partial.field.types.items() if type_.kind in _NUMBERS), None)
    return Metric(path, Aggregate(partial.operation, path)) if path else None
