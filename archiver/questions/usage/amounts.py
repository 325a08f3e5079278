"""Finds a job's amounts, and divides them among the job's runs.

The job's record says for how long the job ran. Its attempts say when, where, and what each run held.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archiver.core.times import DAY, HOUR
from archiver.questions import measures
from archiver.questions.grouping import Group
from archiver.questions.measures import Below, Is, check_fields, count, measure, total
from archiver.questions.usage.figures import AMOUNT_NAMES, COUNTS, Amounts
from archiver.records.dates import submit_time
from archiver.records.jobs.runs import EXITED_OUTCOMES
from archiver.records.kinds import KINDS
from archiver.store.query import Json

SHORT_SECONDS = 60
_CLOCK_ERROR, _LONGEST_STAY = 30 * DAY, 730 * DAY
# Amounts are named after the measures' fields, which were checked against the schema.
_CORES, _GOOD_CORES = measures.CORE_HOURS.of.field, measures.GOOD_CORE_HOURS.of.field
_CPU, _WASTED_CORES = measures.CPU_HOURS.of.field, measures.WASTED_CORE_HOURS.of.field
_MEASURED_CPU, _MEASURED_CORES = measures.CPU_EFFICIENCY.fields
STARTS, _WAIT = measures.STARTS_PER_JOB.of.field, measures.MEAN_WAIT.of.field
_MEMORY = measures.MEMORY_HOURS.of.field
HELD_FIELDS = (_CORES, measures.GPU_HOURS.of.field, _MEMORY)
_USED_CPU = (_CPU, _MEASURED_CPU)
_OF_THE_END = (*COUNTS, _WAIT)  # these belong to no run
SUMMED_FIELDS = tuple(name for name in AMOUNT_NAMES if name in KINDS["jobs"].fields)
# How the server works out each amount for a group of jobs. `_amounts_of` does the same for one job.
AMOUNT_MEASURES = {field: total(field, field) for field in SUMMED_FIELDS} | {
    "Jobs": measures.JOBS,
    "ShortJobs": count("Short", Is("Outcome", EXITED_OUTCOMES), Below("LastRunWallClockHr", SHORT_SECONDS / HOUR)),
    "JobsWithWait": measure("With a wait", "count", _WAIT),
}


class _Timing(NamedTuple):
    """The fields of a job or attempt that say when it ran and how it ended. A missing field has its default."""

    document: Json
    RecordTime: int = 0
    JobStartDate: int = 0
    JobCurrentStartDate: int = 0
    WallClockHr: float = 0
    LastRunWallClockHr: float | None = None
    CommittedWallClockHr: float = 0
    CpuTimeHr: float | None = None
    Outcome: str = ""

    @classmethod
    def of(cls, document: Json) -> "_Timing":
        return cls(document, **{name: document[name] for name in TIMING_FIELDS if name in document})

    @property
    def attempt_start(self) -> int:
        return round(self.RecordTime - self.WallClockHr * HOUR)


TIMING_FIELDS = _Timing._fields[1:]
check_fields("usage", TIMING_FIELDS, ["jobs"])


def _amounts_of(job: _Timing) -> dict[str, float]:
    last_run = job.LastRunWallClockHr
    is_short = job.Outcome in EXITED_OUTCOMES and last_run is not None and last_run < SHORT_SECONDS / HOUR
    counts = {"Jobs": 1, "ShortJobs": int(is_short), "JobsWithWait": int(_WAIT in job.document)}
    return {field: job.document.get(field, 0) for field in SUMMED_FIELDS} | counts


def amounts_in(group: Group) -> Amounts:
    """Return the amounts of a group of jobs, which needs the `AMOUNT_MEASURES`."""
    return {name: group.total(amount) for name, amount in AMOUNT_MEASURES.items()}


class Part(NamedTuple):
    """Amounts that are spread evenly over a stretch of time."""

    start: float
    end: float
    amounts: Amounts
    attempt: Json | None = None  # says where the run was, if the job's own record does not
    is_assumed: bool = False  # the part stands for earlier runs that are not archived


def parts_of(document: Json, attempts: Sequence[Json]) -> Iterator[Part]:
    """Yield a job's counts, its last run and its earlier runs. The parts lie within the job's dates.

    They add up to the job's own amounts, unless an attempt shows that its run held more or less.
    Every part of an undated job is at the time 0.
    """
    job = _Timing.of(document)
    amounts, end = _amounts_of(job), job.RecordTime
    starts = amounts[STARTS]
    yield Part(end, end, {name: amounts.pop(name) for name in _OF_THE_END})
    wall = job.WallClockHr * HOUR
    last = min((job.LastRunWallClockHr or 0) * HOUR, wall)
    last_start = (last and job.JobCurrentStartDate) or end - last
    # A user can set `JobStartDate`, and the time in the id may be missing or false.
    submitted = submit_time(document.get("GlobalJobId", ""))
    earliest = submitted - _CLOCK_ERROR if 0 < submitted <= end else end - _LONGEST_STAY
    first = min(max(job.JobStartDate or last_start - (wall - last), earliest), end) if end else 0

    def within(start: float, stop: float) -> tuple[float, float]:
        return min(max(start, first), end), min(max(stop, first), end)

    earlier, latest = _runs_in(attempts, last_start)
    if wall - last < 1e-3:
        yield Part(*within(last_start, last_start + last), _as_held_by(latest, job, amounts))
        return
    in_last = _in_last_run(job, amounts, last / wall, earlier)
    yield Part(*within(last_start, last_start + last), _as_held_by(latest, job, in_last))
    rest = {name: amounts[name] - in_last[name] for name in amounts}
    is_complete = bool(earlier) and len(earlier) >= starts - bool(last)
    cores = amounts[_CORES] / job.WallClockHr or 1
    *of_attempts, unarchived = _divide(rest, cores, (wall - last) / HOUR, earlier, is_complete=is_complete)
    for attempt, share in zip(earlier, of_attempts, strict=True):
        yield Part(
            *within(attempt.attempt_start, attempt.RecordTime), _as_held_by(attempt, job, share), attempt.document
        )
    if any(unarchived.values()):
        yield Part(*within(first, last_start), unarchived, is_assumed=starts > 1)


def parts_so_far(document: Json, attempts: Sequence[Json]) -> Iterator[Part]:
    """Yield the runs of a job that is still in a queue. Only what the runs held is known before the job ends."""
    for part in parts_of(document, attempts):
        held = {name: part.amounts.get(name, 0) for name in HELD_FIELDS}
        yield part._replace(amounts=held | {measures.RUNNING_CORE_HOURS.of.field: held[_CORES]})


def core_hours_of(document: Json, attempts: Sequence[Json]) -> float:
    """Return the core hours that `usage` charges a job."""
    return round(sum(part.amounts.get(_CORES, 0) for part in parts_of(document, attempts)), 9)


def _runs_in(attempts: Sequence[Json], last_start: float) -> tuple[list[_Timing], _Timing | None]:
    """Return one attempt for each run before the last, and the last run's attempt if it is archived.

    A reconnect or a startd can add a second record of a run.
    """
    earlier: list[_Timing] = []
    timed = (attempt for attempt in map(_Timing.of, attempts) if attempt.WallClockHr and attempt.RecordTime)
    for attempt in sorted(timed, key=lambda attempt: (attempt.attempt_start, -attempt.WallClockHr)):
        middle = (attempt.attempt_start + attempt.RecordTime) / 2
        if middle >= last_start:
            return earlier, attempt
        if not (earlier and middle <= earlier[-1].RecordTime):
            earlier.append(attempt)
    return earlier, None


def _as_held_by(attempt: _Timing | None, job: _Timing, amounts: Amounts) -> Amounts:
    """Return a run's amounts for what its attempt held. The job's record has only the job's last requests."""
    # Every whole ad requests memory. A record of a few chosen attributes may lack its cores and GPUs too.
    if not (attempt and _MEMORY in attempt.document and (job_cores := job.document.get(_CORES))):
        return amounts
    hours, held = amounts.get(_CORES, 0) / job_cores * job.WallClockHr, dict(amounts)
    for name in HELD_FIELDS:
        held[name] = attempt.document.get(name, 0) / attempt.WallClockHr * hours
    if hours and not math.isclose(growth := held[_CORES] / amounts[_CORES], 1):
        held |= {name: amounts.get(name, 0) * growth for name in (_GOOD_CORES, _MEASURED_CORES)}
        held[_WASTED_CORES] = max(held[_MEASURED_CORES] - held.get(_MEASURED_CPU, 0), 0)
    return held


def _in_last_run(job: _Timing, amounts: Amounts, share_of_wall: float, earlier: Sequence[_Timing]) -> Amounts:
    last = dict(amounts) | {name: amounts[name] * share_of_wall for name in HELD_FIELDS}
    for name in _USED_CPU:
        used = amounts[name] * share_of_wall if job.CpuTimeHr is None else job.CpuTimeHr
        last[name] = min(used, amounts[name]) if share_of_wall else 0
    good = amounts[_GOOD_CORES]
    # A removed job kept only what it had checkpointed, in whichever run.
    if good and job.Outcome not in EXITED_OUTCOMES:
        good *= max(1 - sum(attempt.CommittedWallClockHr for attempt in earlier) / job.CommittedWallClockHr, 0)
    last[_GOOD_CORES] = min(good, last[_CORES])
    last[_MEASURED_CORES] = min(amounts[_MEASURED_CORES], last[_CORES])
    last[_WASTED_CORES] = min(max(last[_MEASURED_CORES] - last[_MEASURED_CPU], 0), amounts[_WASTED_CORES])
    return last


def _divide(
    rest: Amounts, cores: float, hours: float, attempts: Sequence[_Timing], *, is_complete: bool
) -> list[dict[str, float]]:
    """Divide the amounts of the earlier runs, which took `hours`. The last item is for the runs without an attempt."""

    def weights(of_attempts: list[float], whole: float) -> list[float]:
        return [*of_attempts, 0 if is_complete else max(whole - sum(of_attempts), 0)]

    wall = weights([attempt.WallClockHr for attempt in attempts], hours)
    cpu = weights([attempt.CpuTimeHr or 0 for attempt in attempts], rest[_CPU])
    by_name = dict.fromkeys(_USED_CPU, cpu) | {
        _GOOD_CORES: weights([attempt.CommittedWallClockHr for attempt in attempts], rest[_GOOD_CORES] / cores),
        _WASTED_CORES: [max(cores * run_hours - used, 0) for run_hours, used in zip(wall, cpu, strict=True)],
    }
    shares: list[dict[str, float]] = [{} for _ in wall]
    for name, amount in rest.items():
        if amount:
            chosen = by_name[name] if any(by_name.get(name, ())) else wall
            per_weight = amount / sum(chosen)
            for share, weight in zip(shares, chosen, strict=True):
                share[name] = weight * per_weight
    return shares
