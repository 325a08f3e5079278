"""Real jobs reach the archive by every route, correct and once each."""

import shutil

import pytest

from archiver.demo.server import free_port
from tests.ads import bodies
from tests.integration.archive import NO_SNAPSHOTS, Archive
from tests.lab import run_cli, wait_until


@pytest.fixture(scope="module")
def finished(make_module_pool):
    """A pool in which jobs have ended in every way, and their clusters."""
    pool = make_module_pool(2)
    script = pool.write("job.sh", '#!/bin/sh\n[ "$1" = signal ] && kill -9 $$\nexit $1\n', 0o755)
    pool.write("node.sub", f"executable = {script}\narguments = 0\nqueue\n")
    odd = '+Path = "C:\\\\new <&> \\"zoë\\""\n+Shape = [ Sides = { 1, 2.5 } ]\nenvironment = "API_TOKEN=hunter2"\n'
    clusters = {
        "Success": pool.submit("ap1", f"executable = {script}\narguments = 0\n{odd}"),
        "Failure": pool.submit("ap1", f"executable = {script}\narguments = 3"),
        "Signal": pool.submit("ap1", f"executable = {script}\narguments = signal"),
        "Removed": pool.submit("ap1", f"executable = {script}\nhold = true"),
    }
    dag = pool.submit_dag("ap2", "JOB A node.sub")
    plain = pool.submit("ap2", "executable = /bin/true")
    pool.schedd("ap1").run("condor_rm", str(clusters["Removed"]))
    pool.wait_for("ap1", *clusters.values())
    pool.wait_for("ap2", dag, plain)
    return pool, clusters


def test_every_route_gives_the_same_right_documents(finished, each_server, make_prefix, tmp_path):
    pool, clusters = finished
    directories = [shutil.copytree(schedd.per_job_dir, tmp_path / schedd.local_name) for schedd in pool.schedds]
    routes = {
        "bindings": (["run", "--once", "--pool", pool.address], NO_SNAPSHOTS),
        "tool": (["backfill", "--pool", pool.address], pool.tools_env),
        "per job": (
            ["run", "--once", "--per-job-dir", directories[0], "--per-job-dir", directories[1]],
            {"CONDOR_ARCHIVER_PER_JOB_AFTER": "delete"},
        ),
        "files": (["backfill", *(schedd.history_file for schedd in pool.schedds)], {}),
    }
    found = {}
    for route, (command, env) in routes.items():
        archive = Archive(each_server, make_prefix(), tmp_path / route)
        result = archive.run(*command, "--json", env=env)
        stored = 7 + 5 * ("--pool" in command)  # neither the held job nor DAGMan has an attempt
        assert (result.json()["stored"], "condor_history failed" in result.stderr) == (stored, False), result.stderr
        found[route] = archive.documents()
    assert found["bindings"] == found["tool"] == found["per job"] == found["files"]
    assert archive.counts(*routes["bindings"][0], env=NO_SNAPSHOTS) == (5, 5, 0, 0)  # the attempts alone
    assert archive.counts(*routes["tool"][0]) == (12, 0, 12, 0)
    assert [list(directory.iterdir()) for directory in directories] == [[], []]

    jobs = {job["ClusterId"]: job for job in found["files"].values() if job["ScheddName"] == "ap1@localhost"}
    assert {jobs[cluster]["Outcome"]: cluster for cluster in clusters.values()} == clusters
    assert jobs[clusters["Removed"]]["RecordTime"] == jobs[clusters["Removed"]]["EnteredCurrentStatus"]
    assert jobs[clusters["Success"]]["custom"]["unmapped"]["shape"] == {"Sides": [1, 2.5]}
    assert "hunter2" not in str(found)
    assert [job for job in found["files"].values() if "flags" in job] == []
    assert sum(job.get("WorkflowRole") == "manager" for job in found["files"].values()) == 1
    health = each_server.request("GET", f"/_cluster/health/{archive.prefix}-*?wait_for_status=green&timeout=20s")
    assert health["status"] == "green"


@pytest.mark.parametrize("form", ["-long", "-json", "-xml", "-jsonl"])
def test_each_form_of_condor_history_output_gives_the_same_documents(finished, form):
    schedd = finished[0].schedd("ap1")
    output = schedd.run("condor_history", "-file", schedd.history_file, "-forwards", form)
    assert bodies(output) == bodies(schedd.history_file.read_bytes())


def test_condor_q_output_is_printed_but_not_archived(finished, archive):
    schedd = finished[0].schedd("ap1")
    finished[0].submit("ap1", "executable = /bin/true\nhold = true")
    queue = schedd.run("condor_q", "-allusers", "-long")
    assert [job["Status"] for job in run_cli("convert", "-", stdin=queue).json_lines()] == ["Held"]
    assert "skipped 1: still in the queue" in archive.run("backfill", "-", stdin=queue).stdout
    assert archive.ids() == []


@pytest.mark.parametrize("tool", [False, True])
def test_epochs_and_startd_history_become_attempts(finished, server, make_prefix, tmp_path, tool):
    pool, clusters = finished
    env = (pool.tools_env if tool else {}) | NO_SNAPSHOTS | {"CONDOR_ARCHIVER_HISTORY_ENABLED": "false"}
    archives = [Archive(server, make_prefix(), tmp_path / name) for name in ("epochs", "startd", "file")]
    for archive, setting in zip(archives, ({"EPOCHS": "true"}, {"STARTDS": "*"}), strict=False):
        chosen = env | {f"CONDOR_ARCHIVER_HISTORY_{name}": value for name, value in setting.items()}
        result = archive.run("run", "--once", "--pool", pool.address, "--json", env=chosen)
        assert (result.json()["stored"], "condor_history failed" in result.stderr) == (5, False), result.stderr
        assert archive.counts("run", "--once", "--pool", pool.address, env=chosen) == (0, 0, 0, 0)
    archives[2].run("backfill", *(schedd.epoch_file for schedd in pool.schedds))
    epochs, startd, from_file = (archive.documents("attempts") for archive in archives)
    assert epochs == from_file
    for attempts in (epochs, startd):
        ours = [each for each in attempts.values() if each["ScheddName"] == "ap1@localhost"]
        assert {each["Outcome"]: each["ClusterId"] for each in ours} | {"Removed": clusters["Removed"]} == clusters
    assert epochs.keys() == startd.keys()
    archives[1].run("run", "--once", "--pool", pool.address, env=env | {"CONDOR_ARCHIVER_HISTORY_EPOCHS": "true"})
    assert archives[1].documents("attempts") == epochs


def test_an_evicted_run_is_an_attempt_with_badput(make_pool, archive):
    pool = make_pool(1)
    marker = pool.work_dir / "ran"
    script = pool.write(
        "twice.sh", f"#!/bin/sh\n[ -e {marker} ] && exit 0\nsleep 2\ntouch {marker}\nexec sleep 600\n", 0o755
    )
    cluster = pool.submit("ap1", f"executable = {script}")
    wait_until(marker.exists)
    pool.schedd("ap1").run("condor_vacate_job", "-fast", str(cluster))
    pool.wait_for("ap1", cluster)
    archive.run("run", "--once", "--pool", pool.address, env=NO_SNAPSHOTS)
    first, second = sorted(archive.documents("attempts").values(), key=lambda attempt: attempt["Attempt"])
    assert (first["Outcome"], second["Outcome"], second["Badput"]) == ("Evicted", "Success", 0)
    assert first["Badput"] >= 2 / 3600
    (job,) = archive.documents().values()
    assert job["WallClockHr"] > job["LastRunWallClockHr"]


def test_a_dead_collector_fails_over_and_a_schedd_in_two_pools_is_read_once(finished, archive):
    pool = finished[0]
    pools = ["--pool", f"127.0.0.1:{free_port()},{pool.address}", "--pool", pool.address]
    assert archive.counts("run", "--once", *pools, "--schedd", "AP1@*", env=NO_SNAPSHOTS) == (4 + 3, 4 + 3, 0, 0)


def test_the_tool_fails_over_too(finished, archive):
    pool = finished[0]
    result = archive.run("backfill", "--pool", f"127.0.0.1:{free_port()},{pool.address}", env=pool.tools_env)
    assert (len(archive.ids()), "condor_history failed" in result.stderr) == (7, False), result.stderr


def test_shards_split_the_schedds(finished, archive):
    pool = finished[0]
    read = [archive.counts("backfill", "--pool", pool.address, "--shard", f"{i}/4")[0] for i in range(1, 5)]
    assert sorted(read) == [0, 0, 3 + 2, 4 + 3]  # jobs and attempts


def test_an_unknown_schedd_is_named(finished, archive):
    result = archive.run("backfill", "--pool", finished[0].address, "--schedd", "ap9", expect=1)
    assert "no schedd matches ap9" in result.stderr
    assert "ap1@localhost" in result.stderr


def test_a_pool_with_no_schedd_is_not_verified(make_pool, archive):
    assert "know no schedd" in archive.run("verify", "--pool", make_pool(0, startd=False).address, expect=1).stderr


def test_an_unreachable_collector_or_server_gets_one_line(archive):
    dead = f"127.0.0.1:{free_port()}"
    archive.run("setup")
    for command in (["backfill"], ["verify"], ["run", "--once"]):
        result = archive.run(*command, "--pool", dead, expect=1)
        (line,) = result.stderr.splitlines()
        assert (f"cannot query the collector {dead}" in line, "Not finished" in result.stdout) == (True, True)
    archive.url = f"http://{dead}"
    (line,) = archive.run("setup", "--give-up-after", "0.01", expect=1).stderr.splitlines()[-1:]
    assert f"cannot reach the search server at http://{dead}" in line


def test_a_malformed_htcondor_configuration_is_explained(finished, archive, tmp_path):
    (tmp_path / "condor_config").write_text("this is = not ( valid\nif\n")
    env = {"CONDOR_CONFIG": tmp_path / "condor_config"}
    assert (
        "configuration is malformed" in archive.run("backfill", "--pool", finished[0].address, env=env, expect=1).stderr
    )
