"""A page's address, which holds all of the page's state, so that links, reload and Back work."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Self
from urllib.parse import quote, urlencode

from archiver.core.errors import UsageError
from archiver.core.periods import UTC_NAME, Period
from archiver.core.times import DAY, TimeRange, clock_time, iso_time, iso_time_or_none, parse_duration, parse_time
from archiver.questions.filters import Filter
from archiver.questions.report.job_counts import ANYWHERE, LISTED_BY
from archiver.questions.report.rows import MAX_ROWS, Paging
from archiver.records.fields import LATEST_DATE
from archiver.records.snapshots.model import ANY_SITE
from archiver.store.query import FILTER_FIELDS

Parameters = Mapping[str, Sequence[str]]

SUBJECTS = tuple(key for key in FILTER_FIELDS if key != "subtask")  # each name of these keys has a page of its own
RANGES = {"Hour": "1h", "Day": "1d", "Week": "7d", "Month": "30d", "Year": "365d"}
PAGE_ROWS = 25
TIMES = ("since", "until", "month")
ANY_TIME: Mapping[str, None] = dict.fromkeys((*TIMES, "at"))  # as changes, these remove the time range
OF_JOB_LISTS = ("state", "failed", "only", *LISTED_BY)
_OF_ONE_TABLE = ("table", "order", "page")
_OF_USAGE = ("by", "sort", "where", "finished-only")
_KNOWN = (
    *FILTER_FIELDS,
    *TIMES,
    *OF_JOB_LISTS,
    *_OF_ONE_TABLE,
    *_OF_USAGE,
    "through",
    "tz",
    "format",
    "q",
    "key",
    "at",
    "limit",
)
_MAX_VALUES, _MAX_CHARACTERS = 10, 1000


def _address(path: str, parameters: Parameters) -> str:
    return f"{path}?{query}" if (query := urlencode(parameters, doseq=True, safe=":,")) else path


def _day_after(text: str) -> str:
    try:
        return (date.fromisoformat(text.strip()) + timedelta(days=1)).isoformat()
    except (ValueError, OverflowError):
        raise UsageError(
            f"--through cannot read {text[:100]!r} as a date", "Give the last day, as 2026-11-30."
        ) from None


@dataclass(frozen=True)
class Address:
    path: str
    parameters: Parameters = field(default_factory=dict)
    subject: str | None = None  # the key whose name is in the path, and for convenience in `parameters` too
    span: int | None = None  # of the time range that the page has when none is given
    has_whole_days: bool = False  # whether that time range begins at midnight, and its form takes dates
    opens_with: TimeRange | None = None  # a time range of the page's own, such as a task's life, in place of `span`
    start: int | None = None  # of the time range, once the page is drawn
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
        if last_days := parameters.pop("through", None):  # a form of dates includes its last day
            parameters["until"] = [_day_after(last_days[-1])]
        # A name may hold `/../`, which a browser would resolve.
        return cls("/".join(quote(segment, safe="") for segment in path.split("/", 2)), parameters)

    def about(self, key: str, name: str) -> Self:
        """Return the address of the page about one name. The path has the name, unless a browser would change it."""
        is_plain = name.isprintable() and name.strip(".")
        path, parameters = f"/{key}/{quote(name, safe='')}" if is_plain else f"/{key}", {**self.parameters, key: [name]}
        return replace(self, path=path, parameters=parameters, subject=key if is_plain else None)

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

    def is_midnight(self, moment: int | None) -> bool:
        return moment is not None and moment == Period("day", self.zone).start(moment)

    def form_date(self, moment: int) -> str:
        return self.form_time(moment)[:10]

    @property
    def names(self) -> Parameters:
        return {key: self.parameters[key] for key in FILTER_FIELDS if key in self.parameters}

    def given_times(self, now: int) -> TimeRange:
        """Return the time range that the parameters give, which may be open at either end."""
        times = TimeRange(self.time("since", now), self.time("until", now))
        return Filter(times=times, zone=self.zone).in_month(month).times if (month := self.one("month")) else times

    def filter(self, now: int) -> Filter:
        """Return the filter. On a page with a `span`, the time range has both ends."""
        since, until = times = self.given_times(now)
        if self.opens_with and times == TimeRange():
            since, until = self.opens_with
        if self.span:
            until = now if until is None or (self.one("month") and (since or 0) < now < until) else until
            if since is None:
                since = max(until - self.span, 0)
                since = max(Period("day", self.zone).start(since), 0) if self.has_whole_days else since
        return Filter(self.names, TimeRange(since, until).checked(), zone=self.zone)

    def only(self, names: Container[str]) -> Self:
        """Return the address with no other parameters than the named ones."""
        return replace(self, parameters={name: values for name, values in self.parameters.items() if name in names})

    def all_but(self, names: Iterable[str]) -> Self:
        """Return the address without the named parameters."""
        return self.only(self.parameters.keys() - names)

    def with_times(self, **times: str) -> Self:
        """Return the address with another time range."""
        others = self.all_but(ANY_TIME).parameters
        return replace(self, parameters={**others, **{name: [time] for name, time in times.items()}})

    @property
    def has_times(self) -> bool:
        return any(map(self.one, TIMES))

    @property
    def is_page(self) -> bool:
        """Whether a person reads the answer, and no program."""
        return self.one("format") in (None, "html")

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

    def changed(self, **changes: str | int | Sequence[str] | None) -> str:
        """Return this address with other parameters, at the table's first page. None removes a parameter."""
        merged = {**self.parameters, "page": (), "format": ()}
        for name, value in changes.items():
            merged[name] = () if value is None else [str(value)] if isinstance(value, str | int) else value
        return _address(self.path, {name: values for name, values in merged.items() if name != self.subject})

    def without(self, key: str, value: str) -> str:
        """Return this address without one value of a parameter."""
        return self.changed(**{key: [other for other in self.parameters[key] if other != value]})

    def of_table(self, table: str, **changes: str | int | None) -> str:
        order = self.one("order") if self.one("table") == table else None
        return self.changed(**{"table": table, "order": order, **changes})

    def to(self, path: str, **changes: str | Sequence[str] | None) -> str:
        """Return another page's address, with the times that this address gives and without its filter."""
        return self.elsewhere(path).changed(**changes)

    def elsewhere(self, path: str) -> Self:
        return replace(self.only((*TIMES, "tz")), path=path, subject=None)

    def _same_times(self) -> dict[str, str | None]:
        """Return the parameters that give another page the time range that this page opens with."""
        if self.one("since") or self.one("month"):
            return {}
        if self.opens_with and not self.has_times:
            return {end: iso_time_or_none(moment) for end, moment in self.opens_with._asdict().items()}
        if self.span and not (self.has_whole_days or self.one("until")):
            return {"since": f"{self.span // DAY}d"}
        return {"since": iso_time_or_none(self.start)}

    def jobs(self, which: Mapping[str, str]) -> str | None:
        """Return the address that lists some of this page's jobs, or None if no list can."""
        if self.one("where") or not which.keys() <= {*FILTER_FIELDS, *OF_JOB_LISTS, ANYWHERE}:
            return None
        times = self._same_times()
        if "state" in which:
            times = {"until": self.one("at") or self.one("until"), "since": None}
        elif self.has_whole_days and not (self.start or self.has_times):  # usage of all time
            times = {"since": iso_time(0)}
        parameters: dict[str, str | Sequence[str] | None] = {**times, **self.names, **which}
        if parameters.pop(ANYWHERE, None) and "site" in self.names:
            parameters["site"] = [*self.names["site"], ANY_SITE]
        return self.to("/jobs", **parameters)

    def link(self, kind: str, name: str, row: Mapping[str, str] | None = None) -> str | None:
        """Return the address of the page that tells all about a name. `row` has the names that stand beside it."""
        beside = {**{key: names[0] for key, names in self.names.items() if not names[1:]}, **(row or {})}
        if kind == "job":  # schedds use the same numbers
            job_id = f"{beside['schedd']}#{name}" if "#" not in name and "schedd" in beside else name
            return self.to(f"/job/{quote(job_id, safe='')}", **ANY_TIME)
        if kind == "cause":
            return self.jobs({kind: name})
        if kind not in FILTER_FIELDS:
            return None
        # A task opens with its whole life, unless the visitor is looking at the past.
        is_whole = kind in ("task", "subtask") and not self.one("until")
        times = ANY_TIME if is_whole else self._same_times()
        if kind == "subtask":
            return self.to("/task", **times, task=beside.get("task"), subtask=name)
        return self.elsewhere("").about(kind, name).changed(**times)
