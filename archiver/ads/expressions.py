"""Expressions, and their values where the ad alone determines them.

`classad2` evaluates one expression at a time, in a scope that holds only the values that it refers to. So no
attribute is evaluated twice, a cycle is seen before it is entered, and the work is known beforehand.
"""

import math
import re
from collections import Counter
from functools import lru_cache
from typing import Any

import classad2

from archiver.ads.limits import (
    LONGEST_REMEMBERED,
    MAX_EVALUATION_WORK,
    MAX_NESTING,
    MAX_REFERENCE_DEPTH,
    MAX_VALUE_CHARACTERS,
)
from archiver.ads.model import Ad

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
# For searching: STRING would start again at each quote of a string that is not closed, which is quadratic.
OPEN_STRING = f"{STRING}?"
_WORDS = re.compile(rf"{STRING}|\d[\w.]*|(\.\s*)?(?:([A-Za-z_]\w*)|'((?:[^'\\]|\\.)*+)')\s*([(.])?")
_KEYWORDS = frozenset({"true", "false", "undefined", "error", "is", "isnt"})
# Functions whose result depends on their arguments alone: not the clock, chance, the time zone or this machine.
_PURE = re.compile(
    r"is[a-z]+|ifthenelse|(identical)?member|size|sum|avg|min|max|(any|all)compare|strcat|toupper|tolower|substr"
    r"|stri?cmp|version\w+|int|real|string|bool|floor|ceil(ing)?|round|pow|log|quantize|interval|stringlist\w+"
    r"|split(username|slotname)?|join|regexps?|replace(all)?"
)
_MULTIPLYING = re.compile(r"join|regexps|replace(all)?|stringlists?i?(intersect|subsetmatch)")
_REGEX_CALL = re.compile(rf"(?i)\b(?:regexps?|replace(?:all)?)\s*\(\s*(?:({STRING})\s*,)?")
_NESTED_AD = re.compile(r"\[\s*[\w']+\s*=[^=?!]")
_MATCHED_AGAINST_SLOT = frozenset({"requirements", "rank", "requiregpus"})
_UNKNOWN = object()


class Expression:
    """An expression's text in old ClassAd syntax, as `condor_history -long` prints it."""

    __slots__ = ("degree", "references", "text", "tree")

    def __init__(self, text: str, tree: Any = None) -> None:
        self.text = text
        self.references: dict[str, int] = {}
        self.degree = 1  # the work grows as this power of the size of the inputs
        self.tree: Any = tree if tree is not None and self._study(repr(tree)) else None

    def _study(self, source: str) -> bool:
        """Note what the expression refers to, and say whether it may be evaluated."""
        references: Counter[str] = Counter()
        source = re.sub(rf"({STRING})|(?i:\b(?:my|self)\.)", lambda found: found[1] or "", source)
        if _NESTED_AD.search(re.sub(STRING, '""', source)):
            return False
        selected = False
        for dot, word, quoted, after in _WORDS.findall(source):
            name = (word or quoted).lower()
            is_member, selected = selected or bool(dot), after == "."
            if not name or is_member or name in _KEYWORDS:
                continue
            if after == "(":
                if not _PURE.fullmatch(name) or "_regexp" in name:
                    return False
                self.degree += bool(_MULTIPLYING.fullmatch(name))
            elif name in ("target", "other", "parent", "root", "toplevel", "my", "self", "currenttime"):
                return False
            else:
                references[name] += 1
        for pattern in _REGEX_CALL.findall(source):
            # A pattern that we cannot see, or that repeats a group, may backtrack without end.
            if not pattern or re.search(r"\)[*+{]|\(\?|\\g", pattern):
                return False
            self.degree += len(re.findall(r"[*+?{(]", pattern))
        self.references = dict(references)
        return self.degree <= 8


class _Evaluation:
    def __init__(self, ad: Ad) -> None:
        self.ad = ad
        self.results: dict[str, Any] = {}
        self.work_left = MAX_EVALUATION_WORK
        self.over_limit = False

    def value_of(self, name: str, depth: int = 0) -> Any:
        if name not in self.results:
            if depth > MAX_REFERENCE_DEPTH:
                self.over_limit = True
                return _UNKNOWN
            self.results[name] = _UNKNOWN  # what a cycle finds
            self.results[name] = self._evaluate(name, depth)
        return self.results[name]

    def _evaluate(self, name: str, depth: int) -> Any:
        ad = self.ad
        expression = ad.expressions[name]
        if expression.tree is None:
            return _UNKNOWN
        scope, size = {}, len(expression.text)
        for reference, uses in expression.references.items():
            value = self.value_of(reference, depth + 1) if reference in ad.expressions else ad.values.get(reference)
            if value is _UNKNOWN or (value is None and (name in _MATCHED_AGAINST_SLOT or reference in ad.withheld)):
                return _UNKNOWN
            if value is not None:
                scope[reference] = value
                size += uses * (8 if type(value) is int else len(str(value)))
        work = size**expression.degree
        if work > self.work_left:
            self.over_limit = True
            return _UNKNOWN
        self.work_left -= work
        if expression.text.lower() in scope:  # only another attribute's name
            return scope[expression.text.lower()]
        if size < LONGEST_REMEMBERED and all(type(value) is int for value in scope.values()):
            return _result_remembered(expression, *scope.items())
        return _result(expression, *scope.items())


def _result(expression: Expression, *scope: tuple[str, Any]) -> Any:
    try:
        return expression.tree.eval(classad2.ClassAd(dict(scope)))
    except (classad2.ClassAdException, ValueError, OverflowError, TypeError, SystemError, RuntimeError):
        return _UNKNOWN


# The schedd rounds the sizes that the usual expressions read, so their inputs recur.
_result_remembered = lru_cache(maxsize=256)(_result)


def _is_plain(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if kind is list:
        return depth < MAX_NESTING and all(_is_plain(item, depth + 1) for item in value)
    if kind is str:
        return len(value) <= MAX_VALUE_CHARACTERS
    return kind is int or kind is bool or (kind is float and math.isfinite(value))


def evaluate(ad: Ad) -> None:
    """Add to `ad.values` the value of each expression that has one."""
    evaluation = _Evaluation(ad)
    for name, expression in ad.expressions.items():
        if expression.tree is not None and _is_plain(value := evaluation.value_of(name)):
            ad.values[name] = value
    if evaluation.over_limit:
        ad.trimmed.append("some expressions were not evaluated: too much work")
