"""The amounts that accounting adds up, from a document or from the server's sums, and the figures made of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from archiver.core.times import HOUR
from archiver.store.query import Json, all_of, terms

Amounts = Mapping[str, float]

SHORT_SECONDS = 60
_EXITED = ("Success", "Failure", "Signal")
# For each waste: the efficiency, and the fields for what was held and used. A job over its request wastes nothing.
_WASTES = {
    "wasted_gpus": ("GpuEff", "GpuEffHeldHr", "GpuEffUsedHr"),
    "wasted_memory": ("MemoryEff", "MemoryEffHeldGiBHr", "MemoryEffUsedGiBHr"),
}
HELD = ("CoreHr", "GpuHr", "MemoryGiBHr")
USED_CPU = ("CumulativeCpuTimeHr", "CpuEffUsedHr")
_LAST_RUN_FIELDS = tuple(field for _, *fields in _WASTES.values() for field in fields)
SUMMED_FIELDS = (*HELD, *USED_CPU, "CommittedCoreHr", "CpuEffHeldHr", "CpuBadput", *_LAST_RUN_FIELDS, "Starts", "Holds")
COUNTS = ("jobs", "short_jobs", "Starts", "Holds")  # these belong to the job's end, and are never shared out
AMOUNT_NAMES = (*SUMMED_FIELDS, *_WASTES, "jobs", "short_jobs")
FIELDS_READ = (*SUMMED_FIELDS, "Outcome", "LastRunWallClockHr")


def has_exited(job: Json) -> bool:
    return job.get("Outcome") in _EXITED


def amounts_of(job: Json) -> dict[str, float]:
    amounts = {field: job.get(field, 0) for field in SUMMED_FIELDS}
    amounts |= {waste: max(amounts[held] - amounts[used], 0) for waste, (_, held, used) in _WASTES.items()}
    is_short = has_exited(job) and job.get("LastRunWallClockHr", 1) < SHORT_SECONDS / HOUR
    return amounts | {"jobs": 1, "short_jobs": int(is_short)}


def _sums(*fields: str) -> Json:
    return {field: {"sum": {"field": field}} for field in fields}


def amount_aggregations() -> Json:
    """The aggregations that give `amounts_in` the sum of `amounts_of` over a bucket's jobs."""
    wastes = {
        waste: {"filter": {"range": {efficiency: {"lt": 100}}}, "aggs": _sums(*fields)}
        for waste, (efficiency, *fields) in _WASTES.items()
    }
    is_short = all_of(terms("Outcome", _EXITED), {"range": {"LastRunWallClockHr": {"lt": SHORT_SECONDS / HOUR}}})
    return _sums(*SUMMED_FIELDS) | wastes | {"short_jobs": {"filter": is_short}}


def amounts_in(bucket: Json) -> dict[str, float]:
    amounts = {field: bucket[field]["value"] for field in SUMMED_FIELDS}
    for waste, (_, held, used) in _WASTES.items():
        amounts[waste] = bucket[waste][held]["value"] - bucket[waste][used]["value"]
    return amounts | {"jobs": bucket["doc_count"], "short_jobs": bucket["short_jobs"]["doc_count"]}


@dataclass(slots=True)
class Figures:
    """One row's figures. A share or efficiency is 1 for 100%, and None where nothing was measured."""

    jobs: int
    core_hours: float
    cpu_hours: float
    gpu_hours: float
    memory_gib_hours: float
    good_core_hours: float
    good_share: float | None
    cpu_efficiency: float | None
    gpu_efficiency: float | None
    memory_efficiency: float | None
    wasted_core_hours: float
    wasted_gpu_hours: float
    wasted_memory_gib_hours: float
    starts_per_job: float | None
    holds_per_job: float | None
    short_job_share: float | None

    @classmethod
    def of(cls, amounts: Amounts) -> Self:
        def hours(name: str) -> float:
            return round(amounts[name], 6) or 0.0

        def ratio(top: str, bottom: str) -> float | None:
            return round(amounts[top] / amounts[bottom], 6) if amounts[bottom] > 0 else None

        return cls(
            jobs=round(amounts["jobs"]),
            core_hours=hours("CoreHr"),
            cpu_hours=hours("CumulativeCpuTimeHr"),
            gpu_hours=hours("GpuHr"),
            memory_gib_hours=hours("MemoryGiBHr"),
            good_core_hours=hours("CommittedCoreHr"),
            good_share=ratio("CommittedCoreHr", "CoreHr"),
            cpu_efficiency=ratio("CpuEffUsedHr", "CpuEffHeldHr"),
            gpu_efficiency=ratio("GpuEffUsedHr", "GpuEffHeldHr"),
            memory_efficiency=ratio("MemoryEffUsedGiBHr", "MemoryEffHeldGiBHr"),
            wasted_core_hours=hours("CpuBadput"),
            wasted_gpu_hours=hours("wasted_gpus"),
            wasted_memory_gib_hours=hours("wasted_memory"),
            starts_per_job=ratio("Starts", "jobs"),
            holds_per_job=ratio("Holds", "jobs"),
            short_job_share=ratio("short_jobs", "jobs"),
        )
