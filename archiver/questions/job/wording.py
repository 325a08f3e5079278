"""The wording of `job`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, replace

from archiver.questions.blocks import Block, Heading, Sentence, Table, TableColumn, column, name_column
from archiver.questions.formatting import Phrase, Value, counted, for_admin, joined, moment, named, percent
from archiver.questions.job.failures import JobRow, JobsSummary
from archiver.questions.job.question import JobAnswer
from archiver.questions.job.story_wording import story_blocks, story_heading
from archiver.questions.measures import CORE_HOURS, Unit
from archiver.questions.report.panel import of_whole_jobs
from archiver.questions.why.wording import heading_of
from archiver.questions.wording import HOW_TO_GET_ATTEMPTS, left_out_notes, no_match

_ID, _SITE, _HOST, _JOBS = column("id", entity="job"), name_column("site"), name_column("host"), column("jobs")
_ENDED, _RAN, _END = column("ended", Unit.TIME), column("ran", Unit.SECONDS), column("end", entity="cause")
_FAILED_RUNS = column("failed_runs")
_ALL: dict[str, str] = {}
_FAILED = {"failed": "1"}
_WHOLE_CORE_HOURS = TableColumn("core_hours", of_whole_jobs(CORE_HOURS).label)


def job_sections(
    answer: JobAnswer, prefix: str, *, only_failed: bool, links_counts: bool = True
) -> dict[str, list[Block]]:
    """Word the answer, in sections that a page can leave out or replace.

    A count of jobs leads to a list under the page's filter, so a page that selects by id gives no `links_counts`.
    """
    sections: dict[str, list[Block]] = {"problems": [Sentence(problem, "warning") for problem in answer.pool_problems]}
    if answer.queued:
        sections["queued"] = list(_queued(answer))
    if answer.unmaterialized:
        sections["unmaterialized"] = [
            block for reason in answer.unmaterialized for block in (Heading(heading_of(reason)), Sentence(reason.text))
        ]
    if answer.choices:
        sections["prompt"] = [Sentence("Several match. Choose one by its id" + for_admin(", or with --schedd") + ".")]
        rows = [(job.id, job.schedd, job.jobs, job.user, job.task, job.ended) for job in answer.choices]
        columns = [_ID, name_column("schedd"), _JOBS, name_column("user"), name_column("task"), _ENDED]
        sections["choices"] = [Table("ended", columns, rows)]
    elif answer.job:
        sections["heading"] = [story_heading(answer.job, answer)]
        sections["story"] = list(story_blocks(answer.job, answer))
    elif answer.summary:
        sections["summary"] = list(_summary(answer.summary, only_failed=only_failed, links_counts=links_counts))
        sections["latest"] = list(_latest(answer.summary, only_failed=only_failed))
    elif not (answer.queued or answer.unmaterialized):
        sections["no_match"] = [no_match(prefix, "failed job" if only_failed else "job")]
        if answer.pool_asked and not answer.pool_problems:
            sections["no_match"].append(Sentence("No job in the pool's queues matches either."))
    return sections


def _queued(answer: JobAnswer) -> Iterator[Block]:
    jobs, totals = answer.queued, answer.queued_totals
    counts = totals or Counter(job.status or "" for job in jobs)
    where = "Just ended" if answer.just_ended else "Last seen in the queue" if answer.as_of else "Still in the queue"
    yield Heading(f"{where}: " + joined(f"{count:,} {status.lower()}" for status, count in counts.items()))
    if answer.just_ended:
        yield Sentence("The records of these jobs are on their way to the archive. The cluster may have had more.")
    elif answer.as_of:
        taken = Phrase("This is as of the snapshot of ", moment(answer.as_of))
        yield Sentence(taken + ", which names only some of the jobs that have never run.", "note")
    if len(jobs) < sum(totals.values()):
        yield Sentence(f"This lists {len(jobs):,} of the cluster's {sum(totals.values()):,} queued jobs.", "note")
    if counts.keys() & {"Idle", "Held"}:
        yield Sentence("Look at one job to see why it waits, or how to end its hold.", "note")
    columns = [_ID, column("status"), column("since", Unit.TIME), _HOST, column("hold_reason")]
    rows = [(job.id, job.status, job.since, job.host, job.hold_reason) for job in jobs]
    filled = [at for at in range(len(columns)) if any(row[at] for row in rows)]
    yield Table("still-in-the-queue", [columns[at] for at in filled], [[row[at] for at in filled] for row in rows])


def _failed_of(noun: str, total: int, failed: int, *, is_linked: bool = False) -> Phrase:
    return Phrase(
        *(Value(total, jobs=_ALL if is_linked else None), f" {noun}{'s' * (total != 1)}, of which "),
        *(Value(failed, jobs=_FAILED if is_linked else None), f" failed ({percent(failed / max(total, 1))})."),
    )


def _summary(summary: JobsSummary, *, only_failed: bool, links_counts: bool) -> Iterator[Block]:
    all_jobs, failed_jobs = (_ALL, _FAILED) if links_counts else (None, None)
    jobs = _failed_of("job", summary.jobs, summary.failed, is_linked=links_counts)
    yield Heading(jobs + " " + _failed_of("run", summary.runs, summary.failed_runs))
    if summary.unarchived_runs:
        earlier = counted(summary.unarchived_runs, "earlier run")
        yield Sentence(f"This lacks at least {earlier} of these jobs. " + HOW_TO_GET_ATTEMPTS, "warning")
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
            columns = [name_column("cause"), replace(_JOBS, jobs=failed_jobs), _WHOLE_CORE_HOURS, _FAILED_RUNS]
            columns += [column("run_core_hours"), column("meaning")]
            cells = [
                (row.cause, row.jobs, row.core_hours, row.failed_runs, row.run_core_hours, row.meaning)
                for row in causes
            ]
            yield Table(key, columns, cells)
    if sites := [row for row in summary.sites if row.failed or row.failed_runs or not only_failed]:
        yield Heading("By site")
        columns = [_SITE, replace(_JOBS, jobs=all_jobs), TableColumn("failed", "Failed", jobs=failed_jobs)]
        columns += [column("runs"), _FAILED_RUNS, column("rate", Unit.SHARE), column("main_cause", entity="cause")]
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
    more = f": {len(rows):,} of {total:,}" + for_admin(", and --limit 0 lists all") if len(rows) < total else ""
    yield Heading(f"Latest {noun}" + more)
    yield _job_table(f"latest-{noun}", rows)
