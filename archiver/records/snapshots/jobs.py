"""Snapshots of the jobs in the queues."""

from archiver.records.fields import Count, Date, Integer, Keyword, Keywords, Measure, about
from archiver.records.snapshots.common import OneOrMore, Snapshot, Work, weight


class Queue(Work, Snapshot):
    """Jobs in the schedds' queues. DAGMans are counted apart from jobs, in `Dagmans...`.

    Levels:
    - `total`: one row, for all schedds that answered. None when no schedd did.
    - `schedd`: one row for each schedd that answered, zeros included.
    - `group`: running, idle and held jobs by schedd, type, user, task, sub-task, priority and site. Only running jobs
      have a site: for the idle jobs of a site see `request`, or the kind `demand`.
    - `request`: idle jobs by schedd, type, user, task, sub-task and equal requirements. `Site` lists the desired sites.
    - `hold`: held jobs and DAGMans by schedd, type, user, task, sub-task, hold code, class and last site.
    - `dagman`: DAGMans by schedd, type, user and task, with their nodes.
    """

    Site: OneOrMore = about("Where the jobs run, or last ran if held. For `request`, the desired sites or `(any)`.")
    Tier: OneOrMore = about("First part of each CMS site's name.")
    WorkflowSystem: Keyword = about("The workflow system, as on jobs.")
    WorkflowRun: Keyword = about("The workflow run, as on jobs.")
    JobPrio: Integer = about("The jobs' priority.")
    PriorityBlock: Keyword = about("For production, the band of `JobPrio`: `B0` (highest) to `B7`.")
    Running: Count = about("Running jobs, with those that are suspended or transferring output.")
    Idle: Count = about("Idle jobs.")
    Held: Count = about("Held jobs.")
    RunningCores: Measure = about("Cores that the running jobs asked for.")
    IdleCores: Measure = about("Cores that the idle jobs ask for.")
    HeldCores: Measure = about("Cores that the held jobs ask for.")
    RunningMemoryMB: Measure = about("MiB that the running jobs asked for.")
    Unreadable: Count = about(
        "Jobs counted as one core, or without a name or request, since their ad's value is unusable."
    )
    OldestQDate: Date = about("For `request`: when the longest-waiting job was submitted.")
    RequestCpus: Measure = about("For `request`: cores a job.")
    RequestMemory: Measure = about("For `request`: MiB a job.")
    RequestGPUs: Measure = about("For `request`: GPUs a job.")
    MaxWallTimeMins: Measure = about("For `request`: minutes of wall time a job.")
    DESIRED_Sites: Keywords = about("For `request`: where the jobs may run, sorted. Absent when they name no site.")
    HoldReasonCode: Integer = about("For `hold`: HTCondor's code.")
    ReasonClass: Keyword = about("For `hold`: the class of error, as on jobs; else `user`, `policy` or `other`.")
    HoldReason: Keyword = about("For `hold`: the reason of one of the jobs.")
    DagmansRunning: Count = about("Running DAGMans. In CRAB3, each is a task.")
    DagmansIdle: Count = about("Idle DAGMans.")
    DagmansHeld: Count = about("Held DAGMans.")
    DAG_NodesTotal: Count = about("For `dagman`: nodes in the DAGs.")
    DAG_NodesDone: Count = about("For `dagman`: nodes that succeeded.")
    DAG_NodesFailed: Count = about("For `dagman`: nodes that failed.")
    DAG_NodesQueued: Count = about("For `dagman`: nodes in the queue.")
    DAG_NodesReady: Count = about("For `dagman`: nodes ready but not yet submitted.")
    DAG_NodesUnready: Count = about("For `dagman`: nodes that wait for others.")
    RunningSeconds: Measure = weight("Running")
    IdleSeconds: Measure = weight("Idle")
    HeldSeconds: Measure = weight("Held")
    RunningCoresSeconds: Measure = weight("RunningCores")
    IdleCoresSeconds: Measure = weight("IdleCores")
    HeldCoresSeconds: Measure = weight("HeldCores")
    DagmansRunningSeconds: Measure = weight("DagmansRunning")
    DagmansIdleSeconds: Measure = weight("DagmansIdle")
    DagmansHeldSeconds: Measure = weight("DagmansHeld")


class Demand(Work, Snapshot):
    """Idle jobs by the sites where they may run. A job counts at each, so sites do not add up to the idle jobs.

    Jobs that name no site are under the site `(any)`, and under no other.

    Levels:
    - `site`: one row a site that has demand, running jobs or slots, zeros included.
    - `type`: one row a site and type.
    - `task`: by schedd, type, user, task, sub-task and set of desired sites. `Site` lists the whole set, so a filter
      or a split on `Site` gives that site's pressure, and a sum with neither counts each job once.
    """

    Site: OneOrMore = about("The site, or `(any)`. For `task`, every site that the jobs may run at.")
    Tier: OneOrMore = about("First part of each CMS site's name.")
    Pressure: Count = about("Idle jobs that may run at the site.")
    UniquePressure: Count = about("Idle jobs that may run only there.")
    PressureCores: Measure = about("Cores that the jobs in `Pressure` ask for.")
    UniquePressureCores: Measure = about("Cores that the jobs in `UniquePressure` ask for.")
    Running: Count = about("For `site` and `type`: jobs running at the site.")
    RunningCores: Measure = about("For `site` and `type`: their cores.")
    PressureSeconds: Measure = weight("Pressure")
    UniquePressureSeconds: Measure = weight("UniquePressure")
    PressureCoresSeconds: Measure = weight("PressureCores")
    UniquePressureCoresSeconds: Measure = weight("UniquePressureCores")
    RunningSeconds: Measure = weight("Running")
    RunningCoresSeconds: Measure = weight("RunningCores")
