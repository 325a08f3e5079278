"""Many jobs and their runs at once: by cause, by site, and the sites and hosts that fail far more than the others."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from archiver.questions.figures import seconds_of, short_id
from archiver.questions.filters import RESTARTED, attempts_of
from archiver.questions.grouping import Group, group_by
from archiver.questions.meanings import outcome_meaning, reason_meaning
from archiver.questions.measures import CORE_HOURS, FAILED_JOBS, FAILED_RUNS, IS_RUN, RUN_CORE_HOURS, measure
from archiver.questions.people import People, people_of
from archiver.questions.suspects import Suspect, search_suspects
from archiver.questions.totals import LeftOut, counted_in, left_out_of
from archiver.records.fields import field_types
from archiver.records.jobs.model import Job
from archiver.records.jobs.outcome import was_held_to_the_end
from archiver.store.archive import Archive
from archiver.store.query import NEWEST_FIRST, OLDEST_FIRST, TIME, Json, all_of, term
from archiver.store.search import RUNS
from archiver.store.searches import count, doc_values, read_as, records

_EXAMPLE = ("GlobalJobId", "Outcome", "ExitCode", "AppExitCode", "ExitSignal", "RemoveReason", "LastJobStatus")
_EXAMPLE_HOLD = tuple(f"{of}Reason{part}" for of in ("Hold", "LastHold", "Vacate") for part in ("Code", "SubCode"))
_LISTED = ("GlobalJobId", TIME, "UserName", "UserId", "Task", "Site", "Host", "Outcome", "Cause", "LastRunWallClockHr")
_ATTEMPTS_LISTED = 5
_FAILED_RUN = term("RunFailed", 1)
_LAST_ATTEMPT = measure("Last attempt", "max", "Attempt")
_JOBS_CHECKED = 1000  # for runs that are not archived


@dataclass
class CauseRow:
    cause: str | None
    jobs: int
    failed_runs: int
    core_hours: float  # of the jobs
    run_core_hours: float  # of the failed runs
    meaning: str | None
    example: str | None


@dataclass
class SiteRow:
    site: str | None
    jobs: int
    failed: int
    runs: int
    failed_runs: int
    failure_rate: float | None  # of the runs
    main_cause: str | None  # of the failed runs


@dataclass
class JobRow:
    id: str | None
    job: str
    ended: str | None
    user: str | None
    task: str | None
    site: str | None
    host: str | None
    outcome: str | None
    cause: str | None
    run_seconds: float | None


@dataclass
class JobsSummary:
    """Counts of jobs and runs, by cause and site. Jobs that totals leave out are listed, but counted separately."""

    jobs: int
    failed: int
    runs: int
    failed_runs: int
    unarchived_runs: int  # at least so many earlier runs of these jobs have no attempt
    left_out: list[LeftOut]
    causes: list[CauseRow]
    no_slot_causes: list[CauseRow]
    sites: list[SiteRow]
    suspects: list[Suspect]
    latest: list[JobRow]
    latest_failed_attempts: list[JobRow]  # failed runs that no job in `latest` stands for
    succeeded: int = 0  # with the jobs that totals leave out


def summarise(archive: Archive, query: Json, listed: Json, limit: int | None) -> JobsSummary | None:
    """Count the jobs and runs of `query`, and list the latest `limit` of `listed`. None when there is nothing to list.

    `query` must include the jobs that succeeded, or no rate can be known.
    """
    people = people_of(archive)
    latest = _latest(archive, people, "jobs", listed, limit)
    failed_attempts = _latest(archive, people, "attempts", all_of(listed, _FAILED_RUN), _ATTEMPTS_LISTED)
    if not (latest or failed_attempts):
        return None
    counted = counted_in(archive, query)
    sites = _sites(archive, counted)
    return JobsSummary(
        jobs=sum(site.jobs for site in sites),
        failed=sum(site.failed for site in sites),
        runs=sum(site.runs for site in sites),
        failed_runs=sum(site.failed_runs for site in sites),
        unarchived_runs=_unarchived_runs(archive, counted),
        left_out=left_out_of(archive, query),
        causes=_causes(archive, counted),
        no_slot_causes=_causes(archive, all_of(query, term("UsageClass", "no_slot"))),
        sites=sorted(sites, key=lambda site: (-site.failed_runs, -site.failed, -site.jobs)),
        suspects=search_suspects(archive, counted),
        latest=latest,
        latest_failed_attempts=failed_attempts,
        succeeded=count(archive, "jobs", all_of(query, term("Outcome", "Success"))),
    )


def _latest(archive: Archive, people: People, kind: str, query: Json, limit: int | None) -> list[JobRow]:
    newest_first = records(archive, kind, Job, query, min(limit or 1000, 1000), sort=NEWEST_FIRST, _source=_LISTED)
    with closing(newest_first):
        return [_job_row(job, people) for job in islice(newest_first, limit)]


def _job_row(job: Job, people: People) -> JobRow:
    return JobRow(
        id=job.GlobalJobId,
        job=short_id(job),
        ended=job.timestamp,
        user=people.name_in(vars(job)),
        task=job.Task,
        site=job.Site,
        host=job.Host,
        outcome=job.Outcome,
        cause=job.Cause,
        run_seconds=seconds_of(job.LastRunWallClockHr),
    )


def _sites(archive: Archive, query: Json) -> list[SiteRow]:
    jobs_at = {group.key[0]: group for group in group_by(archive, "jobs", query, ["Site"], [FAILED_JOBS])}
    runs_at: Counter[str | None] = Counter()
    causes_at: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for group in group_by(archive, RUNS, all_of(query, IS_RUN.query), ["Site", "Cause"], [FAILED_RUNS], page_size=5000):
        site, cause = group.key
        runs_at[site] += group.count
        if failed_runs := int(group.total(FAILED_RUNS)):
            causes_at[site][cause] += failed_runs
    sites = []
    for site in dict.fromkeys([*jobs_at, *runs_at]):
        jobs, runs, causes = jobs_at.get(site), runs_at[site], causes_at[site]
        job_counts = (jobs.count, int(jobs.total(FAILED_JOBS))) if jobs else (0, 0)
        main_cause = causes.most_common(1)[0][0] if causes else None
        sites.append(
            SiteRow(site, *job_counts, runs, causes.total(), causes.total() / runs if runs else None, main_cause)
        )
    return sites


def _unarchived_runs(archive: Archive, query: Json) -> int:
    """Count the earlier runs that have no attempt. The oldest jobs are checked, which are the likeliest to lack any."""
    restarted = all_of(query, RESTARTED)
    types = {name: field_types(Job)[name] for name in ("GlobalJobId", "Starts", "NumShadowStarts")}
    with closing(doc_values(archive, "jobs", restarted, types, _JOBS_CHECKED, sort=OLDEST_FIRST)) as oldest:
        jobs = {job.get("GlobalJobId", ""): read_as(Job, job) for job in islice(oldest, _JOBS_CHECKED)}
    if not jobs:
        return 0
    lacking = Counter({job_id: (job.Starts or 1) - 1 for job_id, job in jobs.items()})
    of_jobs = attempts_of(jobs)
    for group in group_by(archive, "attempts", of_jobs, ["GlobalJobId"], [_LAST_ATTEMPT], page_size=_JOBS_CHECKED + 1):
        job_id = group.key[0]
        lacking[job_id] -= group.count - (group.value(_LAST_ATTEMPT) == jobs[job_id].NumShadowStarts)
    return (+lacking).total()


def _causes(archive: Archive, query: Json) -> list[CauseRow]:
    def by_cause(kind: str, failed: Json) -> dict[str | None, Group]:
        example = [*_EXAMPLE, *_EXAMPLE_HOLD, "ReleaseReason"]
        groups = group_by(archive, kind, all_of(query, failed), ["Cause"], [CORE_HOURS, RUN_CORE_HOURS], newest=example)
        return {group.key[0]: group for group in groups}

    jobs, runs = by_cause("jobs", term("JobFailed", 1)), by_cause(RUNS, _FAILED_RUN)
    causes = [
        CauseRow(
            cause=cause,
            jobs=group.count if cause in jobs else 0,
            failed_runs=runs[cause].count if cause in runs else 0,
            core_hours=group.total(CORE_HOURS) if cause in jobs else 0,
            run_core_hours=runs[cause].total(RUN_CORE_HOURS) if cause in runs else 0,
            meaning=_meaning(group.newest),
            example=group.newest.get("GlobalJobId"),
        )
        for cause, group in (runs | jobs).items()
    ]
    return sorted(causes, key=lambda row: -max(row.jobs, row.failed_runs))


def _meaning(document: Json) -> str | None:
    job = read_as(Job, document)
    held = reason_meaning(job.HoldReasonCode, job.HoldReasonSubCode)
    if job.Outcome == "Held":
        return held or reason_meaning(job.VacateReasonCode, job.VacateReasonSubCode)
    if job.Outcome != "Removed":
        return outcome_meaning(job)
    if was_held_to_the_end(document) and job.HoldReasonCode is None:
        held = reason_meaning(job.LastHoldReasonCode, job.LastHoldReasonSubCode)
    return f"the latest was held: {held}" if held else job.RemoveReason
