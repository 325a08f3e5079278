"""Reads a history of which the archive has nothing yet. Listing it first would only treble the daemon's work."""

from collections import Counter
from collections.abc import Iterable, Iterator

from archiver.classad.model import RawAd
from archiver.ingest.sources.batch import Batch, in_batches
from archiver.ingest.sources.history.reader import HistoryReader
from archiver.state.history_cursor import JobKey, ListedRecord, Listing, anchor_of

_MAX_ARRIVALS = 1000  # counted after the second half; with more, the history is listed


class FirstRun:
    """Fetches a history without listing it. `window` has its newest records from before the fetch."""

    def __init__(self, reader: HistoryReader, window: list[ListedRecord]) -> None:
        self.reader, self.window = reader, window
        self.count = 0
        self.has_more = False  # some records may not have come
        self._oldest: list[RawAd] = []  # of each query
        self._sent: Counter[JobKey] = Counter()

    def batches(self) -> Iterator[Batch]:
        if (ads := self.reader.stream_all()) is not None:
            yield from self._counted(in_batches(ads))
            return
        # The bindings return only the newest N matches, so query two disjoint halves to get 2N.
        for half in self.reader.fetch_halves():
            before = self.count
            for batch in self._counted(in_batches(half)):
                self._sent.update(map(self.reader.job_of, batch.ads))
                yield batch
            self.has_more |= self.count - before >= self.reader.page_size
        self.has_more = self.has_more or self._may_have_slid()

    def oldest_time(self) -> int:
        """Return the oldest record's end, or a slightly later time, since a rewritten job has too early a time."""
        return max(self.reader.entry_of(raw).time for raw in self._oldest)

    def not_sent(self, listing: Listing, positions: list[int]) -> list[int]:
        """Leave out the records that were sent. The archive lacks those that were refused or filtered."""
        # An unlistable record would be counted as sent in place of another of its job.
        if listing.unlistable or self.window[-1] not in listing:
            return positions
        last, listed = listing.index(self.window[-1]), Counter(entry.job for entry in listing)
        return [at for at in positions if at > last or self._sent[listing[at].job] < listed[listing[at].job]]

    def _counted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        oldest = []
        for batch in batches:
            self.count, oldest = self.count + len(batch.ads), [batch.ads[-1]]
            yield batch
        self._oldest += oldest

    def _may_have_slid(self) -> bool:
        """Return whether jobs that ended between the two halves may have pushed others past the scan limit."""
        anchor, known = anchor_of(self.window)
        listing = self.reader.newest(len(known) + _MAX_ARRIVALS, anchor)
        new = len(listing) - len(known)
        if listing[: len(known)] != known or new == _MAX_ARRIVALS:
            return True
        return new > 0 and any(map(self.reader.hit_scan_limit, range(self.count - new, self.count + new + 1)))
