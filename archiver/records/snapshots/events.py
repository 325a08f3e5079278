"""The rows of `events`: the errors that jobs ran into."""

from archiver.records.fields import Count, Integer, Keyword, Record, described
from archiver.records.snapshots.model import AtSite, OwnerAndTask


class Event(AtSite, OwnerAndTask, Record):
    """One error that befell a job, from a shadow log or from a queued job's hold or vacate reason.

    A hold can be seen both ways, so count by `EventSource` where a shadow log is followed.
    """

    EventSource: Keyword = described("`shadow_log`, `hold` or `vacate`.")
    ReasonClass: Keyword = described(
        "Class of the error, as on jobs: `glexec_setup`, `memory`, `lost_contact` and so on."
    )
    Message: Keyword = described("What was said, without secrets.")
    ReasonCode: Integer = described("The hold or vacate code.")
    ReasonSubCode: Integer = described("Its subcode.")
    JobId: Keyword = described("`CLUSTER.PROC`.")
    ClusterId: Count = described("The job's cluster.")
    ProcId: Count = described("Its number in the cluster.")
    GlobalJobId: Keyword = described("The job, where its ad could be found.")
    Host: Keyword = described("The machine that it ran on.")
    Pool: Keyword = described("The pool's collector, as configured.")
