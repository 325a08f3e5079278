"""The conditions that finished runs and transfers show."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from archiver.core.times import DAY, HOUR
from archiver.questions.formatting import counted
from archiver.questions.grouping import plan_totals
from archiver.questions.measures import IS_RUN, Is, count
from archiver.questions.problems.condition import Condition, Finding
from archiver.questions.problems.readings import UNUSED_GPU_PERCENT, Readings
from archiver.questions.suspects import Location, Suspect
from archiver.questions.totals import counted_in
from archiver.records.problems import Severity
from archiver.store.query import NEWEST_FIRST, Json, all_of, exists, term, terms
from archiver.store.search import RUNS, Plan, Search

_MIN_BAD_RUNS = 6
_LATEST_OF_A_HOST, _LATEST_OF_A_SITE, _RUNS_READ = 10, 50, 100
_FORGIVEN_AFTER = 6 * HOUR  # without a bad run, as when a host was taken out of the pool
_UNUSED_GPU_HOURS = 48
_MIN_FAILED_FILES = 10


class _Harm(NamedTuple):
    """One way in which a host or site ends runs badly."""

    verb: str  # in the names of its kinds of problem, and in their messages
    participle: str
    test: Is


_FAILS, _EVICTS = (
    _Harm("fails", "failed", Is("RunFailed", (1,))),
    _Harm("evicts", "were evicted", Is("Outcome", ("Evicted",))),
)


def _bad_locations(harm: _Harm, of_hosts: bool, readings: Readings) -> Iterable[Finding]:
    """Find the hosts, or else the sites, that did far worse than others and whose latest runs still end badly."""
    suspects: list[Suspect] = readings.failing + readings.failing_today if harm is _FAILS else readings.evicting
    known: dict[Location, int] = {
        (problem.about["site"] or None, problem.about.get("host")): problem.since
        for place in ("host", "site")
        for problem in readings.known(f"{place}_{harm.verb}_jobs")
    }
    locations = list(dict.fromkeys([*known, *((suspect.site, suspect.host) for suspect in suspects)]))

    def runs_at(site: str | None, host: str | None) -> Json:
        place = term("Site", site) if site else all_of(but=[exists("Site")])
        bad_hosts = terms("Host", [name for at, name in locations if name and at == site])
        query = all_of(place, term("Host", host)) if host else all_of(place, but=[bad_hosts])
        return counted_in(readings.archive, all_of(query, IS_RUN.query))

    plans = [
        _plan_finding(readings, harm, location, runs_at(*location), known.get(location))
        for location in locations
        if bool(location[1]) == of_hosts
    ]
    return filter(None, readings.archive.run(plans))


def _plan_finding(
    readings: Readings, harm: _Harm, location: Location, runs: Json, since: int | None
) -> Plan[Finding | None]:
    site, host = location
    options = {"size": _RUNS_READ, "sort": NEWEST_FIRST, "_source": [harm.test.field]}
    hits = (yield Search(RUNS, all_of(runs, readings.last(DAY)), options=options))["hits"]["hits"]
    ends = [hit["sort"][0] // 1000 for hit in hits]
    are_bad = [hit["_source"].get(harm.test.field) in harm.test.values for hit in hits]
    latest = are_bad[: _LATEST_OF_A_HOST if host else _LATEST_OF_A_SITE]
    if sum(latest) < max(_MIN_BAD_RUNS, len(latest) / 2) or ends[are_bad.index(True)] < readings.now - _FORGIVEN_AFTER:
        return None
    # The trouble began with the run from which the bad runs most outnumber the good.
    leads = list(accumulate(1 if is_bad else -1 for is_bad in are_bad))
    since = since or ends[max(range(len(leads)), key=lambda position: (leads[position], position))]
    bad = count("Bad", harm.test)
    [group] = yield from plan_totals(RUNS, all_of(runs, readings.last(readings.now - since)), [bad])
    place = f"machine {host}" + (f" at {site}" if site and not host.endswith(site) else "") if host else f"site {site}"
    message = (
        f"The {place} {harm.verb} jobs: {group.total(bad):,.0f} of its last {group.count:,} runs {harm.participle}."
    )
    return Finding({"site": site, "host": host}, message, readings.now, group.total(bad), since=since)


def _unused_gpus(readings: Readings) -> Iterator[Finding]:
    jobs, hours = readings.unused_gpus or (0, 0)
    if hours >= _UNUSED_GPU_HOURS:
        message = f"In the last day, {counted(jobs, 'job')} held GPUs for {hours:,.0f} hours without using them."
        yield Finding({}, message, readings.now, jobs)


def _failing_endpoints(readings: Readings) -> Iterator[Finding]:
    for endpoint, (failed, moved) in readings.endpoints.items():
        if failed >= max(_MIN_FAILED_FILES, moved):
            message = f"Transfers with {endpoint} fail: {failed:,} of {failed + moved:,} files in the last hour."
            yield Finding({"endpoint": endpoint}, message, readings.now)


_EVICTIONS = """--constraint 'Outcome == "Evicted"' --group-by Cause,EndReason"""
RUN_CONDITIONS = (
    Condition(
        "host_fails_jobs",
        Severity.WARNING,
        partial(_bad_locations, _FAILS, True),
        ("site", "host"),
        alert="CondorPoolHostFailsJobs",
        summary="Runs fail on {host}",
        ending="The machine {host} no longer fails jobs.",
        advice="The same tasks succeed elsewhere. Check the machine, or take it out of the pool.",
        command="job --failed --since 1d --host={host}",
        page="/host",
    ),
    Condition(
        "site_fails_jobs",
        Severity.WARNING,
        partial(_bad_locations, _FAILS, False),
        ("site",),
        alert="CondorPoolSiteFailsJobs",
        summary="Runs fail at {site}",
        ending="The site {site} no longer fails jobs.",
        advice="The same tasks succeed at other sites, and no single machine is the cause.",
        command="job --failed --since 1d --site={site}",
        page="/dashboard/failures",
    ),
    Condition(
        "host_evicts_jobs",
        Severity.WARNING,
        partial(_bad_locations, _EVICTS, True),
        ("site", "host"),
        alert="CondorPoolHostEvictsJobs",
        summary="Runs are evicted from {host}",
        ending="The machine {host} no longer evicts jobs.",
        advice="The same tasks run to their end elsewhere. Check the machine, or take it out of the pool.",
        command=f"query --kind attempts --since 1d --host={{host}} {_EVICTIONS}",
        page="/host",
    ),
    Condition(
        "site_evicts_jobs",
        Severity.WARNING,
        partial(_bad_locations, _EVICTS, False),
        ("site",),
        alert="CondorPoolSiteEvictsJobs",
        summary="Runs are evicted at {site}",
        ending="The site {site} no longer evicts jobs.",
        advice="The same tasks run to their end at other sites, and no single machine is the cause.",
        command=f"query --kind attempts --since 1d --site={{site}} {_EVICTIONS}",
        page="/dashboard/efficiency",
    ),
    Condition(
        "endpoint_failing",
        Severity.WARNING,
        _failing_endpoints,
        ("endpoint",),
        alert="CondorPoolEndpointFailing",
        summary="Transfers with {endpoint} fail",
        ending="Transfers with {endpoint} no longer fail.",
        advice="If all the failures are at one site, the fault may be the site's.",
        command="query --kind transfers --since 2h --group-by ErrorClass,Site "
        """--constraint 'member("{endpoint:classad}", FailedEndpoints)'""",
        page="/dashboard/transfers",
    ),
    Condition(
        "gpus_unused",
        Severity.INFO,
        _unused_gpus,
        (),
        alert="CondorPoolGpusUnused",
        summary="Jobs hold GPUs without using them",
        ending="Jobs no longer hold many GPUs without using them.",
        advice="Ask their owners whether they need GPUs.",
        command=f"query --since 1d --constraint 'GpuEff < {UNUSED_GPU_PERCENT}' --group-by UserName,Task",
        page="/dashboard/gpus",
    ),
)
