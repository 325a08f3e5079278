"""Correcting what is stored, above all what the first release stored."""

import sys
import time

import pytest

from tests.ads import END, QDATE, job_id, record
from tests.integration.archive import Archive
from tests.lab import run_cli, wait_until
from tests.lab.release import run_release
from tests.lab.support import CHECKOUT, output_of

DAY = 86400
NOW = int(time.time())
BY_LAB = {"CONDOR_ARCHIVER_RECORDS_SITE_ATTRIBUTES": "Lab"}


def released_backfill(archive, text, env=None):
    result = run_release(
        "backfill", "-", *archive.flags, "--state-dir", f"{archive.state_dir}-old", stdin=text, env=env
    )
    assert result.status == 0, result.stderr


def reprocess(archive, *args, **options):
    found = archive.run("reprocess", "--json", *args, **options).json()
    return {name: count for name, count in found.items() if count and name != "read"}


def schema_warnings(archive):
    findings = archive.run("doctor", "--json").json()["findings"]
    return [each["message"].partition(".")[0] for each in findings if each["check"] == "schema"]


def test_a_reprocessed_archive_equals_a_fresh_one(each_archive, make_prefix, tmp_path):
    old, fresh = each_archive, Archive(each_archive.server, make_prefix(), tmp_path / "fresh")
    history = output_of([sys.executable, CHECKOUT / "benchmarks/make-varied-history", 700])
    history += record(1, CompletionDate=END + 500 * DAY) + record(2, CompletionDate=END + 2 * DAY)
    history += record(3, GlobalJobId=f'"{job_id(4)}"')
    history += record(5, NumShadowStarts=1, EpochWriteDate=END).replace("*** Offset = 0", "*** EPOCH")
    from_startd = {"NumShadowStarts": 1, "JobStatus": 2, "BadputCausedByDraining": "false"}
    history += record(6, **from_startd) + record(7, BadputCausedByDraining="false", JobFinishedHookDone=END)
    env = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "@people", "CONDOR_ARCHIVER_PRIVACY_KEY": "key"}
    released_backfill(old, history, env)
    fresh.run("backfill", "-", stdin=history, env=env)
    total = len(fresh.ids()) + 2
    assert schema_warnings(old) == [f"jobs of an older schema: {total - 1}", "attempts of an older schema: 1"]

    before = old.server.hits(f"{old.prefix}-*"), old.server.request("GET", f"/{old.jobs}/_mapping")
    assert reprocess(old, "--dry-run", env=env) == {"changed": total, "moved": 3, "dry_run": True}
    assert (old.server.hits(f"{old.prefix}-*"), old.server.request("GET", f"/{old.jobs}/_mapping")) == before

    assert reprocess(old, env=env) == {"changed": total, "moved": 3}
    for kind in ("jobs", "attempts"):
        assert old.documents(kind) == fresh.documents(kind)
    assert old.server.count(old.jobs, {"exists": {"field": "UsageClass"}}) == total - 2
    assert (reprocess(old, env=env), schema_warnings(old)) == ({"unchanged": total}, [])


def test_a_backfill_replaces_an_older_schema_and_the_old_release_does_not_undo_it(each_archive):
    archive, forged = each_archive, record(3, submitted=NOW - 99, end=NOW, CompletionDate=NOW + 500 * DAY)
    history = record(1) + record(2) + forged + record(4, CompletionDate=END + 2 * DAY)
    released_backfill(archive, history + record(2, end=END + 60))
    assert archive.counts("backfill", "-", stdin=history) == (4, 3, 1, 0)
    released_backfill(archive, record(1, Extra=1))
    found = {job["ClusterId"]: (job["schema_version"], job["RecordTime"]) for job in archive.documents().values()}
    assert found == {1: (3, END), 2: (1, END + 60), 3: (3, NOW), 4: (3, END)}


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_records_with_one_end_the_later_update_wins(archive, order):
    earlier = record(1, CRAB_PostJobStatus='"TRANSFERRING"', CRAB_PostJobLastUpdate=END + 100, Extra=1)
    later = record(1, CRAB_PostJobStatus='"FINISHED"', CRAB_PostJobLastUpdate=END + 101)
    for text in [earlier, later][::order]:
        archive.run("backfill", "-", stdin=text)
    assert archive.documents()[job_id(1)]["CRAB_PostJobStatus"] == "FINISHED"


def test_new_settings_and_hooks_apply_to_a_stretch_of_time(archive, tmp_path):
    archive.run("backfill", "-", stdin="".join(record(number, end=END + number, Lab='"north"') for number in range(6)))
    hook = "from archiver.hooks import DROP\ndef hook(job): return [DROP, None, None][job['ClusterId'] - 2]"
    (tmp_path / "hooks.py").write_text(hook)  # it drops job 2, and fails on job 5
    env = BY_LAB | {"CONDOR_ARCHIVER_HOOKS_FUNCTIONS": f"{tmp_path}/hooks.py:hook"}
    expected = {"changed": 2, "deleted": 1, "failed": 1}
    assert reprocess(archive, "--since", END + 2, "--dry-run", env=env, expect=3) == expected | {"dry_run": True}
    assert reprocess(archive, "--since", END + 2, env=env, expect=3) == {"changed": 2, "dropped": 1, "failed": 1}
    assert len(archive.ids()) == 6
    agreed = reprocess(archive, "--since", END + 2, "--yes", env=env, expect=3)
    assert agreed == {"unchanged": 2, "deleted": 1, "failed": 1}
    sites = {job["ClusterId"]: job.get("Site") for job in archive.documents().values()}
    assert sites == {0: None, 1: None, 3: "north", 4: "north", 5: None}


def test_a_killed_run_resumes_and_keeps_what_arrived_meanwhile(proxied, proxy, start_cli):
    proxied.run("backfill", "-", stdin="".join(record(n, end=QDATE + n, Lab='"north"') for n in range(1500)))
    stuck = proxy.hang(skip=1, after_forwarding=True)
    interrupted = start_cli("reprocess", "--workers", "1", *proxied.flags, env=BY_LAB)
    wait_until(lambda: stuck.hits)
    interrupted.kill()
    proxy.clear()
    # A later record arrives after its document was read, and before that is written back.
    late = proxy.hang(times=1)
    resumed = start_cli("reprocess", "--json", *proxied.flags, env=BY_LAB)
    wait_until(lambda: late.hits)
    proxied.run("backfill", "-", stdin=record(1400, end=END, Lab='"south"'), env=BY_LAB)
    proxy.clear()
    counts = resumed.wait().json()
    assert (counts["changed"], counts["unchanged"]) == (500, 501)
    sites = [job["Site"] for job in proxied.documents().values()]
    assert (sites.count("north"), sites.count("south")) == (1499, 1)


def test_a_blocked_or_closed_month_is_named_and_the_others_are_done(archive):
    months = {name: END + 31 * DAY * number for number, name in enumerate(["2023.11", "2023.12", "2024.01"])}
    archive.run("backfill", "-", stdin="".join(record(end, end=end, Lab='"north"') for end in months.values()))
    archive.server.request("PUT", f"/{archive.prefix}-jobs-2023.11/_settings", {"index.blocks.write": True})
    archive.server.request("POST", f"/{archive.prefix}-jobs-2023.12/_close")
    found = reprocess(archive, env=BY_LAB, expect=1)
    assert (found["changed"], found["failed"]) == (1, 1)
    assert ["lift the block" in found["problems"][0], "2023.12 is closed" in found["problems"][1]] == [True, True]


def test_a_new_privacy_rule_reaches_a_value_that_a_hook_replaced(archive, tmp_path):
    (tmp_path / "hooks.py").write_text("def hook(job): return {'Lab': 'any'}")
    env = {"CONDOR_ARCHIVER_HOOKS_FUNCTIONS": f"{tmp_path}/hooks.py:hook"}
    archive.run("backfill", "-", stdin=record(1, Lab='"north"'), env=env)
    assert reprocess(archive, env=env) == {"unchanged": 1}
    assert "north" in str(archive.server.hits(archive.jobs))
    assert reprocess(archive, env=env | {"CONDOR_ARCHIVER_PRIVACY_DROP": "Lab"}) == {"changed": 1}
    assert "north" not in str(archive.server.hits(archive.jobs))


def test_an_expression_with_a_string_function_has_its_value_without_a_pool(archive, tmp_path):
    (history := tmp_path / "history").write_text(record(1, Lab='"ice@north"', ProjectName="splitUserName(Lab)[0]"))
    for command in (["backfill", history], ["reprocess"]):
        archive.run(*command)
        assert [document["Project"] for document in archive.documents().values()] == ["ice"]
    hidden = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "Lab", "CONDOR_ARCHIVER_PRIVACY_KEY": "k"}
    archive.run("reprocess", env=hidden)
    [document] = archive.documents().values()
    assert document["Project"] == document["custom"]["str"]["lab"] != "ice@north"

    (broken := tmp_path / "condor_config").write_text("this is no setting\n")
    result = run_cli("convert", history, env={"CONDOR_CONFIG": broken})
    assert (result.status, "Project" in result.json()) == (0, False)
    assert "configuration is malformed" in result.stderr
