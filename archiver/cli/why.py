"""`why`: what keeps jobs waiting, or a site saturated."""

import time
from typing import TYPE_CHECKING, Annotated

from typer import Option

from archiver.analysis.wording import counted, duration, joined
from archiver.cli.asking import Data, Site, Task, User, print_heading, select
from archiver.cli.options import SERVER, Json, with_config
from archiver.cli.output import print_json, print_line, print_table
from archiver.errors import UsageError
from archiver.text import parse_time

if TYPE_CHECKING:
    from archiver.config import Config


@with_config(*SERVER, quick=True)
def why(
    config: "Config",
    user: User = None,
    task: Task = None,
    site: Site = None,
    at: Annotated[
        str | None, Option(metavar="TIME", help="At this time, not now: 2026-03-01T12:00 (UTC), or an age such as 2d.")
    ] = None,
    json: Json = False,
) -> None:
    """Explain why jobs wait, or why a site is saturated, from the pool's snapshots."""
    from archiver.analysis.pool_state import read_state
    from archiver.analysis.waiting import explain
    from archiver.store.connection import Connection

    if user is None and task is None and site is None:
        raise UsageError("nothing is asked about", "Give --user, --task or --site.")
    selection, moment = select(user=user, task=task, site=site), None if at is None else parse_time(at, "--at")
    answer = explain(read_state(Connection(config), selection, moment), int(time.time()) if moment is None else moment)
    if json:
        print_json(answer)
    elif answer["snapshot"] is None:
        print_line(
            f"{config.index_prefix}-queue-* has no snapshot{'' if at is None else ' from that time or before'}, "
            "so the archive cannot tell. `condor-archiver run --pool HOST` takes them."
        )
    else:
        _print_answer(answer)


def _print_answer(answer: Data) -> None:
    snapshot, queue = answer["snapshot"], answer["queue"]
    if queue is None:
        print_line(f"Nothing in the snapshot of {snapshot['time']} matches. Names must be exact.")
    else:
        longest = (
            queue["longest_wait_seconds"]
            and f"; the oldest idle job came {duration(queue['longest_wait_seconds'])} before"
        )
        counts = joined(f"{queue[state]:,} {state}" for state in ("running", "idle", "held"))
        print_line(f"At {snapshot['time']}: {counts}{longest or ''}.", "bold")
    for caveat in answer["caveats"]:
        print_line(caveat, "yellow")
    if queue and not answer["reasons"]:
        print_line("Nothing is waiting.")
    for reason in answer["reasons"]:
        label = reason["reason"].replace("_", " ").capitalize().replace("Dagman", "DAGMan").replace("Dag", "DAG")
        print_heading(joined([label, reason["jobs"] and counted(reason["jobs"], "job")], ": "))
        print_line(reason["text"])
    if answer["sites"]:
        print_heading("Cores at the sites")
        columns = ("pilots", "cores", "claimed_cores", "free_cores", "retiring_cores", "own_cores")
        rows = (
            [site["site"], *(site[name] for name in columns), joined(user["user"] for user in site["users"][:3])]
            for site in answer["sites"]
        )
        print_table(["Site", "Pilots", "All", "Claimed", "Free", "Retiring", "Own", "Largest users"], rows)
