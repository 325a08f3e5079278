"""Dashboards about the work in the queues."""

from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import bars, count, lines, measure, percentile, stack, table, tile, total
from archiver.dashboards.model import Dashboard, Is, Key, Panel, Rows

_PRODUCTION, _ANALYSIS = Is("Type", ("production",)), Is("Type", ("analysis",))
_PRESSURE = total("May run there", "Pressure"), total("May run only there", "UniquePressure")


def _tiles(*scope: Is, source: str = "") -> tuple[Panel, ...]:
    return (
        tile("Running jobs", v.GROUPS.only(*scope, source=source), v.RUNNING),
        tile("Cores in use", v.GROUPS.only(*scope, source=source), v.RUNNING_CORES),
        tile("Idle jobs", v.REQUESTS.only(*scope, source=source), v.IDLE),
        tile("Held jobs", v.HOLDS.only(*scope, source=source), v.HELD),
    )


def _jobs_over_time(rows: Rows) -> Panel:
    return lines("Jobs in the queues", rows, v.RUNNING, v.IDLE, v.HELD, unit="Jobs")


def _pressure(rows: Rows) -> Panel:
    text = "A job counts at every site where it may run. Jobs that name no site are under (any)."
    return bars("Idle jobs by desired site", rows, v.SITE, *_PRESSURE, unit="Idle jobs", help=text)


def _queue_table(title: str, rows: Rows, *by: Key) -> Panel:
    return table(title, rows, list(by), v.RUNNING, v.RUNNING_CORES, v.IDLE, v.HELD)


def _outcomes(rows: Rows) -> Panel:
    return stack("Finished jobs by outcome", rows, v.FINISHED, by=v.OUTCOME)


OVERVIEW = Dashboard(
    "overview",
    "Pool overview",
    "How much is running and waiting in the pool, for whom and where?",
    (
        *_tiles(),
        _jobs_over_time(v.GROUPS),
        stack("Cores in use by type", v.GROUPS, v.RUNNING_CORES, by=v.TYPE),
        stack("Cores in use by site", v.GROUPS.only(Is("Site")), v.RUNNING_CORES, by=v.SITE),
        _outcomes(v.JOBS),
        _queue_table("Users", v.GROUPS, v.USER),
    ),
)

_WMAGENT = "Needs production jobs: those of WMAgent, or with CMS_Type = Production."
_PRODUCTION_GROUPS = v.GROUPS.only(_PRODUCTION, source=_WMAGENT)
PRODUCTION = Dashboard(
    "production",
    "Production",
    "Which production requests are running or waiting, where, and at what priority?",
    (
        *_tiles(_PRODUCTION, source=_WMAGENT),
        _jobs_over_time(_PRODUCTION_GROUPS),
        stack("Cores in use by request", _PRODUCTION_GROUPS, v.RUNNING_CORES, by=Key("Task", "Request")),
        bars("Cores in use by site", _PRODUCTION_GROUPS.only(Is("Site")), v.SITE, v.RUNNING_CORES),
        _pressure(v.DEMAND.only(_PRODUCTION, source=_WMAGENT)),
        _queue_table("Requests", _PRODUCTION_GROUPS, Key("Task", "Request"), v.STEP, Key("JobPrio", "Priority")),
    ),
)

_CRAB = "Needs analysis jobs: those of CRAB3, or with CMS_Type = Analysis."
_ANALYSIS_GROUPS = v.GROUPS.only(_ANALYSIS, source=_CRAB)
_DAGMANS = total("Running", "DagmansRunning"), total("Idle", "DagmansIdle"), total("Held", "DagmansHeld")
ANALYSIS = Dashboard(
    "analysis",
    "Analysis (CRAB3)",
    "Whose analysis tasks are running or waiting, and how are they ending?",
    (
        *_tiles(_ANALYSIS, source=_CRAB),
        _jobs_over_time(_ANALYSIS_GROUPS),
        stack("Cores in use by user", _ANALYSIS_GROUPS, v.RUNNING_CORES, by=v.USER),
        _pressure(v.DEMAND.only(_ANALYSIS, source=_CRAB)),
        _outcomes(v.JOBS.only(_ANALYSIS, source=_CRAB)),
        _queue_table("Tasks", _ANALYSIS_GROUPS, v.USER, v.TASK),
        table("DAGMans by user", v.DAGMANS.only(_ANALYSIS, source=_CRAB), [v.USER, v.SCHEDD], *_DAGMANS),
    ),
)

TASK = Dashboard(
    "task",
    "Task",
    "How far along is a task, and what do its jobs need? Filter by task to see one.",
    (
        *_tiles(),
        _jobs_over_time(v.GROUPS),
        _outcomes(v.JOBS),
        table(
            "Progress of DAGs",
            v.DAGMANS,
            [v.TASK],
            total("Nodes", "DAG_NodesTotal"),
            total("Done", "DAG_NodesDone"),
            total("Failed", "DAG_NodesFailed"),
            total("In the queue", "DAG_NodesQueued"),
            total("Ready to submit", "DAG_NodesReady"),
            total("Waiting for others", "DAG_NodesUnready"),
        ),
        table(
            "Run time and memory of finished jobs",
            v.JOBS,
            [v.TASK],
            v.FINISHED,
            percentile("Median run (h)", "CommittedWallClockHr", 50),
            percentile("95% run within (h)", "CommittedWallClockHr", 95),
            measure("Peak memory (MiB)", "max", "MemoryMB"),
            measure("Largest request (MiB)", "max", "RequestMemory"),
        ),
        bars("Running jobs by site", v.GROUPS.only(Is("Site")), v.SITE, v.RUNNING, unit="Jobs"),
        bars("Causes of failure", v.JOBS.only(v.FAILED), v.CAUSE, v.FINISHED),
    ),
)

_AT_A_SITE = v.GROUPS.only(Is("Site"))
CORES_BY_STATE = stack(
    "Cores by state",
    v.SLOTS,
    total("Claimed", "ClaimedCores"),
    total("Idle", "IdleCores"),
    total("Retiring", "RetiringCores"),
    total("Unavailable", "UnavailableCores"),
    unit="Cores",
)
SITE = Dashboard(
    "site",
    "Site",
    "What runs at a site, and why is it full or empty? Filter by site to see one.",
    (
        tile("Cores in use", v.GROUPS, v.RUNNING_CORES),
        tile("Idle cores", v.SLOTS, total("Idle cores", "IdleCores")),
        tile("Idle jobs that may run there", v.DEMAND, _PRESSURE[0]),
        tile("Idle jobs with no other site", v.DEMAND, _PRESSURE[1]),
        stack(
            "Production and analysis",
            _AT_A_SITE,
            total("Production", "RunningCores", _PRODUCTION),
            total("Analysis", "RunningCores", _ANALYSIS),
            total("Other", "RunningCores", Is("Type", ("production", "analysis"), negated=True)),
            unit="Cores in use",
        ),
        CORES_BY_STATE,
        lines("Pressure", v.DEMAND, *_PRESSURE, unit="Idle jobs"),
        bars("Cores in use by user", _AT_A_SITE, v.USER, v.RUNNING_CORES),
        table(
            "Work and demand by site",
            v.SITE_DEMAND,
            [v.SITE],
            v.RUNNING_CORES,
            total("Running jobs", "Running"),
            total("Idle jobs that may run there", "Pressure"),
            total("Idle jobs with no other site", "UniquePressure"),
            help="An empty site without pressure is not wanted; with pressure, it lacks pilots that fit.",
            size=200,
        ),
        table("Finished jobs by site", v.JOBS, [v.SITE], v.FINISHED, v.CORE_HOURS, v.FAILURE_RATE, v.CPU_EFFICIENCY),
    ),
)

IDLE = Dashboard(
    "idle",
    "Why are my jobs idle?",
    "Are my jobs held, too large for the free slots, or waiting for busy sites? Filter by user or task.",
    (
        tile("Idle jobs", v.REQUESTS, v.IDLE),
        tile("Cores asked for", v.REQUESTS, total("Cores asked for", "IdleCores")),
        tile("Held jobs", v.HOLDS, v.HELD),
        tile("Running jobs", v.GROUPS, v.RUNNING),
        stack("Idle jobs by user", v.REQUESTS, total("Idle jobs", "Idle"), by=v.USER),
        _pressure(v.DEMAND),
        table(
            "What idle jobs ask for",
            v.REQUESTS,
            [v.USER, v.TASK, Key("RequestCpus", "Cores")],
            v.IDLE,
            measure("Most memory (MiB)", "max", "RequestMemory"),
            measure("Longest run (min)", "max", "MaxWallTimeMins"),
            measure("Waiting since", "min", "OldestQDate"),
        ),
        table(
            "Largest free slots",
            v.FREE_SLOTS,
            [v.SITE, Key("Cpus", "Cores"), Key("Memory", "Memory (MiB)")],
            total("Slots", "Pilots"),
            measure("Time left (min)", "max", "WallTimeMins"),
            help="A job can start now only where one of these is as large as its request.",
            is_context=True,
            width=v.FULL // 2,
        ),
        table(
            "Schedds and their limits",
            v.SCHEDDS,
            [v.SCHEDD],
            measure("Of job limit (%)", "max", "PercentOfJobLimit"),
            measure("Job limit", "max", "MaxJobsRunning"),
            is_context=True,
            width=v.FULL // 2,
        ),
        table("Why jobs are held", v.HOLDS, [v.USER, v.ERROR_CLASS, Key("HoldReason", "Example")], v.HELD),
    ),
)

SCHEDDS = Dashboard(
    "schedds",
    "Schedds",
    "Is any schedd overloaded, at a limit or silent, and what are its shadows complaining of?",
    (
        table(
            "Schedds now",
            v.SCHEDDS,
            [v.SCHEDD],
            measure("Running", "max", "TotalRunningJobs"),
            measure("Idle", "max", "TotalIdleJobs"),
            measure("Held", "max", "TotalHeldJobs"),
            measure("Shadows", "max", "ShadowsRunning"),
            measure("Of job limit (%)", "max", "PercentOfJobLimit"),
            measure("DAGMans", "max", "TotalSchedulerJobsRunning"),
            measure("DAGMan limit", "max", "MaxDagmansRunning"),
            measure("Duty cycle (0 to 1)", "max", "RecentDaemonCoreDutyCycle"),
            help="A schedd that did not answer has no figures.",
            size=200,
        ),
        stack("Running jobs by schedd", v.QUEUES, total("Running jobs", "Running"), by=v.SCHEDD),
        lines(
            "Duty cycle",
            v.SCHEDDS,
            measure("Time busy (%)", "avg", "RecentDaemonCoreDutyCycle", 100),
            by=v.SCHEDD,
            help="Near 100% the schedd is saturated.",
        ),
        lines(
            "Job rates",
            v.SCHEDDS,
            total("Submitted", "SubmitsPerMinute"),
            total("Started", "StartsPerMinute"),
            total("Exited", "ExitsPerMinute"),
            unit="Jobs a minute",
        ),
        lines(
            "Transfer queues",
            v.SCHEDDS,
            total("Sending input", "TransferQueueNumUploading"),
            total("Waiting to send", "TransferQueueNumWaitingToUpload"),
            total("Fetching output", "TransferQueueNumDownloading"),
            total("Waiting to fetch", "TransferQueueNumWaitingToDownload"),
            unit="Jobs",
        ),
        stack("Running DAGMans by schedd", v.QUEUES, total("DAGMans", "DagmansRunning"), by=v.SCHEDD),
        stack("Shadow errors by class", v.EVENTS, count("Errors"), by=v.ERROR_CLASS),
        table(
            "Shadow errors by site",
            v.EVENTS,
            [v.SITE, v.ERROR_CLASS, Key("EventSource", "Seen in")],
            count("Errors"),
            help="Where a shadow log is followed, one hold can be seen twice.",
            width=v.FULL // 2,
            size=12,
        ),
        table(
            "Schedds that did not answer",
            v.SCHEDDS.only(Is("Answered", (False,))),
            [v.SCHEDD, Key("Error", "Why")],
            count("Snapshots missed"),
            whole_range=True,
            width=v.FULL // 2,
        ),
    ),
)
