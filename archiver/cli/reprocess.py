"""`reprocess`: derive the stored jobs and attempts again."""

from dataclasses import asdict
from typing import Annotated

import typer

from archiver.cli.counts import progress_bar
from archiver.cli.ending import finish
from archiver.cli.options import SERVER_FLAGS, ForceFlag, JsonFlag, Since, Until, with_config
from archiver.cli.output import print_line
from archiver.cli.time_range import site_times
from archiver.config import Config
from archiver.core.errors import ExitStatus
from archiver.ingest.pipeline import open_pipeline, with_usable_state
from archiver.upkeep import reprocess as reprocessing
from archiver.upkeep.reprocess import Reprocessed


@with_config(*SERVER_FLAGS, "workers")
def reprocess(
    config: Config,
    since: Since = None,
    until: Until = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what would change, and write nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Also delete the jobs that a hook now drops.")] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Recompute stored jobs and attempts with the current release, settings, privacy rules and hooks.

    It needs no history file, and can run beside the daemon. If it is interrupted, run it again.
    """
    times = site_times(config, since, until)
    with with_usable_state(config) as usable, progress_bar("Reprocessing") as progress:
        pipeline = open_pipeline(usable)
        result = reprocessing.reprocess(pipeline, times, progress, dry_run=dry_run, deletes=yes, force=force)
    summary = {"read": result.read, **asdict(result), "dry_run": dry_run}
    status = ExitStatus.ATTENTION if result.failed or result.dropped else ExitStatus.DONE
    finish(summary, lambda: _print(result, dry_run=dry_run), as_json=as_json, problems=result.problems, status=status)


def _print(result: Reprocessed, *, dry_run: bool) -> None:
    print_line(f"read {result.read}, changed {result.changed}, unchanged {result.unchanged}")
    details = {
        "moved to another index or id": result.moved,
        "deleted, because a hook drops them or their user was erased": result.deleted,
        "left as they were, though a hook now drops them; --yes deletes them": result.dropped,
        "snapshots and events that held a secret, and waiting records that changed": result.cleaned,
        "rows of the trends and the ledger in which the privacy rules hide a name": result.trends,
        "skipped, because a newer release wrote them or they have expired": result.skipped,
        "left as they were, for the reasons above": result.failed,
    }
    for label, count in details.items():
        if count:
            print_line(f"{label}: {count}")
    if dry_run:
        print_line("Nothing was written. Leave out --dry-run to make these changes.")
