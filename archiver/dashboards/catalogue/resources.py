"""Dashboards about slots, factories, negotiators and the archiver itself."""

from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.queues import CORES_BY_STATE
from archiver.dashboards.catalogue.vocabulary import bars, lines, share, stack, table, tile
from archiver.questions.measures import Is, Unit, count, measure, total
from archiver.questions.report.panel import Column, Dashboard
from archiver.store.query import TIME

_STRANDED = "Stranded cores are idle in a pilot that has 1000 MiB or less left."
PILOTS = Dashboard(
    "pilots",
    "Pilots and utilisation",
    "How well are the pool's cores used, and which sites are ready for multicore jobs?",
    (
        tile("Pilots or machines", v.SLOTS, total("Pilots", "Pilots")),
        tile("Cores", v.SLOTS, total("Cores", "Cores")),
        tile("Idle cores", v.SLOTS, total("Idle cores", "IdleCores")),
        tile("Stranded cores", v.SLOTS, total("Stranded cores", "StrandedCores"), help=_STRANDED),
        *v.freshness(v.SLOTS, "Pools"),
        CORES_BY_STATE,
        lines(
            "Utilisation",
            v.SLOTS,
            share("Cores", "ClaimedCores", "Cores"),
            share("Memory", "ClaimedMemoryMB", "MemoryMB"),
            unit="Claimed (%)",
        ),
        bars(
            "Multicore and single-core pilots",
            v.SLOTS,
            v.SITE,
            total("Multicore", "MulticorePilots"),
            total("Single-core", "SingleCorePilots"),
            unit="Pilots",
        ),
        table(
            "Sizes of pilots",
            v.PILOT_SIZES,
            [v.SITE, Column("Cpus", "Cores")],
            total("Pilots", "Pilots"),
            measure("Most memory (MiB)", "max", "Memory"),
            width=v.FULL // 2,
        ),
        table(
            "Cores by site",
            v.SLOTS,
            [v.SITE],
            total("Cores", "Cores"),
            total("Claimed", "ClaimedCores"),
            total("Idle", "IdleCores"),
            total("Stranded", "StrandedCores"),
            total("Retiring", "RetiringCores"),
            total("Multicore pilots", "MulticorePilots"),
            total("Single-core pilots", "SingleCorePilots"),
            size=200,
        ),
        table(
            "Cores by pool and tier",
            v.POOL_SLOTS,
            [v.POOL, v.TIER],
            total("Cores", "Cores"),
            total("Claimed", "ClaimedCores"),
            total("Idle", "IdleCores"),
        ),
    ),
    controls=(v.TIER, v.COUNTRY),
)

_FACTORY, _ENTRY = Column("FactoryName", "Factory"), Column("EntryName", "Entry")
_PILOTS = total("Running", "RunningPilots"), total("Idle", "IdlePilots"), total("Held", "HeldPilots")
FACTORIES = Dashboard(
    "factories",
    "Factories",
    "Are the factories' pilots starting, or waiting or held at some entry?",
    (
        *(tile(f"{value.label} pilots", v.ENTRIES, value, width=v.THIRD) for value in _PILOTS),
        *v.freshness(v.ENTRIES, "Sources"),
        lines("Pilots by state", v.ENTRIES, *_PILOTS, unit="Pilots"),
        stack("Running pilots by factory", v.ENTRIES, total("Running pilots", "RunningPilots"), by=_FACTORY),
        stack("Held pilots by site", v.ENTRIES, total("Held pilots", "HeldPilots"), by=v.SITE),
        bars("Pilots by site", v.ENTRIES, v.SITE, *_PILOTS, unit="Pilots"),
        table(
            "Entries in trouble",
            v.ENTRIES.only(Is("EntryStatus", ("ok",), negated=True)),
            [_ENTRY, _FACTORY, Column("EntryStatus", "State")],
            *reversed(_PILOTS),
            measure("Limit of held", "max", "MaxHeldPilots"),
        ),
        table(
            "Entries",
            v.ENTRIES,
            [v.SITE, _ENTRY],
            *_PILOTS,
            measure("Cores a pilot", "max", "GLIDEIN_CPUS"),
            measure("Memory (MiB)", "max", "GLIDEIN_MaxMemMBs"),
            size=100,
        ),
    ),
    controls=(v.TIER, v.COUNTRY),
)

_NEGOTIATOR = Column("NegotiatorName", "Negotiator")
_PHASES = ("Fetching ads", "Filtering slots", "Sorting submitters", "Matching")
_LONGEST_CYCLE = v.red_from(300, measure("Longest cycle (s)", "max", "LastNegotiationCycleDuration0"))
NEGOTIATION = Dashboard(
    "negotiation",
    "Negotiation and priorities",
    "Is matchmaking keeping up, and who comes first?",
    (
        tile("Longest cycle (s)", v.CYCLES, _LONGEST_CYCLE, width=v.FULL // 2, help="Of each negotiator's last one."),
        tile(
            "Matches in the last cycle", v.CYCLES, total("Matches", "LastNegotiationCycleMatches0"), width=v.FULL // 2
        ),
        *v.freshness(v.CYCLES, "Pools"),
        lines("Cycle time", v.CYCLES, measure("Seconds", "avg", "LastNegotiationCycleDuration0"), by=_NEGOTIATOR),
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
        ),
        table(
            "Users' priorities",
            v.SUBMITTERS,
            [v.USER, _NEGOTIATOR],
            total("Cores in use", "WeightedResourcesUsed"),
            measure("Effective priority", "min", "Priority"),
            measure("Priority factor", "min", "PriorityFactor"),
            help="A lower effective priority gets a larger share.",
        ),
        table(
            "Groups' quotas and use",
            v.GROUPS,
            [Column("Group", "Group"), _NEGOTIATOR],
            total("Quota", "EffectiveQuota"),
            total("Cores in use", "WeightedResourcesUsed"),
            total("Asked for", "Requested"),
            rank=total("Asked for", "Requested"),
            help="In weighted slots, which are usually cores. A group that accepts surplus can go over its quota.",
        ),
        table(
            "Negotiators",
            v.CYCLES,
            [_NEGOTIATOR],
            measure("Last seen", "max", TIME),
            measure("Last cycle ended", "max", "LastNegotiationCycleEnd0"),
            help="One that was not seen in the latest snapshot has hung or stopped, or its collector has.",
            whole_range=True,
        ),
    ),
)

_SOURCE = Column("Source", "Source")
HEALTH = Dashboard(
    "health",
    "Archiver health",
    "Is the archive complete and up to date?",
    (
        table(
            "Sources",
            v.SOURCES,
            [_SOURCE],
            measure("Worst lag (s)", "max", "LagSeconds"),
            measure("Lag (s)", "last", "LagSeconds"),
            measure("Gaps", "last", "Gaps"),
            measure("Dead letters", "last", "DeadLetters"),
            measure("Stored", "last", "Stored"),
            measure("As of", "max", TIME),
            whole_range=True,
            size=200,
        ),
        lines(
            "Lag by source", v.SOURCES, measure("Minutes behind", "max", "LagSeconds", 1 / 60, Unit.MINUTES), by=_SOURCE
        ),
        stack("Archived jobs by schedd", v.ALL_JOBS, v.FINISHED, by=v.SCHEDD, help="By the time that they finished."),
        lines("Gaps by source", v.SOURCES, measure("Open gaps", "max", "Gaps"), by=_SOURCE),
        lines("Dead letters by source", v.SOURCES, measure("Most dead letters", "max", "DeadLetters"), by=_SOURCE),
        table(
            "Failed passes",
            v.SOURCES.only(Is("Failing", (1,))),
            [_SOURCE, Column("Error", "Why")],
            count("Snapshots"),
            measure("Last seen", "max", TIME),
            whole_range=True,
        ),
    ),
)
