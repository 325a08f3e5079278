"""Works out how long a job or an attempt ran, from HTCondor's counters or, where they fall short, from its dates."""

import math
from typing import NamedTuple

from archiver.condor.codes import IN_A_SLOT, JobStatus
from archiver.core.times import DAY
from archiver.records.dates import submit_time
from archiver.records.fields import Values
from archiver.records.jobs.outcome import Ending

CLOCK_SLACK = 60  # seconds by which the schedd's and the shadow's timing of one run may differ


class RunTimes(NamedTuple):
    """The times of a job's runs, in seconds. None is unknown."""

    wall: float | None = None
    last_run: float | None = None
    committed: float | None = None


def start_of_first_run(job: Values) -> int | None:
    return job.get("JobStartDate") or job.get("JobCurrentStartDate")


def start_of_last_run(job: Values) -> int | None:
    return job.get("JobCurrentStartDate") or job.get("JobStartDate")


def number_of_starts(job: Values) -> int | None:
    """Return how often the job was started in a slot. HTCondor also counts a shadow that reconnects to the job."""
    shadows: int | None = job.get("NumShadowStarts")
    if not shadows:
        return job.get("NumJobStarts")
    first_start, last_start = job.get("JobStartDate"), job.get("JobCurrentStartDate")
    are_dated = first_start and last_start
    if are_dated and first_start == last_start:
        return 1
    # A reconnect after a network fault needs no new shadow, so the difference can be too small.
    reconnects: int = job.get("NumJobReconnects", 0)
    return min(shadows, max(shadows - reconnects, 2 if are_dated else 1))


def attempt_times(job: Values, values: Values, ending: Ending, end: int, *, is_last_run: bool) -> RunTimes:
    """Return the times of one run. A run that was cut short or retried commits only what it had checkpointed.

    The counters in an attempt cover earlier runs, so only dates are used.
    """
    start = job.get("JobCurrentStartDate") or job.get("ShadowBday")
    if not start or end < start:
        return RunTimes()
    wall, checkpoint = end - start, values.get("joblastcheckpointtime")
    if ending is Ending.EXITED and is_last_run:
        return RunTimes(wall, wall, wall)
    if type(checkpoint) is int and checkpoint > start:
        return RunTimes(wall, wall, min(checkpoint - start, wall))
    return RunTimes(wall, wall, 0)


def job_times(job: Values, ending: Ending, end: int) -> RunTimes:
    """Return the times of all of a job's runs. Neither the last run nor the committed time exceeds the wall time."""
    counters = _counters(job, end)
    wall, last_run, committed = counters
    by_dates = _last_run_by_dates(job, ending, end)
    if not wall:
        wall = _wall_without_counter(job, counters, by_dates, end) or wall
    if wall is None:
        never_ran = ending is Ending.REMOVED and not start_of_last_run(job) and not job.get("NumJobStarts")
        return RunTimes(0, None, 0) if never_ran else RunTimes()
    if by_dates is not None and _was_reconnected(job, by_dates, last_run or wall, committed):
        # The shadow's clock starts again at a reconnect, and a schedd that crashed has lost the time before it.
        last_run, wall = by_dates, max(wall, by_dates + _earlier_runs(job, counters))
    elif wall and (not last_run or last_run > wall + CLOCK_SLACK):
        last_run = _last_run_without_counter(job, wall, by_dates)
    if last_run is not None:
        last_run = min(last_run, wall)
    if not committed or committed > wall + CLOCK_SLACK:
        # Only a shadow commits time, so a grid or local job has none.
        kept = wall if last_run is None else last_run
        committed = kept if ending is Ending.EXITED else 0
    if ending is Ending.EXITED and last_run and 0 < last_run - committed <= 1:
        committed = last_run  # the two counters are read a moment apart, in whole seconds
    return RunTimes(wall, last_run, min(committed, wall))


def of_removed_worker(job: Values, times: RunTimes, *, is_attempt: bool) -> RunTimes:
    """Commit the run that the removal ended. A worker has already sent its results to its manager."""
    if times.last_run and (is_attempt or job.get("LastJobStatus") in IN_A_SLOT):
        return times._replace(committed=max(times.committed or 0, times.last_run))
    return times


def unsuspended(job: Values, values: Values, times: RunTimes, *, is_attempt: bool) -> RunTimes:
    """Return the times without the seconds for which the job was suspended, and so could use no CPU."""
    wall, last_run, _ = times
    in_all, since = job.get("CumulativeSuspensionTime", 0), job.get("LastSuspensionTime")
    if not (wall and (in_all or since)):
        return times
    in_committed = job.get("CommittedSuspensionTime", 0)
    if (number_of_starts(job) or 1) == 1:
        in_last = in_all
    elif is_attempt:  # each shadow counts this from 0
        counter = values.get("uncommittedsuspensiontime", 0)
        in_last = counter if type(counter) in (int, float) else 0
    else:
        in_last = in_committed
    start = start_of_last_run(job) or 0
    # No counter has a suspension that lasted until the run's end.
    unfinished = max(start + (last_run or 0) - since, 0) if since and since >= start else 0
    if is_attempt:
        in_all = in_committed = in_last

    def less(seconds: float | None, suspended: float) -> float | None:
        return seconds and max(seconds - max(suspended, 0), 0)

    return RunTimes(*map(less, times, (in_all + unfinished, in_last + unfinished, in_committed)))


def _counters(job: Values, end: int) -> RunTimes:
    """Return HTCondor's own counters, leaving out a counter that is far longer than the job was in the queue."""
    counters = (job.get("RemoteWallClockTime"), job.get("LastRemoteWallClockTime"), job.get("CommittedTime"))
    submitted = job.get("QDate") or submit_time(job.get("GlobalJobId", ""))
    first = min(submitted, job.get("JobStartDate", end))  # a submit file can set QDate
    in_queue = max(end, job.get("EnteredCurrentStatus", 0)) - first
    if in_queue <= 0:
        return RunTimes(*counters)
    longest = 2 * in_queue + DAY
    return RunTimes(*[None if seconds and seconds > longest else seconds for seconds in counters])


def _earlier_runs(job: Values, counters: RunTimes) -> float:
    """Return the time of the runs before the last, which must fit between the first start and the last."""
    first_start, last_start = job.get("JobStartDate"), job.get("JobCurrentStartDate")
    if not (first_start and last_start and counters.wall) or counters.last_run is None:
        return 0
    return float(max(min(counters.wall - counters.last_run, last_start - first_start), 0))


def _last_run_by_dates(job: Values, ending: Ending, end: int) -> int | None:
    """Return the seconds from the last start to the end, for a job that ran until its end."""
    if ending is Ending.EXITED:
        if job.get("JobStatus") == JobStatus.REMOVED:  # the job left the queue some time after completing
            end = min(job.get("CompletionDate", 0), end)
    elif ending is not Ending.REMOVED or job.get("LastJobStatus") not in IN_A_SLOT:
        return None
    start = start_of_last_run(job)
    return end - start if start and job.get("QDate", 0) - CLOCK_SLACK <= start <= end else None


def _wall_without_counter(job: Values, counters: RunTimes, by_dates: int | None, end: int) -> float:
    """Return the least that the job must have run: the longest of its other times that fits between its dates."""
    first_start = start_of_first_run(job)
    longest = end - first_start + CLOCK_SLACK if first_start and first_start <= end else math.inf
    others = (by_dates, counters.last_run, counters.committed)
    return max((seconds for seconds in others if seconds and seconds <= longest), default=0)


def _was_reconnected(job: Values, by_dates: int, counted: float, committed: float | None) -> bool:
    if job.get("NumJobReconnects"):
        return True
    # HTCondor does not count every reconnect. Two shadows for one start show a reconnect, and so does committed
    # time that agrees with the dates and not with the shadow's clock.
    if job.get("NumShadowStarts", 0) > 1 and job.get("JobStartDate", 0) == job.get("JobCurrentStartDate"):
        return True
    return by_dates > counted + CLOCK_SLACK and abs((committed or 0) - by_dates) <= CLOCK_SLACK


def _last_run_without_counter(job: Values, wall: float, by_dates: int | None) -> float | None:
    first_start, start = job.get("JobStartDate"), start_of_last_run(job)
    starts = job.get("NumJobStarts")
    if starts == 1 or (start and first_start == start):
        return wall
    if by_dates is not None and (by_dates or (starts or 0) > 1):
        return by_dates
    return None if starts or first_start else wall
