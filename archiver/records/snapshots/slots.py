"""The rows of `slots`: pilots and their slots, by site."""

from archiver.records.fields import Count, Keyword, Keywords, Measure, described
from archiver.records.snapshots.model import AtSite, Snapshot, weight


class Slots(AtSite, Snapshot):
    """Slots in the pools. A pilot is a partitionable or static slot; on a campus pool, usually a machine.

    `Cores` is `ClaimedCores` + `IdleCores` + `RetiringCores` + `UnavailableCores`, and likewise for memory and GPUs.
    A backfill slot offers its machine's hardware a second time, so it is left out.

    Levels:
    - `total`: one row, for all pools that answered.
    - `site`: one row a site, over all pools. Zeros for one with only a factory entry, or that emptied in the last day.
    - `type`: one row a pool, site and `PilotType`.
    - `size`: a site's whole pilots by shape (`Cpus`, `Memory`, `GPUs`, `WallTimeMins`): what could ever run there.
    - `free`: a site's largest free shapes, which no other free slot there beats in every respect: what could start now.
    - `room`: all of a site's free slots by shape. Where there are over 50 shapes, the smaller ones are rounded down.
    """

    PilotType: Keyword = described("For `type`: `single-core` or `multicore`.")
    Pools: Keywords = described("For `type`, `size` and `room`: every pool that lists the pilots.")
    Pilots: Count = described("Pilots. For `size`, `free` and `room`, those of that shape.")
    SingleCorePilots: Count = described("Pilots with one core.")
    MulticorePilots: Count = described("Pilots with more.")
    RetiringPilots: Count = described("Pilots that start no more jobs: past `GLIDEIN_ToRetire`, or draining.")
    Cores: Measure = described("All cores.")
    ClaimedCores: Measure = described("Cores that jobs hold, in retiring pilots too.")
    IdleCores: Measure = described("Unclaimed cores that can take a job.")
    RetiringCores: Measure = described("Unclaimed cores in retiring pilots.")
    UnavailableCores: Measure = described("Cores that the machine's owner has taken back.")
    StrandedCores: Measure = described("Those of `IdleCores` in pilots with 1000 MiB or less left.")
    MemoryMB: Measure = described("All memory, in MiB.")
    ClaimedMemoryMB: Measure = described("MiB that jobs hold.")
    IdleMemoryMB: Measure = described("Unclaimed MiB that a job can take.")
    RetiringMemoryMB: Measure = described("Unclaimed MiB in retiring pilots.")
    UnavailableMemoryMB: Measure = described("MiB that the machine's owner has taken back.")
    TotalGpus: Measure = described("All GPUs.")
    ClaimedGpus: Measure = described("GPUs that jobs hold.")
    IdleGpus: Measure = described("Unclaimed GPUs that a job can take.")
    RetiringGpus: Measure = described("Unclaimed GPUs in retiring pilots.")
    UnavailableGpus: Measure = described("GPUs that the machine's owner has taken back.")
    Unreadable: Count = described("Pilots whose ad gives no usable size. They add no cores or memory.")
    Cpus: Measure = described("For `size`, `free` and `room`: cores in one slot.")
    Memory: Measure = described("For `size`, `free` and `room`: MiB in that slot.")
    GPUs: Measure = described("For `size`, `free` and `room`: GPUs in that slot.")
    WallTimeMins: Measure = described(
        "For `size`, a pilot's lifetime in minutes; for `free` and `room`, what is left. Absent if unlimited."
    )
    PilotsSeconds: Measure = weight("Pilots")
    SingleCorePilotsSeconds: Measure = weight("SingleCorePilots")
    MulticorePilotsSeconds: Measure = weight("MulticorePilots")
    CoresSeconds: Measure = weight("Cores")
    ClaimedCoresSeconds: Measure = weight("ClaimedCores")
    IdleCoresSeconds: Measure = weight("IdleCores")
    RetiringCoresSeconds: Measure = weight("RetiringCores")
    ClaimedGpusSeconds: Measure = weight("ClaimedGpus")
    IdleGpusSeconds: Measure = weight("IdleGpus")
    ClaimedMemoryMBSeconds: Measure = weight("ClaimedMemoryMB")
    IdleMemoryMBSeconds: Measure = weight("IdleMemoryMB")
    RetiringMemoryMBSeconds: Measure = weight("RetiringMemoryMB")
