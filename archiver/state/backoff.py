"""Holds back a query that timed out. The daemon may still be at work on it, and such work must not pile up."""

import time

from archiver.core.errors import ArchiverError, SourceError
from archiver.core.times import DAY, HOUR, human_duration
from archiver.core.workers import WorkerTimeoutError
from archiver.state.state import State

_PREFIX = "backoff "


class Backoff:
    """The wait before the query `name` is sent again. It is saved, so it also holds between runs from cron.

    `started` is the daemon's `DaemonStartTime`. A daemon that has restarted is asked at once.
    """

    def __init__(self, state: State, name: str) -> None:
        self.state, self._cursor = state, _PREFIX + name

    def remaining(self, started: int = 0) -> float:
        """Return the seconds that are left to wait."""
        saved = self.state.cursor(self._cursor)
        if not saved or saved["started"] != started:
            return 0
        waited = time.time() - saved["at"]
        return float(saved["pause"] - waited) if 0 <= waited < saved["pause"] else 0

    def timed_out(self, interval: float, started: int = 0, longest: float = 6 * HOUR) -> float:
        """Start a wait of twice the interval, or twice the last wait, and return its length."""
        saved = self.state.cursor(self._cursor)
        before = saved["pause"] if saved and saved["started"] == started else interval
        pause: float = max(min(2 * before, longest), 2 * interval)
        self.state.save_cursor(self._cursor, {"at": time.time(), "pause": pause, "started": started})
        return pause

    def clear(self) -> None:
        if self.state.cursor(self._cursor):
            self.state.save_cursor(self._cursor, None)


def waiting_message(seconds: float) -> str:
    return (
        f"the last query timed out, so the next one waits for {human_duration(seconds)}. "
        "To send it sooner, run `condor-archiver status --reset-backoff`."
    )


def clear_all(state: State) -> int:
    """End every wait, and return how many there were."""
    query = "DELETE FROM cursors WHERE name GLOB ?"
    return state.database.transact(lambda db: db.execute(query, (_PREFIX + "*",)).rowcount)


# If a daemon's start time is not known, neither is its restart, so the wait is kept short.
_MAX_WAIT, _MAX_WAIT_WITHOUT_START_TIME = 6 * HOUR, HOUR / 2


class QueryBackoff:
    """The back-off of one query. It always skips the next attempt, since cron may call less often than `interval`."""

    def __init__(self, state: State, name: str, interval: float, daemon_started: int = 0) -> None:
        self.interval, self.started = interval, daemon_started
        self._wait, self._skip_next = Backoff(state, name), Backoff(state, f"{name} (next attempt)")

    def refusal(self) -> SourceError | None:
        """Return the reason not to send the query now, if there is one. Call this once for each attempt."""
        seconds, must_skip = self._wait.remaining(self.started), self._skip_next.remaining(self.started)
        self._skip_next.clear()
        if not (seconds or must_skip):
            return None
        return SourceError(waiting_message(seconds or self.interval).rstrip("."), "Check that the daemon answers.")

    def record(self, error: ArchiverError | None) -> None:
        """Note how the query ended."""
        if isinstance(error, WorkerTimeoutError):
            self._wait.timed_out(
                self.interval, self.started, _MAX_WAIT if self.started else _MAX_WAIT_WITHOUT_START_TIME
            )
            self._skip_next.timed_out(DAY, self.started)
        elif error is None:
            self._wait.clear()
