"""Redacts a document as it stands, without deriving it again."""

from typing import Any

import orjson

from archiver.ads.secrets import marked_names, redact_attribute, redact_line
from archiver.redaction import redact
from archiver.redaction.values import redact_expression

_IDS = frozenset({"GlobalJobId", "TransferId"})


def without_secrets(body: dict[str, Any]) -> dict[str, Any]:
    """Return a document, or some of its fields, with all text redacted. Its expressions and `raw` still parse."""
    names = marked_names(body) - _IDS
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
        return {name: redact_attribute(name, value) for name, value in content.items()}
    return [f"{name}={redact(text)}" for name, _, text in (pair.partition("=") for pair in content)]
