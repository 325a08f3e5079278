"""condor-archiver against condor_adstash on the same input, in turn. Prints a Markdown table of ratios.

The input is the varied workload. Each run is checked to have delivered every job. All of our default features stay on.
"""

import argparse
import compileall
import contextlib
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from archiver.condor.collector import find_daemons
from archiver.config.settings import HistorySettings
from archiver.core.workers import call_isolated
from archiver.ingest.sources.history.reader import HistoryReader
from archiver.records.jobs.model import ADDED_FIELDS
from archiver.state import State, keys
from archiver.state.history_cursor import WINDOW, anchor_of
from benchmarks import scans, varied, workload
from benchmarks.measure import Usage, family, measure, memory, server_work
from benchmarks.sink import Sink
from tests.integration.archive import NO_SNAPSHOTS
from tests.lab import Elasticsearch, OpenSearch, Pool, start_cli, wait_until
from tests.lab.condor import find_condor
from tests.lab.peer import pool_path, prepare_adstash
from tests.lab.support import CHECKOUT


def row(work, peer, ours, ratio=""):
    print(f"| {work} | {peer} | {ours} | {ratio} |", flush=True)


def rates(work, count, peer_seconds, our_seconds, peer_note="", our_note=""):
    """Print the rates over all the runs, and the range of their ratios. The seconds are lists, one entry a seed."""
    ratios = [peer / ours for peer, ours in zip(peer_seconds, our_seconds, strict=True)]
    peer, ours = statistics.mean(peer_seconds), statistics.mean(our_seconds)
    spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" if len(ratios) > 1 else ""
    figures = f"{count / peer:,.0f} ads/s{peer_note}", f"{count / ours:,.0f} ads/s{our_note}"
    row(work, *figures, f"{peer / ours:.1f} times{spread}")


def split_records(history):
    return re.findall(r"(?ms).*?^\*\*\*[^\n]*\n", history)


def expect(delivered, count, who):
    if delivered != count:
        raise SystemExit(f"{who} delivered {delivered} of {count} jobs")


class CatchUp(NamedTuple):
    name: str
    usage: Usage
    scans: float  # the records that the schedd scanned for each one archived
    schedd_cpu: float
    server_cpu: float


def fetch_only(address, count):
    """Fetch a first run's ads through the bindings, and return the seconds that it took."""
    reader = HistoryReader(find_daemons(address)[0], "jobs", HistorySettings(use_tool=False))
    began = time.monotonic()
    expect(sum(1 for half in reader.fetch_halves() for _ in half), count, "the schedd")
    return time.monotonic() - began


def print_shares(runs, fetch_seconds):
    """Print where the time of first runs through the bindings went."""
    figures = ((run.usage.wall, run.schedd_cpu, run.server_cpu, run.usage.cpu) for run in runs)
    wall, schedd, server, ours = map(statistics.mean, zip(*figures, strict=True))
    shares = f"the schedd {schedd:.1f} s, the server {server:.1f} s, the archiver and the bindings {ours:.1f} s"
    row("CPU time of that run with the bindings", "", shares)
    row("only fetching those ads with the bindings", "", f"{fetch_seconds:.1f} s, of the run's {wall:.1f} s")


class Bench:
    def __init__(self, stack, ads, seeds, sample_files):
        self.sample_files = sample_files
        self.stack, self.ads, self.seeds = stack, ads, range(1, seeds + 1)
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    @cached_property
    def server(self):
        """Warmed up, so that neither program pays for the JVM's compiling."""
        return self.warm(self.stack.enter_context(OpenSearch(heap="2g", quick_start=False)))

    def warm(self, server):
        for _ in range(2):
            name, _ = self.ours(server.url, "backfill", self.history(10_000))
            server.delete_prefix(name)
        return server

    def history(self, count, seed=1, **options):
        path = self.scratch / "-".join(map(str, ["history", count, seed, *options]))
        return path if path.exists() else varied.write_history(path, count, seed=seed, **options)

    def flags(self, url):
        name = f"bench-{secrets.token_hex(4)}"
        return name, ["--url", url, "--index-prefix", name, "--state-dir", self.scratch / name]

    def ours(self, url, *args, env=None):
        name, flags = self.flags(url)
        return name, measure(partial(start_cli, *args, *flags, env=env))

    def peer(self, url, **source):
        name = f"peer-{secrets.token_hex(4)}"
        return name, measure(partial(prepare_adstash(url, name, self.scratch / name), **source))

    def ours_to_sink(self, path, count):
        with Sink(self.server.url) as sink:
            _, usage = self.ours(sink.url, "backfill", path)
            expect(sink.count(), count, "condor-archiver")
        return usage

    def both_to_sink(self, path, count):
        with Sink(self.server.url) as sink:
            _, peer = self.peer(sink.url, history_file=path)
            expect(sink.count(), count, "condor_adstash")
        return peer, self.ours_to_sink(path, count)

    def sink(self):
        runs, json_runs = [], []
        for seed in self.seeds:
            runs.append(self.both_to_sink(self.history(self.ads, seed), self.ads))
            json_runs.append(self.ours_to_sink(self.history(self.ads, seed, json=True), self.ads))
        cpu, wall = ([[getattr(run[who], kind) for run in runs] for who in (0, 1)] for kind in ("cpu", "wall"))
        rates("history file to the sink, CPU time of all processes", self.ads, *cpu)
        rates("the same, wall time", self.ads, *wall)
        as_json = statistics.mean(usage.cpu for usage in json_runs)
        ratio = f"{statistics.mean(cpu[1]) / as_json:.2f} of the long form's rate"
        row("the same jobs as JSON, CPU time", "does not read it", f"{self.ads / as_json:,.0f} ads/s", ratio)

    def sample(self):
        """Repeats the ads of `--sample`, each time as another job."""
        if not self.sample_files:
            return
        texts = [text for path in self.sample_files for text in re.split(r"(?m)^(?:\*\*\*.*)?\n", path.read_text())]
        ads = [
            re.sub(r"(?m)^(GlobalJobId|ClusterId|ProcId) =.*\n", "", text.strip() + "\n")
            for text in texts
            if text.strip() and 'TaskType = "ROOT"' not in text  # condor_adstash crashes on these
        ]
        with (path := self.scratch / "sample").open("w") as file:
            for number, ad in enumerate(islice(cycle(ads), self.ads), 1):
                file.write(f'{ad}GlobalJobId = "ap#{number}.0#1"\nClusterId = {number}\nProcId = 0\n*** ProcId = 0\n')
        runs = [self.both_to_sink(path, self.ads) for _ in self.seeds]
        cpu = ([run[who].cpu for run in runs] for who in (0, 1))
        rates(f"{len(ads)} given ads, repeated, to the sink, CPU time", self.ads, *cpu)

    def merged_size(self, pattern, count, who):
        """Bytes a job. The index is deleted afterwards, so that its merges cost the next run nothing."""
        expect(self.server.count(pattern), count, who)
        self.server.request("POST", f"/{pattern}/_forcemerge?max_num_segments=1")
        self.server.request("POST", f"/{pattern}/_flush")
        self.server.refresh(pattern)
        segments = self.server.request("GET", f"/_cat/segments/{pattern}?format=json&bytes=b")
        for index in self.server.indices(pattern):
            self.server.request("DELETE", f"/{index}")
        return sum(int(segment["size"]) for segment in segments if segment["searchable"] == "true") / count

    def store(self):
        seconds, sizes = ([], []), ([], [])
        for path in (self.history(self.ads, seed) for seed in self.seeds):
            name, peer = self.peer(self.server.url, history_file=path)
            sizes[0].append(self.merged_size(f"{name}-*", self.ads, "condor_adstash"))
            name, ours = self.ours(self.server.url, "backfill", path)
            sizes[1].append(self.merged_size(f"{name}-jobs-*", self.ads, "condor-archiver"))
            seconds[0].append(peer.wall)
            seconds[1].append(ours.wall)
        rates("history file into OpenSearch", self.ads, *seconds)
        peer_size, our_size = map(statistics.mean, sizes)
        row("bytes a job on disk after a merge", f"{peer_size:,.0f}", f"{our_size:,.0f}", f"{our_size / peer_size:.2f}")

    def disk(self):
        """Stores the same documents twice, in one order: whole, and without the fields that schema 1 lacked."""
        name, _ = self.ours(self.server.url, "backfill", self.history(self.ads))
        hits, sizes = self.server.hits(f"{name}-jobs-*"), []
        for left_out in ((), ADDED_FIELDS):
            for start in range(0, len(hits), 1000):
                lines = []
                for hit in hits[start : start + 1000]:
                    lines.append({"index": {"_index": f"{name}-jobs-copy", "_id": hit["_id"]}})
                    lines.append({field: value for field, value in hit["_source"].items() if field not in left_out})
                self.server.request("POST", "/_bulk?filter_path=errors", lines)
            sizes.append(self.merged_size(f"{name}-jobs-copy", self.ads, "the copy"))
        self.server.delete_prefix(name)
        share = 1 - sizes[1] / sizes[0]
        row("bytes a job for the fields that 0.2.0 added", "", f"{sizes[0] - sizes[1]:,.0f}", f"{share:.0%} of ours")

    def server_cost(self, new_names=3000):
        """What a job costs the server, in a new index, by how much the ads differ."""
        uniform = workload.write_history(self.scratch / "uniform", self.ads)
        records = split_records(self.history(new_names).read_text())
        (odd := self.scratch / "odd").write_text("".join(f"New{n} = 1\n{text}" for n, text in enumerate(records)))
        inputs = {
            "uniform ads": (uniform, self.ads),
            "varied ads": (self.history(self.ads), self.ads),
            f"{new_names:,} varied ads with a new attribute each": (odd, new_names),
        }
        for work, (path, count) in inputs.items():
            _, before = server_work(self.server)
            name, ours = self.ours(self.server.url, "backfill", path)
            expect(self.server.count(f"{name}-jobs-*"), count, "condor-archiver")
            seconds = server_work(self.server)[1] - before
            indices = self.server.request("GET", f"/_cluster/state/metadata/{name}-jobs-*")["metadata"]["indices"]
            updates = sum(index["mapping_version"] - 1 for index in indices.values())
            figures = f"{seconds / count * 1000:.2f} ms a job, mapping updates: {updates}, {ours.wall:.0f} s in all"
            row(f"the server's CPU time for {work}", "", figures)
            self.server.delete_prefix(name)

    def elasticsearch(self):
        with Elasticsearch(heap="2g", quick_start=False) as server:
            name, ours = self.ours(self.warm(server).url, "backfill", self.history(self.ads))
            expect(server.count(f"{name}-jobs-*"), self.ads, "condor-archiver")
        row("history file into Elasticsearch", "does not run", f"{self.ads / ours.wall:,.0f} ads/s")

    def catch_up(self, pool, count, env):
        """Time a first run."""
        schedd = psutil.Process(pool.schedds[0].pid)
        read, server_cpu, schedd_cpu = scans.bytes_read(pool), server_work(self.server)[1], sum(schedd.cpu_times()[:4])
        name, usage = self.ours(self.server.url, "run", "--once", "--pool", pool.address, env=env | NO_SNAPSHOTS)
        server_cpu, schedd_cpu = server_work(self.server)[1] - server_cpu, sum(schedd.cpu_times()[:4]) - schedd_cpu
        self.merged_size(f"{name}-jobs-*", count, "condor-archiver")
        scanned = (scans.bytes_read(pool) - read) / pool.schedds[0].history_file.stat().st_size
        return CatchUp(name, usage, scanned, schedd_cpu, server_cpu)

    def schedd(self, count=10_000):
        with scans.counting_pool() as pool:
            pool.schedds[0].append_history(self.history(count).read_text())
            peers, by_tool, by_bindings = [], [], []
            for _ in self.seeds:
                name, peer = self.peer(self.server.url, pool=pool)
                self.merged_size(f"{name}-*", count, "condor_adstash")
                peers.append(peer)
                by_tool.append(self.catch_up(pool, count, pool.tools_env))
                by_bindings.append(self.catch_up(pool, count, pool.client_env))
            for way, runs in (("with `condor_history`", by_tool), ("with the bindings alone", by_bindings)):
                usages = peers, [run.usage for run in runs]
                seconds = ([usage.wall for usage in each] for each in usages)
                peer_mb, our_mb = (max(usage.total_mb for usage in each) for each in usages)
                notes = f", {peer_mb:.0f} MB", f", {our_mb:.0f} MB, {max(run.scans for run in runs):.1f} scans"
                rates(f"10,000 ads from a schedd into OpenSearch, {way}", count, *seconds, *notes)
            print_shares(by_bindings, call_isolated(partial(fetch_only, pool.address, count), 120))
            name = by_bindings[-1].name
            cursor = State(self.scratch / name).get(keys.history_cursor(source=f"schedd:{pool.schedds[0].name}"))
            anchor, _ = anchor_of(cursor.window, "jobs")

            def scan():
                reader = HistoryReader(find_daemons(pool.address)[0], "jobs", HistorySettings(use_tool=False))
                # With no constraint, every record that is scanned comes back, except the one that ends the scan.
                return len(reader.listing(anchor)) + 1

            row(
                "records scanned by a pass with nothing new", "", f"{call_isolated(scan, 60)}, for a window of {WINDOW}"
            )

    def backlog(self, count=100_000):
        with scans.counting_pool(f"HISTORY_HELPER_MAX_HISTORY = {2 * count}") as pool:
            pool.schedds[0].append_history(self.history(count).read_text())
            for way, env in (("with `condor_history`", pool.tools_env), ("with the bindings alone", pool.client_env)):
                _, ours, scanned, *_ = self.catch_up(pool, count, env)
                figures = f"{count / ours.wall:,.0f} ads/s, {ours.total_mb:.0f} MB, {scanned:.1f} scans"
                row(f"100,000 ads from a schedd, {way}", "", figures)

    def scaling(self):
        small, large = (self.ours_to_sink(self.history(count), count) for count in (10_000, 100_000))
        figures = (
            f"{large.wall:.1f} s and {large.total_mb:.0f} MB, against {small.wall:.1f} s and {small.total_mb:.0f} MB"
        )
        ratios = f"{large.wall / small.wall:.1f} times the time, {large.total_mb / small.total_mb:.2f} the memory"
        row("backfill to the sink of 100,000 ads against 10,000", "", figures, ratios)

    def daemon(self, passes=30, jobs=23):
        """A million jobs a day from 30 schedds are 23 in each pass of a minute."""
        name, flags = self.flags(self.server.url)
        records = split_records(varied.history_text(jobs * (passes + 5)))
        with Pool(1, startd=False) as pool:
            command = ["run", "--pool", pool.address, "--interval", 1, *flags]
            with start_cli(*command, env=NO_SNAPSHOTS) as daemon:
                process, spent = psutil.Process(daemon.pid), []
                for end in range(jobs, len(records) + 1, jobs):
                    pool.schedds[0].append_history("".join(records[end - jobs : end]))
                    wait_until(lambda end=end: self.server.count(f"{name}-jobs-*") == end, 120)
                    time.sleep(0.3)  # a worker's time counts once it has ended
                    spent.append(sum(process.cpu_times()[:4]))
        seconds = statistics.median(later - earlier for earlier, later in pairwise(spent[-passes - 1 :]))
        figures = f"{seconds:.3f} s, or {seconds / jobs * 1e6 / 60:.0f} minutes for a million jobs"
        row(f"CPU time of the daemon for a pass of {jobs} jobs", "", figures)

    def idle(self, seconds=180):
        """Long enough for three passes over each schedd and one snapshot."""
        name, flags = self.flags(self.server.url)
        with Pool(30, startd=False) as pool:
            for schedd in pool.schedds:
                varied.write_history(schedd.history_file, 100, schedd=schedd.name)
            with start_cli("run", "--pool", pool.address, *flags) as daemon:
                wait_until(lambda: self.server.count(f"{name}-jobs-*") == 3000, 300)
                time.sleep(10)
                process, peak, end = psutil.Process(daemon.pid), 0, time.monotonic() + seconds
                before = sum(process.cpu_times()[:4])
                while time.monotonic() < end:
                    peak = max(peak, memory(family(daemon.pid))[0])
                    time.sleep(0.1)
                share = (sum(process.cpu_times()[:4]) - before) / seconds
        row("daemon with 30 idle schedds", "", f"{peak:.0f} MB at the peak, {share:.1%} of a core")

    def latency(self, jobs=10):
        name, flags = self.flags(self.server.url)
        delays = []
        with Pool(1) as pool, start_cli("run", "--per-job-dir", pool.schedds[0].per_job_dir, *flags):
            for number in range(1, jobs + 1):
                marker = pool.work_dir / f"ended-{number}"
                pool.submit("ap1", f"executable = /usr/bin/touch\narguments = {marker}")
                # A plain search, with no refresh of ours.
                wait_until(
                    lambda n=number: (
                        self.server.request("GET", f"/{name}-jobs-*/_count", allow=(503,)).get("count") == n
                    )
                )
                delays.append(time.time() - marker.stat().st_mtime)
        figures = f"{statistics.median(delays):.1f} s, and {max(delays):.1f} s at worst"
        row("a job's end to being searchable, by per-job directory", "not offered", figures)

    def help(self):
        times = []
        for _ in range(11):
            began = time.monotonic()
            subprocess.run([sys.executable, "-m", "archiver", "--help"], check=True, stdout=subprocess.DEVNULL)
            times.append(time.monotonic() - began)
        row("`--help`", "", f"{statistics.median(times):.2f} s")


PARTS = (
    "sink",
    "sample",
    "store",
    "disk",
    "server_cost",
    "schedd",
    "backlog",
    "scaling",
    "daemon",
    "idle",
    "latency",
    "help",
    "elasticsearch",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--ads", type=int, default=20_000, help="in each history file")
    parser.add_argument("--seeds", type=int, default=3, help="how many different files")
    parser.add_argument("--sample", type=Path, nargs="+", default=[], help="history files of real ads, for that part")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    # As an installed program would be.
    for code in (CHECKOUT / "archiver", pool_path(find_condor().libexec / "adstash")):
        compileall.compile_dir(code, quiet=2)
    print("| Work | `condor_adstash` | `condor-archiver` | Ratio |\n|---|---|---|---|")
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, arguments.ads, arguments.seeds, arguments.sample)
        for part in arguments.parts or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
