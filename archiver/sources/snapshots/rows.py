"""Adding rows up, bounding their number, and making documents of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from archiver.records import cms
from archiver.records.document import Document, snapshot_document
from archiver.records.fields import KEYWORD_CHARACTERS, Fields, attribute_validator
from archiver.records.snapshots import FOLDED, GAUGE_KINDS, PASS, weighted_fields

Key = tuple[tuple[str, Any], ...]

ROW_LIMIT = 1000  # named groups of one level and schedd; as many again may hold the rest
_NAMES = frozenset({"Type", "UserName", "Task", "SubTask", "Site", "ReasonClass"})
_NOT_ADDED = {"OldestQDate": min, "HoldReason": min}


class Row(NamedTuple):
    level: str
    key: Key  # the fields that tell it from the others of its level
    values: Mapping[str, Any]

    def fields(self) -> dict[str, Any]:
        return {"Level": self.level, **dict(self.key), **self.values}


def key_of(**fields: Any) -> Key:
    return tuple((name, value) for name, value in fields.items() if value is not None)


class Table:
    """The rows of one level. Values that are added under one key are summed."""

    def __init__(self, level: str, zeros: Iterable[str] = ()) -> None:
        self.level = level
        self.zeros = dict.fromkeys(zeros, 0)
        self.sums: dict[Key, dict[str, Any]] = {}

    def add(self, key: Key, values: Mapping[str, Any]) -> None:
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
        """Bound the rows and keep the sums: small groups give up the fields of one stage after another, then all."""
        if len(self.sums) <= limit:
            return
        # Users take turns, so that one user's many groups do not crowd out another's few.
        turns: Counter[Any] = Counter()
        ranked = []
        for key in sorted(self.sums, key=lambda key: -sum(self.sums[key].get(name, 0) for name in size)):
            turns[user := dict(key).get("UserName")] += 1
            ranked.append((turns[user], key))
        ranked.sort(key=lambda entry: entry[0])
        rest = {key: self.sums.pop(key) for _, key in ranked[limit:]}
        for stage in (*stages, {name for key in rest for name, _ in key} - {"ScheddName", "Pool"}):
            folded, given_up = Table(self.level), set(stage)
            for key, values in rest.items():
                folded.add(_without(key, given_up), values)
            rest = folded.sums
            if len(rest) <= limit:
                break
        for key, values in rest.items():
            self.add(key, values)

    def rows(self) -> list[Row]:
        return [Row(self.level, key, values) for key, values in self.sums.items()]


def _without(key: Key, names: set[str]) -> Key:
    return tuple((name, FOLDED if name in names else value) for name, value in key if name not in names - _NAMES)


def tier_of(site: str | tuple[str, ...] | None) -> str | list[str] | None:
    if isinstance(site, tuple):
        return _tiers(site)
    fields = {"Site": site or ""}
    cms.add_tier(fields)
    return fields.get("Tier")


@lru_cache(maxsize=1024)
def _tiers(sites: tuple[str, ...]) -> list[str] | None:
    return sorted({tier for site in sites if isinstance(tier := tier_of(site), str)}) or None


def digest(*parts: Any) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def documents(kind: str, at: int, interval: float, rows: Iterable[Row]) -> Iterator[Document]:
    model = GAUGE_KINDS[kind]
    weighted = weighted_fields(model).items()
    for row in rows:
        fields = row.fields()
        fields |= {twin: fields[gauge] * interval for gauge, twin in weighted if gauge in fields}
        if "Site" in fields:
            fields["Tier"] = tier_of(fields["Site"])
        record = model.model_validate(fields | {"Interval": interval})
        yield snapshot_document(kind, f"{at}-{row.level}-{digest(row.key)}", at, record)


def closing_row(answered: int, missing: Iterable[str], key: Key = ()) -> Row:
    names = sorted(missing)
    return Row(
        PASS, key, {"Passes": 1, "SourcesAnswered": answered, "SourcesMissing": len(names), "Missing": names or None}
    )


def copy_fields(model: type[Fields], values: Mapping[str, Any]) -> dict[str, Any]:
    """The model's fields from a daemon's lower-case attributes. One of the wrong type is left out."""
    wrong = set()
    try:
        _validator(model).validate_python(values)
    except ValidationError as error:
        wrong = {detail["loc"][0] for detail in error.errors()}
    return {name: values[key] for name in model.model_fields if (key := name.lower()) in values and key not in wrong}


@cache
def _validator(model: type[BaseModel]) -> Any:
    return attribute_validator({name: field.annotation for name, field in model.model_fields.items()})


def amount(value: Any, most: float = 1e9) -> float | None:
    """A plausible size. Factories and pilots write numbers as strings."""
    if type(value) is str:
        try:
            value = float(value)
        except ValueError:
            return None
    return value if type(value) in (int, float) and 0 <= value <= most else None


def name_of(value: Any) -> str | None:
    """Text, cut to what can be searched for."""
    return value[:KEYWORD_CHARACTERS] if type(value) is str and value else None
