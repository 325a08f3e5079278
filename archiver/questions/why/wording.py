"""The wording of `why`."""

from collections.abc import Iterator

from archiver.questions.blocks import Block, Cell, Heading, Sentence, Table
from archiver.questions.formatting import counted, duration, joined
from archiver.questions.why.question import SiteCores, WhyAnswer
from archiver.questions.why.reasons import Reason

_LABELS = {"dagman_limit": "DAGMan limit", "dag_nodes": "DAG nodes", "start": "START"}


def why_blocks(answer: WhyAnswer, prefix: str, *, is_now: bool) -> Iterator[Block]:
    snapshot, queue = answer.snapshot, answer.queue
    down = len(answer.collectors_down)
    yield from (Sentence(caveat, "warning") for caveat in answer.caveats[:down])
    if snapshot is None:
        yield Sentence(
            f"{prefix}-queue-* has no snapshot{'' if is_now else ' from that time or before'}, "
            "so the archive cannot tell. `condor-archiver run --pool HOST` takes them."
        )
    elif queue is None:
        hint = "" if answer.caveats else " Names must be exact."  # a caveat is the likelier cause
        yield Sentence(f"Nothing in the snapshot of {snapshot.time} matches.{hint}")
    else:
        waited = queue.longest_wait_seconds
        oldest = f"; the oldest idle job came {duration(waited)} before" if waited else ""
        yield Heading(
            f"At {snapshot.time}: {queue.running:,} running, {queue.idle:,} idle, {queue.held:,} held{oldest}."
        )
    for caveat in answer.caveats[down:]:
        yield Sentence(caveat, "warning")
    if queue and not answer.reasons:
        yield Sentence("Nothing is waiting.")
    for reason in answer.reasons:
        label = label_of(reason)
        yield Heading(f"{label}: {counted(reason.jobs, 'job')}" if reason.jobs else label)
        yield Sentence(reason.text)
        if example := reason.example:
            which = "It is" if reason.jobs == 1 else "One of them is"
            yield Sentence(joined([f"{which} job {example.id}", example.task], ", of task ") + ".", "note")
    if answer.sites:
        yield Heading("Cores at the sites")
        columns = ["Site", "Pilots", "All", "Claimed", "Free", "Retiring", "Own", "Largest users"]
        yield Table(columns, list(map(_site_row, answer.sites)))


def label_of(reason: Reason) -> str:
    return _LABELS.get(reason.reason) or reason.reason.replace("_", " ").capitalize()


def _site_row(site: SiteCores) -> list[Cell]:
    cores = site.cores, site.claimed_cores, site.free_cores, site.retiring_cores, site.own_cores
    return [site.site, site.pilots, *cores, joined(share.user for share in site.users[:3])]
