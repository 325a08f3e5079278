"""Parses the text of one attribute's value into a plain value or an `Expression`, and writes values as text."""

import json
import math
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import classad2
import orjson

from archiver.classad.expressions import STRING, Expression
from archiver.classad.limits import (
    MAX_CACHED_CHARACTERS,
    MAX_EXPRESSION_DEPTH,
    MAX_EXPRESSION_TOKENS,
    MAX_NAME_CHARACTERS,
    MAX_NESTING,
    MAX_VALUE_CHARACTERS,
)
from archiver.classad.secrets import HARMLESS_TYPES, is_secret_name
from archiver.core.redaction import REDACTED

_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?"
_NUMBER_LITERAL = re.compile(_NUMBER)
_REGULAR_NAME = re.compile(rf"[A-Za-z0-9_.]{{1,{MAX_NAME_CHARACTERS}}}")
# In the old syntax a backslash is an ordinary character, except before a quote that does not end the line.
_OLD_STRING = re.compile(r'"(?>[^"\\]++|\\"(?!$)|\\)*+"')
_OLD_BACKSLASH = re.compile(r'\\(?!"(?!$))')
_NEW_STRING = re.compile(STRING)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{0,2}|[4-7][0-7]?|.)", re.DOTALL)
_ESCAPED = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_QUOTED = re.compile(rf"{STRING}|'(?>[^'\\]|\\.)*+'")
# A quote that is not closed takes the rest: trying again at each later quote would be quadratic.
_TOKEN = re.compile(rf"""{_QUOTED.pattern}|["'](?s:.*)|{_NUMBER}(?!\w)|\w+|\S""")
BRACKET_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_NAME_CACHE_SIZE = 8192
_LONG_VALUE = 256
_LONG_VALUE_CACHE_SIZE = 2**20  # characters; a parsed value can take 50 times the memory of its text
_WORDS = {"true": True, "false": False, "undefined": None}
_FLAT_MEMBER = re.compile(rf' ([A-Za-z_]\w*) = ("[^"\\\x00-\x1f]*"|{_NUMBER}|true|false)(?:;| \]$)', re.ASCII)


class UnparsableError(ValueError):
    """Text that is not a ClassAd value, or is past the limits for one."""


class _NotLiteralError(Exception):
    pass


class _CacheBudget:
    """Empties the caches when many long values have been parsed, since `lru_cache` limits entries and not size."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, characters: int) -> None:
        self.spent += characters
        if self.spent > _LONG_VALUE_CACHE_SIZE:
            self.spent = 0
            for cache in (_parse_old_cached, _parse_cached, is_secret_member):
                cache.cache_clear()


_budget = _CacheBudget()


class _Names(dict[str, str]):
    """Maps an attribute's name to lower case, or to "" if HTCondor would not write such a name."""

    def __missing__(self, spelling: str) -> str:
        if not _REGULAR_NAME.fullmatch(spelling):
            return ""
        if len(self) >= _NAME_CACHE_SIZE:
            self.clear()
        name = self[spelling] = sys.intern(spelling.lower())
        return name


regular_name = _Names().__getitem__  # a name that is known costs no call into Python


def parse_old(text: str) -> Any:
    """Parse a value in the syntax of history files and `-long`. `undefined` gives None."""
    if text[:1] == '"' and _OLD_STRING.fullmatch(text):
        return text[1:-1].replace('\\"', '"')
    if text[:1] in "-0123456789" and _NUMBER_LITERAL.fullmatch(text):
        return _number(text)
    is_small = len(text) < MAX_CACHED_CHARACTERS
    if is_small and text[:2] == "[ " and (flat := _flat_ad(text)):
        return flat
    return (_parse_old_cached if is_small else _parse_old)(text)


def _parse_old(text: str) -> Any:
    return _parse(_OLD_BACKSLASH.sub(r"\\\\", text) if "\\" in text else text)


_parse_old_cached = lru_cache(maxsize=2048)(_parse_old)


def parse_new(text: str) -> Any:
    """Parse a value in the new syntax, where strings have C's escapes."""
    if text[:1] == '"' and _NEW_STRING.fullmatch(text):
        return unescape(text[1:-1])
    if _NUMBER_LITERAL.fullmatch(text):
        return _number(text)
    return (_parse_cached if len(text) < MAX_CACHED_CHARACTERS else _parse)(text)


def unescape(text: str) -> str:
    """Replace C's escapes. An octal escape is a byte of UTF-8."""

    def replace(match: re.Match[bytes]) -> bytes:
        escape = match[1]
        return bytes([int(escape, 8) if escape[0] in b"01234567" else _ESCAPED.get(escape[0], escape[0])])

    return _ESCAPE.sub(replace, text.encode()).decode(errors="replace") if "\\" in text else text


def nested_ad(members: Iterator[tuple[str, Any]]) -> dict[str, Any]:
    """Return the members as a dict, without undefined members and secrets."""
    return {
        name: value
        for name, value in members
        if value is not None and (type(value) in HARMLESS_TYPES or not is_secret_member(name))
    }


is_secret_member = lru_cache(maxsize=1024)(is_secret_name)


@lru_cache(maxsize=64)  # most flat ads differ from job to job, and would crowd the expressions' cache
def _flat_ad(text: str) -> dict[str, Any] | None:
    """Parse a nested ad of plain values, such as `ToE`, or return None."""
    parts = _FLAT_MEMBER.split(text[1:])
    if any(parts[::3]):
        return None
    try:
        return nested_ad(zip(parts[1::3], orjson.loads(f"[{','.join(parts[2::3])}]"), strict=True))
    except orjson.JSONDecodeError:
        return None


def _number(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return Expression('real("-INF")' if text[0] == "-" else 'real("INF")')


def _parse(text: str) -> Any:
    if _NUMBER_LITERAL.fullmatch(text):
        return _number(text)
    if len(text) > MAX_VALUE_CHARACTERS or "\0" in text:
        raise UnparsableError
    if len(text) > _LONG_VALUE:
        _budget.spend(len(text))
    tokens = _TOKEN.findall(text)
    if tokens and tokens[-1][0] in "\"'" and not _QUOTED.fullmatch(tokens[-1]):
        raise UnparsableError
    try:
        rest = tokens[::-1]
        value = _literal(rest, 0)
        if not rest:
            return value
    except (_NotLiteralError, IndexError):
        pass
    return _expression(text, tokens)


_parse_cached = lru_cache(maxsize=2048)(_parse)


def _literal(rest: list[str], depth: int) -> Any:
    """Take a constant, or a list or ad of constants, from the end of `rest`."""
    token = rest.pop()
    if token in ("{", "["):
        if depth >= MAX_NESTING:
            raise _NotLiteralError
        members = _members(rest, depth + 1, named=token == "[")
        return nested_ad(members) if token == "[" else [value for _, value in members]
    if token[0] == '"' and len(token) > 1:
        return unescape(token[1:-1])
    if token.lower() in _WORDS:
        return _WORDS[token.lower()]
    if _NUMBER_LITERAL.fullmatch(token) and math.isfinite(float(token)):
        return _number(token)
    raise _NotLiteralError


def _members(rest: list[str], depth: int, *, named: bool) -> Iterator[tuple[str, Any]]:
    separator, closer = (";", "]") if named else (",", "}")
    while rest[-1] != closer:
        name = rest.pop() if named else ""
        if named and not ((name.isidentifier() or name[0] == "'") and rest.pop() == "="):
            raise _NotLiteralError
        yield name.strip("'"), _literal(rest, depth)
        if rest[-1] != closer and rest.pop() != separator:
            raise _NotLiteralError
    rest.pop()


def _expression(text: str, tokens: list[str]) -> Any:
    # HTCondor's parser recurses, and would overflow the stack.
    depth = 0
    for token in tokens:
        depth += BRACKET_DEPTH.get(token, 0)
        if not 0 <= depth <= MAX_EXPRESSION_DEPTH or (depth == 0 and token == ";"):
            raise UnparsableError
    if len(tokens) > MAX_EXPRESSION_TOKENS:
        raise UnparsableError
    try:
        holder = classad2.ClassAd(f"[x = {text}\n]")
    except (classad2.ClassAdException, ValueError):
        raise UnparsableError from None
    if "[" in tokens and any(is_secret_name(name.strip("'")) for name, sign in pairwise(tokens) if sign == "="):
        return Expression(f'"{REDACTED}"')
    try:
        # Printed again by HTCondor, so that the text is the same from every input format.
        expression = Expression(holder.printOld().removeprefix("x = ").strip(), holder.lookup("x"))
    except UnicodeError:
        return Expression(text)
    return _number(expression.text) if _NUMBER_LITERAL.fullmatch(expression.text) else expression


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def quote_name(name: str) -> str:
    return name if name.isidentifier() else "'" + name.replace("\\", "\\\\").replace("'", "\\'") + "'"


def to_old_syntax(value: Any) -> str:
    """Write a plain value or an expression in the long form's syntax, on one line."""
    if isinstance(value, Expression):
        text = value.text
    elif isinstance(value, str):
        text = '"' + value.replace('"', '\\"') + '"'
    elif isinstance(value, list):
        text = "{ " + ",".join(map(to_old_syntax, value)) + " }"
    elif isinstance(value, dict):
        text = "[ " + "; ".join(f"{quote_name(name)} = {to_old_syntax(item)}" for name, item in value.items()) + " ]"
    else:
        text = "undefined" if value is None else json.dumps(value)
    return text.replace("\n", "\\n").replace("\r", "\\r")
