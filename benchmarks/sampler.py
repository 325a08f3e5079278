"""Runs the command line, and adds up the CPU time of all its processes by step: `python -m benchmarks.sampler ...`."""

import contextlib
import json
import os
import signal
import sys
import time
from multiprocessing import RawArray

# A sample counts for the innermost function whose file has one of these parts in its path.
STEPS = {
    "starting": ("cli/__init__",),
    "cutting the file into ads": ("formats/framing", "formats/decoding", "formats/banners", "sources/files"),
    "passing the ads to the workers": ("core/workers",),
    "parsing": ("formats/long_format", "classad/reading"),
    "removing secrets": ("classad/secrets", "redaction/"),
    "evaluating expressions": ("classad/expressions",),
    "validating": ("records/validation",),
    "deriving fields": ("jobs/normalise",),
    "filing custom and unsearchable attributes": ("records/custom",),
    "the rest of converting and admitting": ("ingest/",),
    "encoding JSON": ("write/bulk_item",),
    "sending, looking for earlier copies, and the state": ("store/", "state/"),
}
INTERVAL = 0.002


def step_of(frame):
    while frame:
        if frame.f_code.co_name == "<module>":
            return 0
        for number, parts in enumerate(STEPS.values()):
            if any(part in frame.f_code.co_filename for part in parts):
                return number
        frame = frame.f_back
    return 0


def main():
    seconds, last = RawArray("d", len(STEPS)), 0.0  # in shared memory, since the workers are killed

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

    with contextlib.suppress(SystemExit):
        cli.main()
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(dict(zip(STEPS, seconds, strict=True))), file=sys.stderr)


if __name__ == "__main__":
    main()
