"""When each step of a task waited and ran, and for how long in all. The totals are those of `trace`."""

from dataclasses import dataclass, field, replace
from itertools import islice

from archiver.core.times import HOUR, epoch_seconds, iso_time
from archiver.questions.filters import Filter
from archiver.questions.grouping import Group, group_by, plan_totals
from archiver.questions.measures import FAILED_JOBS, Is, Metric, measure, total
from archiver.questions.task.life import FIRST_SEEN, FIRST_SUBMITTED, LAST_SEEN
from archiver.questions.task.queued import MANAGERS
from archiver.questions.totals import counted_in
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, between, exists, term, terms

MAX_STEPS, STEPS_WITH_WAITS = 1000, 20
_SLICES = 200  # of the time line. Waits that begin in one slice are joined
_FIRST_START = measure("Start", "min", "JobStartDate", 1e-3)
_TO_LAST_START = total("Until the last start", "QueueHrs", factor=HOUR)
_ALL_RUNS = total("All runs", "WallClockHr", factor=HOUR)
_LAST_RUNS = total("Last runs", "LastRunWallClockHr", factor=HOUR)
_LAST_START = measure("Latest first start", "max", "JobStartDate", 1e-3)  # a later start follows a run
_OLDEST_IDLE = measure("Oldest idle job", "min", "OldestQDate", 1e-3)
_SOME_RUN = Is("Running"), Is("Running", (0,), negated=True)
_FIRST_RUNNING, _LAST_RUNNING = replace(FIRST_SEEN, where=_SOME_RUN), replace(LAST_SEEN, where=_SOME_RUN)


@dataclass
class Step:
    """The counts and totals are of finished jobs. The times also cover the jobs that snapshots have seen."""

    step: str
    jobs: int
    failed: int
    wait_seconds: int
    run_seconds: int
    submitted: str
    first_started: str | None
    last_ran: str | None
    last_seen: str
    waits: list[tuple[str, str]] = field(default_factory=list)  # from when to when some job waited


def task_steps(archive: Archive, job_filter: Filter) -> list[Step]:
    """Return up to `MAX_STEPS` steps, in the order in which they began."""
    query = all_of(job_filter.query(archive.config), exists("SubTask"), between(0, None), but=[MANAGERS])
    of_jobs = [
        FIRST_SUBMITTED,
        _FIRST_START,
        LAST_SEEN,
        FAILED_JOBS,
        _TO_LAST_START,
        _ALL_RUNS,
        _LAST_RUNS,
    ]
    of_rows = [FIRST_SEEN, LAST_SEEN, _FIRST_RUNNING, _LAST_RUNNING]
    finished, queued = (
        {group.key[0]: group for group in islice(groups, MAX_STEPS)}
        for groups in (
            group_by(archive, "jobs", counted_in(archive, query), ["SubTask"], of_jobs),
            group_by(archive, "queue", all_of(query, term("Level", "group")), ["SubTask"], of_rows),
        )
    )
    steps = [_step(name, finished.get(name), queued.get(name)) for name in sorted(finished | queued)[:MAX_STEPS]]
    steps.sort(key=lambda step: step.submitted)
    if steps:
        _add_waits(archive, query, steps[:STEPS_WITH_WAITS])
    return steps


def _add_waits(archive: Archive, query: Json, steps: list[Step]) -> None:
    """Find when jobs waited. A retry that is submitted hours later does not make its step wait for hours."""
    seconds = epoch_seconds(max(step.last_seen for step in steps)) - epoch_seconds(steps[0].submitted)
    names, size = [(step.step,) for step in steps], seconds // _SLICES + 1
    # The other steps would get slices too, and may last far longer.
    query = all_of(query, terms("SubTask", [step.step for step in steps]))
    sources = (
        ("jobs", counted_in(archive, query), (FIRST_SUBMITTED, _LAST_START)),
        ("queue", all_of(query, term("Level", "request")), (_OLDEST_IDLE, LAST_SEEN)),
    )
    answers = archive.run(
        [plan_totals(kind, which, ends, ["SubTask"], names, size, ends[0].of.field) for kind, which, ends in sources]
    )
    for position, step in enumerate(steps):
        waits = [
            (iso_time(round(start)), iso_time(round(end)))
            for groups, (_, _, (first, last)) in zip(answers, sources, strict=True)
            for part in (groups[position].steps.values() if groups else ())
            if (start := part.value(first)) and (end := part.value(last)) and start <= end
        ]
        for since, until in sorted(waits):
            if step.waits and since <= step.waits[-1][1]:
                step.waits[-1] = step.waits[-1][0], max(until, step.waits[-1][1])
            else:
                step.waits.append((since, until))


def _step(name: str, jobs: Group | None, rows: Group | None) -> Step:
    def sum_of(metric: Metric) -> int:
        return round(jobs.total(metric)) if jobs else 0

    def times(of_jobs: Metric, of_rows: Metric) -> list[str]:
        values = jobs and jobs.value(of_jobs), rows and rows.value(of_rows)
        return [iso_time(round(value)) for value in values if value]

    seen, starts = times(LAST_SEEN, LAST_SEEN), times(_FIRST_START, _FIRST_RUNNING)
    earlier_runs = sum_of(_ALL_RUNS) - sum_of(_LAST_RUNS)  # these lie before the last start, and are no waiting
    return Step(
        name,
        jobs.count if jobs else 0,
        sum_of(FAILED_JOBS),
        max(sum_of(_TO_LAST_START) - earlier_runs, 0),
        sum_of(_ALL_RUNS),
        submitted=min(times(FIRST_SUBMITTED, FIRST_SEEN) + seen),
        first_started=min(starts, default=None),
        last_ran=max(times(LAST_SEEN, _LAST_RUNNING)) if starts else None,
        last_seen=max(seen),
    )
