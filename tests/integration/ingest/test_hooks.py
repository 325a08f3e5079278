import re

import pytest

from tests.lab import run_cli, wait_until
from tests.lab.small_inputs import small_job, small_job_id, write_config, write_text
from tests.lab.support import CHECKOUT

MOODY = """
import ctypes, os, sys, time
from archiver.hooks import DROP

print("loading", flush=True)

def hook(job):
    print("chatter")
    job["Owner"] = "changed"
    match job.get("JobDescription"):
        case "drop": return DROP
        case "raise": raise KeyError("no such team, token=hunter2hunter2")
        case "exit": sys.exit(1)
        case "hang": time.sleep(600)
        case "crash": ctypes.string_at(0)
        case "nan": return {"Score": float("nan")}
        case "list": return ["not", "a", "mapping"]
        case "mistyped": return {"Cost": "much"}
        case "nothing": return None
    return {"Team": "red", "Cost": 2.5, "Tags": ["a", "b"], "Outcome": "mine"}
"""
FAULTS = {
    "raise": "KeyError: 'no such team",
    "hang": "took over 1 s",
    "exit": "SystemExit",
    "crash": "crashed its process",
    "nan": "a finite number",
    "list": "it returned a list",
    "mistyped": "promoted as double",
}


def hook_config(tmp_path, code, **settings):
    hook = write_text(tmp_path / "site.py", code)
    tables = f'[hooks]\nfunctions = ["{hook}:hook"]\ntimeout = 1\n[records.promote]\nCost = "double"'
    return write_config(tmp_path, tables, **settings)


def test_a_hook_adds_and_drops_and_the_jobs_on_which_it_fails_are_held_back(server, prefix, tmp_path):
    moods = ["add", "drop", *FAULTS, "nothing", "add again"]
    history = write_text(tmp_path / "history", *(small_job(n, JobDescription=mood) for n, mood in enumerate(moods)))
    config = hook_config(tmp_path, MOODY, url=server.url, index_prefix=prefix)
    result = run_cli("backfill", history, "--json", "--config", config)
    assert (result.status, result.json()["filtered_by_reason"]) == (1, {"hook": 1})
    assert result.json()["parked"] == len(FAULTS)
    assert "chatter" in result.stderr
    assert "hunter2" not in result.stderr
    jobs = {job["JobDescription"]: job for job in server.documents(f"{prefix}-jobs-*").values()}
    assert jobs.keys() == set(moods) - {"drop", *FAULTS}
    for job in (jobs["add"], jobs["add again"]):
        assert (job["Cost"], job["Owner"], job["Outcome"], job.get("flags")) == (2.5, "alice", "Success", None)
        assert job["custom"]["str"] == {"team": "red", "tags": ["a", "b"], "outcome": "mine"}
    assert not {"custom", "flags"} & jobs["nothing"].keys()
    assert "a failed hook: " in run_cli("status", "--config", config).stdout
    assert len(run_cli("verify", history, "--json", "--config", config).json()["missing"]) == len(FAULTS)

    # A command that lacks the site's file has no hooks, and must not take that for their consent.
    flags = ["--url", server.url, "--index-prefix", prefix, "--state-dir", tmp_path / "state"]
    assert run_cli("parked", "retry", *flags).status == 2
    assert run_cli("backfill", "-", "--force", *flags, stdin=small_job(99)).status == 1
    mended = "from archiver.hooks import DROP\ndef hook(job): return DROP if job['ClusterId'] % 2 else {'Cost': 1}"
    hook_config(tmp_path, mended, url=server.url, index_prefix=prefix)
    retried = run_cli("parked", "retry", "--json", "--config", config).json()
    assert (retried["stored"], retried["filtered_by_reason"], retried["parked"]) == (4, {"hook": 3}, 0)
    assert server.ids(f"{prefix}-jobs-*", {"term": {"Cost": 1}}) == [small_job_id(number) for number in (2, 4, 6, 8)]


def test_convert_names_each_failure_of_a_hook(tmp_path):
    config = hook_config(tmp_path, MOODY)
    for mood, cause in FAULTS.items():
        result = run_cli("convert", "-", "--config", config, stdin=small_job(1, JobDescription=mood))
        assert (result.status, result.stdout, cause in result.stderr) == (3, "", True)


def test_the_daemon_outlives_a_hook_that_always_crashes_and_archives_its_jobs_once_it_is_mended(
    server, prefix, tmp_path, start_cli
):
    (jobs := tmp_path / "jobs").mkdir()
    for number in range(6):
        write_text(jobs / f"history.{number}.0", small_job(number, JobDescription="crash").rpartition("***")[0])
    config = hook_config(tmp_path, MOODY, url=server.url, index_prefix=prefix, per_job_dir=[jobs], interval=1)
    daemon = start_cli("run", "--config", config)

    def parked():
        return [
            (each["index"], each["records"])
            for each in run_cli("status", "--json", "--config", config).json()["parked"]
        ]

    wait_until(lambda: parked() == [("hooks", 6)], what="the jobs to be held back")
    assert server.count(f"{prefix}-jobs-*") == 0
    write_text(tmp_path / "mended.py", "def hook(job): return {'Cost': 1}").replace(tmp_path / "site.py")
    wait_until(lambda: not parked(), what="the jobs to be released")
    assert [job["Cost"] for job in server.documents(f"{prefix}-jobs-*").values()] == [1] * 6
    assert daemon.stop().status == 0


def test_the_manuals_hook_an_entry_point_and_a_module_run_in_order(tmp_path):
    example = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/hooks.md").read_text(), re.DOTALL)[1]
    write_text(tmp_path / "site_hooks.py", example, "def shout(job): return {'Loud': job['Department'].upper()}\n")
    (package := tmp_path / "site_hooks-1.dist-info").mkdir()
    write_text(package / "METADATA", "Name: site-hooks\nVersion: 1\n")
    write_text(package / "entry_points.txt", "[condor_archiver.hooks]\nenrich = site_hooks:enrich\n")
    config = write_config(tmp_path, '[hooks]\nfunctions = ["enrich", "site_hooks:shout"]')
    history = write_text(tmp_path / "history", small_job(1), small_job(2, Owner="nagios"))
    (job,) = run_cli("convert", history, "--config", config, env={"PYTHONPATH": f"{CHECKOUT}:{tmp_path}"}).json_lines()
    assert (job["GlobalJobId"], job["custom"]["str"]) == (small_job_id(1), {"department": "physics", "loud": "PHYSICS"})


@pytest.mark.parametrize(
    ("code", "cause"),
    [("def hook(:", "SyntaxError"), ("hook = 1", "not a function"), ("import os; os._exit(0)", "ended the process")],
)
def test_a_hook_that_cannot_be_loaded_is_a_configuration_error(tmp_path, code, cause):
    result = run_cli("convert", write_text(tmp_path / "history", small_job(1)), "--config", hook_config(tmp_path, code))
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr


def test_hooks_the_archive_and_dead_letters_see_only_pseudonyms(server, proxy, prefix, tmp_path):
    ads = [small_job(number, Owner="zquirk", Iwd="/home/zquirk") for number in (1, 2)]
    history = write_text(tmp_path / "history", *ads, small_job(3, GlobalJobId=None, Owner="zquirk"))
    hook = write_text(tmp_path / "site.py", "def hook(job): return {'Seen': repr(job)}")
    tables = f'[hooks]\nfunctions = ["{hook}:hook"]\n[privacy]\npseudonymise = ["@people"]\nkey = "k"'
    proxy.fail_items(400, "document_parsing_exception", where=[small_job_id(2)])
    result = run_cli(
        "backfill", history, "--config", write_config(tmp_path, tables, url=proxy.url, index_prefix=prefix)
    )
    letters = [path.read_text() for path in tmp_path.glob("state/dead-letters/*/*.json")]
    assert (result.status, len(letters), server.count(f"{prefix}-jobs-*")) == (3, 2, 1)
    for text in (*letters, *(request.body.decode() for request in proxy.bulk_requests)):
        assert ("anon-" in text, "zquirk" in text) == (True, False)
    assert "zquirk" not in result.stderr
