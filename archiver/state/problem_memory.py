"""What the daemon remembers of problems from one sample to the next, and across restarts."""

from dataclasses import dataclass, field

from archiver.records.problems import Problem


@dataclass(frozen=True)
class Watch:
    """A subject that meets a condition, or lately did. It is first only watched, then listed, and then raised."""

    problem: Problem
    first_seen: int
    is_listed: bool = False  # it has lasted for long enough to be a problem
    is_raised: bool = False  # a later sample has confirmed the problem, so people are told
    clear_samples: int = 0  # since it was last seen
    returns: int = 0  # how often it came back within a day of its end


@dataclass
class ProblemMemory:
    watches: dict[str, Watch] = field(default_factory=dict)  # by the problem's key, as is the next
    ended: dict[str, Watch] = field(default_factory=dict)  # the raised problems that ended in the last day

    @property
    def known(self) -> list[Problem]:
        return [watch.problem for watch in self.watches.values()]

    @property
    def listed(self) -> list[Problem]:
        """The problems that there are now, worst first."""
        problems = (watch.problem for watch in self.watches.values() if watch.is_listed and not watch.clear_samples)
        return sorted(problems, key=lambda problem: problem.rank)

    @property
    def raised(self) -> list[Problem]:
        return [watch.problem for watch in self.watches.values() if watch.is_raised]


@dataclass
class Told:
    """What one receiver of notices knows."""

    problems: dict[str, Problem] = field(default_factory=dict)  # by key, as last told: with `until` if as ended
    messages: dict[str, list[int]] = field(default_factory=dict)  # by kind of problem, the times of the last hour's
