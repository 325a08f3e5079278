"""Errors that befell jobs, as documents."""

from collections.abc import Iterator, Mapping
from typing import Any

from archiver.ads.model import Ad
from archiver.ads.secrets import redact
from archiver.records.document import Document, snapshot_document
from archiver.records.normalise import Normaliser
from archiver.records.snapshots import Event
from archiver.sources.snapshots.jobs import WORK_FIELDS, identify
from archiver.sources.snapshots.rows import digest, name_of


def job_fields(normaliser: Normaliser, job: Mapping[str, Any], ad: Ad, schedd: str) -> dict[str, Any]:
    """What ties an event to its job and to where that ran. `job` is what `Normaliser.attributes` gave for the ad."""
    found = identify(normaliser, job, ad, schedd)
    fields = {name: found.get(name) for name in (*WORK_FIELDS, "Site", "Tier", "Host")}
    fields |= {"GlobalJobId": name_of(job.get("GlobalJobId"))}
    if "ClusterId" in job and "ProcId" in job:
        fields |= {
            "ClusterId": job["ClusterId"],
            "ProcId": job["ProcId"],
            "JobId": f"{job['ClusterId']}.{job['ProcId']}",
        }
    return fields


def event_document(identity: tuple[Any, ...], at: int, message: str | None, **fields: Any) -> Document:
    event = Event(Message=name_of(redact(message[:8192])) if message else None, **fields)
    return snapshot_document("events", digest(*identity), at, event)


def reason_events(normaliser: Normaliser, ad: Ad, schedd: str, pool: str, window: range) -> Iterator[Document]:
    """The errors in a queued job's hold and vacate reasons, where their time is in the window."""
    job, _ = normaliser.attributes(ad)
    reasons = {"Vacate": job.get("LastVacateTime")}
    if job.get("JobStatus") == 5:
        # An error that evicts a job and then holds it is one event, under whichever name it is seen first.
        same = "HoldReason" in job and job["HoldReason"] == job.get("VacateReason")
        at = (reasons.pop("Vacate") if same else None) or job.get("EnteredCurrentStatus")
        reasons["Hold"] = at
    for source, at in reasons.items():
        text, code = job.get(f"{source}Reason", ""), job.get(f"{source}ReasonCode")
        subcode = job.get(f"{source}ReasonSubCode")
        if at is not None and at in window and (found := normaliser.errors.classify(text, code, subcode)):
            yield event_document(
                (schedd, job.get("ClusterId"), job.get("ProcId"), at, found),
                at,
                text,
                EventSource=source.lower(),
                ReasonClass=found,
                ReasonCode=code,
                ReasonSubCode=job.get(f"{source}ReasonSubCode"),
                Pool=pool,
                **job_fields(normaliser, job, ad, schedd),
            )
