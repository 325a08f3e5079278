"""Small statistics, and a job's figures in the units of answers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from archiver.core.times import HOUR
from archiver.records.jobs.model import Job


@dataclass
class Spread:
    total: float
    min: float
    median: float
    p95: float
    max: float


def spread(values: Iterable[float]) -> Spread | None:
    """Summarise the values. Percentiles are by nearest rank, so each is a value that occurred."""
    ranked = sorted(values)
    if not ranked:
        return None
    median, high = (ranked[math.ceil(share * len(ranked)) - 1] for share in (0.5, 0.95))
    return Spread(sum(ranked), ranked[0], median, high, ranked[-1])


def seconds_of(hours: float | None) -> float | None:
    return None if hours is None else round(hours * HOUR, 3)


def number(value: float | None) -> float | None:
    """Check a derived figure. A site may have promoted an attribute of the same name, with any type."""
    return value if type(value) in (int, float) else None


def disk_mb(size: float | None) -> float | None:
    """Convert a size that documents hold in millions of KiB to the MiB of submit files."""
    return round(size * 1e6 / 1024, 6) if size and number(size) else None


def time_limit_seconds(job: Job) -> float | None:
    return job.AllowedExecuteDuration or job.AllowedJobDuration or 60 * (job.MaxWallTimeMins or 0) or None


def short_id(job: Job) -> str:
    parts = (job.GlobalJobId or "").split("#")
    return (
        parts[1]
        if len(parts) > 1
        else ".".join("?" if part is None else str(part) for part in (job.ClusterId, job.ProcId))
    )
