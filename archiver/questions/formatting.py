"""Formatting of counts, durations, shares and sizes. None stays None, so that it can be left out."""

from collections.abc import Iterable

from archiver.core.times import human_duration


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def core_hours(hours: float) -> str:
    number = f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"
    return f"{number} core hour{'' if number == '1' else 's'}"


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else human_duration(seconds)


def percent(share: float | None) -> str | None:
    if share is None:
        return None
    return f"{share:.1%}" if 0 < abs(share) < 0.1 else f"{share:.0%}"


def megabytes(amount: float | None) -> str | None:
    if amount is None:
        return None
    return f"{amount:,.0f} MB" if amount >= 10 else f"{amount:.2g} MB"


def joined(parts: Iterable[object], separator: str = ", ") -> str:
    """Join the parts, leaving out those that are empty, zero or None."""
    return separator.join(str(part) for part in parts if part)
