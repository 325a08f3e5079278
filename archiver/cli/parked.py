"""`parked`: resend or drop the records that wait for an index or a hook."""

from typing import Annotated

import typer

from archiver.cli import COMMANDS
from archiver.cli.counts import print_summary
from archiver.cli.ending import finish
from archiver.cli.options import SERVER_FLAGS, ForceFlag, JsonFlag, with_config
from archiver.cli.output import print_line
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.logs import log
from archiver.daemon.loop import Summary
from archiver.ingest.pipeline import open_pipeline
from archiver.state import State
from archiver.store.indices import refresh
from archiver.store.templates import install_templates
from archiver.upkeep.retrying import retry_parked
from archiver.upkeep.site_settings import check_before_archiving

parked = typer.Typer(help=COMMANDS["parked"], no_args_is_help=True)


@parked.command()
@with_config(*SERVER_FLAGS)
def retry(config: Config, force: ForceFlag = False, as_json: JsonFlag = False) -> None:
    """Send the parked records of this index prefix to this server, even if they were parked for another."""
    pipeline = open_pipeline(config)
    install_templates(pipeline.client, config)
    check_before_archiving(pipeline, force=force)
    counts, problems = retry_parked(pipeline, from_any_server=True, force=force)
    for problem in problems:
        log.error(problem)
    refresh(pipeline.client)
    print_summary(Summary(counts), as_json=as_json)


@parked.command()
@with_config(*SERVER_FLAGS)
def drop(
    config: Config,
    index: Annotated[str, typer.Argument(metavar="INDEX", help="As `status` names it, or `hooks`.")],
    yes: Annotated[bool, typer.Option("--yes", help="Really delete.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Permanently delete the records that wait for an index or the hooks. They may be the last copies of their jobs."""
    state = State(config.state_dir)
    if not (waiting := sum(group.records for group in state.parked.waiting() if group.index_name == index)):
        raise UsageError(f"no parked record waits for {index}", "`condor-archiver status` names the indices.")
    if not yes:
        problem = f"nothing was deleted: the records that wait for {index}, {waiting:,} in all, may have no other copy"
        raise UsageError(problem, "Give --yes to delete them for good.")
    dropped = state.parked.drop(index)
    finish({"dropped": dropped}, lambda: print_line(f"dropped {dropped}"), as_json=as_json)
