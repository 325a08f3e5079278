"""Undoes what the CMS spider, dmwm/cms-htcondor-es, does to a job's attributes.

The spider mixes its own fields with the attributes, fills in defaults, renames some attributes and overwrites others.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from archiver.records.dates import as_date
from archiver.records.jobs.cms import POST_JOB_STATES
from archiver.records.site_and_account import STATUS_NAMES

_SPIDER_FIELDS = re.compile(
    r"metadata|_id|@timestamp|RecordTime|DataCollection(Date)?|ScheddName|CMS_Pool|Status|Universe|VO|task"
    r"|Type|TaskType|WMAgent_TaskType|Campaign|CMS_CampaignType|Workflow|FormattedCrabId|CRAB_TaskCreationDate"
    r"|JobFailed|ErrorType|ErrorClass|ExitCode|Site|Tier|Country|InputData|OverflowType|Affiliation(Institute|Country)"
    r"|(Committed)?(WallClock|Core)Hr|CpuTimeHr|CpuEff(Outlier)?|(Cpu)?Badput|QueueHrs|MemoryMB|DiskUsageGB"
    r"|DataLocations(Count)?|Original_DESIRED_Sites|DesiredSiteCount"
    r"|CMSPrimary(PrimaryDataset|ProcessedDataset|DataTier)"
    r"|PilotRestLifeTimeMins|HasSingularity|CPUModel(Name)?|Processor|(Output|Completed|Max)Files"
    r"|CMSSW((Major)?Version|ReleaseSeries|Done|WallHrs|KLumis)|(K|Mega)Events|(In|Out)putGB|(Read|Write)Time(Hrs|Mins)"
    r"|SinceLastCMSSWUpdateHrs|StageOutHrs|ReadOp(s|Segment)Percent|ChirpCMSSW_SiteIO"
    r"|(CMSSW|HS06|DB12)?(Cpu)?(EventRate|TimePerEvent)|BenchmarkJob(HS06|DB12)|(HS06|DB12)((Committed)?Core|CpuTime)Hr"
)
_DEFAULTS = {
    "CMS_JobType": "Unknown",
    "CMS_WMTool": "UNKNOWN",
    "CRAB_AsyncDest": "Unknown",
    "GLIDEIN_CMSSite": "Unknown",
    "CMSGroups": ["UNKNOWN"],
    "DESIRED_Sites": ["UNKNOWN"],
    "HasBeenTimingTuned": False,
    "RequestCpus": 1.0,  # as a real, for a request that could not be evaluated
    "RequestMemory_Eval": 2,  # how the bindings' `undefined` comes out
}
# The spider drops these attributes, and gives their names to the values from before the schedd rounded them.
_ONLY_UNROUNDED = ("DiskUsage", "ExecutableSize", "ImageSize", "NumCkpts", "RequestDisk", "ResidentSetSize")
_RENAMED = {
    "CondorExitCode": "ExitCode",
    "RequestMemory_Eval": "RequestMemory",
    **{name: f"{name}_RAW" for name in _ONLY_UNROUNDED},
}
_FROM_PILOT = re.compile(r"GLIDE(IN|CLIENT)_.*|CMSSite|Gatekeeper")  # these have lost the prefix MATCH_EXP_JOB_
_SPLIT_AT_COMMAS = ("DESIRED_Sites", "CMSGroups", "x509UserProxyFQAN")
# MONIT has dates in milliseconds. The conversion restores the dates that have a field, which these lack.
_OTHER_DATES = re.compile(r"(MATCH_)?GLIDEIN_To(Die|Retire)|LastRemoteStatusUpdate|ChirpCMSSWLastUpdate")
_HIGHEST_OF_STEPS = ("LastUpdate", "Events", "MaxLumis", "MaxFiles")
_STATUS_CODES = {name: code for code, name in STATUS_NAMES.items()}
_POST_JOB_STATUSES = {state: status for status, state in POST_JOB_STATES.items()}


def is_from_spider(document: Mapping[str, Any]) -> bool:
    """Recognise a whole document, or the short form that the spider gives a job in the queue."""
    is_short = "JobStatus" not in document and document.get("Status") in ("Idle", "Running", "Held")
    return document.keys() >= {"RecordTime", "CoreHr", "CpuBadput"} and ("DataCollection" in document or is_short)


def spider_attributes(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the job's attributes, by lower-case name."""
    fields = {
        name: _as_in_ad(name, value)
        for name, value in document.items()
        if not (value is None or _SPIDER_FIELDS.fullmatch(name) or _is_default(name, value))
    }
    fields.setdefault("JobStatus", _STATUS_CODES.get(str(document.get("Status"))))
    if "JobFailed" not in document:  # an early spider, which left the exit code alone
        fields["ExitCode"] = document.get("ExitCode")
    _undo_analysis_defaults(fields, document)
    _undo_sums_of_steps(fields)
    fields |= _reads_by_site(document.get("ChirpCMSSW_SiteIO"))
    kept = {name: value for name, value in fields.items() if name not in _RENAMED}
    renamed = {_RENAMED[name]: value for name, value in fields.items() if name in _RENAMED}
    return {
        (f"MATCH_EXP_JOB_{name}" if _FROM_PILOT.fullmatch(name) else name).lower(): value
        for name, value in (kept | renamed).items()
    }


def _is_default(name: str, value: Any) -> bool:
    return name in _DEFAULTS and type(value) is type(_DEFAULTS[name]) and value == _DEFAULTS[name]


def _as_in_ad(name: str, value: Any) -> Any:
    if name in _SPLIT_AT_COMMAS and type(value) is list:
        return ",".join(map(str, value))
    return _seconds(value) if _OTHER_DATES.fullmatch(name) else value


def _seconds(date: Any) -> Any:
    return as_date(date) or as_date(date // 1000) or date if type(date) is int else date


def _undo_analysis_defaults(fields: dict[str, Any], document: Mapping[str, Any]) -> None:
    """Take out what the spider fills in for analysis jobs, and restore CRAB's own words for the post-job's status."""
    if document.get("Type") == "analysis" and fields.get("CMS_JobType") == "Analysis":
        del fields["CMS_JobType"]
    status = fields.pop("CRAB_PostJobStatus", None)
    if type(status) is not str or status == document.get("Status"):
        return
    fields["CRAB_PostJobStatus"] = _POST_JOB_STATUSES.get(status, status)
    # The spider derives these two fields before it fills in the attributes, so the fields show the ad's own values.
    if _seconds(fields.get("CompletionDate")) != document.get("DataCollection"):
        fields.pop("CompletionDate", None)
    if document.get("CommittedWallClockHr") == 0:
        fields["CommittedTime"] = 0


def _undo_sums_of_steps(fields: dict[str, Any]) -> None:
    """Take each step's counter, such as `ChirpCMSSW_cmsRun1_Elapsed`, out of the job's, to which the spider adds it."""
    steps = defaultdict(list)
    for name, value in fields.items():
        if name.startswith("ChirpCMSSW_") and "IOSite" not in name:
            steps["ChirpCMSSW" + name.split("_", 2)[-1]].append(value)
    for name, values in steps.items():
        total = fields.pop(name, None)
        if any(type(value) not in (int, float) for value in (total, *values)):
            continue
        if name.endswith(_HIGHEST_OF_STEPS):
            if total > max(values):
                fields[name] = total
        elif total > sum(values) and not math.isclose(total, sum(values), rel_tol=1e-12):
            fields[name] = total - sum(values)


def _reads_by_site(entries: Any) -> dict[str, Any]:
    """Return the attributes that the spider has gathered into its list of reads by site."""
    attributes = {}
    for entry in entries if type(entries) is list else ():
        if type(entry) is dict:
            step = f"_{entry['ChirpString']}_" if entry.get("ChirpString") else ""
            for counter in ("ReadBytes", "ReadTimeMS"):
                attributes[f"ChirpCMSSW{step}IOSite_{entry.get('SiteName')}_{counter}"] = entry.get(counter)
    return attributes
