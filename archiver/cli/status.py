"""`status`: how archiving is going, from the state directory alone."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from archiver.cli.options import SERVER, Json, with_config
from archiver.errors import UsageError
from archiver.text import human_duration, iso_time, without_login

if TYPE_CHECKING:
    from archiver.config import Config
    from archiver.state import State
    from archiver.state.gaps import Gap
    from archiver.state.ledger import SourceStatus

Report = dict[str, Any]


def register(app: typer.Typer) -> None:
    app.command()(status)


@with_config(*SERVER)
def status(
    config: "Config",
    dismiss_gap: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="Accept that this gap's jobs are lost. Repeats.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show each source's last success, lag, backlog, gaps and dead letters. It needs no daemon and no server."""
    from archiver.cli.output import print_json
    from archiver.state import State

    state = State(config.state_dir)
    _dismiss(state, dismiss_gap or [])
    now, gaps = time.time(), state.gaps.open()
    report = {
        "daemon_running": state.database.is_locked(),
        "state_dir": str(config.state_dir),
        "sources": [_describe(source, gaps, now) for source in state.sources()],
    }
    (print_json if as_json else _print)(report)


def _dismiss(state: "State", ids: list[int]) -> None:
    gaps = {gap.id: gap for gap in state.gaps.open()} if ids else {}
    if unknown := [gap_id for gap_id in ids if gap_id not in gaps]:
        raise UsageError(f"no open gap has the id {unknown[0]}", "`condor-archiver status` lists them.")
    for gap_id in dict.fromkeys(ids):
        state.gaps.dismiss(gap_id)
        typer.echo(f"Dismissed gap {gap_id}, from {gaps[gap_id].stretch}.", err=True)


def _time(epoch: float | None) -> str | None:
    return iso_time(epoch) if epoch else None


def _describe(source: "SourceStatus", gaps: list["Gap"], now: float) -> Report:
    lag = source.lag(now)
    return {
        "name": source.name,
        "last_attempt": _time(source.last_attempt),
        "last_success": _time(source.last_success),
        "lag_seconds": None if lag is None else round(lag, 1),
        "backlog": source.backlog,
        "newest_record": _time(source.newest_record),
        "last_verified": _time(source.verified),
        "counts": source.counts,
        "dead_letters": source.dead_letters,
        "gaps": [
            {
                "id": gap.id,
                "cause": gap.cause,
                "since": _time(gap.since),
                "until": _time(gap.until),
                "found": _time(gap.found),
                "remedy": gap.remedy,
            }
            for gap in gaps
            if gap.source == source.name
        ],
        "error": source.error and without_login(source.error),
    }


def _print(report: Report) -> None:
    from archiver.cli.output import print_line, print_table

    sources = report["sources"]
    print_line(f"The daemon is {'' if report['daemon_running'] else 'not '}running. State: {report['state_dir']}")
    if not sources:
        print_line("Nothing has been archived with this state directory. Is it the daemon's? See --state-dir.")
        return
    print_line()
    health = ["Source", "Last success", "Lag", "Backlog", "Gaps", "Dead letters"]
    print_table(health, map(_health_row, sources))
    print_line()
    counts = ["Source", "Read", "Stored", "Already there", "Filtered", "Dead"]
    print_table(counts, [[each["name"], sum(each["counts"].values()), *each["counts"].values()] for each in sources])
    for source in sources:
        if source["error"]:
            print_line()
            print_line(f"{source['name']} failed at {source['last_attempt']}: {source['error']}", "red")
        for gap in source["gaps"]:
            print_line()
            stretch = f"{gap['since'] or 'the beginning'} to {gap['until']}"
            print_line(f"Gap {gap['id']}: {source['name']} may lack jobs from {stretch}.", "yellow")
            print_line(f"  {gap['remedy']} To accept the loss: `condor-archiver status --dismiss-gap {gap['id']}`.")
    if total := sum(source["dead_letters"] for source in sources):
        print_line()
        print_line(f"Dead letters: {total:,}. `condor-archiver dead-letters list` says why.", "yellow")


def _health_row(source: Report) -> list[Any]:
    lag = None if source["lag_seconds"] is None else human_duration(source["lag_seconds"])
    return [source["name"], source["last_success"], lag, source["backlog"], len(source["gaps"]), source["dead_letters"]]
