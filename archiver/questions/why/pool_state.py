"""The pool as one pass of snapshots saw it, and the rows of the jobs that were asked about."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from archiver.core.times import TimeRange
from archiver.questions.filters import OWNER_KEYS, Filter
from archiver.questions.grouping import group_by
from archiver.questions.measures import total
from archiver.questions.passes import latest_pass, rows_at, stale_from
from archiver.questions.people import People, people_of
from archiver.records.snapshots.model import (
    ANY_SITE,
    OTHER,
    Factory,
    Negotiator,
    Queue,
    Schedd,
    Slots,
    Snapshot,
    SnapshotPass,
)
from archiver.records.snapshots.submitters import Submitters
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS, all_of, any_of, at_second, term, terms
from archiver.store.searches import read_as

_RUNNING_CORES, _IDLE, _HELD = total("Cores", "RunningCores"), total("Idle", "Idle"), total("Held", "Held")
_POOL_LEVELS: dict[str, tuple[type[Snapshot], tuple[str, ...]]] = {
    "slots": (Slots, ("site", "type", "size", "free", "room")),
    "schedds": (Schedd, ("schedd",)),
    "negotiators": (Negotiator, ("negotiator", "submitter", "group")),
    "factories": (Factory, ("entry",)),
}


@dataclass
class PoolSnapshot:
    at: int
    site: str | None = None  # the site that was asked about
    passes: dict[str, SnapshotPass] = field(default_factory=dict)  # by each kind that was sampled
    # The queue's rows by level, only of the jobs that were asked about.
    groups: list[Queue] = field(default_factory=list)
    requests: list[Queue] = field(default_factory=list)
    holds: list[Queue] = field(default_factory=list)
    dagmans: list[Queue] = field(default_factory=list)
    unmaterialized: list[Queue] = field(default_factory=list)
    running: list[Queue] = field(default_factory=list)  # everyone's running cores, by schedd, site and user
    slots: list[Slots] = field(default_factory=list)
    schedds: list[Schedd] = field(default_factory=list)
    negotiators: list[Negotiator] = field(default_factory=list)
    submitters: list[Negotiator] = field(default_factory=list)
    quotas: list[Negotiator] = field(default_factory=list)
    entries: list[Factory] = field(default_factory=list)
    people: People = field(default_factory=People)
    names_others: bool = True  # false when the asker may not see who else uses the pool
    has_owner_filter: bool = True  # false when the question is about a site alone
    stale_from: float = math.inf
    folded_jobs: int = 0  # waiting, in merged rows that name no user or task

    def add(self, row: Snapshot) -> None:
        level = row.Level or ""
        match row:
            case Queue():
                levels = {"group": self.groups, "request": self.requests, "hold": self.holds, "dagman": self.dagmans}
                (levels | {"unmaterialized": self.unmaterialized})[level].append(row)
            case Negotiator():
                {"negotiator": self.negotiators, "submitter": self.submitters, "group": self.quotas}[level].append(row)
            case Slots():
                self.slots.append(row)
            case Schedd():
                self.schedds.append(row)
            case Factory():
                self.entries.append(row)

    def is_stale(self, asked_at: int) -> bool:
        return asked_at >= self.stale_from

    def missing(self, kind: str) -> list[str]:
        """Return the sources that did not answer in this kind of snapshot."""
        return self.passes[kind].missing_sources() if kind in self.passes else []

    def has_read(self, kind: str, pools: frozenset[str]) -> bool:
        """Whether the pass has a snapshot of this kind from all these pools."""
        return kind in self.passes and self.passes[kind].answered and pools.isdisjoint(self.missing(kind))

    def pools_of(self, request: Queue) -> frozenset[str]:
        """Return the pools whose slots the request's jobs may have, or an empty set if the pools are unknown."""
        schedd = self.schedd_of(request)
        return (schedd and pools_in(schedd)) or frozenset(filter(None, [request.Pool]))

    def schedd_of(self, request: Queue) -> Schedd | None:
        return self._schedds.get(request.ScheddName)

    def user_of(self, jobs: Queue) -> str | None:
        """Return the name of the jobs' user, which the negotiator's rows have too."""
        submitters = self.submitters_of(jobs) if self._submitters.is_shared_login(vars(jobs)) else []
        return self.people.name_in(vars(submitters[0] if submitters else jobs))

    def submitters_of(self, jobs: Queue) -> list[Negotiator]:
        """Return the rows that have the priority of these jobs' submitter, in any group and pool."""
        rows = (self.submitters[position] for position in self._submitters.positions_for(vars(jobs)))
        return [row for row in rows if row.Priority is not None]

    @cached_property
    def _submitters(self) -> Submitters:
        queue = map(vars, [*self.groups, *self.requests, *self.running])
        return Submitters(list(map(vars, self.submitters)), queue, has_domains=self.people.has_namesakes)

    @cached_property
    def _schedds(self) -> dict[str | None, Schedd]:
        return {schedd.ScheddName: schedd for schedd in self.schedds}


def pools_in(row: Slots | Schedd) -> frozenset[str]:
    return frozenset(row.Pools or filter(None, [row.Pool]))


def _last_complete_pass(archive: Archive, times: TimeRange) -> dict[str, SnapshotPass]:
    """Return, by kind, the last pass of the time range that is not still being written.

    Each kind has its own index, and indices show a pass's rows at different moments. So a pass that lacks a kind which
    the pass before it had is not complete yet. If two passes lack a kind, the kind is gone.
    """

    def by_kind(times: TimeRange) -> dict[str, SnapshotPass]:
        if not (queue := latest_pass(archive, "queue", times)):
            return {}
        then = TimeRange(queue.time, queue.time + 1)
        return {"queue": queue} | {kind: same for kind in _POOL_LEVELS if (same := latest_pass(archive, kind, then))}

    latest = by_kind(times)
    if not latest or latest.keys() >= _POOL_LEVELS.keys():
        return latest
    before = by_kind(TimeRange(None, latest["queue"].time))
    return latest if latest.keys() >= before.keys() else before


def read_pool_snapshot(archive: Archive, job_filter: Filter, times: TimeRange) -> PoolSnapshot | None:
    """Read the last complete pass of the time range. None when there is none."""
    if not (passes := _last_complete_pass(archive, times)):
        return None
    at, owner = passes["queue"].time, job_filter.only(OWNER_KEYS)
    [site] = job_filter.names.get("site") or [""]
    state = PoolSnapshot(at, None, passes, people=people_of(archive), has_owner_filter=bool(owner.names))
    state.site = site if site not in ("", ANY_SITE) else None  # `(any)` selects the jobs that name no site
    state.stale_from = stale_from(at, passes["queue"].interval, archive.config)
    for kind, (model, levels) in _POOL_LEVELS.items():
        for row in rows_at(archive, kind, model, at, terms("Level", levels)):
            state.add(row)
    whose, here = owner.query(archive.config), [terms("Site", [site, ANY_SITE])] if site else []
    asked_about = all_of(whose, *here, terms("Level", ("group", "request", "hold", "dagman", "unmaterialized")))
    for row in rows_at(archive, "queue", Queue, at, asked_about):
        state.add(row)
    everyones = all_of(at_second(at), term("Level", "group"))
    keys = ["ScheddName", "Site", "UserName", "UserId", "AcctGroupUser", "Group"]
    for group in group_by(archive, "queue", everyones, keys, [_RUNNING_CORES]):
        state.running.append(
            read_as(Queue, dict(zip(keys, group.key, strict=True), RunningCores=group.total(_RUNNING_CORES)))
        )
    if owner.names.keys() - {"schedd"}:  # merged rows keep their schedd
        unnamed = any_of(*(term(name, OTHER) for key in ("user", *owner.names) for name in FILTER_FIELDS[key]))
        for folded in group_by(archive, "queue", all_of(everyones, unnamed, but=[whose]), [], [_IDLE, _HELD]):
            state.folded_jobs = int(folded.total(_IDLE) + folded.total(_HELD))
    return state
