"""Many jobs at once: by cause, by site, and the places that fail far more than the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from archiver.analysis.figures import chance_of_at_least
from archiver.analysis.meanings import exit_meaning, reason_meaning, signal_meaning
from archiver.analysis.selection import all_of, order, term
from archiver.store.connection import Connection
from archiver.store.searches import Json, groups

FALSE_ALARM_CHANCE = 0.01  # for all the places of one answer together
TIMES_AS_OFTEN = 2
FEWEST_FAILURES = 3
_NO_FAULT_OF_THE_PLACE = ("removed: by a user", "removed: with its DAG")
_EXAMPLE = ("GlobalJobId", "Outcome", "ExitCode", "AppExitCode", "ExitSignal", "RemoveReason")
_EXAMPLE_HOLD = tuple(f"{last}HoldReason{part}" for last in ("", "Last") for part in ("", "Code", "SubCode"))

Place = tuple[str | None, str | None]  # a site, and a host or None for the whole site
Counts = dict[Place, Counter[str]]


@dataclass
class _Record:
    """A place's jobs, and the other places' jobs of the same tasks."""

    jobs: int = 0
    failed: int = 0
    other_jobs: int = 0
    other_failed: int = 0
    expected: float = 0  # its failures, had each task failed here as often as elsewhere


class Suspects:
    """Compares sites, and hosts within a site, task by task: a broken task does not accuse the place where it ran."""

    def __init__(self) -> None:
        self._records: defaultdict[Place, _Record] = defaultdict(_Record)

    def compare(self, places: Counts) -> None:
        """Add the `jobs` and `failed` of places that ran the same task."""
        total: Counter[str] = Counter()
        for counts in places.values():
            total.update(counts)
        for place, counts in places.items():
            if other_jobs := total["jobs"] - counts["jobs"]:
                record, other_failed = self._records[place], total["failed"] - counts["failed"]
                record.jobs += counts["jobs"]
                record.failed += counts["failed"]
                record.other_jobs += other_jobs
                record.other_failed += other_failed
                record.expected += counts["jobs"] * other_failed / other_jobs

    def found(self) -> list[Json]:
        suspects: list[Json] = []
        for (site, host), own in self._records.items():
            if own.failed < max(FEWEST_FAILURES, TIMES_AS_OFTEN * own.expected):
                continue
            # The others' rate is weighted to this place's mix of tasks, or a large task would stand in for them all.
            other_failed = round(own.other_jobs * own.expected / own.jobs)
            chance = chance_of_at_least(own.failed, own.jobs, own.failed + other_failed, own.jobs + own.other_jobs)
            if chance * len(self._records) <= FALSE_ALARM_CHANCE:
                rates = {"failure_rate": own.failed / own.jobs, "rate_elsewhere": own.expected / own.jobs}
                place = {"kind": "host" if host else "site", "site": site, "host": host}
                suspects.append({**place, "jobs": own.jobs, "failed": own.failed, **rates, "p_value": chance})
        return sorted(suspects, key=lambda suspect: (suspect["p_value"], suspect["kind"] == "site"))


def summarise(connection: Connection, query: Json) -> Json:
    """`query` must take in the jobs that succeeded too, or no rate can be known."""
    sites: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    causes_at: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    suspects = Suspects()
    buckets = groups(connection, "jobs", query, ["Task", "SubTask", "Site", "Host", "Outcome", "Cause"])
    for _, task in groupby(buckets, lambda bucket: (bucket["key"]["Task"], bucket["key"]["SubTask"])):
        rows = [(bucket["key"], bucket["doc_count"]) for bucket in task]
        for key, count in rows:
            sites[key["Site"]].update(jobs=count, failed=count if key["Cause"] else 0)
            if key["Cause"]:
                causes_at[key["Site"]][key["Cause"]] += count
        _compare_places(suspects, rows)
    by_site = [
        {
            "site": site,
            "jobs": counts["jobs"],
            "failed": counts["failed"],
            "failure_rate": counts["failed"] / counts["jobs"],
            "main_cause": next((cause for cause, _ in causes_at[site].most_common(1)), None),
        }
        for site, counts in sites.items()
    ]
    failed = sum(counts["failed"] for counts in sites.values())
    return {
        "jobs": sum(counts["jobs"] for counts in sites.values()),
        "failed": failed,
        "causes": _causes(connection, query) if failed else [],
        "sites": sorted(by_site, key=lambda row: (-row["failed"], -row["jobs"])),
        "suspects": suspects.found(),
    }


def _compare_places(suspects: Suspects, rows: Iterable[tuple[Json, int]]) -> None:
    sites: Counts = defaultdict(Counter)
    hosts: defaultdict[str | None, Counts] = defaultdict(lambda: defaultdict(Counter))
    for key, count in rows:
        site, host, cause = key["Site"], key["Host"], key["Cause"]
        if cause in _NO_FAULT_OF_THE_PLACE or (not cause and key["Outcome"] != "Success"):
            continue
        counts = {"jobs": count, "failed": count if cause else 0}
        if site:
            sites[site, None].update(counts)
        if host:
            hosts[site][site, host].update(counts)
    for places in (sites, *hosts.values()):
        suspects.compare(places)


def _causes(connection: Connection, query: Json) -> list[Json]:
    example = {"size": 1, "sort": [order("@timestamp", "desc")], "_source": [*_EXAMPLE, *_EXAMPLE_HOLD]}
    aggs = {"example": {"top_hits": example}, "core_hours": {"sum": {"field": "CoreHr"}}}
    causes = []
    for bucket in groups(connection, "jobs", all_of(query, term("JobFailed", 1)), ["Cause"], aggs):
        job = bucket["example"]["hits"]["hits"][0].get("_source", {})
        figures = {"jobs": bucket["doc_count"], "core_hours": bucket["core_hours"]["value"]}
        causes.append(
            {"cause": bucket["key"]["Cause"], **figures, "meaning": _meaning(job), "example": job.get("GlobalJobId")}
        )
    return sorted(causes, key=lambda cause: -cause["jobs"])


def _meaning(job: Json) -> str | None:
    if job.get("Outcome") == "Signal":
        return signal_meaning(job.get("ExitSignal"))
    if job.get("Outcome") == "Failure":
        return exit_meaning(job.get("AppExitCode") or job.get("ExitCode", 1), is_cms="AppExitCode" in job)
    hold = "HoldReason" if "HoldReasonCode" in job else "LastHoldReason"
    held = reason_meaning(job.get(f"{hold}Code"), job.get(f"{hold}SubCode"))
    return f"the latest was held: {held}" if held else job.get("RemoveReason")
