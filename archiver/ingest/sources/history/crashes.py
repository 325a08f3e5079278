"""Tells a schedd's crash from its orderly restart, by what its collector has counted.

A schedd that shuts down withdraws its ad, and one that crashes does not. The collector counts each update in
`UpdatesTotal`, and in `UpdatesSequenced` only those that replace an ad. So the difference grows with each orderly
restart, and stays the same over a crash.
"""

import time
from typing import Any, NamedTuple

from archiver.condor.collector import evaluated_values, query_collector
from archiver.core.times import DAY
from archiver.state import State

_COUNTERS = ("DaemonStartTime", "UpdatesTotal", "UpdatesSequenced", "UpdateSequenceNumber")
_SILENT_SECONDS = 660  # a schedd reports every 300 s, and its ad expires after 900
_KEEP_SECONDS = 30 * DAY


class Sighting(NamedTuple):
    """A schedd's ad, as the collector last listed it."""

    started: int
    updates: int  # that the collector has had from this schedd, over all its restarts
    replacing_updates: int
    updates_since_start: int
    seen: float
    changed: float  # when the last update was first seen

    def follows_crash(self, before: "Sighting") -> bool:
        if self.started <= before.started:
            return False
        if before.seen - before.changed > _SILENT_SECONDS:  # it fell silent, and its ad may have expired since
            return True
        is_same_count = self.updates > max(before.updates, self.updates_since_start)  # the collector has not restarted
        return is_same_count and self.updates - before.updates == self.replacing_updates - before.replacing_updates


class CrashTimes:
    """The times at which a source's daemon started after a crash, until the records around them are found."""

    def __init__(self, state: State, source: str) -> None:
        self.state, self._name = state, f"{source} crashes"

    def pending(self) -> list[int]:
        return list(self.state.cursor(self._name) or ())

    def add(self, restart: int) -> None:
        # A crash loop must not make the list grow without end.
        self.state.save_cursor(self._name, sorted({*self.pending()[:20], restart}))

    def forget(self, restart: int) -> None:
        self.state.save_cursor(self._name, [other for other in self.pending() if other != restart] or None)


def sight_schedds(pool: str, before: dict[str, Sighting]) -> dict[str, Sighting]:
    """Return each schedd's latest sighting, by name. A schedd that is not listed now keeps the one from `before`."""
    now = time.time()
    sightings = {name: sighting for name, sighting in before.items() if now - sighting.seen < _KEEP_SECONDS}
    for values in evaluated_values(query_collector(pool, "Schedd", ["Name", *_COUNTERS])):
        name = values.get("name")
        counters: list[Any] = [values.get(counter.lower()) for counter in _COUNTERS]
        if type(name) is str and all(type(counter) is int for counter in counters):
            is_unchanged = name in before and list(before[name][: len(counters)]) == counters
            sightings[name] = Sighting._make([*counters, now, before[name].changed if is_unchanged else now])
    return sightings
