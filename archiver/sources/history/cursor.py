"""Where we are in a daemon's history.

No time rises steadily through a history, and a job can be written to it twice. So the cursor is a window: the
last records that were archived, in order. New records are those that follow the whole window.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

WINDOW = 50
_TELLING_RUN = 8  # so many records in the same order are no coincidence


class Entry(NamedTuple):
    """A record, as a listing shows it. The ids are empty if it has none."""

    id: str
    time: int
    job_id: str  # differs from `id` for an attempt
    cluster: int | None


class Cursor(BaseModel):
    window: list[Entry]
    daemon_started: int
    archive: str

    @classmethod
    def load(cls, saved: Any) -> "Cursor | None":
        try:
            return cls.model_validate(saved)
        except ValidationError:
            return None

    def anchor(self) -> tuple[str | None, list[Entry]]:
        """The job at which a scan from the newest record can stop, and the records that must follow it."""
        if len(self.window) == WINDOW:
            job_ids = [entry.job_id for entry in self.window]
            for position, job_id in enumerate(job_ids[: WINDOW // 2]):
                if job_id and job_id not in job_ids[position + 1 :]:
                    return job_id, self.window[position + 1 :]
        return None, self.window

    def meets(self, listing: Sequence[Entry]) -> bool:
        """Whether a whole listing reaches back into the window, so that nothing lies unseen between them."""
        window = self.window
        # One job alone at the listing's start may be a repeat, and proves nothing.
        ends = (window[-size:] for size in range(2, len(window) + 1))
        if not window or any(list(listing[: len(end)]) == end and len(set(end)) > 1 for end in ends):
            return True
        run = window[:_TELLING_RUN]  # the window's start, because a crash can cost a file its end
        starts = (position for position, entry in enumerate(listing) if entry == run[0])
        return any(list(listing[start : start + len(run)]) == run for start in starts)
