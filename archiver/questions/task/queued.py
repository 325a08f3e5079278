"""A task's jobs in the queues, from one snapshot, less those that have ended since."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from archiver.condor.codes import JobStatus
from archiver.questions.grouping import group_by
from archiver.questions.passes import rows_at
from archiver.records.snapshots.model import OTHER, Queue
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, at_second, between, exists, term, terms
from archiver.store.searches import count, has_any

MANAGERS, _DAGMANS = term("WorkflowRole", "manager"), exists("WorkflowSubRun")
_GAUGES = {"running": "Running", "idle": "Idle", "held": "Held", "to come": "Unmaterialized"}


@dataclass
class Nodes:
    """What a task's DAGMan jobs say of themselves and their nodes."""

    dagmans: int
    held_dagmans: int
    failed: int
    ready: int
    unready: int
    failed_since: int = 0  # jobs that failed after the snapshot, and may be tried again or not


@dataclass
class Queued:
    by_step: dict[str | None, Counter[str]] = field(default_factory=dict)  # by the keys of `_GAUGES`
    nodes: Nodes | None = None  # None when no DAGMan job is in a queue
    has_unknown_size: bool = False

    def total(self, state: str) -> int:
        return sum(counts[state] for counts in self.by_step.values())


def read_queued(archive: Archive, at: int, jobs: Json, dagmans: Json) -> Queued:
    """Read the snapshot of the time `at`. DAGMan jobs have a query of their own, since they are of no step."""
    queued = Queued()
    for row in rows_at(archive, "queue", Queue, at, all_of(jobs, terms("Level", ("group", "unmaterialized")))):
        queued.has_unknown_size |= bool(row.ClustersOfUnknownSize)
        if row.Level == "group":
            counts = {state: getattr(row, gauge) or 0 for state, gauge in _GAUGES.items()}
            queued.by_step.setdefault(row.SubTask, Counter()).update(counts)
    if rows := rows_at(archive, "queue", Queue, at, all_of(dagmans, term("Level", "dagman"))):
        gauges = ("Queued", "DagmansHeld", "DAG_NodesFailed", "DAG_NodesReady", "DAG_NodesUnready")
        queued.nodes = Nodes(*(sum(getattr(row, gauge) or 0 for row in rows) for gauge in gauges))
    return queued


def take_out_ended(archive: Archive, queued: Queued, at: int, query: Json) -> None:
    """Take out the jobs that ended after the snapshot, which the archive has as well."""

    def by(field: str) -> Json:
        return {"range": {field: {"lte": at, "format": "epoch_second"}}}

    ended = all_of(query, between(at, None))  # a pass is taken at the very start of its second
    late = all_of(ended, but=[MANAGERS])
    was_queued, had_started, was_held = by("QDate"), by("JobStartDate"), term("LastJobStatus", JobStatus.HELD)
    # Where a job was at the time of the snapshot is a guess, so each kind has other states to fall back on.
    for which, states in (
        (all_of(was_queued, was_held), ("held", "running", "idle", "to come")),
        (all_of(was_queued, had_started, but=[was_held]), ("running", "idle", "held")),
        (all_of(was_queued, but=[had_started, was_held]), ("idle", "to come", "held", "running")),
    ):
        for group in group_by(archive, "jobs", all_of(late, which), ["SubTask"]):
            counts, left = queued.by_step.get(group.key[0], Counter()), group.count
            for state in states:
                taken = min(left, counts[state])
                counts[state], left = counts[state] - taken, left - taken
    if queued.nodes and count(archive, "jobs", all_of(ended, was_queued, _DAGMANS)) >= queued.nodes.dagmans:
        queued.nodes = None
    if nodes := queued.nodes:
        for group in group_by(archive, "jobs", all_of(late, but=[was_queued]), ["WorkflowRetry"]):
            if not group.key[0]:  # a first try was a node to come
                ready = min(group.count, nodes.ready)
                nodes.ready, nodes.unready = nodes.ready - ready, max(nodes.unready - (group.count - ready), 0)
        nodes.failed_since = count(archive, "jobs", all_of(late, term("JobFailed", 1)))


def unread_schedds(archive: Archive, at: int, schedds: Collection[str]) -> list[str]:
    """Return those of the schedds that the snapshot has no reading of."""
    rows = rows_at(archive, "queue", Queue, at, all_of(term("Level", "schedd"), terms("ScheddName", schedds)))
    return sorted(set(schedds) - {row.ScheddName for row in rows})


def may_be_unnamed(archive: Archive, at: int, schedds: Collection[str], users: Collection[str]) -> bool:
    """Whether the snapshot added up small groups of these users' jobs, without the names of their tasks."""
    whose = terms("ScheddName", schedds), terms("UserId", [*users, OTHER])
    return has_any(archive, "queue", all_of(at_second(at), term("Level", "group"), term("Task", OTHER), *whose))
