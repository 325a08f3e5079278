"""Dashboards about finished jobs."""

from archiver.core.times import DAY
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import bars, lines, listing, share, stack, table, tile
from archiver.questions import measures
from archiver.questions.measures import Is, Unit, count, measure, percentile, total
from archiver.questions.report.panel import Column, Dashboard

_WEEK = 7 * DAY
_KINDS_OF_WORK = (v.TYPE, v.CAMPAIGN, v.TIER)
_FAILED_JOBS = v.JOBS.only(v.FAILED)
_JOB, _HOST = Column("GlobalJobId", "Job"), Column("Host", "Machine")
_AT_SITES = v.JOBS.only(v.NOT_WITHDRAWN)
_FINISHED = tile("Finished jobs", v.JOBS, v.FINISHED)
_FAILURE_RATE = tile("Failure rate (%)", v.JOBS, v.FAILURE_RATE)
_CORE_HOURS = tile("Core hours", v.JOBS, v.CORE_HOURS)
_CPU_EFFICIENCY = tile("CPU efficiency (%)", v.JOBS, v.CPU_EFFICIENCY)

FAILURES = Dashboard(
    "failures",
    "Failures",
    "Which jobs fail, why, and is a site or a machine to blame?",
    (
        _FINISHED,
        tile("Failed jobs", _FAILED_JOBS, v.FINISHED, help="With removed jobs, and those ended by a signal."),
        _FAILURE_RATE,
        tile("Core hours of failed jobs", _FAILED_JOBS, v.CORE_HOURS),
        stack("Failed jobs by cause", _FAILED_JOBS, v.FINISHED, by=v.CAUSE),
        table(
            "Failure rate by site",
            _AT_SITES.only(Is("Site")),
            [v.SITE],
            v.FAILURE_RATE_THERE,
            v.FAILURES_THERE,
            v.ENDED_THERE,
            rank=v.FAILURES_THERE,
            help=v.WITHDRAWN_HELP,
            width=v.FULL // 2,
            size=12,
        ),
        table(
            "Causes by site",
            _AT_SITES.only(v.FAILED),
            [v.CAUSE, v.SITE],
            v.FAILURES_THERE,
            v.CORE_HOURS,
            help=v.WITHDRAWN_HELP,
            width=v.FULL // 2,
            size=12,
        ),
        table(
            "Failures by machine",
            _AT_SITES.only(Is("Host")),
            [_HOST],
            v.FAILURES_THERE,
            v.ENDED_THERE,
            v.FAILURE_RATE_THERE,
            help=v.WITHDRAWN_HELP,
            width=v.FULL // 2,
            size=12,
        ),
        table("Failures by task", v.JOBS, [v.TASK], v.FAILURES, v.FINISHED, v.FAILURE_RATE),
        table(
            "CMS exit codes",
            _FAILED_JOBS.only(Is("AppExitCode"), source="Needs jobs of CRAB3 or WMAgent."),
            [Column("AppExitCode", "Exit code"), Column("ErrorType", "Type of error")],
            v.FINISHED,
            v.CORE_HOURS,
        ),
    ),
    _WEEK,
    _KINDS_OF_WORK,
)

_EVICTED = Is("Outcome", ("Evicted",))
_BADPUT = "Badput is the core hours whose work was lost."
_GPU_JOBS = v.JOBS.only(source="Needs jobs that record their use of GPUs.")
_MEMORY_EFFICIENCY = measures.MEMORY_EFFICIENCY.in_percent()
EFFICIENCY = Dashboard(
    "efficiency",
    "Efficiency and waste",
    "Where do core hours and memory go to waste?",
    (
        _CORE_HOURS,
        _CPU_EFFICIENCY,
        tile("Core hours without CPU use", v.JOBS, measures.WASTED_CORE_HOURS),
        tile("Badput (core hours)", v.JOBS, measures.BADPUT, help=_BADPUT),
        tile("Memory (GiB hours)", v.JOBS, measures.MEMORY_HOURS.labelled("GiB hours")),
        tile("Memory efficiency (%)", v.JOBS, _MEMORY_EFFICIENCY),
        tile("GPU hours", v.JOBS, v.GPU_HOURS),
        tile("GPU efficiency (%)", _GPU_JOBS, v.GPU_EFFICIENCY),
        lines("CPU efficiency by type", v.JOBS, v.CPU_EFFICIENCY, by=v.TYPE),
        bars(
            "Memory requested and used",
            v.JOBS.only(Is("MemoryEff")),
            v.USER,
            measure("Requested", "avg", "RequestedMemoryMB"),
            measure("Peak used", "avg", "MemoryMB"),
            unit="MiB, mean of jobs",
        ),
        table(
            "Waste by task",
            v.JOBS,
            [v.TASK],
            measures.WASTED_CORE_HOURS,
            v.CORE_HOURS,
            v.CPU_EFFICIENCY,
            measures.BADPUT,
            _MEMORY_EFFICIENCY,
            v.WORK_KEPT,
        ),
        stack("Evictions by site", v.ATTEMPTS.only(_EVICTED), count("Evictions"), by=v.SITE),
        table(
            "Attempts by site",
            v.ATTEMPTS,
            [v.SITE],
            measures.BADPUT.labelled("Lost in attempts (core hours)"),
            count("Attempts"),
            count("Evicted", _EVICTED),
            share("Lost in attempts", "Badput", "CoreHr"),
            help="Only the attempts that are archived count here, so this can be less than the badput of the jobs.",
            width=v.FULL // 2,
        ),
    ),
    _WEEK,
    _KINDS_OF_WORK,
)

_MARKED = "Needs jobs of DAGMan, Pegasus, bps, Snakemake, Nextflow, CRAB3, WMAgent, TaskVine or Work Queue."
_NODES = v.JOBS.only(Is("WorkflowRole", ("node", "worker")), source=_MARKED)
_RETRIES = _NODES.only(Is("WorkflowRetry"), Is("WorkflowRetry", (0,), negated=True))
_STEP = Column("WorkflowStep", "Step")
WORKFLOWS = Dashboard(
    "workflows",
    "Workflows",
    "Which steps of a workflow take the time, CPU, memory and I/O?",
    (
        stack(
            "Running jobs by step",
            v.QUEUE_GROUPS.only(Is("WorkflowSystem"), source=_MARKED),
            total("Running jobs", "Running"),
            by=v.STEP,
        ),
        stack("Finished jobs by step", _NODES, v.FINISHED, by=_STEP),
        bars(
            "CPU by step",
            _NODES,
            _STEP,
            v.CORE_HOURS.labelled("Requested"),
            measures.CPU_HOURS.labelled("Used"),
            unit="Core hours",
        ),
        bars(
            "Memory by step",
            _NODES.only(Is("MemoryEff")),
            _STEP,
            measure("Largest request", "max", "RequestedMemoryMB"),
            measure("Peak used", "max", "MemoryMB"),
            unit="MiB",
        ),
        table(
            "Time by step",
            _NODES,
            [_STEP],
            measures.WALL_HOURS.labelled("Total run (h)"),
            v.FINISHED,
            measure("Mean wait (h)", "avg", "QueueHrs"),
            percentile("Median run (h)", "WallClockHr", 50),
            percentile("95% run within (h)", "WallClockHr", 95),
            measure("Longest run (h)", "max", "WallClockHr"),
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
            width=v.FULL // 2,
        ),
        bars("Retries by step", _RETRIES, _STEP, count("Retries")),
        table(
            "Runs",
            _NODES,
            [Column("WorkflowName", "Run"), Column("WorkflowSystem", "System")],
            v.CORE_HOURS,
            v.FINISHED,
            v.FAILURES,
            measure("First submitted", "min", "QDate"),
            measure("Last finished", "max", "RecordTime"),
        ),
    ),
    _WEEK,
    filter_hint="Filter by task to see one run.",
)

JOBS_DASHBOARD = Dashboard(
    "jobs",
    "Job finder",
    "What happened to my jobs?",
    (
        _FINISHED,
        _FAILURE_RATE,
        _CORE_HOURS,
        tile("Median wait (h)", v.JOBS, percentile("Hours", "QueueHrs", 50)),
        stack("Finished jobs by outcome", v.JOBS, v.FINISHED, by=v.OUTCOME, width=v.FULL),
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
            help="Jobs that totals leave out are listed too. The command condor-archiver job tells one job's story.",
        ),
        listing(
            "Newest errors", v.EVENTS, v.SCHEDD, Column("JobId", "Job"), v.SITE, Column("Message", "Message"), size=20
        ),
    ),
    _WEEK,
    filter_hint="Filter by user or task, and set the time range.",
)
