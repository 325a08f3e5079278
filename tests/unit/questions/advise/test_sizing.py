import htcondor2
import pytest

from archiver.questions.advise.question import LowerBound, advise, comment, limit_reached, node_type
from archiver.questions.advise.sizing import Peaks
from archiver.questions.advise.wording import advice_blocks
from archiver.records.jobs.model import Job
from archiver.store.searches import read_as
from benchmarks import advice as benchmark
from benchmarks import workload

EXAMPLE = [(1000, 1)] * 6 + [(2000, 2)] * 3 + [(8000, 4)]  # megabytes and hours
OUT_OF_MEMORY = {"Outcome": "Removed", "ReasonClass": "memory"}


def job(memory=900, hours=1, **fields):
    usage = {"MemoryMB": memory, "LastRunWallClockHr": hours, "UsedCpus": 1.9, "DiskUsageGB": 0.9216}
    requests = {"RequestedMemoryMB": 8000, "RequestedCpus": 4, "RequestedDiskGB": 5.12}
    return {"Task": "t", "Outcome": "Success", **usage, **requests, **fields}


def only_step(jobs, *arguments):
    (step,) = advise(jobs, *arguments).steps
    return step


def test_the_worked_example_of_the_method():
    peaks = Peaks(250)
    for memory, hours in EXAMPLE:
        peaks.add(memory, hours)
    expected = [(1000, 0.4, 9600, 2.0), (2000, 0.1, 6400, 1.85), (8000, 0, 12800, 0.625)]
    assert [tuple(each) for each in peaks.allocations(8000)] == [pytest.approx(row) for row in expected]
    assert peaks.first_allocation(8000, "waste").first == 2000
    assert peaks.first_allocation(8000, "throughput").first == 1000


def test_a_tie_goes_to_the_smaller():
    peaks = Peaks(250)
    peaks.add(1000, 1)
    peaks.add(2000, 1)
    assert [each.cost for each in peaks.allocations(2000)] == [2000, 2000]
    assert peaks.first_allocation(2000).first == 1000


def test_advice_gives_each_line_with_its_saving_and_retry_rate():
    step = only_step([job(*each, CondorVersion="$CondorVersion: 25.0.3 $") for each in EXAMPLE * 3])
    assert step.submit == [
        "request_memory = 2000MB",
        "retry_request_memory = 12000MB",
        "request_disk = 1500MB",
        "request_cpus = 2",
        "allowed_execute_duration = 21600",
    ]
    assert step.memory_mb.saving == pytest.approx(1 - (2000 * 1.6 + 12000 * 0.4) / (8000 * 1.6))
    assert step.memory_mb.retry_rate == pytest.approx(4 / 31)
    assert (step.disk_mb.saving, step.cpus.saving) == (pytest.approx(0.7), 0.5)


def test_a_bound_is_shared_among_the_larger_peaks():
    peaks = Peaks(250)
    for memory in (1000, 1000, 3000, 5000):
        peaks.add(memory, 1)
    peaks.add_stopped(1000, 1)
    assert [(each.first, each.retried) for each in peaks.allocations(5000)] == [(1000, 0.6), (3000, 0.3), (5000, 0)]


def test_jobs_stopped_above_every_measurement_raise_the_advice():
    step = only_step([job(900)] * 20 + [job(1990, RequestedMemoryMB=2000, **OUT_OF_MEMORY)] * 80)
    memory = step.memory_mb
    assert (memory.request, memory.retry, memory.largest_seen, memory.measured_jobs) == (
        4000,
        None,
        900,
        20,
    )
    assert step.lower_bounds == {"memory_mb": LowerBound(jobs=80, more_than=2000)}


def test_bounds_other_failures_workers_and_managers_are_no_measurements():
    others = [job(**OUT_OF_MEMORY), job(Outcome="Failure"), job(WorkflowRole="worker"), job(UsageClass="no_slot")]
    answer = advise([job()] * 19 + others * 30)
    assert answer.workers_and_managers == 60
    assert answer.steps[0].submit == []
    assert answer.steps[0].declined.endswith("there are 19")


@pytest.mark.parametrize(
    ("fields", "limit"),
    [
        (OUT_OF_MEMORY, "memory"),
        ({"Outcome": "Removed", "ReasonClass": "disk"}, "disk"),
        ({"Outcome": "Removed", "LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102}, None),
        ({"Outcome": "Removed", "ExitCode": 137, "ExitSignal": 9, "MemoryMB": 7900}, None),
        ({"Outcome": "Failure", "ExitCode": 137, "MemoryMB": 7900}, "memory"),
        ({"Outcome": "Removed", "ReasonClass": "time_limit"}, "time_limit"),
        ({"Outcome": "Failure", "AppExitCode": 50660}, "memory"),
        ({"Outcome": "Signal", "ExitSignal": 9, "MemoryMB": 7900}, "memory"),
        ({"Outcome": "Signal", "ExitSignal": 9}, None),
        ({"Outcome": "Success", "ReasonClass": "memory"}, None),
        ({"Outcome": "Failure", "ReasonClass": "memory"}, None),
    ],
)
def test_which_limit_stopped_a_job(fields, limit):
    assert limit_reached(read_as(Job, job(**fields))) == limit


def test_runs_of_one_dag_are_pooled_and_cms_gets_its_own_wall_time():
    runs = [job(Task=f"a.dag+{run}", WorkflowSystem="DAGMan", SubTask="fit") for run in range(20)]
    assert (only_step(runs).task, only_step(runs).jobs) == ("a.dag", 20)
    warning, *_, wall_time = only_step([job(Workflow="a_crab_z")] * 20).submit
    assert (warning.endswith("request 1500MB."), wall_time) == (True, "+MaxWallTimeMins = 90")


def test_idle_gpus_are_pointed_out_however_few_jobs_there_are_and_however_they_ended():
    jobs = [job(GpuEffHeldHr=1000, GpuEffUsedHr=0), job(GpuEffHeldHr=583, GpuEffUsedHr=0, Outcome="Failure")]
    assert "2 jobs held GPUs for 1,583 hours and kept them 0% busy" in str(list(advice_blocks(advise(jobs), "condor")))
    assert only_step([job(GpuEffHeldHr=1000, GpuEffUsedHr=100)]).idle_gpus is None
    assert only_step([job(GpuEffHeldHr=0.5, GpuEffUsedHr=0)]).idle_gpus is None


def test_gpus_are_sized_like_cores():
    step = only_step([job(RequestedGpus=4, UsedGpus=0.8)] * 20)
    assert ("request_gpus = 1" in step.submit, step.gpus.saving) == (True, 0.75)


def test_documents_may_lack_any_field():
    whole = job()
    for missing in whole:
        assert advise([{name: value for name, value in whole.items() if name != missing}] * 20).jobs == 20
    assert only_step([{}] * 20).declined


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


def test_the_benchmark_learns_from_earlier_jobs_only():
    earlier = [job(900, QDate=number) for number in range(20)]
    later = [job(1200, QDate=100 + number) for number in range(19)] + [job(2000, QDate=200)]
    scores = benchmark.evaluate(iter(later + earlier))["scores"]
    assert (scores["advise"]["retried"], scores["advise"]["outgrown"], scores["as asked"]["retried"]) == (20, 1, 0)
    assert scores["advise"]["held"] == pytest.approx((20 * (1000 + 1500) + 8000) / 1024)


def test_the_benchmark_reads_a_history_file(tmp_path):
    counts = benchmark.evaluate(benchmark.jobs_in(workload.write_history(tmp_path / "history", 300)), min_jobs=2)[
        "counts"
    ]
    assert counts["jobs"] == 300
    assert counts["scored_jobs"] > 0


def test_the_steps_that_matter_most_are_printed_first_and_the_rest_are_counted():
    jobs = [job(Task="many", CoreHr=1)] * 50 + [job(Task="long", CoreHr=10)] * 20 + [job(Task="few", CoreHr=900)] * 2
    jobs.append(job(Task="gpu", CoreHr=1, GpuEffHeldHr=5, GpuEffUsedHr=0))
    texts = [getattr(block, "text", "") for block in advice_blocks(advise(jobs), "p", 2)]
    assert [text for text in texts if text.endswith(("job", "jobs"))] == ["gpu: 1 job", "long: 20 jobs"]
    assert texts[-1].startswith("Not shown: 2 more steps, with 52 jobs and 1,850 core hours.")
