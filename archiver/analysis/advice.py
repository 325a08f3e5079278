"""What each step should request next time, learnt from its finished jobs."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

from archiver.analysis import figures
from archiver.analysis.meanings import exceeded_resource
from archiver.analysis.sizing import Goal, Peaks
from archiver.analysis.submit_lines import submit_lines
from archiver.records.custom import all_custom
from archiver.store.searches import Json

FEWEST_JOBS = 20
HEADROOM = 1.5
_BUCKET_MB = 250
_BUCKET_SECONDS = 300
_SPARE_CORE = 0.1  # use this far over a whole number of cores needs no further one
_AT_THE_LIMIT = 0.9
_CMS_LIMITS = {50660: "memory", 50662: "disk", 50664: "time_limit"}
_RELEASE = re.compile(r"\$CondorVersion: ([0-9]{1,4})\.")
FIELDS = [
    *("Task", "SubTask", "Workflow", "WorkflowSystem", "WorkflowRole", "JobUniverse", "CondorVersion", "RecordTime"),
    *("Outcome", "ReasonClass", "ExitCode", "AppExitCode", "ExitSignal", "*HoldReasonCode", "*HoldReasonSubCode"),
    *("Request*", "*Provisioned", "expressions.Request*", "Allowed*Duration", "MaxWallTimeMins"),
    *("MemoryMB", "MemoryUsage", "ResidentSetSize", "DiskUsage", "DiskUsage_RAW", "CpuTimeHr", "LastRunWallClockHr"),
    *("custom.*.machineattr*", "MachineAttr*"),
]


def step_of(job: Json) -> tuple[str, str]:
    """The task, without what tells one of its runs from the next, and the step."""
    task = job.get("Workflow") or job.get("Task", "")
    if job.get("WorkflowSystem") == "DAGMan":
        task = re.sub(r"\+[0-9]{1,18}$", "", task)
    return task, job.get("SubTask", "")


def is_payload(job: Json) -> bool:
    """A worker's use describes a pilot, and what the schedd runs itself needs no slot."""
    return job.get("WorkflowRole") not in ("worker", "manager") and job.get("JobUniverse") not in (7, 12)


def limit_reached(job: Json) -> str | None:
    """`memory`, `disk` or `time_limit`, for a job that was stopped there and never finished."""
    if job.get("Outcome") == "Success":
        return None
    if job.get("Outcome") == "Removed":  # one that was released and then failed has another cause
        for hold in ("HoldReason", "LastHoldReason"):
            if resource := exceeded_resource(job.get(f"{hold}Code"), job.get(f"{hold}SubCode")):
                return resource
        if job.get("ReasonClass") in _CMS_LIMITS.values():
            return str(job["ReasonClass"])
    was_killed = job.get("ExitSignal") == 9 or job.get("ExitCode") == 128 + 9
    limit = figures.requested(job, "Memory")
    if was_killed and limit and (figures.peak_memory_mb(job) or 0) >= _AT_THE_LIMIT * limit:
        return "memory"
    return _CMS_LIMITS.get(job.get("AppExitCode", 0))


def node_type(job: Json) -> str | None:
    found = {name.lower(): value for name, value in (all_custom(job) | job).items()}
    name, family, model, level, mips = (
        found.get(f"machineattr{part}0") for part in ("cpumodel", "cpufamily", "cpumodelnumber", "microarch", "mips")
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
            self.add_bound(max(peak or 0, asked or 0), seconds)
        elif peak is not None:
            self.add(peak, seconds)
        else:
            return
        if asked:
            self.asked[float(f"{asked:.4g}") if asked >= 1e5 else round(asked)] += 1
            self._asked_cost += asked * seconds
            self._asked_seconds += seconds

    def report(self, request: float, mean_held: float | None = None) -> Json:
        """`mean_held` is what the advice takes for each second of work, where retries make that more than `request`."""
        asked = self._asked_cost / self._asked_seconds if self._asked_seconds else None
        return {
            "request": round(request),
            "usually_requested": next((amount for amount, _ in self.asked.most_common(1)), None),
            "saving": asked and 1 - (mean_held or request) / asked,
            "largest_seen": self.largest,
            "measured_jobs": self.measured,
            "stopped_at_limit": self.bounded,
        }


class Step:
    """Learns from one step's jobs."""

    def __init__(self) -> None:
        self.memory, self.disk = _Resource(_BUCKET_MB), _Resource(_BUCKET_MB)
        self.cpus, self.time = _Resource(1), _Resource(_BUCKET_SECONDS)
        self.jobs = self.successes = 0
        self._memory_seconds = 0.0
        self._by_node: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self._latest = (0, 0, False)  # the newest job's time, its HTCondor release, and whether it is CMS's

    def learn(self, job: Json) -> None:
        self.jobs += 1
        release = _RELEASE.match(job.get("CondorVersion", ""))
        self._latest = max(
            self._latest, (job.get("RecordTime", 0), int(release[1]) if release else 0, "Workflow" in job)
        )
        limit, ran = limit_reached(job), figures.seconds_of(job, "LastRunWallClockHr")
        succeeded = job.get("Outcome") == "Success" and ran is not None
        seconds = max(ran or 0, 1)  # ads count whole seconds, and no job takes none
        # Any other failure may have come before the peak, and so tells nothing.
        if succeeded or limit == "memory":
            peak, asked = figures.peak_memory_mb(job), figures.requested(job, "Memory")
            self.memory.observe(peak, asked, seconds, stopped=not succeeded)
            self._memory_seconds += seconds if peak or (asked and not succeeded) else 0
        if succeeded or limit == "disk":
            self.disk.observe(figures.peak_disk_mb(job), figures.requested_disk_mb(job), seconds, stopped=not succeeded)
        if succeeded or limit == "time_limit":
            self.time.observe(ran, figures.time_limit_seconds(job), seconds, stopped=not succeeded)
        if succeeded:
            self.successes += 1
            if (cores := figures.cores_used(job)) is not None:
                self.cpus.observe(max(cores - _SPARE_CORE, 0), figures.requested(job, "Cpus"), seconds)
            if kind := node_type(job):
                self._by_node[kind].append(ran or 0)

    def advise(self, goal: Goal = "waste", fewest: int = FEWEST_JOBS) -> Json:
        advice: Json = {"jobs": self.jobs, "successes": self.successes}
        advice |= dict.fromkeys(("memory_mb", "disk_mb", "cpus", "wall_seconds"))
        if self.memory.measured >= fewest:
            advice["memory_mb"] = self._memory(goal)
        if self.disk.measured >= fewest:
            advice["disk_mb"] = self.disk.report(self.disk.ceiling(HEADROOM))
        if self.cpus.measured >= fewest:
            largest = {"largest_seen": self.cpus.largest and self.cpus.largest + _SPARE_CORE}
            advice["cpus"] = self.cpus.report(self.cpus.quantile(0.95)) | largest
        if self.time.measured >= fewest:
            advice["wall_seconds"] = self.time.report(self.time.ceiling(HEADROOM)) | {"saving": None}
        resources = {"memory_mb": self.memory, "disk_mb": self.disk, "wall_seconds": self.time}
        advice["lower_bounds"] = {
            name: {"jobs": peaks.bounded, "more_than": peaks.largest_bound}
            for name, peaks in resources.items()
            if peaks.bounded
        }
        advice["declined"] = self._why_declined(advice, fewest)
        advice["node_types"] = [
            {"node_type": kind, "jobs": len(times), "run_seconds": figures.spread(times)}
            for kind, times in sorted(self._by_node.items(), key=lambda item: -len(item[1]))
        ]
        _, release, is_cms = self._latest
        return advice | {"submit": submit_lines(advice, release=release, is_cms=is_cms)}

    def _memory(self, goal: Goal) -> Json:
        retry = self.memory.ceiling(HEADROOM)
        choice = self.memory.first_allocation(retry, goal)
        jobs = self.memory.measured + self.memory.bounded
        return self.memory.report(choice.first, choice.cost * jobs / self._memory_seconds) | {
            "retry": round(retry) if retry > choice.first else None,
            # The next job has one chance in n + 1 of being larger than all n before it.
            "retry_rate": (choice.retried * jobs + 1) / (jobs + 1),
        }

    def _why_declined(self, advice: Json, fewest: int) -> str | None:
        if advice["wall_seconds"]:
            return None
        return f"advice needs {fewest:,} that succeeded and were timed, and there are {self.successes:,}"


def advise(jobs: Iterable[Json], goal: Goal = "waste", fewest: int = FEWEST_JOBS) -> Json:
    steps: defaultdict[tuple[str, str], Step] = defaultdict(Step)
    left_out = 0
    for job in jobs:
        if is_payload(job):
            steps[step_of(job)].learn(job)
        else:
            left_out += 1
    return {
        "jobs": sum(step.jobs for step in steps.values()),
        "workers_and_managers": left_out,
        "steps": [
            {"task": task or None, "step": name or None, **step.advise(goal, fewest)}
            for (task, name), step in sorted(steps.items(), key=lambda item: (-item[1].successes, item[0]))
        ],
    }
