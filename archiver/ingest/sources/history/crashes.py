"""Tells a schedd's crash from its orderly restart, by what its collector has counted.

A schedd that shuts down withdraws its ad, and one that crashes does not. The collector counts each update in
`UpdatesTotal`, and in `UpdatesSequenced` only those that replace an ad. So the difference grows with each orderly
restart, and stays the same over a crash.
"""

import time
from typing import Any

from archiver.condor.collector import evaluated_values, query_collector
from archiver.config import Config
from archiver.core.times import DAY
from archiver.records.kinds import JOB_KINDS
from archiver.state import State, keys
from archiver.state.keys import Sighting
from archiver.state.source_id import SourceId, SourceKind

_COUNTERS = ("DaemonStartTime", "UpdatesTotal", "UpdatesSequenced", "UpdateSequenceNumber")
_SILENT_SECONDS = 660  # a schedd reports every 300 s, and its ad expires after 900
_KEEP_SECONDS = 30 * DAY
_MAX_PENDING = 20  # so that a crash loop does not make the list grow without end


def note_crashes(config: Config, state: State, pool: str) -> None:
    """Compare the schedds' ads with those of the last poll, and note each crash for the histories that it can tear."""
    key = keys.sightings(source=SourceId(SourceKind.POOL, pool))
    before = state.get(key) or {}
    sightings = _sight_schedds(pool, before)
    sources = [SourceKind(kind.source) for kind in JOB_KINDS.values() if getattr(config.history, kind.setting)]
    for name, sighting in sightings.items():
        if name in before and crashed_between(before[name], sighting) and config.wants_schedd(name):
            for source in sources:
                crashes = keys.crashes(source=SourceId(source, name))
                state.save(crashes, sorted({*(state.get(crashes) or [])[:_MAX_PENDING], sighting.started}))
    state.save(key, sightings)


def crashed_between(before: Sighting, after: Sighting) -> bool:
    if after.started <= before.started:
        return False
    if before.seen - before.changed > _SILENT_SECONDS:  # the schedd fell silent, and its ad may have expired since
        return True
    is_same_count = after.updates > max(before.updates, after.updates_since_start)  # the collector has not restarted
    return is_same_count and after.updates - before.updates == after.replacing_updates - before.replacing_updates


def _sight_schedds(pool: str, before: dict[str, Sighting]) -> dict[str, Sighting]:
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
