"""An ad as text, and as plain values."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from archiver.classad.expressions import Expression

TRANSFER_TYPES = ("INPUT", "OUTPUT", "CHECKPOINT", "COMMON")  # of an epoch history's records
EXPORT_KEY = "@export"  # marks an exported document; no submit file can give an attribute this name
_PLAIN_TYPES = frozenset({str, int, float, bool, list, dict})


class Format(StrEnum):
    LONG = "long"
    NEW = "new"
    JSON = "json"
    XML = "xml"
    DOCUMENT = "document"  # no ad, but a line of `query --format jsonl`


class AdKind(StrEnum):
    """Whether an ad is a finished job, an attempt or something else, judging by where it was found."""

    UNKNOWN = "unknown"  # a tool's output, which may be `condor_q`'s or `condor_status`'s
    HISTORY = "history"  # a schedd wrote it when the job left the queue
    ATTEMPT = "attempt"  # one execution, from epoch or startd history
    TRANSFER = "transfer"  # the files that plugins moved for one attempt, in one direction
    OTHER = "other"  # another record of an epoch file, such as the starter's
    CUT_OFF = "cut off"  # the end of a file that is still being written


class RawAd(NamedTuple):
    """One ad's text, not yet parsed, so that it is cheap to hand to a worker."""

    text: str
    origin: str
    line: int = 1
    form: Format = Format.LONG
    role: AdKind = AdKind.UNKNOWN
    shrunk: bool = False
    imported: bool = False  # rebuilt from another archiver's document
    banner: str = ""  # the line that ends it in a history file
    neighbours: tuple[str, ...] = ()  # the texts of the records around it in a history file
    torn_lines: int | None = None  # how many of its lines start in a torn record, where the banners show that
    # It cannot hold a torn record's attributes: it had a file of its own, or they were removed.
    known_intact: bool = False
    maybe_torn: bool = False  # HTCondor read it for us, and may have mixed a torn record into it
    job: str = ""  # for a record of transfers: its job's owner and id, in the long form, as its schedd gave them


@dataclass(slots=True)
class Ad:
    """A parsed ad. Attribute names are in lower case. An attribute that is `undefined` is absent."""

    values: dict[str, Any] = field(default_factory=dict)
    expressions: "dict[str, Expression]" = field(default_factory=dict)
    unparsed: list[tuple[int, str]] = field(default_factory=list)  # line number and text
    trimmed: list[str] = field(default_factory=list)  # a note for each limit that was passed
    withheld: set[str] = field(default_factory=set)  # attributes that were removed on purpose
    as_written: dict[str, Any] = field(default_factory=dict)  # the values that a document has in another form, or not
    irregular: bool = False  # it has a repeated name, or a line that is not as HTCondor writes them
    evaluated: bool = False  # the privacy rules have been applied, and its expressions have their values
    maybe_torn: bool = False  # as in `RawAd`

    def put(self, name: str, value: Any) -> None:
        self.values.pop(name, None)
        self.expressions.pop(name, None)
        self.add(name, value)

    def add(self, name: str, value: Any) -> None:
        """Set an attribute that the ad does not have yet."""
        if type(value) in _PLAIN_TYPES:
            self.values[name] = value
        elif value is not None:
            self.expressions[name] = value

    def withhold(self, name: str) -> None:
        self.put(name, None)
        self.withheld.add(name)
