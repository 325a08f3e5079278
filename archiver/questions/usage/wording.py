"""The answer to `usage` as a table, JSON and CSV."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from archiver.core.text import first_few
from archiver.core.times import DAY, iso_time, iso_time_or_none, start_of_month
from archiver.questions.blocks import Block, Break, Heading, Sentence, Table
from archiver.questions.formatting import counted, percent
from archiver.questions.report.wording import filters_in_words
from archiver.questions.usage.amounts import SHORT_SECONDS, Figures
from archiver.questions.usage.question import UsageAnswer
from archiver.questions.wording import left_out_notes

_MAX_NAMES = 5
_NO_KEY = "(none)"


def _hours(hours: float) -> str:
    return f"{hours:,.1f}"


# The heading and format of each figure. Those that are not always shown appear when the rows are sorted by them.
_ALWAYS_SHOWN: dict[str, tuple[str, Callable[[float], str | None]]] = {
    "jobs": ("Jobs", "{:,}".format),
    "core_hours": ("Core hours", _hours),
    "cpu_hours": ("CPU hours", _hours),
    "gpu_hours": ("GPU hours", _hours),
    "memory_gib_hours": ("GiB hours", _hours),
    "good_share": ("Good", percent),
    "cpu_efficiency": ("CPU eff.", percent),
    "gpu_efficiency": ("GPU eff.", percent),
    "memory_efficiency": ("Memory eff.", percent),
    "starts_per_job": ("Starts", "{:.2f}".format),
    "holds_per_job": ("Holds", "{:.2f}".format),
    "short_job_share": ("Short", percent),
}
_COLUMNS = _ALWAYS_SHOWN | {
    "good_core_hours": ("Good core hours", _hours),
    "wasted_core_hours": ("Wasted core hours", _hours),
    "wasted_gpu_hours": ("Wasted GPU hours", _hours),
    "wasted_memory_gib_hours": ("Wasted GiB hours", _hours),
}
_LEGEND = (
    "Hours are those that fall within the period, and a job is counted where and when it ended. GiB hours are of "
    "memory held. Good is the share of core hours whose work was kept. Starts and holds are means for one job. "
    f"Short jobs exited within {SHORT_SECONDS} seconds."
)


def usage_title(answer: UsageAnswer) -> str:
    since, until = answer.wanted.times
    if since and since == start_of_month(since) and until == start_of_month(since, 1):
        return f"HTCondor usage in {iso_time(since)[:7]} (UTC)"
    if not (since or until):
        return "HTCondor usage of all archived jobs"
    start, end = (iso_time(at)[: 16 if at % DAY else 10].replace("T", " ") if at else None for at in (since, until))
    return f"HTCondor usage{f' from {start}' if start else ''} up to {end or 'now'} (UTC)"


def usage_warnings(answer: UsageAnswer) -> Iterator[Sentence]:
    """What the figures lack or assume."""
    known = answer.completeness
    if known.gaps:
        gaps = [f"{gap.source} ({gap.since or 'the beginning'} to {gap.until or 'some time'})" for gap in known.gaps]
        yield Sentence(
            f"Jobs may be missing, because the history has gaps: {first_few(gaps, _MAX_NAMES)}. "
            "`condor-archiver status` says how to fill them.",
            "warning",
        )
    if known.health_unknown:
        yield Sentence(f"The history may have gaps that could not be looked for: {known.health_unknown}.", "warning")
    if known.failing_sources:
        yield Sentence(
            f"Jobs may be missing, because these sources are failing: {first_few(known.failing_sources, _MAX_NAMES)}. "
            "`condor-archiver status` says why.",
            "warning",
        )
    if known.waiting_records:
        yield Sentence(
            f"The archive lacks {counted(known.waiting_records, 'record')} that the archiver keeps as dead letters or "
            "parked records, which may be of this period. `condor-archiver status` lists them.",
            "warning",
        )
    if known.undated_jobs:
        yield Sentence(f"No period includes the {counted(known.undated_jobs, 'job')} without a date.", "warning")
    if known.archive_begins:
        yield Sentence(f"The archive has no job that ended before {known.archive_begins}.", "warning")
    if known.archive_ends:
        yield Sentence(
            f"The archive has no job that ended after {known.archive_ends}. If jobs have ended since, "
            "`condor-archiver status` shows whether the archiver is reading.",
            "warning",
        )
    if known.period_is_open:
        yield Sentence("The period is not over, so these figures are not final.", "warning")
    if answer.wanted.names and not answer.rows:
        yield Sentence("No job of the period matches. Names must be exact, in their letter case too.", "warning")
    if answer.assumed_jobs:
        yield Sentence(
            f"For {counted(answer.assumed_jobs, 'job')} that ran more than once, the attempts are not all archived. "
            "Their earlier runs are assumed to have been at the last site and host, spread evenly between the first "
            "start and the last. Set history.epochs to archive attempts.",
            "warning",
        )
    yield Sentence("Jobs that are still running or queued are not included. Their hours are added when they end.")


def usage_notes(answer: UsageAnswer) -> list[Sentence]:
    return [*usage_warnings(answer), *left_out_notes(answer.left_out)]


def usage_blocks(answer: UsageAnswer) -> Iterator[Block]:
    yield Heading(usage_title(answer))
    if only := filters_in_words(answer.wanted.names):
        yield Sentence(only)
    yield _table(answer)
    yield Break()
    yield Sentence(_LEGEND, "note")
    yield from usage_notes(answer)


def _table(answer: UsageAnswer) -> Table:
    names = list(_ALWAYS_SHOWN)
    if answer.sort in _COLUMNS and answer.sort not in names:
        names.insert(0, answer.sort)
    by = answer.by or [""]

    def row(keys: list[Any], figures: Figures) -> list[str | None]:
        labels = [_NO_KEY if key is None else str(key) for key in keys] + [""] * (len(by) - len(keys))
        return labels + [None if (value := figures[name]) is None else _COLUMNS[name][1](value) for name in names]

    rows = [row(list(each.key), each.figures) for each in answer.rows if answer.by]
    if answer.others:
        rows.append(row([f"({answer.other_rows:,} more)"], answer.others))
    rows.append(row(["Total"], answer.total))
    return Table([*by, *(_COLUMNS[name][0] for name in names)], rows, numbers_from=len(by))


def usage_json(answer: UsageAnswer) -> dict[str, object]:
    since, until = answer.wanted.times
    return {
        "since": iso_time_or_none(since),
        "until": iso_time_or_none(until),
        "filters": answer.wanted.names,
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
