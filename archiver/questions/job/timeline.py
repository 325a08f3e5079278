"""A job's waits, runs and transfers on a time line."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archiver.core.times import epoch_seconds
from archiver.questions.blocks import Span, State, Timeline, TimelineRow
from archiver.questions.formatting import Phrase, Value, counted, duration, joined, named
from archiver.questions.job.question import JobAnswer
from archiver.questions.job.story import Execution, JobDetails

_MAX_RUN_ROWS = 8
_MAX_SPANS = 200  # of one row
_STATE_OF_OUTCOME: dict[str | None, State] = {
    "Success": "succeeded",
    "Failure": "failed",
    "Signal": "failed",
    "Removed": "removed",
    "Held": "stopped by a hold",
    "Evicted": "evicted",
}


class _Run(NamedTuple):
    span: Span
    execution: Execution
    ending: str | Value


def job_timeline(story: JobDetails, answer: JobAnswer) -> Timeline:
    """Draw the job up to its end, or else up to the time at which it was last seen."""
    status = answer.queue.status if answer.queue else None
    last_seen = story.end.time if story.end else answer.as_of
    until = epoch_seconds(last_seen) if last_seen else time.time() if answer.queue else 0
    runs = _runs(story, until, is_in_slot=status in ("Running", "Suspended", "TransferringOutput"))
    missing = max((story.starts or 0) - len(runs), 0)
    waits = list(_waits(story, runs, until, has_all_runs=not missing))
    if answer.queue and status == "Held" and waits:
        last = waits.pop() if waits[-1].end == until else Span(until, until, "waiting")
        since = max(epoch_seconds(answer.queue.since), last.start) if answer.queue.since else last.start
        waits += [*_wait(last.start, since, last.state), *_wait(since, until, "held")]
    rows = [TimelineRow("Waiting", waits[-_MAX_SPANS:], "" if missing else _in_all(waits))]
    if earlier := [run.span for run in runs[:-_MAX_RUN_ROWS]]:
        rows.append(TimelineRow(counted(len(earlier), "earlier run"), earlier[-_MAX_SPANS:], _in_all(earlier)))
    for number, run in list(enumerate(runs, missing + 1))[-_MAX_RUN_ROWS:]:
        site = run.execution.site and Phrase("at ", named("site", run.execution.site))
        note = joined([joined([_in_all([run.span]), site], " "), run.ending])
        rows.append(TimelineRow(f"Run {number}" if missing or runs[1:] else "Run", [run.span], note))
    transfers = sorted(_transfers(story, runs), key=lambda span: span.state == "failed")
    failed = sum(file.success is False for file in story.transfers)
    note = joined([story.transfers and counted(len(story.transfers), "file"), failed and f"{failed:,} failed"])
    rows.append(TimelineRow("Transfers", transfers[-_MAX_SPANS:], note))
    return Timeline([row for row in rows if row.spans])


def _in_all(spans: Sequence[Span]) -> Value:
    return duration(sum(span.end - span.start for span in spans))


def _runs(story: JobDetails, until: float, *, is_in_slot: bool) -> list[_Run]:
    """List the attempts, and the last run if that is not among them."""
    runs: dict[str, _Run] = {}

    def add(run: Execution, state: State, ending: str | Value, end: float | None = None) -> None:
        if run.started:
            start = epoch_seconds(run.started)
            seconds = max(end - start, 0) if end else run.run_seconds or 0
            tooltip = joined([f"Ran for {duration(seconds)}", run.host and f"on {run.host}"], " ")
            runs[run.started] = _Run(Span(start, start + seconds, state, f"{tooltip}: {ending}"), run, ending)

    for attempt in story.attempts:
        state = _STATE_OF_OUTCOME.get(attempt.outcome, "running")
        add(attempt, state, named("cause", attempt.cause) or ("succeeded" if state == "succeeded" else "ended"))
    if (last := story.last_run) and is_in_slot:
        add(last, "running", "still running", until)
    elif last and last.started not in runs:
        # A job that is removed while it waits has had a run that ended in some other way.
        if (end := story.end) and end.last_status not in ("Idle", "Held") and end.outcome in _STATE_OF_OUTCOME:
            add(last, _STATE_OF_OUTCOME[end.outcome], named("cause", end.cause) or _STATE_OF_OUTCOME[end.outcome])
        else:
            add(last, "running", "ended")
    return [runs[started] for started in sorted(runs)]


def _wait(start: float, end: float, state: State) -> list[Span]:
    text = "Waited" if state == "waiting" else state.capitalize()
    return [Span(start, end, state, f"{text} for {duration(end - start)}")] if end > start else []


def _waits(story: JobDetails, runs: Sequence[_Run], until: float, *, has_all_runs: bool) -> Iterator[Span]:
    """Yield the times between the runs. While a run is missing, such a time may have been that run's."""
    # No record has the time of a release, nor of a hold that stopped no run.
    was_held_idle = story.hold and story.hold.released and all(run.span.state != "stopped by a hold" for run in runs)
    waiting: State = "held or waiting" if was_held_idle else "waiting"
    if story.submitted:
        first_start = epoch_seconds(story.first_started) if story.first_started else until
        yield from _wait(epoch_seconds(story.submitted), first_start, waiting)
    for run, later in zip(runs, [*runs[1:], None], strict=False):
        if later and has_all_runs:
            was_held = run.span.state == "stopped by a hold"
            yield from _wait(run.span.end, later.span.start, "held or waiting" if was_held else waiting)
        elif not later and (not story.end or story.end.last_status in ("Idle", "Held")):
            is_held = story.end and story.end.last_status == "Held"
            yield from _wait(run.span.end, until, "held" if is_held else "waiting")


def _transfers(story: JobDetails, runs: Sequence[_Run]) -> Iterator[Span]:
    for staging in (staging for run in runs for staging in run.execution.staging):
        start, text = epoch_seconds(staging.started), f"All {staging.direction}: {duration(staging.seconds)}"
        yield Span(start, start + staging.seconds, "transfer", text)
    for file in story.transfers:
        if file.started:
            start = epoch_seconds(max(file.started, story.first_started or ""))  # another machine's clock may be behind
            seconds, has_failed = file.seconds or 0, file.success is False
            text = joined([file.url, duration(seconds), has_failed and "failed"])
            yield Span(start, start + seconds, "failed" if has_failed else "transfer", str(text))
