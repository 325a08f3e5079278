"""Corrects a job and its attempts where their records contradict each other, so that each run is counted once.

A job and its attempts arrive in any order, also at the same time. Each is looked up after it has been stored, so the
last to arrive finds the others.
"""

from collections.abc import Iterable, Iterator
from itertools import starmap

from archiver.core.times import DAY, TimeRange
from archiver.ingest.conversion import Converter
from archiver.records.dates import submit_time
from archiver.records.document import Document, DocumentKey, StoredVersion
from archiver.records.jobs.runs import RUN_FIELDS, Correction, correction_of, may_need_correction
from archiver.records.precedence import rank_of
from archiver.store.client import Client
from archiver.store.lookup import stored_documents
from archiver.store.query import Json

_MAX_RUNS = 200  # of one job; the attempts before these keep what their own records say


class RunCorrections:
    """The corrections that one write may call for."""

    def __init__(self, client: Client, converter: Converter) -> None:
        self._client, self._converter = client, converter
        self._attempts: dict[str, TimeRange] = {}  # by id, when the attempt may have ended

    def watching(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Yield the documents, and note which attempts to look at once the documents are stored."""
        for document in documents:
            (kind, document_id, end), body = document.key, document.body
            if kind == "attempts" and may_need_correction(body):
                self._attempts[document_id] = TimeRange(end, end + 1)
            elif kind == "jobs" and may_need_correction(body):
                last, times = body.get("NumShadowStarts", 0), TimeRange(submit_time(document_id) - DAY, end + DAY)
                self._attempts |= {f"{document_id}#{run}": times for run in range(last, max(last - _MAX_RUNS, 0), -1)}
            yield document

    def documents(self) -> list[Document]:
        """Return the corrected documents, each to replace its stored version."""
        attempts = stored_documents(self._client, "attempts", self._attempts, RUN_FIELDS)
        job_ids = {stored.id: stored.id.rpartition("#")[0] for stored in attempts}
        job_times = {job_id: TimeRange(self._attempts[key].since) for key, job_id in job_ids.items() if job_id}
        jobs = {stored.id: job for stored, job in stored_documents(self._client, "jobs", job_times, RUN_FIELDS).items()}
        attempt_counts, late_jobs = {}, {}
        for stored, attempt in attempts.items():
            job_id = job_ids[stored.id]
            correction = correction_of(attempt, jobs[job_id]) if job_id in jobs else None
            if correction is Correction.JOB_GIVES_WAY:
                late_jobs[job_id] = job_times[job_id]
            elif correction:
                attempt_counts[stored.id] = correction is Correction.ATTEMPT_COUNTS
        whole = stored_documents(self._client, "attempts", {key: self._attempts[key] for key in attempt_counts})
        return [
            *(
                self._converter.convert_again("attempts", attempt | {"CountsRun": attempt_counts[stored.id]}, stored)
                for stored, attempt in whole.items()
            ),
            *starmap(_without_its_run, stored_documents(self._client, "jobs", late_jobs).items()),
        ]


def _without_its_run(stored: StoredVersion, job: Json) -> Document:
    """Return a job that no longer counts its last run. Deriving the job again would need its hooks to work."""
    body = {name: value for name, value in job.items() if name != "RunFailed"} | {"CountsRun": False}
    return Document(DocumentKey("jobs", stored.id, job["RecordTime"]), body, rank_of(stored.version), replaces=stored)
