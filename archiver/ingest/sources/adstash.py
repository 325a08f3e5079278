"""Rebuilds the documents of `condor_adstash` and of the CMS spider as ads, which are converted like any other ad."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from archiver.classad.expressions import Expression
from archiver.classad.model import Ad, AdKind, Format, RawAd
from archiver.classad.reading import role_of
from archiver.classad.values import quote
from archiver.condor.codes import JobStatus
from archiver.ingest.sources.adstash_attributes import adstash_attributes, is_from_adstash
from archiver.ingest.sources.batch import Batch, in_batches
from archiver.ingest.sources.spider_attributes import is_from_spider, spider_attributes
from archiver.records.fields import field_types
from archiver.records.jobs.attributes import JobAttributes

_ROLE_OF_SOURCE = {
    "schedd_history": AdKind.HISTORY,
    "startd_history": AdKind.ATTEMPT,
    "schedd_job_epoch_history": AdKind.ATTEMPT,
    "schedd_transfer_epoch_history": AdKind.OTHER,
}
_OF_TRANSFERS = frozenset({"transferprotocol", "nopluginresults", "inputpluginresultlist", "outputpluginresultlist"})
# Each request, with the attribute that HTCondor's default for the request gives once the job has run.
_DEFAULT_REQUESTS = {"requestmemory": "memoryusage", "requestdisk": "diskusage"}


class AdRebuilder:
    """Rebuilds ads. `promote` is the setting of that name, which tells the types of more attributes."""

    def __init__(self, promote: Mapping[str, str] | None = None) -> None:
        self._kinds = {name.lower(): mapped.kind for name, mapped in field_types(JobAttributes).items()}
        self._kinds |= {name.lower(): kind for name, kind in (promote or {}).items()}

    def from_hit(self, hit: Mapping[str, Any]) -> RawAd:
        return self._rebuild(_unwrapped(hit.get("_source") or {}), f"{hit.get('_index')}/{hit.get('_id')}", 0)

    def from_file(self, raw: RawAd) -> RawAd:
        """Rebuild a record if it is another archiver's document. Return any other record unchanged."""
        # A user can give a job any attribute, but only HTCondor's own JSON marks expressions in this way.
        if raw.form is Format.JSON and '"RecordTime"' in raw.text and '"\\/Expr(' not in raw.text:
            with contextlib.suppress(ValueError, RecursionError):  # the usual reader says what is wrong
                # Like the usual reader, this takes a comma before the end, and the NaN that Python writes.
                document = _unwrapped(json.loads(raw.text.removesuffix("}").rstrip().removesuffix(",") + "}"))
                if is_from_spider(document) or is_from_adstash(document) or _note(document, "condor_adstash_source"):
                    return self._rebuild(document, raw.origin, raw.line)
        return raw

    def _rebuild(self, document: Mapping[str, Any], origin: str, line: int) -> RawAd:
        attributes = (
            spider_attributes(document) if is_from_spider(document) else adstash_attributes(document, self._kinds)
        )
        is_queued = _note(document, "spider_source") == "condor_queue" and "jobfinishedhookdone" not in attributes
        if is_queued and attributes.get("jobstatus") in (JobStatus.REMOVED, JobStatus.COMPLETED):
            attributes["jobstatus"] = JobStatus.RUNNING.value  # the schedd has yet to add the last run's times
        _restore_default_requests(attributes)
        text = json.dumps(_in_htcondor_json(attributes))
        return RawAd(text, origin, line, Format.JSON, _role(document, attributes), imported=True)


def adstash_batches(hits: Iterable[dict[str, Any]], promote: Mapping[str, str] | None = None) -> Iterator[Batch]:
    """Rebuild search hits as ads."""
    return in_batches(map(AdRebuilder(promote).from_hit, hits))


def _unwrapped(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """Take a document out of a saved search hit, and out of the envelope of CERN's MONIT."""
    for envelope in ("_source", "data"):
        if "RecordTime" not in document and type(document.get(envelope)) is dict:
            document = {"metadata": document.get("metadata"), **document[envelope]}
    return document


def _note(document: Mapping[str, Any], name: str) -> str:
    return str(metadata.get(name, "")) if type(metadata := document.get("metadata")) is dict else ""


def _role(document: Mapping[str, Any], attributes: dict[str, Any]) -> AdKind:
    """Tell the kind of record by adstash's note of its source, or else as for a tool's saved output."""
    role = _ROLE_OF_SOURCE.get(_note(document, "condor_adstash_source"), AdKind.UNKNOWN)
    if role is AdKind.UNKNOWN:
        role = role_of(RawAd("", ""), Ad(attributes))
    # A record of transfers or of a job's start shares the epoch history, and usually lacks the job's id.
    is_run = "globaljobid" in attributes and attributes.get("epochadtype", "EPOCH") == "EPOCH"
    is_transfer = not _OF_TRANSFERS.isdisjoint(attributes) and "jobcurrentstartdate" not in attributes
    return AdKind.OTHER if role is AdKind.ATTEMPT and (is_transfer or not is_run) else role


def _restore_default_requests(attributes: dict[str, Any]) -> None:
    """Write a request that equals the final usage as an expression, so that it does not pass for what the job held."""
    for request, usage in _DEFAULT_REQUESTS.items():
        if usage in attributes and attributes.get(request) == attributes[usage]:
            attributes[request] = Expression(usage)


def _in_htcondor_json(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {name: _in_htcondor_json(member) for name, member in value.items()}
    if kind is list:
        return [_in_htcondor_json(item) for item in value]
    if kind is str and value.startswith("/Expr("):  # text that only looks like an expression
        return f"/Expr({quote(value)})/"
    return f"/Expr({value.text})/" if kind is Expression else value
