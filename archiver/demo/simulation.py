"""Runs the demo's pool for a week, one negotiation cycle at a time. The result is the same on every run."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from itertools import count
from random import Random
from typing import Any

from archiver.core.times import DAY, HOUR
from archiver.demo import pool
from archiver.demo.pool import Machine, Task

CYCLE_SECONDS = 300
HELD_SECONDS = DAY  # after which the schedd removes a held job
_CMS_ERRORS = (8021, 8028, 8001, 50660, 60324)
_PREEMPTED = "Claim deactivated forcibly"
_LOST = "Can no longer talk to condor_starter on {host}"
_GLEXEC = (
    "Error from slot1@{host}: error changing sandbox ownership to the user: "
    "condor_glexec_setup exited with status 256 and the following output: denied"
)
_OVER_MEMORY = "Error from slot1@{host}: Job has gone over cgroup memory limit of {memory} megabytes."


class RunEnd(Enum):
    EXITED = auto()
    KILLED = auto()  # by a signal
    EVICTED = auto()
    HELD = auto()
    REMOVED = auto()


@dataclass
class Run:
    machine: Machine
    start: int
    end: int  # positive if the run is not over
    ending: RunEnd
    code: int  # the exit code or the signal
    reason: str
    busy: float
    memory: int
    read_bytes: int


@dataclass(eq=False)
class SimulatedJob:
    task: Task
    cluster: int
    submitted: int
    attributes: dict[str, Any]  # in addition to the task's attributes
    runs: list[Run] = field(default_factory=list)
    left: float = math.inf  # when the job leaves the queue

    def run_at(self, at: int) -> Run | None:
        return next((run for run in self.runs if run.start <= at < run.end), None)

    @property
    def succeeded(self) -> bool:
        return self.left < math.inf and (self.runs[-1].ending, self.runs[-1].code) == (RunEnd.EXITED, 0)


@dataclass(eq=False)
class Dag:
    """A DAGMan job: a run of the campus's DAG, or a CRAB task."""

    task: Task
    cluster: int
    submitted: int
    attributes: dict[str, Any]
    size: int = 0  # the number of nodes; a CRAB task never submits all of them
    nodes: list[SimulatedJob] = field(default_factory=list)
    steps_begun: int = 0
    left: float = math.inf


@dataclass
class Week:
    jobs: list[SimulatedJob] = field(default_factory=list)
    dags: list[Dag] = field(default_factory=list)
    usage: dict[int, dict[str, float]] = field(default_factory=dict)  # by cycle: each user's real priority


def priority_factor(user: str) -> int:
    return 5 if user == pool.PRODUCTION_USER else 1000


@cache
def simulate() -> Week:
    simulation = _Simulation()
    for now in range(pool.START, 1, CYCLE_SECONDS):
        simulation.cycle(now)
    return simulation.week


class _Simulation:
    def __init__(self) -> None:
        self.week, self.random, self.clusters = Week(), Random(1), count(1001)
        self.idle: defaultdict[Task, deque[SimulatedJob]] = defaultdict(deque)
        self.running: list[SimulatedJob] = []
        self.in_use: Counter[tuple[str, object]] = Counter()  # by resource and holder
        self.usage = dict.fromkeys((task.user for task in pool.TASKS), 0.5)
        self.due = {task: task.per_hour * 3 for task in pool.TASKS}
        self.crab_tasks: dict[Task, Dag] = {}
        self.dag_runs: list[Dag] = []

    def cycle(self, now: int) -> None:
        for job in [job for job in self.running if job.runs[-1].end <= now]:
            self._finish(job)
        for task in pool.TASKS:
            if now >= task.since:
                self._submit_due(task, now)
        self._advance_dags(now)
        for task in sorted(self.idle, key=lambda task: self.usage[task.user] * priority_factor(task.user)):
            while self.idle[task] and (machine := self._match(task, now)):
                self._start(self.idle[task].popleft(), machine, now)
        decay = 0.5 ** (CYCLE_SECONDS / DAY)  # HTCondor's default half-life
        used = {user: decay * usage + (1 - decay) * self.in_use["user", user] for user, usage in self.usage.items()}
        self.usage = self.week.usage[now] = {user: max(usage, 0.5) for user, usage in used.items()}

    def _submit(self, task: Task, now: int, dag: Dag | None, **attributes: Any) -> None:
        job = SimulatedJob(task, next(self.clusters), now - self.random.randrange(5, 30), attributes)
        self.week.jobs.append(job)
        self.idle[task].append(job)
        if dag:
            dag.nodes.append(job)

    def _submit_due(self, task: Task, now: int) -> None:
        if "CRAB_ReqName" in task.attributes and task not in self.crab_tasks:
            self.crab_tasks[task] = Dag(task, next(self.clusters), now - 60, {}, size=5)
            self.week.dags.append(self.crab_tasks[task])
        self.due[task] += task.per_hour * CYCLE_SECONDS / HOUR * (1 + 0.5 * math.sin(math.tau * now / DAY + task.cores))
        due, self.due[task] = divmod(self.due[task], 1)
        for _ in range(min(int(due), task.max_idle - len(self.idle[task]))):
            if dag := self.crab_tasks.get(task):
                dag.size += 1
                self._submit(task, now, dag, CRAB_Id=str(len(dag.nodes) + 1), CRAB_Retry=0)
            else:
                self._submit(task, now, None)

    def _advance_dags(self, now: int) -> None:
        if now in pool.DAG_STARTS:
            cluster, size = next(self.clusters), sum(nodes for _, nodes, _ in pool.DAG_STEPS)
            dag = Dag(pool.DAG_STEPS[0][2], cluster, now - 60, {"JobBatchName": f"{pool.DAG_NAME}+{cluster}"}, size)
            self.week.dags.append(dag)
            self.dag_runs.append(dag)
        for dag in self.dag_runs:
            if dag.left > now:
                self._advance(dag, now)

    def _advance(self, dag: Dag, now: int) -> None:
        """Retry the nodes that failed, and begin the next step once all nodes are done."""
        latest = {job.attributes["DAGNodeName"]: job for job in dag.nodes}.values()
        for job in latest:
            if job.left < now - 30 and not job.succeeded:
                self._submit(
                    job.task, now, dag, **job.attributes | {"DAGManNodeRetry": job.attributes["DAGManNodeRetry"] + 1}
                )
        if not all(job.succeeded and job.left < now - 30 for job in latest):
            return
        if dag.steps_begun == len(pool.DAG_STEPS):
            dag.left = now
            return
        step, nodes, task = pool.DAG_STEPS[dag.steps_begun]
        dag.steps_begun += 1
        shared = dag.attributes | {"DAGManJobId": dag.cluster, "Cmd": f"/home/{task.user}/{step}.sh"}
        for node in range(nodes):
            self._submit(task, now, dag, **shared, DAGNodeName=f"{step}_{node}", DAGManNodeRetry=0)

    def _needs(self, task: Task, machine: Machine | None) -> dict[tuple[str, object], tuple[int, float]]:
        """Return a job's need and the limit for each resource: of the machine or, without a machine, of the pool."""
        if machine:
            return {
                ("cores", machine): (task.cores, machine.cores),
                ("memory", machine): (task.memory, machine.cores * pool.MB_A_CORE),
                ("gpus", machine): (task.gpu_use is not None, machine.gpus),
            }
        return {
            ("user", task.user): (task.cores, math.inf),
            ("schedd", task.schedd): (1, pool.JOB_LIMITS[task.schedd]),
            ("group", task.group): (
                task.cores,
                pool.QUOTAS[task.group] if task.group == pool.CAPPED_GROUP else math.inf,
            ),
            ("licence", None): ("ConcurrencyLimits" in task.attributes, pool.LICENCES),
        }

    def _fits(self, task: Task, machine: Machine | None) -> bool:
        return all(self.in_use[key] + amount <= limit for key, (amount, limit) in self._needs(task, machine).items())

    def _match(self, task: Task, now: int) -> Machine | None:
        if not self._fits(task, None):
            return None
        suitable = [
            machine
            for machine in pool.MACHINES
            if (not task.sites or machine.site in task.sites)
            and machine.cores - self.in_use["cores", machine] >= task.cores
            and (machine.pilot_end(now) or now) - now > pool.RETIREMENT_SECONDS
            and self._fits(task, machine)
        ]
        if not suitable:
            return None
        return self.random.choice([machine for machine in suitable if not machine.gpus] or suitable)

    def _count_use(self, job: SimulatedJob, sign: int) -> None:
        for key, (amount, _) in (self._needs(job.task, None) | self._needs(job.task, job.runs[-1].machine)).items():
            self.in_use[key] += sign * amount

    def _start(self, job: SimulatedJob, machine: Machine, now: int) -> None:
        task, near = job.task, self._near
        ending, code, reason, seconds = self._fate(task, machine, now)
        if task.schedd == pool.LIMITED_SCHEDD:
            # A real schedd starts its next job at once, so no sample finds this one below its limit.
            seconds += -seconds % CYCLE_SECONDS
        if (limit := (machine.pilot_end(now) or now) - now - 1) < seconds:
            ending, code, reason, seconds = RunEnd.EVICTED, 0, _PREEMPTED, limit
        memory = task.memory + 90 if ending is RunEnd.HELD else near(task.used_memory, 0.1)
        busy = min(task.busy * self.random.uniform(0.85, 1.15), 0.99)
        reason = reason.format(host=machine.host, memory=task.memory)
        job.runs.append(Run(machine, now, now + seconds, ending, code, reason, busy, memory, near(task.read_gb * 1e9)))
        self.running.append(job)
        self._count_use(job, 1)

    def _fate(self, task: Task, machine: Machine, now: int) -> tuple[RunEnd, int, str, int]:
        """Choose a run's ending, code, reason and length."""
        is_cms, seconds = "CMS_Type" in task.attributes, self._near(task.minutes * 60, 0.25)
        if machine.host == pool.BLACK_HOLE and now >= pool.BLACK_HOLE_SINCE:
            return RunEnd.EXITED, _CMS_ERRORS[0], "", self._near(150)
        is_single = task.per_hour and not is_cms
        for chance, ending, code, reason in (
            (0.3 if machine.site == pool.EVICTING_SITE else 0.01, RunEnd.EVICTED, 0, _PREEMPTED),
            (0.15 * (machine.site == pool.GLEXEC_SITE), RunEnd.EVICTED, 0, _GLEXEC),
            (0.015, RunEnd.EVICTED, 0, _LOST),
            (
                0.2 * (task.attributes.get("CRAB_ReqName") == pool.HELD_TASK and now > -3 * DAY),
                RunEnd.HELD,
                0,
                _OVER_MEMORY,
            ),
            (task.failing, RunEnd.EXITED, self.random.choice(_CMS_ERRORS) if is_cms else 1, ""),
            (0.02 * bool(is_single), RunEnd.KILLED, 11, ""),
            (0.02 * bool(is_single), RunEnd.REMOVED, 0, ""),
        ):
            if self.random.random() < chance:
                return ending, code, reason, round(seconds * self.random.uniform(0.3, 0.9))
        return RunEnd.EXITED, 0, "", seconds

    def _finish(self, job: SimulatedJob) -> None:
        run = job.runs[-1]
        self.running.remove(job)
        self._count_use(job, -1)
        if run.ending is RunEnd.EVICTED:
            self.idle[job.task].appendleft(job)
        else:
            job.left = run.end + HELD_SECONDS * (run.ending is RunEnd.HELD)

    def _near(self, usual: float, spread: float = 0.3) -> int:
        return max(round(usual * self.random.lognormvariate(0, spread)), 1)
