"""The classes of reasons. Most texts follow those of HTCondor, CEs, grid sites, batch systems and submit files."""

import pytest

from archiver.records.error_classes import ErrorClassifier
from tests.ads import bodies
from tests.lab.support import CHECKOUT

REMOVED = "Job removed by SYSTEM_PERIODIC_REMOVE due to "
ARC = "ARC job failed: LRMS error: (271) "


def policy(expression, result="TRUE"):
    return f"The system macro SYSTEM_PERIODIC_HOLD expression '{expression}' evaluated to {result}"


REASONS = {
    "time_limit": [
        "Job killed due to wall clock limit after 3 restarts",
        "Job used more wall time than requested",
        "The job exceeded allowed execute duration of 20:00:00",
        "Error from slot1_2@himem.example.org: runtime exceeded maximum (86400 seconds)",
        REMOVED + "wall time exceeded allowed max.",
        "Job held by SYSTEM_PERIODIC_HOLD due to wall time exceeded.",
        "LPC job removed by SYSTEM_PERIODIC_REMOVE due to job running for more than 2 days.",
        "Job held by PERIODIC_HOLD due to runtime longer than 1.75 days.",
        "Removed due to wall clock limit",
        " SYSTEM_PERIODIC_HOLD  Run Time/limit 10853/1.080000000000000E+04",
        "Error from slot1_21@e2601.example.org: Job failed to complete in 72 hrs",
        "Maximum wallclock time exceeded",
        "Job runtime exceeded, no more retries left",
        "Job ran for more than seven hours",
        "Ran too long, will retry",
        "Policy violation. Execution time limit exceeded: 12+00:00:00.",
        "Job exceeded the walltime of the short queue",
        "Job exceeded MaxWallTimeMins",
        "Job exceeded its time limit",
        "Job exceeded requested runtime (by user root)",
        "slurmstepd: error: *** JOB 41 ON n7 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***",
        "PBS: job killed: walltime 3620 exceeded limit 3600",
        "TERM_RUNLIMIT: job killed after reaching LSF run time limit.",
        ARC + "job killed: wall",
        ARC + "job killed: cput",
        ARC + "Job timeout",
        policy("(JobStatus == 2) && (time() - EnteredCurrentStatus) > (2 * 3600)"),
        policy("RemoteWallClockTime - CumulativeSuspensionTime > MaxRuntime"),
        policy("JobStatus =?= 2 && MaxWallTimeMins * 60 < CurrentTime - JobCurrentStartDate"),
    ],
    "memory": [
        "Job used more memory than requested",
        "Your job was held for using more memory than it requested",
        "Memory limit exceeded because the job used too much",
        "Memory usage exceeded; transfer your job to a bigger queue",
        "Job has gone over cgroup memory limit of 2048 megabytes. Last measured usage: 900 megabytes.",
        "Docker job has gone over memory limit of 4096 Mb",
        "Error from slot1@disk3.example.org: memory usage exceeded request_memory",
        "Job in status 2 put on hold by SYSTEM_PERIODIC_HOLD due to memory usage 3000000.",
        "Job held by PERIODIC_HOLD due to memory usage 2200000 greater than requested 2100000.",
        "Removed due to memory use",
        "SYSTEM_PERIODIC_HOLD  Memory/limit 2510/2000",
        "peak memory usage exceeded requested memory",
        "Your job exceeded the amount of requested memory on this machine.",
        "Your job used too much virtual memory.",
        "Retrying after high memory usage",
        "Policy violation. Memory limit exceeded: 4100 MB resident > 4000 MB requested.",
        "Memory usage too high (> 3 x requested-memory)",
        "ResidentSetSize over the limit",
        "slurmstepd: error: Exceeded job memory limit",
        "Detected 1 oom-kill event(s) in StepId=7.batch.",
        "Slurm job ended in state OUT_OF_MEMORY",
        "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.",
        "container terminated by k8s for reason OOMKilled",
        ARC + "job killed: vmem",
        policy("MemoryUsage =!= undefined && MemoryUsage > 1.2 * RequestMemory"),
        policy("ResidentSetSize_RAW > 1024 * MY.RequestMemory || ImageSize > 90000000"),
    ],
    "disk": [
        "Job has exceeded allocated disk (1.00 GB). Consider increasing the value of request_disk.",
        REMOVED + "disk usage exceeded allowed max.",
        "Job held by PERIODIC_HOLD due to disk usage greater than 38GB.",
        "Job in status 2 put on hold by SYSTEM_PERIODIC_HOLD due to disk usage 41000000.",
        "Removed due to disk usage",
        "Used too much disk space",
        policy("DiskUsage > 27000000"),
    ],
    "transfer_input": ["Transfer input files failure at execution point slot1@n1: run time limit of plugin exceeded"],
    "lost_contact": ["Job disconnected too long: JobLeaseDuration (2400 seconds) expired"],
    None: [
        "Removed due to idle time limit",
        "Removed due to job being held",
        "Removed job due to proxy expiration",
        "Removed due to reached CRAB_TaskEndTime",
        "exceeded 1 Hour in queue",
        "Job exceeded the time limit for waiting in the queue",
        REMOVED + "job held time exceeded 3600 seconds",
        REMOVED + "job staying in queue time exceeded 2 days",
        REMOVED + "job status unchanged time exceeded 1 day",
        REMOVED + "being in the hold state for 24 hours.",
        REMOVED + "job restarted undesirably",
        REMOVED + "** NumJobStarts OR NumShadowStarts or DiskUsage over limit",
        REMOVED + "** CPU usage over limit ",
        "Job held by PERIODIC_HOLD due to hold time longer than 6 days.",
        "Job held by PERIODIC_HOLD due to JobRunCount greater than 8.",
        "CE job in status 1 put on hold by SYSTEM_PERIODIC_HOLD due to no matching routes, route job limit, or route "
        "failure threshold.",
        "SYSTEM_PERIODIC_HOLD  Starts/limit 31/10",
        "Job has run more than 10 times",
        "CPU usage exceeded request_cpus",
        "CPU time is less than 5% of the wall time, over the limit for idle cores",
        "GPU memory usage exceeded the limit",
        "Error from slot1@n1: Worker node is out of memory",
        "Job exceeded its memory or its run time",
        "Requested memory exceeds the largest machine's",
        "RequestMemory of 900000 is too high",
        "sbatch: error: Requested time limit is invalid (missing or exceeds some limit)",
        "File transfer plugin exceeded its time limit",
        "File stage-out failed: time limit reached",
        "container runtime failed: context deadline exceeded",
        "ARC_JOB_NEW timed out",
        "Resource was down for too long.",
        "Spooling is taking too long",
        "PREEMPT expression evaluated to True",
        "via condor_rm (by user oom)",
        "Error from slot1@memory-limit.example.org: Claim deactivated",
        "Cannot open '/home/ann/walltime-exceeded/log'",
        policy("JobStatus == 5 && time() - EnteredCurrentStatus > 86400"),
        policy("JobStatus == 5 && MemoryUsage > RequestMemory"),
        policy("time() - EnteredCurrentStatus > 86400"),
        policy("time() - QDate > 86400"),
        policy("MemoryUsage > RequestMemory || RemoteWallClockTime > 86400"),
        policy("RemoteWallClockTime > 3600 && RemoteUserCpu / RemoteWallClockTime < 0.1"),
        policy("MemoryUsage < 0.1 * RequestMemory"),
        policy("RequestMemory > 64000"),
        policy("MemoryUsage > RequestMemory", "UNDEFINED"),
    ],
}


@pytest.mark.parametrize("reason_class", REASONS)
def test_a_reason_gets_its_class(reason_class):
    classify = ErrorClassifier({}).classify
    assert {text: classify(text) for text in REASONS[reason_class]} == dict.fromkeys(
        REASONS[reason_class], reason_class
    )


def test_a_code_and_a_site_pattern_come_before_a_guess_from_the_words():
    assert ErrorClassifier({}).classify("plugin: wall time exceeded", 13) == "transfer_input"
    assert ErrorClassifier({"slow": "wall time"}).classify("wall time exceeded", 26) == "slow"


def test_jobs_that_a_site_removed_or_held_have_the_class():
    jobs = bodies((CHECKOUT / "tests/cases/site-policy-reasons.hist").read_bytes())
    assert [job["ReasonClass"] for job in jobs] == ["time_limit", "memory"]
