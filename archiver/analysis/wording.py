"""Figures as words. None stays None, so that what is unknown can be left out."""

from collections.abc import Iterable
from typing import Any

from archiver.text import human_duration


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else human_duration(seconds)


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}" if 0 < abs(share) < 0.1 else f"{share:.0%}"


def megabytes(amount: float | None) -> str | None:
    return None if amount is None else f"{amount:,.0f} MB" if amount >= 10 else f"{amount:.2g} MB"


def joined(parts: Iterable[Any], separator: str = ", ") -> str:
    return separator.join(str(part) for part in parts if part)
