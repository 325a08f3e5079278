"""A state directory and indices that the first release wrote."""

import pytest

from archiver.core.times import DAY
from archiver.records.fields import SCHEMA_VERSION
from archiver.store.templates import TEMPLATE_VERSION
from tests.ads import QDATE, job_id, record
from tests.integration.archive import NO_SNAPSHOTS
from tests.lab import FaultProxy
from tests.lab.per_job import let_pass
from tests.lab.release import FORMAT_1, FORMAT_2, run_release


def records(first, count):
    return "".join(record(number, end=QDATE + 10 * number, Events=number) for number in range(first, first + count))


@pytest.fixture(scope="module")
def pool(make_module_pool):
    return make_module_pool(1, startd=False, config=["HISTORY_HELPER_MAX_HISTORY = 100"])


def test_what_the_first_release_stored_opens_whole(each_archive, pool, tmp_path):
    archive, (schedd,), server = each_archive, pool.schedds, each_archive.server
    (jobs := tmp_path / "jobs").mkdir()
    (jobs / "history.500.0").write_text(record(500).rpartition("***")[0])
    schedd.history_file.write_text("")
    schedd.append_history(records(0, 120))  # the oldest 20 are a gap
    env = NO_SNAPSHOTS | {"CONDOR_ARCHIVER_PER_JOB_AFTER": "leave"}
    once = ["run", "--once", "--pool", pool.address, "--per-job-dir", jobs]
    with FaultProxy(server.url) as proxy:
        archive.url = proxy.url
        proxy.fail_items(400, "document_parsing_exception", where=[job_id(50)])
        assert run_release(*once, *archive.flags, env=env).status == 3
        proxy.clear()
        released = run_release("status", "--json", *archive.flags).json()["sources"]
        state_file = (archive.state_dir / "state.db").read_bytes()

        shown = archive.run("status", "--json").json()["sources"]
        for before, now in zip(released, shown, strict=True):
            assert now.items() >= {name: value for name, value in before.items() if name != "lag_seconds"}.items()
        assert [(len(each["gaps"]), each["dead_letters"]) for each in shown if each["gaps"]] == [(1, 1)]
        assert (archive.state_dir / "state.db").read_bytes() == state_file

        # The cursor and the list of files still hold, also once a node is added.
        schedd.append_history(records(120, 5))
        assert archive.counts(*once, env=env) == (5, 5, 0, 0)
        assert archive.counts(*once, "--url", server.url, env=env) == (0, 0, 0, 0)
        assert archive.counts("dead-letters", "retry") == (1, 1, 0, 0)
        assert sum(len(each["gaps"]) for each in archive.run("status", "--json").json()["sources"]) == 1
        assert "alice" in archive.run("job", job_id(60)).stdout

    assert archive.ids() == sorted(map(job_id, [*range(20, 125), 500]))
    assert {job["schema_version"] for job in archive.documents().values()} == {SCHEMA_VERSION}
    assert server.count(archive.jobs, {"range": {"custom.num.events": {"gte": 115}}}) == 10
    (index,) = server.request("GET", f"/{archive.jobs}/_mapping").values()
    assert index["mappings"]["_meta"]["version"] == TEMPLATE_VERSION


@pytest.mark.parametrize("commit", [FORMAT_1, FORMAT_2])
def test_per_job_files_that_a_release_left_are_not_read_again_and_get_a_whole_day(archive, tmp_path, commit):
    (jobs := tmp_path / "jobs").mkdir()
    for number in range(3):
        (jobs / f"history.{number}.0").write_text(record(number).rpartition("***")[0])
    (jobs / "history.3.0").write_text("not an ad")
    once = ["run", "--once", "--per-job-dir", jobs]
    assert run_release(*once, *archive.flags, commit=commit, env={"CONDOR_ARCHIVER_PER_JOB_AFTER": "leave"}).status == 3
    assert (archive.counts(*once), len(list(jobs.iterdir()))) == ((0, 0, 0, 0), 4)
    let_pass(archive.state_dir, DAY)
    assert (archive.counts(*once), list(jobs.iterdir())) == ((0, 0, 0, 0), [jobs / "history.3.0"])


def test_a_job_that_the_first_release_lost_to_a_false_id_can_be_restored(archive):
    history = record(1) + record(2, end=QDATE + 9000, GlobalJobId=f'"{job_id(1)}"')
    assert run_release("backfill", "-", *archive.flags, stdin=history).status == 0
    assert [job["ClusterId"] for job in archive.documents().values()] == [2]
    archive.run("reprocess")
    archive.server.request("PUT", f"/{archive.jobs}/_settings", {"index.gc_deletes": "0s"})  # spares a minute's wait
    archive.run("verify", "--repair", "-", stdin=history)
    found = {key: job["ClusterId"] for key, job in archive.documents().items()}
    assert found == {job_id(1): 1, f"{job_id(1)}#job-2.0": 2}
