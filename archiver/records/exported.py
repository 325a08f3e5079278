"""A stored document as `query --format jsonl` writes it, and as `backfill` takes it back.

One added key holds the kind, the id and the rank. The index and the rest of the version follow from the body.
So no line can claim a version that the true record could never replace.
"""

import time
from typing import Annotated, Any

import orjson
from pydantic import Field

from archiver.classad.limits import MAX_DOCUMENT_CHARACTERS, MAX_NESTING
from archiver.classad.model import EXPORT_KEY, RawAd
from archiver.core.times import DAY, epoch_seconds, iso_time
from archiver.records.document import Document, DocumentKey, full_body
from archiver.records.fields import EARLIEST_DATE, SCHEMA_VERSION, FieldType
from archiver.records.jobs.rebuild import promoted_in
from archiver.records.kinds import HISTORY_KINDS
from archiver.records.precedence import INTACT_RANK_BONUS, rank_of
from archiver.records.validation import fits

_MAX_ID_BYTES = 512  # the servers' limit
_MAX_AHEAD = 366 * DAY
# Readers rely on the types of values. Ranges are not checked, since another release may have allowed other ranges.
_Name = Annotated[str, Field(pattern=r"^[^\W\d]\w*$")]
_BY_FIELD = {"@timestamp": str, "expressions": dict[str, str], "unparsed": list[str], "trimmed": list[str]}
_BY_FIELD_TYPE = {"keyword": str, "keywords": list[str], "long": int, "date": int, "double": float, "boolean": bool}
_BY_FIELD_TYPE["counters"] = dict[str, int]
_NOTES = {"at": int, "source": str, "withheld": int, "schema_version": int, "hook_replaced": dict, "as_written": dict}
_CUSTOM_PARTS = {
    "str": dict[_Name, str | list[str]],
    "num": dict[_Name, float | list[float]],
    "bool": dict[_Name, bool | list[bool]],
    "unmapped": dict,
    "pairs": list[str],
}


class DamagedDocumentError(ValueError):
    """Says why a line is no document that an archive could have held."""


def exported(kind: str, document_id: str, version: int, body: dict[str, Any]) -> dict[str, Any]:
    return {EXPORT_KEY: {"kind": kind, "id": document_id, "rank": rank_of(version)}, **body}


def read_exported(raw: RawAd, origin: str) -> Document:
    """Return the line's document, or raise `DamagedDocumentError`."""
    if raw.shrunk:
        raise DamagedDocumentError(f"it has more than {MAX_DOCUMENT_CHARACTERS:,} characters")
    try:
        body = orjson.loads(raw.text)
    except orjson.JSONDecodeError:
        raise DamagedDocumentError("it is cut off, or not JSON") from None
    note = body.pop(EXPORT_KEY, None) if type(body) is dict else None
    match note:
        case {"kind": str(kind), "id": str(key), "rank": int(rank)} if (
            kind in HISTORY_KINDS and 0 <= rank < 2 * INTACT_RANK_BONUS
        ):
            _check_fields(kind, body)
        case _:
            raise DamagedDocumentError(f"its key {EXPORT_KEY} is missing or was changed")
    if "raw" in body:
        try:
            _check_fields(kind, full_body(body))
        except (orjson.JSONDecodeError, TypeError):
            raise DamagedDocumentError("its field raw is not JSON") from None
    own_id = body.get(HISTORY_KINDS[kind].id_field)
    is_own = own_id and (key.rpartition("#")[0] if HISTORY_KINDS[kind].numbered_by else key) == own_id
    if not is_own or len(key.encode()) > _MAX_ID_BYTES:
        raise DamagedDocumentError("its id is not that of its record")
    return Document(DocumentKey(kind, key, _time_of(body)), body, rank, origin)


def _time_of(body: dict[str, Any]) -> int:
    if "@timestamp" not in body:
        return 0
    try:
        seconds = epoch_seconds(stamp := body["@timestamp"])
    except (ValueError, TypeError, OverflowError):
        seconds = 0
    if not EARLIEST_DATE <= seconds <= time.time() + _MAX_AHEAD or iso_time(seconds) != stamp:
        raise DamagedDocumentError("its @timestamp is no time at which a job can have ended")
    return seconds


def _check_fields(kind: str, body: Any) -> None:
    schema = body.get("schema_version") if type(body) is dict else None
    if type(schema) is not int or not 1 <= schema <= SCHEMA_VERSION:
        raise DamagedDocumentError("its schema_version is missing, or that of a newer release")
    if not _is_shallow(body, MAX_NESTING + 4):
        raise DamagedDocumentError("it is nested too deeply")
    notes = body.get("archived", {})
    if type(notes) is not dict or not all(fits(_NOTES.get(name, list[str]), note) for name, note in notes.items()):
        raise DamagedDocumentError("its field archived has the wrong type")
    promoted = promoted_in(body)
    types = HISTORY_KINDS[kind].fields
    for name, value in body.items():
        if name in types and name not in promoted:
            is_sound = _fits_field(name, value, types[name])
        else:
            is_sound = name[:1].isalpha() and name.isidentifier() and type(value) in (str, int, float, bool)
        if not is_sound:
            raise DamagedDocumentError(f"its field {name[:100]} has the wrong type or name")


def _fits_field(name: str, value: Any, field_type: FieldType) -> bool:
    if name == "custom" and type(value) is dict:
        return all(part in _CUSTOM_PARTS and fits(_CUSTOM_PARTS[part], content) for part, content in value.items())
    is_object = field_type.mapping.get("type", "object") == "object"
    return fits(_BY_FIELD.get(name) or _BY_FIELD_TYPE.get(field_type.kind, dict if is_object else str | bool), value)


def _is_shallow(value: Any, levels: int) -> bool:
    inner = [item for item in (value.values() if type(value) is dict else value) if type(item) in (dict, list)]
    return not inner or (levels > 0 and all(_is_shallow(item, levels - 1) for item in inner))
