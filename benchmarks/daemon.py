"""What the daemon and a first run cost, against real schedds. Prints a Markdown table.

Each run is checked to have delivered every record.
"""

import argparse
import compileall
import contextlib
import re
import secrets
import tempfile
import time
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from archiver.demo.server import chown_to_unprivileged
from benchmarks import scans, varied
from benchmarks.compare import expect, rates, row, split_records
from benchmarks.measure import Usage, family, measure, memory, server_work
from benchmarks.reading import epochs_of
from benchmarks.sampler import seconds_in
from benchmarks.steps import print_shares, start_sampled
from tests.integration.archive import NO_SNAPSHOTS
from tests.lab import OpenSearch, Pool, Server, start_cli, wait_until
from tests.lab.peer import prepare_adstash
from tests.lab.support import CHECKOUT
from tests.transfers import result, transfers

JOBS_A_MINUTE = 23  # on each of 30 schedds, for a million a day
INTERVAL, SNAPSHOT_INTERVAL = 60, 150  # the defaults
WARM_UP_ROUNDS = 2  # the first fills the cursors' windows, and the second starts the workers
_OF_AN_EXIT = re.compile(r"(?m)^(?:Exit|ToE|CompletionDate|TerminationPending).*\n")


class Records(NamedTuple):
    """What a schedd writes for some jobs: each run has an attempt, and downloads one file by URL."""

    jobs: list[str]
    attempts: list[str]
    transfers: list[str]

    @classmethod
    def of(cls, jobs):
        attempts = sorted((each for job in jobs for each in attempts_of(job)), key=partial(number_in, "EpochWriteDate"))
        return cls(jobs, attempts, [download_of(attempt) for attempt in attempts])

    def write(self, schedd):
        with schedd.epoch_file.open("a") as file:
            file.writelines(download + attempt for download, attempt in zip(self.transfers, self.attempts, strict=True))
        chown_to_unprivileged(schedd.epoch_file)
        schedd.append_history("".join(self.jobs))


def number_in(name, text):
    return int(re.search(rf"(?m)^{name} = (\d+)$", text)[1])


def attempts_of(job):
    """Yield a job's attempts, all written in its last seconds, so that each round has its share of restarts."""
    texts = list(epochs_of(job.splitlines(keepends=True)[:-1]))
    cluster, proc, end = (number_in(name, job) for name in ("ClusterId", "ProcId", "EnteredCurrentStatus"))
    for run, text in enumerate(texts):
        ad = text if run == len(texts) - 1 else _OF_AN_EXIT.sub("", text)
        banner = f"*** EPOCH ClusterId={cluster} ProcId={proc} RunInstanceId={run}"
        yield f"{ad.rpartition('EpochWriteDate')[0]}EpochWriteDate = {end - len(texts) + run + 1}\n{banner}\n"


def download_of(attempt):
    names = "ClusterId", "ProcId", "NumShadowStarts", "EpochWriteDate"
    cluster, proc, run, end = (number_in(name, attempt) for name in names)
    file = result(size=zlib.crc32(attempt.encode()), TransferStartTime=end - 3, TransferEndTime=end)
    return transfers(cluster, file, attempt=run, written=end, ProcID=proc).replace("ProcId=0", f"ProcId={proc}")


def rounds_of(schedd, seed, rounds):
    """Return a schedd's records for each round. The first round stands for three minutes."""
    minutes = rounds + 2
    options = {"schedd": schedd.name, "seed": seed, "per_day": JOBS_A_MINUTE * 1440}
    text = varied.history_text(JOBS_A_MINUTE * minutes, start=int(time.time()) - 60 * minutes, **options)
    jobs = split_records(text)
    ends = [JOBS_A_MINUTE * minute for minute in range(3, minutes + 1)]
    return [Records.of(jobs[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def polls_in(log):
    return len(re.findall(r'"archived", "source": "schedd:', log))


def cpu_of(pid):
    """Return the CPU seconds of a process and all its descendants, living or ended."""
    while True:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes = family(pid)
            seconds = sum(sum(process.cpu_times()[:4]) for process in processes)
            if processes == family(pid):  # otherwise one may have been counted twice
                return seconds


class CatchUp(NamedTuple):
    usage: Usage
    scans: float  # the records that the schedd scanned for each one archived
    schedd_cpu: float
    server_cpu: float


class Bench:
    def __init__(self, server, scratch, options):
        self.server, self.scratch, self.options = server, scratch, options

    def flags(self):
        name = f"bench-{secrets.token_hex(4)}"
        return name, ["--url", self.server.url, "--index-prefix", name, "--state-dir", self.scratch / name]

    def daemon(self):
        """Everything that the daemon does by default, with its minute shortened to `--minute` seconds."""
        (name, flags), options = self.flags(), self.options
        with Pool(options.schedds, startd=False, require_token=True) as pool:
            count = WARM_UP_ROUNDS + options.rounds
            rounds = list(zip(*(rounds_of(each, seed, count) for seed, each in enumerate(pool.schedds)), strict=True))
            env = pool.token_env() | pool.tools_env
            env["CONDOR_ARCHIVER_SNAPSHOTS_INTERVAL"] = options.minute * SNAPSHOT_INTERVAL / INTERVAL
            env |= {} if options.snapshots else NO_SNAPSHOTS
            written = dict.fromkeys(Records._fields, 0)

            def write(records_by_schedd):
                for schedd, records in zip(pool.schedds, records_by_schedd, strict=True):
                    records.write(schedd)
                    for kind in written:
                        written[kind] += len(getattr(records, kind))

            def arrived():
                return all(self.server.count(f"{name}-{kind}-*") == total for kind, total in written.items())

            write(rounds[0])
            patience, totals = 30 + 5 * options.schedds, self.scratch / "totals"
            start = partial(start_sampled, totals) if options.profile else start_cli
            with start("run", "--pool", pool.address, "--interval", options.minute, *flags, env=env) as daemon:
                wait_until(arrived, patience, "the first run", 1)
                for records in rounds[1:WARM_UP_ROUNDS]:
                    write(records)
                    wait_until(arrived, patience, "a round", 1)
                # A round's records are written before each minute, so that each poll brings one round.
                before, began, cpu, peak_mb = dict(written), time.monotonic(), cpu_of(daemon.pid), 0
                polls_before, steps_before = polls_in(daemon.stderr), options.profile and seconds_in(totals)
                for number, records in enumerate(rounds[WARM_UP_ROUNDS:], 1):
                    write(records)
                    while time.monotonic() < began + number * options.minute:
                        peak_mb = max(peak_mb, memory(family(daemon.pid))[0])
                        time.sleep(0.5)
                wait_until(arrived, patience, "the last round", 0.5)
                cpu, minutes = cpu_of(daemon.pid) - cpu, (time.monotonic() - began) / options.minute
                polls, steps = polls_in(daemon.stderr) - polls_before, options.profile and seconds_in(totals)
                unlinked = {"query": {"bool": {"must_not": {"term": {"LinkedTo": "attempt"}}}}}
                path = f"/{name}-transfers-*/_count"
                wait_until(lambda: not self.server.request("POST", path, unlinked)["count"], patience, "the links", 1)
                if errors := re.findall(r'.*"level": "error".*', daemon.stop().stderr):
                    raise SystemExit(f"the daemon logged an error: {errors[0]}")
        self.server.delete_prefix(name)
        jobs, attempts, files = (written[kind] - before[kind] for kind in written)
        work = f"{jobs:,} jobs, {attempts:,} attempts and {files:,} transfers in {minutes:.1f} intervals"
        work += f", {jobs / polls:.0f} jobs a poll"  # far more than 23 shows that the machine fell behind
        each = f"{cpu / options.schedds / options.rounds * 1000:.0f} ms for a schedd's round"
        figures = f"{cpu / jobs * 1e6 / 60:.0f} CPU-minutes for a million jobs, {each}, {peak_mb:.0f} MB"
        row(f"the daemon on {options.schedds} schedds: {work}", "", figures)
        if options.profile:
            print_shares({step: seconds - steps_before[step] for step, seconds in steps.items()})

    def catch_up(self, pool, count, env):
        """Time a first run. As for the peer, preparing the server is not timed."""
        (name, flags), schedd = self.flags(), psutil.Process(pool.schedds[0].pid)
        measure(partial(start_cli, "setup", *flags))
        read, server_cpu, schedd_cpu = scans.bytes_read(pool), server_work(self.server)[1], sum(schedd.cpu_times()[:4])
        usage = measure(partial(start_cli, "run", "--once", "--pool", pool.address, *flags, env=env | NO_SNAPSHOTS))
        server_cpu, schedd_cpu = server_work(self.server)[1] - server_cpu, sum(schedd.cpu_times()[:4]) - schedd_cpu
        expect(self.server.count(f"{name}-jobs-*"), count, "condor-archiver")
        self.server.delete_prefix(name)
        scanned = (scans.bytes_read(pool) - read) / pool.schedds[0].history_file.stat().st_size
        return CatchUp(usage, scanned, schedd_cpu, server_cpu)

    def peer(self, pool, count):
        name = f"peer-{secrets.token_hex(4)}"
        usage = measure(partial(prepare_adstash(self.server.url, name, self.scratch / name), pool=pool))
        expect(self.server.count(f"{name}-*"), count, "condor_adstash")
        self.server.delete_prefix(name)
        return usage

    def schedd(self, count=10_000):
        with pool_with(count) as pool:
            self.catch_up(pool, count, pool.tools_env)  # so that neither program pays for the JVM's compiling
            peers, by_tool, by_bindings = [], [], []
            for _ in range(self.options.runs):
                peers.append(self.peer(pool, count))
                by_tool.append(self.catch_up(pool, count, pool.tools_env))
                by_bindings.append(self.catch_up(pool, count, pool.client_env))
        for way, runs in (("with `condor_history`", by_tool), ("with the bindings alone", by_bindings)):
            usages = peers, [run.usage for run in runs]
            seconds = ([usage.wall for usage in each] for each in usages)
            peer_mb, our_mb = (max(usage.total_mb for usage in each) for each in usages)
            notes = f", {peer_mb:.0f} MB", f", {our_mb:.0f} MB, {max(run.scans for run in runs):.1f} scans"
            rates(f"{count:,} ads from a schedd into OpenSearch, {way}", count, *seconds, *notes)
        usage, _, schedd, server = by_bindings[-1]
        shares = f"{usage.cpu:.1f} s, the schedd {schedd:.1f} s and the server {server:.1f} s, in {usage.wall:.1f} s"
        row("CPU time of the last run with the bindings", f"{peers[-1].cpu:.1f} s", shares)

    def backlog(self):
        count = self.options.backlog
        with pool_with(count) as pool:
            for way, env in (("with `condor_history`", pool.tools_env), ("with the bindings alone", pool.client_env)):
                ours, scanned, schedd_cpu, _ = self.catch_up(pool, count, env)
                load = f"{scanned:.1f} scans, {schedd_cpu / ours.wall:.0%} of a core of the schedd's machine"
                figures = f"{count / ours.wall:,.0f} ads/s, {ours.total_mb:.0f} MB, {load}"
                row(f"{count:,} ads from a schedd, {way}", "", figures)


@contextlib.contextmanager
def pool_with(jobs):
    with scans.counting_pool(f"HISTORY_HELPER_MAX_HISTORY = {2 * jobs}") as pool:
        chown_to_unprivileged(varied.write_history(pool.schedds[0].history_file, jobs))
        yield pool


def main():
    parts = "daemon", "schedd", "backlog"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; by default the first two")
    parser.add_argument("--schedds", type=int, default=30, help="that the daemon reads")
    parser.add_argument("--minute", type=float, default=20, help="the seconds that stand for the daemon's interval")
    parser.add_argument("--rounds", type=int, default=5, help="the intervals that are measured")
    parser.add_argument("--snapshots", action=argparse.BooleanOptionalAction, default=True, help="of the empty queues")
    parser.add_argument("--profile", action="store_true", help="also show where the daemon's CPU time goes")
    parser.add_argument("--runs", type=int, default=2, help="of each program on 10,000 ads")
    parser.add_argument("--backlog", type=int, default=100_000, help="the jobs in that part's history")
    parser.add_argument("--url", help="an OpenSearch to use in place of a new one")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    compileall.compile_dir(CHECKOUT / "archiver", quiet=2)  # as an installed program would be
    print("| Work | `condor_adstash` | `condor-archiver` | Ratio |\n|---|---|---|---|")
    given = contextlib.nullcontext(Server(options.url, "opensearch")) if options.url else None
    with given or OpenSearch(heap="2g", quick_start=False) as server, tempfile.TemporaryDirectory() as scratch:
        for part in options.parts or parts[:2]:
            getattr(Bench(server, Path(scratch), options), part)()


if __name__ == "__main__":
    main()
