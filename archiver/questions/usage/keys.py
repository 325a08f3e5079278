"""What the rows of `usage` are split by: fields, attributes, days and months."""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from archiver.core.times import DAY, iso_time, start_of_month
from archiver.questions.field_names import FieldNames, NamedField
from archiver.records.fields import KEYWORD_CHARACTERS, FieldType
from archiver.store.query import TIME, Json

KeyValue = str | int | float | bool | None

_CALENDAR = {"day": len("YYYY-MM-DD"), "month": len("YYYY-MM")}
# These describe where a run took place. Every other key is the job's, for all its runs.
_PLACES = ("site", "host", "tier", "country", "gpumodel")
_PLACE_PREFIXES = ("machineattr", "match_")
_VALUE_TYPES = {"keyword": "string", "long": "long", "double": "double", "boolean": "boolean", "date": "date"}


def is_place(stored_name: str) -> bool:
    return stored_name.lower() in _PLACES or stored_name.lower().startswith(_PLACE_PREFIXES)


class Keys:
    """The keys of one question, in the order in which they were given."""

    def __init__(self, names: Sequence[str], known: FieldNames) -> None:
        self.names = list(names)
        fields = (known.resolve(name, "--by", tuple(_CALENDAR)) for name in names if name.lower() not in _CALENDAR)
        self.fields = {field.name: field for field in fields}
        self.unit = next((unit for unit in _CALENDAR if unit in map(str.lower, names)), None)
        self.types = {path: kind for field in self.fields.values() for path, kind in field.types.items()}
        self._places = {name for name, field in self.fields.items() if is_place(field.stored_name)}

    @property
    def has_place(self) -> bool:
        return bool(self._places)

    @property
    def server_can_group(self) -> bool:
        return all(_can_group(kind) for kind in self.types.values())

    def sources(self) -> list[Json]:
        """The sources of a composite aggregation. Their types are given, since an index may lack a field."""
        sources: list[Json] = [
            {path: {"terms": {"field": path, "missing_bucket": True, "value_type": _VALUE_TYPES[kind.mapping["type"]]}}}
            for path, kind in self.types.items()
        ]
        histogram = {"field": TIME, "calendar_interval": self.unit or "year", "missing_bucket": True}
        return [*sources, {"period": {"date_histogram": histogram}}]

    def of_bucket(self, bucket: Json) -> tuple[KeyValue, ...]:
        key = bucket["key"]

        def value(field: NamedField) -> KeyValue:
            found = next((key[path] for path in field.types if key[path] is not None), None)
            return self._plain(field, found // 1000 if found and _is_date(field) else found)

        start = (key["period"] or 0) // 1000
        return tuple(value(self.fields[name]) if name in self.fields else _label(name, start) for name in self.names)

    def of_run(self, job: Json, attempt: Json | None, at: float) -> tuple[KeyValue, ...]:
        def value(name: str) -> KeyValue:
            field = self.fields[name]
            return self._plain(field, field.value_in(attempt if attempt and name in self._places else job))

        return tuple(value(name) if name in self.fields else _label(name, at) for name in self.names)

    def _plain(self, field: NamedField, value: Any) -> KeyValue:
        """One form for a value, whether it came from a bucket, from doc values or from a whole document."""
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
        if value is not None and _is_date(field):
            return iso_time(value)
        return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value

    def periods(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Cut a stretch of time at each midnight or first of the month, if the rows are split by those."""
        while self.unit:
            edge = (start // DAY + 1) * DAY if self.unit == "day" else start_of_month(int(start), 1)
            if edge >= end:
                break
            yield start, edge
            start = edge
        yield start, end


def _can_group(kind: FieldType) -> bool:
    return kind.mapping.get("type") in _VALUE_TYPES and kind.mapping.get("doc_values", True)


def _is_date(field: NamedField) -> bool:
    return any(kind.kind == "date" for kind in field.types.values())


def _label(unit: str, at: float) -> str | None:
    return iso_time(at)[: _CALENDAR[unit.lower()]] if at else None
