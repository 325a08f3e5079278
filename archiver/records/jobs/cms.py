"""Derives the fields that CMS operators know, for jobs of CRAB3 and WMAgent: task, data, errors, events and HS06."""

import re
from calendar import timegm
from enum import IntEnum
from functools import lru_cache
from time import strptime
from typing import Any

from archiver.condor.codes import JobStatus
from archiver.core.times import HOUR
from archiver.records.fields import EARLIEST_DATE, MAX_LONG, Values
from archiver.records.jobs.outcome import Ending
from archiver.records.jobs.usage import CPUS, amount, amount_from_text
from archiver.records.site_and_account import split_names

_CRAB_ATTRIBUTES = frozenset(
    {"CRAB_UserHN", "CRAB_Workflow", "CRAB_ReqName", "CRAB_Id", "CRAB_DAGType", "CRAB_AsyncDest"}
)
_OTHER_ATTRIBUTES = frozenset({"CMS_Type", "CMS_JobType", "CMS_TaskType", "WMAgent_RequestName", "WMAgent_SubTaskName"})
_CMS_ATTRIBUTES = _CRAB_ATTRIBUTES | _OTHER_ATTRIBUTES
_SITE = re.compile(r"(T\d)_([^_]+)_.+")
_ERRORS = (  # the first entry that contains the exit code applies
    ((range(10000, 20000), (50513,)), "Environment", "System"),
    ((range(60000, 69000),), "StageOut", "System"),
    ((range(69000, 70000),), "Publication", "System"),
    ((range(80000, 90000),), "JobWrapper", "Application"),
    (((8020, 8028),), "FileOpen", "DataAccess"),
    (((8021,),), "FileRead", "DataAccess"),
    ((range(8030, 8033), (9000,), range(50660, 50670)), "OutOfBounds", "Application"),
    ((range(7000, 9000), (139,)), "Executable", "Application"),
)
POST_JOB_STATES = {
    "NOT RUN": "postProc",
    "TRANSFERRING": "transferring",
    "COOLOFF": "toRetry",
    "FAILED": "failed",
    "FINISHED": "finished",
}
_REQUEST = re.compile(r"_(([A-Z0-9]{3,})-([A-Za-z0-9_]{1,100})-\d+)")
_DATASET_PARTS = ("CMSPrimaryPrimaryDataset", "CMSPrimaryProcessedDataset", "CMSPrimaryDataTier")
_TIER0 = ("PromptReco", "Repack", "Express")
# Each field, with CMSSW's counter and the counter's units in one unit of the field.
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


class CmsExitCode(IntEnum):
    MEMORY_LIMIT = 50660
    DISK_LIMIT = 50662
    TIME_LIMIT = 50664


def is_cms(job: Values) -> bool:
    return not job.keys().isdisjoint(_CMS_ATTRIBUTES)


def is_analysis(job: Values) -> bool:
    return (
        not job.keys().isdisjoint(_CRAB_ATTRIBUTES)
        or job.get("CMS_Type", "").lower() == "analysis"
        or job.get("CMS_JobType") == "Analysis"
    )


def type_of(job: Values) -> str:
    if stated := job.get("CMS_Type"):
        return str(stated).lower()
    if is_analysis(job):
        return "analysis"
    return "production" if "WMAgent_RequestName" in job or job.get("CMS_JobType") == "Production" else "other"


def add_cms_fields(job: Values, fields: dict[str, Any]) -> None:
    """Set the fields that describe the task and its data."""
    get = job.get
    analysis = is_analysis(job)
    if analysis:
        fields |= _crab_task_fields(get("CRAB_Workflow") or get("CRAB_ReqName", ""), get("CRAB_UserHN"))
        fields["TaskType"] = get("CMS_JobType", "Analysis")
        _add_crab_state(job, fields)
    else:
        fields |= _request_fields(get("WMAgent_RequestName", ""), get("WMAgent_SubTaskName", ""), get("CMS_JobType"))
    extended = get("CMS_extendedJobType", "UNKNOWN")
    if stated := (extended if extended != "UNKNOWN" else get("CMS_TaskType")):
        fields["TaskType"] = stated
    if "CMS_CampaignName" in job:
        fields["Campaign"] = job["CMS_CampaignName"]
    if len(parts := get("DESIRED_CMSDataset", "").split("/")) == 4:
        fields |= zip(_DATASET_PARTS, parts[1:], strict=True)
    _add_locality(job, fields, analysis=analysis)


def add_exit_code(job: Values, ending: Ending, success: int, fields: dict[str, Any]) -> None:
    """Set `AppExitCode` to the first code that is a failure, trying the application's before the wrapper's."""
    if ending in (Ending.EVICTED, Ending.HELD):  # any code is left from an earlier run
        return
    if is_analysis(job):
        codes = [job[name] for name in ("JobExitCode", "Chirp_CRAB3_Job_ExitCode") if name in job]
    else:
        codes = [code] if (code := job.get("Chirp_WMCore_cmsRun_ExitCode", -1)) >= 0 else []
    if ending is Ending.EXITED and "ExitCode" in job and not job.get("ExitBySignal"):
        codes.append(0 if job["ExitCode"] == success else job["ExitCode"])
    if codes:
        fields["AppExitCode"] = next((code for code in codes if code), 0)


def tier_fields(site: str) -> dict[str, str]:
    """Return `Tier` and `Country` for a CMS site, and nothing for another site."""
    return {"Tier": match[1], "Country": match[2]} if (match := _SITE.fullmatch(site)) else {}


def add_error_class(fields: dict[str, Any]) -> None:
    code, outcome = fields.get("AppExitCode"), fields["Outcome"]
    fields["ErrorType"], fields["ErrorClass"] = error_of(code) if code else (outcome, outcome)


@lru_cache(maxsize=512)
def error_of(code: int) -> tuple[str, str]:
    """Return the type and class of an exit code other than 0."""
    for groups, error_type, error_class in _ERRORS:
        if any(code in group for group in groups):
            return error_type, error_class
    return "Other", "Other"


def _add_crab_state(job: Values, fields: dict[str, Any]) -> None:
    status, post_job = job.get("JobStatus"), job.get("CRAB_PostJobStatus")
    has_post_job = status == JobStatus.COMPLETED or (status == JobStatus.REMOVED and post_job != "NOT RUN")
    if has_post_job and post_job in POST_JOB_STATES:
        fields["CRAB_JobState"] = POST_JOB_STATES[post_job]
    elif "Status" in fields:
        fields["CRAB_JobState"] = fields["Status"]


def _add_locality(job: Values, fields: dict[str, Any], *, analysis: bool) -> None:
    site, locations = fields.get("Site"), split_names(job.get("DESIRED_CMSDataLocations", ""))
    if locations:
        fields["DataLocations"] = locations
    if site is None:
        return
    if not locations or site in locations or f"{site}_Disk" in locations:
        fields["InputData"] = "Onsite"
        return
    fields["InputData"] = "Offsite"
    if not analysis:
        fields["OverflowType"] = "Unified"
    else:
        fields["OverflowType"] = "IgnoreLocality" if site in job.get("DESIRED_Sites", ()) else "FrontendOverflow"


@lru_cache(maxsize=256)
def _crab_task_fields(name: str, user: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"Campaign": f"crab_{user}"} if user else {}
    stamp, colon, rest = name.partition(":")
    if name:
        fields["Workflow"] = rest if colon else name
    try:
        if (created := timegm(strptime(stamp, "%y%m%d_%H%M%S"))) >= EARLIEST_DATE:
            fields["CRAB_TaskCreationDate"] = created
    except ValueError:
        pass
    return fields


@lru_cache(maxsize=256)
def _request_fields(name: str, subtask: str, job_type: str | None) -> dict[str, Any]:
    step = subtask.rpartition("/")[2]
    fields = {"WMAgent_TaskType": step, "TaskType": _task_type(name, step, job_type), "Workflow": name}
    parts = name.split("_")
    if parts[0] in _TIER0:
        fields |= {"Campaign": parts[0], "Workflow": f"{parts[0]}_{parts[2]}" if len(parts) > 2 else name}
    elif "RVCMSSW" in name:
        release = re.search(r"RVCMSSW_\d+_\d+_\d+", name)
        fields |= {"Campaign": "RelVal", "Workflow": release[0] if release else name}
    elif match := _REQUEST.search(name[:512]):
        fields |= {"Campaign": match[3], "Workflow": match[1]}
    elif "DataProcessing" in subtask and (match := re.search(r"_Run20[^-]*-(?:.*-)?([A-Za-z0-9]+)", name[:512])):
        fields["Campaign"] = f"{match[1]}Reprocessing"
    elif match := re.search(r"Run(3|II|2)", name):
        fields["Campaign"] = "Run3 requests" if match[1] == "3" else "Run2 requests"
    return {field: value for field, value in fields.items() if value}


def _task_type(request: str, step: str, job_type: str | None) -> str | None:
    if job_type != "Production":
        return "DataProcessing" if job_type == "Processing" else job_type
    campaign = step.split("-")[1] if "-" in step else step
    if "CleanupUnmerged" in step:
        return "Cleanup"
    if "Merge" in step:
        return "Merge"
    if "LogCollect" in step:
        return "LogCollect"
    if "MiniAOD" in step or (step == "StepOneProc" and "MiniAOD" in request):
        return "MINIAOD"
    if step == "StepOneProc" and re.search(r"\d\dDR", request):
        return "DIGIRECO"
    if step == "MonteCarloFromGEN" or (step.endswith("_0") and re.search(r"\d\dGS", campaign)):
        return "GENSIM"
    if step.endswith("_0"):
        return "DIGI"
    return "RECO" if step.endswith("_1") or step.lower() == "reco" else None


def add_cmssw_fields(values: Values, fields: dict[str, Any]) -> None:
    """Set the events, I/O and HS06 hours that CMSSW and the pilot reported. Reads the usage fields."""
    for field, (counter, unit) in _COUNTERS.items():
        if reports := _reports(values, counter):
            fields[field] = sum(reports) / unit
    if reports := _reports(values, "events"):
        _add_events(max(reports), fields)  # each step works on the same events
    if hs06 := _hs06_per_core(values):
        fields["BenchmarkJobHS06"] = hs06
        fields |= {field: hs06 * fields[hours] for field, hours in _HS06_HOURS.items() if hours in fields}


def _reports(values: Values, counter: str) -> list[float]:
    """Return the counter's value for the whole job, or else for each of its `cmsRun` steps."""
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
