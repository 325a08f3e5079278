"""Making other people's text safe to show, and reading the times that people type."""

import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from difflib import get_close_matches

from archiver.errors import UsageError

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_LOGIN = re.compile(r"(?<=://)\S*@")
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(s|m|h|d|w|y)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def printable(text: str) -> str:
    """Spell out control characters, so that the text cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def without_login(text: str) -> str:
    return _URL_LOGIN.sub("", text)


def suggestion(word: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower, n=1, cutoff=0.55)
    return by_lower[close[0]] if close else None


def iso_time(epoch: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch))


def parse_duration(text: str) -> float | None:
    found = _DURATION.fullmatch(text.strip().lower())
    return float(found[1]) * _SECONDS[found[2]] if found else None


def parse_time(text: str, option: str) -> int:
    """Epoch seconds from `now`, an age such as `2d`, epoch seconds, or an ISO date or time (UTC unless it says)."""
    text = text.strip()
    age = 0 if text == "now" else parse_duration(text.removeprefix("now-").removesuffix("ago"))
    if age is not None:
        return max(int(time.time() - age), 0)
    if re.fullmatch(r"[0-9]{9,10}", text):
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"{option} cannot read {text!r} as a time",
            "Give a date (2026-03-01), a time (2026-03-01T12:00, UTC), an age (90m, 12h, 2d) or epoch seconds.",
        ) from None
    return int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())


def human_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if abs(seconds) >= 1.5 * size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.0f} s"
