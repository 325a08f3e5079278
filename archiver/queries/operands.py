"""Finds the operands of `||` and `&&` among the tokens of an expression."""

from collections.abc import Iterator

from archiver.ads.syntax import Token
from archiver.ads.values import BRACKET_DEPTH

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
    if not is_conditional(tokens):
        for sign in ("||", "&&"):
            if len(operands := split(tokens, sign)) > 1:
                return _chain([with_short_chains(each) for each in operands], Token(sign, sign, 0))
    if is_bracketed(tokens):
        return [_OPEN, *with_short_chains(tokens[1:-1]), _CLOSE]
    if tokens[0].kind == "!" and is_bracketed(tokens[1:]):
        return [tokens[0], *with_short_chains(tokens[1:])]
    return tokens


def _chain(operands: list[list[Token]], sign: Token) -> list[Token]:
    if len(operands) > _LONGEST_CHAIN:
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        operands = [[_OPEN, *_chain(half, sign), _CLOSE] for half in halves]
    return [token for operand in operands for token in (sign, *operand)][1:]
