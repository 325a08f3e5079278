"""The conditions that the latest snapshot shows: of collectors, schedds, sites and negotiators."""

from collections.abc import Iterator
from functools import partial

from archiver.core.times import DAY, HOUR, epoch_seconds, human_duration
from archiver.questions.formatting import counted
from archiver.questions.grouping import group_by
from archiver.questions.measures import measure, total
from archiver.questions.problems.condition import Condition, Finding, Unknown
from archiver.questions.problems.readings import IDLE, IDLE_CORES, NotKnownError, Readings, usable_idle_cores
from archiver.questions.why.reasons import NEAR_LIMIT, SATURATED, SLOW_CYCLE_SECONDS, idle_jobs, is_at_limit
from archiver.records.problems import Severity
from archiver.records.snapshots.model import ANY_SITE, OTHER, Queue, Slots
from archiver.store.query import all_of, between, term, terms
from archiver.store.searches import newest, read_as

_STALLED_SECONDS = 1800
_MORE_HELD_JOBS, _HELD_GROWTH = 100, 1.25
_IDLE_SHARE, _IDLE_CORES = 0.2, 16
_CORES_IDLE_SECONDS, _GPUS_IDLE_SECONDS = HOUR // 2, HOUR
_PILOT_START_SECONDS = 900  # pilots are sent on demand, and take a while to start
_JOBS_FOR_AN_UNKNOWN_SITE = 10  # a few jobs with a misspelt site are their owner's problem
_FEWEST_HELD, _OLDEST = measure("Held", "min", "Held"), measure("Oldest", "min", "OldestQDate")
_RUNNING = total("Running", "Running")

Findings = Iterator[Finding | Unknown]


def _silent_collectors(readings: Readings) -> Findings:
    snapshot = readings.snapshot("slots")
    yield from (Unknown({"pool": pool}) for pool in snapshot.missing)
    for pool in sorted(readings.silent_pools):
        yield Finding({"pool": pool}, f"The collector {pool} does not answer, so its pool is unknown.", snapshot.time)


def _silent_schedds(readings: Readings) -> Findings:
    snapshot, sampled = readings.snapshot("schedds"), {row.ScheddName for row in readings.schedds}
    forgotten = (problem for problem in readings.known("schedd_silent") if problem.subject not in sampled)
    yield from (Unknown(problem.about, is_for_good=True) for problem in forgotten)
    for row in readings.schedds:
        about = {"schedd": row.ScheddName}
        if row.Answered is None:
            yield Unknown(about)
        elif not row.Answered:
            finding = Finding(about, f"The schedd {row.ScheddName} does not answer.", snapshot.time)
            answers = all_of(term("Level", "schedd"), term("ScheddName", row.ScheddName), readings.last(DAY))
            if stored := newest(readings.archive, "queue", answers):
                last = read_as(Queue, stored)
                jobs = (last.Running or 0) + (last.Idle or 0) + (last.Held or 0)
                since = epoch_seconds(last.timestamp or "") + round(snapshot.interval)
                message = finding.message + (f" It had {counted(jobs, 'job')} at its last answer." if jobs else "")
                finding = Finding(about, message, snapshot.time, jobs, last.RunningCores, since)
            yield finding


def _busy_schedds(readings: Readings) -> Findings:
    for row in readings.schedds:
        about, busy = {"schedd": row.ScheddName}, row.RecentDaemonCoreDutyCycle
        if busy is None:  # a saturated schedd misses some snapshots
            yield Unknown(about)
        elif busy >= SATURATED:
            message = f"The schedd {row.ScheddName} is saturated: it is busy {busy:.0%} of the time."
            yield Finding(about, message, readings.snapshot("schedds").time, row.TotalJobAds)


def _full_schedds(readings: Readings) -> Findings:
    for row in readings.schedds:
        about, percent, idle = {"schedd": row.ScheddName}, row.PercentOfJobLimit, row.TotalIdleJobs
        if not row.Answered:
            yield Unknown(about)
        elif (percent or 0) >= 100 * NEAR_LIMIT and idle != 0:
            runs = f"it runs {row.TotalRunningJobs or 0:,} of {row.MaxJobsRunning or 0:,}"
            where = "at" if is_at_limit(row) else "near"
            message = f"The schedd {row.ScheddName} is {where} its job limit: {runs}, with {idle or 0:,} more waiting."
            yield Finding(about, message, readings.snapshot("schedds").time, idle)


def _held_jobs(readings: Readings) -> Findings:
    """Compare each schedd's held jobs with its fewest in an hour, or since the hour before its problem began."""
    snapshot, began = readings.snapshot("queue"), {each.subject: each.since for each in readings.known("held_jobs")}
    yield from (Unknown({"schedd": name}) for name in snapshot.missing)
    for row in readings.queues:
        if (held := row.Held or 0) < _MORE_HELD_JOBS:
            continue
        about, since = {"schedd": row.ScheddName}, began.get(row.ScheddName or "", snapshot.time)
        before = _fewest_held(readings, row, since - HOUR)
        if held < max(before + _MORE_HELD_JOBS, before * _HELD_GROWTH):
            continue
        if snapshot.time - since < DAY:
            message = f"The held jobs on {row.ScheddName} have risen from {before:,.0f} to {held:,}."
            yield Finding(about, message, snapshot.time, held - before)
        else:  # so many are now usual, and would hide the next rise
            yield Unknown(about, is_for_good=True)


def _fewest_held(readings: Readings, latest: Queue, since: int) -> float:
    """Return a schedd's fewest held jobs from its last sample before this time on. Samples may have been missed."""
    rows = all_of(term("Level", "schedd"), term("ScheddName", latest.ScheddName))
    earlier = newest(readings.archive, "queue", all_of(rows, between(since - DAY, since))) or {}
    groups = group_by(readings.archive, "queue", all_of(rows, readings.last(readings.now - since)), [], [_FEWEST_HELD])
    return float(min([earlier.get("Held", latest.Held or 0), *(group.total(_FEWEST_HELD) for group in groups)]))


def _both_snapshots(readings: Readings) -> int:
    return min(readings.snapshot(kind).time for kind in ("slots", "queue"))


def _sites_without_pilots(readings: Readings) -> Findings:
    """Find the sites that idle jobs name, if none of those jobs' sites has a pilot."""
    at, archive = _both_snapshots(readings), readings.archive
    if readings.snapshot("slots").missing:  # any site may have pilots in that pool
        raise NotKnownError
    running = group_by(archive, "queue", readings.at_latest("queue", "group"), ["Site"], [_RUNNING])
    # Jobs also run at sites whose slots are in a pool that is not sampled.
    working = {row.Site for row in readings.sites if row.Pilots} | {
        group.key[0] for group in running if group.total(_RUNNING)
    }
    served = [OTHER, *filter(None, working), *([ANY_SITE] if working else [])]
    stuck = all_of(readings.at_latest("queue", "request"), but=[terms("Site", served)])
    known = {problem.subject for problem in readings.known("site_without_pilots")}
    real = {row.Site for row in readings.sites} | known
    for group in group_by(archive, "queue", stuck, ["Site"], [IDLE, IDLE_CORES, _OLDEST]):
        site, jobs = group.key[0], group.total(IDLE)
        has_waited = site in known or group.total(_OLDEST) / 1000 <= at - _PILOT_START_SECONDS
        if site and has_waited and jobs >= (1 if site in real else _JOBS_FOR_AN_UNKNOWN_SITE):
            lack = "The pool has no pilots or machines" if site == ANY_SITE else f"The site {site} has no pilots"
            message = f"{lack}, and {counted(jobs, 'idle job')} can run nowhere else."
            yield Finding({"site": site}, message, at, jobs, group.total(IDLE_CORES))
    if readings.snapshot("queue").missing:  # the jobs may be on the schedd that was not read
        yield from (Unknown({"site": site}) for site in known - {*served})


def _idle_resources(readings: Readings, *, of_gpus: bool) -> Findings:
    """Find the sites with idle cores, or else GPUs, for which jobs wait that no quota or limit is meant to stop."""

    def idle_and_all(site: Slots) -> tuple[float, float]:
        return (site.IdleGpus or 0, site.TotalGpus or 0) if of_gpus else (usable_idle_cores(site), site.Cores or 0)

    at, (least, noun) = _both_snapshots(readings), (1, "GPU") if of_gpus else (_IDLE_CORES, "core")
    sites = {row.Site: idle_and_all(row) for row in readings.sites}
    sites = {site: (idle, whole) for site, (idle, whole) in sites.items() if idle >= max(least, _IDLE_SHARE * whole)}
    submitted_by = at - (_GPUS_IDLE_SECONDS if of_gpus else _CORES_IDLE_SECONDS)
    requests = [
        row
        for row in (readings.free_to_start(sites) if sites else ())
        if bool(row.IdleGpus) == of_gpus and (row.OldestQDate or 0) <= submitted_by
    ]
    for site, (idle, whole) in sites.items():
        here = [row for row in requests if not row.DESIRED_Sites or site in row.DESIRED_Sites]
        if sum((row.IdleGpus if of_gpus else row.IdleCores) or 0 for row in here) >= least:
            jobs, where = idle_jobs(here), f" at {site}" if site else ""
            share = f"{idle:,.0f} of {counted(whole, noun)}{where} {'is' if idle == 1 else 'are'} idle"
            message = f"{share}, with {counted(jobs, 'job')} waiting for {noun}s there."
            yield Finding({"site": site}, message, at, jobs, None if of_gpus else idle)
        elif readings.snapshot("queue").missing:  # the jobs may be on the schedd that was not read
            yield Unknown({"site": site})
    if readings.snapshot("slots").missing:
        yield from (Unknown(problem.about) for problem in readings.known(f"idle_{noun.lower()}s"))


def _unread_negotiators(readings: Readings, kind: str) -> Findings:
    missing = readings.snapshot("negotiators").missing
    return (Unknown(problem.about) for problem in readings.known(kind) if problem.about["pool"] in missing)


def _slow_negotiators(readings: Readings) -> Findings:
    yield from _unread_negotiators(readings, "negotiation_slow")
    for row in readings.negotiators:
        if (seconds := row.LastNegotiationCycleDuration0 or 0) > SLOW_CYCLE_SECONDS:
            message = f"The negotiator {row.NegotiatorName} is slow: its last cycle took {human_duration(seconds)}."
            about, at = {"pool": row.Pool, "negotiator": row.NegotiatorName}, readings.snapshot("negotiators").time
            yield Finding(about, message, at, row.LastNegotiationCycleNumIdleJobs0)


def _stalled_negotiators(readings: Readings) -> Findings:
    yield from _unread_negotiators(readings, "negotiation_stalled")
    at = readings.snapshot("negotiators").time
    for row in readings.negotiators:
        if (end := row.LastNegotiationCycleEnd0) and at - end > _STALLED_SECONDS:
            message = f"The negotiator {row.NegotiatorName} has finished no cycle for {human_duration(at - end)}."
            about = {"pool": row.Pool, "negotiator": row.NegotiatorName}
            yield Finding(about, message, at, row.LastNegotiationCycleNumIdleJobs0, since=end)


_SCHEDD_REPORT, _NEGOTIATOR = "report schedds --since 2h --schedd={schedd}", ("pool", "negotiator")
POOL_CONDITIONS = (
    Condition(
        "collector_silent",
        Severity.CRITICAL,
        _silent_collectors,
        ("pool",),
        alert="CondorPoolCollectorSilent",
        summary="The collector {pool} does not answer",
        ending="The collector {pool} answers again.",
        advice="Check the central manager, and the network between it and the archiver.",
        command="doctor --pool={pool}",
        page="/dashboard/health",
    ),
    Condition(
        "schedd_silent",
        Severity.CRITICAL,
        _silent_schedds,
        ("schedd",),
        alert="CondorPoolScheddSilent",
        summary="{schedd} does not answer",
        ending="The schedd {schedd} answers again.",
        advice="Check the access point, and its SchedLog.",
        command=_SCHEDD_REPORT,
        page="/schedd",
    ),
    Condition(
        "schedd_busy",
        Severity.WARNING,
        _busy_schedds,
        ("schedd",),
        alert="CondorPoolScheddBusy",
        summary="{schedd} is saturated",
        ending="The schedd {schedd} is no longer saturated.",
        advice="Look for a high rate of submissions or exits, and for shadow errors.",
        command=_SCHEDD_REPORT,
        page="/schedd",
    ),
    Condition(
        "schedd_at_job_limit",
        Severity.WARNING,
        _full_schedds,
        ("schedd",),
        alert="CondorPoolScheddAtJobLimit",
        summary="{schedd} is at its job limit",
        ending="No jobs wait for the job limit of the schedd {schedd} any more.",
        advice="Raise MAX_JOBS_RUNNING, or send work to another schedd.",
        command=_SCHEDD_REPORT,
        page="/schedd",
    ),
    Condition(
        "held_jobs",
        Severity.WARNING,
        _held_jobs,
        ("schedd",),
        alert="CondorPoolHeldJobsSpike",
        summary="Many jobs were held on {schedd}",
        ending="The held jobs on {schedd} have fallen again.",
        advice="See whose jobs they are, and why they are held.",
        command="report idle --since 2h --schedd={schedd}",
        page="/dashboard/idle",
    ),
    Condition(
        "site_without_pilots",
        Severity.WARNING,
        _sites_without_pilots,
        ("site",),
        alert="CondorPoolSiteWithoutPilots",
        summary="Jobs wait for {site}, which has no pilots",
        ending="Jobs no longer wait for {site} to get pilots.",
        advice="Check the site's entries at the factories, and that the jobs spell its name right.",
        command="why --site={site}",
        page="/site",
    ),
    Condition(
        "idle_cores",
        Severity.WARNING,
        partial(_idle_resources, of_gpus=False),
        ("site",),
        alert="CondorPoolIdleCoresWithDemand",
        summary="Cores are idle at {site} while jobs wait for them",
        ending="The cores of {site} are no longer idle while jobs wait.",
        advice="The jobs may not fit the free slots, or their requirements may not match them.",
        command="why --site={site}",
        page="/site",
        lasts=_CORES_IDLE_SECONDS,
    ),
    Condition(
        "idle_gpus",
        Severity.WARNING,
        partial(_idle_resources, of_gpus=True),
        ("site",),
        alert="CondorPoolIdleGpusWithDemand",
        summary="GPUs are idle at {site} while jobs wait for GPUs",
        ending="The GPUs of {site} are no longer idle while jobs wait.",
        advice="Other jobs may hold the cores or memory of the GPUs' machines.",
        command="why --site={site}",
        page="/site",
        lasts=_GPUS_IDLE_SECONDS,
    ),
    Condition(
        "negotiation_slow",
        Severity.WARNING,
        _slow_negotiators,
        _NEGOTIATOR,
        alert="CondorPoolNegotiationSlow",
        summary="The cycles of {negotiator} are slow",
        ending="The negotiator {negotiator} is no longer slow.",
        advice="See which phase of a cycle takes the time.",
        command="report negotiation --since 6h",
        page="/dashboard/negotiation",
    ),
    Condition(
        "negotiation_stalled",
        Severity.CRITICAL,
        _stalled_negotiators,
        _NEGOTIATOR,
        alert="CondorPoolNegotiationStalled",
        summary="{negotiator} finishes no cycle",
        ending="The negotiator {negotiator} finishes cycles again.",
        advice="It may have hung or stopped. Its NegotiatorLog shows the present cycle.",
        command="report negotiation --since 1d",
        page="/dashboard/negotiation",
    ),
)
