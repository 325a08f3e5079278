"""The hours of a job on a real pool, from its start to its record, against HTCondor's own tools."""

import time

import pytest

from tests.lab import wait_until

CORES = 4
JOB = f"""executable = /bin/sleep
arguments = 3000
request_cpus = {CORES}
request_memory = 512
+ProjectName = "higgs"
leave_in_queue = JobStatus == 4"""


def test_a_job_has_its_hours_while_it_runs_is_held_runs_again_and_ends(make_pool, archive):
    pool = make_pool(1)
    [schedd] = pool.schedds

    def queued(constraint):
        [ad] = wait_until(lambda: schedd.queue(constraint), what=constraint, interval=0.2)
        return ad

    def seconds():
        """Archive the pool, and return the job's seconds in all and the part of them that counts as running."""
        archive.run("run", "--once", "--pool", pool.address)
        rows = archive.documents("usage").values()
        in_ledger = [sum(row.get(name, 0) for row in rows) * 3600 / CORES for name in ("CoreHr", "RunningCoreHr")]
        [row] = archive.run("usage", "--by", "host", "--project", "higgs", "--json").json()["rows"]
        assert row["core_hours"] * 3600 / CORES == pytest.approx(in_ledger[0], abs=0.01)
        assert row["memory_gib_hours"] == pytest.approx(row["core_hours"] / CORES / 2, abs=1e-6)
        return [round(part, 2) for part in in_ledger]

    pool.submit(schedd, JOB)
    start = queued("JobStatus == 2 && time() > JobCurrentStartDate + 1")["JobCurrentStartDate"]
    before, (total, unfinished) = int(time.time()), seconds()
    assert before - start <= total == unfinished <= time.time() - start

    schedd.run("condor_qedit", "1", "GlobalJobId", '"edited"')  # the job must still count once
    schedd.run("condor_hold", "1")
    first_run = queued("JobStatus == 5 && RemoteWallClockTime > 0")["RemoteWallClockTime"]
    assert seconds() == [first_run, first_run]

    schedd.run("condor_qedit", "1", "Args", '"2"')
    schedd.run("condor_release", "1")
    both_runs = queued("JobStatus == 4 && ShadowBday is undefined")["RemoteWallClockTime"]
    assert seconds() == [both_runs, both_runs]

    schedd.run("condor_qedit", "1", "GlobalJobId", '"again"')
    schedd.run("condor_rm", "1")
    [record] = pool.wait_for(schedd, 1)
    assert record["RemoteWallClockTime"] == both_runs >= first_run + 2
    assert seconds() == [both_runs, 0]
