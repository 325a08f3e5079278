import re

import htcondor2
import pytest

from archiver.questions.advise.limits import Stop, stop_of
from archiver.questions.advise.question import comment, node_type
from archiver.records.jobs.model import Job
from archiver.store.searches import read_as
from tests.lab.support import CHECKOUT
from tests.runs import HOUR, at, evicted, ran

START = at("2025-11-03")
LATER = START + 48 * HOUR
OVER_MEMORY = "Job has gone over cgroup memory limit of 2048 megabytes. Last measured usage: 700 megabytes."
OVER_TIME = "Job held by SYSTEM_PERIODIC_HOLD due to wall time exceeded."
RESTARTED = {"NumShadowStarts": 2, "JobStartDate": START}


def job(number, used=900, asked=8000, hours=1, start=LATER, **attributes):
    memory = {"ResidentSetSize_RAW": used * 1024, "RequestMemory": asked}
    return ran(number, start, hours, **{"JobBatchName": "t"} | memory | attributes)


def removed(number, reason, **options):
    ending = {"JobStatus": 3, "LastJobStatus": 2, "ExitCode": None, "CompletionDate": None, "CommittedTime": 0}
    return job(number, RemoveReason=reason, **ending, **options)


def held_run(number, reason, code, hours=1, **attributes):
    return evicted(number, START, hours, JobBatchName="t", HoldReason=reason, HoldReasonCode=code, **attributes)


@pytest.fixture
def archive(make_archive):
    return make_archive()


def only_step(archive, *records, words=()):
    archive.store(*records)
    (step,) = archive.json("advise", "--user", "alice", "--min-jobs", 1, *words)["steps"]
    return step


def text_of(archive, *words):
    return archive.run("advise", "--user", "alice", "--min-jobs", 1, *words).stdout


@pytest.mark.parametrize(
    ("used_and_asked", "verdict", "request_mb"),
    [
        ([(3, 200)], "keep", 200),
        ([(1990, 2000)], "keep", 2000),
        ([(2060, 2000)], "keep", 2000),  # 3% over
        ([(1300, 2048)], "keep", 2048),  # 1,700 would save only 17%
        ([(900, 16000), (1870, 16000), (20, 16000)], "lower", 2400),
        ([(900, 2000), (3000, 2000)], "raise", 3800),
        ([(900, 2000), (3000, 2000), (2900, 3200)], "raise", 3200),  # that request has been seen to suffice
        ([(900, None)], "set", 1200),
        ([(900, 1000), (800, 1000), (7000, 8000)], "varies", None),
    ],
)
def test_the_verdict_on_memory(archive, used_and_asked, verdict, request_mb):
    step = only_step(archive, *(job(number, *pair) for number, pair in enumerate(used_and_asked, 1)))
    assert step["memory_mb"]["verdict"] == verdict
    lines = [line for line in step["submit"] if "memory" in line]
    assert lines == ([f"request_memory = {request_mb}MB"] if request_mb else [])


def test_each_resource_gets_a_line_and_the_step_a_verdict(archive):
    disk = {"DiskUsage_RAW": 900 * 1024, "RequestDisk": 5000 * 1024}
    gpus = {"RequestGPUs": 4, "GPUsAverageUsage": 0.8}
    step = only_step(archive, job(1, 9000, cores=4, busy=0.5, hours=4, **disk, **gpus))
    assert step["submit"] == [
        "request_memory = 11300MB",
        "request_disk = 1400MB",
        "request_cpus = 2",
        "request_gpus = 1",
        "allowed_execute_duration = 21600",
    ]
    assert [step[name]["saving"] for name in ("disk_mb", "cpus", "gpus")] == pytest.approx([0.72, 0.5, 0.75])
    assert "# Request more memory, less disk, fewer cores and fewer GPUs.\n" in text_of(archive)


def test_requests_that_sufficed_are_called_fine_and_kept(archive):
    disk = {"DiskUsage_RAW": 40, "RequestDisk": 1024 * 1024}
    step = only_step(
        archive,
        job(1, 3, 200, busy=1.3, AllowedExecuteDuration=4000, **disk),
        job(2, 3, 200, hours=10, AllowedExecuteDuration=4000, **disk),  # each checkpoint restarts HTCondor's clock
        job(3, 3, 200, hours=1 / HOUR, busy=1.9, AllowedExecuteDuration=4000, **disk),
    )
    assert step["submit"] == [
        "request_memory = 200MB",
        "request_disk = 1024MB",
        "request_cpus = 1",
        "allowed_execute_duration = 4000",
    ]
    assert "# The requests are fine.\n# Memory: up to 3 MB used, 200 MB usually requested. That is fine." in text_of(
        archive
    )


@pytest.mark.parametrize(
    ("case", "lines"),
    [
        ("steps-cut-off-by-site-wall-limit", [f"allowed_execute_duration = {16 * HOUR}"]),
        # Suspended time counts towards HTCondor's limit: 1.5 times 8 hours.
        ("suspended-three-quarters-of-the-time", ["request_cpus = 4", f"allowed_execute_duration = {12 * HOUR}"]),
    ],
)
def test_case(archive, case, lines):
    archive.store((CHECKOUT / f"tests/cases/{case}.hist").read_text())
    assert set(lines) <= set(archive.run("advise", "--user", "ann").stdout.splitlines())


def test_a_limit_of_the_site_is_named_and_the_jobs_own_longer_limit_stays(archive):
    own_limit = {"AllowedExecuteDuration": 72 * HOUR}
    step = only_step(archive, job(1, **own_limit), removed(2, OVER_TIME, hours=8, used=6000, **own_limit))
    assert step["lower_bounds"] == {"wall_seconds": {"jobs": 1, "more_than": 8 * HOUR, "set_by_policy": True}}
    # The job that was cut off also shows how much memory a longer run takes.
    assert step["submit"] == ["request_memory = 8000MB", "request_cpus = 1", f"allowed_execute_duration = {72 * HOUR}"]
    assert "# A policy's limit on time stopped jobs" in text_of(archive)


@pytest.mark.parametrize(
    ("limit", "line"),
    [
        ({"AllowedJobDuration": 2 * HOUR}, f"allowed_job_duration = {4 * HOUR}"),
        ({"MaxWallTimeMins": 120}, "+MaxWallTimeMins = 240"),
    ],
)
def test_the_limit_that_stopped_jobs_is_the_one_that_is_raised(archive, limit, line):
    step = only_step(archive, job(1, **limit), removed(2, OVER_TIME, hours=2, **limit))
    assert (step["submit"][-1], step["lower_bounds"]["wall_seconds"]["set_by_policy"]) == (line, False)


@pytest.mark.parametrize("words", [(), ("--since", LATER), ("--site", "North")])
def test_a_run_that_was_killed_and_retried_bounds_the_advice(archive, words):
    small_disk = {"RequestDisk": 3000 * 1024, "site": "South"}
    step = only_step(
        archive,
        *(job(number, asked=16000, DiskUsage_RAW=1024, RequestDisk=50_000 * 1024, **RESTARTED) for number in (1, 2, 3)),
        held_run(1, "Out of memory", 34, RequestMemory=2000, MemoryProvisioned=2048, site="South"),
        held_run(2, OVER_TIME, 26, hours=6, site="South"),
        held_run(3, "disk usage exceeded allocated disk", 21, **small_disk),
        words=words,
    )
    bounds = {name: bound["more_than"] for name, bound in step["lower_bounds"].items()}
    assert bounds == {"memory_mb": 2048, "disk_mb": 3000, "wall_seconds": 6 * HOUR}
    assert [step[name]["request"] for name in bounds] == [4100, 6000, 12 * HOUR]


def test_without_attempts_the_last_hold_bounds_the_advice(archive):
    step = only_step(
        archive,
        job(1, asked=16000, LastHoldReason=OVER_MEMORY, LastHoldReasonCode=34, **RESTARTED),
        job(2, asked=16000, LastHoldReason=OVER_TIME, RemoteWallClockTime=7 * HOUR, **RESTARTED),
    )
    assert (step["memory_mb"]["request"], step["wall_seconds"]["request"]) == (4100, 12 * HOUR)


@pytest.mark.parametrize("attempts", [[], [held_run(1, OVER_MEMORY, 34, RequestMemory=2048)]])
def test_a_request_that_only_a_retry_rescued_is_not_called_fine(archive, attempts):
    retried = job(1, 2500, 3000, LastHoldReason=OVER_MEMORY, LastHoldReasonCode=34, **RESTARTED)
    memory = only_step(archive, retried, *attempts)["memory_mb"]
    assert (memory["usually_requested"], memory["verdict"], memory["request"]) == (2048, "raise", 3000)


def test_a_job_counts_once_and_a_job_that_is_still_held_counts_too(archive):
    hold = {"LastHoldReason": OVER_MEMORY, "LastHoldReasonCode": 34}
    step = only_step(
        archive,
        job(1, asked=2048, **hold, **RESTARTED),
        *(held_run(number, OVER_MEMORY, 34, RequestMemory=2048) for number in (1, 2)),
    )
    memory = step["memory_mb"]
    assert (step["jobs"], memory["stopped_at_limit"], memory["verdict"], memory["request"]) == (1, 2, "raise", 4100)


def test_failures_and_workers_are_no_measurements(archive):
    archive.store(
        job(1),
        job(2, used=7000, ExitCode=1),
        removed(3, "Removed due to memory use"),
        job(4, Cmd="vine_worker", Arguments="-M manager"),
    )
    answer = archive.json("advise", "--user", "alice", "--min-jobs", 2)
    (step,) = answer["steps"]
    assert (answer["workers_and_managers"], step["submit"], step["declined"][-11:]) == (1, [], "there are 1")


@pytest.mark.parametrize(
    ("fields", "stop"),
    [
        ({"Outcome": "Removed", "ReasonClass": "memory"}, Stop("memory", 8000)),
        ({"Outcome": "Evicted", "ReasonClass": "memory", "MemoryMB": 9000}, Stop("memory", 9000)),
        ({"Outcome": "Removed", "ReasonClass": "disk"}, Stop("disk", 5000)),
        ({"Outcome": "Held", "ReasonClass": "disk", "HoldReasonCode": 12}, None),  # a quota at the access point
        ({"Outcome": "Removed", "ReasonClass": "time_limit", "LastRunWallClockHr": None}, None),  # it never ran
        ({"Outcome": "Removed", "LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102}, None),
        ({"Outcome": "Removed", "ExitCode": 137, "ExitSignal": 9, "MemoryMB": 7900}, None),
        ({"Outcome": "Failure", "ExitCode": 137, "MemoryMB": 7900}, Stop("memory", 8000)),
        ({"Outcome": "Failure", "AppExitCode": 50660}, Stop("memory", 8000)),
        ({"Outcome": "Signal", "ExitSignal": 9, "MemoryMB": 7900}, Stop("memory", 8000)),
        ({"Outcome": "Signal", "ExitSignal": 9}, None),
        ({"Outcome": "Success", "ReasonClass": "memory"}, None),
        ({"Outcome": "Failure", "ReasonClass": "memory"}, None),
    ],
)
def test_which_limit_stopped_a_run(fields, stop):
    usual = {"MemoryMB": 900, "RequestedMemoryMB": 8000, "RequestedDiskGB": 5.12, "LastRunWallClockHr": 1}
    assert stop_of(read_as(Job, usual | fields)) == stop


def test_runs_of_one_dag_are_pooled(archive):
    nodes = (job(dag + 1, JobBatchName=f"a.dag+{dag}", DAGManJobId=dag, DAGNodeName="fit_1") for dag in (10, 20))
    step = only_step(archive, *nodes)
    assert (step["task"], step["step"], step["jobs"]) == ("a.dag", "fit", 2)


def test_cms_gets_its_own_limit_on_time(archive):
    step = only_step(archive, job(1, CRAB_Workflow="251103_101010:alice_crab_z", CRAB_Id="1"))
    assert step["submit"][-1] == "+MaxWallTimeMins = 90"


def test_the_steps_that_matter_most_come_first_and_idle_gpus_before_all(archive):
    def gpu_job(number, task, hours, share):
        return job(number, JobBatchName=task, hours=hours, RequestGPUs=1, GPUsAverageUsage=share, ExitCode=1)

    archive.store(
        *(job(number, JobBatchName="many") for number in range(1, 6)),
        *(job(number, JobBatchName="long", hours=10) for number in (6, 7)),
        job(8, JobBatchName="few", hours=30),
        gpu_job(9, "idle", 5, 0),
        gpu_job(10, "busy", 4, 0.5),
        gpu_job(11, "short", 0.5, 0),
    )
    text = archive.run("advise", "--user", "alice", "--min-jobs", 2, "--limit", 2).stdout
    assert re.findall(r"^# (\w+): \d jobs?$", text, re.MULTILINE) == ["idle", "long"]
    assert "1 job held GPUs for 5 hours and kept them 0% busy" in text
    assert "Not shown: 4 more steps, with 8 jobs and 40 core hours." in text
    steps = archive.json("advise", "--user", "alice")["steps"]
    assert [step["task"] for step in steps if step["idle_gpus"]] == ["idle"]


def test_an_ad_may_lack_any_attribute(archive):
    names = ["RequestCpus", "RequestMemory", "ResidentSetSize_RAW", "RemoteUserCpu", "RemoteWallClockTime"]
    lacking = [{name: None} for name in names] + [dict.fromkeys([*names, "JobStartDate", "JobCurrentStartDate"])]
    jobs = [job(number, **gaps) for number, gaps in enumerate(lacking, 1)]
    jobs += [removed(number, "Removed due to memory use", **gaps) for number, gaps in enumerate(lacking, 11)]
    assert only_step(archive, *jobs)["jobs"] == 12


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"custom": {"num": {"machineattrcpufamily0": 6, "machineattrcpumodelnumber0": 85}}}, "family 6 model 85"),
        ({"MachineAttrMicroarch0": "x86_64-v3"}, "x86_64-v3"),
        ({"custom": {"unmapped": {"machineattrmips0": 24713}}}, "about 25000 MIPS"),
        ({"custom": {"num": {"machineattrcpus0": 1}}}, None),
    ],
)
def test_node_type(fields, name):
    assert node_type(fields) == name


@pytest.mark.parametrize("name", ["a\nexecutable = /bin/evil", "$(x) $ENV(HOME)", "swallow\\", "\x1b[2J\r\u2028b = 1"])
def test_a_name_stays_a_comment(name):
    line = comment(name)
    assert line.isprintable()
    assert "$" not in line
    assert dict(htcondor2.Submit(f"{line}\nrequest_cpus = 2\n")) == {"request_cpus": "2"}


def test_a_quoted_command_stays_readable_and_cannot_run():
    assert comment("Run `condor-archiver reprocess`.\n$(x)") == "# Run 'condor-archiver reprocess'.??(x)"
