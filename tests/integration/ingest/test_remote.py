"""The guarantees for history that is read from a real schedd."""

import os
import signal
import time

import psutil
import pytest
from structlog.testing import capture_logs

from archiver.condor.collector import find_daemons
from archiver.config.settings import HistorySettings
from archiver.core import workers
from archiver.ingest.sources.history import pacing, sync
from archiver.ingest.sources.history.reader import HistoryReader
from archiver.ingest.sources.history.sync import HistorySync
from archiver.state import State
from benchmarks.scans import bytes_read, counting_pool
from tests.ads import QDATE, ad, bodies, job_id, record
from tests.hostile import TRICKS
from tests.integration.archive import NO_SNAPSHOTS, Archive
from tests.lab import wait_until
from tests.lab.pool import has_ended


def records(first, count, schedd="ap1@localhost"):
    return "".join(record(number, schedd=schedd, end=QDATE + 10 * number) for number in range(first, first + count))


def ids(first, count):
    return sorted(job_id(number) for number in range(first, first + count))


@pytest.fixture(scope="module")
def quiet_pool(make_module_pool):
    return make_module_pool(2, startd=False)


@pytest.fixture
def pool(quiet_pool):
    """With empty histories, which the test fills."""
    for schedd in quiet_pool.schedds:
        schedd.cont()
        schedd.history_file.write_text("")
        schedd.epoch_file.unlink(missing_ok=True)
    return quiet_pool


@pytest.fixture
def limited(pool):
    pool.reconfigure(["HISTORY_HELPER_MAX_HISTORY = 200"])
    yield pool
    pool.reconfigure()


def once(archive, pool, *args, env=None, **options):
    return archive.counts("run", "--once", "--pool", pool.address, *args, env=NO_SNAPSHOTS | (env or {}), **options)


def gaps(archive):
    return [(gap.source, gap.cause, gap.since, gap.until) for gap in State(archive.state_dir).gaps.open()]


def attempt(job, number, **attributes):
    banner = f'*** EPOCH ClusterId={job} ProcId=0 RunInstanceId={number - 1} Owner="alice" CurrentTime={QDATE}'
    return f"{ad(job, NumShadowStarts=number, EpochWriteDate=QDATE + number, **attributes)}{banner}\n"


def start_daemon(start_cli, archive, pool, env=None):
    return start_cli("run", "--pool", pool.address, "--interval", "1", *archive.flags, env=NO_SNAPSHOTS | (env or {}))


@pytest.mark.parametrize("tool", [False, True])
def test_twenty_thousand_jobs_between_two_passes(pool, archive, tool):
    env = pool.tools_env if tool else {}
    pool.schedd("ap1").append_history(records(0, 100))
    assert once(archive, pool, env=env) == (100, 100, 0, 0)
    pool.schedd("ap1").append_history(records(100, 20_000))
    assert once(archive, pool, env=env) == (20_000, 20_000, 0, 0)
    assert once(archive, pool, env=env) == (0, 0, 0, 0)
    assert archive.server.count(archive.jobs) == 20_100


def test_a_catch_up_asks_for_pages_that_fit_its_memory(archive):
    with counting_pool() as pool:
        schedd = pool.schedd("ap1")
        schedd.append_history(records(0, 5000))

        def scans(archive, counts):
            before = bytes_read(pool)
            assert once(archive, pool, env={"CONDOR_ARCHIVER_HISTORY_CATCH_UP_MB": "355"}) == counts
            return (bytes_read(pool) - before) / schedd.history_file.stat().st_size

        # 165 MiB hold 2,661 ads.
        assert 2 <= scans(archive, (5000, 5000, 0, 0)) < 2.5
        archive.server.delete_prefix(archive.prefix)
        archive.state_dir /= "second"
        schedd.append_history(records(5000, 2000))
        # Each half scans 5,322 of the 7,000. Then come the listing's two scans, and the oldest page.
        assert 4.5 < scans(archive, (7000, 7000, 0, 0)) < 5
        assert archive.ids() == ids(0, 7000)


@pytest.mark.parametrize("use_tool", [True, False])
def test_a_backlog_without_the_tool_rests_between_pages_and_says_what_to_install(pool, tmp_path, monkeypatch, use_tool):
    pool.schedd("ap1").append_history(records(0, 40))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sync, "QUICK_RECORDS", 10)
    monkeypatch.setattr(sync, "size_beside_listing", lambda *_: 10)
    monkeypatch.setattr(pacing, "_FREE_SECONDS", 0)
    monkeypatch.setattr(pacing, "SHARE", 1e-6)
    monkeypatch.setattr(workers, "_sleep_until", (rests := []).append)
    reader = HistoryReader(find_daemons(pool.address)[0], "jobs", HistorySettings(use_tool=use_tool))
    state, sent, shown = State(tmp_path), [], set()
    with capture_logs() as logged:
        for batch in HistorySync(reader, state, "archive", list).fetch_batches(reader.listing(), range(40)):
            sent += [reader.entry_of(raw).id for raw in batch.ads]
            shown.update(state.warnings(reader.name))
    assert (sorted(sent), len(rests), state.warnings(reader.name)) == (ids(0, 40), 3, [])
    assert shown == {entry["event"] for entry in logged}
    # A site that has turned the tool off needs no advice.
    assert ["40 records takes 4 scans" in each and "htcondor-utils" in each for each in shown] == [True] * use_tool


@pytest.mark.parametrize("tool", [False, True])
def test_an_attempt_that_ends_after_the_listing_stands_in_for_no_other(pool, tmp_path, monkeypatch, tool):
    for name, value in (pool.tools_env if tool else {}).items():
        monkeypatch.setenv(name, value)
    epochs = pool.schedd("ap1").epoch_file
    epochs.write_text(attempt(1, 1) + attempt(2, 1))
    reader = HistoryReader(find_daemons(pool.address)[0], "attempts", HistorySettings(use_tool=tool))
    listing = reader.listing()
    epochs.write_text(epochs.read_text() + attempt(1, 2))
    batches = HistorySync(reader, State(tmp_path), "archive", list).fetch_batches(listing, [0, 1])
    sent = sorted(reader.entry_of(raw).id for batch in batches for raw in batch.ads)
    assert (sent, reader.streams) == ([f"{job_id(1)}#1", f"{job_id(2)}#1"], tool)


def test_a_long_first_run_takes_no_unlistable_attempt_for_its_jobs_earlier_one(pool, archive):
    epochs, others = pool.schedd("ap1").epoch_file, "".join(attempt(job, 1) for job in range(3, 2000))
    epochs.write_text(attempt(2, 1) + others + attempt(2, 2, CompletionDate="QDate + 2") + attempt(2000, 1))
    once(archive, pool, env={"CONDOR_ARCHIVER_HISTORY_CATCH_UP_MB": "250"})
    assert archive.server.count(f"{archive.prefix}-attempts-*") == 2000


def test_a_pass_that_the_index_refuses_is_made_again(pool, each_archive):
    archive = each_archive
    pool.schedd("ap1").append_history(records(0, 60))
    once(archive, pool)
    pool.schedd("ap1").append_history(records(60, 100))
    archive.server.request("PUT", f"/{archive.jobs}/_settings", {"index.blocks.write": True})
    result = archive.run("run", "--once", "--pool", pool.address, "--give-up-after", "1", env=NO_SNAPSHOTS, expect=1)
    assert "lift the block" in result.stderr
    archive.server.request("PUT", f"/{archive.jobs}/_settings", {"index.blocks.write": False})
    assert once(archive, pool) == (100, 100, 0, 0)


@pytest.mark.parametrize("repeated", [99, 50])  # the newest of the cursor's window, and the oldest
def test_a_job_that_is_written_again_hides_nothing(pool, archive, repeated):
    pool.schedd("ap1").append_history(records(0, 100))
    once(archive, pool)
    pool.schedd("ap1").append_history(records(100, 50) + records(repeated, 1))
    assert once(archive, pool)[1] == 50
    assert (archive.ids(), gaps(archive)) == (ids(0, 150), [])


@pytest.mark.parametrize("tool", [False, True])
def test_one_odd_ad_holds_up_no_other(pool, archive, tool):
    tricks = ["an unexpected TaskType", "a cycle", "doubling numbers", "thousands of names", "dates out of range"]
    odd = "".join(record(20 + number, *TRICKS[trick]) for number, trick in enumerate(tricks))
    latin1 = record(30, Cmd='"zoë"').encode("latin-1")
    pool.schedd("ap1").append_history((records(0, 5) + odd + record(31, GlobalJobId=None)).encode() + latin1)
    assert once(archive, pool, env=pool.tools_env if tool else {}, expect=3) == (12, 11, 0, 1)
    assert archive.documents()[job_id(30)]["Cmd"] == "zo\ufffd"
    assert once(archive, pool) == (0, 0, 0, 0)


def with_tool(directory, script):
    """An environment whose `condor_history` is this shell script."""
    (directory / "condor_history").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "condor_history").chmod(0o755)
    return {"PATH": f"{directory}:{os.environ['PATH']}"}


def test_a_broken_tool_holds_up_no_pass_and_a_few_new_jobs_need_none(pool, archive, tmp_path):
    started = tmp_path / "started"
    for first, count, needs_tool in ((0, 60, True), (60, 260, True), (320, 23, False)):
        pool.schedd("ap1").append_history(records(first, count))
        started.unlink(missing_ok=True)
        env = with_tool(tmp_path, f'case "$*" in *-epochs*) ;; *) : > {started};; esac; exit 1')
        assert (once(archive, pool, env=env), started.exists()) == ((count, count, 0, 0), needs_tool)


def test_an_ad_that_the_tool_cuts_off_is_not_archived(pool, archive, tmp_path):
    tool = pool.tools_dir / "condor_history"
    script = f'case "$*" in *-attributes*) exec {tool} "$@";; esac; {tool} "$@" | sed "/^GlobalJobId/q"; exit 1'
    pool.schedd("ap1").append_history(records(0, 1))
    assert once(archive, pool, env=with_tool(tmp_path, script)) == (1, 1, 0, 0)
    assert list(archive.documents().values()) == bodies(records(0, 1))


def test_a_record_that_the_schedd_cannot_parse_comes_only_from_its_file(pool, archive):
    pool.schedd("ap1").append_history(records(0, 3) + record(3, "Bad = = (") + records(4, 3))
    assert once(archive, pool) == (6, 6, 0, 0)
    found = archive.run("verify", pool.schedd("ap1").history_file, "--repair", "--json").json()
    assert ([each["id"] for each in found["missing"]], archive.ids()) == ([job_id(3)], ids(0, 7))


@pytest.mark.parametrize("tool", [False, True])
def test_an_expression_that_takes_for_ever_in_a_listed_attribute_stalls_nothing(pool, archive, tool):
    def endless(number, name):
        return record(number, *TRICKS["doubling numbers"][:60], **{name: "E59"})

    env = (pool.tools_env if tool else {}) | {"CONDOR_ARCHIVER_HISTORY_TIMEOUT": "20"}
    pool.schedd("ap1").append_history(endless(0, "JobFinishedHookDone") + records(1, 70))
    assert once(archive, pool, env=env) == (71, 71, 0, 0)
    pool.schedd("ap1").append_history(records(71, 2) + endless(73, "CompletionDate") + endless(74, "GlobalJobId"))
    assert once(archive, pool, env=env, expect=3) == (4, 3, 0, 1)
    assert (archive.ids(), gaps(archive)) == (ids(0, 74), [])


def test_history_past_the_scan_limit_is_a_gap_that_the_tool_closes(limited, archive):
    limited.schedd("ap1").append_history(records(0, 100))
    once(archive, limited)
    limited.schedd("ap1").append_history(records(100, 500))
    result = archive.run("run", "--once", "--pool", limited.address, env=NO_SNAPSHOTS, expect=3)
    assert "HISTORY_HELPER_MAX_HISTORY" in result.stderr
    assert gaps(archive) == [("schedd:ap1@localhost", "scan_limit", QDATE + 990, QDATE + 4000)]
    assert "2023-11-14T22:29:50Z" in archive.run("status").stdout
    assert archive.counts("backfill", "--pool", limited.address, env=limited.tools_env) == (600, 300, 300, 0)
    assert (archive.ids(), gaps(archive)) == (ids(0, 600), [])


def test_the_tool_gets_past_the_scan_limit(limited, archive):
    limited.schedd("ap1").append_history(records(0, 500))
    assert once(archive, limited, env=limited.tools_env) == (500, 500, 0, 0)
    limited.schedd("ap1").append_history(records(500, 300))
    assert once(archive, limited, env=limited.tools_env) == (300, 300, 0, 0)


def test_a_first_run_is_cut_short_too_where_the_tool_cannot_raise_the_limit(limited, archive, tmp_path):
    limited.schedd("ap1").append_history(records(0, 300))
    env = with_tool(tmp_path, f'exec {limited.tools_dir}/condor_history "$@" -scanlimit 200')
    assert once(archive, limited, env=env, expect=3) == (200, 200, 0, 0)
    assert gaps(archive) == [("schedd:ap1@localhost", "scan_limit", 0, QDATE + 1000)]
    assert once(archive, limited, env=env) == (0, 0, 0, 0)


def test_a_first_run_that_is_cut_short_says_so_and_the_history_file_fills_it(limited, archive):
    limited.schedd("ap1").append_history(records(0, 300))
    assert once(archive, limited, expect=3) == (200, 200, 0, 0)
    assert gaps(archive) == [("schedd:ap1@localhost", "scan_limit", 0, QDATE + 1010)]  # the later of the two halves
    archive.run("backfill", limited.schedd("ap1").history_file)
    assert (archive.ids(), gaps(archive)) == (ids(0, 300), [])


def test_rotation_is_read_through_and_what_is_rotated_away_is_a_gap(pool, archive, tmp_path):
    history = pool.schedd("ap1").history_file
    rotated = history.with_name("history.20231114T000000")
    history.write_text(records(0, 100))
    once(archive, pool)
    rotated.write_text(records(0, 120))
    history.write_text(records(120, 30))
    try:
        assert once(archive, pool) == (50, 50, 0, 0)
    finally:
        rotated.unlink()
    history.write_text(records(300, 20))
    assert once(archive, pool, expect=3) == (20, 20, 0, 0)
    assert gaps(archive) == [("schedd:ap1@localhost", "rotated", QDATE + 1490, QDATE + 3000)]
    (tmp_path / "first").write_text(records(120, 100))
    (tmp_path / "second").write_text(records(220, 80))
    archive.run("backfill", tmp_path / "first")
    assert gaps(archive) == [("schedd:ap1@localhost", "rotated", QDATE + 2190, QDATE + 3000)]
    archive.run("backfill", tmp_path / "second")
    assert (archive.ids(), gaps(archive)) == (ids(0, 320), [])


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: path.write_bytes(b"garbage" * 999), lambda path: os.truncate(path, 5000)]
)
def test_a_lost_or_corrupt_state_file_loses_nothing(pool, archive, damage):
    pool.schedd("ap1").append_history(records(0, 100))
    once(archive, pool)
    pool.schedd("ap1").append_history(records(100, 20))
    damage(archive.state_dir / "state.db")
    assert once(archive, pool) == (20, 20, 0, 0)


def test_a_cursor_is_not_trusted_for_another_archive(pool, archive, make_prefix):
    pool.schedd("ap1").append_history(records(0, 60))
    once(archive, pool)
    assert once(Archive(archive.server, make_prefix(), archive.state_dir), pool) == (60, 60, 0, 0)


def test_verify_finds_and_repairs_what_is_missing(pool, each_archive):
    archive = each_archive
    pool.schedd("ap1").append_history(records(0, 100))
    once(archive, pool)
    archive.run("verify", "--pool", pool.address)
    archive.server.request("DELETE", f"/{archive.prefix}-jobs-2023.11")
    archive.run("backfill", "-", stdin=records(0, 98))
    for source in (["--pool", pool.address], [pool.schedd("ap1").history_file]):
        found = archive.run("verify", *source, "--json", expect=3).json()
        assert sorted(each["id"] for each in found["missing"]) == ids(98, 2)
    assert job_id(99) in archive.run("verify", "--pool", pool.address, "--repair").stdout
    assert archive.ids() == ids(0, 100)


def test_the_daemon_verifies_on_its_own(pool, archive, start_cli):
    pool.schedd("ap1").append_history(records(0, 100))
    start_daemon(start_cli, archive, pool, {"CONDOR_ARCHIVER_HISTORY_VERIFY_INTERVAL": "2"})
    archive.wait_for(100)
    archive.server.request("DELETE", f"/{archive.prefix}-jobs-2023.11")
    archive.wait_for(100)
    assert archive.ids() == ids(0, 100)


def test_a_hung_schedd_delays_no_other_and_is_tried_again(pool, archive, start_cli):
    hung, healthy = pool.schedds
    hung.append_history(records(0, 10))
    hung.stop()
    daemon = start_daemon(
        start_cli, archive, pool, {"CONDOR_ARCHIVER_HISTORY_TIMEOUT": "5", "CONDOR_ARCHIVER_WORKERS": "1"}
    )
    healthy.append_history(records(100, 10, healthy.name))
    archive.wait_for(10)
    wait_until(lambda: "the worker was killed" in daemon.stderr)
    assert "the worker was killed" in archive.run("status").stdout
    hung.cont()
    archive.wait_for(20)
    assert daemon.stop().status == 0


def test_no_worker_outlives_the_daemon(pool, archive, start_cli):
    pool.schedd("ap1").stop()
    daemon = start_daemon(start_cli, archive, pool, pool.tools_env)

    def stuck_family():
        family = psutil.Process(daemon.pid).children(recursive=True)
        return any(time.time() - each.create_time() > 3 for each in family if not has_ended(each)) and family

    family = wait_until(stuck_family)
    daemon.kill()
    wait_until(lambda: all(map(has_ended, family)), 10)


def test_a_second_daemon_needs_its_own_state(pool, archive, start_cli, tmp_path):
    first = start_daemon(start_cli, archive, pool)
    wait_until(lambda: "started" in first.stderr)
    assert "already running" in archive.run("run", "--pool", pool.address, expect=1).stderr
    start_daemon(start_cli, Archive(archive.server, archive.prefix, tmp_path / "other"), pool)
    pool.schedd("ap1").append_history(records(0, 200))
    archive.run("backfill", "-", stdin=records(0, 100))
    archive.wait_for(200)
    assert archive.ids() == ids(0, 200)


def test_the_daemon_waits_out_the_server_and_survives_being_killed_mid_write(pool, proxied, proxy, start_cli):
    pool.schedd("ap1").append_history(records(0, 1500))
    outage = proxy.answer(503, match="")
    daemon = start_daemon(start_cli, proxied, pool, {"CONDOR_ARCHIVER_GIVE_UP_AFTER": "0.1"})
    wait_until(lambda: outage.hits >= 3)
    unanswered = proxy.hang(
        after_forwarding=True, skip=1, match=lambda request: b"-jobs-" in request.body[:99] and request.is_bulk
    )
    proxy.clear(outage)
    wait_until(lambda: unanswered.hits)
    daemon.signal(signal.SIGKILL)
    daemon.wait()
    proxy.clear()
    once(proxied, pool)
    assert proxied.ids() == ids(0, 1500)


def test_a_restarted_schedd_and_a_new_one_are_noticed(make_pool, archive, start_cli):
    pool = make_pool(2, startd=False)
    old, new = pool.schedds
    pool.run("condor_off", "-fast", "-daemon", "AP2")
    wait_until(lambda: new.name not in pool.run("condor_status", "-schedd", "-af", "Name"))
    old.append_history(records(0, 60))
    new.append_history(records(100, 5, new.name))
    daemon = start_daemon(start_cli, archive, pool)
    archive.wait_for(60)
    old.kill()
    old.append_history(records(60, 10))
    pool.run("condor_on", "-daemon", "AP2")
    archive.wait_for(75)
    assert (len(archive.ids()), gaps(archive)) == (75, [])
    wait_until(lambda: "may have torn a record" in archive.run("status").stdout)
    assert daemon.stderr.count("may have torn a record") == 1
