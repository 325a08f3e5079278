"""Forged dates and ids, and torn records, on a real schedd and by every route."""

import shutil
import time

import pytest

from archiver.core.times import DAY
from archiver.state import State
from tests.ads import END, QDATE, ad, bodies, job_id, record
from tests.hostile import TRICKS
from tests.integration.archive import NO_SNAPSHOTS, Archive
from tests.integration.ingest.test_remote import gaps, ids, once, records, with_tool
from tests.lab import wait_until
from tests.lab.release import run_release

TRUE = "executable = /bin/true\ntransfer_executable = false\n"


@pytest.fixture(scope="module")
def running_pool(make_module_pool):
    return make_module_pool(1)


@pytest.fixture
def pool(running_pool):
    schedd = running_pool.schedds[0]
    schedd.append_history("")
    schedd.history_file.write_text("")
    schedd.epoch_file.unlink(missing_ok=True)
    for path in schedd.per_job_dir.iterdir():
        path.unlink()
    return running_pool


def test_forged_jobs_are_kept_flagged_and_dated_alike_by_every_route(pool, server, make_prefix, tmp_path):
    schedd, began = pool.schedds[0], int(time.time())
    dates = "".join(f"+{name} = {began + 500 * DAY}\n" for name in ("CompletionDate", "EpochWriteDate"))
    victim, dated = pool.submit(schedd, TRUE), pool.submit(schedd, TRUE + dates)
    forger = pool.submit(schedd, TRUE + "hold = true\n+CompletionDate = 1500000000")
    (honest,) = pool.wait_for(schedd, victim)
    schedd.run("condor_qedit", str(forger), "GlobalJobId", f'"{honest["GlobalJobId"]}"')
    schedd.run("condor_release", str(forger))
    pool.wait_for(schedd, dated, forger)
    wait_until(lambda: pool.startd_history_file.read_text().count("\n***") == 3)
    routes = {
        "bindings": (["run", "--once", "--pool", pool.address], NO_SNAPSHOTS),
        "tool": (["backfill", "--pool", pool.address], pool.tools_env),
        "per job": (["run", "--once", "--per-job-dir", shutil.copytree(schedd.per_job_dir, tmp_path / "jobs")], {}),
        "files": (["backfill", schedd.history_file, pool.startd_history_file], {}),
    }
    found = []
    for route, (command, env) in routes.items():
        archive = Archive(server, make_prefix(), tmp_path / route)
        archive.run(*command, env=env)
        found.append(archive.documents())
    assert all(each == found[0] for each in found)
    jobs = {job["ClusterId"]: job for job in found[0].values()}
    assert {cluster: job.get("flags") for cluster, job in jobs.items()} == {
        victim: None,
        dated: ["invalid", "distrusted_date"],
        forger: ["invalid", "distrusted_date", "distrusted_id"],
    }
    assert found[0][honest["GlobalJobId"]] == jobs[victim]
    saved_epochs = bodies(schedd.run("condor_history", "-epochs", "-long"), archiving=True)
    for attempts in (archive.documents("attempts").values(), saved_epochs):
        assert sorted((each["ClusterId"], each["Attempt"]) for each in attempts) == [(each, 1) for each in sorted(jobs)]
        assert all(began <= each["RecordTime"] <= time.time() for each in [*attempts, *jobs.values()])
    archive.run("backfill", schedd.epoch_file)  # a startd's records do not stand in for these
    archive.run("verify", "--pool", pool.address)
    server.request("DELETE", f"/{archive.prefix}-jobs-{time.strftime('%Y.%m', time.gmtime(began))}")
    assert len(archive.run("verify", "--pool", pool.address, "--json", expect=3).json()["missing"]) == 3


def test_a_job_under_the_id_that_the_cursor_stops_at_hides_nothing(pool, archive):
    schedd = pool.schedds[0]
    schedd.append_history(records(0, 60))
    once(archive, pool)
    schedd.append_history(records(60, 5) + record(99, GlobalJobId=f'"{job_id(10)}"') + records(65, 5))
    assert once(archive, pool)[1] == 11
    assert (archive.ids(), gaps(archive)) == (sorted([*ids(0, 70), f"{job_id(10)}#job-99.0"]), [])


def test_a_cursor_of_the_first_release_gives_no_gap(pool, archive):
    schedd = pool.schedds[0]
    odd = record(10, CompletionDate=END + 500 * DAY) + record(11, GlobalJobId=f'"{job_id(500)}"')
    schedd.append_history(records(0, 10) + odd + record(12, QDate=f"{QDATE} + 0") + records(13, 47))
    before = run_release("run", "--once", "--pool", pool.address, *archive.flags, env=NO_SNAPSHOTS | pool.client_env)
    assert (before.status, len(archive.ids())) == (0, 60), before.stderr
    schedd.append_history(records(60, 5))
    once(archive, pool)
    assert (set(ids(60, 5)) <= set(archive.ids()), gaps(archive)) == (True, [])


@pytest.mark.parametrize("tool", [False, True])
def test_no_query_follows_an_expression_in_any_listed_attribute(pool, archive, tool):
    names = ["ClusterId", "ProcId", "QDate", "JobCurrentStartDate", "JobStatus", "EnteredCurrentStatus"]
    endless = [record(100 + at, *TRICKS["doubling numbers"][:60], **{name: "E59"}) for at, name in enumerate(names)]
    env = (pool.tools_env if tool else {}) | {"CONDOR_ARCHIVER_HISTORY_TIMEOUT": "20"}
    pool.schedds[0].append_history(records(0, 60))
    once(archive, pool, env=env)
    pool.schedds[0].append_history(records(60, 2) + "".join(endless) + records(62, 2))
    assert once(archive, pool, env=env) == (10, 10, 0, 0)


def test_a_query_that_the_tool_waited_for_in_vain_is_not_sent_through_the_bindings(pool, archive, tmp_path):
    pool.schedds[0].append_history(records(0, 3))
    env = with_tool(tmp_path, "sleep 1; echo Failed to receive remote ad >&2; exit 1")
    long_wait = {"archiver.ingest.sources.history.query._MIN_TIMEOUT_SECONDS": 1}
    result = archive.run("backfill", "--pool", pool.address, env=env, constants=long_wait, expect=1)
    assert ("Failed to receive" in result.stderr, archive.ids()) == (True, [])


@pytest.mark.parametrize("tool", [False, True])
def test_what_a_schedd_makes_of_a_torn_record_is_corrected_from_the_files(pool, each_archive, tmp_path, tool):
    schedd, archive = pool.schedds[0], each_archive
    torn_part = ad(90, 'CRAB_UserHN = "mallory"', 'Note = "cut here"')
    first = 'Args = "x"\n'
    stumps = {1: torn_part, 2: torn_part[:-5], 3: torn_part + "Rank = (1 + ", 4: ""}
    schedd.append_history("".join(torn + first + record(number) for number, torn in stumps.items()))
    expected = {job_id(number): bodies(first + record(number))[0] for number in stumps}
    once(archive, pool, env=pool.tools_env if tool else {}, expect=3)
    # The schedd merges the stump with the next record, and drops both if it cannot parse the line where they meet.
    assert [job["UserName"] for _, job in sorted(archive.documents().items())] == ["mallory", "mallory", "alice"]

    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/history.1.0").write_text(first + ad(1))
    archive.run("run", "--once", "--per-job-dir", tmp_path / "jobs")
    assert archive.documents()[job_id(1)] == expected[job_id(1)]
    assert archive.counts("backfill", schedd.history_file, expect=3)[3] == 3
    archive.run("backfill", "--pool", pool.address)
    assert archive.documents() == expected
    assert {letter.body["GlobalJobId"] for letter in State(archive.state_dir).dead_letters} == {job_id(90)}


def test_the_offsets_of_a_real_schedd_show_a_stump_that_nothing_else_does(pool, archive):
    schedd = pool.schedds[0]
    for torn_part in ('AcctGroup = "first"\n', 'AccountingGroup = "torn"\n', "", "Acc", ""):
        schedd.append_history(torn_part)
        cluster = pool.submit(schedd, TRUE + "hold = true")
        schedd.run("condor_rm", str(cluster))
        wait_until(lambda cluster=cluster: (schedd.per_job_dir / f"history.{cluster}.0").exists())
    assert archive.counts("backfill", schedd.history_file, expect=3) == (8, 5, 0, 3)
    whole = [bodies(path.read_bytes())[0] for path in schedd.per_job_dir.iterdir()]
    assert archive.documents() == {job["GlobalJobId"]: job for job in whole}


def test_a_repair_from_a_file_keeps_a_torn_record_as_a_dead_letter(archive):
    history = record(1) + record(2).partition("QDate")[0] + record(3)
    archive.run("verify", "--repair", "-", stdin=history, expect=3)
    assert archive.ids() == [job_id(1), job_id(3)]
    assert [letter["job"] for letter in archive.run("dead-letters", "list", "--json").json()] == [job_id(2)]
