"""`usage`: who used what in a period."""

import sys
from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from archiver.cli.mail_options import Again, DryRun, MailEach, Mailing
from archiver.cli.options import SERVER_FLAGS, JsonFlag, TimeZoneOption, with_config
from archiver.cli.output import print_blocks
from archiver.cli.questions import Asking, asking, with_filter
from archiver.config import Config
from archiver.core.errors import ExitStatus, UsageError
from archiver.core.text import printable
from archiver.output.spreadsheet import table_csv
from archiver.questions.filters import Filter
from archiver.questions.usage.question import UsageAnswer, UsageChoices
from archiver.questions.usage.wording import usage_blocks, usage_export, usage_json, usage_notes

_BY_HELP = (
    "Split the rows by user, task, site, schedd, host, project, group, day, week, month, a column of the site's "
    "tables, or any field or attribute. Default: user."
)
_WHERE_HELP = "Only the usage in which a key has this value, such as department=Physics. Can be repeated."
_SORT_HELP = (
    "Sort by this column, such as core_hours, cost, wasted_core_hours, wasted_gpu_hours or wasted_memory_gib_hours. "
    "Amounts sort largest first, and efficiencies lowest first."
)


class UsageFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    HTML = "html"


@with_config(*SERVER_FLAGS, interactive=True)
@with_filter
def usage(
    config: Config,
    job_filter: Filter,
    month: Annotated[str | None, Option(metavar="YYYY-MM", help="A calendar month, or last or this.")] = None,
    by: Annotated[list[str] | None, Option(metavar="KEY,KEY", help=_BY_HELP)] = None,
    where: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help=_WHERE_HELP)] = None,
    finished_only: Annotated[bool, Option("--finished-only", help="Leave out jobs that are still in a queue.")] = False,
    time_zone: TimeZoneOption = None,
    sort: Annotated[str | None, Option(metavar="COLUMN", help=_SORT_HELP)] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Show only the first N rows.")] = None,
    output_format: Annotated[
        UsageFormat | None, Option("--format", case_sensitive=False, help="Default: table.")
    ] = None,
    mail: Annotated[bool, Option("--mail", help="Send it to the addresses in the setting mail.to.")] = False,
    mail_each: MailEach = None,
    dry_run: DryRun = False,
    again: Again = False,
    as_json: JsonFlag = False,
) -> None:
    """Add up the jobs, hours, cost and efficiency of each user, project, site or other key.

    A job that ran partly outside the period counts only for its time inside it.
    Without a period, the whole archive is covered.
    """
    mailing = Mailing(mail, mail_each or (), dry_run, again, config.mail.when_due and (month or "").lower() == "last")
    if as_json + bool(mailing) + (output_format is not None) > 1:
        raise UsageError("--format, --json and --mail cannot be combined", "Give one of them.")
    mailing.check(config)
    if month is not None:
        job_filter = job_filter.in_month(month)
    keys = [key for given in by or ["user"] for key in printable(given).replace(",", " ").split()]
    choices, status = UsageChoices(keys, sort, limit, where or (), finished_only), ExitStatus.DONE
    with asking(config, job_filter, time_zone) as command:
        if mailing:
            from archiver.cli.mailing import mail_usage  # mail and HTML are slow to import

            status = mail_usage(command, mailing, choices)
        else:
            _print(command, choices.ask(command.archive, command.job_filter), output_format, as_json=as_json)
    if status or command.archive.omissions.mixes_settings or command.archive.omissions.older_documents:
        raise typer.Exit(status or ExitStatus.ATTENTION)


def _print(command: Asking, answer: UsageAnswer, output_format: UsageFormat | None, *, as_json: bool) -> None:
    if as_json:
        command.print_json(usage_json(answer))
    elif output_format is UsageFormat.HTML:
        from archiver.output.mail import usage_page

        sys.stdout.buffer.write(usage_page(answer, command.warnings()).encode())
    elif output_format is UsageFormat.CSV:
        sys.stdout.write(table_csv(usage_export(answer)))
        for note in usage_notes(answer):
            typer.echo(printable(note.text), err=True)
    else:
        print_blocks([*usage_blocks(answer), *command.warnings()])
