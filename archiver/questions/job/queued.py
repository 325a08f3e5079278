"""Jobs that are still in a queue, as their schedd describes them now."""

import time
from dataclasses import dataclass, field

from archiver.condor.codes import JobStatus, Universe
from archiver.core.times import iso_time, iso_time_or_none
from archiver.questions.filters import Filter
from archiver.questions.live import look_up
from archiver.questions.why.pool_state import PoolSnapshot, read_latest_schedds, read_latest_snapshot, submitter_of
from archiver.questions.why.question import reasons_of_job
from archiver.questions.why.reasons import Reason, reason
from archiver.records.live import Found, Match, QueuedJob, QueueId
from archiver.store.archive import Archive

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
    if not found.jobs:  # a schedd that was shut down gives no error, since nobody lists it
        found.problems += found.unlisted(
            row
            for row in read_latest_schedds(archive)
            if config.wants_schedd(name := row["ScheddName"]) and job_id.schedd in (None, name)
            if not schedds or name in schedds
        )
    found.jobs.sort(key=lambda job: (job.document.get("ScheddName", ""), job.document.get("ProcId", 0)))
    return found


def queued_row(job: QueuedJob) -> QueuedRow:
    get = job.document.get
    since, host = iso_time_or_none(get("EnteredCurrentStatus")), get("Host") if "RemoteHost" in job.document else None
    return QueuedRow(get("GlobalJobId"), get("Status"), since, get("UserName"), get("Task"), host, get("HoldReason"))


def queue_state(archive: Archive, job: QueuedJob, *, names_others: bool) -> QueueState:
    get, now = job.document.get, int(time.time())
    entered = get("EnteredCurrentStatus")
    state = QueueState(get("Status"), iso_time_or_none(entered), max(now - entered, 0) if entered else None)
    if job.request is None:
        if get("JobStatus") == JobStatus.IDLE and (text := _WAITS_FOR_NO_SLOT.get(get("JobUniverse", 0))):
            state.reasons = [reason("needs_no_slot", 1, text)]
        return state
    state.rejection = job.request.get("LastRejMatchReason")
    state.rejected = iso_time_or_none(job.request.get("LastRejMatchTime"))
    state.match = job.match
    user = submitter_of(job.request)
    snapshot = read_latest_snapshot(archive if names_others else archive.for_everyone(), Filter({"user": [user or ""]}))
    if snapshot is None or snapshot.is_stale(now):
        snapshot = PoolSnapshot(now)
    else:
        state.snapshot = iso_time(snapshot.at)
    snapshot.names_others = names_others
    state.reasons = reasons_of_job(snapshot, job.request, job.match)
    return state
