"""The wording of `job`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple

from archiver.questions.blocks import Block, Break, Facts, Heading, Sentence, Table, TableColumn, column, name_column
from archiver.questions.formatting import (
    Cell,
    Phrase,
    Value,
    core_hours,
    counted,
    duration,
    joined,
    moment,
    named,
    percent,
)
from archiver.questions.job.failures import JobRow, JobsSummary
from archiver.questions.job.question import JobAnswer, QueuedRow, QueueState
from archiver.questions.job.story import ArchivedAttempt, FileTransfer, Interruption, JobDetails, Peers
from archiver.questions.measures import CORE_HOURS, Unit
from archiver.questions.report.panel import of_whole_jobs
from archiver.questions.why.wording import heading_of, label_of
from archiver.questions.wording import HOW_TO_GET_ATTEMPTS, left_out_notes, no_match

_MAX_TRANSFERS = 30
_ID, _SITE, _HOST, _JOBS = column("id", entity="job"), name_column("site"), name_column("host"), column("jobs")
_ENDED, _RAN, _END = column("ended", Unit.TIME), column("ran", Unit.SECONDS), column("end", entity="cause")
_FAILED_RUNS = column("failed_runs")
_WHOLE_CORE_HOURS = TableColumn("core_hours", of_whole_jobs(CORE_HOURS).label)
_TRANSFER_COLUMNS = (
    *(column("attempt"), column("direction"), TableColumn("url", "URL"), column("endpoint")),
    TableColumn("mb", "MB", decimals=2),
    TableColumn("seconds", "Seconds", Unit.SECONDS, decimals=1, is_bare=True),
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


def job_sections(answer: JobAnswer, prefix: str, *, only_failed: bool) -> dict[str, list[Block]]:
    """Word the answer, in sections that a page can leave out or replace."""
    sections: dict[str, list[Block]] = {"problems": [Sentence(problem, "warning") for problem in answer.pool_problems]}
    if answer.queued:
        sections["queued"] = list(_queued(answer.queued, answer.queued_totals))
    if answer.unmaterialized:
        sections["unmaterialized"] = [
            block for reason in answer.unmaterialized for block in (Heading(heading_of(reason)), Sentence(reason.text))
        ]
    if answer.choices:
        sections["prompt"] = [Sentence("Several match. Give one of these ids, or --schedd.")]
        rows = [(job.id, job.schedd, job.jobs, job.user, job.task, job.ended) for job in answer.choices]
        columns = [_ID, name_column("schedd"), _JOBS, name_column("user"), name_column("task"), _ENDED]
        sections["choices"] = [Table("ended", columns, rows)]
    elif answer.job:
        sections["story"] = list(_story(answer.job, answer.queue))
    elif answer.summary:
        sections["summary"] = list(_summary(answer.summary, only_failed=only_failed))
        sections["latest"] = list(_latest(answer.summary, only_failed=only_failed))
    elif not (answer.queued or answer.unmaterialized):
        sections["no_match"] = [no_match(prefix, "failed job" if only_failed else "job")]
        if answer.pool_asked and not answer.pool_problems:
            sections["no_match"].append(Sentence("No job in the pool's queues matches either."))
    return sections


def _story(story: JobDetails, queue: QueueState | None) -> Iterator[Block]:
    yield Heading(Phrase(f"Job {story.job} on ", named("schedd", story.schedd), ": ", _verdict(story, queue)))
    yield Facts([(label, text) for label, text in (*_identity(story), *_life(story, queue), *_usage(story)) if text])
    if queue and queue.reasons:
        yield from _waiting(queue)
    if story.attempts:
        yield Heading("Attempts")
        columns = [TableColumn("attempt", "#"), column("started", Unit.TIME), _RAN, _SITE, _HOST]
        columns += [TableColumn("requested_memory_mb", "Memory", Unit.MIB), _END, column("why")]
        yield Table("attempts", columns, list(map(_attempt_row, story.attempts)))
    if (story.starts or 0) > max(len(story.attempts), 1):
        yield Break()
        yield Sentence(
            f"It started {story.starts} times, and the archive holds {counted(len(story.attempts), 'attempt')}. "
            + HOW_TO_GET_ATTEMPTS
        )
    yield from _resources(story, has_run=bool(story.last_run or not queue))
    if story.transfers:
        yield from _transfers(story.transfers)
    if story.shadow_errors:
        yield Heading("Shadow errors")
        columns = [column("time", Unit.TIME), column("class"), column("message")]
        yield Table("shadow-errors", columns, list(map(astuple, story.shadow_errors)))
    if story.comparison:
        yield from _comparison(story.comparison)


def _verdict(story: JobDetails, queue: QueueState | None) -> str | Value:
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
    for entity in ("user", "task", "project", "group"):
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
        yield "Evicted", _explained(eviction)
        yield "", eviction.text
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
    """Say why an idle job waits."""
    for reason in queue.reasons:
        yield from (Heading(f"Why it waits: {label_of(reason)}"), Sentence(reason.text))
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
        if requested or used:
            share = used / requested if requested and used is not None else None
            amounts = (amount and round(amount, 2) if unit is Unit.NUMBER else amount for amount in (requested, used))
            rows.append([label, *(Value(amount, unit) for amount in amounts), share])
    resource = TableColumn("resource", "On one node" if has_run and (story.nodes or 1) > 1 else "")
    columns = [resource, column("requested"), *([column("used"), column("share", Unit.SHARE)] if has_run else [])]
    if rows:
        yield from (Break(), Table("share", columns, [row[: len(columns)] for row in rows]))


def _transfers(transfers: list[FileTransfer]) -> Iterator[Block]:
    failures_first = sorted(range(len(transfers)), key=lambda at: transfers[at].success is not False)
    shown = [transfers[at] for at in sorted(failures_first[:_MAX_TRANSFERS])]
    yield Heading("Transfers")
    yield Table("transfers", _TRANSFER_COLUMNS, list(map(_transfer_row, shown)))
    if len(shown) < len(transfers):
        yield Sentence(f"These are {len(shown)} of {len(transfers):,} files, failures first. --json lists them all.")
    if errors := dict.fromkeys(file.error for file in shown if file.error):
        yield Facts([("Error", error) for error in errors])


def _transfer_row(file: FileTransfer) -> list[Cell]:
    size, speed = (amount and amount / 1e6 for amount in (file.bytes, file.bytes_per_second))
    result = {True: "ok", False: joined(["failed", file.error_class], ": "), None: None}[file.success]
    return [file.attempt, file.direction, file.url, file.endpoint, size, file.seconds, speed, result]


def _comparison(peers: Peers) -> Iterator[Block]:
    yield Heading(f"Beside the {counted(peers.jobs, 'other job')} of its task and step")
    same_cause = peers.same_cause is not None and f"{peers.same_cause:,} with this cause"
    on_host = peers.on_host and f"{peers.failed_on_host:,} of {counted(peers.on_host, 'run')} on its host failed"
    yield Sentence(joined([f"{peers.failed:,} failed", same_cause, on_host], "; ") + ".")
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
    columns = [TableColumn("figure", ""), column("this_job"), column("median"), column("95th_percentile")]
    yield Table("beside-the-other-jobs-of-its-task-and-step", columns, [row for row in rows if any(row[1:])])


def _queued(jobs: list[QueuedRow], totals: dict[str, int]) -> Iterator[Block]:
    counts = totals or Counter(job.status or "" for job in jobs)
    yield Heading("Still in the queue: " + joined(f"{count:,} {status.lower()}" for status, count in counts.items()))
    if len(jobs) < sum(totals.values()):
        yield Sentence(f"This lists {len(jobs):,} of the cluster's {sum(totals.values()):,} queued jobs.", "note")
    if "Idle" in counts:
        yield Sentence("Ask about one idle job to see why it waits.", "note")
    columns = [_ID, column("status"), column("since", Unit.TIME), _HOST, column("hold_reason")]
    rows = [(job.id, job.status, job.since, job.host, job.hold_reason) for job in jobs]
    yield Table("still-in-the-queue", columns, rows)


def _failed_of(noun: str, total: int, failed: int) -> str:
    return f"{counted(total, noun)}, of which {failed:,} failed ({percent(failed / max(total, 1))})."


def _summary(summary: JobsSummary, *, only_failed: bool) -> Iterator[Block]:
    counts = (("job", summary.jobs, summary.failed), ("run", summary.runs, summary.failed_runs))
    yield Heading(" ".join(_failed_of(*part) for part in counts))
    if summary.unarchived_runs:
        earlier = counted(summary.unarchived_runs, "earlier run")
        yield Sentence(f"This lacks at least {earlier} of these jobs. {HOW_TO_GET_ATTEMPTS}", "warning")
    yield from left_out_notes(summary.left_out)
    for suspect in summary.suspects:
        others = "at other sites" if suspect.compared_with == "sites" else "on the site's other hosts"
        yield Sentence(
            Phrase(f"{suspect.kind.title()} ", named(suspect.kind, suspect.host or suspect.site))
            + f" fails far more than the others: {suspect.failed:,} of {suspect.jobs:,} runs "
            f"({percent(suspect.failure_rate)}), "
            f"against {percent(suspect.rate_elsewhere)} for the same tasks {others}.",
            "warning",
        )
    for key, title, causes in (
        ("by-cause", "By cause", summary.causes),
        ("by-cause-of-jobs-with-no-slot", "By cause, of jobs with no slot", summary.no_slot_causes),
    ):
        if causes:
            yield Heading(title)
            columns = [name_column("cause"), _JOBS, _WHOLE_CORE_HOURS, _FAILED_RUNS]
            columns += [column("run_core_hours"), column("meaning")]
            cells = [
                (row.cause, row.jobs, row.core_hours, row.failed_runs, row.run_core_hours, row.meaning)
                for row in causes
            ]
            yield Table(key, columns, cells)
    if sites := [row for row in summary.sites if row.failed or row.failed_runs or not only_failed]:
        yield Heading("By site")
        columns = [_SITE, _JOBS, column("failed"), column("runs"), _FAILED_RUNS]
        columns += [column("rate", Unit.SHARE), column("main_cause", entity="cause")]
        yield Table("by-site", columns, [(row.site or "(none)", *astuple(row)[1:]) for row in sites])
    if summary.latest_failed_attempts:
        yield Heading("Latest runs that failed without ending their job")
        yield _job_table("latest-failed-runs", summary.latest_failed_attempts)


def _job_table(key: str, jobs: list[JobRow]) -> Table:
    rows = [(job.id, job.ended, job.run_seconds, job.host, job.cause or Value(job.outcome)) for job in jobs]
    return Table(key, [_ID, _ENDED, _RAN, _HOST, _END], rows)


def _latest(summary: JobsSummary, *, only_failed: bool) -> Iterator[Block]:
    if not (rows := summary.latest):
        return
    noun, total = ("failures", summary.failed) if only_failed else ("jobs", summary.jobs)
    total += sum(part.failed if only_failed else part.jobs for part in summary.left_out)
    more = f": {len(rows):,} of {total:,}, and --limit 0 lists all" if len(rows) < total else ""
    yield Heading(f"Latest {noun}{more}")
    yield _job_table(f"latest-{noun}", rows)
