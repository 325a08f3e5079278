"""The amounts that accounting adds up, the figures made of them, and their division among a job's runs.

The job's record says how much was used. Its attempts say when and where.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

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


RUN_FIELDS = (
    *("GlobalJobId", "RecordTime", "JobStartDate", "JobCurrentStartDate"),
    *("WallClockHr", "CommittedWallClockHr", "CpuTimeHr"),
)


class Part(NamedTuple):
    """Amounts that are spread evenly over a stretch of time."""

    start: float
    end: float
    amounts: Amounts
    attempt: Json | None = None  # says where it ran, if the job's own record does not
    is_assumed: bool = False  # it stands for earlier runs that are not archived


def parts_of(job: Json, attempts: Sequence[Json]) -> Iterator[Part]:
    """The job's counts, its last run and its earlier runs. They add up to the job, and lie between its dates."""
    amounts, end = amounts_of(job), job.get("RecordTime", 0)
    yield Part(end, end, {name: amounts.pop(name) for name in COUNTS})
    wall = job.get("WallClockHr", 0) * HOUR
    last = min(job.get("LastRunWallClockHr", 0) * HOUR, wall)
    last_start = (last and job.get("JobCurrentStartDate")) or end - last
    first = min(job.get("JobStartDate") or last_start - (wall - last), end)

    def within(start: float, stop: float) -> tuple[float, float]:
        return min(max(start, first), end), min(max(stop, first), end)

    if wall - last < 1e-3:
        yield Part(*within(last_start, last_start + last), amounts)
        return
    earlier = _earlier_attempts(attempts, last_start)
    in_last = _in_last_run(job, amounts, last / wall, earlier)
    yield Part(*within(last_start, last_start + last), in_last)
    rest = {name: amounts[name] - in_last[name] for name in amounts}
    is_complete = bool(earlier) and len(earlier) >= job.get("Starts", 0) - bool(last)
    *of_attempts, unarchived = _divide(job, rest, 1 - last / wall, earlier, is_complete=is_complete)
    for attempt, share in zip(earlier, of_attempts, strict=True):
        yield Part(*within(_start(attempt), attempt["RecordTime"]), share, attempt)
    if any(unarchived.values()):
        yield Part(*within(first, last_start), unarchived, is_assumed=job.get("Starts", 0) > 1)


def _start(attempt: Json) -> int:
    return round(float(attempt["RecordTime"] - attempt["WallClockHr"] * HOUR))


def _earlier_attempts(attempts: Sequence[Json], last_start: float) -> list[Json]:
    """The runs before the last. One run can have several records: after a reconnect, or from a startd too."""
    runs: list[Json] = []
    timed = (each for each in attempts if each.get("WallClockHr") and "RecordTime" in each)
    for attempt in sorted(timed, key=lambda each: (_start(each), -each["WallClockHr"])):
        middle = (_start(attempt) + attempt["RecordTime"]) / 2
        if middle < last_start and not (runs and middle <= runs[-1]["RecordTime"]):
            runs.append(attempt)
    return runs


def _in_last_run(job: Json, amounts: Amounts, share_of_wall: float, earlier: Sequence[Json]) -> dict[str, float]:
    last = dict(amounts) | {name: amounts[name] * share_of_wall for name in HELD}
    for name in USED_CPU:
        last[name] = min(job.get("CpuTimeHr", amounts[name] * share_of_wall), amounts[name]) if share_of_wall else 0
    good = amounts["CommittedCoreHr"]
    if good and not has_exited(job):  # a removed job kept only what it had checkpointed, in whichever run
        good *= max(1 - sum(each.get("CommittedWallClockHr", 0) for each in earlier) / job["CommittedWallClockHr"], 0)
    last["CommittedCoreHr"] = min(good, last["CoreHr"])
    last["CpuEffHeldHr"] = min(amounts["CpuEffHeldHr"], last["CoreHr"])
    last["CpuBadput"] = min(max(last["CpuEffHeldHr"] - last["CpuEffUsedHr"], 0), amounts["CpuBadput"])
    return last


def _divide(
    job: Json, rest: Amounts, share_of_wall: float, attempts: Sequence[Json], *, is_complete: bool
) -> list[dict[str, float]]:
    """Divide the earlier runs' amounts among the attempts. The last item is for the runs that are not archived."""

    def weights(field: str, total: float) -> list[float]:
        known = [attempt.get(field, 0) for attempt in attempts]
        return [*known, 0 if is_complete else max(total - sum(known), 0)]

    cores = job.get("CoreHr", 0) / job["WallClockHr"] or 1
    wall = weights("WallClockHr", job["WallClockHr"] * share_of_wall)
    cpu = weights("CpuTimeHr", rest["CumulativeCpuTimeHr"])
    by_name = dict.fromkeys(USED_CPU, cpu) | {
        "CommittedCoreHr": weights("CommittedWallClockHr", rest["CommittedCoreHr"] / cores),
        "CpuBadput": [max(cores * hours - used, 0) for hours, used in zip(wall, cpu, strict=True)],
    }
    shares: list[dict[str, float]] = [{} for _ in wall]
    for name, amount in rest.items():
        if amount:
            chosen = by_name[name] if any(by_name.get(name, ())) else wall
            per_weight = amount / sum(chosen)
            for share, weight in zip(shares, chosen, strict=True):
                share[name] = weight * per_weight
    return shares
