"""`verify`: compare histories with the archive."""

from collections.abc import Mapping, Sized
from typing import Annotated

import typer

from archiver.cli.counts import NOT_FINISHED_NOTICE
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
from archiver.cli.output import print_json, print_line, print_table
from archiver.cli.time_range import site_times
from archiver.config import Config
from archiver.core.times import iso_time
from archiver.upkeep import verify as verifying


@with_config(*SERVER_FLAGS, *REMOTE_FLAGS, "encoding")
def verify(
    config: Config,
    paths: PathsArgument = None,
    repair: Annotated[bool, typer.Option("--repair", help="Archive what is missing, and delete duplicates.")] = False,
    since: Since = None,
    until: Until = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare history with the archive, and print the records that are missing or stored twice.

    It reads the given files, or with no path the history of the chosen schedds.
    """

    require_input(config, paths)
    summary = verifying.verify(config, paths or [], site_times(config, since, until), repair=repair, force=force)
    _print_comparisons(summary.results_by_source, as_json=as_json, finished=not summary.failures)
    raise typer.Exit(summary.status)


def _size(value: int | Sized) -> int:
    return len(value) if isinstance(value, Sized) else value


def _print_comparisons(comparisons: Mapping[str, verifying.Comparison], *, as_json: bool, finished: bool) -> None:
    by_source = sorted(comparisons.items())
    sources = [
        {"source": source} | {name: _size(value) for name, value in vars(comparison).items()}
        for source, comparison in by_source
    ]
    missing = [
        {"source": source, "id": key.id, "ended": iso_time(key.time) if key.time else None}
        for source, comparison in by_source
        for key in comparison.missing
    ]
    doubled = [{"source": source, "id": key} for source, comparison in by_source for key in sorted(comparison.doubled)]
    if as_json:
        print_json({"sources": sources, "missing": missing, "doubled": doubled})
        return
    for record in missing:
        print_line(f"missing  {record['id']}  {record['ended'] or ''}")
    for double in doubled:
        print_line(f"doubled  {double['id']}")
    columns = ("source", "checked", "missing", "repaired", "doubled", "doubles_repaired")
    rows = ([row[name] for name in columns] for row in sources)
    print_table([name.replace("_", " ").capitalize() for name in columns], rows)
    if any(comparison.is_repairable for comparison in comparisons.values()):
        print_line("--repair archives what is missing, and deletes duplicates.")
        print_line("If it has been tried, `condor-archiver status` shows what was refused or parked.")
    if unidentified := sum(comparison.unidentified for comparison in comparisons.values()):
        print_line(f"Records that could not be identified, and so were not compared: {unidentified:,}.")
    if unreadable := sum(comparison.unreadable for comparison in comparisons.values()):
        print_line(f"Records that were not compared, because their index is closed or unreadable: {unreadable:,}.")
        print_line("`condor-archiver doctor` names the index.")
    if torn := [source for source, comparison in by_source if comparison.maybe_torn]:
        print_line(f"A torn record may have changed or hidden jobs of {', '.join(torn)}.")
        print_line("Only the history files can correct that: `condor-archiver status` shows the gap.")
    if not finished:
        print_line(NOT_FINISHED_NOTICE)
