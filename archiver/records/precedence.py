"""The external version of a document, which decides between two records of one job.

Schema 1 has the record's end and, in the lowest 16 bits, its rank. Later schemas have, from the highest bits down: the
schema, the end, the time of CRAB's last update, and the rank. So the server lets them replace any document of an older
schema, and the writer first checks by `precedence` that they should.
"""

from typing import Any

# A schedd sends a record that follows a torn one with the attributes of both. This is added to the rank of a record
# that cannot be such a mixture, so that it wins although it has fewer.
INTACT_RANK_BONUS = 2**14

_SCHEMA_SHIFT, _END_SHIFT, _UPDATE_SHIFT, _SCHEMA_1_END_SHIFT = 59, 27, 12, 16
_ATTRIBUTE_BITS = 11
_MAX_ATTRIBUTES = 2**_ATTRIBUTE_BITS - 1
_EXACT_SECONDS, _COARSE_STEP = 2**13, 128  # updates are told apart for 12 days on either side of the end


def make_version(schema: int, end: int, updated: Any, rank: int) -> int:
    if schema == 1:
        return end << _SCHEMA_1_END_SHIFT | min(rank, 2**_SCHEMA_1_END_SHIFT - 1)
    is_intact, attributes = divmod(rank, INTACT_RANK_BONUS)
    update = _update_order(int(updated) - end if type(updated) in (int, float) else 0)
    low_bits = update << _UPDATE_SHIFT | is_intact << _ATTRIBUTE_BITS | min(attributes, _MAX_ATTRIBUTES)
    return (schema - 1) << _SCHEMA_SHIFT | end << _END_SHIFT | low_bits


def _update_order(seconds_after_end: int) -> int:
    steps = abs(seconds_after_end)
    if steps > _EXACT_SECONDS:
        steps = _EXACT_SECONDS + min((steps - _EXACT_SECONDS) // _COARSE_STEP, _EXACT_SECONDS - 1)
    return 2 * _EXACT_SECONDS + (steps if seconds_after_end > 0 else -steps)


def rank_of(version: int) -> int:
    """Return the rank with which the same document gets this version again."""
    if schema_of(version) == 1:
        return version % (1 << _SCHEMA_1_END_SHIFT)
    is_intact, attributes = divmod(version % (1 << _UPDATE_SHIFT), 1 << _ATTRIBUTE_BITS)
    return is_intact * INTACT_RANK_BONUS + attributes


def schema_of(version: int) -> int:
    return (version >> _SCHEMA_SHIFT) + 1


def time_of_version(version: int) -> int:
    return version >> _SCHEMA_1_END_SHIFT if schema_of(version) == 1 else (version >> _END_SHIFT) % 2**32


def precedence(version: int) -> tuple[int, int, int]:
    """Return a sort key under which a later end, a later update and an intact record all count before the schema."""
    update_and_intact = -1 if schema_of(version) == 1 else version % (1 << _END_SHIFT) >> _ATTRIBUTE_BITS
    return time_of_version(version), update_and_intact, version


def version_to_replace(stored: int, version: int) -> int:
    """Return the version of a document that was derived again from the `stored` one, whose standing it keeps."""
    if schema_of(stored) > 1:
        stored += max(schema_of(version) - schema_of(stored), 0) << _SCHEMA_SHIFT
    return max(version, stored)


def highest_with_same_end(version: int) -> int:
    shift = _SCHEMA_1_END_SHIFT if schema_of(version) == 1 else _END_SHIFT
    return version | ((1 << shift) - 1)
