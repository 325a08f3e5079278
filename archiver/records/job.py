"""The documents of finished jobs and of attempts."""

from typing import Annotated, Any

from archiver.records.attributes import JobAttributes
from archiver.records.fields import (
    DATE,
    KEYWORD,
    LONG,
    Count,
    Date,
    Fields,
    Integer,
    Keyword,
    Keywords,
    Lines,
    Mapped,
    Measure,
    Opaque,
    Record,
    Unsearched,
    about,
)

_OPEN = {"type": "object", "dynamic": True}
_CLOSED = {"type": "object", "enabled": False}
CUSTOM = Mapped(
    "object",
    {"properties": {"str": _OPEN, "num": _OPEN, "bool": _OPEN, "unmapped": _CLOSED, "pairs": KEYWORD.mapping}},
)
ARCHIVED = Mapped("object", {"properties": {"at": DATE.mapping, "source": KEYWORD.mapping, "withheld": LONG.mapping}})


class GenericFields(Fields):
    """Derived for every job."""

    ScheddName: Keyword = about("The schedd, from `GlobalJobId`.")
    UserName: Keyword = about("The person: `CRAB_UserHN`, else `Owner`.")
    Type: Keyword = about("`CMS_Type` in lower case; else `analysis` for CRAB, `production` for WMAgent, or `other`.")
    Task: Keyword = about("The CRAB task, WMAgent request or workflow run; else the batch name or the executable's.")
    SubTask: Keyword = about("The step within the task.")
    Site: Keyword = about("Where it last ran, from `records.site_attributes`.")
    Host: Keyword = about("The machine that it last ran on.")
    Status: Keyword = about("`JobStatus` in words.")
    Outcome: Keyword = about("`Success`, `Failure`, `Signal`, `Removed` or `Unknown`. An attempt may be `Evicted`.")
    JobFailed: Count = about("0 for success and for a worker's removal, 1 for the other known outcomes.")
    Cause: Keyword = about("Why it did not succeed, in a few words: `exit 3`, `signal 9`, `removed: memory`.")
    ReasonClass: Keyword = about("Class of the error in its hold, vacate or remove reason.")
    RecordTime: Date = about("`@timestamp` in epoch seconds.")
    WallClockHr: Measure = about("Hours of all runs.")
    CommittedWallClockHr: Measure = about("Hours of the runs that were not evicted.")
    LastRunWallClockHr: Measure = about("Hours of the last run.")
    CoreHr: Measure = about("`WallClockHr` times the cores requested.")
    CommittedCoreHr: Measure = about("`CommittedWallClockHr` times the cores requested.")
    CpuTimeHr: Measure = about("CPU hours, user and system, of the last run.")
    CumulativeCpuTimeHr: Measure = about("CPU hours of all runs, where the ad says; else `CpuTimeHr`.")
    CpuEff: Measure = about("Percent: `CpuTimeHr` over `CoreHr`. Low for a restarted job.")
    CommittedCpuEff: Measure = about("Percent: `CpuTimeHr` over `CommittedCoreHr`. Restarts do not lower it.")
    CpuEffOutlier: Count = about("1 when `CpuEff` is 100 or more, else 0.")
    Badput: Measure = about("Core hours lost to runs that did not finish.")
    CpuBadput: Measure = about("Core hours in which no CPU was used.")
    QueueHrs: Measure = about("Hours from submission to the last start, or to the end if it never started.")
    MemoryMB: Measure = about("Peak memory in MiB, from `ResidentSetSize_RAW`.")
    DiskUsageGB: Measure = about("`DiskUsage_RAW`, in KiB, over a million.")
    MemoryEff: Measure = about("Percent: `MemoryMB` over `RequestMemory`.")


class CmsFields(Fields):
    """Derived where the ad has CMS attributes."""

    AppExitCode: Integer = about("The application's exit code; where that is 0, a wrapper's that is not.")
    ErrorType: Keyword = about("From `AppExitCode`, such as `FileRead`; else `Signal`, `Removed` or `Unknown`.")
    ErrorClass: Keyword = about("The group of `ErrorType`, such as `DataAccess`.")
    Tier: Keyword = about("First part of a CMS site's name.")
    Country: Keyword = about("Second part of a CMS site's name.")
    TaskType: Keyword = about("Kind of work, such as `Analysis` or `DIGI`.")
    Campaign: Keyword = about("The production campaign, or `crab_` and the user.")
    Workflow: Keyword = about("The task's name, without its time stamp.")
    WMAgent_TaskType: Keyword = about("Last part of `WMAgent_SubTaskName`.")
    CRAB_TaskCreationDate: Date = about("From the task's name.")
    CRAB_JobState: Keyword = about("`CRAB_PostJobStatus` as CRAB shows it, such as `toRetry`; else `Status`.")
    CMSPrimaryPrimaryDataset: Keyword = about("First part of `DESIRED_CMSDataset`.")
    CMSPrimaryProcessedDataset: Keyword = about("Its second part.")
    CMSPrimaryDataTier: Keyword = about("Its third part.")
    DataLocations: Keywords = about("`DESIRED_CMSDataLocations` as a list.")
    InputData: Keyword = about("`Onsite`, or `Offsite` when the site does not hold the data.")
    OverflowType: Keyword = about("Why it ran offsite: `FrontendOverflow`, `IgnoreLocality` or `Unified`.")


class WorkflowFields(Fields):
    """Derived where the ad bears a workflow system's marks."""

    WorkflowSystem: Keyword = about(
        "`DAGMan`, `Pegasus`, `bps`, `Snakemake`, `Nextflow`, `CRAB3`, `WMAgent`, `TaskVine` or `WorkQueue`."
    )
    WorkflowRun: Keyword = about("The run. For DAGMan, `SCHEDD#CLUSTER` of the DAG that holds the node.")
    WorkflowName: Keyword = about("The run's name for people. Under plain DAGMan, nested DAGs share the top one's.")
    WorkflowStep: Keyword = about("The kind of job within the run. For DAGMan, the node's name without its numbering.")
    WorkflowNode: Keyword = about("The single job within the run. Retries share it.")
    WorkflowRole: Keyword = about("`node`, `manager` for the job that drives a DAG, or `worker` for a pilot.")
    WorkflowRetry: Count = about("How many tries of the node came before, where the ad says.")
    WorkflowSubRun: Keyword = about("On a DAGMan job, the `WorkflowRun` that plain nodes under it have.")
    WorkerManager: Keyword = about("A worker's manager: its name, or `host:port`.")
    WorkerScratchDir: Keyword = about("The directory that the worker was submitted from.")
    WorkerDebugLog: Keyword = about("The worker's debug log.")


class Remainder(Fields):
    """The rest of the ad, and notes on reading it."""

    custom: Annotated[dict[str, Any] | None, CUSTOM] = about("Every other attribute, by type.")
    expressions: Opaque = about("The text of each attribute that is an expression.")
    invalid: Opaque = about("Known attributes whose value had the wrong type or an impossible size.")
    unparsed: Lines = about("Lines that could not be parsed.")
    trimmed: Lines = about("What was cut to stay within the limits.")
    flags: Keywords = about("Any of `invalid`, `unparsed`, `trimmed`, `hook_failed`, `minimal` and `adstash`.")
    hook_error: Keyword = about("Why a site hook was not applied.")
    raw: Unsearched = about("With the flag `minimal`: the whole document as JSON, since the server refused its fields.")
    archived: Annotated[dict[str, Any] | None, ARCHIVED] = about(
        "`at` and `source` say when and whence it was archived; `withheld` counts secret and private attributes."
    )


class Job(Remainder, WorkflowFields, CmsFields, GenericFields, JobAttributes, Record):
    """A finished job. Its id is its `GlobalJobId`."""


class AttemptFields(Fields):
    """Only on attempts."""

    Attempt: Count = about("Which execution of the job this is, from 1.")


class Attempt(AttemptFields, Job):
    """One execution of a job, with hours and outcome for that run alone. Its id is `GlobalJobId#Attempt`."""
