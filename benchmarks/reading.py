"""Time and memory of the commands that read, on archives of the varied workload. Prints a Markdown table.

Each archive holds one busy month of jobs from 30 schedds. A tenth of the jobs come with their attempts.
"""

import argparse
import contextlib
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import varied
from benchmarks.measure import measure, server_work
from tests.lab import OpenSearch, Server, start_cli

MONTH_START, DAYS = 1_764_547_200, 31  # December 2025
YEAR = ["--since", "2025-01-01", "--until", "2026-01-01"]
FAILED_AND_LARGE = ["--constraint", "ExitCode != 0 && RequestMemory > 4000", "--fields", "Owner,Site,CoreHr"]
COMMANDS = [
    ["usage", "--month", "2025-06", "--by", "project,user", "--format", "csv"],
    ["usage", "--by", "project,user", "--format", "csv"],
    ["usage", "--by", "month,site", "--format", "csv"],
    ["usage", "--by", "day", "--format", "csv"],
    ["query", *FAILED_AND_LARGE, "--format", "parquet", "-o", "jobs.parquet"],
    ["query", "--constraint", "ExitCode != 0", "--group-by", "Site", "--format", "csv", "-o", "sites.csv"],
    ["query", "--fields", "Owner,Site,CoreHr", "--format", "parquet", "-o", "jobs.parquet"],
    ["job", "--failed", *YEAR],
    ["report", "failures", *YEAR],
    ["advise", "--user", "user0039", *YEAR],  # who has a tenth of the jobs
    ["trace", "48273bbc0ca1ba78fa4114cb9972c83d", "-o", "trace.json"],  # the largest run, with a tenth of the jobs
    ["reprocess", "--dry-run", "--since", "2025-06-01", "--until", "2025-07-01"],
    ["verify", "january"],
]


def epochs_of(record):
    """An epoch for each run of the job in a history record. The earlier runs were at another site."""
    ad = dict(line.split(" = ", 1) for line in record if " = " in line)
    if not (starts := int(ad["NumJobStarts"])):
        return
    first, last = int(ad["JobStartDate"]), int(ad["JobCurrentStartDate"])
    edges = [*(first + (last - first) * number // (starts - 1) for number in range(starts - 1)), last]
    for number, (start, end) in enumerate(zip(edges, [*edges[1:], int(ad["EnteredCurrentStatus"])], strict=True), 1):
        epoch = ad | {"JobStatus": "2\n", "NumShadowStarts": f"{number}\n", "JobCurrentStartDate": f"{start}\n"}
        if number < starts:
            epoch |= {"MachineAttrGLIDEIN_ResourceName0": '"Elsewhere"\n', "RemoteUserCpu": "0.0\n"}
        yield "".join(f"{name} = {value}" for name, value in epoch.items()) + f"EpochWriteDate = {end}\n*** EPOCH\n"


def month_of(jobs):
    """The generator's options for an archive of that size."""
    return {"start": MONTH_START + 3, "per_day": jobs / DAYS, "schedds": 30}


def load(server, flags, prefix, jobs):
    if server.indices(f"{prefix}-jobs-*") and server.count(f"{prefix}-jobs-*") == jobs:
        return
    command = varied.command(jobs, **month_of(jobs))
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as generator,
        start_cli("backfill", "-", *flags, "--give-up-after", 600, stdin=subprocess.PIPE) as backfill,
    ):
        record, number = [], 0
        for line in generator.stdout:
            record.append(line)
            if line.startswith("***"):
                epochs = epochs_of(record[:-1]) if number % 10 == 0 else ()
                backfill.process.stdin.write("".join([*record, *epochs]).encode())
                record, number = [], number + 1
        backfill.wait(7200)
    if server.count(f"{prefix}-jobs-*") != jobs:
        raise SystemExit(f"the backfill did not store {jobs} jobs:\n{backfill.stderr[-2000:]}")


def run(server, command, flags, directory):
    """Return the command's usage, and the searches of shards that it caused."""
    before, _ = server_work(server)
    usage = measure(partial(start_cli, *command, *flags, cwd=directory))
    return usage, server_work(server)[0] - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs=2, default=[300_000, 3_000_000], help="the two archives' sizes")
    parser.add_argument("--url", help="a server of your own, which keeps the archives for the next run")
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="measure only these, such as `usage query`")
    parser.add_argument("--load-only", action="store_true", help="fill that server, and measure nothing")
    arguments = parser.parse_args()
    own = (
        contextlib.nullcontext(Server(arguments.url, "")) if arguments.url else OpenSearch(heap="3g", quick_start=False)
    )
    with own as server, tempfile.TemporaryDirectory() as scratch:
        archives = []
        for jobs in arguments.jobs:
            flags = ["--url", server.url, "--index-prefix", f"reading{jobs}", "--state-dir", scratch]
            load(server, flags, f"reading{jobs}", jobs)
            archives.append((flags, directory := Path(scratch, str(jobs))))
            directory.mkdir()
            if not arguments.load_only and "verify" in (arguments.only or ["verify"]):
                varied.write_history(directory / "january", jobs * 31 // 365, **year_of(jobs))
        if arguments.load_only:
            return
        print("| Command | {:,} jobs | {:,} jobs | Ratio of the times | Searches of shards |".format(*arguments.jobs))
        print("|---|---|---|---|---|")
        for command in (each for each in COMMANDS if not arguments.only or each[0] in arguments.only):
            run(server, command, *archives[0])  # so that neither pays for the JVM's compiling
            server.request("POST", "/reading*/_cache/clear?request=true")
            (small, few), (large, many) = (run(server, command, *archive) for archive in archives)
            cells = [f"{each.wall:.1f} s, {each.largest_mb:.0f} MB" for each in (small, large)]
            cells += [f"{large.wall / small.wall:.1f} times", f"{few:,} and {many:,}"]
            print(f"| `{subprocess.list2cmdline(command)}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
