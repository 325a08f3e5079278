"""The calendar: days, weeks and months, which begin at midnight in some time zone."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from archiver.core.errors import UsageError
from archiver.core.text import suggestion

PERIOD_NAMES = ("day", "week", "month")  # shortest first, as the servers' `calendar_interval` spells them
UTC_NAME = "UTC"
# Files of the zone database that name no place, and that the search servers do not know.
_NO_ZONE = re.compile(r"localtime|posixrules|Factory|(?:posix|right)/.*")


def zone_named(typed: str, option: str) -> str:
    """Return the IANA name of a time zone that is typed in any letter case."""
    name = typed.strip().replace(" ", "_")
    with contextlib.suppress(ZoneInfoNotFoundError, ValueError, OSError):
        if not _NO_ZONE.fullmatch(name):
            return ZoneInfo(name).key
    zones = {zone.lower(): zone for zone in sorted(available_timezones()) if not _NO_ZONE.fullmatch(zone)}
    if zone := zones.get(name.lower()):
        return zone
    by_city = {zone.rpartition("/")[2]: zone for zone in zones.values() if "/" in zone and not zone.startswith("Etc/")}
    is_abbreviation = name.isupper() and len(name) <= 4  # CST is like no city that is meant
    city = None if is_abbreviation else suggestion(name[:100].rpartition("/")[2], by_city)
    raise UsageError(
        f"{option} {typed[:100]!r} is no time zone",
        f"Did you mean {by_city[city]}?" if city else "Give an IANA name, such as Europe/Berlin or America/Chicago.",
    )


@dataclass(frozen=True)
class Period:
    """The day, the week from Monday, or the month, in one time zone. Times are in epoch seconds."""

    name: str
    zone: str = UTC_NAME

    def first_day(self, time: float) -> date:
        """Return the first day of the period that holds this time."""
        day = datetime.fromtimestamp(time // 1, ZoneInfo(self.zone)).date()
        return day - timedelta(days={"day": 0, "week": day.weekday(), "month": day.day - 1}[self.name])

    def midnight(self, day: date) -> int:
        """Return when a day begins. Where summer time skips midnight, that is one o'clock."""
        return int(datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(self.zone)).timestamp())

    def start(self, time: float) -> int:
        return self.midnight(self.first_day(time))

    def next_start(self, time: float) -> int:
        later = self.first_day(time) + timedelta(days={"day": 1, "week": 7, "month": 31}[self.name])
        return self.midnight(later.replace(day=1) if self.name == "month" else later)

    def label(self, time: float | None) -> str | None:
        """Name the period that holds this time: a month as `2026-11`, and any other by its first day.

        An undated document, whose time is None or 0, has no period.
        """
        return self.first_day(time).isoformat()[: 7 if self.name == "month" else 10] if time else None

    def split(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Cut a stretch of time wherever a period begins."""
        while start < (edge := self.next_start(start)) < end:
            yield start, edge
            start = edge
        yield start, end
