"""Runs the command line, and adds up all its processes' CPU time by step: `python -m benchmarks.sampler FILE ...`.

The sums are in FILE, where they can be read while the command runs, and where killing a worker loses none.
"""

import mmap
import os
import signal
import sys
import time
from array import array
from functools import cache
from pathlib import Path

# A sample counts for the innermost function whose file has one of these parts in its path.
STEPS = {
    "starting": ("cli/__init__",),
    "cutting the file into ads": ("formats/framing", "formats/decoding", "formats/banners", "sources/files"),
    "scheduling the workers, and passing ads to them": ("workers.py", "archiver/daemon/"),
    "querying through the bindings": ("htcondor2/", "condor/bindings"),
    "following the histories": ("sources/history/",),
    "parsing": ("formats/long_format", "classad/reading", "classad/transfer_records"),
    "removing secrets": ("classad/secrets", "redaction/"),
    "evaluating expressions": ("classad/expressions",),
    "validating": ("records/validation",),
    "deriving fields": ("jobs/normalise", "transfers/documents"),
    "filing custom and unsearchable attributes": ("records/custom",),
    "sampling the pool": ("ingest/sampling/",),
    "the rest of converting and admitting": ("ingest/",),
    "encoding JSON": ("write/bulk_item",),
    "requests to the server": ("archiver/store/",),
    "the state directory": ("archiver/state/",),
    "the ledger, and linking transfers to jobs": ("upkeep/ledger", "upkeep/transfer_links"),
}
INTERVAL = 0.002


@cache
def _step_of_file(path):
    return next((number for number, parts in enumerate(STEPS.values()) if any(part in path for part in parts)), None)


def step_of(frame):
    while frame and frame.f_code.co_name != "<module>":
        if (step := _step_of_file(frame.f_code.co_filename)) is not None:
            return step
        frame = frame.f_back
    return 0


def seconds_in(path):
    """Return the seconds so far of each step."""
    return dict(zip(STEPS, array("d", path.read_bytes()), strict=True))


def main():
    path, last = Path(sys.argv.pop(1)), 0.0
    path.write_bytes(array("d", [0] * len(STEPS)))
    with path.open("r+b") as file:
        seconds = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

    def sample(_number, frame):
        nonlocal last
        spent = time.process_time() - last  # a long call into C delays the signal
        seconds[step_of(frame)] += spent
        last = time.process_time()

    def start():
        nonlocal last
        last = 0
        signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)

    signal.signal(signal.SIGPROF, sample)
    os.register_at_fork(after_in_child=start)
    start()
    from archiver import cli

    try:
        cli.main()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
