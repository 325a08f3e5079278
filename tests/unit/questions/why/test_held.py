"""Held jobs, from their ads through a snapshot to the answer of `why`."""

import shlex

import pytest

from archiver.questions.blocks import Code, Sentence, Table
from archiver.questions.holds import Hold, fix_for
from archiver.questions.why.question import explain
from archiver.questions.why.wording import why_blocks
from archiver.records.snapshots.rows import ROW_LIMIT
from tests.unit.ingest.sampling.test_queue import sampled
from tests.unit.questions.why.test_question import NOW, state_of

MEMORY = "Error from slot1_{0}@wn{0}.example.org: Job has gone over cgroup memory limit of 1000 megabytes."


def held(reason, code=3, more="JobPrio = 0"):
    return f'JobStatus = 5; HoldReason = "{reason}"; HoldReasonCode = {code}; {more}'


def answer_to(rows):
    return explain(state_of(("hold", row) for row in rows), NOW)


def why(*texts):
    return answer_to(sampled(*texts)["queue hold"])


def blocks(answer, kind, *, is_now=True):
    return [block for block in why_blocks(answer, "condor", is_now=is_now) if isinstance(block, kind)]


def commands(answer):
    return [line for code in blocks(answer, Code) for line in (code.text, *code.more)]


def word(number):
    return "".join("abcdefghij"[int(digit)] for digit in str(number))


def test_one_message_on_two_slots_is_one_cause_and_two_messages_under_one_code_are_two():
    answer = why(held(MEMORY.format(1)), held(MEMORY.format(2)), held("No licence is free"), held("Bad calibration"))
    assert [[row[:2] for row in table.rows] for table in blocks(answer, Table)] == [
        [("ap#7.0", MEMORY.format(1)), ("ap#7.1", MEMORY.format(2))],
        [("ap#7.3", "Bad calibration")],
        [("ap#7.2", "No licence is free")],
    ]


@pytest.mark.parametrize(
    ("job", "edit"),
    [
        (held(MEMORY, 34, "RequestMemory = 1000; ResidentSetSize_RAW = 1536000"), "RequestMemory 3000"),
        (held("full", 34, "HoldReasonSubCode = 104; RequestDisk = 512000; DiskUsage = 9"), "RequestDisk 1024000"),
        (held("too long", 47, "AllowedExecuteDuration = 3600"), "AllowedExecuteDuration 7200"),
        (held("Disk quota exceeded", 12, "RequestDisk = 512000"), None),
        (held("Failed to open out as standard output: Disk quota exceeded", 7, "RequestDisk = 512000"), None),
        (held("Memory usage exceeded, says Ann", 1, "RequestMemory = 1000"), None),
    ],
)
def test_a_limit_that_was_reached_is_doubled(job, edit):
    edits = [f"condor_qedit -name ap 7.0 {edit}"] if edit else []
    assert commands(why(job)) == [*edits, "condor_release -name ap 7.0"]
    assert not blocks(why(job), Code, is_now=False)


def test_each_task_gets_a_request_of_its_own():
    answer = why(*(held(MEMORY, 34, f'RequestMemory = {mb}; JobBatchName = "t{mb}"') for mb in (100, 8000)))
    edits = {line.partition("ap ")[2] for line in commands(answer) if "qedit" in line}
    assert edits == {"7.0 RequestMemory 200", "7.1 RequestMemory 16000"}


def test_of_many_jobs_ten_are_listed_and_a_hundred_are_in_the_commands():
    rows = sampled(*(held(MEMORY.format(number), 34) for number in range(300)))["queue hold"]
    answer = answer_to(rows)
    [table], [release] = blocks(answer, Table), blocks(answer, Code)
    assert (len(rows), answer.queue.held) == (11, 300)
    assert [row[:2] for row in table.rows] == [(f"ap#7.{number}", MEMORY.format(number)) for number in range(10)]
    assert release.text.split()[3:] == [f"7.{number}" for number in range(100)]
    notes = " ".join(sentence.text for sentence in blocks(answer, Sentence))
    assert ("290 more are not listed" in notes, "covers 100 of the 300 jobs" in notes) == (True, True)


@pytest.mark.parametrize(("tasks", "most_rows"), [(1, 20 + 11), (600, 2 * ROW_LIMIT)])
def test_causes_that_all_differ_make_few_rows_and_no_job_gets_anothers_reason(tasks, most_rows):
    jobs = (held(f"{word(number)} broke", more=f'JobBatchName = "t{number % tasks}"') for number in range(1800))
    rows = sampled(*jobs)["queue hold"]
    assert len(rows) <= most_rows
    assert "(other)" not in {row["Task"] for row in rows}
    assert all(row["HoldReason"] == f"{word(job[2:])} broke" for row in rows for job in row.get("JobIds", ()))
    reasons = answer_to(rows).reasons
    assert (len(reasons), sum(reason.jobs for reason in reasons)) == (10, 1800)


def test_a_row_of_an_earlier_release_gives_its_example_and_the_fix_in_words():
    answer = answer_to([{"Held": 4, "HoldReasonCode": 34, "ReasonClass": "memory", "HoldReason": "over"}])
    cause, fix = blocks(answer, Sentence)
    assert ('For example: "over"' in cause.text, "request_memory" in fix.text) == (True, True)
    assert not blocks(answer, Table | Code)


def test_a_command_holds_only_numbers_and_a_quoted_schedd():
    [release] = fix_for(Hold(1, "user", "a b;$(c)'", ["1.0", "-all", "2", "3.0;x"])).commands
    assert shlex.split(release.text) == ["condor_release", "-name", "a b;$(c)'", "1.0"]
    assert fix_for(Hold(1, "user", "ap", ["-all"])).commands == []
