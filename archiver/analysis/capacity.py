"""Whether a request can have a slot at the sites that it may run at."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from archiver.analysis.pool_state import PoolState
from archiver.records.snapshots import FOLDED
from archiver.store.searches import Json

_FULL = 0.05  # a site with no greater share of its cores free is full
# Each resource, with its field in a request and in a slot.
RESOURCES = {
    "cpus": ("RequestCpus", "Cpus"),
    "memory_mb": ("RequestMemory", "Memory"),
    "gpus": ("RequestGPUs", "GPUs"),
    "wall_minutes": ("MaxWallTimeMins", "WallTimeMins"),
}
# From the most hopeful to the least. A request is as well off as its best site.
VERDICTS = ("fits", "unknown", "no_free_slot", "sites_full", "pilots_retiring", "too_large", "no_pilots")


def shortfalls(request: Json, slot: Json) -> list[str]:
    """The resources that the slot has too little of. One that it does not state is not limited."""
    return [name for name, (asked, has) in RESOURCES.items() if has in slot and request.get(asked, 0) > slot[has]]


def closest(request: Json, slots: Iterable[Json]) -> Json | None:
    """The slot that lacks the fewest resources, and the smallest share of them."""

    def distance(slot: Json) -> tuple[int, float]:
        lacking = [RESOURCES[name] for name in shortfalls(request, slot)]
        return len(lacking), sum(1 - slot[has] / request[asked] for asked, has in lacking)

    return min(slots, key=distance, default=None)


@dataclass
class Site:
    totals: Json = field(default_factory=dict)
    sizes: list[Json] = field(default_factory=list)
    free: list[Json] = field(default_factory=list)

    def crowding(self) -> str | None:
        """`sites_full` or `pilots_retiring`, where next to nothing is free."""
        get = self.totals.get
        if not get("Cores") or get("IdleCores", 0) - get("StrandedCores", 0) > _FULL * get("Cores", 0):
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
        crowding = self.crowding()
        if any(not shortfalls(request, slot) for slot in self.free):
            # A few free cores at a full site are no answer to many jobs.
            return crowding if crowding and request.get("IdleCores", 0) > self.totals.get("IdleCores", 0) else "fits"
        return crowding or "no_free_slot"


class Capacity:
    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._promised: defaultdict[str | None, float] = defaultdict(float)  # free cores that `admit` has given out
        self._sites: defaultdict[str | None, Site] = defaultdict(Site)
        for row in state.rows["site"]:
            self._sites[row.get("Site")].totals = row
        for row in state.rows["size"]:
            self._sites[row.get("Site")].sizes.append(row)
        for row in state.rows["free"]:
            self._sites[row.get("Site")].free.append(row)

    def site(self, name: str | None) -> Site:
        return self._sites.get(name) or Site()

    def sites_of(self, request: Json) -> list[str | None]:
        return [self._state.site] if self._state.site else request.get("DESIRED_Sites") or list(self._sites)

    def is_known(self, pool: str | None = None) -> bool:
        closing = self._state.passes.get("slots", {})
        return bool(closing.get("SourcesAnswered")) and pool not in closing.get("Missing", ())

    def judge(self, request: Json) -> tuple[str, list[str | None]]:
        """The verdict, and the sites that it is about."""
        if not self.is_known(request.get("Pool")) or FOLDED in request.get("Site", ()):
            return "unknown", []
        verdicts = {name: self.site(name).verdict(request) for name in self.sites_of(request)}
        best = min(verdicts.values(), key=VERDICTS.index, default="no_pilots")
        return best, [name for name, verdict in verdicts.items() if verdict == best]

    def admit(self, request: Json, sites: Iterable[str | None]) -> int:
        """How many of its jobs the free cores could take at most. Later requests get only what is left."""
        cores, admitted = request.get("RequestCpus") or 1, 0
        for name in sites:
            free = self.site(name).totals.get("IdleCores", 0) - self._promised[name]
            jobs = min(request.get("Idle", 0) - admitted, int(free // cores))
            self._promised[name] += jobs * cores
            admitted += jobs
        return admitted
