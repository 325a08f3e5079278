"""A search as a value, which an `Archive` can narrow, check, batch and cache."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from archiver.core.times import NO_TIME, TimeRange
from archiver.store.query import EVERYTHING, Json, times_of

T = TypeVar("T")

RUNS = "runs"  # a search of this kind covers jobs and attempts together


def kinds_in(kind: str) -> tuple[str, ...]:
    """Return the kinds of record whose indices a search of this kind covers."""
    return ("jobs", "attempts") if kind == RUNS else (kind,)


class Wants(Enum):
    """The matches that an answer depends on. An index that cannot hold such a match may be out of reach."""

    ALL = auto()
    NEWEST = auto()  # the first hit, when hits are sorted by `NEWEST_FIRST`
    ANY = auto()  # only whether there is a match
    REACHABLE = auto()  # the matches in whichever indices can be read


@dataclass(frozen=True)
class Search:
    """A search over the indices of one kind, or over one such `index`. `options` holds `size`, `sort` and the like."""

    kind: str
    query: Json = field(default_factory=lambda: EVERYTHING)
    aggs: Json | None = None
    options: Mapping[str, Any] = field(default_factory=lambda: {"size": 0})
    wants: Wants = Wants.ALL
    index: str | None = None

    def times_behind(self, answer: Json) -> TimeRange:
        """Return the time range in which a document that the search did not see could change this answer."""
        times = times_of(self.query)
        if self.wants is Wants.REACHABLE or (self.wants is Wants.ANY and answer["hits"]["total"]["value"]):
            return NO_TIME
        if self.wants is Wants.NEWEST and (hits := answer["hits"]["hits"]):
            return times.intersection(TimeRange(hits[0]["sort"][0] // 1000))
        return times


# A generator that yields one search after another, is sent the answer to each search, and returns a result.
# `Archive.run` sends the searches of several plans together.
Plan = Generator[Search, Json, T]
