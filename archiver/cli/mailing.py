"""Mails the answer to `usage`: all of it to `mail.to`, and each project's or user's own part to its address."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from shlex import quote

import typer

from archiver.cli.mail_options import Mailing
from archiver.cli.output import print_blocks, print_line, print_table
from archiver.cli.questions import Asking
from archiver.config import Config
from archiver.config.settings import SERVICE_STATE_DIR
from archiver.core.errors import ExitStatus, StateError
from archiver.core.periods import Period
from archiver.core.text import printable
from archiver.core.times import DAY, HOUR, iso_time
from archiver.output.mail import UsageMail
from archiver.output.smtp import send_mail
from archiver.questions.filters import Filter
from archiver.questions.formatting import counted
from archiver.questions.usage.own_reports import MailedAccount, accounts_of, own_report, subject_of
from archiver.questions.usage.question import UsageChoices
from archiver.questions.usage.selection import UsageSelection
from archiver.questions.usage.tables import is_address
from archiver.questions.usage.wording import usage_scope, usage_title
from archiver.state.mail_log import MailLog

_DUE_AFTER = 6 * HOUR


@dataclass
class _Report:
    """One mail, which is worked out only if somebody is to get it."""

    name: str
    identity: object  # the same in a rerun, although the figures may have moved
    addresses: list[str]
    make: Callable[[], UsageMail]
    again: str = "--again"  # the options that send this report alone again


@dataclass
class _Outcomes:
    """What became of each address."""

    rows: list[tuple[str, str, float | None, str]] = field(default_factory=list)
    status: ExitStatus = ExitStatus.DONE

    def add(self, name: str, address: str, outcome: str, core_hours: float | None = None) -> None:
        self.rows.append((name, address, core_hours, outcome))

    def add_trouble(self, name: str, address: str, outcome: str, status: ExitStatus) -> None:
        self.add(name, address, outcome)
        self.status = min(self.status or status, status)  # what a rerun may mend comes first


def mail_usage(command: Asking, mailing: Mailing, choices: UsageChoices) -> ExitStatus:
    """Mail the reports to whoever has not had them, and print what became of each."""
    if mailing.when_due and not _is_due(command.job_filter):
        _say(f"Nothing is due: the report goes out on the 1st from 06:00 ({command.job_filter.zone}).")
        return ExitStatus.DONE
    passed_over, outcomes = _Outcomes(), _Outcomes()
    reports = [_whole_report(command, choices)] if mailing.whole else []
    for subject in dict.fromkeys(mailing.each):
        reports += _own_reports(command, str(subject), choices, passed_over)
    if command.archive.omissions.older_documents:
        _say("Nothing was mailed, because the figures may be wrong.")
        return ExitStatus.ATTENTION
    with _opened_log(command.archive.config, mailing) as log:
        if mailing.again and not mailing.dry_run:  # all at once, so that a plain rerun finishes what a kill cut short
            log.forget((report.identity, address) for report in reports for address in report.addresses)
        try:
            for report in reports:
                _mail(command.archive.config, mailing, log, report, outcomes)
        finally:
            if rows := outcomes.rows + passed_over.rows:
                print_line(usage_title(command.job_filter))
                print_table(["Report", "Address", "Core hours", "Outcome"], rows)
    if mailing.dry_run and len(reports) == 1:
        print_line()
        print_blocks(reports[0].make().blocks())
    if not (outcomes.rows or passed_over.rows):
        _say("Nothing was mailed, because no usage of the period matches.")
    return outcomes.status or passed_over.status


def _say(text: str) -> None:
    typer.echo(printable(text), err=True)


def _is_due(job_filter: Filter) -> bool:
    """Return whether last month's report may go out. A timer in UTC also fires on the site's last day of the month."""
    month_began = job_filter.times.until or 0
    last_day = Period("day", job_filter.zone).start(Period("month", job_filter.zone).next_start(month_began) - 1)
    return month_began + _DUE_AFTER <= time.time() < last_day


def _identity(command: Asking, without: str | None, where: Sequence[str]) -> object:
    """Tell a question from others by its archive, filter and days. A period that is not over ends today."""
    selection = UsageSelection(command.archive, command.job_filter, [], where)
    job_filter, (since, until), now = selection.job_filter, command.job_filter.times, int(time.time())
    is_short = since and until and until < now and until - since < DAY - HOUR
    period = (
        (since, until)
        if is_short
        else tuple(map(Period("day", job_filter.zone).label, (since, min(until or now, now))))
    )
    names = sorted((key, sorted(set(names))) for key, names in job_filter.names.items() if key != without)
    conditions = sorted((key.name.lower(), sorted(set(values))) for key, values in selection.conditions.items())
    return command.archive.config.archive_id, period, names, conditions


def _whole_report(command: Asking, choices: UsageChoices) -> _Report:
    answer = choices.ask(command.archive.with_closed_as_error(), command.job_filter)
    layout = (list(choices.by), choices.sort, choices.limit, choices.finished_only)
    identity = (_identity(command, None, choices.where), layout)
    addresses = list(dict.fromkeys(command.archive.config.mail.to))
    return _Report(
        usage_scope(answer, {}) or "all usage", identity, addresses, lambda: UsageMail(answer, command.warnings())
    )


def _own_reports(command: Asking, subject: str, choices: UsageChoices, passed_over: _Outcomes) -> Iterator[_Report]:
    """Yield the report of each account that can be mailed, and note why the others get nothing."""
    archive = command.archive.with_closed_as_error()

    def make(account: MailedAccount) -> UsageMail:
        answer, waste = own_report(archive, command.job_filter, account, replace(choices, where=where))
        return UsageMail(answer, command.warnings(), {subject: [account.name]}, waste)

    accounts = accounts_of(archive, command.job_filter, subject, choices)
    where = [
        condition for condition in choices.where if subject_of(archive, condition.partition("=")[0].strip()) != subject
    ]
    question = _identity(command, subject, where)
    for account in accounts:
        name, addresses = f"{subject} {account.name}", account.row.addresses if account.row else []
        if not account.row:
            passed_over.add(name, "", "gets nothing: no row in the tables", account.core_hours)
        elif not account.stored_names:
            passed_over.add(name, ", ".join(addresses), "gets nothing: no usage in the period")
        elif not addresses:
            passed_over.add(name, "", f"gets nothing: no address ({account.row.place})", account.core_hours)
        else:
            for text in (text for text in addresses if not is_address(text)):
                cause = f"gets nothing: not an address such as ann@example.org ({account.row.place})"
                passed_over.add_trouble(name, text, cause, ExitStatus.ATTENTION)
            if valid := list(filter(is_address, addresses)):
                yield _Report(
                    name, (question, name), valid, partial(make, account), f"--{subject} {quote(account.name)} --again"
                )


@contextlib.contextmanager
def _opened_log(config: Config, mailing: Mailing) -> Iterator[MailLog]:
    with contextlib.ExitStack() as stack:
        log = MailLog(config.state_dir)
        try:
            _require_services_log(config)
            if not mailing.dry_run:
                stack.enter_context(log.locked())
        except StateError as error:
            if (mailing.each or mailing.when_due) and not mailing.dry_run:
                raise
            # `--mail` alone needs only the reading role.
            _say(f"It is not known who has had this report, and a rerun would send it again: {error}")
            log = MailLog(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        yield log


def _require_services_log(config: Config) -> None:
    """Raise if the state directory is a user's own only because that user cannot read the service's."""
    is_default = "state_dir" not in config.model_fields_set and not os.environ.get("STATE_DIRECTORY")
    if is_default and config.state_dir != SERVICE_STATE_DIR and os.access(SERVICE_STATE_DIR, os.F_OK):
        raise StateError(
            f"this user cannot read {SERVICE_STATE_DIR}, which says who has been mailed",
            "Run the command as root, or give --state-dir to keep a record of your own.",
        )


def _mail(config: Config, mailing: Mailing, log: MailLog, report: _Report, outcomes: _Outcomes) -> None:
    waiting = []
    for address in report.addresses:
        if mailing.again or not (delivery := log.delivery(report.identity, address)):
            waiting.append(address)
        elif delivery.is_confirmed:
            outcomes.add(report.name, address, f"had it at {iso_time(delivery.time)}; to resend: {report.again}")
        else:
            cause = f"may have it: sending broke off at {iso_time(delivery.time)}; to resend: {report.again}"
            outcomes.add_trouble(report.name, address, cause, ExitStatus.ATTENTION)
    if not waiting:
        return
    mail, refused = report.make(), {}
    if not mailing.dry_run:
        note = partial(log.note, report.identity)
        refused = send_mail(config.mail, mail.message(), waiting, partial(note, is_confirmed=False))
        log.forget((report.identity, address) for address in refused)
        note([address for address in waiting if address not in refused], is_confirmed=True)
    sent = f"{'would be mailed' if mailing.dry_run else 'mailed'} {counted(len(mail.answer.rows), 'row')}"
    for address in waiting:
        if address in refused:
            cause = f"refused by {config.mail.host}: {refused[address]}; a rerun tries again"
            outcomes.add_trouble(report.name, address, cause, ExitStatus.UNFINISHED)
        else:
            outcomes.add(report.name, address, sent, mail.answer.total["core_hours"])
