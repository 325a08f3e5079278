"""A ClassAd expression, and whether a stored record satisfies it as its ad would under `condor_history -constraint`."""

import re
import time
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import classad2

from archiver.classad.expressions import CLASSAD_ERRORS, STRING, Expression, values_without_slot
from archiver.classad.model import Ad
from archiver.classad.syntax import ExpressionError, Token, TooLongError, tokenise
from archiver.classad.values import BRACKET_DEPTH, UnparsableError, parse_old
from archiver.condor.bindings import bindings
from archiver.core.errors import UsageError
from archiver.records.jobs.rebuild import attributes_of
from archiver.store.query import Json

_OWN_AD = frozenset({"my", "self", "root", "toplevel"})
_NOT_ATTRIBUTES = _OWN_AD | {"target", "other", "parent", "currenttime"}
_SLOT_OR_CLOCK = re.compile(rf"({STRING})|(?<![\w.])(?:(?:target|other)\.\w+|(currenttime\b|time\(\)))", re.IGNORECASE)
_CONTEXT_CHARACTERS = 30
_OPEN, _CLOSE = Token("(", "(", 0), Token(")", ")", 0)
_LONGEST_CHAIN = 16
FUNCTIONS = """
    absTime allCompare anyCompare argsToList avg bool ceil ceiling countMatches debug envV1ToV2 eval
    evalInEachContext floor formatTime identicalMember ifThenElse int interval isAbstime isBoolean isClassAd isError
    isInteger isList isReal isReltime isString isUndefined join listToArgs log max member mergeEnvironment min pow
    quantize random real regexp regexpMember regexps relTime replace replaceAll round size split splitSlotName
    splitTime splitUserName strcat strcmp stricmp string stringList_regexpMember stringListAvg stringListIMember
    stringListISubsetMatch stringListMax stringListMember stringListMin stringListsIntersect stringListSize
    stringListSubsetMatch stringListSum substr sum time toLower toUpper unparse unresolved userHome userMap
    version_in_range versioncmp versionEQ versionGE versionGT versionLE versionLT
""".split()  # noqa: SIM905


class Constraint:
    """A parsed expression. `names` lists the attributes that are read, unless `reads_any` is set."""

    def __init__(self, text: str) -> None:
        bindings()  # gives `classad2` the tools' dialect: MY, CurrentTime, and functions such as stringListSize
        try:
            self.tokens = tokenise(text)
            self._tree = classad2.ExprTree(f"({' '.join(_sources(_with_short_chains(self.tokens)))}) ? true : false")
        except TooLongError as error:
            remedy = "Use a range of values or member(ClusterId, {1, 2, 3}), or run one query for each part."
            raise UsageError(f"--constraint is too long: {error}", remedy) from None
        except ExpressionError as error:
            raise _syntax_error(text, str(error), error.position) from None
        except CLASSAD_ERRORS:
            raise UsageError(
                "HTCondor cannot parse --constraint", "Try it with `condor_history -constraint`."
            ) from None
        self.names: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        self.reads_any = False
        self._find_names()
        self.unsafe_records = 0  # records in which a needed attribute could not be evaluated
        self._now = int(time.time())
        self.accepts({})  # most expressions that are too deep are so for any ad, and can be refused at once

    def _find_names(self) -> None:
        edge = Token("end", "", 0)
        padded = [edge, edge, *self.tokens, edge]
        for owner, before, token, after in zip(padded, padded[1:], padded[2:], padded[3:], strict=False):
            name = token.text.lower()
            is_member = before.kind == "." and owner.kind in ("name", ")", "]") and owner.text.lower() not in _OWN_AD
            if token.kind != "name" or is_member or after.kind == "=":
                continue
            if after.kind == "(":
                self.functions[name] = token.text
            elif name not in _NOT_ATTRIBUTES:
                self.names[name] = token.text
            self.reads_any |= name in _OWN_AD and after.kind != "."
        self.reads_any |= not self.functions.keys().isdisjoint(("eval", "unparse", "unresolved"))

    def accepts(self, values: Mapping[str, Any]) -> bool:
        """Return whether the constraint is true for an ad of the given values."""
        try:
            ad = classad2.ClassAd(_fitted(dict(values)))
        except CLASSAD_ERRORS:
            self.unsafe_records += 1
            return False
        try:
            return self._tree.eval(ad) is True
        except CLASSAD_ERRORS as error:  # unlike the value `error`, this says nothing about the ad
            raise UsageError(
                f"HTCondor's library cannot evaluate --constraint ({error}), as with about 400 operators in a row",
                "Group the operands in brackets, or list values in one call, as in member(ClusterId, {1, 2, 3}).",
            ) from None

    def scope_in(self, document: Json, derived: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that the constraint reads in a job's document. The ad's attributes override `derived`."""
        attributes = {name.lower(): value for name, value in attributes_of(document).items()}
        texts = {name.lower(): text for name, text in document.get("expressions", {}).items()}
        needed = attributes.keys() | texts.keys() if self.reads_any else self.names.keys()
        scope = {**derived, **{name: attributes[name] for name in needed & attributes.keys()}}
        if pending := needed & texts.keys() - attributes.keys():
            expressions = {name: self._without_slot(texts[name]) for name in texts.keys() - attributes.keys()}
            results = values_without_slot(Ad(attributes, expressions), sorted(pending))
            unsafe = pending - results.keys()
            self.unsafe_records += not unsafe.isdisjoint(self.names)
            # Reading an attribute that refers to itself fails the whole constraint, as a cycle does in HTCondor.
            scope |= results | {name: classad2.ExprTree(Token("name", name, 0).source) for name in unsafe}
        if "unparse" in self.functions:
            scope |= {_text_of(name): texts[name] for name in self.names.keys() & texts.keys()}
        return scope

    def _without_slot(self, text: str) -> Expression:
        """Parse an ad's expression, with the slot's attributes undefined and the clock stopped."""
        fixed = _SLOT_OR_CLOCK.sub(lambda match: match[1] or (str(self._now) if match[2] else "undefined"), text)
        try:
            parsed = parse_old(f"({fixed})")  # with brackets, even a constant stays an expression
        except UnparsableError:
            parsed = None
        return parsed if isinstance(parsed, Expression) else Expression(text)


def _fitted(value: Any) -> Any:
    """Turn the integers past 2^63, which HTCondor cannot hold, into floats."""
    if type(value) is list:
        return list(map(_fitted, value))
    if type(value) is dict:
        return {name: _fitted(member) for name, member in value.items()}
    return float(value) if type(value) is int and not -(2**63) <= value < 2**63 else value


def _text_of(name: str) -> str:
    return f"text of {name.lower()}"


def _sources(tokens: list[Token]) -> Iterator[str]:
    """Yield the tokens for `classad2`, which gets only values. So `unparse(NAME)` first looks for the stored text."""
    position = 0
    while position < len(tokens):
        call = tokens[position : position + 4]
        if [token.kind for token in call] == ["name", "(", "name", ")"] and call[0].text.lower() == "unparse":
            yield f"({Token('name', _text_of(call[2].text), 0).source} ?: unparse({call[2].source}))"
            position += len(call)
        else:
            yield tokens[position].source
            position += 1


def _syntax_error(text: str, problem: str, position: int) -> UsageError:
    before = text[max(position - _CONTEXT_CHARACTERS, 0) : position].strip()
    where = f"at character {position + 1}" + (f", after `{before}`" if before else "")
    return UsageError(
        f"--constraint has a syntax error {where}: {problem}",
        """Write it as for condor_history, such as 'Owner == "ann" && ExitCode != 0'.""",
    )


def _outermost(tokens: list[Token]) -> Iterator[int]:
    """Yield the positions of the tokens that are inside no bracket, and of the brackets that close the outermost."""
    depth = 0
    for position, token in enumerate(tokens):
        depth += BRACKET_DEPTH.get(token.kind, 0)
        if not depth:
            yield position


def split(tokens: list[Token], sign: str) -> list[list[Token]]:
    cuts = [position for position in _outermost(tokens) if tokens[position].kind == sign]
    return [tokens[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)]


def is_bracketed(tokens: list[Token]) -> bool:
    return bool(tokens) and tokens[0].kind == "(" and next(_outermost(tokens)) == len(tokens) - 1


def is_conditional(tokens: list[Token]) -> bool:
    """Return whether the outermost operator is `?`, which binds less tightly than `||`."""
    return any(tokens[position].kind in ("?", "?:") for position in _outermost(tokens))


def _with_short_chains(tokens: list[Token]) -> list[Token]:
    """Return an equal expression in which long chains of `||` or `&&` are grouped by brackets.

    `classad2` recurses once for each operand of a chain, and gives up at about 400.
    """
    if len(arguments := split(tokens, ",")) > 1:
        return _joined([_with_short_chains(argument) for argument in arguments], ",")
    for sign in () if is_conditional(tokens) else ("||", "&&"):
        if len(operands := split(tokens, sign)) > 1:
            return _chain([_with_short_chains(operand) for operand in operands], sign)
    result: list[Token] = []
    for start, end in pairwise([0, *(position + 1 for position in _outermost(tokens))]):
        part = tokens[start:end]
        result += [_OPEN, *_with_short_chains(part[1:-1]), _CLOSE] if is_bracketed(part) else part
    return result


def _chain(operands: list[list[Token]], sign: str) -> list[Token]:
    if len(operands) > _LONGEST_CHAIN:
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        operands = [[_OPEN, *_chain(half, sign), _CLOSE] for half in halves]
    return _joined(operands, sign)


def _joined(operands: list[list[Token]], sign: str) -> list[Token]:
    return [token for operand in operands for token in (Token(sign, sign, 0), *operand)][1:]
