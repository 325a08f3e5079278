"""Hours, efficiencies and what cannot be true."""

import math

import pytest

from benchmarks import workload
from tests.ads import END, QDATE, bodies
from tests.records import START, attempt, has, job

# An evicted half hour, then the last hour.
RESTARTED = {"JobStartDate": QDATE, "NumJobStarts": 2, "RemoteWallClockTime": 5400, "RequestCpus": 2}
UNDATED = {"JobStartDate": None, "JobCurrentStartDate": None}
STARTD = {"EpochWriteDate": None, "CompletionDate": END, "JobStatus": 4}


def test_a_restarted_job_is_measured_over_all_its_runs():
    found = job(**RESTARTED, RemoteUserCpu=5400, CumulativeRemoteUserCpu=6000, CumulativeRemoteSysCpu=480)
    has(found, CoreHr=3, Badput=1, CpuEff=60, CpuEffUsedHr=1.8, CpuEffHeldHr=3, CpuBadput=1.2)
    has(found, CommittedCpuEff=75, CpuTimeHr=1.5, UsedCpus=1.5)


@pytest.mark.parametrize("total", [None, 0, 2**64])
def test_without_a_total_of_cpu_time_only_the_last_run_is_measured(total):
    found = job(**RESTARTED, RemoteUserCpu=5400, CumulativeRemoteUserCpu=total and float(total))
    has(found, CoreHr=3, CpuEff=75, CpuEffUsedHr=1.5, CpuEffHeldHr=2, CpuBadput=0.5)


def test_there_is_no_ratio_where_the_length_of_the_measured_run_is_unknown():
    found = job(**RESTARTED, JobStatus=3, LastJobStatus=1, CommittedTime=0, RemoteUserCpu=900)
    has(found, CoreHr=3, Badput=3, CumulativeCpuTimeHr=0.25, CpuEff=None, CpuEffUsedHr=None, CpuEffHeldHr=None)


def test_time_lost_after_a_checkpoint_does_not_look_like_overuse():
    found = job(JobStatus=3, CommittedTime=900, RemoteUserCpu=3240)
    has(found, Badput=0.75, CpuEff=90, CommittedCpuEff=100)


def test_a_job_that_used_more_cores_than_it_held_shows_it():
    has(job(RemoteUserCpu=48 * 3600), CpuEff=4800, CommittedCpuEff=4800, CpuEffOutlier=1, CpuBadput=0, flags=None)


@pytest.mark.parametrize(
    ("attributes", "wall", "last_run", "badput"),
    [
        ({"CommittedTime": 3602}, 1, 1, 0),
        ({"CommittedTime": None}, 1, 1, 0),
        ({"RemoteWallClockTime": None, "CommittedTime": 0}, 1, 1, 0),
        ({"RemoteWallClockTime": 0, "CommittedTime": 0, "JobStatus": 3, "LastJobStatus": 2}, 1, 1, 1),
        ({"RemoteWallClockTime": 0, "CommittedTime": 0, "JobStatus": 3, "LastJobStatus": 1}, 0, None, 0),
        ({"RemoteWallClockTime": 0, "JobStatus": 3, "LastJobStatus": 4, "EnteredCurrentStatus": END + 9000}, 1, 1, 0),
        ({**RESTARTED, "RequestCpus": 1, "JobUniverse": 9, "CommittedTime": 0}, 1.5, 1, 0.5),
        ({**UNDATED, "RemoteWallClockTime": None, "CommittedTime": None, "LastRemoteWallClockTime": 1800}, 0.5, 0.5, 0),
        # Reconnects, after a crash that lost the time before.
        ({"RemoteWallClockTime": 30, "LastRemoteWallClockTime": 30, "NumShadowStarts": 2}, 1, 1, 0),
        (
            {"RemoteWallClockTime": 900, "LastRemoteWallClockTime": 600, "JobStartDate": QDATE},
            3900 / 3600,
            1,
            300 / 3600,
        ),
        (
            {**RESTARTED, "RequestCpus": 1, "LastRemoteWallClockTime": 3590, "NumJobReconnects": 1},
            5410 / 3600,
            1,
            1810 / 3600,
        ),
    ],
)
def test_times_come_from_the_dates_where_the_counters_fall_short(attributes, wall, last_run, badput):
    has(job(**attributes), WallClockHr=wall, LastRunWallClockHr=last_run, Badput=badput, flags=None)


@pytest.mark.parametrize(
    "attributes",
    [
        {"RemoteWallClockTime": END},
        {"RemoteWallClockTime": 40_000_000},
        {"LastRemoteWallClockTime": 50_000},
        {"CommittedTime": END},
        {"CumulativeSuspensionTime": END},
        {"RemoteUserCpu": 2**32},
        {"RemoteSysCpu": -1},
        {"CumulativeRemoteSysCpu": 18446744073},
        {"GPUsAverageUsage": 4000},
        {"ResidentSetSize_RAW": 2**54},
        {"MemoryUsage": 2**44},
    ],
)
def test_an_impossible_value_is_set_aside_and_enters_no_sum(attributes):
    usual = {"RequestGPUs": 1, "RequestMemory": 1024, "RemoteUserCpu": 1800}
    found = job(**usual | attributes)
    assert (found["invalid"], found["flags"]) == (attributes, ["invalid"])
    has(found, CoreHr=1, LastRunWallClockHr=1, Badput=0, GpuEff=None, MemoryMB=None)
    measured = None if attributes.keys() & {"RemoteUserCpu", "RemoteSysCpu"} else 0.5
    has(found, CumulativeCpuTimeHr=measured, CpuEffUsedHr=measured, CpuEffHeldHr=measured and 1)


@pytest.mark.parametrize(
    ("attributes", "usage_class"),
    [
        ({"JobUniverse": 7}, "no_slot"),
        ({"JobUniverse": 9, "GridResource": '"Condor ce.example.org ce.example.org:9619"'}, "mirror"),
        ({"JobUniverse": 9, "GridResource": '"batch condor"'}, "slot"),
        ({"JobUniverse": 5, "GridResource": '"condor a b"'}, "slot"),
        ({"RoutedToJobId": '"2.0"', "Managed": '"ScheddDone"', "LastRemoteHost": '"slot1@checkpointed"'}, "mirror"),
        ({"RoutedToJobId": '"2.0"', "Managed": '"Schedd"'}, "mirror"),
        ({"RoutedToJobId": '"2.0"', "Managed": '"Schedd"', "ShadowBday": START, "LastRemoteHost": '"s@x"'}, "mirror"),
        ({"RoutedToJobId": '"2.0"', "Managed": '"Schedd"', "CommittedTime": 0, "LastRemoteHost": '"s@here"'}, "slot"),
        ({"RoutedToJobId": '"2.0"', "LastRemoteHost": '"slot1@here"'}, "slot"),
    ],
)
def test_usage_classes(attributes, usage_class):
    assert job(**attributes)["UsageClass"] == usage_class


def test_gpu_use_is_that_of_the_last_run():
    device = {"AssignedGPUs": '"GPU-1f,GPU-2f"', "GPUs_GPU_1f": '[ DeviceName = "L40" ]'}
    found = job(**RESTARTED, **device, RequestGPUs=4, GPUsAverageUsage=3.0)
    has(found, Gpus=4, GpuHr=6, GpuEff=75, GpuEffUsedHr=3, GpuEffHeldHr=4, GpuModel="L40")
    has(job(**device, RequestGPUs=1), GpuHr=1, GpuEff=None, GpuEffHeldHr=None)
    has(job(MachineAttrGPUs_DeviceName0='"L40"'), Gpus=0, GpuHr=0, GpuModel=None)


def test_memory_and_disk_are_those_that_the_last_run_held():
    grown = {"RequestDisk": "DiskUsage", "DiskUsage": 3_000_000, "DiskProvisioned": 500_000}
    asked = {**RESTARTED, **grown, "RequestMemory": 2048, "MemoryProvisioned": 8192, "ResidentSetSize_RAW": 2**19}
    has(job(**asked), MemoryEff=25, MemoryGiBHr=3, MemoryEffUsedGiBHr=0.5, MemoryEffHeldGiBHr=2, RequestedDiskGB=0.5)
    has(job({"charge": "slot"}, **asked), MemoryEff=25, MemoryGiBHr=12)
    has(job(RequestMemory="MemoryUsage", MemoryUsage=700), MemoryMB=700, RequestedMemoryMB=None, MemoryEff=None)


def test_an_attempt_has_only_its_own_run():
    earlier = {"RemoteWallClockTime": 90_000, "CommittedTime": 80_000, "CumulativeRemoteUserCpu": 9e7}
    found = attempt(**earlier, RemoteUserCpu=1800, LastVacateTime=END, JobLastCheckpointTime=START - 5)
    has(found, CoreHr=1, Badput=1, CpuEff=50, CumulativeCpuTimeHr=0.5, flags=None)


def test_a_startd_measures_one_node_of_a_parallel_job():
    parallel = {"JobUniverse": 11, "MaxHosts": 4, "RequestCpus": 2}
    has(attempt(**parallel, RemoteUserCpu=4 * 3600), CoreHr=8, CpuEff=50, UsedCpus=1)
    has(attempt(**parallel, **STARTD, RemoteUserCpu=3600), CoreHr=8, CpuEff=50, UsedCpus=1)


def test_the_two_halves_of_a_ratio_come_together():
    for found in bodies(workload.history_text(100)):
        for ratio, unit, most in (("CpuEff", "Hr", math.inf), ("MemoryEff", "GiBHr", 100)):
            used, held = found.get(f"{ratio}Used{unit}"), found.get(f"{ratio}Held{unit}")
            assert (used is None) == (held is None)
            assert held is None or min(found[ratio], most) == pytest.approx(100 * used / held)


def test_a_false_submission_date_does_not_cancel_a_long_run():
    began, seconds = END - 240 * 3600, 240 * 3600
    dates = {"submitted": began, "QDate": END - 1, "JobStartDate": began, "JobCurrentStartDate": began}
    has(job(**dates, RemoteWallClockTime=seconds, CommittedTime=seconds), CoreHr=240)


@pytest.mark.parametrize(
    ("cores", "cpu", "is_true"), [(1, 2**32 - 1, False), (1, 2**32 + 900, False), (1000, 2**32, True), (1, 10**8, True)]
)
def test_a_wrapped_cpu_counter_is_set_aside_unless_the_cores_could_give_it(cores, cpu, is_true):
    wall = 50 * 86400  # 1000 cores give 4.32e9 seconds in that time
    dates = dict.fromkeys(("JobStartDate", "JobCurrentStartDate", "submitted"), END - wall)
    found = job(**dates, RemoteWallClockTime=wall, RequestCpus=cores, RemoteUserCpu=cpu)
    has(found, CoreHr=cores * 1200, CpuTimeHr=cpu / 3600 if is_true else None)


@pytest.mark.parametrize("qdate", [None, END + 10**7])
def test_the_job_id_bounds_the_wall_time_of_a_job_without_a_usable_qdate(qdate):
    found = job(QDate=qdate, RemoteWallClockTime=90_000_000)
    assert (found["WallClockHr"], found["invalid"]["RemoteWallClockTime"]) == (1, 90_000_000)
