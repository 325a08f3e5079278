"""CPU time and memory of one sample of a large pool.

The schedds, their queues, the collector and the command are real. Nothing runs the jobs, so all are idle or held; a
third carry the site, host and times of a last run, as running jobs would. Rows go to the search server at --url.
The first sample stores the hours of all those jobs, and the second finds them unchanged. Both update the ledger.
"""

import argparse
import contextlib
import resource
import secrets
import tempfile
import time
from pathlib import Path
from random import Random

import psutil

from archiver.condor.collector import find_daemons
from archiver.condor.job_queue import JobQueue
from archiver.config import Config
from archiver.core.workers import call_isolated
from archiver.ingest.sampling.jobs import projection
from tests.lab import Elasticsearch, Pool, Server, start_cli

SITES = [f"T{1 + (number > 6)}_XX_Site{number:02}" for number in range(60)]
JOBS_A_TASK = 250
QUIET = [
    "NEGOTIATOR_INTERVAL = 86400",
    "NEGOTIATOR_MIN_INTERVAL = 86400",
    "SCHEDD_INTERVAL = 300",
    "CONDOR_FSYNC = false",
]


def task_description(number: int, jobs: int) -> str:
    """CRAB, WMAgent and plain campus tasks in turn. Each job has its own arguments and node."""
    random = Random(number)
    sites = random.sample(SITES, random.choice([1, 3, 10, 30]))
    lines = [
        "executable = /bin/true",
        "requirements = false",
        "arguments = --input file$(Process).root --seed $(Process)",
    ]
    lines += [f"request_cpus = {random.choice([1, 1, 4, 8])}", f"+MaxWallTimeMins = {random.randrange(60, 2000)}"]
    user = f"user{number % 300:03}"
    kinds = [
        {"CRAB_UserHN": user, "CRAB_ReqName": f"260301_070000:{user}_crab_{number}", "CRAB_Id": "$(Process)"},
        {"WMAgent_RequestName": f"task_HIG-Run3DR-{number:05}", "WMAgent_SubTaskName": f"/task/HIG-{number:05}_0"},
        {"JobBatchName": f"sweep{number}", "DAGNodeName": "simulate$(Process)"},
    ]
    attributes = kinds[number % 3]
    if number % 3 < 2:
        attributes["DESIRED_Sites"] = ",".join(sites)
        lines.append(f"request_memory = {random.choice([2000, 4000, 16000])}")
    lines += [f'+{name} = "{value}"' for name, value in attributes.items()]
    lines += [f"hold = {number % 20 == 0}", "+MATCH_GLIDEIN_CMSSite = $(site)", "+LastRemoteHost = $(host)"]
    lines += ["+JobCurrentStartDate = $(start)", "+JobStartDate = $(start)", "+RemoteWallClockTime = $(seconds)"]
    places = [
        "undefined undefined undefined 0"
        if job % 3
        else f'"{random.choice(sites[:6])}" "slot1_{job}@wn{job}.example.org" {int(time.time()) - 600 - job} {job + 1}'
        for job in range(jobs)
    ]
    return "\n".join([*lines, "queue site, host, start, seconds from (", *places, ")"])


def fill(pool: Pool, jobs: int) -> None:
    for number, start in enumerate(range(0, jobs, JOBS_A_TASK)):
        schedd = pool.schedds[number // 3 % len(pool.schedds)]
        pool.submit(schedd, task_description(number, min(JOBS_A_TASK, jobs - start)))


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def memory_of(pid: int) -> int:
    """Proportional set size of the process and all under it."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def fetch_only(address: str) -> int:
    return sum(1 for daemon in find_daemons(address) for _ in JobQueue(daemon, projection(Config())))


def measure(pool: Pool, server: Server, prefix: str, jobs: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "config.toml")
        config.write_text("[history]\nenabled = false\n")
        options = ["--config", config, "--url", server.url, "--index-prefix", prefix, "--state-dir", directory]
        before, started, peak = children_cpu(), time.monotonic(), 0
        with start_cli("run", "--once", "--pool", pool.address, *options) as program:
            while program.running:
                peak = max(peak, memory_of(program.pid))
                time.sleep(0.1)
            result = program.wait()
    cpu, wall = children_cpu() - before, time.monotonic() - started
    assert result.status == 0, result.stderr
    totals = server.documents(f"{prefix}-queue-*", {"term": {"Level": "total"}}).values()
    assert {total["Idle"] + total["Held"] for total in totals} == {jobs}, totals
    before = children_cpu()
    assert call_isolated(lambda: fetch_only(pool.address), 300) == jobs
    floor = children_cpu() - before
    print(f"{len(pool.schedds)} schedds, {jobs} jobs, {server.count(f'{prefix}-*')} rows")
    print(
        f"CPU {cpu:.1f} s, {cpu / floor:.2f} times that of only fetching the ads ({floor:.1f} s); {wall:.0f} s in all"
    )
    print(f"peak memory {peak / 1e6:.0f} MB, over all processes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedds", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=500_000)
    parser.add_argument("--url", help="a running Elasticsearch or OpenSearch; without it, one is started")
    arguments = parser.parse_args()
    prefix = f"benchmark-{secrets.token_hex(4)}"
    with contextlib.ExitStack() as stack:
        server = Server(arguments.url, "server") if arguments.url else stack.enter_context(Elasticsearch())
        stack.callback(server.delete_prefix, prefix)
        pool = stack.enter_context(Pool(arguments.schedds, startd=False, config=QUIET))
        fill(pool, arguments.jobs)
        for _ in range(2):
            measure(pool, server, prefix, arguments.jobs)


if __name__ == "__main__":
    main()
