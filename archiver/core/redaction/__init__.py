"""Finds secrets in any text by their content, and replaces them. The time taken is linear in the text's length.

The patterns use `(?>(?:...)*)` because Python before 3.11.5, as in Debian 12, matches `(?:...)*+` wrongly.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from archiver.core.redaction import named, shapes
from archiver.core.redaction.named import REDACTED, Span

__all__ = ["REDACTED", "marked_among", "may_hold_secret", "redact"]

# Each finder with its marks: lower-case strings, one of which is in any text where the finder can match. Searching
# for the marks is far faster than running the finder.
_FINDERS: tuple[tuple[tuple[str, ...], Callable[[str], Iterator[Span]]], ...] = (
    (shapes.TOKEN_MARKS, shapes.tokens),
    (shapes.LOGIN_MARKS, shapes.url_logins),
    (named.NAME_MARKS, named.named_values),
    (named.OPTION_MARKS, named.short_options),
)
_MARKS = tuple(mark for marks, _ in _FINDERS for mark in marks)
_MAX_ROUNDS = 5
_MAX_CACHED_CHARACTERS = 1024


def may_hold_secret(text: str) -> bool:
    """Return False if `redact` would change no part of the text."""
    return bool(marked_among([text]))


def marked_among(texts: list[str]) -> set[int]:
    """Return the positions of the texts that may hold a secret. One call is faster than a call for each text."""
    lowered = list(map(str.lower, texts))
    joined = "\n".join(lowered)
    return {number for mark in _MARKS if mark in joined for number, text in enumerate(lowered) if mark in text}


def redact(text: str) -> str:
    """Return the text with `[redacted]` in place of each secret. Redacting the result changes nothing."""
    return _redact(text) if len(text) > _MAX_CACHED_CHARACTERS else _redact_cached(text)


def _redact(text: str) -> str:
    for _ in range(_MAX_ROUNDS):  # removing a quote can change how the rest is read
        cleaned, lowered = text, text.lower()
        for marks, find in _FINDERS:
            if any(map(lowered.__contains__, marks)):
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
