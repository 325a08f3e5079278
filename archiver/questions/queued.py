"""The jobs that are running, idle or held, as far as the snapshots name them."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from archiver.core.errors import UsageError
from archiver.core.times import TimeRange, iso_time, iso_time_or_none
from archiver.questions.blocks import Block, Heading, Sentence, Table, column, name_column
from archiver.questions.filters import Filter
from archiver.questions.formatting import Cell, Phrase, counted, moment, some_of
from archiver.questions.grouping import group_by
from archiver.questions.measures import Is, Unit, query_of, total
from archiver.questions.passes import latest_pass, up_to_now
from archiver.questions.people import people_of
from archiver.questions.report.panel import Positive
from archiver.questions.totals import counted_in
from archiver.records.jobs.model import Job
from archiver.records.snapshots.model import Queue
from archiver.records.unfinished import IN_A_RUN, UNFINISHED
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, at_second, exists, order, term
from archiver.store.searches import count, records

_OWNER = name_column("user"), name_column("task")
_JOB, _ALIKE = column("job", entity="job"), column("jobs")
_REQUEST = column("cores"), column("memory", Unit.MIB)
# For each state: the level and the field that count its jobs, and the columns of its list.
STATES = {
    "running": (
        "group",
        "Running",
        [_JOB, *_OWNER, name_column("site"), name_column("host"), column("since", Unit.TIME), _ALIKE],
    ),
    "idle": ("request", "Idle", [_JOB, *_OWNER, *_REQUEST, column("since", Unit.TIME), _ALIKE]),
    "held": ("hold", "Held", [_JOB, *_OWNER, column("reason"), _ALIKE]),
}


@dataclass
class QueuedJobs:
    state: str
    snapshot: str | None = None
    jobs: int = 0
    rows: list[dict[str, Cell]] = field(default_factory=list)  # `jobs` says for how many alike jobs a row stands
    not_read: list[str] = field(default_factory=list)
    is_cut: bool = False


def queued_jobs(
    archive: Archive, job_filter: Filter, state: str, kinds: Sequence[Is], at: int | None, limit: int
) -> QueuedJobs:
    """List the jobs in a state, at the time `at` or now, in at most `limit` rows. `kinds` narrow the filter."""
    has_each_job = state == "running" and at is None  # only then is there a document for each job
    is_of_a_host = "host" in job_filter.names
    if any(kind.field != "Type" and not isinstance(kind, Positive) for kind in kinds) or (
        is_of_a_host and not has_each_job
    ):
        remedy = "Snapshots have the user, task, subtask, site, schedd, project, group and type. Leave out the rest."
        raise UsageError(f"{state} jobs cannot be listed with this filter", remedy)
    if not (latest := latest_pass(archive, "queue", up_to_now() if at is None else TimeRange(None, at + 1))):
        return QueuedJobs(state)
    (level, gauge, columns), whose = STATES[state], all_of(job_filter.name_query(archive.config), query_of(kinds))
    in_snapshot, jobs = all_of(whose, at_second(latest.time), term("Level", level)), total("Jobs", gauge)
    answer = QueuedJobs(
        state, iso_time(latest.time), not_read=latest.missing_sources(job_filter.names.get("schedd", ()))
    )
    answer.jobs = int(sum(group.total(jobs) for group in group_by(archive, "queue", in_snapshot, [], [jobs])))
    running = counted_in(archive, all_of(whose, term("Level", IN_A_RUN), exists("Digest")))
    if has_each_job and (each := count(archive, UNFINISHED, running)):
        rows, answer.jobs = _running(archive, running), each if is_of_a_host else answer.jobs
    else:
        rows = _alike(archive, in_snapshot, gauge)
    with closing(rows):
        answer.rows = [{column.key: row.get(column.key) for column in columns} for row in islice(rows, limit)]
    answer.is_cut = len(answer.rows) == limit
    return answer


def _alike(archive: Archive, query: Json, gauge: str) -> Generator[dict[str, Cell]]:
    """Yield the snapshot's rows, largest first."""
    people = people_of(archive)
    with closing(records(archive, "queue", Queue, query, sort=[order(gauge, "desc")])) as rows:
        for row in rows:
            parts = (part for part in _parts(row, getattr(row, gauge) or 0) if part["jobs"])
            yield from ({"user": people.name_in(vars(row)), "task": row.Task, **part} for part in parts)


def _parts(row: Queue, jobs: int) -> Iterator[dict[str, Cell]]:
    """Split a snapshot's row into the jobs that it names, and the rest."""

    def whole_id(job: str | None) -> str | None:
        return job and f"{row.ScheddName}#{job}"

    if row.Level != "hold":
        site, since = row.Site if isinstance(row.Site, str) else None, iso_time_or_none(row.OldestQDate)
        request: dict[str, Cell] = {"cores": row.RequestCpus, "memory": row.RequestMemory}
        yield {"job": whole_id(row.JobId), "site": site, "since": since, "jobs": jobs, **request}
        return
    named = ([(job, row.HoldReason) for job in row.JobIds or ()] + [(job, None) for job in row.MoreJobIds or ()])[:jobs]
    for job, reason in named:
        yield {"job": whole_id(job), "reason": reason, "jobs": 1}
    yield {"reason": row.HoldReason and f"For example: {row.HoldReason}", "jobs": jobs - len(named)}


def _running(archive: Archive, query: Json) -> Generator[dict[str, Cell]]:
    people = people_of(archive)
    with closing(records(archive, UNFINISHED, Job, query, sort=[order("JobCurrentStartDate")])) as longest_first:
        for job in longest_first:
            names: dict[str, Cell] = {
                "user": people.name_in(vars(job)),
                "task": job.Task,
                "site": job.Site,
                "host": job.Host,
            }
            yield {"job": job.GlobalJobId, "since": iso_time_or_none(job.JobCurrentStartDate), "jobs": 1, **names}


def queued_blocks(answer: QueuedJobs) -> Iterator[Block]:
    if not answer.snapshot:
        yield Sentence("The archive has no snapshot of the queues from that time.")
        return
    how_many = f"{counted(answer.jobs, 'job')} {'was' if answer.jobs == 1 else 'were'}" if answer.jobs else "No job was"
    yield Heading(Phrase(f"{how_many} {answer.state} at ", moment(answer.snapshot), "."))
    if answer.not_read:
        yield Sentence("These did not answer, so their jobs are missing: " + some_of(answer.not_read) + ".", "warning")
    if not answer.rows:
        return
    are_single = all(row["jobs"] == 1 for row in answer.rows)
    columns = [
        column
        for column in STATES[answer.state][2]
        if any(row[column.key] is not None for row in answer.rows) and not (are_single and column is _ALIKE)
    ]
    yield Table("jobs", columns, [[row[column.key] for column in columns] for row in answer.rows])
    if not are_single:
        yield Sentence("Jobs that are alike share a row. If it names one of them, that is the oldest.", "note")
    if answer.is_cut:
        yield Sentence(f"The list stops at {len(answer.rows):,} rows. A filter shows others.", "note")
    elif are_single and len(answer.rows) != answer.jobs:
        yield Sentence(f"The list is from another reading of the queues, and has {len(answer.rows):,}.", "note")
