"""Expressions, and their values where the ad alone determines them.

`classad2` evaluates one expression at a time, in a scope that holds only the values that it refers to. So no
attribute is evaluated twice, a cycle is seen before it is entered, and the work is known beforehand.
"""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import classad2

from archiver.classad.limits import (
    MAX_CACHED_CHARACTERS,
    MAX_EVALUATION_WORK,
    MAX_NESTING,
    MAX_REFERENCE_DEPTH,
    MAX_VALUE_CHARACTERS,
)
from archiver.classad.model import Ad
from archiver.core.redaction import may_hold_secret
from archiver.core.redaction.values import redact_value

STRING = r'"(?>[^"\\\n]++|\\.)*+"'
# For searching: STRING would start again at each quote of a string that is not closed, which is quadratic.
OPEN_STRING = f"{STRING}?"
_WORDS = re.compile(rf"{STRING}|\d[\w.]*|(\.\s*)?(?:([A-Za-z_]\w*)|'((?>[^'\\]|\\.)*+)')\s*([(.])?")
_KEYWORDS = frozenset({"true", "false", "undefined", "error", "is", "isnt"})
# Functions whose result depends on their arguments alone: not the clock, chance, the time zone or this machine.
_DETERMINISTIC_FUNCTIONS = re.compile(
    r"is[a-z]+|ifthenelse|(identical)?member|size|sum|avg|min|max|(any|all)compare|strcat|toupper|tolower|substr"
    r"|stri?cmp|version\w+|int|real|string|bool|floor|ceil(ing)?|round|pow|log|quantize|interval|stringlist\w+"
    r"|split(username|slotname)?|join|regexps?|replace(all)?"
)
_QUADRATIC_FUNCTIONS = re.compile(r"join|regexps|replace(all)?|stringlists?i?(intersect|subsetmatch)")
# `classad2` has these functions only after `htcondor2` is imported. Until then, a call evaluates to `error`.
_TOOL_FUNCTIONS = re.compile(r"(?i)\b(?:stringlist\w+|split\w*)\s*\(")
_REGEX_CALL = re.compile(rf"(?i)\b(?:regexps?|replace(?:all)?)\s*\(\s*(?:({STRING})\s*,)?")
_OWN_SCOPE = re.compile(r"(?i:\b(?:my|self)\.)")
_NESTED_AD = re.compile(r"\[\s*[\w']+\s*=[^=?!]")
_MATCHED_AGAINST_SLOT = frozenset({"requirements", "rank", "requiregpus"})
_MY = {"my": classad2.ExprTree("self")}  # `classad2` does not know the scope `MY`
_CACHED_TYPES = frozenset({int, bool, str})  # as keys, 0.0 and -0.0 would be the same
_MAX_DEGREE = 8
_UNKNOWN = object()
CLASSAD_ERRORS = (classad2.ClassAdException, ValueError, OverflowError, TypeError, SystemError, RuntimeError)


class Expression:
    """An expression's text in old ClassAd syntax, as `condor_history -long` prints it."""

    __slots__ = ("calls_tool_function", "cost_exponent", "may_hold_secret", "references", "text", "tree")

    def __init__(self, text: str, tree: Any = None) -> None:
        self.text = text
        self.calls_tool_function = bool(_TOOL_FUNCTIONS.search(text))
        self.may_hold_secret = '"' in text and may_hold_secret(text)
        self.references: dict[str, int] = {}
        self.cost_exponent = 1  # the work grows as this power of the size of the inputs
        self.tree: Any = tree if tree is not None and self._analyse(repr(tree)) else None

    def _analyse(self, source: str) -> bool:
        """Record the expression's references and cost, and return whether it is safe to evaluate."""
        references: Counter[str] = Counter()
        if _OWN_SCOPE.search(source):
            source = re.sub(rf"({STRING})|{_OWN_SCOPE.pattern}", lambda match: match[1] or "", source)
        if "[" in source and _NESTED_AD.search(re.sub(STRING, '""', source)):
            return False
        selected = False
        for dot, word, quoted, after in (match.groups("") for match in _WORDS.finditer(source)):
            name = (word or quoted).lower()
            is_member, selected = selected or bool(dot), after == "."
            if not name or is_member or name in _KEYWORDS:
                continue
            if after == "(":
                if not _DETERMINISTIC_FUNCTIONS.fullmatch(name) or "_regexp" in name:
                    return False
                if _QUADRATIC_FUNCTIONS.fullmatch(name):
                    self.cost_exponent += 1
            elif name in ("target", "other", "parent", "root", "toplevel", "my", "self", "currenttime"):
                return False
            else:
                references[name] += 1
        for pattern in _REGEX_CALL.findall(source):
            # A pattern that we cannot see, or that repeats a group, may backtrack without end.
            if not pattern or re.search(r"\)[*+{]|\(\?|\\g", pattern):
                return False
            self.cost_exponent += len(re.findall(r"[*+?{(]", pattern))
        self.references = dict(references)
        return self.cost_exponent <= _MAX_DEGREE


class _Evaluation:
    def __init__(self, ad: Ad, needing_slot: frozenset[str] = _MATCHED_AGAINST_SLOT) -> None:
        self.ad, self.needing_slot = ad, needing_slot
        self.results: dict[str, Any] = {}
        self.work_left = MAX_EVALUATION_WORK
        self.over_limit = False

    def value_of(self, name: str, depth: int = 0) -> Any:
        if name not in self.results:
            if depth > MAX_REFERENCE_DEPTH:
                self.over_limit = True
                return _UNKNOWN
            self.results[name] = _UNKNOWN  # a circular reference reads this value
            self.results[name] = self._evaluate(name, depth)
        return self.results[name]

    def _evaluate(self, name: str, depth: int) -> Any:
        ad = self.ad
        expression = ad.expressions[name]
        if expression.tree is None or (expression.calls_tool_function and "htcondor2" not in sys.modules):
            return _UNKNOWN
        scope, size = {}, len(expression.text)
        for reference, uses in expression.references.items():
            value = self.value_of(reference, depth + 1) if reference in ad.expressions else ad.values.get(reference)
            if value is _UNKNOWN or (value is None and (name in self.needing_slot or reference in ad.withheld)):
                return _UNKNOWN
            if value is not None:
                scope[reference] = value
                size += uses * (8 if type(value) is int else len(str(value)))
        work = size**expression.cost_exponent
        if work > self.work_left:
            self.over_limit = True
            return _UNKNOWN
        self.work_left -= work
        if expression.text.lower() in scope:  # the expression is just another attribute's name
            return scope[expression.text.lower()]
        is_cached = work < MAX_CACHED_CHARACTERS and _CACHED_TYPES.issuperset(map(type, scope.values()))
        return (_result_cached if is_cached else _result)(expression, tuple(scope), *scope.values())


def _result(expression: Expression, names: tuple[str, ...], *values: Any) -> Any:
    scope = dict(zip(names, values, strict=True)) | (_MY if "my." in expression.text.lower() else {})
    try:
        # A function is looked up when it is parsed, which may have been before `htcondor2` was imported.
        tree = classad2.ExprTree(repr(expression.tree)) if expression.calls_tool_function else expression.tree
        return _value(tree, classad2.ClassAd(scope))
    except CLASSAD_ERRORS:
        return _UNKNOWN


def _value(item: Any, scope: Any) -> Any:
    """Evaluate an expression, and the items of a list too, which `classad2` leaves unevaluated."""
    value = item.eval(scope) if isinstance(item, classad2.ExprTree) else item
    return [_value(member, scope) for member in value] if type(value) is list else value


# The schedd rounds the sizes that the usual expressions read, so their inputs recur.
_result_cached = lru_cache(maxsize=4096, typed=True)(_result)


def _is_plain(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if kind is list:
        return depth < MAX_NESTING and all(_is_plain(item, depth + 1) for item in value)
    if kind is str:
        return len(value) <= MAX_VALUE_CHARACTERS
    return kind is int or kind is bool or (kind is float and math.isfinite(value))


def evaluate(ad: Ad) -> None:
    """Add the expressions' values to `ad.values`. The values are redacted, since `strcat` can assemble a secret."""
    evaluation = _Evaluation(ad)
    for name, expression in ad.expressions.items():
        if expression.tree is not None and _is_plain(value := evaluation.value_of(name)):
            ad.values[name] = redact_value(value) if type(value) in (str, list) else value
    if evaluation.over_limit:
        ad.trimmed.append("some expressions were not evaluated: too much work")


def values_without_slot(ad: Ad, names: Iterable[str]) -> dict[str, Any]:
    """Evaluate the named expressions as HTCondor's tools do, with a slot's attributes undefined.

    A result may be `classad2.Value.Undefined` or `Error`. An expression that cannot be evaluated safely is left out.
    """
    evaluation = _Evaluation(ad, frozenset())
    return {name: value for name in names if (value := evaluation.value_of(name)) is not _UNKNOWN}
