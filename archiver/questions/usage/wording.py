"""The answer to `usage` as tables, JSON and CSV."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from archiver.core.periods import PERIOD_NAMES, Period
from archiver.core.times import TimeRange, clock_time, iso_time, iso_time_or_none
from archiver.questions.blocks import Block, Break, Heading, Sentence, Subtotal, Table, TableColumn, name_column
from archiver.questions.filters import Filter, FilterValues
from archiver.questions.formatting import ENTITY_OF_FIELD, Cell, Value, counted, joined, percent
from archiver.questions.measures import Unit
from archiver.questions.report.rows import Paging, sort_key
from archiver.questions.usage.allocations import PACE_DAYS, Allocation, Allocations
from archiver.questions.usage.amounts import SHORT_SECONDS
from archiver.questions.usage.caveats import usage_warnings
from archiver.questions.usage.cost import Prices
from archiver.questions.usage.question import UsageAnswer
from archiver.questions.usage.rows import ALLOCATION, AVAILABLE, CHANGE, COST, USED_SHARE, UsageRow, in_order
from archiver.questions.usage.selection import NO_KEY
from archiver.questions.wording import filters_in_words, left_out_notes
from archiver.store.query import FILTER_FIELDS

# Any other key may be a column of the site's tables, whatever its name.
_ENTITY_OF_KEY = {
    **{field.lower(): entity for field, entity in ENTITY_OF_FIELD.items() if entity in FILTER_FIELDS},
    **{
        field.lower(): ENTITY_OF_FIELD[field]
        for field in ("GlobalJobId", "Cause", "ExitCode", "AppExitCode", "HoldReasonCode")
    },
    **{key: key for key in FILTER_FIELDS},
}


def _hours(key: str, label: str) -> TableColumn:
    return TableColumn(key, label, Unit.HOURS, decimals=1)


def _share(key: str, label: str) -> TableColumn:
    return TableColumn(key, label, Unit.SHARE)


# The columns of each table, each with what its label does not say.
_AMOUNTS = {
    TableColumn("jobs", "Jobs", decimals=0, jobs={}): "A job is counted where and when it ended.",
    _hours("core_hours", "Core hours"): "Hours are those that fall within the period.",
    _hours("running_core_hours", "Running"): "Running is the part of the core hours whose jobs are still in a queue.",
    _share(CHANGE, "Change"): "Change is that of the core hours.",
    _hours("gpu_hours", "GPU hours"): "",
    TableColumn(COST, "Cost", decimals=2): "",
    _hours(AVAILABLE, "Available"): "",
    _share(USED_SHARE, "Used"): "",
    _hours("cpu_hours", "CPU hours"): "",
    _hours("memory_gib_hours", "GiB hours"): "GiB hours are of memory held.",
}
_EFFICIENCIES = {
    TableColumn("failed_jobs", "Failed", decimals=0, jobs={"failed": "1"}): "Failed jobs include removed ones.",
    _hours("mean_wait_hours", "Wait (h)"): "Waits, starts and holds are means for one job.",
    _share("good_share", "Good"): "Good is the share of core hours whose work was kept.",
    _share("cpu_efficiency", "CPU eff."): "An efficiency is what was used, divided by what was held.",
    _share("gpu_efficiency", "GPU eff."): "",
    _share("memory_efficiency", "Memory eff."): "",
    TableColumn("starts_per_job", "Starts", decimals=2): "",
    TableColumn("holds_per_job", "Holds", decimals=2): "",
    _share("short_job_share", "Short"): f"Short jobs exited within {SHORT_SECONDS} seconds.",
}
_ALLOCATION_COLUMNS = TableColumn(ALLOCATION, "Allocation", Unit.HOURS, decimals=0), _hours("used_core_hours", "Used")
ROW_TABLES = ("usage", "efficiency")  # the tables that have the answer's rows
_ALWAYS_SHOWN = ("jobs", "core_hours")
_SHOWN_IF_SORTED_BY = (
    _hours("good_core_hours", "Good core hours"),
    _hours("wasted_core_hours", "Wasted core hours"),
    _hours("wasted_gpu_hours", "Wasted GPU hours"),
    _hours("wasted_memory_gib_hours", "Wasted GiB hours"),
    _hours(ALLOCATION, "Allocation"),
)


def usage_title(job_filter: Filter) -> str:
    times, zone = job_filter.times, job_filter.zone
    return f"HTCondor usage {'of all archived jobs' if times.is_unbounded else _period(times, zone)} ({zone})"


def usage_scope(answer: UsageAnswer, account: FilterValues) -> str:
    """Say to which names the answer is narrowed, as in `department Physics`. Empty for the whole pool.

    The names in `account` come first, and stand for the filter's names of the same key.
    """
    scope = {**account, **answer.job_filter.names, **answer.where} | dict(account)
    return "; ".join(f"{key} {' or '.join(names)}" for key, names in scope.items())


def _period(times: TimeRange, zone: str) -> str:
    (since, until), month = times, Period("month", zone)
    if since and times == (month.start(since), month.next_start(since)):
        return f"in {month.label(since)}"
    start, end = (at and clock_time(at, zone).removesuffix("T00:00").replace("T", " ") for at in times)
    day = Period("day", zone)
    ending = f"through {day.label(until - 1)}" if until and until == day.start(until) else f"up to {end or 'now'}"
    return joined([start and f"from {start}", ending], " ")


def usage_notes(answer: UsageAnswer) -> list[Sentence]:
    return [*usage_warnings(answer), *left_out_notes(answer.left_out)]


def usage_blocks(answer: UsageAnswer) -> Iterator[Block]:
    """Yield the amounts and all that they lack, and then the allocations and the efficiencies."""
    yield Heading(usage_title(answer.job_filter))
    if only := filters_in_words({**answer.job_filter.names, **answer.where}):
        yield Sentence(only)
    if summary := " ".join(_summary(answer)):
        yield Sentence(summary)
    yield Break()
    rows = _rows(answer)
    sorted_by = {column: "" for column in _SHOWN_IF_SORTED_BY if column.key == answer.sort}
    yield from _table("usage", answer, rows, sorted_by | _AMOUNTS, _prices(answer.prices) if answer.prices else None)
    yield from usage_notes(answer)
    if answer.allocations:
        yield Heading("Allocations")
        if answer.by and answer.by[0].lower() != answer.allocations.key:
            yield from _allocation_sums(answer.allocations, answer.by[0], answer.labels[0])
        yield from _allocations(answer.allocations)
    if efficiencies := list(_table("efficiency", answer, rows, _EFFICIENCIES)):
        yield Heading("Failures, waits and efficiency")
        yield from efficiencies


def _summary(answer: UsageAnswer) -> Iterator[str]:
    """Compare the total with the period before, and with the cores that were there."""
    total = answer.total
    if answer.previous and (change := total[CHANGE]) is not None:
        times, earlier = answer.previous
        size = "over 99%" if -1 < change < -0.99 else percent(abs(change))
        comparison = f"{size} {'more than' if change > 0 else 'less than'}" if change else "the same as"
        yield (
            f"The {total['core_hours']:,.1f} core hours are {comparison} the {earlier['core_hours']:,.1f} "
            f"{_period(times, answer.job_filter.zone)}."
        )
    if (capacity := answer.capacity) and any(row.figures.get(AVAILABLE) for row in _rows(answer)):
        if total.get(AVAILABLE):
            yield f"Jobs held {percent(total[USED_SHARE])} of the {total[AVAILABLE]:,.0f} available core hours."
        hours = counted(max(capacity.hours, capacity.sampled_hours), "hour")
        yield f"Available cores are sampled from the pool, in {capacity.sampled_hours:,} of the period's {hours}."


def _prices(prices: Prices) -> str:
    def amount(price: float) -> str:
        return f"{price:,.10f}".rstrip("0").removesuffix(".")

    of_gpus = (
        f"{amount(gpus.price)} for a GPU hour{f' on {gpus.model}' if gpus.model else ''}"
        for gpus in prices.gpus
        if gpus.price is not None
    )
    return f"The cost is {joined([f'{amount(prices.core_hour or 0)} for a core hour', *of_gpus])}."


class _SubtotalRow(UsageRow):
    pass


def _rows(answer: UsageAnswer) -> list[UsageRow]:
    """Return the rows with their subtotals, and last the rest and the total. A ranking is left in its order."""
    rows = answer.rows if answer.by else []
    if answer.others:
        return [*rows, UsageRow((f"({answer.other_rows:,} more)",), answer.others), UsageRow(("Total",), answer.total)]
    if answer.subtotals and answer.sort not in answer.by[1:]:
        groups, rows = defaultdict(list), []
        by_date = answer.by[1].lower() in PERIOD_NAMES and answer.sort == "core_hours"
        for row in in_order(answer.rows, answer.by[1], answer.by) if by_date else answer.rows:
            groups[row.key[:1]].append(row)
        for key, figures in answer.subtotals:
            rows += groups[key]
            if len(groups[key]) != 1 or figures.get(AVAILABLE) != groups[key][0].figures.get(AVAILABLE):
                rows.append(_SubtotalRow((*key, "Subtotal"), figures))
    return [*rows, UsageRow(("Total",), answer.total)]


def _table(
    name: str, answer: UsageAnswer, rows: Sequence[UsageRow], legend: dict[TableColumn, str], note: str | None = None
) -> Iterator[Block]:
    """Yield a table and its legend, without the columns that say nothing."""
    by, sums = answer.by or [""], 1 + bool(answer.others)

    def is_shown(key: str) -> bool:
        # The rest of a cut table must not hide hours that its cost includes.
        values = [row.figures.get(key) for row in rows[:-1] or rows]
        is_measured = key.endswith("_efficiency") or key == "good_share"  # 0% is a finding
        has_any = any(value is not None for value in values) if is_measured else any(values)
        return has_any or key in (*_ALWAYS_SHOWN, answer.sort)

    def cells(row: UsageRow) -> list[Cell | Value]:
        names = [NO_KEY if key is None else key for key in row.key]
        line: list[Cell | Value] = [*names, *[""] * (len(by) - len(names)), *(_cell(row, key) for key in keys)]
        return Subtotal(line) if isinstance(row, _SubtotalRow) else line

    if columns := [column for column in legend if is_shown(column.key)]:
        keys = [column.key for column in columns]
        key_columns = [
            TableColumn(key, label, entity=_ENTITY_OF_KEY.get(key.lower(), "key"))
            for key, label in zip(by, answer.labels or by, strict=True)
        ]
        yield Table(name, [*key_columns, *columns], list(map(cells, rows)), sums)
        yield Break()
        if text := joined([*(legend[column] for column in columns), COST in keys and note], " "):
            yield Sentence(text, "note")


def _cell(row: UsageRow, key: str) -> Cell | Value:
    figure = row.figures.get(key)
    return Value(figure, Unit.SHARE, is_signed=True) if key == CHANGE else figure


def _allocation_sums(allocations: Allocations, key: str, label: str) -> Iterator[Block]:
    """Add the allocations up by a key such as the department, whether or not that key has usage in the period."""
    by_name: dict[Cell, list[Allocation]] = {}
    for row_key, allocation in allocations.by_keys if allocations.keys else ():
        by_name.setdefault(NO_KEY if row_key[0] is None else row_key[0], []).append(allocation)
    if by_name:
        rows: list[list[Cell]] = [
            [name, sum(one.allocation_core_hours for one in held), sum(one.used_core_hours for one in held)]
            for name, held in [*sorted(by_name.items(), key=lambda pair: str(pair[0])), ("Total", allocations.listed)]
        ]
        yield Table("allocation-sums", [TableColumn(key, label, entity="key"), *_ALLOCATION_COLUMNS], rows, 1)
        yield Break()


def _allocations(allocations: Allocations) -> Iterator[Block]:
    columns = [
        name_column(allocations.key),
        TableColumn("first_day", "Year from"),
        *_ALLOCATION_COLUMNS,
        replace(_share("used_share", "Share"), trouble=1),
        TableColumn("runs_out", "Runs out"),
    ]
    rows: list[list[Cell]] = [
        [
            *(listed.name, listed.first_day, listed.allocation_core_hours, listed.used_core_hours),
            listed.used_core_hours / listed.allocation_core_hours if listed.allocation_core_hours else None,
            "used up" if listed.is_used_up else listed.runs_out or "lasts",
        ]
        for listed in allocations.listed
    ]
    yield Table("allocations", columns, rows)
    yield Break()
    yield Sentence(
        "An allocation is core hours for a year. Its use is counted from that year's start to the period's end. "
        f"It runs out, or lasts the year, at the pace of the last {PACE_DAYS} days.",
        "note",
    )


def usage_export(answer: UsageAnswer, table: str | None = None, paging: Paging | None = None) -> Table:
    """Return every figure for CSV, in full and without any sum, so that a column can be summed.

    With one of `ROW_TABLES`, the rows are in the order that this table has under `paging`.
    """
    rows = answer.rows
    if table and answer.by:
        rows = [row for row in _rows(answer)[: -1 - bool(answer.others)] if not isinstance(row, _SubtotalRow)]
    shown = (block for block in usage_blocks(answer) if isinstance(block, Table) and block.key == table)
    if paging and (at := paging.column) is not None and (sorted_table := next(shown, None)):
        paging.checked(len(sorted_table.columns))
        key = sorted_table.columns[at].key
        rows = sorted(
            rows,
            key=lambda row: sort_key(
                row.key[at] if at < len(row.key) else row.figures.get(key), descending=paging.descending
            ),
            reverse=paging.descending,
        )
    columns = [TableColumn(key, key) for key in (*answer.by, *answer.columns)]
    return Table("usage", columns, [[*key, *figures.values()] for key, figures in rows])


def usage_json(answer: UsageAnswer) -> dict[str, object]:
    def period(times: TimeRange) -> dict[str, object]:
        return {"since": iso_time_or_none(times.since), "until": iso_time_or_none(times.until)}

    def listed(rows: Sequence[UsageRow]) -> list[dict[str, object]]:
        return [{**dict(zip(answer.by, row.key, strict=False)), **row.figures} for row in rows]

    sums, previous, allocations = answer.sums, answer.previous, answer.allocations
    return {
        **period(answer.job_filter.times),
        "time_zone": answer.job_filter.zone,
        "filters": answer.job_filter.names,
        "where": answer.where,
        "by": answer.by,
        "finished_only": answer.finished_only,
        "total": answer.total,
        "rows": listed(answer.rows),
        "other_rows": answer.other_rows,
        "others": answer.others,
        "subtotals": listed(answer.subtotals),
        "previous": previous and period(previous[0]) | {"total": previous[1]},
        "prices": answer.prices and asdict(answer.prices),
        "allocations": [{"key": allocations.key, **asdict(one)} for one in allocations.listed] if allocations else [],
        "sampled_hours": answer.capacity.sampled_hours if answer.capacity else 0,
        "unlisted": list(map(asdict, answer.unlisted)),
        "from_ledger": sums.from_ledger,
        "as_of": iso_time_or_none(sums.as_of),
        "outlived": sums.outlived and asdict(sums.outlived) | {"since": iso_time(sums.outlived.since)},
        "assumed_jobs": sums.assumed_jobs,
        "left_out": answer.left_out,
        **asdict(answer.completeness),
        "warnings": [warning.text for warning in usage_warnings(answer)],
    }
