"""Reads one queued job for a snapshot: the group that the job is counted in, and the errors that the job has met."""

import re
from collections.abc import Hashable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import repeat
from typing import Any, NamedTuple

from archiver.classad.model import Ad, Format, RawAd
from archiver.classad.reading import parse
from archiver.classad.secrets import redact_message
from archiver.condor.codes import IN_A_SLOT, LIMITS_REACHED, SCHEDD_UNIVERSES, HoldCode, JobStatus, Universe
from archiver.config.settings import Config
from archiver.records.document import Document, snapshot_document
from archiver.records.jobs import workflows
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.normalise import Normaliser
from archiver.records.jobs.usage import ALLOCATION_ATTRIBUTES, CPUS, GPUS, allocation, amount_from_text, requested
from archiver.records.privacy import PEOPLE, expand_groups
from archiver.records.site_and_account import group_of
from archiver.records.snapshots.holds import DURATION_OF_CODE, cause_of
from archiver.records.snapshots.model import OTHER, Event
from archiver.records.snapshots.rows import GroupKey, digest, key_of, keyword_value
from archiver.records.unfinished import JOB_FIELDS

WORK_FIELDS = (
    *("ScheddName", "Type", "UserName", "UserId", "AcctGroupUser"),
    *("Task", "SubTask", "WorkflowRun", "Project", "Group"),
)
NODE_COUNTS = tuple(f"DAG_Nodes{state}" for state in ("Total", "Done", "Failed", "Queued", "Ready", "Unready"))
MAX_SITES = 500

_STATES: dict[int, str] = {
    JobStatus.IDLE: "Idle",
    JobStatus.RUNNING: "Running",
    JobStatus.HELD: "Held",
    JobStatus.TRANSFERRING_OUTPUT: "Running",
    JobStatus.SUSPENDED: "Running",
}
_REQUESTS = ("RequestCpus", "RequestMemory", "RequestGPUs", "MaxWallTimeMins")
_HOLD_CLASSES: dict[int, str] = {
    HoldCode.USER_REQUEST: "user",
    HoldCode.SUBMITTED_ON_HOLD: "user",
    HoldCode.JOB_POLICY: "policy",
    HoldCode.SYSTEM_POLICY: "policy",
}
_ATTRIBUTES = (
    *("GlobalJobId", "ProcId", "JobStatus", "JobPrio", "QDate", "EnteredCurrentStatus", "Owner", "DESIRED_Sites"),
    *("AcctGroupUser", "AcctGroup", "AccountingGroup", "AutoClusterId", "LastRejMatchReason", "LastRejMatchTime"),
    *("ConcurrencyLimits", "User"),
    *("CRAB_UserHN", "CMS_Type", "CMS_JobType", "RemoteHost", "LastRemoteHost"),
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "LastVacateTime"),
    *("VacateReason", "VacateReasonCode", "VacateReasonSubCode", *_REQUESTS, *NODE_COUNTS, *ALLOCATION_ATTRIBUTES),
    *("ResidentSetSize_RAW", "JobCurrentStartDate", "RequestDisk", "DiskUsage", *DURATION_OF_CODE.values()),
    # For the hours so far: the runs, what the runs held, and whether the job only mirrors another.
    *("JobStartDate", "ShadowBday", "RemoteWallClockTime", "LastRemoteWallClockTime", "LastJobStatus"),
    *("NumShadowStarts", "NumJobReconnects", "MemoryProvisioned", "MachineAttrMemory0", "AllRemoteHosts"),
    *("MachineAttrGPUs_DeviceName0", "MachineAttrCUDADeviceName0", "GridResource", "RoutedToJobId", "Managed"),
)
_PER_NODE_ATTRIBUTES = ("DAGManNodeRetry", "CRAB_Retry", "WMAgent_JobID", "bps_job_name", "pegasus_wf_dag_job_id")

_IDS_AND_TIMES = (
    *("globaljobid", "clusterid", "procid", "qdate", "enteredcurrentstatus", "jobstartdate", "jobcurrentstartdate"),
    *("shadowbday", "remotewallclocktime", "lastremotewallclocktime"),
)
# Jobs that differ only in these attributes are alike, and are normalised once.
_PER_JOB_ATTRIBUTES = (
    *(*_IDS_AND_TIMES, "servertime", "lastrejmatchtime", "residentsetsize_raw"),
    *("lastvacatetime", "vacatereason", "vacatereasoncode", "vacatereasonsubcode"),
    *("requestdisk", "diskusage", "transferinputsizemb"),  # by default, the first refers to one of the others
)
# `JobGrouper.read` gives the text of these attributes too. A slot's size is filled in a moment after a run's start.
RUN_ATTRIBUTES, HOST_ATTRIBUTES = (*_IDS_AND_TIMES, "memoryprovisioned"), ("remotehost", "lastremotehost")
_COPIED = ("memoryprovisioned", *HOST_ATTRIBUTES)
_COMMAND = ("args", "arguments", "iwd", "transferinput")
_FIRST_LABEL = re.compile(r'^"[\w@-]+\.(?=[\w.-]+"$)')
_LAST_NUMBER = re.compile(r'(?<!\d)\d{1,20}"$')
# These attributes differ between jobs only in a part that `JobGroup` does not use, which is replaced.
_SHORTENED = {
    "remotehost": (_FIRST_LABEL, '"host.'),
    "lastremotehost": (_FIRST_LABEL, '"host.'),
    "dagnodename": (_LAST_NUMBER, '1"'),
    "crab_id": (_LAST_NUMBER, '1"'),
    "routedtojobid": (re.compile(r'^"[\d.]+"$'), '"1.0"'),
}
_GROUP_CACHE_SIZE = 5000


class JobGroup(NamedTuple):
    """The facts that jobs are counted by. Jobs with equal facts are counted together."""

    state: str  # `Running`, `Idle` or `Held`; empty for a job that is leaving the queue
    work: GroupKey
    workflow: GroupKey = ()
    site: str | None = None
    priority: int | None = None
    cores: float = 1
    gpus: float = 0
    request: GroupKey = ()
    desired: tuple[str, ...] = ()
    matching: GroupKey = ()  # of an idle job: its autocluster and accounting group
    rejection: str | None = None
    needs_slot: bool = True  # in this pool
    hold: GroupKey = ()
    hold_reason: str | None = None
    nodes: GroupKey | None = None  # set for a DAGMan
    unreadable: bool = False
    over_memory: bool = False  # a running job has used more than it asked for
    over_time: bool = False


def projection(config: Config) -> list[str]:
    """Return the attributes to ask a schedd for."""
    # A hidden name is also replaced wherever it is mentioned, so it must be fetched for names to match the jobs'.
    globs = expand_groups(config.privacy.pseudonymise)
    known = (*PEOPLE, *JobAttributes.model_fields, *filter(str.isidentifier, config.privacy.pseudonymise))
    hidden = [name for name in known if any(fnmatchcase(name.lower(), glob) for glob in globs)]
    naming = [name for name in workflows.ATTRIBUTES if name not in _PER_NODE_ATTRIBUTES]
    records = config.records
    configured = (*records.site_attributes, *records.project_attributes, *records.group_attributes)
    configured += tuple(name for name in records.promote if name in JOB_FIELDS)
    return list(dict.fromkeys([*_ATTRIBUTES, *naming, *records.user_attributes, *configured, *hidden]))


def identify(normaliser: Normaliser, job: Mapping[str, Any], ad: Ad, schedd: str) -> dict[str, Any]:
    """Return the job's user, task and site, under the privacy rules."""
    fields = normaliser.identify(job, ad.values, schedd)
    normaliser.privacy.apply_to_derived(fields)
    fields["AcctGroupUser"] = job.get("AcctGroupUser")
    return {name: keyword_value(value) for name, value in fields.items()}


def job_group_of(normaliser: Normaliser, ad: Ad, schedd: str) -> JobGroup:
    job, invalid, _ = normaliser.attributes(ad)
    fields = identify(normaliser, job, ad, schedd)
    state = _STATES.get(job.get("JobStatus", 0), "")
    universe = job.get("JobUniverse")
    runs_on_schedd = universe in SCHEDD_UNIVERSES
    is_dagman = universe == Universe.SCHEDULER and fields.get("WorkflowRole") == "manager"

    def is_stated(name: str) -> bool:
        return name.lower() in ad.values or name.lower() in ad.expressions or name.lower() in ad.withheld

    request = {
        name: amount_from_text(job.get(name), CPUS.limit if name == "RequestCpus" else 1e9) for name in _REQUESTS
    }
    if state == "Running":  # a request may depend on the slot
        request["RequestCpus"] = requested(ad, CPUS)
        if is_stated("RequestGPUs"):
            request["RequestGPUs"] = requested(ad, GPUS)
    allocated = allocation(ad, normaliser.charge if state == "Running" else "request")
    unreadable = any(value is None and is_stated(name) for name, value in request.items())
    desired = job.get("DESIRED_Sites")
    if state == "Idle" and (len(desired) > MAX_SITES if desired is not None else is_stated("DESIRED_Sites")):
        desired, unreadable = [OTHER], True
    hold: GroupKey = ()
    hold_reason = keyword_value(job.get("HoldReason")) if state == "Held" else None
    if state == "Held":
        code, subcode = job.get("HoldReasonCode"), job.get("HoldReasonSubCode")
        error_class = normaliser.errors.classify(job.get("HoldReason", ""), code, subcode)
        hold = key_of(HoldReasonCode=code, ReasonClass=error_class or _HOLD_CLASSES.get(code or 0, "other"))
        hold += key_of(HoldReasonSubCode=subcode, HoldCause=hold_reason and cause_of(hold_reason))
    matching, rejection = key_of(), None
    if state == "Idle":
        group = keyword_value(group_of(ad.values, ("acctgroup", "accountinggroup")))
        matching = key_of(AutoClusterId=job.get("AutoClusterId"), AccountingGroup=group)
        rejection = keyword_value(_rejection_of(job))
    return JobGroup(
        state=state,
        work=key_of(**{name: fields.get(name) for name in WORK_FIELDS}),
        workflow=key_of(WorkflowSystem=fields.get("WorkflowSystem")),
        site=fields.get("Site") if state != "Idle" and not runs_on_schedd else None,
        priority=job.get("JobPrio"),
        cores=allocated.cores,
        gpus=allocated.gpus,
        request=key_of(**request),
        desired=tuple(sorted({site[:256] for site in desired or ()})) if state == "Idle" else (),
        matching=matching,
        rejection=rejection,
        needs_slot=not runs_on_schedd and universe != Universe.GRID,
        hold=hold,
        hold_reason=hold_reason,
        nodes=key_of(**{name: amount_from_text(job.get(name)) for name in NODE_COUNTS}) if is_dagman else None,
        unreadable=unreadable or bool(invalid),
    )


def _rejection_of(job: Mapping[str, Any]) -> str:
    """Return the rejection with only this job's limits. The negotiator names the limits of all the submitter's jobs."""
    rejection: str = job.get("LastRejMatchReason", "").strip()
    if reached := LIMITS_REACHED.match(rejection):
        held = re.split(r"(?::[^,\s]*)?(?:[,\s]+|$)", job.get("ConcurrencyLimits", "").lower())
        if limits := [name for name in reached[1].split(", ") if name in held]:
            return f"concurrency limit {', '.join(limits)} reached"
    return rejection


class JobGrouper:
    """Gives each job's group, and normalises only one of the jobs that are alike."""

    def __init__(self, normaliser: Normaliser, schedd: str) -> None:
        self.normaliser, self.schedd = normaliser, schedd
        self._known: dict[tuple[tuple[str, str], ...], tuple[JobGroup, RawAd] | None] = {}

    def read(self, raw: RawAd) -> tuple[JobGroup, dict[str, str], RawAd]:
        """Return the job's group, the text of its per-job attributes by lower-case name, and its other attributes.

        The last is an ad that all jobs which are alike share, or else the job's whole ad.
        """
        if raw.form is not Format.LONG:
            ad = parse(raw)
            job_texts = {name: str(ad.values.get(name, "")) for name in (*_PER_JOB_ATTRIBUTES, *_COPIED)}
            return job_group_of(self.normaliser, ad, self.schedd), job_texts, raw
        # This runs for every job in the queue, and `map` is faster than a loop.
        names, _, texts = zip(*map(str.partition, raw.text.split("\n"), repeat(" = ")), strict=True)
        lines = dict(zip(map(str.lower, names), texts, strict=True))
        job_texts = {name: lines.pop(name, "") for name in _PER_JOB_ATTRIBUTES}
        for name in _COPIED:
            job_texts[name] = lines.get(name, "")
        if not any(map(raw.text.__contains__, workflows.COMMAND_MARKS)):
            for name in _COMMAND:
                lines.pop(name, None)
        for name, (pattern, replacement) in _SHORTENED.items():
            if name in lines:
                lines[name] = pattern.sub(replacement, lines[name])
        key = tuple(lines.items())
        if key not in self._known:
            if len(self._known) >= _GROUP_CACHE_SIZE:
                self._known.clear()
            self._known[key] = self._shared_group(lines)
        group, shared = self._known[key] or (job_group_of(self.normaliser, parse(raw), self.schedd), raw)
        return group, job_texts, shared

    def _shared_group(self, lines: Mapping[str, str]) -> tuple[JobGroup, RawAd] | None:
        """Return the group and ad of all jobs with these attributes, or None if they refer to an omitted attribute."""
        raw = RawAd("\n".join(f"{name} = {text}" for name, text in lines.items()), self.schedd)
        ad = parse(raw)
        references = {name for expression in ad.expressions.values() for name in expression.references}
        if not references.isdisjoint((*_PER_JOB_ATTRIBUTES, *_COMMAND, *_SHORTENED)):
            return None
        group = job_group_of(self.normaliser, ad, self.schedd)
        return (group, raw) if group.nodes is None else None  # a DAG is named after its cluster


def id_in(job_texts: Mapping[str, str]) -> str:
    """Return the id, such as `12.0`, of a job that `JobGrouper` has read, or "" if it has none."""
    numbers = job_texts["clusterid"], job_texts["procid"]
    return ".".join(numbers) if all(map(str.isdecimal, numbers)) else ""


class IdleJobs:
    """Finds the oldest job, an example and the last rejection for each `request` row."""

    def __init__(self) -> None:
        self._oldest: dict[JobGroup, tuple[int, str]] = {}
        self._rejections: dict[Hashable, tuple[int, str]] = {}

    def note(self, job: JobGroup, job_id: str, submitted: int, rejected: int) -> None:
        if submitted:
            self._oldest[job] = min((submitted, job_id), self._oldest.get(job, (submitted, job_id)))
        if job.rejection and rejected:
            alike = _negotiated_with(job)
            self._rejections[alike] = max((rejected, job.rejection), self._rejections.get(alike, (0, "")))

    def fields(self, job: JobGroup) -> dict[str, Any]:
        submitted, job_id = self._oldest.get(job, (None, None))
        rejected, reason = self._rejections.get(_negotiated_with(job), (None, None))
        return {
            "OldestQDate": submitted,
            "JobId": job_id or None,
            "LastRejMatchTime": rejected,
            "LastRejMatchReason": reason,
        }


def _negotiated_with(job: JobGroup) -> Hashable:
    """Return a key for the jobs that share a rejection: a submitter's jobs in one autocluster."""
    work = dict(job.work)
    if "AutoClusterId" not in dict(job.matching):
        return job._replace(rejection=None)
    return job.matching, work.get("UserId"), work.get("AcctGroupUser")


def job_fields(normaliser: Normaliser, job: Mapping[str, Any], ad: Ad, schedd: str) -> dict[str, Any]:
    """Return the fields that name an event's job and site. `job` is what `Normaliser.attributes` gave for the ad."""
    identity = identify(normaliser, job, ad, schedd)
    fields = {name: identity.get(name) for name in (*WORK_FIELDS, "Site", "Tier", "Country", "Host")}
    fields["GlobalJobId"] = keyword_value(job.get("GlobalJobId"))
    if "ClusterId" in job and "ProcId" in job:
        fields.update(ClusterId=job["ClusterId"], ProcId=job["ProcId"], JobId=f"{job['ClusterId']}.{job['ProcId']}")
    return fields


def event_document(identity: tuple[Any, ...], at: int, message: str | None, **fields: Any) -> Document:
    event = Event(Message=keyword_value(redact_message(message[:8192])) if message else None, **fields)
    return snapshot_document("events", digest(*identity), at, event)


def reason_events(normaliser: Normaliser, ad: Ad, schedd: str, pool: str, window: range) -> Iterator[Document]:
    """Yield the errors in a queued job's hold and vacate reasons whose time is in the window."""
    job = normaliser.attributes(ad).job
    if job.get("JobStatus") in IN_A_SLOT:
        # The job has started again since, and only LastRemoteHost still tells where the eviction was.
        for name in {"remotehost", *normaliser.site_attributes} - {"lastremotehost"}:
            ad.put(name, None)
        job = normaliser.attributes(ad).job
    reasons = {"Vacate": job.get("LastVacateTime")}
    if job.get("JobStatus") == JobStatus.HELD:
        # An error that evicts a job and then holds it is one event, under whichever name it is seen first.
        same = "HoldReason" in job and job["HoldReason"] == job.get("VacateReason")
        at = (reasons.pop("Vacate") if same else None) or job.get("EnteredCurrentStatus")
        reasons["Hold"] = at
    for source, at in reasons.items():
        text, code = job.get(f"{source}Reason", ""), job.get(f"{source}ReasonCode")
        subcode = job.get(f"{source}ReasonSubCode")
        if at is not None and at in window and (error_class := normaliser.errors.classify(text, code, subcode)):
            yield event_document(
                (schedd, job.get("ClusterId"), job.get("ProcId"), at, error_class),
                at,
                text,
                EventSource=source.lower(),
                ReasonClass=error_class,
                ReasonCode=code,
                ReasonSubCode=subcode,
                Pool=pool,
                **job_fields(normaliser, job, ad, schedd),
            )
