"""The time range of a command that reads records into the archive, or compares them with it."""

from archiver.config import Config
from archiver.core.times import ALL_TIME, TimeRange, TypedTimes
from archiver.store.archive import Archive


def site_times(config: Config, since: str | None, until: str | None) -> TimeRange:
    """Read `--since` and `--until` in the site's time zone, which the archive knows if the configuration does not."""
    if since is None and until is None:
        return ALL_TIME
    return TypedTimes(since, until).checked().in_zone(Archive.open(config).config.time_zone)
