"""`retention`: delete expired indices."""

from functools import partial
from typing import Annotated

import typer

from archiver.cli.ending import finish
from archiver.cli.options import SERVER_FLAGS, ForceFlag, JsonFlag, with_config
from archiver.cli.output import print_line, print_table
from archiver.config import Config
from archiver.config.recorded import EXPIRING
from archiver.core.errors import ExitStatus
from archiver.core.times import human_duration
from archiver.ingest.pipeline import open_pipeline, with_usable_state
from archiver.records.kinds import KINDS
from archiver.records.snapshots.trends import TREND_NAMES
from archiver.records.unfinished import UNFINISHED
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.indices import check_read_access
from archiver.upkeep.retention import apply_retention, expired_indices, sizes_of
from archiver.upkeep.roll_up import RolledUp
from archiver.upkeep.site_settings import note_settings, require_site_settings


@with_config(*SERVER_FLAGS, interactive=True)
def retention(
    config: Config,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and delete nothing.")] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Delete the indices that are past the ages set in [retention]. The daemon does this every hour.

    Snapshots are first rolled up into trends, and are kept if that fails.
    """

    client = Client(config)
    archive = Archive.for_upkeep(config, client)
    check_read_access(client)
    archive.require_archive()
    # A roll-up applies the privacy rules.
    recorded = require_site_settings(client, config, (*EXPIRING, "privacy."), force=force, dry_run=dry_run)
    ages = {kind: config.retention.of(kind) for kind in (*KINDS, TREND_NAMES) if kind != UNFINISHED}
    if dry_run:
        expired, problems = sizes_of(archive, expired_indices(client, archive))
        rolled_up = RolledUp(problems=problems)
    else:
        note_settings(client, config, recorded, derives=False)
        with with_usable_state(config) as usable:
            expired, rolled_up = apply_retention(open_pipeline(usable))
    problems, kept_back = rolled_up.problems, bool(rolled_up.waiting_since or rolled_up.problems)
    indices = [{"index": index, "documents": documents} for index, documents in expired.items()]
    kept = {kind: age or None for kind, age in ages.items()}
    summary = {"dry_run": dry_run, "keep_seconds": kept, "expired": indices, "rolled_up": rolled_up.hours}
    print_text = partial(_print_expired, ages, expired, dry_run=dry_run, kept_back=kept_back)
    status = ExitStatus.UNFINISHED if kept_back else ExitStatus.DONE
    finish(summary, print_text, as_json=as_json, problems=problems, warnings=rolled_up.warnings, status=status)


def _print_expired(ages: dict[str, float], expired: dict[str, int], *, dry_run: bool, kept_back: bool) -> None:
    periods = (f"{kind} {human_duration(age) if age else 'for ever'}" for kind, age in ages.items())
    print_line(f"Kept: {', '.join(periods)}")
    if expired:
        print_table(["Would delete" if dry_run else "Deleted", "Documents"], expired.items())
    elif not kept_back:
        print_line("No index has expired.")
