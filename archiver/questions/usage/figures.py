"""The amounts that accounting adds up, and the figures that are made of their sums.

An amount has the name of its field in the ledger, so a measure of the ledger's rows is also a figure of `usage`.
"""

import math
from array import array
from collections.abc import Iterable, Mapping
from typing import Self

from archiver.questions import measures
from archiver.questions.measures import Metric, check_fields
from archiver.records.ledger import LEDGER

Amounts = Mapping[str, float]
Figures = dict[str, float | None]  # by the keys of `FIGURES`; None where nothing was measured

FIGURES = {
    figure.key: figure
    for figure in (
        *(measures.ENDED_JOBS, measures.CORE_HOURS, measures.CPU_HOURS, measures.GPU_HOURS, measures.MEMORY_HOURS),
        *(measures.GOOD_CORE_HOURS, measures.GOOD_SHARE),
        *(measures.CPU_EFFICIENCY, measures.GPU_EFFICIENCY, measures.MEMORY_EFFICIENCY),
        *(measures.WASTED_CORE_HOURS, measures.WASTED_GPU_HOURS, measures.WASTED_MEMORY_HOURS),
        *(measures.STARTS_PER_JOB, measures.HOLDS_PER_JOB, measures.SHORT_JOB_SHARE),
        *(measures.RUNNING_CORE_HOURS, measures.FAILED_JOBS, measures.MEAN_WAIT),
    )
}
# Each of these amounts is the first of its amounts less the others.
_DIFFERENCES = {
    "FinishedCoreHr": ("CoreHr", "RunningCoreHr"),
    "Badput": ("CoreHr", "RunningCoreHr", "CommittedCoreHr"),
    "WastedGpuHr": ("GpuEffHeldHr", "GpuEffUsedHr"),
    "WastedMemoryGiBHr": ("MemoryEffHeldGiBHr", "MemoryEffUsedGiBHr"),
}
AMOUNT_NAMES = tuple(
    dict.fromkeys(
        name for figure in FIGURES.values() for field in figure.fields for name in _DIFFERENCES.get(field, (field,))
    )
)
check_fields("usage", (*AMOUNT_NAMES, *_DIFFERENCES), [LEDGER])
COUNTS = ("Jobs", "JobFailed", "ShortJobs", "Starts", "Holds", "JobsWithWait")  # whole numbers
_LARGEST_STORED = 10**18  # an ad can claim more holds than a field takes
_POSITIONS = {name: position for position, name in enumerate(AMOUNT_NAMES)}


class AmountSums:
    """The sum of each amount over some jobs."""

    __slots__ = ("_sums",)

    def __init__(self, sums: Iterable[float] = (0,) * len(AMOUNT_NAMES)) -> None:
        self._sums = array("d", sums)

    @classmethod
    def of(cls, parts: Iterable["AmountSums"]) -> Self:
        return cls(map(math.fsum, zip(cls()._sums, *(part._sums for part in parts), strict=True)))

    def add(self, amounts: Amounts, share: float = 1) -> None:
        for name, amount in amounts.items():
            self._sums[_POSITIONS[name]] += amount * share

    def __getitem__(self, name: str) -> float:
        if name in _DIFFERENCES:
            whole, *less = (self._sums[_POSITIONS[part]] for part in _DIFFERENCES[name])
            return max(whole - sum(less), 0.0)
        amount = max(self._sums[_POSITIONS[name]], 0.0)
        return round(amount) if name in COUNTS else amount

    def value(self, measure: Metric) -> float | None:
        """Return a sum or a ratio of sums. None if the divisor is 0."""
        if measure.where or not measure.of.operation == (measure.per or measure.of).operation == "sum":
            raise ValueError(f"sums of amounts cannot give {measure.label!r}")
        amount = self[measure.of.field] * measure.factor
        if measure.per is None:
            return round(amount, 6)
        return round(amount / divisor, 6) if (divisor := self[measure.per.field]) > 1e-9 else None

    def figures(self) -> Figures:
        return {key: self.value(figure) for key, figure in FIGURES.items()}

    def as_fields(self) -> dict[str, float]:
        """Return the sums that are not 0, as the fields of a row of the ledger."""
        sums = {name: min(round(self[name], 12), _LARGEST_STORED) for name in (*AMOUNT_NAMES, *_DIFFERENCES)}
        return {name: amount for name, amount in sums.items() if amount}
