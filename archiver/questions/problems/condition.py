"""What a condition is: how its problems are found, how bad they are, and what explains them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from string import Formatter
from typing import NamedTuple

from archiver.questions.problems.readings import Readings
from archiver.records.problems import Problem, Severity


class Finding(NamedTuple):
    """One subject that meets a condition."""

    about: Mapping[str, str | None]  # the subject's names, by label
    message: str
    seen: int  # the time of the data that shows it
    jobs: float | None = None
    cores: float | None = None
    since: int | None = None  # if the data shows when it began


class Unknown(NamedTuple):
    """A subject that could not be judged. Its problem, if it has one, stays as it was."""

    about: Mapping[str, str | None]
    is_for_good: bool = False  # the subject will not be judged again, so its problem lapses


@dataclass(frozen=True)
class Condition:
    """One kind of problem. In `summary`, `ending` and `command`, `{site}` stands for the subject's label `site`."""

    kind: str
    severity: Severity
    find: Callable[[Readings], Iterable[Finding | Unknown]]
    labels: tuple[str, ...]  # the last one is the subject's own name
    alert: str  # the name of its rule in Prometheus
    summary: str
    ending: str  # the news that the problem is over
    advice: str
    command: str  # after `condor-archiver`. `{name}` becomes a shell word, and `{name:classad}` a part of a string
    page: str  # of the web site. The labels that are filters go with it
    lasts: int = 0  # seconds for which the condition is normal, and not yet a problem
    expression: str = ""  # the same condition in PromQL, if Prometheus can judge it from the archiver's own gauges

    def names(self, about: Mapping[str, str | None]) -> dict[str, str]:
        return {label: about.get(label) or "" for label in self.labels}

    def problem(self, finding: Finding) -> Problem:
        about, since = self.names(finding.about), min(finding.since or finding.seen, finding.seen)
        jobs = None if finding.jobs is None else round(finding.jobs)
        return Problem(self.kind, self.severity, about, finding.message, since, finding.seen, jobs, finding.cores)

    def command_with(self, quote: Callable[[str, str], str]) -> str:
        """Return the command. `quote` is given each label with its format, and returns the text for its place."""
        parts = Formatter().parse(self.command)
        return "condor-archiver " + "".join(
            text + (quote(label, form or "") if label else "") for text, label, form, _ in parts
        )
