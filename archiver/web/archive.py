"""Puts visitors' questions to the archive: a few at a time, each for a limited time, and none twice in a row."""

import math
import queue
import time
from collections.abc import Callable, Collection
from http import HTTPStatus
from threading import Condition, Lock
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from cachetools import TLRUCache, TTLCache, cached

from archiver.config import Config
from archiver.errors import ArchiverError
from archiver.queries.ownership import OwnJobs
from archiver.store.batching import MULTI_SEARCH, search_lines, searches_in
from archiver.store.connection import Connection, Relay, Response
from archiver.store.query import Json
from archiver.store.searches import is_complete
from archiver.web.errors import PageError, busy

T = TypeVar("T")
P = ParamSpec("P")

_ANSWERS_KEPT, _SEARCHES_KEPT = 300, 2000
_FAILURE_SECONDS = 2  # for which a failure is kept, so that those who waited for the answer do not each try again


class _RecentSearches:
    """The answers to the searches of recent batches, which different pages share."""

    def __init__(self, seconds: float) -> None:
        self._answers: TTLCache[bytes, Json] = TTLCache(_SEARCHES_KEPT, seconds)
        self._lock = Lock()

    def answers(self, connection: Connection, lines: bytes) -> list[Json]:
        searches = [search_lines(index, body) for index, body in searches_in(lines)]
        with self._lock:
            known = {each: answer for each in searches if (answer := self._answers.get(each))}
        if new := [each for each in searches if each not in known]:
            known.update(zip(new, connection.send("POST", MULTI_SEARCH, b"".join(new)).body["responses"], strict=True))
            with self._lock:
                self._answers.update({each: known[each] for each in new if is_complete(known[each])})
        return [known[each] for each in searches]


class _Turn(Relay):
    """One question's use of a connection, which ends at a deadline."""

    def __init__(self, inner: Connection, recent: _RecentSearches) -> None:
        super().__init__(inner)
        self._recent, self._deadline = recent, time.monotonic() + self.config.web.timeout

    def send(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Response:
        if method != "DELETE" and time.monotonic() > self._deadline:  # a scroll must still be closed
            remedy = "Choose a shorter time range or a narrower filter."
            raise PageError(HTTPStatus.SERVICE_UNAVAILABLE, "this question takes too long", remedy)
        if path == MULTI_SEARCH:
            return Response(200, {"responses": self._recent.answers(self.inner, body)})
        return super().send(method, path, body, accept=accept)


class Archive:
    def __init__(self, config: Config) -> None:
        settings = self._settings = config.web
        server = config.server.model_copy(update={"timeout": min(config.server.timeout, settings.timeout)})
        self._connections: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        for _ in range(settings.questions_at_once):
            self._connections.put(Connection(config.model_copy(update={"server": server}), retry_timeout=0))
        self._recent = _RecentSearches(settings.cache)

        def expiry(_key: object, answer: object, now: float) -> float:
            return now + (min(_FAILURE_SECONDS, settings.cache) if isinstance(answer, PageError) else settings.cache)

        # With the condition, those who ask the same question at the same time wait for one answer.
        keep = cached(TLRUCache(_ANSWERS_KEPT, expiry), key=lambda *args: repr(args), condition=Condition())
        self._kept_answer = keep(self._answer)

    def now(self) -> int:
        """The time that open ranges end at. It moves in steps, so that questions repeat."""
        step = max(int(self._settings.cache), 1)
        return math.ceil(time.time() / step) * step

    def ask(
        self, user: str | None, question: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Ask about one user's jobs, or with None about everyone's. The answer is shared, so do not change it."""
        answer = self._kept_answer(user, question, args, options)
        if isinstance(answer, PageError):
            raise PageError(answer.http_status, answer.problem, answer.remedy)
        return cast(T, answer)

    def _answer(
        self, user: str | None, question: Callable[..., object], args: tuple[object, ...], options: dict[str, object]
    ) -> object:
        try:
            connection = self._connections.get(timeout=self._settings.timeout)
        except queue.Empty:
            return busy()
        try:
            turn = _Turn(connection, self._recent)
            return question(turn if user is None else OwnJobs(turn, user), *args, **options)
        except ArchiverError as error:
            return PageError.of(error)
        finally:
            self._connections.put(connection)
