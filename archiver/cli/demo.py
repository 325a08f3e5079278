"""`demo`: the whole product on a private server, with no cluster and no pool."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from archiver.cli.archiving import Paths

if TYPE_CHECKING:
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
    import contextlib
    import os
    import shutil
    import signal
    import sys
    import tempfile

    from archiver.cli.output import print_line
    from archiver.cli.tallies import print_tally
    from archiver.config import Config
    from archiver.demo.server import LocalServer, fetch_opensearch
    from archiver.errors import ExitStatus, UsageError
    from archiver.logs import configure_logging, log
    from archiver.service.passes import open_pipeline
    from archiver.sources.files import find_files

    configure_logging()
    # A wrong name should not cost a server's start.
    if paths and not find_files(paths):
        raise UsageError(f"there are no files in {', '.join(paths)}", "Give history files, or no path for a sample.")
    if html.is_dir() or not os.access(html if html.exists() else html.parent, os.W_OK):
        raise UsageError(f"cannot write {html}", "Name a file in a directory of your own with --html.")
    signal.signal(signal.SIGHUP, lambda number, _frame: sys.exit(128 + number))  # so that the server is stopped
    log.info("starting a private OpenSearch; the first run downloads it from conda-forge")
    with LocalServer(fetch_opensearch()) as server, contextlib.ExitStack() as cleanup:
        state_dir = tempfile.mkdtemp(prefix="condor-archiver-demo-")
        cleanup.callback(shutil.rmtree, state_dir, ignore_errors=True)
        # The machine's own configuration is not read: it would point at a real archive.
        pipeline = open_pipeline(Config.model_validate({"url": server.url, "state_dir": state_dir}))
        tally, files_failed = _archive(pipeline, paths)
        print_line(f"Archived {', '.join(paths)}:" if paths else f"{_SAMPLE_NOTE} Its jobs and their attempts:")
        print_tally(tally, as_json=False, files_failed=files_failed, names_letters=False)
        _show(pipeline, html, is_sample=not paths)
        if keep:
            print_line()
            print_line(f"The server keeps running at {server.url}. Try:")
            for command in _commands_to_try(pipeline, tally, is_sample=not paths):
                print_line(f"  condor-archiver {command} --url {server.url}")
            print_line("To stop it and delete its data:")
            print_line(f"  kill -9 {server.pid}; rm -r {shlex.join([str(server.directory), state_dir])}")
            server.detach()
            cleanup.pop_all()
    raise typer.Exit(ExitStatus.ATTENTION if tally.refused or files_failed else ExitStatus.DONE)


def _commands_to_try(pipeline: "Pipeline", tally: "Tally", *, is_sample: bool) -> list[str]:
    from archiver.store.searches import search

    worst = {"size": 1, "_source": ["UserName"], "sort": [{"JobFailed": "desc"}]}
    hits = search(pipeline.connection, "jobs", worst)["hits"]["hits"]
    since = "" if is_sample else " --since 1990-01-01"
    commands = ["report"] if is_sample else [f"report jobs{since}"]  # files bring no snapshots
    for hit in hits:
        commands.append(f"job {shlex.quote(hit['_id'])}")
        if user := hit.get("_source", {}).get("UserName"):
            commands.append(f"advise --user {shlex.quote(user)}{since}")
            commands += [f"why --user {shlex.quote(user)}"] * is_sample
    letters = f"dead-letters list --state-dir {shlex.quote(str(pipeline.config.state_dir))}"
    return commands + [letters] * bool(tally.refused)


def _archive(pipeline: "Pipeline", paths: list[str] | None) -> "tuple[Tally, int]":
    """The counts, and how many files could not be read to their end."""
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
        tally, files_failed = files.tally, len(files.reader.failures)
    else:
        now = int(time.time())
        tally, files_failed = pipeline.drain("sample", in_batches(sample_ads(now))), 0
        pipeline.archive("sample", Batch(documents=list(sample_snapshots(now))))
    refresh(pipeline.connection)
    return tally, files_failed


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
