"""Finds secrets in any text by their content, and replaces them. The time taken is linear in the text's length."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain

from pydantic_core import SchemaValidator, core_schema

from archiver.core.redaction import named, shapes
from archiver.core.redaction.named import REDACTED, Span

__all__ = ["REDACTED", "has_mark", "may_hold_secret", "redact"]


def _search_for(*marks: str) -> Callable[[str], bool]:
    """Return a search of ASCII text. Unlike `re`, the regex engine of pydantic finds any mark in one pass."""
    pattern = "|".join(map(re.escape, marks))
    return SchemaValidator(core_schema.str_schema(pattern=f"(?i){pattern}")).isinstance_python


# Each finder with its marks, one of which is in any text where the finder can match. Searching for the marks is far
# faster than running the finder.
_MARKS: dict[Callable[[str], Iterator[Span]], tuple[str, ...]] = {
    shapes.tokens: shapes.TOKEN_MARKS,
    shapes.url_logins: shapes.LOGIN_MARKS,
    named.named_values: named.NAME_MARKS,
    named.short_options: named.OPTION_MARKS,
}
_FINDERS = [(_search_for(*marks), find) for find, marks in _MARKS.items()]
has_mark = _search_for(*chain(*_MARKS.values()))
_MAX_ROUNDS = 5
_MAX_CACHED_CHARACTERS = 1024


def may_hold_secret(text: str) -> bool:
    """Return False if `redact` would change no part of the text."""
    return not text.isascii() or has_mark(text)


def redact(text: str) -> str:
    """Return the text with `[redacted]` in place of each secret. Redacting the result changes nothing."""
    return _redact(text) if len(text) > _MAX_CACHED_CHARACTERS else _redact_cached(text)


def _redact(text: str) -> str:
    for _ in range(_MAX_ROUNDS):  # removing a quote can change how the rest is read
        cleaned = text
        for has_its_mark, find in _FINDERS:
            if not text.isascii() or has_its_mark(text):
                cleaned = _replace(cleaned, find(cleaned))
        if cleaned == text:
            return text
        text = cleaned
    return REDACTED


_redact_cached = lru_cache(maxsize=4096)(_redact)


def _replace(text: str, spans: Iterable[Span]) -> str:
    """Replace the spans, which are in order. Balanced quotes stay balanced."""
    pieces, position, is_balanced = [], 0, text.count("'") % 2 == 0
    for start, end in spans:
        if not REDACTED.startswith(text[start:end]):  # skip an empty span, or all or part of `[redacted]`
            pieces += [text[position:start], REDACTED, "'" * (is_balanced and text.count("'", start, end) % 2)]
            position = end
    return "".join([*pieces, text[position:]])
