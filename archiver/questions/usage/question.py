"""The answer to `usage`: its rows in order, their subtotals and total, and what may be missing from them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from archiver.core.errors import UsageError
from archiver.core.periods import Period
from archiver.core.times import TimeRange
from archiver.questions.field_names import FieldNames
from archiver.questions.filters import Filter
from archiver.questions.grouping import group_by
from archiver.questions.measures import CORE_HOURS, FAILED_JOBS
from archiver.questions.totals import LeftOut, left_out_classes, left_out_of
from archiver.questions.usage.allocations import Allocations, allocations_of
from archiver.questions.usage.amounts import SUMMED_FIELDS
from archiver.questions.usage.capacity import Capacity, capacity_of
from archiver.questions.usage.comparison import usage_before
from archiver.questions.usage.completeness import Completeness, completeness_of, late_beginning
from archiver.questions.usage.cost import GPU_MODEL, Prices, has_prices, needs_models, prices_of
from archiver.questions.usage.figures import AmountSums, Figures
from archiver.questions.usage.keys import Keys
from archiver.questions.usage.rows import ALL_FIGURES, RowMaker, UsageRow, in_order, sort_name
from archiver.questions.usage.selection import UnlistedName, UsageSelection
from archiver.questions.usage.sums import Sums
from archiver.records.ledger import LEDGER
from archiver.records.unfinished import UNFINISHED
from archiver.store.archive import Archive
from archiver.store.coverage import no_index_error
from archiver.store.indices import index_pattern
from archiver.store.query import all_of

MAX_KEYS = 8


@dataclass
class UsageAnswer:
    job_filter: Filter
    where: dict[str, list[str]]  # the conditions that are not in the filter
    by: list[str]
    labels: list[str]  # the headings of those keys
    sort: str
    finished_only: bool
    columns: list[str]  # the figures that each row has
    rows: list[UsageRow]
    other_rows: int  # the rows that the limit cut, whose figures are added up in `others`
    others: Figures | None
    subtotals: list[UsageRow]  # for each value of the first key, if there are several keys
    total: Figures
    previous: tuple[TimeRange, Figures] | None  # the period before, and its total
    prices: Prices | None
    allocations: Allocations | None
    capacity: Capacity | None
    unlisted: list[UnlistedName]
    sums: Sums  # where the figures came from. Its rows are left out
    left_out: list[LeftOut]
    completeness: Completeness


@dataclass(frozen=True)
class UsageChoices:
    """The options of `usage` besides its filter."""

    by: Sequence[str]
    sort: str | None = None
    limit: int | None = None
    where: Sequence[str] = ()
    finished_only: bool = False

    def ask(self, archive: Archive, job_filter: Filter) -> UsageAnswer:
        return usage_of(
            archive, job_filter, self.by, self.sort, self.limit, where=self.where, finished_only=self.finished_only
        )


def usage_of(
    archive: Archive,
    job_filter: Filter,
    by: Sequence[str],
    sort: str | None = None,
    limit: int | None = None,
    *,
    where: Sequence[str] = (),
    finished_only: bool = False,
) -> UsageAnswer:
    """Add up the usage in the filter's period, with a row for each combination of the keys.

    `where` has conditions as they are typed, such as `department=Physics`.
    """
    check_question(archive, by)
    selection, settings, now = UsageSelection(archive, job_filter, by, where), archive.config.usage, int(time.time())
    job_filter, times, bases = selection.job_filter, job_filter.times, selection.base_keys(selection.by)
    # Periods read best in their own order.
    sort = sort_name(sort, by) if sort else by[0] if by and selection.by[0].is_period else "core_hours"
    uses, sums = selection.add_up(archive, times, bases, finished_only=finished_only)
    # Asked apart, since a key that differs between a job's runs makes `sums` warn of every job that was restarted.
    if GPU_MODEL not in bases and needs_models(settings, uses):
        uses, _ = selection.add_up(archive, times, [*bases, GPU_MODEL], finished_only=finished_only)
    unlisted, uses = selection.unlisted(uses), [use for use in uses if selection.matches(use.values)]
    before = usage_before(archive, selection, now, finished_only=finished_only)
    allocations = allocations_of(archive, selection, uses, now, finished_only=finished_only)
    capacity = None
    if not sums.lacks_deleted_jobs:  # the used share would be too low
        capacity = capacity_of(archive, selection, _time_covered(archive, job_filter, now))
    maker = RowMaker(selection, settings, uses, before, allocations, capacity)
    if sort not in (*by, *(columns := maker.columns(len(by)))):
        raise UsageError(f"--sort names {sort}, which these rows do not have", "docs/usage.md says when it applies.")
    rows = in_order(maker.rows(len(by)), sort, by)
    cut = rows[limit:] if limit else []
    answer = UsageAnswer(
        job_filter=job_filter,
        where={key.name: values for key, values in selection.conditions.items()},
        by=list(by),
        labels=[key.label for key in selection.by],
        sort=sort,
        finished_only=finished_only,
        columns=columns,
        rows=rows[:limit],
        other_rows=len(cut),
        others=maker.figures(len(by), [row.key for row in cut]) if cut else None,
        subtotals=in_order(maker.rows(1), sort, by[:1]) if by[1:] else [],
        total=maker.figures(0, [()]),
        previous=(before.times, AmountSums.of(use.amounts for use in before.uses).figures()) if before else None,
        prices=prices_of(settings, uses) if has_prices(settings) else None,
        allocations=allocations,
        capacity=capacity,
        unlisted=unlisted,
        sums=replace(sums, rows={}),
        left_out=_left_out(archive, selection),
        completeness=completeness_of(archive, job_filter, finished_only=finished_only),
    )
    archive.omissions.missing -= sums.stands_in_for
    return answer


def check_question(archive: Archive, by: Sequence[str]) -> None:
    """Raise if this archive cannot give usage by so many keys, whichever fields they name."""
    if len(by) > MAX_KEYS:
        raise UsageError(f"--by has {len(by)} keys", f"Give at most {MAX_KEYS}.")
    for position, name in enumerate(by):
        if name in by[:position] or name in ALL_FIGURES:
            raise UsageError(f"--by would give two columns named {name}", "Leave it out, or spell it in capitals.")
    if taken := sorted(archive.config.records.promote.keys() & SUMMED_FIELDS):
        raise UsageError(
            f"usage needs the field {taken[0]}, and records.promote gives it to an attribute of the site's",
            "Remove it from that setting, and reprocess the archive.",
        )
    if archive.is_empty(["jobs", LEDGER, UNFINISHED]):  # a report of no usage at all could be sent on
        raise no_index_error(index_pattern(archive.config.index_prefix, "jobs"))


def _time_covered(archive: Archive, job_filter: Filter, now: int) -> TimeRange:
    """Return the period up to now. A period with no start begins on the day of the first job."""
    times, since = job_filter.times, job_filter.times.since
    if not since and (late := late_beginning(archive, times)):
        since = Period("day", job_filter.zone).start(late)
    return TimeRange(since, min(times.until or now, now))


def _left_out(archive: Archive, selection: UsageSelection) -> list[LeftOut]:
    """Count the jobs that totals leave out. The server keeps its answer for an index until that index changes."""
    job_filter, bases = selection.job_filter, selection.base_keys([])
    query = job_filter.query(archive.config)
    keys = Keys.named(bases, FieldNames(archive, "jobs", TimeRange(job_filter.times.since)), job_filter.zone)
    if not (bases and keys.server_can_group):
        return left_out_of(archive, query)
    classes = left_out_classes(archive.config.records.count_mirrors)
    by_class = {name: LeftOut(str(name), 0, 0, 0) for name in classes.values}
    by_keys = [*keys.for_server, classes.field]
    for group in group_by(archive, "jobs", all_of(query, classes.query), by_keys, [FAILED_JOBS, CORE_HOURS]):
        if selection.matches(dict(zip(bases, keys.of_group(replace(group, key=group.key[:-1])), strict=True))):
            left_out = by_class[group.key[-1]]
            left_out.jobs += group.count
            left_out.failed += int(group.total(FAILED_JOBS))
            left_out.core_hours += group.total(CORE_HOURS)
    return [left_out for left_out in by_class.values() if left_out.jobs]
