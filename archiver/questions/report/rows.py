"""All the rows of a panel, in any order and a page at a time, where the panel itself shows only the first."""

import heapq
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from archiver.core.errors import UsageError
from archiver.questions.answer import Cell
from archiver.questions.filters import Filter, FilterValues
from archiver.questions.report.aggregations import cells_in, round_cell, value_aggregations
from archiver.questions.report.keys import Ranking
from archiver.questions.report.panel import Panel, PanelType
from archiver.questions.report.question import PanelAnswer, PanelReader, PanelScope
from archiver.questions.report.snapshot_passes import SnapshotPass
from archiver.records.fields import field_types
from archiver.records.kinds import INDEX_KINDS
from archiver.store.archive import Archive
from archiver.store.query import NEWEST_FIRST, TIME, Json
from archiver.store.search import Plan, Search
from archiver.store.searches import composite_buckets

MAX_ROWS = 10_000  # that can be reached in one order; the servers allow no more in a list


class Paging(NamedTuple):
    """Which rows of a table are wanted. Without a `column`, they keep the table's own order."""

    column: int | None = None
    descending: bool = False
    offset: int = 0
    size: int = MAX_ROWS

    @property
    def end(self) -> int:
        return min(self.offset + self.size, MAX_ROWS)

    def checked(self, columns: int) -> "Paging":
        if self.column is not None and self.column >= columns:
            raise UsageError(f"the table has no column {self.column + 1} to sort by", f"It has {columns}.")
        return self


@dataclass
class PanelRows:
    answer: PanelAnswer
    total: int


def sort_key(cell: Cell, *, descending: bool) -> tuple[bool, bool, Cell]:
    """A key by which what is unknown comes last in either direction."""
    return (cell is None) != descending, isinstance(cell, str), cell.casefold() if isinstance(cell, str) else cell or 0


def can_sort(panel: Panel, column: int) -> bool:
    """A list is sorted by the server, which cannot do that by free text."""
    if panel.values or not column:
        return True
    mapping = field_types(INDEX_KINDS[panel.rows.kind])[panel.by[column - 1].field].mapping
    return mapping["type"] != "text" and bool(mapping.get("doc_values", True))


def rows_of_panel(archive: Archive, panel: Panel, wanted: Filter, paging: Paging) -> PanelRows:
    """A page of a table, a list or bars."""
    reader = PanelReader(archive, wanted.times.since or 0, wanted.times.until or int(time.time()) + 1, wanted.names)
    page = _Page(archive, paging)
    [answer] = reader.answers([panel], page.fill)
    return PanelRows(answer, page.total)


class _Page:
    """Fills a panel's answer with one page of all its rows, and counts them."""

    def __init__(self, archive: Archive, paging: Paging) -> None:
        self._archive, self._paging, self.total = archive, paging, 0

    def fill(self, answer: PanelAnswer, scope: PanelScope) -> Plan[None]:
        if answer.panel.type is PanelType.LIST:
            yield from self._fill_list(answer, scope.query)
        else:
            self._fill_table(answer, *scope)

    def _fill_list(self, answer: PanelAnswer, query: Json) -> Plan[None]:
        panel = answer.panel
        fields = [TIME, *(key.field for key in panel.by)]
        paging, order = self._paging.checked(len(fields)), list(NEWEST_FIRST)
        answer.columns = ["Time", *(key.label for key in panel.by)]
        if paging.column is not None:
            if not can_sort(panel, paging.column):
                raise UsageError(f"the table cannot be sorted by {answer.columns[paging.column]}", "Choose another.")
            field, direction = fields[paging.column], "desc" if paging.descending else "asc"
            order.insert(0, {field: {"order": direction, "unmapped_type": panel.rows.type_of(field)}})
            order = order[:1] if field == TIME else order
        options = {"from": paging.offset, "size": paging.end - paging.offset, "_source": fields, "sort": order}
        hits = (yield Search(panel.rows.kind, query, options=options | {"track_total_hits": True}))["hits"]
        answer.rows = [[round_cell(hit["_source"].get(name)) for name in fields] for hit in hits["hits"]]
        self.total = hits["total"]["value"]

    def _fill_table(
        self, answer: PanelAnswer, query: Json, passes: list[SnapshotPass] | None, names: FilterValues
    ) -> None:
        panel = answer.panel
        answer.columns = [*(key.label for key in panel.by), *(value.label for value in panel.values)]
        paging = self._paging.checked(len(answer.columns))
        ranking = Ranking(panel, len(panel.values))
        aggs = value_aggregations([*panel.values, *(ranking.values if paging.column is None else ())])
        buckets = self._buckets(panel, query, aggs, names.get("site", ())) if passes != [] else ()

        def row_of(bucket: Json) -> list[Cell]:
            return [*(round_cell(bucket["key"][key.field]) for key in panel.by), *cells_in(bucket, panel)]

        if (column := paging.column) is None:
            rows = list(map(row_of, heapq.nsmallest(paging.end, buckets, ranking.place)))
        else:
            first, falls = heapq.nlargest if paging.descending else heapq.nsmallest, paging.descending
            rows = first(paging.end, map(row_of, buckets), lambda row: sort_key(row[column], descending=falls))
        answer.rows = rows[paging.offset :]

    def _buckets(self, panel: Panel, query: Json, aggs: Json, sites: Iterable[str]) -> Iterator[Json]:
        fields, self.total = [key.field for key in panel.by], 0
        for bucket in composite_buckets(self._archive, panel.rows.kind, query, fields, aggs):
            if not sites or "Site" not in fields or bucket["key"]["Site"] in sites:  # a row may list other sites too
                self.total += 1
                yield bucket
