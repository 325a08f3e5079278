"""Text and numbers as pieces of HTML: names as links, codes with their meaning, and times that a page can localise."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from markupsafe import Markup, escape

from archiver.core.text import printable
from archiver.questions.blocks import Cell
from archiver.questions.meanings import cause_meaning, exit_meaning, reason_meaning
from archiver.questions.report.question import REST
from archiver.questions.report.rows import NO_VALUE
from archiver.records.snapshots.model import ANY_SITE, OTHER
from archiver.store.query import FILTER_FIELDS

# What a value names: a key of the filter, `job`, `cause`, `exit code` or `hold code`.
KIND_OF_FIELD = {field: key for key, fields in FILTER_FIELDS.items() for field in fields} | {
    "GlobalJobId": "job",
    "JobId": "job",
    "Cause": "cause",
    "ExitCode": "exit code",
    "AppExitCode": "exit code",
    "HoldReasonCode": "hold code",
}
KIND_OF_LABEL = {key: key for key in FILTER_FIELDS} | {"id": "job", "cause": "cause", "main cause": "cause"}
_KIND_OF_JSON_KEY = {"site": "site", "sites": "site", "cause": "cause"} | {
    key: key for key in ("user", "task", "schedd", "host")
}
_NOT_NAMES = (NO_VALUE, REST, ANY_SITE, OTHER, "")
_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
# A time without a zone is ours only as a whole cell or caption. In a job's message, it may be of any zone.
_TIME = rf"{_DAY}(?:T\d\d:\d\d:\d\dZ| \d\d:\d\d UTC)|(?:^|(?<=^at )){_DAY} \d\d:\d\d$"
_MAX_NAMES_IN_TEXT = 300


def decimals_for(cells: Sequence[Cell]) -> int:
    """How many decimals to show: the same for a whole column, so that its digits line up."""
    numbers = [abs(cell) for cell in cells if isinstance(cell, int | float)]
    if all(number == int(number) for number in numbers) or max(numbers) >= 200:
        return 0
    return 1 if max(numbers) >= 10 else 2


def cell_text(cell: Cell, decimals: int | None = None) -> str:
    if cell is None:
        return "–"
    if not isinstance(cell, int | float):
        return str(cell)
    decimals = decimals_for([cell]) if decimals is None else decimals
    return f"{cell:.2g}" if cell and not round(cell, decimals) else f"{cell:,.{decimals}f}"


def short_name(kind: str | None, name: str) -> str:
    """What a link shows: of a job's whole id, only its number."""
    found = re.fullmatch(r"[^#]+#([0-9]+\.[0-9]+)#[0-9]+", name) if kind == "job" else None
    return found[1] if found else name


def meaning_of(kind: str | None, name: str) -> str | None:
    if kind == "cause":
        return cause_meaning(name)
    if not re.fullmatch(r"-?[0-9]{1,18}", name):
        return None
    return {"exit code": exit_meaning(int(name), is_cms=True), "hold code": reason_meaning(int(name))}.get(kind or "")


def names_in(data: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each name in an answer's JSON, with its kind."""
    if isinstance(data, Mapping):
        for inner_key, value in data.items():
            yield from names_in(value, inner_key)
    elif isinstance(data, list | tuple):
        for value in data:
            yield from names_in(value, key)
    elif isinstance(data, str) and key in _KIND_OF_JSON_KEY and data not in _NOT_NAMES:
        yield data, _KIND_OF_JSON_KEY[key]


@dataclass
class Marker:
    """Marks text up. `link` gives the address for a kind and a name, and `names` are those to look for in sentences."""

    link: Callable[[str, str], str | None] = lambda _kind, _name: None
    names: Mapping[str, str] = field(default_factory=dict)

    def name(self, kind: str | None, name: str) -> Markup:
        address = self.link(kind, name) if kind and name not in _NOT_NAMES else None
        if address and (short := short_name(kind, name)) != name:
            return Markup('<a href="{}" title="{}">{}</a>').format(address, printable(name), short)
        return Markup('<a href="{}">{}</a>').format(address, printable(name)) if address else escape(printable(name))

    def text(self, text: str) -> Markup:
        pieces = []
        for position, piece in enumerate(self._pattern.split(text)):
            kind = self.names.get(piece) if position % 2 else None
            # A time must not become local in a sentence that goes on to name its zone.
            is_time = position % 2 and not kind and "(UTC)" not in text
            pieces.append(_time(piece) if is_time else self.name(kind, piece))
        return Markup().join(pieces)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(list(self.names)[:_MAX_NAMES_IN_TEXT], key=len, reverse=True)
        choices = "|".join([*map(re.escape, longest_first), _TIME])
        return re.compile(rf"(?<![\w./@#-])({choices})(?![\w/@#-]|\.\w)")


def _time(text: str) -> Markup:
    day, clock = text[:10], text[11:].removesuffix("Z").removesuffix(" UTC")
    try:
        datetime.fromisoformat(f"{day}T{clock}")
    except ValueError:
        return escape(text)
    zone = " UTC" if text.endswith(("Z", "UTC")) else ""
    return Markup('<time datetime="{0}T{1}Z">{0} {1}{2}</time>').format(day, clock, zone)
