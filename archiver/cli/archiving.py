"""The commands that put jobs in the archive: `setup`, `run`, `backfill`, `convert` and `verify`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from archiver.cli.options import SERVER, SOURCES, Json, Since, Until, with_config
from archiver.errors import ExitStatus, UsageError

if TYPE_CHECKING:
    from archiver.config import Config

Paths = Annotated[
    list[str] | None, typer.Argument(metavar="[PATH]...", help="Files, directories, or - for standard input.")
]
_REMOTE = ("pool", "schedd", "shard", "workers")


def register(app: typer.Typer) -> None:
    for command in (setup, run, backfill, convert, verify):
        app.command()(command)


def _time_range(since: str | None, until: str | None) -> tuple[int, int | None]:
    from archiver.text import parse_time

    start, end = parse_time(since, "--since") if since else 0, parse_time(until, "--until") if until else None
    if end is not None and end <= start:
        raise UsageError("--until is not after --since", "Swap them; an age such as 2d counts back from now.")
    return start, end


def _require_input(config: "Config", paths: list[str] | None) -> None:
    if not paths and not config.pool:
        raise UsageError("there is nothing to read", "Give files or directories, or a pool with --pool HOST:PORT.")


@with_config(*SERVER, "kibana_url")
def setup(config: "Config", as_json: Json = False) -> None:
    """Install the index templates, and with --kibana-url the dashboards."""
    from archiver.cli.output import print_json, print_line, print_table
    from archiver.store.connection import Connection
    from archiver.store.templates import install_templates

    outcomes = install_templates(Connection(config), replace=True)
    templates = {f"{config.index_prefix}-{kind}": outcome for kind, outcome in outcomes.items()}
    if not as_json:
        print_table(["Template", "State"], templates.items())
    dashboards = None
    if config.kibana_url:
        from archiver.dashboards.install import install_dashboards

        dashboards = install_dashboards(config)
    if as_json:
        print_json({"templates": templates, "dashboards": dashboards})
    elif dashboards:
        print_line(dashboards)


@with_config(*SERVER, *SOURCES, "workers", "interval", "metrics_port")
def run(
    config: "Config",
    reload: Callable[[], "Config"],
    once: Annotated[bool, typer.Option("--once", help="Make one complete pass, and exit.")] = False,
    as_json: Json = False,
) -> None:
    """Archive jobs as they finish, and sample the pool."""
    from archiver.cli.tallies import print_tally
    from archiver.service.daemon import Daemon, run_one_pass

    if not once:
        Daemon(config, reload).run()
        return
    summary = run_one_pass(config)
    print_tally(summary.tally, as_json=as_json, gaps_found=summary.gaps_found, finished=not summary.failures)
    raise typer.Exit(summary.status)


@with_config(*SERVER, *_REMOTE)
def backfill(
    config: "Config",
    paths: Paths = None,
    since: Since = None,
    until: Until = None,
    from_adstash: Annotated[
        str | None, typer.Option(metavar="INDEX", help="Read this index of condor_adstash.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Archive files, or with no path all the history of the chosen schedds."""
    from archiver.cli.tallies import print_tally, progress_bar
    from archiver.service import backfill as backfills
    from archiver.service.passes import Summary, open_pipeline, with_usable_state
    from archiver.service.retrying import forget_settled_letters
    from archiver.store.searches import refresh
    from archiver.store.templates import install_templates

    if from_adstash and paths:
        raise UsageError("--from-adstash takes no paths", "Run one backfill for each.")
    if not from_adstash:
        _require_input(config, paths)
    start, end = _time_range(since, until)
    with with_usable_state(config) as usable:
        pipeline = open_pipeline(usable, since=start, until=end)
        files = backfills.FileBackfill(pipeline, paths) if paths else None
        install_templates(pipeline.connection)
        with progress_bar() as progress:
            if files:
                files.run(progress)
                files.reader.raise_if_empty()
                summary = Summary(files.tally)
            elif from_adstash:
                summary = Summary(backfills.backfill_adstash(pipeline, from_adstash, progress))
            else:
                summary = backfills.for_each_history(pipeline, backfills.backfill_history, progress)
        if not summary.server_failed:
            refresh(pipeline.connection)
            forget_settled_letters(pipeline)
    failed = len(files.reader.failures) if files else 0
    print_tally(
        summary.tally,
        as_json=as_json,
        gaps_found=summary.gaps_found,
        files_failed=failed,
        finished=not summary.failures,
    )
    raise typer.Exit(summary.status or (ExitStatus.ATTENTION if failed else ExitStatus.DONE))


@with_config()
def convert(
    config: "Config",
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, directories, or - for standard input.")],
    since: Since = None,
    until: Until = None,
) -> None:
    """Print the documents as JSON lines. Needs no server."""
    from archiver.cli.output import print_json
    from archiver.conversion import FILTERS, Converter
    from archiver.logs import log
    from archiver.pipeline import Tally, report_refusals
    from archiver.sources.files import FileReader

    start, end = _time_range(since, until)
    converter, reader, tally = Converter(config, archiving=False, since=start, until=end), FileReader(paths), Tally()
    if converter.hooks:
        converter.hooks.check()
    for batch in reader.batches():
        converted = converter.convert(batch.ads, "")
        for document in converted.documents:
            print_json(document.body, one_line=True)
        report_refusals(converted.refused, "refused an ad")
        tally.add(Tally(refused=len(converted.refused), filtered=converted.filtered))
    reader.raise_if_empty()
    for reason, count in tally.filtered.items():
        log.info("skipped ads", count=count, reason=FILTERS[reason])
    if tally.refused:
        log.warning("refused ads", count=tally.refused)
    raise typer.Exit(ExitStatus.ATTENTION if tally.refused or reader.failures else ExitStatus.DONE)


@with_config(*SERVER, *_REMOTE)
def verify(
    config: "Config",
    paths: Paths = None,
    repair: Annotated[bool, typer.Option("--repair", help="Archive what is missing.")] = False,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
) -> None:
    """Compare files, or with no path the chosen schedds, with the archive, and print what is missing."""
    from contextlib import nullcontext
    from functools import partial

    from archiver.cli.tallies import print_comparisons
    from archiver.service.backfill import FILES, for_each_history
    from archiver.service.passes import Summary, open_pipeline, with_usable_state
    from archiver.service.retrying import forget_settled_letters
    from archiver.service.verify import verify_files, verify_history
    from archiver.sources.files import FileReader
    from archiver.store.searches import refresh
    from archiver.store.templates import install_templates

    _require_input(config, paths)
    start, end = _time_range(since, until)
    with with_usable_state(config) if repair else nullcontext(config) as usable:
        pipeline = open_pipeline(usable, since=start, until=end)
        reader = FileReader(paths) if paths else None
        if repair:
            install_templates(pipeline.connection)
        if reader:
            summary = Summary(values={FILES: verify_files(pipeline, reader, repair=repair)})
            reader.raise_if_empty()
        else:
            summary = for_each_history(pipeline, partial(verify_history, repair=repair))
        if repair and not summary.server_failed:
            refresh(pipeline.connection)
            forget_settled_letters(pipeline)
    print_comparisons(summary.values, as_json=as_json, finished=not summary.failures)
    unsettled = any(len(found.missing) > found.repaired for found in summary.values.values())
    raise typer.Exit(summary.status or (ExitStatus.ATTENTION if unsettled or (reader and reader.failures) else 0))
