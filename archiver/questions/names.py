"""The names that the archive knows, and how far it reaches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from archiver.core.errors import IncompleteError
from archiver.core.times import HOUR, epoch_seconds
from archiver.questions.filters import Filter
from archiver.questions.passes import plan_latest_pass, up_to_now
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


class Name(NamedTuple):
    key: str  # of `NAME_FIELDS`
    name: str


@dataclass
class Extent:
    """When the newest job ended, and when the newest snapshot was taken. None if there is none."""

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


def names_like(archive: Archive, keys: Sequence[str], text: str, limit: int, now: int) -> list[Name]:
    """Up to `limit` names for each key that hold the text in any letter case, those that start with it first."""
    literal = "".join(f"\\{letter}" if letter in "\\*?" else letter for letter in text)

    def look(key: str, kind: str, pattern: str) -> Plan[list[Name]]:
        field = NAME_FIELDS[key]
        holds = {"wildcard": {field: {"value": pattern, "case_insensitive": True}}}
        # Snapshots repeat the same names, so the latest ones are enough.
        query = all_of(holds, between(None if kind in JOB_KINDS else now - 24 * HOUR, None))
        aggs = {"names": {"terms": {"field": field, "size": limit}}}
        found = yield Search(kind, query, aggs, {"size": 0, "terminate_after": _SAMPLE})
        return [Name(key, each["key"]) for each in found.get("aggregations", {}).get("names", {}).get("buckets", ())]

    patterns = f"{literal}*", f"*{literal}*"
    plans = [look(key, kind, each) for key in keys for kind in _kinds_with(key) for each in patterns]
    found = {each for names in archive.run(plans) for each in names if each.name not in (ANY_SITE, OTHER)}
    ranked = sorted(found, key=lambda each: (not each.name.lower().startswith(text.lower()), each.name))
    return [each for key in keys for each in [each for each in ranked if each.key == key][:limit]]
