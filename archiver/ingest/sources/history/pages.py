"""Divides the records to be fetched into pages, since the bindings return a query's ads as one whole list.

Each query scans from the newest record again, so a page is as large as the memory allows.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from archiver.classad.model import RawAd
from archiver.state.history_cursor import JobKey, ListedRecord

MAX_IDS = 2500  # in one constraint; the daemon compares each record with every id
SAMPLE = 20  # the number of ads from which the size of an ad is estimated
_OTHER_MB = 190  # the worker itself, and the batches that are being converted and sent
_BYTES_PER_ATTRIBUTE = 330  # in the bindings, besides its text
_USUAL_AD_BYTES = 65_000  # assumed at least, since older ads may be far larger than the sample
_LISTED_BYTES = 1600  # for each record of the listing, which stays in memory while the pages are fetched
_MIN_PAGE = 100
_OVERSIZE = 1.05  # a span also holds the neighbours that were written in its first and last second


class WrittenSpan(NamedTuple):
    """The records that were written from one second to another, both included."""

    first: int
    last: int
    records: Sequence[ListedRecord]  # the span's records that a scan meets before the page is whole


class Request(NamedTuple):
    """A request for the `listed` records. `expected` counts down as records come, leaving the absent jobs."""

    expected: Counter[JobKey]
    listed: Sequence[ListedRecord]
    span: WrittenSpan | None = None
    stop_early: bool = True  # the scan ends once the expected number of records has come


class FetchPage(NamedTuple):
    positions: Sequence[int]  # in the listing
    span: WrittenSpan | None = None  # without a span, the records are asked for by their ids

    def request(self, listing: Sequence[ListedRecord]) -> Request:
        jobs = {listing[position].job for position in self.positions}
        # A job's later records come back too.
        scanned = self.span.records if self.span else listing[self.positions[0] :]
        listed = [entry for entry in scanned if entry.job in jobs]
        return Request(Counter(entry.job for entry in listed), listed, self.span)


def page_size(sample: Sequence[RawAd], memory_mb: int) -> int:
    """Return how many ads like those of the sample fit into the memory."""
    # The text counts twice: the previous page's text is still being archived.
    sampled = sum(_BYTES_PER_ATTRIBUTE * (raw.text.count("\n") + 1) + 2 * len(raw.text) for raw in sample)
    bytes_per_ad = max(sampled // max(len(sample), 1), _USUAL_AD_BYTES)
    return max((memory_mb - _OTHER_MB) * 2**20 // bytes_per_ad, _MIN_PAGE)


def size_beside_listing(size: int, listed: int) -> int:
    """Shrink the page size to leave room for a listing, but at most by half: small pages cost the daemon more."""
    return max(size - listed * _LISTED_BYTES // _USUAL_AD_BYTES, size // 2)


def pages(
    listing: Sequence[ListedRecord],
    to_fetch: Sequence[int],
    written: Mapping[ListedRecord, int],
    size: int,
    room: int,
) -> Iterator[FetchPage]:
    """Yield the pages, oldest first. `room` is the number of characters that a constraint has for ids.

    A page with too many ids is asked for by time, if `written` has its records' times and the span adds few records.
    """
    for start in range(0, len(to_fetch), size):
        positions = to_fetch[start : start + size]
        by_ids = list(_pages_of_ids(listing, positions, size, room))
        span = _span(listing, positions, written) if len(by_ids) > 1 else None
        if span and len(span.records) <= _OVERSIZE * size:
            yield FetchPage(positions, span)
        else:
            yield from by_ids


def _pages_of_ids(
    listing: Sequence[ListedRecord], to_fetch: Sequence[int], size: int, room: int
) -> Iterator[FetchPage]:
    start = characters = 0
    for end, position in enumerate(to_fetch):
        length = len(listing[position].job_id) + 3
        if end - start == min(size, MAX_IDS) or characters + length > room:
            yield FetchPage(to_fetch[start:end])
            start, characters = end, 0
        characters += length
    if to_fetch:
        yield FetchPage(to_fetch[start:])


def _span(
    listing: Sequence[ListedRecord], positions: Sequence[int], written: Mapping[ListedRecord, int]
) -> WrittenSpan | None:
    times = [written.get(listing[position], 0) for position in positions]
    if not all(times):
        return None
    first, last = min(times), max(times)
    records = [entry for entry in listing[positions[0] :] if first <= written.get(entry, 0) <= last]
    return WrittenSpan(first, last, records)
