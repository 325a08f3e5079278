"""Redacts a document as it stands, without deriving it again."""

from functools import lru_cache
from typing import Any

import orjson

from archiver.classad.secrets import HARMLESS_TYPES, is_secret_name, marked_names, redact_attribute, redact_line
from archiver.core.redaction import REDACTED
from archiver.core.redaction.values import redact_expression

_IDS = frozenset({"GlobalJobId", "TransferId"})
_is_secret_attribute = lru_cache(maxsize=8192)(is_secret_name)  # documents repeat their attributes' names


def without_secrets(body: dict[str, Any]) -> dict[str, Any]:
    """Return a document, or some of its fields, with all text redacted. Its expressions and `raw` still parse."""
    names = marked_names(body) - _IDS
    if any(any(map(_is_secret_attribute, part)) for part in body.get("custom", {}).values() if type(part) is dict):
        names.add("custom")
    return body | {name: _clean_field(name, body[name]) for name in names} if names else body


def _clean_field(name: str, value: Any) -> Any:
    match name, value:
        case "raw", str():
            whole = orjson.loads(value)
            return value if (cleaned := without_secrets(whole)) == whole else orjson.dumps(cleaned).decode()
        case "expressions", dict():
            return {key: redact_expression(text) for key, text in value.items()}
        case "unparsed", list():
            return list(map(redact_line, value))
        case "custom", dict():
            return {part: _clean_custom(part, content) for part, content in value.items()}
    return redact_attribute(name.lower(), value)


def _clean_custom(part: str, content: Any) -> Any:
    if part != "pairs":
        return {name: _clean_attribute(name, value) for name, value in content.items()}
    return [f"{name}={_clean_pair(name, text)}" for name, _, text in (pair.partition("=") for pair in content)]


def _clean_pair(name: str, text: str) -> str:
    is_number_or_flag = text.lstrip("-").replace(".", "", 1).isdecimal() or text in ("true", "false")
    return text if is_number_or_flag else str(_clean_attribute(name, text))


def _clean_attribute(name: str, value: Any) -> Any:
    is_harmless = type(value) in HARMLESS_TYPES or not _is_secret_attribute(name)
    return redact_attribute(name, value) if is_harmless else REDACTED
