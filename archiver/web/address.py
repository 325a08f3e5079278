"""A page's address, which holds all of the page's state, so that links, reload and Back work."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import quote, urlencode

from archiver.core.errors import UsageError
from archiver.core.periods import UTC_NAME, Period
from archiver.core.times import DAY, TimeRange, clock_time, iso_time, parse_duration, parse_time
from archiver.questions.filters import Filter
from archiver.questions.report.rows import MAX_ROWS, Paging
from archiver.records.fields import LATEST_DATE
from archiver.store.query import FILTER_FIELDS

Parameters = Mapping[str, Sequence[str]]

SUBJECTS = ("site", "user", "task", "schedd")  # each of these has a page of its own
RANGES = {"Hour": "1h", "Day": "1d", "Week": "7d", "Month": "30d", "Year": "365d"}
PAGE_ROWS = 25
_CARRIED = (*FILTER_FIELDS, "since", "until", "tz")
_OF_ONE_TABLE = ("table", "order", "page")
_OF_USAGE = ("month", "by", "sort", "where", "finished-only")
_KNOWN = (*_CARRIED, *_OF_ONE_TABLE, *_OF_USAGE, "format", "q", "key", "at", "cause", "failed", "limit")
_MAX_VALUES, _MAX_CHARACTERS = 10, 1000


def _address(path: str, parameters: Parameters) -> str:
    return f"{path}?{query}" if (query := urlencode(parameters, doseq=True, safe=":,")) else path


@dataclass(frozen=True)
class Address:
    path: str
    parameters: Parameters = field(default_factory=dict)
    subject: str | None = None  # the key whose name is in the path, and for convenience in `parameters` too
    span: int | None = None  # of the time range that the page has when none is given
    has_whole_days: bool = False  # whether that time range begins at midnight
    opens_with: TimeRange | None = None  # a time range of the page's own, such as a task's life, in place of `span`
    period: TimeRange | None = None  # the month that the page covers, which other pages take as a time range
    zone: str = UTC_NAME  # the site's, for times without an offset. The parameter `tz` changes only how times are shown

    @classmethod
    def parse(cls, path: str, pairs: Iterable[tuple[str, str]]) -> Self:
        """Read an address, leaving out unknown parameters and the blank parameters that a form sends."""
        parameters: dict[str, list[str]] = {}
        for name, value in pairs:
            if name in _KNOWN and value.strip() and value not in parameters.setdefault(name, []):
                parameters[name].append(value)
                if len(parameters[name]) > _MAX_VALUES or len(value) > _MAX_CHARACTERS:
                    limit = f"Give at most {_MAX_VALUES} values, of at most {_MAX_CHARACTERS:,} characters."
                    raise UsageError(f"--{name} is too long", limit)
        # A name may hold `/../`, which a browser would resolve.
        return cls("/".join(quote(segment, safe="") for segment in path.split("/", 2)), parameters)

    def about(self, key: str, name: str | None) -> Self:
        """Return the address with the name that its path holds, if any, as its subject."""
        return self if name is None else replace(self, parameters={**self.parameters, key: [name]}, subject=key)

    def one(self, name: str) -> str | None:
        return values[-1] if (values := self.parameters.get(name)) else None

    def number(self, name: str, default: int, largest: int, least: int = 1) -> int:
        if (text := self.one(name)) is None:
            return default
        if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= largest:
            raise UsageError(f"--{name} cannot be {text[:100]!r}", f"Give a number from {least} to {largest:,}.")
        return int(text)

    def time(self, name: str, now: int) -> int | None:
        """Parse a time. An age counts back from `now`, which moves in steps so that visitors share answers."""
        if (text := self.one(name)) is None:
            return None
        moment = parse_time(text, f"--{name}", now, self.zone)
        if not -DAY < moment < LATEST_DATE:  # east of Greenwich, 1970 began before the epoch
            raise UsageError(f"--{name} is out of range", "Give a time between the years 1970 and 2100.")
        return max(moment, 0)

    def form_time(self, moment: int) -> str:
        """Return a time as a form's field holds it, which is without an offset."""
        return clock_time(moment, self.zone)

    @property
    def names(self) -> Parameters:
        return {key: self.parameters[key] for key in FILTER_FIELDS if key in self.parameters}

    def filter(self, now: int) -> Filter:
        """Return the filter. On a page with a `span`, the time range has both ends."""
        since, until = self.time("since", now), self.time("until", now)
        if self.opens_with and since is None and until is None:
            since, until = self.opens_with
        if self.span:
            until = now if until is None else until
            if since is None:
                since = max(until - self.span, 0)
                since = max(Period("day", self.zone).start(since), 0) if self.has_whole_days else since
        return Filter(self.names, TimeRange(since, until).checked(), zone=self.zone)

    def days_ago(self, seconds: int, now: float) -> str | None:
        """Return the date on which a dashboard of whole days begins, if it opens with a range of this length."""
        return Period("day", self.zone).label(now - seconds)

    def paging(self, table: str) -> Paging | None:
        """Return the rows to show, if the address names this table. `order=-2` is the second column, falling."""
        if self.one("table") != table:
            return None
        order = self.one("order")
        if order and not re.fullmatch(r"-?[1-9][0-9]?", order):
            raise UsageError(f"--order cannot be {order[:100]!r}", "Give a column's number, or -2 to sort downwards.")
        paging = Paging(abs(int(order)) - 1, order.startswith("-")) if order else Paging()
        if self.one("format") == "csv":
            return paging
        return paging._replace(offset=(self.number("page", 1, MAX_ROWS // PAGE_ROWS) - 1) * PAGE_ROWS, size=PAGE_ROWS)

    @property
    def range_name(self) -> str | None:
        """Which of `RANGES` the page has, if any."""
        if self.one("until") or self.one("month") or (self.opens_with and not self.one("since")):
            return None
        span = parse_duration(since) if (since := self.one("since")) else self.span
        return next((name for name, age in RANGES.items() if parse_duration(age) == span), None)

    def kept(self, *without: str | None) -> list[tuple[str, str]]:
        """Return the parameters that a form must send in hidden fields."""
        dropped = (*without, "page", "format")
        return [(name, value) for name, values in self.parameters.items() if name not in dropped for value in values]

    @property
    def form_action(self) -> str:
        return f"/{self.subject}" if self.subject else self.path

    def changed(self, **changes: str | int | None) -> str:
        """Return this address with other parameters, at the table's first page. None removes a parameter."""
        merged = {**self.parameters, "page": (), "format": ()}
        merged |= {name: () if value is None else [str(value)] for name, value in changes.items()}
        return _address(self.path, {name: values for name, values in merged.items() if name != self.subject})

    def of_table(self, table: str, **changes: str | int | None) -> str:
        order = self.one("order") if self.one("table") == table else None
        return self.changed(**{"table": table, "order": order, **changes})

    def to(self, path: str, **changes: str | None) -> str:
        """Return another page's address, with this page's filter."""
        carried = {name: values for name, values in self.parameters.items() if name in _CARRIED}
        if self.period:
            carried |= {end: [iso_time(moment)] for end, moment in self.period._asdict().items()}
        return replace(self, path=path, parameters=carried, subject=None).changed(**changes)

    @property
    def without_filter(self) -> Self:
        others = {name: values for name, values in self.parameters.items() if name not in FILTER_FIELDS}
        return replace(self, parameters=others)

    def link(self, kind: str, name: str, task: str | None = None) -> str | None:
        """Return the address of the page about a name, for the same filter and time range. A subtask is of `task`."""
        same_range = (
            {"since": f"{self.span // DAY}d"} if self.span and self.range_name and not self.one("since") else {}
        )
        if kind == "job":
            return self.to(f"/job/{quote(name, safe='')}")
        if kind == "host" and name.isprintable() and name.strip("."):
            return self.to(f"/host/{quote(name, safe='')}", **same_range, host=None)
        if kind in SUBJECTS:
            # A browser would resolve `..` in a path.
            if name.isprintable() and name.strip("."):
                return self.to(f"/{kind}/{quote(name, safe='')}", **same_range, **{kind: None})
            return self.to(f"/{kind}", **same_range, **{kind: name})
        if kind == "subtask":
            return self.to("/task", **same_range, **({"task": task} if task else {}), subtask=name)
        if kind == "cause" or kind in FILTER_FIELDS:
            return self.to("/jobs", **same_range, **{kind: name})
        return None
