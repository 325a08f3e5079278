"""The rows of `factories`: pilots at glideinWMS factories."""

from archiver.records.fields import Count, Keyword, Measure, described
from archiver.records.snapshots.model import AtSite, Snapshot, weight


class Factory(AtSite, Snapshot):
    """Pilots at glideinWMS factories.

    Levels:
    - `total`: one row, for all factories that answered. None when there is no factory.
    - `site`: one row a site, over all factories.
    - `entry`: one row a factory and entry, zeros included.
    """

    FactoryName: Keyword = described("The factory.")
    EntryName: Keyword = described("The entry: one way into a site.")
    EntryStatus: Keyword = described("`ok`, `downtime`, `held at limit`, or `idle at limit` with none running.")
    IdlePilots: Count = described("Pilots that wait at the factory or in the site's batch system.")
    RunningPilots: Count = described("Running pilots.")
    HeldPilots: Count = described("Held pilots.")
    RequestedIdlePilots: Count = described("Idle pilots that the frontends ask for.")
    MaxIdlePilots: Count = described("The entry's limit of idle pilots, over all frontends.")
    MaxHeldPilots: Count = described(
        "The entry's limit of held pilots, over all frontends, at which it stops submitting."
    )
    GLIDEIN_CPUS: Measure = described(
        "Cores of the entry's pilots. Absent when they take a whole node of unknown size."
    )
    GLIDEIN_MaxMemMBs: Measure = described("MiB of the entry's pilots.")
    GLIDEIN_Max_Walltime: Measure = described("Lifetime of the entry's pilots, in seconds.")
    IdlePilotsSeconds: Measure = weight("IdlePilots")
    RunningPilotsSeconds: Measure = weight("RunningPilots")
    HeldPilotsSeconds: Measure = weight("HeldPilots")
