"""Removes environments, claim ids, tokens and keys from an ad, before anything else sees it."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from archiver.ads.expressions import Expression
from archiver.ads.limits import MAX_NAME_CHARACTERS
from archiver.ads.model import Ad

REDACTED = "[redacted]"
HARMLESS_TYPES = frozenset({int, float, bool})  # `MaxTokens = 4096` is no secret

_SECRET_NAME = re.compile(
    r"(?:^|[_.+]|orig|remote|job)env$|environment(?:_?v?[12])?$|claim_?id|^capability$|passw(?:or)?d|passphrase|secret"
    r"|tokens?$|credentials?$|authorization$|(?:^|_)key$|^ec2userdata$|^gcemetadata$"
    r"|(?:api|access|private|session|transfer|auth|signing|encryption|license|ssh)_?key(?:_?id)?$"
    r"|pluginresultlist$"  # it holds whole URLs; `transfer_records` takes it out of a record before that is parsed
)
_SECRET_VALUE = re.compile(
    r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # a JSON web token
    r"|(?<=>#)\d{1,20}#\d{1,20}#(?:\[[^\]]{0,2000}\])?[0-9a-fA-F]{16,}"  # a claim id's private part
    r"|-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,30}-----)?"
)
_SECRET_ARGUMENT = re.compile(
    r"""((?:token|secret|passw(?:or)?d|(?:api|access|secret)[-_]?key|[?&](?:authz|sig|[\w-]{0,20}signature))=
        |--(?:token|secret|password|api-key)\ +|Bearer\ )
        [^\s,;&"'@]{6,}""",
    re.IGNORECASE | re.VERBOSE,
)
# Every match of those two holds one of these. Looking for them is far faster, and a CMS job's arguments are kilobytes.
_VALUE_MARKS = ("eyJ", ">#", "PRIVATE KEY")
_SECRET_WORDS = ("token", "secret", "passw", "key", "bearer")
_ARGUMENT_MARKS = (*_SECRET_WORDS, "authz=", "sig=", "signature=")
# A password may hold any character, so the login ends at the last `@` before the path. An image's digest is none.
_URL_LOGIN = re.compile(r"(?<=://)[^\s/\"'<>]{0,2048}@(?!sha256:)")
# In arguments a user's name stays. On the web, a login without a password is usually a token.
_URL_PASSWORD = re.compile(r"""(://(?:[^\s:/"']{0,64}:|(?<=http://)|(?<=https://)))[^\s/"']{1,2048}(?=@(?!sha256:))""")
# In a list of files a query ends where the next URL starts. One that follows a plain path has a value.
_URL_QUERY = re.compile(
    r"""(://[^\s?"'<>]{0,4096}+|(?<=\w)(?=\?[\w%.-]{1,100}=))\?(?:(?!, ?[\w+.-]{1,40}://)[^\s"<>])*+"""
)
_URL_PARTS = re.compile(r"([^/]*://)?(?:([^/]*)@)?([^?#]*)(?:[?#](.*))?", re.DOTALL)
_MIN_SECRET_CHARACTERS = 6  # shorter text may well stand elsewhere by chance
_MAY_NAME_URLS = frozenset({"cmd", "in", "out", "err", "containerimage", "checkpointdestination"})
_SEPARATORS = {"transferinput": ",", "transferoutputremaps": ";"}
_COMMAND_LINE_MARKS = (*_SECRET_WORDS, "://", "?")
_COMMAND_LINES = frozenset(
    {
        "args",
        "arguments",
        "transferinput",
        "outputdestination",
        "holdreason",
        "lastholdreason",
        "removereason",
        "vacatereason",
        "transferoutputremaps",
    }
)
FIRST_WORD = re.compile(r'\W*(?:a n=")?(\w+)')
# A name that is given a value, in any of the forms. A bad line may hold many attributes.
_ASSIGNED_NAME = re.compile(r"""(?<!\w)(\w++)(?:['"]?\s*+=|"\s*+[:>])""")
_TOKEN_HINT = re.compile("J(?<=eyJ)")  # faster than starting from the common letter
_CLAIM_ID_HINT = re.compile(r"#[0-9]++#(?:\[|[0-9a-fA-F]{16})")
_seen_names: set[str] = set()
_secret_names: set[str] = set()


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.lower()))


def redact(text: str) -> str:
    """Replace whatever looks like a credential in free text."""
    return _redact_arguments(strip_urls(text))


def _redact_arguments(text: str) -> str:
    text = _redact_values(text)
    text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text) if "@" in text else text
    return _SECRET_ARGUMENT.sub(rf"\1{REDACTED}", text) if _holds_any(text.casefold(), _ARGUMENT_MARKS) else text


def _redact_values(text: str) -> str:
    return _SECRET_VALUE.sub(REDACTED, text) if _holds_any(text, _VALUE_MARKS) else text


def _holds_any(text: str, marks: tuple[str, ...]) -> bool:
    return any(map(text.__contains__, marks))


def strip_urls(text: str) -> str:
    """Remove the login and the query string of each URL in the text."""
    text = _URL_LOGIN.sub("", text) if "@" in text else text
    return _URL_QUERY.sub(r"\1", text) if "?" in text else text


def without_url_secrets(result: dict[str, Any], url: Any) -> dict[str, Any]:
    """Return a plugin's result without its URL's login and query, which plugins repeat in host and file names."""
    parts = _URL_PARTS.fullmatch(url) if type(url) is str else None
    scheme, login, rest, query = parts.groups("") if parts else ("", "", "", "")
    pieces = {login.partition(":")[2], query, *(item.partition("=")[2] for item in query.split("&"))}
    spellings = {spelt for piece in pieces for spelt in (piece, unquote(piece), quote(piece, safe=""))}
    secrets = sorted((piece for piece in spellings if len(piece) >= _MIN_SECRET_CHARACTERS), key=len, reverse=True)
    attached = [*([f"{login}@"] if login else ()), *([f"?{query}", f"#{query}"] if query else ())]

    def clean(text: str) -> str:
        for piece in attached:
            text = text.replace(piece, "")
        text = redact(text)
        for piece in secrets:
            if piece not in rest:
                text = text.replace(piece, REDACTED)
        return text

    cleaned: dict[str, Any] = map_text(result, clean)
    name = cleaned.get("transferfilename")  # of a query that holds slashes, it may be the last part
    if "/" in query and type(name) is str and name.endswith(tail := query.rpartition("/")[2]) and tail:
        cleaned["transferfilename"] = name.removesuffix(tail) + REDACTED
    return cleaned | {"transferurl": redact(scheme + rest)} if parts else cleaned


def map_text(value: Any, rewrite: Callable[[str], str]) -> Any:
    """Return the value with all its text, at any depth, passed through `rewrite`."""
    if type(value) is str:
        return rewrite(value)
    if type(value) is list:
        return [map_text(item, rewrite) for item in value]
    if type(value) is dict:
        return {name: map_text(item, rewrite) for name, item in value.items()}
    return value


def rewrite_text(ad: Ad, rewrite: Callable[[str], str]) -> None:
    """Pass all the text of an ad, other than the job's id, through `rewrite`."""
    ad.values = {
        name: value if name == "globaljobid" else map_text(value, rewrite) for name, value in ad.values.items()
    }
    for name, expression in ad.expressions.items():
        if (text := rewrite(expression.text)) != expression.text:
            ad.expressions[name] = Expression(text)
    ad.unparsed = [(number, rewrite(line)) for number, line in ad.unparsed]


def remove_secrets(ad: Ad, text: str) -> None:
    """Withhold secret attributes, and redact the others. One search of the ad's `text` spares one of each value."""
    values = ad.values
    for name in _secret_names_of(ad):
        if type(values.get(name)) not in HARMLESS_TYPES:
            ad.withhold(name)
    for name in _COMMAND_LINES:
        if type(value := values.get(name)) is str and _holds_any(value.lower(), _COMMAND_LINE_MARKS):
            values[name] = _redactor(name)(value)
    for name in _MAY_NAME_URLS:
        if type(value := values.get(name)) is str and "://" in value:
            values[name] = strip_urls(value)
    if not _COMMAND_LINES.isdisjoint(ad.expressions):
        for name in _COMMAND_LINES.intersection(ad.expressions):
            if (redacted := _redactor(name)(ad.expressions[name].text)) != ad.expressions[name].text:
                ad.expressions[name] = Expression(redacted)
    if ad.unparsed:
        ad.unparsed = [(number, _redact_line(line)) for number, line in ad.unparsed]
    if (
        _TOKEN_HINT.search(text)
        or "PRIVATE KEY" in text
        or _CLAIM_ID_HINT.search(text, text.find("#"), text.rfind("#") + 18)
    ):
        rewrite_text(ad, _redact_values)


def _redactor(name: str) -> Callable[[str], str]:
    """Choose how to redact an attribute. HTCondor transfers no URL in the arguments, so that keeps its query."""
    if separator := _SEPARATORS.get(name):
        return lambda text: separator.join(map(redact, text.split(separator)))
    return _redact_arguments if name in ("args", "arguments") else redact


def _secret_names_of(ad: Ad) -> set[str]:
    if not (_seen_names.issuperset(ad.values) and _seen_names.issuperset(ad.expressions)):
        _learn_names([*ad.values, *ad.expressions])
    return (ad.values.keys() & _secret_names) | (ad.expressions.keys() & _secret_names)


def _learn_names(names: list[str]) -> None:
    names = [name for name in names if len(name) <= MAX_NAME_CHARACTERS]  # the others are trimmed away
    if len(_seen_names) > 50_000:
        _seen_names.clear()
        _secret_names.clear()
    _secret_names.update(name for name in names if name not in _seen_names and is_secret_name(name))
    _seen_names.update(names)


def _redact_line(line: str) -> str:
    first = FIRST_WORD.match(line)
    if first and is_secret_name(first[1]):
        return f"{first[1]} {REDACTED}"
    # Where a bad line's secret ends cannot be told, so all that follows its name goes.
    secret = next((found for found in _ASSIGNED_NAME.finditer(line) if is_secret_name(found[1])), None)
    return redact(line[: secret.end()]) + REDACTED if secret else redact(line)
