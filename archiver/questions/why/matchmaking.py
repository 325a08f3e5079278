"""The reasons for waiting that lie with the negotiator: limits, quotas, priorities, `Requirements` and `START`."""

from collections.abc import Collection

from archiver.condor.codes import LIMITS_REACHED
from archiver.questions.formatting import Phrase, command, counted, joined, named
from archiver.questions.why.pool_state import PoolSnapshot, submitter_of
from archiver.questions.why.reasons import Reason, UserShare, reason
from archiver.records.live import Match
from archiver.records.snapshots.model import Negotiator, Queue

_REJECTION_SECONDS = 1200  # for which a rejection is taken to hold, unless three cycles take longer
_OUT_OF_SHARE = ("insufficient priority", "submitter limit exceeded")
_CLEARLY_BETTER = 0.8  # of the user's own priority
_MAX_NAMES = 5
_MAX_CLAUSE_CHARACTERS = 500


def rejection_of(state: PoolSnapshot, request: Queue) -> str:
    """Why the negotiator turned these jobs away, or nothing if it has not lately. A job keeps the text for ever."""
    period = max((row.LastNegotiationCyclePeriod0 or 0 for row in state.negotiators), default=0)
    is_recent = state.at - (request.LastRejMatchTime or 0) <= max(_REJECTION_SECONDS, 3 * period)
    return (request.LastRejMatchReason or "") if is_recent else ""


def limit_or_quota(state: PoolSnapshot, request: Queue) -> Reason | None:
    """What keeps these jobs from starting however many slots are free."""
    jobs = request.Idle or 0
    if found := LIMITS_REACHED.match(rejection_of(state, request)):
        names = found[1].split(", ")
        which, them = (f"limit {found[1]} is", "it") if len(names) == 1 else (f"limits {found[1]} are", "them")
        settings = joined((f"{name.upper()}_LIMIT" for name in names if name), " and ")
        text = f"The concurrency {which} reached, so a job starts only when another that holds {them} ends."
        text += f" The pool's administrator can raise {them} with {settings}." if settings else ""
        return reason("concurrency_limit", jobs, text, limit=found[1])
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
    """The jobs' group, or one above it, if that has no room in its quota in any of the jobs' pools."""
    own, cores, pools = request.AccountingGroup or "", request.RequestCpus or 1, state.pools_of(request)
    full = [
        row
        for row in state.quotas
        if _is_within(own, row)
        and row.Pool in pools
        and row.SurplusPolicy == "no"
        and row.SubtreeQuota is not None
        and _used_by(state, row) + cores > row.SubtreeQuota
    ]
    return full[0] if full and {row.Pool for row in full} == pools else None


def _is_within(name: str, group: Negotiator) -> bool:
    return group.Group is not None and f"{name}.".lower().startswith(f"{group.Group}.".lower())


def _used_by(state: PoolSnapshot, group: Negotiator) -> float:
    """What the group and its subgroups use. The collector has only each one's own use."""
    rows = (row for row in state.quotas if (row.Pool, row.NegotiatorName) == (group.Pool, group.NegotiatorName))
    return float(sum(row.WeightedResourcesUsed or 0 for row in rows if _is_within(row.Group or "", group)))


def mismatch(match: Match, jobs: int) -> Reason | None:
    """The clause that keeps jobs from every slot, if there is one."""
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
    """Why jobs wait although a free slot is large enough."""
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
            "slots' START rule it out. " + Phrase(command("condor-archiver job ID --pool HOST"), " names the clause.")
        )
        return reason("no_match", jobs, text)
    return None


def low_priority(state: PoolSnapshot, request: Queue, sites: Collection[str | None]) -> Reason | None:
    """Whether users of the same group with a better priority run at the sites, or the negotiator says so."""
    user, pools, group = submitter_of(request), state.pools_of(request), (request.AccountingGroup or "").lower()
    rows = [row for row in state.submitters if row.Priority is not None and (not pools or row.Pool in pools)]
    mine = [row for row in rows if row.UserName == user]
    own = next((row for row in mine if (row.AccountingGroup or "").lower() == group), next(iter(mine), None))
    rivals = {submitter_of(row) for row in state.others if row.RunningCores and row.Site in sites}
    better = [
        UserShare(row.UserName or "", row.WeightedResourcesUsed or 0, row.Priority or 0)
        for row in sorted(rows, key=lambda row: row.Priority or 0)
        if own
        and (row.Pool, row.NegotiatorName, row.AccountingGroup) == (own.Pool, own.NegotiatorName, own.AccountingGroup)
        and (row.Priority or 0) < _CLEARLY_BETTER * (own.Priority or 0)
        and row.UserName in rivals
    ]
    rejection = rejection_of(state, request)
    if not better and rejection not in _OUT_OF_SHARE:
        return None
    shown = better[:_MAX_NAMES] if state.names_others else []
    names = joined(Phrase(named("user", rival.user), f" ({rival.priority:,.0f})") for rival in shown)
    sentences = [
        own and Phrase("The effective priority of ", named("user", user), f" is {own.Priority:,.0f}; lower is better."),
        better and joined([f"The slots serve {counted(len(better), 'user')} with a better one", names], ": ") + ".",
        not better and f'The negotiator says "{rejection}": the user has had their fair share.',
        "A priority improves while its user runs less.",
    ]
    text = joined(sentences, " ")
    return reason(
        "low_priority", request.Idle or 0, text, user=user, priority=own.Priority if own else None, users=shown
    )
