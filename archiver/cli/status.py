"""`status`: how archiving is going, from the state directory alone."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from archiver.cli.ending import finish
from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.output import print_line, print_table
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.text import without_login
from archiver.core.times import human_duration, iso_time_or_none
from archiver.state import State, backoff
from archiver.state.database import DamagedError
from archiver.state.files import is_locked
from archiver.state.gaps import Gap
from archiver.state.parked import HOOKS, PARKED, Waiting
from archiver.state.per_job_files import PerJobFiles
from archiver.state.source_id import SourceId, SourceKind
from archiver.state.state import OUTCOMES, SourceStatus


@with_config(*SERVER_FLAGS)
def status(
    config: Config,
    dismiss_gap: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="Accept that this gap's jobs are lost. Can be repeated.")
    ] = None,
    reset_backoff: Annotated[
        bool, typer.Option("--reset-backoff", help="Send queries that timed out again without waiting.")
    ] = False,
    resume_deleting: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Say that no other program needs this per-job directory's files any more."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show each source's last success, lag, backlog, gaps and dead letters. It needs no daemon and no server."""
    state = State(config.state_dir)
    state.database.check()
    _dismiss(state, dismiss_gap or [])
    if reset_backoff:
        typer.echo(f"Queries whose backoff was reset: {backoff.clear_all(state)}.", err=True)
    if resume_deleting:
        _resume_deleting(state, resume_deleting.absolute())
    finish(_as_json(state, time.time()), lambda: _print_text(state, time.time()), as_json=as_json)


def _dismiss(state: State, ids: list[int]) -> None:
    gaps = {gap.id: gap for gap in state.gaps.open()} if ids else {}
    if unknown := [gap_id for gap_id in ids if gap_id not in gaps]:
        raise UsageError(f"no open gap has the id {unknown[0]}", "`condor-archiver status` lists them.")
    for gap_id in dict.fromkeys(ids):
        state.gaps.dismiss(gap_id)
        typer.echo(f"Dismissed gap {gap_id}, from {gaps[gap_id].time_range_text}.", err=True)


def _resume_deleting(state: State, directory: Path) -> None:
    files = PerJobFiles(state.database, str(SourceId(SourceKind.PER_JOB, str(directory))))
    if not files.taken():
        remedy = "Give the directory as `condor-archiver status` names it."
        raise UsageError(f"no other program was seen to take files from {directory}", remedy)
    files.forget_taken()
    state.note_warnings(files.source, [])
    typer.echo(f"Forgot that another program took files from {directory}.", err=True)


def _describe(source: SourceStatus, gaps: list[Gap], now: float) -> dict[str, object]:
    lag = source.lag(now)
    return {
        "name": source.name,
        "last_attempt": iso_time_or_none(source.last_attempt),
        "last_success": iso_time_or_none(source.last_success),
        "lag_seconds": None if lag is None else round(lag, 1),
        "backlog": source.backlog,
        "newest_record": iso_time_or_none(source.newest_record),
        "last_verified": iso_time_or_none(source.verified),
        "counts": source.counts,
        "dead_letters": source.dead_letters,
        "parked": source.parked,
        "gaps": [
            {
                "id": gap.id,
                "cause": gap.cause,
                "since": iso_time_or_none(gap.since),
                "until": iso_time_or_none(gap.until),
                "found": iso_time_or_none(gap.found),
                "remedy": gap.remedy,
            }
            for gap in gaps
            if gap.source == source.name
        ],
        "error": source.error and without_login(source.error),
        "warnings": source.warnings,
    }


def _parked(state: State) -> list[Waiting]:
    try:
        return state.parked.waiting()
    except DamagedError:  # the sources' errors include the damage
        return []


def _as_json(state: State, now: float) -> dict[str, object]:
    gaps = state.gaps.open()
    return {
        "daemon_running": is_locked(state.directory),
        "state_dir": str(state.directory),
        "sources": [_describe(source, gaps, now) for source in state.sources()],
        "parked": [
            {"index": group.index_name, "url": group.url, "records": group.records, "cause": group.cause}
            for group in _parked(state)
        ],
        "parked_bytes": state.parked.size,
    }


def _print_text(state: State, now: float) -> None:
    sources, gaps, parked = state.sources(), state.gaps.open(), _parked(state)
    print_line(f"The daemon is {'' if is_locked(state.directory) else 'not '}running. State: {state.directory}")
    if not sources:
        print_line("Nothing has been archived with this state directory. Is it the daemon's? See --state-dir.")
        return
    print_line()
    health = ["Source", "Last success", "Lag", "Backlog", "Gaps", "Dead letters", "Parked"]
    print_table(health, [_health_row(source, now) for source in sources])
    print_line()
    counts = [
        [source.name, sum(source.counts.values()), *(source.counts[name] for name in OUTCOMES)] for source in sources
    ]
    print_table(["Source", "Read", "Stored", "Already there", "Filtered", "Dead"], counts)
    for source in sources:
        if source.error and not (source.source == PARKED and parked):
            failed_at = iso_time_or_none(source.last_attempt)
            _print_notice(f"{source.name} failed at {failed_at}: {without_login(source.error)}", "red")
        for warning in source.warnings:
            _print_notice(f"{source.name}: {warning}")
        for gap in gaps:
            if gap.source == source.name:
                records = source.source.kind.records
                _print_notice(f"Gap {gap.id}: {source.name} may lack {records} from {gap.time_range_text}.")
                print_line(f"  {gap.remedy} To accept the loss: `condor-archiver status --dismiss-gap {gap.id}`.")
    for waiting in parked:
        until = "the hooks work" if waiting.index_name == HOOKS else f"{waiting.index_name} is writable"
        _print_notice(f"Parked until {until}: {waiting.records:,}.")
        print_line(f"  {waiting.cause}")
        print_line(f"  They are for {waiting.url}. If the archive has moved, see `condor-archiver parked --help`.")
    if total := sum(source.dead_letters for source in sources):
        _print_notice(f"Dead letters: {total:,}. `condor-archiver dead-letters list` says why.")


def _print_notice(text: str, colour: str = "yellow") -> None:
    print_line()
    print_line(text, colour)


def _health_row(source: SourceStatus, now: float) -> list[str | int | None]:
    lag = source.lag(now)
    waiting = [source.backlog, source.gaps, source.dead_letters, source.parked]
    success = iso_time_or_none(source.last_success)
    if success and sys.stdout.isatty():
        success = success.replace("T", " ")  # so that the cell can wrap between the date and the time
    return [source.name, success, None if lag is None else human_duration(lag), *waiting]
