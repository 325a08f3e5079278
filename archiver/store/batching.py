"""Sends the searches of several independent readers together, as `_msearch`, and each distinct search only once.

A reader is an ordinary function that searches. It is stopped at its first search that has no answer yet, and run again
from its start once the answers are in. So it must change nothing outside itself, and must not change an answer.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import orjson

from archiver.errors import StoreError
from archiver.store.connection import Connection, Relay, Response, RetryableError, reason_of
from archiver.store.query import Json
from archiver.store.searches import raise_if_partial

T = TypeVar("T")

MULTI_SEARCH = "/_msearch"
_BYTES_PER_REQUEST = 800_000  # a proxy such as nginx takes 1 MB by default


class _UnansweredError(Exception):
    pass


def search_lines(index: str, body: Json) -> bytes:
    """One search, as its two lines in the body of `_msearch`."""
    return b"%b\n%b\n" % (orjson.dumps({"index": index}), orjson.dumps(body))


def searches_in(lines: bytes) -> Iterator[tuple[str, Json]]:
    """The index and the body of each search in the body of `_msearch`."""
    parts = [orjson.loads(line) for line in lines.splitlines()]
    return ((header["index"], body) for header, body in zip(parts[::2], parts[1::2], strict=True))


class SearchBatch(Relay):
    """A connection that keeps every answer for as long as it lives, and batches the readers that `run` is given."""

    def __init__(self, inner: Connection) -> None:
        super().__init__(inner)
        self._answers: dict[bytes, Json] = {}
        self._wanted: dict[bytes, None] = {}
        self._is_gathering = False

    def run(self, readers: Sequence[Callable[[], T]]) -> list[T]:
        results: dict[int, T] = {}
        self._is_gathering = True
        try:
            while len(results) < len(readers):
                self._ask_wanted()
                for position, read in enumerate(readers):
                    if position not in results:
                        with contextlib.suppress(_UnansweredError):
                            results[position] = read()
        finally:
            self._is_gathering = False
        return [results[position] for position in range(len(readers))]

    def send(self, method: str, path: str, body: Any = None, *, accept: Collection[int] = ()) -> Response:
        if not path.endswith("/_search"):
            return super().send(method, path, body, accept=accept)
        search = search_lines(path.split("/")[1], body)
        if search not in self._answers:
            if self._is_gathering:
                self._wanted[search] = None
                raise _UnansweredError
            [self._answers[search]] = self._ask(search)
        return Response(200, self._answers[search])

    def _ask_wanted(self) -> None:
        requests: list[list[bytes]] = []
        for search in self._wanted:
            if not requests or sum(map(len, requests[-1])) + len(search) > _BYTES_PER_REQUEST:
                requests.append([])
            requests[-1].append(search)
        self._wanted.clear()
        for searches in requests:
            answers = self.with_retries(partial(self._ask, b"".join(searches)))
            self._answers.update(zip(searches, answers, strict=True))

    def _ask(self, lines: bytes) -> list[Json]:
        return [self._checked(each) for each in self.inner.send("POST", MULTI_SEARCH, lines).body["responses"]]

    def _checked(self, answer: Json) -> Json:
        """Each search in a batch fails by itself."""
        if "error" not in answer:
            return raise_if_partial(answer)
        status = answer.get("status", 500)
        problem = f"{self.config.display_url} answered {status} to a search: {reason_of(answer['error'])}"
        raise (RetryableError if status == 429 or status >= 500 else StoreError)(
            problem, "Check the server's health and its log, and that the user has the read role of docs/security.md."
        )
