"""The events, I/O and HS06 hours of a CMS job, from what CMSSW reported and from its pilot's benchmark."""

from typing import Any

from archiver.core.times import HOUR
from archiver.records.fields import MAX_LONG, Values
from archiver.records.jobs.requests import CPUS, amount, amount_from_text

# Each field, with CMSSW's counter and how many of that make one.
_COUNTERS = {
    "CMSSWWallHrs": ("elapsed", HOUR),
    "InputGB": ("readbytes", 1e9),
    "OutputGB": ("writebytes", 1e9),
    "ReadTimeHrs": ("readtimemsecs", 1000 * HOUR),
    "WriteTimeHrs": ("writetimemsecs", 1000 * HOUR),
}
_HS06_HOURS = {"HS06CoreHr": "CoreHr", "HS06CommittedCoreHr": "CommittedCoreHr", "HS06CpuTimeHr": "CumulativeCpuTimeHr"}
_PILOT_CORES = ("match_exp_job_glidein_cpus", "match_glidein_cpus", "machineattrglidein_cpus0", "glidein_cpus")
_MAX_STEPS = 20
_MAX_HS06 = 1000  # of one core


def add_cmssw_fields(values: Values, fields: dict[str, Any]) -> None:
    """Set the fields that the ad has counters for. Reads the usage fields."""
    for field, (counter, unit) in _COUNTERS.items():
        if reports := _reports(values, counter):
            fields[field] = sum(reports) / unit
    if reports := _reports(values, "events"):
        _add_events(max(reports), fields)  # each step works on the same events
    if hs06 := _hs06_per_core(values):
        fields["BenchmarkJobHS06"] = hs06
        fields |= {field: hs06 * fields[hours] for field, hours in _HS06_HOURS.items() if hours in fields}


def _reports(values: Values, counter: str) -> list[float]:
    """The counter's value for the whole job, or else for each of its `cmsRun` steps."""
    if (whole := amount(values.get(f"chirpcmssw{counter}"), MAX_LONG)) is not None:
        return [whole]
    reports = []
    for step in range(1, _MAX_STEPS + 1):
        name = f"chirpcmssw_cmsrun{step}_{counter}"
        if name not in values:
            break
        if (report := amount(values[name], MAX_LONG)) is not None:
            reports.append(report)
    return reports


def _add_events(events: float, fields: dict[str, Any]) -> None:
    fields["KEvents"] = events / 1000
    if core_hours := fields["Cores"] * fields.get("LastRunWallClockHr", 0):
        fields["EventCoreHr"] = core_hours
        fields["EventRate"] = events / (core_hours * HOUR)
        if events:
            fields["TimePerEvent"] = core_hours * HOUR / events
    if cpu_hours := fields.get("CpuTimeHr"):
        fields["CpuEventRate"] = events / (cpu_hours * HOUR)
        if events:
            fields["CpuTimePerEvent"] = cpu_hours * HOUR / events


def _hs06_per_core(values: Values) -> float | None:
    score = amount_from_text(values.get("machineattrmjf_job_hs06_job0"), MAX_LONG)
    if not score:
        return None
    for name in _PILOT_CORES:
        if cores := amount_from_text(values.get(name), CPUS.limit):
            return amount(score / cores, _MAX_HS06)
    return None
