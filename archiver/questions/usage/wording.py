"""The answer to `usage` as a table, JSON and CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from archiver.core.periods import Period
from archiver.core.times import DAY, iso_time, iso_time_or_none, start_of_month
from archiver.questions.blocks import Block, Break, Heading, Sentence, Table, TableColumn
from archiver.questions.formatting import ENTITY_OF_FIELD, Cell, Phrase, counted, moment, some_of
from archiver.questions.measures import Unit
from archiver.questions.report.wording import filters_in_words
from archiver.questions.usage.amounts import SHORT_SECONDS
from archiver.questions.usage.figures import FIGURES, Figures
from archiver.questions.usage.question import UsageAnswer
from archiver.questions.wording import HOW_TO_GET_ATTEMPTS, STATUS, left_out_notes
from archiver.store.query import FILTER_FIELDS

_NO_KEY = "(none)"
_ENTITY_OF_KEY = {field.lower(): entity for field, entity in ENTITY_OF_FIELD.items()} | {
    key: key for key in FILTER_FIELDS
}
_ALWAYS_SHOWN = {
    "jobs": "Jobs",
    "core_hours": "Core hours",
    "cpu_hours": "CPU hours",
    "gpu_hours": "GPU hours",
    "memory_gib_hours": "GiB hours",
    "good_share": "Good",
    "cpu_efficiency": "CPU eff.",
    "gpu_efficiency": "GPU eff.",
    "memory_efficiency": "Memory eff.",
    "starts_per_job": "Starts",
    "holds_per_job": "Holds",
    "short_job_share": "Short",
}
# Any other figure is shown when the rows are sorted by it, under its measure's label unless it has a shorter one here.
_LABELS = _ALWAYS_SHOWN | {"wasted_core_hours": "Wasted core hours", "wasted_memory_gib_hours": "Wasted GiB hours"}
_LEGEND = (
    "Hours are those that fall within the period, and a job is counted where and when it ended. GiB hours are of "
    "memory held. Good is the share of core hours whose work was kept. Starts and holds are means for one job. "
    f"Short jobs exited within {SHORT_SECONDS} seconds."
)


def usage_title(answer: UsageAnswer) -> str:
    since, until = answer.job_filter.times
    if since and since == start_of_month(since) and until == start_of_month(since, 1):
        return f"HTCondor usage in {Period('month').label(since)} (UTC)"
    if not (since or until):
        return "HTCondor usage of all archived jobs"
    start, end = (iso_time(at)[: 16 if at % DAY else 10].replace("T", " ") if at else None for at in (since, until))
    return f"HTCondor usage{f' from {start}' if start else ''} up to {end or 'now'} (UTC)"


def _warnings(answer: UsageAnswer) -> Iterator[str]:
    known = answer.completeness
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
            STATUS,
            " says how to fill them.",
        )
    if known.health_unknown:
        yield f"The history may have gaps that could not be looked for: {known.health_unknown}."
    if failing := some_of(known.failing_sources):
        yield f"Jobs may be missing, because these sources are failing: {failing}. " + STATUS + " says why."
    if known.waiting_records:
        yield (
            f"The archive lacks {counted(known.waiting_records, 'record')} that the archiver keeps as dead letters or "
            "parked records, which may be of this period. " + STATUS + " lists them."
        )
    if known.undated_jobs:
        yield f"No period includes the {counted(known.undated_jobs, 'job')} without a date."
    if known.archive_begins:
        yield Phrase("The archive has no job that ended before ", moment(known.archive_begins), ".")
    if known.archive_ends:
        ends = Phrase("The archive has no job that ended after ", moment(known.archive_ends))
        yield ends + ". If jobs have ended since, " + STATUS + " shows whether the archiver is reading."
    if known.period_is_open:
        yield "The period is not over, so these figures are not final."
    if answer.job_filter.names and not answer.rows:
        yield "No job of the period matches. Names must be exact, in their letter case too."
    if answer.assumed_jobs:
        yield (
            f"For {counted(answer.assumed_jobs, 'job')} that ran more than once, the attempts are not all archived. "
            "Their earlier runs are assumed to have been at the last site and host, spread evenly between the first "
            f"start and the last. {HOW_TO_GET_ATTEMPTS}"
        )


def usage_warnings(answer: UsageAnswer) -> Iterator[Sentence]:
    """Say what the figures lack or assume."""
    yield from (Sentence(text, "warning") for text in _warnings(answer))
    yield Sentence("Jobs that are still running or queued are not included. Their hours are added when they end.")


def usage_notes(answer: UsageAnswer) -> list[Sentence]:
    return [*usage_warnings(answer), *left_out_notes(answer.left_out)]


def usage_blocks(answer: UsageAnswer) -> Iterator[Block]:
    yield Heading(usage_title(answer))
    if only := filters_in_words(answer.job_filter.names):
        yield Sentence(only)
    yield _table(answer)
    yield Break()
    yield Sentence(_LEGEND, "note")
    yield from usage_notes(answer)


def _figure_column(key: str) -> TableColumn:
    figure = FIGURES[key]
    decimals = 1 if figure.unit is Unit.HOURS else 2 if figure.per else 0
    return TableColumn(key, _LABELS.get(key, figure.label), figure.unit, decimals=decimals)


def _table(answer: UsageAnswer) -> Table:
    by, shown = answer.by or [""], list(_ALWAYS_SHOWN)
    if answer.sort in FIGURES and answer.sort not in shown:
        shown.insert(0, answer.sort)

    def row(keys: Sequence[Cell], figures: Figures) -> list[Cell]:
        names = [_NO_KEY if key is None else key for key in keys]
        return [*names, *[""] * (len(by) - len(keys)), *(figures[key] for key in shown)]

    sums = [row([f"({answer.other_rows:,} more)"], answer.others)] if answer.others else []
    sums.append(row(["Total"], answer.total))
    key_columns = [TableColumn(key, key, entity=_ENTITY_OF_KEY.get(key.lower(), "key")) for key in by]
    rows = [row(key, figures) for key, figures in answer.rows if answer.by]
    return Table("usage", [*key_columns, *map(_figure_column, shown)], [*rows, *sums], len(sums))


def usage_export(answer: UsageAnswer) -> Table:
    """Return every figure for CSV, in full and without the total, so that a column can be summed."""
    columns = [TableColumn(key, key) for key in (*answer.by, *FIGURES)]
    return Table("usage", columns, [[*key, *figures.values()] for key, figures in answer.rows])


def usage_json(answer: UsageAnswer) -> dict[str, object]:
    since, until = answer.job_filter.times
    return {
        "since": iso_time_or_none(since),
        "until": iso_time_or_none(until),
        "filters": answer.job_filter.names,
        "by": answer.by,
        "total": answer.total,
        "rows": [dict(zip(answer.by, row.key, strict=True)) | row.figures for row in answer.rows],
        "other_rows": answer.other_rows,
        "others": answer.others,
        "assumed_jobs": answer.assumed_jobs,
        "left_out": answer.left_out,
        **asdict(answer.completeness),
        "warnings": [warning.text for warning in usage_warnings(answer)],
    }
