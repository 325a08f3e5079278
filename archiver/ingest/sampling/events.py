"""Events: the errors that jobs ran into."""

from collections.abc import Iterator, Mapping
from typing import Any

from archiver.classad.model import Ad
from archiver.classad.secrets import redact_message
from archiver.condor.codes import IN_A_SLOT, JobStatus
from archiver.ingest.sampling.jobs import WORK_FIELDS, identify
from archiver.records.document import Document, snapshot_document
from archiver.records.jobs.normalise import Normaliser
from archiver.records.snapshots.events import Event
from archiver.records.snapshots.rows import digest, keyword_value


def job_fields(normaliser: Normaliser, job: Mapping[str, Any], ad: Ad, schedd: str) -> dict[str, Any]:
    """Return the fields that name an event's job and site. `job` is what `Normaliser.attributes` gave for the ad."""
    identity = identify(normaliser, job, ad, schedd)
    fields = {name: identity.get(name) for name in (*WORK_FIELDS, "Site", "Tier", "Country", "Host")}
    fields |= {"GlobalJobId": keyword_value(job.get("GlobalJobId"))}
    if "ClusterId" in job and "ProcId" in job:
        fields |= {
            "ClusterId": job["ClusterId"],
            "ProcId": job["ProcId"],
            "JobId": f"{job['ClusterId']}.{job['ProcId']}",
        }
    return fields


def event_document(identity: tuple[Any, ...], at: int, message: str | None, **fields: Any) -> Document:
    event = Event(Message=keyword_value(redact_message(message[:8192])) if message else None, **fields)
    return snapshot_document("events", digest(*identity), at, event)


def reason_events(normaliser: Normaliser, ad: Ad, schedd: str, pool: str, window: range) -> Iterator[Document]:
    """Yield the errors in a queued job's hold and vacate reasons whose time is in the window."""
    job = normaliser.attributes(ad).job
    if job.get("JobStatus") in IN_A_SLOT:
        # It has started again since, and only LastRemoteHost still tells where it was evicted.
        for name in {"remotehost", *normaliser.site_attributes} - {"lastremotehost"}:
            ad.put(name, None)
        job = normaliser.attributes(ad).job
    reasons = {"Vacate": job.get("LastVacateTime")}
    if job.get("JobStatus") == JobStatus.HELD:
        # An error that evicts a job and then holds it is one event, under whichever name it is seen first.
        same = "HoldReason" in job and job["HoldReason"] == job.get("VacateReason")
        at = (reasons.pop("Vacate") if same else None) or job.get("EnteredCurrentStatus")
        reasons["Hold"] = at
    for source, at in reasons.items():
        text, code = job.get(f"{source}Reason", ""), job.get(f"{source}ReasonCode")
        subcode = job.get(f"{source}ReasonSubCode")
        if at is not None and at in window and (error_class := normaliser.errors.classify(text, code, subcode)):
            yield event_document(
                (schedd, job.get("ClusterId"), job.get("ProcId"), at, error_class),
                at,
                text,
                EventSource=source.lower(),
                ReasonClass=error_class,
                ReasonCode=code,
                ReasonSubCode=subcode,
                Pool=pool,
                **job_fields(normaliser, job, ad, schedd),
            )
