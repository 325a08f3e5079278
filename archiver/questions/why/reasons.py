"""The reasons for waiting that lie outside the slots: holds, schedds, DAGMan, factories and the negotiator."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from archiver.questions.formatting import Phrase, counted, duration, joined, named, percent
from archiver.questions.meanings import reason_meaning
from archiver.questions.why.pool_state import PoolSnapshot
from archiver.records.snapshots.model import OTHER, Queue, Schedd

_SATURATED = 0.95  # duty cycle
_AT_LIMIT = 0.99  # jobs come and go, so a schedd at MAX_JOBS_RUNNING is often sampled just under it
_SLOW_CYCLE_SECONDS = 300


@dataclass
class UserShare:
    user: str
    cores: float
    priority: float | None


Amounts = Mapping[str, float | None]  # by the keys of `capacity.asked_for`
Figure = float | str | Amounts | Sequence[str | UserShare | None] | None


@dataclass
class Example:
    id: str  # `SCHEDD#1234.5`
    task: str | None


@dataclass
class Reason:
    reason: str
    jobs: int | None  # how many it concerns, where that is known
    text: str
    figures: Mapping[str, Figure]
    example: Example | None = None  # one of the idle jobs


def reason(name: str, jobs: int | None, text: str, **figures: Figure) -> Reason:
    return Reason(name, jobs, text, figures)


def example_of(requests: Iterable[Queue]) -> Example | None:
    """A job of the largest request that names one."""
    named = (row for row in requests if row.JobId is not None and row.ScheddName is not None)
    if (row := max(named, key=lambda row: row.Idle or 0, default=None)) is None:
        return None
    return Example(f"{row.ScheddName}#{row.JobId}", None if row.Task == OTHER else row.Task)


def idle_jobs(rows: Iterable[Queue]) -> int:
    return sum(row.Idle or 0 for row in rows)


def holds(state: PoolSnapshot) -> Iterator[Reason]:
    alike: defaultdict[tuple[int | None, str | None], list[Queue]] = defaultdict(list)
    for row in state.holds:
        alike[row.HoldReasonCode, row.ReasonClass].append(row)
    for (code, kind), rows in alike.items():
        jobs, dagmans = sum(row.Held or 0 for row in rows), sum(row.DagmansHeld or 0 for row in rows)
        example, meaning = max(rows, key=lambda row: row.Held or 0).HoldReason, reason_meaning(code)
        who = " and ".join(counted(count, noun) for count, noun in ((jobs, "job"), (dagmans, "DAGMan job")) if count)
        sentences = [
            joined([f"{who} held" + (f" with code {code}" if code else ""), meaning], ": ") + ".",
            example and f'For example: "{example.rstrip(".")}".',
            "Fix the cause, then run condor_release.",
        ]
        figures = {"code": code, "class": kind, "meaning": meaning, "example": example, "dagmans": dagmans}
        yield reason("held", jobs + dagmans, joined(sentences, " "), **figures)


def is_at_limit(schedd: Schedd) -> bool:
    return schedd.MaxJobsRunning is not None and (schedd.TotalRunningJobs or 0) >= _AT_LIMIT * schedd.MaxJobsRunning


def schedds(state: PoolSnapshot) -> Iterator[Reason]:
    idle: Counter[str | None] = Counter()
    dagmans: Counter[str | None] = Counter()
    for row in state.requests:
        idle[row.ScheddName] += row.Idle or 0
    for row in state.dagmans:
        dagmans[row.ScheddName] += row.DagmansIdle or 0
    for schedd in state.schedds:
        name = schedd.ScheddName
        subject = Phrase("Schedd ", named("schedd", name))
        if idle[name] and is_at_limit(schedd):
            running, limit = schedd.TotalRunningJobs or 0, schedd.MaxJobsRunning
            text = subject + f" runs {counted(running, 'job')}, and its MAX_JOBS_RUNNING is {limit:,}."
            yield reason("schedd_limit", idle[name], text, schedd=name, running=running, limit=limit)
        if idle[name] and (busy := schedd.RecentDaemonCoreDutyCycle or 0) >= _SATURATED:
            text = subject + f" is busy {percent(busy)} of the time, so it is slow to start jobs."
            yield reason("schedd_busy", idle[name], text, schedd=name, duty_cycle=busy)
        running, limit = schedd.TotalSchedulerJobsRunning or 0, schedd.MaxDagmansRunning
        if dagmans[name] and limit is not None and running >= limit:
            waiting = dagmans.pop(name)
            text = subject + f" runs {counted(running, 'DAGMan job')}, and its limit is {limit:,}."
            yield reason("dagman_limit", waiting, text, schedd=name, running=running, limit=limit)
    if waiting := dagmans.total():
        text = (
            f"The snapshots do not tell what keeps {counted(waiting, 'DAGMan job')} idle: no limit is seen to be met."
        )
        yield reason("unexplained", waiting, text)


def dags(state: PoolSnapshot) -> Iterator[Reason]:
    rows = [row for row in state.dagmans if row.DagmansRunning]
    ready, unready = sum(row.DAG_NodesReady or 0 for row in rows), sum(row.DAG_NodesUnready or 0 for row in rows)
    queued = sum(row.DAG_NodesQueued or 0 for row in rows)
    if ready or unready:
        parts = [
            ready and f"{counted(ready, 'node')} ready, which DAGMan holds back under limits such as -maxidle",
            unready and f"{counted(unready, 'node')} waiting for other nodes",
        ]
        text = f"Not yet submitted: {joined(parts, '; ')}."
        yield reason("dag_nodes", ready + unready, text, ready=ready, unready=unready, queued=queued)


def factories(state: PoolSnapshot, sites: Collection[str | None]) -> Iterator[Reason]:
    """Trouble at the factory entries of `sites`, which are those where more pilots would help."""
    for entry in state.entries:
        if entry.Site not in sites:
            continue
        held, idle, running = entry.HeldPilots or 0, entry.IdlePilots or 0, entry.RunningPilots or 0
        status, limit = entry.EntryStatus, entry.MaxHeldPilots
        where = Phrase(f"Entry {entry.EntryName or '?'} of factory {entry.FactoryName or '?'}")
        where += Phrase(", for ", named("site", entry.Site), ",") if entry.Site is not None else ""
        text: str
        if status == "downtime":
            name, text = "factory_downtime", where + " is in downtime, and sends no pilots."
        elif status == "held at limit" or held > running / 10:  # a few held pilots among many are the normal state
            name, text = "factory_held", where + f" has {counted(held, 'pilot')} held and {running:,} running."
            text += " That is its limit of held pilots, so it sends no more." if status == "held at limit" else ""
        elif idle and not running:
            name, text = "factory_idle", where + f" has {counted(idle, 'pilot')} queued, and the site has started none."
        else:
            continue
        names = {"site": entry.Site, "factory": entry.FactoryName, "entry": entry.EntryName}
        yield reason(name, None, text, **names, status=status, held=held, idle=idle, running=running, held_limit=limit)


def lacks_negotiator(state: PoolSnapshot, request: Queue) -> bool:
    """Whether the collectors of all these jobs' pools answered, and none lists a negotiator."""
    pools, listed = state.pools_of(request), (row.Pool for row in state.negotiators)
    return bool(pools) and state.has_read("negotiators", pools) and pools.isdisjoint(listed)


def negotiators(state: PoolSnapshot) -> Iterator[Reason]:
    if jobs := idle_jobs(row for row in state.requests if lacks_negotiator(state, row)):
        text = "The collector lists no negotiator, and without one no job is matched. Tell the pool's administrator."
        yield reason("no_negotiator", jobs, text)
    pools = {row.Pool for row in state.requests}
    for row in state.negotiators:
        if row.Pool in pools and (seconds := row.LastNegotiationCycleDuration0 or 0) > _SLOW_CYCLE_SECONDS:
            name = row.NegotiatorName
            text = f"Negotiator {name} took {duration(seconds)} over its last cycle, so matches come slowly."
            yield reason("slow_negotiator", None, text, negotiator=name, cycle_seconds=seconds)
