"""The rows of `demand`: idle jobs by the sites where they may run."""

from archiver.records.fields import Count, Measure, described
from archiver.records.snapshots.model import OneOrMore, OwnerAndTask, Snapshot, weight


class Demand(OwnerAndTask, Snapshot):
    """Idle jobs by the sites where they may run. A job counts at each, so sites do not add up to the idle jobs.

    Jobs that name no site are under the site `(any)`, and under no other. Grid jobs are no demand on this pool.

    Levels:
    - `site`: one row a site that has demand, running jobs or slots, zeros included.
    - `type`: one row a site and type.
    - `task`: by schedd, type, user, task, sub-task and set of desired sites. `Site` lists the whole set, so a filter
      or a split on `Site` gives that site's pressure, and a sum with neither counts each job once.
    """

    Site: OneOrMore = described("The site, or `(any)`. For `task`, every site that the jobs may run at.")
    Tier: OneOrMore = described("First part of each CMS site's name.")
    Country: OneOrMore = described("Second part of each CMS site's name.")
    Pressure: Count = described("Idle jobs that may run at the site.")
    UniquePressure: Count = described("Idle jobs that may run only there.")
    PressureCores: Measure = described("Cores that the jobs in `Pressure` ask for.")
    UniquePressureCores: Measure = described("Cores that the jobs in `UniquePressure` ask for.")
    Running: Count = described("For `site` and `type`: jobs running at the site.")
    RunningCores: Measure = described("For `site` and `type`: their cores.")
    Queued: Count = described("For `site`: `Running` + `Pressure`. Tables are ranked by it.")
    PressureSeconds: Measure = weight("Pressure")
    UniquePressureSeconds: Measure = weight("UniquePressure")
    PressureCoresSeconds: Measure = weight("PressureCores")
    UniquePressureCoresSeconds: Measure = weight("UniquePressureCores")
    RunningSeconds: Measure = weight("Running")
    RunningCoresSeconds: Measure = weight("RunningCores")
