"""What a real schedd makes of torn records is flagged, is a gap, and is corrected from the history file."""

import pytest

from archiver.records.precedence import MAYBE_TORN
from archiver.state import State
from benchmarks.torn import restart, tear, varied_records
from tests.ads import QDATE, bodies, job_id, record
from tests.integration.archive import NO_SNAPSHOTS
from tests.integration.ingest.test_remote import gaps, ids, once, records
from tests.lab import condor_version, wait_until

TRUE = "executable = /bin/true\ntransfer_executable = false\n"
ODD_NAMES = """
+ModelArgs = "--epochs 3"
+Extra_Arguments = "x"
+orig_AccountingGroup = "group_a.bob"
+OptIn = "yes"
+MyArgs = "a = "
+Formula = "Args = 1"
"""


@pytest.fixture(scope="module")
def running_pool(make_module_pool):
    return make_module_pool(1)


@pytest.fixture
def pool(running_pool, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    running_pool.schedds[0].append_history("")
    running_pool.schedds[0].history_file.write_text("")
    running_pool.schedds[0].epoch_file.unlink(missing_ok=True)
    return running_pool


def flagged(archive, kind="jobs"):
    return {key for key, job in archive.documents(kind).items() if MAYBE_TORN in job.get("flags", ())}


def remove_a_job(pool):
    """Have the schedd write a record, and return the document of the job's own file."""
    schedd = pool.schedds[0]
    cluster = pool.submit(schedd, TRUE + "hold = true")
    schedd.run("condor_rm", str(cluster))
    wait_until((path := schedd.per_job_dir / f"history.{cluster}.0").exists)
    return bodies(path.read_bytes())[0]


@pytest.mark.parametrize(
    ("order", "tool", "repair"), [("alphabetical", False, ["backfill"]), ("by length", True, ["verify", "--repair"])]
)
def test_tears_are_flagged_in_one_gap_until_the_history_file_corrects_them(pool, archive, order, tool, repair):
    schedd, env = pool.schedds[0], pool.tools_env if tool else {}
    whole = varied_records(200, 1, order, start=QDATE)
    history, cut = tear(whole, 1)
    truth = {job["GlobalJobId"]: job for job in bodies("".join(whole)) if job["GlobalJobId"] not in cut}
    schedd.append_history(history)
    once(archive, pool, env=env, expect=3)
    stored, suspects = archive.documents(), flagged(archive)
    wrong = {key for key, job in truth.items() if key in stored and stored[key] | {"flags": 0} != job | {"flags": 0}}
    wrong_user = {key for key in wrong if stored[key]["UserName"] != truth[key]["UserName"]}
    assert set() < wrong_user <= suspects <= wrong
    assert len(suspects) > len(wrong) / 2
    assert [gap["cause"] for each in archive.run("status", "--json").json()["sources"] for gap in each["gaps"]] == [
        "torn"
    ]
    archive.run("backfill", "--pool", pool.address, env=env, expect=3)
    assert "torn record" in archive.run("verify", "--pool", pool.address, env=env, expect=3).stdout
    archive.run("reprocess")
    assert archive.documents() == stored

    archive.run(*repair, schedd.history_file, expect=3)  # the torn parts become dead letters
    archive.run("backfill", "--pool", pool.address, env=env)
    archive.run("verify", "--pool", pool.address, env=env)
    assert ({key: job for key, job in archive.documents().items() if key not in cut}, gaps(archive)) == (truth, [])


def test_a_crash_is_a_gap_and_an_orderly_restart_is_none(pool, archive):
    schedd = pool.schedds[0]
    jobs = [remove_a_job(pool)]
    once(archive, pool)
    restart(pool, schedd.process.terminate)
    jobs.append(remove_a_job(pool))
    assert once(archive, pool) == (1, 1, 0, 0)

    restart(pool, schedd.kill)
    schedd.append_history("Rank = (1 + ")
    assert "may have torn a record" in archive.run("run", "--once", "--pool", pool.address, env=NO_SNAPSHOTS).stderr
    skipped, following = remove_a_job(pool), remove_a_job(pool)
    assert once(archive, pool, expect=3) == (1, 1, 0, 0)
    ((_, cause, since, until),) = gaps(archive)
    assert (cause, since <= skipped["RecordTime"] <= until) == ("torn", True)
    archive.run("backfill", "--pool", pool.address, expect=3)
    assert flagged(archive) == {following["GlobalJobId"]}

    archive.run("verify", "--repair", schedd.history_file, expect=3)
    once(archive, pool, env={"CONDOR_ARCHIVER_HISTORY_VERIFY_INTERVAL": "0.001"})
    assert archive.documents() == {job["GlobalJobId"]: job for job in (*jobs, skipped, following)}
    assert "torn" not in archive.run("status").stdout


def test_jobs_with_odd_but_honest_attributes_are_not_flagged(pool, archive):
    schedd = pool.schedds[0]
    ran = pool.submit(schedd, f"{TRUE}{ODD_NAMES}accounting_group = group_a\naccounting_group_user = bob")
    removed = pool.submit(schedd, TRUE + ODD_NAMES.replace("+MyArgs", "+Note") + "hold = true")
    schedd.run("condor_rm", str(removed))
    pool.wait_for(schedd, ran, removed)
    assert once(archive, pool) == (3, 3, 0, 0)
    assert (flagged(archive), flagged(archive, "attempts")) == (set(), set())


def test_a_dismissed_gap_stays_closed_and_a_per_job_file_clears_the_flag(pool, archive, tmp_path):
    own = 'AcctGroup = "a"\n' + record(3, CRAB_PostJobLastUpdate=None)
    pool.schedds[0].append_history(f"{records(0, 3)}CRAB_PostJobLastUpdate = {QDATE + 9000}\nNumJ{own}")
    archive.run("backfill", "--pool", pool.address, expect=3)
    archive.run("status", "--dismiss-gap", str(State(archive.state_dir).gaps.open()[0].id))
    archive.run("backfill", "--pool", pool.address)
    assert (flagged(archive), gaps(archive)) == ({job_id(3)}, [])
    (tmp_path / "history.3.0").write_text(own.partition("***")[0])
    archive.run("backfill", tmp_path / "history.3.0")
    assert archive.documents()[job_id(3)] == bodies(own)[0]


def test_erase_lists_a_job_that_may_have_another_persons_name_and_does_not_delete_it(pool, archive):
    schedd, erase = pool.schedds[0], ("erase", "--user", "zelda", "--yes", "--json")
    mixed = 'CRAB_UserHN = "zelda"\nNumJAcctGroup = "a"\n' + record(2)
    theirs = 'ExitCAcctGroup = "a"\n' + record(3, Owner='"zelda"')
    schedd.append_history(record(1, Owner='"zelda"') + mixed + theirs + record(4))
    archive.run("backfill", "--pool", pool.address, expect=3)
    assert archive.documents()[job_id(2)]["UserName"] == "zelda"
    found = archive.run(*erase, expect=3).json()
    assert (found["counts"]["jobs"], found["torn"]) == (1, [job_id(2), job_id(3)])
    archive.run("reprocess")
    assert archive.ids() == [job_id(2), job_id(3), job_id(4)]

    archive.run("backfill", "-", stdin=record(2))
    assert archive.run(*erase, expect=3).json()["torn"] == [job_id(3)]
    archive.run(*erase, "--also-torn")
    assert {key: job["UserName"] for key, job in archive.documents().items()} == {
        job_id(2): "alice",
        job_id(4): "alice",
    }


def test_the_tools_output_is_checked_too_and_a_torn_banner_does_not_garble_it(pool, archive):
    torn_banner = record(3).partition(" Offset")[0]
    pool.schedds[0].append_history(f'{records(0, 3)}{torn_banner}AcctGroup = "a"\n{records(4, 3)}')
    # The schedd of 25 still takes the torn line for a banner, and so mixes nothing.
    jobs, mixed = (7, set()) if condor_version() >= (25,) else (6, {job_id(4)})
    assert once(archive, pool, env=pool.tools_env, expect=3 if mixed else 0) == (jobs, jobs, 0, 0)
    assert flagged(archive) == mixed

    pool.schedds[0].history_file.write_text(f'NumJAcctGroup = "a"\n{records(10, 2)}')
    saved = pool.run("condor_history", "-search", pool.schedds[0].history_file, "-long")
    archive.run("backfill", "-", stdin=saved, expect=3)
    assert flagged(archive) == mixed | {job_id(10)}


def test_history_that_is_rotated_away_while_the_state_is_lost_is_a_gap(pool, archive):
    pool.schedds[0].append_history(records(0, 5))
    once(archive, pool)
    (archive.state_dir / "state.db").unlink()
    pool.schedds[0].history_file.write_text(records(20, 5))
    once(archive, pool, expect=3)
    assert gaps(archive) == [("schedd:ap1@localhost", "rotated", QDATE + 40, QDATE + 200)]
    assert archive.ids() == sorted(ids(0, 5) + ids(20, 5))
