"""What becomes of each document, whatever the server answers."""

import gzip
import math
import signal

import pytest

from archiver.ingest.sources.batch import BACKFILL_BATCH_ADS
from benchmarks import workload
from tests.ads import END, QDATE, bodies, job_id, record
from tests.hostile import TRICKS
from tests.lab import run_cli, wait_until

TEN = "".join(record(number) for number in range(10))
DECEMBER, NEXT_JUNE = 1_701_400_000, 1_718_000_000


def test_the_stored_document_is_the_one_that_convert_prints(each_archive):
    history = workload.history_text(100)
    assert each_archive.counts("backfill", "-", stdin=gzip.compress(history.encode())) == (100, 100, 0, 0)
    printed = {job["GlobalJobId"]: job for job in run_cli("convert", "-", stdin=history).json_lines()}
    assert each_archive.documents() == printed
    assert workload.TOKEN_MARK not in str(printed)
    ended = {"range": {"CompletionDate": {"gte": "2026-10-01", "lt": "2026-10-02"}}}
    assert each_archive.server.count(each_archive.jobs, ended) == sum(
        "CompletionDate" in job for job in printed.values()
    )


def test_hostile_ads_break_no_mapping(each_archive):
    history = "".join(record(number, *lines) for number, lines in enumerate(TRICKS.values())) + record(
        99, Tag='"x"', Size=5
    )
    result = each_archive.run("backfill", "-", stdin=history)
    assert not any(escape in result.stderr + result.stdout for escape in "\x1b\x07\x9b")
    stored = each_archive.documents()
    assert len(stored) == len(TRICKS) + 1
    assert [key for key, job in stored.items() if "minimal" in job.get("flags", ())] == []
    assert each_archive.server.indices(each_archive.jobs) == [f"{each_archive.prefix}-jobs-2023.11"]
    for query in ({"custom.str.shifty": "text"}, {"custom.num.shifty": 1.5}, {"custom.pairs": "invented77=77"}):
        assert each_archive.server.count(each_archive.jobs, {"term": query}) == 1


def test_attributes_past_the_budget_stay_findable(each_archive):
    history = "".join(record(number, Common='"yes"', **{f"Own{number}": number}) for number in range(30))
    assert (
        each_archive.counts("backfill", "-", stdin=history, env={"CONDOR_ARCHIVER_SERVER_CUSTOM_FIELDS": "10"})[1] == 30
    )

    def count(query):
        return each_archive.server.count(each_archive.jobs, query)

    assert count({"term": {"custom.str.common": "yes"}}) == 30
    assert count({"exists": {"field": "custom.pairs"}}) == 21
    assert count({"term": {"custom.num.own0": 0}}) == count({"term": {"custom.pairs": "own29=29"}}) == 1
    assert each_archive.documents()[job_id(29)]["custom"]["unmapped"] == {"own29": 29}


@pytest.mark.parametrize("later_end", [END + 60, DECEMBER, NEXT_JUNE])
def test_of_two_records_the_later_end_wins_in_any_order(each_archive, later_end):
    def later(number):
        return record(number, JobStatus=3, EnteredCurrentStatus=later_end)

    each_archive.run("backfill", "-", stdin=record(1) + later(2) + record(3) + later(3))
    assert each_archive.counts("backfill", "-", stdin=later(1) + record(2)) == (2, 1, 1, 0)
    assert [job["RecordTime"] for job in each_archive.documents().values()] == [later_end] * 3
    each_archive.run("verify", "-", stdin=record(1) + record(2))


def test_a_document_that_conflicts_with_the_mapping_is_kept_in_minimal_form(each_archive):
    index = f"/{each_archive.prefix}-jobs-2023.11"
    each_archive.run("setup")
    each_archive.server.request("PUT", index)
    conflict = {"custom": {"properties": {"str": {"properties": {"tag": {"type": "long"}}}}}}
    each_archive.server.request("PUT", f"{index}/_mapping", {"properties": conflict})
    assert each_archive.counts("backfill", "-", stdin=record(1, Tag='"text"') + record(2)) == (2, 2, 0, 0)
    minimal = each_archive.documents()[job_id(1)]
    assert minimal["flags"] == ["minimal"]
    assert '"tag":"text"' in minimal["raw"]


def test_every_kind_of_passing_trouble_is_waited_out(proxied, proxy):
    faults = [
        *(proxy.answer(status, times=1) for status in (429, 502, 401)),
        proxy.reset(after_forwarding=True, times=1),
        proxy.garbage(times=1),
        proxy.answer(200, {"items": []}, times=1),
    ]
    short_pauses = {"archiver.store.transport._MAX_PAUSE": 0.1}
    assert proxied.counts("backfill", "-", stdin=TEN, constants=short_pauses) == (10, 0, 10, 0)
    assert [fault.hits for fault in faults] == [1] * 6


def test_only_the_items_that_must_wait_are_sent_again(proxied, proxy):
    for status, error in (
        (429, "es_rejected_execution_exception"),
        (403, "security_exception"),
        (400, "validation_exception"),
    ):
        proxy.fail_items(status, error, where=[job_id(3)], times=1)
    assert proxied.counts("backfill", "-", stdin=TEN) == (10, 10, 0, 0)
    assert [len(request.items) for request in proxy.bulk_requests if b"-jobs-" in request.body] == [10, 1, 1, 1]


def test_a_request_that_is_too_large_is_split_and_only_a_huge_job_is_refused(proxied, proxy):
    proxy.limit_body(5000)
    huge = record(100, **{f"Blob{number}": f'"{"x" * 60_000}"' for number in range(5)})
    history = "".join(record(number) for number in range(100)) + huge
    assert proxied.counts("backfill", "-", stdin=history, expect=3) == (101, 100, 0, 1)
    (letter,) = proxied.run("dead-letters", "list", "--json").json()
    assert (letter["job"], letter["reason"][:9]) == (job_id(100), "too large")


def test_the_size_that_fits_is_remembered_from_batch_to_batch(proxied, proxy, tmp_path):
    too_large = proxy.limit_body(20_000)
    (tmp_path / "history").write_text("".join(record(number) for number in range(2 * BACKFILL_BATCH_ADS)))
    assert proxied.counts("backfill", tmp_path / "history", "--workers", "1")[1] == 2 * BACKFILL_BATCH_ADS
    # One batch, of jobs under 1,280 bytes, is halved until it fits.
    assert 0 < too_large.hits <= math.ceil(math.log2(BACKFILL_BATCH_ADS * 1280 / 20_000))


def test_a_slow_server_gets_smaller_requests(proxied, proxy):
    slow = proxy.hang(match=lambda request: request.is_bulk and len(request.items) > 20)
    history, env = "".join(record(number) for number in range(100)), {"CONDOR_ARCHIVER_SERVER_TIMEOUT": "3"}
    proxied.run("setup")
    assert proxied.counts("backfill", "-", "--give-up-after", "2", stdin=history, env=env) == (100, 100, 0, 0)
    assert slow.hits == 1


def test_a_timeout_names_its_setting(proxied, proxy):
    proxy.hang(match="/")
    result = proxied.run("setup", "--give-up-after", "0.1", env={"CONDOR_ARCHIVER_SERVER_TIMEOUT": "0.3"}, expect=1)
    assert "did not answer within server.timeout, 0.3 s" in result.stderr
    assert "cannot reach" not in result.stderr


def test_dead_letters_are_retried_in_batches(proxied, proxy):
    proxy.fail_items(400, "document_parsing_exception", where=lambda item: item.id != job_id(0))
    assert proxied.counts("backfill", "-", stdin="".join(map(record, range(200))), expect=3) == (200, 1, 0, 199)
    proxy.clear()
    proxy.requests.clear()
    assert proxied.counts("dead-letters", "retry") == (199, 199, 0, 0)
    assert (len(proxy.bulk_requests), proxied.run("dead-letters", "list", "--json").json()) == (1, [])


def test_dead_letters_are_listed_shown_retried_and_dropped(proxied, proxy):
    proxy.fail_items(400, "document_parsing_exception", where=[job_id(1), job_id(2)], reason="bad \x1b[2J field")
    history = "".join(record(number, Environment='"KEY=hunter2"') for number in range(4))
    for _ in range(2):
        assert proxied.counts("backfill", "-", stdin=history, expect=3)[3] == 2
    (proxied.state_dir / "state.db").unlink()
    letters = {letter["job"]: letter for letter in proxied.run("dead-letters", "list", "--json").json()}
    assert letters[job_id(1)]["origin"] == "standard input:12"
    assert "bad \\x1b[2J field" in proxied.run("dead-letters", "list").stdout
    assert proxied.run("dead-letters", "show", letters[job_id(1)]["id"]).json()["document"]["Owner"] == "alice"
    assert not any(b"hunter2" in path.read_bytes() for path in proxied.state_dir.rglob("*") if path.is_file())
    assert proxied.counts("dead-letters", "retry", expect=3) == (2, 0, 0, 2)
    proxy.clear()
    proxied.run("dead-letters", "drop", job_id(2))
    assert proxied.counts("dead-letters", "retry") == (1, 1, 0, 0)
    assert proxied.run("dead-letters", "list", "--json").json() == []
    assert proxied.ids() == [job_id(0), job_id(1), job_id(3)]


def test_dropping_all_dead_letters_needs_yes(archive):
    archive.run("backfill", "-", stdin=record(1) + record(2, GlobalJobId=None) + record(3, GlobalJobId=None), expect=3)
    assert "2 in all" in archive.run("dead-letters", "drop", "--all", expect=2).stderr
    assert archive.run("dead-letters", "drop", "--all", "--yes", "--json").json() == {"dropped": 2}
    assert archive.run("dead-letters", "list", "--json").json() == []


def test_a_dead_letter_goes_once_the_archive_has_as_good_a_record(proxied, proxy):
    proxy.fail_items(400, "document_parsing_exception")
    proxied.run("backfill", "-", stdin=record(1) + record(2, end=END + 60) + record(3), expect=3)
    proxy.clear()
    proxied.run("backfill", "-", stdin=record(1) + record(2))
    letters = proxied.run("dead-letters", "list", "--json").json()
    assert sorted(letter["job"] for letter in letters) == [job_id(2), job_id(3)]


def test_backfill_needs_no_state_directory_and_keeps_its_dead_letters(archive, tmp_path):
    archive.state_dir.write_text("a file, so that not even root can use it")
    (spare := tmp_path / "tmp").mkdir()
    assert archive.counts("backfill", "-", stdin=TEN, env={"TMPDIR": spare}) == (10, 10, 0, 0)
    assert list(spare.iterdir()) == []
    result = archive.run("backfill", "-", stdin=record(1, GlobalJobId=None), env={"TMPDIR": spare}, expect=3)
    assert "cannot use the state directory" in archive.run("dead-letters", "list", expect=1).stderr
    (archive.state_dir,) = spare.iterdir()
    assert f"--state-dir {archive.state_dir}" in result.stderr
    assert len(archive.run("dead-letters", "list", "--json").json()) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_quietly(proxied, proxy, start_cli, tmp_path, number):
    (tmp_path / "history").write_text(TEN)
    stuck = proxy.hang()
    program = start_cli("backfill", tmp_path / "history", *proxied.flags)
    wait_until(lambda: stuck.hits)
    program.signal(number)
    assert program.wait(20) == (128 + number, "", "")


def test_an_interrupted_backfill_resumes(proxied, proxy, start_cli, tmp_path):
    jobs = 3 * BACKFILL_BATCH_ADS
    (tmp_path / "history").write_text("".join(record(number) for number in range(jobs)))
    stuck = proxy.hang(skip=2)
    interrupted = start_cli("backfill", tmp_path / "history", "--workers", "1", *proxied.flags)
    wait_until(lambda: stuck.hits)
    interrupted.kill()
    proxy.clear()
    read, stored, *_ = proxied.counts("backfill", tmp_path / "history")
    assert (stored, read < jobs, len(proxied.ids())) == (BACKFILL_BATCH_ADS, True, jobs)
    assert proxied.counts("backfill", tmp_path / "history") == (jobs, 0, jobs, 0)


def test_backfill_takes_directories_and_a_stretch_of_time(archive, tmp_path):
    spool = tmp_path / "spool"
    (spool / "deeper").mkdir(parents=True)
    (spool / "history").write_text(record(1, end=QDATE + 100) + record(2, end=QDATE + 200))
    (spool / "deeper/history.20231114T000000.gz").write_bytes(gzip.compress(record(3, end=QDATE + 300).encode()))
    (spool / "notes.txt").write_text("no ads here")
    result = archive.run("backfill", spool, "--since", str(QDATE + 200), "--until", "2023-11-14T22:18:20")
    assert result.stdout.splitlines() == [
        "read 3, stored 1, already there 0, refused 0",
        "skipped 2: outside --since and --until",
    ]
    assert archive.ids() == [job_id(2)]


def test_a_damaged_file_costs_only_its_end(archive, tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(workload.history_text(200).encode())[:-3000])
    (tmp_path / "whole").write_text(TEN)
    result = archive.run("backfill", tmp_path / "cut.gz", tmp_path / "whole", expect=3)
    assert "cut.gz is damaged or cut off" in result.stderr
    assert 190 < len(archive.ids()) < 210
    assert archive.documents()[job_id(9)] == bodies(record(9))[0]
