"""The `slots` kind: pilots and their slots, by site."""

import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from archiver.condor.collector import NOT_DYNAMIC, evaluated_values, query_collector
from archiver.ingest.sampling.kind import Reader, Readings, SamplingContext, SnapshotKind
from archiver.records.jobs.usage import CPUS, amount_from_text
from archiver.records.site_and_account import site_of
from archiver.records.snapshots.rows import Row, RowSums, digest, key_of, keyword_value

_ATTRIBUTES = (
    *("Name", "MyAddress", "State", "Activity", "PartitionableSlot", "BackfillSlot", "Draining", "Cpus", "Memory"),
    *("GPUs", "TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs", "GLIDEIN_ToRetire", "GLIDEIN_ToDie"),
    *("GLIDEIN_Max_Walltime", "Offline"),
)
_USES = ("Claimed", "Idle", "Retiring", "Unavailable")
_GAUGES = (
    *("Pilots", "SingleCorePilots", "MulticorePilots", "RetiringPilots", "Cores", "MemoryMB", "TotalGpus"),
    "StrandedCores",
    *(f"{use}{resource}" for resource in ("Cores", "MemoryMB", "Gpus") for use in _USES),
)
_COPIED_FROM_SLOT = re.compile(r"(?i)MATCH_EXP_JOB_?(.+)|MATCH_(?:EXP_)?(.+)|MachineAttr(.+)0")
_STRANDED_MB = 1000
_MAX_SIZES_PER_SITE = 50
_UNLIMITED = float("inf")


class SlotSize(NamedTuple):
    cores: float
    memory: float
    gpus: float = 0
    minutes: float = _UNLIMITED


class Pilot(NamedTuple):
    site: str | None
    size: SlotSize | None  # None when the ad gives no usable size
    unclaimed: SlotSize = SlotSize(0, 0)
    use: str = "Idle"  # of what is unclaimed


Pools = tuple[str, ...]
# Alike pilots, with a digest of each pilot's name and address, so that a pilot in two pools counts once.
PilotGroups = list[tuple[Pilot, list[str]]]


def slot_site_attributes(job_attributes: Sequence[str]) -> list[str]:
    """Return the slot attributes that jobs' site attributes are copied from. Other names stay as they are."""
    names = []
    for name in job_attributes:
        copied = _COPIED_FROM_SLOT.fullmatch(name)
        names.append((copied[1] or copied[2] or copied[3]) if copied else name)
    return list(dict.fromkeys(names))


def site_of_slot(values: Mapping[str, Any], attributes: Sequence[str]) -> str | None:
    return keyword_value(site_of({**values, "remotehost": values.get("name")}, [name.lower() for name in attributes]))


def _read(context: SamplingContext, pool: str) -> PilotGroups:
    attributes = slot_site_attributes(context.config.records.site_attributes)
    ads = query_collector(context.collectors[pool].address, "Startd", [*_ATTRIBUTES, *attributes], NOT_DYNAMIC)
    return group_pilots(evaluated_values(ads), attributes, context.at)


def group_pilots(slots: Iterable[Mapping[str, Any]], site_attributes: Sequence[str], now: int) -> PilotGroups:
    """Group the slots that are alike. A backfill slot counts only if its startd has no other slot."""
    groups: defaultdict[Pilot, list[str]] = defaultdict(list)
    backfill, has_primary_slot = [], set()
    for values in slots:
        startd = str(values.get("myaddress"))
        pilot, identity = pilot_of(values, site_attributes, now), digest(values.get("name"), startd.partition("?")[0])
        if values.get("backfillslot") is True:
            backfill.append((startd, pilot, identity))
        else:
            has_primary_slot.add(startd)
            groups[pilot].append(identity)
    for startd, pilot, identity in backfill:
        if startd not in has_primary_slot:
            groups[pilot].append(identity)
    return list(groups.items())


def pilot_of(values: Mapping[str, Any], site_attributes: Sequence[str], now: int) -> Pilot:
    get = values.get
    site, state = site_of_slot(values, site_attributes), get("state")
    cores, memory = amount_from_text(get("cpus"), CPUS.limit), amount_from_text(get("memory"))
    gpus = amount_from_text(get("gpus")) or 0
    if cores is None or memory is None:
        return Pilot(site, None)
    lifetime, retires, dies = (
        amount_from_text(get(f"glidein_{name}"), 1e10) for name in ("max_walltime", "toretire", "todie")
    )
    size = SlotSize(cores, memory, gpus, lifetime // 60 if lifetime else _UNLIMITED)
    # Rounded down to ten minutes, or every pilot would be a group of its own.
    unclaimed = size._replace(minutes=max(dies - now, 0) // 600 * 10 if dies else _UNLIMITED)
    if get("partitionableslot") is True:
        size = size._replace(
            cores=max(amount_from_text(get("totalslotcpus"), CPUS.limit) or 0, cores),
            memory=max(amount_from_text(get("totalslotmemory")) or 0, memory),
            gpus=max(amount_from_text(get("totalslotgpus")) or 0, gpus),
        )
    elif state in ("Claimed", "Preempting", "Matched"):
        unclaimed = SlotSize(0, 0)
    if get("offline") is True:  # the collector keeps the last ad of a machine that has gone to sleep
        return Pilot(site, size, size, "Unavailable")
    if (retires and retires < now) or get("draining") is True or state == "Drained" or get("activity") == "Retiring":
        return Pilot(site, size, unclaimed, "Retiring")
    return Pilot(site, size, unclaimed, "Unavailable" if state == "Owner" else "Idle")


def _rows(readings: Readings[PilotGroups]) -> list[Row]:
    if not readings.answers:
        return []
    listed: dict[str, tuple[Pools, Pilot]] = {}
    for pool, groups in readings.answers.items():
        for pilot, identities in groups:
            for identity in identities:
                pools, first = listed.get(identity, ((), pilot))
                listed[identity] = (pools if pool in pools else (*pools, pool)), first
    pilots = Counter(listed.values())
    # While a pool is missing, a site with no slots may not be empty.
    return slot_rows(pilots, () if readings.missing else sorted(readings.sites))


def slot_rows(pilots: Mapping[tuple[Pools, Pilot], int], known_sites: Iterable[str] = ()) -> list[Row]:
    """Make rows from the number of alike pilots in the same pools. A known site without pilots gets a row of zeros."""
    total, sites, types = RowSums("total", _GAUGES), RowSums("site", _GAUGES), RowSums("type", _GAUGES)
    total.add((), {})
    for name in known_sites:
        sites.add(key_of(Site=name), {})
    sizes: defaultdict[tuple[str | None, Pools], Counter[SlotSize]] = defaultdict(Counter)
    room: defaultdict[tuple[str | None, Pools], Counter[SlotSize]] = defaultdict(Counter)
    free: defaultdict[str | None, Counter[SlotSize]] = defaultdict(Counter)
    for (pools, pilot), count in pilots.items():
        values = {name: value * count for name, value in _gauges(pilot).items()}
        kind = pilot.size and ("multicore" if pilot.size.cores > 1 else "single-core")
        total.add((), values)
        sites.add(key_of(Site=pilot.site), values)
        types.add(key_of(Pool=pools[0], Pools=pools, Site=pilot.site, PilotType=kind), values)
        if pilot.size:
            sizes[pilot.site, pools][pilot.size] += count
            if pilot.use == "Idle" and pilot.unclaimed.cores and pilot.unclaimed.memory:
                free[pilot.site][pilot.unclaimed] += count
                room[pilot.site, pools][pilot.unclaimed] += count
    for sums in sites.sums.values():
        if sums["MulticorePilots"] or sums["SingleCorePilots"]:
            sums["MulticoreReady"] = (
                "no" if not sums["MulticorePilots"] else "partly" if sums["SingleCorePilots"] else "yes"
            )
    rows = total.rows() + sites.rows() + types.rows()
    for (site, pools), shapes in sizes.items():
        common = [shape for shape, _ in shapes.most_common(_MAX_SIZES_PER_SITE)]
        shown = dict.fromkeys(_largest(shapes) + common)
        rows += [_size_row("size", site, shape, shapes[shape], pools) for shape in shown]
    for (site, pools), shapes in room.items():
        rows += [_size_row("room", site, shape, count, pools) for shape, count in _fewer(shapes).items()]
    for site, shapes in free.items():
        rows += [_size_row("free", site, shape, shapes[shape]) for shape in _largest(shapes)]
    return rows


def _gauges(pilot: Pilot) -> dict[str, float]:
    size, unclaimed = pilot.size, pilot.unclaimed
    if size is None:
        return {"Pilots": 1, "Unreadable": 1}
    is_stranded = pilot.use == "Idle" and unclaimed.memory <= _STRANDED_MB < size.memory
    return {
        "Pilots": 1,
        "MulticorePilots" if size.cores > 1 else "SingleCorePilots": 1,
        "RetiringPilots": 1 if pilot.use == "Retiring" else 0,
        "Cores": size.cores,
        "MemoryMB": size.memory,
        "ClaimedCores": size.cores - unclaimed.cores,
        "ClaimedMemoryMB": size.memory - unclaimed.memory,
        "TotalGpus": size.gpus,
        "ClaimedGpus": size.gpus - unclaimed.gpus,
        f"{pilot.use}Cores": unclaimed.cores,
        f"{pilot.use}Gpus": unclaimed.gpus,
        f"{pilot.use}MemoryMB": unclaimed.memory,
        "StrandedCores": unclaimed.cores if is_stranded else 0,
    }


def _largest(shapes: Mapping[SlotSize, int]) -> list[SlotSize]:
    """Return the sizes that fit inside no other size."""
    kept: list[SlotSize] = []
    for shape in sorted(shapes, reverse=True):
        if not any(all(map(operator.ge, other, shape)) for other in kept):
            kept.append(shape)
    return kept


def _fewer(shapes: Counter[SlotSize]) -> Counter[SlotSize]:
    """Reduce many shapes: keep the largest, and round the others' memory and minutes down to a power of two."""
    if len(shapes) <= _MAX_SIZES_PER_SITE:
        return shapes
    largest, rounded = set(_largest(shapes)), Counter[SlotSize]()
    for shape, count in shapes.items():
        smaller = shape._replace(memory=_power_of_two(shape.memory), minutes=_power_of_two(shape.minutes))
        rounded[shape if shape in largest else smaller] += count
    return rounded


def _power_of_two(amount: float) -> float:
    return 1 << int(amount).bit_length() - 1 if 1 <= amount < _UNLIMITED else amount


def _size_row(level: str, site: str | None, shape: SlotSize, count: int, pools: Pools | None = None) -> Row:
    minutes = None if shape.minutes == _UNLIMITED else shape.minutes
    key = key_of(Site=site, Cpus=shape.cores, Memory=shape.memory, GPUs=shape.gpus, WallTimeMins=minutes)
    return Row(level, key + key_of(Pools=pools), {"Pilots": count})


_READER = Reader(
    "slots",
    PilotGroups,
    lambda context: context.each_pool(_read),
    sites=lambda groups: (pilot.site for pilot, _ in groups),
)
SLOTS = SnapshotKind("slots", _READER, _rows)
