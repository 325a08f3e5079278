"""The answer to `usage`: its rows in order, their total, and what may be missing from them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from archiver.core.errors import UsageError
from archiver.core.text import suggestion
from archiver.core.times import TimeRange
from archiver.questions.field_names import FieldNames
from archiver.questions.filters import Filter
from archiver.questions.totals import LeftOut, left_out_of
from archiver.questions.usage.amounts import AMOUNT_NAMES, FIGURES, SUMMED_FIELDS, Figures, figures_of
from archiver.questions.usage.completeness import Completeness, completeness_of
from archiver.questions.usage.keys import Keys, KeyValue
from archiver.questions.usage.sums import Ledger
from archiver.store.archive import Archive
from archiver.store.coverage import no_index_error
from archiver.store.indices import index_pattern

MAX_KEYS = 8
_LOWEST_IS_WORST = ("good_share", "cpu_efficiency", "gpu_efficiency", "memory_efficiency")


class UsageRow(NamedTuple):
    key: tuple[KeyValue, ...]
    figures: Figures


@dataclass
class UsageAnswer:
    wanted: Filter
    by: list[str]
    sort: str
    rows: list[UsageRow]
    other_rows: int  # those that the limit cut, whose figures are added up in `others`
    others: Figures | None
    total: Figures
    assumed_jobs: int
    left_out: list[LeftOut]
    completeness: Completeness


def usage_of(
    archive: Archive, wanted: Filter, by: Sequence[str], sort: str | None = None, limit: int | None = None
) -> UsageAnswer:
    """Add up the usage in the filter's period, with a row for each combination of the keys."""
    _check(archive, by)
    if archive.is_empty(["jobs"]):  # a report of no usage at all could be sent on
        raise no_index_error(index_pattern(archive.config.index_prefix, "jobs"))
    keys = Keys(by, FieldNames(archive, "jobs", TimeRange(wanted.times.since)))
    # Days and months read best in their own order.
    sort = _sort_name(sort, by) if sort else by[0] if by and by[0] not in keys.fields else "core_hours"
    ledger = Ledger(archive, wanted, keys)
    ledger.add_up()
    rows = [UsageRow(key, _total([amounts])) for key, amounts in ledger.rows.items()]
    _sort(rows, sort, by)
    cut = rows[limit:] if limit else []
    query = wanted.query(archive.config)
    return UsageAnswer(
        wanted=wanted,
        by=keys.names,
        sort=sort,
        rows=rows[:limit],
        other_rows=len(cut),
        others=_total(ledger.rows[row.key] for row in cut) if cut else None,
        total=_total(ledger.rows.values()),
        assumed_jobs=ledger.assumed_jobs,
        left_out=left_out_of(archive, query),
        completeness=completeness_of(archive, wanted),
    )


def _check(archive: Archive, by: Sequence[str]) -> None:
    if len(by) > MAX_KEYS:
        raise UsageError(f"--by has {len(by)} keys", f"Give at most {MAX_KEYS}.")
    for position, name in enumerate(by):
        if name in by[:position] or name in FIGURES:
            raise UsageError(f"--by would give two columns named {name}", "Leave it out, or spell it in capitals.")
    if taken := sorted(archive.config.records.promote.keys() & SUMMED_FIELDS):
        raise UsageError(
            f"usage needs the field {taken[0]}, and records.promote gives it to an attribute of the site's",
            "Remove it from that setting, and run `condor-archiver reprocess`.",
        )


def _sort_name(typed: str, by: Sequence[str]) -> str:
    names = {name.lower(): name for name in (*by, *FIGURES)}
    if name := names.get(typed.strip().lower().replace("-", "_")):
        return name
    nearest = suggestion(typed, names.values())
    remedy = f"Did you mean {nearest}? " if nearest else ""
    raise UsageError(
        f"--sort names {typed[:100]!r}, which is no column", f"{remedy}There are: {', '.join(names.values())}."
    )


def _sort(rows: list[UsageRow], name: str, by: Sequence[str]) -> None:
    """Sort keys upwards, and figures with the largest or worst first. What is unknown comes last."""

    def rank(value: KeyValue) -> tuple[bool, bool, KeyValue]:
        return value is None, isinstance(value, str), 0 if value is None else value

    rows.sort(key=lambda row: [rank(value) for value in row.key])
    if name in by:
        rows.sort(key=lambda row: rank(row.key[by.index(name)]))
    else:
        sign = 1 if name in _LOWEST_IS_WORST else -1
        rows.sort(key=lambda row: math.inf if (value := row.figures[name]) is None else sign * value)


def _total(rows: Iterable[Sequence[float]]) -> Figures:
    listed = list(rows)
    return figures_of({name: math.fsum(row[at] for row in listed) for at, name in enumerate(AMOUNT_NAMES)})
