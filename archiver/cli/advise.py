"""`advise`: what to request next time. All that it prints can be pasted into a submit file."""

from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from archiver.analysis.wording import counted, duration, joined, megabytes, percent
from archiver.cli.asking import Data, Schedd, Site, Task, User, no_match, select
from archiver.cli.options import SERVER, Json, Since, Until, with_config
from archiver.cli.output import print_json, print_line
from archiver.errors import UsageError

if TYPE_CHECKING:
    from archiver.config import Config


class Goal(StrEnum):
    WASTE = "waste"
    THROUGHPUT = "throughput"


@with_config(*SERVER, quick=True)
def advise(
    config: "Config",
    user: User = None,
    task: Task = None,
    site: Site = None,
    schedd: Schedd = None,
    since: Since = None,
    until: Until = None,
    goal: Annotated[Goal, Option(help="Size memory for the least waste, or the most throughput.")] = Goal.WASTE,
    min_jobs: Annotated[int, Option(metavar="N", min=1, help="Decline a step with fewer measured jobs.")] = 20,
    json: Json = False,
) -> None:
    """Recommend memory, disk, cores and wall time for each step, as lines for a submit file."""
    from archiver.analysis import advice
    from archiver.analysis.selection import documents
    from archiver.analysis.submit_lines import comment
    from archiver.store.connection import Connection

    if user is None and task is None:
        raise UsageError("no jobs are named", "Give --user or --task.")
    query = select(since, until, user=user, task=task, site=site, schedd=schedd).query(config)
    answer = advice.advise(documents(Connection(config), "jobs", query, _source=advice.FIELDS), goal.value, min_jobs)
    if json:
        print_json(answer)
        return
    for number, step in enumerate(answer["steps"]):
        if number:
            print_line()
        title = joined([step["task"] or "Jobs of no task", step["step"] and f"step {step['step']}"])
        print_line(comment(f"{title}: {counted(step['jobs'], 'job')}"), "bold")
        for note in _notes(step):
            print_line(comment(note))
        for line in step["submit"]:
            print_line(line, "green")
    if left_out := answer["workers_and_managers"]:
        print_line()
        print_line(comment(f"Left out: {counted(left_out, 'job')} of workers, of DAGMan or of the schedd itself."))
    elif not answer["steps"]:
        print_line(no_match(config, "job"))


def _notes(step: Data) -> Iterator[str]:
    if step["declined"]:
        yield f"Too few jobs: {step['declined']}."
    wordings = {
        "memory_mb": ("Memory", megabytes),
        "disk_mb": ("Disk", megabytes),
        "cpus": ("Cores", lambda cores: f"{cores:.2g}"),
        "wall_seconds": ("Run time", duration),
    }
    for name, (label, word) in wordings.items():
        if found := step[name]:
            usual = found["usually_requested"]
            facts = [f"up to {word(found['largest_seen'])} used", usual and f"{word(usual)} usually requested"]
            retries = "retry_rate" in found and f"about {percent(found['retry_rate'])} of jobs will run again"
            yield f"{label}: {joined([joined(facts), _saving(found['saving']), retries], '; ')}."
        elif not step["declined"]:
            yield f"{label}: too few jobs recorded it."
        if bound := step["lower_bounds"].get(name):
            stopped, limit = counted(bound["jobs"], "job"), word(bound["more_than"])
            yield f"{label}: {stopped} needed more than the limit, of up to {limit}. How much more is not known."
    for node in step["node_types"]:
        times = node["run_seconds"]
        yield (
            f"On {node['node_type']}: median {duration(times['median'])}, "
            f"95th percentile {duration(times['p95'])}, {counted(node['jobs'], 'job')}."
        )


def _saving(share: float | None) -> str | None:
    if share is None or abs(share) < 0.005:
        return None
    return f"this saves {percent(share)}" if share > 0 else f"this takes {percent(-share)} more"
