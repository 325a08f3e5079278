"""What a snapshot needs to know of one queued job."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import repeat
from typing import Any, NamedTuple

from archiver.ads.model import Ad, Form, RawAd
from archiver.ads.reading import parse
from archiver.config.settings import Config
from archiver.records import workflows
from archiver.records.attributes import JobAttributes
from archiver.records.normalise import Normaliser
from archiver.records.privacy import PEOPLE
from archiver.records.snapshots import FOLDED
from archiver.sources.snapshots.rows import Key, amount, key_of, name_of

WORK_FIELDS = ("ScheddName", "Type", "UserName", "Task", "SubTask")
NODE_COUNTS = tuple(f"DAG_Nodes{state}" for state in ("Total", "Done", "Failed", "Queued", "Ready", "Unready"))
MOST_SITES = 500
MOST_CORES = 100_000

_STATES = {1: "Idle", 2: "Running", 5: "Held", 6: "Running", 7: "Running"}
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestGPUs", "MaxWallTimeMins")
_HOLD_CLASSES = {1: "user", 15: "user", 3: "policy", 26: "policy"}
_ATTRIBUTES = (
    *("GlobalJobId", "ProcId", "JobStatus", "JobPrio", "QDate", "EnteredCurrentStatus", "Owner", "DESIRED_Sites"),
    *("CRAB_UserHN", "CMS_Type", "CMS_JobType", "CpusProvisioned", "RemoteHost", "LastRemoteHost"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "LastVacateTime"),
    *("VacateReason", "VacateReasonCode", "VacateReasonSubCode", *_REQUESTS, *NODE_COUNTS),
)
_NAMES_ONE_NODE = ("DAGManNodeRetry", "CRAB_Retry", "WMAgent_JobID", "bps_job_name", "pegasus_wf_dag_job_id")

# Jobs that differ only in these are alike, and are normalised once.
_OF_ONE_JOB = (
    *("globaljobid", "clusterid", "procid", "qdate", "enteredcurrentstatus", "servertime", "lastvacatetime"),
    *("vacatereason", "vacatereasoncode", "vacatereasonsubcode"),
)
_COMMAND = ("args", "arguments", "iwd", "transferinput")
_FIRST_LABEL = re.compile(r'^"[\w@-]+\.(?=[\w.-]+"$)')
_LAST_NUMBER = re.compile(r'(?<!\d)\d{1,20}"$')
_SHORTENED = {
    "remotehost": (_FIRST_LABEL, '"host.'),
    "lastremotehost": (_FIRST_LABEL, '"host.'),
    "dagnodename": (_LAST_NUMBER, '1"'),
    "crab_id": (_LAST_NUMBER, '1"'),
}
_REMEMBERED = 5000


class Profile(NamedTuple):
    """All that alike jobs share."""

    state: str  # `Running`, `Idle` or `Held`; empty for a job that is leaving the queue
    work: Key
    workflow: Key = ()
    site: str | None = None
    priority: int | None = None
    cores: float = 1
    request: Key = ()
    desired: tuple[str, ...] = ()
    needs_slot: bool = True
    hold: Key = ()
    hold_reason: str | None = None
    nodes: Key | None = None  # set for a DAGMan
    unreadable: bool = False


def projection(config: Config) -> list[str]:
    # A hidden name is also replaced wherever it is mentioned, so it must be fetched for names to match the jobs'.
    globs = [name.lower() for glob in config.privacy.pseudonymise for name in (PEOPLE if glob == "@people" else [glob])]
    known = (*PEOPLE, *JobAttributes.model_fields, *filter(str.isidentifier, config.privacy.pseudonymise))
    hidden = [name for name in known if any(fnmatchcase(name.lower(), glob) for glob in globs)]
    naming = [name for name in workflows.ATTRIBUTES if name not in _NAMES_ONE_NODE]
    return list(dict.fromkeys([*_ATTRIBUTES, *naming, *config.records.site_attributes, *hidden]))


def identify(normaliser: Normaliser, job: Mapping[str, Any], ad: Ad, schedd: str) -> dict[str, Any]:
    fields = normaliser.identify(job, ad.values, schedd)
    normaliser.privacy.apply_to_derived(fields)
    return {name: name_of(value) for name, value in fields.items()}


def profile_of(normaliser: Normaliser, ad: Ad, schedd: str) -> Profile:
    job, invalid = normaliser.attributes(ad)
    fields = identify(normaliser, job, ad, schedd)
    state = _STATES.get(job.get("JobStatus", 0), "")
    needs_slot = job.get("JobUniverse") not in (7, 12)
    is_dagman = job.get("JobUniverse") == 7 and fields.get("WorkflowRole") == "manager"

    def is_stated(name: str) -> bool:
        return name.lower() in ad.values or name.lower() in ad.expressions or name.lower() in ad.withheld

    request = {name: amount(job.get(name), MOST_CORES if name == "RequestCpus" else 1e9) for name in _REQUESTS}
    if request["RequestCpus"] is None and state == "Running":  # a request may depend on the slot
        request["RequestCpus"] = amount(ad.values.get("cpusprovisioned"), MOST_CORES)
    unreadable = any(value is None and is_stated(name) for name, value in request.items())
    desired = job.get("DESIRED_Sites")
    if state == "Idle" and (len(desired) > MOST_SITES if desired is not None else is_stated("DESIRED_Sites")):
        desired, unreadable = [FOLDED], True
    hold: Key = ()
    if state == "Held":
        code = job.get("HoldReasonCode")
        found = normaliser.errors.classify(job.get("HoldReason", ""), code, job.get("HoldReasonSubCode"))
        hold = key_of(HoldReasonCode=code, ReasonClass=found or _HOLD_CLASSES.get(code or 0, "other"))
    return Profile(
        state=state,
        work=key_of(**{name: fields.get(name) for name in WORK_FIELDS}),
        workflow=key_of(WorkflowSystem=fields.get("WorkflowSystem"), WorkflowRun=fields.get("WorkflowRun")),
        site=fields.get("Site") if state != "Idle" and needs_slot else None,
        priority=job.get("JobPrio"),
        cores=request["RequestCpus"] or 1,
        request=key_of(**request),
        desired=tuple(sorted({site[:256] for site in desired or ()})) if state == "Idle" else (),
        needs_slot=needs_slot,
        hold=hold,
        hold_reason=name_of(job.get("HoldReason")) if hold else None,
        nodes=key_of(**{name: amount(job.get(name)) for name in NODE_COUNTS}) if is_dagman else None,
        unreadable=unreadable or bool(invalid),
    )


class Profiler:
    """Gives each job's profile, and normalises only one of the jobs that are alike."""

    def __init__(self, normaliser: Normaliser, schedd: str) -> None:
        self.normaliser, self.schedd = normaliser, schedd
        self._known: dict[tuple[tuple[str, str], ...], Profile | None] = {}

    def read(self, raw: RawAd) -> tuple[Profile, dict[str, str]]:
        """Also returns the text of the attributes that are the job's own, by lower-case name."""
        if raw.form is not Form.LONG:
            ad = parse(raw)
            own = {name: str(ad.values.get(name, "")) for name in _OF_ONE_JOB}
            return profile_of(self.normaliser, ad, self.schedd), own
        names, _, texts = zip(*map(str.partition, raw.text.split("\n"), repeat(" = ")), strict=True)
        lines = dict(zip(map(str.lower, names), texts, strict=True))
        own = {name: lines.pop(name, "") for name in _OF_ONE_JOB}
        if not any(map(raw.text.__contains__, workflows.COMMAND_MARKS)):
            for name in _COMMAND:
                lines.pop(name, None)
        for name, (pattern, replacement) in _SHORTENED.items():
            if name in lines:
                lines[name] = pattern.sub(replacement, lines[name])
        key = tuple(lines.items())
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[key] = self._shared_profile(lines)
        return self._known[key] or profile_of(self.normaliser, parse(raw), self.schedd), own

    def _shared_profile(self, lines: Mapping[str, str]) -> Profile | None:
        """None when the profile depends on what was left out."""
        ad = parse(RawAd("\n".join(f"{name} = {text}" for name, text in lines.items()), self.schedd))
        references = {name for expression in ad.expressions.values() for name in expression.references}
        if not references.isdisjoint((*_OF_ONE_JOB, *_COMMAND, *_SHORTENED)):
            return None
        profile = profile_of(self.normaliser, ad, self.schedd)
        return profile if profile.nodes is None else None  # a DAG is named after its cluster
