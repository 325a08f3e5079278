"""Snapshots of slots, and of the factories that send pilots."""

from archiver.records.fields import Count, Keyword, Measure, about
from archiver.records.snapshots.common import AtSite, Snapshot, weight


class Slots(AtSite, Snapshot):
    """Slots in the pools. A pilot is a partitionable or static slot; on a campus pool, usually a machine.

    `Cores` is `ClaimedCores` + `IdleCores` + `RetiringCores` + `UnavailableCores`, and likewise for memory.

    Levels:
    - `total`: one row, for all pools that answered.
    - `site`: one row a site, over all pools. Zeros for one with only a factory entry, or that emptied in the last day.
    - `type`: one row a pool, site and `PilotType`.
    - `size`: a site's whole pilots by shape (`Cpus`, `Memory`, `GPUs`, `WallTimeMins`): what could ever run there.
    - `free`: a site's largest free shapes, which no other free slot there beats in every respect: what could start now.
    """

    PilotType: Keyword = about("For `type`: `single-core` or `multicore`.")
    Pilots: Count = about("Pilots. For `size` and `free`, those of that shape.")
    SingleCorePilots: Count = about("Pilots with one core.")
    MulticorePilots: Count = about("Pilots with more.")
    RetiringPilots: Count = about("Pilots that start no more jobs: past `GLIDEIN_ToRetire`, or draining.")
    Cores: Measure = about("All cores.")
    ClaimedCores: Measure = about("Cores that jobs hold, in retiring pilots too.")
    IdleCores: Measure = about("Unclaimed cores that can take a job.")
    RetiringCores: Measure = about("Unclaimed cores in retiring pilots.")
    UnavailableCores: Measure = about("Cores that the machine's owner has taken back.")
    StrandedCores: Measure = about("Those of `IdleCores` in pilots with 1000 MiB or less left.")
    MemoryMB: Measure = about("All memory, in MiB.")
    ClaimedMemoryMB: Measure = about("MiB that jobs hold.")
    IdleMemoryMB: Measure = about("Unclaimed MiB that a job can take.")
    RetiringMemoryMB: Measure = about("Unclaimed MiB in retiring pilots.")
    UnavailableMemoryMB: Measure = about("MiB that the machine's owner has taken back.")
    Unreadable: Count = about("Pilots whose ad gives no usable size. They add no cores or memory.")
    Cpus: Measure = about("For `size` and `free`: cores in one slot.")
    Memory: Measure = about("For `size` and `free`: MiB in that slot.")
    GPUs: Measure = about("For `size` and `free`: GPUs in that slot.")
    WallTimeMins: Measure = about(
        "For `size`, a pilot's lifetime in minutes; for `free`, what is left. Absent if unlimited."
    )
    PilotsSeconds: Measure = weight("Pilots")
    SingleCorePilotsSeconds: Measure = weight("SingleCorePilots")
    MulticorePilotsSeconds: Measure = weight("MulticorePilots")
    CoresSeconds: Measure = weight("Cores")
    ClaimedCoresSeconds: Measure = weight("ClaimedCores")
    IdleCoresSeconds: Measure = weight("IdleCores")
    RetiringCoresSeconds: Measure = weight("RetiringCores")
    ClaimedMemoryMBSeconds: Measure = weight("ClaimedMemoryMB")
    IdleMemoryMBSeconds: Measure = weight("IdleMemoryMB")
    RetiringMemoryMBSeconds: Measure = weight("RetiringMemoryMB")


class Factory(AtSite, Snapshot):
    """Pilots at glideinWMS factories.

    Levels:
    - `total`: one row, for all factories that answered. None when there is no factory.
    - `site`: one row a site, over all factories.
    - `entry`: one row a factory and entry, zeros included.
    """

    FactoryName: Keyword = about("The factory.")
    EntryName: Keyword = about("The entry: one way into a site.")
    EntryStatus: Keyword = about("`ok`, `downtime`, `held at limit`, or `idle at limit` with none running.")
    IdlePilots: Count = about("Pilots that wait at the factory or in the site's batch system.")
    RunningPilots: Count = about("Running pilots.")
    HeldPilots: Count = about("Held pilots.")
    RequestedIdlePilots: Count = about("Idle pilots that the frontends ask for.")
    MaxIdlePilots: Count = about("The entry's limit of idle pilots for one frontend.")
    MaxHeldPilots: Count = about("The entry's limit of held pilots for one frontend, at which it stops submitting.")
    GLIDEIN_CPUS: Measure = about("Cores of the entry's pilots. Absent when they take a whole node of unknown size.")
    GLIDEIN_MaxMemMBs: Measure = about("MiB of the entry's pilots.")
    GLIDEIN_Max_Walltime: Measure = about("Lifetime of the entry's pilots, in seconds.")
    IdlePilotsSeconds: Measure = weight("IdlePilots")
    RunningPilotsSeconds: Measure = weight("RunningPilots")
    HeldPilotsSeconds: Measure = weight("HeldPilots")
