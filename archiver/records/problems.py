"""A problem, and the `problems` kind, which holds what needed attention at each sample."""

import json
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from archiver.records.fields import Count, Date, Keyword, Measure, described
from archiver.records.snapshots.model import AtSite, Snapshot, weight

PROBLEMS = "problems"


class Severity(StrEnum):
    """How bad a problem is, from the worst down."""

    CRITICAL = "critical"
    WARNING = "warning"
    INFO = "info"


@dataclass(frozen=True)
class Problem:
    """One subject that needs attention."""

    kind: str
    severity: Severity
    about: dict[str, str]  # the subject's names by label, such as its site and host. An unknown name is empty
    message: str
    since: int
    last_seen: int
    jobs: int | None = None
    cores: float | None = None
    until: int | None = None  # when it was found to be over
    has_lapsed: bool = False  # it is over only because it is no longer checked

    @property
    def subject(self) -> str:
        return next(reversed(self.about.values()), "")

    @cached_property
    def key(self) -> str:
        return key_for(self.kind, self.about)

    @property
    def rank(self) -> tuple[object, ...]:
        """The key by which the worst problem is sorted first."""
        return self.until is not None, list(Severity).index(self.severity), -(self.jobs or 0), self.since, self.key


def key_for(kind: str, about: dict[str, str]) -> str:
    """Return the text that a problem keeps from one sample to the next."""
    return json.dumps([kind, *about.values()])


class ProblemRow(AtSite, Snapshot):
    """What `problems` listed at one time.

    Levels:
    - `problem`: one row a problem. A pass without problems has only its `pass` row.
    """

    Kind: Keyword = described("The kind of problem, such as `schedd_silent`.")
    Severity: Keyword = described("`critical`, `warning` or `info`.")
    Urgency: Count = described("The problem's place in the list, counted from the end, so the worst has the highest.")
    Subject: Keyword = described("The name of what has the problem.")
    Message: Keyword = described("The problem, as a sentence.")
    Command: Keyword = described("The command that explains it.")
    Since: Date = described("When it began, or was first seen.")
    LastSeen: Date = described("The time of the latest data that showed it.")
    Occurrence: Keyword = described("The same in all passes, from the problem's beginning to its end.")
    Jobs: Count = described("The jobs that it touches, if that is known.")
    Cores: Measure = described("The cores that it touches, likewise.")
    Host: Keyword = described("The machine that it is about.")
    ScheddName: Keyword = described("The schedd that it is about.")
    NegotiatorName: Keyword = described("The negotiator that it is about.")
    Endpoint: Keyword = described("The cache or server that it is about.")
    Source: Keyword = described("The source that it is about, as `status` names it.")
    Archiver: Keyword = described("The archiver that it is about.")
    Problems: Count = described("1, for charts to add up.")
    ProblemsSeconds: Measure = weight("Problems")
