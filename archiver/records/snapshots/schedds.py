"""The rows of `schedds`: the statistics that each schedd sends to its collector."""

from archiver.records.fields import Count, Date, Fields, Flag, Keyword, Keywords, Measure, described
from archiver.records.snapshots.model import Snapshot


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
    - `schedd`: one row a schedd. One that did not answer has `Answered: false`, `Error`, and no statistics.
    """

    ScheddName: Keyword = described("The schedd.")
    Pools: Keywords = described("The pools that list it. One that flocks is in several.")
    Answered: Flag = described("Whether its queue could be read in this pass.")
    Error: Keyword = described("Why not.")
    QuerySeconds: Measure = described("How long reading its queue took.")
    PercentOfJobLimit: Measure = described("`TotalRunningJobs` as a percentage of `MaxJobsRunning`.")
    MaxDagmansRunning: Count = described("Its limit of scheduler-universe jobs, from `StartSchedulerUniverse`.")
    SubmitsPerMinute: Measure = described("`RecentJobsSubmitted` a minute.")
    StartsPerMinute: Measure = described("`RecentJobsStarted` a minute.")
    ExitsPerMinute: Measure = described("`RecentJobsExited` a minute.")
    CompletionsPerMinute: Measure = described("`RecentJobsCompleted` a minute.")
