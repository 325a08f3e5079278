"""The wording of `advise`."""

from collections.abc import Callable, Iterator

from archiver.questions.advise.question import AdviceAnswer, StepAdvice, by_importance
from archiver.questions.advise.sizing import Recommendation, Verdict
from archiver.questions.blocks import Block, Break, Code, Heading, Sentence
from archiver.questions.formatting import Value, counted, duration, joined, megabytes, percent
from archiver.questions.wording import left_out_notes, no_match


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
        if idle := step.idle_gpus:
            yield Sentence(
                f"Idle GPUs: {counted(idle.jobs, 'job')} held GPUs for {counted(idle.gpu_hours, 'hour')} and kept them "
                f"{percent(idle.busy_share)} busy. Check that the program uses its GPU, or remove request_gpus.",
                "warning",
            )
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


def verdict_on(step: StepAdvice) -> str:
    """Say in one sentence what to change in a step's requests."""
    if step.declined:
        return f"Too few jobs: {step.declined}."
    changes = [
        f"{'more' if advice.verdict == Verdict.RAISE else less} {noun}"
        for key, (_, _, less, noun) in _RESOURCES.items()
        if (advice := getattr(step, key)) and advice.verdict in (Verdict.RAISE, Verdict.LOWER)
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
        advice, bound = getattr(step, key), step.lower_bounds.get(key)
        if advice:
            usual = f", {show(advice.usually_requested)} usually requested" if advice.usually_requested else ""
            yield f"{label}: up to {show(advice.largest_seen)} used{usual}. {_action(advice, show)}."
        elif not step.declined and key != "gpus":
            yield f"{label}: too few jobs recorded it."
        if bound:
            stopped, limit = counted(bound.jobs, "job"), show(bound.more_than)
            yield f"{label}: a limit of up to {limit} stopped {stopped}."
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
