"""The wording of `why`."""

from collections.abc import Iterator
from itertools import chain

from archiver.questions.blocks import Block, Code, Heading, Sentence, Table, TableColumn, column, name_column
from archiver.questions.formatting import (
    Cell,
    Phrase,
    Value,
    command,
    counted,
    duration,
    for_admin,
    joined,
    moment,
    named,
)
from archiver.questions.report.job_counts import ANYWHERE
from archiver.questions.why.question import SiteCores, WhyAnswer
from archiver.questions.why.reasons import HeldJobs, Reason

_LABELS = {
    "dag_nodes": "DAG nodes",
    "dagman_limit": "DAGMan limit",
    "factory_downtime": "No pilots are sent",
    "factory_held": "Pilots are held",
    "factory_idle": "Pilots do not start",
    "no_free_slot": "No free slot is large enough",
    "no_pilots": "No machines",
    "schedd_busy": "The schedd is busy",
    "schedd_limit": "The schedd is at its limit",
    "sites_full": "All cores are in use",
    "start": "Refused by the machines' START",
    "too_large": "Too large for any machine",
    "unexplained": "No cause found",
}
_HELD_FOR: dict[object, str] = {"memory": "memory", "disk": "disk", "time_limit": "time"}
_HELD_COLUMNS = name_column("job"), column("reason"), name_column("task")
_SITE_COLUMNS = (
    name_column("site"),
    *map(column, ("pilots", "all", "claimed", "free", "retiring")),
    TableColumn("own", "These jobs"),
    column("largest_users"),
)


def why_sections(answer: WhyAnswer, prefix: str, *, is_now: bool) -> dict[str, list[Block]]:
    """Word the answer, in sections that a page can replace."""
    caveats: list[Block] = [Sentence(caveat, "warning") for caveat in answer.caveats]
    down = len(answer.collectors_down)
    return {
        "collectors_down": caveats[:down],
        "headline": [_headline(answer, prefix, is_now=is_now)],
        "caveats": caveats[down:],
        "reasons": list(_reasons(answer, is_now=is_now and not (answer.snapshot and answer.snapshot.stale))),
    }


def why_blocks(answer: WhyAnswer, prefix: str, *, is_now: bool) -> Iterator[Block]:
    return chain(*why_sections(answer, prefix, is_now=is_now).values())


def _headline(answer: WhyAnswer, prefix: str, *, is_now: bool) -> Block:
    if answer.snapshot is None:
        lack = f"The archive has no snapshot of the queues{'' if is_now else ' from that time or before'}"
        remedy = for_admin(" ", command("condor-archiver run --pool HOST"), f" takes them into {prefix}-queue-*.")
        return Sentence(f"{lack}, so it cannot tell." + remedy)
    taken, queue = moment(answer.snapshot.time), answer.queue
    if queue is None:
        hint = "" if answer.caveats else " Names must be exact."  # a caveat is the likelier cause
        return Sentence(Phrase("Nothing in the snapshot of ", taken, f" matches.{hint}"))
    waited = queue.longest_wait_seconds
    oldest = f". The oldest idle job had waited {duration(waited)}" if waited else ""
    states = {"running": queue.running, "idle": queue.idle, "held": queue.held}
    counts = [
        *(
            Phrase(Value(jobs, jobs={"state": state} | ({ANYWHERE: "1"} if state == "idle" else {})), f" {state}")
            for state, jobs in states.items()
        ),
        queue.unmaterialized and f"{queue.unmaterialized:,} not made yet",
        queue.waiting_dagmans and f"{counted(queue.waiting_dagmans, 'DAGMan job')} waiting",
    ]
    return Heading(Phrase("At ", taken, ": ", joined(counts), f"{oldest}."))


def _reasons(answer: WhyAnswer, *, is_now: bool) -> Iterator[Block]:
    if answer.queue and not answer.reasons:
        yield Sentence("Nothing is waiting.")
    for number, reason in enumerate(answer.reasons, 1):
        yield Heading(heading_of(reason))
        yield Sentence(reason.text)
        if reason.held:
            yield from _held(reason.held, reason.jobs or 0, f"held-jobs-{number}", is_now=is_now)
        if example := reason.example:
            which = "It is" if reason.jobs == 1 else "One of them is"
            job = Phrase(f"{which} job ", named("job", example.id))
            yield Sentence(joined([job, named("task", example.task)], ", of task ") + ".", "note")
    if sites := [site for site in answer.sites if site.pilots]:
        yield Heading("Cores at the sites")
        yield Table("cores-at-the-sites", _SITE_COLUMNS, list(map(_site_row, sites)))


def _held(held: HeldJobs, jobs: int, key: str, *, is_now: bool) -> Iterator[Block]:
    if held.fix:
        yield Sentence(held.fix)
    if is_now and held.commands:  # since an earlier time, the jobs may have been edited, or held for something else
        yield Code(held.commands[0], held.commands[1:])
        if held.jobs_in_commands < jobs:
            covered = f"This covers {held.jobs_in_commands:,} of the {jobs:,} jobs."
            yield Sentence(f"{covered} Once those are released, the next snapshot names others.", "note")
    if held.listed:
        shown = len(_HELD_COLUMNS) - (len({job.task for job in held.listed}) == 1)
        yield Table(key, _HELD_COLUMNS[:shown], [(job.id, job.reason, job.task)[:shown] for job in held.listed])
        if more := jobs - len(held.listed):
            yield Sentence(f"{more:,} more {'is' if more == 1 else 'are'} not listed.", "note")


def heading_of(reason: Reason) -> str:
    return joined([label_of(reason), reason.jobs and counted(reason.jobs, "job")], ": ")


def label_of(reason: Reason) -> str:
    if reason.held and (resource := _HELD_FOR.get(reason.figures["class"])):
        return f"Held for {resource}"
    return _LABELS.get(reason.reason) or reason.reason.replace("_", " ").capitalize()


def _site_row(site: SiteCores) -> list[Cell]:
    cores = site.cores, site.claimed_cores, site.free_cores, site.retiring_cores, site.own_cores
    return [site.site, site.pilots, *cores, joined(named("user", share.user) for share in site.users[:3])]
