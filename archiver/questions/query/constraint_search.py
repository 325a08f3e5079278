"""Translates as much of a constraint into a search as the server can do exactly.

A ClassAd expression can be true, false, undefined or an error, so each part gets one search for where it may be true
and one for where it may be false. A comparison of a name with a constant is exact, except in its `unsure` documents,
which both searches find. Any other part may be true or false anywhere.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from archiver.classad.syntax import Token
from archiver.questions.query.constraint import is_bracketed, is_conditional, split
from archiver.records.custom import MAX_EXACT_INTEGER
from archiver.records.fields import KEYWORD_CHARACTERS, LATEST_DATE, FieldType
from archiver.store.query import EVERYTHING, NOTHING, Json, all_of, any_of, exists, term

# The servers limit the clauses in a search, and their depth.
_MAX_COMPARISONS, _MAX_DEPTH = 32, 8
_MIRRORED = {"==": "==", "!=": "!=", "=?=": "=?=", "=!=": "=!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"!=": "==", "=!=": "=?=", "<": ">=", "<=": ">"}
_KINDS = {str: ("keyword",), bool: ("boolean",), int: ("long", "double", "date"), float: ("long", "double", "date")}
_CONSTANTS = {"true": True, "false": False, "undefined": None}
_NO_CONSTANT = object()


class Searchable(NamedTuple):
    """The fields that hold a name's single value, except in the `unsure` documents."""

    types: dict[str, FieldType]
    unsure: Json


class _Part(NamedTuple):
    true: Json = EVERYTHING
    false: Json = EVERYTHING

    def negated(self) -> "_Part":
        return _Part(self.false, self.true)


class ConstraintSearch:
    """`query` finds every match. If `is_exact`, any other document that `query` finds is among the `unsure`."""

    def __init__(self, tokens: list[Token], searchable: Callable[[str], Searchable | None]) -> None:
        self._searchable = searchable
        self.unsure: list[Json] = []
        self.is_exact = True
        self.query = self._translate(tokens, 0).true

    def _translate(self, tokens: list[Token], depth: int) -> _Part:
        if depth < _MAX_DEPTH and not is_conditional(tokens):
            if len(operands := split(tokens, "||")) > 1:
                parts = [self._translate(operand, depth + 1) for operand in operands]
                return _both([part.negated() for part in parts]).negated()
            if len(operands := split(tokens, "&&")) > 1:
                return _both([self._translate(operand, depth + 1) for operand in operands])
            if is_bracketed(tokens):
                return self._translate(tokens[1:-1], depth)
            if tokens[0].kind == "!" and _is_one_operand(tokens[1:]):
                return self._translate(tokens[1:], depth).negated()
            if len(self.unsure) < _MAX_COMPARISONS and (part := self._test(tokens)):
                return part
        self.is_exact = False
        return _Part()

    def _test(self, tokens: list[Token]) -> _Part | None:
        if (constant := _constant(tokens)) is True or constant is False:
            return _Part(EVERYTHING, NOTHING) if constant else _Part(NOTHING, EVERYTHING)
        if name := _name(tokens):
            field = self._searchable(name)
            is_number = field and any(type_.kind in _KINDS[int] for type_ in field.types.values())
            return self._comparison(name, "!=", 0) if is_number else self._comparison(name, "==", True)
        if _is_call(tokens) and tokens[0].text.lower() == "isundefined" and (name := _name(tokens[2:-1])):
            return self._comparison(name, "=?=", None)
        for position, token in enumerate(tokens):
            if token.kind in _MIRRORED:
                left, right = tokens[:position], tokens[position + 1 :]
                if name := _name(left):
                    return self._comparison(name, token.kind, _constant(right))
                name = _name(right)
                return self._comparison(name, _MIRRORED[token.kind], _constant(left)) if name else None
        return None

    def _comparison(self, name: str, operator: str, value: Any) -> _Part | None:
        if operator in _OPPOSITE:
            part = self._comparison(name, _OPPOSITE[operator], value)
            return part and part.negated()
        is_number = type(value) in (int, float)
        is_comparable = is_number or operator == "=?=" or (operator == "==" and value is not None)
        if value is _NO_CONSTANT or not is_comparable or not (field := self._searchable(name)):
            return None
        kinds = _KINDS.get(type(value), ())
        alike = {path: type_.kind for path, type_ in field.types.items() if type_.kind in kinds}
        true = _any([_matching(path, kind, operator, value) for path, kind in alike.items()])
        if value is None:
            true, unsure = all_of(but=map(exists, field.types)), []
        elif operator != "=?=":  # with a value of another type, the comparison is a conversion or an error
            unsure = [exists(path) for path in field.types if path not in alike]
        else:  # 5 is not 5.0, which the server cannot tell apart
            unsure = [true] if type(value) is float or "double" in alike.values() else []
        defined = EVERYTHING if operator == "=?=" else _any([exists(path) for path in alike])
        self.unsure.append(doubt := _any([field.unsure, *unsure]))
        return _Part(any_of(true, doubt), any_of(all_of(defined, but=[true]), doubt))


def _any(clauses: list[Json]) -> Json:
    return any_of(*clauses) if clauses[1:] else clauses[0] if clauses else NOTHING


def _both(parts: list[_Part]) -> _Part:
    true, false = [part.true for part in parts if part.true != EVERYTHING], [part.false for part in parts]
    return _Part(all_of(*true) if true else EVERYTHING, EVERYTHING if EVERYTHING in false else any_of(*false))


def _matching(path: str, kind: str, operator: str, value: Any) -> Json:
    """Return the search for `==`, `=?=`, `>` or `>=`."""
    if kind == "keyword":  # both HTCondor and the server ignore the case of ASCII letters only
        return term(path, {"value": value, "case_insensitive": operator == "=="})
    if kind == "boolean":
        return term(path, value)
    if kind == "double":
        lowest, highest = (value, value) if value else (-0.0, 0.0)  # to the server, these two zeros differ
        bounds = {">": {"gt": highest}, ">=": {"gte": lowest}}.get(operator, {"gte": lowest, "lte": highest})
        return {"range": {path: bounds}}
    first, after = math.ceil(value), math.floor(value) + 1
    bounds = {">": {"gte": after}, ">=": {"gte": first}}.get(operator, {"gte": first, "lt": after})
    if kind == "date":
        dates = {name: min(max(bound, 0), LATEST_DATE) for name, bound in bounds.items()}
        return {"range": {path: {**dates, "format": "epoch_second"}}}
    return {"range": {path: bounds}}


def _is_call(tokens: list[Token]) -> bool:
    return tokens[0].kind == "name" and is_bracketed(tokens[1:])


def _is_one_operand(tokens: list[Token]) -> bool:
    return is_bracketed(tokens) or _is_call(tokens) or bool(_name(tokens))


def _name(tokens: list[Token]) -> str | None:
    """Return the attribute in `NAME` or `MY.NAME`, in lower case."""
    kinds = [token.kind for token in tokens]
    is_name = kinds == ["name"] or (kinds == ["name", ".", "name"] and tokens[0].text.lower() == "my")
    return tokens[-1].text.lower() if is_name else None


def _constant(tokens: list[Token]) -> Any:
    """Return the value of a constant that the server can compare exactly. `undefined` is None."""
    kinds, text = [token.kind for token in tokens], tokens[-1].text
    if kinds in (["number"], ["-", "number"]) and float(text) < MAX_EXACT_INTEGER:
        return (int(text) if text.isdecimal() else float(text)) * (-1 if kinds[1:] else 1)
    # Matching without case takes the server a step for each byte, and the steps are limited.
    if kinds == ["string"] and len(text.encode()) < KEYWORD_CHARACTERS // 8:
        return text
    return _CONSTANTS.get(text, _NO_CONSTANT) if kinds == ["constant"] else _NO_CONSTANT
