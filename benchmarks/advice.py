"""Score `advise`: learn from the earlier jobs of each step, and replay the later ones under each way of asking.

Each PATH is a history file, or a CSV file or directory of one of these public traces, which you fetch yourself:
github.com/dos-group/sizey (Bader et al., IEEE CLUSTER 2024) and github.com/CRC-FONDA/Lotaru-traces (Bader et al.,
arXiv:2309.06918). Neither states a licence, so none of their data is in this repository.
"""

import argparse
import csv
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from archiver.classad.formats.framing import read_raw_ads
from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.ingest.conversion import Converter
from archiver.questions.advise import question
from archiver.questions.advise.sizing import Goal
from archiver.records.jobs.model import Job
from archiver.store.searches import read_as

MIB = 2**20
POLICIES = ("as asked", "maximum seen", "95th percentile", "advise", "advise, throughput")


def history_jobs(path: Path) -> Iterator[dict]:
    converter = Converter(Config(), archiving=False)
    with path.open("rb") as stream:
        ads = read_raw_ads(stream, str(path))
        while batch := list(islice(ads, 500)):
            for document in converter.convert(batch, "benchmark").documents:
                if document.key.kind == "jobs":
                    yield {name: value for name, value in document.body.items() if name != "custom"}


def trace_jobs(path: Path) -> Iterator[dict]:
    """Nextflow's trace rows as job documents. Lotaru's have no times, but a label: its small trial runs came first."""
    with path.open(newline="") as stream:
        for row in csv.DictReader(stream):
            if not row.keys() & {"process", "Task"}:
                sys.exit(f"{path} is not a trace of Sizey's or Lotaru's: it has no column `process` or `Task`")
            numbers = {name.lower(): float(text) for name, text in row.items() if text.replace(".", "", 1).isdecimal()}
            if row.get("status", "COMPLETED") != "COMPLETED" or not {"realtime", "peak_rss"} <= numbers.keys():
                yield {"Outcome": "Unknown"}
                continue
            hours = numbers["realtime"] / 3_600_000
            yield {
                "Task": row.get("Workflow", path.stem),
                "SubTask": row.get("process") or row["Task"],
                "Outcome": "Success",
                "QDate": numbers.get("submit", 0),
                "LastRunWallClockHr": hours,
                "MemoryMB": numbers["peak_rss"] / MIB,
                "RequestedMemoryMB": numbers.get("memory", 0) / MIB,
                **({"later": row["Label"] == "test"} if "Label" in row else {}),
            }


def jobs_in(path: Path) -> Iterator[dict]:
    for file in sorted(path.rglob("*.csv")) if path.is_dir() else [path]:
        yield from trace_jobs(file) if file.suffix == ".csv" else history_jobs(file)


def split(jobs: list[dict], share: float) -> tuple[list[dict], list[dict]]:
    if "later" in jobs[0]:
        return [job for job in jobs if not job["later"]], [job for job in jobs if job["later"]]
    # By submission: in the order of their ends, the long jobs would all be among the later ones.
    jobs = sorted(jobs, key=lambda job: job.get("QDate", 0))
    return jobs[: int(share * len(jobs))], jobs[int(share * len(jobs)) :]


def is_scorable(job: dict) -> bool:
    is_measured = job.get("MemoryMB") and job.get("RequestedMemoryMB") and "LastRunWallClockHr" in job
    return job.get("Outcome") == "Success" and bool(is_measured)


def replay(job: dict, tries: list[float]) -> dict[str, float]:
    """Each try that is too small is charged its whole run. A job that outgrows all is run once more, by hand."""
    peak, hours = job["MemoryMB"], max(job["LastRunWallClockHr"], 1 / 3600)
    too_small = [amount for amount in tries if amount < peak]
    enough = next((amount for amount in tries if amount >= peak), max(peak, job["RequestedMemoryMB"]))
    return {
        "held": (sum(too_small) + enough) * hours / 1024,
        "used": peak * hours / 1024,
        "retried": bool(too_small),
        "outgrown": len(too_small) == len(tries),
    }


def evaluate(jobs: Iterator[dict], share: float = 0.5, min_jobs: int = question.MIN_JOBS) -> dict:
    steps, counts, scores = defaultdict(list), Counter(), {name: Counter() for name in POLICIES}
    for job in jobs:
        counts["jobs"] += 1
        if question.is_payload(record := read_as(Job, job)) and job.get("Outcome") != "Unknown":
            steps[question.step_of(record)].append(job)
    for step_jobs in steps.values():
        earlier, later = split(step_jobs, share)
        later, step = list(filter(is_scorable, later)), question.StepStatistics()
        for job in earlier:
            step.add_job(read_as(Job, job), job)
        advised = step.advise(Goal.WASTE, min_jobs)
        if not (memory := advised.memory_mb):
            counts.update(declined_steps=1, declined_jobs=len(later))
            continue
        counts.update(steps=1, scored_jobs=len(later))
        # The others get the same buckets and the same retry, so that only the first allocation differs.
        retry = step.memory.ceiling(question.HEADROOM)
        firsts = [step.memory.quantile(1), step.memory.quantile(0.95), memory.request]
        firsts.append(step.advise(Goal.THROUGHPUT, min_jobs).memory_mb.request)
        for job in later:
            asked = replay(job, [job["RequestedMemoryMB"]])
            scores["as asked"].update(asked)
            for name, first in zip(POLICIES[1:], firsts, strict=True):
                scores[name].update(replay(job, sorted({first, retry})))
            counts["foretold_retries"] += memory.retry_rate
            counts["foretold_saving"] += (memory.saving or 0) * asked["held"]
            counts["over_time"] += 3600 * job["LastRunWallClockHr"] > advised.wall_seconds.request
    return {"counts": counts, "scores": scores}


def report(name: str, result: dict) -> None:
    counts, scores = result["counts"], result["scores"]
    scored, asked = counts["scored_jobs"], scores["as asked"]["held"]
    print(
        f"\n{name}: {counts['jobs']:,} jobs; scored {scored:,} later ones in {counts['steps']} steps; "
        f"declined {counts['declined_steps']} steps with {counts['declined_jobs']:,} later jobs"
    )
    if not scored:
        return
    print(f"{'':20}{'GB h held':>12}{'wasted':>12}{'saving':>9}{'retried':>9}{'outgrown':>10}")
    for policy, score in scores.items():
        print(
            f"{policy:20}{score['held']:12,.1f}{score['held'] - score['used']:12,.1f}{1 - score['held'] / asked:9.1%}"
            f"{score['retried'] / scored:9.1%}{score['outgrown'] / scored:10.1%}"
        )
    print(
        f"advise foretold a saving of {counts['foretold_saving'] / asked:.1%} and "
        f"{counts['foretold_retries'] / scored:.1%} retried; {counts['over_time'] / scored:.1%} passed its wall time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="each is scored by itself")
    parser.add_argument("--learn", type=float, default=0.5, help="the share of each step's jobs to learn from")
    parser.add_argument("--min-jobs", type=int, default=question.MIN_JOBS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not 0 < options.learn < 1 or options.min_jobs < 1:
        parser.error("--learn is between 0 and 1, and --min-jobs at least 1")
    for path in options.paths:
        try:
            result = evaluate(jobs_in(path), options.learn, options.min_jobs)
        except (OSError, ArchiverError) as error:
            sys.exit(str(error))
        if options.json:
            print(json.dumps({"path": str(path), **result}))
        else:
            report(str(path), result)


if __name__ == "__main__":
    main()
