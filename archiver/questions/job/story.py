"""One job's story: its wait, attempts, transfers and end, what it used, and how it compares with its task."""

from dataclasses import dataclass

from archiver.condor.codes import MIN_VACATE_CODE, JobStatus, VacateCode
from archiver.core.times import HOUR, iso_time, iso_time_or_none
from archiver.questions import figures
from archiver.questions.figures import disk_mb, number, seconds_of
from archiver.questions.formatting import Cell
from archiver.questions.grouping import group_by
from archiver.questions.meanings import exit_code_of, outcome_meaning, reason_meaning
from archiver.questions.measures import FAILED_RUNS, IS_RUN, RUN_COUNT, Is, count, percentile
from archiver.questions.people import people_of
from archiver.questions.totals import LeftOut, counted_in, left_out_classes, left_out_of
from archiver.questions.usage.amounts import core_hours_of
from archiver.records.jobs.model import Attempt, Job
from archiver.records.jobs.outcome import was_held_to_the_end
from archiver.records.jobs.run_times import number_of_starts, start_of_first_run, start_of_last_run
from archiver.records.snapshots.model import Event
from archiver.records.transfers.model import Transfer
from archiver.records.transfers.owning_job import may_be_of
from archiver.store.archive import Archive
from archiver.store.query import OLDEST_FIRST, Json, all_of, between, order, term
from archiver.store.search import RUNS
from archiver.store.searches import documents, read_as, records

_SHADOW_LOG_DELAY = 300  # seconds for which a shadow may log after its job's end
_PEER_PERCENTILES = {
    field: (percentile("Median", field, 50), percentile("95th percentile", field, 95))
    for field in ("LastRunWallClockHr", "QueueHrs", "MemoryMB", "CpuEff")
}
_WORKFLOW_FIELDS = {
    **{part.lower(): f"Workflow{part}" for part in ("System", "Run", "Step", "Node", "Role", "Retry")},
    "manager": "WorkerManager",
    "scratch_dir": "WorkerScratchDir",
    "debug_log": "WorkerDebugLog",
}


@dataclass
class FileTransfer:
    time: str | None
    attempt: int | None
    direction: str | None
    protocol: str | None
    url: str | None
    endpoint: str | None
    site: str | None
    bytes: int | None
    seconds: float | None
    bytes_per_second: float | None
    tries: int | None
    success: bool | None
    error_class: str | None
    error: str | None
    started: str | None


def _transfers_of(archive: Archive, job: Json) -> list[FileTransfer]:
    """List a job's transfers in the order of their records, including unlinked transfers that fit the job."""
    if "ClusterId" not in job or "ProcId" not in job:
        return []
    numbers = all_of(term("ClusterId", job["ClusterId"]), term("ProcId", job["ProcId"]))
    transfers = (
        read_as(Transfer, stored) for stored in documents(archive, "transfers", numbers) if may_be_of(stored, job)
    )
    return [
        FileTransfer(
            *(file.timestamp, file.Attempt, file.Direction, file.Protocol, file.TransferUrl, file.Endpoint, file.Site),
            *(file.Bytes, file.Seconds, file.BytesPerSecond, file.Tries),
            *(file.TransferSuccess, file.ErrorClass, file.TransferError),
            # Without a time of its own, a file is taken to have ended when its record was written.
            iso_time_or_none(file.TransferStartTime or (file.EpochWriteDate or 0) - round(file.Seconds or 0) or None),
        )
        for file in sorted(transfers, key=_transfer_order)
    ]


def _transfer_order(transfer: Transfer) -> tuple[int, bool, str, int]:
    record, _, position = (transfer.TransferId or "").rpartition("#")
    return transfer.EpochWriteDate or 0, transfer.Direction == "output", record, int(position)


@dataclass
class Staging:
    """The transfer of all of a run's input, or of all its output."""

    direction: str
    started: str
    seconds: int


@dataclass
class Execution:
    started: str | None
    run_seconds: float | None
    site: str | None
    host: str | None
    staging: list[Staging]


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
    requested_memory_mb: float | None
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
    last_status: str | None  # `Idle` or `Held`, for a job that was removed in that state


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
    on_host: int | None  # their runs there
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
    suspended_seconds: float | None  # in all runs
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


def describe_job(archive: Archive, document: Json, *, is_finished: bool) -> JobDetails:
    """Gather a job's story from the job's document or, for an unfinished job, from the latest attempt's."""
    job, people = read_as(Job, document), people_of(archive)
    same_job = term("GlobalJobId", job.GlobalJobId or "")
    attempts = list(documents(archive, "attempts", same_job, sort=[*OLDEST_FIRST, order("Attempt")]))
    is_counted = job.UsageClass not in left_out_classes(archive.config.records.count_mirrors).values
    first_start = start_of_first_run(document)
    waited = max(first_start - job.QDate, 0) if first_start and job.QDate is not None else seconds_of(job.QueueHrs)
    hold = _hold(job) or _interruption(job.LastHoldReason, job.LastHoldReasonCode, job.LastHoldReasonSubCode)
    return JobDetails(
        id=job.GlobalJobId,
        job=figures.short_id(job),
        schedd=job.ScheddName,
        user=people.name_in(document),
        task=job.Task,
        project=job.Project,
        group=job.Group,
        workflow={name: document[field] for name, field in _WORKFLOW_FIELDS.items() if field in document} or None,
        command=job.Cmd,
        arguments=job.Arguments or job.Args,
        files={"directory": job.Iwd, "output": job.Out, "error": job.Err, "log": job.UserLog},
        submitted=iso_time_or_none(job.QDate),
        wait_seconds=waited,
        first_started=iso_time_or_none(first_start),
        starts=number_of_starts(document),
        last_run=_execution(document) if first_start or job.Host is not None else None,
        suspended_seconds=job.CumulativeSuspensionTime,
        attempts=[_attempt(attempt, job) for attempt in attempts],
        transfers=_transfers_of(archive, document),
        hold=Hold(**vars(hold), times=job.NumHolds, released=job.ReleaseReason) if hold else None,
        eviction=_eviction(job),
        end=_end(document) if is_finished else None,
        usage_class=job.UsageClass,
        is_counted=is_counted,
        nodes=number(job.Nodes),
        cores=number(job.Cores),
        gpus=number(job.Gpus),
        core_hours=job.CoreHr and core_hours_of(document, attempts if is_finished else ()),
        cpu_efficiency_percent=job.CpuEff,
        resources={
            "memory_mb": ResourceUse(number(job.RequestedMemoryMB), job.MemoryMB),
            "disk_mb": ResourceUse(disk_mb(job.RequestedDiskGB), disk_mb(job.DiskUsageGB)),
            "cpus": ResourceUse(number(job.RequestedCpus), number(job.UsedCpus)),
            "gpus": ResourceUse(number(job.RequestedGpus), number(job.UsedGpus)),
            "run_seconds": ResourceUse(figures.time_limit_seconds(job), seconds_of(job.LastRunWallClockHr)),
        },
        invalid=job.invalid or {},
        flags=job.flags or [],
        shadow_errors=_shadow_errors(archive, job, is_finished=is_finished),
        comparison=_peers(archive, job, people.field, is_counted=is_counted)
        if is_finished and job.Task is not None
        else None,
    )


def _execution(document: Json) -> Execution:
    job, started = read_as(Job, document), start_of_last_run(document)
    staging = [
        Staging(direction, iso_time(start), end - start)
        for direction, start, end in (
            ("input", job.JobCurrentStartTransferInputDate, job.JobCurrentFinishTransferInputDate),
            ("output", job.JobCurrentStartTransferOutputDate, job.JobCurrentFinishTransferOutputDate),
        )
        if started and start and end and started <= start < end  # an ad keeps an earlier run's dates
    ]
    return Execution(iso_time_or_none(started), seconds_of(job.LastRunWallClockHr), job.Site, job.Host, staging)


def _attempt(document: Json, job: Job) -> ArchivedAttempt:
    attempt = read_as(Attempt, document)
    outcome, reason = attempt.Outcome, None
    if outcome in ("Held", "Evicted"):
        reason = _hold(attempt) or _vacating(attempt)
    elif outcome == "Removed" and attempt.EndReason is not None:
        reason = Interruption(attempt.EndReason, None, None, None)
    is_last = attempt.Attempt == job.NumShadowStarts
    ended_with_job = is_last and (job.RecordTime or 0) - (attempt.RecordTime or 0) < _SHADOW_LOG_DELAY
    ending: Job = attempt
    if outcome == "Evicted" and not reason and ended_with_job and job.Outcome == "Removed":
        ending = job  # the attempt's record says only that it did not finish; the job's says why
    return ArchivedAttempt(
        **vars(_execution(document)),
        attempt=attempt.Attempt,
        ended=attempt.timestamp,
        requested_memory_mb=number(attempt.RequestedMemoryMB),
        outcome=ending.Outcome,
        cause=ending.Cause,
        reason=reason,
    )


def _hold(job: Job) -> Interruption | None:
    return _interruption(job.HoldReason, job.HoldReasonCode, job.HoldReasonSubCode)


def _vacating(job: Job) -> Interruption | None:
    return _interruption(job.VacateReason, job.VacateReasonCode, job.VacateReasonSubCode)


def _interruption(text: str | None, code: int | None, subcode: int | None) -> Interruption | None:
    return Interruption(text, code, subcode, reason_meaning(code, subcode)) if text or code else None


def _eviction(job: Job) -> Interruption | None:
    """Return the last eviction. HTCondor gives a hold or a removal a vacate reason too."""
    code = job.VacateReasonCode or MIN_VACATE_CODE
    return None if code < MIN_VACATE_CODE or code == VacateCode.JOB_REMOVED else _vacating(job)


def _end(document: Json) -> JobEnd:
    job = read_as(Job, document)
    outcome, last_status = job.Outcome, None
    if outcome == "Removed" and (job.HoldReason or job.LastHoldReason) and was_held_to_the_end(document):
        last_status = "Held"
    elif outcome == "Removed" and job.LastJobStatus == JobStatus.IDLE:
        last_status = "Idle"
    signal = job.ExitSignal if outcome == "Signal" else None
    code, meaning = exit_code_of(job), outcome_meaning(job)
    return JobEnd(job.timestamp, outcome, job.Cause, code, signal, meaning, job.EndReason, last_status)


def _shadow_errors(archive: Archive, job: Job, *, is_finished: bool) -> list[ShadowMessage]:
    errors, ids = [], {"ScheddName": job.ScheddName, "ClusterId": job.ClusterId, "ProcId": job.ProcId}
    if None not in ids.values():
        # The log names a job by its number alone, which the schedd may have used before.
        until = job.RecordTime + _SHADOW_LOG_DELAY if is_finished and job.RecordTime else None
        query = all_of(*map(term, ids, ids.values()), between(job.QDate, until))
        events = records(archive, "events", Event, query, sort=OLDEST_FIRST)
        errors = [ShadowMessage(event.timestamp, event.ReasonClass, event.Message) for event in events]
    if not errors and job.LastShadowException is not None:
        return [ShadowMessage(None, None, job.LastShadowException)]
    return errors


def _peers(archive: Archive, job: Job, user_field: str, *, is_counted: bool) -> Peers | None:
    names = {"Task": job.Task, "SubTask": job.SubTask, user_field: getattr(job, user_field)}
    alike = (term(field, name) for field, name in names.items() if name is not None)
    others = all_of(*alike, but=[term("GlobalJobId", job.GlobalJobId or "")])
    # A job that totals leave out is compared with its own class.
    peers = counted_in(archive, others) if is_counted else all_of(others, term("UsageClass", job.UsageClass))
    counts = [count("Jobs", where) for where in (Is("JobFailed", (1,)), Is("Cause", (job.Cause or "",)))]
    measures = [*counts, *(rank for ranks in _PEER_PERCENTILES.values() for rank in ranks)]
    if not (group := next(group_by(archive, "jobs", peers, [], measures), None)):
        return None
    all_failed, same_cause = (int(group.total(subset)) for subset in counts)
    runs_there = all_of(peers, IS_RUN.query, term("Host", job.Host or ""))
    on_host = list(group_by(archive, RUNS, runs_there, [], [FAILED_RUNS]))
    there, failed_there = (int(sum(runs.total(part) for runs in on_host)) for part in (RUN_COUNT, FAILED_RUNS))

    def compare(value: float | None, field: str, factor: int = 1) -> PeerComparison:
        values = number(value), *map(group.value, _PEER_PERCENTILES[field])
        return PeerComparison(*(None if value is None else round(value * factor, 3) for value in values))

    return Peers(
        jobs=group.count,
        failed=all_failed,
        same_cause=same_cause if job.Cause else None,
        on_host=there if job.Host else None,
        failed_on_host=failed_there if job.Host else None,
        run_seconds=compare(job.LastRunWallClockHr, "LastRunWallClockHr", HOUR),
        wait_seconds=compare(job.QueueHrs, "QueueHrs", HOUR),
        memory_mb=compare(job.MemoryMB, "MemoryMB"),
        cpu_efficiency_percent=compare(job.CpuEff, "CpuEff"),
        left_out=left_out_of(archive, others) if is_counted else [],
    )
