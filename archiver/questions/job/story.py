"""One job's story: its wait, its attempts, its end, what it used, and how it compares with its task."""

from dataclasses import dataclass

from archiver.condor.codes import MIN_VACATE_CODE, VacateCode
from archiver.core.times import HOUR, iso_time_or_none
from archiver.questions import figures
from archiver.questions.blocks import Cell
from archiver.questions.figures import disk_mb, number, seconds_of
from archiver.questions.job.transfers import FileTransfer, transfers_of
from archiver.questions.meanings import exit_code_of, outcome_meaning, reason_meaning
from archiver.questions.totals import LeftOut, counted_in, left_out_classes, left_out_of
from archiver.records.jobs.run_times import number_of_starts, start_of_first_run, start_of_last_run
from archiver.store.archive import Archive
from archiver.store.query import OLDEST_FIRST, TIME, Json, all_of, between, order, term
from archiver.store.searches import aggregate, documents

SHADOW_LOG_DELAY = 300  # seconds for which a shadow may log after its job's end
_WORKFLOW_FIELDS = {
    **{part.lower(): f"Workflow{part}" for part in ("System", "Run", "Step", "Node", "Role", "Retry")},
    "manager": "WorkerManager",
    "scratch_dir": "WorkerScratchDir",
    "debug_log": "WorkerDebugLog",
}


@dataclass
class Execution:
    started: str | None
    run_seconds: float | None
    site: str | None
    host: str | None


@dataclass
class Interruption:
    """Why a job was held or evicted."""

    text: str | None
    code: int | None
    subcode: int | None
    meaning: str | None


@dataclass
class Hold(Interruption):
    times: int | None
    released: str | None


@dataclass
class ArchivedAttempt(Execution):
    attempt: int | None
    ended: str | None
    outcome: str | None
    cause: str | None
    reason: Interruption | None


@dataclass
class JobEnd:
    time: str | None
    outcome: str | None
    cause: str | None
    exit_code: int | None
    signal: int | None
    meaning: str
    reason: str | None


@dataclass
class ResourceUse:
    requested: float | None
    used: float | None


@dataclass
class ShadowMessage:
    time: str | None
    class_: str | None
    message: str | None


@dataclass
class PeerComparison:
    job: float | None
    median: float | None
    p95: float | None


@dataclass
class Peers:
    """The user's other jobs of the same task and step."""

    jobs: int
    failed: int
    same_cause: int | None
    on_host: int | None
    failed_on_host: int | None
    run_seconds: PeerComparison
    wait_seconds: PeerComparison
    memory_mb: PeerComparison
    cpu_efficiency_percent: PeerComparison
    left_out: list[LeftOut]


@dataclass
class JobDetails:
    id: str | None
    job: str
    schedd: str | None
    user: str | None
    task: str | None
    project: Cell
    group: Cell
    workflow: dict[str, str | int] | None  # only the parts that the job has
    command: str | None
    arguments: str | None
    files: dict[str, str | None]
    submitted: str | None
    wait_seconds: float | None
    first_started: str | None
    starts: int | None
    last_run: Execution | None
    attempts: list[ArchivedAttempt]
    transfers: list[FileTransfer]
    hold: Hold | None
    eviction: Interruption | None
    end: JobEnd | None
    usage_class: str | None
    is_counted: bool  # in totals
    nodes: float | None
    cores: float | None
    gpus: float | None
    core_hours: float | None
    cpu_efficiency_percent: float | None
    resources: dict[str, ResourceUse]  # of one node, in the last run
    invalid: Json
    flags: list[str]
    shadow_errors: list[ShadowMessage]
    comparison: Peers | None


def describe_job(archive: Archive, job: Json, *, is_finished: bool) -> JobDetails:
    """Gather a job's story. `job` is its document or, while it is unfinished, that of its latest attempt."""
    get = job.get
    same_job = term("GlobalJobId", get("GlobalJobId", ""))
    attempts = documents(archive, "attempts", same_job, sort=[*OLDEST_FIRST, order("Attempt")])
    is_counted = get("UsageClass") not in left_out_classes(archive.config.records.count_mirrors).values
    first_start = start_of_first_run(job)
    waited = max(first_start - job["QDate"], 0) if first_start and "QDate" in job else seconds_of(job, "QueueHrs")
    hold = _interruption(job, "HoldReason") or _interruption(job, "LastHoldReason")
    return JobDetails(
        id=get("GlobalJobId"),
        job=figures.short_id(job),
        schedd=get("ScheddName"),
        user=get("UserName"),
        task=get("Task"),
        project=get("Project"),
        group=get("Group"),
        workflow={name: job[field] for name, field in _WORKFLOW_FIELDS.items() if field in job} or None,
        command=get("Cmd"),
        arguments=get("Arguments") or get("Args"),
        files={"directory": get("Iwd"), "output": get("Out"), "error": get("Err"), "log": get("UserLog")},
        submitted=iso_time_or_none(get("QDate")),
        wait_seconds=waited,
        first_started=iso_time_or_none(first_start),
        starts=number_of_starts(job),
        last_run=_execution(job) if first_start or "Host" in job else None,
        attempts=[_attempt(attempt, job) for attempt in attempts],
        transfers=transfers_of(archive, job),
        hold=Hold(**vars(hold), times=get("NumHolds"), released=get("ReleaseReason")) if hold else None,
        eviction=_eviction(job),
        end=_end(job) if is_finished else None,
        usage_class=get("UsageClass"),
        is_counted=is_counted,
        nodes=number(job, "Nodes"),
        cores=number(job, "Cores"),
        gpus=number(job, "Gpus"),
        core_hours=get("CoreHr"),
        cpu_efficiency_percent=get("CpuEff"),
        resources={
            "memory_mb": ResourceUse(number(job, "RequestedMemoryMB"), get("MemoryMB")),
            "disk_mb": ResourceUse(disk_mb(job, "RequestedDiskGB"), disk_mb(job, "DiskUsageGB")),
            "cpus": ResourceUse(number(job, "RequestedCpus"), number(job, "UsedCpus")),
            "gpus": ResourceUse(number(job, "RequestedGpus"), number(job, "UsedGpus")),
            "run_seconds": ResourceUse(figures.time_limit_seconds(job), seconds_of(job, "LastRunWallClockHr")),
        },
        invalid=get("invalid", {}),
        flags=get("flags", []),
        shadow_errors=_shadow_errors(archive, job, is_finished=is_finished),
        comparison=_peers(archive, job, is_counted=is_counted) if is_finished and "Task" in job else None,
    )


def _execution(job: Json) -> Execution:
    started = iso_time_or_none(start_of_last_run(job))
    return Execution(started, seconds_of(job, "LastRunWallClockHr"), job.get("Site"), job.get("Host"))


def _attempt(attempt: Json, job: Json) -> ArchivedAttempt:
    outcome, reason = attempt.get("Outcome"), None
    if outcome in ("Held", "Evicted"):
        reason = _interruption(attempt, "HoldReason") or _interruption(attempt, "VacateReason")
    elif outcome == "Removed" and "EndReason" in attempt:
        reason = Interruption(attempt["EndReason"], None, None, None)
    is_last = attempt.get("Attempt") == job.get("NumShadowStarts")
    ended_with_job = is_last and job.get("RecordTime", 0) - attempt.get("RecordTime", 0) < SHADOW_LOG_DELAY
    ending = attempt
    if outcome == "Evicted" and not reason and ended_with_job and job.get("Outcome") == "Removed":
        ending = job  # the attempt's record says only that it did not finish; the job's says why
    return ArchivedAttempt(
        **vars(_execution(attempt)),
        attempt=attempt.get("Attempt"),
        ended=attempt.get(TIME),
        outcome=ending.get("Outcome"),
        cause=ending.get("Cause"),
        reason=reason,
    )


def _interruption(job: Json, field: str) -> Interruption | None:
    text, code, subcode = job.get(field), job.get(f"{field}Code"), job.get(f"{field}SubCode")
    return Interruption(text, code, subcode, reason_meaning(code, subcode)) if text or code else None


def _eviction(job: Json) -> Interruption | None:
    """The last eviction. HTCondor gives a hold or a removal a vacate reason too."""
    code = job.get("VacateReasonCode") or MIN_VACATE_CODE
    return None if code < MIN_VACATE_CODE or code == VacateCode.JOB_REMOVED else _interruption(job, "VacateReason")


def _end(job: Json) -> JobEnd:
    outcome = job.get("Outcome")
    signal = job.get("ExitSignal") if outcome == "Signal" else None
    code, meaning = exit_code_of(job), outcome_meaning(job)
    return JobEnd(job.get(TIME), outcome, job.get("Cause"), code, signal, meaning, job.get("EndReason"))


def _shadow_errors(archive: Archive, job: Json, *, is_finished: bool) -> list[ShadowMessage]:
    errors, id_fields = [], ("ScheddName", "ClusterId", "ProcId")
    if all(field in job for field in id_fields):
        # The log names a job by its number alone, which the schedd may have used before.
        until = _shadow_log_end(job) if is_finished else None
        query = all_of(*(term(field, job[field]) for field in id_fields), between(job.get("QDate"), until))
        events = documents(archive, "events", query, sort=OLDEST_FIRST)
        errors = [ShadowMessage(event.get(TIME), event.get("ReasonClass"), event.get("Message")) for event in events]
    if not errors and "LastShadowException" in job:
        return [ShadowMessage(None, None, job["LastShadowException"])]
    return errors


def _jobs_like(job: Json) -> Json:
    """The query for a job and its peers."""
    if "Task" not in job:
        return term("GlobalJobId", job.get("GlobalJobId", ""))
    return all_of(*(term(field, job[field]) for field in ("Task", "SubTask", "UserName") if field in job))


def _peers(archive: Archive, job: Json, *, is_counted: bool) -> Peers | None:
    others = all_of(_jobs_like(job), but=[term("GlobalJobId", job.get("GlobalJobId", ""))])
    # A job that totals leave out is compared with its own class.
    peers = counted_in(archive, others) if is_counted else all_of(others, term("UsageClass", job["UsageClass"]))
    subsets = {"jobs": all_of(), "failed": term("JobFailed", 1)}
    if "Cause" in job:
        subsets["same_cause"] = term("Cause", job["Cause"])
    if "Host" in job:
        subsets["on_host"] = term("Host", job["Host"])
        subsets["failed_on_host"] = all_of(subsets["on_host"], subsets["failed"])
    fields = ("LastRunWallClockHr", "QueueHrs", "MemoryMB", "CpuEff")
    aggs: Json = {field: {"percentiles": {"field": field, "percents": [50, 95]}} for field in fields}
    aggs["subsets"] = {"filters": {"filters": subsets}}
    found = aggregate(archive, "jobs", peers, aggs)
    counts = {name: bucket["doc_count"] for name, bucket in found["subsets"]["buckets"].items()} if found else {}
    if not counts.get("jobs"):
        return None

    def compare(field: str, factor: int = 1) -> PeerComparison:
        values = job.get(field), found[field]["values"]["50.0"], found[field]["values"]["95.0"]
        return PeerComparison(
            *(round(value * factor, 3) if isinstance(value, int | float) else None for value in values)
        )

    return Peers(
        jobs=counts["jobs"],
        failed=counts["failed"],
        same_cause=counts.get("same_cause"),
        on_host=counts.get("on_host"),
        failed_on_host=counts.get("failed_on_host"),
        run_seconds=compare("LastRunWallClockHr", HOUR),
        wait_seconds=compare("QueueHrs", HOUR),
        memory_mb=compare("MemoryMB"),
        cpu_efficiency_percent=compare("CpuEff"),
        left_out=left_out_of(archive, others) if is_counted else [],
    )


def _shadow_log_end(job: Json) -> int | None:
    """Return the time by which a finished job's shadow has logged all that it will."""
    return job["RecordTime"] + SHADOW_LOG_DELAY if "RecordTime" in job else None
