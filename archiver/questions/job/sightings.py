"""What the snapshots last saw of a job that is neither archived nor found in the pool.

They name every job that has run, but only some of the jobs that are idle or held and never ran.
"""

import re
from collections.abc import Iterator

from archiver.condor.codes import JobStatus
from archiver.core.times import DAY, epoch_seconds
from archiver.questions.filters import attempts_of
from archiver.questions.passes import latest_pass, up_to_now
from archiver.questions.usage.unfinished import unfinished_jobs
from archiver.records.document import numbers_in
from archiver.records.live import QueuedJob, QueueId
from archiver.records.snapshots.model import OTHER, OwnerAndTask
from archiver.records.unfinished import AFTER_RUNS
from archiver.store.archive import Archive
from archiver.store.query import TIME, Json, all_of, any_of, at_second, between, starts_with, term, terms
from archiver.store.searches import documents, newest

_OF_A_ROW = (*OwnerAndTask.model_fields, "HoldReasonCode", "HoldReasonSubCode", "ReasonClass", "HoldLimit")
_REQUESTS = {"RequestCpus": "RequestedCpus", "RequestMemory": "RequestedMemoryMB", "RequestGPUs": "RequestedGpus"}
_SUBMITTED = re.compile(r"Cmd|Args|Arguments|Iwd|Out|Err|UserLog|Requested\w+|Work(flow|er)\w+")
_ID_FIELDS = ("JobId", "JobIds", "MoreJobIds")


def sightings(archive: Archive, job_id: QueueId, names: Json) -> list[QueuedJob]:
    """Return the jobs that have the id and match the query `names`, each with a document of the few known fields."""
    query = all_of(names, *([term("ScheddName", job_id.schedd)] if job_id.schedd else []))
    jobs = {_key(job): job for job in _named_in_rows(archive, job_id, query)}
    for job in _started(archive, job_id, query):  # these are of the queue's last reading, and a row may be older
        if (in_row := jobs.get(_key(job))) and in_row.document["Status"] == job.document["Status"]:
            job.document, job.request = in_row.document | job.document, in_row.request
        jobs[_key(job)] = job
    return [jobs[key] for key in sorted(jobs)]


def with_submit_fields(archive: Archive, document: Json) -> Json:
    """Add what the job was submitted with, if one of its attempts is archived."""
    attempt = newest(archive, "attempts", attempts_of([document["GlobalJobId"]])) if "QDate" in document else None
    return {name: value for name, value in (attempt or {}).items() if _SUBMITTED.fullmatch(name)} | document


def _key(job: QueuedJob) -> tuple[str, int, int]:
    return job.document.get("ScheddName", ""), job.document["ClusterId"], job.document["ProcId"]


def _numbers(text: str, job_id: QueueId) -> Json | None:
    """Return the fields of an id such as `1234.5`, if that is the job or in the cluster that was asked for."""
    match = re.fullmatch(r"([0-9]+)\.([0-9]+)", text)
    if match and job_id.includes((int(match[1]), int(match[2]))):
        return {"ClusterId": job_id.cluster, "ProcId": int(match[2])}
    return None


def _state(status: JobStatus) -> Json:
    return {"JobStatus": status.value, "Status": status.name.title().replace("_", "")}


def _named_in_rows(archive: Archive, job_id: QueueId, query: Json) -> Iterator[QueuedJob]:
    """Yield the idle, held and unmade jobs from the newest pass that names any, within a day of the latest pass."""
    if not (latest := latest_pass(archive, "queue", up_to_now())):
        return
    by_id = (
        starts_with(field, f"{job_id.cluster}.")
        if job_id.proc is None
        else term(field, f"{job_id.cluster}.{job_id.proc}")
        for field in _ID_FIELDS
    )
    query = all_of(query, terms("Level", ("request", "hold", "unmaterialized")), any_of(*by_id))
    if not (last := newest(archive, "queue", all_of(query, between(latest.time - DAY, latest.time + 1)))):
        return
    seen = epoch_seconds(last[TIME])
    for row in documents(archive, "queue", all_of(query, at_second(seen))):
        is_to_come = row["Level"] == "unmaterialized"
        if is_to_come and (seen != latest.time or (job_id.proc is None and row.get("Clusters") != 1)):
            continue  # the job may have been made since, or the row is of other clusters too
        is_idle = row["Level"] != "hold"
        known = {name: row[name] for name in _OF_A_ROW if row.get(name, OTHER) != OTHER}
        known |= {field: row[name] for name, field in _REQUESTS.items() if name in row}
        known |= _state(JobStatus.IDLE if is_idle else JobStatus.HELD)
        reasons = dict.fromkeys(row.get("JobIds", ()), row.get("HoldReason"))
        for text in [row.get("JobId", ""), *reasons, *row.get("MoreJobIds", ())]:
            if numbers := _numbers(text, job_id):
                document = known | numbers | {"GlobalJobId": f"{row.get('ScheddName')}#{text}"}
                document |= {"HoldReason": reasons[text]} if reasons.get(text) else {}
                # Why a job waits can be told only from the latest pass.
                request = row | {"Idle": 1} if row["Level"] == "request" and seen == latest.time else None
                yield QueuedJob(document, request, unmaterialized=row if is_to_come else None, seen=seen)


def _started(archive: Archive, job_id: QueueId, query: Json) -> Iterator[QueuedJob]:
    """Yield the jobs that have run."""
    pattern = f"*#{job_id.cluster}.{'*' if job_id.proc is None else job_id.proc}#*"
    for job in unfinished_jobs(archive, all_of(query, {"wildcard": {"GlobalJobId": {"value": pattern}}})).values():
        if numbers := _numbers(numbers_in(job["GlobalJobId"]), job_id):
            has_left = job["Level"] == AFTER_RUNS
            # The document is the record of a job that was removed just then, so its last status is the job's own.
            state = {"Status": "Ended"} if has_left else _state(JobStatus(job.get("LastJobStatus", JobStatus.IDLE)))
            yield QueuedJob(job | numbers | state, None, has_left=has_left, seen=job["RecordTime"])
