"""The queries of a look-up. Only workers call these, and they return ads as text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from archiver.classad.expressions import OPEN_STRING
from archiver.classad.model import Ad, RawAd
from archiver.condor import guard
from archiver.condor.bindings import bindings, querying, to_ad, to_raw_ad
from archiver.condor.codes import JobStatus
from archiver.condor.collector import NOT_DYNAMIC, Daemon, query_collector
from archiver.ingest.live.matching import SLOT_ATTRIBUTES
from archiver.records.live import MAX_JOBS, QueueId

MAX_SLOTS = 2000
MAX_SLOT_ATTRIBUTES = 200
_PROBE_SHARE = 0.05
_REJECTION = ("LastRejMatchReason", "LastRejMatchTime")
_STATUSES = ("Running", "Idle", "Held", "Suspended", "Completed", "Removed")
_SUBMITTER = ("User", "AccountingGroup")
_NAME = re.compile(rf"{OPEN_STRING}|\d[\w.]*|([A-Za-z_]\w*+)(?!\s*\()|\w+", re.ASCII)
_NO_ATTRIBUTES = frozenset({"true", "false", "undefined", "error", "is", "isnt", "my", "target"})


class JobText(NamedTuple):
    raw: RawAd
    exact: str  # in the new syntax, to be compared with slots. It has passed no rule on secrets or privacy.
    cluster: Mapping[str, int] = {}  # its cluster's jobs by status, if not all were fetched


class SlotAds(NamedTuple):
    ads: list[str]
    is_sample: bool


def read_jobs(schedd: Daemon, ids: Sequence[QueueId]) -> list[JobText]:
    """Fetch some jobs, or one cluster. They come whole, which makes the schedd follow no reference."""
    constraint = " || ".join(map(_constraint, ids))  # one query, since the schedd reads its whole queue for each
    ads = _query(schedd, constraint, [], limit=MAX_JOBS if ids[0].proc is None else len(ids))
    totals: dict[str, int] = {}
    if len(ads) == MAX_JOBS:
        [summary] = _query(schedd, constraint, ["ProcId"], opts=bindings().QueryOpt.SummaryOnly)
        counts = {status: summary.get(status, 0) + summary.get(f"Scheduler{status}", 0) for status in _STATUSES}
        totals = {status: count for status, count in counts.items() if count}
        if "Idle" in totals and len(totals) > 1:  # the few that run or are held say most
            others = _query(schedd, f"{constraint} && {guard.number('JobStatus')} != {JobStatus.IDLE:d}", [], MAX_JOBS)
            ads = [*others, *(ad for ad in ads if to_ad(ad).values.get("jobstatus") == JobStatus.IDLE)][:MAX_JOBS]
    if len(ids) == len(ads) == 1:
        _add_latest_rejection(schedd, ads[0])
    return [JobText(to_raw_ad(ad, schedd.name), repr(ad), totals) for ad in ads]


def _constraint(job: QueueId) -> str:
    cluster = f"{guard.number('ClusterId')} == {job.cluster}"
    return cluster if job.proc is None else f"{cluster} && {guard.number('ProcId')} == {job.proc}"


def _add_latest_rejection(schedd: Daemon, job: Any) -> None:
    """Copy the latest rejection in the job's autocluster. The schedd notes it on only one of a submitter's jobs."""
    job_values = to_ad(job).values
    if job_values.get("jobstatus") != JobStatus.IDLE or type(autocluster := job_values.get("autoclusterid")) is not int:
        return
    attributes = [*_REJECTION, *_SUBMITTER]
    constraint = (
        f"{guard.number('AutoClusterId')} == {autocluster} && {guard.number('JobStatus')} == {JobStatus.IDLE:d} && "
        f"{guard.number('LastRejMatchTime')} > 0 && {guard.safe_to_project(attributes)}"
    )
    rejections = [
        (values["lastrejmatchtime"], values["lastrejmatchreason"])
        for values in (to_ad(ad).values for ad in _query(schedd, constraint, attributes, MAX_JOBS))
        if all(values.get(name.lower()) == job_values.get(name.lower()) for name in _SUBMITTER)
        and (type(values.get("lastrejmatchtime")), type(values.get("lastrejmatchreason"))) == (int, str)
    ]
    if rejections:
        job["LastRejMatchTime"], job["LastRejMatchReason"] = max(rejections)


def _query(schedd: Daemon, constraint: str, attributes: list[str], limit: int = -1, **options: Any) -> list[Any]:
    with querying("cannot read the queue", "Check that the schedd runs, and that this machine has READ access."):
        return list(bindings().Schedd(schedd.ad()).query(constraint, attributes, limit=limit, **options))


def names_used(job: Ad) -> set[str]:
    """Return the attributes that the job's expressions may read from a slot. HTCondor's own search is unbounded."""
    texts = (expression.text for expression in job.expressions.values())
    return {name.lower() for text in texts for name in _NAME.findall(text) if name} - _NO_ATTRIBUTES


def read_slots(pool: str, names: set[str]) -> SlotAds:
    """Fetch these attributes of the pool's slots, or of a random `MAX_SLOTS` or so of them."""
    constraint = NOT_DYNAMIC
    if "availablegpus" in names:  # only its dynamic slot describes a GPU that is in use
        constraint = f"({NOT_DYNAMIC} || {guard.number('GPUs')} > 0)"
    estimate = (
        len(query_collector(pool, "Startd", ["Name"], f"random() < {_PROBE_SHARE} && {constraint}")) / _PROBE_SHARE
    )
    if is_sample := estimate > MAX_SLOTS:
        constraint = f"random() < {MAX_SLOTS / estimate:f} && {constraint}"
    totals = (f"totalslot{name.removeprefix('request')}" for name in names if name.startswith("request"))
    attributes = sorted(names.union(map(str.lower, SLOT_ATTRIBUTES), totals))
    return SlotAds([repr(ad) for ad in query_collector(pool, "Startd", attributes, constraint)], is_sample)
