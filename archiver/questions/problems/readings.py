"""What the conditions and the gauges read from the archive. Each thing is read once, and none from a daemon."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from archiver.core.errors import IncompleteError, StoreError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY, HOUR, TimeRange, epoch_seconds
from archiver.questions.grouping import group_by, plan_totals
from archiver.questions.measures import MEASURED_GPU_HOURS, Below, total
from archiver.questions.passes import latest_pass, rows_at, stale_from, up_to_now
from archiver.questions.suspects import Suspect, evicting_locations, failing_locations, search_suspects
from archiver.questions.totals import counted_in
from archiver.questions.why.pool_state import PoolSnapshot, pools_in
from archiver.questions.why.reasons import is_at_limit, limit_or_quota
from archiver.records.problems import Problem
from archiver.records.snapshots.model import ANY_SITE, PASS, Health, Negotiator, Queue, Schedd, Slots, SnapshotPass
from archiver.records.transfers.results import USERS_MISTAKES
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.archive import Archive
from archiver.store.query import TIME, Json, all_of, at_second, between, exists, term, terms
from archiver.store.searches import newest, read_as, records, run_alone

MAX_ENDPOINTS = 20
UNUSED_GPU_PERCENT = 1
IDLE, IDLE_CORES, IDLE_GPUS = total("Idle", "Idle"), total("Idle cores", "IdleCores"), total("Idle GPUs", "IdleGpus")
_OF_A_REQUEST = (
    *("Idle", "IdleCores", "IdleGpus", "RequestCpus", "DESIRED_Sites", "ScheddName", "Pool", "AccountingGroup"),
    *("LastRejMatchReason", "LastRejMatchTime", "OldestQDate"),
)


class NotKnownError(Exception):
    """The data that a condition or a gauge needs is stale, or cannot be read."""


class Report(NamedTuple):
    """One archiver's pass of `health`."""

    closing: Health  # the `pass` row
    sources: Sequence[Health]
    has_stopped: bool


class Readings:
    """The archive at the time `now`, with the problems that are `known` from earlier samples.

    `own_health` holds a daemon's rows about itself, with its `pass` row last. A daemon goes on without what it cannot
    read, and notes the `failures`. For any other reader, a failure is an error. Unless `now` is in the past, data from
    a clock that is a little ahead counts too.
    """

    def __init__(
        self,
        archive: Archive,
        now: int,
        known: Iterable[Problem] = (),
        own_health: Sequence[Health] = (),
        *,
        is_past: bool = False,
    ) -> None:
        self._archive, self.now, self._known, self.own_health = archive, now, list(known), own_health
        self.so_far = TimeRange(None, now + 1) if is_past else up_to_now(now)
        self._passes: dict[str, SnapshotPass | None] = {}
        self.failures: list[str] = []
        self.can_read, self.is_server_down = True, False
        if own_health:
            self.can_read = False
            with self.unless_unknown():
                self.can_read = archive.can_list and not archive.is_empty()
            self.is_server_down = bool(self.failures)

    @property
    def archive(self) -> Archive:
        if not self.can_read:
            raise NotKnownError
        return self._archive

    @contextlib.contextmanager
    def unless_unknown(self) -> Iterator[None]:
        """Leave the block early if its data is not known."""
        try:
            yield
        except NotKnownError:
            pass
        except StoreError as error:
            if not self.own_health:
                raise
            warn_throttled("cannot check for all problems", cause=str(error))
            # Everyone may see a problem, and only this sort of error names no server.
            is_plain = isinstance(error, IncompleteError)
            self.failures.append(error.problem if is_plain else "the search server does not answer its searches")

    def known(self, kind: str) -> list[Problem]:
        return [problem for problem in self._known if problem.kind == kind]

    def last(self, seconds: int) -> Json:
        return between(self.now - seconds, self.so_far.until)

    def latest(self, kind: str) -> SnapshotPass | None:
        if kind not in self._passes:
            self._passes[kind] = latest_pass(self.archive, kind, self.so_far)
        return self._passes[kind]

    def stale_from(self, taken: int, interval: float) -> float:
        return stale_from(taken, interval, self._archive.config)

    def is_stale(self, snapshot: SnapshotPass) -> bool:
        return self.now >= self.stale_from(snapshot.time, snapshot.interval)

    def snapshot(self, kind: str) -> SnapshotPass:
        """Return the latest pass of a kind. Raise `NotKnownError` if it is stale."""
        if not (latest := self.latest(kind)) or self.is_stale(latest):
            raise NotKnownError
        return latest

    def at_latest(self, kind: str, level: str) -> Json:
        return all_of(at_second(self.snapshot(kind).time), term("Level", level))

    @cached_property
    def schedds(self) -> list[Schedd]:
        return list(records(self.archive, "schedds", Schedd, self.at_latest("schedds", "schedd")))

    @cached_property
    def silent_pools(self) -> set[str]:
        """The pools whose collector did not answer. A pass also lacks the pools of an archiver that has stopped."""
        failing = {
            row.Source for report in self.reports if not report.has_stopped for row in report.sources if row.Failing
        }
        return {pool for pool in self.snapshot("slots").missing if str(SourceId(SourceKind.POOL, pool)) in failing}

    @cached_property
    def queues(self) -> list[Queue]:
        """A row for each schedd that answered."""
        return list(records(self.archive, "queue", Queue, self.at_latest("queue", "schedd")))

    @cached_property
    def sites(self) -> list[Slots]:
        return list(records(self.archive, "slots", Slots, self.at_latest("slots", "site")))

    def free_to_start(self, sites: Iterable[str | None]) -> list[Queue]:
        """Return the requests for these sites that no schedd's limit, concurrency limit or group's quota stops."""
        state = PoolSnapshot(self.snapshot("queue").time, schedds=self.schedds)
        for row in rows_at(self.archive, "negotiators", Negotiator, state.at, terms("Level", ("negotiator", "group"))):
            state.add(row)
        full = terms("ScheddName", [row.ScheddName for row in self.schedds if is_at_limit(row)])
        wanted = all_of(self.at_latest("queue", "request"), terms("Site", [ANY_SITE, *filter(None, sites)]), but=[full])
        requests = records(self.archive, "queue", Queue, wanted, _source=_OF_A_REQUEST)
        return [row for row in requests if not limit_or_quota(state, row)]

    @cached_property
    def negotiators(self) -> list[Negotiator]:
        """The negotiators, with the last row of each pool that has lost its negotiator."""
        at, is_negotiator = self.snapshot("negotiators").time, term("Level", "negotiator")
        rows = rows_at(self.archive, "negotiators", Negotiator, at, is_negotiator)
        answered = all_of(term("Level", "schedd"), term("Answered", True))
        sampled = {pool for row in rows_at(self.archive, "schedds", Schedd, at, answered) for pool in pools_in(row)}
        since = min([at - DAY, *(problem.since for problem in self.known("negotiation_stalled"))])
        # A negotiator sends no ad in a long cycle, or once it has died, and its collector soon forgets it.
        for pool in sorted(sampled - {row.Pool for row in rows if row.LastNegotiationCycleEnd0}):
            cycles = all_of(is_negotiator, term("Pool", pool), exists("LastNegotiationCycleEnd0"))
            if last := newest(self.archive, "negotiators", all_of(cycles, between(since, at))):
                rows.append(read_as(Negotiator, last))
        return rows

    @cached_property
    def failing(self) -> list[Suspect]:
        """The hosts and sites where the last hour's runs failed far more often than elsewhere."""
        return failing_locations(self.archive, counted_in(self.archive, self.last(HOUR)))

    @cached_property
    def failing_today(self) -> list[Suspect]:
        """The same for the last day, in which a small pool has enough runs to compare."""
        return search_suspects(self.archive, counted_in(self.archive, self.last(DAY)))

    @cached_property
    def evicting(self) -> list[Suspect]:
        return evicting_locations(self.archive, counted_in(self.archive, self.last(HOUR)))

    @cached_property
    def unused_gpus(self) -> tuple[int, float] | None:
        """The last day's jobs that did not use their GPUs, and their GPU hours. None if no job is archived."""
        unused = counted_in(self.archive, all_of(self.last(DAY), Below("GpuEff", UNUSED_GPU_PERCENT).query))
        groups = run_alone(self.archive, plan_totals("jobs", unused, [MEASURED_GPU_HOURS]))
        return next(((jobs.count, jobs.total(MEASURED_GPU_HOURS)) for jobs in groups), None)

    @cached_property
    def endpoints(self) -> dict[str, tuple[int, int]]:
        """The last hour's failed and successful files, for the endpoints with the most failures.

        A cache has failed even if the next cache delivered the file.
        """

        def files_by(field: str, query: Json) -> Counter[str]:
            groups = group_by(self.archive, "transfers", all_of(self.last(HOUR), exists(field), query), [field])
            return Counter({group.key[0]: group.count for group in groups})

        failures = files_by("FailedEndpoints", all_of(but=[terms("ErrorClass", USERS_MISTAKES)]))
        if not (worst := dict(failures.most_common(MAX_ENDPOINTS))):
            return {}
        successes = files_by("Endpoint", all_of(term("TransferFailed", 0), terms("Endpoint", worst)))
        return {endpoint: (files, successes[endpoint]) for endpoint, files in worst.items()}

    @cached_property
    def reports(self) -> list[Report]:
        """What each archiver of the last week last said of itself, the latest first."""
        own = [Report(closing, self.own_health[:-1], has_stopped=False) for closing in self.own_health[-1:]]
        keys, passes, others = ["Archiver", "Shard"], all_of(term("Level", PASS), self.last(7 * DAY)), []
        with self.unless_unknown():
            for group in group_by(self.archive, "health", passes, keys, newest=[TIME, *Health.model_fields]):
                if all((report.closing.Archiver, report.closing.Shard) != group.key for report in own):
                    closing = read_as(Health, group.newest)
                    at, names = time_of(closing), (term(*pair) for pair in zip(keys, group.key, strict=True) if pair[1])
                    sources = rows_at(self.archive, "health", Health, at, all_of(term("Level", "source"), *names))
                    others.append(Report(closing, sources, self.now >= self.stale_from(at, closing.Interval or 0)))
        return own + sorted(others, key=lambda report: -time_of(report.closing))


def time_of(row: Health) -> int:
    return epoch_seconds(row.timestamp or "")


def usable_idle_cores(site: Slots) -> float:
    """Return the site's idle cores that have memory to go with them."""
    return (site.IdleCores or 0) - (site.StrandedCores or 0)
