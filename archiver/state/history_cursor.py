"""The cursor on a daemon's history, and the listings that it is compared with.

No time rises steadily through a history, and a job can be written to it twice. So the cursor is a window: the
last records that were archived, in order. New records are those that follow the whole window.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from archiver.records.kinds import HISTORY_KINDS

WINDOW = 50
_MIN_MATCHING_RUN = 8  # so many records in the same order are no coincidence


class JobKey(NamedTuple):
    """What a job's records are asked for by. A user can copy another job's id, but not its cluster."""

    job_id: str
    cluster: int | None


class ListedRecord(NamedTuple):
    """A record, as a listing shows it. Missing ids are empty strings."""

    id: str
    time: int
    job_id: str  # the ad's `GlobalJobId`, which differs from `id` for an attempt and for a forged id
    cluster: int | None

    @property
    def job(self) -> JobKey:
        return JobKey(self.job_id, self.cluster)


class Listing(list[ListedRecord]):
    """Entries, oldest first. `unlistable` counts the records left out for an expression in an id or date."""

    def __init__(self, entries: Iterable[ListedRecord] = (), unlistable: int = 0, stop_at: str | None = None) -> None:
        super().__init__(entries)
        self.unlistable = unlistable
        self.stop_at = stop_at  # the anchor that the scan stopped at

    @property
    def scanned(self) -> int:
        return len(self) + self.unlistable


def stable_key(entry: ListedRecord, kind: str) -> tuple[JobKey, str]:
    """Return the job and the attempt's number. An entry's id and time are derived, and may change in an upgrade."""
    return entry.job, entry.id.rpartition("#")[2] if HISTORY_KINDS[kind].numbered_by else ""


def anchor_of(window: list[ListedRecord], kind: str) -> tuple[str | None, list[ListedRecord]]:
    """Return the record at which a scan from the newest record can stop, and the records that must follow it.

    The record is named by its job, and an attempt by `JOB#NUMBER`, since its job may run again.
    """
    if len(window) == WINDOW:
        stable_keys = (stable_key(entry, kind) for entry in window)
        names = [job.job_id and "#".join(filter(None, (job.job_id, number))) for job, number in stable_keys]
        for position, name in enumerate(names[: WINDOW // 2]):
            if name and name not in names[position + 1 :]:
                return name, window[position + 1 :]
    return None, window


@dataclass
class Cursor:
    window: list[ListedRecord]
    daemon_started: int
    archive: str

    def overlaps(self, entries: Sequence[ListedRecord], kind: str, unlistable: Iterable[ListedRecord] = ()) -> bool:
        """Return whether a whole listing reaches back into the window, so that no record in between is unseen."""
        left_out = {stable_key(entry, kind) for entry in unlistable}  # an earlier release listed some
        window = [key for entry in self.window if (key := stable_key(entry, kind)) not in left_out]
        listing = [key for entry in entries if (key := stable_key(entry, kind)) not in left_out]
        # One job alone at the listing's start may be a repeat, and proves nothing.
        ends = (window[-size:] for size in range(2, len(window) + 1))
        if not window or any(listing[: len(end)] == end and len(set(end)) > 1 for end in ends):
            return True
        run = window[:_MIN_MATCHING_RUN]  # the window's start, because a crash can cost a file its end
        starts = (position for position, entry in enumerate(listing) if entry == run[0])
        return any(listing[start : start + len(run)] == run for start in starts)
