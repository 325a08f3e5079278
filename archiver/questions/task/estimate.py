"""About when a task will end, from the run times of its recent jobs and the number that run."""

from dataclasses import dataclass
from enum import StrEnum

from archiver.core.times import HOUR
from archiver.questions.grouping import group_by
from archiver.questions.measures import measure, total
from archiver.questions.task.life import LAST_SEEN
from archiver.questions.task.queued import Queued
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, between, term
from archiver.store.searches import time_of_newest

MIN_SUCCESSES = 5
_RECENT_JOBS = 1000  # whose run times count
_RECENT_RUNS = 10  # the pace of late is that of so many run times
_OVERDUE_FACTOR, _OVERDUE_SLACK = 3, HOUR / 4  # of the usual run time, and for the archive to catch up
_MEAN_RUN = measure("Mean run", "avg", "LastRunWallClockHr", HOUR)
_RUN_SECONDS = total("Run", "LastRunWallClockHr", factor=HOUR)


class NoEstimate(StrEnum):
    QUEUE_UNKNOWN = "queue_unknown"
    NOTHING_RUNS = "nothing_runs"
    SIZE_UNKNOWN = "size_unknown"
    LATER_NODES = "later_nodes"
    TOO_FEW = "too_few"
    OVERDUE = "overdue"


@dataclass
class Estimate:
    least_seconds: int | None = None  # if more jobs ran of late than run now, at that pace
    most_seconds: int | None = None
    declined: NoEstimate | None = None


def estimate_end(archive: Archive, queued: Queued, finished: Json, now: int) -> Estimate:
    """Suppose that as many jobs keep running as now. The waiting jobs then start one by one, and the last must run.

    Held jobs are left out, since they wait for a person.
    """
    if not (running := queued.total("running")):
        return Estimate(declined=NoEstimate.NOTHING_RUNS)
    if queued.has_unknown_size:
        return Estimate(declined=NoEstimate.SIZE_UNKNOWN)
    if queued.nodes and queued.nodes.unready:
        return Estimate(declined=NoEstimate.LATER_NODES)
    successes = all_of(finished, term("Outcome", "Success"))
    recent = all_of(successes, between(time_of_newest(archive, "jobs", successes, _RECENT_JOBS), None))
    timed = {
        group.key[0]: group
        for group in group_by(archive, "jobs", recent, ["SubTask"], [_MEAN_RUN, LAST_SEEN])
        if group.count >= MIN_SUCCESSES and group.value(_MEAN_RUN) is not None
    }
    steps = {step: jobs for step, jobs in queued.by_step.items() if jobs.total() > jobs["held"]}
    if steps.keys() - timed.keys():
        return Estimate(declined=NoEstimate.TOO_FEW)
    longest = max(timed[step].total(_MEAN_RUN) for step in steps)
    if now - max(timed[step].total(LAST_SEEN) for step in steps) > _OVERDUE_FACTOR * longest + _OVERDUE_SLACK:
        return Estimate(declined=NoEstimate.OVERDUE)
    work = sum((jobs["idle"] + jobs["to come"]) * timed[step].total(_MEAN_RUN) for step, jobs in steps.items())
    work += longest * (queued.nodes.ready if queued.nodes else 0)
    window = round(max(_RECENT_RUNS * longest, HOUR))
    lately = group_by(archive, "jobs", all_of(finished, between(now - window, None)), [], [_RUN_SECONDS])
    usually_running = max(sum(group.total(_RUN_SECONDS) for group in lately) / window, running)
    # If nothing waits, the running jobs may be about to end.
    return Estimate(round(work / usually_running + longest) if work else 0, round(work / running + longest))
