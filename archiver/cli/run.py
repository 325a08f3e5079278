"""`run`: the daemon, or one turn of each of its tasks."""

from collections.abc import Callable
from typing import Annotated

import typer

from archiver.cli.counts import print_summary
from archiver.cli.options import SERVER_FLAGS, SOURCE_FLAGS, ForceFlag, JsonFlag, with_config
from archiver.config import Config
from archiver.daemon.service import Service, run_once


@with_config(*SERVER_FLAGS, *SOURCE_FLAGS, "workers", "interval", "metrics_port", "encoding")
def run(
    config: Config,
    reload: Callable[[], Config],
    once: Annotated[bool, typer.Option("--once", help="Archive what is new, sample the pool once, and exit.")] = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Archive jobs as they finish, and sample the pool."""
    if once:
        print_summary(run_once(config, force=force), as_json=as_json)
    else:
        Service(config, reload, force=force).run()
