"""Each kind of job, run on a real pool, against what the job itself measured."""

import json
import time

import pytest

from archiver.classad.model import AdKind
from tests.ads import bodies
from tests.lab import condor_version, run_cli, wait_until

POOL = [
    "NUM_CPUS = 32",
    "MACHINE_RESOURCE_GPUs = GPU-a, GPU-b, GPU-c",
    'GPUs_DeviceName = "Made-up 9000"',
    'DedicatedScheduler = "DedicatedScheduler@ap1@localhost"',
    "STARTD_ATTRS = DedicatedScheduler GPUs_DeviceName",
    "SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) GPUs_DeviceName",
    "DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER",
    "JOB_ROUTER_ENVIRONMENT = $(AP1_ENVIRONMENT)",
    "JOB_ROUTER_ROUTE_NAMES = Here",
    "JOB_ROUTER_ROUTE_Here @=end\nREQUIREMENTS WantRoute\nUNIVERSE vanilla\nSET WantRoute false\n"
    "SET Requirements true\n@end",
    *(f"C_GAHP_{name} = $(LOG)/gahp.{name}" for name in ("LOG", "LOCK", "WORKER_THREAD_LOG", "WORKER_THREAD_LOCK")),
    *(f"{name} = 2" for name in ("JOB_ROUTER_POLLING_PERIOD", "CONDOR_JOB_POLL_INTERVAL", "PERIODIC_EXPR_INTERVAL")),
    *(f"{name} = 1" for name in ("GRIDMANAGER_CONTACT_SCHEDD_DELAY", "C_GAHP_CONTACT_SCHEDD_DELAY")),
    *(f"{name} = 1" for name in ("STARTER_UPDATE_INTERVAL", "STARTER_INITIAL_UPDATE_INTERVAL")),
    # A job's CPU time is as of the procd's last look, even when the job ends. The default is a look every 15 seconds.
    *(f"{name} = 1" for name in ("PID_SNAPSHOT_INTERVAL", "SHADOW_QUEUE_UPDATE_INTERVAL")),
]
# Arguments: its name, CPU seconds to use, a file to wait for, and its exit code. It logs when it starts and ends.
# The script's own process uses the CPU, since HTCondor counts a child only as of its last look before the child ended.
# The script stops 10 ticks, of 100 a second, past the mark, since HTCondor rounds down.
# Node 0 of the parallel job ends last, so that its report is the last that the shadow gets.
WORK = """#!/bin/sh
echo $(date +%s) >> {directory}/$1.log
ticks=0
until [ $2 = 0 -o $ticks -gt ${{2}}10 ]; do
  turns=0; while [ $((turns += 1)) -lt 20000 ]; do :; done
  read -r _ _ _ _ _ _ _ _ _ _ _ _ _ ticks _ < /proc/self/stat
done
sleep 2
echo >> {directory}/$1.waiting
until [ -e {directory}/$3 ]; do sleep 1; done
if [ "$1 $_CONDOR_PROCNO" = "parallel 0" ]; then
  until [ $(wc -l < {directory}/$1.log) = 5 ]; do sleep 1; done
  sleep 3
fi
echo $(date +%s) >> {directory}/$1.log
exit $4
"""
# Checkpoints, then waits to be vacated, then finishes on its second run. Each of the three parts uses 2 CPU seconds.
CHECKPOINTING = """#!/bin/sh
echo $(date +%s) >> {directory}/checkpointing.log
(ulimit -t 2; while :; do :; done)
[ -e state ] || {{ echo > state; exit 85; }}
[ -e {directory}/vacated ] || {{ sleep 2; echo > {directory}/checkpointing.waiting; exec sleep 600; }}
echo $(date +%s) >> {directory}/checkpointing.log
"""
PARALLEL = 'universe = parallel\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\nrequest_cpus = 2\n'
NODES = 3
STARTING = 8  # seconds for which a job on a busy machine may hold its slot before and after its script


def parallel_cpu():
    """Each node uses 2 seconds. The shadow stores the nodes' sum, but in 23.9 the last report of node 0 replaces it."""
    return 2 * NODES if condor_version() >= (25,) else 2


def by_name(documents):
    named = {}
    for document in documents:
        named.setdefault(document["JobBatchName"], []).append(document)
    return named


class Results:
    def __init__(self, pool):
        self.directory = pool.work_dir
        self.jobs = self._convert(schedd.history_file for schedd in pool.schedds)
        self.attempts = self._convert(schedd.epoch_file for schedd in pool.schedds)
        files = [file for schedd in pool.schedds for file in (schedd.history_file, schedd.epoch_file)]
        self.records = b"".join(file.read_bytes() for file in [*files, pool.startd_history_file])
        self.startd_attempts = by_name(bodies(pool.startd_history_file.read_bytes(), role=AdKind.ATTEMPT))

    @staticmethod
    def _convert(files):
        result = run_cli("convert", *files)
        assert result.status == 0
        return by_name(map(json.loads, result.stdout.splitlines()))

    def job(self, name):
        (only,) = self.jobs[name]
        return only

    def logged(self, name):
        return [int(line) for line in (self.directory / f"{name}.log").read_text().split()]

    def assert_held(self, name, hours, count=1):
        """That `hours` is `count` times the time between the first and last lines of the job's log."""
        times = self.logged(name)
        assert -1.01 <= hours * 3600 / count - (max(times) - min(times)) <= STARTING


def description(name, extra="", cpu=0, until=".", code=0):
    return (
        f"executable = work.sh\narguments = {name} {cpu} {until} {code}\nbatch_name = {name}\n"
        f"request_memory = 128\nshould_transfer_files = yes\n{extra}"
    )


@pytest.fixture(scope="module")
def ran(make_module_pool):
    pool = make_module_pool(3, config=POOL)
    schedd, crashing = pool.schedd("ap1"), pool.schedd("ap3")
    pool.write("work.sh", WORK.format(directory=pool.work_dir), 0o755)
    pool.write("checkpointing.sh", CHECKPOINTING.format(directory=pool.work_dir), 0o755)

    def submit(*args, **options):
        return str(pool.submit(schedd, description(*args, **options)))

    def wait_for(name, nodes=1):
        waiting = pool.work_dir / f"{name}.waiting"
        wait_until(lambda: waiting.exists() and waiting.read_text() == "\n" * nodes, 180, f"the job {name} to run")

    pool.submit(crashing, description("reconnected", until="restarted"))
    parallel = submit("parallel", f"{PARALLEL}machine_count = {NODES}", cpu=2, until="measured")
    submit("routed", "+WantRoute = true\nrequirements = false\nrequest_cpus = 2")
    submit("condor-c", f"universe = grid\ngrid_resource = condor ap2@localhost {pool.address}\n+remote_JobUniverse = 5")
    checkpointing = submit(
        "checkpointing", "executable = checkpointing.sh\ncheckpoint_exit_code = 85\ntransfer_checkpoint_files = state"
    )
    submit("success-code", "success_exit_code = 3\nmax_retries = 1", code=3)
    submit("whole-node", "request_cpus = TARGET.TotalCpus / 8")
    submit("gpus", 'request_gpus = 2\naccounting_group = physics\n+ProjectName = "ice"')
    submit("local", "universe = local")
    submit("growing", "request_memory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage * 1000, 256)")
    submit("policy", 'periodic_remove = JobStatus == 2 && Cmd != "memory usage exceeded by user"', until="never")
    submit("no-input", "transfer_input_files = absent\nskip_filechecks = true\nperiodic_remove = JobStatus == 5")
    spooled = schedd.run("condor_submit", "-terse", "-spool", "-", stdin=description("spooled", "queue\n"))
    spooled = spooled.partition(".")[0]

    wait_for("reconnected")
    crashing.kill()
    crashed = time.time()
    wait_for("checkpointing")
    pool.write("vacated", "")
    schedd.run("condor_vacate_job", checkpointing)
    wait_until(lambda: schedd.queue(f"ClusterId == {spooled} && JobStatus == 4", "ClusterId"), 180, interval=1)
    schedd.run("condor_rm", spooled)
    wait_for("parallel", NODES)
    measured = f"ClusterId == {parallel} && RemoteUserCpu == {parallel_cpu()}"
    wait_until(lambda: schedd.queue(measured, "ClusterId"), 180, "HTCondor to see all nodes' CPU time", interval=1)
    pool.write("measured", "")
    crashing.wait_up()
    wait_until(lambda: crashing.queue(f"ShadowBday >= {int(crashed)}", "ClusterId"), 180, interval=1)
    pool.write("restarted", "")
    submit("two-parts", f"{PARALLEL}machine_count = $(nodes)\nqueue nodes in (1, 2)")
    for each in pool.schedds:
        wait_until(lambda each=each: not each.queue("true", "ClusterId"), 180, f"{each.name} to empty", interval=1)
    results = Results(pool)
    pool.stop()
    return results


def test_nothing_that_a_real_job_did_is_set_aside(ran):
    documents = [each for kind in (ran.jobs, ran.attempts) for named in kind.values() for each in named]
    set_aside = {name for each in documents for name in each.get("invalid", ())}
    assert {name for name in set_aside if not name.startswith("Activation")} == set()  # HTCondor does garble those
    assert {flag for each in documents for flag in each.get("flags", ())} <= {"invalid"}


def test_usage_takes_each_real_run_once_from_its_epoch_and_its_startd(ran, archive):
    archive.run("backfill", "-", stdin=ran.records)
    answer = archive.run("usage", "--by", "JobBatchName,host", "--json").json()
    rows = {row["JobBatchName"]: row for row in answer["rows"]}
    assert (len(rows), answer["assumed_jobs"]) == (len(answer["rows"]), 0)
    assert {name: rows[name]["starts_per_job"] for name in ("checkpointing", "reconnected", "routed")} == {
        "checkpointing": 2,
        "reconnected": 1,
        "routed": 1,
    }
    assert (rows["routed"]["jobs"], rows["no-input"]["holds_per_job"], "local" in rows) == (1, 1, False)
    for name, cores in {"reconnected": 1, "routed": 2, "whole-node": 4}.items():
        ran.assert_held(name, rows[name]["core_hours"], cores)
    ran.assert_held("gpus", rows["gpus"]["gpu_hours"], 2)


def test_a_parallel_job_holds_all_its_nodes(ran):
    for found in (ran.job("parallel"), *ran.attempts["parallel"]):
        assert (found["Nodes"], found["Cores"]) == (3, 6)
        # The nodes are held while the shadow starts and stops them, which a busy pool can draw out.
        logged, held = ran.logged("parallel"), found["RecordTime"] - found["JobCurrentStartDate"]
        assert found["CoreHr"] * 3600 / 6 == pytest.approx(held, abs=2)
        assert held >= max(logged) - min(logged) - 1
        assert found["RemoteUserCpu"] == parallel_cpu()
        assert found["CpuEffUsedHr"] * 3600 == pytest.approx(found["RemoteUserCpu"])
        assert found["CpuEffHeldHr"] == found["CoreHr"]
    assert [node["CpuEffUsedHr"] * 3600 for node in ran.startd_attempts["parallel"]] == pytest.approx([2, 2, 2])
    for node in ran.startd_attempts["parallel"]:
        assert (node["Cores"], node["CpuEffHeldHr"]) == (6, pytest.approx(node["CoreHr"] / 3))
    assert ran.job("two-parts")["Cores"] == 6


@pytest.mark.parametrize(("name", "cores"), [("routed", 2), ("condor-c", 1)])
def test_a_job_with_two_records_counts_once(ran, name, cores):
    mirror, real = sorted(ran.jobs[name], key=lambda job: job["UsageClass"])
    assert (mirror["UsageClass"], real["UsageClass"]) == ("mirror", "slot")
    assert "LastRemoteHost" in real
    if name == "routed":  # what tells it from a job that the router gave back
        assert (mirror["custom"]["str"]["managed"], "ShadowBday" in real) == ("ScheddDone", False)
        assert "ShadowBday" in mirror
    for found in (mirror, real):
        ran.assert_held(name, found["CoreHr"], cores)
        assert found["Outcome"] == "Success"
        assert found["Badput"] * 3600 <= 2 * cores


def test_a_vacated_job_loses_only_the_time_after_its_checkpoint(ran):
    job = ran.job("checkpointing")
    _, after_checkpoint, second_start, _ = ran.logged("checkpointing")
    first, second = ran.attempts["checkpointing"]
    assert (job["Outcome"], job["EndReason"]) == ("Success", "exited with code 0")
    assert job["CpuEffUsedHr"] == pytest.approx(first["CpuTimeHr"] + second["CpuTimeHr"])
    assert job["CpuTimeHr"] < job["CpuEffUsedHr"] <= 7 / 3600  # HTCondor rounds down, and misses the last moments
    assert job["CpuEffHeldHr"] == job["CoreHr"]
    for lost in (job["Badput"], first["Badput"]):
        assert 3 <= round(lost * 3600) <= second_start - after_checkpoint + STARTING
    assert first["CommittedCoreHr"] * 3600 >= 1
    assert job["CoreHr"] * 3600 == pytest.approx((first["CoreHr"] + second["CoreHr"]) * 3600, abs=STARTING)
    for attempts in (ran.attempts, ran.startd_attempts):
        assert [each["Outcome"] for each in attempts["checkpointing"]] == ["Evicted", "Success"]


def test_a_reconnected_job_keeps_the_time_that_its_schedd_lost(ran):
    job = ran.job("reconnected")
    assert job["NumShadowStarts"] > 1
    assert job["RemoteWallClockTime"] < job["WallClockHr"] * 3600 - 1
    ran.assert_held("reconnected", job["CoreHr"])
    ran.assert_held("reconnected", job["LastRunWallClockHr"])


@pytest.mark.parametrize(
    ("name", "status", "outcome", "cause", "attempt"),
    [
        ("spooled", "Removed", "Success", None, "Success"),
        ("success-code", "Completed", "Success", None, "Success"),
        ("no-input", "Removed", "Removed", "removed: transfer_input", "Held"),
    ],
)
def test_outcomes(ran, name, status, outcome, cause, attempt):
    job = ran.job(name)
    assert (job["Status"], job["Outcome"], job.get("Cause")) == (status, outcome, cause)
    assert {each["Outcome"] for each in ran.attempts[name]} == {attempt}


def test_a_removal_by_policy_is_that_whatever_it_mentions(ran):
    assert ran.job("policy")["Cause"] == "removed: by policy"


def test_a_job_holds_what_its_slot_gave_where_its_request_cannot_say(ran):
    ran.assert_held("whole-node", ran.job("whole-node")["CoreHr"], 4)
    growing = ran.job("growing")
    assert growing["RequestedMemoryMB"] == 256 != growing["RequestMemory"]


def test_gpus_project_and_group(ran):
    job = ran.job("gpus")
    assert [job[name] for name in ("Gpus", "GpuModel", "Project", "Group")] == [2, "Made-up 9000", "ice", "physics"]
    ran.assert_held("gpus", job["GpuHr"], 2)


def test_nested_counters(ran):
    assert ran.job("gpus")["InputFilesByProtocol"] == {"Cedar": 1, "Total": 1}  # its script
    assert ran.job("no-input")["HoldsByReason"] == {"TransferInputError": 1, "Total": 1}


def test_a_local_job_holds_no_slot(ran):
    job = ran.job("local")
    assert job["UsageClass"] == "no_slot"
    assert "Badput" not in job
