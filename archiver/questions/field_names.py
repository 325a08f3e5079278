"""Finds where a field or attribute that a user names plainly is stored."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

from archiver.core.errors import UsageError
from archiver.core.text import suggestion
from archiver.core.times import TimeRange
from archiver.questions.people import people_of
from archiver.records.custom import BUCKET_TYPES, TYPED_BUCKETS, all_custom
from archiver.records.fields import BOOLEAN, DATE, DOUBLE, KEYWORD, LONG, OPAQUE, FieldType
from archiver.records.jobs.model import ARCHIVED
from archiver.records.jobs.normalise import promoted_types
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS, Json, all_of, any_of, between, starts_with, term
from archiver.store.searches import has_any

_PROMOTED_TYPES = {field_type.kind: field_type for field_type in (KEYWORD, LONG, DOUBLE, BOOLEAN, DATE)}
_OBJECTS = (OPAQUE, ARCHIVED)


@dataclass(frozen=True)
class NamedField:
    """A field or custom attribute. `name` is the user's spelling, and `stored_name` the documents'."""

    name: str
    stored_name: str
    types: dict[str, FieldType]  # by path; a custom attribute has a path for each type of value
    is_custom: bool = False
    is_promoted: bool = False  # documents from before the promotion hold a custom attribute

    @property
    def is_date(self) -> bool:
        return any(field_type.kind == "date" for field_type in self.types.values())

    @property
    def source_paths(self) -> list[str]:
        """The parts of a document that `value_in` reads."""
        custom = [f"custom.{part}.{self.stored_name.lower()}" for part in (*TYPED_BUCKETS, "unmapped")]
        if self.is_custom:
            return custom
        return [self.stored_name.partition(".")[0], *(custom if self.is_promoted else ())]

    @property
    def unmapped(self) -> Json:
        """The query for documents in which this custom attribute has no field of its own."""
        return starts_with("custom.pairs", f"{self.stored_name}=")

    def value_in(self, document: Json) -> Any:
        if self.is_custom or (self.is_promoted and self.stored_name not in document):
            return all_custom(document).get(self.stored_name.lower())
        field, _, member = self.stored_name.partition(".")
        if not member:
            return document.get(field)
        return next((value for name, value in document.get(field, {}).items() if name.lower() == member.lower()), None)


class FieldNames:
    """The names that one kind of document answers to, in any letter case.

    An attribute that has no field in any index is looked for among the documents of the time range.
    """

    def __init__(self, archive: Archive, kind: str, times: TimeRange) -> None:
        self._archive, self._kind, self._times = archive, kind, times
        self._promoted = promoted_types(archive.config.records.promote) if kind in JOB_KINDS else {}
        self._types = KINDS[kind].fields | self._promoted
        for name, field_type in list(self._types.items()):
            if field_type.kind == "counters":
                self._types |= {f"{name}.{member}": LONG for member in field_type.mapping["properties"]}
        self._spelling = {name.lower(): name for name in self._types}
        self._mapped = cache(partial(archive.field_types, kind))  # the types that each path has on the server

    @cached_property
    def _promoted_elsewhere(self) -> dict[str, NamedField]:
        """By lower-case name, the attributes that an archiver with other settings has promoted."""
        names = [name for name in self._mapped() if name.isidentifier() and name[0] != "_" and name not in self._types]
        types = {name: _PROMOTED_TYPES.get(min(self._mapped()[name]), OPAQUE) for name in names}
        return {name.lower(): NamedField(name, name, {name: types[name]}, is_promoted=True) for name in names}

    def is_mapped_alike(self, field: NamedField) -> bool:
        """Whether no index gives the field another type than today's."""
        return all(self._mapped().get(path, set()) <= {kind.mapping.get("type")} for path, kind in field.types.items())

    def custom(self, name: str) -> NamedField:
        """Return the custom attribute of this name, whether or not any document has the attribute."""
        paths = {f"custom.{bucket}.{name.lower()}": field_type for bucket, field_type in BUCKET_TYPES.items()}
        return NamedField(name, name.lower(), {path: paths[path] for path in paths if path in self._mapped()}, True)

    def find(self, name: str) -> NamedField | None:
        """Look up a field or a field's member, such as `ToE.How`, else a custom attribute that some document has.

        `custom.NAME` is the custom attribute even if a field has the same name.
        """
        lower = name.lower()
        if stored := self._spelling.get(lower):
            return NamedField(name, stored, {stored: self._types[stored]}, is_promoted=stored in self._promoted)
        if promoted := self._promoted_elsewhere.get(lower):
            return replace(promoted, name=name)
        outer, _, member = lower.partition(".")
        if outer != "custom" and outer in self._spelling and self._types[stored := self._spelling[outer]] in _OBJECTS:
            return NamedField(name, f"{stored}.{member}", {f"{stored}.{member}": OPAQUE})
        custom = replace(self.custom(re.sub(r"^custom\.(?:(?:str|num|bool)\.)?", "", lower)), name=name)
        if custom.types:
            return custom
        query = any_of(custom.unmapped, term("archived.unsearchable", custom.stored_name))
        return custom if has_any(self._archive, self._kind, all_of(query, between(*self._times))) else None

    def nearest(self, name: str, also: Iterable[str] = ()) -> str | None:
        custom = [path.split(".", 2)[2] for path in sorted(self._mapped()) if re.match(r"custom\.\w+\.", path)]
        return suggestion(name, [*custom, *self._types, *also])

    def resolve(self, name: str, option: str, also: tuple[str, ...] = ()) -> NamedField:
        """Look up a key of the filter, such as `user`, or else as `find` does. `also` are further names to suggest.

        `User` is an attribute too, so a key counts only in lower case.
        """
        if name in FILTER_FIELDS and (stored := FILTER_FIELDS[name][0]) in self._types:
            stored = people_of(self._archive).field if name == "user" else stored
            return NamedField(name, stored, {stored: self._types[stored]})
        if field := self.find(name):
            return field
        raise self.unknown(name, option, also)

    def unknown(self, name: str, option: str, also: tuple[str, ...] = ()) -> UsageError:
        """Return the error for an unknown name, which suggests the nearest known name."""
        nearest = self.nearest(name, [*FILTER_FIELDS, *also])
        return UsageError(
            f"{option} names {name[:100]!r}, which is no field, and no attribute of any archived record",
            f"Did you mean {nearest}?" if nearest else "docs/fields.md lists the fields.",
        )
