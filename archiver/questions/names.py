"""The names that the archive knows, and how far the archive reaches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from archiver.core.errors import IncompleteError, UsageError
from archiver.core.times import HOUR, epoch_seconds
from archiver.questions.filters import Filter
from archiver.questions.passes import plan_latest_pass, up_to_now
from archiver.questions.people import people_of
from archiver.questions.report.panel import FILTER_GROUP_FIELDS
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.records.snapshots.model import ANY_SITE, OTHER
from archiver.store.archive import Archive
from archiver.store.query import TIME, all_of, between
from archiver.store.search import Plan, Search
from archiver.store.searches import has_any, plan_newest

_KINDS = ("jobs", "attempts", "queue", "demand", "slots", "schedds", "factories")
NAME_FIELDS = FILTER_GROUP_FIELDS | {"cause": "Cause"}
_SAMPLE = 20_000  # documents of each index that a suggestion looks at


class UnknownNameError(UsageError):
    """A name in the filter that the archive has never seen."""


class Name(NamedTuple):
    key: str  # of `NAME_FIELDS`
    name: str


@dataclass
class Extent:
    """When the newest job ended, and when the newest snapshot was taken. None if the archive has no such document."""

    newest_job: int | None
    newest_snapshot: int | None

    @property
    def newest(self) -> int | None:
        return max(filter(None, (self.newest_job, self.newest_snapshot)), default=None)


def extent_of(archive: Archive, now: int) -> Extent | None:
    """Return how far the archive reaches, or None if an index that could tell is out of reach."""
    times = up_to_now(now)
    plans: list[Plan[Any]] = [plan_newest("jobs", between(*times), _source=[TIME]), plan_latest_pass("queue", times)]
    try:
        job, snapshot = archive.for_hints().run(plans)
    except IncompleteError:
        return None
    return Extent(epoch_seconds(job[TIME]) if job else None, snapshot.time if snapshot else None)


def _kinds_with(key: str) -> list[str]:
    return [kind for kind in _KINDS if NAME_FIELDS[key] in KINDS[kind].fields]


def is_known(archive: Archive, key: str, name: str) -> bool:
    """Whether any document, of any time, has this name."""
    query = Filter({key: [name]}).name_query(archive.config)
    return any(has_any(archive, kind, query) for kind in _kinds_with(key))


def require_known_names(archive: Archive, job_filter: Filter, now: int) -> None:
    """Raise for a name that no document has, about which any answer would be a confident zero."""
    for key, names in job_filter.names.items():
        for name in names:
            if not is_known(archive, key, name):
                near = names_like(archive, [key], name.strip(), 1, now)
                remedy = (
                    f"Did you mean {near[0].name}?"
                    if near
                    else "Names must be exact. The site's search box finds any part of one."
                )
                raise UnknownNameError(f"the archive knows no {key} {name[:200]!r}", remedy)


def names_like(archive: Archive, keys: Sequence[str], text: str, limit: int, now: int) -> list[Name]:
    """Find up to `limit` names for each key that hold the text in any case. Names that start with it come first."""
    literal = "".join(f"\\{letter}" if letter in "\\*?" else letter for letter in text)

    fields = NAME_FIELDS | ({"user": people_of(archive).field} if "user" in keys else {})

    def look(key: str, kind: str, pattern: str) -> Plan[list[Name]]:
        field = fields[key]
        holds = {"wildcard": {field: {"value": pattern, "case_insensitive": True}}}
        # Snapshots repeat the same names, so the latest snapshots are enough.
        query = all_of(holds, between(None if kind in JOB_KINDS else now - 24 * HOUR, None))
        aggs = {"names": {"terms": {"field": field, "size": limit}}}
        answer = yield Search(kind, query, aggs, {"size": 0, "terminate_after": _SAMPLE})
        buckets = answer.get("aggregations", {}).get("names", {}).get("buckets", ())
        return [Name(key, bucket["key"]) for bucket in buckets if bucket["key"] not in (ANY_SITE, OTHER)]

    patterns = f"{literal}*", f"*{literal}*"
    plans = [look(key, kind, pattern) for key in keys for kind in _kinds_with(key) for pattern in patterns]
    matches = {match for names in archive.run(plans) for match in names}
    ranked = sorted(matches, key=lambda match: (not match.name.lower().startswith(text.lower()), match.name))
    return [first for key in keys for first in [match for match in ranked if match.key == key][:limit]]
