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
    DOCUMENT = "document"  # not an ad, but a line of `query --format jsonl`


class AdKind(StrEnum):
    """Whether an ad is a finished job, an attempt or something else, judging by where it was found."""

    UNKNOWN = "unknown"  # a tool's output, which may be `condor_q`'s or `condor_status`'s
    HISTORY = "history"  # a schedd wrote it when the job left the queue
    ATTEMPT = "attempt"  # one execution, from epoch or startd history
    TRANSFER = "transfer"  # the files that plugins moved for one attempt, in one direction
    OTHER = "other"  # another record of an epoch file, such as the starter's
    CUT_OFF = "cut off"  # the end of a file that is still being written


@dataclass
class PackedList:
    """The results of a long record of transfers, as compressed blocks of whole results."""

    placeholder: str = ""  # stands for the results in the record's text
    blocks: list[bytes] = field(default_factory=list)
    characters: int = 0
    left_out: int = 0  # results past the limit


class RecordPart(NamedTuple):
    """What a part of a long record of transfers cannot tell from its own files."""

    digest: str
    number: int  # from 0
    files_before: int
    files_in_record: int
    lost: int | None  # how many results of the record cannot be read. Only the first part of a damaged record says


class RawAd(NamedTuple):
    """One ad's text, not yet parsed, so that it is cheap to hand to a worker."""

    text: str
    origin: str
    line: int = 1
    form: Format = Format.LONG
    role: AdKind = AdKind.UNKNOWN
    shrunk: bool = False
    imported: bool = False  # rebuilt from another archiver's document
    banner: str = ""  # the line that ends the record in a history file
    neighbours: tuple[str, ...] = ()  # the texts of the previous and next records in a history file
    torn_lines: int | None = None  # how many lines start in a torn record, if the banners show that
    # The ad has no attributes of a torn record: it had its own file, or the torn part has been removed.
    known_intact: bool = False
    maybe_torn: bool = False  # HTCondor parsed the history, and may have mixed in a torn record
    job: str = ""  # for a record of transfers: the job's owner and id from the schedd, in the long form
    packed: PackedList | None = None
    part: RecordPart | None = None

    @property
    def starts_record(self) -> bool:
        return not (self.part and self.part.number)


@dataclass(slots=True)
class Ad:
    """A parsed ad. Attribute names are in lower case. An attribute that is `undefined` is absent."""

    values: dict[str, Any] = field(default_factory=dict)
    expressions: "dict[str, Expression]" = field(default_factory=dict)
    unparsed: list[tuple[int, str]] = field(default_factory=list)  # line number and text
    trimmed: list[str] = field(default_factory=list)  # a note for each limit that was exceeded
    withheld: set[str] = field(default_factory=set)  # attributes that were removed on purpose
    as_written: dict[str, Any] = field(default_factory=dict)  # original values that the document changes or omits
    irregular: bool = False  # a name is repeated, or a line is not in HTCondor's exact form
    evaluated: bool = False  # the privacy rules have been applied, and the expressions evaluated
    maybe_torn: bool = False  # as in `RawAd`
    counts_run: bool | None = None  # as in a stored document's `CountsRun`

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
