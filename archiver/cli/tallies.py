"""Progress while archiving, and the counts at the end."""

import contextlib
import sys
from collections.abc import Iterator, Mapping

from archiver.cli.output import print_json, print_line, print_table
from archiver.conversion import FILTERS
from archiver.pipeline import Tally
from archiver.service.backfill import Progress
from archiver.service.verify import Comparison
from archiver.text import iso_time

_UNFINISHED = "Not finished: these counts leave out any source that failed. See the errors above, and run it again."


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda _done, _total: None
        return
    from rich import progress
    from rich.console import Console

    # It is redrawn by hand, because a process that forks may have no other thread.
    with progress.Progress(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("Archiving", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
        bar.update(task, completed=1, total=1, refresh=True)


def print_tally(
    tally: Tally,
    *,
    as_json: bool,
    gaps_found: int = 0,
    files_failed: int = 0,
    finished: bool = True,
    names_letters: bool = True,
) -> None:
    if as_json:
        details = {"filtered_by_reason": dict(tally.filtered), "gaps_found": gaps_found, "files_failed": files_failed}
        print_json(tally.summary() | details)
        return
    print_line(
        f"read {tally.read}, stored {tally.stored}, already there {tally.already_there}, refused {tally.refused}"
    )
    for reason, count in tally.filtered.items():
        print_line(f"skipped {count}: {FILTERS[reason]}")
    if tally.refused and names_letters:
        print_line("`condor-archiver dead-letters list` shows what was refused, and why.")
    if gaps_found:
        print_line("Some history was out of reach: `condor-archiver status` shows the gaps.")
    if files_failed:
        print_line(f"files that could not be read to their end: {files_failed}")
    if not finished:
        print_line(_UNFINISHED)


def print_comparisons(comparisons: Mapping[str, Comparison], *, as_json: bool, finished: bool) -> None:
    sources = [
        {
            "source": source,
            "checked": found.checked,
            "missing": len(found.missing),
            "repaired": found.repaired,
            "unidentified": found.unidentified,
            "cut_short": found.cut_short,
        }
        for source, found in sorted(comparisons.items())
    ]
    missing = [
        {"source": source, "id": place.id, "ended": iso_time(place.time) if place.time else None}
        for source, found in sorted(comparisons.items())
        for place in found.missing
    ]
    if as_json:
        print_json({"sources": sources, "missing": missing})
        return
    for record in missing:
        print_line(f"missing  {record['id']}  {record['ended'] or ''}")
    columns = ("source", "checked", "missing", "repaired")
    print_table([name.title() for name in columns], ([row[name] for name in columns] for row in sources))
    if any(len(found.missing) > found.repaired for found in comparisons.values()):
        print_line("--repair archives what is missing; `condor-archiver dead-letters list` shows what is refused.")
    if not finished:
        print_line(_UNFINISHED)
