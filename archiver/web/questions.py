"""Puts visitors' questions to the archive: a few at a time, each for a limited time, and none twice in a row."""

import math
import queue
import time
from collections.abc import Callable
from dataclasses import replace
from threading import Condition
from typing import Concatenate, ParamSpec, TypeVar, cast

from cachetools import TLRUCache, cached

from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.questions.ownership import visible_to
from archiver.store.archive import Archive, SearchCache
from archiver.store.client import Client
from archiver.store.coverage import Omissions
from archiver.web.errors import PageError, busy

T = TypeVar("T")
P = ParamSpec("P")

_ANSWERS_KEPT = 300
_FAILURE_SECONDS = 2  # for which a failure is kept, so that those who waited for the answer do not each try again


class Questions:
    def __init__(self, config: Config) -> None:
        self._config, settings = config, config.web
        server = config.server.model_copy(update={"timeout": min(config.server.timeout, settings.timeout)})
        self._clients: queue.SimpleQueue[Client] = queue.SimpleQueue()
        for _ in range(settings.questions_at_once):
            self._clients.put(Client(config.model_copy(update={"server": server}), retry_timeout=0))
        self._searches = SearchCache(settings.cache)

        def expiry(_key: object, answer: object, now: float) -> float:
            return now + (min(_FAILURE_SECONDS, settings.cache) if isinstance(answer, PageError) else settings.cache)

        # With the condition, those who ask the same question at the same time wait for one answer.
        keep = cached(TLRUCache(_ANSWERS_KEPT, expiry), key=lambda *args: repr(args), condition=Condition())
        self._kept_answer = keep(self._answer)

    def now(self) -> int:
        """The time that open ranges end at. It moves in steps, so that questions repeat."""
        step = max(int(self._config.web.cache), 1)
        return math.ceil(time.time() / step) * step

    def ask(
        self, user: str | None, question: Callable[Concatenate[Archive, P], T], *args: P.args, **options: P.kwargs
    ) -> tuple[T, Omissions]:
        """Ask about one user's jobs, or with None about everyone's. The result is shared, so do not change it."""
        answer = self._kept_answer(user, question, args, options)
        if isinstance(answer, PageError):
            raise PageError(answer.http_status, answer.problem, answer.remedy)
        return cast("tuple[T, Omissions]", answer)

    def _answer(
        self, user: str | None, question: Callable[..., object], args: tuple[object, ...], options: dict[str, object]
    ) -> object:
        try:
            client = self._clients.get(timeout=self._config.web.timeout)
        except queue.Empty:
            return busy()
        try:
            archive = Archive.open(self._config, client, skips_closed=True)
            archive = replace(
                archive,
                visible=None if user is None else visible_to(user, archive.config),
                deadline=time.monotonic() + self._config.web.timeout,
                cache=self._searches,
            )
            return question(archive, *args, **options), archive.omissions
        except ArchiverError as error:
            return PageError.of(error)
        finally:
            self._clients.put(client)
