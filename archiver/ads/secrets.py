"""Environments, claim ids, tokens and keys leave an ad here, before anything else sees it."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from archiver.ads.expressions import Expression
from archiver.ads.limits import MAX_NAME_CHARACTERS, SHAPES_REMEMBERED
from archiver.ads.model import Ad, Layout

REDACTED = "[redacted]"
HARMLESS_TYPES = frozenset({int, float, bool})  # `MaxTokens = 4096` is no secret

_SECRET_NAME = re.compile(
    r"(?:^|[_.+]|orig|remote|job)env$|environment(?:_?v?[12])?$|claim_?id|^capability$|passw(?:or)?d|passphrase|secret"
    r"|tokens?$|credentials?$|authorization$|(?:^|_)key$|^ec2userdata$|^gcemetadata$"
    r"|(?:api|access|private|session|transfer|auth|signing|encryption|license|ssh)_?key(?:_?id)?$"
)
_SECRET_VALUE = re.compile(
    r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # a JSON web token
    r"|(?<=>#)\d{1,20}#\d{1,20}#(?:\[[^\]]{0,2000}\])?[0-9a-fA-F]{16,}"  # a claim id's private part
    r"|-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,30}-----)?"
)
_SECRET_ARGUMENT = re.compile(
    r"""((?:token|secret|passw(?:or)?d|(?:api|access|secret)[-_]?key)=|--(?:token|secret|password|api-key)\ +|Bearer\ |://[^\s:/@]{1,64}:(?=[^\s/@]{1,256}@))
        [^\s,;&"'@]{6,}""",
    re.IGNORECASE | re.VERBOSE,
)
_ARGUMENT_HINT = re.compile(r"token|secret|passw|key|bearer|://")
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
_FIRST_WORD = re.compile(r'\W*(?:a n=")?(\w+)')
# A name that is given a value, in any of the forms. A bad line may hold many attributes.
_ASSIGNED_NAME = re.compile(r"""(?<!\w)(\w++)(?:['"]?\s*+=|"\s*+[:>])""")
_TOKEN_HINT = re.compile("J(?<=eyJ)")  # faster than starting from the common letter
_CLAIM_ID_HINT = re.compile(r"#[0-9]++#(?:\[|[0-9a-fA-F]{16})")
_seen_names: set[str] = set()
_secret_names: set[str] = set()


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.lower()))


def redact(text: str) -> str:
    """Free text, less whatever looks like a credential."""
    return _SECRET_ARGUMENT.sub(rf"\1{REDACTED}", _SECRET_VALUE.sub(REDACTED, text))


def rewrite_text(ad: Ad, rewrite: Callable[[str], str]) -> None:
    """Pass all the text of an ad, other than the job's id, through `rewrite`."""

    def visit(value: Any) -> Any:
        if type(value) is str:
            return rewrite(value)
        if type(value) is list:
            return [visit(item) for item in value]
        if type(value) is dict:
            return {name: visit(item) for name, item in value.items()}
        return value

    ad.values = {name: value if name == "globaljobid" else visit(value) for name, value in ad.values.items()}
    for name, expression in ad.expressions.items():
        if (text := rewrite(expression.text)) != expression.text:
            ad.expressions[name] = Expression(text)
    ad.unparsed = [(number, rewrite(line)) for number, line in ad.unparsed]


def remove_secrets(ad: Ad, text: str) -> None:
    """`text` is what the ad was parsed from: searching it once is cheaper than searching each value."""
    values = ad.values
    for name in _secret_names_of(ad):
        if type(values.get(name)) not in HARMLESS_TYPES:
            ad.withhold(name)
    for name in _COMMAND_LINES:
        if type(value := values.get(name)) is str and _ARGUMENT_HINT.search(value.lower()):
            values[name] = redact(value)
    if not _COMMAND_LINES.isdisjoint(ad.expressions):
        for name in _COMMAND_LINES.intersection(ad.expressions):
            if (redacted := redact(ad.expressions[name].text)) != ad.expressions[name].text:
                ad.expressions[name] = Expression(redacted)
    if ad.unparsed:
        ad.unparsed = [(number, _redact_line(line)) for number, line in ad.unparsed]
    if (
        _TOKEN_HINT.search(text)
        or "PRIVATE KEY" in text
        or _CLAIM_ID_HINT.search(text, text.find("#"), text.rfind("#") + 18)
    ):
        rewrite_text(ad, lambda value: _SECRET_VALUE.sub(REDACTED, value))


def _secret_names_of(ad: Ad) -> set[str]:
    if ad.layout:
        suspects = _secret_names_in(ad.layout)
    else:
        if not (_seen_names.issuperset(ad.values) and _seen_names.issuperset(ad.expressions)):
            _learn_names([*ad.values, *ad.expressions])
        suspects = _secret_names
    return (ad.values.keys() & suspects) | (ad.expressions.keys() & suspects)


@lru_cache(maxsize=SHAPES_REMEMBERED)
def _secret_names_in(layout: Layout) -> set[str]:
    return set(filter(is_secret_name, layout.names))


def _learn_names(names: list[str]) -> None:
    names = [name for name in names if len(name) <= MAX_NAME_CHARACTERS]  # the others are trimmed away
    if len(_seen_names) > 50_000:
        _seen_names.clear()
        _secret_names.clear()
    _secret_names.update(name for name in names if name not in _seen_names and is_secret_name(name))
    _seen_names.update(names)


def _redact_line(line: str) -> str:
    first = _FIRST_WORD.match(line)
    if first and is_secret_name(first[1]):
        return f"{first[1]} {REDACTED}"
    # Where a bad line's secret ends cannot be told, so all that follows its name goes.
    secret = next((found for found in _ASSIGNED_NAME.finditer(line) if is_secret_name(found[1])), None)
    return redact(line[: secret.end()]) + REDACTED if secret else redact(line)
