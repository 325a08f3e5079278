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


def test_a_hook_adds_and_drops_and_its_failures_lose_no_job(server, prefix, tmp_path):
    moods = ["add", "drop", *FAULTS, "nothing", "add again"]
    history = write_text(tmp_path / "history", *(small_job(n, JobDescription=mood) for n, mood in enumerate(moods)))
    config = hook_config(tmp_path, MOODY, url=server.url, index_prefix=prefix)
    result = run_cli("backfill", history, "--json", "--config", config)
    assert (result.status, result.json()["filtered_by_reason"]) == (0, {"hook": 1})
    assert "chatter" in result.stderr
    assert "hunter2" not in result.stderr
    jobs = {job["JobDescription"]: job for job in server.documents(f"{prefix}-jobs-*").values()}
    assert jobs.keys() == set(moods) - {"drop"}
    for job in (jobs["add"], jobs["add again"]):
        assert (job["Cost"], job["Owner"], job["Outcome"], job.get("flags")) == (2.5, "alice", "Success", None)
        assert job["custom"]["str"] == {"team": "red", "tags": ["a", "b"], "outcome": "mine"}
    assert not {"custom", "flags"} & jobs["nothing"].keys()
    for mood, cause in FAULTS.items():
        assert jobs[mood]["flags"] == ["hook_failed"]
        assert cause in jobs[mood]["hook_error"]
    assert run_cli("verify", history, "--config", config).status == 0

    hook_config(tmp_path, "def hook(job): return {'Cost': 1}", url=server.url, index_prefix=prefix)
    assert run_cli("backfill", history, "--config", config).status == 0
    assert server.count(f"{prefix}-jobs-*", {"term": {"flags": "hook_failed"}}) == 0


def test_the_daemon_outlives_a_hook_that_always_crashes(server, prefix, tmp_path, start_cli):
    (jobs := tmp_path / "jobs").mkdir()
    for number in range(6):
        write_text(jobs / f"history.{number}.0", small_job(number, JobDescription="crash").rpartition("***")[0])
    daemon = start_cli(
        "run", "--config", hook_config(tmp_path, MOODY, url=server.url, index_prefix=prefix, per_job_dir=[jobs])
    )
    wait_until(lambda: not list(jobs.iterdir()), what="the files to be archived")
    causes = sorted(job["hook_error"][:20] for job in server.documents(f"{prefix}-jobs-*").values())
    assert causes == ["a hook crashed its p"] * 3 + ["the hooks were skipp"] * 3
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
