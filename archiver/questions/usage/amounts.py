"""The amounts that accounting adds up, from a document or from the server's sums, and the figures made of them."""

from collections.abc import Mapping
from itertools import chain

from archiver.core.times import HOUR
from archiver.questions import measures
from archiver.questions.grouping import Group
from archiver.questions.measures import Aggregate, Below, Is, Metric, Unit, count, total
from archiver.store.query import Json

Amounts = Mapping[str, float]

SHORT_SECONDS = 60
_EXITED = ("Success", "Failure", "Signal")
# For each waste, the ratio of used to held and its field on one job. A job over its request wastes nothing.
_WASTES = {
    "wasted_gpus": (measures.GPU_EFFICIENCY, "GpuEff"),
    "wasted_memory": (measures.MEMORY_EFFICIENCY, "MemoryEff"),
}
_SHORT_JOBS = count("Short jobs", Is("Outcome", _EXITED), Below("LastRunWallClockHr", SHORT_SECONDS / HOUR))
# The figures of a row, by key. Each is made of amounts: sums of fields, or the few that `amounts_of` derives.
FIGURES = {
    figure.key: figure
    for figure in (
        *(measures.JOBS, measures.CORE_HOURS, measures.CPU_HOURS, measures.GPU_HOURS, measures.MEMORY_HOURS),
        *(measures.GOOD_CORE_HOURS, measures.GOOD_SHARE),
        *(measures.CPU_EFFICIENCY, measures.GPU_EFFICIENCY, measures.MEMORY_EFFICIENCY, measures.WASTED_CORE_HOURS),
        Metric("Wasted GPU hours", Aggregate("sum", "wasted_gpus"), given_unit=Unit.HOURS),
        Metric("Wasted memory (GiB hours)", Aggregate("sum", "wasted_memory"), given_unit=Unit.HOURS),
        *(measures.STARTS_PER_JOB, measures.HOLDS_PER_JOB),
        Metric("Short job share", Aggregate("avg", "short_jobs"), given_unit=Unit.SHARE),
    )
}
Figures = dict[str, float | None]  # by the keys of `FIGURES`; None where nothing was measured

HELD = ("CoreHr", "GpuHr", "MemoryGiBHr")
USED_CPU = ("CumulativeCpuTimeHr", "CpuEffUsedHr")
COUNTS = ("jobs", "short_jobs", "Starts", "Holds")  # these belong to the job's end, and are never shared out
AMOUNT_NAMES = tuple(dict.fromkeys(part.field or "jobs" for figure in FIGURES.values() for part in figure.parts))
SUMMED_FIELDS = tuple(name for name in AMOUNT_NAMES if name not in (*_WASTES, "jobs", "short_jobs"))
FIELDS_READ = (*SUMMED_FIELDS, "Outcome", "LastRunWallClockHr")


def has_exited(job: Json) -> bool:
    return job.get("Outcome") in _EXITED


def amounts_of(job: Json) -> dict[str, float]:
    amounts = {field: job.get(field, 0) for field in SUMMED_FIELDS}
    for waste, (efficiency, _) in _WASTES.items():
        used, held = efficiency.parts
        amounts[waste] = max(amounts[held.field] - amounts[used.field], 0)
    is_short = has_exited(job) and job.get("LastRunWallClockHr", 1) < SHORT_SECONDS / HOUR
    return amounts | {"jobs": 1, "short_jobs": int(is_short)}


_SUMS = {field: total(field, field) for field in SUMMED_FIELDS}
_WASTE_SUMS = {
    waste: [total(part.field, part.field, Below(field, 100)) for part in efficiency.parts]
    for waste, (efficiency, field) in _WASTES.items()
}
AMOUNT_MEASURES = (*_SUMS.values(), *chain(*_WASTE_SUMS.values()), _SHORT_JOBS)


def amounts_in(group: Group) -> dict[str, float]:
    """Return the sum of `amounts_of` over a group's jobs. The group needs the `AMOUNT_MEASURES`."""
    amounts = {field: group.total(field_sum) for field, field_sum in _SUMS.items()}
    amounts |= {waste: group.total(held) - group.total(used) for waste, (used, held) in _WASTE_SUMS.items()}
    return amounts | {"jobs": group.count, "short_jobs": group.total(_SHORT_JOBS)}


def figures_of(amounts: Amounts) -> Figures:
    def value_of(figure: Metric) -> float | None:
        if figure.of.operation == "count":
            return round(amounts["jobs"])
        divisor = amounts[figure.per.field] if figure.per else amounts["jobs"] if figure.of.operation == "avg" else 1
        return (round(amounts[figure.of.field] / divisor, 6) or 0.0) if divisor > 0 else None

    return {key: value_of(figure) for key, figure in FIGURES.items()}
