"""A search as a value, which an `Archive` can narrow, check, batch and cache."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from archiver.core.times import NO_TIME, TimeRange
from archiver.store.query import EVERYTHING, Json, times_of

T = TypeVar("T")


class Wants(Enum):
    """Which matches the answer rests on. An index that can hold none of those may be out of reach."""

    ALL = auto()
    NEWEST = auto()  # the first hit, when they are sorted by `NEWEST_FIRST`
    ANY = auto()  # only whether there is a match


@dataclass(frozen=True)
class Search:
    """A search over the indices of one kind, or over one `index` of them. `options` are such as `size` and `sort`."""

    kind: str
    query: Json = field(default_factory=lambda: EVERYTHING)
    aggs: Json | None = None
    options: Mapping[str, Any] = field(default_factory=lambda: {"size": 0})
    wants: Wants = Wants.ALL
    index: str | None = None

    def times_behind(self, answer: Json) -> TimeRange:
        """Return the time range in which a document that the search did not see could change this answer."""
        times = times_of(self.query)
        if self.wants is Wants.ANY and answer["hits"]["total"]["value"]:
            return NO_TIME
        if self.wants is Wants.NEWEST and (hits := answer["hits"]["hits"]):
            return times.intersection(TimeRange(hits[0]["sort"][0] // 1000))
        return times


# A function that needs one search after another: it yields each, is sent its answer, and returns its result.
# `Archive.run` sends the searches of several plans together.
Plan = Generator[Search, Json, T]
