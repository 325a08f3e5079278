"""The documents, keys and values that panels are made of, and short ways to write each shape."""

from typing import Any

from archiver.dashboards.model import GRID_COLUMNS, Aggregate, Is, Key, Operation, Panel, Rows, Shape, Value

FULL, THIRD, QUARTER = GRID_COLUMNS, GRID_COLUMNS // 3, GRID_COLUMNS // 4

ALL_JOBS = Rows("jobs", "Fed by job history: `run` with --pool or --per-job-dir, or `backfill`.")
JOBS = ALL_JOBS.only(Is("JobUniverse", (7,), negated=True))  # a DAGMan holds no slot, and fails when its nodes do
ATTEMPTS = Rows("attempts", "Fed by job epochs or startd history: set history.epochs or history.startds.")
EVENTS = Rows("events", "Fed by hold and vacate reasons (`run` with --pool), and by snapshots.shadow_logs.")

_QUEUE = "Fed by snapshots of the queues: `run` with --pool."
GROUPS = Rows("queue", _QUEUE, "group")
REQUESTS = Rows("queue", _QUEUE, "request", many_sites=True)
HOLDS = Rows("queue", _QUEUE, "hold")
DAGMANS = Rows("queue", _QUEUE, "dagman", ("user", "task", "schedd"))
QUEUES = Rows("queue", _QUEUE, "schedd", ("schedd",), dense=True)
DEMAND = Rows("demand", _QUEUE, "task", many_sites=True)
SITE_DEMAND = Rows("demand", _QUEUE, "site", ("site",), dense=True)
SCHEDDS = Rows("schedds", "Fed by snapshots of the schedds' ads: `run` with --pool.", "schedd", ("schedd",), dense=True)

_SLOTS = "Fed by snapshots of the collector's slot ads: `run` with --pool."
SLOTS = Rows("slots", _SLOTS, "site", ("site",), dense=True)
PILOT_SIZES = Rows("slots", _SLOTS, "size", ("site",))
FREE_SLOTS = Rows("slots", _SLOTS, "free", ("site",))

_NEGOTIATORS = "Fed by snapshots of the negotiators' ads: `run` with --pool."
CYCLES = Rows("negotiators", _NEGOTIATORS, "negotiator", (), dense=True)
SUBMITTERS = Rows("negotiators", _NEGOTIATORS, "submitter", ("user",))

_FACTORIES = "Fed by glideinWMS factories: set snapshots.factory_pools or snapshots.factory_urls."
ENTRIES = Rows("factories", _FACTORIES, "entry", ("site",), dense=True)
SOURCES = Rows("health", "Fed by the archiver itself, while `run` is at work.", "source", ("schedd",), dense=True)

SITE, USER, TASK = Key("Site", "Site"), Key("UserName", "User"), Key("Task", "Task")
SCHEDD, STEP, TYPE = Key("ScheddName", "Schedd"), Key("SubTask", "Step"), Key("Type", "Type")
OUTCOME, CAUSE, ERROR_CLASS = Key("Outcome", "Outcome"), Key("Cause", "Cause"), Key("ReasonClass", "Class of error")

FAILED = Is("JobFailed", (1,))


def count(label: str, *where: Is) -> Value:
    return Value(label, Aggregate("count"), where=where)


def total(label: str, field: str, *where: Is, factor: float = 1) -> Value:
    return Value(label, Aggregate("sum", field), factor=factor, where=where)


def measure(label: str, operation: Operation, field: str, factor: float = 1) -> Value:
    return Value(label, Aggregate(operation, field), factor=factor)


def percentile(label: str, field: str, percent: int) -> Value:
    return Value(label, Aggregate("percentile", field, percent))


def share(label: str, part: str, whole: str) -> Value:
    return Value(f"{label} (%)", Aggregate("sum", part), Aggregate("sum", whole), 100)


FINISHED = count("Jobs")
CORE_HOURS = total("Core hours", "CoreHr")
FAILURE_RATE = measure("Failed (%)", "avg", "JobFailed", 100)
CPU_EFFICIENCY = share("CPU efficiency", "CpuTimeHr", "CoreHr")
RUNNING, IDLE, HELD = total("Running", "Running"), total("Idle", "Idle"), total("Held", "Held")
RUNNING_CORES = total("Cores in use", "RunningCores")


def tile(title: str, rows: Rows, value: Value, **options: Any) -> Panel:
    return Panel(Shape.TILE, title, rows, (value,), **{"width": QUARTER, **options})


def lines(title: str, rows: Rows, *values: Value, by: Key | None = None, **options: Any) -> Panel:
    return Panel(Shape.LINES, title, rows, values, (by,) if by else (), **{"size": 8, **options})


def stack(title: str, rows: Rows, *values: Value, by: Key | None = None, **options: Any) -> Panel:
    return Panel(Shape.STACK, title, rows, values, (by,) if by else (), **{"size": 8, **options})


def bars(title: str, rows: Rows, by: Key, *values: Value, **options: Any) -> Panel:
    return Panel(Shape.BARS, title, rows, values, (by,), **options)


def table(title: str, rows: Rows, by: list[Key], *values: Value, **options: Any) -> Panel:
    return Panel(Shape.TABLE, title, rows, values, tuple(by), **{"size": 25, "width": FULL, **options})


def listing(title: str, rows: Rows, *columns: Key, **options: Any) -> Panel:
    """The newest documents."""
    return Panel(Shape.LIST, title, rows, (), columns, **{"size": 50, "width": FULL, **options})
