"""One pass over a daemon's history: what is new, what is missing, and what is out of reach."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from archiver.ads.model import RawAd
from archiver.records.document import Document, Place
from archiver.sources.batch import BATCH_ADS, Batch, in_batches
from archiver.sources.history.cursor import WINDOW, Cursor, Entry
from archiver.sources.history.reader import CONSTRAINT_CHARACTERS, PAGE, HistoryReader
from archiver.state import State

QUICK_RECORDS = 1000
Missing = Callable[[Sequence[Place]], Sequence[Place]]


class NeedsCatchUpError(Exception):
    """There is more to do than a quick pass may."""


class HistoryPass:
    """`missing` gives those of some records that the archive lacks."""

    def __init__(self, reader: HistoryReader, state: State, archive: str, missing: Missing) -> None:
        self.reader, self.state, self.archive, self.missing = reader, state, archive, missing
        self.name = reader.name
        self.gaps_found = 0
        self._listing_is_stale = False  # some of its records were gone when they were fetched

    def follow(self, *, quick: bool = False, compare_all: bool = False) -> Iterator[Batch]:
        """What follows the cursor. If the cursor cannot be trusted, whatever the archive lacks."""
        cursor = Cursor.load(self.state.cursor(self.name))
        trusted = cursor and (cursor.daemon_started, cursor.archive) == (self.reader.started, self.archive)
        if cursor and trusted and not compare_all:
            anchor, known = cursor.anchor()
            most = WINDOW + QUICK_RECORDS if quick else None
            listing = self.reader.listing(anchor, most)
            # An empty window cannot show that the listing was cut.
            cut = not known and self.reader.is_cut(len(listing))
            if len(listing) != most and listing[: len(known)] == known and not cut:
                if (new := listing[len(known) :]) or self.reader.odd:
                    wanted = self.lacking(new) if len(new) > QUICK_RECORDS else range(len(new))
                    yield from self.deliver(new, wanted, before=cursor.window)
                return
        if quick:
            raise NeedsCatchUpError
        window = self.reader.newest(WINDOW) if cursor is None and self.reader.streams else []
        # Where the archive has none of this history yet, listing it first would only treble the daemon's work.
        if window and len(self.lacking(window)) == len(window) and (ads := self.reader.stream_all()):
            yield from self._first_run(ads, window)
        else:
            yield from self._compare(cursor)
        yield Batch(acknowledge=partial(self.state.note_verified, self.name))

    def _first_run(self, ads: Iterator[RawAd], window: list[Entry]) -> Iterator[Batch]:
        count, oldest = 0, None
        for batch in in_batches(ads):
            count, oldest = count + len(batch.ads), batch.ads[-1]
            yield batch
        if oldest and self.reader.is_cut(count):
            self._record_gap(count, 0, self.reader.time_of(oldest))
        if count >= len(window):  # else it was not all there, and the next pass compares
            yield Batch(acknowledge=partial(self._move_cursor, [], window, len(window)))

    def _compare(self, cursor: Cursor | None) -> Iterator[Batch]:
        listing = self.reader.listing()
        self._look_for_gap(listing, cursor)
        # An emptied history keeps its cursor, and shows its gap with its next record.
        emptied = not listing and cursor and cursor.window
        yield from self.deliver(listing, self.lacking(listing), before=None if emptied else [])
        yield Batch(acknowledge=partial(self.close_gaps, listing))

    def everything(self, since: int, until: int | None) -> Iterator[Batch]:
        """All the records in that stretch of time. No cursor is read or moved."""
        listing = self.reader.listing()
        if listing and since < listing[0].time:
            self._look_for_gap(listing, None)
            if self.reader.is_cut(len(listing)):
                self.gaps_found += sum(gap[1:3] == (self.name, "scan_limit") for gap in self.state.gaps.open())
        end = float("inf") if until is None else until
        yield from self.deliver(listing, [at for at, entry in enumerate(listing) if since <= entry.time < end])
        if not since and until is None:
            yield Batch(acknowledge=partial(self.close_gaps, listing))

    def place(self, entry: Entry) -> Place:
        return Place(self.reader.kind, entry.id, entry.time)

    def lacking(self, listing: Sequence[Entry]) -> list[int]:
        """The positions of the records that the archive lacks."""
        absent = {place[1:] for place in self.missing([self.place(entry) for entry in listing if entry.id])}
        return [position for position, entry in enumerate(listing) if not entry.id or entry[:2] in absent]

    def close_gaps(self, listing: Sequence[Entry]) -> None:
        """Call this once all of a whole listing is archived."""
        times = [entry.time for entry in listing if entry.time]
        if times and not self._listing_is_stale and self.state.gaps.open() and not self.reader.is_cut(len(listing)):
            self.state.gaps.cover(self.name, min(times) - 1, max(times), cause="scan_limit")

    def _look_for_gap(self, listing: list[Entry], cursor: Cursor | None) -> None:
        oldest = next((entry for entry in listing if entry.time), None)
        if oldest is None:
            return
        if cursor and cursor.window:
            if not cursor.meets(listing):
                # A job that was written again bears its old time, which says nothing of where it lies.
                since = max(entry.time for entry in cursor.window)
                until = next((entry.time for entry in listing if entry.time > since), since)
                self._record_gap(len(listing), since, until)
        # If the oldest record in reach is archived, an earlier run has dealt with what lies before it.
        elif self.reader.is_cut(len(listing)) and self.missing([self.place(oldest)]):
            self._record_gap(len(listing), 0, oldest.time)

    def _record_gap(self, listed: int, since: int, until: int) -> None:
        self.state.gaps.record(self.name, "scan_limit" if self.reader.is_cut(listed) else "rotated", since, until)
        self.gaps_found += 1

    def deliver(
        self, listing: list[Entry], wanted: Sequence[int], before: list[Entry] | None = None
    ) -> Iterator[Batch]:
        """The records at the `wanted` positions. Given the records `before` the listing, it moves the cursor."""
        if self.reader.odd:
            yield from in_batches(self.reader.fetch_odd())
        if wanted:
            self.state.note_backlog(self.name, len(wanted))
        for page in [wanted] if self.reader.streams and wanted else _pages(listing, wanted):
            yield from self._fetch(listing, page)
            if before is not None and page[-1] != wanted[-1]:
                yield Batch(acknowledge=partial(self._move_cursor, before, listing, page[-1] + 1))
        if before is not None:
            yield Batch(acknowledge=partial(self._move_cursor, before, listing, len(listing)))

    def _move_cursor(self, before: list[Entry], listing: list[Entry], done: int) -> None:
        window = [*before, *listing[max(done - WINDOW, 0) : done]][-WINDOW:]
        cursor = Cursor(window=window, daemon_started=self.reader.started, archive=self.archive)
        self.state.save_cursor(self.name, cursor.model_dump(mode="json"))

    def _fetch(self, listing: list[Entry], page: Sequence[int]) -> Iterator[Batch]:
        entries = [listing[position] for position in page]
        job_ids = {entry.job_id for entry in entries}
        # A job's later records come back too.
        expected = Counter(entry.job_id for entry in listing[page[0] :] if entry.job_id in job_ids)
        clusters = [entry.cluster for entry in entries]
        # A page goes out in two large batches, so that the next is asked for while this one is sent.
        scale = 1 if self.reader.streams else PAGE / 2 / BATCH_ADS
        yield from in_batches(self.reader.fetch(expected, clusters, stop_early=True), scale)
        if +expected:
            yield from self._fetch_again([entry for entry in entries if expected[entry.job_id] > 0])

    def _fetch_again(self, entries: list[Entry]) -> Iterator[Batch]:
        """Records can slide out of reach between the listing and the fetch."""
        entries = list(dict.fromkeys(entries))
        expected = Counter(entry.job_id for entry in entries)
        yield from in_batches(self.reader.fetch(expected, [entry.cluster for entry in entries], stop_early=False))
        if absent := [entry for entry in entries if expected[entry.job_id] > 0]:
            listing = self.reader.listing()
            listed = set(listing)
            if gone := [entry for entry in absent if entry not in listed]:
                self._record_gap(len(listing), min(entry.time for entry in gone), max(entry.time for entry in gone))
                self._listing_is_stale = True
                expected.subtract(entry.job_id for entry in gone)
            unsent = [entry for entry in absent if entry in listed and expected[entry.job_id] > 0]
            reason = "the daemon lists this record, but does not send it: backfill its history file"
            yield Batch(refused=[(self._stub(entry), reason) for entry in unsent])

    def _stub(self, entry: Entry) -> Document:
        return Document(Place(self.reader.kind, "", entry.time), {"GlobalJobId": entry.job_id}, 0, self.name)


def _pages(listing: list[Entry], wanted: Sequence[int]) -> Iterator[Sequence[int]]:
    start = characters = 0
    for end, position in enumerate(wanted):
        size = len(listing[position].job_id) + 3
        if end - start == PAGE or characters + size > CONSTRAINT_CHARACTERS:
            yield wanted[start:end]
            start, characters = end, 0
        characters += size
    if wanted:
        yield wanted[start:]
