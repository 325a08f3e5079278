"""Tells where a value in a command line ends.

HTCondor's old syntax, that of `Args`, splits at white space and knows no quotes. In the new one, that of `Arguments`,
single quotes group and `''` inside them is a quote. `condor_submit` quotes only the odd characters, so it stores
`'my pass'` as `my' 'pass`. An argument may itself be a shell's command line. A text does not say which syntax it has,
so a value is taken to end at the latest position that any syntax allows.
"""

import re

REDACTED = "[redacted]"
GAP = r"(?:'[ \t]++'|[ \t\r\n]++)"  # between two words, also where both are in one argument

Span = tuple[int, int]

_SHELL_QUOTE = "'\"'\"'"  # how a shell's command line writes a quote inside quotes
_CLOSING = r"(?:[ \t\r\n,;:)\]}']|$)"  # what follows a double quote that ends a string
_WORD = r"(?>(?:[^ \t\r\n']++|'[^']*+'|')*)"
_ARGUMENT = re.compile(rf"'[^']*+$|{_WORD}")  # a text may have been cut short inside the quotes
_REST_OF_QUOTED_ARGUMENT = re.compile(rf"(?:(?>(?:[^']++|{_SHELL_QUOTE})*)')?{_WORD}")
_SHELL_WORD = re.compile(
    r""""[^"']*+$|(?>(?:[^ \t\r\n'"\\]++|'[^']*+'|"(?>(?:[^"\\]++|\\.)*)"|\\.?|['"])*)""", re.DOTALL
)
_REST_OF_STRING = re.compile(rf'(?>(?:[^"\\]++|\\.?|"(?!{_CLOSING}))*)', re.DOTALL)
_PLAIN = r"""[^ \t\r\n'"\\]++"""
_PLAIN_IN_SINGLE_QUOTES = re.compile(rf"{_PLAIN}(?='?(?:[ \t\r\n]|$)|'[,;)\]}}]{{1,3}}(?:\s|$))")
_PLAIN_IN_DOUBLE_QUOTES = re.compile(rf"{_PLAIN}(?=[ \t\r\n]|$)")
_OPENING_QUOTE = re.compile(r"(?<!['\s])\s'[^\s']")
_CLEANED_IN_STRING = re.compile(rf"""{re.escape(REDACTED)}(?=[ \t\r\n]|'?\\?"{_CLOSING})""")


class CommandLine:
    """Tracks the open quotes in a text. Call `value_end` with positions from left to right."""

    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0
        self._in_single = self._in_double = False
        # Whether this word is one of several in the same quotes, and not quoted again, as in
        # `sh -c 'run --password=x -v'`.
        self._nested_in_single = self._nested_in_double = False

    def value_end(self, start: int) -> int:
        """Return where the value that begins at `start` ends."""
        text = self._text
        if (blank := max(text.rfind(space, self._position, start) for space in " \t\r\n")) >= 0:
            self._advance(blank)
            # If a quote opens here, the previous quote was an apostrophe, as in "can't log in with --password 'a b'".
            self._in_single &= not _OPENING_QUOTE.match(text, blank)
            self._nested_in_single = self._in_single and not text.startswith("''", blank + 1)
            self._nested_in_double = self._in_double
        self._advance(start)
        return max(match.end() for pattern in self._readings(start) if (match := pattern.match(text, start)))

    def _readings(self, start: int) -> list[re.Pattern[str]]:
        text = self._text
        is_string = self._in_double and not self._nested_in_double
        if self._nested_in_single and not is_string and _PLAIN_IN_SINGLE_QUOTES.match(text, start):
            return [_PLAIN_IN_SINGLE_QUOTES]
        if self._in_double and _CLEANED_IN_STRING.match(text, start):
            return [_CLEANED_IN_STRING]
        if self._in_double and (self._nested_in_single or not self._in_single):
            is_plain = self._nested_in_double and _PLAIN_IN_DOUBLE_QUOTES.match(text, start)
            return [_PLAIN_IN_DOUBLE_QUOTES if is_plain else _REST_OF_STRING]
        return [_REST_OF_QUOTED_ARGUMENT] if self._in_single else [_ARGUMENT, _SHELL_WORD]

    def _advance(self, position: int) -> None:
        passed = self._text[self._position : position]
        self._in_single ^= (passed.count("'") - passed.count(_SHELL_QUOTE)) % 2 == 1
        self._in_double ^= (passed.count('"') - passed.count('\\"')) % 2 == 1
        self._position = position
