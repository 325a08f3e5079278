"""Gives a document its id, time and index. All three follow from the record alone, so a replay changes nothing.

A date or an id that the rest of the ad contradicts is moved to the field `invalid`, and the document is flagged.
"""

import re
from calendar import monthrange, timegm
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from archiver.classad.limits import ESSENTIAL_ATTRIBUTES
from archiver.classad.model import Ad
from archiver.core.times import DAY, NO_TIME, TimeRange, iso_time, start_of_month
from archiver.records.dates import EndTime, as_date, find_end, submit_time
from archiver.records.fields import SCHEMA_VERSION, Record
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, KINDS
from archiver.records.precedence import FIRST_REVISION, STUB_RANK, version_of

UNDATED = "undated"
_MAX_ID_BYTES = 480
_MAX_CLAIMED_CHARACTERS = 100  # of a false id, so that there is room for the suffix
# SCHEDD#CLUSTER.PROC#TIME, where a setting can leave out the time. Very old releases put the time first.
_NUMBERS_IN_ID = re.compile(r"[^#]*#(?:[0-9]+#)?([0-9]+\.[0-9]+)(?:#[0-9]+)?")
_OWN_NUMBERS = "#job-"  # joins a false id to the job's true numbers
_DISTRUSTED_DATE = "distrusted_date"
_DISTRUSTED_ID = "distrusted_id"
# Only dates that no privacy rule hides, since the rules do not look in `invalid`.
_SPELLING = {
    name.lower(): name
    for kind in JOB_KINDS.values()
    for name in kind.dates.attributes
    if name.lower() in ESSENTIAL_ATTRIBUTES
}


class DocumentKey(NamedTuple):
    """A document's kind, id and time, which decide its index."""

    kind: str
    id: str
    time: int  # 0 when the ad has no usable date

    def index_name(self, prefix: str) -> str:
        return f"{prefix}-{self.kind}-{period(self.kind, self.time)}"


class EpochKey(DocumentKey):
    """The key of an attempt from an epoch history, for which a startd's record of the same run cannot stand in."""

    __slots__ = ()


class StoredVersion(NamedTuple):
    """Where a document is on the server."""

    index_name: str
    id: str
    version: int

    def is_at(self, index_name: str, document_id: str) -> bool:
        return (self.index_name, self.id) == (index_name, document_id)


class Document(NamedTuple):
    key: DocumentKey
    body: dict[str, Any]
    rank: int = FIRST_REVISION  # see `precedence`
    origin: str = ""
    replaces: StoredVersion | None = None  # the document that this one was derived again from
    people: frozenset[str] = frozenset()  # the names before the privacy rules, for erasure; never stored
    revision: int = 0  # the whole version, for a row that is written anew too often for a rank

    @property
    def version(self) -> int:
        if self.revision:
            return self.revision
        body = self.body if self.key.kind in HISTORY_KINDS else {}
        return version_of(self.key.time, self.rank, body, from_epoch=self.key.kind == "attempts" and _is_epoch(body))


def _is_epoch(attempt: dict[str, Any]) -> bool:
    body = full_body(attempt)
    return "EpochWriteDate" in body or "EpochWriteDate" in body.get("invalid", ())


def stub(kind: str, body: dict[str, Any], origin: str, time: int = 0) -> Document:
    """Make a document without an id, which only describes a refused record in a dead letter."""
    return Document(DocumentKey(kind, "", time), body, STUB_RANK, origin)


def snapshot_document(kind: str, key: str, at: int, record: Record) -> Document:
    """Make the document of a snapshot row. `key` tells the row from the others of its kind at that time."""
    body = record.model_dump(exclude_none=True, by_alias=True)
    return Document(DocumentKey(kind, key, at), body | {"@timestamp": iso_time(at), "schema_version": SCHEMA_VERSION})


def period(kind: str, at: int) -> str:
    """Return the end of an index's name: the month for a history kind, and otherwise the index's last day."""
    return _period(kind, at // DAY) if at else UNDATED


@lru_cache(maxsize=512)
def _period(kind: str, days: int) -> str:
    day = datetime.fromtimestamp(days * DAY, UTC)
    if kind in HISTORY_KINDS:
        return f"{day:%Y.%m}"
    last_days = {
        "week": day + timedelta(days=6 - day.weekday()),
        "month": day.replace(day=monthrange(day.year, day.month)[1]),
        "year": day.replace(month=12, day=31),
    }
    return f"{last_days[span]:%Y.%m.%d}" if (span := KINDS[kind].index_span) else UNDATED


def period_end(name: str) -> int | None:
    """Return when the month or day of that name is over, or None for any other name."""
    match = re.fullmatch(r"([12][0-9]{3})\.(0[1-9]|1[0-2])(?:\.(0[1-9]|[12][0-9]|3[01]))?", name)
    if not match:
        return None
    year, month = int(match[1]), int(match[2])
    if match[3]:
        return timegm((year, month, int(match[3]), 0, 0, 0)) + DAY
    return timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))


def month_of(index: str) -> TimeRange:
    """Return the month of an index of jobs, attempts or transfers. Any other index has none."""
    suffix = index.rpartition("-")[2]
    end = period_end(suffix) if len(suffix) == len("YYYY.MM") else None
    return TimeRange(start_of_month(end, -1), end) if end else NO_TIME


def is_expired(period_name: str, keep_seconds: float, now: float) -> bool:
    """Return whether every document that an index can hold is older than its retention."""
    return bool(keep_seconds) and (end := period_end(period_name)) is not None and end <= now - keep_seconds


def schedd_of(job_id: str) -> str:
    return job_id.partition("#")[0]


def locate(kind: str, values: Mapping[str, Any], known_end: int = 0) -> DocumentKey | None:
    """Return the key of the ad with these lower-case attributes, or None if the ad has no job identity."""
    claimed = values.get("globaljobid")
    if type(claimed) is not str or not claimed.strip() or len(claimed.encode()) > _MAX_ID_BYTES:
        return None
    job_id, end = job_id_of(values), known_end or end_of(kind, values).time
    if numbered_by := JOB_KINDS[kind].numbered_by:
        number = values.get(numbered_by.lower())
        key_type = EpochKey if as_date(values.get("epochwritedate")) else DocumentKey
        return key_type(kind, f"{job_id}#{number if type(number) is int else end}", end)
    return DocumentKey(kind, job_id, end)


def end_of(kind: str, values: Mapping[str, Any]) -> EndTime:
    claimed = values.get("globaljobid")
    return find_end(JOB_KINDS[kind].dates, values, submit_time(claimed) if type(claimed) is str else 0)


def job_id_of(values: Mapping[str, Any]) -> str:
    """Return the ad's `GlobalJobId`, with the job's own numbers added if the id names another job.

    `condor_qedit` can change the id, but not `ClusterId` or `ProcId`.
    """
    claimed: str = values["globaljobid"]
    cluster, proc = values.get("clusterid"), values.get("procid")
    if type(cluster) is not int or type(proc) is not int:
        return claimed
    numbers = f"{cluster}.{proc}"
    suffix = _OWN_NUMBERS + numbers
    match = _NUMBERS_IN_ID.fullmatch(claimed)
    if (match and match[1] == numbers) or claimed.endswith(suffix):
        return claimed
    return claimed[:_MAX_CLAIMED_CHARACTERS] + suffix


def numbers_in(job_id: str) -> str:
    """Return the `CLUSTER.PROC` in an id that `job_id_of` gave, or the whole id if the ad had no such numbers."""
    match = _NUMBERS_IN_ID.fullmatch(job_id)
    return match[1] if match else job_id.rpartition(_OWN_NUMBERS)[2]


def full_body(body: dict[str, Any]) -> dict[str, Any]:
    """Return the whole document, unpacking a body that was stored in its minimal form."""
    return orjson.loads(body["raw"]) if "raw" in body else body


def take_distrusted_dates(ad: Ad, end: EndTime) -> dict[str, Any]:
    """Remove the contradicted dates from the ad, so that nothing is derived from them, and return them."""
    return {_SPELLING[name]: ad.values.pop(name) for name in end.distrusted if name in _SPELLING}


def flag_distrusted(document: Document, ad: Ad, dates: dict[str, Any]) -> None:
    """Note in the document the `dates` that were taken from its ad, and an id that is another job's."""
    body, invalid, flags = document.body, dict(dates), []
    if not ad.expressions.keys().isdisjoint(_SPELLING):  # an expression has a value only after evaluation
        invalid |= take_distrusted_dates(ad, end_of(document.key.kind, ad.values))
    if invalid:
        flags.append(_DISTRUSTED_DATE)
        for name in invalid:
            body.pop(name, None)
    if document.key.id and (job_id := job_id_of(ad.values)) != ad.values["globaljobid"]:
        flags.append(_DISTRUSTED_ID)
        invalid["GlobalJobId"], body["GlobalJobId"] = ad.values["globaljobid"], job_id
    if flags:
        body["invalid"] = body.get("invalid", {}) | invalid
        body["flags"] = list(dict.fromkeys([*body.get("flags", ()), "invalid", *flags]))


def distrusted_times(document: Document) -> set[int]:
    """Return the false dates under which an earlier release may have stored this record."""
    if _DISTRUSTED_DATE not in document.body.get("flags", ()):
        return set()
    invalid = document.body.get("invalid", {})
    return {as_date(invalid.get(name)) for name in _SPELLING.values()} - {0, document.key.time}
