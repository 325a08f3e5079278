"""How far along a task is: its finished jobs from the archive, and the others from the latest snapshot."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise

from archiver.core.times import TimeRange, iso_time
from archiver.questions.filters import OWNER_KEYS, Filter
from archiver.questions.grouping import Group, group_by
from archiver.questions.measures import FAILED_JOBS, Is, count, measure
from archiver.questions.passes import latest_pass, stale_from, up_to_now
from archiver.questions.task.estimate import Estimate, NoEstimate, estimate_end
from archiver.questions.task.life import FIRST_SEEN, FIRST_SUBMITTED, LAST_SEEN, LONGEST_PAUSE
from archiver.questions.task.queued import MANAGERS, Queued, may_be_unnamed, read_queued, take_out_ended, unread_schedds
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, any_of, exists, term, terms
from archiver.store.searches import count as count_matches
from archiver.store.searches import has_any, newest

_MAX_NODES = 5000  # whose tries are compared
# DAGMan numbers the tries only if DAGMAN_NODE_RECORD_INFO asks for that.
_UNNUMBERED = all_of(exists("DAGManJobId"), exists("WorkflowNode"), but=[exists("WorkflowRetry")])
_FAILED_IN_A_LARGER_NODE = all_of(term("JobFailed", 1), {"range": {"ProcId": {"gt": 0}}})
_LAST_SUBMITTED = measure("Last submitted", "max", "QDate", 1e-3)
_DONE, _REMOVED = count("Done", Is("Outcome", ("Success",))), count("Removed", Is("Outcome", ("Removed",)))


@dataclass
class JobCounts:
    done: int = 0
    failed: int = 0  # removed jobs too, but not `retried`
    ended_otherwise: int = 0  # removed workers, and jobs whose ads give no outcome
    running: int = 0
    idle: int = 0
    held: int = 0
    to_come: int = 0  # jobs that are not made yet, and nodes that are not submitted yet

    @property
    def unfinished(self) -> int:
        return self.running + self.idle + self.held + self.to_come

    @property
    def total(self) -> int:
        return self.done + self.failed + self.ended_otherwise + self.unfinished


@dataclass
class Dag:
    """What the task's DAGMan job says. Its nodes can fail in scripts, which are no jobs."""

    is_queued: bool
    is_held: bool = False
    has_failed: bool = False
    failed_nodes: int = 0
    nodes_not_run: int = 0
    nodes_of_any_step: int = 0  # still to come, for an answer about one step


@dataclass
class QueueReading:
    time: str
    stale: bool
    missing_schedds: list[str]
    may_be_unnamed: bool  # the task may be among the small groups that the snapshot has without their names
    is_before_submission: bool  # of a job that has ended since, and so perhaps of others

    @property
    def is_whole(self) -> bool:
        return not (self.stale or self.missing_schedds or self.may_be_unnamed)


@dataclass
class ProgressAnswer:
    jobs: JobCounts = field(default_factory=JobCounts)
    retried: int = 0  # jobs whose nodes were tried again
    removed: int = 0
    started: str | None = None
    last_ended: str | None = None
    has_ended: bool = False
    estimate: Estimate | None = None  # None for a task that has ended, or for an earlier time
    dag: Dag | None = None
    snapshot: QueueReading | None = None
    users: list[str] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)  # a name such as `FILE.dag` stands for several

    @property
    def is_queued(self) -> bool:
        return bool(self.jobs.unfinished or (self.dag and self.dag.is_queued))

    @property
    def is_waiting(self) -> bool:
        """Whether something is queued that does not run."""
        is_held = self.dag is not None and self.dag.is_held
        return self.is_queued and (is_held or not 0 < self.jobs.running == self.jobs.unfinished)


def task_progress(archive: Archive, job_filter: Filter, now: int) -> ProgressAnswer:
    """Count the jobs that ended in the filter's time range, and those that were queued at its end."""
    job_filter, answer = job_filter.only(OWNER_KEYS), ProgressAnswer()
    query, until = job_filter.query(archive.config), job_filter.times.until
    finished, asked_at = all_of(query, but=[MANAGERS]), min(until or now, now)
    schedds, last_submitted, last_seen = _describe(archive, query, answer)
    _count_finished(archive, finished, answer)
    queued = Queued()
    if taken := latest_pass(archive, "queue", TimeRange(None, until) if asked_at < now else up_to_now(now)):
        whole_task = job_filter.only(set(OWNER_KEYS) - {"subtask"})
        jobs, dagmans = (_in_queue(archive, names, answer.tasks) for names in (job_filter, whole_task))
        queued = read_queued(archive, taken.time, jobs, dagmans)
        take_out_ended(archive, queued, taken.time, query)
        answer.snapshot = QueueReading(
            iso_time(taken.time),
            asked_at >= stale_from(taken.time, taken.interval, archive.config),
            unread_schedds(archive, taken.time, schedds),
            not queued.by_step and may_be_unnamed(archive, taken.time, schedds, answer.users),
            not queued.nodes and last_submitted > taken.time,
        )
    are_nodes_jobs = not (queued.nodes and has_any(archive, "jobs", all_of(finished, _FAILED_IN_A_LARGER_NODE)))
    _count_queued(queued, answer, is_one_step="subtask" in job_filter.names, are_nodes_jobs=are_nodes_jobs)
    is_known = answer.snapshot is not None and answer.snapshot.is_whole
    if not (answer.jobs.unfinished or queued.nodes or queued.has_unknown_size):
        answer.dag = _ended_dag(archive, query)
        is_empty = is_known and not (answer.snapshot and answer.snapshot.is_before_submission)
        answer.has_ended = is_empty or answer.dag is not None or asked_at - last_seen > LONGEST_PAUSE
    elif asked_at == now:
        if not is_known:
            answer.estimate = Estimate(declined=NoEstimate.QUEUE_UNKNOWN)
        elif answer.dag and answer.dag.nodes_of_any_step:
            answer.estimate = Estimate(declined=NoEstimate.SIZE_UNKNOWN)
        else:
            answer.estimate = estimate_end(archive, queued, finished, now)
    return answer


def _describe(archive: Archive, query: Json, answer: ProgressAnswer) -> tuple[set[str], float, float]:
    """Note whose jobs these are, and their times. Return their schedds, last submission and last sighting."""
    keys = ["ScheddName", "UserId", "Task"]
    ended = list(group_by(archive, "jobs", query, keys, [FIRST_SUBMITTED, _LAST_SUBMITTED, LAST_SEEN]))
    seen = list(group_by(archive, "queue", query, keys, [FIRST_SEEN, LAST_SEEN]))
    schedds, users, tasks = ({group.key[at] for group in (*ended, *seen)} - {None} for at in range(len(keys)))
    answer.users, answer.tasks = sorted(users), sorted(tasks)
    starts = [*(group.value(FIRST_SUBMITTED) for group in ended), *(group.value(FIRST_SEEN) for group in seen)]
    if start := min(filter(None, starts), default=None):
        answer.started = iso_time(round(start))
    if end := max((group.total(LAST_SEEN) for group in ended), default=None):
        answer.last_ended = iso_time(round(end))
    last_submitted = max((group.total(_LAST_SUBMITTED) for group in ended), default=0)
    return schedds, last_submitted, max((group.total(LAST_SEEN) for group in (*ended, *seen)), default=0)


def _in_queue(archive: Archive, job_filter: Filter, tasks: list[str]) -> Json:
    """Return the query for a task's rows. Snapshots lack `Workflow`, so the tasks of its finished jobs stand in."""
    name = job_filter.only(["task"]).name_query(archive.config)
    rest = job_filter.only(job_filter.names.keys() - {"task"})
    return all_of(any_of(name, terms("Task", tasks)), rest.name_query(archive.config))


def _count_finished(archive: Archive, finished: Json, answer: ProgressAnswer) -> None:
    """Count each node's last try. Tries that have numbers are paired within their step, which scales to any task."""
    jobs, tries = answer.jobs, Counter[tuple[str | None, int]]()
    groups = list(group_by(archive, "jobs", finished, ["SubTask", "WorkflowRetry"], [_DONE, FAILED_JOBS, _REMOVED]))
    for group in groups:
        tries[group.key[0], group.key[1] or 0] += group.count
    for group in groups:
        done, failed = int(group.total(_DONE)), int(group.total(FAILED_JOBS))
        next_try = group.key[0], (group.key[1] or 0) + 1
        # A next try follows a failure, or else a job that exited well and was failed by its POST script.
        retried = min(failed, tries[next_try])
        redone = min(done, tries[next_try] - retried)
        tries[next_try] -= retried + redone
        jobs.done, jobs.failed = jobs.done + done - redone, jobs.failed + failed - retried
        jobs.ended_otherwise += group.count - done - failed
        answer.retried += retried + redone
        answer.removed += int(group.total(_REMOVED))
    for earlier in _earlier_tries(archive, all_of(finished, _UNNUMBERED)):
        done, failed = int(earlier.total(_DONE)), int(earlier.total(FAILED_JOBS))
        jobs.done, jobs.failed, answer.retried = jobs.done - done, jobs.failed - failed, answer.retried + done + failed


def _earlier_tries(archive: Archive, nodes: Json) -> Iterator[Group]:
    """Yield each cluster that a later cluster of the same node follows. In a large DAG, only failed nodes are read."""
    if count_matches(archive, "jobs", nodes) > _MAX_NODES:
        failed = group_by(archive, "jobs", all_of(nodes, term("JobFailed", 1)), ["WorkflowNode"], page_size=_MAX_NODES)
        nodes = all_of(nodes, terms("WorkflowNode", [group.key[0] for group in islice(failed, _MAX_NODES)]))
    keys = ["ScheddName", "DAGManJobId", "WorkflowNode", "ClusterId"]
    tries = group_by(archive, "jobs", nodes, keys, [_DONE, FAILED_JOBS], page_size=_MAX_NODES)
    return (earlier for earlier, later in pairwise(tries) if earlier.key[:-1] == later.key[:-1])


def _count_queued(queued: Queued, answer: ProgressAnswer, *, is_one_step: bool, are_nodes_jobs: bool) -> None:
    jobs = answer.jobs
    jobs.running, jobs.idle, jobs.held, jobs.to_come = map(queued.total, ("running", "idle", "held", "to come"))
    if nodes := queued.nodes:
        # Only DAGMan knows of a retry that has not finished, and it counts nodes.
        retrying = max(jobs.failed - nodes.failed - nodes.failed_since, 0) if are_nodes_jobs else 0
        jobs.failed, answer.retried = jobs.failed - retrying, answer.retried + retrying
        answer.dag = dag = Dag(is_queued=True, is_held=bool(nodes.held_dagmans))
        if is_one_step:
            dag.nodes_of_any_step = nodes.ready + nodes.unready
        else:
            dag.failed_nodes, jobs.to_come = nodes.failed, jobs.to_come + nodes.ready + nodes.unready


def _ended_dag(archive: Archive, query: Json) -> Dag | None:
    """Read the task's last job, if that is a DAGMan job. A nested DAG's ends before the top one's."""
    last = newest(archive, "jobs", query, _source=["WorkflowSubRun", "DAGManJobId", "JobFailed", "DAG_Nodes*"]) or {}
    if "WorkflowSubRun" not in last or "DAGManJobId" in last:
        return None
    total, done, failed = (last.get(f"DAG_Nodes{state}", 0) for state in ("Total", "Done", "Failed"))
    has_failed = bool(last.get("JobFailed"))
    not_run = max(total - done - failed, 0) if has_failed else 0
    return Dag(is_queued=False, has_failed=has_failed, failed_nodes=failed, nodes_not_run=not_run)
