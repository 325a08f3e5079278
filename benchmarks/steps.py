"""Where the CPU time of a backfill goes. One process archives varied ads to the sink, and a timer samples its stack."""

import argparse
import pickle
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from archiver.config import Config
from archiver.ingest.opening import open_pipeline
from archiver.ingest.sources.batch import BACKFILL_BATCH_ADS, Batch
from archiver.ingest.sources.files import FileReader
from archiver.store.templates import install_templates
from benchmarks import varied
from benchmarks.sink import Sink
from tests.lab import OpenSearch

# A sample counts for the innermost function that is in one of these places.
STEPS = {
    "reading the file and handing it out": ("ads/framing", "ads/banners", "sources/", "benchmarks/"),
    "parsing": ("ads/long_format", "ads/reading"),
    "encoding JSON": ("store/bulk_item",),
    "sending, looking for earlier copies, and the state": ("store/", "state/"),
    "removing secrets": ("ads/secrets", "redaction/"),
    "evaluating expressions": ("ads/expressions",),
    "validating": ("records/validation",),
    "filing custom and unsearchable attributes": ("records/custom", "records/unsearchable"),
    "deriving fields": ("records/normalise",),
    "the rest of converting": ("archiver/conversion",),
}


def step_of(frame):
    while frame:
        for step, places in STEPS.items():
            if any(place in frame.f_code.co_filename for place in places):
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
    with OpenSearch() as server, Sink(server.url) as sink, tempfile.TemporaryDirectory() as directory:
        samples, seconds = profile(sink.url, Path(directory), ads)
        if sink.count() != ads:
            raise SystemExit(f"delivered {sink.count()} of {ads} jobs")
    print(f"{seconds / ads * 1000:.2f} ms an ad\n\n| Step | Share |\n|---|---|")
    for step in STEPS:
        print(f"| {step} | {samples[step] / samples.total():.0%} |")


if __name__ == "__main__":
    main()
