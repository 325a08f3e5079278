"""The wording of `trace`."""

from collections.abc import Iterator
from dataclasses import astuple

from archiver.questions.blocks import Block, Break, Heading, Sentence, Table, column
from archiver.questions.figures import Spread
from archiver.questions.formatting import Cell, counted, duration
from archiver.questions.measures import Unit
from archiver.questions.trace.question import StepSummary, TraceAnswer
from archiver.questions.wording import HOW_TO_GET_ATTEMPTS, left_out_notes, no_match

_SPREAD = (column("failed_jobs"), *(column(key, Unit.SECONDS) for key in ("total", "min", "median", "95th", "max")))


def trace_blocks(answer: TraceAnswer, prefix: str) -> Iterator[Block]:
    run, summary = answer.run, answer.summary
    if answer.choices:
        yield Sentence("Several runs match. Give one of these ids.")
        yield Table("runs", [column("id"), column("name"), column("system")], list(map(astuple, answer.choices)))
        return
    if run is None or summary is None:
        yield no_match(prefix, "run")
        return
    yield Heading(f"{run.name} ({run.system or 'a task'}, {run.id}): {counted(summary.jobs, 'job')}")
    if summary.started:
        yield Sentence(
            f"{duration(summary.elapsed_seconds)} from {summary.started} to {summary.ended}, "
            f"with up to {summary.most_running:,} running at once."
        )
    if running := [_row(step, step.executions, step.run_seconds) for step in summary.steps if step.run_seconds]:
        yield Heading("Running")
        yield Table("running", [column("step"), column("executions"), *_SPREAD], running)
    if waiting := [_row(step, step.jobs, step.wait_seconds) for step in summary.steps if step.wait_seconds]:
        yield Heading("Waiting")
        yield Table("waiting", [column("step"), column("jobs"), *_SPREAD], waiting)
    yield Break()
    yield from left_out_notes(answer.left_out)
    if missing := summary.executions_not_archived:
        yield Sentence(f"Left out: {counted(missing, 'earlier run')}. {HOW_TO_GET_ATTEMPTS}")
    if untimed := summary.jobs_without_times:
        yield Sentence(f"Left out: {counted(untimed, 'job')} with no times in the ad.")
    yield Sentence(f"Wrote {answer.file}.")


def _row(step: StepSummary, count: int, times: Spread) -> list[Cell]:
    return [step.step, count, step.failed, *astuple(times)]
