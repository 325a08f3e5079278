"""The keys that split the rows of `usage`: fields, attributes, days, weeks and months."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import orjson

from archiver.core.periods import PERIOD_NAMES, Period
from archiver.core.times import iso_time
from archiver.questions.field_names import FieldNames, NamedField
from archiver.questions.grouping import Group, Histogram, can_group
from archiver.records.fields import KEYWORD_CHARACTERS
from archiver.store.query import Json

KeyValue = str | int | float | bool | None

# These keys say where a run was. Every other key is the job's, for all its runs.
_LOCATIONS = ("site", "host", "tier", "country", "gpumodel")
_LOCATION_PREFIXES = ("machineattr", "match_")


def is_location(stored_name: str) -> bool:
    return stored_name.lower() in _LOCATIONS or stored_name.lower().startswith(_LOCATION_PREFIXES)


RowKey = tuple[KeyValue, ...]
Kept = Mapping[str, Collection[KeyValue]]  # for some keys, the values that get rows of their own
OTHERS = "\0others"  # stands for all the other values of such a key
END_DAY = Histogram("day")  # the day in UTC on which a job ended, for all its runs


class Keys:
    """The keys of one question, in the order in which the user gave them."""

    def __init__(self, keys: Sequence[NamedField | Period | Histogram], kept: Kept | None = None) -> None:
        self.for_server, self.kept = keys, kept or {}
        self.fields = {key.name: key for key in keys if isinstance(key, NamedField)}
        self.periods = [key for key in keys if isinstance(key, Period)]
        self.types = {path: kind for field in self.fields.values() for path, kind in field.types.items()}
        self.locations = {name for name, field in self.fields.items() if is_location(field.stored_name)}
        self.server_can_group = all(map(can_group, self.types.values()))

    @classmethod
    def named(cls, names: Sequence[str], field_names: FieldNames, zone: str) -> Self:
        def key(name: str) -> NamedField | Period:
            is_period = name.lower() in PERIOD_NAMES
            return Period(name.lower(), zone) if is_period else field_names.resolve(name, "--by", PERIOD_NAMES)

        return cls(list(map(key, names)))

    def split(self, start: float, end: float) -> list[tuple[float, float]]:
        """Cut a stretch of time wherever one of the periods begins."""
        pieces = [(start, end)]
        for period in self.periods:
            pieces = [smaller for piece in pieces for smaller in period.split(*piece)]
        return pieces

    def of_group(self, group: Group) -> RowKey:
        return self._row_key(
            self._plain(key, value) if isinstance(key, NamedField) else _label(key, value)
            for key, value in zip(self.for_server, group.key, strict=True)
        )

    def of_run(self, job: Json, attempt: Json | None, at: float) -> RowKey:
        return self._row_key(
            self._plain(key, key.value_in(attempt if attempt and key.name in self.locations else job))
            if isinstance(key, NamedField)
            else _label(key, job.get("RecordTime") if key is END_DAY else at)
            for key in self.for_server
        )

    def _row_key(self, values: Iterable[KeyValue]) -> RowKey:
        if not self.kept:
            return tuple(values)
        kept = (self.kept.get(key.name) if isinstance(key, NamedField) else None for key in self.for_server)
        return tuple(value if own is None or value in own else OTHERS for own, value in zip(kept, values, strict=True))

    def _plain(self, field: NamedField, value: Any) -> KeyValue:
        """Give a value the same form whether it came from a bucket, from doc values or from a whole document."""
        if type(value) is list:
            items = list(dict.fromkeys(self._plain(field, item) for item in value))
            return items[0] if len(items) == 1 else ",".join(sorted(map(str, items))) or None
        if type(value) is dict:
            return orjson.dumps(value).decode()
        if type(value) is bool:
            return "true" if value else "false"  # as a key, True would equal 1
        if type(value) is str:
            # The server takes a longer text for missing.
            return None if len(value) > KEYWORD_CHARACTERS and self.server_can_group else value
        if value is not None and field.is_date:
            return iso_time(value)
        return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def _label(key: Period | Histogram, time: float | None) -> str | None:
    return (key if isinstance(key, Period) else Period(key.interval, key.zone)).label(time)
