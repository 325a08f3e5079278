"""Late materialisation: the jobs that a schedd has yet to make for a cluster, and the limit that holds those jobs back.

A schedd makes a cluster's next job unless the cluster is paused, has `max_idle` idle and held jobs, or has as many
jobs in the queue as the smallest of `max_materialize` and the schedd's own limits.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from archiver.classad.model import Ad, RawAd
from archiver.classad.reading import parse
from archiver.condor.codes import MaterializeMode
from archiver.ingest.sampling.jobs import JobGroup, job_group_of
from archiver.records.jobs.normalise import Normaliser
from archiver.records.snapshots.model import LimitedBy
from archiver.records.snapshots.rows import keyword_value

CLUSTER_ATTRIBUTES = (
    *(f"JobMaterialize{name}" for name in ("Limit", "MaxIdle", "NextProcId", "NextRow", "Paused", "PauseReason")),
    *("TotalSubmitProcs", "JobsPresent", "JobsIdle", "JobsHeld"),
    *("JobFactoryPaused", "JobFactoryStepSize", "JobMaterializeItemsFile"),
)
SCHEDD_LIMITS = (LimitedBy.JOBS_PER_CLUSTER, LimitedBy.JOBS_PER_SUBMISSION)
_MAX_INT = 2**31 - 1

ScheddSetting = Callable[[str], str | None]  # returns one of the schedd's settings, by name


class UnmaterializedJobs(NamedTuple):
    """The jobs of one cluster that are not made yet."""

    group: JobGroup  # of the cluster's first job
    next_id: str
    jobs: int | None  # None if the schedd does not know the cluster's total
    limited_by: LimitedBy
    limit: int | None
    pause_reason: str | None


def procs_to_come(values: Mapping[str, Any]) -> tuple[int, int | None] | None:
    """Return a cluster's next `ProcId`, and its total of jobs if that is known. Return None if no job is to come."""
    next_proc, total = _number(values, "jobmaterializenextprocid"), _number(values, "totalsubmitprocs")
    if total is None and "jobmaterializeitemsfile" not in values:  # the schedd notes the total with the first job
        total = _number(values, "jobfactorystepsize")
    has_ended = _mode(values) in (MaterializeMode.NO_MORE_ITEMS, MaterializeMode.CLUSTER_REMOVED)
    if next_proc is None or has_ended or values.get("jobmaterializenextrow") == -1:
        return None
    return (next_proc, total) if total is None or next_proc < total else None


def unmaterialized_jobs(
    normaliser: Normaliser, raw: RawAd, schedd: str, setting: ScheddSetting
) -> UnmaterializedJobs | None:
    """Read a cluster's ad. `setting` is called only if none of the cluster's own limits is reached."""
    ad = parse(raw)
    values = dict(ad.values)
    if not (to_come := procs_to_come(values)):
        return None
    next_proc, total = to_come
    limited_by, limit = _limit(values, setting)
    return UnmaterializedJobs(
        group=job_group_of(normaliser, ad, schedd),
        next_id=f"{_number(values, 'clusterid')}.{next_proc}",
        jobs=None if total is None else total - next_proc,
        limited_by=limited_by,
        limit=limit,
        pause_reason=_pause_reason(normaliser, parse(raw)) if _mode(values) else None,
    )


def _limit(values: Mapping[str, Any], setting: ScheddSetting) -> tuple[LimitedBy, int | None]:
    if mode := _mode(values):
        return LimitedBy.HOLD if mode == MaterializeMode.HOLD else LimitedBy.ERROR, None
    present, idle, held = (_number(values, f"jobs{state}") or 0 for state in ("present", "idle", "held"))
    if (max_idle := _number(values, "jobmaterializemaxidle")) is not None and idle + held >= max_idle:
        return LimitedBy.MAX_IDLE, max_idle
    if (limit := _number(values, "jobmaterializelimit")) and present >= limit:
        return LimitedBy.MAX_MATERIALIZE, limit
    for name in SCHEDD_LIMITS:
        if (text := (setting(name) or "").strip()).isdecimal() and present >= int(text):
            return name, int(text)
    return LimitedBy.SCHEDD, None


def _mode(values: Mapping[str, Any]) -> Any:
    return values.get("jobmaterializepaused") or values.get("jobfactorypaused")


def _number(values: Mapping[str, Any], name: str) -> int | None:
    return value if type(value := values.get(name)) is int and 0 <= value <= _MAX_INT else None


def _pause_reason(normaliser: Normaliser, ad: Ad) -> str | None:
    """Return the reason under the privacy rules of `HoldReason`, since `condor_hold` writes one text to both."""
    ad.put("holdreason", ad.values.get("jobmaterializepausereason"))
    return keyword_value(normaliser.attributes(ad).job.get("HoldReason"))
