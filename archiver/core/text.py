"""Makes untrusted text safe to show, and suggests what a misspelt word meant."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_LOGIN = re.compile(r"(?<=://)\S*@")


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_login(text: str) -> str:
    return _URL_LOGIN.sub("", text)


def suggestion(word: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.55)
    return by_lower[close[0]] if close else None


def first_few(names: Sequence[str], limit: int) -> str:
    """List the first names, and count the rest."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
