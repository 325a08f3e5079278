"""What a group's column can hold of a field: its sum, or a statistic such as `mean(CoreHr)` or `p95(QueueHrs)`."""

import re
from fractions import Fraction
from typing import NamedTuple, Self

from archiver.core.errors import UsageError

_FUNCTIONS = ("sum", "count", "mean", "min", "max")
_SYNONYMS = {"avg": "mean", "average": "mean", "median": "p50"}
_CALL = re.compile(r"([\w.]+) *\((.*)\)")


class Statistic(NamedTuple):
    """A function of a field's values in a group. `share` is a percentile's, from 0 to 1."""

    field_name: str
    function: str = "sum"
    share: Fraction | None = None

    @classmethod
    def parse(cls, typed: str, option: str) -> Self | None:
        """Read `FUNCTION(NAME)`. Return None for a plain name."""
        if "(" not in typed:
            return None
        if (call := _CALL.fullmatch(typed)) and (name := call[2].strip()):
            function = _SYNONYMS.get(call[1].lower(), call[1].lower())
            if function in _FUNCTIONS:
                return cls(name, function)
            if re.fullmatch(r"p(100|[0-9]{1,2}(\.[0-9]{1,9})?)", function):
                return cls(name, "percentile", Fraction(function[1:]) / 100)
        raise UsageError(
            f"{option} cannot read {typed[:100]!r}",
            "Give sum, count, mean, median, min, max or a percentile from p0 to p100 of one field, as in p95(CoreHr).",
        )

    @property
    def is_fractional(self) -> bool:
        """Whether the statistic of whole numbers can be a fraction."""
        return self.function in ("mean", "percentile")
