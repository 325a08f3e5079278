"""condor-archiver against condor_adstash on the same input, in turn. Prints a Markdown table of ratios.

The input is the varied workload. Each run's jobs are counted. All of our default features stay on.
"""

import argparse
import compileall
import contextlib
import re
import secrets
import statistics
import tempfile
import time
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks import varied
from benchmarks.measure import measure, server_work
from benchmarks.sink import Sink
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
    if who == "condor_adstash" and 0.99 * count < delivered < count:  # the server refuses a few of its documents
        row("jobs that were stored", f"{delivered:,} of {count:,}", "all")
    elif delivered != count:
        raise SystemExit(f"{who} delivered {delivered} of {count} jobs")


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

    def ours(self, url, *args, with_memory=False):
        """As for the peer, preparing the server is not timed."""
        name, flags = self.flags(url)
        measure(partial(start_cli, "setup", *flags))
        return name, measure(partial(start_cli, *args, *flags), with_memory=with_memory)

    def peer(self, url, **source):
        name = f"peer-{secrets.token_hex(4)}"
        return name, measure(partial(prepare_adstash(url, name, self.scratch / name), **source), with_memory=False)

    def ours_to_sink(self, path, count, **options):
        with Sink(self.server.url) as sink:
            _, usage = self.ours(sink.url, "backfill", path, **options)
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

    def merged_size(self, name, count):
        """Bytes a job in all of a run's indices. They are deleted, so that their merges cost the next run nothing."""
        self.server.request("POST", f"/{name}-*/_forcemerge?max_num_segments=1")
        self.server.request("POST", f"/{name}-*/_flush")
        self.server.refresh(f"{name}-*")
        segments = self.server.request("GET", f"/_cat/segments/{name}-*?format=json&bytes=b")
        self.server.delete_prefix(name)
        return sum(int(segment["size"]) for segment in segments if segment["searchable"] == "true") / count

    def store(self):
        seconds, sizes = ([], []), ([], [])
        for path in (self.history(self.ads, seed) for seed in self.seeds):
            name, peer = self.peer(self.server.url, history_file=path)
            expect(self.server.count(f"{name}-*"), self.ads, "condor_adstash")
            sizes[0].append(self.merged_size(name, self.ads))
            name, ours = self.ours(self.server.url, "backfill", path)
            expect(self.server.count(f"{name}-jobs-*"), self.ads, "condor-archiver")
            sizes[1].append(self.merged_size(name, self.ads))
            seconds[0].append(peer.wall)
            seconds[1].append(ours.wall)
        rates("history file into OpenSearch", self.ads, *seconds)
        peer_size, our_size = map(statistics.mean, sizes)
        row("bytes a job on disk after a merge", f"{peer_size:,.0f}", f"{our_size:,.0f}", f"{peer_size / our_size:.2f}")

    def server_cost(self, new_names=3000):
        """What a job costs the server, in a new index, by how much the ads differ."""
        records = split_records(self.history(new_names).read_text())
        (odd := self.scratch / "odd").write_text("".join(f"New{n} = 1\n{text}" for n, text in enumerate(records)))
        inputs = {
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

    def scaling(self):
        small, large = (self.ours_to_sink(self.history(count), count, with_memory=True) for count in (10_000, 100_000))
        figures = (
            f"{large.wall:.1f} s and {large.total_mb:.0f} MB, against {small.wall:.1f} s and {small.total_mb:.0f} MB"
        )
        ratios = f"{large.wall / small.wall:.1f} times the time, {large.total_mb / small.total_mb:.2f} the memory"
        row("backfill to the sink of 100,000 ads against 10,000", "", figures, ratios)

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


PARTS = ("sink", "sample", "store", "server_cost", "scaling", "latency", "elasticsearch")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--ads", type=int, default=30_000, help="in each history file")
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
