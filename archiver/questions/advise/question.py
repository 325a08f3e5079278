"""The question `advise`: what each step should request next time, learnt from its finished jobs.

In the lines for a submit file, only numbers go into commands; other people's text goes into comments.
"""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from signal import SIGKILL
from typing import NamedTuple

from archiver.condor.codes import HoldCode
from archiver.questions import figures
from archiver.questions.advise.sizing import Goal, Peaks
from archiver.questions.figures import disk_mb, number
from archiver.questions.filters import Filter
from archiver.questions.meanings import exit_code_of
from archiver.questions.totals import LeftOut, counted_in, left_out_of
from archiver.records.custom import all_custom
from archiver.records.jobs.cms import CmsExitCode
from archiver.records.jobs.model import Job
from archiver.store.archive import Archive
from archiver.store.query import Json
from archiver.store.searches import documents, read_as

MIN_JOBS = 20
HEADROOM = 1.5
_BUCKET_MB = 250
_BUCKET_SECONDS = 300
_SPARE = 0.1  # a job may use this much more than its cores or GPUs without needing another
_AT_THE_LIMIT = 0.9
_IDLE_GPU_SHARE = 0.1  # GPUs that were less busy than this, for an hour or more in all, are pointed out
_CMS_LIMITS: dict[int | None, str] = {
    CmsExitCode.MEMORY_LIMIT: "memory",
    CmsExitCode.DISK_LIMIT: "disk",
    CmsExitCode.TIME_LIMIT: "time_limit",
}
_RELEASE = re.compile(r"\$CondorVersion: ([0-9]{1,4})\.")
_FIELDS = [
    *("Task", "SubTask", "Workflow", "WorkflowSystem", "WorkflowRole", "UsageClass", "CondorVersion", "RecordTime"),
    *("Outcome", "ReasonClass", "ExitCode", "AppExitCode", "ExitSignal", "Allowed*Duration", "MaxWallTimeMins"),
    *("Requested*", "UsedCpus", "UsedGpus", "GpuEff*Hr", "MemoryMB", "DiskUsageGB", "LastRunWallClockHr"),
    *("CoreHr", "custom.*.machineattr*", "MachineAttr*"),
]
_RELEASE_WITH_RETRY = 25  # the first series in which every release knows `retry_request_memory`
# No line break, no `$` to start a macro, and no backslash to swallow the next line.
_UNSAFE = re.compile(r"[^\w .,:;/+@=#%()\[\]'-]")


class _NewestJob(NamedTuple):
    time: int = 0
    release: int = 0  # of HTCondor
    is_cms: bool = False


@dataclass
class Recommendation:
    request: int
    usually_requested: float | None
    saving: float | None
    largest_seen: float
    measured_jobs: int
    stopped_at_limit: int


@dataclass
class MemoryRecommendation(Recommendation):
    retry: int | None
    retry_rate: float


@dataclass
class LowerBound:
    jobs: int
    more_than: float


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
    memory_mb: MemoryRecommendation | None = None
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


def limit_reached(job: Job) -> str | None:
    """Return `memory`, `disk` or `time_limit` for a job that was stopped at that limit and never finished."""
    outcome = job.Outcome
    if outcome == "Success":
        return None
    if outcome == "Removed" and job.ReasonClass in _CMS_LIMITS.values():
        return job.ReasonClass
    was_killed = job.ExitSignal == SIGKILL if outcome == "Signal" else exit_code_of(job) == 128 + SIGKILL
    limit = number(job.RequestedMemoryMB)
    if was_killed and limit and (job.MemoryMB or 0) >= _AT_THE_LIMIT * limit:
        return "memory"
    return _CMS_LIMITS.get(job.AppExitCode or 0)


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


class _Resource(Peaks):
    """Peaks, with what the same jobs asked for."""

    def __init__(self, step: float) -> None:
        super().__init__(step)
        self.asked: Counter[float] = Counter()
        self._asked_cost = self._asked_seconds = 0.0

    def observe(self, peak: float | None, asked: float | None, seconds: float, *, stopped: bool = False) -> None:
        if stopped and (peak or asked):
            self.add_stopped(max(peak or 0, asked or 0), seconds)
        elif peak is not None:
            self.add(peak, seconds)
        else:
            return
        if asked:
            self.asked[float(f"{asked:.4g}") if asked >= 1e5 else round(asked)] += 1
            self._asked_cost += asked * seconds
            self._asked_seconds += seconds

    def recommend(self, request: float, mean_held: float | None = None) -> Recommendation:
        """Compare `request` with what was asked. `mean_held` is a job's mean allocation, with retries."""
        asked = self._asked_cost / self._asked_seconds if self._asked_seconds else None
        usual = max(self.asked, key=lambda amount: (self.asked[amount], amount), default=None)
        saving = 1 - (mean_held or request) / asked if asked else None
        return Recommendation(round(request), usual, saving, self.largest, self.measured, self.bounded)


def _processors(busy: _Resource) -> Recommendation:
    """Recommend how many cores or GPUs to request."""
    advice = busy.recommend(busy.quantile(0.95))
    if advice.largest_seen:
        advice.largest_seen += _SPARE
    return advice


class StepStatistics:
    """Learns from one step's jobs."""

    def __init__(self, task: str = "", name: str = "") -> None:
        self.task, self.name = task, name
        self.memory, self.disk = _Resource(_BUCKET_MB), _Resource(_BUCKET_MB)
        self.cpus, self.gpus, self.time = _Resource(1), _Resource(1), _Resource(_BUCKET_SECONDS)
        self.jobs = self.successes = 0
        self._memory_seconds = self._core_hours = 0.0
        self._gpu_jobs, self._gpu_hours, self._busy_gpu_hours = 0, 0.0, 0.0
        self._by_node: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._latest = _NewestJob()

    def add_job(self, job: Job, document: Json) -> None:
        self.jobs += 1
        self._core_hours += number(job.CoreHr) or 0
        release = _RELEASE.match(job.CondorVersion or "")
        self._latest = max(
            self._latest, _NewestJob(job.RecordTime or 0, int(release[1]) if release else 0, job.Workflow is not None)
        )
        limit, ran = limit_reached(job), figures.seconds_of(job.LastRunWallClockHr)
        succeeded = job.Outcome == "Success" and ran is not None
        seconds = max(ran or 0, 1)  # ads count whole seconds, and no job takes none
        if held := number(job.GpuEffHeldHr):  # an idle GPU is wasted however the job ends
            self._gpu_jobs += 1
            self._gpu_hours += held
            self._busy_gpu_hours += number(job.GpuEffUsedHr) or 0
        # Any other failure may have come before the peak, and so tells nothing.
        if succeeded or limit == "memory":
            peak, asked = job.MemoryMB, number(job.RequestedMemoryMB)
            self.memory.observe(peak, asked, seconds, stopped=not succeeded)
            self._memory_seconds += seconds if peak or (asked and not succeeded) else 0
        if succeeded or limit == "disk":
            peak, asked = disk_mb(job.DiskUsageGB), disk_mb(job.RequestedDiskGB)
            self.disk.observe(peak, asked, seconds, stopped=not succeeded)
        if succeeded or limit == "time_limit":
            self.time.observe(ran, figures.time_limit_seconds(job), seconds, stopped=not succeeded)
        if succeeded:
            self.successes += 1
            if (cores := number(job.UsedCpus)) is not None:
                self.cpus.observe(max(cores - _SPARE, 0), number(job.RequestedCpus), seconds)
            if (gpus := number(job.UsedGpus)) is not None:
                self.gpus.observe(max(gpus - _SPARE, 0), number(job.RequestedGpus), seconds)
            if kind := node_type(document):
                self._by_node[kind].append(ran or 0)

    def advise(self, goal: Goal = Goal.WASTE, min_jobs: int = MIN_JOBS) -> StepAdvice:
        advice = StepAdvice(
            self.task or None, self.name or None, self.jobs, self.successes, core_hours=self._core_hours
        )
        _, release, is_cms = self._latest
        if self.memory.measured >= min_jobs:
            advice.memory_mb = memory = self._memory(goal)
            if is_cms and memory.retry:
                warning = f"Where a job over its memory is removed, as in CRAB, request {memory.retry}MB."
                advice.submit.append(comment(warning))
            advice.submit += memory_lines(memory.request, memory.retry, release)
        if self.disk.measured >= min_jobs:
            advice.disk_mb = self.disk.recommend(self.disk.ceiling(HEADROOM))
            advice.submit.append(f"request_disk = {advice.disk_mb.request}MB")
        if self.cpus.measured >= min_jobs:
            advice.cpus = _processors(self.cpus)
            advice.submit.append(f"request_cpus = {advice.cpus.request}")
        if self._gpu_hours >= 1 and (busy := self._busy_gpu_hours / self._gpu_hours) < _IDLE_GPU_SHARE:
            advice.idle_gpus = IdleGpus(self._gpu_jobs, self._gpu_hours, busy)
        if self.gpus.measured >= min_jobs:
            advice.gpus = _processors(self.gpus)
            advice.submit.append(f"request_gpus = {advice.gpus.request}")
        if self.time.measured >= min_jobs:
            advice.wall_seconds = self.time.recommend(self.time.ceiling(HEADROOM))
            advice.wall_seconds.saving = None  # a limit on time holds nothing
            limit = advice.wall_seconds.request
            advice.submit.append(
                f"+MaxWallTimeMins = {limit // 60}" if is_cms else f"allowed_execute_duration = {limit}"
            )
        else:
            advice.declined = (
                f"advice needs {min_jobs:,} that succeeded and were timed, and there are {self.successes:,}"
            )
        for name, peaks in (("memory_mb", self.memory), ("disk_mb", self.disk), ("wall_seconds", self.time)):
            if peaks.bounded:
                advice.lower_bounds[name] = LowerBound(peaks.bounded, peaks.largest_bound)
        node_types = (NodeType(name, len(times), figures.spread(times)) for name, times in self._by_node.items())
        advice.node_types = sorted(node_types, key=lambda node: -node.jobs)
        return advice

    def _memory(self, goal: Goal) -> MemoryRecommendation:
        retry = self.memory.ceiling(HEADROOM)
        choice = self.memory.first_allocation(retry, goal)
        jobs = self.memory.measured + self.memory.bounded
        return MemoryRecommendation(
            **vars(self.memory.recommend(choice.first, choice.cost * jobs / self._memory_seconds)),
            retry=round(retry) if retry > choice.first else None,
            # The next job has one chance in n + 1 of being larger than all n earlier jobs.
            retry_rate=(choice.retried * jobs + 1) / (jobs + 1),
        )


def advise_jobs(archive: Archive, job_filter: Filter, goal: Goal, min_jobs: int) -> AdviceAnswer:
    query = job_filter.query(archive.config)
    answer = advise(documents(archive, "jobs", counted_in(archive, query), _source=_FIELDS), goal, min_jobs)
    answer.left_out = left_out_of(archive, query)
    return answer


def advise(jobs: Iterable[Json], goal: Goal = Goal.WASTE, min_jobs: int = MIN_JOBS) -> AdviceAnswer:
    steps: dict[tuple[str, str], StepStatistics] = {}
    left_out = 0
    for document in jobs:
        if not is_payload(job := read_as(Job, document)):
            left_out += 1
            continue
        if (key := step_of(job)) not in steps:
            steps[key] = StepStatistics(*key)
        steps[key].add_job(job, document)
    ranked = sorted(steps.values(), key=lambda step: (-step.successes, step.task, step.name))
    advice = [step.advise(goal, min_jobs) for step in ranked]
    return AdviceAnswer(sum(step.jobs for step in advice), left_out, advice)


def comment(text: str) -> str:
    return "# " + _UNSAFE.sub("?", text.replace("`", "'"))  # a shell's here-document would run a backtick


def memory_lines(first: int, retry: int | None, release: int) -> list[str]:
    """Ask for `first` MB, and for `retry` after that ran out. `release` is HTCondor's major version, or 0."""
    if retry is None:
        return [f"request_memory = {first}MB"]
    if release >= _RELEASE_WITH_RETRY:
        return [f"request_memory = {first}MB", f"retry_request_memory = {retry}MB"]
    # condor_release moves the hold's code to LastHoldReasonCode, so the job is released once and then asks for more.
    code = HoldCode.JOB_OUT_OF_RESOURCES
    return [
        f"request_memory = ifThenElse(LastHoldReasonCode =?= {code}, {retry}, {first})",
        f"periodic_release = HoldReasonCode =?= {code} && LastHoldReasonCode =!= {code}",
    ]
