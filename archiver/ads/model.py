"""An ad as text, and as plain values."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from archiver.ads.expressions import Expression

_PLAIN_TYPES = frozenset({str, int, float, bool, list, dict})


class Form(StrEnum):
    LONG = "long"
    NEW = "new"
    JSON = "json"
    XML = "xml"


class Role(StrEnum):
    """What the place where an ad was found says about it."""

    UNKNOWN = "unknown"  # a tool's output, which may be `condor_q`'s or `condor_status`'s
    HISTORY = "history"  # a schedd wrote it when the job left the queue
    ATTEMPT = "attempt"  # one execution, from epoch or startd history
    OTHER = "other"  # another record of an epoch file, such as a file transfer's
    CUT_OFF = "cut off"  # the end of a file that is still being written


class RawAd(NamedTuple):
    """One ad's text, not yet parsed, so that it is cheap to hand to a worker."""

    text: str
    origin: str
    line: int = 1
    form: Form = Form.LONG
    role: Role = Role.UNKNOWN
    shrunk: bool = False
    imported: bool = False  # rebuilt from another archiver's document


@dataclass(frozen=True, eq=False)
class Layout:
    """What many ads have in common. Whatever follows from it alone can be remembered under it."""

    names: frozenset[str]
    of_any_type: tuple[str, ...]  # each of the others is always text, always a number or always a boolean


@dataclass(slots=True)
class Ad:
    """Attribute names are in lower case. An attribute that is `undefined` is absent."""

    values: dict[str, Any] = field(default_factory=dict)
    expressions: "dict[str, Expression]" = field(default_factory=dict)
    unparsed: list[tuple[int, str]] = field(default_factory=list)  # line number and text
    trimmed: list[str] = field(default_factory=list)  # a note for each limit that was passed
    withheld: set[str] = field(default_factory=set)  # attributes that were removed on purpose
    irregular: bool = False  # it had to be read line by line
    layout: Layout | None = None

    def put(self, name: str, value: Any) -> None:
        self.values.pop(name, None)
        self.expressions.pop(name, None)
        self.add(name, value)

    def add(self, name: str, value: Any) -> None:
        """For a name that the ad does not have yet."""
        if type(value) in _PLAIN_TYPES:
            self.values[name] = value
        elif value is not None:
            self.expressions[name] = value

    def withhold(self, name: str) -> None:
        self.put(name, None)
        self.withheld.add(name)
