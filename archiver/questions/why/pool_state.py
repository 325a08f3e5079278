"""The pool as one pass of snapshots saw it, and the rows of the jobs that were asked about."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from archiver.core.times import HOUR, epoch_seconds
from archiver.questions.filters import Filter
from archiver.records.snapshots.model import ANY_SITE, OTHER, PASS
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS, TIME, Json, all_of, any_of, at_second, between, term, terms
from archiver.store.searches import composite_buckets, documents, newest

_STALE_INTERVALS = 2.5
QUEUE_LEVELS = ("group", "request", "hold", "dagman")
POOL_LEVELS = {
    "slots": ("site", "type", "size", "free", "room"),
    "schedds": ("schedd",),
    "negotiators": ("negotiator", "submitter", "group"),
    "factories": ("entry",),
}


@dataclass
class PoolSnapshot:
    at: int
    site: str | None = None  # the one that was asked about
    passes: dict[str, Json] = field(default_factory=dict)  # the closing row of each kind that was sampled
    # By level; the negotiators' `group` is `quota`. Those of the queue are only of the jobs that were asked about.
    rows: defaultdict[str, list[Json]] = field(default_factory=lambda: defaultdict(list))
    # The running cores of all other users or tasks, by schedd, site and user.
    others: list[Json] = field(default_factory=list)
    names_others: bool = True  # false when the asker may not see who else uses the pool
    has_owner_filter: bool = True  # false when the question is about a site alone
    folded_jobs: int = 0  # waiting, in rows that no longer say whose they are

    def is_stale(self, asked_at: int) -> bool:
        return bool(asked_at - self.at > _STALE_INTERVALS * self.passes["queue"].get("Interval", 180))

    def pools_of(self, request: Json) -> frozenset[str]:
        """The pools whose slots these jobs may have. Empty if that is not known."""
        return self._schedd_pools.get(request.get("ScheddName")) or pools_in(request)

    @cached_property
    def _schedd_pools(self) -> dict[str | None, frozenset[str]]:
        return {row.get("ScheddName"): pools_in(row) for row in self.rows["schedd"]}


def pools_in(row: Json) -> frozenset[str]:
    return frozenset(row.get("Pools") or filter(None, [row.get("Pool")]))


def submitter_of(row: Json) -> str | None:
    """The user whose priority applies."""
    user: str | None = row.get("AcctGroupUser") or row.get("UserName")
    return user


def read_latest_snapshot(archive: Archive, wanted: Filter) -> PoolSnapshot | None:
    # A pass that was written while a clock was wrong would otherwise be the latest for a long time.
    return read_pool_snapshot(archive, wanted, int(time.time()) + HOUR)


def read_latest_schedds(archive: Archive) -> list[Json]:
    """A row for each schedd of the latest pass, whether it answered or not."""
    closing = newest(archive, "schedds", all_of(term("Level", PASS), between(None, int(time.time()) + HOUR)))
    then = closing and all_of(at_second(epoch_seconds(closing[TIME])), term("Level", "schedd"))
    return list(documents(archive, "schedds", then)) if then else []


def _last_complete_pass(archive: Archive, until: int | None) -> dict[str, Json]:
    """Return the closing row of each kind, for the last pass before `until` that is not still being written.

    Each kind has its own index, and those show a pass's rows at different moments. So a pass that lacks a kind which
    the pass before it had is not complete yet. If two in a row lack a kind, it is gone, and the later is used.
    """

    def closing_rows(until: int | None) -> dict[str, Json]:
        if not (queue := newest(archive, "queue", all_of(term("Level", PASS), between(None, until)))):
            return {}
        then = all_of(term("Level", PASS), at_second(epoch_seconds(queue[TIME])))
        return {"queue": queue} | {kind: row for kind in POOL_LEVELS if (row := newest(archive, kind, then))}

    latest = closing_rows(until)
    if not latest or latest.keys() >= POOL_LEVELS.keys():
        return latest
    before = closing_rows(epoch_seconds(latest["queue"][TIME]))
    return latest if latest.keys() >= before.keys() else before


def read_pool_snapshot(archive: Archive, wanted: Filter, until: int | None) -> PoolSnapshot | None:
    """Read the last complete pass before `until`. None when there is none."""
    if not (passes := _last_complete_pass(archive, until)):
        return None
    at = epoch_seconds(passes["queue"][TIME])
    then, owner = at_second(at), wanted.only(["user", "task"])
    [site] = wanted.names.get("site") or [""]
    state = PoolSnapshot(at, site or None, passes, has_owner_filter=bool(owner.names))
    for kind, levels in POOL_LEVELS.items():
        for row in documents(archive, kind, all_of(then, terms("Level", levels))):
            state.rows["quota" if row["Level"] == "group" else row["Level"]].append(row)
    whose = owner.query(archive.config)
    here = [terms("Site", [site, ANY_SITE])] if site else []
    for row in documents(archive, "queue", all_of(then, whose, *here, terms("Level", QUEUE_LEVELS))):
        state.rows[row["Level"]].append(row)
    running = all_of(then, term("Level", "group"), but=[whose] if state.has_owner_filter else [])
    sums = {name: {"sum": {"field": name}} for name in ("RunningCores", "Idle", "Held")}
    keys = ["ScheddName", "Site", "UserName", "AcctGroupUser"]
    for bucket in composite_buckets(archive, "queue", running, keys, sums):
        state.others.append(bucket["key"] | {"RunningCores": bucket["RunningCores"]["value"]})
    if state.has_owner_filter:
        unnamed = [term(FILTER_FIELDS[key][0], OTHER) for key in owner.names]
        folded = composite_buckets(archive, "queue", all_of(running, any_of(*unnamed)), ["Level"], sums)
        state.folded_jobs = sum(int(bucket["Idle"]["value"] + bucket["Held"]["value"]) for bucket in folded)
    return state
