"""Small statistics, and the readings of a job that several answers share."""

import math
from collections.abc import Iterable

from archiver.store.searches import Json


def spread(values: Iterable[float]) -> dict[str, float] | None:
    """Percentiles are by nearest rank, so each is a value that occurred."""
    ranked = sorted(values)
    if not ranked:
        return None
    median, high = (ranked[math.ceil(share * len(ranked)) - 1] for share in (0.5, 0.95))
    return {"total": sum(ranked), "min": ranked[0], "median": median, "p95": high, "max": ranked[-1]}


def chance_of_at_least(failed: int, jobs: int, all_failed: int, all_jobs: int) -> float:
    """Fisher's exact test, one-sided: that `jobs` drawn at random from `all_jobs` hold so many failures or more."""
    if failed * all_jobs <= jobs * all_failed:
        return 1.0  # no more than its share; the exact figure is of no use
    chance, others = 0.0, all_jobs - all_failed
    for count in range(failed, min(jobs, all_failed) + 1):
        part = math.exp(
            _log_choose(all_failed, count) + _log_choose(others, jobs - count) - _log_choose(all_jobs, jobs)
        )
        chance += part
        if part <= chance * 1e-12:
            break
    return min(chance, 1.0)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def seconds_of(document: Json, hours_field: str) -> float | None:
    hours = document.get(hours_field)
    return None if hours is None else round(hours * 3600, 3)


def requested(job: Json, resource: str) -> float | None:
    """An expression is evaluated after the job's end, when it may say more than was asked; the slot knows better."""
    request, given = job.get(f"Request{resource}"), job.get(f"{resource}Provisioned")
    is_expression = f"Request{resource}" in job.get("expressions", ())
    return (given or request if is_expression else request or given) or None


def requested_disk_mb(job: Json) -> float | None:
    return kib / 1024 if (kib := requested(job, "Disk")) else None


def peak_memory_mb(job: Json) -> float | None:
    """Where the true value is missing, the schedd's rounded one errs on the safe side."""
    return job.get("MemoryMB") or job.get("MemoryUsage") or job.get("ResidentSetSize", 0) / 1024 or None


def peak_disk_mb(job: Json) -> float | None:
    return (job.get("DiskUsage_RAW") or job.get("DiskUsage", 0)) / 1024 or None


def cores_used(job: Json) -> float | None:
    hours = job.get("LastRunWallClockHr")
    return job["CpuTimeHr"] / hours if hours and "CpuTimeHr" in job else None


def time_limit_seconds(job: Json) -> float | None:
    return (
        job.get("AllowedExecuteDuration") or job.get("AllowedJobDuration") or 60 * job.get("MaxWallTimeMins", 0) or None
    )


def short_id(job: Json) -> str:
    parts = job.get("GlobalJobId", "").split("#")
    return str(parts[1]) if len(parts) > 1 else f"{job.get('ClusterId', '?')}.{job.get('ProcId', '?')}"
