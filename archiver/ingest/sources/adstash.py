"""Rebuilds the documents of HTCondor's `condor_adstash` as ads, which are then converted like any other ad.

Adstash writes an unknown attribute as text, under a lower-case name. The type of such a value is restored
where a field of this archive gives the type. Otherwise `"4"` may have been text all along, and stays so.
"""

import ast
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from archiver.classad.expressions import Expression
from archiver.classad.model import AdKind, Format, RawAd
from archiver.classad.values import quote, to_old_syntax
from archiver.ingest.sources.batch import Batch, in_batches
from archiver.records.fields import field_types
from archiver.records.jobs.attributes import JobAttributes

_ADSTASH_FIELDS = frozenset({"RecordTime", "ScheddName", "StartdSlot", "StartdName", "Status", "Universe", "metadata"})
_CUT_LENGTH, _CUT_MARK = 256, "..."
# How `undefined` and `error` come out, depending on the version of Python that adstash ran on.
_NO_VALUE = re.compile(r"[12]|(?:\w+\.)*(?:undefined|error)", re.IGNORECASE)
_INTEGER = re.compile(r"-?[0-9]{1,19}")


def adstash_batches(hits: Iterable[dict[str, Any]], promote: Mapping[str, str] | None = None) -> Iterator[Batch]:
    """Rebuild search hits as ads. `promote` is the setting of that name, which tells the types of more attributes."""
    kinds = {name.lower(): mapped.kind for name, mapped in field_types(JobAttributes).items()}
    kinds |= {name.lower(): kind for name, kind in (promote or {}).items()}
    documents = ((f"{hit.get('_index')}/{hit.get('_id')}", hit.get("_source") or {}) for hit in hits)
    return in_batches(
        RawAd(_ad_text(document, kinds), origin, 0, Format.LONG, _role(document), imported=True)
        for origin, document in documents
    )


def _role(document: Mapping[str, Any]) -> AdKind:
    metadata = document.get("metadata")
    notes = metadata if isinstance(metadata, dict) else {}
    source = f"{notes.get('condor_adstash_source')} {notes.get('condor_history_source')}"
    if "transfer" in source:
        return AdKind.OTHER
    if "epoch" in source or "startd" in source or "EpochwriteDate" in document or "EpochWriteDate" in document:
        return AdKind.ATTEMPT if "GlobalJobId" in document else AdKind.OTHER
    return AdKind.HISTORY


def _ad_text(document: Mapping[str, Any], kinds: Mapping[str, str]) -> str:
    lines = []
    for name, value in document.items():
        if name in _ADSTASH_FIELDS or name.startswith("***"):  # adstash takes a history file's banner for an attribute
            continue
        if type(value) is str:
            # A user's own `foo_expr` is in lower case, so these two endings are always adstash's.
            if name.endswith("_EXPR"):
                name, value = name.removesuffix("_EXPR"), _expression(value)
            elif name.endswith("_STRING"):
                name = name.removesuffix("_STRING")
            elif kind := kinds.get(name.lower()):
                value = _typed(value, kind)
            elif name.lower().startswith("chirpcmssw"):  # counters, from which fields are derived
                value = _number(value)
        if value is not None:
            spelled = name if name.isidentifier() else "'" + re.sub(r"['\r\n]", "_", name) + "'"
            lines.append(f"{spelled} = {to_old_syntax(value)}")
    return "\n".join(lines)


def _is_truncated(text: str) -> bool:
    return len(text) == _CUT_LENGTH and text.endswith(_CUT_MARK)


def _expression(text: str) -> Expression | None:
    if _NO_VALUE.fullmatch(text):
        return None
    # A truncated expression does not parse, so it is kept as text inside a call that has no value.
    text = f"truncated({quote(text)})" if _is_truncated(text) else re.sub(r"\s*\n\s*", " ", text).strip()
    return Expression(text.replace("\\\\", "\\"))


def _typed(text: str, kind: str) -> Any:
    """Undo Python's `str`. Text that does not fit the kind is left for the conversion to set aside."""
    if kind in ("long", "double", "date"):
        return _number(text)
    if kind == "boolean":
        return {"True": True, "False": False, "1": True, "0": False}.get(text, text)
    if kind == "keywords":
        return _names(text)
    if kind == "stored" and text.lstrip().startswith("[") and text.endswith("]") and "\n" in text:
        return _expression(text)  # a nested ad
    return text


def _number(text: str) -> Any:
    try:
        number = int(text) if _INTEGER.fullmatch(text) else float(text)
    except ValueError:
        return text
    return number if math.isfinite(number) else text


def _names(text: str) -> Any:
    if _is_truncated(text):  # the last name is cut short
        return re.findall(r"[^\s,'\[\]]+", text)[:-1]
    try:
        names = ast.literal_eval(text) if text.startswith("[") and len(text) <= _CUT_LENGTH else None
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return text
    return names if type(names) is list and all(type(name) is str for name in names) else text
