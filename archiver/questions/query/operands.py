"""Finds the operands of `||` and `&&` among the tokens of an expression."""

from collections.abc import Iterator
from itertools import pairwise

from archiver.classad.syntax import Token
from archiver.classad.values import BRACKET_DEPTH

_OPEN, _CLOSE = Token("(", "(", 0), Token(")", ")", 0)
_LONGEST_CHAIN = 16


def outermost(tokens: list[Token]) -> Iterator[int]:
    """Yield the positions of the tokens that are inside no bracket, and of the brackets that close the outermost."""
    depth = 0
    for position, token in enumerate(tokens):
        depth += BRACKET_DEPTH.get(token.kind, 0)
        if not depth:
            yield position


def split(tokens: list[Token], sign: str) -> list[list[Token]]:
    cuts = [position for position in outermost(tokens) if tokens[position].kind == sign]
    return [tokens[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)]


def is_bracketed(tokens: list[Token]) -> bool:
    return bool(tokens) and tokens[0].kind == "(" and next(outermost(tokens)) == len(tokens) - 1


def is_conditional(tokens: list[Token]) -> bool:
    """Return whether the outermost operator is `?`, which binds less tightly than `||`."""
    return any(tokens[position].kind in ("?", "?:") for position in outermost(tokens))


def with_short_chains(tokens: list[Token]) -> list[Token]:
    """Return an equal expression in which long chains of `||` or `&&` are grouped by brackets.

    `classad2` recurses once for each operand of a chain, and gives up at about 400.
    """
    if len(arguments := split(tokens, ",")) > 1:
        return _joined([with_short_chains(each) for each in arguments], ",")
    for sign in () if is_conditional(tokens) else ("||", "&&"):
        if len(operands := split(tokens, sign)) > 1:
            return _chain([with_short_chains(each) for each in operands], sign)
    result: list[Token] = []
    for start, end in pairwise([0, *(position + 1 for position in outermost(tokens))]):
        part = tokens[start:end]
        result += [_OPEN, *with_short_chains(part[1:-1]), _CLOSE] if is_bracketed(part) else part
    return result


def _chain(operands: list[list[Token]], sign: str) -> list[Token]:
    if len(operands) > _LONGEST_CHAIN:
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        operands = [[_OPEN, *_chain(half, sign), _CLOSE] for half in halves]
    return _joined(operands, sign)


def _joined(operands: list[list[Token]], sign: str) -> list[Token]:
    return [token for operand in operands for token in (Token(sign, sign, 0), *operand)][1:]
