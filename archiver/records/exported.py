"""A stored document as `query --format jsonl` writes it, and as `backfill` takes it back.

Its index and version follow from its body, but for the kind and the rank, which go with its id under one added key.
So no line can claim a version that the true record could never replace.
"""

import time
from typing import Any

import orjson

from archiver.classad.limits import MAX_DOCUMENT_CHARACTERS, MAX_NESTING
from archiver.classad.model import EXPORT_KEY, RawAd
from archiver.core.times import DAY, epoch_seconds, iso_time
from archiver.records.custom import TYPED_BUCKETS
from archiver.records.document import Document, DocumentKey, full_body
from archiver.records.fields import EARLIEST_DATE, SCHEMA_VERSION, FieldType
from archiver.records.kinds import HISTORY_KINDS
from archiver.records.precedence import INTACT_RANK_BONUS, rank_of
from archiver.records.schema1 import promoted_in

_MAX_ID_BYTES = 512  # the servers' limit
_MAX_AHEAD = 366 * DAY
_NUMBER = (int, float)
_JSON_TYPES = {"keyword": (str,), "long": (int,), "double": _NUMBER, "boolean": (bool,)}
_CUSTOM_TYPES = dict(zip(TYPED_BUCKETS, [(str,), _NUMBER, (bool,)], strict=True))
_NOTE_TYPES = {
    "at": int,
    "source": str,
    "withheld": int,
    "schema_version": int,
    "hook_replaced": dict,
    "as_written": dict,
}
_LISTS_OF_TEXT = ("unparsed", "trimmed")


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
    """Check the types, on which readers rely. The ranges of values are those of the release that wrote them."""
    schema = body.get("schema_version") if type(body) is dict else None
    if type(schema) is not int or not 1 <= schema <= SCHEMA_VERSION:
        raise DamagedDocumentError("its schema_version is missing, or that of a newer release")
    if not _is_shallow(body, MAX_NESTING + 4):
        raise DamagedDocumentError("it is nested too deeply")
    if not _is_note(body.get("archived", {})):
        raise DamagedDocumentError("its field archived has the wrong type")
    promoted = promoted_in(body)
    types = HISTORY_KINDS[kind].fields
    for name, value in body.items():
        if name in types and name not in promoted:
            fits = _fits(name, value, types[name])
        else:
            fits = name[:1].isalpha() and name.isidentifier() and type(value) in (str, int, float, bool)
        if not fits:
            raise DamagedDocumentError(f"its field {name[:100]} has the wrong type or name")


def _fits(name: str, value: Any, field_type: FieldType) -> bool:
    if name == "custom":
        return type(value) is dict and all(_is_custom_part(*part) for part in value.items())
    if name == "expressions":
        return type(value) is dict and _is_list_of(list(value.values()), str)
    if name in _LISTS_OF_TEXT or field_type.kind == "keywords":
        return _is_list_of(value, str)
    if field_type.kind == "counters":
        return type(value) is dict and _is_list_of(list(value.values()), int)
    if field_type.kind == "date":
        return type(value) is (str if name == "@timestamp" else int)
    if field_type.mapping.get("type", "object") == "object":
        return type(value) is dict
    return type(value) in _JSON_TYPES.get(field_type.kind, (str, bool))


def _is_note(note: Any) -> bool:
    return type(note) is dict and all(
        type(value) is _NOTE_TYPES[name] if name in _NOTE_TYPES else _is_list_of(value, str)
        for name, value in note.items()
    )


def _is_custom_part(part: str, content: Any) -> bool:
    if part == "pairs":
        return _is_list_of(content, str)
    if type(content) is not dict or part not in _CUSTOM_TYPES:
        return type(content) is dict and part == "unmapped"
    allowed = _CUSTOM_TYPES[part]
    return all(
        name.isidentifier() and (type(value) in allowed or _is_list_of(value, *allowed))
        for name, value in content.items()
    )


def _is_list_of(value: Any, *types: type) -> bool:
    return type(value) is list and all(type(item) in types for item in value)


def _is_shallow(value: Any, levels: int) -> bool:
    inner = [item for item in (value.values() if type(value) is dict else value) if type(item) in (dict, list)]
    return not inner or (levels > 0 and all(_is_shallow(item, levels - 1) for item in inner))
