"""What a site hook is given. This is the only public part of the package; docs/hooks.md describes it."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, Final, Literal

__all__ = ["DROP", "Hook", "Job", "Result", "Value"]


class _Verdict(Enum):
    DROP = "drop"


DROP: Final = _Verdict.DROP
"""Return this to keep the job out of the archive."""

Job = Mapping[str, Any]
"""The job's document. Changing it has no effect."""

Value = str | int | float | bool | list[str]
Result = Mapping[str, Value] | Literal[_Verdict.DROP] | None
"""Fields to add, `DROP`, or None to leave the job as it is."""

Hook = Callable[[Job], Result]
