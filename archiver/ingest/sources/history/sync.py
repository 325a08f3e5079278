"""Brings the archive up to date with a daemon's history, and records what is out of reach as a gap."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from archiver.classad.model import RawAd
from archiver.core.logs import log
from archiver.core.times import DAY, TimeRange
from archiver.ingest.sources.batch import Batch, in_batches
from archiver.ingest.sources.history.pacing import slow_backlog
from archiver.ingest.sources.history.pages import FetchPage, Request, pages, size_beside_listing
from archiver.ingest.sources.history.reader import HistoryReader
from archiver.ingest.sources.history.tears import Tears
from archiver.records.document import DocumentKey, stub
from archiver.state import State, keys
from archiver.state.gaps import Cause
from archiver.state.history_cursor import WINDOW, Cursor, JobKey, ListedRecord, Listing, anchor_of

_MAX_ARRIVALS = 1000  # counted after the second half; with more, the history is listed
QUICK_RECORDS = 1000
_USUAL_POLL = 100  # so few records are no backlog, and not worth a write to the state
_FEW_PAGES = 2  # a backlog of more is reported
_RESTARTED = (
    "the daemon has restarted in the last day. If it crashed, it may have torn a record: "
    "run `condor-archiver verify --repair` on its history files"
)
SelectKeys = Callable[[Sequence[DocumentKey]], Sequence[DocumentKey]]


class _FirstFetch:
    """Fetches a history of which the archive has nothing yet. A listing would only treble the daemon's work.

    `window` has the history's newest records from before the fetch.
    """

    def __init__(self, reader: HistoryReader, window: list[ListedRecord]) -> None:
        self.reader, self.window = reader, window
        self.count = 0
        self.has_more = False  # some records may not have come
        self._oldest: list[RawAd] = []  # each query's oldest ad
        self._sent: Counter[JobKey] = Counter()

    def batches(self) -> Iterator[Batch]:
        if (ads := self.reader.stream_all()) is not None:
            yield from self._counted(ads)
            return
        # The bindings return only the newest N matches, so query two disjoint halves to get 2N.
        for half in self.reader.fetch_halves():
            before = self.count
            for batch in self._counted(half):
                self._sent.update(self.reader.job_of(raw) for raw in batch.ads if raw.starts_record)
                yield batch
            self.has_more |= self.count - before >= self.reader.page_size
        self.has_more = self.has_more or self._may_have_slid()

    def oldest_time(self) -> int:
        """Return the oldest record's end, or a slightly later time, since a rewritten job has too early a time."""
        return max(self.reader.entry_of(raw).time for raw in self._oldest)

    def not_sent(self, listing: Listing, positions: list[int]) -> list[int]:
        """Leave out the records that were sent. The archive lacks the refused and filtered records for good."""
        # An unlistable record would be counted as sent in place of another of its job.
        if listing.unlistable or self.window[-1] not in listing:
            return positions
        last, listed = listing.index(self.window[-1]), Counter(entry.job for entry in listing)
        return [at for at in positions if at > last or self._sent[listing[at].job] < listed[listing[at].job]]

    def _counted(self, ads: Iterable[RawAd]) -> Iterator[Batch]:
        oldest = []
        for batch in in_batches(ads):
            self.count, oldest = self.count + sum(raw.starts_record for raw in batch.ads), [batch.ads[-1]]
            yield batch
        self._oldest += oldest

    def _may_have_slid(self) -> bool:
        """Return whether jobs that ended between the two halves may have pushed others past the scan limit."""
        anchor, known = anchor_of(self.window, self.reader.kind)
        listing = self.reader.newest(len(known) + _MAX_ARRIVALS, anchor)
        new = len(listing) - len(known)
        if listing[: len(known)] != known or new == _MAX_ARRIVALS:
            return True
        return new > 0 and any(map(self.reader.hit_scan_limit, range(self.count - new, self.count + new + 1)))


class NeedsCatchUpError(Exception):
    """The history needs more work than a quick turn may do."""


class HistorySync:
    """Reads a history once, and moves its cursor.

    `missing(keys)` returns the keys that may not be archived yet, and `unreadable(keys)` the keys in closed indices.
    `last_archived()` returns the end of the source's newest archived record, or 0.
    """

    def __init__(
        self,
        reader: HistoryReader,
        state: State,
        archive: str,
        missing: SelectKeys,
        unreadable: SelectKeys = lambda _: (),
        last_archived: Callable[[], int] = lambda: 0,
    ) -> None:
        self.reader, self.state, self.archive = reader, state, archive
        self.missing, self.unreadable, self.last_archived = missing, unreadable, last_archived
        self.name = reader.name
        self.tears = Tears(state, self.name, reader.kind)
        self._other_gaps_found = 0
        self._archived_until = 0  # the newest archived record's end, if the cursor is lost
        self._unfinished: _FirstFetch | None = None
        self._left_records_out = False  # some listed records were not archived, so the listing closes no gap

    @property
    def gaps_found(self) -> int:
        return self._other_gaps_found + self.tears.found_new

    @property
    def has_more(self) -> bool:
        """Whether `follow` must be called again after its batches are archived."""
        return self._unfinished is not None

    def follow(self, *, quick: bool = False, compare_all: bool = False) -> Iterator[Batch]:
        """Yield the records after the cursor. If the cursor is not valid, yield all that the archive lacks."""
        cursor = self.state.get(keys.history_cursor(source=self.name))
        if cursor and self._trusts(cursor) and not compare_all:
            anchor, known = anchor_of(cursor.window, self.reader.kind)
            limit = WINDOW + QUICK_RECORDS if quick else None
            listing = self.reader.newest(limit, anchor, known) if limit else self.reader.listing(anchor)
            # An empty window cannot show that the listing was cut.
            cut = not known and self.reader.hit_scan_limit(listing.scanned)
            if len(listing) != limit and listing[: len(known)] == known and not cut:
                new = Listing(listing[len(known) :], listing.unlistable, anchor)
                if new.scanned:
                    positions = self.missing_positions(new) if len(new) > QUICK_RECORDS else range(len(new))
                    yield from self.fetch_batches(new, positions, before=cursor.window)
                return
        if quick:
            raise NeedsCatchUpError
        if cursor and cursor.daemon_started != self.reader.started:
            self.state.save(keys.restarted(source=self.name), time.time())
        window = self.reader.newest(WINDOW) if cursor is None and not self.has_more else []
        if window and not self.state.get(keys.first_run(source=self.name)):
            self._archived_until = self.last_archived()
        document_keys = self.keys(window)
        if document_keys and not self._archived_until and len(self.missing(document_keys)) == len(document_keys):
            yield from self._read_first(_FirstFetch(self.reader, window))
        else:
            yield from self._compare(cursor)
            self._unfinished = None
        if not self.has_more:
            yield Batch(acknowledge=partial(self.state.note_verified, self.name))

    def _trusts(self, cursor: Cursor) -> bool:
        return (cursor.daemon_started, cursor.archive) == (self.reader.started, self.archive)

    def _is_emptied(self, listing: Listing) -> bool:
        """Return whether the history's files hold no record at all."""
        return not listing

    def _read_first(self, fetch: _FirstFetch) -> Iterator[Batch]:
        self.state.save(keys.first_run(source=self.name), time.time())
        yield from map(self.tears.mark, fetch.batches())
        if fetch.has_more:
            self._unfinished = fetch
            return
        if self.reader.hit_scan_limit(fetch.count):
            self._record_gap(fetch.count, 0, fetch.oldest_time())
        if fetch.count >= len(fetch.window):  # otherwise records are missing, and the next turn compares
            yield Batch(acknowledge=partial(self._move_cursor, [], fetch.window, len(fetch.window)))

    def _compare(self, cursor: Cursor | None) -> Iterator[Batch]:
        listing = self.reader.listing()
        after_first_run = cursor is None and bool(self.state.get(keys.first_run(source=self.name)))
        self._look_for_gap(listing, cursor, after_first_run=after_first_run)
        # An emptied history keeps its cursor, and shows its gap with its next record.
        emptied = self._is_emptied(listing) and cursor and cursor.window
        positions = self._without_closed_months(listing, self.missing_positions(listing), cursor)
        if self._unfinished:
            positions = self._unfinished.not_sent(listing, positions)
        yield from self.fetch_batches(listing, positions, before=None if emptied else [])
        yield Batch(acknowledge=partial(self.close_gaps, listing))

    def _without_closed_months(self, listing: Listing, positions: list[int], cursor: Cursor | None) -> list[int]:
        """Leave out the records that the cursor has passed and whose index is closed, so that none is parked."""
        if not (cursor and cursor.archive == self.archive and cursor.window and cursor.window[-1] in listing):
            return positions
        last = listing.index(cursor.window[-1])
        closed = set(self.unreadable(self.keys(listing[position] for position in positions if position <= last)))
        self._left_records_out |= bool(closed)
        return [position for position in positions if position > last or not self.has_any(listing[position], closed)]

    def warnings(self) -> list[str]:
        """Point out a restart for a day, since not every crash can be told from an orderly restart."""
        if abs(time.time() - (self.state.get(keys.restarted(source=self.name)) or 0)) > DAY:
            return []
        return [_RESTARTED]

    def all_records(self, times: TimeRange) -> Iterator[Batch]:
        """Yield all the records in that time range. No cursor is read or moved."""
        listing = self.reader.listing()
        if listing and (times.since or 0) < listing[0].time:
            self._look_for_gap(listing, None)
            if self.reader.hit_scan_limit(listing.scanned):
                self._other_gaps_found += sum(
                    gap.source == self.name and gap.cause == "scan_limit" for gap in self.state.gaps.open()
                )
        yield from self.fetch_batches(listing, [at for at, entry in enumerate(listing) if times.includes(entry.time)])
        self.tears.found_new |= self.state.gaps.has_tears(self.name)  # an open gap also covers the records just sent
        if times.is_unbounded:
            yield Batch(acknowledge=partial(self.close_gaps, listing))

    def keys(self, entries: Iterable[ListedRecord]) -> list[DocumentKey]:
        return [key for entry in entries for key in self.reader.keys(entry)]

    def has_any(self, entry: ListedRecord, document_keys: set[DocumentKey]) -> bool:
        """Return whether any of the record's documents is in the set."""
        return not document_keys.isdisjoint(self.reader.keys(entry))

    def unlistable_entries(self, listing: Listing) -> list[ListedRecord]:
        """Fetch the records that the listing left out, and return their entries."""
        if not listing.unlistable:
            return []
        return [self.reader.entry_of(raw) for raw in self.reader.fetch_unlistable(listing.stop_at)]

    def missing_positions(self, listing: Sequence[ListedRecord]) -> list[int]:
        """Return the positions of the records that the archive lacks."""
        absent = set(self.missing(self.keys(listing)))
        return [position for position, entry in enumerate(listing) if not entry.id or self.has_any(entry, absent)]

    def close_gaps(self, listing: Listing) -> None:
        """Close the gaps that a whole listing covers, once the listed records are archived."""
        times = [entry.time for entry in listing if entry.time]
        may_close = times and not self._left_records_out and self.state.gaps.open()
        if may_close and not self.reader.hit_scan_limit(listing.scanned):
            self.state.gaps.mark_archived(self.name, min(times) - 1, max(times), cause="scan_limit")

    def look_after_crashes(self, records: Sequence[ListedRecord]) -> None:
        if self.tears.look_after_crashes(records, self.reader.written, self.reader.started):
            self.state.save(keys.restarted(source=self.name), None)  # the gap replaces the warning

    def _look_for_gap(self, listing: Listing, cursor: Cursor | None, *, after_first_run: bool = False) -> None:
        oldest = next((entry for entry in listing if entry.time), None)
        if oldest is None:
            return
        if cursor and cursor.window:
            if not cursor.overlaps(listing, self.reader.kind, self.unlistable_entries(listing)):
                # A job that was written again bears its old time, which says nothing of its position.
                since = max(entry.time for entry in cursor.window)
                until = next((entry.time for entry in listing if entry.time > since), since)
                self._record_gap(listing.scanned, since, until)
        elif 0 < self._archived_until < oldest.time and self._lacks_oldest(listing):
            self._record_gap(listing.scanned, self._archived_until, oldest.time)
        # If the oldest record in reach is archived, an earlier turn has dealt with the older records.
        # An unfinished first fetch may have archived that record without recording the gap.
        elif self.reader.hit_scan_limit(listing.scanned) and (after_first_run or self._lacks_oldest(listing)):
            self._record_gap(listing.scanned, 0, oldest.time)

    def _lacks_oldest(self, listing: Listing) -> bool:
        dated = (self.reader.keys(entry) for entry in listing if entry.time)
        return bool(self.missing(next(filter(None, dated), [])))

    def _record_gap(self, scanned: int, since: int, until: int) -> None:
        cause: Cause = "scan_limit" if self.reader.hit_scan_limit(scanned) else "rotated"
        self.state.gaps.record(self.name, cause, since, until)
        self._other_gaps_found += 1

    def fetch_batches(
        self, listing: Listing, positions: Sequence[int], before: list[ListedRecord] | None = None
    ) -> Iterator[Batch]:
        """Yield the records at these positions. The cursor moves only if the records `before` the listing are given."""
        self.look_after_crashes([*(before or ()), *listing])
        mark = partial(self.tears.mark, written_after=before[-1].time if before else 0)
        if listing.unlistable:
            yield from map(mark, in_batches(self.reader.fetch_unlistable(listing.stop_at)))
        if len(positions) > _USUAL_POLL:
            self.state.note_backlog(self.name, len(positions))
        planned = list(self._pages(listing, positions))
        requests = [page.request(listing) for page in planned]
        if is_slow := len(planned) > _FEW_PAGES and len(positions) > QUICK_RECORDS and self.reader.lacks_tool:
            log.warning(warning := slow_backlog(len(positions), len(planned)))
            self.state.note_warnings(self.name, [*self.warnings(), warning])
        for page, request, ads in zip(planned, requests, self.reader.fetch(requests), strict=True):
            yield from map(mark, in_batches(ads))
            entries = dict.fromkeys(listing[position] for position in page.positions)
            absent = [entry for entry in entries if request.expected[entry.job] > 0]
            for part in self._pages(absent, range(len(absent)), by_ids=True):
                yield from map(mark, self._fetch_again([absent[position] for position in part.positions]))
            if before is not None and page.positions[-1] != positions[-1]:
                yield Batch(acknowledge=partial(self._move_cursor, before, listing, page.positions[-1] + 1))
        if before is not None:
            yield Batch(acknowledge=partial(self._move_cursor, before, listing, len(listing)))
        if is_slow:
            self.state.note_warnings(self.name, self.warnings())

    def _move_cursor(self, before: list[ListedRecord], listing: list[ListedRecord], done: int) -> None:
        window = [*before, *listing[max(done - WINDOW, 0) : done]][-WINDOW:]
        cursor = Cursor(window=window, daemon_started=self.reader.started, archive=self.archive)
        self.state.save(keys.history_cursor(source=self.name), cursor)

    def _pages(
        self, listing: Sequence[ListedRecord], positions: Sequence[int], *, by_ids: bool = False
    ) -> Iterable[FetchPage]:
        if self.reader.streams:
            return [FetchPage(positions)] if positions else []
        size = QUICK_RECORDS
        if len(positions) > QUICK_RECORDS:
            size = size_beside_listing(self.reader.page_size, len(listing))
        room = self.reader.room_for(sum(len(listing[position].job_id) + 3 for position in positions))
        return pages(listing, positions, {} if by_ids else self.reader.written, size, room)

    def _fetch_again(self, entries: list[ListedRecord]) -> Iterator[Batch]:
        """Ask once more for records that did not come. A record that has slid out of reach is a gap."""
        expected = Counter(entry.job for entry in entries)
        [ads] = self.reader.fetch([Request(expected, entries, stop_early=False)])
        yield from in_batches(ads)
        if absent := [entry for entry in entries if expected[entry.job] > 0]:
            listing = self.reader.listing()
            listed = set(listing)
            if gone := [entry for entry in absent if entry not in listed]:
                self._record_gap(listing.scanned, min(entry.time for entry in gone), max(entry.time for entry in gone))
                self._left_records_out = True
                expected.subtract(entry.job for entry in gone)
            unsent = [entry for entry in absent if entry in listed and expected[entry.job] > 0]
            reason = "the daemon lists this record, but does not send it: backfill its history file"
            stubs = (stub(self.reader.kind, {"GlobalJobId": entry.job_id}, self.name, entry.time) for entry in unsent)
            yield Batch(refused=[(document, reason) for document in stubs])
