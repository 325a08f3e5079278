"""The documents of finished jobs and of attempts."""

from typing import Annotated, Any, cast

from archiver.records.fields import (
    DATE,
    KEYWORD,
    LONG,
    OPAQUE,
    Count,
    Date,
    Fields,
    FieldType,
    Flag,
    Integer,
    Keyword,
    Keywords,
    Lines,
    Measure,
    Opaque,
    Record,
    Unsearched,
    added,
    described,
)
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.counters import ByHoldReason, ByProtocol, ByVacateReason

_OPEN = {"type": "object", "dynamic": True}
_CLOSED = OPAQUE.mapping
CUSTOM = FieldType(
    "object",
    {"properties": {"str": _OPEN, "num": _OPEN, "bool": _OPEN, "unmapped": _CLOSED, "pairs": KEYWORD.mapping}},
)
_NOTE = {"at": DATE, "source": KEYWORD, "withheld": LONG, "schema_version": LONG, "hook_fields": KEYWORD}
_NOTE_MAPPINGS = {name: mapped.mapping for name, mapped in _NOTE.items()}
_NOTE_MAPPINGS |= {"hook_replaced": _CLOSED, "as_written": _CLOSED, "unsearchable": KEYWORD.mapping}
ARCHIVED = FieldType("object", {"properties": _NOTE_MAPPINGS})


class GenericFields(Fields):
    """Derived for every job."""

    ScheddName: Keyword = described("The schedd, from `GlobalJobId`.")
    UserName: Keyword = described("The person, from `records.user_attributes`: by default `CRAB_UserHN`, else `Owner`.")
    UserId: Keyword = added(3, "`UserName` with the domain of `User`, which tells namesakes apart: `ann@example.org`.")
    Type: Keyword = described(
        "`CMS_Type` in lower case; else `analysis` for CRAB, `production` for WMAgent, or `other`."
    )
    Task: Keyword = described(
        "The CRAB task, WMAgent request or workflow run; else the batch name or the executable's."
    )
    SubTask: Keyword = described("The step within the task.")
    Site: Keyword = described("Where it last ran, from `records.site_attributes`.")
    Host: Keyword = described("The machine that it last ran on.")
    Status: Keyword = described("`JobStatus` in words.")
    Project: Keyword = added(2, "From `records.project_attributes`: by default, `ProjectName`.")
    Group: Keyword = added(
        2, "From `records.group_attributes`: by default, the accounting group without its user. In lower case."
    )
    RecordTime: Date = described("`@timestamp` in epoch seconds.")

    Outcome: Keyword = described(
        "`Success`, `Failure`, `Signal`, `Removed` or `Unknown`. An attempt may also be `Evicted` or `Held`."
    )
    JobFailed: Count = described("0 for success and for a worker's removal, 1 for the other known outcomes.")
    RunFailed: Count = added(
        3,
        "Set on the one document that counts a run: the job's for its last run, and an attempt for any other. "
        "1 if the run failed or was held, and 0 if it succeeded or was preempted. A run that a user stopped has none.",
    )
    CountsRun: Flag = added(3, "Set only where the run's other record has shown whether this document should count it.")
    Cause: Keyword = described("Why it did not succeed, in a few words: `exit 3`, `signal 9`, `removed: memory`.")
    EndReason: Keyword = added(
        2, "Why it ended: its exit code or signal in words, or its remove, hold or vacate reason."
    )
    ReasonClass: Keyword = described("Class of the error for which it was removed, held or evicted.")

    UsageClass: Keyword = added(
        2, "`slot`; `mirror` if it repeats another job's usage; `no_slot` if the schedd ran it."
    )
    Nodes: Count = added(2, "The nodes of a parallel job, else 1.")
    RequestedCpus: Measure = added(
        2,
        "`RequestCpus` where the ad alone determines it, else `CpusProvisioned`, else 1. "
        "Never more than the last run's slot gave.",
    )
    RequestedGpus: Measure = added(2, "The same for GPUs, on a job that is charged for any.")
    RequestedMemoryMB: Measure = added(2, "The same for memory, in MiB.")
    RequestedDiskGB: Measure = added(2, "The same for disk, in millions of KiB.")
    Cores: Measure = added(
        2, "`Nodes` * `RequestedCpus`; or `Nodes` * what the slot gave, if `records.charge` says so."
    )
    Gpus: Measure = added(2, "The same for GPUs.")
    GpuModel: Keyword = added(2, "`MachineAttrGPUs_DeviceName0`, or the device name of the first assigned GPU.")

    Starts: Count = added(2, "How often it was started in a slot: `NumShadowStarts`, without reconnects. Jobs only.")
    Holds: Count = added(2, "`NumHolds`; where that is missing, 1 if the ad has a hold reason, else 0. Jobs only.")
    QueueHrs: Measure = described("Hours from submission to the last start, or to the end if it never started.")
    WallClockHr: Measure = described(
        "Hours of all runs: `RemoteWallClockTime`, or from the dates where that lost time."
    )
    LastRunWallClockHr: Measure = described("Hours of the last run, reconnects included.")
    CommittedWallClockHr: Measure = described(
        "Hours whose work was kept: `CommittedTime`, or where that is unset, the last run of a job that exited. "
        "The last run of a worker that was removed while it ran is kept too. "
        "An attempt that exited and was retried keeps only what it had checkpointed."
    )
    CoreHr: Measure = described("`Cores` * `WallClockHr`.")
    LastRunCoreHr: Measure = added(3, "`Cores` * `LastRunWallClockHr`.")
    CommittedCoreHr: Measure = described("`Cores` * `CommittedWallClockHr`.")
    Badput: Measure = described("Core hours whose work was lost: `CoreHr` - `CommittedCoreHr`.")
    GpuHr: Measure = added(2, "`Gpus` * `WallClockHr`.")
    MemoryGiBHr: Measure = added(2, "The memory that is charged, like `Cores`, in GiB * `WallClockHr`.")

    CpuTimeHr: Measure = described("CPU hours, user and system, of the last run.")
    CumulativeCpuTimeHr: Measure = described("CPU hours of all runs, where the ad says; else `CpuTimeHr`.")
    UsedCpus: Measure = added(
        2, "Mean busy cores on one node: `CpuTimeHr` / `LastRunWallClockHr` / `Nodes`, without suspended time."
    )
    CpuEffUsedHr: Measure = added(2, "`CumulativeCpuTimeHr`, where the length of its runs is known.")
    CpuEffHeldHr: Measure = added(
        2, "The core hours of those runs: `CoreHr`, or those of the last run alone, without suspended time."
    )
    CpuEff: Measure = described(
        "Percent: `CpuEffUsedHr` / `CpuEffHeldHr`. Over 100 if it used more cores than it held."
    )
    CpuEffOutlier: Count = described("1 when `CpuEff` is 100 or more, else 0.")
    CpuBadput: Measure = described("Core hours in which no CPU was used: `CpuEffHeldHr` - `CpuEffUsedHr`, at least 0.")
    CommittedCpuEff: Measure = described(
        "Percent: CPU hours of the runs that committed time / `CommittedCoreHr`. Lost time cannot lift it above 100."
    )

    UsedGpus: Measure = added(2, "Mean busy GPUs on one node in the last run: `GPUsAverageUsage`.")
    GpuEffUsedHr: Measure = added(2, "`UsedGpus` * `Nodes` * `LastRunWallClockHr`, at most `GpuEffHeldHr`.")
    GpuEffHeldHr: Measure = added(2, "`Gpus` * `LastRunWallClockHr`, where `UsedGpus` is known.")
    GpuEff: Measure = added(2, "Percent: `UsedGpus` * `Nodes` / `Gpus`.")

    MemoryMB: Measure = described("Peak memory in MiB: `ResidentSetSize`, unrounded where known; else `MemoryUsage`.")
    MemoryEffUsedGiBHr: Measure = added(
        2, "`MemoryMB`, up to the request, in GiB * `Nodes` * `LastRunWallClockHr`, where `MemoryEff` is set."
    )
    MemoryEffHeldGiBHr: Measure = added(2, "The same for `RequestedMemoryMB`.")
    MemoryEff: Measure = described("Percent: `MemoryMB` / `RequestedMemoryMB`.")
    DiskUsageGB: Measure = described("`DiskUsage`, unrounded where known, in millions of KiB.")

    InputBytesByProtocol: ByProtocol = added(2, "From `TransferInputStats`: `.Cedar`, `.Osdf` and so on, and `.Total`.")
    InputFilesByProtocol: ByProtocol = added(2, "The same for the number of files.")
    OutputBytesByProtocol: ByProtocol = added(2, "The same from `TransferOutputStats`.")
    OutputFilesByProtocol: ByProtocol = added(2, "The same for the number of files.")
    HoldsByReason: ByHoldReason = added(
        2, "From `NumHoldsByReason`: `.UserRequest` and so on, and `.Total`. Jobs only."
    )
    VacatesByReason: ByVacateReason = added(2, "The same from `NumVacatesByReason`.")


class CmsFields(Fields):
    """Derived where the ad has CMS attributes."""

    AppExitCode: Integer = described("The application's exit code; where that is 0, a wrapper's that is not.")
    ErrorType: Keyword = described("From `AppExitCode`, such as `FileRead`; else `Signal`, `Removed` or `Unknown`.")
    ErrorClass: Keyword = described("The group of `ErrorType`, such as `DataAccess`.")
    Tier: Keyword = described("First part of a CMS site's name.")
    Country: Keyword = described("Second part of a CMS site's name.")
    TaskType: Keyword = described("Kind of work, such as `Analysis` or `DIGI`.")
    Campaign: Keyword = described("The production campaign, or `crab_` and the user.")
    Workflow: Keyword = described("The task's name, without its time stamp.")
    WMAgent_TaskType: Keyword = described("Last part of `WMAgent_SubTaskName`.")
    CRAB_TaskCreationDate: Date = described("From the task's name.")
    CRAB_JobState: Keyword = described("`CRAB_PostJobStatus` as CRAB shows it, such as `toRetry`; else `Status`.")
    CMSPrimaryPrimaryDataset: Keyword = described("First part of `DESIRED_CMSDataset`.")
    CMSPrimaryProcessedDataset: Keyword = described("Its second part.")
    CMSPrimaryDataTier: Keyword = described("Its third part.")
    DataLocations: Keywords = described("`DESIRED_CMSDataLocations` as a list.")
    InputData: Keyword = described("`Onsite`, or `Offsite` when the site does not hold the data.")
    OverflowType: Keyword = described("Why it ran offsite: `FrontendOverflow`, `IgnoreLocality` or `Unified`.")
    KEvents: Measure = added(2, "Thousands of events: `ChirpCMSSWEvents`, or the most of any `cmsRun` step.")
    EventCoreHr: Measure = added(2, "`Cores` * `LastRunWallClockHr`, where `KEvents` is known.")
    EventRate: Measure = added(2, "Events a core second: 1000 * `KEvents` / (3600 * `EventCoreHr`).")
    TimePerEvent: Measure = added(2, "Core seconds an event: 1 / `EventRate`.")
    CpuEventRate: Measure = added(2, "Events a CPU second: 1000 * `KEvents` / (3600 * `CpuTimeHr`).")
    CpuTimePerEvent: Measure = added(2, "CPU seconds an event: 1 / `CpuEventRate`.")
    CMSSWWallHrs: Measure = added(2, "`ChirpCMSSWElapsed`, or the sum over its steps, in hours.")
    InputGB: Measure = added(2, "The same for `ChirpCMSSWReadBytes`, in GB.")
    OutputGB: Measure = added(2, "The same for `ChirpCMSSWWriteBytes`, in GB.")
    ReadTimeHrs: Measure = added(2, "The same for `ChirpCMSSWReadTimeMsecs`, in hours.")
    WriteTimeHrs: Measure = added(2, "The same for `ChirpCMSSWWriteTimeMsecs`, in hours.")
    BenchmarkJobHS06: Measure = added(2, "HS06 of a core: `MachineAttrMJF_JOB_HS06_JOB0` / the pilot's `GLIDEIN_Cpus`.")
    HS06CoreHr: Measure = added(2, "`BenchmarkJobHS06` * `CoreHr`.")
    HS06CommittedCoreHr: Measure = added(2, "`BenchmarkJobHS06` * `CommittedCoreHr`.")
    HS06CpuTimeHr: Measure = added(2, "`BenchmarkJobHS06` * `CumulativeCpuTimeHr`.")


class WorkflowFields(Fields):
    """Derived where the ad has a workflow system's attributes."""

    WorkflowSystem: Keyword = described(
        "`DAGMan`, `Pegasus`, `bps`, `Snakemake`, `Nextflow`, `CRAB3`, `WMAgent`, `TaskVine` or `WorkQueue`."
    )
    WorkflowRun: Keyword = described("The run. For DAGMan, `SCHEDD#CLUSTER` of the DAG that holds the node.")
    WorkflowName: Keyword = described("The run's name for people. Under plain DAGMan, nested DAGs share the top one's.")
    WorkflowStep: Keyword = described(
        "The kind of job within the run. For DAGMan, the node's name without its numbering."
    )
    WorkflowNode: Keyword = described("The single job within the run. Retries share it.")
    WorkflowRole: Keyword = described("`node`, `manager` for the job that drives a DAG, or `worker` for a pilot.")
    WorkflowRetry: Count = described("How many tries of the node came before, where the ad says.")
    WorkflowSubRun: Keyword = described("On a DAGMan job, the `WorkflowRun` that plain nodes under it have.")
    WorkerManager: Keyword = described("A worker's manager: its name, or `host:port`.")
    WorkerScratchDir: Keyword = described("The directory that the worker was submitted from.")
    WorkerDebugLog: Keyword = described("The worker's debug log.")


class Remainder(Fields):
    """The rest of the ad, and notes on reading it."""

    custom: Annotated[dict[str, Any] | None, CUSTOM] = described("Every other attribute, by type.")
    expressions: Opaque = described("The text of each attribute that is an expression.")
    invalid: Opaque = described("Known attributes whose value has the wrong type or cannot be true.")
    unparsed: Lines = described("Lines that could not be parsed.")
    trimmed: Lines = described("What was cut to stay within the limits.")
    flags: Keywords = described(
        "Any of `invalid`, `unparsed`, `trimmed`, `hook_failed`, `minimal` and `adstash`, which marks any import; "
        "`distrusted_date` or `distrusted_id` if the rest of the ad contradicts a date or its `GlobalJobId`; "
        "`maybe_torn` if its schedd may have mixed a torn record of another job into it; "
        "and `not_derived` if a derived field was left out because its value was impossible."
    )
    hook_error: Keyword = described(
        "Why a site hook was not applied, on a job that an older release stored regardless."
    )
    raw: Unsearched = described(
        "With the flag `minimal`: the whole document as JSON, since the server refused its fields."
    )
    archived: Annotated[dict[str, Any] | None, ARCHIVED] = described(
        "`at` and `source` say when and from where it was archived; `withheld` counts secret and private attributes; "
        "`hook_fields` names what site hooks added, and `hook_replaced` keeps the ad's values that they replaced. "
        "`as_written` keeps the ad's values that were converted or left out, such as a date of 0, and `unsearchable` "
        "names the attributes whose own values a search does not see. "
        "`schema_version` can be searched only if the new fields can."
    )


class AttemptFields(Fields):
    """Only on attempts."""

    Attempt: Count = described("Which execution of the job this is, from 1.")


class DerivedFields(AttemptFields, WorkflowFields, CmsFields, GenericFields):
    """All that the rules in this package may set."""


class Job(Remainder, WorkflowFields, CmsFields, GenericFields, JobAttributes, Record):
    """A finished job. Its id is its `GlobalJobId`."""


class Attempt(AttemptFields, Job):
    """One execution of a job, with hours and outcome for that run alone. Its id is `GlobalJobId#Attempt`."""


# The schema that brought each field, for those that the first lacked.
ADDED_FIELDS = {
    name: cast(dict[str, int], field.json_schema_extra)["since"]
    for name, field in Attempt.model_fields.items()
    if field.json_schema_extra
}
