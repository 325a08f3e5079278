"""Dashboards about slots, factories, negotiators, the long-term trends and the archiver itself."""

from dataclasses import replace

from archiver.core.times import DAY
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.queues import NOT_MADE
from archiver.dashboards.catalogue.vocabulary import bars, dashboard, highest, lines, share, stack, table, tile
from archiver.questions.measures import IS_OLDER, Is, Unit, count, measure, total
from archiver.questions.problems.archive_conditions import LAG_SECONDS
from archiver.questions.report.panel import Column, Panel, PanelSource, latest_snapshot
from archiver.questions.report.trends import trend_rows
from archiver.questions.why.reasons import SLOW_CYCLE_SECONDS
from archiver.records.snapshots.model import PASS
from archiver.store.query import TIME

_STRANDED = "Stranded cores are idle in a pilot that has 1000 MiB or less left."
_CLAIMED, _IDLE = v.CORE_STATES[:2]
_IDLE_CORES, _SINGLE_CORE = total("Idle cores", "IdleCores"), total("Single-core pilots", "SingleCorePilots")
PILOTS = dashboard(
    "pilots",
    "Pilots and utilisation",
    "How well are the pool's cores used, and which sites are ready for multicore jobs?",
    replace(v.CORES_CLAIMED, width=v.THIRD),
    tile("Idle cores", v.SLOTS, _IDLE_CORES, of=v.ALL_CORES, width=v.THIRD),
    tile("Stranded cores", v.SLOTS, total("Stranded", "StrandedCores"), of=_IDLE_CORES, help=_STRANDED, width=v.THIRD),
    v.CORES_BY_STATE,
    table(
        "Sites ready for multicore",
        v.SLOTS.only(Is("MulticoreReady")),
        [v.SITE, Column("MulticoreReady", "Ready")],
        total("Multicore pilots", "MulticorePilots"),
        _SINGLE_CORE,
        rank=_SINGLE_CORE,
        help="A site is ready when all its pilots have several cores.",
        size=200,
        width=v.HALF,
    ),
    table(
        "Cores by site",
        v.SLOTS,
        [v.SITE],
        v.ALL_CORES,
        _CLAIMED,
        _IDLE,
        total("Stranded", "StrandedCores"),
        total("Retiring", "RetiringCores"),
        total("Pilots", "Pilots"),
        size=200,
    ),
    lines(
        "Utilisation",
        v.SLOTS,
        share("Cores", "ClaimedCores", "Cores"),
        share("Memory", "ClaimedMemoryMB", "MemoryMB"),
        unit="Claimed (%)",
    ),
    table(
        "Sizes of pilots",
        v.PILOT_SIZES,
        [v.SITE, Column("Cpus", "Cores")],
        total("Pilots", "Pilots"),
        highest("Most memory (MiB)", "Memory"),
        width=v.HALF,
    ),
    table("Cores by pool and tier", v.POOL_SLOTS, [v.POOL, v.TIER], v.ALL_CORES, _CLAIMED, _IDLE),
    controls=(v.TIER, v.COUNTRY),
)

_FACTORY, _ENTRY = Column("FactoryName", "Factory"), Column("EntryName", "Entry")
_PILOTS = total("Running", "RunningPilots"), total("Idle", "IdlePilots"), total("Held", "HeldPilots")
FACTORIES = dashboard(
    "factories",
    "Factories",
    "Are the factories' pilots starting, or waiting or held at some entry?",
    *(tile(f"{value.label} pilots", v.ENTRIES, value, width=v.THIRD) for value in _PILOTS),
    table(
        "Entries in trouble",
        v.ENTRIES.in_trouble(Is("EntryStatus", ("ok",), negated=True)),
        [_ENTRY, _FACTORY, Column("EntryStatus", "State")],
        *reversed(_PILOTS),
        highest("Limit of held", "MaxHeldPilots"),
    ),
    lines("Pilots by state", v.ENTRIES, *_PILOTS, unit="Pilots"),
    bars("Pilots by site", v.ENTRIES, v.SITE, *_PILOTS, unit="Pilots"),
    table(
        "Entries",
        v.ENTRIES,
        [v.SITE, _ENTRY],
        *_PILOTS,
        highest("Cores a pilot", "GLIDEIN_CPUS"),
        highest("Memory (MiB)", "GLIDEIN_MaxMemMBs"),
        rank=_PILOTS[2],
        size=100,
    ),
    controls=(v.TIER, v.COUNTRY),
)

_NEGOTIATOR = Column("NegotiatorName", "Negotiator")
_PHASES = ("Fetching ads", "Filtering slots", "Sorting submitters", "Matching")
_LONGEST_CYCLE = v.red_from(SLOW_CYCLE_SECONDS, highest("Longest cycle (s)", "LastNegotiationCycleDuration0"))
NEGOTIATION = dashboard(
    "negotiation",
    "Negotiation and priorities",
    "Is matchmaking keeping up, and who comes first?",
    tile("Longest cycle (s)", v.CYCLES, _LONGEST_CYCLE, width=v.HALF, help="Of each negotiator's last one."),
    tile("Matches in the last cycle", v.CYCLES, total("Matches", "LastNegotiationCycleMatches0"), width=v.HALF),
    lines("Cycle time", v.CYCLES, measure("Seconds", "avg", "LastNegotiationCycleDuration0"), by=_NEGOTIATOR),
    table(
        "Users' priorities",
        v.SUBMITTERS,
        [v.USER, _NEGOTIATOR],
        total("Cores in use", "WeightedResourcesUsed"),
        measure("Effective priority", "min", "Priority"),
        measure("Priority factor", "min", "PriorityFactor"),
        help="A lower effective priority gets a larger share.",
        width=v.HALF,
    ),
    table(
        "Groups' quotas and use",
        v.GROUPS,
        [v.GROUP, _NEGOTIATOR],
        total("Quota", "EffectiveQuota"),
        total("Cores in use", "WeightedResourcesUsed"),
        total("Asked for", "Requested"),
        rank=total("Asked for", "Requested"),
        help="In weighted slots, which are usually cores. A group that accepts surplus can go over its quota.",
    ),
    stack(
        "Phases of a cycle",
        v.CYCLES,
        *(measure(name, "avg", f"LastNegotiationCyclePhase{n}Duration0") for n, name in enumerate(_PHASES, 1)),
        unit="Seconds, mean of negotiators",
    ),
    lines(
        "Matches and rejections",
        v.CYCLES,
        total("Matches", "LastNegotiationCycleMatches0"),
        total("Rejections", "LastNegotiationCycleRejections0"),
        unit="Requests a cycle",
    ),
    bars(
        "Production by priority block",
        v.QUEUE_GROUPS.only(Is("PriorityBlock"), source="Needs production jobs."),
        Column("PriorityBlock", "Block"),
        v.RUNNING,
        v.IDLE,
        unit="Jobs",
        help="B0 is the highest priority, and B7 the lowest.",
        width=v.FULL,
    ),
)

_SOURCE, _WORST_LAG = Column("Source", "Source"), v.red_from(LAG_SECONDS + 1, highest("Worst lag (s)", "LagSeconds"))
_PASSES = PanelSource("queue", v.QUEUE_GROUPS.source, PASS, ())
_OLDER_JOBS = tile(
    "Jobs not yet migrated",
    v.ALL_JOBS.only(IS_OLDER),
    v.red_from(1, count("Jobs")),
    help="Of any time. Until the daemon has migrated an earlier release's jobs, other panels show too little.",
    window=50 * 365 * DAY,
    width=v.FULL,
)
HEALTH = dashboard(
    "health",
    "Archiver health",
    "Is the archive complete and up to date?",
    table(
        "Sources",
        v.SOURCES,
        [_SOURCE],
        highest("Last complete", "LastSuccess"),
        highest("As of", TIME),
        v.red_from(1, measure("Failing", "last", "Failing")),
        v.red_from(1, measure("Gaps", "last", "Gaps")),
        v.red_from(1, measure("Dead letters", "last", "DeadLetters")),
        measure("Stored", "last", "Stored"),
        _WORST_LAG,
        rank=_WORST_LAG,
        help="The archive has all that a source held when it was last complete.",
        whole_range=True,
        size=200,
    ),
    latest_snapshot(_PASSES),
    stack(
        "Snapshots taken",
        _PASSES,
        count("Complete", Is("Missing", negated=True)),
        count("Incomplete", Is("Missing")),
        unit="Snapshots",
        help="Where a bar is lower than the others, a snapshot was missed.",
    ),
    lines("Lag by source", v.SOURCES, measure("Minutes behind", "max", "LagSeconds", 1 / 60, Unit.MINUTES), by=_SOURCE),
    stack("Archived jobs by schedd", v.ALL_JOBS, v.FINISHED, by=v.SCHEDD, help="By the time that they finished."),
    table(
        "Failed passes",
        v.SOURCES.in_trouble(Is("Failing", (1,))),
        [_SOURCE, Column("Error", "Why")],
        count("Snapshots"),
        highest("Last seen", TIME),
        whole_range=True,
    ),
    saved_only=(_OLDER_JOBS,),
)


_WORK, _SLOTS = trend_rows("queue", "group"), trend_rows("slots", "site")
_PEAK = "A peak is the highest figure in one snapshot."
_PEAK_CORES, _PEAK_RUNNING = highest("Peak cores in use", "PeakRunningCores"), highest("Peak running", "PeakRunning")


def _totals(title: str, level: str, key: Column, size: int = 25) -> Panel:
    return table(
        title,
        trend_rows("queue", level),
        [key],
        total("Sampled core hours", "RunningCores", unit=Unit.HOURS),
        _PEAK_CORES,
        _PEAK_RUNNING,
        highest("Peak GPUs in use", "PeakRunningGpus"),
        help=f"{_PEAK} Sampled hours lack the times without a snapshot. Usage has the exact hours.",
        width=v.HALF,
        size=size,
    )


TRENDS = dashboard(
    "trends",
    "Trends",
    "How have work, demand and capacity changed over months and years?",
    lines("Mean jobs in the queues", _WORK, v.RUNNING, v.IDLE, v.HELD, NOT_MADE, unit="Jobs"),
    lines(
        "Peaks of the whole pool",
        trend_rows("queue", "total"),
        _PEAK_CORES,
        _PEAK_RUNNING,
        highest("Peak idle", "PeakIdle"),
        unit="Cores or jobs",
        help=_PEAK,
    ),
    stack("Mean cores in use by type", _WORK, v.RUNNING_CORES, by=v.TYPE),
    stack("Mean cores in use by site", _WORK, v.RUNNING_CORES, by=v.SITE),
    stack("Mean cores in use by user", _WORK, v.RUNNING_CORES, by=v.USER),
    stack("Mean cores by state", _SLOTS, *v.CORE_STATES, unit="Cores"),
    stack("Mean GPUs by state", _SLOTS, total("Claimed", "ClaimedGpus"), total("Idle", "IdleGpus"), unit="GPUs"),
    lines(
        "Mean demand by site",
        trend_rows("demand", "site"),
        total("Idle jobs that may run there", "Pressure"),
        by=v.SITE,
    ),
    _totals("Use by site", "site", v.SITE, 200),
    _totals("Use by user", "user", v.USER),
    span=365 * DAY,
)
