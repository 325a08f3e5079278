"""The figures of the panels that Kibana reads from the ledger. Here they come from `add_up`, as `usage`'s do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from archiver.core.periods import PERIOD_NAMES, Period
from archiver.core.times import DAY, TimeRange, iso_time
from archiver.questions.filters import Filter
from archiver.questions.measures import Condition, Metric
from archiver.questions.report.answer import REST, PanelAnswer, series_name
from archiver.questions.report.panel import Panel, PanelType, Positive
from archiver.questions.report.rows import Paging, Ranking, cells_of, first_in_order, round_cell
from archiver.questions.usage.figures import AmountSums
from archiver.questions.usage.keys import OTHERS, Kept, KeyValue, RowKey
from archiver.questions.usage.subtotals import subtotal_for
from archiver.questions.usage.sums import Sums, add_up
from archiver.records.ledger import KEY_FIELDS
from archiver.store.archive import Archive

_USUAL_SECONDS = dict(zip(PERIOD_NAMES, (DAY, 7 * DAY, 30 * DAY), strict=True))


class _Row(NamedTuple):
    keys: dict[str, KeyValue]
    sums: AmountSums

    def meets(self, conditions: Iterable[Condition]) -> bool:
        return all(map(self._is_positive, conditions))

    def _is_positive(self, condition: Condition) -> bool:
        if not isinstance(condition, Positive):
            raise TypeError(f"sums of usage cannot be tested for {condition.kql}")
        return any(self.keys[name] if name in KEY_FIELDS else self.sums[name] for name in condition.fields)


class Account:
    """The usage that shares a value of each key."""

    def __init__(self, key: RowKey, rows: Sequence[_Row]) -> None:
        self.key, self._rows = key, rows
        self._sums: dict[tuple[Condition, ...], AmountSums] = {}

    @classmethod
    def of(cls, accounts: Iterable["Account"]) -> "Account":
        """Add accounts up into one without a key."""
        return cls((), [row for account in accounts for row in account._rows])

    def value(self, measure: Metric) -> float | None:
        if measure.where not in self._sums:
            self._sums[measure.where] = AmountSums.of(row.sums for row in self._rows if row.meets(measure.where))
        return self._sums[measure.where].value(replace(measure, where=()) if measure.where else measure)

    def split(self, names: Sequence[str]) -> list["Account"]:
        """Return an account for each combination of these keys."""
        rows = defaultdict(list)
        for row in self._rows:
            rows[tuple(row.keys[name] for name in names)].append(row)
        return [Account(key, of_key) for key, of_key in rows.items()]


def period_for(seconds: float, points: int, zone: str) -> Period:
    """Return the shortest period of which about `points` cover this much time, or else the month."""
    names = (name for name, usual in _USUAL_SECONDS.items() if seconds <= points * usual)
    return Period(next(names, PERIOD_NAMES[-1]), zone)


def read_accounts(
    archive: Archive, job_filter: Filter, panels: Sequence[Panel], period: Period
) -> dict[Panel, tuple[Account, Sums]]:
    """Return each panel's usage, and the sums that it is part of. Charts are split by `period`.

    A chart's top keys are chosen first, and only those are split by time.
    """

    def read(alike: Sequence[Panel], names: Sequence[str], kept: Kept) -> dict[Panel, tuple[Account, Sums]]:
        sums = add_up(archive, job_filter, names, kept=kept)
        rows = [_Row(dict(zip(names, key, strict=True)), amounts) for key, amounts in sums.rows.items()]
        return {each: (Account((), [row for row in rows if row.meets(each.rows.conditions)]), sums) for each in alike}

    accounts: dict[Panel, tuple[Account, Sums]] = {}
    for keys, alike in _sharing(panel for panel in panels if panel.by or not panel.over_time):
        accounts |= read(alike, sorted(keys), {})
    for keys, alike in _sharing(panel for panel in panels if panel.over_time):
        kept: dict[str, set[KeyValue]] = defaultdict(set)
        for panel in (panel for panel in alike if panel.by):
            kept[panel.by[0].field] |= {account.key[0] for account in _top_accounts(panel, accounts[panel][0])[0]}
        accounts |= read(alike, [period.name, *sorted(keys)], kept)
    return accounts


def _sharing(panels: Iterable[Panel]) -> list[tuple[set[str], list[Panel]]]:
    """Return the panels that can share an adding up, because one subtotal has all their keys, with those keys."""
    shares: list[tuple[set[str], list[Panel]]] = []
    for panel in panels:
        own = set(panel.fields).intersection(KEY_FIELDS)
        share = next((share for share in shares if share[0] >= own or subtotal_for(share[0] | own)), None)
        if not share:
            shares.append(share := (set(), []))
        share[0].update(own)
        share[1].append(panel)
    return shares


def _ranked_accounts(panel: Panel, whole: Account) -> list[Account]:
    return sorted(whole.split([column.field for column in panel.by]), key=Ranking(panel).sort_key)


def _top_accounts(panel: Panel, whole: Account) -> tuple[list[Account], Account | None]:
    """Return the accounts of the panel's top keys, and the other keys' together if there are any."""
    accounts = _ranked_accounts(panel, whole)
    named = [account for account in accounts if account.key != (OTHERS,)]
    rest = [*named[panel.size :], *(account for account in accounts if account.key == (OTHERS,))]
    return named[: panel.size], Account.of(rest) if rest else None


def fill_table(answer: PanelAnswer, whole: Account, paging: Paging | None) -> None:
    """Fill a tile, or a table with its top rows or with one page of all its rows."""
    panel = answer.panel
    answer.columns = [*(column.label for column in panel.by), *(value.label for value in panel.values)]
    if not panel.by:
        answer.rows = [cells] if set(cells := cells_of(whole, panel)) != {None} else []
    elif paging:
        accounts = _ranked_accounts(panel, whole)
        page = first_in_order(accounts, panel, paging.checked(len(answer.columns)))[paging.offset :]
        answer.rows, answer.total_rows = [cells_of(account, panel) for account in page], len(accounts)
    else:
        top, other = _top_accounts(panel, whole)
        answer.rows = [cells_of(account, panel) for account in top]
        if other:
            answer.add_other_row(cells_of(other, panel))


def fill_chart(answer: PanelAnswer, whole: Account, period: Period, times: TimeRange) -> None:
    """Fill a chart of one value, with a series for each of the top keys and a point for each period."""
    panel, [value] = answer.panel, answer.panel.values
    answer.columns, answer.period, answer.step = ["Time"], period, _USUAL_SECONDS[period.name]
    top, other = _top_accounts(panel, whole)
    named = [(series_name(account.key[0]) if panel.by else value.label, account) for account in top]
    if other and panel.type is PanelType.STACK:
        named.append((REST, other))
    elif other:
        answer.notes.append(f"The top {panel.size}; there are more.")
    if panel.type is PanelType.STACK:
        named = [(name, account) for name, account in named if account.value(value)] or named
    if not named:
        return
    series = [{part.key[0]: part.value(value) for part in account.split([period.name])} for _, account in named]
    starts = [period.start(start) for start, _ in period.split(times.since or 1, times.until or 1)]
    nothing = None if value.per else 0
    answer.columns += [name for name, _ in named]
    answer.rows = [
        [iso_time(start), *(round_cell(numbers.get(period.label(start), nothing)) for numbers in series)]
        for start in starts
    ]
