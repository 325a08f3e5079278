"""Dashboards about the work in the queues."""

from collections.abc import Sequence
from dataclasses import replace

from archiver.core.times import DAY
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import bars, dashboard, half_table, highest, lines, stack, table, tile
from archiver.questions.measures import Is, Metric, count, measure, total
from archiver.questions.report.panel import Column, Panel, PanelSource

_PRODUCTION, _ANALYSIS = Is("Type", ("production",)), Is("Type", ("analysis",))
_PRESSURE = total("May run there", "Pressure"), total("May run only there", "UniquePressure")
_AT_A_SITE = v.QUEUE_GROUPS.only(Is("Site"))
NOT_MADE = total("Not made yet", "Unmaterialized")
_LATE = "Jobs of clusters with max_materialize or max_idle, which a schedd makes only a few at a time."
_TO_COME = table(
    "Why jobs are not made yet",
    PanelSource("queue", v.QUEUE_GROUPS.source, "unmaterialized"),
    [v.USER, v.TASK, Column("LimitedBy", "Limit")],
    NOT_MADE,
    highest("Limit's value", "LimitValue"),
    total("Clusters of unknown size", "ClustersOfUnknownSize"),
    help=_LATE,
)
_FRESHNESS = v.freshness(v.QUEUE_GROUPS, "Schedds")
_OF_JOB_LIMIT = v.red_from(95, highest("Of job limit (%)", "PercentOfJobLimit"))
_DUTY_CYCLE = v.red_from(0.95, highest("Duty cycle (0 to 1)", "RecentDaemonCoreDutyCycle"))


def _waiting(*scope: Is, source: str = "") -> tuple[Panel, ...]:
    return (
        tile("Idle jobs", v.REQUESTS.only(*scope, source=source), v.IDLE, width=v.FIFTH - 1),
        tile("Jobs not made yet", v.QUEUE_GROUPS.only(*scope, source=source), NOT_MADE, width=v.FIFTH, help=_LATE),
        tile("Held jobs", v.HOLDS.only(*scope, source=source), v.HELD, width=v.FIFTH - 1),
    )


def _summary(*scope: Is, source: str = "") -> tuple[Panel, ...]:
    """Return the panels that open a dashboard about some of the jobs in the queues."""
    groups = v.QUEUE_GROUPS.only(*scope, source=source)
    return (
        tile("Running jobs", groups, v.RUNNING, width=v.FIFTH),
        tile("Cores in use", groups, v.RUNNING_CORES, width=v.FIFTH),
        *_waiting(*scope, source=source),
        *_FRESHNESS,
        lines("Jobs in the queues", groups, v.RUNNING, v.IDLE, v.HELD, NOT_MADE, unit="Jobs"),
    )


def _pressure(rows: PanelSource) -> Panel:
    text = "A job counts at every site where it may run. Jobs that name no site are under (any)."
    return bars("Idle jobs by desired site", rows, v.SITE, *_PRESSURE, unit="Idle jobs", help=text)


def _queue_table(title: str, rows: PanelSource, *by: Column, first: Sequence[Metric] = ()) -> Panel:
    return table(title, rows, list(by), *first, v.RUNNING, v.RUNNING_CORES, v.IDLE, v.HELD, NOT_MADE, rank=v.QUEUED)


def _over_request(rows: PanelSource) -> Panel:
    return table(
        "Running jobs over their request",
        rows.only(Is("RunningOverRequest")),
        [v.USER, v.TASK],
        total("Over their request", "RunningOverRequest"),
        total("Over their memory", "RunningOverMemory"),
        total("Over their time", "RunningOverTime"),
        help="Their peak memory is above RequestMemory, or they have run for longer than MaxWallTimeMins.",
    )


def _peak_use(period: str, days: int) -> Panel:
    peak, title = highest("Most cores in use", "RunningCores"), f"Peak use in the last {period}"
    text = "Of the snapshots that are still kept. The Trends dashboard has older peaks." if days > 7 else ""
    return table(title, v.SITE_DEMAND, [v.SITE], peak, whole_range=True, window=days * DAY, width=v.THIRD, help=text)


def _outcomes(rows: PanelSource) -> Panel:
    return stack("Finished jobs by outcome", rows, v.FINISHED, by=v.OUTCOME)


OVERVIEW = dashboard(
    "overview",
    "Pool overview",
    "How much is running and waiting in the pool, for whom and where?",
    *_summary(),
    stack("Cores in use by type", v.QUEUE_GROUPS, v.RUNNING_CORES, by=v.TYPE),
    stack("Cores in use by site", _AT_A_SITE, v.RUNNING_CORES, by=v.SITE),
    _outcomes(v.JOBS),
    _queue_table("Users", v.QUEUE_GROUPS, v.USER),
    stack("Cores in use by pool", v.QUEUE_GROUPS, v.RUNNING_CORES, by=v.POOL),
    stack("Cores in use by project", v.QUEUE_GROUPS, v.RUNNING_CORES, by=v.PROJECT),
    controls=(v.TYPE, v.POOL),
)

_WMAGENT = "Needs production jobs: those of WMAgent, or with CMS_Type = Production."
_REQUEST, _PRIORITY = Column("Task", "Request"), highest("Priority", "JobPrio")
_PRODUCTION_GROUPS = v.QUEUE_GROUPS.only(_PRODUCTION, source=_WMAGENT)
PRODUCTION = dashboard(
    "production",
    "Production",
    "Which production requests are running or waiting, where, and at what priority?",
    *_summary(_PRODUCTION, source=_WMAGENT),
    stack("Cores in use by request", _PRODUCTION_GROUPS, v.RUNNING_CORES, by=_REQUEST),
    bars("Cores in use by site", _PRODUCTION_GROUPS.only(Is("Site")), v.SITE, v.RUNNING_CORES),
    _pressure(v.DEMAND.only(_PRODUCTION, source=_WMAGENT)),
    _queue_table("Requests", _PRODUCTION_GROUPS, _REQUEST, v.STEP, first=[_PRIORITY]),
    _over_request(_PRODUCTION_GROUPS),
    table(
        "Finished jobs by campaign",
        v.JOBS.only(_PRODUCTION, source=_WMAGENT),
        [v.CAMPAIGN],
        v.WHOLE_CORE_HOURS,
        v.FINISHED,
        v.FAILURES,
    ),
)

_CRAB = "Needs analysis jobs: those of CRAB3, or with CMS_Type = Analysis."
_ANALYSIS_GROUPS = v.QUEUE_GROUPS.only(_ANALYSIS, source=_CRAB)
_DAGMANS = [total(f"{state} DAGMans", f"Dagmans{state}") for state in ("Running", "Idle", "Held")]
ANALYSIS = dashboard(
    "analysis",
    "Analysis (CRAB3)",
    "Whose analysis tasks are running or waiting, and how are they ending?",
    *_summary(_ANALYSIS, source=_CRAB),
    stack("Cores in use by user", _ANALYSIS_GROUPS, v.RUNNING_CORES, by=v.USER),
    _pressure(v.DEMAND.only(_ANALYSIS, source=_CRAB)),
    _outcomes(v.JOBS.only(_ANALYSIS, source=_CRAB)),
    _queue_table("Tasks", _ANALYSIS_GROUPS, v.USER, v.TASK),
    table("DAGMans by user", v.DAGMANS.only(_ANALYSIS, source=_CRAB), [v.USER, v.SCHEDD], *_DAGMANS, rank=v.QUEUED),
    _over_request(_ANALYSIS_GROUPS),
)

_FAILED_RUNS_BY_MACHINE = table(
    "Failed runs by machine",
    v.FAILED_RUNS_ONLY,
    [v.HOST, v.CAUSE],
    v.FAILED_RUNS,
    size=5,
    help=v.RUNS_HELP,
)
TASK_DASHBOARD = dashboard(
    "task",
    "Task",
    "How far along is a task, and what do its jobs need?",
    *_summary(),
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
        *v.RUN_TIMES,
        highest("Peak memory (MiB)", "MemoryMB"),
        highest("Largest request (MiB)", "RequestedMemoryMB"),
    ),
    bars("Running jobs by site", _AT_A_SITE, v.SITE, v.RUNNING, unit="Jobs"),
    bars("Causes of failure", v.JOBS.only(v.FAILED), v.CAUSE, v.FINISHED),
    _TO_COME,
    _over_request(v.QUEUE_GROUPS),
    filter_hint="Filter by task to see one.",
)

_HOLDS = table("Why jobs are held", v.HOLDS, [v.USER, v.ERROR_CLASS, Column("HoldReason", "Example")], v.HELD)
USER_DASHBOARD = dashboard(
    "user",
    "User",
    "What does a user have in the queues, and how are their jobs ending?",
    *_summary(),
    _outcomes(v.JOBS),
    _queue_table("Tasks", v.QUEUE_GROUPS, v.USER, v.TASK),
    _FAILED_RUNS_BY_MACHINE,
    _HOLDS,
    _TO_COME,
    _over_request(v.QUEUE_GROUPS),
    filter_hint="Filter by user to see one.",
)

SITE_DASHBOARD = dashboard(
    "site",
    "Site",
    "What runs at a site, and why is it full or empty?",
    tile("Cores in use", v.QUEUE_GROUPS, v.RUNNING_CORES),
    tile("Idle cores", v.SLOTS, total("Idle cores", "IdleCores")),
    tile("Idle jobs that may run there", v.DEMAND, _PRESSURE[0]),
    tile("Idle jobs with no other site", v.DEMAND, _PRESSURE[1]),
    *_FRESHNESS,
    stack(
        "Production and analysis",
        _AT_A_SITE,
        total("Production", "RunningCores", _PRODUCTION),
        total("Analysis", "RunningCores", _ANALYSIS),
        total("Other", "RunningCores", Is("Type", ("production", "analysis"), negated=True)),
        unit="Cores in use",
    ),
    v.CORES_BY_STATE,
    lines("Pressure", v.DEMAND, *_PRESSURE, unit="Idle jobs"),
    bars("Cores in use by user", _AT_A_SITE, v.USER, v.RUNNING_CORES),
    table(
        "Work and demand by site",
        v.SITE_DEMAND,
        [v.SITE],
        v.RUNNING_CORES,
        v.RUNNING_JOBS,
        total("Idle jobs that may run there", "Pressure"),
        total("Idle jobs with no other site", "UniquePressure"),
        help="An empty site without pressure is not wanted; with pressure, it lacks pilots that fit.",
        size=200,
        rank=v.QUEUED,
    ),
    table("Finished jobs by site", v.JOBS, [v.SITE], v.FINISHED, v.WHOLE_CPU_EFFICIENCY, width=v.HALF),
    table(
        "Failed runs by site",
        v.RUNS,
        [v.SITE],
        v.FAILED_RUNS,
        v.RUN_COUNT,
        v.FAILURE_RATE,
        help=v.RUNS_HELP,
        width=v.HALF,
    ),
    _FAILED_RUNS_BY_MACHINE,
    table(
        "Sites by country and tier",
        v.SLOTS.only(Is("Tier"), source="Needs sites that are named like T2_US_MIT."),
        [v.COUNTRY, v.TIER, v.SITE],
        v.ALL_CORES,
        *(total(f"{state} cores", f"{state}Cores") for state in ("Claimed", "Idle", "Stranded", "Retiring")),
        help="In Kibana, filters on tier and country compare a site with its neighbours in every panel.",
        size=200,
    ),
    _peak_use("day", 1),
    _peak_use("week", 7),
    _peak_use("month", 30),
    controls=(v.TIER, v.COUNTRY),
    filter_hint="Filter by site to see one.",
)

IDLE_DASHBOARD = dashboard(
    "idle",
    "Why are my jobs idle?",
    "Are my jobs held, too large for the free slots, or waiting for busy sites?",
    *_waiting(),
    tile("Cores asked for", v.REQUESTS, total("Cores asked for", "IdleCores"), width=v.FIFTH),
    tile("Running jobs", v.QUEUE_GROUPS, v.RUNNING, width=v.FIFTH),
    *_FRESHNESS,
    stack("Idle jobs by user", v.REQUESTS, total("Idle jobs", "Idle"), by=v.USER),
    _pressure(v.DEMAND),
    table(
        "What idle jobs ask for",
        v.REQUESTS,
        [v.USER, v.TASK],
        highest("Most cores", "RequestCpus"),
        v.IDLE,
        highest("Most memory (MiB)", "RequestMemory"),
        highest("Longest run (min)", "MaxWallTimeMins"),
        measure("Waiting since", "min", "OldestQDate"),
        rank=v.IDLE,
    ),
    table(
        "Largest free slots",
        v.FREE_SLOTS,
        [v.SITE, Column("Cpus", "Cores"), Column("Memory", "Memory (MiB)")],
        total("Slots", "Pilots"),
        highest("Time left (min)", "WallTimeMins"),
        help="A job can start now only where one of these is as large as its request.",
        rank=highest("Most cores", "Cpus"),
        is_context=True,
        width=v.HALF,
    ),
    table(
        "Schedds and their limits",
        v.SCHEDDS,
        [v.SCHEDD],
        _OF_JOB_LIMIT,
        highest("Job limit", "MaxJobsRunning"),
        is_context=True,
        width=v.HALF,
    ),
    _HOLDS,
    _TO_COME,
    filter_hint="Filter by user or task.",
)

_SILENT = replace(v.SCHEDDS.only(Is("Answered", (False,))), has_zero_rows=False)
SCHEDDS_DASHBOARD = dashboard(
    "schedds",
    "Schedds",
    "Is any schedd overloaded, at a limit or silent, and what are its shadows complaining of?",
    tile("Fullest schedd (% of its job limit)", v.SCHEDDS, _OF_JOB_LIMIT, width=v.THIRD),
    tile("Busiest schedd (duty cycle)", v.SCHEDDS, _DUTY_CYCLE, width=v.THIRD),
    tile("Silent schedds", _SILENT, v.red_from(1, count("Schedds")), width=v.THIRD),
    *_FRESHNESS,
    table(
        "Schedds now",
        v.SCHEDDS,
        [v.SCHEDD],
        *(highest(state, f"Total{state}Jobs") for state in ("Running", "Idle", "Held")),
        highest("Shadows", "ShadowsRunning"),
        _OF_JOB_LIMIT,
        highest("Scheduler jobs", "TotalSchedulerJobsRunning"),
        highest("DAGMan limit", "MaxDagmansRunning"),
        _DUTY_CYCLE,
        help="A schedd that did not answer has no figures.",
        size=200,
    ),
    stack("Running jobs by schedd", v.QUEUES, v.RUNNING_JOBS, by=v.SCHEDD),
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
    half_table(
        "Shadow errors by site",
        v.EVENTS,
        [v.SITE, v.ERROR_CLASS, Column("EventSource", "Seen in")],
        count("Errors"),
        help="Where a shadow log is followed, one hold can be seen twice.",
    ),
    table(
        "Schedds that did not answer",
        _SILENT,
        [v.SCHEDD, Column("Error", "Why")],
        count("Snapshots missed"),
        whole_range=True,
        width=v.HALF,
    ),
    controls=(v.POOL,),
)
