"""What schedds, negotiators, shadows and the archiver say of themselves."""

from archiver.records.fields import Count, Date, Fields, Flag, Integer, Keyword, Measure, Record, about
from archiver.records.snapshots.common import AtSite, Snapshot, Work


class ScheddStatistics(Fields):
    """Copied from the schedd's ad."""

    CMSGWMS_Type: Keyword = about("The schedd's role in CMS, such as `crabschedd` or `prodschedd`.")
    CondorVersion: Keyword = about("Its version of HTCondor.")
    DaemonStartTime: Date = about("When it started.")
    RecentDaemonCoreDutyCycle: Measure = about("Share of time that it is busy, 0 to 1. Near 1 it is saturated.")
    ShadowsRunning: Count = about("Live shadow processes.")
    TotalRunningJobs: Count = about("Running jobs, without the local and scheduler universes.")
    TotalIdleJobs: Count = about("Idle jobs, likewise.")
    TotalHeldJobs: Count = about("Held jobs.")
    TotalJobAds: Count = about("Jobs in any state.")
    TotalSchedulerJobsRunning: Count = about("Running scheduler-universe jobs, such as DAGMans.")
    TotalSchedulerJobsIdle: Count = about("Idle scheduler-universe jobs.")
    TotalLocalJobsRunning: Count = about("Running local-universe jobs.")
    TotalLocalJobsIdle: Count = about("Idle local-universe jobs.")
    MaxJobsRunning: Count = about("Its limit of running jobs.")
    Autoclusters: Count = about("Groups of alike jobs.")
    NumOwners: Count = about("Owners with jobs.")
    RecentStatsLifetime: Count = about("Seconds that the `Recent` counts cover.")
    RecentJobsSubmitted: Count = about("Jobs submitted in that window.")
    RecentJobsStarted: Count = about("Jobs started in it.")
    RecentJobsExited: Count = about("Shadows that ended in it, for any cause.")
    RecentJobsCompleted: Count = about("Jobs completed in it.")
    RecentJobsExitException: Count = about("Shadows that ended in it with an exception.")
    RecentJobsKilled: Count = about("Jobs killed in it.")
    RecentJobsShouldHold: Count = about("Jobs that shadows put on hold in it.")
    RecentJobsShouldRequeue: Count = about("Jobs that shadows requeued in it.")
    RecentJobsNotStarted: Count = about("Jobs that could not start in it.")
    TransferQueueNumUploading: Count = about("Jobs sending input.")
    TransferQueueNumDownloading: Count = about("Jobs fetching output.")
    TransferQueueNumWaitingToUpload: Count = about("Jobs waiting to send input.")
    TransferQueueNumWaitingToDownload: Count = about("Jobs waiting to fetch output.")
    TransferQueueMaxUploading: Count = about("Its limit of jobs sending input.")
    TransferQueueMaxDownloading: Count = about("Its limit of jobs fetching output.")
    MonitorSelfResidentSetSize: Count = about("Its memory, in KiB.")


class Schedd(ScheddStatistics, Snapshot):
    """Each schedd's own statistics, as it last told its collector.

    Levels:
    - `schedd`: one row a schedd. One that did not answer has `Answered: false`, `Error`, and no statistics.
    """

    ScheddName: Keyword = about("The schedd.")
    Answered: Flag = about("Whether its queue could be read in this pass.")
    Error: Keyword = about("Why not.")
    QuerySeconds: Measure = about("How long reading its queue took.")
    PercentOfJobLimit: Measure = about("`TotalRunningJobs` as a percentage of `MaxJobsRunning`.")
    MaxDagmansRunning: Count = about("Its limit of scheduler-universe jobs, from `StartSchedulerUniverse`.")
    SubmitsPerMinute: Measure = about("`RecentJobsSubmitted` a minute.")
    StartsPerMinute: Measure = about("`RecentJobsStarted` a minute.")
    ExitsPerMinute: Measure = about("`RecentJobsExited` a minute.")
    CompletionsPerMinute: Measure = about("`RecentJobsCompleted` a minute.")


class CycleStatistics(Fields):
    """Copied from the negotiator's ad. They describe its last complete cycle."""

    LastNegotiationCycleEnd0: Date = about("When the cycle ended.")
    LastNegotiationCycleDuration0: Measure = about("Seconds that it took.")
    LastNegotiationCyclePeriod0: Measure = about("Seconds between its end and the end of the one before.")
    LastNegotiationCyclePhase1Duration0: Measure = about("Seconds spent fetching ads.")
    LastNegotiationCyclePhase2Duration0: Measure = about("Seconds spent filtering slots and accounting.")
    LastNegotiationCyclePhase3Duration0: Measure = about("Seconds spent sorting submitters.")
    LastNegotiationCyclePhase4Duration0: Measure = about("Seconds spent matching.")
    LastNegotiationCycleMatches0: Count = about("Matches made.")
    LastNegotiationCycleRejections0: Count = about("Requests rejected.")
    LastNegotiationCycleMatchRate0: Measure = about("Matches a second.")
    LastNegotiationCycleNumIdleJobs0: Count = about("Idle jobs.")
    LastNegotiationCycleNumJobsConsidered0: Count = about("Requests considered.")
    LastNegotiationCycleNumSchedulers0: Count = about("Schedds negotiated with.")
    LastNegotiationCycleTotalSlots0: Count = about("Slots.")
    LastNegotiationCycleCandidateSlots0: Count = about("Slots that could be matched.")
    LastNegotiationCycleActiveSubmitterCount0: Count = about("Submitters negotiated with.")


class SubmitterStatistics(Fields):
    """Copied from the negotiator's accounting ad of a submitter."""

    Priority: Measure = about("Effective priority. Lower is better: shares go by its inverse.")
    PriorityFactor: Measure = about("The factor in that priority that the administrator sets.")
    ResourcesUsed: Measure = about("Slots in use.")
    WeightedResourcesUsed: Measure = about("Slots in use by weight, which is usually cores.")
    SubmitterShare: Measure = about("Its fair share of its group, 0 to 1.")
    SubmitterLimit: Measure = about("That share in weighted slots.")


class Negotiator(SubmitterStatistics, CycleStatistics, Snapshot):
    """Negotiation cycles and users' priorities.

    Levels:
    - `negotiator`: one row a negotiator.
    - `submitter`: one row a negotiator and submitter that uses slots, or has done in the last day.
    """

    NegotiatorName: Keyword = about("The negotiator.")
    UserName: Keyword = about("For `submitter`: its name, without group and domain.")
    AccountingGroup: Keyword = about("For `submitter`: its group, if it has one.")


class Event(AtSite, Work, Record):
    """One error that befell a job, from a shadow log or from a queued job's hold or vacate reason.

    A hold can be seen both ways, so count by `EventSource` where a shadow log is followed.
    """

    EventSource: Keyword = about("`shadow_log`, `hold` or `vacate`.")
    ReasonClass: Keyword = about("Class of the error, as on jobs: `glexec_setup`, `memory`, `lost_contact` and so on.")
    Message: Keyword = about("What was said, without secrets.")
    ReasonCode: Integer = about("The hold or vacate code.")
    ReasonSubCode: Integer = about("Its subcode.")
    JobId: Keyword = about("`CLUSTER.PROC`.")
    ClusterId: Count = about("The job's cluster.")
    ProcId: Count = about("Its number in the cluster.")
    GlobalJobId: Keyword = about("The job, where its ad could be found.")
    Host: Keyword = about("The machine that it ran on.")
    Pool: Keyword = about("The pool's collector, as configured.")


class Health(Snapshot):
    """The archiver's own state. Each archiver writes its own passes, so split by `Source` and take the maximum.

    Levels:
    - `source`: one row a source.
    """

    Archiver: Keyword = about("The machine that the archiver runs on.")
    Shard: Keyword = about("Its shard, `I/N`.")
    Source: Keyword = about("The source, as `status` names it: `KIND:NAME`.")
    SourceKind: Keyword = about("The `KIND` of that name, such as `schedd`.")
    ScheddName: Keyword = about("The schedd, for a source that reads one.")
    Failing: Count = about("1 when the last pass failed, else 0.")
    Error: Keyword = about("Why it failed.")
    LastSuccess: Date = about("When the archive last had all that the source held.")
    NewestRecord: Date = about("Time of the newest record archived from it.")
    LagSeconds: Measure = about("Seconds since `LastSuccess`.")
    Backlog: Count = about("Records known to be waiting.")
    Gaps: Count = about("Open gaps in its history.")
    DeadLetters: Count = about("Dead letters waiting.")
    Stored: Count = about("Records stored, since the state directory was made.")
    AlreadyThere: Count = about("Records that the archive had already, likewise.")
    Filtered: Count = about("Records left out on purpose, likewise.")
    Dead: Count = about("Records that became dead letters, likewise.")
