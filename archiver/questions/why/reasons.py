"""The reasons for waiting that lie outside the slots: schedds, DAGMan, factories and the negotiator."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from archiver.condor.codes import LIMITS_REACHED
from archiver.questions.formatting import Phrase, command, counted, duration, for_admin, joined, named, percent
from archiver.questions.why.pool_state import PoolSnapshot
from archiver.records.live import Match
from archiver.records.snapshots.model import OTHER, Negotiator, Queue, Schedd

# `problems` and the dashboards' red figures go by these too.
SATURATED = 0.95  # duty cycle
NEAR_LIMIT = 0.95  # of MAX_JOBS_RUNNING
_AT_LIMIT = 0.99  # jobs come and go, so a schedd at MAX_JOBS_RUNNING is often sampled just under it
SLOW_CYCLE_SECONDS = 300
_REJECTION_SECONDS = 1200  # for which a rejection is taken to hold, unless three cycles take longer
_OUT_OF_SHARE = ("insufficient priority", "submitter limit exceeded")
_CLEARLY_BETTER = 0.8  # of the user's own priority
_MAX_NAMES = 5
_MAX_CLAUSE_CHARACTERS = 500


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
class HeldJob(Example):
    reason: str | None


@dataclass
class HeldJobs:
    listed: list[HeldJob]
    fix: str | None
    commands: list[str]
    jobs_in_commands: int


@dataclass
class Reason:
    """Why some jobs wait. Each job is counted under one reason, so a reason that only adds to a wait has no count."""

    reason: str
    jobs: int | None
    text: str
    figures: Mapping[str, Figure]
    example: Example | None = None  # one of the idle jobs
    held: HeldJobs | None = None


def reason(name: str, jobs: int | None, text: str, **figures: Figure) -> Reason:
    return Reason(name, jobs, text, figures)


def example_of(requests: Iterable[Queue]) -> Example | None:
    """Return a job of the largest request that names a job."""
    named = (row for row in requests if row.JobId is not None and row.ScheddName is not None)
    if (row := max(named, key=lambda row: row.Idle or 0, default=None)) is None:
        return None
    return Example(f"{row.ScheddName}#{row.JobId}", None if row.Task == OTHER else row.Task)


def idle_jobs(rows: Iterable[Queue]) -> int:
    return sum(row.Idle or 0 for row in rows)


def is_at_limit(schedd: Schedd) -> bool:
    return schedd.MaxJobsRunning is not None and (schedd.TotalRunningJobs or 0) >= _AT_LIMIT * schedd.MaxJobsRunning


def stopped_before_matching(state: PoolSnapshot, request: Queue) -> Iterator[Reason]:
    """Yield, without a count, what keeps the jobs from starting even in a free slot."""
    if lacks_negotiator(state, request):
        text = "The collector lists no negotiator, and without one no job is matched. Tell the pool's administrator."
        yield reason("no_negotiator", None, text)
    if (schedd := state.schedd_of(request)) and is_at_limit(schedd):
        name, running, limit = schedd.ScheddName, schedd.TotalRunningJobs or 0, schedd.MaxJobsRunning
        text = Phrase("Schedd ", named("schedd", name), f" runs {counted(running, 'job')}, and may run {limit:,}")
        text += " at once (MAX_JOBS_RUNNING). A job starts only when another ends."
        yield reason("schedd_limit", None, text, schedd=name, running=running, limit=limit)


def schedds(state: PoolSnapshot) -> Iterator[Reason]:
    waited_for = {row.ScheddName for row in state.requests if row.Idle}
    dagmans: Counter[str | None] = Counter()
    for row in state.dagmans:
        dagmans[row.ScheddName] += row.DagmansIdle or 0
    for schedd in state.schedds:
        name = schedd.ScheddName
        subject = Phrase("Schedd ", named("schedd", name))
        if name in waited_for and (busy := schedd.RecentDaemonCoreDutyCycle or 0) >= SATURATED:
            text = subject + f" is busy {percent(busy)} of the time, so it is slow to start jobs."
            yield reason("schedd_busy", None, text, schedd=name, duty_cycle=busy)
        running, limit = schedd.TotalSchedulerJobsRunning or 0, schedd.MaxDagmansRunning
        if dagmans[name] and limit is not None and running >= limit:
            waiting = dagmans.pop(name)
            text = subject + f" runs {counted(running, 'DAGMan job')}, and its limit is {limit:,}."
            yield reason("dagman_limit", waiting, text, schedd=name, running=running, limit=limit)
    if waiting := dagmans.total():
        jobs = counted(waiting, "DAGMan job")
        yield reason(
            "unexplained", waiting, f"The snapshots do not tell what keeps {jobs} idle: no limit is seen to be met."
        )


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
        yield reason("dag_nodes", None, text, ready=ready, unready=unready, queued=queued)


def factories(state: PoolSnapshot, sites: Collection[str | None]) -> Iterator[Reason]:
    """Yield the troubles of the factory entries at `sites`, the sites where more pilots would help."""
    for entry in state.entries:
        if entry.Site not in sites:
            continue
        held, idle, running = entry.HeldPilots or 0, entry.IdlePilots or 0, entry.RunningPilots or 0
        status, limit = entry.EntryStatus, entry.MaxHeldPilots
        where = Phrase(f"Entry {entry.EntryName or '?'} of factory {entry.FactoryName or '?'}")
        where += Phrase(", for ", named("site", entry.Site), ",") if entry.Site is not None else ""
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
    """Return whether the collectors of all the request's pools answered, and no collector lists a negotiator."""
    pools, listed = state.pools_of(request), (row.Pool for row in state.negotiators)
    return bool(pools) and state.has_read("negotiators", pools) and pools.isdisjoint(listed)


def negotiators(state: PoolSnapshot) -> Iterator[Reason]:
    pools = {row.Pool for row in state.requests}
    for row in state.negotiators:
        if row.Pool in pools and (seconds := row.LastNegotiationCycleDuration0 or 0) > SLOW_CYCLE_SECONDS:
            name = row.NegotiatorName
            text = f"Negotiator {name} took {duration(seconds)} over its last cycle, so matches come slowly."
            yield reason("slow_negotiator", None, text, negotiator=name, cycle_seconds=seconds)


def rejection_of(state: PoolSnapshot, request: Queue) -> str:
    """Return the negotiator's reason for a recent rejection, or "". A job keeps an old rejection's text for ever."""
    period = max((row.LastNegotiationCyclePeriod0 or 0 for row in state.negotiators), default=0)
    is_recent = state.at - (request.LastRejMatchTime or 0) <= max(_REJECTION_SECONDS, 3 * period)
    return (request.LastRejMatchReason or "") if is_recent else ""


def limit_or_quota(state: PoolSnapshot, request: Queue) -> Reason | None:
    """Return the concurrency limit or group quota that stops the jobs, however many slots are free."""
    jobs = request.Idle or 0
    if reached := LIMITS_REACHED.match(rejection_of(state, request)):
        names = reached[1].split(", ")
        which, them = (f"limit {reached[1]} is", "it") if len(names) == 1 else (f"limits {reached[1]} are", "them")
        settings = joined((f"{name.upper()}_LIMIT" for name in names if name), " and ")
        text = f"The concurrency {which} reached, so a job starts only when another that holds {them} ends."
        text += f" The pool's administrator can raise {them} with {settings}." if settings else ""
        return reason("concurrency_limit", jobs, text, limit=reached[1])
    if group := _group_at_quota(state, request):
        name, quota, used = group.Group, group.SubtreeQuota or 0, _used_by(state, group)
        text = (
            f"Group {name} uses {used:,.0f} of its quota of {counted(quota, 'core')}, and may not use what other "
            "groups leave. "
        )
        if (cores := request.RequestCpus or 1) > quota:
            text += f"A job of {counted(cores, 'core')} is larger than the whole quota."
        else:
            text += "Too little of the quota is left for another job."
        return reason("group_quota", jobs, text, group=name, quota=quota, used=used)
    return None


def _group_at_quota(state: PoolSnapshot, request: Queue) -> Negotiator | None:
    """Return the jobs' group, or a parent group, whose quota is used up in all the jobs' pools."""
    group_name, cores, pools = request.AccountingGroup or "", request.RequestCpus or 1, state.pools_of(request)
    full = [
        row
        for row in state.quotas
        if _is_within(group_name, row)
        and row.Pool in pools
        and row.SurplusPolicy == "no"
        and row.SubtreeQuota is not None
        and _used_by(state, row) + cores > row.SubtreeQuota
    ]
    return full[0] if full and {row.Pool for row in full} == pools else None


def _is_within(name: str, group: Negotiator) -> bool:
    return group.Group is not None and f"{name}.".lower().startswith(f"{group.Group}.".lower())


def _used_by(state: PoolSnapshot, group: Negotiator) -> float:
    """Add up the use of the group and its subgroups. The collector's figure for a group excludes subgroups."""
    rows = (row for row in state.quotas if (row.Pool, row.NegotiatorName) == (group.Pool, group.NegotiatorName))
    return float(sum(row.WeightedResourcesUsed or 0 for row in rows if _is_within(row.Group or "", group)))


def mismatch(match: Match, jobs: int) -> Reason | None:
    """Return a reason if one clause keeps the jobs from every slot."""
    if not match.slots and not match.is_sample:
        return reason("no_pilots", jobs, "There are no pilots or slots in the pool.", sites=[])
    if not match.obstacle or match.accept_job:
        return None
    clause = match.obstacle.text
    shown, among = _shown(clause), _compared(match)
    figures = {"clause": clause, "slots": match.slots}
    if match.meet_requirements:
        text = f"Of {among}, Requirements allows {match.meet_requirements:,}, but the START of each refuses the job. "
        return reason("start", jobs, f"{text}This clause refuses it most often: {shown}", **figures)
    together = ", together with the clauses before it" if match.obstacle.slots else ""
    return reason(
        "requirements", jobs, f"Of {among}, none meets this clause of Requirements{together}: {shown}", **figures
    )


def _shown(clause: str | None) -> str:
    return "(withheld by the privacy rules)" if clause is None else clause[:_MAX_CLAUSE_CHARACTERS]


def _compared(match: Match) -> str:
    return ("a sample of " if match.is_sample else "the pool's ") + counted(match.slots, "slot")


def despite_free_slot(state: PoolSnapshot, request: Queue, match: Match | None) -> Reason | None:
    """Explain why jobs wait although a free slot is large enough."""
    jobs, rejection = request.Idle or 0, rejection_of(state, request)
    is_refused = rejection == "no match found"
    # A sample may miss the one slot with room, so the negotiator must agree.
    if match and match.accept_job and not match.have_room and (is_refused or not match.is_sample):
        text = (
            f"Requirements and START allow {match.accept_job:,} of {_compared(match)}, and none of those has room now."
        )
        clause = match.lacking.text if match.lacking else None
        if match.lacking:
            text += f" What is left of them most often fails this clause: {_shown(clause)}"
        return reason("matching_slots_busy", jobs, text, slots=match.slots, matching=match.accept_job, clause=clause)
    if rejection in _OUT_OF_SHARE:
        return low_priority(state, request, ())
    if is_refused and not match:
        text = (
            "A free slot is large enough, but the negotiator found no match. Probably the jobs' Requirements or the "
            "slots' START rule it out."
            + for_admin(" ", command("condor-archiver job ID --pool HOST"), " names the clause.")
        )
        return reason("no_match", jobs, text)
    return None


def low_priority(state: PoolSnapshot, request: Queue, sites: Collection[str | None]) -> Reason | None:
    """Return a reason if the group's users with a better priority run at the sites, or the negotiator says so."""
    user, pools, group = state.user_of(request), state.pools_of(request), (request.AccountingGroup or "").lower()
    user_rows = [row for row in state.submitters_of(request) if not pools or row.Pool in pools]
    submitter = next(
        (row for row in user_rows if (row.AccountingGroup or "").lower() == group), next(iter(user_rows), None)
    )
    rivals = {
        state.user_of(jobs) or "": row
        for jobs in state.running
        if submitter and jobs.RunningCores and jobs.Site in sites
        for row in state.submitters_of(jobs)
        if (row.Pool, row.NegotiatorName, row.AccountingGroup)
        == (submitter.Pool, submitter.NegotiatorName, submitter.AccountingGroup)
        and (row.Priority or 0) < _CLEARLY_BETTER * (submitter.Priority or 0)
    }
    shares = (UserShare(name, row.WeightedResourcesUsed or 0, row.Priority or 0) for name, row in rivals.items())
    better = sorted(shares, key=lambda share: share.priority or 0)
    rejection = rejection_of(state, request)
    if not better and rejection not in _OUT_OF_SHARE:
        return None
    shown = better[:_MAX_NAMES] if state.names_others else []
    names = joined(Phrase(named("user", rival.user), f" ({rival.priority:,.0f})") for rival in shown)
    sentences = [
        submitter
        and Phrase(
            "The effective priority of ", named("user", user), f" is {submitter.Priority:,.0f}; lower is better."
        ),
        better and joined([f"The slots serve {counted(len(better), 'user')} with a better one", names], ": ") + ".",
        not better and f'The negotiator says "{rejection}": the user has had their fair share.',
        "A priority improves while its user runs less.",
    ]
    text = joined(sentences, " ")
    return reason(
        "low_priority",
        request.Idle or 0,
        text,
        user=user,
        priority=submitter.Priority if submitter else None,
        users=shown,
    )
