"""The registry of the kinds of record. Each kind has its own indices, `PREFIX-NAME-PERIOD`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from archiver.classad.model import TRANSFER_TYPES, AdKind
from archiver.records.dates import ATTEMPT_DATES, JOB_DATES, DateRules
from archiver.records.fields import FieldType, Record, field_types
from archiver.records.jobs.model import Attempt, Job
from archiver.records.ledger import LEDGER, LedgerRow
from archiver.records.problems import PROBLEMS, ProblemRow
from archiver.records.snapshots.model import Demand, Event, Factory, Health, Negotiator, Queue, Schedd, Slots, Snapshot
from archiver.records.snapshots.trends import TRENDS, Trend
from archiver.records.transfers.model import TRANSFERS, Transfer
from archiver.records.unfinished import UNFINISHED, Unfinished


@dataclass(frozen=True)
class Kind:
    name: str
    model: type[Record]
    index_span: Literal["week", "month", "year"] | None  # None for a kind with only its undated index
    _: KW_ONLY
    has_now_alias: bool = True  # for a kind of gauge: Kibana reads its latest pass through an alias
    names_submitters: bool = False  # `UserName` is a negotiator's name for a person, and outlasts the person's jobs
    dates_its_job: bool = True  # the document's id and time show by when its job had been submitted
    is_refreshed_by_writer: bool = False  # readers see no change until the writer has finished it
    other_indices: tuple[str, ...] = ()  # the indices `PREFIX-NAME` that take their settings from this kind's template

    @property
    def fields(self) -> dict[str, FieldType]:
        return field_types(self.model)


@dataclass(frozen=True, kw_only=True)
class HistoryKind(Kind):
    """A kind of record that HTCondor writes to a history."""

    role: AdKind
    source: str  # the `SourceKind` that reads this history from a schedd
    setting: str  # the setting in `[history]` that turns that source on
    epoch_types: tuple[str, ...] = ()  # the types of its records, if they are in the epoch history
    first_version: tuple[int, ...] = ()  # of HTCondor. An older schedd may answer with another kind of record.
    written: str  # the attribute that comes closest to when a record was written
    id_field: str  # the field that the document's id starts with
    numbered_by: str | None = None  # the attribute that ends the id, where a job has several such records
    has_hooks: bool = False
    columns: str  # the fields that `query` lists by default
    sums: str  # the fields that `query --group-by` adds up by default


@dataclass(frozen=True, kw_only=True)
class JobKind(HistoryKind):
    """A kind of record that is a job's whole ad, with custom fields and an end that has to be worked out."""

    dates: DateRules
    is_one_run: bool = False  # the times and outcome describe a single run, and not the whole job
    outcomes: tuple[str, ...]
    locating: tuple[str, ...]  # the attributes that decide the document's key


EPOCH_TYPES_VERSION = (23, 8)  # from this version on, a schedd sends only the types of epoch record that are asked for
_OUTCOMES = ("Success", "Failure", "Signal", "Removed", "Unknown")
_HOURS = "WallClockHr,CoreHr,CumulativeCpuTimeHr,GpuHr"
_KINDS = (
    JobKind(
        "jobs",
        Job,
        "month",
        role=AdKind.HISTORY,
        source="schedd",
        setting="enabled",
        written="EnteredCurrentStatus",
        id_field="GlobalJobId",
        has_hooks=True,
        columns="GlobalJobId,@timestamp,UserName,Task,Site,Outcome,ExitCode,CoreHr",
        sums=_HOURS,
        dates=JOB_DATES,
        outcomes=_OUTCOMES,
        locating=("GlobalJobId", "ClusterId", "ProcId", "JobStatus", *JOB_DATES.attributes),
    ),
    JobKind(
        "attempts",
        Attempt,
        "month",
        role=AdKind.ATTEMPT,
        source="epochs",
        setting="epochs",
        epoch_types=("EPOCH",),
        first_version=(10, 5),
        written="EpochWriteDate",  # a startd's records lack it
        id_field="GlobalJobId",
        numbered_by="NumShadowStarts",
        columns="GlobalJobId,Attempt,@timestamp,UserName,Site,Host,Outcome,CoreHr",
        sums=_HOURS,
        dates=ATTEMPT_DATES,
        is_one_run=True,
        outcomes=(*_OUTCOMES, "Evicted", "Held"),
        locating=("GlobalJobId", "ClusterId", "ProcId", "NumShadowStarts", *ATTEMPT_DATES.attributes),
    ),
    HistoryKind(
        TRANSFERS,
        Transfer,
        "month",
        dates_its_job=False,
        role=AdKind.TRANSFER,
        source="transfers",
        setting="transfers",
        epoch_types=TRANSFER_TYPES,
        first_version=EPOCH_TYPES_VERSION,
        written="EpochWriteDate",
        id_field="TransferId",
        columns="GlobalJobId,@timestamp,UserName,Direction,Protocol,Endpoint,Bytes,Seconds,ErrorClass",
        sums="Bytes,Seconds,TransferFailed",
    ),
    Kind("queue", Queue, "week"),
    Kind("demand", Demand, "week"),
    Kind("schedds", Schedd, "month"),
    Kind("slots", Slots, "week"),
    Kind("negotiators", Negotiator, "week", names_submitters=True),
    Kind("factories", Factory, "month"),
    Kind("health", Health, "month", has_now_alias=False, other_indices=("erasures",)),
    Kind(PROBLEMS, ProblemRow, "month"),
    Kind("events", Event, "week"),
    Kind(TRENDS, Trend, "year"),
    # A row is filed under the day on which its jobs ended, and so expires with them.
    Kind(LEDGER, LedgerRow, "year", dates_its_job=False, is_refreshed_by_writer=True),
    Kind(UNFINISHED, Unfinished, None),
)

KINDS = {kind.name: kind for kind in _KINDS}
HISTORY_KINDS = {kind.name: kind for kind in _KINDS if isinstance(kind, HistoryKind)}
JOB_KINDS = {kind.name: kind for kind in _KINDS if isinstance(kind, JobKind)}
KIND_OF_ROLE = {kind.role: name for name, kind in HISTORY_KINDS.items()}
# The models of the kinds whose rows are written in passes. Each hour of the trends counts as a pass.
KINDS_IN_PASSES = {kind.name: kind.model for kind in _KINDS if issubclass(kind.model, Snapshot)}
GAUGE_KINDS = {name: model for name, model in KINDS_IN_PASSES.items() if name != TRENDS}
