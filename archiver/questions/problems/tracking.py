"""Follows problems from sample to sample: since when each has lasted, and when it has begun or ended for good."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from archiver.core.times import DAY
from archiver.questions.problems.condition import Condition, Finding, Unknown
from archiver.questions.problems.conditions import CONDITIONS
from archiver.questions.problems.readings import Readings
from archiver.records.problems import Problem, key_for
from archiver.state.problem_memory import ProblemMemory, Watch

# A problem has ended once it has stayed away for so many samples. Each return makes the wait longer.
_CLEAR_SAMPLES, _LONGER_BY, _MOST_CLEAR_SAMPLES = 6, 4, 400


@dataclass
class Verdict:
    """What one sample shows."""

    found: dict[str, Problem] = field(default_factory=dict)  # by key
    judged_kinds: set[str] = field(default_factory=set)
    unknown: dict[str, Unknown] = field(default_factory=dict)  # by key


def judge(readings: Readings, conditions: Iterable[Condition] = CONDITIONS.values()) -> Verdict:
    verdict = Verdict()
    for condition in conditions:
        with readings.unless_unknown():
            for result in condition.find(readings):
                if isinstance(result, Finding):
                    problem = condition.problem(result)
                    verdict.found.setdefault(problem.key, problem)
                else:
                    verdict.unknown[key_for(condition.kind, condition.names(result.about))] = result
            verdict.judged_kinds.add(condition.kind)
    return verdict


def follow(before: ProblemMemory, verdict: Verdict, now: int) -> ProblemMemory:
    """Return the memory after one more sample."""
    ended = {key: watch for key, watch in before.ended.items() if now - (watch.problem.until or 0) < DAY}
    after = ProblemMemory(ended=ended)
    for key, problem in verdict.found.items():
        new = Watch(problem, problem.last_seen, returns=ended[key].returns + 1 if key in ended else 0)
        after.watches[key] = _seen(before.watches.get(key, new), problem)
    for key, watch in before.watches.items():
        if key in verdict.found or not watch.is_listed or watch.problem.kind not in CONDITIONS:
            continue
        problem, unknown = watch.problem, verdict.unknown.get(key)
        is_unknown = bool(unknown) or problem.kind not in verdict.judged_kinds
        if is_unknown and now - problem.last_seen < DAY and not (unknown and unknown.is_for_good):
            after.watches[key] = watch
            continue
        if problem.until is None:
            problem = replace(problem, until=now, has_lapsed=is_unknown)
        cleared = replace(watch, problem=problem, clear_samples=watch.clear_samples + 1)
        if cleared.clear_samples < min(_CLEAR_SAMPLES * _LONGER_BY**watch.returns, _MOST_CLEAR_SAMPLES):
            after.watches[key] = cleared
        elif watch.is_raised:
            ended[key] = cleared
    return after


def _seen(watch: Watch, problem: Problem) -> Watch:
    return replace(
        watch,
        problem=replace(problem, since=watch.problem.since),
        is_listed=watch.is_listed or problem.last_seen - watch.first_seen >= CONDITIONS[problem.kind].lasts,
        is_raised=watch.is_raised or (watch.is_listed and problem.last_seen != watch.problem.last_seen),
        clear_samples=0,
    )
