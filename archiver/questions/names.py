"""The names that the archive knows, and how far the archive reaches."""

import contextlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from archiver.core.errors import IncompleteError, UsageError
from archiver.core.text import suggestion
from archiver.core.times import HOUR, epoch_seconds
from archiver.questions.filters import Filter, FilterValues
from archiver.questions.passes import plan_latest_pass, up_to_now
from archiver.questions.people import people_of
from archiver.questions.report.job_counts import LISTED_BY
from archiver.questions.report.panel import FILTER_GROUP_FIELDS
from archiver.questions.usage.table_file import SUBJECTS
from archiver.questions.usage.tables import tables_of
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.records.ledger import LEDGER
from archiver.records.snapshots.model import ANY_SITE, OTHER
from archiver.store.archive import Archive
from archiver.store.query import OLDEST_FIRST, TIME, all_of, between, term
from archiver.store.search import Plan, Search
from archiver.store.searches import first_by, has_any, plan_newest

_KINDS = ("jobs", "attempts", "queue", "demand", "slots", "schedds", "factories")
NAME_FIELDS = FILTER_GROUP_FIELDS | {"cause": "Cause"}
_FIELDS = NAME_FIELDS | LISTED_BY
_SAMPLE = 20_000  # documents of each index that a suggestion looks at
_MAX_NAMES = 2000  # of one key and kind, among which a suggestion is chosen


class Name(NamedTuple):
    key: str  # of `NAME_FIELDS`
    name: str


class Slip(NamedTuple):
    """A name that the archive has never seen, about which any answer would be a confident zero."""

    key: str
    name: str
    meant: str | None

    @property
    def error(self) -> UsageError:
        check = f"Did you mean {self.meant}?" if self.meant else "Check its spelling."
        remedy = f"{check} A name that is new is known within a few minutes."
        return UsageError(f"the archive knows no {self.key} {self.name[:200]!r}", remedy)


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


def first_day_of_usage(archive: Archive) -> int | None:
    """Return the start of the ledger's first day, or without a ledger when the first job ended."""
    for kind in (LEDGER, "jobs"):
        with contextlib.suppress(IncompleteError):
            if first := first_by(archive.for_hints(), kind, between(1, None), OLDEST_FIRST):
                return int(first) // 1000
    return None


def is_known(archive: Archive, key: str, name: str) -> bool:
    """Whether any document, of any time, has this name, or one of the site's tables does."""
    query = term(LISTED_BY[key], name) if key in LISTED_BY else Filter({key: [name]}).name_query(archive.config)
    if any(
        has_any(archive, kind, query)
        for kind in KINDS
        if _FIELDS[key] in KINDS[kind].fields and archive.index_states(kind)
    ):
        return True
    return archive.visible is None and key in SUBJECTS and tables_of(archive).row_of(key, name) is not None


def slips_in(archive: Archive, names: FilterValues, now: int) -> list[Slip]:
    unknown = ((key, name) for key in names for name in names[key] if not is_known(archive, key, name))
    return [Slip(key, name, _meant(archive, key, name.strip(), now)) for key, name in unknown]


def _meant(archive: Archive, key: str, text: str, now: int) -> str | None:
    holding = names_like(archive, [key], text[:200], 1, now)
    close = holding or names_near(archive, [key], text, now)
    return close[0].name if close else None


def _unaccented(text: str) -> str:
    return "".join(
        letter for letter in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(letter)
    )


def names_near(archive: Archive, keys: Sequence[str], text: str, now: int) -> list[Name]:
    """Find the name that the text may be a misspelling of, under each key that has it."""
    known = names_like(archive, keys, "", _MAX_NAMES, now)
    holding = (name for _, name in known if _unaccented(text) in _unaccented(name))
    nearest = next(holding, None) or suggestion(text[:200], (name for _, name in known))
    return [name for name in known if name.name == nearest]


def names_like(archive: Archive, keys: Sequence[str], text: str, limit: int, now: int) -> list[Name]:
    """Find up to `limit` names for each key that hold the text in any case. Names that start with it come first."""
    literal = "".join(f"\\{letter}" if letter in "\\*?" else letter for letter in text)

    fields = _FIELDS | ({"user": people_of(archive).field} if "user" in keys else {})

    def look(key: str, field: str, kind: str, pattern: str) -> Plan[list[Name]]:
        holds = {"wildcard": {field: {"value": pattern, "case_insensitive": True}}}
        # Snapshots repeat the same names, so the latest snapshots are enough.
        query = all_of(holds, between(None if kind in JOB_KINDS else now - 24 * HOUR, None))
        aggs = {"names": {"terms": {"field": field, "size": _MAX_NAMES}}}
        answer = yield Search(kind, query, aggs, {"size": 0, "terminate_after": _SAMPLE})
        buckets = answer.get("aggregations", {}).get("names", {}).get("buckets", ())
        # A row that has a matching site may list other sites too.
        names = (bucket["key"] for bucket in buckets if text.lower() in bucket["key"].lower())
        return [Name(key, name) for name in names if name not in (ANY_SITE, OTHER)]

    patterns = [f"{literal}*", f"*{literal}*"] if text else ["*"]
    searched = [(key, fields[key]) for key in keys] + [("user", "AcctGroupUser")] * ("user" in keys)
    plans = [
        look(key, field, kind, pattern)
        for key, field in searched
        for kind in _KINDS
        if field in KINDS[kind].fields
        for pattern in patterns
    ]
    matches = {match for names in archive.run(plans) for match in names}
    ranked = sorted(matches, key=lambda match: (not match.name.lower().startswith(text.lower()), match.name))
    return [first for key in keys for first in [match for match in ranked if match.key == key][:limit]]
