"""Whether a request can have a slot at the sites that it may run at."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from archiver.questions.why.pool_state import PoolSnapshot, pools_in
from archiver.records.snapshots.model import OTHER
from archiver.store.query import Json

_FULL_SHARE_FREE = 0.05  # a site with no greater share of its cores free is full
# Each resource, with its field in a request and in a slot.
RESOURCES = {
    "cpus": ("RequestCpus", "Cpus"),
    "memory_mb": ("RequestMemory", "Memory"),
    "gpus": ("RequestGPUs", "GPUs"),
    "wall_minutes": ("MaxWallTimeMins", "WallTimeMins"),
}
# From best to worst. A request gets the verdict of its best site.
VERDICTS = ("fits", "unknown", "no_free_slot", "sites_full", "pilots_retiring", "too_large", "no_pilots")
_TOTALS = ("Pilots", "Cores", *(f"{use}Cores" for use in ("Claimed", "Idle", "Retiring", "Unavailable", "Stranded")))

Pools = frozenset[str]
ALL_POOLS: Pools = frozenset()


def asked_for(request: Json) -> dict[str, float | None]:
    """What each job asks for. Of a merged row, it is the least that any of its jobs does."""
    asked = {name: request.get(source) for name, (source, _) in RESOURCES.items()}
    return asked | {"memory_mb": request.get("RequestMemory", request.get("LeastRequestMemory"))}


def shortfalls(request: Json, slot: Json) -> list[str]:
    """The resources that the slot has too little of. One that it does not state is not limited."""
    asked = asked_for(request)
    return [name for name, (_, has) in RESOURCES.items() if has in slot and (asked[name] or 0) > slot[has]]


def closest(request: Json, slots: Iterable[Json]) -> Json | None:
    """The slot that lacks the fewest resources, and the smallest share of them."""

    def distance(slot: Json) -> tuple[int, float]:
        lacking, asked = shortfalls(request, slot), asked_for(request)
        return len(lacking), sum(1 - slot[RESOURCES[name][1]] / (asked[name] or 1) for name in lacking)

    return min(slots, key=distance, default=None)


@dataclass
class SiteSlots:
    totals: Json = field(default_factory=dict)
    sizes: list[Json] = field(default_factory=list)
    free: list[Json] = field(default_factory=list)

    def full_reason(self) -> str | None:
        """`sites_full` or `pilots_retiring`, where next to nothing is free."""
        get = self.totals.get
        if not get("Cores") or get("IdleCores", 0) - get("StrandedCores", 0) > _FULL_SHARE_FREE * get("Cores", 0):
            return None
        leaving = get("RetiringCores", 0) + get("UnavailableCores", 0)
        return "pilots_retiring" if leaving > get("ClaimedCores", 0) else "sites_full"

    def verdict(self, request: Json) -> str:
        if not self.totals.get("Pilots"):
            return "no_pilots"
        if not self.sizes:
            return "unknown"  # its pilots state no size
        if all(shortfalls(request, size) for size in self.sizes):
            return "too_large"
        full_reason = self.full_reason()
        if any(not shortfalls(request, slot) for slot in self.free):
            # A few free cores at a full site are no answer to many jobs.
            return (
                full_reason if full_reason and request.get("IdleCores", 0) > self.totals.get("IdleCores", 0) else "fits"
            )
        return full_reason or "no_free_slot"


class Capacity:
    """The slots of a pass. A request is judged only by those of its own schedd's pools."""

    def __init__(self, state: PoolSnapshot) -> None:
        self._state = state
        self._rows: defaultdict[tuple[str, str | None], list[Json]] = defaultdict(list)  # by level and site
        for level in ("site", "type", "size", "free", "room"):
            for row in state.rows[level]:
                self._rows[level, row.get("Site")].append(row)
        self._names = list(dict.fromkeys(site for _, site in self._rows))
        self._sites: dict[tuple[str | None, Pools], SiteSlots] = {}
        self._reserved: defaultdict[object, Counter[str]] = defaultdict(Counter)  # by site, and by id of a free row

    def site(self, name: str | None, pools: Pools = ALL_POOLS) -> SiteSlots:
        if (name, pools) not in self._sites:
            self._sites[name, pools] = self._site(name, pools)
        return self._sites[name, pools]

    def _site(self, name: str | None, pools: Pools) -> SiteSlots:
        def usable(level: str) -> list[Json]:
            return [row for row in self._rows[level, name] if not (pools and pools_in(row)) or pools & pools_in(row)]

        totals = next(iter(self._rows["site", name]), {})
        if (own := usable("type")) != self._rows["type", name]:
            totals = {gauge: sum(row.get(gauge, 0) for row in own) for gauge in _TOTALS}
        # A pass of an older release has only the largest free shapes, whose numbers are no limit.
        largest = [row | {"Pilots": math.inf} for row in self._rows["free", name]]
        return SiteSlots(totals, usable("size"), usable("room") if self._rows["room", name] else largest)

    def sites_of(self, request: Json) -> list[str | None]:
        if self._state.site:
            return [self._state.site]
        pools = self._state.pools_of(request)
        return request.get("DESIRED_Sites") or [name for name in self._names if self._is_in(name, pools)]

    def _is_in(self, name: str | None, pools: Pools) -> bool:
        return not self._rows["type", name] or bool(self.site(name, pools).totals.get("Pilots"))

    def is_known(self, pools: Pools = ALL_POOLS) -> bool:
        """Whether the pass has a snapshot of these pools' slots."""
        closing = self._state.passes.get("slots", {})
        return bool(closing.get("SourcesAnswered")) and pools.isdisjoint(closing.get("Missing", ()))

    def best_verdict(self, request: Json) -> tuple[str, list[str | None]]:
        """The verdict, and the sites that it is about."""
        pools = self._state.pools_of(request)
        if not self.is_known(pools) or OTHER in request.get("Site", ()):
            return "unknown", []
        verdicts = {name: self.site(name, pools).verdict(request) for name in self.sites_of(request)}
        best = min(verdicts.values(), key=VERDICTS.index, default="no_pilots")
        if best == "fits" and "RequestMemory" not in request:  # a merged row: only its smallest job is known to fit
            return "unknown", []
        return best, [name for name, verdict in verdicts.items() if verdict == best]

    def reserve(self, request: Json, sites: Iterable[str | None]) -> int:
        """How many of its jobs the free slots could take at most. Later requests get only what is left."""
        asked = asked_for(request) | {"cpus": request.get("RequestCpus") or 1}
        needs: Json = {RESOURCES[name][1]: asked[name] for name in ("cpus", "memory_mb", "gpus") if asked[name]}
        left, pools = request.get("Idle", 0), self._state.pools_of(request)
        for name in sites:
            site, at_site = self.site(name, pools), self._reserved[name, pools]
            fitting = (slot for slot in site.free if not shortfalls(request, slot))
            for slot in sorted(fitting, key=lambda slot: slot.get("Cpus", 0)):  # large slots are kept for large jobs
                taken, count = self._reserved[id(slot)], slot.get("Pilots", math.inf)
                limits = [left, (site.totals.get("IdleCores", 0) - at_site["Cpus"]) / needs["Cpus"]]
                for each in needs.keys() & slot.keys():
                    limits += [slot[each] // needs[each] * count, (slot[each] * count - taken[each]) / needs[each]]
                jobs = max(int(min(limits)), 0)
                for reserved in (taken, at_site):
                    reserved.update({each: jobs * amount for each, amount in needs.items()})
                left -= jobs
        return int(request.get("Idle", 0) - left)
