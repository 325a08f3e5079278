"""Reads the jobs that have run and are still in a queue, each as the record that the job would have if it ended now."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from archiver.core.times import DAY, HOUR, epoch_seconds, iso_time
from archiver.core.workers import heartbeat
from archiver.records.document import numbers_in
from archiver.records.fields import DATE, KEYWORD
from archiver.records.unfinished import QUEUE_READ, UNFINISHED, as_last_seen
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, TIME, Json, all_of, filed_since, term, terms
from archiver.store.searches import count, doc_values, documents

_PAGE = 5000
_LAG_SECONDS = HOUR // 4
_IDENTITY = {"GlobalJobId": KEYWORD, "Owner": KEYWORD, "QDate": DATE, "JobStartDate": DATE}
IS_QUEUE = term("Level", QUEUE_READ)


class QueuesRead(NamedTuple):
    """Up to when the hours of queued jobs are known."""

    until: int | None  # the latest reading of any queue. None if no queue is read, as with `snapshots.enabled = false`
    lagging: dict[str, int]  # by schedd, the last reading of each queue that is well behind that time


def queues_read(archive: Archive) -> QueuesRead:
    times = {name: epoch_seconds(queue[TIME]) for name, queue in _queues(archive).items()}
    until = max(times.values(), default=0)
    return QueuesRead(until or None, {name: at for name, at in sorted(times.items()) if until - at > _LAG_SECONDS})


def count_unfinished(archive: Archive, query: Json) -> int:
    """Return about how many jobs `unfinished_jobs` would have to read."""
    return count(archive, UNFINISHED, all_of(query, but=[IS_QUEUE])) if archive.index_states(UNFINISHED) else 0


def unfinished_jobs(archive: Archive, query: Json) -> dict[str, Json]:
    """Return the matching jobs whose record is not archived yet, by `GlobalJobId`."""
    if not archive.index_states(UNFINISHED):
        return {}
    queues = _queues(archive)  # first, since a queue's document is written after its jobs'
    jobs = {
        job["GlobalJobId"]: as_last_seen(job, queues.get(job["Queue"], job)["RecordTime"])
        for job in documents(archive, UNFINISHED, all_of(query, but=[IS_QUEUE]), _PAGE)
    }
    for job_id in archived_among(archive, jobs.values()):
        del jobs[job_id]
    return jobs


def archived_among(archive: Archive, jobs: Iterable[Json]) -> set[str]:
    """Return the ids of the unfinished jobs whose record can be searched."""

    def earliest_end(job: Json) -> int:
        """An earlier index is searched too, for a record with false dates, but may be out of reach."""
        return int(job["RecordTime"] - job.get("LastRunWallClockHr", 0) * HOUR - DAY)

    by_age = sorted(jobs, key=earliest_end)
    archived: set[str] = set()
    for first in range(0, len(by_age), _PAGE):
        ids = terms("GlobalJobId", (job["GlobalJobId"] for job in by_age[first : first + _PAGE]))
        query = filed_since(earliest_end(by_age[first]), ids)
        records = doc_values(archive.for_everyone(), "jobs", query, {"GlobalJobId": KEYWORD})
        archived.update(record["GlobalJobId"] for record in records)
        heartbeat()
    # Only a job that has left its queue is looked for under another id, which spares a search for each running job.
    if left := [job for job in by_age if "Digest" not in job and job["GlobalJobId"] not in archived]:
        archived |= under_other_ids(archive, left, "jobs", filed_since(earliest_end(left[0]), EVERYTHING))
    return archived


def under_other_ids(archive: Archive, jobs: Sequence[Json], kind: str, query: Json) -> set[str]:
    """Return the ids of the jobs that are among the matching documents, whichever id `condor_qedit` gave them there."""

    def identity(job: Json) -> tuple[object, ...]:
        return numbers_in(job["GlobalJobId"]), job.get("Owner"), job.get("JobStartDate")

    def is_same(job: Json, other: Json) -> bool:
        """`QDate` tells two schedds' jobs apart, but a record lacks one that its other dates contradict."""
        return len({job.get("QDate"), other.get("QDate")} - {None}) <= 1

    # Elasticsearch would read a number as milliseconds.
    started = terms("JobStartDate", sorted({iso_time(job["JobStartDate"]) for job in jobs if "JobStartDate" in job}))
    others = defaultdict(list)
    for other in doc_values(archive.for_everyone(), kind, all_of(query, started), _IDENTITY):
        others[identity(other)].append(other)
    return {job["GlobalJobId"] for job in jobs if any(is_same(job, other) for other in others[identity(job)])}


def _queues(archive: Archive) -> dict[str, Json]:
    """Return the last reading of each queue, by schedd. These documents are about nobody."""
    if not archive.index_states(UNFINISHED):
        return {}
    return {queue["Queue"]: queue for queue in documents(archive.for_everyone(), UNFINISHED, IS_QUEUE)}
