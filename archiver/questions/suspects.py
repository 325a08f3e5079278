"""Finds the sites and hosts where runs fail far more often than the same tasks' runs do elsewhere."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from archiver.questions.grouping import group_by
from archiver.questions.measures import FAILED_RUNS, IS_RUN, Is, Metric, count
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, Json, all_of, any_of, exists, term, terms
from archiver.store.search import RUNS
from archiver.store.searches import plan_aggregate, run_alone

FALSE_ALARM_CHANCE = 0.01  # for all the locations of one answer together
MIN_FAILURE_RATIO = 2
MIN_FAILURES = 3
MAX_TASKS = 300
MAX_HOSTS = 100
MAX_SITES = 5
_LOCATIONS_SCREENED = 2000
_PAGE = 20_000
OTHER_HOSTS = "\0"  # stands for the rest of a site's hosts, which are a baseline and never a suspect
_FAILED = {"failed": {"sum": {"field": "RunFailed"}}}

Location = tuple[str | None, str | None]  # a site, and a host or None for the whole site


class Runs(NamedTuple):
    """Some runs of one task on one host."""

    site: str | None
    host: str | None
    total: int
    failed: int


@dataclass
class Suspect:
    kind: str  # site or host
    site: str | None
    host: str | None
    jobs: int  # the runs, since a job counts each time that it ran here
    failed: int
    failure_rate: float
    rate_elsewhere: float
    p_value: float
    compared_with: str  # `sites` for the other sites, or `hosts` for the other hosts of the same site


@dataclass
class _FailureCounts:
    """A location's runs, and the other locations' runs of the same tasks."""

    runs: int = 0
    failed: int = 0
    other_runs: int = 0
    expected: float = 0  # the failures here, had each task failed here as often as elsewhere

    def p_value(self) -> float:
        """Return the chance of so many failures at a sound location, or 1 if the failures are too few to matter."""
        if self.failed < max(MIN_FAILURES, MIN_FAILURE_RATIO * self.expected):
            return 1
        # The others' rate is weighted to this location's mix of tasks, or a large task would stand in for all tasks.
        other_failed = round(self.other_runs * self.expected / self.runs)
        return fisher_p_value(self.failed, self.runs, self.failed + other_failed, self.runs + self.other_runs)

    def suspect(self, site: str | None, host: str | None, compared_with: str) -> Suspect:
        rates = self.failed / self.runs, self.expected / self.runs
        kind = "host" if host else "site"
        return Suspect(kind, site, host, self.runs, self.failed, *rates, self.p_value(), compared_with)


def failing_locations(archive: Archive, query: Json) -> list[Suspect]:
    """Find where runs fail, by counting every task on every host. The counting suits only a short time range."""
    return find_suspects(_runs_by_task(archive, FAILED_RUNS, all_of(query, IS_RUN.query)))


def evicting_locations(archive: Archive, query: Json) -> list[Suspect]:
    """Find where runs are evicted, which only attempts show."""
    evicted = count("Evicted", Is("Outcome", ("Evicted",)))
    return find_suspects(_runs_by_task(archive, evicted, all_of(query, IS_RUN.query)))


def search_suspects(archive: Archive, query: Json) -> list[Suspect]:
    """Return the sites and hosts where the runs of `query` fail far more often than elsewhere.

    Counting each task on each host would take about one bucket a run. So only the largest tasks are looked at, and
    only the hosts that stand out are counted one by one.
    """
    query = all_of(query, IS_RUN.query)
    screening = {
        # Tasks that were chosen by their failures would make sound hosts look bad.
        "tasks": {"terms": {"field": "Task", "size": MAX_TASKS}},
        "hosts": _most_failures("Host"),
        "sites": _most_failures("Site"),
        "host_count": {"cardinality": {"field": "Host"}},
    }
    whole = {"all": {"filter": EVERYTHING, "aggs": screening | _FAILED}}
    screened = run_alone(archive, plan_aggregate(RUNS, query, whole))
    if not screened or (everything := screened["all"])["failed"]["value"] < MIN_FAILURES:
        return []
    on_hosts = terms("Host", _standing_out(everything, "hosts")[:MAX_HOSTS])
    # A bad location may have ruined only tasks that are small in the whole.
    locations = [on_hosts, *(term("Site", site) for site in _standing_out(everything, "sites")[:MAX_SITES])]
    by_location = {"locations": {"filters": {"filters": locations}, "aggs": {"tasks": screening["tasks"]}}}
    at_locations = run_alone(archive, plan_aggregate(RUNS, all_of(query, any_of(*locations)), by_location))
    parts = everything, *at_locations["locations"]["buckets"]
    tasks = {bucket["key"] for part in parts for bucket in part["tasks"]["buckets"]}
    query = all_of(query, any_of(terms("Task", sorted(tasks)), all_of(but=[exists("Task")])))
    by_host = any_of(on_hosts, all_of(but=[exists("Host")]))  # a run with no host was not on the other hosts
    runs = _runs_by_task(archive, FAILED_RUNS, all_of(query, by_host), all_of(query, but=[by_host]))
    return find_suspects(runs, everything["host_count"]["value"])


def _most_failures(field: str) -> Json:
    return {"terms": {"field": field, "size": _LOCATIONS_SCREENED, "order": {"failed": "desc"}}, "aggs": _FAILED}


def _standing_out(everything: Json, kind: str) -> list[str]:
    """Rank the hosts or sites by how many standard deviations their failures lie above the average."""
    rate = everything["failed"]["value"] / everything["doc_count"]

    def excess(location: Json) -> float:
        return float((location["failed"]["value"] - rate * location["doc_count"]) / math.sqrt(location["doc_count"]))

    locations = [location for location in everything[kind]["buckets"] if location["failed"]["value"] >= MIN_FAILURES]
    return [location["key"] for location in sorted(locations, key=excess, reverse=True)]


def _runs_by_task(archive: Archive, bad: Metric, by_host: Json, on_other_hosts: Json | None = None) -> list[list[Runs]]:
    """Count each task's runs and bad runs: by host for the query `by_host`, and by site for `on_other_hosts`."""
    runs, keys = defaultdict(list), ["Task", "SubTask", "Site"]
    for query, fields in ((by_host, [*keys, "Host"]), (on_other_hosts, keys)):
        for group in group_by(archive, RUNS, query, fields, [bad], page_size=_PAGE) if query else ():
            task, step, site, host, *_ = *group.key, OTHER_HOSTS
            runs[task, step].append(Runs(site, host, group.count, int(group.total(bad))))
    return list(runs.values())


def find_suspects(tasks: list[list[Runs]], all_hosts: int = 0) -> list[Suspect]:
    """Compare hosts within their site, and then sites, task by task: a broken task makes no site a suspect.

    A site is judged without its bad hosts, and must still stand out without its worst remaining host.
    `all_hosts` is the number of hosts that the hosts in `tasks` were picked from.
    """
    hosts = {location: counts for location, counts in _compare_hosts(tasks).items() if location[1] != OTHER_HOSTS}
    limit = FALSE_ALARM_CHANCE / max(max(len(hosts), all_hosts) + len(_compare_sites(tasks)), 1)
    suspects = [counts.suspect(*location, "hosts") for location, counts in hosts.items() if counts.p_value() <= limit]
    bad_hosts = {(suspect.site, suspect.host) for suspect in suspects}
    tasks = [[runs for runs in task if (runs.site, runs.host) not in bad_hosts] for task in tasks]
    for location, counts in _compare_sites(tasks).items():
        if counts.p_value() <= limit:
            culprit = _site_or_its_worst_host(tasks, counts.suspect(*location, "sites"))
            if culprit and culprit.p_value <= limit:
                suspects.append(culprit)
    return sorted(suspects, key=lambda suspect: (suspect.p_value, suspect.kind == "site"))


def _site_or_its_worst_host(tasks: list[list[Runs]], suspect: Suspect) -> Suspect | None:
    """Blame the site, or else its worst host. A black hole may leave other hosts too few runs for a comparison."""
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


def _compare_hosts(tasks: list[list[Runs]]) -> dict[Location, _FailureCounts]:
    evidence: defaultdict[Location, _FailureCounts] = defaultdict(_FailureCounts)
    for task in tasks:
        by_site = defaultdict(list)
        for runs in task:
            if runs.host:
                by_site[runs.site].append(runs)
        for site in by_site.values():
            _compare(site, evidence)
    return evidence


def _compare_sites(
    tasks: list[list[Runs]], keep: Callable[[Runs], bool] = lambda _: True
) -> dict[Location, _FailureCounts]:
    evidence: defaultdict[Location, _FailureCounts] = defaultdict(_FailureCounts)
    for task in tasks:
        _compare([runs._replace(host=None) for runs in task if runs.site and keep(runs)], evidence)
    return evidence


def _compare(task: list[Runs], evidence: defaultdict[Location, _FailureCounts]) -> None:
    totals: Counter[Location] = Counter()
    failed: Counter[Location] = Counter()
    for runs in task:
        totals[runs.site, runs.host] += runs.total
        failed[runs.site, runs.host] += runs.failed
    all_runs, all_failed = totals.total(), failed.total()
    for location, runs_here in totals.items():
        if other_runs := all_runs - runs_here:
            counts = evidence[location]
            counts.runs += runs_here
            counts.failed += failed[location]
            counts.other_runs += other_runs
            counts.expected += runs_here * (all_failed - failed[location]) / other_runs


def fisher_p_value(failed: int, runs: int, all_failed: int, all_runs: int) -> float:
    """Return the chance that `runs` drawn from `all_runs` hold so many failures or more: Fisher's one-sided test."""
    if failed * all_runs <= runs * all_failed:
        return 1.0  # no more than its share; the exact figure is of no use
    chance, others = 0.0, all_runs - all_failed
    for failures in range(failed, min(runs, all_failed) + 1):
        part = math.exp(
            _log_choose(all_failed, failures) + _log_choose(others, runs - failures) - _log_choose(all_runs, runs)
        )
        chance += part
        if part <= chance * 1e-12:
            break
    return min(chance, 1.0)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
