"""The answers about jobs that real workflow systems submitted. `tests/workflows/record.py` says what each one did."""

import re

import pytest

from tests.integration.archive import Archive
from tests.lab.site import Site
from tests.lab.support import CHECKOUT

RECORDS = CHECKOUT / "tests/workflows"


@pytest.fixture(scope="module")
def archives(server, make_prefix, tmp_path_factory):
    """One archive for each system, since each ran on a new pool and used the same job ids."""
    made = {}
    for system in ("dagman", "taskvine", "snakemake"):
        made[system] = archive = Archive(server, make_prefix(), tmp_path_factory.mktemp(system))
        archive.run("backfill", RECORDS / f"{system}.long")
        server.refresh(archive.jobs)
    return made


def wall_seconds(system):
    text = (RECORDS / f"{system}.long").read_text()
    return [float(seconds) for seconds in re.findall(r"(?m)^RemoteWallClockTime = (.*)", text)]


def jobs_by_step(archive, run, tmp_path):
    summary = archive.run("trace", run, "--json", cwd=tmp_path).json()["summary"]
    return {step["step"]: step["jobs"] for step in summary["steps"]}


def test_a_dag_is_traced_with_its_splice_its_sub_dag_and_its_retry(archives, tmp_path):
    assert jobs_by_step(archives["dagman"], 1, tmp_path) == {"split": 1, "fit": 2, "plot": 1, "flaky": 2, "publish": 1}


def test_a_rescue_is_a_second_run_of_the_same_task(archives, tmp_path):
    dagman = archives["dagman"]
    assert jobs_by_step(dagman, 10, tmp_path) == {"publish": 1}
    total = dagman.run("usage", "--task", "main.dag", "--json").json()["total"]
    assert (total["jobs"], total["good_share"]) == (8, 1)  # one job's CommittedTime is a second short
    failed = dagman.run("job", "--task", "main.dag", "--failed").stdout
    assert "8 jobs, of which 2 failed" in failed
    assert "exit 7" in failed


def test_a_worker_leads_to_its_manager_and_its_log(archives):
    by_hand, from_factory = (archives["taskvine"].run("job", f"{cluster}.0").stdout for cluster in (1, 2))
    assert re.search(r"Manager +127.0.0.1:9123\n +Debug log +/pool/work/nobody-workers/worker.log\n", by_hand)
    assert "may be missing" not in by_hand
    assert re.search(r"Manager +fits\n +Debug log +/pool/work/factory/worker.1.log\n +It may be missing", from_factory)


def test_autosized_workers_are_charged_the_whole_slot_and_lose_nothing_by_removal(archives):
    total = archives["taskvine"].run("usage", "--json").json()["total"]
    assert total["core_hours"] == pytest.approx(8 * sum(wall_seconds("taskvine")) / 3600, rel=0.01)
    assert total["good_share"] == pytest.approx(1, abs=0.05)  # HTCondor's counters may differ by a second
    advice = archives["taskvine"].run("advise", "--user", "nobody", "--min-jobs", 1, "--json").json()
    assert (advice["steps"], advice["workers_and_managers"]) == ([], 2)


def test_snakemake_s_rules_are_steps(archives, tmp_path):
    snakemake = archives["snakemake"]
    assert jobs_by_step(snakemake, "/pool/work", tmp_path) == {"align": 2, "merge": 1}
    first, second, merge = wall_seconds("snakemake")
    total = snakemake.run("usage", "--json").json()["total"]
    assert total["core_hours"] == pytest.approx((2 * first + 2 * second + merge) / 3600, rel=0.01)
    advice = snakemake.run("advise", "--task", "/pool/work", "--min-jobs", 1, "--json").json()
    assert sorted(step["step"] for step in advice["steps"]) == ["align", "merge"]


def test_the_site_shows_a_worker_s_manager_and_log(archives):
    with Site(*archives["taskvine"].flags) as site:
        page = site.get("/job/2.0")
    assert page.status == 200
    assert "/pool/work/factory/worker.1.log" in page.text
    assert "a worker&#39;s normal end" in page.text
