"""Records that wait for one index hold up no others, and are stored once it is writable."""

import contextlib
import time

import pytest

from archiver.ingest.sources.batch import BACKFILL_BATCH_ADS
from tests.ads import END, QDATE, job_id, record
from tests.integration.archive import NO_SNAPSHOTS, Archive
from tests.lab import wait_until

DECEMBER = 1_701_400_000
OLD = "jobs-2023.11"


def december(*numbers):
    return "".join(record(number, submitted=DECEMBER - 60, end=DECEMBER) for number in numbers)


@contextlib.contextmanager
def unwritable(archive, how):
    server, index = archive.server, f"/{archive.prefix}-{OLD}"
    if how == "closed":
        change, undo = ("POST", f"{index}/_close"), ("POST", f"{index}/_open")
    elif how == "shard limit":
        server.request("DELETE", index)
        change, undo = (
            ("PUT", "/_cluster/settings", {"transient": {"cluster.max_shards_per_node": n}}) for n in (1, None)
        )
    else:
        change, undo = (("PUT", f"{index}/_settings", {f"index.blocks.{how}": on}) for on in (True, None))
    server.request(*change)
    try:
        yield
    finally:
        server.request(*undo)


def status(archive):
    return archive.run("status", "--json").json()


@pytest.mark.parametrize(
    ("how", "remedy"),
    [("write", "lift the block"), ("closed", "Open the index"), ("shard limit", "Raise cluster.max_shards_per_node")],
)
def test_an_unwritable_month_holds_up_only_its_own_jobs(each_archive, how, remedy):
    archive = each_archive
    archive.run("backfill", "-", stdin=record(0) + december(100))
    with unwritable(archive, how):
        result = archive.run("backfill", "-", "--json", stdin=record(1) + december(101, 102) + record(2), expect=1)
        assert [result.json()[name] for name in ("read", "stored", "parked")] == [2, 2, 2]
        assert remedy in result.stderr
        shown = status(archive)
        (waiting,) = shown["parked"]
        assert (waiting["index"], waiting["records"]) == (f"{archive.prefix}-{OLD}", 2)
        assert [(each["parked"], each["dead_letters"]) for each in shown["sources"]] == [(2, 0)]
        findings = archive.run("doctor", "--json", expect=1).json()["findings"]
        faults = {each["check"] for each in findings if each["level"] != "ok"}
        assert {"parked", "shards" if how == "shard limit" else "indices"} <= faults
    assert archive.counts("backfill", "-", stdin=december(103)) == (3, 3, 0, 0)
    assert {job_id(1), job_id(2)} <= set(archive.ids())
    assert (status(archive)["parked"], status(archive)["sources"][0]["counts"]["stored"]) == ([], 7)


@pytest.mark.parametrize(
    "fault",
    [
        lambda proxy: proxy.fail_items(
            400, "illegal_argument_exception", reason="has [9]/[9] maximum normal shards open"
        ),
        lambda proxy: proxy.fail_items(400, "illegal_argument_exception", reason="words that we have never seen"),
        lambda proxy: proxy.fail_items(400, "document_parsing_exception"),
        lambda proxy: proxy.fail_items(503, "unavailable_shards_exception"),
        lambda proxy: proxy.limit_body(300),
    ],
    ids=["shard limit", "unknown", "all unparsable", "no shard", "413"],
)
def test_a_refusal_that_is_the_servers_fault_makes_no_dead_letter(proxied, proxy, fault):
    fault(proxy)
    assert (
        proxied.run("backfill", "-", "--json", stdin="".join(map(record, range(30))), expect=1).json()["parked"] == 30
    )
    assert proxied.run("dead-letters", "list", "--json").json() == []
    proxy.clear()
    assert proxied.counts("backfill", "-", stdin=december(100)) == (31, 31, 0, 0)
    assert not any("flags" in job for job in proxied.documents().values())


def test_the_daemon_parks_up_to_its_limit_and_then_leaves_the_files(archive, start_cli, tmp_path):
    def finish(number, text):
        (tmp_path / ".tmp").write_text(text.rpartition("***")[0])
        return (tmp_path / ".tmp").rename(tmp_path / f"history.{number}.0")

    def start(limit):
        flags = ["--per-job-dir", tmp_path, "--interval", "1", *archive.flags]
        env = {"CONDOR_ARCHIVER_SERVER_PARKED_LIMIT_MB": limit, "CONDOR_ARCHIVER_PER_JOB_AFTER": "delete"}
        return start_cli("run", *flags, env=env)

    archive.run("backfill", "-", stdin=record(0))
    with unwritable(archive, "write"):
        daemon = start(0)
        file = finish(1, record(1))
        wait_until(lambda: "no room to park" in archive.run("status").stdout)
        assert file.exists()
        daemon.stop()
        daemon = start(1)
        wait_until(lambda: not file.exists())
        daemon.kill()
        (archive.state_dir / "state.db").unlink()
        start(1)
        finish(2, december(2))
        archive.wait_for(2)
        assert f"Parked until {archive.prefix}-{OLD} is writable: 1." in archive.run("status").stdout
    archive.wait_for(3)
    wait_until(lambda: not any(each["error"] or each["parked"] for each in status(archive)["sources"]))


def test_a_copy_in_a_blocked_month_is_deleted_once_the_block_is_lifted(each_archive):
    archive = each_archive
    archive.run("backfill", "-", stdin=record(1))
    with unwritable(archive, "write"):
        archive.run("backfill", "-", stdin=record(1, end=DECEMBER), expect=1)
    archive.run("backfill", "-", stdin=record(2))
    assert {key: job["RecordTime"] for key, job in archive.documents().items()} == {job_id(1): DECEMBER, job_id(2): END}


def test_verify_says_what_it_could_not_compare_in_a_closed_month(each_archive):
    history = record(1) + december(2)
    each_archive.run("backfill", "-", stdin=history)
    with unwritable(each_archive, "closed"):
        (found,) = each_archive.run("verify", "-", "--json", stdin=history, expect=3).json()["sources"]
    assert (found["checked"], found["missing"], found["unreadable"]) == (2, 0, 1)


def test_jobs_written_again_with_an_earlier_end_are_not_doubled_between_refreshes(each_archive, tmp_path):
    archive, april = each_archive, QDATE + 150 * 86400
    slow_refresh = {"template": {"settings": {"index.refresh_interval": "30s"}}}
    archive.server.request("PUT", f"/_component_template/{archive.prefix}@custom", slow_refresh)
    # The two records of a job are in different batches in the first block, and in the same one in the second.
    blocks = [range(BACKFILL_BATCH_ADS), range(BACKFILL_BATCH_ADS, BACKFILL_BATCH_ADS + 500)]
    history = "".join(record(number, end=end) for block in blocks for end in (april, END) for number in block)
    (tmp_path / "history").write_text(history)
    archive.run("backfill", tmp_path / "history")
    assert [job["RecordTime"] for job in archive.documents().values()] == [april] * blocks[-1].stop


def test_verify_reports_and_repairs_doubles(each_archive):
    archive, history = each_archive, record(1, end=DECEMBER) + record(2)
    archive.run("backfill", "-", stdin=history)
    earlier = f"/{archive.prefix}-{OLD}/_doc/{job_id(1).replace('#', '%23')}?version={END << 16}&version_type=external"
    archive.server.request("PUT", earlier, {"RecordTime": END})
    found = archive.run("verify", "-", "--json", stdin=history, expect=3).json()
    assert (found["doubled"], found["missing"]) == ([{"source": "files", "id": job_id(1)}], [])
    assert f"doubled  {job_id(1)}" in archive.run("verify", "-", "--repair", stdin=history).stdout
    assert archive.documents()[job_id(1)]["RecordTime"] == DECEMBER


def test_records_that_were_parked_for_one_archive_go_to_no_other(archive, proxy, make_prefix):
    other = Archive(archive.server, make_prefix(), archive.state_dir)
    moved = Archive(archive.server, archive.prefix, archive.state_dir, proxy.url)
    archive.run("backfill", "-", stdin=record(0))
    with unwritable(archive, "write"):
        archive.run("backfill", "-", stdin=record(1) + record(2), expect=1)
    assert other.counts("backfill", "-", stdin=record(3)) == moved.counts("backfill", "-", stdin=record(4))
    assert other.counts("parked", "retry") == (0, 0, 0, 0)
    assert [(each["url"], each["records"]) for each in status(archive)["parked"]] == [(archive.url, 2)]
    assert moved.counts("parked", "retry") == (2, 2, 0, 0)
    assert (other.ids(), archive.ids()) == ([job_id(3)], [job_id(number) for number in (0, 1, 2, 4)])
    assert status(archive)["parked"] == []


def test_a_read_only_month_parks_only_what_it_lacks_and_that_can_be_dropped(each_archive):
    archive = each_archive
    archive.run("backfill", "-", stdin=record(0) + record(1))
    with unwritable(archive, "write"):
        history = record(0) + record(1, end=END + 5) + record(2)
        found = archive.run("backfill", "-", "--json", stdin=history, expect=1).json()
    assert (found["already_there"], found["parked"]) == (1, 2)
    assert "no parked record" in archive.run("parked", "drop", "nowhere", expect=2).stderr
    assert "2 in all" in archive.run("parked", "drop", f"{archive.prefix}-{OLD}", expect=2).stderr
    assert archive.run("parked", "drop", f"{archive.prefix}-{OLD}", "--yes", "--json").json() == {"dropped": 2}
    assert status(archive)["parked"] == []


def test_a_month_that_blocks_reads_hides_no_other(each_archive):
    archive, april = each_archive, QDATE + 150 * 86400
    archive.run("backfill", "-", stdin=record(0) + record(1, end=DECEMBER))
    with unwritable(archive, "read"):
        archive.run("backfill", "-", stdin=record(1, end=april))
    assert archive.documents()[job_id(1)]["RecordTime"] == april


def test_a_conflict_with_a_deleted_document_is_not_taken_for_success(each_archive):
    archive, index = each_archive, f"/{each_archive.prefix}-{OLD}"
    archive.run("backfill", "-", stdin=record(1))
    archive.server.request("DELETE", f"{index}/_doc/{job_id(1).replace('#', '%23')}")
    assert archive.run("backfill", "-", "--json", stdin=record(1), expect=1).json()["parked"] == 1
    archive.server.request("PUT", f"{index}/_settings", {"index.gc_deletes": "0s"})
    assert archive.counts("parked", "retry") == (1, 1, 0, 0)


def test_a_size_limit_also_makes_lookups_smaller(proxied, proxy):
    history = "".join(map(record, range(400)))
    proxied.run("backfill", "-", stdin=history)
    proxy.limit_body(4000, match="_mget")
    assert proxied.run("verify", "-", "--json", stdin=history + record(400), expect=3).json()["missing"] == [
        {"source": "files", "id": job_id(400), "ended": "2023-11-15T00:13:20Z"}
    ]


def test_a_damaged_file_of_parked_records_leaves_the_rest_of_the_status(archive):
    archive.run("backfill", "-", stdin=record(0))
    (archive.state_dir / "parked.db").write_text("not a database" * 100)
    damaged, files = status(archive)["sources"]
    assert ("parked.db is damaged" in damaged["error"], files["counts"]["stored"]) == (True, 1)


def test_a_comparison_does_not_park_a_closed_month_that_was_archived(archive, make_pool):
    pool = make_pool(1, startd=False)
    (schedd,) = pool.schedds
    once = ["run", "--once", "--pool", pool.address]
    env = NO_SNAPSHOTS | {"CONDOR_ARCHIVER_HISTORY_VERIFY_INTERVAL": "1"}
    schedd.append_history("".join(map(record, range(5))) + december(5))
    assert archive.counts(*once, env=env) == (6, 6, 0, 0)
    time.sleep(1)
    schedd.append_history(record(6) + december(7))
    with unwritable(archive, "closed"):
        found = archive.run(*once, "--json", env=env, expect=1).json()
    assert (found["stored"], found["parked"]) == (1, 1)
