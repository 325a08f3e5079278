"""The one door for reading. Every search passes these rules, whichever command or page asks.

1. The answer is whole. If an index that it needs is unreachable or closed, or there is no archive, that is an error.
   A caller that reports the `omissions` may choose to skip closed indices.
2. A search finds only what its asker may see.
3. No search starts after the deadline.
4. The searches of plans are answered from the cache, if there is one.
5. Documents are read under the settings that the daemon has recorded, with a warning if some were derived otherwise.
6. Until the documents of an older schema are migrated, `omissions` counts them, and their secrets are redacted.
"""

import contextlib
import functools
import math
import time
from collections import ChainMap
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import orjson
from cachetools import TTLCache

from archiver.config import Config
from archiver.config.recorded import with_recorded
from archiver.core.errors import IncompleteError, StoreError
from archiver.core.times import ALL_TIME, NO_TIME, TimeRange
from archiver.records.document import UNDATED, period_end
from archiver.records.erasures import Erasures
from archiver.records.kinds import HISTORY_KINDS, KINDS
from archiver.store.client import Client, PartialAnswerError
from archiver.store.coverage import Coverage, Omissions, closed_error, no_index_error, unreachable_error
from archiver.store.indices import LISTING_REMEDY, with_our_names
from archiver.store.older_documents import count_older, older_in, redact_answer, redact_hit
from archiver.store.query import NOTHING, Json, all_of, times_of
from archiver.store.search import Plan, Search, kinds_in
from archiver.store.shared_documents import (
    RecordedSettings,
    UnreadableSettingsError,
    erasures_index,
    read_erasures,
    read_recorded,
)

T = TypeVar("T")

_SEARCHES_CACHED = 2000


class DeadlineError(StoreError):
    """The question has used up its time."""


class SearchCache:
    """The answers to recent searches, which threads can share."""

    def __init__(self, seconds: float) -> None:
        self._answers: TTLCache[bytes, Json] = TTLCache(_SEARCHES_CACHED, seconds)
        self._lock = Lock()

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Json]:
        with self._lock:
            return {key: answer for key in keys if (answer := self._answers.get(key))}

    def update(self, answers: Mapping[bytes, Json]) -> None:
        with self._lock:
            self._answers.update(answers)


class _Settings(NamedTuple):
    config: Config
    recorded: RecordedSettings = RecordedSettings()
    problem: str | None = None


def _read_settings(config: Config, client: Client, coverage: Coverage) -> _Settings:
    has_record = erasures_index(client.prefix) in (coverage.listing() or {})
    try:
        recorded = read_recorded(client) if has_record else RecordedSettings()
    except UnreadableSettingsError as error:
        return _Settings(config, problem=str(error))
    return _Settings(with_recorded(config, recorded.settings), recorded)


@dataclass(frozen=True)
class Archive:
    """The archive, for the length of one question or one turn of a task. Its indices are listed only once."""

    _settings: Callable[[], _Settings]
    _client: Client
    _coverage: Coverage
    skips_closed: bool = False
    visible: Mapping[str, Json] | None = None  # by kind, the query for the documents that the asker may see
    deadline: float = math.inf  # by `time.monotonic`
    cache: SearchCache | None = None
    omissions: Omissions = field(default_factory=Omissions)
    is_for_reader: bool = True
    remembered: dict[str, Any] = field(default_factory=dict)  # facts about the whole archive, which all views share

    @classmethod
    def open(cls, config: Config, client: Client | None = None, *, skips_closed: bool = False) -> "Archive":
        """Open the archive for a reader who may see every document. Nothing is sent yet."""
        client = client or Client(config)
        coverage = Coverage(client)
        return cls(functools.cache(partial(_read_settings, config, client, coverage)), client, coverage, skips_closed)

    @classmethod
    def for_upkeep(cls, config: Config, client: Client, *, skips_closed: bool = False) -> "Archive":
        """Open the archive for a task that changes it. The task keeps its own settings, and nothing is redacted."""
        return cls(partial(_Settings, config), client, Coverage(client), skips_closed, is_for_reader=False)

    @property
    def config(self) -> Config:
        """The settings that the documents are read under."""
        return self._settings().config

    @property
    def knows_settings(self) -> bool:
        return not self._settings().problem

    def for_everyone(self) -> "Archive":
        """Return a view of all users' documents, for a question that compares users and leaves their names out."""
        return replace(self, visible=None)

    def with_closed_as_error(self) -> "Archive":
        """Return a view for a result that cannot carry a warning, such as a file of rows."""
        return replace(self, skips_closed=False)

    def for_hints(self) -> "Archive":
        """Return a view for a search that no figure rests on. The caller catches `IncompleteError`, and goes on."""
        return replace(self, skips_closed=False, omissions=Omissions())

    @property
    def can_list(self) -> bool:
        """Whether this user may list the indices, as every search needs. A user who may only write may not."""
        return self._coverage.listing() is not None

    def is_empty(self, kinds: Iterable[str] = KINDS) -> bool:
        """Return whether none of these kinds has an index, in any state. Raise if that cannot be known."""
        if not self.can_list:
            raise IncompleteError(f"this user may not list the indices {self._client.prefix}-*", LISTING_REMEDY)
        return not any(map(self._coverage.state, kinds))

    def closed_until(self, kinds: Iterable[str]) -> float:
        """Return the time from which no closed index of these kinds can hold a document, or 0 if none is closed."""
        closed = (index for kind in kinds for index, is_closed in self._coverage.state(kind).items() if is_closed)
        dated = (index for index in closed if not index.endswith(UNDATED))
        return max((period_end(index.rpartition("-")[2]) or math.inf for index in dated), default=0)

    def index_states(self, kind: str) -> Mapping[str, bool]:
        """Return each index of a kind with whether it is closed."""
        return self._coverage.state(kind)

    def indices(self, kind: str, times: TimeRange = ALL_TIME) -> list[str]:
        """List a kind's open indices for a time range, oldest first. A user who may only write sees none."""
        in_range = self._coverage.within(kind, self._coverage.open_indices(kind), times)
        return with_our_names(in_range, self._client.prefix, kind)

    def require_archive(self) -> None:
        """Raise if this user sees no index of the archive. The server would answer as for an archive without jobs."""
        if self.is_empty():
            raise no_index_error(f"{self._client.prefix}-*")

    def require(self, kinds: Iterable[str], times: TimeRange = ALL_TIME) -> None:
        """Fail now as searches of these kinds would later, so that a change to the archive is not left half done."""
        self.require_archive()
        for kind in kinds:
            self._coverage.probe(kind, times)
            self.note_omissions(kind, times)

    def search(self, search: Search) -> Json:
        """Return the server's answer. If the kind has no index, there are no hits and no `aggregations`."""
        answer = self._reach([search], lambda: self._client.search(*self._request(search)))
        self.note_omissions(search.kind, search.times_behind(answer), search.index)
        if self.is_for_reader:
            redact_answer(search, answer)
        return answer

    def scan(self, search: Search, page_size: int = 1000) -> Generator[Json]:
        """Yield every hit, however many."""
        scroll = self._reach([search], lambda: self._client.open_scroll(*self._request(search), page_size))
        with contextlib.closing(scroll):
            self.note_omissions(search.kind, times_of(search.query), search.index)
            for page in scroll.pages():
                yield from map(redact_hit, page) if self.is_for_reader else page
                self._check_deadline()

    def run(self, plans: Sequence[Plan[T]]) -> list[T]:
        """Return each plan's result. The next searches of all the plans go out together, without repeats."""
        results: dict[int, T] = {}
        answers: dict[int, Json | None] = dict.fromkeys(range(len(plans)))
        while True:
            searches = {}
            for number, answer in answers.items():
                try:
                    searches[number] = next(plans[number]) if answer is None else plans[number].send(answer)
                except StopIteration as finished:
                    results[number] = finished.value
            if not searches:
                return [results[number] for number in range(len(plans))]
            replies = self._reach(searches.values(), partial(self._search_all, searches.values()))
            answers = dict(zip(searches, replies, strict=True))
            for search, answer in zip(searches.values(), replies, strict=True):
                self.note_omissions(search.kind, search.times_behind(answer), search.index)

    def field_types(self, kind: str) -> dict[str, set[str]]:
        """Return the types that each field has in the indices that can be read."""
        if self.visible is not None:
            raise PermissionError("the names of fields come from all users' documents")
        return self._reach([Search(kind, NOTHING)], lambda: self._client.field_types(self._coverage.target(kind)))

    def erasures(self) -> Erasures:
        """Read the list of erased people, which holds only digests."""
        return Erasures(read_erasures(self._client))

    def _request(self, search: Search) -> tuple[str, Json]:
        kinds, query = kinds_in(search.kind), search.query
        if self.visible is not None:
            query = all_of(query, *(self.visible.get(kind, NOTHING) for kind in kinds))
        body = {**search.options, "query": query} | ({"aggs": search.aggs} if search.aggs else {})
        return search.index or ",".join(map(self._coverage.target, kinds)), body

    def _search_all(self, searches: Collection[Search]) -> list[Json]:
        requests = list(map(self._request, searches))
        # An answer from while an index was closed must not be given once it is open.
        states = (list(map(self._coverage.state, kinds_in(search.kind))) if self.cache else None for search in searches)
        keys = [blake2b(orjson.dumps(pair)).digest() for pair in zip(requests, states, strict=True)]
        answers = self.cache.get(keys) if self.cache else {}
        if uncached := {key: request for key, request in zip(keys, requests, strict=True) if key not in answers}:
            new = dict(zip(uncached, self._client.search_all(list(uncached.values())), strict=True))
            for key, search in dict(zip(keys, searches, strict=True)).items():
                if self.is_for_reader and key in new:
                    redact_answer(search, new[key])
            answers |= new
            if self.cache:
                self.cache.update(new)
        return [answers[key] for key in keys]

    def _reach(self, searches: Collection[Search], send: Callable[[], T]) -> T:
        """Call `send`, which sends `searches`, after the checks that come before every request."""
        self._check_deadline()
        self.require_archive()
        if self.is_for_reader and any(kind in HISTORY_KINDS for search in searches for kind in kinds_in(search.kind)):
            self._count_older()  # before the search, since the migration may finish between the two
        return self._send_whole(searches, send)

    def _count_older(self) -> None:
        """Count the older documents of all history kinds, once, so that every answer gives the same number."""
        counts = [count_older(kind) for kind in HISTORY_KINDS if self._coverage.state(kind)]
        if counts and not self._coverage.older:
            self._coverage.older = older_in(self._send_whole(counts, partial(self.for_everyone()._search_all, counts)))

    def _send_whole(self, searches: Collection[Search], send: Callable[[], T]) -> T:
        """Call `send`. If a shard is lacking, find the indices at fault, and call `send` again to go round them."""
        times: dict[str, TimeRange] = {}
        for search in searches:
            for kind in kinds_in(search.kind):
                times[kind] = times_of(search.query).span(times.get(kind, NO_TIME))

        def attempt() -> T:
            try:
                return send()
            except PartialAnswerError:
                causes = ChainMap(*(self._coverage.probe(kind, times[kind]) for kind in times))
                if named := [search.index for search in searches if search.index and search.index in causes]:
                    raise unreachable_error({index: causes[index] for index in named}) from None
            try:
                return send()
            except PartialAnswerError:  # a search cannot go round an index that is behind an alias
                for kind in times:
                    self._coverage.check(kind, ALL_TIME)
                raise

        return self._client.with_retries(attempt)

    def note_omissions(self, searched: str, times: TimeRange, index: str | None = None) -> None:
        """Note what an answer about this kind and time range lacks. Raise if that may not be skipped."""
        for kind in kinds_in(searched):
            self._check_kind(kind, times, index)

    def _check_kind(self, kind: str, times: TimeRange, index: str | None) -> None:
        skipped = self._coverage.check(kind, times, index)
        if skipped.closed and not self.skips_closed:
            raise closed_error(skipped.closed)
        _, recorded, skipped.unknown_settings = self._settings()
        skipped.mixes_settings = kind in HISTORY_KINDS and recorded.is_mixed(times)
        older, their_times = self._coverage.older or (0, NO_TIME)
        skipped.older_documents = older if kind in HISTORY_KINDS and not times.intersection(their_times).is_empty else 0
        self.omissions.add(skipped)

    def _check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise DeadlineError("this question takes too long", "Choose a shorter time range or a narrower filter.")
