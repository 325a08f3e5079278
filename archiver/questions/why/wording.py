"""The wording of `why`."""

from collections.abc import Iterator
from itertools import chain

from archiver.questions.blocks import Block, Heading, Sentence, Table, column, name_column
from archiver.questions.formatting import Cell, Phrase, command, counted, duration, joined, moment, named
from archiver.questions.why.question import SiteCores, WhyAnswer
from archiver.questions.why.reasons import Reason

_LABELS = {"dagman_limit": "DAGMan limit", "dag_nodes": "DAG nodes", "start": "START"}
_SITE_COLUMNS = (
    name_column("site"),
    *map(column, ("pilots", "all", "claimed", "free", "retiring", "own", "largest_users")),
)


def why_sections(answer: WhyAnswer, prefix: str, *, is_now: bool, has_pool: bool = True) -> dict[str, list[Block]]:
    """Word the answer, in sections that a page can replace. Only with a pool can a queued job be looked up."""
    caveats: list[Block] = [Sentence(caveat, "warning") for caveat in answer.caveats]
    down = len(answer.collectors_down)
    return {
        "collectors_down": caveats[:down],
        "headline": [_headline(answer, prefix, is_now=is_now)],
        "caveats": caveats[down:],
        "reasons": list(_reasons(answer, has_pool=has_pool)),
    }


def why_blocks(answer: WhyAnswer, prefix: str, *, is_now: bool) -> Iterator[Block]:
    return chain(*why_sections(answer, prefix, is_now=is_now).values())


def _headline(answer: WhyAnswer, prefix: str, *, is_now: bool) -> Block:
    if answer.snapshot is None:
        lack = f"{prefix}-queue-* has no snapshot{'' if is_now else ' from that time or before'}"
        remedy = command("condor-archiver run --pool HOST")
        return Sentence(Phrase(f"{lack}, so the archive cannot tell. ", remedy, " takes them."))
    taken, queue = moment(answer.snapshot.time), answer.queue
    if queue is None:
        hint = "" if answer.caveats else " Names must be exact."  # a caveat is the likelier cause
        return Sentence(Phrase("Nothing in the snapshot of ", taken, f" matches.{hint}"))
    waited = queue.longest_wait_seconds
    oldest = f"; the oldest idle job came {duration(waited)} before" if waited else ""
    counts = f"{queue.running:,} running, {queue.idle:,} idle, {queue.held:,} held"
    to_come = f", {queue.unmaterialized:,} not made yet" if queue.unmaterialized else ""
    return Heading(Phrase("At ", taken, f": {counts}{to_come}{oldest}."))


def _reasons(answer: WhyAnswer, *, has_pool: bool) -> Iterator[Block]:
    if answer.queue and not answer.reasons:
        yield Sentence("Nothing is waiting.")
    for reason in answer.reasons:
        yield Heading(heading_of(reason))
        yield Sentence(reason.text)
        if example := reason.example:
            which = "It is" if reason.jobs == 1 else "One of them is"
            job = Phrase(f"{which} job ", named("job", example.id) if has_pool else example.id)
            yield Sentence(joined([job, named("task", example.task)], ", of task ") + ".", "note")
    if answer.sites:
        yield Heading("Cores at the sites")
        yield Table("cores-at-the-sites", _SITE_COLUMNS, list(map(_site_row, answer.sites)))


def heading_of(reason: Reason) -> str:
    return joined([label_of(reason), reason.jobs and counted(reason.jobs, "job")], ": ")


def label_of(reason: Reason) -> str:
    return _LABELS.get(reason.reason) or reason.reason.replace("_", " ").capitalize()


def _site_row(site: SiteCores) -> list[Cell]:
    cores = site.cores, site.claimed_cores, site.free_cores, site.retiring_cores, site.own_cores
    return [site.site, site.pilots, *cores, joined(named("user", share.user) for share in site.users[:3])]
