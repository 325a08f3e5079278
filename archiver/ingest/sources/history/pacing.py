"""Bounds the load of a backlog that is fetched in pages, for each of which the daemon scans from its newest record."""

from collections.abc import Sequence

from archiver.state.history_cursor import ListedRecord

SHARE = 0.25  # of the time, in which the daemon is at work on a page
_FREE_SECONDS = 30  # of queries, after which the rests begin
_MIN_SPEED = 2  # how many times faster than it was written a history is read, since rotation follows at that pace
INSTALL_TOOL = (
    "install condor_history on the path here. It is in HTCondor's package `condor`, whose daemons need not run, "
    "and in conda-forge's `htcondor-utils`."
)


class Pace:
    """Says how long the daemon is left alone after each of these pages."""

    def __init__(self, pages: Sequence[Sequence[ListedRecord]]) -> None:
        self._pages, self._spent = iter(pages), 0.0

    def rest_after(self, seconds: float) -> float:
        """Return the rest after the next page, whose query took so long."""
        self._spent += seconds
        cycle = min(seconds / SHARE, _seconds_to_write(next(self._pages)) / _MIN_SPEED)
        return max(cycle - seconds, 0) if self._spent > _FREE_SECONDS else 0


def _seconds_to_write(page: Sequence[ListedRecord]) -> float:
    """Estimate the time from the middle half of the records, since a few bear dates that are far off."""
    times = sorted(entry.time for entry in page)
    return 2 * (times[len(times) * 3 // 4] - times[len(times) // 4])


def slow_backlog(records: int, pages: int) -> str:
    return (
        f"without condor_history, fetching {records:,} records takes {pages:,} scans of the history, with rests in "
        f"between to spare the schedd. For a single scan, {INSTALL_TOOL}"
    )
