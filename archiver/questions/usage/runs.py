"""Divides a job's amounts among its runs. The job's record says how much; its attempts say when and where."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archiver.core.times import HOUR
from archiver.questions.usage.amounts import COUNTS, HELD, USED_CPU, Amounts, amounts_of, has_exited
from archiver.store.query import Json

FIELDS_READ = (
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
