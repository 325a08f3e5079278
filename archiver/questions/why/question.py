"""The question `why`: why jobs wait, or a site is saturated, from one pass of snapshots."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from archiver.core.times import TimeRange, iso_time
from archiver.questions.filters import OWNER_KEYS, Filter
from archiver.questions.formatting import counted, duration, for_admin
from archiver.questions.live import look_up
from archiver.questions.passes import up_to_now
from archiver.questions.why import reasons
from archiver.questions.why.capacity import ALL_POOLS, Capacity, Pools
from archiver.questions.why.held import held_reasons
from archiver.questions.why.idle_reasons import (
    autocluster_of,
    depends_on_expressions,
    idle_reasons,
    largest_users,
    own_cores,
)
from archiver.questions.why.pool_state import PoolSnapshot, read_pool_snapshot
from archiver.questions.why.reasons import Reason, UserShare, idle_jobs
from archiver.questions.why.unmaterialized import unmaterialized, unmaterialized_reasons
from archiver.questions.wording import STATUS
from archiver.records.live import MAX_COMPARED, Found, Match, QueueId
from archiver.records.snapshots.model import OTHER, Queue
from archiver.store.archive import Archive
from archiver.store.searches import read_as

WHY_KEYS = (*OWNER_KEYS, "site")
_SOURCES = {"queue": "jobs", "slots": "slots", "negotiators": "negotiators", "factories": "factory entries"}


@dataclass
class SnapshotAge:
    time: str
    age_seconds: int
    stale: bool


@dataclass
class QueueCounts:
    running: int
    idle: int
    held: int
    longest_wait_seconds: int | None
    unmaterialized: int = 0  # jobs that are not made yet, without those of clusters of unknown size
    waiting_dagmans: int = 0  # idle or held, and in none of the other counts


@dataclass
class SiteCores:
    site: str | None
    pilots: int
    cores: float
    claimed_cores: float
    free_cores: float
    retiring_cores: float
    own_cores: float | None
    users: list[UserShare]


@dataclass
class WhyAnswer:
    snapshot: SnapshotAge | None = None
    queue: QueueCounts | None = None  # None when nothing in the snapshot matches
    reasons: list[Reason] = field(default_factory=list)
    sites: list[SiteCores] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # begins with one caveat for each of `collectors_down`
    collectors_down: list[str] = field(default_factory=list)


def why_waiting(archive: Archive, job_filter: Filter, at: int | None, *, names_others: bool = True) -> WhyAnswer:
    """Explain the wait at the time `at`, or now. The filter may have the `WHY_KEYS`, with at most one site.

    Without `names_others`, the answer names no other user.
    """
    state = read_pool_snapshot(archive, job_filter, up_to_now() if at is None else TimeRange(None, at + 1))
    live = _ask_pool(archive, job_filter, state) if at is None and archive.config.pool else Found()
    if state is None:
        down = list(live.silent_collectors)
        caveats = [_collector_down(pool, in_snapshot=False) for pool in down]
        return WhyAnswer(caveats=caveats, collectors_down=down)
    state.names_others = names_others
    return explain(state, int(time.time()) if at is None else at, live)


def _ask_pool(archive: Archive, job_filter: Filter, state: PoolSnapshot | None) -> Found:
    """See whether the daemons are up, and compare one job of each of the largest autoclusters with the slots."""
    if state is None or not (state.has_owner_filter and state.requests):
        is_sampled = state is not None and not state.is_stale(int(time.time()))  # then the snapshot tells who is down
        return Found() if is_sampled else look_up(archive, [])
    capacity, alike = Capacity(state), defaultdict[object, list[Queue]](list)
    for row in state.requests:
        if depends_on_expressions(state, capacity, row):
            alike[autocluster_of(row)].append(row)
    largest, ids = sorted(alike.values(), key=lambda rows: -idle_jobs(rows)), []
    for rows in largest[:MAX_COMPARED]:
        newest = max(rows, key=lambda row: row.OldestQDate or 0)  # the least likely job to have started
        cluster, _, proc = (newest.JobId or "").partition(".")
        ids.append(QueueId(newest.ScheddName, int(cluster), int(proc)))
    live = look_up(archive, ids).only(job_filter.only(OWNER_KEYS).name_test(archive.config))
    live.problems += live.unlisted({"ScheddName": row.ScheddName, "Pool": row.Pool} for row in state.requests)
    if live.jobs and (rest := sum(idle_jobs(rows) for rows in largest[MAX_COMPARED:])):
        live.problems.append(
            f"Only the {MAX_COMPARED} largest groups of alike jobs were compared with the slots, which leaves out "
            f"{counted(rest, 'job')}. Ask about one task, or one job."
        )
    return live


def reasons_of_job(state: PoolSnapshot, request: Queue, match: Match | None) -> list[Reason]:
    """Explain why one idle job waits. The request comes from the schedd, and may be newer than the snapshot."""
    state.groups = [row.model_copy(update={"Idle": 0}) for row in state.groups]
    state.requests, state.dagmans = [request], []
    matches = {autocluster_of(request): match} if match else {}
    causes, blocked = idle_reasons(state, Capacity(state), matches)
    if "slots" not in state.passes and (cause := reasons.despite_free_slot(state, request, match)):
        causes = [cause if known.reason == "unexplained" else known for known in causes]
    return [*causes, *reasons.schedds(state), *reasons.factories(state, blocked), *reasons.negotiators(state)]


def explain(state: PoolSnapshot, asked_at: int, live: Found | None = None) -> WhyAnswer:
    live = live or Found()
    snapshot = SnapshotAge(iso_time(state.at), max(asked_at - state.at, 0), state.is_stale(asked_at))
    # A pool is missing from the queue's pass only when its collector gave no list of schedds.
    silent = [pool for pool in state.missing("queue") if pool in state.missing("slots")]
    down = list(dict.fromkeys([*silent, *live.silent_collectors]))
    caveats = [
        *(_collector_down(pool, in_snapshot=pool in silent) for pool in down),
        *_caveats(state, snapshot, silent),
    ]
    answer = WhyAnswer(snapshot, caveats=caveats + live.problems, collectors_down=down)
    capacity = Capacity(state)
    # The schedd may have renumbered its autoclusters since the snapshot.
    by_job = {_job_of(read_as(Queue, job.request)): job.match for job in live.jobs if job.request}
    matches = {autocluster_of(row): match for row in state.requests if (match := by_job.get(_job_of(row)))}
    is_known_site = capacity.site(state.site).totals or any(row.Site == state.site for row in state.entries)
    asked_about = [*state.groups, *state.requests, *state.holds, *state.dagmans, *state.unmaterialized]
    if state.site and not is_known_site and not any(state.site in _as_list(row.Site) for row in asked_about):
        return answer  # jobs that may run anywhere are no sign that there is such a site
    if state.has_owner_filter and not asked_about:
        return answer
    answer.queue = _queue(state)
    causes, blocked = idle_reasons(state, capacity, matches)
    causes += [*held_reasons(state.holds), *reasons.schedds(state), *reasons.dags(state), *reasons.negotiators(state)]
    causes.sort(key=lambda cause: -(cause.jobs or 0))
    answer.reasons = [*causes, *unmaterialized_reasons(state.unmaterialized), *reasons.factories(state, blocked)]
    desired = {site for request in state.requests for site in capacity.sites_of(request)} - {OTHER}
    if capacity.is_known():
        pools = ALL_POOLS.union(*map(state.pools_of, state.requests)) if state.has_owner_filter else ALL_POOLS
        sites = [_site(state, capacity, name, pools) for name in ([state.site] if state.site else desired)]
        answer.sites = sorted(sites, key=lambda site: (-site.cores, site.site or ""))
    return answer


def _job_of(request: Queue) -> tuple[str | None, str | None]:
    return request.ScheddName, request.JobId


def _as_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _queue(state: PoolSnapshot) -> QueueCounts:
    oldest = min((row.OldestQDate for row in state.requests if row.OldestQDate is not None), default=None)
    return QueueCounts(
        running=sum(row.Running or 0 for row in state.groups),
        # An idle job has a site only in its request, and a request only if it needs a slot.
        idle=max(idle_jobs(state.requests), idle_jobs(state.groups)),
        held=sum(row.Held or 0 for row in state.holds),
        longest_wait_seconds=oldest and max(state.at - oldest, 0),
        unmaterialized=unmaterialized(state.unmaterialized),
        waiting_dagmans=sum(row.DagmansIdle or 0 for row in state.dagmans)
        + sum(row.DagmansHeld or 0 for row in state.holds),
    )


def _collector_down(pool: str, *, in_snapshot: bool) -> str:
    what = "did not answer, so the snapshot lacks its pool's jobs and slots" if in_snapshot else "does not answer now"
    return f"The collector {pool} {what}. While a collector is down, the negotiator matches no jobs in its pool."


def _caveats(state: PoolSnapshot, snapshot: SnapshotAge, silent_pools: list[str]) -> Iterator[str]:
    if snapshot.stale:
        age = duration(snapshot.age_seconds)
        hint = for_admin(" ", STATUS, " may say why.")
        yield f"The snapshot is stale: it was {age} old at the time asked about." + hint
    schedds = {row.ScheddName: row for row in state.schedds}
    for kind, things in _SOURCES.items():
        for name in state.missing(kind):
            if name not in silent_pools:
                schedd = schedds.get(name) if kind == "queue" else None
                outcome = "was not asked" if schedd and schedd.Answered is None else "did not answer"
                cause = for_admin(": ", schedd.Error) if schedd and schedd.Error else ""
                yield f"{name} {outcome}, so its {things} are missing" + cause
    if "slots" not in state.passes:
        yield "The snapshot has no figures of the pool's slots."
    if state.folded_jobs:
        folded = counted(state.folded_jobs, "waiting job")
        yield f"The snapshot holds {folded} of small groups without their names. Some may be among those asked about."


def _site(state: PoolSnapshot, capacity: Capacity, name: str | None, pools: Pools) -> SiteCores:
    slots = capacity.site(name, pools)
    return SiteCores(
        site=name,
        pilots=slots.pilots,
        cores=slots.cores,
        claimed_cores=slots.claimed,
        free_cores=slots.idle,
        retiring_cores=slots.retiring,
        own_cores=own_cores(state, [name], pools) if state.has_owner_filter else None,
        users=largest_users(state, [name], pools),
    )
