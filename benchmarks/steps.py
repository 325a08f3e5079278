"""Where the CPU time of a backfill goes. One process archives varied ads to the sink, and a timer samples its stack."""

import argparse
import pickle
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from archiver.config import Config
from archiver.ingest.pipeline import open_pipeline
from archiver.ingest.sources.batch import BACKFILL_BATCH_ADS, Batch
from archiver.ingest.sources.files import FileReader
from archiver.store.templates import install_templates
from benchmarks import varied
from benchmarks.sink import Sink
from tests.lab import OpenSearch
from tests.lab.support import CHECKOUT

# A sample counts for the innermost function whose file has one of these parts in its path.
STEPS = {
    "reading the file and handing it out": (
        "formats/framing",
        "formats/decoding",
        "formats/banners",
        "sources/",
        "benchmarks/",
    ),
    "parsing": ("formats/long_format", "classad/reading"),
    "encoding JSON": ("write/bulk_item",),
    "sending, looking for earlier copies, and the state": ("store/", "state/"),
    "removing secrets": ("classad/secrets", "redaction/"),
    "evaluating expressions": ("classad/expressions",),
    "validating": ("records/validation",),
    "filing custom and unsearchable attributes": ("records/custom",),
    "deriving fields": ("jobs/normalise",),
    "the rest of converting": ("ingest/conversion",),
}


def step_of(frame):
    while frame:
        for step, parts in STEPS.items():
            if any(part in frame.f_code.co_filename for part in parts):
                return step
        frame = frame.f_back
    return None


def profile(url, directory, ads):
    history = varied.write_history(directory / "history", ads)
    pipeline = open_pipeline(Config.model_validate({"url": url, "state_dir": directory / "state"}))
    install_templates(pipeline.client, pipeline.config)
    samples, began = Counter(), time.process_time()
    signal.signal(signal.SIGPROF, lambda _, frame: samples.update([step_of(frame)]))
    signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)
    for batch in FileReader([str(history)], None).batches(BACKFILL_BATCH_ADS):
        pipeline.archive("files", pickle.loads(pickle.dumps(Batch(batch.ads))))  # as a worker gets it
    signal.setitimer(signal.ITIMER_PROF, 0)
    return samples, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ads", type=int, default=50_000)
    ads = parser.parse_args().ads
    files = " ".join(str(file) for folder in ("archiver", "benchmarks") for file in (CHECKOUT / folder).rglob("*.py"))
    if moved := [part for parts in STEPS.values() for part in parts if part not in files]:
        raise SystemExit(f"No file's path has {', '.join(moved)}. Correct STEPS.")
    with OpenSearch() as server, Sink(server.url) as sink, tempfile.TemporaryDirectory() as directory:
        samples, seconds = profile(sink.url, Path(directory), ads)
        if sink.count() != ads:
            raise SystemExit(f"delivered {sink.count()} of {ads} jobs")
    print(f"{seconds / ads * 1000:.2f} ms an ad\n\n| Step | Share |\n|---|---|")
    for step in STEPS:
        print(f"| {step} | {samples[step] / samples.total():.0%} |")


if __name__ == "__main__":
    main()
