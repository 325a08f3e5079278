"""Finds the parts of the archive that a search skips without failing: closed, unreachable and deleted indices."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise

import tenacity

from archiver.core.errors import ClosedIndexError, IncompleteError
from archiver.core.text import first_few
from archiver.core.times import DAY, TimeRange, start_of_month
from archiver.records.document import UNDATED, period, period_end
from archiver.records.kinds import JOB_KINDS
from archiver.store.client import Client
from archiver.store.indices import index_pattern, with_our_names

MAX_NAMES = 5  # of indices in a message
_STRAY_SECONDS = 400 * DAY
_SECONDS_FOR_A_NEW_INDEX = 3  # its shard is unassigned for a moment


@dataclass
class Omissions:
    """The indices that an answer needed and did without, and the other warnings for its reader."""

    closed: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)  # months that have no index, though earlier and later ones do
    mixes_settings: bool = False  # some jobs may have been derived under other settings than the rest
    unknown_settings: str | None = None  # why the recorded settings could not be read
    older_documents: int = 0  # the jobs, attempts and transfers that are still to be migrated

    @property
    def missing_months(self) -> list[str]:
        return sorted({index.rpartition("-")[2].replace(".", "-") for index in self.missing})

    def add(self, other: "Omissions") -> None:
        self.closed |= other.closed
        self.missing |= other.missing
        self.mixes_settings |= other.mixes_settings
        self.unknown_settings = self.unknown_settings or other.unknown_settings
        self.older_documents = max(self.older_documents, other.older_documents)

    def without(self, other: "Omissions") -> "Omissions":
        return Omissions(
            self.closed - other.closed,
            self.missing - other.missing,
            self.mixes_settings and not other.mixes_settings,
            None if other.unknown_settings else self.unknown_settings,
            0 if other.older_documents else self.older_documents,
        )


class Coverage:
    """The state of the archive's indices. Lists them once, and probes them only after a search has lacked a shard."""

    def __init__(self, client: Client) -> None:
        self._client, self._prefix = client, client.prefix
        self.older: tuple[int, TimeRange] | None = None  # the documents of an older schema: how many, and their times
        self._unreachable: dict[str, dict[str, str]] = {}  # by kind and index, the cause
        # Before Python 3.12, `cached_property` would make all threads wait for one request.
        self.listing = cache(partial(client.list_indices, f"{client.prefix}-*"))

    def open_indices(self, kind: str) -> list[str]:
        return [index for index, is_closed in self.state(kind).items() if not is_closed]

    def state(self, kind: str) -> Mapping[str, bool]:
        """Return each index that a search of this kind covers, with whether it is closed."""
        stem = f"{self._prefix}-{kind}-"
        return {index: is_closed for index, is_closed in (self.listing() or {}).items() if index.startswith(stem)}

    def target(self, kind: str) -> str:
        """Name the indices of a kind for a search, leaving out the indices that are known to be unreachable."""
        return ",-".join([index_pattern(self._prefix, kind), *self._unreachable.get(kind, ())])

    def probe(self, kind: str, times: TimeRange) -> dict[str, str]:
        """Find the unreachable indices of a kind. Return the cause for each index in the time range."""

        def attempt() -> dict[str, str]:
            self.listing.cache_clear()  # the index may be newer than the list
            indices = self.open_indices(kind)
            causes = self._unreachable[kind] = self._client.with_retries(lambda: self._client.unreachable(indices))
            return {index: causes[index] for index in self.within(kind, causes, times)}

        return tenacity.Retrying(
            retry=tenacity.retry_if_result(bool),
            stop=tenacity.stop_after_delay(min(self._client.transport.retry_timeout, _SECONDS_FOR_A_NEW_INDEX)),
            wait=tenacity.wait_fixed(0.2),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(attempt)

    def check(self, kind: str, times: TimeRange, only: str | None = None) -> Omissions:
        """Return what a search of this time range, or of `only` one index, skips. Raise if an index is unreachable."""
        unreachable = self._unreachable.get(kind, {})
        if lost := [index for index in self.within(kind, unreachable, times) if only in (None, index)]:
            raise unreachable_error({index: unreachable[index] for index in lost})
        closed = (index for index, is_closed in self.state(kind).items() if is_closed and only in (None, index))
        missing = () if only else self._missing_months(kind)
        return Omissions(set(self.within(kind, closed, times)), set(self.within(kind, missing, times)))

    def _missing_months(self, kind: str) -> Iterator[str]:
        """Yield the monthly indices that are absent between the oldest index and the newest."""
        # A busy pool may well transfer no URL for a month.
        names = with_our_names(self.state(kind), self._prefix, kind) if kind in JOB_KINDS else []
        ends = [end for index in names if (end := period_end(index.rpartition("-")[2]))]
        for month_start, next_end in pairwise(ends):
            # A month on its own, years before the next, comes from a job with a false date.
            if next_end - month_start > _STRAY_SECONDS and start_of_month(month_start, -1) not in ends:
                continue
            while (month_end := start_of_month(month_start, 1)) < next_end and month_start < time.time():
                yield f"{self._prefix}-{kind}-{period(kind, month_start)}"
                month_start = month_end

    def within(self, kind: str, indices: Iterable[str], times: TimeRange) -> Iterator[str]:
        stem = f"{self._prefix}-{kind}-"
        return (index for index in indices if _overlaps(kind, index.removeprefix(stem), times))


def _overlaps(kind: str, suffix: str, times: TimeRange) -> bool:
    """Return whether the index whose name ends in `suffix` may hold documents of the time range."""
    if times.is_empty:
        return False
    if suffix == UNDATED:
        return not times.since
    if (end := period_end(suffix)) is None:
        return True  # such as a restored copy, whose name does not tell
    return (times.since or 0) < end and (times.until is None or suffix <= period(kind, max(times.until - 1, 1)))


def no_index_error(pattern: str) -> IncompleteError:
    return IncompleteError(
        f"there is no index {pattern}, or this user may not see it",
        "Check index_prefix, and that the user has a role from docs/security.md. "
        "A new archive has no index until something is archived.",
    )


def unreachable_error(causes: Mapping[str, str]) -> IncompleteError:
    first, *others = sorted(causes)
    more = f"; nor can {first_few(others, MAX_NAMES)}" if others else ""
    return IncompleteError(
        f"the index {first} cannot be read whole, since {causes[first]}{more}",
        "Have the search server's administrator start the node that holds it, lift its block, or restore it.",
    )


def closed_in_words(indices: Iterable[str]) -> tuple[str, str]:
    """Return "the closed index NAME" or its plural, and the sentence that says how to open it."""
    closed = sorted(indices)
    noun, which = ("indices", "each") if closed[1:] else ("index", "it")
    return (
        f"the closed {noun} {first_few(closed, MAX_NAMES)}",
        f"Have the search server's administrator open {which}, as with POST /{closed[0]}/_open.",
    )


def closed_error(
    indices: Iterable[str], way_round: str = "A question about another time range may not need it."
) -> ClosedIndexError:
    named, remedy = closed_in_words(indices)
    return ClosedIndexError(f"the result would lack {named}", f"{remedy} {way_round}")
