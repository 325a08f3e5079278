"""The wording of one job's story, from its verdict to its details."""

from collections.abc import Iterator
from dataclasses import astuple

from archiver.questions.blocks import Block, Facts, Heading, Sentence, Table, TableColumn, column, name_column
from archiver.questions.formatting import (
    Cell,
    Phrase,
    Value,
    core_hours,
    counted,
    duration,
    for_admin,
    joined,
    moment,
    named,
    percent,
)
from archiver.questions.job.question import JobAnswer, QueueState
from archiver.questions.job.story import ArchivedAttempt, FileTransfer, Interruption, JobDetails, Peers
from archiver.questions.job.timeline import job_timeline
from archiver.questions.job.verdict import job_verdict
from archiver.questions.measures import Unit
from archiver.questions.wording import HOW_TO_GET_ATTEMPTS, left_out_notes

_MAX_TRANSFERS = 30
_TRANSFER_COLUMNS = (
    *(column("attempt"), column("direction"), TableColumn("url", "URL"), column("endpoint")),
    TableColumn("mb", "MB", decimals=2),
    TableColumn("seconds", "Took", Unit.SECONDS),
    TableColumn("mb_per_second", "MB/s", Unit.MB_PER_SECOND, decimals=2),
    column("result"),
)
# The label and unit of each figure that is compared with its request, or with other jobs.
_RESOURCES = {
    "memory_mb": ("Memory", Unit.MIB),
    "disk_mb": ("Disk", Unit.MIB),
    "cpus": ("Cores", Unit.NUMBER),
    "gpus": ("GPUs", Unit.NUMBER),
    "run_seconds": ("Run time", Unit.SECONDS),
}

Fact = tuple[str, str | Value | None]


def story_heading(story: JobDetails, answer: JobAnswer) -> Heading:
    state = "just ended" if answer.just_ended and not story.end else _state(story, answer.queue)
    return Heading(Phrase(f"Job {story.job} on ", named("schedd", story.schedd), ": ", state))


def story_blocks(story: JobDetails, answer: JobAnswer) -> Iterator[Block]:
    queue = answer.queue
    yield from job_verdict(story, answer)
    yield job_timeline(story, answer)
    if queue and queue.reasons and not answer.as_of:
        yield from _waiting(queue)
    if (story.starts or 0) > len(story.attempts) + (not story.end or not story.attempts):
        held = f"The archive holds {counted(len(story.attempts), 'attempt')} of its {story.starts} runs. "
        yield Sentence(held + HOW_TO_GET_ATTEMPTS, "note")
    yield from _resources(story, has_run=bool((story.last_run or story.end) and not answer.as_of))
    if story.comparison:
        yield from _comparison(story.comparison)
    if story.attempts:
        yield Heading("Attempts")
        columns = [TableColumn("attempt", "#"), column("started", Unit.TIME), column("ran", Unit.SECONDS)]
        columns += [
            name_column("site"),
            name_column("host"),
            TableColumn("requested_memory_mb", "Memory asked", Unit.MIB),
        ]
        columns += [column("end", entity="cause"), column("why")]
        yield Table("attempts", columns, list(map(_attempt_row, story.attempts)))
    if story.transfers:
        yield from _transfers(story.transfers)
    if story.shadow_errors:
        yield Heading("Shadow errors")
        columns = [column("time", Unit.TIME), column("class"), column("message")]
        yield Table("shadow-errors", columns, list(map(astuple, story.shadow_errors)))
    yield Heading("Details")
    yield Facts([(label, text) for label, text in (*_life(story, queue), *_usage(story), *_identity(story)) if text])


def _state(story: JobDetails, queue: QueueState | None) -> str | Value:
    if queue:
        status = "transferring output" if queue.status == "TransferringOutput" else (queue.status or "queued").lower()
        return joined([status, duration(queue.seconds)], " for ")
    if not story.end:
        return "no end in the archive yet"
    verdict = (story.end.cause or story.end.outcome or "unknown").lower()
    return named("cause", verdict) if verdict == story.end.cause else verdict


def _identity(story: JobDetails) -> Iterator[Fact]:
    workflow, files = story.workflow or {}, story.files
    yield "Id", story.id
    for entity in ("user", "task", "project", "group", "schedd"):
        yield entity.title(), named(entity, getattr(story, entity) or None)
    parts = (f"{part} {workflow[part]}" for part in ("run", "step", "node", "retry") if part in workflow)
    yield "Workflow", joined([workflow.get("system"), *parts])
    yield from (("Manager", Value(workflow.get("manager"))), ("Debug log", Value(workflow.get("debug_log"))))
    is_transferred = str(workflow.get("debug_log")).startswith(f"{files['directory']}/")
    if is_transferred and story.end and story.end.outcome == "Removed":
        yield "", "It may be missing, because HTCondor brings back no files from a job that is removed."
    yield "Command", joined([story.command, story.arguments], " ")
    yield "Directory", files["directory"]
    logs = (name for name in ("output", "error", "log") if files[name] not in (None, "/dev/null"))
    yield "Files", joined(f"{name} {files[name]}" for name in logs)


def _life(story: JobDetails, queue: QueueState | None) -> Iterator[Fact]:
    run, hold, eviction, end = story.last_run, story.hold, story.eviction, story.end
    yield "Submitted", moment(story.submitted)
    yield "Waited", duration(story.wait_seconds)
    if run:
        is_running, started = queue and queue.status == "Running", moment(run.started)
        when = {"since ": started} if is_running else {"for ": duration(run.run_seconds), "from ": started}
        parts = when | {"on ": named("host", run.host), "at ": named("site", run.site)}
        yield "Running" if is_running else "Last ran", joined((Phrase(*part) for part in parts.items() if part[1]), " ")
    elif end and end.outcome == "Removed":
        yield "Last ran", "never"
    yield "Suspended", duration(story.suspended_seconds or None)
    if eviction:
        yield "Evicted", _explained(eviction) if eviction.code else eviction.text
        yield "", eviction.text if eviction.code else None
    if hold:
        times = f"{hold.times} times; last with " if (hold.times or 0) > 1 else ""
        yield "Held", times + _explained(hold)
        yield "", hold.text
        yield "Released", hold.released
    if end:
        yield "Ended", joined([moment(end.time), joined([named("cause", end.cause), end.meaning], ": ")])
        yield "", end.reason


def _usage(story: JobDetails) -> Iterator[Fact]:
    yield "Nodes", Value(story.nodes) if story.nodes != 1 else None
    yield "Cores", Value(story.cores)
    yield "GPUs", Value(story.gpus or None)
    efficiency = Value(story.cpu_efficiency_percent, Unit.PERCENT)
    hours = story.core_hours and core_hours(story.core_hours)
    yield "Usage", joined([hours, efficiency and Phrase("CPU efficiency ", efficiency)])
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


def _waiting(queue: QueueState) -> Iterator[Block]:
    """Give the evidence for the reasons why an idle job waits."""
    if queue.rejection:
        rejected = Phrase("The negotiator last turned it away at ", moment(queue.rejected))
        yield Sentence(rejected + f', saying "{queue.rejection}".')
    if taken := moment(queue.snapshot):
        yield Sentence(Phrase("Free slots, quotas and priorities are those of the snapshot of ", taken, "."), "note")
    elif queue.reasons[0].reason != "needs_no_slot":
        yield Sentence("There is no recent snapshot, so free slots, quotas and priorities were not checked.", "note")
    if match := queue.match:
        yield Heading(f"Its Requirements against {'a sample of ' * match.is_sample}{counted(match.slots, 'slot')}")
        rows = [(clause.slots, clause.text or "(withheld)") for clause in match.clauses]
        rows += [(match.meet_requirements, "all clauses"), (match.accept_job, "and the slot's START")]
        rows.append((match.have_room, "and have room now"))
        yield Table("its-requirements-against-slots", [column("slots"), column("meet")], rows)


def _attempt_row(attempt: ArchivedAttempt) -> list[Cell | Value]:
    ending = attempt.cause or Value((attempt.outcome or "unknown").lower())
    why = (attempt.reason.text or attempt.reason.meaning) if attempt.reason else None
    return [
        attempt.attempt,
        attempt.started,
        attempt.run_seconds,
        attempt.site,
        attempt.host,
        attempt.requested_memory_mb,
        ending,
        why,
    ]


def _resources(story: JobDetails, *, has_run: bool) -> Iterator[Block]:
    """Compare use with requests. Until a queued job has run, its ad holds estimates in place of its use."""
    rows: list[list[Cell | Value]] = []
    for key, (label, unit) in _RESOURCES.items():
        requested, used = astuple(story.resources[key])
        if requested or (used and has_run):
            share = used / requested if requested and used is not None else None
            amounts = (amount and round(amount, 2) if unit is Unit.NUMBER else amount for amount in (requested, used))
            rows.append([label, *(Value(amount, unit) for amount in amounts), share])
    resource = TableColumn("resource", "On one node" if has_run and (story.nodes or 1) > 1 else "")
    columns = [resource, column("requested"), *([column("used"), column("share", Unit.SHARE)] if has_run else [])]
    if rows:
        yield Heading("What it asked for and used" if has_run else "What it asked for")
        yield Table("share", columns, [row[: len(columns)] for row in rows])


def _transfers(transfers: list[FileTransfer]) -> Iterator[Block]:
    failures_first = sorted(range(len(transfers)), key=lambda at: transfers[at].success is not False)
    shown = [transfers[at] for at in sorted(failures_first[:_MAX_TRANSFERS])]
    yield Heading("Transfers")
    yield Table("transfers", _TRANSFER_COLUMNS, list(map(_transfer_row, shown)))
    if len(shown) < len(transfers):
        yield Sentence(
            f"These are {len(shown)} of {len(transfers):,} files, failures first."
            + for_admin(" --json lists them all.")
        )
    if errors := dict.fromkeys(file.error for file in shown if file.error):
        yield Facts([("Error", error) for error in errors])


def _transfer_row(file: FileTransfer) -> list[Cell]:
    size, speed = (amount and amount / 1e6 for amount in (file.bytes, file.bytes_per_second))
    result = {True: "ok", False: joined(["failed", file.error_class], ": "), None: None}[file.success]
    return [file.attempt, file.direction, file.url, file.endpoint, size, file.seconds, speed, result]


def _failures_among(peers: Peers) -> Iterator[str]:
    yield f"The same task and step has {counted(peers.jobs, 'other finished job')}."
    if not peers.failed:
        yield "None of them failed." if peers.jobs > 1 else "That job did not fail."
    elif peers.jobs == 1:
        yield f"That job failed{' for the same reason as this one' * bool(peers.same_cause)}."
    else:
        same = f", {Value(peers.same_cause) if peers.same_cause else 'none'} for the same reason as this job" * (
            peers.same_cause is not None
        )
        yield f"Of those, {peers.failed:,} failed ({percent(peers.failed / peers.jobs)}){same}."
    if peers.on_host and peers.failed_on_host:
        runs, share = counted(peers.on_host, "run"), percent(peers.failed_on_host / peers.on_host)
        yield f"On the machine that this job ran on, {peers.failed_on_host:,} of the task's {runs} failed ({share})."


def _comparison(peers: Peers) -> Iterator[Block]:
    yield Heading("Compared with the rest of its task")
    yield Sentence(" ".join(_failures_among(peers)))
    yield from left_out_notes(peers.left_out)
    rows: list[list[Cell | Value]] = [
        [label, *(Value(figure, unit) for figure in astuple(figures))]
        for label, figures, unit in (
            ("Run time", peers.run_seconds, Unit.SECONDS),
            ("Time to last start", peers.wait_seconds, Unit.SECONDS),
            ("Memory", peers.memory_mb, Unit.MIB),
            ("CPU efficiency", peers.cpu_efficiency_percent, Unit.PERCENT),
        )
    ]
    columns = [TableColumn("figure", ""), column("this_job"), TableColumn("median", "Typical job")]
    columns.append(TableColumn("95th_percentile", "95% are within"))
    yield Table("beside-the-other-jobs-of-its-task-and-step", columns, [row for row in rows if any(row[1:])])
