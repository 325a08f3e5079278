"""Whether a request can have a slot at the sites that it may run at."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from archiver.questions.why.pool_state import PoolSnapshot, pools_in
from archiver.records.snapshots.model import OTHER, Queue, Slots

_FULL_SHARE_FREE = 0.05  # a site with no greater share of its cores free is full
# From best to worst. A request gets the verdict of its best site.
VERDICTS = ("fits", "unknown", "no_free_slot", "sites_full", "pilots_retiring", "too_large", "no_pilots")

Pools = frozenset[str]
ALL_POOLS: Pools = frozenset()


def asked_for(request: Queue) -> dict[str, float | None]:
    """Return what each job requests. For a merged row, that is the smallest request among the row's jobs."""
    memory = request.LeastRequestMemory if request.RequestMemory is None else request.RequestMemory
    return {
        "cpus": request.RequestCpus,
        "memory_mb": memory,
        "gpus": request.RequestGPUs,
        "wall_minutes": request.MaxWallTimeMins,
    }


def offered_by(slot: Slots) -> dict[str, float | None]:
    """Return one slot's resources, under the keys of `asked_for`. A resource that is not stated has no limit."""
    return {"cpus": slot.Cpus, "memory_mb": slot.Memory, "gpus": slot.GPUs, "wall_minutes": slot.WallTimeMins}


def shortfalls(request: Queue, slot: Slots) -> list[str]:
    """Return the resources that the slot has too little of."""
    asked = asked_for(request)
    return [name for name, has in offered_by(slot).items() if has is not None and (asked[name] or 0) > has]


def closest(request: Queue, slots: Iterable[Slots]) -> Slots | None:
    """Return the slot that lacks the fewest resources. Ties go to the slot that lacks the smallest share."""

    def distance(slot: Slots) -> tuple[int, float]:
        lacking, asked, offered = shortfalls(request, slot), asked_for(request), offered_by(slot)
        return len(lacking), sum(1 - (offered[name] or 0) / (asked[name] or 1) for name in lacking)

    return min(slots, key=distance, default=None)


class SiteSlots:
    """The slots of some sites: the sums of the rows in `totals`, the pilots' sizes, and the free slots' shapes."""

    def __init__(self, totals: Sequence[Slots], sizes: Sequence[Slots] = (), free: Sequence[Slots] = ()) -> None:
        self.totals, self.sizes, self.free = totals, sizes, free
        self.pilots = sum(row.Pilots or 0 for row in totals)
        self.cores = sum(row.Cores or 0.0 for row in totals)
        self.claimed = sum(row.ClaimedCores or 0.0 for row in totals)
        self.idle = sum(row.IdleCores or 0.0 for row in totals)
        self.stranded = sum(row.StrandedCores or 0.0 for row in totals)
        self.retiring = sum(row.RetiringCores or 0.0 for row in totals)
        self.leaving = self.retiring + sum(row.UnavailableCores or 0.0 for row in totals)

    def full_reason(self) -> str | None:
        """Return `sites_full` or `pilots_retiring` if almost no core is free."""
        if not self.cores or self.idle - self.stranded > _FULL_SHARE_FREE * self.cores:
            return None
        return "pilots_retiring" if self.leaving > self.claimed else "sites_full"

    def verdict(self, request: Queue) -> str:
        if not self.pilots:
            return "no_pilots"
        if not self.sizes:
            return "unknown"  # the site's pilots state no size
        if all(shortfalls(request, size) for size in self.sizes):
            return "too_large"
        full_reason = self.full_reason()
        if any(not shortfalls(request, slot) for slot in self.free):
            # A few free cores at a full site are no answer to many jobs.
            return full_reason if full_reason and (request.IdleCores or 0) > self.idle else "fits"
        return full_reason or "no_free_slot"


class Capacity:
    """The slots of a pass. A request is judged only by the slots in its schedd's pools."""

    def __init__(self, state: PoolSnapshot) -> None:
        self._state = state
        self._rows: defaultdict[tuple[str, str | None], list[Slots]] = defaultdict(list)  # by level and site
        for row in state.slots:
            self._rows[row.Level or "", row.Site].append(row)
        self._names = list(dict.fromkeys(site for _, site in self._rows))
        self._sites: dict[tuple[str | None, Pools], SiteSlots] = {}
        # What earlier requests have taken: by site, and by the id of a free row.
        self._reserved: defaultdict[object, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))

    def site(self, name: str | None, pools: Pools = ALL_POOLS) -> SiteSlots:
        if (name, pools) not in self._sites:
            self._sites[name, pools] = self._site(name, pools)
        return self._sites[name, pools]

    def _site(self, name: str | None, pools: Pools) -> SiteSlots:
        def usable(level: str) -> list[Slots]:
            return [row for row in self._rows[level, name] if not (pools and pools_in(row)) or pools & pools_in(row)]

        totals = self._rows["site", name] if usable("type") == self._rows["type", name] else usable("type")
        # Only `room` counts all free slots. Without such rows, the largest shapes are known, and not how many are free.
        uncounted = [row.model_copy(update={"Pilots": None}) for row in self._rows["free", name]]
        return SiteSlots(totals, usable("size"), usable("room") if self._rows["room", name] else uncounted)

    def sites_of(self, request: Queue) -> list[str | None]:
        if self._state.site:
            return [self._state.site]
        pools = self._state.pools_of(request)
        return [*(request.DESIRED_Sites or ())] or [name for name in self._names if self._is_in(name, pools)]

    def _is_in(self, name: str | None, pools: Pools) -> bool:
        return not self._rows["type", name] or bool(self.site(name, pools).pilots)

    def is_known(self, pools: Pools = ALL_POOLS) -> bool:
        """Whether the pass has a snapshot of these pools' slots."""
        return self._state.has_read("slots", pools)

    def best_verdict(self, request: Queue) -> tuple[str, list[str | None]]:
        """Return the best verdict among the request's sites, and the sites that have that verdict."""
        pools = self._state.pools_of(request)
        if not self.is_known(pools) or OTHER in (request.Site or ()):
            return "unknown", []
        verdicts = {name: self.site(name, pools).verdict(request) for name in self.sites_of(request)}
        best = min(verdicts.values(), key=VERDICTS.index, default="no_pilots")
        if best == "fits" and request.RequestMemory is None:  # a merged row: only its smallest job is known to fit
            return "unknown", []
        return best, [name for name, verdict in verdicts.items() if verdict == best]

    def reserve(self, request: Queue, sites: Iterable[str | None]) -> int:
        """Return how many of the request's jobs the free slots could take. Later requests get only what is left."""
        asked = asked_for(request) | {"cpus": request.RequestCpus or 1, "wall_minutes": None}  # time is not used up
        needs = {name: amount for name, amount in asked.items() if amount}
        left, pools = request.Idle or 0, self._state.pools_of(request)
        for site_name in sites:
            site, at_site = self.site(site_name, pools), self._reserved[site_name, pools]
            fitting = (slot for slot in site.free if not shortfalls(request, slot))
            for slot in sorted(fitting, key=lambda slot: slot.Cpus or 0):  # large slots are kept for large jobs
                taken, count = self._reserved[id(slot)], math.inf if slot.Pilots is None else slot.Pilots
                limits = [left, (site.idle - at_site["cpus"]) / needs["cpus"]]
                for name, has in offered_by(slot).items():
                    if name in needs and has is not None:
                        limits += [has // needs[name] * count, (has * count - taken[name]) / needs[name]]
                jobs = max(int(min(limits)), 0)
                for name, amount in needs.items():
                    taken[name] += jobs * amount
                    at_site[name] += jobs * amount
                left -= jobs
        return (request.Idle or 0) - left
