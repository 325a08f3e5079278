"""A node that fails every run, on a real pool and under default settings. All its jobs succeed on another node."""

import pytest

JOBS = 12
GOOD, BAD = "good.example.org", "bad.example.org"
TWO_NODES = [
    f"STARTD_NAME = node@{GOOD}",
    "PERIODIC_EXPR_INTERVAL = 1",
    "BAD = $(STARTD)",
    "BAD_ARGS = -f -local-name bad",
    'BAD_ENVIRONMENT = "_condor_STARTER_JOB_ENVIRONMENT=STATUS=7"',
    f"BAD.STARTD_NAME = node@{BAD}",
    "BAD.STARTD_LOG = $(LOG)/StartLog.bad",
    "BAD.STARTD_ADDRESS_FILE = $(LOG)/.bad_address",
    "DAEMON_LIST = $(DAEMON_LIST) BAD",
    "DC_DAEMON_LIST = $(DC_DAEMON_LIST) BAD",
]


def test_the_node_is_named_and_charged(make_pool, archive):
    pool = make_pool(schedds=1, config=TWO_NODES)
    (schedd,) = pool.schedds
    script = pool.write("fit.sh", '#!/bin/sh\nsleep 1\nexit "${STATUS:-0}"\n', 0o755)
    first_on_bad = f'requirements = regexp("{BAD}", TARGET.Name) == (NumJobCompletions == 0)'
    retried = pool.submit(schedd, f"executable = {script}\nmax_retries = 5\n{first_on_bad}\nqueue {JOBS}")
    # HTCondor writes three records of this job's only run: at its exit, at its hold, and at its removal.
    policy = "on_exit_hold = ExitCode != 0\nperiodic_remove = JobStatus == 5"
    removed = pool.submit(schedd, f"executable = {script}\n{policy}\n{first_on_bad}")
    jobs = pool.wait_for(schedd, retried, removed)
    archive.run("run", "--once", "--pool", pool.address, env=pool.client_env)

    summary = archive.run("job", "--since", "1h", "--json").json()["summary"]
    assert [summary[key] for key in ("jobs", "failed", "runs", "failed_runs")] == [JOBS + 1, 1, 2 * JOBS + 1, JOBS + 1]
    assert [(suspect["host"], suspect["failed"]) for suspect in summary["suspects"]] == [(BAD, JOBS + 1)]

    [problem] = archive.run("problems", "--json", expect=3).json()["problems"]
    assert (problem["kind"], problem["subject"], problem["jobs"]) == ("host_fails_jobs", BAD, JOBS + 1)

    on_good = sum(job["LastRemoteWallClockTime"] for job in jobs if GOOD in job["LastRemoteHost"])
    on_bad = sum(job["RemoteWallClockTime"] for job in jobs) - on_good
    rows = {row["host"]: row for row in archive.run("usage", "--by", "host", "--json").json()["rows"]}
    assert {host: row["core_hours"] for host, row in rows.items()} == pytest.approx(
        {GOOD: on_good / 3600, BAD: on_bad / 3600}, abs=1e-5
    )
    assert rows[BAD]["good_share"] == 0
    on_the_node = [attempt for attempt in archive.documents("attempts").values() if attempt["Host"] == BAD]
    assert [attempt["Badput"] / attempt["CoreHr"] for attempt in on_the_node] == [1] * (JOBS + 1)

    assert archive.run("reprocess", "--json").json()["changed"] == 0
