"""A pool that anyone may read, but whose daemons take only short queries from a client without a token."""

import re

import pytest

from archiver.core.errors import ExitStatus
from benchmarks import workload
from tests.integration.archive import NO_SNAPSHOTS
from tests.lab import condor_version, wait_until
from tests.transfers import result, transfers

LOW_DATA = [
    "SEC_USE_LOW_DATA_MODE = true",
    "SEC_DEFAULT_AUTHENTICATION = REQUIRED",
    "SEC_READ_AUTHENTICATION = OPTIONAL",
    "SEC_CLIENT_AUTHENTICATION = OPTIONAL",
]
UNMET = 'TARGET.Machine == "nowhere"'
ONLY_AP1 = {"CONDOR_ARCHIVER_SCHEDD": "ap1@*"}


@pytest.fixture(scope="module")
def pool(make_module_pool):
    """ap1 has three jobs that match no slot. The histories of ap2 are for tests to fill."""
    pool = make_module_pool(2, config=LOW_DATA, require_token=True)
    if condor_version() < (25,):
        pytest.skip("This HTCondor has no low-data mode")
    pool.submit("ap1", f"executable = /bin/true\nrequirements = {UNMET}\nqueue 3")
    wait_until(lambda: pool.schedd("ap1").queue("LastRejMatchTime > 0", "ProcId"))
    return pool


def long_query_findings(answer):
    return [finding for finding in answer.json()["findings"] if finding["check"] == "long_queries"]


def test_with_a_token_everything_works(pool, archive):
    def run(*words):
        return archive.run(*words, "--pool", pool.address, env=pool.token_env() | ONLY_AP1)

    run("run", "--once")
    answer = run("why", "--user", "nobody", "--json").json()
    assert (answer["queue"]["idle"], [site["cores"] for site in answer["sites"]]) == (3, [8])
    [reason] = answer["reasons"]
    assert (reason["jobs"], reason["figures"]["clause"]) == (3, UNMET)
    assert UNMET in run("job", "1.0").stdout
    assert long_query_findings(run("doctor", "--json")) == []


def test_without_a_token_the_snapshots_and_doctor_name_the_mode(pool, archive):
    options = ["--pool", pool.address, "--schedd", "ap1@*"]
    errors = archive.run("run", "--once", *options, expect=ExitStatus.UNFINISHED).stderr
    for daemon in (f"collector {pool.address}", "schedd ap1@localhost"):
        assert re.search(f"{daemon} has SEC_USE_LOW_DATA_MODE set.*READ token", errors)
    findings = long_query_findings(archive.run("doctor", *options, "--json", expect=ExitStatus.UNFINISHED))
    assert [(finding["level"], "READ token" in finding["fix"]) for finding in findings] == [("error", True)] * 2
    shown = archive.run("job", "1.0", "--pool", pool.address).stdout
    assert ("idle for" in shown, bool(re.search("SEC_USE_LOW_DATA_MODE.*token", shown))) == (True, True)


def test_history_needs_no_token(pool, archive):
    schedd = pool.schedd("ap2")
    once = ["run", "--once", "--pool", pool.address, "--schedd", schedd.name]
    schedd.history_file.write_text(workload.history_text(1))
    archive.run(*once, env=NO_SNAPSHOTS | {"CONDOR_ARCHIVER_HISTORY_STARTDS": "*"})
    for jobs, env in [(150, pool.client_env), (300, pool.tools_env)]:
        schedd.history_file.write_text(workload.history_text(jobs))
        schedd.epoch_file.write_text("".join(transfers(10**8 + number, result()) for number in range(3 * jobs)))
        archive.run(*once, env=NO_SNAPSHOTS | env)
        assert (archive.ids(), len(archive.documents("transfers"))) == (sorted(workload.job_ids(jobs)), 3 * jobs)
