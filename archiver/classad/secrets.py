"""Removes environments, claim ids, tokens and keys from an ad, before any other code reads the ad."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, unquote

from archiver.classad.attribute_loops import find_suspects
from archiver.classad.expressions import Expression
from archiver.classad.limits import MAX_NAME_CHARACTERS
from archiver.classad.model import Ad
from archiver.core.redaction import REDACTED, has_mark, redact
from archiver.core.redaction.named import names_password
from archiver.core.redaction.values import redact_expression, redact_value

HARMLESS_TYPES = frozenset({int, float, bool})  # `MaxTokens = 4096` is no secret

_SECRET_NAME = re.compile(
    r"(?:^|[_.+]|orig|remote|job)env$|environment(?:_?v?[12])?$|claim_?id|^capability$|passw(?:or)?d|passphrase"
    r"|secret(?!ome|ion|ar)|tokens?$|credentials?$|authorization$|(?:^|_)key$|ec2userdata$|gcemetadata$"
    r"|(?:api|access|private|session|transfer|auth|signing|encryption|license|ssh)_?key(?:_?id)?$"
    r"|pluginresultlist$"  # holds whole URLs; `transfer_records` extracts the list before the record is parsed
)
# A password may hold any character, so the login ends at the last `@` before the path. `@sha256:` is a digest.
_URL_LOGIN = re.compile(r"(?<=://)[^\s/\"'<>]{0,2048}@(?!sha256:)")
# In a list of files a query ends where the next URL starts. After a plain path, only `?name=` starts a query.
_URL_QUERY = re.compile(
    r"""(://[^\s?"'<>]{0,4096}+|(?<=\w)(?=\?[\w%.-]{1,100}=))\?(?>(?:(?!, ?[\w+.-]{1,40}://)[^\s"<>])*)"""
)
_URL_PARTS = re.compile(r"([^/]*://)?(?:([^/]*)@)?([^?#]*)(?:[?#](.*))?", re.DOTALL)
_MIN_SECRET_CHARACTERS = 6  # shorter text may occur elsewhere by chance
# Any part of the query of a URL that HTCondor transfers may be what grants access. So beyond what `redact` finds, these
# attributes, and the copies that HTCondor makes of them, lose every login and query.
_NAMES_TRANSFERS = re.compile(
    r"(?:match_exp_|submit_|orig_?)?"
    r"(?:cmd|in|out|err|containerimage|(?:checkpoint|output)destination|transfer(?:input|outputremaps)"
    r"|(?:hold|lasthold|remove|vacate)reason)"
)
FIRST_WORD = re.compile(r'\W*(?:a n=")?(\w+)')
# A name that is given a value, in any of the forms. A bad line may hold many attributes.
_ASSIGNED_NAME = re.compile(r"""(?<!\w)(\w++)(?:['"]?\s*+=|"\s*+[:>])""")
_plain_names: set[str] = set()  # the names seen so far that have no rule of their own
_MAX_PLAIN_NAMES = 50_000


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.lower())) or names_password(name.lower())


def redact_message(text: str) -> str:
    """Redact text that may name a URL which HTCondor transfers, such as a hold reason."""
    return redact(strip_urls(redact(text)))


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
        text = redact_message(text)
        for piece in secrets:
            if piece not in rest:
                text = text.replace(piece, REDACTED)
        return text

    cleaned: dict[str, Any] = map_text(result, clean)
    name = cleaned.get("transferfilename")  # if the query has slashes, this may be the query's last part
    if "/" in query and type(name) is str and name.endswith(tail := query.rpartition("/")[2]) and tail:
        cleaned["transferfilename"] = name.removesuffix(tail) + REDACTED
    return cleaned | {"transferurl": redact_message(scheme + rest)} if parts else cleaned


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


def remove_secrets(ad: Ad) -> None:
    """Withhold the attributes whose names are those of secrets, and redact all the text of the other attributes."""
    values, expressions = ad.values, ad.expressions
    other_names, marked = find_suspects(values, _plain_names, has_mark)
    for name in (*other_names, *(name for name in expressions if name not in _plain_names)):
        if len(name) <= MAX_NAME_CHARACTERS:  # `trim` removes longer names
            _apply_rule_for(ad, name)
    for name in marked:
        if name in values and name != "globaljobid":
            values[name] = redact_value(values[name])
    for name, expression in expressions.items():
        if expression.may_hold_secret:
            _rewrite_expression(ad, name, redact)
    if ad.unparsed:
        ad.unparsed = [(number, redact_line(line)) for number, line in ad.unparsed]


def _apply_rule_for(ad: Ad, name: str) -> None:
    is_secret, names_transfers = _rules_for(name)
    if is_secret:
        ad.withhold(name)
    elif not names_transfers:
        if len(_plain_names) > _MAX_PLAIN_NAMES:
            _plain_names.clear()
        _plain_names.add(name)
    elif name in ad.expressions:
        _rewrite_expression(ad, name, partial(_without_queries, name))
    elif type(value := ad.values[name]) is str and ("?" in value or "://" in value):
        ad.values[name] = _without_queries(name, value)


@lru_cache(maxsize=1024)
def _rules_for(name: str) -> tuple[bool, bool]:
    return is_secret_name(name), bool(_NAMES_TRANSFERS.fullmatch(name))


def marked_names(values: dict[str, Any]) -> set[str]:
    """Return the names whose values may hold a secret."""
    return set(find_suspects(values, _plain_names, has_mark)[1])


def redact_attribute(name: str, value: Any) -> Any:
    """Return the value of the attribute with this lower-case name as `remove_secrets` leaves it."""
    return (
        _without_queries(name, value)
        if type(value) is str and _NAMES_TRANSFERS.fullmatch(name)
        else redact_value(value)
    )


def _without_queries(name: str, text: str) -> str:
    separator = "," if name.endswith("input") else ";" if name.endswith("remaps") else ""
    return separator.join(map(redact_message, text.split(separator))) if separator else redact_message(text)


def _rewrite_expression(ad: Ad, name: str, rewrite: Callable[[str], str]) -> None:
    """Rewrite an expression's strings. A changed expression is not evaluated: its value would not be HTCondor's."""
    if (text := redact_expression(ad.expressions[name].text, rewrite)) != ad.expressions[name].text:
        ad.expressions[name] = Expression(text)


def redact_line(line: str) -> str:
    first = FIRST_WORD.match(line)
    if first and is_secret_name(first[1]):
        return f"{first[1]} {REDACTED}"
    # The end of a secret in an unparsable line is unknown, so everything after the secret's name is removed.
    secret = next((match for match in _ASSIGNED_NAME.finditer(line) if is_secret_name(match[1])), None)
    return redact(line[: secret.end()] + REDACTED if secret else line)
