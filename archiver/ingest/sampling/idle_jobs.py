"""What a `request` row says of its jobs beyond their number: the oldest, one example, and the last rejection."""

from collections.abc import Hashable
from typing import Any

from archiver.ingest.sampling.jobs import JobGroup


class IdleJobs:
    def __init__(self) -> None:
        self._oldest: dict[JobGroup, tuple[int, str]] = {}
        self._rejections: dict[Hashable, tuple[int, str]] = {}

    def note(self, job: JobGroup, job_id: str, submitted: int, rejected: int) -> None:
        if submitted:
            self._oldest[job] = min((submitted, job_id), self._oldest.get(job, (submitted, job_id)))
        if job.rejection and rejected:
            alike = _negotiated_with(job)
            self._rejections[alike] = max((rejected, job.rejection), self._rejections.get(alike, (0, "")))

    def fields(self, job: JobGroup) -> dict[str, Any]:
        submitted, job_id = self._oldest.get(job, (None, None))
        rejected, reason = self._rejections.get(_negotiated_with(job), (None, None))
        example = job_id if job_id and job_id.replace(".", "", 1).isdecimal() else None
        return {"OldestQDate": submitted, "JobId": example, "LastRejMatchTime": rejected, "LastRejMatchReason": reason}


def _negotiated_with(job: JobGroup) -> Hashable:
    """The schedd notes a rejection on only one of a submitter's jobs in an autocluster, but it holds for all."""
    work = dict(job.work)
    if "AutoClusterId" not in dict(job.matching):
        return job._replace(rejection=None)
    return job.matching, work.get("UserName"), work.get("AcctGroupUser")
