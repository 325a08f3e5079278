"""The models of the kinds of snapshot. The package's docstring says how to add their rows up."""

from collections.abc import Collection
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, NamedTuple

from archiver.records.fields import (
    ISO_DATE,
    KEYWORD_LIST,
    Count,
    Date,
    Fields,
    FieldType,
    Flag,
    Integer,
    Keyword,
    Keywords,
    Measure,
    Opaque,
    Record,
    described,
)

PASS = "pass"
SUPERSEDED = "superseded"  # the level of an emptied row, which a newer sample of the same pass no longer has
# A pass from further ahead was written while a clock was wrong, and would stay the latest for a long time.
CLOCK_TOLERANCE = 60
ANY_SITE = "(any)"  # the site of idle jobs that name none, and so may run anywhere
OTHER = "(other)"  # stands for the names of small groups that were added together, to bound the number of rows
WEIGHT_SUFFIX = "Seconds"

OneOrMore = Annotated[str | list[str] | None, KEYWORD_LIST]
# `@timestamp.keyword` lets a search select many passes with one clause.
PassTime = Annotated[str | None, FieldType("date", ISO_DATE.mapping | {"fields": {"keyword": {"type": "keyword"}}})]


class LimitedBy(StrEnum):
    """What keeps a schedd from making more of a cluster's jobs."""

    MAX_IDLE = "max_idle"
    MAX_MATERIALIZE = "max_materialize"
    JOBS_PER_CLUSTER = "MAX_MATERIALIZED_JOBS_PER_CLUSTER"
    JOBS_PER_SUBMISSION = "MAX_JOBS_PER_SUBMISSION"
    HOLD = "hold"
    ERROR = "error"
    SCHEDD = "schedd"  # none of the others: `MAX_JOBS_PER_OWNER`, or only a moment's delay


def weight(gauge: str) -> Any:
    """Declare the field that holds a gauge weighted by time."""
    return described(f"`{gauge}` times `Interval`.")


class Snapshot(Record):
    """One row of one pass."""

    timestamp: PassTime = described("The time of the pass; `@timestamp.keyword` has it as text.", alias="@timestamp")
    Level: Keyword = described("What the row stands for. Levels count the same things again, so select one.")
    Interval: Measure = described("Seconds that the pass stands for: the time between passes.")
    Passes: Count = described("1, on the `pass` row alone: what a sum over several passes is divided by.")
    SourcesAnswered: Count = described("On the `pass` row: schedds, pools or factories that answered.")
    SourcesMissing: Count = described("On the `pass` row: those that did not or were not asked. The totals lack them.")
    Missing: Keywords = described("On the `pass` row: their names.")
    Pool: Keyword = described("The pool's collector, as configured. For a schedd in several pools, the first.")


class OwnerAndTask(Fields):
    """The owner and task of some jobs, named as on finished jobs."""

    ScheddName: Keyword = described("The schedd.")
    Type: Keyword = described("`production`, `analysis` or `other`, or `CMS_Type` in lower case.")
    UserName: Keyword = described("The person, as on jobs.")
    UserId: Keyword = described("`UserName` with its domain, as on jobs.")
    AcctGroupUser: Keyword = described("The accounting user, if the job names one.")
    Task: Keyword = described(
        "The CRAB task, WMAgent request or workflow run; else the batch name or the executable's."
    )
    SubTask: Keyword = described("The step within the task.")
    WorkflowRun: Keyword = described("The workflow run, as on jobs.")
    Project: Keyword = described("The project, as on jobs.")
    Group: Keyword = described("The accounting group, as on jobs.")


class AtSite(Fields):
    """The site of some slots, pilots or events."""

    Site: Keyword = described("The site, named as on jobs.")
    Tier: Keyword = described("First part of a CMS site's name.")
    Country: Keyword = described("Its second part.")


class SnapshotPass(NamedTuple):
    """What the `pass` rows say of one complete pass."""

    time: int
    interval: float
    answered: bool  # by any source
    missing: frozenset[str]

    def covers(self, schedds: Collection[str]) -> bool:
        """Return whether the pass has a reading of any of these schedds, or with no schedd given, of any source."""
        return self.answered and not (schedds and self.missing.issuperset(schedds))

    def missing_sources(self, schedds: Collection[str] = ()) -> list[str]:
        return sorted(self.missing.intersection(schedds) if schedds else self.missing)


@cache
def weighted_fields(model: type[Snapshot]) -> dict[str, str]:
    """Map each gauge to the field that holds it times `Interval`, where it has one."""
    return {name: name + WEIGHT_SUFFIX for name in model.model_fields if name + WEIGHT_SUFFIX in model.model_fields}


class Queue(OwnerAndTask, Snapshot):
    """Jobs in the schedds' queues. DAGMans are counted apart from jobs, in `Dagmans...`.

    Levels:
    - `total`: one row, for all schedds that answered. None when no schedd did.
    - `schedd`: one row for each schedd that answered, zeros included.
    - `group`: running, idle, held and unmaterialized jobs by schedd, type, user, task, sub-task, priority and site.
      Only running jobs have a site and a request: for those of idle jobs see `request`, or the kind `demand`.
    - `request`: idle jobs by schedd, type, user, task, sub-task, request and autocluster. `Site` lists the desired
      sites. Grid, local and scheduler jobs need no slot in this pool, and are left out.
    - `hold`: held jobs and DAGMans by schedd, type, user, task, sub-task, cause and last site. The first few
      reasons of a cause have rows of their own.
    - `unmaterialized`: jobs that are not made yet, by schedd, type, user, task, sub-task and limit.
    - `dagman`: DAGMans by schedd, type, user and task, with their nodes.
    """

    Site: OneOrMore = described("Where the jobs run, or last ran if held. For `request`, the desired sites or `(any)`.")
    Tier: OneOrMore = described("First part of each CMS site's name.")
    Country: OneOrMore = described("Second part of each CMS site's name.")
    WorkflowSystem: Keyword = described("The workflow system, as on jobs.")
    JobPrio: Integer = described("The jobs' priority.")
    PriorityBlock: Keyword = described("For production, the band of `JobPrio`: `B0` (highest) to `B7`.")
    Running: Count = described("Running jobs, with those that are suspended or transferring output.")
    Idle: Count = described("Idle jobs.")
    Held: Count = described("Held jobs.")
    Unmaterialized: Count = described(
        "Jobs that late materialisation has not made yet, as far as their number is known."
    )
    Queued: Count = described("For `group` and `dagman`: the jobs or DAGMans in any state. Tables are ranked by it.")
    RunningOverRequest: Count = described("For `group`: running jobs that are over their memory or time, if any are.")
    RunningOverMemory: Count = described("Those of them whose peak memory is above `RequestMemory`.")
    RunningOverTime: Count = described("Those of them that have run for longer than `MaxWallTimeMins`.")
    RunningCores: Measure = described("Cores that the running jobs asked for.")
    IdleCores: Measure = described("Cores that the idle jobs ask for.")
    HeldCores: Measure = described("Cores that the held jobs ask for.")
    RunningGpus: Measure = described("GPUs that the running jobs asked for.")
    IdleGpus: Measure = described("GPUs that the idle jobs ask for.")
    HeldGpus: Measure = described("GPUs that the held jobs ask for.")
    RunningMemoryMB: Measure = described("MiB that the running jobs asked for.")
    Unreadable: Count = described(
        "Jobs counted as one core, or without a name or request, since their ad's value is unusable."
    )
    OldestQDate: Date = described("For `request`: when the longest-waiting job was submitted.")
    RequestCpus: Measure = described("For `request`, and running jobs in `group`: cores a job.")
    RequestMemory: Measure = described("Likewise: MiB a job.")
    RequestGPUs: Measure = described("Likewise: GPUs a job.")
    MaxWallTimeMins: Measure = described("Likewise: minutes of wall time a job.")
    DESIRED_Sites: Keywords = described("For `request`: where the jobs may run, sorted. Absent when they name no site.")
    LeastRequestMemory: Measure = described("For `request`: the least `RequestMemory`, which merged rows have too.")
    AccountingGroup: Keyword = described("For `request`: the group whose quota applies, without the user's name.")
    AutoClusterId: Integer = described("For `request`: the schedd's number for jobs that match the same slots.")
    JobId: Keyword = described("For `request` and `unmaterialized`: one of the jobs, as `1234.5`.")
    LastRejMatchReason: Keyword = described("For `request`: why the negotiator last turned their autocluster away.")
    LastRejMatchTime: Date = described("For `request`: when it did.")
    HoldReasonCode: Integer = described("For `hold`: HTCondor's code.")
    ReasonClass: Keyword = described("For `hold`: the class of error, as on jobs; else `user`, `policy` or `other`.")
    HoldReason: Keyword = described(
        "For `hold` and `unmaterialized`: the reason of one held job or cluster, and of every job in `JobIds`."
    )
    HoldReasonSubCode: Integer = described("For `hold`: HTCondor's subcode.")
    HoldCause: Keyword = described("For `hold`: equal for reasons that differ only in numbers, machines and files.")
    HoldLimit: Measure = described(
        "For `hold`: the named jobs' largest request or use of what ran out: MiB of memory or disk, or seconds."
    )
    JobIds: Keywords = described(
        "For `hold`: the jobs, as `1234.5`. Only the first jobs of a task and cause are named."
    )
    MoreJobIds: Keywords = described("For `hold`: further jobs of the cause, whose own reasons are not kept.")
    LimitedBy: Keyword = described(
        "For `unmaterialized`: `max_idle`, `max_materialize`, the name of a schedd's setting, `hold`, `error`, or else "
        "`schedd`."
    )
    LimitValue: Count = described("For `unmaterialized`: the value of that limit.")
    Clusters: Count = described("For `unmaterialized`: the clusters that have jobs to come.")
    ClustersOfUnknownSize: Count = described("Those of them whose total the schedd does not know yet.")
    DagmansRunning: Count = described("Running DAGMans. In CRAB3, each is a task.")
    DagmansIdle: Count = described("Idle DAGMans.")
    DagmansHeld: Count = described("Held DAGMans.")
    DAG_NodesTotal: Count = described("For `dagman`: nodes in the DAGs.")
    DAG_NodesDone: Count = described("For `dagman`: nodes that succeeded.")
    DAG_NodesFailed: Count = described("For `dagman`: nodes that failed.")
    DAG_NodesQueued: Count = described("For `dagman`: nodes in the queue.")
    DAG_NodesReady: Count = described("For `dagman`: nodes ready but not yet submitted.")
    DAG_NodesUnready: Count = described("For `dagman`: nodes that wait for others.")
    RunningSeconds: Measure = weight("Running")
    IdleSeconds: Measure = weight("Idle")
    HeldSeconds: Measure = weight("Held")
    UnmaterializedSeconds: Measure = weight("Unmaterialized")
    RunningCoresSeconds: Measure = weight("RunningCores")
    IdleCoresSeconds: Measure = weight("IdleCores")
    HeldCoresSeconds: Measure = weight("HeldCores")
    RunningGpusSeconds: Measure = weight("RunningGpus")
    IdleGpusSeconds: Measure = weight("IdleGpus")
    DagmansRunningSeconds: Measure = weight("DagmansRunning")
    DagmansIdleSeconds: Measure = weight("DagmansIdle")
    DagmansHeldSeconds: Measure = weight("DagmansHeld")


class Demand(OwnerAndTask, Snapshot):
    """Idle jobs by the sites where they may run. A job counts at each, so sites do not add up to the idle jobs.

    Jobs that name no site are under the site `(any)`, and under no other. Grid jobs are no demand on this pool.

    Levels:
    - `site`: one row a site that has demand, running jobs or slots, zeros included.
    - `type`: one row a site and type.
    - `task`: by schedd, type, user, task, sub-task and set of desired sites. `Site` lists the whole set, so a filter
      or a split on `Site` gives that site's pressure, and a sum with neither counts each job once.
    """

    Site: OneOrMore = described("The site, or `(any)`. For `task`, every site that the jobs may run at.")
    Tier: OneOrMore = described("First part of each CMS site's name.")
    Country: OneOrMore = described("Second part of each CMS site's name.")
    Pressure: Count = described("Idle jobs that may run at the site.")
    UniquePressure: Count = described("Idle jobs that may run only there.")
    PressureCores: Measure = described("Cores that the jobs in `Pressure` ask for.")
    UniquePressureCores: Measure = described("Cores that the jobs in `UniquePressure` ask for.")
    Running: Count = described("For `site` and `type`: jobs running at the site.")
    RunningCores: Measure = described("For `site` and `type`: their cores.")
    ProductionCores: Measure = described("For `site`: those of `RunningCores` that production jobs have.")
    AnalysisCores: Measure = described("For `site`: those that analysis jobs have.")
    Queued: Count = described("For `site`: `Running` + `Pressure`. Tables are ranked by it.")
    PressureSeconds: Measure = weight("Pressure")
    UniquePressureSeconds: Measure = weight("UniquePressure")
    PressureCoresSeconds: Measure = weight("PressureCores")
    UniquePressureCoresSeconds: Measure = weight("UniquePressureCores")
    RunningSeconds: Measure = weight("Running")
    RunningCoresSeconds: Measure = weight("RunningCores")


class ScheddStatistics(Fields):
    """Copied from the schedd's ad."""

    CMSGWMS_Type: Keyword = described("The schedd's role in CMS, such as `crabschedd` or `prodschedd`.")
    CondorVersion: Keyword = described("Its version of HTCondor.")
    DaemonStartTime: Date = described("When it started.")
    RecentDaemonCoreDutyCycle: Measure = described("Share of time that it is busy, 0 to 1. Near 1 it is saturated.")
    ShadowsRunning: Count = described("Live shadow processes.")
    TotalRunningJobs: Count = described("Running jobs, without the local and scheduler universes.")
    TotalIdleJobs: Count = described("Idle jobs, likewise.")
    TotalHeldJobs: Count = described("Held jobs.")
    TotalJobAds: Count = described("Jobs in any state.")
    TotalSchedulerJobsRunning: Count = described("Running scheduler-universe jobs, such as DAGMans.")
    TotalSchedulerJobsIdle: Count = described("Idle scheduler-universe jobs.")
    TotalLocalJobsRunning: Count = described("Running local-universe jobs.")
    TotalLocalJobsIdle: Count = described("Idle local-universe jobs.")
    MaxJobsRunning: Count = described("Its limit of running jobs.")
    Autoclusters: Count = described("Groups of alike jobs.")
    NumOwners: Count = described("Owners with jobs.")
    RecentStatsLifetime: Count = described("Seconds that the `Recent` counts cover.")
    RecentJobsSubmitted: Count = described("Jobs submitted in that window.")
    RecentJobsStarted: Count = described("Jobs started in it.")
    RecentJobsExited: Count = described("Shadows that ended in it, for any cause.")
    RecentJobsCompleted: Count = described("Jobs completed in it.")
    RecentJobsExitException: Count = described("Shadows that ended in it with an exception.")
    RecentJobsKilled: Count = described("Jobs killed in it.")
    RecentJobsShouldHold: Count = described("Jobs that shadows put on hold in it.")
    RecentJobsShouldRequeue: Count = described("Jobs that shadows requeued in it.")
    RecentJobsNotStarted: Count = described("Jobs that could not start in it.")
    TransferQueueNumUploading: Count = described("Jobs sending input.")
    TransferQueueNumDownloading: Count = described("Jobs fetching output.")
    TransferQueueNumWaitingToUpload: Count = described("Jobs waiting to send input.")
    TransferQueueNumWaitingToDownload: Count = described("Jobs waiting to fetch output.")
    TransferQueueMaxUploading: Count = described("Its limit of jobs sending input.")
    TransferQueueMaxDownloading: Count = described("Its limit of jobs fetching output.")
    MonitorSelfResidentSetSize: Count = described("Its memory, in KiB.")


class Schedd(ScheddStatistics, Snapshot):
    """Each schedd's own statistics, as it last told its collector.

    Levels:
    - `schedd`: one row a schedd. One whose queue was not read has `Error`, and no statistics.
    """

    ScheddName: Keyword = described("The schedd.")
    Pools: Keywords = described("The pools that list it. One that flocks is in several.")
    Answered: Flag = described("Whether its queue could be read in this pass. Absent if it was not asked.")
    Error: Keyword = described("Why not.")
    Silent: Count = described("1 if its queue was not read, for any cause, and otherwise 0.")
    PercentLoad: Count = described("The higher of `PercentOfJobLimit` and the duty cycle in percent, rounded down.")
    Urgency: Count = described("`PercentLoad`, or more than any load for a silent schedd. Tables are ranked by it.")
    QuerySeconds: Measure = described("How long reading its queue took.")
    PercentOfJobLimit: Measure = described("`TotalRunningJobs` as a percentage of `MaxJobsRunning`.")
    MaxDagmansRunning: Count = described("Its limit of scheduler-universe jobs, from `StartSchedulerUniverse`.")
    SubmitsPerMinute: Measure = described("`RecentJobsSubmitted` a minute.")
    StartsPerMinute: Measure = described("`RecentJobsStarted` a minute.")
    ExitsPerMinute: Measure = described("`RecentJobsExited` a minute.")
    CompletionsPerMinute: Measure = described("`RecentJobsCompleted` a minute.")


class Slots(AtSite, Snapshot):
    """Slots in the pools. A pilot is a partitionable or static slot; on a campus pool, usually a machine.

    `Cores` is `ClaimedCores` + `IdleCores` + `RetiringCores` + `UnavailableCores`, and likewise for memory and GPUs.
    A backfill slot offers its machine's hardware a second time, so it is left out.

    Levels:
    - `total`: one row, for all pools that answered.
    - `site`: one row a site, over all pools. Zeros for one with only a factory entry, or that emptied in the last day.
    - `type`: one row a pool, site and `PilotType`.
    - `size`: a site's whole pilots by shape (`Cpus`, `Memory`, `GPUs`, `WallTimeMins`): what could ever run there.
    - `free`: a site's largest free shapes, which no other free slot there beats in every respect: what could start now.
    - `room`: all of a site's free slots by shape. Where there are over 50 shapes, the smaller ones are rounded down.
    """

    PilotType: Keyword = described("For `type`: `single-core` or `multicore`.")
    Pools: Keywords = described("For `type`, `size` and `room`: every pool that lists the pilots.")
    Pilots: Count = described("Pilots. For `size`, `free` and `room`, those of that shape.")
    SingleCorePilots: Count = described("Pilots with one core.")
    MulticorePilots: Count = described("Pilots with more.")
    MulticoreReady: Keyword = described("For `site`: `yes` if all its pilots are multicore, `partly` or `no`.")
    RetiringPilots: Count = described("Pilots that start no more jobs: past `GLIDEIN_ToRetire`, or draining.")
    Cores: Measure = described("All cores.")
    ClaimedCores: Measure = described("Cores that jobs hold, in retiring pilots too.")
    IdleCores: Measure = described("Unclaimed cores that can take a job.")
    RetiringCores: Measure = described("Unclaimed cores in retiring pilots.")
    UnavailableCores: Measure = described("Cores that the machine's owner has taken back.")
    StrandedCores: Measure = described("Those of `IdleCores` in pilots with 1000 MiB or less left.")
    MemoryMB: Measure = described("All memory, in MiB.")
    ClaimedMemoryMB: Measure = described("MiB that jobs hold.")
    IdleMemoryMB: Measure = described("Unclaimed MiB that a job can take.")
    RetiringMemoryMB: Measure = described("Unclaimed MiB in retiring pilots.")
    UnavailableMemoryMB: Measure = described("MiB that the machine's owner has taken back.")
    TotalGpus: Measure = described("All GPUs.")
    ClaimedGpus: Measure = described("GPUs that jobs hold.")
    IdleGpus: Measure = described("Unclaimed GPUs that a job can take.")
    RetiringGpus: Measure = described("Unclaimed GPUs in retiring pilots.")
    UnavailableGpus: Measure = described("GPUs that the machine's owner has taken back.")
    Unreadable: Count = described("Pilots whose ad gives no usable size. They add no cores or memory.")
    Cpus: Measure = described("For `size`, `free` and `room`: cores in one slot.")
    Memory: Measure = described("For `size`, `free` and `room`: MiB in that slot.")
    GPUs: Measure = described("For `size`, `free` and `room`: GPUs in that slot.")
    WallTimeMins: Measure = described(
        "For `size`, a pilot's lifetime in minutes; for `free` and `room`, what is left. Absent if unlimited."
    )
    PilotsSeconds: Measure = weight("Pilots")
    SingleCorePilotsSeconds: Measure = weight("SingleCorePilots")
    MulticorePilotsSeconds: Measure = weight("MulticorePilots")
    CoresSeconds: Measure = weight("Cores")
    ClaimedCoresSeconds: Measure = weight("ClaimedCores")
    IdleCoresSeconds: Measure = weight("IdleCores")
    RetiringCoresSeconds: Measure = weight("RetiringCores")
    ClaimedGpusSeconds: Measure = weight("ClaimedGpus")
    IdleGpusSeconds: Measure = weight("IdleGpus")
    ClaimedMemoryMBSeconds: Measure = weight("ClaimedMemoryMB")
    IdleMemoryMBSeconds: Measure = weight("IdleMemoryMB")
    RetiringMemoryMBSeconds: Measure = weight("RetiringMemoryMB")


class CycleStatistics(Fields):
    """Copied from the negotiator's ad. They describe its last complete cycle."""

    LastNegotiationCycleEnd0: Date = described("When the cycle ended.")
    LastNegotiationCycleDuration0: Measure = described("Seconds that it took.")
    LastNegotiationCyclePeriod0: Measure = described("Seconds between its end and the end of the one before.")
    LastNegotiationCyclePhase1Duration0: Measure = described("Seconds spent fetching ads.")
    LastNegotiationCyclePhase2Duration0: Measure = described("Seconds spent filtering slots and accounting.")
    LastNegotiationCyclePhase3Duration0: Measure = described("Seconds spent sorting submitters.")
    LastNegotiationCyclePhase4Duration0: Measure = described("Seconds spent matching.")
    LastNegotiationCycleMatches0: Count = described("Matches made.")
    LastNegotiationCycleRejections0: Count = described("Requests rejected.")
    LastNegotiationCycleMatchRate0: Measure = described("Matches a second.")
    LastNegotiationCycleNumIdleJobs0: Count = described("Idle jobs.")
    LastNegotiationCycleNumJobsConsidered0: Count = described("Requests considered.")
    LastNegotiationCycleNumSchedulers0: Count = described("Schedds negotiated with.")
    LastNegotiationCycleTotalSlots0: Count = described("Slots.")
    LastNegotiationCycleCandidateSlots0: Count = described("Slots that could be matched.")
    LastNegotiationCycleActiveSubmitterCount0: Count = described("Submitters negotiated with.")


class SubmitterStatistics(Fields):
    """Copied from the negotiator's accounting ad of a submitter."""

    Priority: Measure = described("Effective priority. Lower is better: shares go by its inverse.")
    PriorityFactor: Measure = described("The factor in that priority that the administrator sets.")
    ResourcesUsed: Measure = described("Slots in use.")
    WeightedResourcesUsed: Measure = described("Slots in use by weight, which is usually cores.")
    SubmitterShare: Measure = described("Its fair share of its group, 0 to 1.")
    SubmitterLimit: Measure = described("That share in weighted slots.")


class GroupStatistics(Fields):
    """Copied from the negotiator's accounting ad of a group."""

    ConfigQuota: Measure = described(
        "For `group`: its configured quota, in weighted slots or as a share of its parent's."
    )
    EffectiveQuota: Measure = described("For `group`: its quota in weighted slots, in the pool as it is now.")
    Requested: Measure = described("For `group`: the weighted slots that its running and idle jobs ask for.")
    SubtreeQuota: Measure = described("For `group`: the quota of it and its subgroups, in weighted slots.")
    SurplusPolicy: Keyword = described("For `group`: `no` if it may not use what other groups leave.")


class Negotiator(GroupStatistics, SubmitterStatistics, CycleStatistics, Snapshot):
    """Negotiation cycles and users' priorities.

    Levels:
    - `negotiator`: one row a negotiator.
    - `submitter`: one row a negotiator and submitter that has a share, or has used slots in the last day.
    - `group`: one row a negotiator and accounting group, with its quota and its use.
    """

    NegotiatorName: Keyword = described("The negotiator.")
    UserName: Keyword = described("For `submitter`: the one person whose jobs it has in the queue, else its own name.")
    UserId: Keyword = described("`UserName` with its domain, as on jobs.")
    AcctGroupUser: Keyword = described("For `submitter`: its own name, if that is not `UserName`.")
    AccountingGroup: Keyword = described("For `submitter`: its group, if it has one.")
    Group: Keyword = described("For `group`: its name, in lower case. Jobs in no group are under `<none>`.")


class Factory(AtSite, Snapshot):
    """Pilots at glideinWMS factories.

    Levels:
    - `total`: one row, for all factories that answered. None when there is no factory.
    - `site`: one row a site, over all factories.
    - `entry`: one row a factory and entry, zeros included.
    """

    FactoryName: Keyword = described("The factory.")
    EntryName: Keyword = described("The entry: one way into a site.")
    EntryStatus: Keyword = described("`ok`, `downtime`, `held at limit`, or `idle at limit` with none running.")
    IdlePilots: Count = described("Pilots that wait at the factory or in the site's batch system.")
    RunningPilots: Count = described("Running pilots.")
    HeldPilots: Count = described("Held pilots.")
    RequestedIdlePilots: Count = described("Idle pilots that the frontends ask for.")
    MaxIdlePilots: Count = described("The entry's limit of idle pilots, over all frontends.")
    MaxHeldPilots: Count = described(
        "The entry's limit of held pilots, over all frontends, at which it stops submitting."
    )
    GLIDEIN_CPUS: Measure = described(
        "Cores of the entry's pilots. Absent when they take a whole node of unknown size."
    )
    GLIDEIN_MaxMemMBs: Measure = described("MiB of the entry's pilots.")
    GLIDEIN_Max_Walltime: Measure = described("Lifetime of the entry's pilots, in seconds.")
    IdlePilotsSeconds: Measure = weight("IdlePilots")
    RunningPilotsSeconds: Measure = weight("RunningPilots")
    HeldPilotsSeconds: Measure = weight("HeldPilots")


class Health(Snapshot):
    """The archiver's own state. Each archiver writes its own passes, so split by `Source` and take the maximum.

    Levels:
    - `source`: one row a source.
    - `shared`: one document, in `PREFIX-health-undated`, through which archivers share their latest samples.
    """

    Archiver: Keyword = described("The machine that the archiver runs on.")
    Shard: Keyword = described("Its shard, `I/N`.")
    Source: Keyword = described("The source, as `status` names it: `KIND:NAME`.")
    SourceKind: Keyword = described("The `KIND` of that name, such as `schedd`.")
    ScheddName: Keyword = described("The schedd, for a source that reads one.")
    Failing: Count = described("1 when the last pass failed, else 0.")
    Error: Keyword = described("Why it failed.")
    LastSuccess: Date = described("When the archive last had all that the source held.")
    LastAttempt: Date = described("When the source was last tried.")
    NewestRecord: Date = described("Time of the newest record archived from it.")
    LagSeconds: Measure = described("Seconds since `LastSuccess`.")
    Backlog: Count = described("Records known to be waiting.")
    Gaps: Count = described("Open gaps in its history.")
    GapsSince: Date = described("When the first of them starts, if that is known.")
    GapsUntil: Date = described("When the last of them ends.")
    Parked: Count = described("Records that wait for a blocked index.")
    ParkingFull: Measure = described("On the `pass` row: the share of `server.parked_limit_mb` that is in use.")
    Warnings: Count = described("Warnings of the last pass, which `status` shows.")
    DeadLetters: Count = described("Dead letters waiting.")
    Stored: Count = described("Records stored, since the state directory was made.")
    AlreadyThere: Count = described("Records that the archive had already, likewise.")
    Filtered: Count = described("Records left out on purpose, likewise.")
    Dead: Count = described("Records that became dead letters, likewise.")
    SharedSamples: Opaque = described("For `shared`: the samples, compressed.")


class Event(AtSite, OwnerAndTask, Record):
    """One error that befell a job, from a shadow log or from a queued job's hold or vacate reason.

    A hold can be seen both ways, so count by `EventSource` where a shadow log is followed.
    """

    EventSource: Keyword = described("`shadow_log`, `hold` or `vacate`.")
    ReasonClass: Keyword = described(
        "Class of the error, as on jobs: `glexec_setup`, `memory`, `lost_contact` and so on."
    )
    Message: Keyword = described("What was said, without secrets.")
    ReasonCode: Integer = described("The hold or vacate code.")
    ReasonSubCode: Integer = described("Its subcode.")
    JobId: Keyword = described("`CLUSTER.PROC`.")
    ClusterId: Count = described("The job's cluster.")
    ProcId: Count = described("Its number in the cluster.")
    GlobalJobId: Keyword = described("The job, where its ad could be found.")
    Host: Keyword = described("The machine that it ran on.")
    Pool: Keyword = described("The pool's collector, as configured.")
