"""A run's waits and executions as spans on lanes, and the time that each step took."""

import heapq
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from archiver.analysis.figures import seconds_of, spread
from archiver.analysis.selection import documents, order
from archiver.store.connection import Connection
from archiver.store.searches import Json
from archiver.text import iso_time

TRACKS = ("running", "waiting", "waiting again", "managing")
_DETAILS = {
    "job": "GlobalJobId",
    "node": "WorkflowNode",
    "run": "WorkflowRun",
    "attempt": "Attempt",
    "site": "Site",
    "host": "Host",
    "outcome": "Outcome",
    "cause": "Cause",
    "cpus": "RequestCpus",
    "memory_mb": "MemoryMB",
}
_FIELDS = [
    *_DETAILS.values(),
    *("SubTask", "Task", "WorkflowRole", "JobFailed", "QDate", "JobStartDate", "JobCurrentStartDate", "RecordTime"),
    *("JobCurrentStartExecutingDate", "JobCurrentStartTransferOutputDate", "LastRunWallClockHr", "NumShadowStarts"),
]


class Span(NamedTuple):
    track: str
    lane: int
    name: str
    category: str  # wait, run or transfer
    start: int
    end: int
    details: Json


class Lanes:
    """Gives each span the lowest lane that is free. With spans in order of start, lanes are as few as can be."""

    def __init__(self) -> None:
        self.count = 0
        self._busy: list[tuple[int, int]] = []  # end and lane
        self._free: list[tuple[int, int]] = []  # lane and end

    def take(self, start: int, end: int) -> int:
        while self._busy and self._busy[0][0] <= start:
            heapq.heappush(self._free, heapq.heappop(self._busy)[::-1])
        if self._free and self._free[0][1] <= start:
            lane = heapq.heappop(self._free)[0]
        else:
            lane = self.count = self.count + 1
        heapq.heappush(self._busy, (end, lane))
        return lane


@dataclass
class _Step:
    counts: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, "array[int]"] = field(default_factory=lambda: {"wait": array("q"), "run": array("q")})


class Timeline:
    """Read `spans` to its end, then ask for the `summary`."""

    def __init__(self) -> None:
        self._lanes = {track: Lanes() for track in TRACKS}
        self._steps: defaultdict[str, _Step] = defaultdict(_Step)
        self._untimed = self._unrecorded = 0
        self._first: int | None = None
        self._last = 0

    def read(self, connection: Connection, query: Json) -> Iterator[Span]:
        def by(kind: str, time: str) -> Iterator[Json]:
            return documents(connection, kind, query, sort=[order(time)], _source=_FIELDS)

        yield from self.waits(by("jobs", "QDate"))
        yield from self.executions(by("jobs", "JobCurrentStartDate"), by("attempts", "JobCurrentStartDate"))

    def waits(self, jobs: Iterable[Json]) -> Iterator[Span]:
        """The jobs in order of submission."""
        for job in jobs:
            if job.get("WorkflowRole") == "manager":
                continue
            self._steps[_step_of(job)].counts.update(jobs=1, failed=job.get("JobFailed", 0))
            started = job.get("JobStartDate") or job.get("JobCurrentStartDate")
            until = started or (job.get("RecordTime") if job.get("Outcome") == "Removed" else None)
            if "QDate" in job and until:
                yield self._span("waiting", job, job["QDate"], until)
            elif not started:
                self._untimed += 1

    def executions(self, jobs: Iterable[Json], attempts: Iterable[Json]) -> Iterator[Span]:
        """Both in order of start. A job's last run is in its own document, and may be among the attempts too."""
        requeued: list[tuple[int, int, Json]] = []
        interrupted: dict[str, int] = {}  # when each job's latest known run ended, while another may follow
        runs_seen: Counter[str] = Counter()
        second, seen = 0, set[str]()
        tagged = (((job, True) for job in jobs), ((attempt, False) for attempt in attempts))
        for job, is_last in heapq.merge(*tagged, key=lambda item: item[0].get("JobCurrentStartDate", 2**62)):
            start, job_id = job.get("JobCurrentStartDate") or job.get("JobStartDate"), job.get("GlobalJobId", "")
            if not start:
                continue
            if start != second:
                second, seen = start, set()
            if job_id in seen:
                continue
            seen.add(job_id)
            end = _end_of_run(job, start)
            if job_id in interrupted:
                requeued.append((interrupted.pop(job_id), start, job))
            if is_last:
                self._unrecorded += max(job.get("NumShadowStarts", 1) - 1 - runs_seen.pop(job_id, 0), 0)
            else:
                interrupted[job_id] = end
                runs_seen[job_id] += 1
            span = self._span("managing" if job.get("WorkflowRole") == "manager" else "running", job, start, end)
            yield span
            yield from _transfers(span, job)
        for start, end, job in sorted(requeued, key=lambda wait: wait[0]):
            yield self._span("waiting again", job, start, end)

    def _span(self, track: str, job: Json, start: int, end: int) -> Span:
        end, step = max(start, end), _step_of(job)
        category = "wait" if track.startswith("waiting") else "run"
        if track != "managing":
            self._steps[step].seconds[category].append(end - start)
        self._first, self._last = min(start, self._first or start), max(end, self._last)
        details = {name: job[source] for name, source in _DETAILS.items() if source in job}
        return Span(track, self._lanes[track].take(start, end), step, category, start, end, details)

    def summary(self) -> Json:
        steps: list[Json] = [
            {
                "step": name,
                "jobs": step.counts["jobs"],
                "failed": step.counts["failed"],
                "executions": len(step.seconds["run"]),
                "run_seconds": spread(step.seconds["run"]),
                "wait_seconds": spread(step.seconds["wait"]),
            }
            for name, step in self._steps.items()
        ]
        return {
            "jobs": sum(step["jobs"] for step in steps),
            "started": self._first and iso_time(self._first),
            "ended": self._first and iso_time(self._last),
            "elapsed_seconds": self._first and self._last - self._first,
            "most_running": self._lanes["running"].count,
            "jobs_without_times": self._untimed,
            "executions_not_archived": self._unrecorded,
            "steps": sorted(steps, key=lambda step: -(step["run_seconds"] or {"total": 0})["total"]),
        }


def _step_of(job: Json) -> str:
    return str(job.get("SubTask") or job.get("Task") or "job")


def _end_of_run(job: Json, start: int) -> int:
    left: int = job.get("RecordTime", start)
    ran = seconds_of(job, "LastRunWallClockHr")
    # A removed job may have been held, or have waited again, after its last run.
    return min(left, start + round(ran)) if ran is not None and job.get("Outcome") == "Removed" else left


def _transfers(run: Span, job: Json) -> Iterator[Span]:
    """Dates outside the run are left over from an earlier one."""
    executing, sending = job.get("JobCurrentStartExecutingDate", 0), job.get("JobCurrentStartTransferOutputDate", 0)
    inner = run._replace(category="transfer", details={})
    if run.start < executing <= run.end:
        yield inner._replace(name="input transfer", end=executing)
    if max(run.start, executing) <= sending < run.end:
        yield inner._replace(name="output transfer", start=sending)
