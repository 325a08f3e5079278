"""The dashboard of hourly means and peaks, for months and years."""

from archiver.core.times import DAY
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import lines, stack, table
from archiver.questions.measures import Unit, measure, total
from archiver.questions.report.panel import Column, Dashboard, Panel
from archiver.questions.report.trends import trend_rows

_WORK, _SLOTS = trend_rows("queue", "group"), trend_rows("slots", "site")
_PEAK = "A peak is the highest figure in one snapshot."
_PEAK_CORES = measure("Peak cores in use", "max", "PeakRunningCores")


def _totals(title: str, level: str, key: Column, size: int = 25) -> Panel:
    return table(
        title,
        trend_rows("queue", level),
        [key],
        total("Sampled core hours", "RunningCores", unit=Unit.HOURS),
        _PEAK_CORES,
        measure("Peak running", "max", "PeakRunning"),
        measure("Peak GPUs in use", "max", "PeakRunningGpus"),
        help=f"{_PEAK} Core hours lack the hours that have no snapshot; for accounting, use condor-archiver usage.",
        width=v.FULL // 2,
        size=size,
    )


TRENDS = Dashboard(
    "trends",
    "Trends",
    "How have work, demand and capacity changed over months and years?",
    (
        lines("Mean jobs in the queues", _WORK, v.RUNNING, v.IDLE, v.HELD, unit="Jobs"),
        lines(
            "Peaks of the whole pool",
            trend_rows("queue", "total"),
            _PEAK_CORES,
            measure("Peak running", "max", "PeakRunning"),
            measure("Peak idle", "max", "PeakIdle"),
            unit="Cores or jobs",
            help=_PEAK,
        ),
        stack("Mean cores in use by type", _WORK, v.RUNNING_CORES, by=v.TYPE),
        stack("Mean cores in use by site", _WORK, v.RUNNING_CORES, by=v.SITE),
        stack("Mean cores in use by user", _WORK, v.RUNNING_CORES, by=v.USER),
        stack("Mean running jobs by schedd", _WORK, total("Running jobs", "Running"), by=v.SCHEDD),
        stack(
            "Mean cores by state",
            _SLOTS,
            *(total(state, f"{state}Cores") for state in ("Claimed", "Idle", "Retiring", "Unavailable")),
            unit="Cores",
        ),
        stack("Mean GPUs by state", _SLOTS, total("Claimed", "ClaimedGpus"), total("Idle", "IdleGpus"), unit="GPUs"),
        stack("Mean pilots by site", _SLOTS, total("Pilots", "Pilots"), by=v.SITE),
        lines(
            "Mean demand by site",
            trend_rows("demand", "site"),
            total("Idle jobs that may run there", "Pressure"),
            by=v.SITE,
        ),
        _totals("Use by site", "site", v.SITE, 200),
        _totals("Use by user", "user", v.USER),
        _totals("Use by type", "type", v.TYPE),
        _totals("Use by schedd", "schedd", v.SCHEDD),
    ),
    365 * DAY,
)
