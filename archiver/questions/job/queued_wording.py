"""The wording of `job` for jobs that are still queued."""

from collections import Counter
from collections.abc import Iterator

from archiver.questions.blocks import Block, Heading, Sentence, Table
from archiver.questions.formatting import counted, duration, joined
from archiver.questions.job.queued import QueuedRow, QueueState
from archiver.questions.why.wording import label_of


def status_of(queue: QueueState) -> str:
    status = {"TransferringOutput": "transferring output"}.get(queue.status or "", (queue.status or "queued").lower())
    return joined([status, duration(queue.seconds)], " for ")


def waiting_blocks(queue: QueueState) -> Iterator[Block]:
    """Why an idle job waits."""
    if not queue.reasons:
        return
    for reason in queue.reasons:
        yield from (Heading(f"Why it waits: {label_of(reason)}"), Sentence(reason.text))
    if queue.rejection:
        yield Sentence(f'The negotiator last turned it away at {queue.rejected}, saying "{queue.rejection}".')
    if queue.snapshot:
        yield Sentence(f"Free slots, quotas and priorities are those of the snapshot of {queue.snapshot}.", "note")
    elif queue.reasons[0].reason != "needs_no_slot":
        yield Sentence("There is no recent snapshot, so free slots, quotas and priorities were not checked.", "note")
    if match := queue.match:
        yield Heading(f"Its Requirements against {'a sample of ' * match.is_sample}{counted(match.slots, 'slot')}")
        rows = [(clause.slots, clause.text or "(withheld)") for clause in match.clauses]
        rows += [(match.meet_requirements, "all clauses"), (match.accept_job, "and the slot's START")]
        yield Table(["Slots", "Meet"], [*rows, (match.have_room, "and have room now")])


def queued_blocks(jobs: list[QueuedRow], totals: dict[str, int]) -> Iterator[Block]:
    counts = totals or Counter(job.status or "" for job in jobs)
    yield Heading("Still in the queue: " + joined(f"{count:,} {status.lower()}" for status, count in counts.items()))
    if len(jobs) < sum(totals.values()):
        yield Sentence(f"This lists {len(jobs):,} of the cluster's {sum(totals.values()):,} queued jobs.", "note")
    if "Idle" in counts:
        yield Sentence("Ask about one idle job to see why it waits.", "note")
    rows = [(job.id, job.status, job.since, job.host, job.hold_reason) for job in jobs]
    yield Table(["Id", "Status", "Since", "Host", "Hold reason"], rows)
