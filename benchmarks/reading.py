"""Time and memory of the commands that read, on archives of the varied workload. Prints a Markdown table.

Each archive holds one busy month of jobs from 30 schedds. A tenth of the jobs come with their attempts. The ledger also
has the eleven months before, as after their jobs have expired: each of their days repeats a day of the month.
Before each command the server's caches of answers are emptied, as each new job empties them for the current month.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from archiver.config import Config
from archiver.core.times import DAY, epoch_seconds, iso_time
from archiver.questions.usage.ledger_parts import Basis, part_of, stored_parts
from archiver.records.document import Document, DocumentKey
from archiver.records.ledger import LEDGER
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.query import TIME, term
from archiver.store.searches import documents
from archiver.store.write.bulk import BulkWriter
from benchmarks import varied
from benchmarks.measure import measure, server_work
from tests.lab import OpenSearch, Server, start_cli

YEAR_START, MONTH_START, END = (epoch_seconds(f"{day}T00:00:00Z") for day in ("2025-01-01", "2025-12-01", "2026-01-01"))
DAYS = (END - MONTH_START) // DAY
YEAR, MONTH, LAST_DAY = (
    ["--since", day, "--until", "2026-01-01"] for day in ("2025-01-01", "2025-12-01", "2025-12-31")
)
FAILED_AND_LARGE = ["--constraint", "ExitCode != 0 && RequestMemory > 4000", "--fields", "Owner,Site,CoreHr"]
COMMANDS = [
    ["usage", "--month", "2025-12"],
    ["usage", "--month", "2025-12", "--by", "project,user", "--format", "csv"],
    ["usage", "--month", "2025-12", "--by", "day", "--format", "csv"],
    ["usage", *YEAR],
    ["usage", *YEAR, "--by", "project,user", "--format", "csv"],
    ["usage", *YEAR, "--by", "month,site", "--format", "csv"],
    ["query", "--constraint", "ExitCode != 0", "--group-by", "Site", "--format", "csv", "-o", "sites.csv"],
    ["query", *FAILED_AND_LARGE, "--format", "parquet", "-o", "jobs.parquet"],
    ["job", "--failed", *MONTH],
    ["report", "failures", *MONTH],
    ["advise", "--user", "cmsprod", *LAST_DAY],  # who has a tenth of the jobs
]
_DATES_OF_A_ROW = ("Day", "Noon", "QDate", "AssumedFrom", "AssumedUntil")


def epochs_of(record):
    """An epoch for each run of the job in a history record. The earlier runs were at another site."""
    ad = dict(line.split(" = ", 1) for line in record if " = " in line)
    if not (starts := int(ad["NumJobStarts"])):
        return
    first, last = int(ad["JobStartDate"]), int(ad["JobCurrentStartDate"])
    edges = [*(first + (last - first) * number // (starts - 1) for number in range(starts - 1)), last]
    for number, (start, end) in enumerate(zip(edges, [*edges[1:], int(ad["EnteredCurrentStatus"])], strict=True), 1):
        epoch = ad | {"JobStatus": "2\n", "NumShadowStarts": f"{number}\n", "JobCurrentStartDate": f"{start}\n"}
        if number < starts:
            epoch |= {"MachineAttrGLIDEIN_ResourceName0": '"Elsewhere"\n', "RemoteUserCpu": "0.0\n"}
        yield "".join(f"{name} = {value}" for name, value in epoch.items()) + f"EpochWriteDate = {end}\n*** EPOCH\n"


def month_of(jobs):
    """The generator's options for an archive of that size."""
    return {"start": MONTH_START + 3, "per_day": jobs / DAYS, "schedds": 30}


def flags_of(server, jobs, state_dir):
    return ["--url", server.url, "--index-prefix", f"reading{jobs}", "--state-dir", state_dir]


def client_of(server, jobs):
    config = Config.model_validate({"url": server.url, "index_prefix": f"reading{jobs}", "give_up_after": 600})
    return config, Client(config)


def store(client, batch):
    if refused := BulkWriter(client).write(batch).refused:
        raise SystemExit(f"the server refused a document: {refused[0]}")


def backfill(flags, jobs, **options):
    """Archive so many varied jobs, which also brings the ledger up to date."""
    with (
        subprocess.Popen(varied.command(jobs, **options), stdout=subprocess.PIPE, text=True) as generator,
        start_cli("backfill", "-", *flags, "--give-up-after", 600, stdin=subprocess.PIPE) as program,
    ):
        record, number = [], 0
        for line in generator.stdout:
            record.append(line)
            if line.startswith("***"):
                epochs = epochs_of(record[:-1]) if number % 10 == 0 else ()
                program.process.stdin.write("".join([*record, *epochs]).encode())
                record, number = [], number + 1
        if (result := program.wait(7200)).status:
            raise SystemExit(f"the backfill failed:\n{result.stderr[-2000:]}")


def add_earlier_months(server, jobs):
    """Give each earlier day of the year the ledger's rows of a day of the month."""
    config, client = client_of(server, jobs)
    archive = Archive.open(config, client)
    stored = stored_parts(archive)
    for number in range(DAYS):
        model = MONTH_START + number * DAY
        days = [day for day in range(YEAR_START + number * DAY, MONTH_START, DAYS * DAY) if part_of(day) not in stored]
        rows = list(documents(archive, LEDGER, term("Ended", part_of(model)), 5000)) if days else []
        for day in days:
            store(client, [_moved(row, position, day, day - model) for position, row in enumerate(rows)])
    server.refresh(f"reading{jobs}-{LEDGER}-*")


def _moved(row, position, day, seconds):
    basis, part = Basis.decode(row["Basis"]), part_of(day)
    body = row | {name: row[name] + seconds for name in _DATES_OF_A_ROW if name in row}
    body[TIME] = iso_time(epoch_seconds(row[TIME]) + seconds)
    # Each part has a basis of its own.
    final = basis._replace(written=day + DAY, is_final=True, shown_in=basis.rules.zone)
    key = DocumentKey(LEDGER, f"{part}-{position}", day)
    return Document(key, body | {"Ended": part, "Basis": final.encode()}, revision=1)


def load(server, jobs, state_dir):
    pattern = f"reading{jobs}-jobs-*"
    is_there = server.indices(pattern) and server.count(pattern) >= jobs
    # The first job once more changes no job, and brings a ledger of older code up to date.
    backfill(flags_of(server, jobs, state_dir), 1 if is_there else jobs, **month_of(jobs))
    if server.count(pattern) < jobs:
        raise SystemExit(f"the backfill did not store {jobs} jobs")
    add_earlier_months(server, jobs)


def forget_answers(server):
    server.request("POST", "/reading*/_cache/clear?request=true&fielddata=true")


def run(server, command, flags, directory):
    """Return the command's usage, and the searches of shards and seconds of the server's CPU that it caused."""
    forget_answers(server)
    before = server_work(server)
    usage = measure(partial(start_cli, *command, *flags, cwd=directory))
    return usage, *(after - earlier for after, earlier in zip(server_work(server), before, strict=True))


def last_minute(jobs, directory):
    """Return the command that archives another minute's worth of jobs at the end of the last day."""
    options = month_of(jobs) | {"start": END - 61, "seed": time.time_ns()}
    varied.write_history(directory / "minute", jobs // DAYS // 1440, **options)
    return ["backfill", "minute"]


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, nargs="+", default=[300_000, 3_000_000], help="the archives' sizes")
    parser.add_argument("--url", help="a server of your own, which keeps the archives for the next run")
    parser.add_argument("--load-only", action="store_true", help="fill that server, and measure nothing")
    return parser


def server_at(url):
    return contextlib.nullcontext(Server(url, "")) if url else OpenSearch(heap="3g", quick_start=False)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="measure only these, such as `usage backfill`")
    arguments = parser.parse_args()
    sizes = arguments.jobs
    with server_at(arguments.url) as server, tempfile.TemporaryDirectory() as scratch:
        for jobs in sizes:
            load(server, jobs, scratch)
        if arguments.load_only:
            return

        def compare(label, command_for):
            def run_at(jobs):
                directory = Path(tempfile.mkdtemp(dir=scratch))
                return run(server, command_for(jobs, directory), flags_of(server, jobs, scratch), directory)

            run_at(sizes[0])  # so that no figure pays for the JVM's compiling
            usages, searches, cpu = zip(*map(run_at, sizes), strict=True)
            cells = [f"{usage.wall:.1f} s, {usage.largest_mb:.0f} MB" for usage in usages]
            print_row(
                label, *cells, " and ".join(f"{seconds:.1f} s" for seconds in cpu), " and ".join(map(str, searches))
            )

        print_heading("Command", *(f"{jobs:,} jobs" for jobs in sizes), "The server's CPU time", "Searches of shards")
        for command in COMMANDS:
            if command[0] in (arguments.only or command):
                compare(f"`{subprocess.list2cmdline(command)}`", lambda *_, command=command: command)
        if "backfill" in (arguments.only or ["backfill"]):
            compare("`backfill` of a day's last minute, with the ledger's update", last_minute)


if __name__ == "__main__":
    main()
