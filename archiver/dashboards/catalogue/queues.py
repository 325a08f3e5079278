"""Dashboards about the work in the queues."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import bars, dashboard, half_table, highest, lines, stack, table, tile
from archiver.questions.measures import Is, Metric, count, measure, total
from archiver.questions.report.panel import Column, Panel, PanelSource
from archiver.questions.why.reasons import NEAR_LIMIT, SATURATED
from archiver.records.snapshots.model import ANY_SITE
from archiver.records.snapshots.rows import ROW_LIMIT

_PRODUCTION, _ANALYSIS = Is("Type", ("production",)), Is("Type", ("analysis",))
_PRESSURE = total("May run there", "Pressure"), total("May run only there", "UniquePressure")
_AT_A_SITE = v.QUEUE_GROUPS.only(Is("Site"))
NOT_MADE = total("Not made yet", "Unmaterialized")
_JOBS_IN_THE_QUEUES = lines("Jobs in the queues", v.QUEUE_GROUPS, v.RUNNING, v.IDLE, v.HELD, NOT_MADE, unit="Jobs")
_OF_JOB_LIMIT = v.red_from(100 * NEAR_LIMIT, highest("Of job limit (%)", "PercentOfJobLimit"))
_DUTY_CYCLE = v.red_from(SATURATED, highest("Duty cycle", "RecentDaemonCoreDutyCycle"))
_SILENT = v.red_from(1, total("Silent", "Silent"))
_LOAD = v.red_from(100 * min(SATURATED, NEAR_LIMIT), highest("Load (%)", "PercentLoad"))
_LOAD_HELP = "Load is the higher of a schedd's duty cycle and its share of its job limit. A silent one has no figures."


def _states(*scope: Is, source: str = "", width: int = v.QUARTER) -> tuple[Panel, ...]:
    return (
        tile("Running jobs", v.QUEUE_GROUPS.only(*scope, source=source), v.RUNNING, width=width),
        tile("Idle jobs", v.REQUESTS.only(*scope, source=source), v.IDLE, width=width),
        tile("Held jobs", v.HOLDS.only(*scope, source=source), v.HELD, width=width),
    )


def _pressure(rows: PanelSource) -> Panel:
    text = "A job counts at every site where it may run. Jobs that name no site are under (any)."
    return bars("Idle jobs by desired site", rows, v.SITE, *_PRESSURE, unit="Idle jobs", help=text)


def _queue_table(title: str, rows: PanelSource, *by: Column, first: Sequence[Metric] = ()) -> Panel:
    return table(title, rows, list(by), *first, v.RUNNING, v.RUNNING_CORES, v.IDLE, v.HELD, NOT_MADE, rank=v.QUEUED)


def _schedd_table(title: str, *values: Metric, **options: Any) -> Panel:
    """Return a table of the schedds, with the silent ones first and then the fullest."""
    jobs = highest("Running", "TotalRunningJobs"), highest("Job limit", "MaxJobsRunning")
    rank = highest("Trouble", "Urgency")
    return table(title, v.SCHEDDS, [v.SCHEDD], _SILENT, _LOAD, *jobs, *values, rank=rank, help=_LOAD_HELP, **options)


def _requirements(rows: PanelSource, by: Column) -> Panel:
    return table(
        "What running jobs ask for",
        rows.only(Is("RequestCpus"), Is("RequestMemory")),
        [by, Column("RequestCpus", "Cores"), Column("RequestMemory", "Memory (MiB)")],
        v.RUNNING,
        v.RUNNING_CORES,
        total("GPUs in use", "RunningGpus"),
        highest("Most time asked for (min)", "MaxWallTimeMins"),
        help=f"A schedd with over {ROW_LIMIT:,} groups of jobs lists only the largest here.",
    )


def _outcomes(rows: PanelSource) -> Panel:
    return stack("Finished jobs by outcome", rows, v.FINISHED, by=v.OUTCOME)


_KIND = Column("Kind", "Kind")
OVERVIEW = dashboard(
    "overview",
    "Pool overview",
    "How much is running and waiting in the pool, for whom and where?",
    replace(v.CORES_CLAIMED, rows=v.POOL_SLOTS),  # these rows have the pool, which is a control here
    *_states(),
    _JOBS_IN_THE_QUEUES,
    stack("Cores in use by site", _AT_A_SITE, v.RUNNING_CORES, by=v.SITE),
    _queue_table("Users", v.QUEUE_GROUPS, v.USER),
    stack("Cores in use by type", v.QUEUE_GROUPS, v.RUNNING_CORES, by=v.TYPE),
    _outcomes(v.JOBS),  # all that an archive without snapshots can show here
    stack("Problems by kind", v.PROBLEM_ROWS, total("Problems", "Problems"), by=_KIND),
    table(
        "Problems in this time range",
        v.PROBLEM_ROWS.only(Is("Endpoint", negated=True)),  # every visitor sees this, and a server may name its user
        [Column("Subject", "Subject"), _KIND],
        measure("Since", "min", "Since"),
        highest("Last seen", "LastSeen"),
        highest("Most jobs", "Jobs"),
        rank=highest("Last seen", "LastSeen"),
        help="Problems of transfer endpoints are only in the chart.",
        width=v.HALF,
        whole_range=True,
    ),
    controls=(v.POOL,),
    saved_first=v.problems_now(is_context=True),
)

_WMAGENT = "Needs production jobs: those of WMAgent, or with CMS_Type = Production."
_REQUEST, _PRIORITY = Column("Task", "Request"), highest("Priority", "JobPrio")
_PRODUCTION_GROUPS = v.QUEUE_GROUPS.only(_PRODUCTION, source=_WMAGENT)
PRODUCTION = dashboard(
    "production",
    "Production",
    "Which production requests are running or waiting, where, and at what priority?",
    tile("Cores in use", _PRODUCTION_GROUPS, v.RUNNING_CORES),
    *_states(_PRODUCTION, source=_WMAGENT),
    _queue_table("Requests", _PRODUCTION_GROUPS, _REQUEST, v.STEP, first=[_PRIORITY]),
    bars("Cores in use by site", _PRODUCTION_GROUPS.only(Is("Site")), v.SITE, v.RUNNING_CORES),
    _pressure(v.DEMAND.only(_PRODUCTION, source=_WMAGENT)),
    _requirements(_PRODUCTION_GROUPS, _REQUEST),
    stack("Cores in use by request", _PRODUCTION_GROUPS, v.RUNNING_CORES, by=_REQUEST),
    half_table(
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
    tile("Cores in use", _ANALYSIS_GROUPS, v.RUNNING_CORES),
    *_states(_ANALYSIS, source=_CRAB),
    stack("Cores in use by user", _ANALYSIS_GROUPS, v.RUNNING_CORES, by=v.USER),
    _outcomes(v.JOBS.only(_ANALYSIS, source=_CRAB)),
    _queue_table("Tasks", _ANALYSIS_GROUPS, v.USER, v.TASK),
    _pressure(v.DEMAND.only(_ANALYSIS, source=_CRAB)),
    half_table(
        "DAGMans by user", v.DAGMANS.only(_ANALYSIS, source=_CRAB), [v.USER, v.SCHEDD], *_DAGMANS, rank=v.QUEUED
    ),
)

TASK_DASHBOARD = dashboard(
    "task",
    "Task",
    "How far along is a task, and what do its jobs need?",
    *_states(width=v.THIRD),
    _queue_table("Subtasks", v.QUEUE_GROUPS, v.TASK, v.STEP),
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
    _JOBS_IN_THE_QUEUES,
    _outcomes(v.JOBS),
    _requirements(v.QUEUE_GROUPS, v.TASK),
    table(
        "Run time and memory of finished jobs",
        v.JOBS,
        [v.TASK, v.STEP],
        v.FINISHED,
        *v.RUN_TIMES,
        highest("Peak memory (MiB)", "MemoryMB"),
        highest("Largest request (MiB)", "RequestedMemoryMB"),
    ),
    bars("Running jobs by site", _AT_A_SITE, v.SITE, v.RUNNING, unit="Jobs"),
    bars("Causes of failure", v.JOBS.in_trouble(v.FAILED), v.CAUSE, v.FINISHED),
    filter_hint="Filter by task to see one.",
)

_HOLDS = table("Why jobs are held", v.HOLDS, [v.USER, v.ERROR_CLASS, Column("HoldReason", "Example")], v.HELD)
_FAILED_RUNS_BY_MACHINE = table(
    "Failed runs by machine", v.FAILED_RUNS_ONLY, [v.HOST, v.CAUSE], v.FAILED_RUNS, size=5, help=v.RUNS_HELP
)
USER_DASHBOARD = dashboard(
    "user",
    "User",
    "What does a user have in the queues, and how are their jobs ending?",
    *_states(width=v.THIRD),
    _JOBS_IN_THE_QUEUES,
    _outcomes(v.JOBS),
    _queue_table("Tasks", v.QUEUE_GROUPS, v.USER, v.TASK),
    _HOLDS,
    table(
        "Running jobs over their request",
        v.QUEUE_GROUPS.in_trouble(Is("RunningOverRequest")),
        [v.USER, v.TASK],
        total("Over their request", "RunningOverRequest"),
        total("Over their memory", "RunningOverMemory"),
        total("Over their time", "RunningOverTime"),
        help="Their peak memory is above RequestMemory, or they have run for longer than MaxWallTimeMins.",
    ),
    _FAILED_RUNS_BY_MACHINE,
    filter_hint="Filter by user to see one.",
)

SITE_DASHBOARD = dashboard(
    "site",
    "Site",
    "What runs at a site, and why is it full or empty?",
    tile("Production now", v.SITE_DEMAND, total("Production cores", "ProductionCores"), of=v.RUNNING_CORES),
    tile("Analysis now", v.SITE_DEMAND, total("Analysis cores", "AnalysisCores"), of=v.RUNNING_CORES),
    v.CORES_CLAIMED,
    tile("Idle jobs that may run there", v.DEMAND, _PRESSURE[0]),
    table(
        "Cores in use over the time range",
        # An earlier release's rows lack the types, and would count in only one of the means.
        v.SITE_DEMAND.only(Is("Site", (ANY_SITE,), negated=True), Is("ProductionCores")),
        [v.SITE],
        measure("Production, mean", "avg", "ProductionCores"),
        measure("Analysis, mean", "avg", "AnalysisCores"),
        measure("All, mean", "avg", "RunningCores"),
        highest("All, peak", "RunningCores"),
        rank=highest("All, peak", "RunningCores"),
        help="Of the snapshots that list the site, as far back as they are kept.",
        whole_range=True,
        size=200,
    ),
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
        help="If jobs wait for a site that runs nothing, the site lacks slots that fit them.",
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
    controls=(v.TIER, v.COUNTRY),
    saved_first=v.problems_now(Is("Site")),
    filter_hint="Filter by site to see one.",
)

_TO_COME = PanelSource(
    "queue", v.QUEUE_GROUPS.source, "unmaterialized", ("user", "task", "subtask", "schedd", "project", "group")
).in_trouble()
_LATE = "Jobs of clusters with max_materialize or max_idle, which a schedd makes only a few at a time."
IDLE_DASHBOARD = dashboard(
    "idle",
    "Why are my jobs idle?",
    "Are my jobs held, too large for the free slots, or waiting for busy sites?",
    *_states(width=v.THIRD)[1:],
    tile("Jobs not made yet", _TO_COME, NOT_MADE, help=_LATE, width=v.THIRD),
    _HOLDS,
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
    _pressure(v.DEMAND),
    table(
        "Why jobs are not made yet",
        _TO_COME,
        [v.USER, v.TASK, Column("LimitedBy", "Limit")],
        NOT_MADE,
        highest("Limit's value", "LimitValue"),
        total("Clusters of unknown size", "ClustersOfUnknownSize"),
    ),
    _schedd_table("Schedds and their limits", is_context=True),
    filter_hint="Filter by user or task.",
)

_UNANSWERED = replace(v.SCHEDDS.in_trouble(Is("Answered", (True,), negated=True)), has_zero_rows=False)
SCHEDDS_DASHBOARD = dashboard(
    "schedds",
    "Schedds",
    "Is any schedd overloaded, at a limit or silent, and what are its shadows complaining of?",
    tile("Silent schedds", _UNANSWERED, v.red_from(1, count("Schedds")), width=v.THIRD),
    tile("Fullest schedd (% of its job limit)", v.SCHEDDS, _OF_JOB_LIMIT, width=v.THIRD),
    tile("Busiest schedd (duty cycle)", v.SCHEDDS, _DUTY_CYCLE, width=v.THIRD),
    _schedd_table(
        "Schedds now",
        _DUTY_CYCLE,
        *(highest(state, f"Total{state}Jobs") for state in ("Idle", "Held")),
        highest("Scheduler jobs", "TotalSchedulerJobsRunning"),
        highest("DAGMan limit", "MaxDagmansRunning"),
        size=200,
    ),
    stack("Running jobs by schedd", v.QUEUES, v.RUNNING_JOBS, by=v.SCHEDD),
    lines(
        "Duty cycle",
        v.SCHEDDS,
        measure("Time busy (0 to 1)", "avg", "RecentDaemonCoreDutyCycle"),
        by=v.SCHEDD,
        help="Near 1 the schedd is saturated.",
    ),
    lines(
        "Job rates",
        v.SCHEDDS,
        total("Submitted", "SubmitsPerMinute"),
        total("Started", "StartsPerMinute"),
        total("Exited", "ExitsPerMinute"),
        unit="Jobs a minute",
        help="Each point is a mean over the schedd's window of recent statistics, by default 20 minutes.",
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
    half_table(
        "Shadow errors by site",
        v.EVENTS,
        [v.SITE, v.ERROR_CLASS, Column("EventSource", "Seen in")],
        count("Errors"),
        help="Where a shadow log is followed, one hold can be seen twice.",
    ),
    table(
        "Schedds that did not answer",
        _UNANSWERED,
        [v.SCHEDD, Column("Error", "Why")],
        count("Snapshots missed"),
        whole_range=True,
        width=v.HALF,
    ),
    saved_first=v.problems_now(Is("ScheddName")),
)
