"""The wording of `job`."""

from collections.abc import Iterator

from archiver.questions.blocks import Block, Break, Cell, Facts, Heading, Sentence, Table
from archiver.questions.formatting import core_hours, counted, duration, joined, megabytes, percent
from archiver.questions.job.failures import JobsSummary
from archiver.questions.job.question import JobAnswer
from archiver.questions.job.queued import QueueState
from archiver.questions.job.queued_wording import queued_blocks, status_of, waiting_blocks
from archiver.questions.job.story import ArchivedAttempt, Interruption, JobDetails, Peers
from archiver.questions.job.transfers import FileTransfer
from archiver.questions.totals import LeftOut
from archiver.questions.wording import left_out_notes, no_match

_MAX_TRANSFERS = 30


def job_blocks(answer: JobAnswer, prefix: str, *, only_failed: bool) -> Iterator[Block]:
    yield from (Sentence(problem, "warning") for problem in answer.pool_problems)
    if answer.queued:
        yield from queued_blocks(answer.queued, answer.queued_totals)
    if answer.choices:
        yield Sentence("Several match. Give one of these ids, or --schedd.")
        rows = [(each.id, each.schedd, each.jobs, each.user, each.task, each.ended) for each in answer.choices]
        yield Table(["Id", "Schedd", "Jobs", "User", "Task", "Ended"], rows)
    elif answer.job:
        yield from _story(answer.job, answer.queue)
    elif answer.summary:
        yield from _summary(answer.summary, only_failed=only_failed)
    elif not answer.queued:
        yield no_match(prefix, "failed job" if only_failed else "job")
        if answer.pool_asked and not answer.pool_problems:
            yield Sentence("No job in the pool's queues matches either.")


def _story(story: JobDetails, queue: QueueState | None) -> Iterator[Block]:
    end = story.end
    verdict = (end.cause or end.outcome or "unknown").lower() if end else "no end in the archive yet"
    yield Heading(f"Job {story.job} on {story.schedd}: {status_of(queue) if queue else verdict}")
    yield Facts(
        [(label, str(text)) for label, text in (*_identity(story), *_life(story, queue), *_usage(story)) if text]
    )
    if queue:
        yield from waiting_blocks(queue)
    if story.attempts:
        yield Heading("Attempts")
        yield Table(["#", "Started", "Ran", "Site", "Host", "End", "Why"], list(map(_attempt_row, story.attempts)))
    if (story.starts or 0) > max(len(story.attempts), 1):
        yield Break()
        yield Sentence(
            f"It started {story.starts} times, and the archive holds {counted(len(story.attempts), 'attempt')}. "
            "The setting history.epochs archives each one."
        )
    resources = list(_resource_rows(story))
    if queue and not story.last_run:  # its ad holds estimates in place of what it used
        yield from (Break(), Table(["", "Requested"], [row[:2] for row in resources]))
    elif resources:
        yield Break()
        yield Table(["On one node" if (story.nodes or 1) > 1 else "", "Requested", "Used", "Share"], resources)
    if story.transfers:
        yield from _transfers(story.transfers)
    if story.shadow_errors:
        yield Heading("Shadow errors")
        yield Table(
            ["Time", "Class", "Message"], [(each.time, each.class_, each.message) for each in story.shadow_errors]
        )
    if story.comparison:
        yield from _comparison(story.comparison)


def _transfers(transfers: list[FileTransfer]) -> Iterator[Block]:
    failed = [each for each in transfers if each.success is False]
    first = {*map(id, [*failed, *(each for each in transfers if each.success is not False)][:_MAX_TRANSFERS])}
    shown = [each for each in transfers if id(each) in first]
    yield Heading("Transfers")
    headings = ["Attempt", "Direction", "URL", "Endpoint", "MB", "Seconds", "MB/s", "Result"]
    yield Table(headings, list(map(_transfer_row, shown)))
    if len(shown) < len(transfers):
        yield Sentence(f"These are {len(shown)} of {len(transfers):,} files, failures first. --json lists them all.")
    if errors := list(dict.fromkeys(each.error for each in shown if each.error)):
        yield Facts([("Error", error) for error in errors])


def _transfer_row(transfer: FileTransfer) -> list[Cell]:
    def millions(value: float | None) -> str | None:
        return None if value is None else f"{value / 1e6:,.2f}"

    result = {True: "ok", False: joined(["failed", transfer.error_class], ": "), None: None}[transfer.success]
    seconds = None if transfer.seconds is None else f"{transfer.seconds:,.1f}"
    where = [transfer.attempt, transfer.direction, transfer.url, transfer.endpoint]
    return [*where, millions(transfer.bytes), seconds, millions(transfer.bytes_per_second), result]


def _identity(story: JobDetails) -> Iterator[tuple[str, Cell]]:
    workflow, files = story.workflow or {}, story.files
    yield from (("Id", story.id), ("User", story.user), ("Task", story.task))
    yield from (("Project", story.project), ("Group", story.group))
    parts = (f"{part} {workflow[part]}" for part in ("run", "step", "node", "retry") if part in workflow)
    yield "Workflow", joined([workflow.get("system"), *parts])
    yield from (("Manager", workflow.get("manager")), ("Debug log", workflow.get("debug_log")))
    is_transferred = str(workflow.get("debug_log")).startswith(f"{files['directory']}/")
    if is_transferred and story.end and story.end.outcome == "Removed":
        yield "", "It may be missing, because HTCondor brings back no files from a job that is removed."
    yield "Command", joined([story.command, story.arguments], " ")
    yield "Directory", files["directory"]
    logs = (name for name in ("output", "error", "log") if files[name] not in (None, "/dev/null"))
    yield "Files", joined(f"{name} {files[name]}" for name in logs)


def _life(story: JobDetails, queue: QueueState | None) -> Iterator[tuple[str, Cell]]:
    run, hold, eviction, end = story.last_run, story.hold, story.eviction, story.end
    yield "Submitted", story.submitted
    yield "Waited", duration(story.wait_seconds)
    if run and queue and queue.status == "Running":
        parts = {"since": run.started, "on": run.host, "at": run.site}
        yield "Running", " ".join(f"{word} {value}" for word, value in parts.items() if value)
    elif run:
        parts = {"for": duration(run.run_seconds), "from": run.started, "on": run.host, "at": run.site}
        yield "Last ran", " ".join(f"{word} {value}" for word, value in parts.items() if value)
    elif end and end.outcome == "Removed":
        yield "Last ran", "never"
    if eviction:
        yield "Evicted", _explained(eviction)
        yield "", eviction.text
    if hold:
        times = f"{hold.times} times; last with " if (hold.times or 0) > 1 else ""
        yield "Held", times + _explained(hold)
        yield "", hold.text
        yield "Released", hold.released
    if end:
        yield "Ended", joined([end.time, joined([end.cause, end.meaning], ": ")])
        yield "", end.reason


def _usage(story: JobDetails) -> Iterator[tuple[str, Cell]]:
    yield "Nodes", _number(story.nodes) if story.nodes != 1 else None
    yield "Cores", _number(story.cores)
    yield "GPUs", _number(story.gpus or None)
    efficiency = _percentage(story.cpu_efficiency_percent)
    hours = story.core_hours and core_hours(story.core_hours)
    yield "Usage", joined([hours, efficiency and f"CPU efficiency {efficiency}"])
    totals = "totals count it" if story.is_counted else "totals leave it out"
    if story.usage_class == "mirror":
        yield "Mirror", f"it repeats the usage of the job that it was routed or sent to; {totals}"
    elif story.usage_class == "no_slot":
        yield "No slot", f"the schedd {'ran' if story.last_run else 'runs'} it itself; {totals}"
    yield "Set aside", joined(f"{name} = {value}" for name, value in story.invalid.items())
    yield "Flags", joined(story.flags)


def _explained(reason: Interruption) -> str:
    code = joined([reason.code and f"code {reason.code}", reason.subcode and f"subcode {reason.subcode}"])
    return joined([code, reason.meaning], ": ") or "with no code"


def _attempt_row(attempt: ArchivedAttempt) -> list[Cell]:
    ending = attempt.cause or (attempt.outcome or "unknown").lower()
    why = (attempt.reason.text or attempt.reason.meaning) if attempt.reason else None
    return [attempt.attempt, attempt.started, duration(attempt.run_seconds), attempt.site, attempt.host, ending, why]


def _number(value: float | None) -> str | None:
    return None if value is None else f"{round(value, 2):g}"


def _percentage(value: float | None) -> str | None:
    return None if value is None else percent(value / 100)


def _resource_rows(story: JobDetails) -> Iterator[list[Cell]]:
    for label, use, show in (
        ("Memory", story.resources["memory_mb"], megabytes),
        ("Disk", story.resources["disk_mb"], megabytes),
        ("Cores", story.resources["cpus"], _number),
        ("GPUs", story.resources["gpus"], _number),
        ("Run time", story.resources["run_seconds"], duration),
    ):
        if use.requested or use.used:
            share = use.used / use.requested if use.requested and use.used is not None else None
            yield [label, show(use.requested), show(use.used), percent(share)]


def _comparison(peers: Peers) -> Iterator[Block]:
    yield Heading(f"Beside the {counted(peers.jobs, 'other job')} of its task and step")
    facts = [f"{peers.failed:,} failed"]
    if peers.same_cause is not None:
        facts.append(f"{peers.same_cause:,} with this cause")
    if peers.on_host:
        facts.append(f"{peers.failed_on_host:,} of the {peers.on_host:,} on its host")
    yield Sentence("; ".join(facts) + ".")
    yield from left_out_notes(peers.left_out)
    compared = (
        ("Run time", peers.run_seconds, duration),
        ("Time to last start", peers.wait_seconds, duration),
        ("Memory", peers.memory_mb, megabytes),
        ("CPU efficiency", peers.cpu_efficiency_percent, _percentage),
    )
    rows = [[label, show(each.job), show(each.median), show(each.p95)] for label, each, show in compared]
    yield Table(["", "This job", "Median", "95th percentile"], [row for row in rows if any(row[1:])])


def _summary(summary: JobsSummary, *, only_failed: bool) -> Iterator[Block]:
    jobs, failed = summary.jobs, summary.failed
    yield Heading(f"{counted(jobs, 'job')}, of which {failed:,} failed ({percent(failed / max(jobs, 1))}).")
    yield from left_out_notes(summary.left_out)
    for suspect in summary.suspects:
        others = "at other sites" if suspect.compared_with == "sites" else "on the site's other hosts"
        yield Sentence(
            f"{suspect.kind.title()} {suspect.host or suspect.site} fails far more than the others: "
            f"{suspect.failed:,} of {suspect.jobs:,} jobs ({percent(suspect.failure_rate)}), "
            f"against {percent(suspect.rate_elsewhere)} for the same tasks {others}.",
            "warning",
        )
    for title, causes in (("By cause", summary.causes), ("By cause, of jobs with no slot", summary.no_slot_causes)):
        if causes:
            yield Heading(title)
            rows = [(row.cause, row.jobs, row.core_hours, row.meaning) for row in causes]
            yield Table(["Cause", "Jobs", "Core hours", "Meaning"], rows)
    shown = (row for row in summary.sites if row.failed or not only_failed)
    if sites := [
        (row.site or "(none)", row.jobs, row.failed, percent(row.failure_rate), row.main_cause) for row in shown
    ]:
        yield Heading("By site")
        yield Table(["Site", "Jobs", "Failed", "Rate", "Main cause"], sites)
    latest = [
        (job.id, job.ended, duration(job.run_seconds), job.host, job.cause or job.outcome) for job in summary.latest
    ]
    parts: list[JobsSummary | LeftOut] = [summary, *summary.left_out]
    total = sum(part.failed for part in parts) if only_failed else sum(part.jobs for part in parts)
    more = f": {len(latest):,} of {total:,}, and --limit 0 lists all" if len(latest) < total else ""
    yield Heading(f"Latest {'failures' if only_failed else 'jobs'}{more}")
    yield Table(["Id", "Ended", "Ran", "Host", "End"], latest)
