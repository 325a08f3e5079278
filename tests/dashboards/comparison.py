"""Compares what a saved panel would show with what `report` says."""

import math
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from unittest.mock import patch

from archiver.questions.measures import Metric
from archiver.questions.report import question
from archiver.questions.report.panel import PanelType
from archiver.records.kinds import KINDS_IN_PASSES
from tests.dashboards.upstream.view import DAY, OTHER

_EVERY_KEY = 1000
_MERGES = {"count": sum, "sum": sum, "max": max, "min": min}


def _seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


def _number(cell):
    return 1000 * _seconds(cell) if isinstance(cell, str) else cell


def _differ(one, other, tolerance=1e-6):
    """An empty cell and a zero are taken to say the same. `usage` rounds to six decimals."""
    return not math.isclose(one or 0, other or 0, rel_tol=tolerance, abs_tol=1e-6)


def _adds_up(panel, value):
    at_several = panel.rows.many_sites and any(key.field in ("Site", "Tier", "Country") for key in panel.by)
    return value.of.operation in ("count", "sum") and not value.per and not at_several


class Comparison:
    """For one time range and filter. `names` are the filter as `report` takes it, and `state` has it as pills.

    `latest` keeps the answers about the latest snapshot, which are the same for every range that ends now.
    """

    def __init__(self, archive, state, names, is_sampled, latest, *, is_negation=False):
        self._latest = latest
        self.state, self.names, self.is_sampled, self.is_negation = state, names, is_sampled, is_negation
        self._readers = [question.PanelReader(archive, state.since, state.until, each) for each in (names, {})]
        self._archive = archive
        self.numbers = 0  # how many that are not zero were compared

    @cached_property
    def _in_whole_days(self):
        """The same comparison from midnight to midnight, since the ledger has no parts of a day."""
        days = self.state._replace(since=self.state.since // DAY * DAY, until=-(-self.state.until // DAY) * DAY)
        if days == self.state:
            return self
        return Comparison(self._archive, days, self.names, self.is_sampled, {}, is_negation=self.is_negation)

    def faults(self, panel, saved, totals=None):
        """Yield a line for each difference. `totals` is a second saved panel, with the rows that the first lacks."""
        if panel.rows.is_ledger and self._in_whole_days is not self:
            before = self._in_whole_days.numbers
            yield from self._in_whole_days.faults(panel, saved, totals)
            self.numbers += self._in_whole_days.numbers - before
            return
        shown = saved.show(self.state)
        if "site" in self.names and not shown.ignores_filters:
            unknown = [value.label for value in panel.values if value not in panel.at_a_site().values]
            for label in shown.series.keys() & unknown:
                if any(shown.series[label].at(start) is not None for start in shown.starts):
                    yield f"it draws {label}, which cannot be known at a site"
            shown.series = {label: each for label, each in shown.series.items() if label not in unknown}
            panel = panel.at_a_site()
        if shown.ignores_filters and "It ignores the dashboard's filters" not in saved.description:
            yield "it ignores the filters without saying so"
        lacking = [name for name in self.names if name not in panel.rows.filters]
        if lacking and not shown.ignores_filters and not self.is_negation:
            numbers = [each for _, values in shown.rows for each in values.values()]
            numbers += [each for series in shown.series.values() for each in series.points.values()]
            if any(numbers) or lacking[0] not in saved.description.partition("under a filter on")[2]:
                yield f"it should be empty under a filter on {lacking[0]}, and say so"
        elif panel.type is PanelType.LIST:
            yield from self._list(panel, shown)
        elif panel.over_time:
            yield from self._chart(panel, shown)
        else:
            yield from self._table(panel, shown, is_whole=not totals)
            if totals:
                yield from self._table(panel, totals.show(self.state), is_whole=True, is_part=True)

    def _compare(self, what, shown, true, tolerance=1e-6):
        self.numbers += bool(true)
        if _differ(shown, true, tolerance):
            yield f"{what}: shows {shown:g} for {true or 0:g}" if shown is not None else f"{what}: lacks {true:g}"

    def _list(self, panel, shown):
        rows = self._readers[0].answers([panel])[0].rows
        found = [list(values.values()) for _, values in shown.rows]
        if [row[0] for row in found[: panel.size]] != [row[0] for row in rows] or any(
            len(row) != len(rows[0]) for row in found
        ):
            yield "it lists other documents"
        self.numbers += len(rows)

    def _is_asked_for(self, fields, keys):
        """Under a site filter, `report` leaves out the other sites at which the same idle jobs may run."""
        sites = self.names.get("site")
        return not sites or dict(zip(fields, keys, strict=True)).get("Site", sites[0]) in sites

    def _table(self, panel, shown, *, is_whole, is_part=False):
        fields = [key.field for key in panel.by]
        values = (*panel.values, Metric("rank", panel.ranking.of)) if fields else panel.values
        kept, key = self._latest if panel.is_latest else {}, (panel, shown.ignores_filters)
        if key not in kept:
            kept[key] = self._readers[shown.ignores_filters].answers([replace(panel, size=_EVERY_KEY, values=values)])[
                0
            ]
        answer = kept[key]
        labels = [value.label for value in values]
        true = {
            tuple(row[: len(fields)]): dict(zip(labels, map(_number, row[len(fields) :]), strict=True))
            for row in answer.rows
        }
        rows = [(tuple(keys.get(field) for field in fields), found) for keys, found in shown.rows]
        if panel.type is PanelType.TILE:  # Lens has the title in place of the first label
            rows = [(keys, dict(zip(labels, found.values(), strict=False))) for keys, found in rows]
        rows = [row for row in rows if shown.ignores_filters or self._is_asked_for(fields, row[0])]
        if not is_part and (lacking := [each.label for each in panel.values if rows and each.label not in rows[0][1]]):
            yield f"it has no column {lacking[0]}"
        for value in panel.values:
            column = [(keys, found[value.label]) for keys, found in rows if value.label in found]
            tolerance = 0.05 if value.of.operation == "percentile" else 1e-6
            for keys, number in column if fields else column or [((), None)]:
                if OTHER not in keys:
                    yield from self._compare(
                        f"{value.label} {keys}", number, true.get(keys, {}).get(value.label), tolerance
                    )
            if fields and is_whole and _adds_up(panel, value) and (column or not rows):
                total = sum(each[value.label] or 0 for each in true.values())
                yield from self._compare(f"{value.label} of all rows", sum(each or 0 for _, each in column), total)
        if fields:
            yield from _ranking_faults(panel, [keys[0] for keys, _ in rows], true, is_whole=is_whole)

    def _chart(self, panel, shown):
        step, is_gauge = shown.starts.step, panel.rows.kind in KINDS_IN_PASSES
        with patch.object(question, "step_for", return_value=step):
            # The help text only keeps this answer apart from one with another step.
            answer = self._readers[shown.ignores_filters].answers([replace(panel, size=_EVERY_KEY, help=str(step))])[0]
        starts = [start for start in shown.starts if start >= self.state.since or not is_gauge]
        starts = {start for start in starts if not is_gauge or self.is_sampled(start, step)}
        if not starts and self.state.until - self.state.since >= 2 * step:
            yield "it shows no bucket in which every sample was taken"
        # A schedd's own series has missed a sample where it was silent, and the notes name it.
        lapses = set(map(_seconds, answer.incomplete)) if any(key.field == "ScheddName" for key in panel.by) else ()
        series = {"(none)" if name is None else str(name): each for name, each in shown.series.items()}
        whole, rest = series.pop("All", None), series.pop(OTHER, None)
        if panel.by and not shown.ignores_filters:
            series = {name: each for name, each in series.items() if self._is_asked_for([panel.by[0].field], [name])}
        true = {_seconds(row[0]): dict(zip(answer.columns[1:], row[1:], strict=True)) for row in answer.rows}
        names = {*series, *(answer.columns[1 : 1 + panel.size // 2] if panel.by else answer.columns[1:])}
        for start in sorted(starts):
            numbers, drawn = true.get(start, {}), {name: each.at(start) for name, each in series.items()}
            for name in (name for name in names if start not in lapses or name not in " ".join(answer.notes)):
                yield from self._compare(f"{name} at {start}", drawn.get(name), numbers.get(name))
            if panel.by and panel.type is PanelType.STACK and _adds_up(panel, panel.values[0]) and start not in lapses:
                height = whole.at(start) if whole else sum(filter(None, [*drawn.values(), rest and rest.at(start)]))
                yield from self._compare(f"the stack at {start}", height, sum(filter(None, numbers.values())))


def _ranking_faults(panel, shown_keys, true, *, is_whole):
    """The first column must have the keys that rank highest, in that order."""
    parts = defaultdict(list)
    for keys, values in true.items():
        parts[keys[0]].append(values["rank"] or 0)
    merge = _MERGES.get(panel.ranking.of.operation, max)
    ranks = {key: merge(each) for key, each in parts.items() if key is not None or is_whole}
    found = [ranks.get(key, 0) for key in dict.fromkeys(shown_keys) if key != OTHER]
    best = sorted(ranks.values(), reverse=True)[: max(panel.size, len(found))]
    if len(found) != len(best) or any(map(_differ, found, best)):
        yield f"its rows rank {found[:5]} ({len(found)} rows), and the top ones {best[:5]} ({len(best)} rows)"
