"""`backfill`: archive files or whole histories."""

from typing import Annotated

import typer

from archiver.cli.counts import print_summary, progress_bar
from archiver.cli.options import (
    REMOTE_FLAGS,
    SERVER_FLAGS,
    ForceFlag,
    JsonFlag,
    PathsArgument,
    Since,
    Until,
    require_input,
    with_config,
)
from archiver.cli.time_range import site_times
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.upkeep import backfill as backfills


@with_config(*SERVER_FLAGS, *REMOTE_FLAGS, "encoding")
def backfill(
    config: Config,
    paths: PathsArgument = None,
    since: Since = None,
    until: Until = None,
    from_adstash: Annotated[
        str | None,
        typer.Option(
            metavar="INDEX",
            help="Read these indices of condor_adstash or the CMS spider, from old_cluster.url if that is set.",
        ),
    ] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Archive history files. With no path, archive the whole history of the chosen schedds."""

    if from_adstash and paths:
        raise UsageError("--from-adstash takes no paths", "Run one backfill for each.")
    if not from_adstash:
        require_input(config, paths)
    times = site_times(config, since, until)
    with progress_bar() as progress:
        summary = backfills.backfill(config, paths or [], from_adstash, times, progress, force=force)
    print_summary(summary, as_json=as_json)
