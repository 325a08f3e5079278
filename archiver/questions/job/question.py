"""The question `job`: one job's story, a summary of many, or the jobs that an id may mean, finished or still queued."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from archiver.condor.codes import IN_QUEUE, JobStatus, Universe
from archiver.core.errors import IncompleteError, UsageError
from archiver.core.times import DAY, iso_time, iso_time_or_none
from archiver.questions.filters import Filter, decode_argument
from archiver.questions.formatting import counted
from archiver.questions.grouping import group_by
from archiver.questions.holds import fix_for, hold_of
from archiver.questions.job.failures import JobsSummary, summarise
from archiver.questions.job.sightings import sightings, with_submit_fields
from archiver.questions.job.story import JobDetails, describe_job
from archiver.questions.live import look_up
from archiver.questions.passes import latest_pass, rows_at, stale_from, up_to_now
from archiver.questions.people import People, people_of
from archiver.questions.why.pool_state import PoolSnapshot, read_pool_snapshot
from archiver.questions.why.question import reasons_of_job
from archiver.questions.why.reasons import Reason, reason
from archiver.questions.why.unmaterialized import unmaterialized_reasons
from archiver.records.error_classes import ErrorClassifier
from archiver.records.jobs.model import Job
from archiver.records.live import MAX_JOBS, Found, Match, QueuedJob, QueueId
from archiver.records.snapshots.model import Queue, Schedd
from archiver.store.archive import Archive
from archiver.store.query import OLDEST_FIRST, TIME, Json, all_of, any_of, term, terms
from archiver.store.searches import documents, newest, read_as

_WAITS_FOR_NO_SLOT: dict[int, str] = {
    Universe.GRID: "A job of the grid universe is idle until the system that its GridResource names has started it.",
    Universe.LOCAL: "The schedd starts a local job itself, once its Requirements and START_LOCAL_UNIVERSE are true.",
    Universe.SCHEDULER: (
        "The schedd starts a job of the scheduler universe itself, once its Requirements and "
        "START_SCHEDULER_UNIVERSE are true. By default, the latter limits how many run at once."
    ),
}
_ID = re.compile(r"(?:(?P<ScheddName>[^#]+)#)?(?P<ClusterId>[0-9]{1,18})(?:\.(?P<ProcId>[0-9]{1,18}))?")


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
    seconds: int | None  # since the job entered the status
    rejection: str | None = None  # the negotiator's last rejection, while the job is idle
    rejected: str | None = None
    match: Match | None = None
    reasons: list[Reason] = field(default_factory=list)
    snapshot: str | None = None  # the time of the snapshot that the reasons also rest on
    fix: str | None = None  # for a hold
    commands: list[str] = field(default_factory=list)  # that apply the fix and release the job


def _look_in_queues(archive: Archive, job_filter: Filter, job_id: QueueId, archived_on: list[str]) -> Found:
    """Ask the pool for the jobs with the id and the filter. The archive has the id from the schedds `archived_on`."""
    if not archive.config.pool:
        return Found()
    config, schedds = archive.config, job_filter.names.get("schedd", ())
    live = look_up(archive, [job_id], schedds, archived_on).only(job_filter.name_test(config))
    live.problems[:0] = live.silent_collectors.values()
    # A schedd that was shut down gives no error, since nobody lists it.
    if not live.jobs and (latest := latest_pass(archive, "schedds", up_to_now())):
        live.problems += live.unlisted(
            {"ScheddName": row.ScheddName, "Pool": row.Pool}
            for row in rows_at(archive, "schedds", Schedd, latest.time, term("Level", "schedd"))
            if (name := row.ScheddName) and config.wants_schedd(name) and job_id.schedd in (None, name)
            if not schedds or name in schedds
        )
    live.jobs.sort(key=lambda job: (job.document.get("ScheddName", ""), job.document.get("ProcId", 0)))
    return live


def _last_seen(archive: Archive, job_filter: Filter, job_id: QueueId, lacking: list[str]) -> list[QueuedJob]:
    """Find the jobs in the snapshots. A job has ended since if its schedd is among those `lacking` it now."""
    try:
        jobs = sightings(archive.for_hints(), job_id, job_filter.name_query(archive.config))[:MAX_JOBS]
    except IncompleteError:  # old snapshots that are closed say nothing of a job that is queued now
        return []
    for job in jobs:
        if job.document.get("ScheddName") in lacking:
            job.has_left, job.document["Status"] = True, "Ended"
    return jobs


def _not_archived(archive: Archive, jobs: list[QueuedJob]) -> list[QueuedJob]:
    """Leave out the jobs from a history or a snapshot that have been archived, whether or not the filter has them."""
    keys = ("ScheddName", "ClusterId", "ProcId")
    unsure = [_parse_id(job.document.get("GlobalJobId", "#"))[0] for job in jobs if job.has_left or job.seen]
    archived = {group.key for group in group_by(archive, "jobs", any_of(*unsure), keys)} if unsure else set()
    return [job for job in jobs if not ((job.has_left or job.seen) and tuple(map(job.document.get, keys)) in archived)]


def _queued_row(queued: QueuedJob, people: People) -> QueuedRow:
    job = read_as(Job, queued.document)
    since, host = (
        iso_time_or_none(job.EnteredCurrentStatus),
        job.Host if job.RemoteHost or job.Status == "Running" else None,
    )
    return QueuedRow(
        job.GlobalJobId, job.Status, since, people.name_in(queued.document), job.Task, host, job.HoldReason
    )


def _unmaterialized(job: QueuedJob, *, is_cluster: bool) -> Iterator[Reason]:
    """Yield why the job, or the rest of its cluster, is not made yet. Yield nothing for a job that is in the queue."""
    if not job.unmaterialized:
        return
    row, ad = read_as(Queue, job.unmaterialized), read_as(Job, job.document)
    [cause] = unmaterialized_reasons([row])
    if not is_cluster:
        before = (ad.ProcId or 0) - int((row.JobId or "").partition(".")[2])
        place = f"it comes after {counted(before, 'other')}" if before else "it is the next"
        place += ", if the cluster has that many" if before and row.ClustersOfUnknownSize else ""
        cause.text = f"Job {ad.ClusterId}.{ad.ProcId} is not in the queue yet, and {place}. " + cause.text
    yield cause


def _unmaterialized_in_snapshot(archive: Archive, job_filter: Filter) -> list[Reason]:
    """Return why the filter's jobs are not made yet, from the latest snapshot if that is recent."""
    now, until = int(time.time()), job_filter.times.until
    last_day = up_to_now(now)._replace(since=now - DAY)  # so that the answer needs no older index
    if (until is not None and until < now) or not (latest := latest_pass(archive, "queue", last_day)):
        return []
    query = all_of(term("Level", "unmaterialized"), job_filter.name_query(archive.config))
    is_stale = now >= stale_from(latest.time, latest.interval, archive.config)
    return [] if is_stale else list(unmaterialized_reasons(rows_at(archive, "queue", Queue, latest.time, query)))


def _is_present(archive: Archive, seen: int, now: int) -> bool:
    """Whether a sighting is from the latest snapshot, and that is not stale."""
    latest = latest_pass(archive, "queue", up_to_now(now))
    return latest is not None and latest.time <= seen and now < stale_from(latest.time, latest.interval, archive.config)


def _queue_state(archive: Archive, job: QueuedJob, *, names_others: bool) -> QueueState:
    ad, now = read_as(Job, job.document), int(time.time())
    entered = ad.EnteredCurrentStatus
    state = QueueState(ad.Status, iso_time_or_none(entered), max(now - entered, 0) if entered else None)
    if ad.JobStatus == JobStatus.HELD and ad.HoldReasonCode is not None:
        hold = hold_of(ad, ErrorClassifier(archive.config.records.error_patterns))
        if job.seen:  # a snapshot has its conclusions, and not all that they were drawn from
            hold = hold._replace(reason_class=ad.ReasonClass, limit=job.document.get("HoldLimit"))
        fix = fix_for(hold)
        state.fix = fix.text
        if not job.seen or _is_present(archive, job.seen, now):  # since then, the job may have been edited
            state.commands = [line.text for line in fix.commands]
    if job.request is None:
        if ad.JobStatus == JobStatus.IDLE and (text := _WAITS_FOR_NO_SLOT.get(ad.JobUniverse or 0)):
            state.reasons = [reason("needs_no_slot", 1, text)]
        return state
    request = read_as(Queue, job.request)
    state.rejection, state.rejected = request.LastRejMatchReason, iso_time_or_none(request.LastRejMatchTime)
    state.match = job.match
    account = request.AcctGroupUser if request.AcctGroupUser != request.UserName else None
    of_user = Filter({"user": [account or people_of(archive).name_in(job.request) or ""]})
    snapshot = read_pool_snapshot(archive if names_others else archive.for_everyone(), of_user, up_to_now())
    if snapshot is None or snapshot.is_stale(now):
        snapshot = PoolSnapshot(now)
    else:
        state.snapshot = iso_time(snapshot.at)
    snapshot.names_others = names_others
    state.reasons = reasons_of_job(snapshot, request, job.match)
    return state


@dataclass
class Choice:
    """A job or cluster that an id may mean. Schedds use the same numbers, and may start again from 1."""

    schedd: str | None
    jobs: int
    id: str | None
    user: str | None
    task: str | None
    ended: str | None


@dataclass
class JobAnswer:
    """The answer to `job`: one job, a summary of many, or the choices for an ambiguous id."""

    job: JobDetails | None
    summary: JobsSummary | None
    choices: list[Choice]
    queue: QueueState | None = None  # set while `job` is still queued
    queued: list[QueuedRow] = field(default_factory=list)  # a cluster's jobs that are still queued
    queued_totals: dict[str, int] = field(default_factory=dict)  # by status, if `queued` lists only some jobs
    unmaterialized: list[Reason] = field(default_factory=list)  # the matching jobs that are not made yet, by limit
    pool_asked: bool = False
    pool_problems: list[str] = field(default_factory=list)  # why a queued job may have been missed
    just_ended: bool = False  # `job`, or each of `queued`, has left the queue and is not archived yet
    as_of: str | None = None  # if `job` or `queued` is known only from a snapshot, the time of that


@dataclass
class JobSearch:
    """The jobs that match a filter and, optionally, a job's or cluster's id.

    With a pool configured, an id is looked up in the queues too. An id that no queue has is looked for among
    the jobs that have just ended, and then in the snapshots. Without `names_others`, the reasons for a queued job's
    wait name no other user. `only_failed` and `causes` narrow the jobs that are listed, and not the totals.
    """

    archive: Archive
    job_filter: Filter
    job_id: str | None
    only_failed: bool = False
    causes: Sequence[str] = ()
    names_others: bool = True

    def __post_init__(self) -> None:
        self._matching, self._is_cluster = self.job_filter.query(self.archive.config), False
        if self.job_id is not None:
            by_id, self._is_cluster = _parse_id(self.job_id)
            self._matching = all_of(self._matching, by_id)
        self._listed = all_of(self._matching, term("JobFailed", 1)) if self.only_failed else self._matching
        if self.causes:
            self._listed = all_of(self._listed, terms("Cause", self.causes))

    def answer(self, limit: int | None) -> JobAnswer:
        """Describe the one matching job, or summarise the matches and list the latest `limit`."""
        choices = self._choices("jobs", self._matching)
        live = self._find_queued(choices)
        answer = self._with_queued(choices, live.jobs, limit) if live.jobs else self._from_archive(choices, limit)
        answer.pool_asked, answer.pool_problems = live.is_asked, live.problems
        if self.job_id is None and self.job_filter.names and not (self.only_failed or self.causes):
            answer.unmaterialized = _unmaterialized_in_snapshot(self.archive, self.job_filter)
        return answer

    def _find_queued(self, choices: list[Choice]) -> Found:
        finished = {choice.id for choice in choices}
        text = decode_argument(self.job_id).strip() if self.job_id and not self.only_failed else ""
        numbered = text.rpartition("#")[0] if text.count("#") == 2 else text  # a GlobalJobId ends in a time
        if (text in finished and numbered != text) or not (parts := _ID.fullmatch(numbered)):
            return Found()
        if (until := self.job_filter.times.until) is not None and until < time.time():
            return Found()  # a time range that has ended matches no queued job
        proc = None if parts["ProcId"] is None else int(parts["ProcId"])
        job_id = QueueId(parts["ScheddName"], int(parts["ClusterId"]), proc)
        live = _look_in_queues(self.archive, self.job_filter, job_id, [choice.schedd or "" for choice in choices])
        live.jobs = _not_archived(
            self.archive, live.jobs or _last_seen(self.archive, self.job_filter, job_id, live.lacking)
        )
        ids = ((job, job.document.get("GlobalJobId")) for job in live.jobs)
        # A snapshot's row has no more of the id than its numbers.
        live.jobs = [job for job, own in ids if own not in finished and (numbered == text or own in (text, numbered))]
        return live

    def _with_queued(self, finished: list[Choice], jobs: list[QueuedJob], limit: int | None) -> JobAnswer:
        archive, choices = self.archive, {choice.id: replace(choice) for choice in finished}
        for job in jobs:
            get = job.document.get
            job_id = f"{get('ScheddName')}#{get('ClusterId')}" if self._is_cluster else get("GlobalJobId")
            user = people_of(archive).name_in(job.document)
            choice = choices.setdefault(job_id, Choice(get("ScheddName"), 0, job_id, user, get("Task"), None))
            choice.jobs += job.unmaterialized["Unmaterialized"] if job.unmaterialized and self._is_cluster else 1
        if len(choices) > 1:
            return JobAnswer(None, None, list(choices.values()))
        to_come = [reason for job in jobs for reason in _unmaterialized(job, is_cluster=self._is_cluster)]
        job, as_of = jobs[0], iso_time_or_none(min(job.seen or 0 for job in jobs) or None)
        answer = JobAnswer(None, None, [], just_ended=all(job.has_left for job in jobs), as_of=as_of)
        # A snapshot may name just one of a cluster's many jobs.
        if finished or to_come or len(jobs) > 1 or job.cluster or (as_of and self._is_cluster):
            summary = summarise(archive, self._matching, self._listed, limit)
            rows = [_queued_row(job, people_of(self.archive)) for job in jobs if not job.unmaterialized]
            return replace(answer, summary=summary, queued=rows, queued_totals=job.cluster, unmaterialized=to_come)
        is_finished = not as_of and job.document.get("JobStatus") not in IN_QUEUE
        state = None if job.has_left else _queue_state(archive, job, names_others=self.names_others)
        document = with_submit_fields(archive, job.document) if as_of else job.document
        return replace(answer, job=describe_job(archive, document, is_finished=is_finished), queue=state)

    def _from_archive(self, choices: list[Choice], limit: int | None) -> JobAnswer:
        archive, kind = self.archive, "jobs"
        if self.job_id is not None and not choices:  # the job may still be queued, and have archived attempts
            kind = "attempts"
            choices = self._choices(kind, self._matching)
        if len(choices) == 1 and choices[0].jobs == 1 and (job := newest(archive, kind, self._listed)):
            return JobAnswer(describe_job(archive, job, is_finished=kind == "jobs"), None, [])
        if len(choices) > 1:
            return JobAnswer(None, None, choices)
        return JobAnswer(None, summarise(archive, self._matching, self._listed, limit), [])

    def ads(self) -> Iterator[Json]:
        """Yield every matching document, oldest first."""
        if len(choices := self._choices("jobs", self._listed)) > 1:
            ids = ", ".join(str(choice.id) for choice in choices)
            raise UsageError(f"several match: {ids}", "Give one of these ids, or --schedd.")
        return documents(self.archive, "jobs", self._listed, 500, sort=OLDEST_FIRST)

    def _choices(self, kind: str, query: Json) -> list[Choice]:
        if self.job_id is None:
            return []
        by_cluster = self._is_cluster and kind == "jobs"
        keys = ["ScheddName", "ClusterId" if by_cluster else "GlobalJobId"]
        choices = []
        for group in group_by(self.archive, kind, query, keys, newest=["UserName", "UserId", "Task", TIME]):
            (schedd, number_or_id), job = group.key, read_as(Job, group.newest)
            jobs, job_id = (group.count, f"{schedd}#{number_or_id}") if by_cluster else (1, number_or_id)
            user = people_of(self.archive).name_in(group.newest)
            choices.append(Choice(schedd, jobs, job_id, user, job.Task, job.timestamp))
        return choices


def _parse_id(typed: str) -> tuple[Json, bool]:
    """Return the query for an id, and whether the id names a whole cluster."""
    text = decode_argument(typed).strip()
    if numbers := _ID.fullmatch(text):
        given = {name: value for name, value in numbers.groupdict().items() if value}
        parts = [term(name, value if name == "ScheddName" else int(value)) for name, value in given.items()]
        return any_of(all_of(*parts), term("GlobalJobId", text)), "ProcId" not in given
    if "#" not in text:
        raise UsageError(
            f"{text[:100]!r} is not a job's id",
            "Give 1234.5, a cluster such as 1234, or a GlobalJobId; or choose jobs with --user or --task.",
        )
    return term("GlobalJobId", text), False
