"""The wording of `advise`."""

from collections.abc import Callable, Iterator

from archiver.questions.advise.question import AdviceAnswer, StepAdvice, by_importance
from archiver.questions.advise.sizing import Recommendation, Verdict
from archiver.questions.blocks import Block, Break, Code, Heading, Sentence
from archiver.questions.formatting import Phrase, Value, counted, duration, joined, megabytes, named, percent
from archiver.questions.wording import left_out_notes, no_match

_STEPS_ON_A_PAGE = 3


def _processors(number: float) -> Value:
    return Value(round(number, 1 if number >= 1 else 2))


# For each resource: its label, how to write an amount, and how to ask for a smaller amount.
_RESOURCES: dict[str, tuple[str, Callable[[float], Value], str, str]] = {
    "memory_mb": ("Memory", megabytes, "less", "memory"),
    "disk_mb": ("Disk", megabytes, "less", "disk"),
    "cpus": ("Cores", _processors, "fewer", "cores"),
    "gpus": ("GPUs", _processors, "fewer", "GPUs"),
    "wall_seconds": ("Run time", duration, "less", "time"),
}


def advice_blocks(answer: AdviceAnswer, prefix: str, limit: int | None = None) -> Iterator[Block]:
    """Word the advice for the `limit` steps that matter most."""
    ranked = by_importance(answer.steps)
    shown = ranked[:limit]
    for step in shown:
        title = joined([step.task or "Jobs of no task", step.step and f"step {step.step}"])
        yield Heading(f"{title}: {counted(step.jobs, 'job')}")
        yield Sentence(verdict_on(step))
        yield from _idle_gpus(step)
        yield from map(Sentence, _evidence(step))
        yield from map(Code, step.submit)
    if rest := ranked[len(shown) :]:
        hours = counted(round(sum(step.core_hours for step in rest)), "core hour")
        yield Break()
        yield Sentence(
            f"Not shown: {counted(len(rest), 'more step')}, with {counted(sum(step.jobs for step in rest), 'job')} "
            f"and {hours}. Give --task to choose, or --limit 0 for all."
        )
    if answer.workers_and_managers or answer.left_out:
        yield Break()
        yield from left_out_notes(answer.left_out)
        if workers := answer.workers_and_managers:
            yield Sentence(f"Left out: {counted(workers, 'job')} of workers or their managers.")
            if not answer.steps:
                yield Sentence("There is no advice for workers, because each one runs many different tasks.")
    elif not answer.steps:
        yield no_match(prefix, "job")


def brief_advice(answer: AdviceAnswer) -> Iterator[Block]:
    """Word the advice for one task's page: the steps that should change, each with a verdict and submit lines."""
    advised = [step for step in answer.steps if not step.declined]
    changing = [step for step in by_importance(answer.steps) if _changes(step) or step.lower_bounds or step.idle_gpus]
    for step in changing[:_STEPS_ON_A_PAGE]:
        if len(answer.steps) > 1:
            yield Heading(Phrase("Step ", named("subtask", step.step)) if step.step else step.task or "")
        changes = _changes(step)
        # What was too little comes first, since that costs jobs.
        short = [key for key in _RESOURCES if key in step.lower_bounds or (key in changes and _is_raised(changes[key]))]
        if gaps := [_gap(step, key) for key in dict.fromkeys([*short, *changes])]:
            yield Sentence(f"{gaps[0]} {verdict_on(step)}", "bad" if short else "waiting")
        if gaps[1:]:
            yield Sentence(" ".join(gaps[1:]))
        yield from _idle_gpus(step)
        if changes:
            yield Sentence("Put these lines in the submit file. They leave a margin above the largest use.")
            yield Code(step.submit[0], step.submit[1:])
    if rest := changing[_STEPS_ON_A_PAGE:]:
        yield Sentence(f"There is advice for {counted(len(rest), 'more step')}, on each step's own page.")
    if advised and not changing:
        memory = len(advised) == 1 and advised[0].memory_mb and _gap(advised[0], "memory_mb")
        yield Sentence(joined([memory, "The requests are fine."], " "), "good")


def _is_raised(advice: Recommendation) -> bool:
    return advice.verdict == Verdict.RAISE


def _changes(step: StepAdvice) -> dict[str, Recommendation]:
    recommendations = {key: getattr(step, key) for key in _RESOURCES}
    changed = (Verdict.RAISE, Verdict.LOWER)
    return {key: advice for key, advice in recommendations.items() if advice and advice.verdict in changed}


def _gap(step: StepAdvice, key: str) -> str:
    """Set a request beside the largest use, or beside the jobs that it stopped."""
    label, show, _, _ = _RESOURCES[key]
    if key in step.lower_bounds:
        return _stopped(step, key)
    advice = getattr(step, key)
    asked = f"ask for {show(advice.usually_requested)} and " if advice.usually_requested else ""
    return f"{label}: the jobs {asked}use up to {show(advice.largest_seen)}."


def _idle_gpus(step: StepAdvice) -> Iterator[Sentence]:
    if idle := step.idle_gpus:
        yield Sentence(
            f"Idle GPUs: {counted(idle.jobs, 'job')} held GPUs for {counted(idle.gpu_hours, 'hour')} and kept them "
            f"{percent(idle.busy_share)} busy. Check that the program uses its GPU, or remove request_gpus.",
            "warning",
        )


def _stopped(step: StepAdvice, key: str) -> str:
    (label, show, _, _), bound = _RESOURCES[key], step.lower_bounds[key]
    return f"{label}: a limit of up to {show(bound.more_than)} stopped {counted(bound.jobs, 'job')}."


def verdict_on(step: StepAdvice) -> str:
    """Say in one sentence what to change in a step's requests."""
    if step.declined:
        return f"Too few jobs: {step.declined}."
    changes = [
        f"{'more' if _is_raised(advice) else less} {noun}"
        for key, (_, _, less, noun) in _RESOURCES.items()
        if (advice := _changes(step).get(key))
    ]
    if any(bound.set_by_policy for bound in step.lower_bounds.values()):
        also = f" Request {_listed(changes)}." if changes else ""
        return f"A policy's limit on time stopped jobs: have that limit raised, or split the work.{also}"
    if changes:
        return f"Request {_listed(changes)}."
    return "The requests are fine, but for the GPUs." if step.idle_gpus else "The requests are fine."


def _listed(phrases: list[str]) -> str:
    return joined([", ".join(phrases[:-1]), phrases[-1]], " and ")


def _evidence(step: StepAdvice) -> Iterator[str]:
    for key, (label, show, _, _) in _RESOURCES.items():
        if advice := getattr(step, key):
            usual = f", {show(advice.usually_requested)} usually requested" if advice.usually_requested else ""
            yield f"{label}: up to {show(advice.largest_seen)} used{usual}. {_action(advice, show)}."
        elif not step.declined and key != "gpus":
            yield f"{label}: too few jobs recorded it."
        if key in step.lower_bounds:
            yield _stopped(step, key)
    for node in step.node_types:
        if times := node.run_seconds:
            yield (
                f"On {node.node_type}: median {duration(times.median)}, "
                f"95th percentile {duration(times.p95)}, {counted(node.jobs, 'job')}."
            )


def _action(advice: Recommendation, show: Callable[[float], Value]) -> str:
    request, saving = show(advice.request), advice.saving or 0
    match advice.verdict:
        case Verdict.KEEP:
            return "That is fine"
        case Verdict.VARIES:
            return "The requests differ from job to job, and sufficed"
        case Verdict.SET:
            return f"Allow {request}"
        case Verdict.LOWER:
            return f"Lower it to {request}" + (f", which saves {percent(saving)}" if saving > 0 else "")
        case Verdict.RAISE:
            return f"Raise it to {request}"
