"""Pilots and their slots, by site."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from archiver.records.derived import site_of
from archiver.sources.pool import query_collector
from archiver.sources.snapshots.daemons import attributes_of
from archiver.sources.snapshots.jobs import MOST_CORES
from archiver.sources.snapshots.rows import Row, Table, amount, key_of, name_of

_ATTRIBUTES = (
    *("Name", "MyAddress", "State", "Activity", "PartitionableSlot", "Draining", "Cpus", "Memory", "GPUs"),
    *("TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs", "GLIDEIN_ToRetire", "GLIDEIN_ToDie", "GLIDEIN_Max_Walltime"),
)
_USES = ("Claimed", "Idle", "Retiring", "Unavailable")
_GAUGES = (
    *("Pilots", "SingleCorePilots", "MulticorePilots", "RetiringPilots", "Cores", "MemoryMB", "StrandedCores"),
    *(f"{use}{resource}" for resource in ("Cores", "MemoryMB") for use in _USES),
)
_COPIED_FROM_SLOT = re.compile(r"(?i)MATCH_EXP_JOB_?(.+)|MATCH_(?:EXP_)?(.+)|MachineAttr(.+)0")
_STRANDED_MB = 1000
_SHAPES_A_SITE = 50
_UNLIMITED = float("inf")


class Shape(NamedTuple):
    cores: float
    memory: float
    gpus: float = 0
    minutes: float = _UNLIMITED


class Pilot(NamedTuple):
    site: str | None
    size: Shape | None  # None when the ad gives no usable size
    unclaimed: Shape = Shape(0, 0)
    use: str = "Idle"  # of what is unclaimed


def slot_site_attributes(job_attributes: Sequence[str]) -> list[str]:
    """The slot attributes that jobs' site attributes are copied from. The two hosts stay as they are."""
    found = (_COPIED_FROM_SLOT.fullmatch(name) or name for name in job_attributes)
    return list(dict.fromkeys(each if isinstance(each, str) else "".join(each.groups("")) for each in found))


def site_of_slot(values: Mapping[str, Any], attributes: Sequence[str]) -> str | None:
    return name_of(site_of({**values, "remotehost": values.get("name")}, [name.lower() for name in attributes]))


def read_pilots(collector: str, site_attributes: Sequence[str], now: int) -> dict[str, Pilot]:
    """By name and address, so that a slot that two of the pools list is counted once."""
    attributes = slot_site_attributes(site_attributes)
    ads = query_collector(
        collector, "Startd", [*_ATTRIBUTES, *attributes], 'SlotType =!= "Dynamic" && DynamicSlot =!= true'
    )
    alike: dict[Pilot, Pilot] = {}
    pilots = {}
    for values in attributes_of(ads):
        pilot = pilot_of(values, attributes, now)
        pilots[f"{values.get('name')} {str(values.get('myaddress')).partition('?')[0]}"] = alike.setdefault(
            pilot, pilot
        )
    return pilots


def pilot_of(values: Mapping[str, Any], site_attributes: Sequence[str], now: int) -> Pilot:
    get = values.get
    site, state = site_of_slot(values, site_attributes), get("state")
    cores, memory, gpus = amount(get("cpus"), MOST_CORES), amount(get("memory")), amount(get("gpus")) or 0
    if cores is None or memory is None:
        return Pilot(site, None)
    lifetime, retires, dies = (amount(get(f"glidein_{name}"), 1e10) for name in ("max_walltime", "toretire", "todie"))
    size = Shape(cores, memory, gpus, lifetime // 60 if lifetime else _UNLIMITED)
    # Rounded, since every pilot has its own second to end at.
    unclaimed = size._replace(minutes=max(dies - now, 0) // 600 * 10 if dies else _UNLIMITED)
    if get("partitionableslot") is True:
        size = size._replace(
            cores=max(amount(get("totalslotcpus"), MOST_CORES) or 0, cores),
            memory=max(amount(get("totalslotmemory")) or 0, memory),
            gpus=max(amount(get("totalslotgpus")) or 0, gpus),
        )
    elif state in ("Claimed", "Preempting", "Matched"):
        unclaimed = Shape(0, 0)
    if (retires and retires < now) or get("draining") is True or state == "Drained" or get("activity") == "Retiring":
        return Pilot(site, size, unclaimed, "Retiring")
    return Pilot(site, size, unclaimed, "Unavailable" if state == "Owner" else "Idle")


def slot_rows(pilots: Mapping[tuple[str, Pilot], int], known_sites: Iterable[str] = ()) -> list[Row]:
    """From the number of alike pilots in each pool. A known site that has none gets a row of zeros."""
    total, sites, types = Table("total", _GAUGES), Table("site", _GAUGES), Table("type", _GAUGES)
    total.add((), {})
    for name in known_sites:
        sites.add(key_of(Site=name), {})
    sizes: defaultdict[str | None, Counter[Shape]] = defaultdict(Counter)
    free: defaultdict[str | None, Counter[Shape]] = defaultdict(Counter)
    for (pool, pilot), count in pilots.items():
        values = {name: value * count for name, value in _gauges(pilot).items()}
        kind = pilot.size and ("multicore" if pilot.size.cores > 1 else "single-core")
        total.add((), values)
        sites.add(key_of(Site=pilot.site), values)
        types.add(key_of(Pool=pool, Site=pilot.site, PilotType=kind), values)
        if pilot.size:
            sizes[pilot.site][pilot.size] += count
            if pilot.use == "Idle" and pilot.unclaimed.cores and pilot.unclaimed.memory:
                free[pilot.site][pilot.unclaimed] += count
    rows = total.rows() + sites.rows() + types.rows()
    for site, shapes in sizes.items():
        common = [shape for shape, _ in shapes.most_common(_SHAPES_A_SITE)]
        rows += [_shape_row("size", site, shape, shapes[shape]) for shape in dict.fromkeys(_largest(shapes) + common)]
    for site, shapes in free.items():
        rows += [_shape_row("free", site, shape, shapes[shape]) for shape in _largest(shapes)]
    return rows


def _gauges(pilot: Pilot) -> dict[str, float]:
    size, unclaimed = pilot.size, pilot.unclaimed
    if size is None:
        return {"Pilots": 1, "Unreadable": 1}
    return {
        "Pilots": 1,
        "MulticorePilots" if size.cores > 1 else "SingleCorePilots": 1,
        "RetiringPilots": pilot.use == "Retiring",
        "Cores": size.cores,
        "MemoryMB": size.memory,
        "ClaimedCores": size.cores - unclaimed.cores,
        "ClaimedMemoryMB": size.memory - unclaimed.memory,
        f"{pilot.use}Cores": unclaimed.cores,
        f"{pilot.use}MemoryMB": unclaimed.memory,
        "StrandedCores": unclaimed.cores
        if pilot.use == "Idle" and unclaimed.memory <= _STRANDED_MB < size.memory
        else 0,
    }


def _largest(shapes: Mapping[Shape, int]) -> list[Shape]:
    """Those that no other is at least as large as in every respect."""
    kept: list[Shape] = []
    for shape in sorted(shapes, reverse=True):
        if not any(all(theirs >= ours for theirs, ours in zip(other, shape, strict=True)) for other in kept):
            kept.append(shape)
    return kept


def _shape_row(level: str, site: str | None, shape: Shape, count: int) -> Row:
    minutes = None if shape.minutes == _UNLIMITED else shape.minutes
    key = key_of(Site=site, Cpus=shape.cores, Memory=shape.memory, GPUs=shape.gpus, WallTimeMins=minutes)
    return Row(level, key, {"Pilots": count})
