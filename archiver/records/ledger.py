"""The `usage` kind: the rows of the ledger, which holds what the question `usage` works out for each day."""

from typing import Annotated, Any

from pydantic import create_model

from archiver.records.fields import DOUBLE, Count, Date, FieldType, Keyword, Measure, Record, described
from archiver.records.snapshots.model import AtSite

LEDGER = "usage"
_OF_A_USER = ("UserName", "UserId", "Owner", "AcctGroupUser", "User")  # a filter on a user looks at them all
# The jobs' fields that tell a day's rows apart.
KEY_FIELDS = (*_OF_A_USER, "Project", "Group", "Site", "Tier", "Country", "ScheddName", "Type", "GpuModel", "Gpus")
# The keys of each subtotal, with the smallest first. How a privacy rule hides a project or group depends on the user.
# The first shows that a part has them all, and old parts are never worked out again. So rename it with any change.
SUBTOTAL_KEYS = {
    "SumsBySchedd": ("ScheddName",),
    "SumsBySite": ("Site", "Tier", "Country", "Type", "GpuModel", "Gpus"),
    "SumsByUser": (*_OF_A_USER, "Project", "GpuModel", "Gpus"),
    "SumsByGroup": (*_OF_A_USER, "Project", "Group"),
}
_SHARED_HOURS = (
    *("CoreHr", "CumulativeCpuTimeHr", "GpuHr", "MemoryGiBHr", "CommittedCoreHr", "Badput", "CpuBadput"),
    *("CpuEffUsedHr", "CpuEffHeldHr", "GpuEffUsedHr", "GpuEffHeldHr", "MemoryEffUsedGiBHr", "MemoryEffHeldGiBHr"),
)
SUBTOTALLED = (
    *(name for name in _SHARED_HOURS if name != "Badput"),  # which follows from the others
    *("Jobs", "JobFailed", "ShortJobs", "Starts", "Holds", "QueueHrs", "JobsWithWait", "RunningCoreHr", "AssumedJobs"),
)
ROWS = "Rows"  # in a subtotal, the number of rows that it adds up
_SUMS = FieldType("sums", {"properties": dict.fromkeys((ROWS, *SUBTOTALLED), DOUBLE.mapping)})


class _LedgerKeys(AtSite, Record):
    """What some jobs used on one day. `@timestamp` is the day's start in `time_zone`.

    Add rows up, with no further condition: one day and combination of keys may have several rows, and jobs that totals
    leave out have none. A sum that is 0 is absent.
    """

    Day: Date = described("The day's date, as midnight in UTC.")
    Noon: Date = described(
        "Noon of that day, or when the row was written if that was earlier. The dashboards go by it."
    )
    UserName: Keyword = described("The person, as on jobs.")
    UserId: Keyword = described("`UserName` with its domain, as on jobs.")
    Owner: Keyword = described("As on jobs.")
    AcctGroupUser: Keyword = described("As on jobs.")
    User: Keyword = described("As on jobs.")
    Project: Keyword = described("The project, as on jobs.")
    Group: Keyword = described("The accounting group, as on jobs.")
    ScheddName: Keyword = described("The schedd.")
    Type: Keyword = described("The type of the jobs.")
    GpuModel: Keyword = described("The model of the GPUs that the runs held.")
    Gpus: Measure = described("The GPUs that each of the jobs is charged for.")

    Jobs: Count = described("Jobs that ended on the day.")
    JobFailed: Count = described("Those of them that failed or were removed.")
    ShortJobs: Count = described("Those of them that exited less than 60 seconds after their last start.")
    Starts: Count = described("How often they were started.")
    Holds: Count = described("How often they were held.")
    QueueHrs: Measure = described("The hours for which they waited.")
    JobsWithWait: Count = described("Those of them whose wait is known.")
    RunningCoreHr: Measure = described("The part of `CoreHr` whose jobs are still in a queue.")
    FinishedCoreHr: Measure = described("The rest of `CoreHr`.")
    WastedGpuHr: Measure = described("`GpuEffHeldHr` - `GpuEffUsedHr`.")
    WastedMemoryGiBHr: Measure = described("`MemoryEffHeldGiBHr` - `MemoryEffUsedGiBHr`.")

    AssumedJobs: Count = described("Jobs that ended on the day, and whose earlier runs are placed without attempts.")
    AssumedFrom: Date = described("The first `Day` of those runs.")
    AssumedUntil: Date = described("Their last `Day`.")
    QDate: Date = described("All the row's jobs had been submitted by this time.")
    Ended: Keyword = described("The day in UTC on which the row's jobs ended, or `undated`, or `unfinished`.")
    Basis: Keyword = described("Which versions of those jobs the row was worked out from, and when.")


_hours: dict[str, Any] = {
    name: (Measure, described("The day's share of this field of the jobs.")) for name in _SHARED_HOURS
}
_subtotals: dict[str, Any] = {
    name: (
        Annotated[dict[str, float] | None, _SUMS],
        described(f"For `usage`: the sums of some rows that share `{'`, `'.join(keys)}`, on one of those rows."),
    )
    for name, keys in SUBTOTAL_KEYS.items()
}
LedgerRow = create_model("LedgerRow", __base__=_LedgerKeys, __doc__=_LedgerKeys.__doc__, **_hours, **_subtotals)
