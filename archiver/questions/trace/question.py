"""The question `trace`: a workflow's run, its waits and executions as spans on lanes, and each step's time."""

import heapq
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from archiver.core.times import iso_time
from archiver.questions.figures import Spread, seconds_of, spread
from archiver.questions.filters import Filter, decode_argument, matching, task_spellings
from archiver.questions.grouping import group_by
from archiver.questions.measures import check_fields
from archiver.questions.totals import LeftOut, counted_in, left_out_of
from archiver.records.jobs.run_times import start_of_first_run, start_of_last_run
from archiver.records.privacy import PrivacyRules
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, any_of, between, order, term, terms, times_of
from archiver.store.searches import documents

_CLUSTER = re.compile(r"(?:(?P<schedd>[^#]+)#)?(?P<cluster>[0-9]{1,18})(?:\.0(?:#[0-9]+)?)?")
_BATCH_OF_A_DAG = re.compile(r"([0-9]{1,18})\.0")
TRACKS = ("running", "waiting", "waiting again", "managing", "not counted")
_DETAILS = {
    "job": "GlobalJobId",
    "node": "WorkflowNode",
    "run": "WorkflowRun",
    "attempt": "Attempt",
    "site": "Site",
    "host": "Host",
    "outcome": "Outcome",
    "cause": "Cause",
    "cpus": "RequestedCpus",
    "memory_mb": "MemoryMB",
}
_FIELDS = [
    *_DETAILS.values(),
    *("SubTask", "Task", "WorkflowRole", "JobFailed", "QDate", "JobStartDate", "JobCurrentStartDate", "RecordTime"),
    *("JobCurrentStartExecutingDate", "JobCurrentStartTransferOutputDate", "LastRunWallClockHr", "NumShadowStarts"),
]
check_fields("trace", _FIELDS, ["attempts"])


@dataclass(frozen=True)
class WorkflowRun:
    id: str
    name: str
    system: str | None  # None for a task whose jobs belong to no workflow


def _find_runs(archive: Archive, typed: str, scope: Json) -> list[WorkflowRun]:
    """Find the runs that the text may mean: as a run's id, else as a DAGMan job's id, else as a name."""
    text, privacy = decode_argument(typed), PrivacyRules(archive.config.privacy)
    if keys := _job_groups(archive, all_of(scope, terms("WorkflowRun", task_spellings(text, privacy)))):
        return _distinct(_run(group) for group in keys)
    dagman_id = _CLUSTER.fullmatch(text)
    if dagman_id and (keys := _job_groups(archive, all_of(scope, _under_dagman(dagman_id)))):
        # A nested DAG's own job belongs to the parent's run, but the nested DAG was asked for.
        return _distinct(_run(group, f"{group['ScheddName']}#{int(dagman_id['cluster'])}") for group in keys)
    keys = _job_groups(archive, all_of(scope, matching("task", [text], privacy)))
    parents = _parents(keys)
    return _distinct(_run(group, _top(group["WorkflowRun"], parents)) for group in keys)


def _under_dagman(dagman_id: re.Match[str]) -> Json:
    cluster = int(dagman_id["cluster"])
    own_job = all_of(term("ClusterId", cluster), term("WorkflowRole", "manager"))
    schedd = [term("ScheddName", dagman_id["schedd"])] if dagman_id["schedd"] else []
    return all_of(any_of(own_job, term("DAGManJobId", cluster)), *schedd)


def _job_groups(archive: Archive, query: Json) -> list[Json]:
    """Return the distinct combinations of the fields that tell runs apart."""
    fields = ["WorkflowRun", "Task", "WorkflowSystem", "WorkflowSubRun", "ScheddName", "JobBatchId"]
    keys = (dict(zip(fields, group.key, strict=True)) for group in group_by(archive, "jobs", query, fields))
    return [key for key in keys if key["WorkflowRun"] or key["Task"]]


def _run(group: Json, dag: str | None = None) -> WorkflowRun:
    """Return the run of a group of jobs. Plain DAGMan's id is `dag`; other systems give nested DAGs one id."""
    if not group["WorkflowRun"]:
        return WorkflowRun(group["Task"], group["Task"], None)
    identity = dag if dag and group["WorkflowSystem"] == "DAGMan" else group["WorkflowRun"]
    return WorkflowRun(identity, group["Task"] or identity, group["WorkflowSystem"])


def _distinct(runs: Iterable[WorkflowRun]) -> list[WorkflowRun]:
    return list({run.id: run for run in runs}.values())


def _parents(keys: list[Json]) -> dict[str, str]:
    """Map each nested DAG to its parent, by the finished DAGMan job or else by the nodes' batch id."""
    batches = ((group, _BATCH_OF_A_DAG.fullmatch(group["JobBatchId"] or "")) for group in keys)
    guessed = {group["WorkflowRun"]: f"{group['ScheddName']}#{top[1]}" for group, top in batches if top}
    return guessed | {group["WorkflowSubRun"]: group["WorkflowRun"] for group in keys if group["WorkflowSubRun"]}


def _top(run: str, parents: dict[str, str]) -> str:
    seen = {run}
    while (parent := parents.get(run, run)) not in seen:
        seen.add(parent)
        run = parent
    return run


def _jobs_of(archive: Archive, run: WorkflowRun, scope: Json) -> Json:
    """Return the query for a run's jobs, at any depth of nesting."""
    if run.system is None:
        return all_of(scope, term("Task", run.id))
    if run.system != "DAGMan":
        return all_of(scope, term("WorkflowRun", run.id))
    since_start = between(times_of(scope).since, None)  # a DAGMan job ends after its nodes, so perhaps after the range
    known, added = {run.id}, [run.id]
    while added:
        managers = all_of(terms("WorkflowRun", added), term("WorkflowRole", "manager"), since_start)
        manager_jobs = documents(archive, "jobs", managers, _source=["WorkflowSubRun"])
        added = list({manager.get("WorkflowSubRun", run.id) for manager in manager_jobs} - known)
        known.update(added)
    # A nested DAG that is still running has no document yet, but its nodes inherit the top DAG's batch id.
    schedd, _, cluster = run.id.rpartition("#")
    inherited = all_of(term("ScheddName", schedd), term("JobBatchId", f"{cluster}.0"))
    return all_of(scope, any_of(terms("WorkflowRun", sorted(known)), inherited))


class TraceSpan(NamedTuple):
    track: str
    lane: int
    name: str
    category: str  # wait, run or transfer
    start: int
    end: int
    details: Json


@dataclass
class StepSummary:
    step: str
    jobs: int
    failed: int
    executions: int
    run_seconds: Spread | None
    wait_seconds: Spread | None


@dataclass
class RunSummary:
    jobs: int
    started: str | None
    ended: str | None
    elapsed_seconds: int | None
    most_running: int
    jobs_without_times: int
    executions_not_archived: int
    steps: list[StepSummary]


@dataclass
class TraceAnswer:
    run: WorkflowRun | None
    file: str | None
    summary: RunSummary | None
    choices: list[WorkflowRun]  # when the name means several runs
    left_out: list[LeftOut] = field(default_factory=list)


def trace_run(
    archive: Archive, name: str, job_filter: Filter, write: Callable[[WorkflowRun, Iterator[TraceSpan]], str]
) -> TraceAnswer:
    """Find the run, and stream its spans to `write`, which returns the name of the file that it made."""
    scope = job_filter.query(archive.config)
    runs = _find_runs(archive, name, scope)
    if len(runs) != 1:
        return TraceAnswer(None, None, None, runs)
    timeline, query = Timeline(), _jobs_of(archive, runs[0], scope)
    file = write(runs[0], timeline.read(archive, query))
    return TraceAnswer(runs[0], file, timeline.summary(), [], left_out_of(archive, query))


class Lanes:
    """Gives each span the lowest lane that is free. With spans in order of start, lanes are as few as can be."""

    def __init__(self) -> None:
        self.count = 0
        self._busy: list[tuple[int, int]] = []  # end and lane
        self._free: list[tuple[int, int]] = []  # lane and end

    def take(self, start: int, end: int) -> int:
        while self._busy and self._busy[0][0] <= start:
            ended, lane = heapq.heappop(self._busy)
            heapq.heappush(self._free, (lane, ended))
        if self._free and self._free[0][1] <= start:
            lane = heapq.heappop(self._free)[0]
        else:
            self.count += 1
            lane = self.count
        heapq.heappush(self._busy, (end, lane))
        return lane


@dataclass
class _StepTimes:
    counts: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, "array[int]"] = field(default_factory=lambda: {"wait": array("q"), "run": array("q")})


class Timeline:
    """Turns jobs into spans, and counts the spans. The summary is complete once all spans are read."""

    def __init__(self) -> None:
        self._lanes = {track: Lanes() for track in TRACKS}
        self._steps: defaultdict[str, _StepTimes] = defaultdict(_StepTimes)
        self._untimed = self._unrecorded = 0
        self._first: int | None = None
        self._last = 0

    def read(self, archive: Archive, query: Json) -> Iterator[TraceSpan]:
        def by(kind: str, time: str, which: Json) -> Iterator[Json]:
            return documents(archive, kind, which, sort=[order(time)], _source=_FIELDS)

        jobs, start = counted_in(archive, query), "JobCurrentStartDate"
        yield from self.waits(by("jobs", "QDate", jobs))
        yield from self.executions(by("jobs", start, jobs), by("attempts", start, jobs))
        yield from self.uncounted(by("jobs", start, all_of(query, but=[jobs])))

    def uncounted(self, jobs: Iterable[Json]) -> Iterator[TraceSpan]:
        """Yield the last run of each job that totals leave out. The jobs must be in order of start."""
        for job in jobs:
            if start := start_of_last_run(job):
                track = "managing" if job.get("WorkflowRole") == "manager" else "not counted"
                yield self._span(track, job, start, _end_of_run(job, start))

    def waits(self, jobs: Iterable[Json]) -> Iterator[TraceSpan]:
        """Yield each job's wait for its first start. The jobs must be in order of submission."""
        for job in jobs:
            if job.get("WorkflowRole") == "manager":
                continue
            self._steps[_step_of(job)].counts.update(jobs=1, failed=job.get("JobFailed", 0))
            started = start_of_first_run(job)
            until = started or (job.get("RecordTime") if job.get("Outcome") == "Removed" else None)
            if "QDate" in job and until:
                yield self._span("waiting", job, job["QDate"], until)
            elif not started:
                self._untimed += 1

    def executions(self, jobs: Iterable[Json], attempts: Iterable[Json]) -> Iterator[TraceSpan]:
        """Yield each run once, and the waits between runs. Jobs and attempts must be in order of start.

        A job's last execution is in its own document, and may be among the attempts too.
        """
        requeued: list[tuple[int, int, Json]] = []
        interrupted: dict[str, int] = {}  # when each job's latest known run ended, while another may follow
        runs_seen: Counter[str] = Counter()
        current_start, seen = 0, set[str]()
        tagged = (((job, True) for job in jobs), ((attempt, False) for attempt in attempts))
        for job, is_last in heapq.merge(*tagged, key=lambda item: item[0].get("JobCurrentStartDate", 2**62)):
            start, job_id = start_of_last_run(job), job.get("GlobalJobId", "")
            if not start:
                continue
            if start != current_start:
                current_start, seen = start, set()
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

    def _span(self, track: str, job: Json, start: int, end: int) -> TraceSpan:
        end, step = max(start, end), _step_of(job)
        category = "wait" if track in ("waiting", "waiting again") else "run"
        if track not in ("managing", "not counted"):
            self._steps[step].seconds[category].append(end - start)
        self._first, self._last = min(start, self._first or start), max(end, self._last)
        details = {name: job[source] for name, source in _DETAILS.items() if source in job}
        return TraceSpan(track, self._lanes[track].take(start, end), step, category, start, end, details)

    def summary(self) -> RunSummary:
        steps = []
        for name, step in self._steps.items():
            runs, waits, counts = step.seconds["run"], step.seconds["wait"], step.counts
            steps.append(StepSummary(name, counts["jobs"], counts["failed"], len(runs), spread(runs), spread(waits)))
        return RunSummary(
            jobs=sum(step.jobs for step in steps),
            started=iso_time(self._first) if self._first else None,
            ended=iso_time(self._last) if self._first else None,
            elapsed_seconds=self._last - self._first if self._first else None,
            most_running=self._lanes["running"].count,
            jobs_without_times=self._untimed,
            executions_not_archived=self._unrecorded,
            steps=sorted(steps, key=lambda step: -step.run_seconds.total if step.run_seconds else 0),
        )


def _step_of(job: Json) -> str:
    return str(job.get("SubTask") or job.get("Task") or "job")


def _end_of_run(job: Json, start: int) -> int:
    left: int = job.get("RecordTime", start)
    ran = seconds_of(job.get("LastRunWallClockHr"))
    # A job may stay in the queue after its last run: held, waiting again, or with its output spooled.
    return left if ran is None else min(left, start + round(ran))


def _transfers(run: TraceSpan, job: Json) -> Iterator[TraceSpan]:
    """Yield the file transfers within a run. Dates outside the run are left over from an earlier run."""
    executing, sending = job.get("JobCurrentStartExecutingDate", 0), job.get("JobCurrentStartTransferOutputDate", 0)
    inner = run._replace(category="transfer", details={})
    if run.start < executing <= run.end:
        yield inner._replace(name="input transfer", end=executing)
    if max(run.start, executing) <= sending < run.end:
        yield inner._replace(name="output transfer", start=sending)
