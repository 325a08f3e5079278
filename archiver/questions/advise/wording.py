"""The wording of `advise`."""

from collections.abc import Callable, Iterator

from archiver.questions.advise.question import AdviceAnswer, MemoryRecommendation, StepAdvice, by_importance
from archiver.questions.blocks import Block, Break, Code, Heading, Sentence
from archiver.questions.formatting import Value, counted, duration, joined, megabytes, percent
from archiver.questions.wording import left_out_notes, no_match


def _processors(number: float) -> Value:
    return Value(round(number, 1 if number >= 1 else 2))


_RESOURCES: dict[str, tuple[str, Callable[[float], Value]]] = {
    "memory_mb": ("Memory", megabytes),
    "disk_mb": ("Disk", megabytes),
    "cpus": ("Cores", _processors),
    "gpus": ("GPUs", _processors),
    "wall_seconds": ("Run time", duration),
}


def advice_blocks(answer: AdviceAnswer, prefix: str, limit: int | None = None) -> Iterator[Block]:
    """Word the advice for the `limit` steps that matter most."""
    ranked = by_importance(answer.steps)
    shown = ranked[:limit]
    for step in shown:
        title = joined([step.task or "Jobs of no task", step.step and f"step {step.step}"])
        yield Heading(f"{title}: {counted(step.jobs, 'job')}")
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


def _evidence(step: StepAdvice) -> Iterator[str]:
    if step.declined:
        yield f"Too few jobs: {step.declined}."
    for key, (label, show) in _RESOURCES.items():
        advice, bound = getattr(step, key), step.lower_bounds.get(key)
        if advice:
            usual = f", {show(advice.usually_requested)} usually requested" if advice.usually_requested else ""
            facts = [f"up to {show(advice.largest_seen)} used{usual}", _saving(advice.saving)]
            if isinstance(advice, MemoryRecommendation):
                facts.append(f"about {percent(advice.retry_rate)} of jobs will run again")
            yield f"{label}: {joined(facts, '; ')}."
        elif not step.declined and key != "gpus":
            yield f"{label}: too few jobs recorded it."
        if bound:
            stopped, limit = counted(bound.jobs, "job"), show(bound.more_than)
            yield f"{label}: {stopped} needed more than the limit, of up to {limit}. How much more is not known."
    for node in step.node_types:
        if times := node.run_seconds:
            yield (
                f"On {node.node_type}: median {duration(times.median)}, "
                f"95th percentile {duration(times.p95)}, {counted(node.jobs, 'job')}."
            )


def _saving(share: float | None) -> str | None:
    if share is None or abs(share) < 0.005:
        return None
    return f"this saves {percent(share)}" if share > 0 else f"this takes {percent(-share)} more"
