"""Reads and writes times and durations."""

import re
import time
from calendar import timegm
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from archiver.core.errors import UsageError
from archiver.core.periods import UTC_NAME, Period

HOUR = 3600
DAY = 24 * HOUR
_UNITS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    HOUR: "h hr hrs hour hours",
    DAY: "d day days",
    7 * DAY: "w week weeks",
    30 * DAY: "mo month months",
    365 * DAY: "y yr yrs year years",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_CAPITAL_M = re.compile(r"(?<![A-Za-z])M(?![A-Za-z])")
_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) *([a-z]+) *")
_OUTERMOST_ZONES = ("Etc/GMT+12", "Etc/GMT-14")


def iso_time(epoch: float) -> str:
    minutes, seconds = divmod(int(epoch // 1), 60)
    return f"{_iso_minute(minutes)}:{seconds:02}Z"


@lru_cache(maxsize=256)  # neighbouring records end in the same minute, and `strftime` is slow
def _iso_minute(minutes: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M", time.gmtime(minutes * 60))


def clock_time(epoch: float, zone: str) -> str:
    """Return the minute that a zone's clocks show, such as `2026-03-01T12:00`."""
    return datetime.fromtimestamp(epoch, ZoneInfo(zone)).strftime("%Y-%m-%dT%H:%M")


def iso_time_or_none(epoch: float | None) -> str | None:
    return iso_time(epoch) if epoch else None


def epoch_seconds(timestamp: str) -> int:
    """Parse a timestamp that `iso_time` wrote."""
    return int(datetime.fromisoformat(timestamp).timestamp())


def parse_duration(text: str) -> float | None:
    """Parse amounts with units, such as `90s`, `90 min` or `1h30m`, to seconds. A month has 30 days."""
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_AMOUNT.pattern})+", text):
        return None
    amounts = _AMOUNT.findall(text)
    if any(unit not in _SECONDS for _, unit in amounts):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in amounts)


def ambiguous_unit_remedy(text: str) -> str | None:
    """Suggest spellings for a duration with a capital M, which means months in Kibana and minutes elsewhere."""
    if not _CAPITAL_M.search(text):
        return None
    return f"{_CAPITAL_M.sub('m', text)} for minutes, or {_CAPITAL_M.sub('mo', text)} for months of 30 days"


def parse_time(text: str, option: str, now: float | None = None, zone: str = UTC_NAME) -> int:
    """Parse `now`, an age such as `2d`, epoch seconds, or an ISO date or time to epoch seconds.

    A date or time without an offset is in `zone`. A time that the clocks skip or show twice takes the offset from
    before their change.
    """
    text = text.strip()
    age = 0 if text == "now" else parse_duration(text.removeprefix("now-").removesuffix("ago"))
    if age is not None:
        if remedy := ambiguous_unit_remedy(text):
            raise UsageError(f"{option} {text!r} could mean minutes or months", f"Write {remedy}.")
        return max(int((now or time.time()) - age), 0)
    if re.fullmatch(r"[0-9]{9,10}", text):
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"{option} cannot read {text!r} as a time",
            "Give a date (2026-03-01), a time (2026-03-01T12:00), an age (90m, 1h30m, 2d, 3mo) or epoch seconds.",
        ) from None
    return int((moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))).timestamp())


def start_of_month(moment: int, months_later: int = 0) -> int:
    year, month = time.gmtime(moment)[:2]
    years, month = divmod(month - 1 + months_later, 12)
    return timegm((year + years, month + 1, 1, 0, 0, 0))


def human_duration(seconds: float) -> str:
    for unit, size in (("d", DAY), ("h", HOUR), ("min", 60)):
        if abs(seconds) >= 1.5 * size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.0f} s"


class TimeRange(NamedTuple):
    """The time from `since` up to, but not including, `until`, in epoch seconds. None leaves that end open."""

    since: int | None = None
    until: int | None = None

    @classmethod
    def of_month(cls, text: str, zone: str = UTC_NAME) -> Self:
        """Parse a calendar month in a time zone: `2026-11`, `this` or `last`."""
        text, month = text.strip().lower(), Period("month", zone)
        if text in ("this", "last"):
            start = month.start(month.start(time.time()) - 1 if text == "last" else time.time())
        elif match := re.fullmatch(r"(199[0-9]|20[0-9]{2})[-./](0?[1-9]|1[0-2])", text):
            start = month.midnight(date(int(match[1]), int(match[2]), 1))
        else:
            raise UsageError(
                f"--month cannot read {text[:100]!r}", "Give a month such as 2026-11, or the word this or last."
            )
        return cls(start, month.next_start(start))

    def checked(self) -> Self:
        if self.is_empty:
            raise UsageError(
                "the time range is empty: --since is not before --until",
                "An age counts back from now, as in --since 3d --until 1d.",
            )
        return self

    def includes(self, moment: int) -> bool:
        return (self.since or 0) <= moment and (self.until is None or moment < self.until)

    def intersection(self, other: "TimeRange") -> "TimeRange":
        ends = [end for end in (self.until, other.until) if end is not None]
        return TimeRange(max(self.since or 0, other.since or 0) or None, min(ends, default=None))

    def without(self, other: "TimeRange") -> list["TimeRange"]:
        """Return the parts of this range that lie before and after `other`."""
        outside = [TimeRange(None, other.since or 0), *([] if other.until is None else [TimeRange(other.until)])]
        return [part for part in map(self.intersection, outside) if not part.is_empty]

    def span(self, other: "TimeRange") -> "TimeRange":
        """Return the shortest range that holds both ranges."""
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        until = None if self.until is None or other.until is None else max(self.until, other.until)
        return TimeRange(min(self.since or 0, other.since or 0) or None, until)

    @property
    def is_empty(self) -> bool:
        return self.until is not None and (self.since or 0) >= self.until

    @property
    def is_unbounded(self) -> bool:
        return not self.since and self.until is None


ALL_TIME, NO_TIME = TimeRange(), TimeRange(0, 0)


class TypedTimes(NamedTuple):
    """The texts of `--since`, `--until` and `--month`, which can be checked before their time zone is known."""

    since: str | None = None
    until: str | None = None
    month: str | None = None

    def checked(self) -> Self:
        """Raise for texts that give no time range in any zone."""
        if all(self.unchecked_range(zone).is_empty for zone in _OUTERMOST_ZONES):
            self.in_zone(UTC_NAME)
        return self

    def in_zone(self, zone: str) -> TimeRange:
        return self.unchecked_range(zone).checked()

    def unchecked_range(self, zone: str) -> TimeRange:
        if self.month is not None:
            return TimeRange.of_month(self.month, zone)
        since = None if self.since is None else parse_time(self.since, "--since", zone=zone)
        return TimeRange(since, None if self.until is None else parse_time(self.until, "--until", zone=zone))
