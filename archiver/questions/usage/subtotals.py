"""The subtotals within a part of the ledger, which spare most questions nine rows in ten.

Of a part's rows that share a day and the keys of a subtotal, the first also has the sums of them all. Those sums are
right only while the part has all its rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from archiver.records.ledger import ROWS, SUBTOTAL_KEYS, SUBTOTALLED
from archiver.store.query import Json

_DATES = ("Day", "AssumedFrom", "AssumedUntil")


def add_subtotals(rows: Sequence[Json]) -> None:
    """Add the subtotals to the rows of one part, in place of any that they have."""
    for subtotal, keys in SUBTOTAL_KEYS.items():
        groups = defaultdict(list)
        for row in rows:
            row.pop(subtotal, None)
            groups[("AssumedJobs" in row, *map(row.get, (*_DATES, *keys)))].append(row)
        for group in groups.values():
            sums = {name: math.fsum([row.get(name, 0) for row in group]) for name in SUBTOTALLED}
            group[0][subtotal] = {ROWS: len(group)} | {name: amount for name, amount in sums.items() if amount}


def subtotal_for(fields: Iterable[str]) -> str | None:
    """Name the smallest subtotal that can be filtered and split by these fields, if there is one."""
    needed = set(fields)
    return next((subtotal for subtotal, keys in SUBTOTAL_KEYS.items() if needed.issubset(keys)), None)
