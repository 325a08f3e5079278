"""The documents, columns and values that panels are made of, and short ways to write each type of panel."""

from dataclasses import replace
from typing import Any

from archiver.core.times import DAY
from archiver.questions import measures
from archiver.questions.measures import Is, Metric, measure, percentile, ratio, total
from archiver.questions.report.panel import (
    GRID_COLUMNS,
    Column,
    Dashboard,
    Panel,
    PanelSource,
    PanelType,
    of_whole_jobs,
)
from archiver.records.ledger import LEDGER
from archiver.records.problems import PROBLEMS

FULL, HALF, THIRD, QUARTER = (GRID_COLUMNS // parts for parts in (1, 2, 3, 4))
WEEK, MONTH = 7 * DAY, 30 * DAY

ALL_JOBS = PanelSource("jobs", "Fed by job history: condor-archiver run, or backfill.")
JOBS = replace(ALL_JOBS, is_total=True)
# Every total of a period's hours reads this source. Hours that are summed over `JOBS` need `of_whole_jobs`.
USAGE = PanelSource(LEDGER, ALL_JOBS.source)
RUNS = replace(JOBS, of_runs=True).only(
    measures.IS_RUN, source="Runs before a job's last need the schedd's job epochs."
)
ATTEMPTS = PanelSource("attempts", "Fed by the schedds' job epochs, and by history.startds.", is_total=True)
EVENTS = PanelSource(
    "events", "Fed by hold and vacate reasons (condor-archiver run --pool), and by snapshots.shadow_logs."
).in_trouble()
PROBLEM_ROWS = PanelSource(PROBLEMS, "Fed by the archiver itself, while it runs.", "problem").in_trouble()

_QUEUE = "Fed by snapshots of the queues: condor-archiver run --pool."
QUEUE_GROUPS = PanelSource("queue", _QUEUE, "group")
REQUESTS = PanelSource("queue", _QUEUE, "request", many_sites=True)
HOLDS = PanelSource("queue", _QUEUE, "hold").in_trouble()
DAGMANS = PanelSource("queue", _QUEUE, "dagman", ("user", "task", "schedd", "project", "group"))
QUEUES = PanelSource("queue", _QUEUE, "schedd", ("schedd",), has_zero_rows=True)
DEMAND = PanelSource("demand", _QUEUE, "task", many_sites=True)
SITE_DEMAND = PanelSource("demand", _QUEUE, "site", ("site",), has_zero_rows=True)
SCHEDDS = PanelSource(
    "schedds",
    "Fed by snapshots of the schedds' ads: condor-archiver run --pool.",
    "schedd",
    ("schedd",),
    has_zero_rows=True,
)

_SLOTS = "Fed by snapshots of the collector's slot ads: condor-archiver run --pool."
SLOTS = PanelSource("slots", _SLOTS, "site", ("site",), has_zero_rows=True)
PILOT_SIZES = PanelSource("slots", _SLOTS, "size", ("site",))
POOL_SLOTS = PanelSource("slots", _SLOTS, "type", ("site",))
FREE_SLOTS = PanelSource("slots", _SLOTS, "free", ("site",))

_NEGOTIATORS = "Fed by snapshots of the negotiators' ads: condor-archiver run --pool."
CYCLES = PanelSource("negotiators", _NEGOTIATORS, "negotiator", (), has_zero_rows=True)
SUBMITTERS = PanelSource("negotiators", _NEGOTIATORS, "submitter", ("user",))
GROUPS = PanelSource("negotiators", f"{_NEGOTIATORS} Needs accounting groups.", "group", ("group",))

_FACTORIES = "Fed by glideinWMS factories: set snapshots.factory_pools or snapshots.factory_urls."
ENTRIES = PanelSource("factories", _FACTORIES, "entry", ("site",), has_zero_rows=True)
SOURCES = PanelSource("health", "Fed by the archiver itself, while it runs.", "source", ("schedd",), has_zero_rows=True)

SITE, USER, TASK = Column("Site", "Site"), Column("UserId", "User"), Column("Task", "Task")
SCHEDD, STEP, TYPE = Column("ScheddName", "Schedd"), Column("SubTask", "Subtask"), Column("Type", "Type")
TIER, COUNTRY, POOL = Column("Tier", "Tier"), Column("Country", "Country"), Column("Pool", "Pool")
PROJECT, CAMPAIGN = Column("Project", "Project"), Column("Campaign", "Campaign")
OUTCOME, CAUSE, HOST = Column("Outcome", "Outcome"), Column("Cause", "Cause"), Column("Host", "Machine")
GROUP, ERROR_CLASS = Column("Group", "Group"), Column("ReasonClass", "Class of error")

FAILED = Is("JobFailed", (1,))


def share(label: str, part: str, whole: str) -> Metric:
    return ratio(label, part, whole).in_percent()


def highest(label: str, field: str) -> Metric:
    return measure(label, "max", field)


FINISHED, FAILURES, CORE_HOURS, GPU_HOURS = measures.JOBS, measures.FAILED_JOBS, measures.CORE_HOURS, measures.GPU_HOURS
CPU_EFFICIENCY, GPU_EFFICIENCY = measures.CPU_EFFICIENCY.in_percent(), measures.GPU_EFFICIENCY.in_percent()
WHOLE_CORE_HOURS, WHOLE_CPU_EFFICIENCY = of_whole_jobs(CORE_HOURS), of_whole_jobs(CPU_EFFICIENCY)
FAILURE_RATE = measures.FAILURE_RATE.in_percent()
RUN_COUNT, FAILED_RUNS = measures.RUN_COUNT, measures.FAILED_RUNS
RUNS_HELP = (
    "A run has failed if it ended in an error or a hold. Runs that a user stopped are left out, "
    "and so are a job's earlier runs unless its schedd keeps an epoch history."
)
FAILED_RUNS_ONLY = RUNS.in_trouble(Is("RunFailed", (1,)))
RUNNING, IDLE, HELD = total("Running", "Running"), total("Idle", "Idle"), total("Held", "Held")
RUNNING_CORES = total("Cores in use", "RunningCores")
RUNNING_JOBS, ALL_CORES = total("Running jobs", "Running"), total("Cores", "Cores")
CORE_STATES = tuple(total(state, f"{state}Cores") for state in ("Claimed", "Idle", "Retiring", "Unavailable"))
RUN_TIMES = percentile("Median run (h)", "WallClockHr", 50), percentile("95th percentile of run (h)", "WallClockHr", 95)
QUEUED = total("Jobs in any state", "Queued")


def red_from(number: float, value: Metric) -> Metric:
    """Return the value, to be shown in red from `number` up."""
    return replace(value, trouble=number)


def tile(title: str, rows: PanelSource, value: Metric, of: Metric | None = None, **options: Any) -> Panel:
    return Panel(PanelType.TILE, title, rows, (value, of) if of else (value,), **{"width": QUARTER, **options})


def lines(title: str, rows: PanelSource, *values: Metric, by: Column | None = None, **options: Any) -> Panel:
    return Panel(PanelType.LINES, title, rows, values, (by,) if by else (), **{"size": 8, **options})


def stack(title: str, rows: PanelSource, *values: Metric, by: Column | None = None, **options: Any) -> Panel:
    return Panel(PanelType.STACK, title, rows, values, (by,) if by else (), **{"size": 8, **options})


def bars(title: str, rows: PanelSource, by: Column, *values: Metric, **options: Any) -> Panel:
    return Panel(PanelType.BARS, title, rows, values, (by,), **options)


def table(title: str, rows: PanelSource, by: list[Column], *values: Metric, **options: Any) -> Panel:
    return Panel(PanelType.TABLE, title, rows, values, tuple(by), **{"size": 25, "width": FULL, **options})


def half_table(title: str, rows: PanelSource, by: list[Column], *values: Metric, **options: Any) -> Panel:
    """Return a short table of half the width, to stand beside a chart."""
    return table(title, rows, by, *values, **{"size": 12, "width": HALF, **options})


def listing(title: str, rows: PanelSource, *columns: Column, **options: Any) -> Panel:
    """Return a list of the newest documents."""
    return Panel(PanelType.LIST, title, rows, (), columns, **{"size": 50, "width": FULL, **options})


def dashboard(name: str, title: str, question: str, *panels: Panel, **options: Any) -> Dashboard:
    return Dashboard(name, title, question, panels, **options)


def problems_now(*scope: Is, **options: Any) -> tuple[Panel, Panel]:
    """Return the count and the list of the present problems. The web site and `report` have a list of their own."""
    rows = PROBLEM_ROWS.only(*scope)
    keys = [Column(field, field) for field in ("Message", "Severity", "Command")]
    values = measure("Since", "min", "Since"), highest("Jobs", "Jobs"), highest("Cores", "Cores")
    worst = highest("Urgency", "Urgency")
    return (
        tile("Problems at last check", rows, red_from(1, total("Problems", "Problems")), width=6, **options),
        table("Problems at the last check, if any", rows, keys, *values, rank=worst, width=FULL - 6, **options),
    )


CORES_CLAIMED = tile("Cores claimed", SLOTS, CORE_STATES[0], of=ALL_CORES)
CORES_BY_STATE = stack("Cores by state", SLOTS, *CORE_STATES, unit="Cores")
