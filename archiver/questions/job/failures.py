"""Many jobs at once: by cause, by site, and the places that fail far more than the others."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from archiver.condor.codes import Universe
from archiver.questions.counting import JOBS_OF_CLASS
from archiver.questions.figures import seconds_of, short_id
from archiver.questions.meanings import outcome_meaning, reason_meaning
from archiver.questions.suspect_search import search_suspects
from archiver.questions.suspects import Suspect
from archiver.questions.totals import LeftOut, counted_in, left_out_of
from archiver.records.jobs.outcome import was_held_to_the_end
from archiver.store.archive import Archive
from archiver.store.query import NEWEST_FIRST, TIME, Json, all_of, term
from archiver.store.searches import composite_buckets, documents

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
    """Counts of many jobs, by cause and site. Those that totals leave out are listed, but counted separately."""

    jobs: int
    failed: int
    scheduler_jobs: int  # of the scheduler universe, which is DAGMan's
    scheduler_jobs_failed: int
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
    found = documents(archive, "jobs", listed, min(limit or 1000, 1000), sort=NEWEST_FIRST, _source=_LISTED)
    with closing(found):
        latest = [_job_row(job) for job in islice(found, limit)]
    if not latest:
        return None
    in_scheduler = term("JobUniverse", Universe.SCHEDULER)
    scheduler_jobs = list(composite_buckets(archive, "jobs", all_of(query, in_scheduler), ["JobFailed"]))
    counted = counted_in(archive, query)
    sites = _sites(archive, counted)
    return JobsSummary(
        jobs=sum(site.jobs for site in sites),
        failed=sum(site.failed for site in sites),
        scheduler_jobs=sum(bucket["doc_count"] for bucket in scheduler_jobs),
        scheduler_jobs_failed=sum(bucket["doc_count"] for bucket in scheduler_jobs if bucket["key"]["JobFailed"]),
        left_out=left_out_of(archive, query),
        causes=_causes(archive, counted),
        no_slot_causes=_causes(archive, all_of(query, JOBS_OF_CLASS["no_slot"].query)),
        sites=sorted(sites, key=lambda site: (-site.failed, -site.jobs)),
        suspects=search_suspects(archive, counted),
        latest=latest,
    )


def _job_row(job: Json) -> JobRow:
    return JobRow(
        id=job.get("GlobalJobId"),
        job=short_id(job),
        ended=job.get(TIME),
        user=job.get("UserName"),
        task=job.get("Task"),
        site=job.get("Site"),
        host=job.get("Host"),
        outcome=job.get("Outcome"),
        cause=job.get("Cause"),
        run_seconds=seconds_of(job, "LastRunWallClockHr"),
    )


def _sites(archive: Archive, query: Json) -> list[SiteRow]:
    jobs_at: Counter[str | None] = Counter()
    causes_at: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for bucket in composite_buckets(archive, "jobs", query, ["Site", "Cause"], page_size=20_000):
        key = bucket["key"]
        jobs_at[key["Site"]] += bucket["doc_count"]
        if key["Cause"]:
            causes_at[key["Site"]][key["Cause"]] += bucket["doc_count"]
    sites = []
    for site, jobs in jobs_at.items():
        causes = causes_at[site]
        main_cause = causes.most_common(1)[0][0] if causes else None
        sites.append(SiteRow(site, jobs, causes.total(), causes.total() / jobs, main_cause))
    return sites


def _causes(archive: Archive, query: Json) -> list[CauseRow]:
    example = {"size": 1, "sort": NEWEST_FIRST, "_source": [*_EXAMPLE, *_EXAMPLE_HOLD, "ReleaseReason"]}
    aggs = {"example": {"top_hits": example}, "core_hours": {"sum": {"field": "CoreHr"}}}
    causes = []
    for bucket in composite_buckets(archive, "jobs", all_of(query, term("JobFailed", 1)), ["Cause"], aggs):
        job = bucket["example"]["hits"]["hits"][0].get("_source", {})
        cause, hours = bucket["key"]["Cause"], bucket["core_hours"]["value"]
        causes.append(CauseRow(cause, bucket["doc_count"], hours, _meaning(job), job.get("GlobalJobId")))
    return sorted(causes, key=lambda row: -row.jobs)


def _meaning(job: Json) -> str | None:
    if job.get("Outcome") != "Removed":
        return outcome_meaning(job)
    hold = "LastHoldReason" if was_held_to_the_end(job) and "HoldReasonCode" not in job else "HoldReason"
    held = reason_meaning(job.get(f"{hold}Code"), job.get(f"{hold}SubCode"))
    return f"the latest was held: {held}" if held else job.get("RemoveReason")
