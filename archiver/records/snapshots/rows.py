"""Adds rows up, limits their number, and turns them into documents."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from archiver.core.redaction import redact
from archiver.records.document import Document, snapshot_document
from archiver.records.fields import KEYWORD_CHARACTERS, Fields
from archiver.records.jobs import cms
from archiver.records.snapshots.model import OTHER, PASS, Snapshot, weighted_fields
from archiver.records.validation import FieldValidator, annotations_of

GroupKey = tuple[tuple[str, str | int | float | tuple[str, ...]], ...]  # field names with their values

ROW_LIMIT = 1000  # named rows of one level and schedd; up to as many again hold the folded rows
# Folding sets these fields to `(other)`, and removes any others.
_NAMES = frozenset({"Type", "UserName", "UserId", "Task", "SubTask", "Site", "ReasonClass"})
_NOT_ADDED = {"OldestQDate": min, "HoldReason": min, "JobId": min, "LastRejMatchTime": max, "LeastRequestMemory": min}


class Row(NamedTuple):
    level: str
    key: GroupKey  # the fields that tell the row from the other rows of its level
    values: Mapping[str, Any]

    def fields(self) -> dict[str, Any]:
        return {"Level": self.level, **dict(self.key), **self.values}


def key_of(**fields: Any) -> GroupKey:
    return tuple((name, value) for name, value in fields.items() if value is not None)


class RowSums:
    """The rows of one level. Values that are added under one key are summed."""

    def __init__(self, level: str, zeros: Iterable[str] = ()) -> None:
        self.level = level
        self.zeros = dict.fromkeys(zeros, 0)
        self.sums: dict[GroupKey, dict[str, Any]] = {}

    def add(self, key: GroupKey, values: Mapping[str, Any]) -> None:
        if (sums := self.sums.get(key)) is None:
            sums = self.sums[key] = dict(self.zeros)
        for name, value in values.items():
            if value is None:
                continue
            if name not in sums:
                sums[name] = value
            else:
                sums[name] = _NOT_ADDED[name](sums[name], value) if name in _NOT_ADDED else sums[name] + value

    def fold(self, size: Sequence[str], *stages: Iterable[str], limit: int = ROW_LIMIT) -> None:
        """Limit the number of rows without changing any sum.

        The rows that are largest by the fields in `size` stay. Other rows are merged by dropping each stage's fields
        from their keys until few enough are left, and at last by dropping all fields.
        """
        if len(self.sums) <= limit:
            return
        # Users take turns, so that one user's many groups do not crowd out another's few.
        turns: Counter[Any] = Counter()
        ranked = []
        for key in sorted(self.sums, key=lambda key: -sum(self.sums[key].get(name, 0) for name in size)):
            turns[user := dict(key).get("UserId")] += 1
            ranked.append((turns[user], key))
        ranked.sort(key=lambda entry: entry[0])
        rest = {key: self.sums.pop(key) for _, key in ranked[limit:]}
        for stage in (*stages, {name for key in rest for name, _ in key} - {"ScheddName", "Pool"}):
            folded, given_up = RowSums(self.level), set(stage)
            for key, values in rest.items():
                folded.add(_without(key, given_up), values)
            rest = folded.sums
            if len(rest) <= limit:
                break
        for key, values in rest.items():
            self.add(key, values)

    def coarsen(self, size: str, fields: Iterable[str], limit: int = ROW_LIMIT) -> None:
        """Keep these fields of the keys only in as many of the largest rows as the limit has room for."""
        if len(self.sums) <= limit:
            return
        given_up = set(fields)
        room = max(limit - len({_without(key, given_up) for key in self.sums}), 0)
        detailed = (key for key in self.sums if given_up.intersection(dict(key)))
        for key in sorted(detailed, key=lambda key: -self.sums[key].get(size, 0))[room:]:
            self.add(_without(key, given_up), self.sums.pop(key))

    def rows(self) -> list[Row]:
        return [Row(self.level, key, values) for key, values in self.sums.items()]


def _without(key: GroupKey, names: set[str]) -> GroupKey:
    return tuple((name, OTHER if name in names else value) for name, value in key if name not in names - _NAMES)


def tier_and_country(site: str | tuple[str, ...] | None) -> Mapping[str, Any]:
    """Return the fields `Tier` and `Country` of a CMS site, or of several as lists."""
    return _tiers_and_countries(site) if isinstance(site, tuple) else cms.tier_fields(site or "")


@lru_cache(maxsize=1024)
def _tiers_and_countries(sites: tuple[str, ...]) -> Mapping[str, list[str]]:
    per_site = [fields for site in sites if (fields := tier_and_country(site))]
    return {name: sorted({fields[name] for fields in per_site}) for name in ("Tier", "Country") if per_site}


def digest(*parts: Any) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def documents(kind: str, model: type[Snapshot], at: int, interval: float, rows: Iterable[Row]) -> Iterator[Document]:
    weighted = weighted_fields(model).items()
    for row in rows:
        fields = row.fields()
        fields |= {twin: fields[gauge] * interval for gauge, twin in weighted if gauge in fields}
        if "Site" in fields:
            fields |= tier_and_country(fields["Site"])
        record = model.model_validate(fields | {"Interval": interval})
        key = [(name, getattr(record, name)) for name, _ in row.key]  # as validated, so that 8 and 8.0 give one id
        yield snapshot_document(kind, f"{at}-{row.level}-{digest(key)}", at, record)


def pass_row(answered: int, missing: Iterable[str], key: GroupKey = ()) -> Row:
    """Return the row that marks a pass as complete."""
    names = sorted(missing)
    return Row(
        PASS, key, {"Passes": 1, "SourcesAnswered": answered, "SourcesMissing": len(names), "Missing": names or None}
    )


def copy_fields(model: type[Fields], values: dict[str, Any]) -> dict[str, Any]:
    """Copy the model's fields from a daemon's lower-case attributes, leaving out values of the wrong type."""
    return {name: values[name.lower()] for name in _validator(model).validate(values).valid}


@cache
def _validator(model: type[Fields]) -> FieldValidator:
    return FieldValidator(annotations_of(model), str.lower)


def keyword_value(value: Any) -> str | None:
    """Return the value if it is a string, without secrets and cut to the length that can be searched for."""
    return redact(value)[:KEYWORD_CHARACTERS] if type(value) is str and value else None
