"""What `query` prints: the selected records or their groups, in order and up to a limit."""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from archiver.core.errors import UsageError
from archiver.core.logs import Progress
from archiver.core.periods import PERIOD_NAMES
from archiver.core.times import epoch_seconds
from archiver.questions.field_names import NamedField
from archiver.questions.people import people_of
from archiver.questions.query.groups import GroupColumn, group_rows, period_field
from archiver.questions.query.selection import Selection, row_reader
from archiver.questions.query.sorting import SortKey, in_order
from archiver.questions.query.statistics import Statistic
from archiver.records.document import full_body
from archiver.records.kinds import HISTORY_KINDS
from archiver.store.query import TIME, Json

_COUNT = "count"

ColumnKinds = list[tuple[str, str | None]]  # each name with its field's kind, or None if the kind varies


@dataclass(frozen=True)
class Layout:
    """The options that shape the result. None stands for an option that is not given."""

    fields: Sequence[str] | None = None
    group_by: Sequence[str] | None = None
    sort: Sequence[SortKey] = ()
    limit: int | None = None

    def check(self) -> None:
        """Raise for the mistakes that show without the archive."""
        is_grouped = self.is_grouped
        for key in self.sort:
            if Statistic.parse(key.name, "--sort") and not is_grouped:
                raise UsageError(f"--sort {key.name} needs groups", "Give --group-by, or sort by a plain field.")

    @property
    def is_grouped(self) -> bool:
        """Whether the rows are groups. A statistic without `group_by` is of one group of all the records."""
        statistics = [Statistic.parse(name, "--fields") for name in self.fields or ()]
        return self.group_by is not None or any(statistics)


class QueryResult:
    """Reads a selection in a layout. Once the rows are read, `is_cut` says whether the limit left any out."""

    def __init__(self, selection: Selection, layout: Layout, progress: Progress) -> None:
        self._selection, self._layout, self._progress = selection, layout, progress
        self._resolve = selection.names.resolve
        self._most = layout.limit and layout.limit + 1  # one more row shows that the list goes on
        self.is_cut = False

    def hits(self) -> Generator[Json]:
        """Yield the hits of whole documents."""
        return self._limited(self._records(None))

    def table(self) -> tuple[dict[str, str | None], Generator[list[Any]]]:
        """Return the columns, each with its field's kind, and the rows."""
        if self._layout.is_grouped:
            columns, rows = self._groups()
        else:
            names = self._field_names(HISTORY_KINDS[self._selection.kind].columns)
            fields = [self._resolve(name, "--fields") for name in names]
            columns, rows = [(field.name, _kind_of(field)) for field in fields], self._records(fields)
        names = [name for name, _ in columns]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(f"two columns would be named {repeated}", "Name it once, or once in another letter case.")
        return dict(columns), self._limited(rows)

    def _field_names(self, defaults: str) -> Sequence[str]:
        if self._layout.fields is not None:
            return self._layout.fields
        taken = {name.lower() for name in self._layout.group_by or ()}
        names = (name for name in defaults.split(",") if name.lower() not in taken)
        return [people_of(self._selection.archive).field if name == "UserName" else name for name in names]

    def _limited(self, rows: Generator[Any]) -> Generator[Any]:
        with contextlib.closing(rows):
            for position, row in enumerate(rows):
                if position == self._layout.limit:
                    self.is_cut = True
                    return
                yield row

    def _records(self, fields: list[NamedField] | None) -> Generator[Any]:
        """Return a row for each record, or its hit if `fields` is None."""
        if not (self._layout.sort or self._layout.limit):
            selection = self._selection
            return selection.hits(None, self._progress) if fields is None else selection.rows(fields, self._progress)
        keys = [*self._layout.sort, SortKey(TIME)]
        return self._sorted_records(fields, keys, [self._resolve(key.name, "--sort") for key in keys])

    def _sorted_records(
        self, fields: list[NamedField] | None, keys: list[SortKey], key_fields: list[NamedField]
    ) -> Generator[Any]:
        order = [(field, key.descends is not False) for field, key in zip(key_fields, keys, strict=True)]
        read_row = row_reader(fields or ())

        def with_sort_values(hit: Json) -> tuple[list[Any], Any]:
            document = full_body(hit["_source"])
            values = [_sort_value(field, field.value_in(document)) for field in key_fields]
            return values, hit if fields is None else read_row(document)

        hits = self._selection.leading_hits(fields and [*fields, *key_fields], order, self._most, self._progress)
        with contextlib.closing(hits):
            yield from in_order(map(with_sort_values, hits), keys, self._most)

    def _groups(self) -> tuple[ColumnKinds, Generator[list[Any]]]:
        keys = [
            period_field(name) if name in PERIOD_NAMES else self._resolve(name, "--group-by", PERIOD_NAMES)
            for name in self._layout.group_by or ()
        ]
        names = self._field_names(HISTORY_KINDS[self._selection.kind].sums)
        measured = [self._group_column(name, "--fields") for name in names]
        positions = [self._sort_position(key.name, keys, measured) for key in self._layout.sort]
        columns = [
            *((key.name, None if key.name in PERIOD_NAMES else _kind_of(key)) for key in keys),
            (_COUNT, "long"),
            *((column.name, _kind_of_statistic(column)) for column in measured),
        ]
        rows = group_rows(self._selection, keys, measured, self._progress)
        if not positions:
            return columns, rows

        def sort_values(row: list[Any]) -> list[Any]:
            return [_sort_value(keys[at], row[at]) if at < len(keys) else row[at] for at in positions]

        return columns, in_order(((sort_values(row), row) for row in rows), self._layout.sort, self._most)

    def _group_column(self, name: str, option: str) -> GroupColumn:
        statistic = Statistic.parse(name, option) or Statistic(name)
        column = GroupColumn(name, self._resolve(statistic.field_name, option), statistic)
        column.check_numeric(option)
        return column

    def _sort_position(self, name: str, keys: list[NamedField], measured: list[GroupColumn]) -> int:
        """Return the position in a group's row of the column to sort by. A column that is lacking is added."""
        names = [*(key.name for key in keys), _COUNT, *(column.name for column in measured)]
        for spellings, spelling in ((names, name), ([known.lower() for known in names], name.lower())):
            if spelling in spellings:
                return spellings.index(spelling)
        if not Statistic.parse(name, "--sort"):  # `Site` for the key `site`, or `UserName` for `user`
            field = self._resolve(name, "--sort", tuple(names))
            for position, key in enumerate(keys):
                if key.types == field.types and key.stored_name == field.stored_name:
                    return position
        measured.append(self._group_column(name, "--sort"))
        return len(names)


def _sort_value(field: NamedField, value: Any) -> Any:
    """Return a value as it is compared. A record's time is stored as text, and sorts as the other dates do."""
    return epoch_seconds(value) if value and field.name.lower() == TIME else value


def _kind_of(field: NamedField) -> str | None:
    return None if field.is_custom or field.is_promoted else field.types[field.stored_name].kind


def _kind_of_statistic(column: GroupColumn) -> str | None:
    if column.statistic.is_fractional:
        return "double"
    return "long" if column.statistic.function == "count" else _kind_of(column.field)
