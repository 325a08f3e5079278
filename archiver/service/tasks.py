"""A unit of the daemon's work. Each pass of a task runs in a freshly forked worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from archiver.pipeline import Pipeline, Tally


class Lane(Enum):
    """Tasks wait only for others in their lane."""

    QUICK = auto()  # a pass over the newest history
    CATCH_UP = auto()  # a long history, so that it delays no quick pass
    FREE = auto()  # starts whenever it is due


@dataclass
class Report:
    tally: Tally = field(default_factory=Tally)
    problems: list[str] = field(default_factory=list)  # what failed, while the rest was done
    gaps_found: int = 0
    needs_catch_up: bool = False
    value: Any = None


@dataclass(frozen=True)
class Task:
    name: str  # as `status` shows it: `KIND:NAME`, such as `schedd:ap1.example.org`
    run: Callable[[Pipeline, Lane], Report]
    interval: float
    deadline: float  # of silence from `workers.beat`, after which the worker is killed
    lane: Lane = Lane.FREE
    patience: float | None = None  # with the search server, in the daemon; None is for as long as it takes
    tracked: bool = True  # `status` shows it
    aligned: bool = False  # starts when the clock is a multiple of the interval, and never backs off
