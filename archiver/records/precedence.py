"""Decides which of two documents with one id survives.

The server keeps the document with the highest version, so the same document wins in any order of arrival. A version
holds, from the highest bits down: the schema, the record's end, the time of CRAB's last update, and the rank.

The short layout has only the end and the rank, and `schema_of` gives 1 for it. Snapshots use that layout. So do
imports from adstash and documents of schema 1, which any other record therefore replaces.

Above the long layout, one bit marks an attempt from an epoch history, which so beats a startd's record of the same run.
Only the shadow knows how the run ended, and a startd may write its record much later, by another clock.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from archiver.classad.model import RawAd

MAYBE_TORN, IMPORTED = "maybe_torn", "adstash"  # flags of a document

STUB_RANK = 0  # a dead letter's description of a record, which is never stored
MINIMAL_RANK = 0  # the minimal form, so that the full form replaces it once the server takes that
DOUBTFUL_RANK = 1  # a record that may be mixed with a torn one, or that adstash has converted
FIRST_REVISION = 1  # a row of a snapshot. Each archiver that adds to a pass writes the next revision
# Added for a record that cannot be mixed with a torn one, so that it beats a mixture, which has more attributes.
INTACT_RANK_BONUS = 2**14
_RANK_BY_LINK = {None: 2, "job": 200, "attempt": 400}

_SCHEMA_SHIFT, _END_SHIFT, _UPDATE_SHIFT, _SHORT_END_SHIFT = 59, 27, 12, 16
_EPOCH_BIT = 1 << 62  # leaves room for 8 schemas
_ATTRIBUTE_BITS = 11
_MAX_ATTRIBUTES = 2**_ATTRIBUTE_BITS - 1
_EXACT_SECONDS, _COARSE_STEP = 2**13, 128  # updates are told apart for 12 days on either side of the end


def ad_rank(attributes: int) -> int:
    """Rank a job or an attempt by its number of attributes, so that a whole ad beats a projection of it."""
    return DOUBTFUL_RANK + 1 + attributes


def rank_as_read(rank: int, raw: RawAd) -> int:
    """Adjust a rank for the record's text. Text in the right encoding replaces the same text in a wrong one."""
    is_misread = rank > DOUBTFUL_RANK and "\N{REPLACEMENT CHARACTER}" in raw.text
    return rank - is_misread + INTACT_RANK_BONUS * raw.known_intact


def transfer_rank(linked_to: str | None, fields: int) -> int:
    """Rank a transfer by how much is known of its job, so that a replay never undoes a link."""
    return _RANK_BY_LINK[linked_to] + fields


def rewrite_rank(stored_versions: Iterable[int]) -> int:
    """Rank rows above the stored rows that they replace, as when an hour is rolled up again."""
    return max(map(rank_of, stored_versions), default=0) + 2  # deleting a document raises its version by one


def is_intact(rank: int) -> bool:
    return rank >= INTACT_RANK_BONUS


def is_doubtful(version: int) -> bool:
    """Return whether a stored job may be mixed with a torn record, or has only its minimal form."""
    return schema_of(version) > 1 and rank_of(version) <= DOUBTFUL_RANK


def is_from_epoch(version: int) -> bool:
    return version >= _EPOCH_BIT


def version_of(end: int, rank: int, body: Mapping[str, Any], *, from_epoch: bool = False) -> int:
    """Return a document's version. An empty `body` gives the short layout."""
    flags = body.get("flags", ())
    # A mixture may have the torn record's time of update, which must not let it outrank the job's true record.
    updated = 0 if MAYBE_TORN in flags else body.get("CRAB_PostJobLastUpdate")
    schema = 1 if IMPORTED in flags else body.get("schema_version", 1)
    return _EPOCH_BIT * (from_epoch and schema > 1) | make_version(schema, end, updated, rank)


def make_version(schema: int, end: int, updated: Any, rank: int) -> int:
    if schema == 1:
        return end << _SHORT_END_SHIFT | min(rank, 2**_SHORT_END_SHIFT - 1)
    intact, attributes = divmod(rank, INTACT_RANK_BONUS)
    update = _update_order(int(updated) - end if type(updated) in (int, float) else 0)
    low_bits = update << _UPDATE_SHIFT | intact << _ATTRIBUTE_BITS | min(attributes, _MAX_ATTRIBUTES)
    return (schema - 1) << _SCHEMA_SHIFT | end << _END_SHIFT | low_bits


def _update_order(seconds_after_end: int) -> int:
    steps = abs(seconds_after_end)
    if steps > _EXACT_SECONDS:
        steps = _EXACT_SECONDS + min((steps - _EXACT_SECONDS) // _COARSE_STEP, _EXACT_SECONDS - 1)
    return 2 * _EXACT_SECONDS + (steps if seconds_after_end > 0 else -steps)


def rank_of(version: int) -> int:
    """Return the rank with which the same document gets this version again."""
    if schema_of(version) == 1:
        return version % (1 << _SHORT_END_SHIFT)
    intact, attributes = divmod(version % (1 << _UPDATE_SHIFT), 1 << _ATTRIBUTE_BITS)
    return intact * INTACT_RANK_BONUS + attributes


def schema_of(version: int) -> int:
    return (version % _EPOCH_BIT >> _SCHEMA_SHIFT) + 1


def time_of_version(version: int) -> int:
    return (version >> (_SHORT_END_SHIFT if schema_of(version) == 1 else _END_SHIFT)) % 2**32


def precedence(version: int) -> tuple[bool, int, int, int]:
    """Return a sort key that orders versions as the server does, except that the schema counts only with the rank."""
    update_and_intact = -1 if schema_of(version) == 1 else version % (1 << _END_SHIFT) >> _ATTRIBUTE_BITS
    return is_from_epoch(version), time_of_version(version), update_and_intact, version


def version_to_replace(stored: int, version: int) -> int:
    """Return the version of a document that was derived again from a stored document. The result is never lower."""
    if schema_of(stored) > 1:
        stored += max(schema_of(version) - schema_of(stored), 0) << _SCHEMA_SHIFT
    return max(version, stored)


def highest_with_same_end(version: int) -> int:
    shift = _SHORT_END_SHIFT if schema_of(version) == 1 else _END_SHIFT
    return version | ((1 << shift) - 1)
