"""Notices a schedd's crashes, marks the records that may be mixed with a torn record, and opens a gap for them."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import Any

from archiver.classad.model import AdKind, Format, RawAd
from archiver.classad.reading import parse
from archiver.condor.codes import JobStatus
from archiver.condor.collector import evaluated_values, query_collector
from archiver.config import Config
from archiver.core.times import DAY, HOUR
from archiver.ingest.sources.batch import Batch
from archiver.ingest.sources.history.mixtures import AdText, sign_of_mixture
from archiver.records.document import locate, schedd_of
from archiver.records.kinds import JOB_KINDS
from archiver.state import State, keys
from archiver.state.history_cursor import ListedRecord, stable_key
from archiver.state.keys import Sighting
from archiver.state.source_id import SourceId, SourceKind

_MAX_REMEMBERED = 2000
# A tear falls at a random offset, so a sign that more records of one week show is the habit of a user or a site.
_MAX_REPEATS, _WEEK = 2, 7 * DAY
_AFTER_CRASH, _HABIT = "crash", "habit"
_ENDED = (JobStatus.COMPLETED, JobStatus.REMOVED)
_COUNTERS = ("DaemonStartTime", "UpdatesTotal", "UpdatesSequenced", "UpdateSequenceNumber")
_SILENT_SECONDS = 660  # a schedd reports every 300 s, and its ad expires after 900
_KEEP_SECONDS = 30 * DAY
_MAX_PENDING = 20  # so that a crash loop does not make the list grow without end


class Tears:
    """Finds the suspect records of one history. A remembered suspect is always marked, but opens only one gap."""

    def __init__(self, state: State, source: str, kind: str) -> None:
        self.state, self.source, self.kind = state, source, kind
        self.found_new = False

    @cached_property
    def _suspects(self) -> dict[str, str]:
        """Each suspect's sign and week by id, and the habits. The state holds only digests, and so no name."""
        return dict(self.state.get(keys.suspects(source=self.source)) or {})

    def mark(self, batch: Batch, written_after: int = 0) -> Batch:
        """Return the batch with its suspects marked. The record before the batch ended at `written_after`."""
        if self.kind not in JOB_KINDS or not batch.ads:
            return batch
        ads, times, numbered_by = list(batch.ads), [], JOB_KINDS[self.kind].numbered_by
        repeats, remembered = Counter(self._suspects.values()), len(self._suspects)
        for position, raw in enumerate(ads):
            ad = AdText(raw.text)
            sign = sign_of_mixture(ad)
            if not (sign or repeats[_AFTER_CRASH]):
                continue
            key = _digest(ad.string("GlobalJobId"), ad.value(numbered_by) if numbered_by else "")
            if sign and self._is_new_suspect(key, sign, raw, repeats):
                neighbours = ads[max(position - 1, 0) : position] + ads[position + 1 : position + 2]
                nearby = max(min(map(self._end, neighbours), default=0), written_after)
                times.append(_time_in_file(self._end(raw), nearby))
            if key in self._suspects:
                ads[position] = raw._replace(maybe_torn=True)
        self._report(times)
        if not times and len(self._suspects) > remembered:  # a new habit
            self._save()
        return replace(batch, ads=ads)

    def _is_new_suspect(self, key: str, sign: str, raw: RawAd, repeats: Counter[str]) -> bool:
        if key in self._suspects or _digest(sign) in self._suspects:
            return False
        in_week = _digest(sign, str(self._end(raw) // _WEEK))
        if repeats[in_week] == _MAX_REPEATS:
            self._suspects[_digest(sign)] = _HABIT
            return False
        self._suspects[key] = in_week
        repeats[in_week] += 1
        return True

    def look_after_crashes(
        self, records: Sequence[ListedRecord], written: Mapping[ListedRecord, int], daemon_started: int
    ) -> bool:
        """Suspect the records on both sides of each crash. Return whether a crash explains the latest restart.

        A crash is located once a record follows it. The record before may have been written after the restart too,
        since a starting schedd first writes its finished jobs. A job that the schedd skips lies next to this pair.
        """
        crashes, located = keys.crashes(source=self.source), set()
        pending, latest = self.state.get(crashes) or [], time.time() + HOUR
        for restart in pending:
            after = (at for at, entry in enumerate(records) if restart <= written.get(entry, entry.time) <= latest)
            if restart <= daemon_started and (first := next(after, None)) is not None:
                pair = records[max(first - 1, 0) : first + 1]
                for entry in pair:
                    self._suspects[_digest(entry.job_id, stable_key(entry, self.kind)[1])] = _AFTER_CRASH
                nearby = records[first - 2].time if first > 1 else 0
                self._report([_time_in_file(entry.time, nearby) for entry in pair])
                located.add(restart)
                # Read the list again, since another worker may have added a crash.
                self.state.save(crashes, [other for other in self.state.get(crashes) or () if other != restart] or None)
        return daemon_started in located

    def _report(self, times: list[int]) -> None:
        if times:
            self.state.gaps.record_tears(self.source, times)  # first, so that being killed here loses no gap
            self._save()
            self.found_new = True

    def _save(self) -> None:
        self.state.save(keys.suspects(source=self.source), list(self._suspects.items())[-_MAX_REMEMBERED:])

    def _end(self, raw: RawAd) -> int:
        key = locate(self.kind, parse(raw).values)
        return key.time if key else 0


class SavedOutput:
    """Marks the suspects in files. Only `condor_history -long` leaves mixtures, since HTCondor parsed its output."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._tears: dict[str, Tears] = {}

    @property
    def gaps_found(self) -> int:
        return sum(tears.found_new for tears in self._tears.values())

    def mark(self, ads: Sequence[RawAd]) -> list[RawAd]:
        return [self._mark(raw) if raw.role is AdKind.UNKNOWN and raw.form is Format.LONG else raw for raw in ads]

    def _mark(self, raw: RawAd) -> RawAd:
        ad = AdText(raw.text)
        if not sign_of_mixture(ad) or not (job_id := ad.string("GlobalJobId")) or ad.number("JobStatus") not in _ENDED:
            return raw
        source = SourceId(SourceKind.EPOCHS if ad.value("EpochWriteDate") else SourceKind.SCHEDD, schedd_of(job_id))
        tears = self._tears.setdefault(str(source), Tears(self.state, str(source), source.kind.records))
        return tears.mark(Batch([raw])).ads[0]


def _time_in_file(end: int, nearby: int) -> int:
    """Return a time that the record's file spans. A job that stayed in the queue is written long after its end."""
    return (end if end >= nearby - HOUR else nearby) or int(time.time())


def _digest(*parts: str) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:16]


def note_crashes(config: Config, state: State, collector: str) -> None:
    """Compare the schedds' ads with the last poll, and note each crash for the histories that a crash can tear."""
    key = keys.sightings(source=SourceId(SourceKind.POOL, collector))  # each collector has its own counters
    before = state.get(key) or {}
    sightings = _sight_schedds(collector, before)
    sources = [SourceKind(kind.source) for kind in JOB_KINDS.values() if config.history.is_on(kind.setting)]
    for name, sighting in sightings.items():
        if name in before and crashed_between(before[name], sighting) and config.wants_schedd(name):
            for source in sources:
                crashes = keys.crashes(source=SourceId(source, name))
                state.save(crashes, sorted({*(state.get(crashes) or [])[:_MAX_PENDING], sighting.started}))
    state.save(key, sightings)


def crashed_between(before: Sighting, after: Sighting) -> bool:
    """Tell a schedd's crash from an orderly restart, by what the collector has counted.

    Only a schedd that shuts down withdraws its ad. `UpdatesTotal` counts each update, and `UpdatesSequenced` only the
    updates that replace an ad. So the difference grows with each orderly restart, and stays the same over a crash.
    """
    if after.started <= before.started:
        return False
    if before.seen - before.changed > _SILENT_SECONDS:  # the schedd fell silent, and its ad may have expired since
        return True
    is_same_count = after.updates > max(before.updates, after.updates_since_start)  # the collector has not restarted
    return is_same_count and after.updates - before.updates == after.replacing_updates - before.replacing_updates


def _sight_schedds(pool: str, before: dict[str, Sighting]) -> dict[str, Sighting]:
    """Return each schedd's latest sighting, by name. An unlisted schedd keeps its sighting from `before`."""
    now = time.time()
    sightings = {name: sighting for name, sighting in before.items() if now - sighting.seen < _KEEP_SECONDS}
    for values in evaluated_values(query_collector(pool, "Schedd", ["Name", *_COUNTERS])):
        name = values.get("name")
        counters: list[Any] = [values.get(counter.lower()) for counter in _COUNTERS]
        if type(name) is str and all(type(counter) is int for counter in counters):
            is_unchanged = name in before and list(before[name][: len(counters)]) == counters
            sightings[name] = Sighting._make([*counters, now, before[name].changed if is_unchanged else now])
    return sightings
