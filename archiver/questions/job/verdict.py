"""What happened to a job, or to a cluster's jobs, in a sentence or two."""

from collections import Counter
from collections.abc import Iterator

from archiver.questions.blocks import Block, Code, Heading, Portion, Progress, Sentence, State, Tone
from archiver.questions.formatting import Phrase, Value, counted, duration, joined, moment, named
from archiver.questions.job.question import JobAnswer, QueueState
from archiver.questions.job.story import Execution, JobDetails, JobEnd
from archiver.questions.why.wording import label_of

_DOING = {"Idle": "waiting to start", "TransferringOutput": "sending back its output"}
_STATE_OF_STATUS: dict[str | None, State] = {"Idle": "waiting", "Held": "held"}
_ENDED = ("Completed", "Removed", "Ended")


def job_verdict(story: JobDetails, answer: JobAnswer) -> Iterator[Block]:
    """Say how the job ended or what it is doing, and then why it waits or how to end its hold."""
    queue, end = answer.queue, story.end
    if answer.just_ended:
        news = "This job has just ended, and its record is on its way to the archive."
        if end:
            verdict, *reasons = _ending(story, end)
            yield from (verdict, Sentence(news), *reasons)
        else:
            yield Sentence(news, "waiting")
            yield Sentence(Phrase("The rest of this is what was known at ", moment(answer.as_of), "."), "note")
    elif end:
        yield from _ending(story, end)
        if queue:
            yield Sentence("This job has ended, and its record goes to the archive once it has left the queue.")
    elif queue:
        yield from _in_queue(story, queue, answer.as_of)
    else:
        yield Sentence("This job has run, and has no end in the archive yet. It may still be in the queue.", "waiting")


def _where(run: Execution) -> Phrase:
    places = {" on ": named("host", run.host), " at ": named("site", run.site)}
    return joined((Phrase(*place) for place in places.items() if place[1]), "")


def _reason_for(what: str, text: str | None) -> Iterator[Sentence]:
    if text:
        yield Sentence(f'The reason given for the {what} is "{text.rstrip(".")}".')


def _ending(story: JobDetails, end: JobEnd) -> Iterator[Sentence]:
    run, cause = story.last_run, named("cause", end.cause)
    ran = Phrase(" after running for ", duration(run.run_seconds)) if run and run.run_seconds is not None else ""
    ran += _where(run) if run else ""
    if end.outcome == "Success":
        starts = f" It was started {story.starts:,} times." if (story.starts or 0) > 1 else ""
        yield Sentence("This job succeeded" + ran + "." + starts, "good")
    elif end.outcome == "Removed" and not cause:
        yield Sentence("This job was removed" + ran + f", which is {end.meaning}.", "good")
    elif end.outcome == "Removed":
        hold = story.hold if end.last_status == "Held" else None
        if hold:
            when = " while it was held" if run else " while it was held, and never ran"
        else:
            when = " before it ever ran" if not run else " while it waited to run again" if end.last_status else ran
        text = "This job was removed" + when + "."
        if hold and hold.meaning:
            text += f" It was held because {hold.meaning}."
        yield Sentence(text, "bad")
        yield from _reason_for("hold", hold.text if hold else None)
        yield from _reason_for("removal", end.reason)
    elif cause:
        yield Sentence(Phrase("This job failed with ", cause, f": {end.meaning}."), "bad")
        if ran:
            yield Sentence("It ended" + ran + ".")
    else:
        yield Sentence("This job ended" + ran + ", but the ad does not say how.", "waiting")


def _in_queue(story: JobDetails, queue: QueueState, as_of: str | None) -> Iterator[Block]:
    status = queue.status or "queued"
    doing = _DOING.get(status, status.lower())
    if as_of:
        text = Phrase("At ", moment(as_of), f" this job was {doing}")
    else:
        text = (
            Phrase(f"This job has been {doing} for ", duration(queue.seconds))
            if queue.since
            else Phrase(f"This job is {doing}")
        )
    hold = story.hold if status == "Held" else None
    if hold and hold.meaning:
        text += f", because {hold.meaning}"
    elif story.last_run and status not in _STATE_OF_STATUS:
        text += _where(story.last_run)
    tones: dict[str, Tone] = {"Held": "bad", "Idle": "waiting", "Suspended": "waiting"}
    yield Sentence(text + ".", tones.get(status, "good"))
    yield from _reason_for("hold", hold.text if hold else None)
    if as_of:
        yield Sentence("That is when a snapshot of the queue last named it. It may have moved on since.", "note")
    if queue.fix:
        yield from (Heading("What to do"), Sentence(queue.fix))
        yield from map(Code, queue.commands)
    for reason in queue.reasons:
        yield from (Heading(f"Why it waits: {label_of(reason)}"), Sentence(reason.text))


def cluster_verdict(answer: JobAnswer) -> Iterator[Block]:
    """Count a cluster's jobs by what has become of them, in words and as a bar."""
    counts, otherwise = Counter[State](), 0
    if summary := answer.summary:
        failed = summary.failed + sum(part.failed for part in summary.left_out)
        finished = summary.jobs + sum(part.jobs for part in summary.left_out)
        counts.update({"succeeded": summary.succeeded, "failed": failed})
        otherwise = finished - counts.total()
    statuses = Counter(answer.queued_totals or [job.status or "" for job in answer.queued])
    ended = sum(statuses.pop(status, 0) for status in _ENDED)
    for status, jobs in statuses.items():
        counts[_STATE_OF_STATUS.get(status, "running")] += jobs
    counts["to come"] = sum(reason.jobs or 0 for reason in answer.unmaterialized)
    if not (total := counts.total() + ended + otherwise):
        return
    portions = [Portion(state, Value(jobs), state) for state, jobs in counts.items() if jobs]
    others = {"ended otherwise": otherwise, "just ended": ended}
    portions += [Portion(label, Value(jobs), "removed") for label, jobs in others.items() if jobs]
    tone: Tone = "bad" if counts["failed"] or counts["held"] else "good" if counts["succeeded"] == total else "waiting"
    # Neither the queue nor the archive has a job that has just ended, so the cluster may have more.
    jobs_known = counted(total, "known job" if answer.queued or counts["to come"] else "finished job")
    figures = joined(f"{portion.count} {portion.label}" for portion in portions)
    yield Sentence(f"This cluster has {jobs_known}: {figures}.", tone)
    yield Progress(portions)
