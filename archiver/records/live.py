"""A question to the pool, and its answer. Both are plain data, since they are sent between processes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from archiver.config import Config
from archiver.records.erasures import Erasures

MAX_JOBS = 100  # of one cluster, from one schedd
MAX_COMPARED = 10  # jobs of one look-up that are compared with the slots


class QueueId(NamedTuple):
    schedd: str | None  # None stands for every schedd
    cluster: int
    proc: int | None  # None stands for the whole cluster

    def includes(self, job: tuple[int, int]) -> bool:
        return job[0] == self.cluster and self.proc in (None, job[1])


@dataclass
class Question:
    config: Config
    ids: list[QueueId]
    schedds: list[str]  # if any, no other schedd is asked
    erasures: Erasures
    # If set, and no queue has the id, the newest history of all schedds but these is searched.
    archived_on: Sequence[str] | None = None


@dataclass
class Clause:
    text: str | None  # None if the privacy rules withhold it
    slots: int  # the slots that meet the clause


@dataclass
class Match:
    """An idle job compared with its pool's slots. Each partitionable slot counts whole, as if it ran nothing."""

    slots: int
    is_sample: bool  # the pool has more slots than were compared
    meet_requirements: int
    accept_job: int  # the slots that meet the job's `Requirements`, and whose `START` is true for the job
    have_room: int  # the accepting slots that could start the job now
    clauses: list[Clause]  # of the job's `Requirements`
    # The clause of `Requirements` that leaves no slot, or else the clause of `START` that turns the job away most.
    obstacle: Clause | None
    lacking: Clause | None = None  # if no slot has room, the clause that the free slots most often fail now


@dataclass
class QueuedJob:
    document: dict[str, Any]  # as it would be archived
    request: dict[str, Any] | None  # its row in a snapshot of the queue, if it waits for a slot
    match: Match | None = None
    is_too_costly: bool = False  # to compare with the slots
    cluster: dict[str, int] = field(default_factory=dict)  # its cluster's jobs by status, if not all were fetched
    # If the job is not made yet, its cluster's row of the level `unmaterialized`. The document is then the cluster's.
    unmaterialized: dict[str, Any] | None = None
    has_left: bool = False  # the queue, and is not archived yet
    seen: int | None = None  # if the job is known only from a snapshot, the time of that


@dataclass
class Found:
    jobs: list[QueuedJob] = field(default_factory=list)
    listed: dict[str, list[str]] = field(default_factory=dict)  # the schedds of each pool that answered
    silent_collectors: dict[str, str] = field(default_factory=dict)  # the other pools, each with its problem
    problems: list[str] = field(default_factory=list)  # whole sentences, which name no job
    is_asked: bool = False
    lacking: list[str] = field(default_factory=list)  # the schedds that answered, and have no such job in their queue

    def unlisted(self, schedds: Iterable[dict[str, Any]]) -> list[str]:
        """Return a problem for each of a snapshot's schedds that has since left its collector."""
        listed = {name for names in self.listed.values() for name in names}
        gone = sorted({row["ScheddName"] for row in schedds if row.get("Pool") in self.listed} - listed)
        return [f"Schedd {name} may be down: its collector does not list it now." for name in gone]

    def only(self, is_wanted: Callable[[dict[str, Any]], bool]) -> "Found":
        """Keep the jobs whose documents pass the test, and the problems that concern these jobs."""
        jobs = [job for job in self.jobs if is_wanted(job.document)]
        costly = ["A job's expressions take too much work to compare with the slots."]
        return replace(self, jobs=jobs, problems=self.problems + costly * any(job.is_too_costly for job in jobs))
