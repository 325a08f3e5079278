"""The documents, columns and values that panels are made of, and short ways to write each type of panel."""

from dataclasses import replace
from typing import Any

from archiver.questions.conditions import AtMost, Is
from archiver.questions.report.panel import (
    GRID_COLUMNS,
    Aggregate,
    Column,
    Metric,
    Operation,
    Panel,
    PanelType,
    Selection,
)
from archiver.records.jobs.outcome import CAUSES_UNRELATED_TO_SITE
from archiver.records.snapshots.model import PASS
from archiver.store.query import TIME

FULL, THIRD, QUARTER = GRID_COLUMNS, GRID_COLUMNS // 3, GRID_COLUMNS // 4

ALL_JOBS = Selection("jobs", "Fed by job history: `run` with --pool or --per-job-dir, or `backfill`.")
JOBS = replace(ALL_JOBS, is_total=True)
ATTEMPTS = Selection(
    "attempts", "Fed by job epochs or startd history: set history.epochs or history.startds.", is_total=True
)
EVENTS = Selection("events", "Fed by hold and vacate reasons (`run` with --pool), and by snapshots.shadow_logs.")

_QUEUE = "Fed by snapshots of the queues: `run` with --pool."
QUEUE_GROUPS = Selection("queue", _QUEUE, "group")
REQUESTS = Selection("queue", _QUEUE, "request", many_sites=True)
HOLDS = Selection("queue", _QUEUE, "hold")
DAGMANS = Selection("queue", _QUEUE, "dagman", ("user", "task", "schedd", "project", "group"))
QUEUES = Selection("queue", _QUEUE, "schedd", ("schedd",), has_zero_rows=True)
DEMAND = Selection("demand", _QUEUE, "task", many_sites=True)
SITE_DEMAND = Selection("demand", _QUEUE, "site", ("site",), has_zero_rows=True)
SCHEDDS = Selection(
    "schedds", "Fed by snapshots of the schedds' ads: `run` with --pool.", "schedd", ("schedd",), has_zero_rows=True
)

_SLOTS = "Fed by snapshots of the collector's slot ads: `run` with --pool."
SLOTS = Selection("slots", _SLOTS, "site", ("site",), has_zero_rows=True)
PILOT_SIZES = Selection("slots", _SLOTS, "size", ("site",))
POOL_SLOTS = Selection("slots", _SLOTS, "type", ("site",))
FREE_SLOTS = Selection("slots", _SLOTS, "free", ("site",))

_NEGOTIATORS = "Fed by snapshots of the negotiators' ads: `run` with --pool."
CYCLES = Selection("negotiators", _NEGOTIATORS, "negotiator", (), has_zero_rows=True)
SUBMITTERS = Selection("negotiators", _NEGOTIATORS, "submitter", ("user",))
GROUPS = Selection("negotiators", f"{_NEGOTIATORS} Needs accounting groups.", "group", ("group",))

_FACTORIES = "Fed by glideinWMS factories: set snapshots.factory_pools or snapshots.factory_urls."
ENTRIES = Selection("factories", _FACTORIES, "entry", ("site",), has_zero_rows=True)
SOURCES = Selection(
    "health", "Fed by the archiver itself, while `run` is at work.", "source", ("schedd",), has_zero_rows=True
)

SITE, USER, TASK = Column("Site", "Site"), Column("UserName", "User"), Column("Task", "Task")
SCHEDD, STEP, TYPE = Column("ScheddName", "Schedd"), Column("SubTask", "Step"), Column("Type", "Type")
TIER, COUNTRY, POOL = Column("Tier", "Tier"), Column("Country", "Country"), Column("Pool", "Pool")
PROJECT, CAMPAIGN = Column("Project", "Project"), Column("Campaign", "Campaign")
OUTCOME, CAUSE, ERROR_CLASS = (
    Column("Outcome", "Outcome"),
    Column("Cause", "Cause"),
    Column("ReasonClass", "Class of error"),
)

FAILED = Is("JobFailed", (1,))
NOT_WITHDRAWN = Is("Cause", CAUSES_UNRELATED_TO_SITE, negated=True)


def count(label: str, *where: Is) -> Metric:
    return Metric(label, Aggregate("count"), where=where)


def total(label: str, field: str, *where: Is, factor: float = 1) -> Metric:
    return Metric(label, Aggregate("sum", field), factor=factor, where=where)


def measure(label: str, operation: Operation, field: str, factor: float = 1) -> Metric:
    return Metric(label, Aggregate(operation, field), factor=factor)


def percentile(label: str, field: str, percent: int) -> Metric:
    return Metric(label, Aggregate("percentile", field, percent))


def share(label: str, part: str, whole: str) -> Metric:
    return Metric(f"{label} (%)", Aggregate("sum", part), Aggregate("sum", whole), 100)


def requested_memory(label: str, operation: Operation) -> Metric:
    return Metric(label, Aggregate(operation, "RequestedMemoryMB", older="RequestMemory"))


FINISHED = count("Jobs")
CORE_HOURS = total("Core hours", "CoreHr")
GPU_HOURS = total("GPU hours", "GpuHr")
GPU_EFFICIENCY = share("GPU efficiency", "GpuEffUsedHr", "GpuEffHeldHr")
WORK_KEPT = share("Work kept", "CommittedCoreHr", "CoreHr")
FAILURE_RATE = measure("Failed (%)", "avg", "JobFailed", 100)
FAILURES = total("Failed jobs", "JobFailed")
# For sites and machines, which are not to blame for a job that its user removed.
FAILURES_THERE, ENDED_THERE = total("Failed there", "JobFailed"), count("Ended there")
FAILURE_RATE_THERE = replace(FAILURE_RATE, label="Failed there (%)")
WITHDRAWN_HELP = "“There” leaves out the jobs that a user removed, or that went with their DAG."
# Schema 1 kept CPU times that had overflowed. No machine has over 1,024 cores for each that a job holds.
_HAS_CREDIBLE_CPU = (AtMost("CpuEff", 102_400),)
CPU_EFFICIENCY = Metric(
    "CPU efficiency (%)",
    Aggregate("sum", "CpuEffUsedHr", older="CumulativeCpuTimeHr", older_if=_HAS_CREDIBLE_CPU),
    Aggregate("sum", "CpuEffHeldHr", older="CoreHr", older_if=_HAS_CREDIBLE_CPU),
    100,
)
RUNNING, IDLE, HELD = total("Running", "Running"), total("Idle", "Idle"), total("Held", "Held")
RUNNING_CORES = total("Cores in use", "RunningCores")
QUEUED = total("Jobs in any state", "Queued")


def red_from(number: float, value: Metric) -> Metric:
    """The value, shown as trouble from that number up."""
    return replace(value, trouble=number)


def tile(title: str, rows: Selection, value: Metric, **options: Any) -> Panel:
    return Panel(PanelType.TILE, title, rows, (value,), **{"width": QUARTER, **options})


def lines(title: str, rows: Selection, *values: Metric, by: Column | None = None, **options: Any) -> Panel:
    return Panel(PanelType.LINES, title, rows, values, (by,) if by else (), **{"size": 8, **options})


def stack(title: str, rows: Selection, *values: Metric, by: Column | None = None, **options: Any) -> Panel:
    return Panel(PanelType.STACK, title, rows, values, (by,) if by else (), **{"size": 8, **options})


def bars(title: str, rows: Selection, by: Column, *values: Metric, **options: Any) -> Panel:
    return Panel(PanelType.BARS, title, rows, values, (by,), **options)


def table(title: str, rows: Selection, by: list[Column], *values: Metric, **options: Any) -> Panel:
    return Panel(PanelType.TABLE, title, rows, values, tuple(by), **{"size": 25, "width": FULL, **options})


def listing(title: str, rows: Selection, *columns: Column, **options: Any) -> Panel:
    """The newest documents."""
    return Panel(PanelType.LIST, title, rows, (), columns, **{"size": 50, "width": FULL, **options})


def freshness(rows: Selection, sources: str) -> tuple[Panel, Panel]:
    """A row of panels with the age of these snapshots, the `sources` that they lack, and those that were missed."""
    passes = Selection(rows.kind, rows.source, PASS, ())
    missing = red_from(1, measure(f"{sources} missing", "max", "SourcesMissing"))
    answered = measure(f"{sources} that answered", "max", "SourcesAnswered")
    taken, lacking = measure("Taken", "max", TIME), Column("Missing", "Did not answer")
    counts = count("Complete", Is("Missing", negated=True)), count("Incomplete", Is("Missing"))
    text = "Where a bar is lower than the others, a snapshot was missed."
    return (
        table("Latest snapshot", passes, [lacking], taken, answered, missing, rank=missing, width=FULL // 2),
        stack("Snapshots taken", passes, *counts, unit="Snapshots", help=text),
    )
