"""The records that a filter and a constraint select, for `query`.

Most documents are plain: their fields show all that the constraint reads, so only those fields are fetched. Other
documents are fetched whole, and their ads are rebuilt.
"""

import contextlib
import heapq
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from archiver.core.logs import Progress
from archiver.core.text import suggestion
from archiver.core.times import iso_time
from archiver.questions.field_names import FieldNames, NamedField
from archiver.questions.filters import Filter
from archiver.questions.query.constraint import FUNCTIONS, Constraint
from archiver.questions.query.constraint_search import ConstraintSearch, Searchable
from archiver.questions.totals import LeftOut
from archiver.records.document import full_body
from archiver.records.fields import DOUBLE
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.model import DerivedFields
from archiver.records.kinds import JOB_KINDS
from archiver.records.privacy import PrivacyRules
from archiver.store.archive import Archive
from archiver.store.indices import index_pattern
from archiver.store.query import EVERYTHING, NEWEST_FIRST, NOTHING, TIME, Json, all_of, any_of, exists, term
from archiver.store.search import Search
from archiver.store.searches import count, doc_values, may_have_any

MAX_SORTED = 10_000  # reading in another order than that of the disk is many times slower
_MAX_NAMES = 32  # the servers limit the clauses in a search
_WHOLE_PAGE, _NARROW_PAGE = 250, 2000
_SINGLE_VALUES = frozenset({"keyword", "long", "double", "boolean", "date"})
_ORDERED = frozenset({"long", "double", "date"})

Scan = Generator[tuple[Json, bool]]  # hits, each with whether the constraint selects it


@dataclass(kw_only=True)
class SelectionNotes:
    """What the reader should know of the selection. Each name is given with the nearest known name, if any."""

    unknown_names: dict[str, str | None]
    unknown_functions: dict[str, str | None]
    shadowed_fields: list[str]  # some ads have an attribute of that name
    pseudonymised_names: list[str]
    unsafe_records: int
    empty_indices: str | None  # the kind's index pattern, if the indices hold no record
    left_out: list[LeftOut]
    noun: str  # for one record


class Selection:
    """The records of one kind that match a filter and a constraint."""

    def __init__(self, archive: Archive, kind: str, job_filter: Filter, constraint: Constraint | None) -> None:
        self.archive, self.kind, self.names = archive, kind, FieldNames(archive, kind, job_filter.times)
        self.zone, self._constraint = job_filter.zone, constraint
        typed = constraint.names if constraint else {}
        self._read = {name: field for name in typed if (field := self.names.find(name))}
        self.query = job_filter.query(archive.config)
        self.is_exact = True  # whether `query` finds nothing but matches, outside the `unsure`
        self.unsure: list[Json] = []
        self.left_out: dict[str, LeftOut] = {}  # by class, once the records have been grouped
        if constraint:
            search = ConstraintSearch(constraint.tokens, self._searchable_name)
            self.query, self.is_exact = all_of(self.query, search.query), search.is_exact
            if constraint.reads_any or len(typed) > _MAX_NAMES:
                self.unsure = [EVERYTHING]
            else:
                self.unsure = [*search.unsure, *(self._unsure_of(name) for name in typed)]

    def _searchable_name(self, name: str) -> Searchable | None:
        if not self._constraint or name not in self._constraint.names:
            return None
        field = self._read.get(name)
        if field and (field.stored_name == TIME or not self.is_searchable(field)):
            return None
        return Searchable(field.types if field else {}, self._unsure_of(name))

    def is_searchable(self, field: NamedField) -> bool:
        """Whether the server holds the field's value in every document that `not_shown` does not find."""
        is_single = all(type_.kind in _SINGLE_VALUES for type_ in field.types.values())
        return is_single and not field.is_promoted and self.names.is_mapped_alike(field)

    def not_shown(self, field: NamedField) -> Json:
        """Find the documents in which the field's value may be another than a search sees."""
        absent = all_of(but=map(exists, field.types))
        if self.kind not in JOB_KINDS:  # other kinds have no note of what cannot be searched
            return absent
        unnoted = term("flags", "minimal")
        noted = [term(f"archived.{note}", field.stored_name.lower()) for note in ("unsearchable", "hook_fields")]
        return any_of(*noted, *([field.unmapped, unnoted] if field.is_custom else [all_of(unnoted, absent)]))

    def _unsure_of(self, name: str) -> Json:
        """Find the documents in which the field of this name may not hold what the constraint must see."""
        custom = self.names.custom(name)
        if not (field := self._read.get(name)):
            return self.not_shown(custom) if self.kind in JOB_KINDS else NOTHING
        if self._may_be_shadowed(field):
            return any_of(self.not_shown(field), custom.unmapped, *map(exists, custom.types))
        return self.not_shown(field)

    def _may_be_shadowed(self, field: NamedField) -> bool:
        return self.kind in JOB_KINDS and not field.is_custom and field.stored_name not in JobAttributes.model_fields

    def hits(
        self, fields: Sequence[NamedField] | None, progress: Progress, query: Json | None = None
    ) -> Generator[Json]:
        """Yield the hit of each selected record, whole or with at least `fields`. Small selections come newest first.

        `query` narrows the selection.
        """
        query = query or self.query
        total = count(self.archive, self.kind, query)
        sort = NEWEST_FIRST if total <= MAX_SORTED else []
        with self._scans(fields, query, sort) as scans:
            merged = heapq.merge(*scans, key=lambda pair: -pair[0]["sort"][0]) if sort else chain(*scans)
            yield from _selected(merged, total, progress)

    def leading_hits(
        self,
        fields: Sequence[NamedField] | None,
        order: Sequence[tuple[NamedField, bool]],
        most: int | None,
        progress: Progress,
    ) -> Generator[Json]:
        """Yield, unsorted, some hits that include the first `most` in `order`: fields, each with whether it descends.

        If the server can sort by these fields, little more than that is read.
        """
        if not most or not all(self._is_sortable(field) for field, _ in order):
            yield from self.hits(fields, progress)
            return
        directions: dict[str, Json] = {}  # the servers refuse a field that comes twice
        for field, descends in order:
            ((path, field_type),) = field.types.items()
            direction = {"order": "desc" if descends else "asc", "unmapped_type": field_type.mapping["type"]}
            directions.setdefault(path, direction)
        hidden = any_of(*(self.not_shown(field) for field, _ in order))
        shown = all_of(self.query, but=[hidden])
        total, sort = count(self.archive, self.kind, shown), [{path: directions[path]} for path in directions]
        with self._scans(fields, shown, sort, most if self.is_exact else None) as scans:
            for scan in scans:
                yield from islice(_selected(scan, total, progress), most)
        yield from self.hits(fields, progress, all_of(self.query, hidden))

    def _is_sortable(self, field: NamedField) -> bool:
        """Whether the server sorts by the field as `--sort` does. For text it does not, since it minds letter case."""
        return self.is_searchable(field) and [type_.kind in _ORDERED for type_ in field.types.values()] == [True]

    @contextlib.contextmanager
    def _scans(
        self, fields: Sequence[NamedField] | None, query: Json, sort: list[Json], largest_page: int | None = None
    ) -> Iterator[list[Scan]]:
        """Give scans that between them find each document of `query` once, each scan in the cheapest way."""
        unsure = any_of(NOTHING, *self.unsure)
        plain, scans = all_of(query, but=[unsure]), []
        needed = [*(fields or ()), *(() if self.is_exact else self._read.values())]
        if fields and not sort and len(needed) <= _MAX_NAMES and all(map(self._has_true_doc_values, needed)):
            hidden = any_of(*map(self.not_shown, fields))
            scans.append(self._scan_doc_values(all_of(plain, but=[hidden]), needed))
            plain = all_of(plain, hidden)
        source = True if fields is None else _source_paths(needed)
        scans.append(self._scan(plain, source, sort, self._accepts_plain, largest_page))
        if self.unsure:
            scans.append(self._scan(all_of(query, unsure), True, sort, self._accepts_whole))
        try:
            yield scans
        finally:
            for scan in scans:
                scan.close()

    def _scan(
        self,
        query: Json,
        source: list[str] | bool,
        sort: list[Json],
        accepts: Callable[[Json], bool],
        largest_page: int | None = None,
    ) -> Scan:
        is_whole = source is True
        search = Search(self.kind, query, options={"_source": source, "sort": sort, "version": is_whole})
        page_size = _WHOLE_PAGE if is_whole else _NARROW_PAGE
        with contextlib.closing(self.archive.scan(search, min(page_size, largest_page or page_size))) as hits:
            for hit in hits:
                yield hit, accepts(hit.setdefault("_source", {}))

    def _has_true_doc_values(self, field: NamedField) -> bool:
        """Doc values return 5 as 5.0, so use them for a double only if it is derived and the search is exact."""
        is_double = any(type_.kind == "double" for type_ in field.types.values())
        return self.is_searchable(field) and (not is_double or (self.is_exact and _is_derived_real(field)))

    def _scan_doc_values(self, query: Json, fields: list[NamedField]) -> Scan:
        types = {path: field_type for field in fields for path, field_type in field.types.items()}
        with contextlib.closing(doc_values(self.archive, self.kind, query, types)) as documents:
            for document in documents:
                if TIME in document:
                    document[TIME] = iso_time(document[TIME])
                yield {"_source": document}, self._accepts_plain(document)

    def rows(self, fields: Sequence[NamedField], progress: Progress, query: Json | None = None) -> Generator[list[Any]]:
        read_row = row_reader(fields)
        with contextlib.closing(self.hits(fields, progress, query)) as hits:
            yield from (read_row(full_body(hit["_source"])) for hit in hits)

    def _field_values(self, document: Json) -> dict[str, Any]:
        values = {name: value for name, field in self._read.items() if (value := field.value_in(document)) is not None}
        if type(sites := values.get("desired_sites")) is list:  # an ad has text
            values["desired_sites"] = ",".join(sites)
        return values

    def _accepts_plain(self, document: Json) -> bool:
        return not self._constraint or self.is_exact or self._constraint.accepts(self._field_values(document))

    def _accepts_whole(self, source: Json) -> bool:
        if not (constraint := self._constraint):
            return True
        document = full_body(source)
        values = self._field_values(document)
        if constraint.reads_any:
            values = {
                name.lower(): document[name] for name in DerivedFields.model_fields.keys() & document.keys()
            } | values
        return constraint.accepts(constraint.scope_in(document, values) if self.kind in JOB_KINDS else values)

    def notes(self) -> SelectionNotes:
        """Return the notes, which are complete only after the records have been read."""
        constraint, known = self._constraint, set(map(str.lower, FUNCTIONS))
        names, functions = (constraint.names, constraint.functions) if constraint else ({}, {})
        derived = [field for field in self._read.values() if field.stored_name in DerivedFields.model_fields]
        config, kind = self.archive.config, self.kind
        privacy, has_records = (
            PrivacyRules(config.privacy, config.records),
            may_have_any(self.archive, kind, EVERYTHING),
        )
        return SelectionNotes(
            left_out=[self.left_out[name] for name in sorted(self.left_out, reverse=True)],
            noun=kind.removesuffix("s"),
            unknown_names={typed: self.names.nearest(name) for name, typed in names.items() if name not in self._read},
            unknown_functions={
                typed: suggestion(name, FUNCTIONS) for name, typed in functions.items() if name not in known
            },
            shadowed_fields=[field.stored_name for field in derived if self.names.custom(field.name).types],
            pseudonymised_names=[typed for name, typed in names.items() if privacy.is_pseudonymised(name)],
            unsafe_records=constraint.unsafe_records if constraint else 0,
            empty_indices=None if has_records else index_pattern(config.index_prefix, kind),
        )


def row_reader(fields: Sequence[NamedField]) -> Callable[[Json], list[Any]]:
    """Return a function that gives a document's values of these fields."""
    reals = [position for position, field in enumerate(fields) if _is_derived_real(field)]

    def read_row(document: Json) -> list[Any]:
        row = [field.value_in(document) for field in fields]
        for position in reals:
            if type(row[position]) is int:
                row[position] = float(row[position])
        return row

    return read_row


def _selected(scanned: Iterable[tuple[Json, bool]], total: int, progress: Progress) -> Iterator[Json]:
    for done, (hit, is_selected) in enumerate(scanned):
        if not done % _NARROW_PAGE:
            progress(done, total)
        if is_selected:
            yield hit


def _source_paths(fields: Iterable[NamedField]) -> list[str]:
    return sorted({"raw", *(path for field in fields for path in field.source_paths)})


def _is_derived_real(field: NamedField) -> bool:
    return field.stored_name in DerivedFields.model_fields and field.types.get(field.stored_name) is DOUBLE
