"""`demo`: the whole product on a server of its own, with no cluster and no pool."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from archiver.cli.counts import print_counts, progress_bar
from archiver.cli.options import EncodingOption, PathsArgument
from archiver.cli.output import print_blocks, print_line
from archiver.config.settings import WebSettings
from archiver.config.values import checked_encoding
from archiver.core.errors import ExitStatus, UsageError
from archiver.core.logs import configure_logging, log
from archiver.demo.tour import SAMPLE_NOTE, Tour
from archiver.ingest.sources.files import find_files
from archiver.questions.blocks import Break, Sentence
from archiver.web.server import listen, serve_site, site_url


def demo(
    paths: PathsArgument = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the server running, and print its URL.")] = False,
    html: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the charts.")] = Path("condor-report.html"),
    serve: Annotated[bool, typer.Option("--serve", help="Serve the web site on it, until Ctrl-C.")] = False,
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The web site's port.")] = 8080,
    encoding: EncodingOption = None,
) -> None:
    """Start a search server on loopback, archive the paths or a generated sample, and show the result."""
    configure_logging()
    # Check the arguments first, since starting the server is slow.
    if paths and not find_files(paths):
        raise UsageError(f"there are no files in {', '.join(paths)}", "Give history files, or no path for a sample.")
    if html.is_dir() or not os.access(html if html.exists() else html.parent, os.W_OK):
        raise UsageError(f"cannot write {html}", "Give --html a file in a writable directory.")
    try:
        encoding = checked_encoding(encoding) if encoding else None
    except ValueError as error:
        raise UsageError(f"--encoding {error}", "Correct it, or leave it out.") from None
    signal.signal(signal.SIGHUP, lambda number, _frame: sys.exit(128 + number))  # so that the server is stopped
    log.info("starting an OpenSearch on loopback; the first run downloads it from conda-forge")
    if paths:
        log.warning("that server has no login, so other accounts on this machine can read these jobs while it runs")
    with contextlib.ExitStack() as cleanup:
        web = WebSettings(port=port)
        listener = cleanup.enter_context(listen(web)) if serve else None
        tour = Tour(cleanup, paths, encoding)
        tour.archive(progress_bar)
        print_line(f"Archived {', '.join(paths)}:" if paths else f"{SAMPLE_NOTE} Its jobs and their attempts:")
        print_counts(tour.counts, as_json=False, files_failed=tour.files_failed, mention_dead_letters=False)
        print_blocks(tour.breakdowns())
        tour.write_page(html)
        print_blocks([Break(), Sentence(f"Open {html} in a browser to see the dashboards as charts.")])
        if keep:
            print_blocks([Break(), *tour.next_steps()])
            tour.keep()
        if listener:
            print_blocks([Break(), Sentence(f"Open {site_url(listener)} for the web site. Ctrl-C stops it.")])
            sys.stdout.flush()
            serve_site(tour.config.model_copy(update={"web": web}), listener, "" if paths else SAMPLE_NOTE)
    raise typer.Exit(ExitStatus.ATTENTION if tour.counts.refused or tour.files_failed else ExitStatus.DONE)
