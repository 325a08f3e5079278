"""Dashboards about who used the cores and the GPUs."""

from archiver.core.times import DAY
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import stack, table, tile
from archiver.questions import measures
from archiver.questions.measures import Is, measure
from archiver.questions.report.panel import Column, Dashboard, Panel

_MONTH = 30 * DAY
_GROUP = Column("Group", "Group")
_WHOLE_JOBS = "A job counts whole when it ends. For accounting, `condor-archiver usage` shares it out by time."


def _accounts(title: str, key: Column) -> Panel:
    values = v.CORE_HOURS, v.FINISHED, v.CPU_EFFICIENCY, v.WORK_KEPT, v.GPU_HOURS, measures.MEMORY_HOURS
    return table(title, v.JOBS, [key], *values, help=_WHOLE_JOBS)


USAGE = Dashboard(
    "usage",
    "Usage",
    "Which projects and groups used the pool, and how well?",
    (
        tile("Finished jobs", v.JOBS, v.FINISHED),
        tile("Core hours", v.JOBS, v.CORE_HOURS, help=_WHOLE_JOBS),
        tile("GPU hours", v.JOBS, v.GPU_HOURS),
        tile("Memory (GiB hours)", v.JOBS, measures.MEMORY_HOURS),
        stack("Core hours by project", v.JOBS, v.CORE_HOURS, by=v.PROJECT, help=_WHOLE_JOBS),
        stack("Core hours by group", v.JOBS, v.CORE_HOURS, by=_GROUP, help=_WHOLE_JOBS),
        _accounts("Projects", v.PROJECT),
        _accounts("Groups", _GROUP),
        table("Users of each project", v.JOBS, [v.PROJECT, v.USER], v.CORE_HOURS, v.FINISHED, v.GPU_HOURS),
    ),
    _MONTH,
)

_GPU_JOBS = v.JOBS.only(Is("RequestedGpus"), source="Needs jobs that ask for GPUs.")
_MEASURED = "GPU efficiency covers the measured hours: the last run of each job that records its use of GPUs."
_MODEL = Column("GpuModel", "Model")


def _gpu_use(title: str, key: Column) -> Panel:
    measured, busy = measures.MEASURED_GPU_HOURS, measures.BUSY_GPU_HOURS
    values = v.GPU_HOURS, measured, busy, v.GPU_EFFICIENCY, v.FINISHED, v.FAILURES
    return table(title, _GPU_JOBS, [key], *values, help=_MEASURED)


GPUS = Dashboard(
    "gpus",
    "GPUs",
    "Who holds the GPUs, and do they keep them busy?",
    (
        tile("Finished GPU jobs", _GPU_JOBS, v.FINISHED),
        tile("GPU hours", _GPU_JOBS, v.GPU_HOURS, help=_WHOLE_JOBS),
        tile("GPU efficiency (%)", _GPU_JOBS, v.GPU_EFFICIENCY, help=_MEASURED),
        tile("Mean wait (hours)", _GPU_JOBS, measure("Hours waited", "avg", "QueueHrs")),
        stack("GPU hours by user", _GPU_JOBS, v.GPU_HOURS, by=v.USER, help=_WHOLE_JOBS),
        stack("GPU hours by model", _GPU_JOBS, v.GPU_HOURS, by=_MODEL, help=_WHOLE_JOBS),
        _gpu_use("Users", v.USER),
        _gpu_use("Projects", v.PROJECT),
        _gpu_use("Models", _MODEL),
        _gpu_use("Sites", v.SITE),
    ),
    _MONTH,
)
