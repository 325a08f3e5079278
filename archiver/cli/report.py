"""`report`: the dashboards as tables, as JSON, or as a page of charts."""

import os
import time
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from archiver.cli.options import SERVER, Json, Since, Until, with_config
from archiver.errors import UsageError
from archiver.text import parse_time

if TYPE_CHECKING:
    from archiver.config import Config
    from archiver.dashboards.answers import DashboardAnswer

_ROWS_OF_TIME = 12  # on a terminal
_NAMES = (
    "overview, production, analysis, task, site, idle, schedds, pilots, factories, negotiation, failures, "
    "efficiency, workflows, jobs or health"
)


def register(app: typer.Typer) -> None:
    app.command()(report)


@with_config(*SERVER, quick=True)
def report(
    config: "Config",
    dashboard: Annotated[
        str | None, Argument(metavar="[DASHBOARD]", help=f"{_NAMES}. Default: overview; with --json or --html, all.")
    ] = None,
    since: Since = None,
    until: Until = None,
    site: Annotated[list[str] | None, Option(metavar="NAME", help="Only this site. Repeats.")] = None,
    user: Annotated[list[str] | None, Option(metavar="NAME", help="Only this user. Repeats.")] = None,
    task: Annotated[list[str] | None, Option(metavar="NAME", help="Only this task. Repeats.")] = None,
    schedd: Annotated[list[str] | None, Option(metavar="NAME", help="Only this schedd. Repeats.")] = None,
    as_json: Json = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write one self-contained page of charts.")] = None,
) -> None:
    """Show a dashboard without Kibana.

    Without --since it covers the last day, or for the dashboards about finished jobs the last week.
    """
    from archiver.cli.output import print_json, print_line
    from archiver.dashboards import wording
    from archiver.dashboards.answers import FINE, answer_dashboards
    from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
    from archiver.store.connection import Connection

    if as_json and html:
        raise UsageError("--json and --html are two forms of the same report", "Give one of them.")
    end = parse_time(until, "--until") if until is not None else int(time.time()) + 1
    start = parse_time(since, "--since") if since is not None else None
    if (start or 0) >= end:
        raise UsageError("the time range is empty", "Give a --since that is before --until, and before now.")
    everything = DASHBOARDS if as_json or html else DASHBOARDS[:1]
    chosen = everything if dashboard is None else (dashboard_named(dashboard),)
    given = {"site": site, "user": user, "task": task, "schedd": schedd}
    # Bytes that are not UTF-8 were archived as the replacement character.
    filters = {
        name: [os.fsencode(v).decode(errors="replace") for v in values] for name, values in given.items() if values
    }
    connection = Connection(config)
    if html:
        from archiver.dashboards.html import write_report

        write_report(connection, html, since=start, until=end, filters=filters, dashboards=chosen)
        print_line(f"wrote {html}")
        return
    points = FINE if as_json else _ROWS_OF_TIME
    answers = answer_dashboards(connection, chosen, since=start, until=end, filters=filters, points=points)
    if as_json:
        print_json({"filters": filters, "dashboards": list(map(wording.as_json, answers))})
        return
    _print_dashboard(answers[0], wording.filters_in_words(filters))
    if dashboard is None:
        print_line()
        print_line(f"Other dashboards: {', '.join(other.name for other in DASHBOARDS[1:])}.", "dim")


def _print_dashboard(answer: "DashboardAnswer", filters: str) -> None:
    from archiver.cli.output import print_line, print_table
    from archiver.dashboards.model import Shape
    from archiver.dashboards.wording import caption, range_in_words, shown_rows

    print_line(f"{answer.dashboard.title}: {answer.dashboard.question}", "bold")
    print_line(f"{range_in_words(answer)}. {filters}".strip())
    # Neighbouring tiles make one table.
    for _, group in groupby(answer.panels, lambda each: each.panel.shape is Shape.TILE or each.panel.name):
        panels = list(group)
        first = panels[0]
        print_line()
        if first.panel.shape is Shape.TILE:
            figures = [[each.panel.title, each.rows[0][0] if each.rows else None, caption(each)] for each in panels]
            print_table(["Figure", "Value", ""], figures)
            notes = [f"{each.panel.title}: {note}" for each in panels for note in each.notes]
        else:
            unit = first.panel.unit or (first.panel.axis_label if first.panel.over_time else "")
            details = "; ".join(filter(None, (unit, caption(first))))
            print_line(f"{first.panel.title} [{details}]" if details and first.rows else first.panel.title, "bold")
            if first.rows:
                print_table(first.columns, shown_rows(first))
            notes = [*filter(None, [first.panel.help]), *first.notes]
        for note in notes:
            print_line(note, "dim")
