"""Redacts lists, nested ads and expressions, in which a secret's name and its value may be separate strings."""

import re
from collections.abc import Callable
from typing import Any

from archiver.core.redaction import REDACTED, redact

_STAND_IN = "stand-in"  # a value that is redacted only after the name of a secret
_LOOK_BACK = 200
# In the old syntax a backslash is an ordinary character, except before a quote that does not end the text.
_STRING_OR_NAME = re.compile(r""""((?>(?:[^"\\]++|\\"(?!$)|\\)*))"?|'(?>(?:[^'\\]++|\\.)*)'?""")
_COMPARISON = re.compile(r"(?<!\w)(\w++) (?:==|=\?=|is) $")


def redact_value(value: Any) -> Any:
    """Return a plain value with its text redacted at any depth. A list may hold command-line arguments."""
    if type(value) is str:
        return redact(value)
    if type(value) is dict:
        return {name: redact_value(item) for name, item in value.items()}
    if type(value) is not list:
        return value
    cleaned: list[Any] = []
    for item in value:
        is_named = type(item) is str and cleaned and type(cleaned[-1]) is str and _follows_option(cleaned[-1], item)
        cleaned.append(REDACTED if is_named else redact_value(item))
    return cleaned


def _follows_option(option: str, value: str) -> bool:
    if not option.startswith("-") or (before := f"{option[:_LOOK_BACK]} ") != redact(before):
        return False
    joined = before + value[:_LOOK_BACK]
    return redact(joined) != before + redact(value[:_LOOK_BACK])


def redact_expression(text: str, rewrite: Callable[[str], str] = redact) -> str:
    """Return an expression in the old syntax with `rewrite` applied to each string in it. The result still parses."""
    pieces, position, previous = [], 0, ""
    for match in _STRING_OR_NAME.finditer(text):
        if match[1] is None:
            continue
        between, string = text[position : match.start()], match[1].replace('\\"', '"')
        if compared := _COMPARISON.search(between[-_LOOK_BACK:]):
            before = f"{compared[1]}="
        else:
            before = previous[-_LOOK_BACK:] if between.strip() == "," else ""  # as in strcat("--token=", "abc")
        is_named = string[:1].strip() and before and not redact(before + _STAND_IN).endswith(_STAND_IN)
        previous = REDACTED if is_named else rewrite(string)
        pieces += [between, match[0] if previous == string else '"' + previous.rstrip("\\").replace('"', '\\"') + '"']
        position = match.end()
    cleaned = "".join([*pieces, text[position:]])
    # The old syntax does not show whether a string ends in a backslash, so a secret may seem to be outside its string.
    outside = _STRING_OR_NAME.sub(" ", cleaned) if '\\"' in cleaned else ""
    return cleaned if redact(outside) == outside else f'"{REDACTED}"'
