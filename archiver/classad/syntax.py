"""Splits a typed expression into tokens and checks its grammar, since `classad2` does not say where a fault is."""

import re
from typing import NamedTuple

from archiver.classad.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_TOKENS
from archiver.classad.values import quote, unescape

# As HTCondor's tools read a string: a backslash is an ordinary character, except before a quote.
_TOKEN = re.compile(
    r"""(?P<blank>\s+|/\*.*?\*/|//[^\n]*)
      | (?P<string>"(?>\\"|[^"])*+")
      | (?P<quoted>'(?>[^'\\]|\\.)++')
      | (?P<number>(?:(?:0|[1-9][0-9]*+)(?>\.[0-9]++)?+|\.[0-9]++)(?>[eE][-+]?[0-9]++)?+(?![\w.]))
      | (?P<name>[A-Za-z_]\w*)
      | (?P<sign>=\?=|=!=|\?:|>>>|<<|>>|[=!<>]=|&&|\|\||[-+*/%<>&|^~!?:.,;=()\[\]{}])
      | (?P<unknown>\w+|.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_WORD_SIGNS = {"is": "=?=", "isnt": "=!="}
_CONSTANTS = frozenset({"true", "false", "undefined", "error"})
_PREFIXES = frozenset("-+!~")
_INFIXES = frozenset({"?:", "||", "&&", "=?=", "=!=", "==", "!=", "<=", ">=", "<<", ">>", ">>>", *"|^&<>+-*/%"})
_CLOSERS = {"(": ")", "{": "}", "[": "]"}


class Token(NamedTuple):
    """`kind` is `string`, `number`, `constant`, `name`, `unknown` or `end`; or else the sign itself, such as `&&`."""

    kind: str
    text: str  # without the quotes of a string or a name
    position: int

    @property
    def source(self) -> str:
        """The token as `classad2` reads it."""
        if self.kind == "name":
            is_plain = re.fullmatch(r"[A-Za-z_]\w*", self.text, re.ASCII)
            is_reserved = self.text.lower() in (*_CONSTANTS, *_WORD_SIGNS)
            return self.text if is_plain and not is_reserved else "'" + re.sub(r"['\\]", r"\\\g<0>", self.text) + "'"
        return quote(self.text) if self.kind == "string" else self.text


class ExpressionError(ValueError):
    """A fault in an expression. `position` is the character's index, from 0."""

    def __init__(self, problem: str, position: int) -> None:
        super().__init__(problem)
        self.position = position


class TooLongError(ExpressionError):
    """The expression has more than `MAX_EXPRESSION_TOKENS` tokens."""


def tokenise(text: str) -> list[Token]:
    """Return the tokens of a well-formed expression, or raise `ExpressionError`."""
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        if len(tokens) == MAX_EXPRESSION_TOKENS:
            raise TooLongError(f"it has more than {MAX_EXPRESSION_TOKENS:,} tokens", match.start())
        if match.lastgroup != "blank":
            tokens.append(_token(match))
    grammar = _Grammar([*tokens, Token("end", "", len(text))])
    grammar.expression(0)
    grammar.expect("end", "an operator such as && or ==")
    return tokens


def _token(match: re.Match[str]) -> Token:
    kind, text = match.lastgroup or "", match[0]
    if kind == "string":
        text = text[1:-1].replace('\\"', '"')
    elif kind == "quoted":
        kind, text = "name", unescape(text[1:-1])
    elif kind == "sign":
        kind = text
    elif kind == "name" and text.lower() in _CONSTANTS:
        kind, text = "constant", text.lower()
    elif kind == "name":
        kind = _WORD_SIGNS.get(text.lower(), kind)
    return Token(kind, text, match.start())


class _Grammar:
    """Consumes the tokens of a well-formed expression. The check needs no operator precedence."""

    def __init__(self, tokens: list[Token]) -> None:
        self._rest = tokens[::-1]

    def _take(self, *kinds: str) -> bool:
        return self._rest[-1].kind in kinds and bool(self._rest.pop())

    def expect(self, kind: str, expected: str) -> None:
        if not self._take(kind):
            raise self._fault(expected)

    def _fault(self, expected: str) -> ExpressionError:
        token = self._rest[-1]
        if token.kind == "end":
            problem = f"it ends where {expected} must follow"
        elif token.kind == "unknown" and token.text in "\"'":
            problem = "this quote is not closed"
        elif token.kind == "=":
            problem = "a comparison is written ==, not ="
        else:
            problem = f"expected {expected}, but found {token.source[:40]}"
        return ExpressionError(problem, token.position)

    def expression(self, depth: int) -> None:
        if depth > MAX_EXPRESSION_DEPTH:
            raise ExpressionError(f"it is nested more than {MAX_EXPRESSION_DEPTH} deep", self._rest[-1].position)
        while True:
            self._operand(depth + 1)
            if self._take("?"):
                if not self._take(":"):
                    self.expression(depth + 1)
                    self.expect(":", "a colon")
            elif not self._take(*_INFIXES):
                return

    def _operand(self, depth: int) -> None:
        while self._take(*_PREFIXES):
            pass
        if self._take("("):
            self.expression(depth)
            self.expect(")", "an operator or )")
        elif self._take("{"):
            self._items("{", depth)
        elif self._take("["):
            self._items("[", depth)
        elif self._take("."):
            self.expect("name", "a name")
        elif self._take("name"):
            if self._take("("):
                self._items("(", depth)
        elif self._take("string"):
            while self._take("string"):  # adjacent strings are joined
                pass
        elif not self._take("number", "constant"):
            raise self._fault("a name or a value")
        while self._rest[-1].kind in (".", "["):
            if self._rest.pop().kind == ".":
                self.expect("name", "a name")
            else:
                self.expression(depth)
                self.expect("]", "an operator or ]")

    def _items(self, opener: str, depth: int) -> None:
        """Consume a call's arguments, a list's items or an ad's attributes, and the closing bracket."""
        closer, separator = _CLOSERS[opener], ";" if opener == "[" else ","
        while not self._take(closer):
            if opener == "[":
                self.expect("name", "a name")
                self.expect("=", "=")
            self.expression(depth)
            if self._rest[-1].kind != closer:
                self.expect(separator, f"'{separator}' or {closer}")
