"""condor-archiver against condor_adstash on the same input, in turn. Prints a Markdown table of ratios.

Each run is checked to have delivered every job. All of our default features stay on.
"""

import argparse
import compileall
import contextlib
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

import psutil

from archiver.sources.history.cursor import WINDOW, Cursor
from archiver.sources.history.reader import HistoryReader
from archiver.sources.pool import find_daemons
from archiver.state import State
from archiver.workers import call_isolated
from benchmarks import workload
from benchmarks.measure import family, measure, memory
from benchmarks.sink import Sink
from tests.lab import Elasticsearch, OpenSearch, Pool, start_adstash, start_cli, wait_until
from tests.lab.peer import fetch_adstash
from tests.lab.support import CHECKOUT


def row(work, peer, ours, ratio=""):
    print(f"| {work} | {peer} | {ours} | {ratio} |", flush=True)


def rates(work, count, peer_seconds, our_seconds, peer_note="", our_note=""):
    peer, ours = f"{count / peer_seconds:,.0f} ads/s{peer_note}", f"{count / our_seconds:,.0f} ads/s{our_note}"
    row(work, peer, ours, f"{peer_seconds / our_seconds:.1f} times")


def expect(delivered, count, who):
    if delivered != count:
        raise SystemExit(f"{who} delivered {delivered} of {count} jobs")


class Bench:
    def __init__(self, stack, ads):
        self.stack, self.ads = stack, ads
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    @cached_property
    def server(self):
        """Warmed up, so that neither program pays for the JVM's compiling."""
        return self.warm(self.stack.enter_context(OpenSearch(heap="2g", quick_start=False)))

    def warm(self, server):
        for _ in range(2):
            name, _ = self.ours(server.url, "backfill", self.history(20_000))
            server.delete_prefix(name)
        return server

    def history(self, count):
        path = self.scratch / f"history-{count}"
        return path if path.exists() else workload.write_history(path, count)

    def flags(self, url):
        name = f"bench-{secrets.token_hex(4)}"
        return name, ["--url", url, "--index-prefix", name, "--state-dir", self.scratch / name]

    def ours(self, url, *args, env=None):
        name, flags = self.flags(url)
        return name, measure(partial(start_cli, *args, *flags, env=env))

    def peer(self, url, **source):
        name = f"peer-{secrets.token_hex(4)}"
        return name, measure(partial(start_adstash, url, f"{name}-000001", self.scratch / name, **source))

    def ours_to_sink(self, count):
        with Sink(self.server.url) as sink:
            _, usage = self.ours(sink.url, "backfill", self.history(count))
            expect(sink.count(), count, "condor-archiver")
        return usage

    def sink(self):
        with Sink(self.server.url) as sink:
            _, peer = self.peer(sink.url, history_file=self.history(self.ads))
            expect(sink.count(), self.ads, "condor_adstash")
        ours = self.ours_to_sink(self.ads)
        rates("history file to the sink, CPU time of all processes", self.ads, peer.cpu, ours.cpu)
        rates("the same, wall time", self.ads, peer.wall, ours.wall)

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
        name, peer = self.peer(self.server.url, history_file=self.history(self.ads))
        peer_size = self.merged_size(f"{name}-*", self.ads, "condor_adstash")
        name, ours = self.ours(self.server.url, "backfill", self.history(self.ads))
        our_size = self.merged_size(f"{name}-jobs-*", self.ads, "condor-archiver")
        rates("history file into OpenSearch", self.ads, peer.wall, ours.wall)
        row("bytes a job on disk after a merge", f"{peer_size:,.0f}", f"{our_size:,.0f}", f"{our_size / peer_size:.2f}")

    def elasticsearch(self):
        with Elasticsearch(heap="2g", quick_start=False) as server:
            name, ours = self.ours(self.warm(server).url, "backfill", self.history(self.ads))
            expect(server.count(f"{name}-jobs-*"), self.ads, "condor-archiver")
        row("history file into Elasticsearch", "does not run", f"{self.ads / ours.wall:,.0f} ads/s")

    def schedd(self, count=10_000):
        with Pool(1, startd=False) as pool:
            workload.write_history(pool.schedds[0].history_file, count)
            name, peer = self.peer(self.server.url, pool=pool)
            self.merged_size(f"{name}-*", count, "condor_adstash")
            for way, env in (("with `condor_history`", pool.tools_env), ("with the bindings alone", pool.client_env)):
                name, ours = self.ours(self.server.url, "run", "--once", "--pool", pool.address, env=env)
                self.merged_size(f"{name}-jobs-*", count, "condor-archiver")
                notes = (f", {usage.largest_mb:.0f} MB" for usage in (peer, ours))
                rates(f"10,000 ads from a schedd into OpenSearch, {way}", count, peer.wall, ours.wall, *notes)
            anchor, _ = Cursor.load(State(self.scratch / name).cursor(f"schedd:{pool.schedds[0].name}")).anchor()

            def scan():
                # With no constraint, every record that is scanned comes back, except the one that ends the scan.
                return len(HistoryReader(find_daemons(pool.address)[0], "jobs", use_tool=False).listing(anchor)) + 1

            row(
                "records scanned by a pass with nothing new", "", f"{call_isolated(scan, 60)}, for a window of {WINDOW}"
            )

    def scaling(self):
        small, large = self.ours_to_sink(20_000), self.ours_to_sink(200_000)
        figures = (
            f"{large.wall:.1f} s and {large.total_mb:.0f} MB, against {small.wall:.1f} s and {small.total_mb:.0f} MB"
        )
        ratios = f"{large.wall / small.wall:.1f} times the time, {large.total_mb / small.total_mb:.2f} the memory"
        row("backfill of 200,000 ads against 20,000", "", figures, ratios)

    def idle(self, seconds=180):
        """Long enough for three passes over each schedd and one snapshot."""
        name, flags = self.flags(self.server.url)
        with Pool(30, startd=False) as pool:
            for schedd in pool.schedds:
                workload.write_history(schedd.history_file, 100, schedd=schedd.name)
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


PARTS = ("sink", "store", "schedd", "scaling", "idle", "latency", "help", "elasticsearch")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--ads", type=int, default=100_000, help="in the history file")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    # As an installed program would be.
    for code in (CHECKOUT / "archiver", *fetch_adstash().glob("libexec/condor/adstash")):
        compileall.compile_dir(code, quiet=2)
    print("| Work | `condor_adstash` | `condor-archiver` | Ratio |\n|---|---|---|---|")
    with contextlib.ExitStack() as stack:
        bench = Bench(stack, arguments.ads)
        for part in arguments.parts or PARTS:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
