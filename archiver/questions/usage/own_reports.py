"""The report that one project, user or group gets of its own usage, and who can be sent one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from archiver.core.errors import UsageError
from archiver.questions.advise.question import AdviceAnswer, StepAdvice, advise_jobs
from archiver.questions.advise.sizing import Verdict
from archiver.questions.advise.wording import advice_blocks
from archiver.questions.blocks import Block, Heading, Sentence
from archiver.questions.filters import Filter
from archiver.questions.formatting import counted
from archiver.questions.ownership import only_jobs_with
from archiver.questions.people import people_of
from archiver.questions.usage.figures import Figures
from archiver.questions.usage.question import UsageAnswer, UsageChoices
from archiver.questions.usage.selection import filter_key
from archiver.questions.usage.table_file import EMAIL
from archiver.questions.usage.tables import TableRow, tables_of
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS

_STEPS_SHOWN = 3
_WASTE = {"wasted_core_hours": "core hour", "wasted_gpu_hours": "GPU hour", "wasted_memory_gib_hours": "GiB hour"}


@dataclass
class MailedAccount:
    """A project, user or group that has usage in the period, or a row in the tables."""

    subject: str
    name: str
    row: TableRow | None
    stored_names: list[str] = field(default_factory=list)  # empty if it has no usage
    core_hours: float = 0


def accounts_of(archive: Archive, job_filter: Filter, subject: str, choices: UsageChoices) -> list[MailedAccount]:
    """List who has usage, most first, and then the tables' other rows, unless the question leaves some jobs out."""
    tables = tables_of(archive)
    if not tables.has_column(subject, EMAIL):
        raise UsageError(
            f"--mail-each {subject} has no addresses",
            f"List a CSV file in the setting usage.tables whose first column is {subject}, with a column {EMAIL}.",
        )
    answer = replace(choices, by=[subject], sort=None, limit=None).ask(archive, job_filter)
    accounts: dict[object, MailedAccount] = {}
    for usage in answer.rows:
        stored_name = usage.key[0]
        row = tables.row_of(subject, stored_name)
        name = row.name if row else "(none)" if stored_name is None else str(stored_name)
        account = accounts.setdefault(row or stored_name, MailedAccount(subject, name, row))
        account.stored_names.append(str(stored_name))
        account.core_hours += usage.figures["core_hours"] or 0
    for row in () if job_filter.names or choices.where else tables.rows(subject):
        accounts.setdefault(row, MailedAccount(subject, row.name, row))
    return list(accounts.values())


def subject_of(archive: Archive, name: str) -> str:
    """Return the key that a typed key follows from, such as `project` for a column of the projects' table."""
    return key.subject if (key := tables_of(archive).key_named(name)) else filter_key(name)


def own_report(
    archive: Archive, job_filter: Filter, account: MailedAccount, choices: UsageChoices
) -> tuple[UsageAnswer, list[Block]]:
    """Return an account's usage and its worst waste. No search can find another account's jobs."""
    subject = account.subject
    stored_field = people_of(archive).field if subject == "user" else FILTER_FIELDS[subject][0]
    archive = replace(archive, visible=only_jobs_with(stored_field, account.stored_names))
    names = [account.name] if archive.config.privacy.pseudonymise else account.stored_names
    job_filter = replace(job_filter, names={**job_filter.names, subject: names})
    by = [key for key in choices.by if subject_of(archive, key) != subject] or [
        "project" if subject == "user" else "user"
    ]
    try:
        answer = replace(choices, by=by, sort=None, limit=None).ask(archive, job_filter)
    except PermissionError:  # the names of attributes come from everyone's jobs
        raise UsageError(
            f"--mail-each cannot split a report by {','.join(by)}", "Give keys, fields or the tables' columns."
        ) from None
    # The ledger may outlive the jobs. Then there is no advice, and the figures still lack nothing.
    of_same_jobs = _as_filter(archive, answer, replace(choices, sort=None, limit=None))
    advice = advise_jobs(archive.for_hints(), of_same_jobs) if of_same_jobs else None
    return answer, list(_waste_blocks(answer.total, advice))


def _as_filter(archive: Archive, answer: UsageAnswer, choices: UsageChoices) -> Filter | None:
    """Return a filter that has the answer's conditions too, or None if no filter can pick the same jobs."""
    names = dict(answer.job_filter.names)
    for key in (subject_of(archive, name) for name in answer.where):
        if key not in FILTER_FIELDS:
            return None
        values = [row.key[0] for row in replace(choices, by=[key]).ask(archive, answer.job_filter).rows]
        if not values or None in values:
            return None
        names[key] = list(map(str, values))
    return replace(answer.job_filter, names=names)


def _waste_blocks(total: Figures, advice: AdviceAnswer | None) -> Iterator[Block]:
    amounts = [counted(round(hours), noun) for key, noun in _WASTE.items() if (hours := total[key] or 0) >= 1]
    steps = sorted(filter(_needs_change, advice.steps if advice else ()), key=_waste_of, reverse=True)
    if not (amounts or steps):
        return
    yield Heading("Waste, and what to request instead")
    if amounts:
        yield Sentence(f"Held but not used: {', '.join(amounts)}.")
    if advice and not steps:
        yield Sentence("No request is known to be wrong. Advice needs many jobs of one task that succeeded.", "note")
    for step in steps[:_STEPS_SHOWN]:
        yield from advice_blocks(AdviceAnswer(step.jobs, 0, [replace(step, node_types=[])]), "")
    if rest := steps[_STEPS_SHOWN:]:
        yield Sentence(
            f"There is advice for {counted(len(rest), 'more task')}. The pool's operators can list it.", "note"
        )


def _needs_change(step: StepAdvice) -> bool:
    requests = (step.cpus, step.gpus, step.memory_mb, step.disk_mb, step.wall_seconds)
    return bool(step.idle_gpus) or any(
        request.verdict in (Verdict.LOWER, Verdict.RAISE) for request in requests if request
    )


def _waste_of(step: StepAdvice) -> tuple[float, float, float]:
    """Rank a step: by its idle GPU hours, then by its core hours times the share of cores or memory to be saved."""
    saving = max((request.saving or 0 for request in (step.cpus, step.memory_mb) if request), default=0)
    return step.idle_gpus.gpu_hours if step.idle_gpus else 0, step.core_hours * max(saving, 0), step.core_hours
