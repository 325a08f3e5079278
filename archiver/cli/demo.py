"""`demo`: the whole product on a private server, with no cluster and no pool."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archiver.cli.archiving import Paths

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from archiver.pipeline import Pipeline, Tally

_SAMPLE_NOTE = "This is a generated sample, not a real pool."
_DAY = 86400


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    paths: Paths = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the server running, and print its URL.")] = False,
    html: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the charts.")] = Path("condor-report.html"),
) -> None:
    """Start a private search server, archive the paths or a generated sample, and show the result."""
    import signal
    import sys

    from archiver.cli.output import print_line
    from archiver.cli.tallies import print_tally
    from archiver.config import Config
    from archiver.demo.server import LocalServer, fetch_opensearch
    from archiver.errors import ExitStatus
    from archiver.logs import configure_logging, log
    from archiver.service.passes import open_pipeline
    from archiver.sources.files import find_files

    configure_logging()
    find_files(paths or [])  # a wrong name should not cost a server's start
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the server is stopped on the way out
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    log.info("starting a private OpenSearch; the first run downloads it from conda-forge")
    with LocalServer(fetch_opensearch()) as server, _state_directory(keep=keep) as state_dir:
        # The machine's own configuration is not read: it would point at a real archive.
        pipeline = open_pipeline(Config.model_validate({"url": server.url, "state_dir": state_dir}))
        tally = _archive(pipeline, paths)
        print_line(f"Archived {', '.join(paths)}:" if paths else f"{_SAMPLE_NOTE} Its jobs and their attempts:")
        print_tally(tally, as_json=False)
        _show(pipeline, html, is_sample=not paths)
        if keep:
            server.detach()
            print_line(f"The server keeps running at {server.url}")
            print_line(f"Try:      condor-archiver report --url {server.url}")
            print_line(f"Stop it:  kill {server.pid}; then delete {server.directory} and {state_dir}")
    raise typer.Exit(ExitStatus.ATTENTION if tally.refused else ExitStatus.DONE)


def _state_directory(*, keep: bool) -> "AbstractContextManager[str]":
    import contextlib
    import tempfile

    prefix = "condor-archiver-demo-"
    return (
        contextlib.nullcontext(tempfile.mkdtemp(prefix=prefix)) if keep else tempfile.TemporaryDirectory(prefix=prefix)
    )


def _archive(pipeline: "Pipeline", paths: list[str] | None) -> "Tally":
    import time

    from archiver.cli.tallies import progress_bar
    from archiver.demo.jobs import sample_ads
    from archiver.demo.snapshots import sample_snapshots
    from archiver.service.backfill import FileBackfill
    from archiver.sources.batch import Batch, in_batches
    from archiver.store.searches import refresh
    from archiver.store.templates import install_templates

    install_templates(pipeline.connection)
    if paths:
        files = FileBackfill(pipeline, paths)
        with progress_bar() as progress:
            files.run(progress)
        files.reader.raise_if_empty()
        tally = files.tally
    else:
        now = int(time.time())
        tally = pipeline.drain("sample", in_batches(sample_ads(now)))
        pipeline.archive("sample", Batch(documents=list(sample_snapshots(now))))
    refresh(pipeline.connection)
    return tally


def _show(pipeline: "Pipeline", html: Path, *, is_sample: bool) -> None:
    import time

    from archiver.cli.output import print_line, print_table
    from archiver.dashboards.html import write_report
    from archiver.demo.summary import overview

    found = overview(pipeline.connection)
    for field, rows in found.breakdowns.items():
        print_line()
        print_table(
            ["User" if field == "UserName" else field, "Jobs", "Core hours", "Failed %"],
            [(name, jobs, hours, None if failed is None else 100 * failed) for name, jobs, hours, failed in rows],
        )
    now = int(time.time())
    if is_sample:
        write_report(pipeline.connection, html, since=now - _DAY, until=now, note=_SAMPLE_NOTE)
    else:
        write_report(pipeline.connection, html, since=(found.first or now) - 60, until=(found.last or now) + 60)
    print_line()
    print_line(f"Open {html} in a browser to see the dashboards as charts.")
