"""The wording of a task's progress and steps."""

from collections.abc import Iterator, Sequence

from archiver.core.times import DAY, HOUR, epoch_seconds
from archiver.questions.blocks import (
    Block,
    Portion,
    Progress,
    Sentence,
    Span,
    State,
    Table,
    TableColumn,
    Timeline,
    TimelineRow,
    Tone,
)
from archiver.questions.formatting import Cell, Phrase, Value, counted, duration, joined, moment, named, some_of
from archiver.questions.measures import Unit
from archiver.questions.task.estimate import MIN_SUCCESSES, NoEstimate
from archiver.questions.task.progress import ProgressAnswer
from archiver.questions.task.steps import MAX_STEPS, STEPS_WITH_WAITS, Step

_TOLERATED_FAILURES = 0.1  # of the finished jobs, while the task goes on
_WIDE = 1.5  # two estimates that differ by more than this factor are given as a range
_FAILED = {"failed": "1"}
_ASSUMPTION = "The estimate holds if no jobs are added, and the pace stays as it is."
_NO_ESTIMATE = {
    NoEstimate.QUEUE_UNKNOWN: "the queue's present state is not known",
    NoEstimate.NOTHING_RUNS: "no job is running",
    NoEstimate.SIZE_UNKNOWN: "it is not known how many jobs are to come",
    NoEstimate.LATER_NODES: "some nodes wait for others, and their run times are not known yet",
    NoEstimate.TOO_FEW: f"fewer than {MIN_SUCCESSES} jobs like those in the queue have succeeded",
    NoEstimate.OVERDUE: "no job has succeeded for much longer than a job usually runs",
}
_STEP_COLUMNS = (
    TableColumn("step", "Step", entity="subtask"),
    TableColumn("jobs", "Finished jobs", jobs={}),
    TableColumn("failed", "Failed", jobs=_FAILED),
    TableColumn("wait_seconds", "Waiting in all", Unit.SECONDS),
    TableColumn("run_seconds", "Running in all", Unit.SECONDS),
)


def progress_blocks(answer: ProgressAnswer) -> Iterator[Block]:
    if not (answer.jobs.total or answer.dag):
        warnings = list(_snapshot_warnings(answer))
        queued = "" if warnings else ", or was in a queue at its end"
        yield from (*warnings, Sentence(f"No job of this task ended in this time range{queued}."))
        return
    yield Sentence(joined([_state(answer), _end(answer)], " "), _tone(answer))
    yield Progress(_portions(answer))
    yield from _snapshot_warnings(answer)
    if details := joined([*_dag_details(answer), _no_estimate(answer)], " "):
        yield Sentence(details)
    if len(answer.tasks) > 1:
        tasks = some_of([named("task", task) for task in reversed(answer.tasks)], 10)
        yield Sentence(Phrase(f"This adds up {len(answer.tasks):,} runs: ", tasks, "."))
    taken = not answer.has_ended and answer.snapshot and moment(answer.snapshot.time)
    notes = [
        answer.started and Phrase("It began at ", moment(answer.started), "."),
        taken and Phrase("The queue was read at ", taken, "."),
        answer.estimate and not answer.estimate.declined and _ASSUMPTION,
    ]
    if note := joined(notes, " "):
        yield Sentence(note, "note")


def _state(answer: ProgressAnswer) -> str:
    jobs, dag = answer.jobs, answer.dag
    if not jobs.total:
        done = "No job has been submitted."
    elif jobs.done == jobs.total and answer.has_ended:
        done = "Its job is done." if jobs.total == 1 else f"All {jobs.total:,} jobs are done."
    else:
        # Without a whole reading of the queue, the jobs that are known may not be all.
        has_total = answer.has_ended or answer.is_queued
        share = f"{jobs.done:,} of {counted(jobs.total, 'job')}" if has_total else counted(jobs.done, "job")
        failed = (
            jobs.failed
            and f"{jobs.failed:,} failed"
            + f" or {'was' if jobs.failed == 1 else 'were'} removed" * bool(answer.removed)
        )
        *clauses, last = filter(
            None,
            [
                f"{share} {_is(1 if jobs.total == 1 else jobs.done)} done",
                failed,
                jobs.held and f"{jobs.held:,} {_is(jobs.held)} held",
            ],
        )
        done = joined([joined(clauses), last], " and ") + "."
    is_stuck = jobs.unfinished and not jobs.running
    dagman = dag and ("Its DAGMan job is held." if dag.is_held else dag.has_failed and "The DAG failed.")
    return joined([done, dagman or (is_stuck and "None is running.")], " ")


def _is(number: int) -> str:
    return "is" if number == 1 else "are"


def _end(answer: ProgressAnswer) -> str:
    if answer.has_ended and answer.last_ended:
        took = answer.started and duration(epoch_seconds(answer.last_ended) - epoch_seconds(answer.started))
        return Phrase("It ended at ", moment(answer.last_ended), f", after {took}." if took else ".")
    if (estimate := answer.estimate) and estimate.least_seconds is not None and estimate.most_seconds is not None:
        least, most = rounded(estimate.least_seconds), rounded(estimate.most_seconds)
        is_wide = least != most and estimate.most_seconds > _WIDE * estimate.least_seconds
        when = f"{least} to {most.removeprefix('about ')}" if is_wide else most
        when = f"in {when}" if estimate.least_seconds else f"within {most}"
        return f"{'The others' if answer.jobs.held else 'It'} should end {when}."
    if answer.last_ended and not answer.jobs.unfinished:
        return Phrase("The last one ended at ", moment(answer.last_ended), ".")
    return ""


def rounded(seconds: float) -> str:
    """Word an estimate, without more digits than it deserves."""
    if seconds < 450:
        return "a few minutes"
    if seconds < 0.9 * HOUR:
        return f"about {round(seconds / 600) * 10} minutes"
    size, unit = (HOUR, "hour") if seconds < 1.5 * DAY else (DAY, "day")
    return f"about {counted(round(seconds / size), unit)}"


def _no_estimate(answer: ProgressAnswer) -> str | None:
    reason = answer.estimate and answer.estimate.declined
    return f"There is no estimate of its end, because {_NO_ESTIMATE[reason]}." if reason else None


def _tone(answer: ProgressAnswer) -> Tone:
    jobs, dag = answer.jobs, answer.dag
    tolerated = 0 if answer.has_ended else _TOLERATED_FAILURES * (jobs.total - jobs.unfinished)
    is_dag_in_trouble = dag and (dag.is_held or dag.has_failed or dag.failed_nodes > max(tolerated, jobs.failed))
    if jobs.held or jobs.failed > tolerated or is_dag_in_trouble:
        return "bad"
    return "good" if answer.has_ended or jobs.running else "waiting"


def _portions(answer: ProgressAnswer) -> list[Portion]:
    jobs, is_queued = answer.jobs, bool(answer.jobs.unfinished)
    # Each has its label, count, colour and jobs, and whether a zero is worth showing.
    portions: list[tuple[str, int, State, dict[str, str] | None, bool]] = [
        ("done", jobs.done, "succeeded", {"outcome": "Success"}, True),
        ("failed or removed" if answer.removed else "failed", jobs.failed, "failed", _FAILED, is_queued),
        ("ended otherwise", jobs.ended_otherwise, "removed", None, False),
        ("running", jobs.running, "running", {"state": "running"}, is_queued),
        ("idle", jobs.idle, "waiting", {"state": "idle"}, is_queued),
        ("held", jobs.held, "held", {"state": "held"}, is_queued),
        ("still to come", jobs.to_come, "to come", None, False),
    ]
    return [
        Portion(label, Value(number, jobs=which if number else None), state)
        for label, number, state, which, shows_zero in portions
        if number or shows_zero
    ]


def _dag_details(answer: ProgressAnswer) -> Iterator[str]:
    if answer.retried:
        tries = "1 failed try" if answer.retried == 1 else f"{answer.retried:,} failed tries"
        yield Phrase(
            Value(tries, jobs=_FAILED), f" {_is(answer.retried)} not counted above, because the workflow tried again."
        )
    if answer.dag and answer.dag.failed_nodes > answer.jobs.failed:
        yield f"DAGMan counts {counted(answer.dag.failed_nodes, 'failed node')}: a node also fails if its script does."
    if answer.dag and answer.dag.nodes_not_run:
        yield f"{counted(answer.dag.nodes_not_run, 'node')} did not run to the end."
    if answer.dag and answer.dag.nodes_of_any_step:
        yield f"The workflow has {counted(answer.dag.nodes_of_any_step, 'node')} still to come, of this step or others."


def _snapshot_warnings(answer: ProgressAnswer) -> Iterator[Sentence]:
    if answer.has_ended:
        return
    if not (snapshot := answer.snapshot):
        yield Sentence("The archive has no snapshot of the queues, so jobs that have not ended are missing.", "warning")
        return
    if snapshot.stale:
        text = Phrase("The queue was last read at ", moment(snapshot.time), ", and may have changed much since.")
        yield Sentence(text, "warning")
    if snapshot.missing_schedds:
        schedds = some_of([named("schedd", schedd) for schedd in snapshot.missing_schedds])
        yield Sentence(Phrase("The snapshot lacks ", schedds, ", so any jobs queued there are missing."), "warning")
    if snapshot.is_before_submission and not answer.is_queued:
        yield Sentence("Jobs were submitted after the queue was last read, so there may be more.", "warning")
    if snapshot.may_be_unnamed:
        yield Sentence("The snapshot has small tasks without their names, so this one may still have jobs.", "warning")


def step_blocks(steps: Sequence[Step]) -> Iterator[Block]:
    yield Timeline([_timeline_row(step) for step in steps[:STEPS_WITH_WAITS]])
    figures = [[step.jobs, step.failed, step.wait_seconds, step.run_seconds] for step in steps]
    rows: list[list[Cell]] = [[step.step, *row] for step, row in zip(steps, figures, strict=True)]
    yield Table("steps", _STEP_COLUMNS, [*rows, ["All steps", *map(sum, zip(*figures, strict=True))]], sums=1)
    notes = [
        "A step is drawn as waiting while any job waits to begin, and as running from its first start to its last end.",
        len(steps) > STEPS_WITH_WAITS and f"Only the first {STEPS_WITH_WAITS} steps are drawn.",
        "The table adds up the times of the finished jobs, each try of a node included.",
        len(steps) == MAX_STEPS and f"It has only {MAX_STEPS:,} steps.",
    ]
    yield Sentence(joined(notes, " "), "note")


def _timeline_row(step: Step) -> TimelineRow:
    def span(start: str, end: str, state: State) -> Span:
        first, last = epoch_seconds(start), epoch_seconds(end)
        tooltip = f"Some jobs were {state} over {duration(max(last - first, 0))}"
        return Span(first, last, state, tooltip, "upper" if state == "waiting" else "lower")

    spans = [span(start, end, "waiting") for start, end in step.waits]
    if step.first_started and step.last_ran:
        spans.append(span(step.first_started, step.last_ran, "running"))
    return TimelineRow(named("subtask", step.step), spans)
