"""The question `advise`: what each step should request next time, learnt from its finished jobs.

In the lines for a submit file, only numbers go into commands; other people's text goes into comments.
"""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice

from archiver.questions import figures
from archiver.questions.advise import sizing
from archiver.questions.advise.limits import MAYBE_STOPPED, Stop, earlier_stop_of, stop_of, uses_of
from archiver.questions.advise.sizing import Recommendation, ResourceDemand, Verdict
from archiver.questions.figures import number
from archiver.questions.filters import Filter
from archiver.questions.totals import LeftOut, counted_in, left_out_of
from archiver.records.custom import all_custom
from archiver.records.error_classes import ErrorClassifier
from archiver.records.jobs.model import Job
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, NEWEST_FIRST, Json, all_of, any_of, between, exists, term, terms
from archiver.store.searches import count, documents, read_as

MIN_JOBS = 20
NEWEST_JOBS = 3000  # that a page reads
_SUCCESS = term("Outcome", "Success")
_TOLERATED_SHARE = 0.05  # a job that succeeded may have used this much more memory, disk or time than it requested
_TOLERATED_PROCESSORS = 0.5  # and this many more cores or GPUs
_IDLE_GPU_SHARE = 0.1  # GPUs that were less busy than this, for an hour or more in all, are pointed out
_FIELDS = [
    *("GlobalJobId", "Task", "SubTask", "Workflow", "WorkflowSystem", "WorkflowRole", "UsageClass", "Starts"),
    *("Outcome", "ReasonClass", "ExitCode", "AppExitCode", "ExitSignal", "Allowed*Duration", "MaxWallTimeMins"),
    *("LastHoldReason*", "HoldReasonCode", "VacateReasonCode", "MemoryProvisioned", "DiskProvisioned", "JobStartDate"),
    *("Requested*", "UsedCpus", "UsedGpus", "GpuEff*Hr", "MemoryMB", "DiskUsageGB", "LastRunWallClockHr"),
    *("WallClockHr", "CoreHr", "custom.*.machineattr*", "MachineAttr*"),
]
# The commands that limit time, in the order in which `time_limit_seconds` reads them, with the seconds in each unit.
_TIME_COMMANDS = {"allowed_execute_duration": 1, "allowed_job_duration": 1, "+MaxWallTimeMins": 60}
# No line break, no `$` to start a macro, and no backslash to swallow the next line.
_UNSAFE = re.compile(r"[^\w .,:;/+@=#%()\[\]'-]")


@dataclass
class LowerBound:
    jobs: int
    more_than: float
    set_by_policy: bool = False


@dataclass
class IdleGpus:
    jobs: int
    gpu_hours: float
    busy_share: float


@dataclass
class NodeType:
    node_type: str
    jobs: int
    run_seconds: figures.Spread | None


@dataclass
class StepAdvice:
    task: str | None
    step: str | None
    jobs: int
    successes: int
    memory_mb: Recommendation | None = None
    disk_mb: Recommendation | None = None
    cpus: Recommendation | None = None
    gpus: Recommendation | None = None
    wall_seconds: Recommendation | None = None
    lower_bounds: dict[str, LowerBound] = field(default_factory=dict)
    declined: str | None = None
    node_types: list[NodeType] = field(default_factory=list)
    submit: list[str] = field(default_factory=list)
    idle_gpus: IdleGpus | None = None
    core_hours: float = 0


@dataclass
class AdviceAnswer:
    jobs: int
    workers_and_managers: int
    steps: list[StepAdvice]
    left_out: list[LeftOut] = field(default_factory=list)


def by_importance(steps: Iterable[StepAdvice]) -> list[StepAdvice]:
    """Rank the steps: by idle GPU hours, then steps with advice first, then by core hours."""

    def rank(step: StepAdvice) -> tuple[float, bool, float]:
        idle_gpu_hours = step.idle_gpus.gpu_hours if step.idle_gpus else 0
        return -idle_gpu_hours, not (step.submit or step.lower_bounds), -step.core_hours

    return sorted(steps, key=rank)


def step_of(job: Job) -> tuple[str, str]:
    """Return the task, without the number that DAGMan adds for each submission, and the step."""
    task = job.Workflow or (job.Task or "")
    if job.WorkflowSystem == "DAGMan":
        task = re.sub(r"\+[0-9]{1,18}$", "", task)
    return task, job.SubTask or ""


def is_payload(job: Job) -> bool:
    """Whether a job is worth sizing. A worker's use describes a pilot, and the schedd's own jobs need no slot."""
    return job.WorkflowRole not in ("worker", "manager") and job.UsageClass != "no_slot"


def node_type(document: Json) -> str | None:
    attributes = {name.lower(): value for name, value in (all_custom(document) | document).items()}
    name, family, model, level, mips = (
        attributes.get(f"machineattr{part}0")
        for part in ("cpumodel", "cpufamily", "cpumodelnumber", "microarch", "mips")
    )
    if name:
        return str(name)
    if model is not None:
        return f"family {'?' if family is None else family} model {model}" + (f" ({level})" if level else "")
    if level:
        return str(level)
    return f"about {float(f'{mips:.2g}'):.0f} MIPS" if type(mips) in (int, float) else None


class StepHistory:
    """Learns from one step's jobs and attempts."""

    def __init__(self, task: str, name: str) -> None:
        self.task, self.name = task, name
        self.jobs = self.successes = 0
        self._limited = {
            "memory": ResourceDemand(sizing.MEMORY),
            "disk": ResourceDemand(sizing.DISK),
            "time_limit": ResourceDemand(sizing.TIME),
        }
        self._cpus, self._gpus = ResourceDemand(sizing.PROCESSORS), ResourceDemand(sizing.PROCESSORS)
        self._earlier_stops: dict[str, Stop] = {}
        self._time_commands: set[str] = set()
        self._is_cms = self._was_stopped_by_policy = False
        self._core_hours = 0.0
        self._gpu_jobs, self._gpu_hours, self._busy_gpu_hours = 0, 0.0, 0.0
        self._by_node: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))

    def add_job(self, job: Job, document: Json, errors: ErrorClassifier) -> None:
        self.jobs += 1
        self._core_hours += number(job.CoreHr) or 0
        if held := number(job.GpuEffHeldHr):  # an idle GPU is wasted however the job ends
            self._gpu_jobs += 1
            self._gpu_hours += held
            self._busy_gpu_hours += number(job.GpuEffUsedHr) or 0
        if stop := earlier_stop_of(job, errors):
            self._earlier_stops[job.GlobalJobId or ""] = stop
        if job.Outcome == "Success" and (seconds := figures.seconds_of(job.LastRunWallClockHr)) is not None:
            self._add_success(job, seconds)
            if kind := node_type(document):
                self._by_node[kind].append(seconds)
        elif stop := stop_of(job):  # any other failure may have come before the peak, and so tells nothing
            self.add_stopped_run(job, stop)

    def add_stopped_run(self, run: Job, stop: Stop) -> None:
        job_id, uses = run.GlobalJobId or "", uses_of(run)
        demand = self._limited[stop.reason_class]
        if job_id not in demand.limits_by_job:
            demand.add_request(uses[stop.reason_class].request, max(uses["time_limit"].peak or 0, 1))
        demand.add_limit(job_id, stop.limit)
        self._was_stopped_by_policy |= stop.is_policy
        self._note_time_commands(run)
        # Once this limit is lifted, the job will need at least as much of everything else as it had used.
        for reason_class, (peak, request) in uses.items():
            if peak is not None and reason_class != stop.reason_class:
                self._limited[reason_class].add_peak(peak, request, _TOLERATED_SHARE * (request or 0))

    def _add_success(self, job: Job, seconds: float) -> None:
        def measure(demand: ResourceDemand, peak: float | None, request: float | None, tolerance: float) -> None:
            if peak is not None:
                demand.measured_jobs += 1
                demand.add_peak(peak, request, tolerance)
                demand.add_request(request, seconds)

        self.successes += 1
        self._note_time_commands(job)
        seconds = max(seconds, 1)  # ads count whole seconds, and no job takes none
        for reason_class, (peak, request) in uses_of(job).items():
            # HTCondor enforces these itself, and leaves out transfers and the time before a checkpoint.
            was_enforced = reason_class == "time_limit" and (job.AllowedExecuteDuration or job.AllowedJobDuration)
            tolerance = math.inf if was_enforced else _TOLERATED_SHARE * (request or 0)
            measure(self._limited[reason_class], peak, request, tolerance)
        for demand, busy, request in (
            (self._cpus, number(job.UsedCpus), number(job.RequestedCpus)),
            (self._gpus, number(job.UsedGpus), number(job.RequestedGpus)),
        ):
            # The run may have been a second longer than its ad says.
            measure(demand, busy, request, _TOLERATED_PROCESSORS + (request or 0) / seconds)

    def _note_time_commands(self, run: Job) -> None:
        limits = (run.AllowedExecuteDuration, run.AllowedJobDuration, run.MaxWallTimeMins)
        self._time_commands.update(command for command, limit in zip(_TIME_COMMANDS, limits, strict=True) if limit)
        self._is_cms |= run.Workflow is not None

    def advise(self, min_jobs: int) -> StepAdvice:
        def recommend(demand: ResourceDemand, *, may_lower: bool = True) -> Recommendation | None:
            return demand.recommend(may_lower=may_lower) if demand.measured_jobs >= min_jobs else None

        for job_id, stop in self._earlier_stops.items():
            demand = self._limited[stop.reason_class]
            has_record = job_id in demand.limits_by_job
            if stop.reason_class == "memory" and not has_record:
                demand.add_request(stop.limit, 1)
            if stop.reason_class == "memory" or not has_record:  # a run's own time is more exact
                demand.add_limit(job_id, stop.limit)
        memory, disk, time = self._limited.values()
        advice = StepAdvice(
            self.task or None,
            self.name or None,
            self.jobs,
            self.successes,
            memory_mb=recommend(memory),
            disk_mb=recommend(disk),
            cpus=recommend(self._cpus),
            gpus=recommend(self._gpus),
            wall_seconds=recommend(time, may_lower=not self._was_stopped_by_policy),
            core_hours=self._core_hours,
        )
        if advice.wall_seconds:
            advice.wall_seconds.saving = None  # a limit on time holds nothing
        else:
            advice.declined = (
                f"advice needs {min_jobs:,} that succeeded and were timed, and there are {self.successes:,}"
            )
        advice.submit = self._submit_lines(advice)
        if self._gpu_hours >= 1 and (busy := self._busy_gpu_hours / self._gpu_hours) < _IDLE_GPU_SHARE:
            advice.idle_gpus = IdleGpus(self._gpu_jobs, self._gpu_hours, busy)
        for name, demand in (("memory_mb", memory), ("disk_mb", disk), ("wall_seconds", time)):
            if jobs := len(demand.limits_by_job):
                set_by_policy = demand is time and self._was_stopped_by_policy
                advice.lower_bounds[name] = LowerBound(jobs, demand.largest_limit, set_by_policy)
        node_types = (NodeType(name, len(times), figures.spread(times)) for name, times in self._by_node.items())
        advice.node_types = sorted(node_types, key=lambda node: -node.jobs)
        return advice

    def _submit_lines(self, advice: StepAdvice) -> list[str]:
        lines = [
            template.format(recommendation.request)
            for template, recommendation in (
                ("request_memory = {}MB", advice.memory_mb),
                ("request_disk = {}MB", advice.disk_mb),
                ("request_cpus = {}", advice.cpus),
                ("request_gpus = {}", advice.gpus),
            )
            if recommendation and recommendation.verdict != Verdict.VARIES
        ]
        if (time := advice.wall_seconds) and time.verdict != Verdict.VARIES:
            default = "+MaxWallTimeMins" if self._is_cms else "allowed_execute_duration"
            commands = [command for command in _TIME_COMMANDS if command in self._time_commands] or [default]
            if time.verdict == Verdict.KEEP:  # only the first command is known to have that value
                commands = commands[:1]
            lines += [f"{command} = {math.ceil(time.request / _TIME_COMMANDS[command])}" for command in commands]
        return lines


def advise_jobs(
    archive: Archive, job_filter: Filter, min_jobs: int = MIN_JOBS, limit: int | None = None
) -> AdviceAnswer:
    """Advise each step from the selected jobs, and from the selected runs and those jobs' runs that met a limit.

    With `limit`, only so many of the newest successes, of the other jobs that ran, and of the runs are read.
    """
    query = job_filter.query(archive.config)
    errors = ErrorClassifier(archive.config.records.error_patterns)
    steps: dict[tuple[str, str], StepHistory] = {}

    def history_of(run: Job) -> StepHistory:
        if (key := step_of(run)) not in steps:
            steps[key] = StepHistory(*key)
        return steps[key]

    # An earlier run has its job's user and task, but may lie outside the times, site or host that were asked for.
    may_miss_runs = job_filter != Filter(job_filter.only(["user", "task"]).names)
    first_starts: dict[str, int] = {}
    workers_and_managers = 0
    sorts = [_SUCCESS, all_of(exists("JobStartDate"), but=[_SUCCESS])] if limit else [EVERYTHING]
    jobs = (_read(archive, "jobs", counted_in(archive, all_of(query, sort)), limit) for sort in sorts)
    for document in chain.from_iterable(jobs):
        if not is_payload(job := read_as(Job, document)):
            workers_and_managers += 1
            continue
        history_of(job).add_job(job, document, errors)
        if may_miss_runs and job.GlobalJobId and (number(job.Starts) or 0) > 1:
            first_starts[job.GlobalJobId] = job.JobStartDate or 0
    runs = query
    if first_starts:
        since_first_start = between(min(first_starts.values()), job_filter.times.until)
        runs = any_of(query, all_of(since_first_start, terms("GlobalJobId", first_starts)))
    for document in _read(archive, "attempts", all_of(runs, MAYBE_STOPPED), limit):
        if is_payload(attempt := read_as(Job, document)) and (stop := stop_of(attempt)):
            history_of(attempt).add_stopped_run(attempt, stop)
    ranked = sorted(steps.values(), key=lambda step: (-step.successes, step.task, step.name))
    advice = [step.advise(min_jobs) for step in ranked]
    return AdviceAnswer(sum(step.jobs for step in advice), workers_and_managers, advice, left_out_of(archive, query))


def advise_newest(archive: Archive, job_filter: Filter) -> tuple[AdviceAnswer, bool]:
    """Advise from a bounded number of jobs. Return also whether older successes were left out."""
    successes = count(archive, "jobs", all_of(job_filter.query(archive.config), _SUCCESS))
    return advise_jobs(archive, job_filter, limit=NEWEST_JOBS), successes > NEWEST_JOBS


def _read(archive: Archive, kind: str, query: Json, limit: int | None) -> Iterator[Json]:
    """Yield every match, or the newest `limit`."""
    order = {"sort": NEWEST_FIRST} if limit else {}
    with closing(documents(archive, kind, query, 1000, _source=_FIELDS, **order)) as matches:
        yield from islice(matches, limit)


def comment(text: str) -> str:
    return "# " + _UNSAFE.sub("?", text.replace("`", "'"))  # a shell's here-document would run a backtick
