"""Follows the records of transfers, which can be rare among the attempts of an epoch history.

Alone, such records would have each turn scan the whole history, and their rotating away would look like a gap. So
each turn also saves a bookmark: the newest attempt from before the turn. No older record is left to read.
"""

from collections.abc import Iterator
from functools import cached_property, partial

from archiver.condor.bindings import to_ad
from archiver.ingest.sources.batch import Batch
from archiver.ingest.sources.history.query import History, HistoryQuery, query_bindings
from archiver.ingest.sources.history.sync import HistorySync
from archiver.records.kinds import HISTORY_KINDS
from archiver.state import keys
from archiver.state.history_cursor import Cursor, Listing

_WRITTEN = "EpochWriteDate"
_NAMING_ATTRIBUTES = ("ClusterId", "ProcId", "NumShadowStarts", _WRITTEN)
_IS_NO_ATTEMPT = '!regexp("^.Job.$", unparse(MyType))'


class BookmarkedSync(HistorySync):
    def follow(self, *, quick: bool = False, compare_all: bool = False) -> Iterator[Batch]:
        next_bookmark = self._newest_attempt  # before anything is listed
        cursor = self.state.get(keys.history_cursor(source=self.name))
        if compare_all or not (cursor and self._trusts(cursor) and self._has_only_new_attempts()):
            yield from super().follow(quick=quick, compare_all=compare_all)
        if next_bookmark and next_bookmark != self._bookmark and not self.has_more:
            yield Batch(acknowledge=partial(self.state.save, keys.bookmark(source=self.name), next_bookmark))

    @cached_property
    def _bookmark(self) -> dict[str, int]:
        return self.state.get(keys.bookmark(source=self.name)) or {}

    @cached_property
    def _newest_attempt(self) -> dict[str, int]:
        values = self._newest_match(HistoryQuery())
        return {name: value for name in _NAMING_ATTRIBUTES if type(value := values.get(name.lower())) is int}

    @property
    def _is_bookmark(self) -> str:
        return " && ".join(f'unparse({name}) == "{value}"' for name, value in self._bookmark.items())

    def _has_only_new_attempts(self) -> bool:
        """Return whether a scan from the newest record meets the bookmark before any record of transfers."""
        types = HISTORY_KINDS["attempts"].epoch_types + HISTORY_KINDS[self.reader.kind].epoch_types
        query = HistoryQuery(f"{_IS_NO_ATTEMPT} || {self._is_bookmark}", epoch_types=types)
        return bool(self._bookmark) and self._newest_match(query).get("mytype") == "Job"

    def _newest_match(self, query: HistoryQuery) -> dict[str, object]:
        classads = query_bindings(History(self.reader.daemon, "attempts"), query, limit=1)
        return next((to_ad(classad).values for classad in classads), {})

    def _is_emptied(self, listing: Listing) -> bool:
        return not listing and not self._newest_attempt

    def _look_for_gap(self, listing: Listing, cursor: Cursor | None, *, after_first_run: bool = False) -> None:
        if not (cursor and cursor.window and self._newest_attempt):
            super()._look_for_gap(listing, cursor, after_first_run=after_first_run)
        elif not cursor.overlaps(listing, self.reader.kind) and not self._reaches_bookmark(listing):
            since = max(self._bookmark.get(_WRITTEN, 0), *(entry.time for entry in cursor.window))
            later = (entry.time for entry in listing if entry.time > since)
            self._record_gap(listing.scanned, since, next(later, self._newest_attempt.get(_WRITTEN, since)))

    def _reaches_bookmark(self, listing: Listing) -> bool:
        """Return whether a whole listing has all the records since the last turn."""
        if not self._bookmark or self.reader.hit_scan_limit(listing.scanned):
            return False
        return bool(self._newest_match(HistoryQuery(self._is_bookmark)))
