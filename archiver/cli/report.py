"""`report`: the dashboards as tables, as JSON, or as a page of charts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.questions import asking, with_filter
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
from archiver.questions.blocks import Break, Sentence
from archiver.questions.filters import Filter
from archiver.questions.report.question import MAX_POINTS, answer_dashboards, with_problems
from archiver.questions.report.wording import report_blocks, report_json

_POINTS_ON_A_TERMINAL = 12
_NAMES = [dashboard.name for dashboard in DASHBOARDS]


@with_config(*SERVER_FLAGS, interactive=True)
@with_filter
def report(
    config: Config,
    job_filter: Filter,
    dashboard: Annotated[
        str | None,
        Argument(metavar="[DASHBOARD]", help=f"{', '.join(_NAMES)}. Default: overview; with --json or --html, all."),
    ] = None,
    as_json: JsonFlag = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write one self-contained page of charts.")] = None,
) -> None:
    """Show a dashboard without Kibana.

    Without --since it covers the last day, except that dashboards about finished jobs cover a week, usage and
    gpus 30 days, and trends a year. Usage, gpus and efficiency begin at midnight. Charts of long ranges are drawn
    from the hourly trends.
    """
    if as_json and html:
        raise UsageError("--json and --html cannot be combined", "Give one of them.")
    default, points = (DASHBOARDS, MAX_POINTS) if as_json or html else (DASHBOARDS[:1], _POINTS_ON_A_TERMINAL)
    chosen = default if dashboard is None else [dashboard_named(dashboard)]
    with asking(config, job_filter) as command:
        answer = answer_dashboards(command.archive, chosen, command.job_filter, points, sparklines=bool(html))
        answer = with_problems(command.archive, answer, command.job_filter)
        if html:
            from archiver.output.html.page import write_report  # HTML is slow to import

            write_report(answer, html, command.warnings())
            command.print_answer(answer, [Sentence(f"wrote {html}")])
        elif as_json:
            command.print_json(report_json(answer))
        else:
            blocks = list(report_blocks(answer))
            if dashboard is None:
                blocks += [Break(), Sentence(f"Other dashboards: {', '.join(_NAMES[1:])}.", "note")]
            command.print_answer(answer, blocks)
