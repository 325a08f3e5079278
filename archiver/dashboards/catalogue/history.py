"""Dashboards about finished jobs."""

from dataclasses import replace

from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import bars, dashboard, highest, lines, listing, stack, table, tile
from archiver.questions import measures
from archiver.questions.measures import Is, Metric, Unit, count, measure, percentile, total
from archiver.questions.report.panel import Column, Panel, PanelSource, Positive, of_whole_jobs

_FAILED_JOBS = v.JOBS.in_trouble(v.FAILED)
_JOB = Column("GlobalJobId", "Job")
_FINISHED = tile("Finished jobs", v.JOBS, v.FINISHED)
_ENDED, _RUNNING = measures.ENDED_JOBS, measures.RUNNING_CORE_HOURS
_RUNNING_HELP = "Running core hours are the part whose jobs are still in a queue. Efficiencies are of the rest."
_FAILED_OF_ALL = v.FAILED_RUNS, v.RUN_COUNT, v.FAILURE_RATE


def _blame(title: str, rows: PanelSource, by: list[Column], *values: Metric) -> Panel:
    """Return a table of the failed runs that a site or machine may have caused."""
    return v.half_table(title, rows, by, *values, rank=v.FAILED_RUNS)


FAILURES = dashboard(
    "failures",
    "Failures",
    "Which jobs fail, why, and is a site or a machine to blame?",
    tile("Failed jobs", v.JOBS, v.FAILURES, of=v.FINISHED, help="Failed jobs include removed jobs."),
    tile("Failed runs", v.RUNS, v.FAILED_RUNS, of=v.RUN_COUNT, help=v.RUNS_HELP),
    tile("Failure rate (%)", v.RUNS, v.FAILURE_RATE),
    tile("Core hours of failed runs", v.FAILED_RUNS_ONLY, measures.RUN_CORE_HOURS),
    _blame("Failures by machine", v.RUNS.only(Is("Host")), [v.HOST], *_FAILED_OF_ALL, measures.RUN_CORE_HOURS),
    _blame("Failure rate by site", v.RUNS.only(Is("Site")), [v.SITE], v.FAILURE_RATE, v.FAILED_RUNS, v.RUN_COUNT),
    stack("Failed jobs by cause", _FAILED_JOBS, v.FINISHED, by=v.CAUSE),
    stack("Failed runs by cause", v.FAILED_RUNS_ONLY, v.RUN_COUNT, by=v.CAUSE),
    _blame("Causes by site", v.FAILED_RUNS_ONLY, [v.CAUSE, v.SITE], v.FAILED_RUNS, measures.RUN_CORE_HOURS),
    table("Failures by task", v.RUNS, [v.TASK], *_FAILED_OF_ALL, width=v.HALF),
    table(
        "CMS exit codes",
        _FAILED_JOBS.only(Is("AppExitCode"), source="Needs jobs of CRAB3 or WMAgent."),
        [Column("AppExitCode", "Exit code"), Column("ErrorType", "Type of error")],
        v.FINISHED,
        v.WHOLE_CORE_HOURS,
    ),
    span=v.WEEK,
    controls=(v.TYPE, v.CAMPAIGN, v.TIER),
)

_EVICTED = Is("Outcome", ("Evicted",))
_BADPUT = "Badput is the core hours whose work was lost."
_ENDED_HOURS = total("Finished core hours", "FinishedCoreHr")
_MEMORY_EFFICIENCY = measures.MEMORY_EFFICIENCY.in_percent()
EFFICIENCY = dashboard(
    "efficiency",
    "Efficiency and waste",
    "Where do core hours and memory go to waste?",
    tile("CPU efficiency (%)", v.USAGE, v.CPU_EFFICIENCY),
    tile("Core hours without CPU use", v.USAGE, measures.WASTED_CORE_HOURS, of=_ENDED_HOURS),
    tile("Badput (core hours)", v.USAGE, measures.BADPUT, of=_ENDED_HOURS, help=_BADPUT),
    tile("Memory efficiency (%)", v.USAGE, _MEMORY_EFFICIENCY),
    table(
        "Waste by task",
        v.JOBS,
        [v.TASK],
        of_whole_jobs(measures.WASTED_CORE_HOURS),
        v.WHOLE_CORE_HOURS,
        v.WHOLE_CPU_EFFICIENCY,
        of_whole_jobs(measures.BADPUT),
        of_whole_jobs(_MEMORY_EFFICIENCY),
    ),
    lines("CPU efficiency by type", v.USAGE, v.CPU_EFFICIENCY, by=v.TYPE),
    bars(
        "Memory requested and used",
        v.JOBS.only(Is("MemoryEff")),
        v.USER,
        measure("Requested", "avg", "RequestedMemoryMB"),
        measure("Peak used", "avg", "MemoryMB"),
        unit="MiB, mean of jobs",
    ),
    stack("Evictions by site", v.ATTEMPTS.in_trouble(_EVICTED), count("Evictions"), by=v.SITE),
    table(
        "Attempts by site",
        v.ATTEMPTS,
        [v.SITE],
        measures.BADPUT.labelled("Lost in attempts (core hours)"),
        count("Attempts"),
        count("Evicted", _EVICTED),
        v.share("Lost in attempts", "Badput", "CoreHr"),
        help="Attempts of jobs that are still queued count here too, and runs that no schedd recorded do not.",
        width=v.HALF,
    ),
    span=v.WEEK,
    controls=(v.TYPE, v.TIER),
)

_MARKED = "Needs jobs of DAGMan, Pegasus, bps, Snakemake, Nextflow, CRAB3, WMAgent, TaskVine or Work Queue."
_NODES = v.JOBS.only(Is("WorkflowRole", ("node", "worker")), source=_MARKED)
# An empty table does not mean that nothing was retried: DAGMan numbers its retries only if it is set to.
_RETRIES = _NODES.only(Is("WorkflowRetry"), Is("WorkflowRetry", (0,), negated=True))
_STEP = Column("WorkflowStep", "Step")
WORKFLOWS = dashboard(
    "workflows",
    "Workflows",
    "Which steps of a workflow take the time, CPU, memory and I/O?",
    table(
        "Runs",
        _NODES,
        [Column("Task", "Run"), Column("WorkflowSystem", "System")],
        v.WHOLE_CORE_HOURS,
        v.FINISHED,
        v.FAILURES,
        measure("First submitted", "min", "QDate"),
        highest("Last finished", "RecordTime"),
    ),
    table(
        "Time by step",
        _NODES,
        [_STEP],
        measures.WALL_HOURS.labelled("Total run (h)"),
        v.FINISHED,
        measure("Mean wait (h)", "avg", "QueueHrs"),
        *v.RUN_TIMES,
        highest("Longest run (h)", "WallClockHr"),
        total("Total wait (h)", "QueueHrs"),
        help="A job's wait is from its submission to its last start.",
    ),
    bars(
        "CPU by step",
        _NODES,
        _STEP,
        v.CORE_HOURS.labelled("Requested"),
        measures.CPU_HOURS.labelled("Used"),
        unit=v.WHOLE_CORE_HOURS.label,
    ),
    bars(
        "Memory by step",
        _NODES.only(Is("MemoryEff")),
        _STEP,
        highest("Largest request", "RequestedMemoryMB"),
        highest("Peak used", "MemoryMB"),
        unit="MiB",
    ),
    table(
        "I/O by step",
        _NODES,
        [_STEP],
        total("Input (GB)", "BytesRecvd", factor=1e-9, unit=Unit.GB),
        total("Output (GB)", "BytesSent", factor=1e-9, unit=Unit.GB),
        total("Read (GB)", "BlockReadKbytes", factor=1024e-9, unit=Unit.GB),
        total("Written (GB)", "BlockWriteKbytes", factor=1024e-9, unit=Unit.GB),
        help="Input and output are HTCondor's file transfers. Reads and writes are of the disk.",
        width=v.HALF,
    ),
    bars("Retries by step", _RETRIES, _STEP, count("Retries")),
    stack(
        "Running jobs by step",
        v.QUEUE_GROUPS.only(Is("WorkflowSystem"), source=_MARKED),
        v.RUNNING_JOBS,
        by=v.STEP,
        width=v.FULL,
    ),
    span=v.WEEK,
    filter_hint="Filter by task to see one run.",
)

JOBS_DASHBOARD = dashboard(
    "jobs",
    "Job finder",
    "What happened to my jobs?",
    _FINISHED,
    tile("Failure rate (%)", v.RUNS, v.FAILURE_RATE, help="Of runs, so failures that were retried count too."),
    tile(v.WHOLE_CORE_HOURS.label, v.JOBS, v.WHOLE_CORE_HOURS, given_name="core-hours"),
    tile("Median wait (h)", v.JOBS, percentile("Hours", "QueueHrs", 50)),
    listing(
        "Newest jobs",
        v.ALL_JOBS,
        _JOB,
        v.USER,
        v.SITE,
        v.OUTCOME,
        v.CAUSE,
        Column("WallClockHr", "Run (h)"),
        Column("MemoryMB", "Memory (MiB)"),
        v.TASK,
        help="This also lists the jobs that totals leave out, such as DAGMan's own.",
    ),
    listing("Newest errors", v.EVENTS, v.SCHEDD, Column("JobId", "Job"), v.SITE, Column("Message", "Message"), size=20),
    span=v.WEEK,
    filter_hint="Filter by user or task, and set the time range.",
)


def _accounts(title: str, key: Column) -> Panel:
    kept = measures.GOOD_SHARE.in_percent()
    values = v.CORE_HOURS, _ENDED, v.CPU_EFFICIENCY, kept, v.GPU_HOURS, measures.MEMORY_HOURS, _RUNNING
    return table(title, v.USAGE, [key], *values)


USAGE = dashboard(
    "usage",
    "Usage",
    "Which projects and groups used the pool, and how well?",
    tile("Core hours", v.USAGE, v.CORE_HOURS),
    tile("Running core hours", v.USAGE, _RUNNING, help=_RUNNING_HELP),
    tile("GPU hours", v.USAGE, v.GPU_HOURS),
    tile("Finished jobs", v.USAGE, _ENDED),
    stack("Core hours by project", v.USAGE, v.CORE_HOURS, by=v.PROJECT),
    stack("Core hours by group", v.USAGE, v.CORE_HOURS, by=v.GROUP),
    _accounts("Projects", v.PROJECT),
    _accounts("Groups", v.GROUP),
    table("Users of each project", v.USAGE, [v.PROJECT, v.USER], v.CORE_HOURS, _ENDED, v.GPU_HOURS, _RUNNING),
    _accounts("Sites", v.SITE),
    span=v.MONTH,
)

_ASK_FOR_GPUS, _WANTED_GPUS = "Needs jobs that ask for GPUs.", total("GPUs asked for", "IdleGpus")
# A job's earlier runs may have held GPUs that its last request lacks. Their hours count, and the job does not.
_GPU_USAGE = v.USAGE.only(Positive("Gpus", or_field="GpuHr"), source=_ASK_FOR_GPUS)
_GPU_JOBS, _FAILED_GPU_JOBS, _GPU_WAIT = (
    replace(value, where=(Positive("Gpus"),)) for value in (_ENDED, v.FAILURES, measures.MEAN_WAIT)
)
_MEASURED = "GPU efficiency covers the measured hours: the last run of each finished job that records its use of GPUs."
_MODEL = Column("GpuModel", "Model")


def _gpu_use(title: str, key: Column) -> Panel:
    measured, busy = measures.MEASURED_GPU_HOURS, measures.BUSY_GPU_HOURS
    values = v.GPU_HOURS, measured, busy, v.GPU_EFFICIENCY, _GPU_JOBS, _FAILED_GPU_JOBS, _GPU_WAIT
    return table(title, _GPU_USAGE, [key], *values, help=_MEASURED)


GPUS = dashboard(
    "gpus",
    "GPUs",
    "Who holds the GPUs, who waits for them, and are they kept busy?",
    tile("GPUs claimed", v.SLOTS, total("Claimed", "ClaimedGpus"), of=total("GPUs", "TotalGpus")),
    tile("GPUs waited for", v.REQUESTS, _WANTED_GPUS),
    tile("GPU hours", _GPU_USAGE, v.GPU_HOURS, help="With the hours so far of jobs that are still in a queue."),
    tile("GPU efficiency (%)", _GPU_USAGE, v.GPU_EFFICIENCY, help=_MEASURED),
    v.half_table(
        "Who holds GPUs now",
        v.QUEUE_GROUPS.only(Positive("RunningGpus"), source=_ASK_FOR_GPUS),
        [v.USER, v.SITE],
        total("GPUs in use", "RunningGpus"),
        v.RUNNING_JOBS,
    ),
    v.half_table(
        "Who waits for GPUs now",
        v.REQUESTS.in_trouble(Positive("IdleGpus")),
        [v.USER],
        _WANTED_GPUS,
        total("Idle jobs", "Idle"),
        measure("Waiting since", "min", "OldestQDate"),
    ),
    _gpu_use("Users", v.USER),
    stack("GPU hours by user", _GPU_USAGE, v.GPU_HOURS, by=v.USER, width=v.FULL),
    _gpu_use("Projects", v.PROJECT),
    _gpu_use("Models", _MODEL),
    span=v.MONTH,
)
