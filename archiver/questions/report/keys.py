"""The keys that a panel shows. They are chosen in one search, and their figures are asked for in another.

A `terms` aggregation does both at once, but only adds up each index's own top keys, so it can be wrong about either.
"""

import heapq
from collections.abc import Sequence

from archiver.questions.answer import Cell
from archiver.questions.report.aggregations import number_in, value_aggregations
from archiver.questions.report.panel import Metric, Panel
from archiver.store.query import Json, all_of, exists, term
from archiver.store.search import Plan
from archiver.store.searches import Composite

Keys = tuple[Cell, ...]  # one for each column of `Panel.by`; None where the documents lack the field

_KEYS_PER_PAGE = 10_000


class Ranking:
    """The order of a panel's keys. The buckets need `values`, among their figures from `first_position` on."""

    def __init__(self, panel: Panel, first_position: int = 0) -> None:
        # Snapshots of an earlier release lack the field that ranks them, so the largest of their sums stands in.
        stand_ins = [value for value in panel.values if panel.is_latest and value.of.operation == "sum"]
        self.values = [Metric(panel.ranking.label, panel.ranking.of), *stand_ins]
        self._tie_breakers = [key.field for key in sorted(panel.by, key=panel.is_amount, reverse=True)]
        self._first_position = first_position

    def place(self, bucket: Json) -> tuple[object, ...]:
        rank, *others = (number_in(bucket, *each) for each in enumerate(self.values, self._first_position))
        if rank is None:
            rank = max(filter(None, others), default=None)
        keys = [bucket["key"][field] for field in self._tie_breakers]
        ties = [(key is None, -key if isinstance(key, int | float) else key) for key in keys]
        return rank is None, -(rank or 0), ties


def top_keys(panel: Panel, query: Json, sites: Sequence[str] = ()) -> Plan[list[Keys]]:
    """The `panel.size` keys that rank highest, in order. A row may list several sites, so `sites` limits the keys."""
    ranking, fields = Ranking(panel), [key.field for key in panel.by]
    pages = Composite(panel.rows.kind, query, fields, value_aggregations(ranking.values), _KEYS_PER_PAGE)
    top: list[Json] = []
    while pages.has_more:
        buckets = pages.buckets_in((yield pages.next_search()))
        top += (each for each in buckets if not sites or "Site" not in fields or each["key"]["Site"] in sites)
        top = heapq.nsmallest(panel.size, top, ranking.place)
    return [tuple(each["key"][field] for field in fields) for each in top]


def keys_aggregation(panel: Panel, chosen: Sequence[Keys], inner: Json) -> Json:
    """A list of buckets: one for each of the chosen keys, and a last one for all other documents."""
    filters = []
    for keys in chosen:
        pairs = [(column.field, key) for column, key in zip(panel.by, keys, strict=True)]
        lacking = [exists(field) for field, key in pairs if key is None]
        filters.append(all_of(*(term(field, key) for field, key in pairs if key is not None), but=lacking))
    return {"keys": {"filters": {"filters": filters, "other_bucket": True}, "aggs": inner}}
