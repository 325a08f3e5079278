"""Dashboards about the work in the queues."""

from collections.abc import Sequence
from dataclasses import replace

from archiver.core.times import DAY
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import bars, lines, stack, table, tile
from archiver.questions.measures import Is, Metric, count, measure, percentile, total
from archiver.questions.report.panel import Column, Dashboard, Panel, PanelSource

_PRODUCTION, _ANALYSIS = Is("Type", ("production",)), Is("Type", ("analysis",))
_PRESSURE = total("May run there", "Pressure"), total("May run only there", "UniquePressure")
_FRESHNESS = v.freshness(v.QUEUE_GROUPS, "Schedds")
_OF_JOB_LIMIT = v.red_from(95, measure("Of job limit (%)", "max", "PercentOfJobLimit"))
_DUTY_CYCLE = v.red_from(0.95, measure("Duty cycle (0 to 1)", "max", "RecentDaemonCoreDutyCycle"))


def _tiles(*scope: Is, source: str = "") -> tuple[Panel, ...]:
    return (
        tile("Running jobs", v.QUEUE_GROUPS.only(*scope, source=source), v.RUNNING),
        tile("Cores in use", v.QUEUE_GROUPS.only(*scope, source=source), v.RUNNING_CORES),
        tile("Idle jobs", v.REQUESTS.only(*scope, source=source), v.IDLE),
        tile("Held jobs", v.HOLDS.only(*scope, source=source), v.HELD),
        *_FRESHNESS,
    )


def _jobs_over_time(rows: PanelSource) -> Panel:
    return lines("Jobs in the queues", rows, v.RUNNING, v.IDLE, v.HELD, unit="Jobs")


def _pressure(rows: PanelSource) -> Panel:
    text = "A job counts at every site where it may run. Jobs that name no site are under (any)."
    return bars("Idle jobs by desired site", rows, v.SITE, *_PRESSURE, unit="Idle jobs", help=text)


def _queue_table(title: str, rows: PanelSource, *by: Column, first: Sequence[Metric] = ()) -> Panel:
    return table(title, rows, list(by), *first, v.RUNNING, v.RUNNING_CORES, v.IDLE, v.HELD, rank=v.QUEUED)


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
    peak, title = measure("Most cores in use", "max", "RunningCores"), f"Peak use in the last {period}"
    text = "Of the snapshots that are still kept. The Trends dashboard has older peaks." if days > 7 else ""
    return table(title, v.SITE_DEMAND, [v.SITE], peak, whole_range=True, window=days * DAY, width=v.THIRD, help=text)


def _outcomes(rows: PanelSource) -> Panel:
    return stack("Finished jobs by outcome", rows, v.FINISHED, by=v.OUTCOME)


OVERVIEW = Dashboard(
    "overview",
    "Pool overview",
    "How much is running and waiting in the pool, for whom and where?",
    (
        *_tiles(),
        _jobs_over_time(v.QUEUE_GROUPS),
        stack("Cores in use by type", v.QUEUE_GROUPS, v.RUNNING_CORES, by=v.TYPE),
        stack("Cores in use by site", v.QUEUE_GROUPS.only(Is("Site")), v.RUNNING_CORES, by=v.SITE),
        _outcomes(v.JOBS),
        _queue_table("Users", v.QUEUE_GROUPS, v.USER),
        stack("Cores in use by pool", v.QUEUE_GROUPS, v.RUNNING_CORES, by=v.POOL),
        stack("Cores in use by project", v.QUEUE_GROUPS, v.RUNNING_CORES, by=v.PROJECT),
    ),
    controls=(v.TYPE, v.POOL),
)

_WMAGENT = "Needs production jobs: those of WMAgent, or with CMS_Type = Production."
_PRODUCTION_GROUPS = v.QUEUE_GROUPS.only(_PRODUCTION, source=_WMAGENT)
PRODUCTION = Dashboard(
    "production",
    "Production",
    "Which production requests are running or waiting, where, and at what priority?",
    (
        *_tiles(_PRODUCTION, source=_WMAGENT),
        _jobs_over_time(_PRODUCTION_GROUPS),
        stack("Cores in use by request", _PRODUCTION_GROUPS, v.RUNNING_CORES, by=Column("Task", "Request")),
        bars("Cores in use by site", _PRODUCTION_GROUPS.only(Is("Site")), v.SITE, v.RUNNING_CORES),
        _pressure(v.DEMAND.only(_PRODUCTION, source=_WMAGENT)),
        _queue_table(
            "Requests",
            _PRODUCTION_GROUPS,
            Column("Task", "Request"),
            v.STEP,
            first=[measure("Priority", "max", "JobPrio")],
        ),
        _over_request(_PRODUCTION_GROUPS),
        table(
            "Finished jobs by campaign",
            v.JOBS.only(_PRODUCTION, source=_WMAGENT),
            [v.CAMPAIGN],
            v.CORE_HOURS,
            v.FINISHED,
            v.FAILURES,
        ),
    ),
)

_CRAB = "Needs analysis jobs: those of CRAB3, or with CMS_Type = Analysis."
_ANALYSIS_GROUPS = v.QUEUE_GROUPS.only(_ANALYSIS, source=_CRAB)
_DAGMANS = [total(f"{state} DAGMans", f"Dagmans{state}") for state in ("Running", "Idle", "Held")]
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
        table("DAGMans by user", v.DAGMANS.only(_ANALYSIS, source=_CRAB), [v.USER, v.SCHEDD], *_DAGMANS, rank=v.QUEUED),
        _over_request(_ANALYSIS_GROUPS),
    ),
)

TASK_DASHBOARD = Dashboard(
    "task",
    "Task",
    "How far along is a task, and what do its jobs need?",
    (
        *_tiles(),
        _jobs_over_time(v.QUEUE_GROUPS),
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
            percentile("Median run (h)", "WallClockHr", 50),
            percentile("95% run within (h)", "WallClockHr", 95),
            measure("Peak memory (MiB)", "max", "MemoryMB"),
            measure("Largest request (MiB)", "max", "RequestedMemoryMB"),
        ),
        bars("Running jobs by site", v.QUEUE_GROUPS.only(Is("Site")), v.SITE, v.RUNNING, unit="Jobs"),
        bars("Causes of failure", v.JOBS.only(v.FAILED), v.CAUSE, v.FINISHED),
        _over_request(v.QUEUE_GROUPS),
    ),
    filter_hint="Filter by task to see one.",
)

_HOLDS = table("Why jobs are held", v.HOLDS, [v.USER, v.ERROR_CLASS, Column("HoldReason", "Example")], v.HELD)
USER_DASHBOARD = Dashboard(
    "user",
    "User",
    "What does a user have in the queues, and how are their jobs ending?",
    (
        *_tiles(),
        _jobs_over_time(v.QUEUE_GROUPS),
        _outcomes(v.JOBS),
        _queue_table("Tasks", v.QUEUE_GROUPS, v.USER, v.TASK),
        _HOLDS,
        _over_request(v.QUEUE_GROUPS),
    ),
    filter_hint="Filter by user to see one.",
)

_AT_A_SITE = v.QUEUE_GROUPS.only(Is("Site"))
CORES_BY_STATE = stack(
    "Cores by state",
    v.SLOTS,
    total("Claimed", "ClaimedCores"),
    total("Idle", "IdleCores"),
    total("Retiring", "RetiringCores"),
    total("Unavailable", "UnavailableCores"),
    unit="Cores",
)
SITE_DASHBOARD = Dashboard(
    "site",
    "Site",
    "What runs at a site, and why is it full or empty?",
    (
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
            rank=v.QUEUED,
        ),
        table(
            "Finished jobs by site",
            v.JOBS,
            [v.SITE],
            v.FINISHED,
            v.CORE_HOURS,
            replace(v.FAILURE_RATE_THERE, where=(v.NOT_WITHDRAWN,)),
            v.CPU_EFFICIENCY,
            replace(v.ENDED_THERE, where=(v.NOT_WITHDRAWN,)),
            help=v.WITHDRAWN_HELP,
        ),
        table(
            "Sites by country and tier",
            v.SLOTS.only(Is("Tier"), source="Needs sites that are named like T2_US_MIT."),
            [v.COUNTRY, v.TIER, v.SITE],
            total("Cores", "Cores"),
            total("Claimed cores", "ClaimedCores"),
            total("Idle cores", "IdleCores"),
            total("Stranded cores", "StrandedCores"),
            total("Retiring cores", "RetiringCores"),
            help="In Kibana, filters on tier and country compare a site with its neighbours in every panel.",
            size=200,
        ),
        _peak_use("day", 1),
        _peak_use("week", 7),
        _peak_use("month", 30),
    ),
    controls=(v.TIER, v.COUNTRY),
    filter_hint="Filter by site to see one.",
)

IDLE_DASHBOARD = Dashboard(
    "idle",
    "Why are my jobs idle?",
    "Are my jobs held, too large for the free slots, or waiting for busy sites?",
    (
        tile("Idle jobs", v.REQUESTS, v.IDLE),
        tile("Cores asked for", v.REQUESTS, total("Cores asked for", "IdleCores")),
        tile("Held jobs", v.HOLDS, v.HELD),
        tile("Running jobs", v.QUEUE_GROUPS, v.RUNNING),
        *_FRESHNESS,
        stack("Idle jobs by user", v.REQUESTS, total("Idle jobs", "Idle"), by=v.USER),
        _pressure(v.DEMAND),
        table(
            "What idle jobs ask for",
            v.REQUESTS,
            [v.USER, v.TASK],
            measure("Most cores", "max", "RequestCpus"),
            v.IDLE,
            measure("Most memory (MiB)", "max", "RequestMemory"),
            measure("Longest run (min)", "max", "MaxWallTimeMins"),
            measure("Waiting since", "min", "OldestQDate"),
            rank=v.IDLE,
        ),
        table(
            "Largest free slots",
            v.FREE_SLOTS,
            [v.SITE, Column("Cpus", "Cores"), Column("Memory", "Memory (MiB)")],
            total("Slots", "Pilots"),
            measure("Time left (min)", "max", "WallTimeMins"),
            help="A job can start now only where one of these is as large as its request.",
            rank=measure("Most cores", "max", "Cpus"),
            is_context=True,
            width=v.FULL // 2,
        ),
        table(
            "Schedds and their limits",
            v.SCHEDDS,
            [v.SCHEDD],
            _OF_JOB_LIMIT,
            measure("Job limit", "max", "MaxJobsRunning"),
            is_context=True,
            width=v.FULL // 2,
        ),
        _HOLDS,
    ),
    filter_hint="Filter by user or task.",
)

_SILENT = replace(v.SCHEDDS.only(Is("Answered", (False,))), has_zero_rows=False)
SCHEDDS_DASHBOARD = Dashboard(
    "schedds",
    "Schedds",
    "Is any schedd overloaded, at a limit or silent, and what are its shadows complaining of?",
    (
        tile("Fullest schedd (% of its job limit)", v.SCHEDDS, _OF_JOB_LIMIT, width=v.THIRD),
        tile("Busiest schedd (duty cycle)", v.SCHEDDS, _DUTY_CYCLE, width=v.THIRD),
        tile("Silent schedds", _SILENT, v.red_from(1, count("Schedds")), width=v.THIRD),
        *_FRESHNESS,
        table(
            "Schedds now",
            v.SCHEDDS,
            [v.SCHEDD],
            measure("Running", "max", "TotalRunningJobs"),
            measure("Idle", "max", "TotalIdleJobs"),
            measure("Held", "max", "TotalHeldJobs"),
            measure("Shadows", "max", "ShadowsRunning"),
            _OF_JOB_LIMIT,
            measure("Scheduler jobs", "max", "TotalSchedulerJobsRunning"),
            measure("DAGMan limit", "max", "MaxDagmansRunning"),
            _DUTY_CYCLE,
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
            [v.SITE, v.ERROR_CLASS, Column("EventSource", "Seen in")],
            count("Errors"),
            help="Where a shadow log is followed, one hold can be seen twice.",
            width=v.FULL // 2,
            size=12,
        ),
        table(
            "Schedds that did not answer",
            _SILENT,
            [v.SCHEDD, Column("Error", "Why")],
            count("Snapshots missed"),
            whole_range=True,
            width=v.FULL // 2,
        ),
    ),
    controls=(v.POOL,),
)
