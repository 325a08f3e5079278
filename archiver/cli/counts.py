"""Shows progress while archiving, and prints the counts at the end."""

import contextlib
import sys
import time
from collections.abc import Iterator

import typer
from rich import progress
from rich.console import Console

from archiver.cli.output import print_json, print_line
from archiver.core.logs import Progress, log
from archiver.daemon.loop import Summary
from archiver.ingest.conversion import SKIP_REASONS
from archiver.ingest.pipeline import Counts

_LOG_SECONDS = 60
NOT_FINISHED_NOTICE = (
    "Not finished: see the errors above, and run it again. If a source failed, these counts leave it out."
)


@contextlib.contextmanager
def progress_bar(label: str = "Archiving") -> Iterator[Progress]:
    """Yield a function that shows progress: as a bar on a terminal, and otherwise as a log line each minute."""
    if not sys.stderr.isatty():
        yield _progress_log(label)
        return
    # The bar is redrawn by hand, because a process that forks may have no other thread.
    with progress.Progress(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
        bar.update(task, completed=1, total=1, refresh=True)


def _progress_log(label: str) -> Progress:
    logged_at = time.monotonic()

    def report(done: int, total: int | None) -> None:
        nonlocal logged_at
        if total and time.monotonic() - logged_at >= _LOG_SECONDS:
            logged_at = time.monotonic()
            log.info(label.lower(), percent_done=round(100 * done / total))

    return report


def print_summary(summary: Summary, *, as_json: bool) -> None:
    """Print what became of the records, and end the command with the summary's exit status."""
    print_counts(summary.counts, as_json=as_json, gaps_found=summary.gaps_found, files_failed=summary.files_failed)
    if summary.failures and not as_json:
        print_line(NOT_FINISHED_NOTICE)
    raise typer.Exit(summary.status)


def print_counts(
    counts: Counts, *, as_json: bool, gaps_found: int = 0, files_failed: int = 0, mention_dead_letters: bool = True
) -> None:
    if as_json:
        details = {"filtered_by_reason": dict(counts.filtered), "gaps_found": gaps_found, "files_failed": files_failed}
        print_json(counts.summary() | details)
        return
    print_line(
        f"read {counts.read}, stored {counts.stored}, already there {counts.already_there}, refused {counts.refused}"
    )
    for reason, count in counts.filtered.items():
        print_line(f"skipped {count}: {SKIP_REASONS[reason]}")
    if counts.refused and mention_dead_letters:
        print_line("`condor-archiver dead-letters list` shows what was refused, and why.")
    if counts.parked:
        print_line(f"parked {counts.parked}: the daemon or the next run stores them once the fault above is mended")
    if gaps_found:
        print_line("Some history was out of reach or torn: `condor-archiver status` shows the gaps.")
    if files_failed:
        print_line(f"files that could not be read to their end: {files_failed}")
