"""Values with their units, and phrases made of values. `Value.__str__` formats for the terminal, pages and mail."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from rich import filesize

from archiver.core.times import HOUR, human_duration, iso_time
from archiver.questions.measures import Unit
from archiver.store.query import FILTER_FIELDS

Cell = str | float | None  # a raw value, as JSON has it; None is unknown

# An entity is what a value names. A page links a name, or explains a code, by its entity.
ENTITY_OF_FIELD = {field: key for key, fields in FILTER_FIELDS.items() for field in fields} | {
    "GlobalJobId": "job",
    "JobId": "job",
    "Cause": "cause",
    "Outcome": "outcome",
    "Type": "type",
    "Campaign": "campaign",
    "WorkflowSystem": "system",
    "WorkflowStep": "step",
    "GpuModel": "gpu",
    "Kind": "problem",
    "Error": "error",  # of the archiver's own
    "ExitCode": "exit code",
    "AppExitCode": "exit code",
    "HoldReasonCode": "hold code",
}


@dataclass(unsafe_hash=True)  # each cell of a table has one, and a frozen class takes several times as long to make
class Value:
    """A quantity, a time, a name or a command. An unknown value is false, so that `joined` leaves it out."""

    raw: Cell
    unit: Unit = Unit.NUMBER
    entity: str | None = None
    decimals: int | None = None  # by default, three significant digits
    is_bare: bool = False  # a heading gives the unit, so a number has none, and a time has no seconds or zone
    is_trouble: bool = False
    is_signed: bool = False  # the share is a change, so a rise has a plus sign
    # For a count of jobs, which of the page's jobs are counted: names, and `state`, `failed` or `cause`.
    jobs: Mapping[str, str] | None = None

    def __bool__(self) -> bool:
        return self.raw is not None

    def __str__(self) -> str:
        raw = self.raw
        if raw is None:
            return "-"
        if self.unit is Unit.TIME:
            stamp = raw if isinstance(raw, str) else iso_time(raw)
            return stamp[:16].replace("T", " ") if self.is_bare else stamp
        if self.entity or isinstance(raw, bool) or not isinstance(raw, int | float):
            return f"`{raw}`" if self.entity == "command" else str(raw)
        match None if self.is_bare else self.unit:
            case Unit.SECONDS:
                return human_duration(raw)
            case Unit.SHARE | Unit.PERCENT:
                share = raw if self.unit is Unit.SHARE else raw / 100
                sign = "+" if self.is_signed and share > 0 else ""
                return f"{sign}{share:.1%}" if 0 < abs(share) < 0.1 else f"{sign}{share:.0%}"
            case Unit.BYTES:
                return filesize.decimal(round(raw))
            case Unit.MIB:
                return (
                    f"{raw:,.0f} MB"
                    if raw >= 10
                    else f"{raw:.2g} MB"
                    if raw >= 0.1 or not raw
                    else f"{max(raw * 1024, 1):.0f} KB"
                )
        if self.decimals is None:
            return f"{raw:,.0f}" if abs(raw) >= 100 else f"{raw:.3g}"
        return f"{raw:,.{self.decimals}f}"


duration = partial(Value, unit=Unit.SECONDS)
percent = partial(Value, unit=Unit.SHARE)
megabytes = partial(Value, unit=Unit.MIB)
moment = partial(Value, unit=Unit.TIME)  # of epoch seconds, or of a time that `iso_time` wrote
command = partial(Value, entity="command")


def named(entity: str, name: Cell) -> Value:
    return Value(name, entity=entity)


class Phrase(str):
    """Text that keeps its parts. The terminal and JSON take a phrase as a string, and a page marks up its values.

    `+` and `joined` keep the parts. An f-string gives plain text, which a page never links.
    """

    parts: list[str | Value]

    def __new__(cls, *parts: str | Value) -> Self:
        phrase = super().__new__(cls, "".join(map(str, parts)))
        phrase.parts = [inner for part in parts for inner in (part.parts if isinstance(part, Phrase) else [part])]
        return phrase

    def __add__(self, other: str) -> "Phrase":
        return Phrase(self, other)

    def __radd__(self, other: str) -> "Phrase":
        return Phrase(other, self)


def for_admin(*parts: str | Value) -> Phrase:
    """Mark words that only the archive's administrator can act on. A page leaves them out."""
    return Phrase(Value(Phrase(*parts), entity="admin"))


def joined(parts: Iterable[object], separator: str = ", ") -> Phrase:
    """Join the parts, leaving out any that is empty, zero or unknown."""
    kept = [part if isinstance(part, str | Value) else str(part) for part in parts if part]
    return Phrase(*[piece for part in kept for piece in (separator, part)][1:])


def some_of(names: Sequence[str | Value], limit: int = 5) -> Phrase:
    """List the first names, and count the rest."""
    return joined(names[:limit]) + (f" and {len(names) - limit:,} more" if names[limit:] else "")


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def core_hours(hours: float) -> str:
    if 0 < hours < 0.1:
        seconds = max(hours * HOUR, 1)
        return counted(seconds, "core second") if seconds < 90 else counted(seconds / 60, "core minute")
    number = str(Value(hours))
    return f"{number} core hour{'' if number == '1' else 's'}"
