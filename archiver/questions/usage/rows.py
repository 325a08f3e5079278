"""The figures of the rows, subtotals and total of `usage`, and the rows' order."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from archiver.config.settings import UsageSettings
from archiver.core.errors import UsageError
from archiver.core.text import suggestion
from archiver.questions.usage.allocations import Allocation, Allocations
from archiver.questions.usage.capacity import Capacity
from archiver.questions.usage.comparison import PeriodBefore
from archiver.questions.usage.cost import cost_of, has_prices
from archiver.questions.usage.figures import FIGURES, AmountSums, Figures
from archiver.questions.usage.keys import KeyValue, RowKey
from archiver.questions.usage.selection import UsageSelection, Use

T = TypeVar("T")

# A row has each of these figures only where the figure applies.
COST, ALLOCATION, AVAILABLE = "cost", "allocation_core_hours", "available_core_hours"
USED_SHARE, CHANGE = "used_share", "core_hours_change"
ALLOCATION_USED = "allocation_used_core_hours"
ALL_FIGURES = (*FIGURES, COST, ALLOCATION, ALLOCATION_USED, AVAILABLE, USED_SHARE, CHANGE)
_LOWEST_IS_WORST = ("good_share", "cpu_efficiency", "gpu_efficiency", "memory_efficiency")


class UsageRow(NamedTuple):
    key: RowKey
    figures: Figures


class _Level(NamedTuple):
    """The amounts under some number of first keys. None where an amount cannot be split by those keys."""

    uses: dict[RowKey, list[Use]]
    before: dict[RowKey, list[float]] | None
    allocations: dict[RowKey, list[Allocation]] | None
    available: dict[RowKey, float | None] | None


@dataclass
class RowMaker:
    """Groups usage by its first keys: by all for the rows, by one for the subtotals, and by none for the total."""

    selection: UsageSelection
    settings: UsageSettings
    uses: Sequence[Use]
    before: PeriodBefore | None
    allocations: Allocations | None
    capacity: Capacity | None
    _levels: dict[int, _Level] = field(default_factory=dict)

    def columns(self, length: int) -> list[str]:
        return list(self.figures(length, []))

    def rows(self, length: int) -> list[UsageRow]:
        """Return a row for each key that has usage, or cores that nobody used."""
        level = self._level(length)
        keys = dict.fromkeys([*level.uses, *(key for key, hours in (level.available or {}).items() if hours)])
        return [UsageRow(key, self.figures(length, [key])) for key in keys]

    def figures(self, length: int, keys: Sequence[RowKey]) -> Figures:
        """Return the figures of the rows with these keys, added up."""
        level = self._level(length)
        uses = _under(level.uses, keys)
        amounts = uses[0].amounts if len(uses) == 1 else AmountSums.of(use.amounts for use in uses)
        figures = amounts.figures()
        if has_prices(self.settings):
            figures[COST] = cost_of(self.settings, uses)
        if level.allocations is not None:
            held = _under(level.allocations, keys)
            figures[ALLOCATION] = sum(one.allocation_core_hours for one in held) if held else None
            figures[ALLOCATION_USED] = round(sum(one.used_core_hours for one in held), 6) if held else None
        if level.available is not None:
            known = [number for key in keys if (number := level.available.get(key)) is not None]
            figures[AVAILABLE] = round(sum(known), 6) if known else None
            figures[USED_SHARE] = round(amounts["CoreHr"] / sum(known), 6) if sum(known) else None
        if level.before is not None:
            earlier = sum(_under(level.before, keys))
            figures[CHANGE] = round(amounts["CoreHr"] / earlier - 1, 6) if earlier else None
        return figures

    def _level(self, length: int) -> _Level:
        if length not in self._levels:
            before, capacity = self.before, self.capacity
            available = capacity.by_keys(length) if capacity and length <= capacity.keys else {}
            self._levels[length] = _Level(
                _grouped((self.selection.row_key(use.values, length), use) for use in self.uses),
                _grouped((self.selection.row_key(use.values, length), use.amounts["CoreHr"]) for use in before.uses)
                if before and length <= before.keys
                else None,
                self._allocations(length),
                available if any(available.values()) else None,
            )
        return self._levels[length]

    def _allocations(self, length: int) -> dict[RowKey, list[Allocation]] | None:
        """Group the allocations. One without usage has no row, and still counts in its subtotal and the total."""
        if not self.allocations or length > self.allocations.keys:
            return None
        return _grouped((key[:length], allocation) for key, allocation in self.allocations.by_keys)


def _grouped(pairs: Iterable[tuple[RowKey, T]]) -> dict[RowKey, list[T]]:
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return groups


def _under(groups: dict[RowKey, list[T]], keys: Iterable[RowKey]) -> list[T]:
    return [item for key in keys for item in groups.get(key, ())]


def sort_name(typed: str, by: Sequence[str]) -> str:
    names = {name.lower(): name for name in (*by, *ALL_FIGURES)}
    if name := names.get(typed.strip().lower().replace("-", "_")):
        return name
    nearest = suggestion(typed, names.values())
    remedy = f"Did you mean {nearest}? " if nearest else ""
    raise UsageError(
        f"--sort names {typed[:100]!r}, which is no column", f"{remedy}There are: {', '.join(names.values())}."
    )


def in_order(rows: Iterable[UsageRow], name: str, by: Sequence[str]) -> list[UsageRow]:
    """Sort keys upwards, and figures with the largest or worst first. What is unknown comes last."""

    def rank(value: KeyValue) -> tuple[bool, bool, KeyValue]:
        return value is None, isinstance(value, str), 0 if value is None else value

    by_key = sorted(rows, key=lambda row: [rank(value) for value in row.key])
    if name in by:
        return sorted(by_key, key=lambda row: rank(row.key[by.index(name)]))
    sign = 1 if name in _LOWEST_IS_WORST else -1
    return sorted(by_key, key=lambda row: math.inf if (value := row.figures.get(name)) is None else sign * value)
