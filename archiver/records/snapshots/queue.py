"""The rows of `queue`: the jobs in each schedd's queue, added up."""

from archiver.records.fields import Count, Date, Integer, Keyword, Keywords, Measure, described
from archiver.records.snapshots.model import OneOrMore, OwnerAndTask, Snapshot, weight


class Queue(OwnerAndTask, Snapshot):
    """Jobs in the schedds' queues. DAGMans are counted apart from jobs, in `Dagmans...`.

    Levels:
    - `total`: one row, for all schedds that answered. None when no schedd did.
    - `schedd`: one row for each schedd that answered, zeros included.
    - `group`: running, idle and held jobs by schedd, type, user, task, sub-task, priority and site. Only running jobs
      have a site: for the idle jobs of a site see `request`, or the kind `demand`.
    - `request`: idle jobs by schedd, type, user, task, sub-task, request and autocluster. `Site` lists the desired
      sites. Grid, local and scheduler jobs need no slot in this pool, and are left out.
    - `hold`: held jobs and DAGMans by schedd, type, user, task, sub-task, hold code, class and last site.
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
    RequestCpus: Measure = described("For `request`: cores a job.")
    RequestMemory: Measure = described("For `request`: MiB a job.")
    RequestGPUs: Measure = described("For `request`: GPUs a job.")
    MaxWallTimeMins: Measure = described("For `request`: minutes of wall time a job.")
    DESIRED_Sites: Keywords = described("For `request`: where the jobs may run, sorted. Absent when they name no site.")
    LeastRequestMemory: Measure = described("For `request`: the least `RequestMemory`, which merged rows have too.")
    AccountingGroup: Keyword = described("For `request`: the group whose quota applies, without the user's name.")
    AutoClusterId: Integer = described("For `request`: the schedd's number for jobs that match the same slots.")
    JobId: Keyword = described("For `request`: one of the jobs, as `1234.5`.")
    LastRejMatchReason: Keyword = described("For `request`: why the negotiator last turned their autocluster away.")
    LastRejMatchTime: Date = described("For `request`: when it did.")
    HoldReasonCode: Integer = described("For `hold`: HTCondor's code.")
    ReasonClass: Keyword = described("For `hold`: the class of error, as on jobs; else `user`, `policy` or `other`.")
    HoldReason: Keyword = described("For `hold`: the reason of one of the jobs.")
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
    RunningCoresSeconds: Measure = weight("RunningCores")
    IdleCoresSeconds: Measure = weight("IdleCores")
    HeldCoresSeconds: Measure = weight("HeldCores")
    RunningGpusSeconds: Measure = weight("RunningGpus")
    IdleGpusSeconds: Measure = weight("IdleGpus")
    DagmansRunningSeconds: Measure = weight("DagmansRunning")
    DagmansIdleSeconds: Measure = weight("DagmansIdle")
    DagmansHeldSeconds: Measure = weight("DagmansHeld")
