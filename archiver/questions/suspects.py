"""Finds the sites and hosts where jobs fail far more often than the same tasks' jobs do elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from archiver.questions.figures import fisher_p_value
from archiver.records.jobs.outcome import CAUSES_UNRELATED_TO_SITE
from archiver.store.query import Json, all_of, any_of, exists, term, terms

FALSE_ALARM_CHANCE = 0.01  # for all the places of one answer together
MIN_FAILURE_RATIO = 2
MIN_FAILURES = 3
GROUP_FIELDS = ["Task", "SubTask", "Site", "Host", "Outcome", "Cause"]
# The jobs for which `has_failed` has an answer.
TELLS_OF_ITS_PLACE = all_of(
    any_of(exists("Cause"), term("Outcome", "Success")), but=[terms("Cause", CAUSES_UNRELATED_TO_SITE)]
)
OTHER_HOSTS = "\0"  # stands for the rest of a site's hosts, which are a baseline and never a suspect

Location = tuple[str | None, str | None]  # a site, and a host or None for the whole site


class Runs(NamedTuple):
    """Some jobs of one task on one host."""

    site: str | None
    host: str | None
    jobs: int
    failed: int


@dataclass
class Suspect:
    kind: str  # site or host
    site: str | None
    host: str | None
    jobs: int
    failed: int
    failure_rate: float
    rate_elsewhere: float
    p_value: float
    compared_with: str  # `sites`, the other ones; or `hosts`, the others of its site


@dataclass
class _Evidence:
    """A place's jobs, and the other places' jobs of the same tasks."""

    jobs: int = 0
    failed: int = 0
    other_jobs: int = 0
    expected: float = 0  # its failures, had each task failed here as often as elsewhere

    def p_value(self) -> float:
        """The chance of so many failures at a sound place. It is 1 for too few to matter."""
        if self.failed < max(MIN_FAILURES, MIN_FAILURE_RATIO * self.expected):
            return 1
        # The others' rate is weighted to this place's mix of tasks, or a large task would stand in for them all.
        other_failed = round(self.other_jobs * self.expected / self.jobs)
        return fisher_p_value(self.failed, self.jobs, self.failed + other_failed, self.jobs + self.other_jobs)

    def suspect(self, site: str | None, host: str | None, compared_with: str) -> Suspect:
        rates = self.failed / self.jobs, self.expected / self.jobs
        kind = "host" if host else "site"
        return Suspect(kind, site, host, self.jobs, self.failed, *rates, self.p_value(), compared_with)


def has_failed(key: Json) -> bool | None:
    """Whether the jobs with this `Outcome` and `Cause` failed. None if their end says nothing of the place."""
    if key["Cause"] in CAUSES_UNRELATED_TO_SITE or (not key["Cause"] and key["Outcome"] != "Success"):
        return None
    return bool(key["Cause"])


def was_evicted(key: Json) -> bool | None:
    """The same for attempts that were cut short. A hold evicts a running job too."""
    return None if key["Outcome"] in ("Removed", "Unknown", None) else key["Outcome"] in ("Evicted", "Held")


def runs_by_task(buckets: Iterable[Json], is_bad: Callable[[Json], bool | None]) -> list[list[Runs]]:
    """Read the buckets of a composite aggregation on `GROUP_FIELDS`."""
    return [
        [
            Runs(bucket["key"]["Site"], bucket["key"]["Host"], bucket["doc_count"], bucket["doc_count"] * bad)
            for bucket in task
            if (bad := is_bad(bucket["key"])) is not None
        ]
        for _, task in groupby(buckets, lambda bucket: (bucket["key"]["Task"], bucket["key"]["SubTask"]))
    ]


def find_suspects(tasks: list[list[Runs]], all_hosts: int = 0) -> list[Suspect]:
    """Compare hosts within their site, and then sites, task by task: a broken task makes no site a suspect.

    A site is judged without its bad hosts, and must still stand out without the worst of the others.
    `all_hosts` is the number of hosts that those in `tasks` were picked from.
    """
    hosts = {place: own for place, own in _compare_hosts(tasks).items() if place[1] != OTHER_HOSTS}
    limit = FALSE_ALARM_CHANCE / max(max(len(hosts), all_hosts) + len(_compare_sites(tasks)), 1)
    suspects = [own.suspect(*place, "hosts") for place, own in hosts.items() if own.p_value() <= limit]
    bad_hosts = {(suspect.site, suspect.host) for suspect in suspects}
    tasks = [[runs for runs in task if (runs.site, runs.host) not in bad_hosts] for task in tasks]
    for place, own in _compare_sites(tasks).items():
        if own.p_value() <= limit:
            culprit = _site_or_its_worst_host(tasks, own.suspect(*place, "sites"))
            if culprit and culprit.p_value <= limit:
                suspects.append(culprit)
    return sorted(suspects, key=lambda suspect: (suspect.p_value, suspect.kind == "site"))


def _site_or_its_worst_host(tasks: list[list[Runs]], suspect: Suspect) -> Suspect | None:
    """A black hole takes so many of its site's jobs that too few may be left on other hosts to compare it with."""
    site = suspect.site
    failures: Counter[str] = Counter()
    for runs in (runs for task in tasks for runs in task):
        if runs.site == site and runs.host and runs.host != OTHER_HOSTS and runs.failed:
            failures[runs.host] += runs.failed
    if not failures:
        return suspect
    [(worst, _)] = failures.most_common(1)
    rest = _compare_sites(tasks, lambda runs: runs.site != site or runs.host != worst).get((site, None))
    if rest and rest.p_value() <= FALSE_ALARM_CHANCE:
        return suspect
    alone = _compare_sites(tasks, lambda runs: runs.site != site or runs.host == worst).get((site, None))
    return alone.suspect(site, worst, "sites") if alone else None


def _compare_hosts(tasks: list[list[Runs]]) -> dict[Location, _Evidence]:
    evidence: defaultdict[Location, _Evidence] = defaultdict(_Evidence)
    for task in tasks:
        by_site = defaultdict(list)
        for runs in task:
            if runs.host:
                by_site[runs.site].append(runs)
        for site in by_site.values():
            _compare(site, evidence)
    return evidence


def _compare_sites(
    tasks: list[list[Runs]], counts: Callable[[Runs], bool] = lambda _: True
) -> dict[Location, _Evidence]:
    evidence: defaultdict[Location, _Evidence] = defaultdict(_Evidence)
    for task in tasks:
        _compare([runs._replace(host=None) for runs in task if runs.site and counts(runs)], evidence)
    return evidence


def _compare(task: list[Runs], evidence: defaultdict[Location, _Evidence]) -> None:
    jobs: Counter[Location] = Counter()
    failed: Counter[Location] = Counter()
    for runs in task:
        jobs[runs.site, runs.host] += runs.jobs
        failed[runs.site, runs.host] += runs.failed
    all_jobs, all_failed = jobs.total(), failed.total()
    for place, count in jobs.items():
        if other_jobs := all_jobs - count:
            own = evidence[place]
            own.jobs += count
            own.failed += failed[place]
            own.other_jobs += other_jobs
            own.expected += count * (all_failed - failed[place]) / other_jobs
