"""Gives each idle job its reason, and words the reasons that lie in the number and size of slots."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from archiver.questions.formatting import Phrase, counted, duration, joined, megabytes, named, percent, some_of
from archiver.questions.why.capacity import (
    ALL_POOLS,
    Capacity,
    Pools,
    SiteSlots,
    asked_for,
    closest,
    offered_by,
    shortfalls,
)
from archiver.questions.why.pool_state import PoolSnapshot
from archiver.questions.why.reasons import (
    Amounts,
    Reason,
    UserShare,
    despite_free_slot,
    example_of,
    idle_jobs,
    limit_or_quota,
    low_priority,
    mismatch,
    reason,
    stopped_before_matching,
)
from archiver.records.live import Match
from archiver.records.snapshots.model import Queue, Slots

_MAX_OF_A_KIND = 5  # reasons with the same name; the smallest reasons are added up
_MAX_NAMES = 5  # sites or users in one sentence
_RESOURCE_WORDS = {"cpus": "cores", "memory_mb": "memory", "gpus": "GPUs", "wall_minutes": "wall time"}
_NEVER_FITS = ("too_large", "no_pilots")
_NAMES_A_CLAUSE = ("requirements", "start", "matching_slots_busy")  # few, since few jobs are compared
_LACKS_ROOM = ("sites_full", "too_few_free_cores", "no_free_slot")

Sites = Sequence[str | None]
Autocluster = tuple[str | None, int | None]
Matches = Mapping[Autocluster, Match]


class _Case(NamedTuple):
    """What the requests of one reason have in common."""

    verdict: str
    sites: tuple[str | None, ...] = ()
    pools: Pools = ALL_POOLS
    lacking: tuple[str, ...] = ()


def autocluster_of(request: Queue) -> Autocluster:
    """Return a key that is equal for jobs that match the same slots, whatever their user or task."""
    return request.ScheddName, request.AutoClusterId


def depends_on_expressions(state: PoolSnapshot, capacity: Capacity, request: Queue) -> bool:
    """Return whether comparing one of the request's jobs with the slots could change the reason."""
    is_one_autocluster = request.AutoClusterId is not None and request.JobId is not None
    if not is_one_autocluster or limit_or_quota(state, request):
        return False
    return capacity.best_verdict(request)[0] not in _NEVER_FITS


def idle_reasons(state: PoolSnapshot, capacity: Capacity, matches: Matches) -> tuple[list[Reason], set[str | None]]:
    """Return the reasons why idle jobs get no slot, with each job under one of them, and the sites that lack room."""
    cases: defaultdict[_Case, list[Queue]] = defaultdict(list)
    causes: list[Reason] = []
    blocked: set[str | None] = {state.site} if state.site else set()
    for request in state.requests:
        verdict, sites = capacity.best_verdict(request)
        match, jobs = matches.get(autocluster_of(request)), request.Idle or 0
        stops = list(stopped_before_matching(state, request))
        cause = None
        if verdict not in _NEVER_FITS:
            cause = (match and mismatch(match, jobs)) or limit_or_quota(state, request)
        if not cause and verdict in ("fits", "unknown") and stops:
            cause = replace(stops.pop(0), jobs=jobs)
        if not cause and verdict == "fits":
            cause = despite_free_slot(state, request, match)
        causes += stops
        if cause:
            causes.append(replace(cause, example=example_of([request])))
            continue
        if verdict == "fits":
            if admitted := capacity.reserve(request, sites):
                cases[_Case("fits")].append(request.model_copy(update={"Idle": admitted}))
            # The row names its oldest job, which is among the first to get a slot.
            rest = {"Idle": jobs - admitted, "JobId": None if admitted else request.JobId}
            verdict, request = "too_few_free_cores", request.model_copy(update=rest)
            if not request.Idle:
                continue
        if verdict in _LACKS_ROOM and state.has_owner_filter and (cause := low_priority(state, request, sites)):
            causes.append(replace(cause, jobs=None))
        # With no site named and no pilot anywhere, any factory entry would help.
        blocked.update(capacity.sites_of(request) or [entry.Site for entry in state.entries])
        cases[_case_of(state, capacity, verdict, sites, request)].append(request)
    slot_reasons = [
        replace(_slot_reason(state, capacity, case, requests), example=example_of(requests))
        for case, requests in cases.items()
    ]
    return [
        *_added_up([*slot_reasons, *causes]),
        *_of_site_alone(state, capacity, slot_reasons),
        *_slotless(state),
    ], blocked


def _case_of(state: PoolSnapshot, capacity: Capacity, verdict: str, sites: Sites, request: Queue) -> _Case:
    case = _Case(verdict, tuple(sites), state.pools_of(request))
    if verdict in ("too_large", "no_free_slot") and (nearest := _nearest(capacity, case, request)):
        return case._replace(lacking=tuple(shortfalls(request, nearest)))
    return case


def _added_up(causes: Iterable[Reason]) -> Iterator[Reason]:
    """Merge the reasons that say the same, and the smallest of a kind that has many."""
    kinds: defaultdict[str, dict[str, Reason]] = defaultdict(dict)
    for cause in causes:
        if before := kinds[cause.reason].get(cause.text):
            cause = replace(before, jobs=_jobs([before, cause]), example=before.example or cause.example)
        kinds[cause.reason][cause.text] = cause
    for name, by_text in kinds.items():
        ranked = sorted(by_text.values(), key=lambda cause: -(cause.jobs or 0))
        if len(ranked) > _MAX_OF_A_KIND and name not in _NAMES_A_CLAUSE:
            rest = ranked[_MAX_OF_A_KIND - 1 :]
            text = f"This adds up the {len(rest):,} smallest groups of this kind. The largest of them: " + rest[0].text
            ranked[_MAX_OF_A_KIND - 1 :] = [replace(rest[0], jobs=_jobs(rest), text=text)]
        yield from ranked


def _jobs(causes: Iterable[Reason]) -> int | None:
    return sum(cause.jobs or 0 for cause in causes) or None


def _of_site_alone(state: PoolSnapshot, capacity: Capacity, causes: list[Reason]) -> Iterator[Reason]:
    """Say that the site in the question is full or empty, even if no job waits for the site."""
    if state.site and capacity.is_known() and not state.has_owner_filter:
        site = capacity.site(state.site)
        verdict = site.full_reason() if site.pilots else "no_pilots"
        if verdict and all(cause.reason != verdict for cause in causes):
            yield _slot_reason(state, capacity, _Case(verdict, (state.site,)), [])


def _slotless(state: PoolSnapshot) -> Iterator[Reason]:
    if not state.site and (jobs := idle_jobs(state.groups) - idle_jobs(state.requests)) > 0:
        text = (
            f"The snapshots do not tell about {counted(jobs, 'idle job')} of the grid, local or scheduler universe, "
            "where a job takes no slot of this pool."
        )
        yield reason("unexplained", jobs, text)


def _slot_reason(state: PoolSnapshot, capacity: Capacity, case: _Case, requests: list[Queue]) -> Reason:
    jobs = idle_jobs(requests)
    if case.verdict == "unknown":
        text = "The snapshots do not tell: they lack these jobs' requests, or the sizes of their pool's slots."
        return reason("unexplained", jobs, text)
    if case.verdict == "fits":
        text = (
            "A free slot is large enough, and no limit or quota seems to be in the way. "
            "HTCondor matches jobs with slots every few minutes, so a start may be near."
        )
        return reason("unexplained", jobs, text)
    if case.verdict == "no_pilots":
        text = "There are no pilots or slots " + ("at " + _names(case.sites) if case.sites else "in the pool") + "."
        return reason(case.verdict, jobs, text, sites=list(case.sites))
    if case.verdict in ("too_large", "no_free_slot"):
        return _too_large(capacity, case, requests)
    return _crowded(state, capacity, case, requests)


def _nearest(capacity: Capacity, case: _Case, request: Queue) -> Slots | None:
    sites = (capacity.site(name, case.pools) for name in case.sites)
    return closest(
        request, (slot for site in sites for slot in (site.sizes if case.verdict == "too_large" else site.free))
    )


def _too_large(capacity: Capacity, case: _Case, requests: list[Queue]) -> Reason:
    request = min(requests, key=lambda row: [asked_for(row)[name] or 0 for name in case.lacking])
    asked, nearest = asked_for(request), _nearest(capacity, case, request)
    offered = offered_by(nearest) if nearest else None
    which = "slot, free or not," if case.verdict == "too_large" else "free slot"
    text = f"A request for {_size(asked)} is larger than any {which} at " + _names(case.sites) + "."
    if offered:
        lacking = joined(map(_RESOURCE_WORDS.get, case.lacking), " and ")
        text += f" The closest has {_size(offered)}, and lacks {lacking}."
    if any(asked_for(row) != asked or row.RequestMemory is None for row in requests):
        text += " The jobs' requests differ, and this is the smallest."
    if case.verdict == "too_large":
        text += " The jobs cannot start there until they ask for less, or a larger slot joins the pool."
    jobs, sites = idle_jobs(requests), list(case.sites)
    return reason(
        case.verdict, jobs, text, sites=sites, request=asked, closest_slot=offered, lacking=list(case.lacking)
    )


def _crowded(state: PoolSnapshot, capacity: Capacity, case: _Case, requests: list[Queue]) -> Reason:
    verdict, sites = case.verdict, list(case.sites)
    slots = [capacity.site(name, case.pools) for name in sites]
    totals = SiteSlots([row for site in slots for row in site.totals])
    cores, claimed, leaving = totals.cores, totals.claimed, totals.leaving
    asker_cores = own_cores(state, sites, case.pools) if state.has_owner_filter else None
    users, askers = largest_users(state, sites, case.pools), set(map(state.user_of, requests))
    priority = _priority(state, requests) if len(askers) == 1 else None
    free, by_asker = totals.idle, f", {asker_cores:,.0f} of them by the jobs asked about" if asker_cores else ""
    if verdict == "pilots_retiring":
        text = (
            "At "
            + _names(sites)
            + f", {leaving:,.0f} of {cores:,.0f} cores are retiring or withdrawn, and start no jobs."
        )
    elif verdict == "too_few_free_cores":
        text = f"More jobs wait than the {counted(free, 'free core')} at " + _names(sites) + " can take. "
        shapes = (slot for site in slots for slot in site.free if any(not shortfalls(row, slot) for row in requests))
        if (usable := sum((slot.Cpus or 0) * (slot.Pilots or 0) for slot in shapes)) and usable < free:
            text += f"Only {usable:,.0f} of them are in slots that are large enough. "
        text += f"Of {cores:,.0f} cores, {claimed:,.0f} are claimed{by_asker}."
    else:
        filler = ""
        if asker_cores is not None:
            filler = ", mostly with the jobs asked about" if 2 * asker_cores > claimed else " with other work"
        text = _names(sites) + f" {'is' if len(sites) == 1 else 'are'} full{filler}: "
        text += f"{claimed:,.0f} of {cores:,.0f} cores are claimed ({percent(claimed / cores)}){by_asker}."
        if stranded := totals.stranded:
            text += f" Another {stranded:,.0f} have no memory left to go with them."
    if users:
        text += " The largest users there, in cores: " + joined(map(_user, users)) + "."
    if priority is not None:
        text += f" The waiting user's priority is {priority:,.0f}; lower is better."
    figures = {"cores": cores, "claimed_cores": claimed, "free_cores": free, "retiring_cores": leaving}
    return reason(
        verdict,
        idle_jobs(requests),
        text,
        sites=sites,
        **figures,
        own_cores=asker_cores,
        users=users,
        priority=priority,
    )


def own_cores(state: PoolSnapshot, sites: Sites, pools: Pools) -> float:
    rows = (row for row in state.groups if row.Site in sites and _shares(state.pools_of(row), pools))
    return float(sum(row.RunningCores or 0 for row in rows))


def largest_users(state: PoolSnapshot, sites: Sites, pools: Pools) -> list[UserShare]:
    cores, jobs = defaultdict[str, float](float), defaultdict[str, list[Queue]](list)
    for row in state.running if state.names_others else ():
        if row.Site in sites and row.RunningCores and _shares(state.pools_of(row), pools):
            cores[user := state.user_of(row) or "(unnamed)"] += row.RunningCores
            jobs[user].append(row)
    return [
        UserShare(user, used, _priority(state, jobs[user]))
        for user, used in sorted(cores.items(), key=lambda pair: -pair[1])[:_MAX_NAMES]
    ]


def _shares(some: Pools, others: Pools) -> bool:
    return not (some and others and some.isdisjoint(others))


def _priority(state: PoolSnapshot, rows: Iterable[Queue]) -> float | None:
    """Return the effective priority of one user's jobs. Where negotiators or groups differ, the best counts."""
    return min((submitter.Priority or 0 for row in rows for submitter in state.submitters_of(row)), default=None)


def _user(share: UserShare) -> str:
    priority = "" if share.priority is None else f" (priority {share.priority:,.0f})"
    return Phrase(named("user", share.user), f" {share.cores:,.0f}{priority}")


def _names(sites: Iterable[str | None]) -> str:
    return some_of([named("site", site) if site else "(no site)" for site in sites], _MAX_NAMES)


def _size(amounts: Amounts) -> str:
    cpus, memory, gpus, minutes = amounts["cpus"], amounts["memory_mb"], amounts["gpus"], amounts["wall_minutes"]
    parts = [cpus and counted(cpus, "core"), megabytes(memory), gpus and counted(gpus, "GPU")]
    return joined([*parts, minutes is not None and f"{duration(60 * minutes)} of run time"])
