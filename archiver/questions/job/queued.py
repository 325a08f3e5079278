"""Jobs that are still in a queue, as their schedd describes them now."""

import time
from dataclasses import dataclass, field

from archiver.condor.codes import JobStatus, Universe
from archiver.core.times import iso_time, iso_time_or_none
from archiver.questions.filters import Filter
from archiver.questions.live import look_up
from archiver.questions.passes import latest_pass, rows_at, up_to_now
from archiver.questions.why.pool_state import PoolSnapshot, read_pool_snapshot, submitter_of
from archiver.questions.why.question import reasons_of_job
from archiver.questions.why.reasons import Reason, reason
from archiver.records.jobs.model import Job
from archiver.records.live import Found, Match, QueuedJob, QueueId
from archiver.records.snapshots.model import Queue, Schedd
from archiver.store.archive import Archive
from archiver.store.query import term
from archiver.store.searches import read_as

_WAITS_FOR_NO_SLOT: dict[int, str] = {
    Universe.GRID: "A job of the grid universe is idle until the system that its GridResource names has started it.",
    Universe.LOCAL: "The schedd starts a local job itself, once its Requirements and START_LOCAL_UNIVERSE are true.",
    Universe.SCHEDULER: (
        "The schedd starts a job of the scheduler universe itself, once its Requirements and "
        "START_SCHEDULER_UNIVERSE are true. By default, the latter limits how many run at once."
    ),
}


@dataclass
class QueuedRow:
    id: str | None
    status: str | None
    since: str | None
    user: str | None
    task: str | None
    host: str | None
    hold_reason: str | None


@dataclass
class QueueState:
    status: str | None
    since: str | None
    seconds: int | None  # in that status
    rejection: str | None = None  # the negotiator's last, as long as the job is idle
    rejected: str | None = None
    match: Match | None = None
    reasons: list[Reason] = field(default_factory=list)
    snapshot: str | None = None  # the time of the one that the reasons also rest on


def find_queued(archive: Archive, wanted: Filter, job_id: QueueId) -> Found:
    """The queued jobs that have this id and pass the filter. A queued job counts as leaving the queue after now."""
    until = wanted.times.until
    if not archive.config.pool or (until is not None and until < time.time()):
        return Found()
    config, schedds = archive.config, wanted.names.get("schedd", ())
    found = look_up(archive, [job_id], schedds).only(wanted.name_test(config))
    found.problems[:0] = found.silent_collectors.values()
    # A schedd that was shut down gives no error, since nobody lists it.
    if not found.jobs and (latest := latest_pass(archive, "schedds", up_to_now())):
        found.problems += found.unlisted(
            {"ScheddName": row.ScheddName, "Pool": row.Pool}
            for row in rows_at(archive, "schedds", Schedd, latest.time, term("Level", "schedd"))
            if (name := row.ScheddName) and config.wants_schedd(name) and job_id.schedd in (None, name)
            if not schedds or name in schedds
        )
    found.jobs.sort(key=lambda job: (job.document.get("ScheddName", ""), job.document.get("ProcId", 0)))
    return found


def queued_row(queued: QueuedJob) -> QueuedRow:
    job = read_as(Job, queued.document)
    since, host = iso_time_or_none(job.EnteredCurrentStatus), job.Host if job.RemoteHost else None
    return QueuedRow(job.GlobalJobId, job.Status, since, job.UserName, job.Task, host, job.HoldReason)


def queue_state(archive: Archive, job: QueuedJob, *, names_others: bool) -> QueueState:
    ad, now = read_as(Job, job.document), int(time.time())
    entered = ad.EnteredCurrentStatus
    state = QueueState(ad.Status, iso_time_or_none(entered), max(now - entered, 0) if entered else None)
    if job.request is None:
        if ad.JobStatus == JobStatus.IDLE and (text := _WAITS_FOR_NO_SLOT.get(ad.JobUniverse or 0)):
            state.reasons = [reason("needs_no_slot", 1, text)]
        return state
    request = read_as(Queue, job.request)
    state.rejection, state.rejected = request.LastRejMatchReason, iso_time_or_none(request.LastRejMatchTime)
    state.match = job.match
    of_user = Filter({"user": [submitter_of(request) or ""]})
    snapshot = read_pool_snapshot(archive if names_others else archive.for_everyone(), of_user, up_to_now())
    if snapshot is None or snapshot.is_stale(now):
        snapshot = PoolSnapshot(now)
    else:
        state.snapshot = iso_time(snapshot.at)
    snapshot.names_others = names_others
    state.reasons = reasons_of_job(snapshot, request, job.match)
    return state
