"""What polling costs in a per-job directory that holds a day's files, beside one that starts empty.

Two daemons run at once, and get the same new files. A sink takes the documents.
"""

import argparse
import contextlib
import random
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from archiver.state import State
from benchmarks import workload
from benchmarks.measure import family, measure, memory
from benchmarks.sink import Sink
from tests.ads import ad
from tests.lab import Elasticsearch, start_cli, wait_until
from tests.lab.per_job import write_as_schedd

FILES_AT_ONCE = 12
FIRST_NEW = 10**8


class Site:
    def __init__(self, stack, url, folder, files, after):
        self.directory, self.state = folder / "per-job", State(folder / "state")
        self.directory.mkdir(parents=True)
        for number in range(files):
            (self.directory / f"history.{number}.0").write_text(ad(number))
        self.stack, self.sink, self.written = stack, stack.enter_context(Sink(url)), 0
        self.env = {"CONDOR_ARCHIVER_PER_JOB_AFTER": after, "CONDOR_ARCHIVER_SNAPSHOTS_ENABLED": "false"}
        self.command = ["run", "--per-job-dir", self.directory, "--url", self.sink.url]
        self.command += ["--index-prefix", f"bench-per-job-{folder.name}", "--state-dir", self.state.directory]

    def once(self):
        return measure(lambda: start_cli(*self.command, "--once", env=self.env))

    def start(self):
        self.sink.reset()
        self.started = time.time()
        self.daemon = self.stack.enter_context(start_cli(*self.command, env=self.env))

    def has_checked_all(self):
        sources = [source for source in self.state.sources() if source.name.startswith("per-job:")]
        return sources[0].last_success > self.started

    def cpu(self):
        times = []
        for process in family(self.daemon.pid):
            with contextlib.suppress(psutil.Error):
                times += process.cpu_times()[:4]  # its own, and those of the workers that have ended
        return sum(times)

    def add_files(self):
        """Return the seconds until the sink has them."""
        time.sleep(random.uniform(0, 0.5))  # to any moment between two polls
        for job in workload.jobs(FILES_AT_ONCE, self.written):
            write_as_schedd(self.directory, FIRST_NEW + self.written, job.text)
            self.written += 1
        began = time.monotonic()
        while self.sink.count() < self.written:
            time.sleep(0.02)
        return time.monotonic() - began


def compare(empty, full, seconds):
    sites = (empty, full)

    def row(what, values):
        print(f"{what:52} {values[0]:9.2f} {values[1]:9.2f} {values[1] / values[0]:7.2f}", flush=True)

    print(f"{'':52} {'empty':>9} {'full':>9} {'ratio':>7}")
    for site in sites:
        site.once()
    idle = [site.once() for site in sites]
    row("run --once with no new file, CPU s", [usage.cpu for usage in idle])
    row("run --once with no new file, MB", [usage.total_mb for usage in idle])
    row("state file, MB", [site.state.database.path.stat().st_size / 2**20 for site in sites])
    empty.start()
    wait_until(empty.has_checked_all, 600)
    full.start()
    full.add_files()  # this one waits for the daemon to start
    during_check = []
    while not full.has_checked_all():
        during_check.append(full.add_files())
    empty.add_files()

    before, delays, sizes = [site.cpu() for site in sites], ([], []), ([], [])
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for site, its_delays, its_sizes in zip(sites, delays, sizes, strict=True):
            its_delays.append(site.add_files())
            its_sizes.append(memory(family(site.daemon.pid))[0])
    row("daemon, CPU s", [site.cpu() - cpu for site, cpu in zip(sites, before, strict=True)])
    row("daemon, median MB", [statistics.median(each) for each in sizes])
    row("delay of a new file, median s", [statistics.median(each) for each in delays])
    row("delay of a new file, longest s", [max(each) for each in delays])
    if during_check:
        print(f"median delay while the full directory is checked: {statistics.median(during_check):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000, help="each takes a block of the temporary disk")
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--after", choices=["delete-later", "leave"], default="delete-later")
    parser.add_argument("--url", help="a server for the templates; by default one is started")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        url = arguments.url or stack.enter_context(Elasticsearch()).url
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        empty = Site(stack, url, scratch / "empty", 0, arguments.after)
        full = Site(stack, url, scratch / "full", arguments.files, arguments.after)
        compare(empty, full, arguments.seconds)


if __name__ == "__main__":
    main()
