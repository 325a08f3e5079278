"""Why jobs wait, or a site is saturated, from one pass of snapshots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from archiver.analysis import reasons
from archiver.analysis.capacity import RESOURCES, Capacity, closest, shortfalls
from archiver.analysis.pool_state import PoolState
from archiver.analysis.reasons import reason, total
from archiver.analysis.wording import counted, duration, joined, megabytes, percent
from archiver.store.searches import Json
from archiver.text import iso_time

_STALE_INTERVALS = 2.5
_NAMED = 5  # sites or users in one sentence
_RESOURCE_WORDS = {"cpus": "cores", "memory_mb": "memory", "gpus": "GPUs", "wall_minutes": "wall time"}
_SOURCES = {"queue": "jobs", "slots": "slots", "negotiators": "negotiators", "factories": "factory entries"}

Sites = Sequence[str | None]


def explain(state: PoolState | None, asked_at: int) -> Json:
    """`asked_at` is the time that the question is about."""
    answer: Json = {"snapshot": None, "queue": None, "reasons": [], "sites": [], "caveats": []}
    if state is None:
        return answer
    age, interval = max(asked_at - state.at, 0), state.passes["queue"].get("Interval", 180)
    answer["snapshot"] = {"time": iso_time(state.at), "age_seconds": age, "stale": age > _STALE_INTERVALS * interval}
    answer["caveats"] = list(_caveats(state, answer["snapshot"]))
    capacity, rows = Capacity(state), state.rows
    is_known_site = capacity.site(state.site).totals or any(row.get("Site") == state.site for row in rows["entry"])
    own = [row for level in ("group", "request", "hold", "dagman") for row in rows[level]]
    if state.site and not is_known_site and not any(state.site in _as_list(row.get("Site")) for row in own):
        return answer  # jobs that may run anywhere are no sign that there is such a site
    if state.is_someones and not own:
        return answer
    answer["queue"] = _queue(state)
    found, blocked = _slot_reasons(state, capacity)
    found += [*reasons.holds(state), *reasons.schedds(state), *reasons.dags(state)]
    found.sort(key=lambda each: -(each["jobs"] or 0))
    answer["reasons"] = [*found, *reasons.factories(state, blocked), *reasons.negotiators(state)]
    wanted = {site for request in rows["request"] for site in capacity.sites_of(request)}
    if capacity.is_known():
        sites = [_site(state, capacity, name) for name in ([state.site] if state.site else wanted)]
        answer["sites"] = sorted(sites, key=lambda site: (-site["cores"], site["site"] or ""))
    return answer


def _as_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _queue(state: PoolState) -> Json:
    rows = state.rows
    oldest = min((row["OldestQDate"] for row in rows["request"] if "OldestQDate" in row), default=None)
    return {
        "running": total(rows["group"], "Running"),
        "idle": total(rows["request" if state.site else "group"], "Idle"),
        "held": total(rows["hold"], "Held"),
        "longest_wait_seconds": oldest and max(state.at - oldest, 0),
    }


def _caveats(state: PoolState, snapshot: Json) -> Iterator[str]:
    if snapshot["stale"]:
        age = duration(snapshot["age_seconds"])
        yield f"The snapshot is stale: it was {age} old at the time asked about. `condor-archiver status` may say why."
    errors = {row.get("ScheddName"): row.get("Error") for row in state.rows["schedd"]}
    for kind, things in _SOURCES.items():
        for name in state.passes.get(kind, {}).get("Missing", ()):
            yield joined(
                [f"{name} did not answer, so its {things} are missing", kind == "queue" and errors.get(name)], ": "
            )
    if "slots" not in state.passes:
        yield "This pass has no snapshot of slots."
    if state.folded_jobs:
        folded = counted(state.folded_jobs, "waiting job")
        yield f"The snapshot holds {folded} of small groups without their names. Some may be among those asked about."


def _site(state: PoolState, capacity: Capacity, name: str | None) -> Json:
    get = capacity.site(name).totals.get
    return {
        "site": name,
        "pilots": get("Pilots", 0),
        "cores": get("Cores", 0),
        "claimed_cores": get("ClaimedCores", 0),
        "free_cores": get("IdleCores", 0),
        "retiring_cores": get("RetiringCores", 0),
        "own_cores": _own_cores(state, [name]) if state.is_someones else None,
        "users": _largest_users(state, [name]),
    }


def _own_cores(state: PoolState, sites: Sites) -> float:
    return float(total((row for row in state.rows["group"] if row.get("Site") in sites), "RunningCores"))


def _largest_users(state: PoolState, sites: Sites) -> list[Json]:
    cores = sum((state.others[site] for site in sites), Counter[str]())
    return [
        {"user": user, "cores": used, "priority": _priority(state, user)} for user, used in cores.most_common(_NAMED)
    ]


def _priority(state: PoolState, user: str | None) -> float | None:
    """Effective priority; the best one, where negotiators or groups differ."""
    own = (row for row in state.rows["submitter"] if row.get("UserName") == user and "Priority" in row)
    return min((row["Priority"] for row in own), default=None)


def _slot_reasons(state: PoolState, capacity: Capacity) -> tuple[list[Json], set[str | None]]:
    """Every idle job is under one of them, or under its schedd's limit. Also gives the sites that lack room."""
    limited = {row.get("ScheddName") for row in state.rows["schedd"] if reasons.is_at_limit(row)}
    alike: defaultdict[tuple[str, tuple[str | None, ...], tuple[float, ...]], list[Json]] = defaultdict(list)
    blocked: set[str | None] = {state.site} if state.site else set()
    for request in state.rows["request"]:
        verdict, sites = capacity.judge(request)
        if verdict in ("fits", "unknown") and request.get("ScheddName") in limited:
            continue
        if verdict == "fits":
            if admitted := capacity.admit(request, sites):
                alike["fits", (), ()].append(request | {"Idle": admitted})
            verdict, request = "too_few_free_cores", request | {"Idle": request.get("Idle", 0) - admitted}
            if not request["Idle"]:
                continue
        # With no site named and no pilot anywhere, any factory entry would help.
        blocked.update(capacity.sites_of(request) or [entry.get("Site") for entry in state.rows["entry"]])
        by_size = verdict in ("too_large", "no_free_slot")
        size = tuple(request.get(asked, 0) for asked, _ in RESOURCES.values()) if by_size else ()
        alike[verdict, tuple(sites), size].append(request)
    found = [_slot_reason(state, capacity, verdict, sites, rows) for (verdict, sites, _), rows in alike.items()]
    if state.site and capacity.is_known() and not state.is_someones:
        site = capacity.site(state.site)
        verdict_of_site = site.crowding() if site.totals.get("Pilots") else "no_pilots"
        if verdict_of_site and all(each["reason"] != verdict_of_site for each in found):
            found.append(_slot_reason(state, capacity, verdict_of_site, [state.site], []))
    if not state.site and (slotless := total(state.rows["group"], "Idle") - total(state.rows["request"], "Idle")) > 0:
        text = f"The snapshots do not tell about {counted(slotless, 'idle job')} of universes that need no slot."
        found.append(reason("unexplained", slotless, text))
    return found, blocked


def _slot_reason(state: PoolState, capacity: Capacity, verdict: str, sites: Sites, requests: list[Json]) -> Json:
    jobs = total(requests, "Idle")
    if verdict == "unknown":
        text = "The snapshots do not tell: they lack these jobs' requirements, or the sizes of their pool's slots."
        return reason("unexplained", jobs, text)
    if verdict == "fits":
        text = (
            "The snapshots do not tell: a free slot is large enough. The jobs may be new, or be kept out by "
            "Requirements, a quota or a concurrency limit. Try condor_q -better-analyze."
        )
        return reason("unexplained", jobs, text)
    if verdict == "no_pilots":
        text = f"There are no pilots or slots {'at ' + _names(sites) if sites else 'in the pool'}."
        return reason(verdict, jobs, text, sites=list(sites))
    if verdict in ("too_large", "no_free_slot"):
        return _too_large(capacity, verdict, sites, requests)
    return _crowded(state, capacity, verdict, sites, requests)


def _too_large(capacity: Capacity, verdict: str, sites: Sites, requests: list[Json]) -> Json:
    request, is_free = requests[0], verdict == "no_free_slot"
    slots = [slot for name in sites for slot in (capacity.site(name).free if is_free else capacity.site(name).sizes)]
    nearest = closest(request, slots)
    asked = {name: request.get(field) for name, (field, _) in RESOURCES.items()}
    offered = nearest and {name: nearest.get(field) for name, (_, field) in RESOURCES.items()}
    lacking = shortfalls(request, nearest) if nearest else []
    which = "free slot" if is_free else "slot, free or not,"
    text = f"A request for {_shape(asked)} is larger than any {which} at {_names(sites)}."
    if offered:
        text += f" The closest has {_shape(offered)}, and lacks {joined(map(_RESOURCE_WORDS.get, lacking), ' and ')}."
    figures = {"sites": list(sites), "request": asked, "closest_slot": offered, "lacking": lacking}
    return reason(verdict, total(requests, "Idle"), text, **figures)


def _crowded(state: PoolState, capacity: Capacity, verdict: str, sites: Sites, requests: list[Json]) -> Json:
    totals = [capacity.site(name).totals for name in sites]
    cores, claimed = total(totals, "Cores"), total(totals, "ClaimedCores")
    leaving = total(totals, "RetiringCores") + total(totals, "UnavailableCores")
    own, users = _own_cores(state, sites) if state.is_someones else None, _largest_users(state, sites)
    askers = {request.get("UserName") for request in requests}
    priority = _priority(state, askers.pop()) if len(askers) == 1 else None
    free, by_own = total(totals, "IdleCores"), "" if own is None else f", {own:,.0f} of them by the jobs asked about"
    if verdict == "pilots_retiring":
        text = f"At {_names(sites)}, {leaving:,.0f} of {cores:,.0f} cores are retiring or withdrawn, and start no jobs."
    elif verdict == "too_few_free_cores":
        text = f"More jobs wait than the {free:,.0f} free cores at {_names(sites)} can take. "
        text += f"Of {cores:,.0f} cores, {claimed:,.0f} are claimed{by_own}."
    else:
        filler = (
            ""
            if own is None
            else ", mostly with the same user's or task's jobs"
            if 2 * own > claimed
            else " with other work"
        )
        text = f"{_names(sites)} {'is' if len(sites) == 1 else 'are'} full{filler}: "
        text += f"{claimed:,.0f} of {cores:,.0f} cores are claimed ({percent(claimed / cores)}){by_own}."
        if stranded := total(totals, "StrandedCores"):
            text += f" Another {stranded:,.0f} have no memory left to go with them."
    if users:
        text += f" Most cores: {joined(map(_user, users))}."
    if priority is not None:
        text += f" The waiting user's priority is {priority:,.0f}; lower is better."
    figures = {"cores": cores, "claimed_cores": claimed, "free_cores": free, "retiring_cores": leaving}
    figures |= {"own_cores": own, "users": users}
    return reason(verdict, total(requests, "Idle"), text, sites=list(sites), **figures, priority=priority)


def _user(user: Json) -> str:
    priority = "" if user["priority"] is None else f" (priority {user['priority']:,.0f})"
    return f"{user['user']} {user['cores']:,.0f}{priority}"


def _names(sites: Iterable[str | None]) -> str:
    names = [site or "(no site)" for site in sites]
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def _shape(amounts: Json) -> str:
    cpus, memory, gpus, minutes = amounts.values()
    parts = [cpus and counted(cpus, "core"), megabytes(memory), gpus and counted(gpus, "GPU")]
    return joined([*parts, minutes is not None and duration(60 * minutes)])
