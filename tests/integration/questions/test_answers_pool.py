"""The answering commands on what a real pool did, and their output in HTCondor's own tools."""

import json
import re
import shlex
from collections import defaultdict
from types import SimpleNamespace

import pytest

from tests.lab import run_cli, wait_until

ODD_JOB = r"""
executable = /bin/sh
arguments = "-c 'exit 127'"
+Note = "say \"hi\" to C:\dir é"
+Sizes = {1, 2.5}
+Nested = [a = 1; b = "x"]
+Twice = RequestCpus * 2
+Later = time() + 1
+DESIRED_Sites = "a,b"
"""
OVER_A_LIMIT = """
batch_name = limits
requirements = false
request_memory = 100
request_disk = 50MB
periodic_hold = RequestMemory == 100 && RequestDisk == 51200
periodic_hold_reason = "Job $(Process) went over its $(resource) limit"
queue resource in (memory, disk, memory)
"""


def sleeper(seconds):
    return f"executable = /bin/sleep\narguments = {seconds}\ntransfer_executable = false\n"


@pytest.fixture(scope="module")
def lab(make_module_pool, server, make_prefix, tmp_path_factory):
    """A nested DAG, a failed job and an evicted one have ended. Some jobs are held, and two fit no slot."""
    pool = make_module_pool(1, config=["PERIODIC_EXPR_INTERVAL = 1"])
    prefix, directory = make_prefix(), tmp_path_factory.mktemp("answers")
    (schedd,) = pool.schedds
    pool.write("nap.sub", sleeper(1) + "queue\n")
    pool.write("inner.dag", "JOB fit_1 nap.sub\nJOB fit_2 nap.sub\n")
    dag = pool.submit_dag(schedd, "JOB split nap.sub\nSUBDAG EXTERNAL inner inner.dag")
    starts = pool.write("starts", "")
    script = pool.write("long.sh", f"#!/bin/sh\necho >> {starts}\nexec sleep 300\n", 0o755)
    odd, evicted = pool.submit(schedd, ODD_JOB), pool.submit(schedd, f"executable = {script}")
    pool.submit(schedd, sleeper(1) + "batch_name = stuck\nhold = true")
    pool.submit(schedd, sleeper(1) + "batch_name = stuck\nrequest_memory = 64GB\nqueue 2")
    held = pool.submit(schedd, sleeper(1) + OVER_A_LIMIT)
    for count, tool in ((1, "condor_vacate_job"), (2, "condor_rm")):
        wait_until(lambda count=count: starts.read_text() == "\n" * count, what=f"start {count}")
        schedd.run(tool, evicted)
    pool.wait_for(schedd, dag, odd, evicted)
    wait_until(lambda: not schedd.queue(f"ClusterId == {held} && JobStatus != 5", "ProcId"), what="the holds")
    (directory / "config.toml").write_text("[history]\nepochs = true\n")
    options = ["--url", server.url, "--index-prefix", prefix, "--state-dir", directory / "state"]
    archived = run_cli("run", "--once", "--pool", pool.address, "--config", directory / "config.toml", *options)
    assert archived.status == 0, archived.stderr
    server.refresh(f"{prefix}-*")

    def ask(*words):
        result = run_cli(*words, *options, cwd=directory)
        assert result.status == 0, result.stderr
        return result

    return SimpleNamespace(pool=pool, schedd=schedd, ask=ask, directory=directory, dag=dag, odd=odd, evicted=evicted)


def test_condor_history_reads_the_long_form_as_it_reads_its_own(lab):
    def read(path):
        ads = json.loads(lab.pool.run("condor_history", "-file", path, "-json"))
        return {ad["GlobalJobId"]: {name.lower(): value for name, value in ad.items()} for ad in ads}

    ours = read(lab.pool.write("restored", lab.ask("job", "--since", "1d", "--long").stdout))
    theirs = read(lab.schedd.history_file)
    assert ours.keys() == theirs.keys()
    for job_id, ad in theirs.items():
        assert ours[job_id].items() <= ad.items()
        lost = {name for name, value in ad.items() if name not in ours[job_id] and value not in (None, 0)}
        assert lost <= {"environment", "env", "lastpublicclaimid", "publicclaimid"}
    assert any(ad.get("later") == "/Expr(time() + 1)/" and "C:\\dir é" in ad["note"] for ad in ours.values())


def test_the_stories_of_a_failed_and_an_evicted_job(lab):
    assert "exit 127: by the shell's convention" in lab.ask("job", lab.odd).stdout
    story = lab.ask("job", f"{lab.evicted}.0", "--json").json()["job"]
    assert (story["end"]["cause"], story["starts"]) == ("removed: by a user", 2)
    assert [(attempt["attempt"], attempt["outcome"]) for attempt in story["attempts"]] == [
        (1, "Evicted"),
        (2, "Removed"),
    ]


def test_a_nested_dag_is_traced_whole(lab):
    answer = lab.ask("trace", lab.dag, "--json").json()
    steps = {step["step"]: step for step in answer["summary"]["steps"]}
    assert {name: (step["jobs"], step["executions"]) for name, step in steps.items()} == {
        "split": (1, 1),
        "fit": (2, 2),
    }
    assert steps["fit"]["run_seconds"]["min"] >= 1
    events = [each for each in json.loads((lab.directory / answer["file"]).read_text())["traceEvents"] if "ts" in each]
    assert sorted(each["name"] for each in events if each["cat"] == "run") == [
        "DAGMan",
        "DAGMan",
        "fit",
        "fit",
        "split",
    ]
    lanes = defaultdict(list)
    for event in events:
        lanes[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    for spans in lanes.values():  # they must nest or be disjoint
        assert not any(a < c < b < d for a, b in spans for c, d in spans)


def test_why_names_the_held_job_and_the_request_that_fits_no_slot(lab):
    answer = lab.ask("why", "--task", "stuck", "--json").json()
    large, held = answer["reasons"]
    assert (large["reason"], large["jobs"], large["figures"]["lacking"]) == ("too_large", 2, ["memory_mb"])
    assert large["figures"]["closest_slot"]["memory_mb"] == 16384
    assert (held["reason"], held["jobs"], held["figures"]["meaning"]) == ("held", 1, "it was submitted on hold")
    assert answer["caveats"] == []


def test_the_commands_of_why_edit_and_release_only_the_jobs_of_their_cause(lab):
    def queue():
        jobs = lab.schedd.queue('JobBatchName == "limits"', "ProcId", "JobStatus", "RequestMemory", "RequestDisk")
        return sorted((job["ProcId"], job["JobStatus"], job["RequestMemory"], job["RequestDisk"]) for job in jobs)

    memory, disk = (reason["held"] for reason in lab.ask("why", "--task", "limits", "--json").json()["reasons"])
    jobs = lab.schedd.queue('JobBatchName == "limits"', "GlobalJobId", "HoldReason")
    theirs = {job["GlobalJobId"].rpartition("#")[0]: job["HoldReason"] for job in jobs}
    assert {job["id"]: job["reason"] for job in memory["listed"] + disk["listed"]} == theirs
    for fix, second_job in ((memory, (1, 5, 100, 51200)), (disk, (1, 1, 100, 102400))):
        for line in fix["commands"]:
            lab.schedd.run(*shlex.split(line))
        assert queue() == [(0, 1, 200, 51200), second_job, (2, 1, 200, 51200)]


def test_condor_submit_takes_the_advice_as_printed(lab):
    owner = lab.schedd.history("true", "Owner")[0]["Owner"]
    advice = lab.ask("advise", "--user", owner, "--min-jobs", 2).stdout
    job = lab.schedd.run("condor_submit", "-dry-run", "-", "-", stdin=f"{sleeper(1)}{advice}queue\n")
    disk_mb = int(re.search(r"^request_disk = (\d+)MB", advice, re.MULTILINE)[1])
    for line in (f"RequestDisk={1024 * disk_mb}", "RequestCpus=1", "AllowedExecuteDuration=300"):
        assert line in job.splitlines()
