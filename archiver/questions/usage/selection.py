"""The rows that `--by` and `--where` ask for.

A column of the site's tables is no field. So usage is added up by the table's first column, and then grouped again.
"""

import contextlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from archiver.core.errors import UsageError
from archiver.core.periods import PERIOD_NAMES
from archiver.core.text import suggestion
from archiver.core.times import TimeRange
from archiver.questions.field_names import FieldNames
from archiver.questions.filters import Filter, decode_argument
from archiver.questions.people import require_single_people
from archiver.questions.usage.figures import AmountSums
from archiver.questions.usage.keys import KeyValue, RowKey
from archiver.questions.usage.sums import Sums, add_up
from archiver.questions.usage.table_file import EMAIL, LEADERS
from archiver.questions.usage.tables import TableKey, tables_of
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS

NO_KEY = "(none)"
BaseValues = Mapping[str, KeyValue]  # by the keys that `add_up` takes


class AskedKey(NamedTuple):
    name: str
    base: str  # the key that `add_up` takes
    in_table: TableKey | None = None

    @property
    def label(self) -> str:
        """The key's heading for people."""
        if self.in_table:
            return self.in_table.heading
        return self.name.capitalize() if self.name in (*FILTER_FIELDS, *PERIOD_NAMES) else self.name

    @property
    def is_period(self) -> bool:
        return self.base in PERIOD_NAMES


class Use(NamedTuple):
    """The usage of one combination of base keys."""

    values: BaseValues
    amounts: AmountSums


@dataclass
class UnlistedName:
    """A name that has usage and no row in the site's tables."""

    key: str
    name: KeyValue
    core_hours: float
    has_row: bool  # False if a condition on its table leaves the name out


class UsageSelection:
    """The keys and conditions of one question. A condition on a key of the filter becomes part of `job_filter`."""

    def __init__(self, archive: Archive, job_filter: Filter, by: Sequence[str], where: Sequence[str]) -> None:
        self._archive, self.tables = archive, tables_of(archive)
        self._field_names = FieldNames(archive, "jobs", TimeRange(job_filter.times.since))
        self.by = [self._key(name, "--by") for name in by]
        self.conditions: dict[AskedKey, list[str]] = {}
        for name, value in map(_condition, where):
            key = self._key(name, "--where")
            key = key._replace(name=key.in_table.name if key.in_table else filter_key(name))
            self.conditions.setdefault(key, []).append(self._spelling(key, value))
        names = dict(job_filter.names)
        for key, values in list(self.conditions.items()):
            if key.base in FILTER_FIELDS and not key.in_table and NO_KEY not in values:
                names[key.base] = [*names.get(key.base, ()), *self.conditions.pop(key)]
                require_single_people(archive, values if key.base == "user" else ())
        self.job_filter = replace(job_filter, names=names)

    def _key(self, name: str, option: str) -> AskedKey:
        if name.lower() in PERIOD_NAMES:
            return AskedKey(name, name.lower())
        if not (in_table := self.tables.key_named(name)):
            self._field_names.resolve(name, option, (*PERIOD_NAMES, *self.tables.keys))
            return AskedKey(name, filter_key(name))
        if self._archive.visible is not None and in_table.column in (EMAIL, LEADERS):
            raise UsageError(f"only operators can use the key {in_table.name}", "Leave it out.")
        return AskedKey(name, in_table.subject, in_table)

    def _spelling(self, key: AskedKey, typed: str) -> str:
        """Return a condition's value. A value that no row of its table has is a mistake, except from a visitor."""
        if not key.in_table or typed == NO_KEY or self._archive.visible is not None:
            return typed
        known = sorted({row.cells.get(key.in_table.column, NO_KEY) for row in self.tables.rows(key.base)})
        if spelling := next((value for value in (typed, *known) if value in known and _is_same(value, typed)), None):
            return spelling
        nearest = suggestion(typed[:100], known)
        raise UsageError(
            f"--where asks for the {key.name} {typed[:100]!r}, which no {key.base} has in the site's tables",
            f"Did you mean {nearest}?" if nearest else f"List them with --by {key.name}.",
        )

    @property
    def narrowed_by(self) -> set[str]:
        """The base keys by which some jobs are left out."""
        return {*self.job_filter.names, *(key.base for key in self.conditions)}

    def base_keys(self, by: Iterable[AskedKey]) -> list[str]:
        return list(dict.fromkeys(key.base for key in (*by, *self.conditions)))

    def leading(self, bases: Iterable[str]) -> int:
        """Count the first keys of `by` that follow from these base keys."""
        return [*(key.base in bases for key in self.by), False].index(False)

    def add_up(
        self, archive: Archive, times: TimeRange, bases: Sequence[str], *, finished_only: bool
    ) -> tuple[list[Use], Sums]:
        """Add up the filter's usage by base keys. The caller tests each use with `matches`."""
        sums = add_up(archive, replace(self.job_filter, times=times), bases, finished_only=finished_only)
        return [Use(dict(zip(bases, key, strict=True)), amounts) for key, amounts in sums.rows.items()], sums

    def row_key(self, values: BaseValues, length: int | None = None) -> RowKey:
        """Return the key of the row that has these base values, or its first `length` parts."""
        return tuple(self._value(key, values) for key in self.by[:length])

    def matches(self, values: BaseValues) -> bool:
        return all(self._meets(key, values) for key in self.conditions)

    def unlisted(self, uses: Iterable[Use]) -> list[UnlistedName]:
        """Return the names that the tables lack and that do or might belong in the answer, with the largest first."""
        subjects = dict.fromkeys(key.base for key in (*self.by, *self.conditions) if key.in_table)
        hours: Counter[tuple[str, KeyValue]] = Counter()
        for values, amounts in uses if subjects else ():
            lacking = [subject for subject in subjects if self._is_unlisted(subject, values[subject])]
            if all((key.in_table and key.base in lacking) or self._meets(key, values) for key in self.conditions):
                hours.update({(subject, values[subject]): amounts["CoreHr"] for subject in lacking})
        tested = {key.base for key in self.conditions if key.in_table}
        return [UnlistedName(key, name, round(used, 6), key not in tested) for (key, name), used in hours.most_common()]

    def _is_unlisted(self, subject: str, name: KeyValue) -> bool:
        return name is not None and self.tables.row_of(subject, name) is None

    def _value(self, key: AskedKey, values: BaseValues) -> KeyValue:
        name = values[key.base]
        if not key.in_table:
            return name
        return f"{name} (not listed)" if self._is_unlisted(key.base, name) else self.tables.value_of(key.in_table, name)

    def _meets(self, key: AskedKey, values: BaseValues) -> bool:
        value, asked = self._value(key, values), self.conditions[key]
        if value is None:
            return NO_KEY in asked
        if key.in_table or value in ("true", "false"):
            return any(_is_same(str(value), text) for text in asked)
        return value in (asked if isinstance(value, str) else map(_number, asked))


def filter_key(name: str) -> str:
    """Return `project` for the field `Project`, and so on. `User` and `Task` are not the filter's `user` and `task`."""
    return name.lower() if FILTER_FIELDS.get(name.lower()) == (name.capitalize(),) else name


def _condition(typed: str) -> tuple[str, str]:
    name, equals, value = decode_argument(typed).partition("=")
    if not (equals and name.strip() and value.strip()) or value.startswith("=") or name.rstrip()[-1] in "!<>":
        raise UsageError(
            f"--where cannot read {typed[:100]!r}",
            f"Give KEY=VALUE, such as department=Physics, or 'KEY={NO_KEY}' for the jobs that have no value.",
        )
    return name.strip(), value.strip()


def _is_same(text: str, other: str) -> bool:
    return unicodedata.normalize("NFC", text).casefold() == unicodedata.normalize("NFC", other).casefold()


def _number(text: str) -> float | None:
    with contextlib.suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)
    return None
