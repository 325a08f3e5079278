"""What the figures of `usage` lack or assume, in words."""

from collections.abc import Iterator

from archiver.core.periods import Period
from archiver.questions.blocks import Sentence
from archiver.questions.formatting import Phrase, core_hours, counted, for_admin, moment, some_of
from archiver.questions.usage.completeness import Completeness
from archiver.questions.usage.question import UsageAnswer
from archiver.questions.usage.sums import Sums
from archiver.questions.wording import HOW_TO_GET_ATTEMPTS, STATUS

_MAX_NAMES = 20
_OWN_ROWS = "Such a name has a row of its own. Check its spelling and letter case there."


def ledger_notes(sums: Sums) -> Iterator[Sentence]:
    """Say how the sums differ from what all the jobs would give now."""
    if sums.as_of:
        yield Sentence(
            Phrase("These figures are as of ", moment(sums.as_of), ", when the ledger was last updated."), "note"
        )
    if sums.lacks_deleted_jobs:
        yield Sentence(
            "This answer lacks some of the period's jobs, which have been deleted. The ledger still has their usage "
            "for whole days, but not by task, host or attribute.",
            "warning",
        )
    if outlived := sums.outlived:
        days = "the days whose jobs have been deleted"
        if outlived.other_zone:
            text = f"On {days}, midnight is that of {outlived.other_zone}, as the ledger stored them."
            yield Sentence(text, "warning")
        if outlived.lacks_hours:
            text = (
                "The period begins or ends within a day on which deleted jobs ran. "
                "Their hours on that day are left out, so ask for whole days."
            )
            yield Sentence(text, "warning")
        if outlived.uncounted_jobs:
            text = f"These figures leave out {counted(outlived.uncounted_jobs, 'job')} archived later for {days}."
            yield Sentence(text, "warning")
    if keys := some_of(sums.lacking_keys):
        yield Sentence(f"Jobs that are still in a queue have no {keys} yet, so their hours are under (none).", "note")


def usage_warnings(answer: UsageAnswer) -> Iterator[Sentence]:
    """Say what the figures lack or assume."""
    yield from archive_warnings(answer.completeness)
    yield from (Sentence(text, "warning") for text in (*_of_tables_and_prices(answer), *_of_rows(answer)))
    yield from ledger_notes(answer.sums)
    if not (answer.completeness.queues_read or answer.total["running_core_hours"]):
        yield Sentence("Jobs that are still running or queued are not included. Their hours are added when they end.")


def archive_warnings(known: Completeness) -> Iterator[Sentence]:
    return (Sentence(text, "warning") for text in _of_archive(known))


def _of_archive(known: Completeness) -> Iterator[str]:
    if known.gaps:
        gaps = [
            Phrase(
                f"{gap.source} (", moment(gap.since) or "the beginning", " to ", moment(gap.until) or "some time", ")"
            )
            for gap in known.gaps
        ]
        yield Phrase(
            "Jobs may be missing, because the history has gaps: ",
            some_of(gaps),
            ". ",
            for_admin(STATUS, " says how to fill them."),
        )
    if known.health_unknown:
        yield f"The history may have gaps that could not be looked for: {known.health_unknown}."
    if failing := some_of(known.failing_sources):
        yield f"Jobs may be missing, because these sources are failing: {failing}. " + for_admin(STATUS, " says why.")
    if known.waiting_records:
        yield (
            f"The archive lacks {counted(known.waiting_records, 'record')} that the archiver keeps as dead letters or "
            "parked records, which may be of this period. " + for_admin(STATUS, " lists them.")
        )
    if known.undated_jobs:
        yield f"No period includes the {counted(known.undated_jobs, 'job')} without a date."
    if known.archive_begins:
        yield Phrase("The archive has no job that ended before ", moment(known.archive_begins), ".")
    if known.archive_ends:
        ends = Phrase("The archive has no job that ended after ", moment(known.archive_ends))
        yield ends + ". " + for_admin("If jobs have ended since, ", STATUS, " shows whether the archiver is reading.")
    if known.period_is_open:
        yield "The period is not over, so these figures are not final."
    if behind := [Phrase(f"{name} (", moment(at), ")") for name, at in known.queues_behind.items()]:
        lack = Phrase("These figures lack the hours of running jobs since their queue was last read: ", some_of(behind))
        yield lack + ". " + for_admin(STATUS, " says why.")


def _of_tables_and_prices(answer: UsageAnswer) -> Iterator[str]:
    for key in dict.fromkeys(unlisted.key for unlisted in answer.unlisted):
        names = [f"{name.name} ({core_hours(name.core_hours)})" for name in answer.unlisted if name.key == key]
        lack = f"The site's table of {key}s lacks {some_of(names, _MAX_NAMES)}"
        is_left_out = not all(name.has_row for name in answer.unlisted if name.key == key)
        yield f"{lack}. " + ("That usage is left out, though it may belong here." if is_left_out else _OWN_ROWS)
    if unpriced := [gpus for gpus in (answer.prices.gpus if answer.prices else ()) if gpus.price is None]:
        hours = [f"{gpus.gpu_hours:,.1f} GPU hours{f' on {gpus.model}' if gpus.model else ''}" for gpus in unpriced]
        unknown = ' The model "*" covers GPUs of unknown model.' * any(gpus.model is None for gpus in unpriced)
        yield f"The cost lacks {some_of(hours, _MAX_NAMES)}, for which usage.gpu_hour_price has no price.{unknown}"
    if answer.allocations and (since := answer.allocations.known_since):
        day = Period("day", answer.job_filter.zone).label(since)
        yield f"The use of allocations is counted only from {day}, since the archive has nothing earlier."


def _of_rows(answer: UsageAnswer) -> Iterator[str]:
    if (answer.job_filter.names or answer.where) and not answer.rows:
        yield "No job of the period matches. Names must be exact, in their letter case too."
    if jobs := answer.sums.assumed_jobs:
        yield (
            f"For {counted(jobs, 'job')} that ran more than once, the attempts are not all archived. "
            "Their earlier runs are assumed to have been at the last site and host, spread evenly between the first "
            "start and the last. " + HOW_TO_GET_ATTEMPTS
        )
