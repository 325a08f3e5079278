"""Where the CPU time of a backfill of varied ads to the sink goes, in all its processes. Prints a Markdown table."""

import argparse
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks import varied
from benchmarks.sampler import STEPS, seconds_in
from benchmarks.sink import Sink
from tests.lab import Background, OpenSearch
from tests.lab.support import CHECKOUT


def start_sampled(totals, *words, env=None):
    """Start `condor-archiver WORDS`, with its seconds by step in the file `totals`."""
    files = " ".join(map(str, [*(CHECKOUT / "archiver").rglob("*.py"), find_spec("htcondor2").origin]))
    if moved := [part for parts in STEPS.values() for part in parts if part not in files]:
        raise SystemExit(f"No file's path has {', '.join(moved)}. Correct STEPS.")
    return Background([sys.executable, "-m", "benchmarks.sampler", totals, *words], env=env)


def print_shares(seconds):
    total = sum(seconds.values())
    print("\n| Step | Share |\n|---|---|")
    for step, spent in seconds.items():
        if spent >= total / 200:
            print(f"| {step} | {spent / total:.0%} |")


def profile(url, directory, ads):
    """Return the seconds of each step."""
    history = varied.write_history(directory / "history", ads)
    with Sink(url) as sink:
        backfill = ["backfill", history, "--url", sink.url, "--state-dir", directory / "state"]
        with start_sampled(directory / "totals", *backfill) as program:
            result = program.wait(3600)
        if sink.count() != ads:
            raise SystemExit(f"delivered {sink.count()} of {ads} jobs:\n{result.stderr[-2000:]}")
    return seconds_in(directory / "totals")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ads", type=int, default=30_000)
    ads = parser.parse_args().ads
    with OpenSearch() as server, tempfile.TemporaryDirectory() as directory:
        seconds = profile(server.url, Path(directory), ads)
    print(f"{sum(seconds.values()) / ads * 1000:.2f} ms an ad")
    print_shares(seconds)


if __name__ == "__main__":
    main()
