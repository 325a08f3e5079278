"""Many jobs at once: by cause, by site, and the sites and hosts that fail far more than the others."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from archiver.questions.figures import seconds_of, short_id
from archiver.questions.grouping import group_by
from archiver.questions.meanings import outcome_meaning, reason_meaning
from archiver.questions.measures import CORE_HOURS
from archiver.questions.suspects import Suspect, search_suspects
from archiver.questions.totals import LeftOut, counted_in, left_out_of
from archiver.records.jobs.model import Job
from archiver.records.jobs.outcome import was_held_to_the_end
from archiver.store.archive import Archive
from archiver.store.query import NEWEST_FIRST, TIME, Json, all_of, term
from archiver.store.searches import read_as, records

_EXAMPLE = ("GlobalJobId", "Outcome", "ExitCode", "AppExitCode", "ExitSignal", "RemoveReason", "LastJobStatus")
_EXAMPLE_HOLD = tuple(f"{last}HoldReason{part}" for last in ("", "Last") for part in ("Code", "SubCode"))
_LISTED = ("GlobalJobId", TIME, "UserName", "Task", "Site", "Host", "Outcome", "Cause", "LastRunWallClockHr")


@dataclass
class CauseRow:
    cause: str | None
    jobs: int
    core_hours: float
    meaning: str | None
    example: str | None


@dataclass
class SiteRow:
    site: str | None
    jobs: int
    failed: int
    failure_rate: float
    main_cause: str | None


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
    """Counts of many jobs, by cause and site. Jobs that totals leave out are listed, but counted separately."""

    jobs: int
    failed: int
    left_out: list[LeftOut]
    causes: list[CauseRow]
    no_slot_causes: list[CauseRow]
    sites: list[SiteRow]
    suspects: list[Suspect]
    latest: list[JobRow]


def summarise(archive: Archive, query: Json, listed: Json, limit: int | None) -> JobsSummary | None:
    """Count the jobs of `query`, and list the latest `limit` of `listed`. None when there is nothing to list.

    `query` must include the jobs that succeeded, or no rate can be known.
    """
    newest_first = records(archive, "jobs", Job, listed, min(limit or 1000, 1000), sort=NEWEST_FIRST, _source=_LISTED)
    with closing(newest_first):
        latest = [_job_row(job) for job in islice(newest_first, limit)]
    if not latest:
        return None
    counted = counted_in(archive, query)
    sites = _sites(archive, counted)
    return JobsSummary(
        jobs=sum(site.jobs for site in sites),
        failed=sum(site.failed for site in sites),
        left_out=left_out_of(archive, query),
        causes=_causes(archive, counted),
        no_slot_causes=_causes(archive, all_of(query, term("UsageClass", "no_slot"))),
        sites=sorted(sites, key=lambda site: (-site.failed, -site.jobs)),
        suspects=search_suspects(archive, counted),
        latest=latest,
    )


def _job_row(job: Job) -> JobRow:
    return JobRow(
        id=job.GlobalJobId,
        job=short_id(job),
        ended=job.timestamp,
        user=job.UserName,
        task=job.Task,
        site=job.Site,
        host=job.Host,
        outcome=job.Outcome,
        cause=job.Cause,
        run_seconds=seconds_of(job.LastRunWallClockHr),
    )


def _sites(archive: Archive, query: Json) -> list[SiteRow]:
    jobs_at: Counter[str | None] = Counter()
    causes_at: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for group in group_by(archive, "jobs", query, ["Site", "Cause"], page_size=20_000):
        site, cause = group.key
        jobs_at[site] += group.count
        if cause:
            causes_at[site][cause] += group.count
    sites = []
    for site, jobs in jobs_at.items():
        causes = causes_at[site]
        main_cause = causes.most_common(1)[0][0] if causes else None
        sites.append(SiteRow(site, jobs, causes.total(), causes.total() / jobs, main_cause))
    return sites


def _causes(archive: Archive, query: Json) -> list[CauseRow]:
    failed, example = all_of(query, term("JobFailed", 1)), [*_EXAMPLE, *_EXAMPLE_HOLD, "ReleaseReason"]
    causes = [
        CauseRow(
            group.key[0], group.count, group.total(CORE_HOURS), _meaning(group.newest), group.newest.get("GlobalJobId")
        )
        for group in group_by(archive, "jobs", failed, ["Cause"], [CORE_HOURS], newest=example)
    ]
    return sorted(causes, key=lambda row: -row.jobs)


def _meaning(document: Json) -> str | None:
    job = read_as(Job, document)
    if job.Outcome != "Removed":
        return outcome_meaning(job)
    if was_held_to_the_end(document) and job.HoldReasonCode is None:
        held = reason_meaning(job.LastHoldReasonCode, job.LastHoldReasonSubCode)
    else:
        held = reason_meaning(job.HoldReasonCode, job.HoldReasonSubCode)
    return f"the latest was held: {held}" if held else job.RemoveReason
