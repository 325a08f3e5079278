"""The pages of jobs that a real pool has held or retried."""

import os
import shlex
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.lab import run_cli, wait_until
from tests.lab.site import Site, chromium

pytestmark = pytest.mark.skipif(
    not shutil.which("chromium") and os.environ.get("CI") != "true", reason="needs Chromium"
)
REASONS = ("the input is not calibrated", "wait for the <new> licence")


def test_links_lead_from_a_users_page_to_a_held_job_and_its_fix(pool, opensearch, prefix, tmp_path):
    schedd = pool.schedds[0]
    text = "executable = /bin/true\nrequirements = false\naccounting_group_user = hilde\nqueue 2"
    cluster = pool.submit(schedd, text)
    try:
        for proc, reason in enumerate(REASONS):
            schedd.run("condor_hold", "-reason", reason, f"{cluster}.{proc}")
        flags = ["--url", opensearch.url, "--index-prefix", prefix, "--pool", pool.address]
        run_cli("run", "--once", *flags, "--state-dir", tmp_path)
        opensearch.refresh(f"{prefix}-*")
        with Site(*flags) as site, chromium() as browser:
            page = browser.new_page(base_url=site.url)
            page.goto("/user/hilde")
            for proc, reason in enumerate(REASONS):
                expect(page.get_by_role("row").filter(has_text=reason)).to_contain_text(f"{cluster}.{proc}")
            page.get_by_role("link", name=f"{cluster}.1", exact=True).click()
            expect(page.locator("h1")).to_have_text(f"Job {cluster}.1")
            expect(page.locator("#content")).to_contain_text(REASONS[1])
            schedd.run(*shlex.split(page.locator("pre").inner_text().removesuffix("Copy")))
        held = f"ClusterId == {cluster} && JobStatus == 5"
        wait_until(lambda: [job["ProcId"] for job in schedd.queue(held, "ProcId")] == [0])
    finally:
        schedd.run("condor_rm", cluster)


def test_a_dags_progress_is_that_of_dagman(pool, opensearch, prefix, tmp_path):
    schedd = pool.schedds[1]
    script = pool.write("second-try.sh", '#!/bin/sh\n[ "$1" = 1 ]\n', 0o755)
    pool.write("try.sub", f"executable = {script}\narguments = $(try)\nqueue\n")
    dag = pool.submit_dag(schedd, 'JOB A try.sub\nVARS A try="$(RETRY)"\nRETRY A 1\nJOB B try.sub\nVARS B try="2"')
    [dagman] = pool.wait_for(schedd, dag)
    assert len(schedd.history(f"DAGManJobId == {dag}")) == 3
    flags = ["--url", opensearch.url, "--index-prefix", prefix]
    assert run_cli("backfill", schedd.history_file, *flags, "--state-dir", tmp_path).status == 0
    opensearch.refresh(f"{prefix}-*")
    with Site(*flags) as site:
        progress = site.get(f"/task/{quote(dagman['JobBatchName'])}?format=json").json()["progress"]
    counted = progress["jobs"]["done"], progress["jobs"]["failed"], progress["retried"]
    assert counted == (dagman["DAG_NodesDone"], dagman["DAG_NodesFailed"], 1) == (1, 1, 1)
