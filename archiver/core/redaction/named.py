"""Finds the secrets that a name gives away: options, assignments, headers, JSON members and a URL's parameters.

HTCondor's old syntax, that of `Args`, splits at white space and knows no quotes. In the new one, that of `Arguments`,
single quotes group and `''` inside them is a quote. `condor_submit` quotes only the odd characters, so it stores
`'my pass'` as `my' 'pass`. An argument may itself be a shell's command line. A text does not say which syntax it has,
so a value is taken to end at the latest position that any syntax allows.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto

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


class _CommandLine:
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


NAME_MARKS = ("pass", "pw", "secret", "token", "key", "auth", "cred", "sig", "cookie", "bearer", "jwt", "sessionid")
OPTION_MARKS = ("-u", "-p", "-k", "su ", "lu ", "ku ", "fu ", "redis-cli", "login")


class _Threshold(Enum):
    """How much a value must look like a secret, given the name and the sign before it."""

    NONE = auto()  # `--password abc`
    NO_PATH = auto()  # `--token abc`, but not `--token /tmp/bt_u1000`
    MIXED = auto()  # `token: Xy12abcd`, but not `token: expired`
    RANDOM = auto()  # `--key 9f8e7d6c5b4a39281706`, but not `--key Run2024A`


_KEYWORDS = (
    r"pass(?:w(?:or)?d|[_-]?phrase|code|in|out)?|pwd?|secret|token|keys?|auth(?:z|orization)?|cred(?:ential)?s?"
    r"|sig(?:nature)?|cookie|bearer|jwt|sessionid"
)
_NAME = re.compile(
    rf"(?<![\w.-])(?P<name>[\w.-]*?(?:{_KEYWORDS}))(?:_?\d{{1,2}}|[_-]?(?:value|string|b64|base64|hash))?"
    rf"""(?: (?P<equals>=|{GAP}=(?![=?!]){GAP}?)
           | (?P<member>\\*+["']++{GAP}?(?P<sign>[:,]){GAP}?)
           | (?P<colon>:(?!:|//|\d++:){GAP}?)
           | (?P<element>>)
           | (?P<blank>(?:{GAP}|["']{{1,3}}[ \t]++)(?:is:?[ ])?) )""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|[.-]")
# The next four patterns match a name in lower case, with `_` between its words.
_NO_SECRET = re.compile(
    r"(?:^|_)(?:no|ask|prompt|max|min|num|per|[be]os|pad|unk|sep|cls|mask|stop|start|end|special|pub|public"
    r"|placeholder|initializer|delimiter|separator|split)_?(?:pass\w*|token|key)$|(?:by|com|sur|low_?|high_?|band_?)pass$"
)
_PASSWORD = re.compile(
    r"(?:pass(?:w(?:or)?d|_?phrase|code|in|out)|secret"
    r"|(?:db|user|admin|root|ssh|sql|pg|ftp|smtp|mail|proxy|store|key|redis|login|http)_?(?:pass|pwd?))$"
)
_TOKEN = re.compile(
    r"(?:token|authorization|bearer|jwt"
    r"|(?:api|app|access|secret|private|account|auth|client|master|session|signing|encryption|license|subscription"
    r"|openai|anthropic|wandb|hf|aws|s3)_?keys?)$"
)
_QUERY_SECRET = re.compile(r"(?:(?:^|_)(?:sig|key|auth|pass|pwd?|session_?id)|authz|signature|credential)$")

_END = r"""(?=\s|$|\\?"(?:[\s,;)}\]]|$)|,\s*+["']|\}(?:\s|$))"""
# Not the secret itself: a switch's setting, a variable, or the next option.
_PLACEHOLDER = re.compile(
    rf"(?:(?i:true|false|yes|no|none|null|undefined)|\$[A-Z_]++|\$\$?\(\w++\)|\$\{{\w++\}}|<[a-z_]++>){_END}"
)
_NEXT_OPTION = re.compile(r"(?:--[a-z][a-z_-]*+|-[A-Za-z]?)(?![^\s=])")
_PREVIEW = re.compile(r"""[\\"']{0,8}+([^\s"'&<]{0,200}+)""")
_PATH = re.compile(r"(?:~|\.\.?|\$\w+|\w+:/)?/(?![A-Za-z0-9+/]{20,}=*$).*|[\w./-]+\.[a-z]{2,5}")
_WORDS = re.compile(r"\(.*|[\d.:/+TZ-]+|(?:[A-Za-z]+|[A-Za-z]?\d+)(?:[_./,-](?:[A-Za-z]+\d?|[A-Za-z]?\d+))*")
_RANDOM_RUN = re.compile(r"[A-Za-z0-9+/]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MIN_MIXED = 7
_SCHEME = re.compile(rf"[\"']?(?:basic|bearer|token|negotiate|ntlm|apikey|oauth|bot)(?:{GAP}|%20)", re.IGNORECASE)
_COOKIES = re.compile(rf"""[\w.%-]{{1,100}}+=(?>(?:;{GAP}|[^\s"']|"[^\s",;)]++")*)""")
_PARAMETER = re.compile(r"""(?>(?:(?!,\s|,\w{1,20}://|\)(?:\s|$))[^\s&"'<>\\]|["'\\](?=\w))*)""")
_ELEMENT = re.compile(r"([^<>]*+)</")
_MEMBER = re.compile(
    r""""((?>(?:[^"\\]++|\\.?)*))|\\++"((?>(?:[^\\]++|\\++(?!"(?:[\s,}\]]|$)))*))"""
    r"""|'++((?>(?:[^']++|'++(?![,}\]]|$))*))|([\w+/=.-]*+)""",
    re.DOTALL,
)

_LOGIN_OPTION = re.compile(
    rf"""(?<![^\s'"])(?:
        (?:-[uU]{GAP}?|-[sSLkf]{{1,5}}u{GAP}|--(?:(?:proxy-)?user|login)(?:=|{GAP}))
        ["']{{0,4}}+(?![\d$])[\w.@\\-]*+(?<!\.py):(?![/:\\])  # curl
      | (?:sshpass{GAP}-p{GAP}?|(?:mysql|mariadb)\w*+{GAP}[^|;&\n]{{0,200}}?(?<![^\s'])-p(?!\s))
      | (?:login{GAP}[^|;&\n]{{0,200}}?(?<![^\s'])-p|redis-cli{GAP}[^|;&\n]{{0,200}}?(?<![^\s'])-a){GAP}
      | -U{GAP}?[\w.@\\-]++%|lftp{GAP}[^|;&\n]{{0,200}}?-u{GAP}[\w.@-]++,  # smbclient -U me%PASSWORD
      | (?:wandb{GAP}login|unzip{GAP}[^|;&\n]{{0,200}}?-P|openssl{GAP}[^|;&\n]{{0,200}}?(?<![^\s'])-k){GAP}(?!-)
      | 7z[ar]?{GAP}[^|;&\n]{{0,200}}?(?<![^\s'])-p(?!\s)
      | (?P<unsure>(?:-u{GAP}?|--user(?:name)?(?:=|{GAP}))[\w.@-]++{GAP}-p{GAP}?)  # the program is in Cmd
    )""",
    re.VERBOSE,
)


def names_password(name: str) -> bool:
    """Return whether a lower-case name is that of a password."""
    return bool(_PASSWORD.search(name)) and not _NO_SECRET.search(name)


def named_values(text: str) -> Iterator[Span]:
    """Yield each value that follows the name of a secret."""
    line, position = _CommandLine(text), 0
    while match := _NAME.search(text, position):
        position = match.end()
        if span := _value_after(match, line):
            yield span
            position = max(position, span[1])


def short_options(text: str) -> Iterator[Span]:
    """Yield the passwords that well-known programs take after `-u`, `-p` or `-a`."""
    line, position = _CommandLine(text), 0
    while match := _LOGIN_OPTION.search(text, position):
        start = position = match.end()
        if _is_secret(text, start, _Threshold.MIXED if match["unsure"] else _Threshold.NONE):
            position = line.value_end(start)
            yield start, position


def _value_after(match: re.Match[str], line: _CommandLine) -> Span | None:
    text, start = match.string, match.end()
    name = _WORD_START.sub("_", match["name"]).lower()
    is_parameter = bool(match["equals"]) and text.endswith(("?", "&", "&amp;"), 0, match.start())
    if name.endswith("cookie") and not match["member"] and (cookies := _COOKIES.match(text, start)):
        return cookies.span()
    threshold = _threshold_for(match, name, is_parameter=is_parameter)
    if name.endswith("authorization") and not match["member"] and (scheme := _SCHEME.match(text, start)):
        start, threshold = scheme.end(), _Threshold.MIXED if match["blank"] else _Threshold.NONE
    if not threshold or (match["blank"] and _NEXT_OPTION.match(text, start)) or not _is_secret(text, start, threshold):
        return None
    if match["member"] or match["element"]:
        value = (_MEMBER if match["member"] else _ELEMENT).match(text, start)
        return value.span(value.lastindex or 0) if value else None
    value = _PARAMETER.match(text, start) if is_parameter else None
    return start, value.end() if value else line.value_end(start)


def _threshold_for(match: re.Match[str], name: str, *, is_parameter: bool) -> _Threshold | None:
    """Return what the value must look like to count as a secret, or None if no value does."""
    spelling = match["name"]
    is_option, is_password = spelling.startswith("-"), bool(_PASSWORD.search(name))
    if _NO_SECRET.search(name) or (match["sign"] == "," and not is_option):
        return None
    if match["blank"] and not is_option:  # as in a sentence
        is_known = is_password or name == "bearer" or ("_" in name and _TOKEN.search(name))
        return _Threshold.MIXED if is_known else None
    if is_password or _TOKEN.search(name):
        if match["colon"] and "-" not in spelling:  # a header's name has a hyphen, unlike a word in a sentence
            return _Threshold.MIXED
        return _Threshold.NONE if is_password else _Threshold.NO_PATH
    if is_parameter and _QUERY_SECRET.search(name):
        return _Threshold.NONE
    if name.endswith(("sig", "signature")):  # outside a URL, the value is a checksum or a signal
        return None
    is_vague = name.endswith(("key", "keys", "id")) and not spelling.endswith("_KEY")
    return _Threshold.RANDOM if is_vague else _Threshold.MIXED


def _is_secret(text: str, start: int, threshold: _Threshold) -> bool:
    if _PLACEHOLDER.match(text, start):
        return False
    if threshold is _Threshold.NONE:
        return True
    value = _PREVIEW.match(text, start)[1].rstrip("\\.,:;)}")  # type: ignore[index]
    if _PATH.fullmatch(value) and (threshold is not _Threshold.NO_PATH or "/" in value):
        return False
    if threshold is _Threshold.NO_PATH or any(map(_is_random, _RANDOM_RUN.findall(value))):
        return True
    return threshold is _Threshold.MIXED and len(value) >= _MIN_MIXED and not _WORDS.fullmatch(value)


def _is_random(run: str) -> bool:
    """Return whether the text has several groups of digits, as a key has and a name seldom has."""
    return len(re.findall(r"[0-9]+", run)) >= 3
