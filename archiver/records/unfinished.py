"""The kind `unfinished`: the hours so far of each job that has run and whose record is not archived yet.

A job's document is written when its run changes. The document of the job's queue says for how long the run has gone on.
"""

from typing import Any

from pydantic import create_model

from archiver.core.times import HOUR
from archiver.records.fields import Count, Date, Keyword, Measure, Record, described

UNFINISHED = "unfinished"
# The values of `Level`.
IN_A_RUN, BETWEEN_RUNS, AFTER_RUNS, QUEUE_READ = "running", "waiting", "ended", "queue"

NAME_FIELDS = (
    *("UserName", "UserId", "Owner", "AcctGroupUser", "User", "CRAB_UserHN", "Project", "Group", "AcctGroup"),
    *("Site", "Tier", "Country", "Host", "ScheddName", "Type", "GpuModel", "UsageClass"),
    *("Task", "SubTask", "Workflow", "WorkflowRun", "WorkflowSystem"),
)
_HOURS = ("WallClockHr", "CoreHr", "GpuHr", "MemoryGiBHr")
JOB_FIELDS = {
    **dict.fromkeys(("GlobalJobId", *NAME_FIELDS), Keyword),
    **dict.fromkeys(("QDate", "JobStartDate", "JobCurrentStartDate"), Date),
    **dict.fromkeys(("Cores", "Gpus", "LastRunWallClockHr", *_HOURS), Measure),
    **dict.fromkeys(("Starts", "LastJobStatus"), Count),
}


class _Sighting(Record):
    """A job that has run and whose record is not archived yet, or the last reading of a queue.

    `@timestamp` is when the document was written. A job's hours go up to its `RecordTime`, and `usage` adds the time
    since, so use the ledger for totals.
    """

    Level: Keyword = described(
        "`queue` for a queue. A job is `running`, `waiting` for another run, or `ended` if it will not run again."
    )
    Queue: Keyword = described("The schedd whose queue was read.")
    RecordTime: Date = described("When the queue was read, or the job's last run was seen, by the schedd's clock.")
    Digest: Keyword = described("Changes when the job's run does. Absent once the job has left the queue.")


_of_jobs: dict[str, Any] = {name: (annotation, described("As on jobs.")) for name, annotation in JOB_FIELDS.items()}
Unfinished = create_model("Unfinished", __base__=_Sighting, __doc__=_Sighting.__doc__, **_of_jobs)


def as_last_seen(job: dict[str, Any], queue_read: int) -> dict[str, Any]:
    """Return a job's document as of the last reading of its queue, which found the job unchanged."""
    if job["Level"] == AFTER_RUNS or queue_read <= job["RecordTime"]:
        return job
    later = job | {"RecordTime": queue_read}
    if job["Level"] == IN_A_RUN and (wall := job.get("WallClockHr")):
        hours = (queue_read - job["RecordTime"]) / HOUR
        later |= {name: job[name] * (wall + hours) / wall for name in _HOURS if name in job}
        later["LastRunWallClockHr"] = job.get("LastRunWallClockHr", 0) + hours
    return later
