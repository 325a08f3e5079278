"""Where the CPU time of a backfill of varied ads to the sink goes, in all its processes. Prints a Markdown table."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks import varied
from benchmarks.sampler import STEPS
from benchmarks.sink import Sink
from tests.lab import Background, OpenSearch
from tests.lab.support import CHECKOUT


def profile(url, directory, ads):
    """Return the seconds of each step."""
    history = varied.write_history(directory / "history", ads)
    with Sink(url) as sink:
        backfill = ["backfill", history, "--url", sink.url, "--state-dir", directory / "state"]
        with Background([sys.executable, "-m", "benchmarks.sampler", *backfill]) as program:
            result = program.wait(3600)
        if sink.count() != ads:
            raise SystemExit(f"delivered {sink.count()} of {ads} jobs:\n{result.stderr[-2000:]}")
    return json.loads(result.stderr.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ads", type=int, default=30_000)
    ads = parser.parse_args().ads
    files = " ".join(map(str, (CHECKOUT / "archiver").rglob("*.py")))
    if moved := [part for parts in STEPS.values() for part in parts if part not in files]:
        raise SystemExit(f"No file's path has {', '.join(moved)}. Correct STEPS.")
    with OpenSearch() as server, tempfile.TemporaryDirectory() as directory:
        seconds = profile(server.url, Path(directory), ads)
    total = sum(seconds.values())
    print(f"{total / ads * 1000:.2f} ms an ad\n\n| Step | Share |\n|---|---|")
    for step, spent in seconds.items():
        print(f"| {step} | {spent / total:.0%} |")


if __name__ == "__main__":
    main()
